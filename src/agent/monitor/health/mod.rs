//! The one judgement of health. `/health`, the metrics, `penstock status` and the page only show it.

mod readers;

use std::time::{Duration, Instant};

use crate::agent::metrics::{ChannelSample, ComponentSample, Fault, Health, Kind, LastError};
use crate::component::metrics::Retry;
use crate::component::{Dependency, ErrorKind};
use crate::wording::counted;

/// What has work and makes no progress for this long is stuck. With a look every two seconds, that
/// shows within fifteen.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// A channel that has given up events this recently is being drained, even by sinks that fail.
const DRAINING_FOR: Duration = Duration::from_secs(4);
/// How long a component stays amber after it has set events aside or lost them.
const WARNING_LASTS: Duration = Duration::from_secs(3600);

const DISK_HUNG: Fault = fault("waits for a disk", Some(ErrorKind::DiskHung));
const NOT_DRAINED: Fault = fault("holds events that no sink is delivering", None);
const NOT_TAKING: Fault = fault("takes no events, although some are waiting", None);
const NO_ROOM: Fault = fault("waits for room in a channel", Some(ErrorKind::ChannelFull));

const fn fault(text: &'static str, cause: Option<ErrorKind>) -> Fault {
    Fault { text, cause }
}

/// Since when something has had work to do, and the same measure of progress.
#[derive(Default)]
struct Stall(Option<([u64; 2], Instant)>);

impl Stall {
    fn is_stuck(&mut self, has_work: bool, progress: [u64; 2], now: Instant) -> bool {
        let has_moved =
            |(seen, _): &mut ([u64; 2], _)| progress[0] != seen[0] || progress[1] > seen[1];
        self.0.take_if(|it| !has_work || has_moved(it));
        has_work && now - self.0.get_or_insert((progress, now)).1 >= STUCK_AFTER
    }
}

/// A count, and when it was last seen to change.
#[derive(Default)]
struct Change(u64, Option<Instant>);

impl Change {
    fn is_within(&mut self, count: u64, time: Duration, now: Instant) -> bool {
        if count != self.0 {
            *self = Self(count, Some(now));
        }
        self.1.is_some_and(|at| now - at < time)
    }
}

/// What the judgement remembers of one component.
#[derive(Default)]
pub(super) struct Judge {
    events: Stall,
    writes: Stall,
    taken: Change,
    undelivered: Change,
    refusals: Change,
    was_hung: bool,
    is_draining: bool,
}

impl Judge {
    /// Judges what the component shows by itself. `silence` is for how long its channel has not
    /// answered the monitor.
    pub fn judge(&mut self, it: &mut ComponentSample, silence: Duration, now: Instant) {
        let report = it.state.counters.self_report();
        let disk = it.channel.as_ref().and_then(|it| it.disk.as_ref());
        let disk_error = disk.and_then(|it| it.error.as_ref());
        if let Some((at, error)) = &report.last_failure
            && (report.is_failing || it.state.last_error.as_ref().is_none_or(|it| it.at < *at))
        {
            it.state.last_error = Some(LastError::new(*at, error.kind, error));
        }
        if let Some(error) = disk_error {
            it.state.last_error = Some(LastError::from(&error.clone().into()));
        }
        let has_failed = it.channel.as_ref().is_some_and(|it| it.stats.has_failed);
        if it.state.health == Health::Stopped {
            return;
        } else if report.is_failing || disk_error.is_some() || has_failed {
            it.state.health = Health::Failing;
        }

        let overdue = report
            .waits()
            .filter(|&(_, since)| now - since >= STUCK_AFTER);
        let is_writing = disk.is_some_and(|it| it.is_writing);
        let stats = it.channel.as_ref().map(|it| it.stats).unwrap_or_default();
        let is_write_hung =
            (self.writes).is_stuck(is_writing, [stats.syncs, stats.taken_events], now);
        let stall = self.stall(it, now);
        let is_silent = is_write_hung || silence >= STUCK_AFTER;
        let overdue = overdue
            .map(|(on, _)| on)
            .chain(is_silent.then_some(Dependency::Disk))
            .min();
        it.fault = match overdue {
            Some(Dependency::Destination) => Some(fault(
                "gets no answer from its destination",
                Some(ErrorKind::Timeout),
            )),
            Some(Dependency::Script) => Some(fault("is held up by a slow script", None)),
            Some(Dependency::Disk) => Some(DISK_HUNG),
            // Sources wait for nothing else within a step.
            Some(Dependency::Step) if it.state.kind == Kind::Source => Some(DISK_HUNG),
            Some(Dependency::Step) => Some(fault("hangs in a call", None)),
            None if it.state.health == Health::Failing => Some(failing(it, report.is_failing)),
            None => stall,
        };
        // Unlike a failure, a hang has no error that the component could log.
        if !std::mem::replace(&mut self.was_hung, overdue.is_some())
            && let Some(Fault { text, cause }) = overdue.and(it.fault)
        {
            let (kind, name) = (it.state.kind.family(), &it.state.name);
            tracing::warn!(
                remedy = cause.and_then(ErrorKind::remedy),
                "{kind} {name} {text}"
            );
        }
        self.is_draining = self.taken.is_within(stats.taken_events, DRAINING_FOR, now);
        self.warn(it, now);
    }

    fn stall(&mut self, it: &ComponentSample, now: Instant) -> Option<Fault> {
        let [events_in, events_out] = it.totals;
        let (has_work, progress, fault) = match &it.channel {
            // A sink may hold events for long, as one does that uploads whole files.
            Some(channel) => {
                let held = channel.in_flight();
                (channel.stats.events > held, [events_out, held], NOT_DRAINED)
            }
            // A network source waits only so long, and then refuses the batch.
            None => {
                let refusals = it.state.counters.common().waits.total().timeouts;
                let has_refused = self.refusals.is_within(refusals, STUCK_AFTER, now);
                (
                    has_refused || it.state.health == Health::Blocked,
                    [events_in, 0],
                    NO_ROOM,
                )
            }
        };
        self.events
            .is_stuck(has_work, progress, now)
            .then_some(fault)
    }

    /// Forgets a standstill, since nothing is expected to move while the agent starts or stops.
    pub fn excuse(&mut self) {
        self.events = Stall::default();
    }

    fn warn(&mut self, it: &mut ComponentSample, now: Instant) {
        let mut counts: Vec<_> = (it.values.iter())
            .filter(|(metric, count)| metric.is_undelivered && *count > 0)
            .map(|&(metric, count)| (count, metric.describe(count)))
            .collect();
        if let Some(damaged @ 1..) = it.channel.as_ref().map(|it| it.stats.damaged_events) {
            counts.push((damaged, format!("{damaged} lost to damage")));
        }
        let (counts, texts): (Vec<_>, Vec<_>) = counts.into_iter().unzip();
        if (self.undelivered).is_within(counts.iter().sum(), WARNING_LASTS, now) {
            it.warnings.push(format!(
                "has not passed everything on: {}",
                texts.join(", ")
            ));
        }
        it.warnings.extend(
            it.channel
                .as_ref()
                .and_then(|channel| channel_warning(it.state.kind, channel)),
        );
    }
}

fn failing(it: &ComponentSample, is_self_reported: bool) -> Fault {
    let cause = it.state.last_error.as_ref().map(|it| it.kind);
    let is_of_input = is_self_reported && it.state.kind == Kind::Source;
    let text = match it.state.counters.common().retry() {
        Retry::WithNextEvents => {
            "failed when it last had events, and will try again when it gets more"
        }
        Retry::Never => "has stopped, and will not run again",
        Retry::AtReload => "could not start, and is left out until the next reload",
        _ if is_of_input && cause != Some(ErrorKind::ProgramEnded) => {
            "cannot read some of its input"
        }
        _ if it.channel.is_some() && cause == Some(ErrorKind::DiskFull) => "refuses new events",
        Retry::AfterBackoff => "is failing, and will try again",
    };
    fault(text, cause)
}

pub(super) fn channel_warning(kind: Kind, channel: &ChannelSample) -> Option<String> {
    let events = channel.stats.events;
    if kind.is_side_channel() && events > 0 {
        let events = counted(events, "event", "events");
        return Some(format!("holds {events} that no sink will deliver"));
    }
    let disk = channel.disk.as_ref()?;
    let is_low = disk.error.is_none() && disk.free_bytes? < disk.minimum_free_bytes;
    is_low.then(|| {
        "has less free disk space than its minimum, and will soon refuse new events".into()
    })
}

/// Judges each channel and reader together with its sources and sinks. `judges` are those of `components`.
pub(super) fn judge_together(components: &mut [ComponentSample], judges: &[&Judge]) {
    for (index, judge) in judges.iter().enumerate() {
        let (it, mut fault) = (&components[index], components[index].fault);
        let Some(events) = it.channel.as_ref().map(|it| it.stats.events) else {
            continue;
        };
        let (sources, mut sinks) = (
            users(components, it, Kind::Source),
            users(components, it, Kind::Sink),
        );
        // Each reader then answers for its own sinks.
        if !users(components, it, Kind::Reader).is_empty() {
            sinks.clear();
        }
        let holds_back = |&at: &usize| components[at].state.counters.self_report().is_holding_back;
        // A channel is never stuck for want of a sink, and at once if all its sinks are.
        fault
            .take_if(|it| *it == NOT_DRAINED && (sinks.is_empty() || sinks.iter().any(holds_back)));
        let are_all_stuck =
            !sinks.is_empty() && sinks.iter().all(|&at| components[at].fault.is_some());
        if are_all_stuck && events > 0 && !judge.is_draining {
            fault.get_or_insert(NOT_DRAINED);
        }
        components[index].fault = fault;
        if fault == Some(NOT_DRAINED) {
            sinks
                .iter()
                .for_each(|&at| _ = components[at].fault.get_or_insert(NOT_TAKING));
        }
        // A source that finds no room cannot tell why.
        if let Some(cause @ (ErrorKind::DiskFull | ErrorKind::DiskHung)) =
            fault.and_then(|it| it.cause)
        {
            for at in sources {
                if let Some(fault) = components[at].fault.as_mut().filter(|it| **it == NO_ROOM) {
                    fault.cause = Some(cause);
                }
            }
        }
    }
    readers::warn(components, judges);
}

/// The indexes of a channel's sources, readers or sinks, or of a reader's sinks.
fn users(components: &[ComponentSample], of: &ComponentSample, kind: Kind) -> Vec<usize> {
    let is_user = |&at: &usize| {
        let (user, of) = (&components[at].state, &of.state);
        user.kind == kind
            && match of.kind {
                Kind::Channel => user.channels.contains(&of.name),
                Kind::Reader => {
                    kind == Kind::Sink
                        && (&user.channels, &user.reader) == (&of.channels, &of.reader)
                }
                _ => false,
            }
    };
    (0..components.len()).filter(is_user).collect()
}

#[cfg(test)]
mod tests;
