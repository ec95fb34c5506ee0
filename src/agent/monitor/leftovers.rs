//! Showing the backlogs of removed channels.
//!
//! They are looked at anew, and never opened, since `penstock take` may be emptying them.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use super::probe::{Errand, Slot, paced};
use crate::agent::manifest::{Files, Leftover};
use crate::agent::metrics::conceal;
use crate::agent::metrics::{
    ChannelReading, ComponentReading, ComponentState, Counters, Health, Kind, LastError, Overview,
};
use crate::agent::status::last_error;
use crate::channel::inspect::{self, Inspector};
use crate::channel::{Limits, Result, Stats, Usage};
use crate::disk;

/// What they show as their type.
pub(super) const ALIAS: &str = "leftover";

impl Leftover {
    fn look(&self) -> Result<Holdings, LastError> {
        let inspector = Inspector::open(disk::os(), &self.log.paths());
        let held = inspector.and_then(|it| Holdings::of(&it, &self.log.paths()));
        held.map_err(|error| last_error(&error.into()))
    }
}

/// What the files of a channel hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Holdings {
    pub events: u64,
    pub bytes: u64,
    pub oldest_put_at: Option<SystemTime>,
    pub disk_bytes: u64,
}

impl Holdings {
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

    fn reading(self) -> ChannelReading {
        ChannelReading {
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
            usage: Usage::default(),
            oldest_put_at: self.oldest_put_at,
            disk_bytes: Some(self.disk_bytes),
        }
    }
}

type Findings = HashMap<Files, Result<Holdings, LastError>>;

/// What was last found, with the time until which that serves.
#[derive(Default)]
pub(super) struct Leftovers(Slot<(Findings, Instant)>);

impl Leftovers {
    pub fn fetch(&self, all: &[Leftover]) -> Option<Errand> {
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
    pub fn readings(&self, all: &[Leftover], since: SystemTime) -> Vec<ComponentReading> {
        let found = self.0.get().map(|(found, _)| found).unwrap_or_default();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for it in all {
            if !matches!(found.get(&it.log), Some(Ok(held)) if held.events == 0) {
                by_name.entry(&it.channel).or_default().push(it);
            }
        }
        let reading = |(name, group): (&String, Vec<&Leftover>)| {
            let findings = group.iter().filter_map(|it| found.get(&it.log));
            let held = findings.clone().flatten().copied().reduce(Holdings::and);
            let unreadable = findings.clone().find_map(|it| it.clone().err());
            ComponentReading {
                trouble: None,
                state: ComponentState {
                    kind: Kind::Leftover,
                    name: name.clone(),
                    alias: ALIAS,
                    channels: Vec::new(),
                    started_at: since,
                    health: Health::Healthy,
                    last_error: unreadable,
                    restarts: 0,
                    counters: Counters::default(),
                    channel: None,
                },
                named: Vec::new(),
                channel: held.map(Holdings::reading),
                rates: [0.0; 2],
                history: Vec::new(),
            }
        };
        by_name.into_iter().map(reading).collect()
    }
}

/// Says where the events of removed channels are.
pub(super) fn add_whereabouts(overview: &mut Overview, all: &[Leftover]) {
    for part in &mut overview.components {
        if part.kind == Kind::Leftover {
            let own = all.iter().filter(|it| conceal(&it.channel) == part.name);
            part.stuck = Some(whereabouts(own));
        }
    }
}

/// It continues a sentence that starts with their channel.
pub(super) fn whereabouts<'a>(leftovers: impl IntoIterator<Item = &'a Leftover>) -> String {
    let places: Vec<_> = leftovers.into_iter().map(|it| it.log.place()).collect();
    let places = places.join(" and ");
    conceal(&format!(
        "has events in {places} for the next channel of its name"
    ))
}
