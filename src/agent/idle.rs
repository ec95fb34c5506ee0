//! Telling when an agent has done its work, or never will.

use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};

use super::Agent;
use super::manifest_file::look_at;
use super::open_channel::{Figures, OpenChannel};
use super::open_reader::OpenReader;
use super::worker::{Condition, Worker};
use crate::channel::DEFAULT_READER;
use crate::component::Role;
use crate::component::metrics::COMMAND_FAILURES;
use crate::wording::counted;

/// How long no event may move before the agent looks for a reason to give up.
const PATIENCE: Duration = Duration::from_secs(5);

/// How many events had moved, and when that was first seen.
pub(super) type Movement = Option<(u64, Instant)>;

impl Agent {
    /// Fails if waiting longer is pointless.
    pub(super) fn is_done(&self, last: &mut Movement) -> anyhow::Result<bool> {
        if self.is_idle() {
            return Ok(true);
        }
        let has_no_more =
            |it: &Worker| matches!(it.condition(), Condition::Idle | Condition::Blocked);
        let is_draining = self.sources.iter().all(has_no_more);
        if is_draining != self.pace.is_draining() {
            self.pace.set_draining(is_draining);
            // One may be waiting for more events.
            self.sinks.iter().for_each(Worker::wake);
        }
        let movement = self.movement();
        last.take_if(|(seen, _)| *seen != movement);
        let (_, since) = last.get_or_insert_with(|| (movement, Instant::now()));
        if let Some(obstacle) = self.obstacle(since.elapsed()) {
            bail!("gave up: {obstacle}");
        }
        Ok(false)
    }

    /// Its readers that hold events, and have a sink for them.
    pub(super) fn busy_readers<'a>(
        &'a self,
        open: &'a OpenChannel,
    ) -> impl Iterator<Item = &'a OpenReader> {
        open.readers.iter().filter(|it| {
            let has_sink = self
                .plan
                .sinks_for(&open.wanted.name, &it.name)
                .next()
                .is_some();
            has_sink && it.whole.stats().events > 0
        })
    }

    fn awaits_sink(&self, open: &OpenChannel) -> bool {
        open.is_forwarding() || self.busy_readers(open).next().is_some()
    }

    fn movement(&self) -> u64 {
        let readers = self.channels.open.iter().flat_map(|open| &open.readers);
        readers
            .map(|reader| reader.whole.stats())
            // A Kafka channel also gets events that nobody here has put.
            .map(|stats| stats.put_events + 2 * stats.taken_events + stats.events)
            .sum()
    }

    /// Looks in the direction that events flow, so that none can slip past unseen.
    fn is_idle(&self) -> bool {
        let are_idle = |workers: &[Worker]| {
            workers
                .iter()
                .all(|worker| worker.condition() == Condition::Idle)
        };
        let is_empty = |open: &OpenChannel| open.whole.is_up_to_date() && !self.awaits_sink(open);
        let are_empty = || self.channels.open.iter().all(is_empty);
        let movement = self.movement();
        are_idle(&self.sources)
            && are_empty()
            && are_idle(&self.sinks)
            // A Kafka channel only looks for events once a sink has asked.
            && are_empty()
            && movement == self.movement()
    }

    /// Why no event has moved for the time `still`, if waiting longer is pointless.
    fn obstacle(&self, still: Duration) -> Option<String> {
        if still < PATIENCE
            || self
                .workers()
                .any(|worker| worker.condition() == Condition::Working)
        {
            return None;
        }
        if let Some((worker, error)) = self
            .workers()
            .find_map(|worker| Some((worker, worker.failure()?)))
        {
            return Some(format!("{} keeps failing: {error}", worker.id));
        }
        for open in &self.channels.open {
            if let Some(outage) = open.whole.outage() {
                return Some(format!("channel {}: {outage}", open.wanted.name));
            }
        }
        // A source that retries by itself, as `exec` restarts its command, only counts its failures.
        for source in &self.plan.sources {
            let (id, counters) = (&source.id, &source.status.counters);
            let is_waiting =
                |source: &Worker| source.id == *id && source.condition() == Condition::Waiting;
            let failures = counters.value(&COMMAND_FAILURES).unwrap_or(0);
            if failures > 0 && self.sources.iter().any(is_waiting) {
                return Some(format!(
                    "{id} keeps failing: {}",
                    COMMAND_FAILURES.describe(failures)
                ));
            }
            let report = counters.self_report();
            if let Some((_, error)) = report.last_failure.filter(|_| report.is_failing)
                && self.sources.iter().any(is_waiting)
            {
                return Some(format!("{id} keeps failing: {error}"));
            }
        }
        if [&self.pace, &self.draining_pace]
            .iter()
            .any(|it| it.has_worked_within(PATIENCE))
        {
            return None;
        }
        if let Some(open) = self
            .channels
            .open
            .iter()
            .find(|open| self.awaits_sink(open))
        {
            let reader = self.busy_readers(open).next();
            let title = open.title(reader.map_or(DEFAULT_READER, |it| &it.name));
            return Some(format!("no sink is taking the events of {title}"));
        }
        // A source waits this long for an optional channel, and then goes on.
        let keep_alive = self
            .channels
            .open
            .iter()
            .map(|open| open.whole.limits().keep_alive)
            .max()?;
        let blocked = self
            .sources
            .iter()
            .find(|source| source.condition() == Condition::Blocked)?;
        let mut with_names = self
            .channels
            .open
            .iter()
            .filter(|it| it.has_named_readers());
        let unserved = with_names.find_map(|open| {
            let reader = open.readers.iter().find(|it| it.whole.stats().events > 0)?;
            Some(format!("{}, which", open.title(&reader.name)))
        });
        (still > PATIENCE + keep_alive).then(|| {
            format!(
                "{} is waiting for {} has no sink, or for room on the disk",
                blocked.id,
                unserved.as_deref().unwrap_or("a channel that")
            )
        })
    }

    /// Fails if a channel, or one that was removed, still has events. `totals` are the open ones'.
    pub(super) fn expect_drained(&self, totals: &[Figures]) -> anyhow::Result<()> {
        let mut left = Vec::new();
        for (open, figures) in self.channels.open.iter().zip(totals) {
            for (OpenReader { name, .. }, stats) in open.readers.iter().zip(&figures.readers) {
                let (title, events) = (open.title(name), counted(stats.events, "event", "events"));
                match self.plan.sinks_for(&open.wanted.name, name).next() {
                    _ if stats.events == 0 => {}
                    Some(_) => left.push(format!("{title} still has {events}")),
                    None => left.push(format!("{title} has {events} and no sink")),
                }
            }
        }
        for it in self.observer.leftovers() {
            if !look_at(&self.plan.state, &it.log).is_ok_and(|it| it.events == 0) {
                let (name, place) = (&it.channel, it.log.place());
                left.push(format!(
                    "channel {name}, which does not run, has events in {place}"
                ));
            }
        }
        ensure!(left.is_empty(), "not drained: {}", left.join("; "));
        Ok(())
    }

    /// What is wrong with the first worker that did not stop cleanly.
    pub(super) fn unfinished(&self) -> Option<anyhow::Error> {
        // A source can be idle although its command has failed.
        let lasting_failure = |worker: &Worker| {
            let counters = &worker.members.first()?.1.counters;
            let has_failed =
                worker.id.role == Role::Source && counters.value(&COMMAND_FAILURES) > Some(0);
            let (_, error) = counters.self_report().last_failure.filter(|_| has_failed)?;
            Some(error.message)
        };
        self.workers().find_map(|worker| {
            match worker.failure().or_else(|| lasting_failure(worker)) {
                Some(error) => Some(anyhow!("{} failed: {error}", worker.id)),
                None if worker.condition() != Condition::Finished => {
                    Some(anyhow!("{} did not stop cleanly", worker.id))
                }
                None => None,
            }
        })
    }
}
