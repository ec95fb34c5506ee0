//! Showing the backlogs of removed channels.
//!
//! They are looked at anew, and never opened, since `penstock take` may be emptying them.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use super::health::channel_warning;
use super::probe::{Job, Slot, paced};
use crate::agent::manifest::{Files, Leftover};
use crate::agent::metrics::conceal;
use crate::agent::metrics::{
    ChannelSample, ComponentSample, ComponentState, Kind, LastError, Overview,
};
use crate::channel::inspect::{self, Inspector};
use crate::channel::{Limits, Result, Stats};
use crate::disk;

/// What they show as their type.
pub(super) const ALIAS: &str = "leftover";

impl Leftover {
    fn look(&self) -> Result<LogSummary, LastError> {
        let inspector = Inspector::open(disk::os(), &self.log.paths());
        let held = inspector.and_then(|it| LogSummary::of(&it, &self.log.paths()));
        held.map_err(|error| LastError::from(&error.into()))
    }
}

/// What the files of a channel hold.
#[derive(Clone, Copy, Default)]
pub(super) struct LogSummary {
    pub events: u64,
    pub bytes: u64,
    pub oldest_put_at: Option<SystemTime>,
    pub disk_bytes: u64,
}

impl LogSummary {
    pub fn of(inspector: &Inspector, dirs: &[PathBuf]) -> Result<Self> {
        Ok(Self {
            events: inspector.ledger().queued().len(),
            bytes: inspector.ledger().queued_bytes,
            oldest_put_at: inspector.oldest_put_at()?,
            disk_bytes: inspect::disk_bytes(&*disk::os(), dirs)?,
        })
    }

    fn and(self, other: Self) -> Self {
        let times = self.oldest_put_at.into_iter().chain(other.oldest_put_at);
        Self {
            events: self.events.saturating_add(other.events),
            bytes: self.bytes.saturating_add(other.bytes),
            oldest_put_at: times.min(),
            disk_bytes: self.disk_bytes.saturating_add(other.disk_bytes),
        }
    }

    fn sample(self) -> ChannelSample {
        ChannelSample {
            limits: Limits {
                capacity: u64::MAX,
                byte_capacity: u64::MAX,
                ..Limits::default()
            },
            is_durable: true,
            stats: Stats {
                events: self.events,
                bytes: self.bytes,
                ..Stats::default()
            },
            oldest_put_at: self.oldest_put_at,
            disk_bytes: Some(self.disk_bytes),
            ..ChannelSample::default()
        }
    }
}

type Findings = HashMap<Files, Result<LogSummary, LastError>>;

/// What was last found, with the time until which that serves.
#[derive(Default)]
pub(super) struct Leftovers(Slot<(Findings, Instant)>);

impl Leftovers {
    pub fn fetch(&self, all: &[Leftover]) -> Option<Job> {
        let found = self.0.get().filter(|(_, until)| *until > Instant::now());
        let (found, _) = found.unzip();
        let is_known = |id| found.as_ref().is_some_and(|found| found.contains_key(id));
        if all.iter().all(|it| is_known(&it.log)) {
            return None;
        }
        self.0.refill(&all.to_vec(), |all| {
            let look = |it: &Leftover| (it.log.clone(), it.look());
            Some(paced(|| all.iter().map(look).collect()))
        })
    }

    /// One for each name that is not known to have no events left.
    pub fn samples(&self, all: &[Leftover], since: SystemTime) -> Vec<ComponentSample> {
        let found = self.0.get().map(|(found, _)| found).unwrap_or_default();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for it in all {
            if !matches!(found.get(&it.log), Some(Ok(held)) if held.events == 0) {
                by_name.entry(&it.channel).or_default().push(it);
            }
        }
        let sample = |(name, group): (&String, Vec<&Leftover>)| {
            let findings = group.iter().filter_map(|it| found.get(&it.log));
            let held = findings.clone().flatten().copied().reduce(LogSummary::and);
            let unreadable = findings.clone().find_map(|it| it.clone().err());
            let mut state = ComponentState::new(Kind::Leftover, name, ALIAS, &[], since);
            state.last_error = unreadable;
            let mut it = ComponentSample::new(state, held.map(LogSummary::sample));
            let warning = it
                .channel
                .as_ref()
                .and_then(|it| channel_warning(Kind::Leftover, it));
            let unknown = || "was removed with events that no sink will deliver".into();
            it.warnings.push(warning.unwrap_or_else(unknown));
            it
        };
        by_name.into_iter().map(sample).collect()
    }
}

/// Says where the events of removed channels are.
pub(super) fn add_location(overview: &mut Overview, all: &[Leftover]) {
    for part in &mut overview.components {
        if part.kind == Kind::Leftover {
            let own = all.iter().filter(|it| conceal(&it.channel) == part.name);
            part.warnings.push(location(own));
        }
    }
}

/// It continues a sentence that starts with their channel.
pub(super) fn location<'a>(leftovers: impl IntoIterator<Item = &'a Leftover>) -> String {
    let places: Vec<_> = leftovers.into_iter().map(|it| it.log.place()).collect();
    let places = places.join(" and ");
    conceal(&format!(
        "has events in {places} for the next channel of its name"
    ))
}
