//! What an operator can have done to a channel's readers, whether the agent runs or not.

use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;

use super::plan::{Planned, WiredSink};
use super::{Agent, Order, Plan, Until, roster};
use crate::channel::Seek;
use crate::config::closest;
use crate::connectors::channel::ChannelConfig;
use crate::wording::counted;

impl Order {
    /// Carries it out for an agent that is stopped. This opens its channels as a start does.
    pub fn carry_out_at_rest(self, plan: Plan) -> anyhow::Result<Vec<String>> {
        // Opening an agent that has never run, as with a mistaken --state-dir, would create it.
        let dir = plan.state.own_dir();
        ensure!(
            dir.exists(),
            "the agent has not run yet, since there is no {dir:?}; give the --state-dir that it gets"
        );
        let mut agent = Agent::open(plan)?;
        let outcome = agent.carry_out(self);
        let report = agent.close(agent.set_aside(), Until::Idle);
        report.failure.map_or(outcome, Err)
    }
}

/// That there is no `what` called `name`, with the likeliest of the `known`.
pub(super) fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> anyhow::Error {
    let hint = closest(name, known).map(|meant| format!("; did you mean `{meant}`?"));
    anyhow::anyhow!("there is no {what} `{name}`{}", hint.unwrap_or_default())
}

impl Agent {
    /// The sinks that this stops stay stopped until [`Agent::resume`].
    pub(super) fn carry_out(&mut self, order: Order) -> anyhow::Result<Vec<String>> {
        match order {
            Order::Rewind {
                sink,
                since,
                may_share,
            } => self.rewind_sink(&sink, since, may_share),
            Order::RemoveReader { channel, reader } => self.remove_reader(&channel, &reader),
        }
    }

    fn rewind_sink(
        &mut self,
        name: &str,
        since: SystemTime,
        may_share: bool,
    ) -> anyhow::Result<Vec<String>> {
        let known = self.plan.sinks.iter().map(|it| &*it.name);
        let sink = self.plan.sinks.iter().find(|it| it.name == name);
        let sink = sink.ok_or_else(|| unknown("sink", name, known))?;
        let (channel, reader) = (sink.plan.channel.clone(), sink.plan.reader.clone());
        let open = self
            .channels
            .get(&channel)
            .context("its channel is not open")?;
        let ChannelConfig::File(config) = &open.wanted.config else {
            bail!(match open.storage.is_local() {
                true =>
                    format!("channel {channel} is in memory, and only a file channel keeps history"),
                false => format!(
                    "channel {channel} is a Kafka channel; reset its group's offsets with kafka-consumer-groups"
                ),
            });
        };
        ensure!(
            config.retention.is_some_and(|it| !it.is_zero()) || config.retention_bytes > Some(0),
            "channel {channel} keeps no history; set its `retention` to keep some from now on"
        );
        let own = open.reader(&reader).context("its reader is not open")?;
        if let Some((backlog, _)) = own.predecessors.first() {
            let place = backlog.log.place();
            bail!("sink {name} has yet to deliver the events in {place}; try again once it has");
        }
        let (grouped, rivals) = self.sharers(sink);
        ensure!(
            rivals.is_empty() || may_share,
            "sink {name} shares its reader with {rivals}, so each event would be sent again to only one \
             of them. Give --shared to do that, or first give {name} a `reader` of its own"
        );

        let handle = own.own.handle.clone();
        self.stop_sinks_for(&[(channel.clone(), reader)]);
        let rewind = move || {
            let oldest = handle.history_start_time()?;
            anyhow::Ok((handle.rewind(Seek::Time(since))?, oldest))
        };
        let (outcome, oldest) = self.supervisor.in_background(rewind)??;

        let (events, when) = (outcome.rewound_events, shown(since));
        let mut lines = vec![match events {
            0 => format!(
                "sink {name} has nothing to send again: history has no event that it delivered and that was put since {when}"
            ),
            _ => format!(
                "sink {name} will send {} again, put since {when}",
                counted(events, "event", "events")
            ),
        }];
        if let Some(start) = oldest.filter(|it| *it > since).map(shown) {
            lines.push(format!("the history of channel {channel} does not reach back that far: it begins at {start}"));
        }
        for others in [grouped, rivals]
            .iter()
            .filter(|it| !it.is_empty() && events > 0)
        {
            lines.push(format!(
                "it shares its reader with {others}, so each event goes to one of them"
            ));
        }
        Ok(lines)
    }

    /// The other sinks of its reader: those in its group, and the rest.
    fn sharers(&self, sink: &Planned<WiredSink>) -> (String, String) {
        let mut groups = self.plan.groups.iter().map(|it| it.plan.sinks());
        let group = groups
            .find(|it| it.contains(&sink.name))
            .unwrap_or_default();
        let sinks = self.plan.sinks_for(&sink.plan.channel, &sink.plan.reader);
        let others = sinks
            .map(|it| it.name.clone())
            .filter(|it| *it != sink.name);
        let (grouped, rest): (Vec<_>, Vec<_>) = others.partition(|it| group.contains(it));
        (grouped.join(", "), rest.join(", "))
    }

    fn remove_reader(&mut self, channel: &str, name: &str) -> anyhow::Result<Vec<String>> {
        let Some(index) = (self.channels.open.iter()).position(|it| it.wanted.name == channel)
        else {
            let known = self.channels.open.iter().map(|it| &*it.wanted.name);
            return Err(unknown("channel", channel, known));
        };
        let open = &mut self.channels.open[index];
        open.find_readers(None)?;
        let known = open.readers.iter().map(|it| &*it.name);
        let reader = open
            .reader(name)
            .ok_or_else(|| unknown("reader", name, known))?;
        let mut sinks = open.wanted.membership.sinks.iter();
        if let Some((sink, _)) = sinks.find(|(_, it)| it.as_deref() == Some(name)) {
            bail!(
                "sink {sink} takes for that reader; first remove the sink from the configuration"
            );
        }
        ensure!(
            open.readers.len() > 1,
            "that is the only reader of channel {channel}, which would keep its events all the same; \
             empty it with `penstock take`"
        );
        let (title, events) = (open.title(name), reader.whole.stats().events);
        let heir = open
            .wanted
            .membership
            .readers()
            .first()
            .map(|it| it.to_string());
        let (storages, name) = (open.storages(), name.to_owned());
        let remove = move || {
            let mut local = storages.iter().filter(|it| it.is_local());
            local.try_for_each(|it| roster::remove(it, &name, heir.as_deref()))
        };
        self.supervisor.in_background(remove)??;
        open.find_readers(None)?;
        self.channels.records.lock().advance(open, |_| false);
        self.show_readers();
        let events = counted(events, "undelivered event", "undelivered events");
        Ok(vec![format!("{title} is removed, with {events}")])
    }
}

fn shown(time: SystemTime) -> String {
    Timestamp::try_from(time).map_or_else(|_| "then".into(), |it| format!("{it:.0}"))
}
