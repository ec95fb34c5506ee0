//! A [`Snapshot`](super::Snapshot) with its channels' figures, its recent past and its health.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{ComponentState, LastError, Phase};
use crate::channel::{DiskState, Limits, Stats, Usage};
use crate::component::ErrorKind;
use crate::component::metrics::Metric;

/// What every format is written from, so that they all agree.
pub(crate) struct Sample {
    pub agent: String,
    pub started_at: SystemTime,
    pub taken_at: SystemTime,
    pub phase: Phase,
    pub reload_error: Option<LastError>,
    pub components: Vec<ComponentSample>,
    pub totals: Totals,
}

pub(crate) struct ComponentSample {
    /// Without its channel, which a sample must not keep open.
    pub state: ComponentState,
    pub values: Vec<(&'static Metric, u64)>,
    /// The events that have come in, and gone out.
    pub totals: [u64; 2],
    /// `None` until the channel is open.
    pub channel: Option<ChannelSample>,
    /// Why it is red.
    pub fault: Option<Fault>,
    /// Why it is amber. Like a fault's text, each continues a sentence that the network may see.
    pub warnings: Vec<String>,
    /// Events a second, in and out.
    pub rates: [f64; 2],
    /// Oldest first: a channel's backlog, or another component's rate.
    pub history: Vec<f64>,
}

#[derive(Clone, Default)]
pub(crate) struct ChannelSample {
    pub limits: Limits,
    pub is_durable: bool,
    pub stats: Stats,
    pub usage: Usage,
    pub oldest_put_at: Option<SystemTime>,
    pub disk_bytes: Option<u64>,
    pub disk: Option<DiskState>,
    /// The size of its history and when the oldest of that was put, if it has any.
    pub history: Option<(u64, SystemTime)>,
}

/// Why events do not get past a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    /// It continues a sentence that starts with the component. The network may see it.
    pub text: &'static str,
    /// `None` if it only follows from another component's fault.
    pub cause: Option<ErrorKind>,
}

/// The health of an agent or a component.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Events flow, or there are none.
    #[default]
    Green,
    /// Events flow, but some were set aside or lost, or something else needs attention.
    Amber,
    /// Events do not flow.
    Red,
}

/// The whole agent since its start, with the components that reloads have removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// The events that sources have committed.
    pub accepted: u64,
    /// The events that have arrived at sinks' destinations.
    pub delivered: u64,
    /// For the page, oldest first: the rate in, the events waiting, and the rate out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<[f64; 3]>,
}

impl Sample {
    pub fn level(&self) -> Level {
        let own = self.reload_error.as_ref().map(|_| Level::Amber);
        let levels = self.components.iter().map(ComponentSample::level);
        levels.chain(own).max().unwrap_or_default()
    }

    /// How long ago that was, in whole seconds.
    pub fn age(&self, time: SystemTime) -> u64 {
        let age = self.taken_at.duration_since(time);
        age.unwrap_or_default().as_secs()
    }
}

impl ComponentSample {
    /// Before it is judged.
    pub fn new(state: ComponentState, channel: Option<ChannelSample>) -> Self {
        let (counters, stats) = (&state.counters, channel.as_ref().map(|it| it.stats));
        Self {
            totals: match state.kind {
                super::Kind::Source => [counters.common().committed.get(), 0],
                super::Kind::Sink => [0, counters.delivered()],
                _ => stats.map_or([0, 0], |it| [it.put_events, it.taken_events]),
            },
            values: counters.values(),
            state,
            channel,
            fault: None,
            warnings: Vec::new(),
            rates: [0.0; 2],
            history: Vec::new(),
        }
    }

    /// The metric's value, or 0 if the component does not have it.
    pub fn value(&self, metric: &Metric) -> u64 {
        let found = self.values.iter().find(|(known, _)| *known == metric);
        found.map_or(0, |(_, value)| *value)
    }

    pub fn level(&self) -> Level {
        match (self.fault, self.warnings.is_empty()) {
            (Some(_), _) => Level::Red,
            (None, false) => Level::Amber,
            (None, true) => Level::Green,
        }
    }
}

impl ChannelSample {
    /// The events in open takes.
    pub fn in_flight(&self) -> u64 {
        self.usage.dequeued() - self.usage.submitted
    }

    pub fn fill(&self) -> f64 {
        // Events that are sent again from history take no room.
        let events = self.stats.events.saturating_sub(self.stats.rewound_events);
        fill(&self.limits, events, self.stats.bytes)
    }
}

/// How full a channel is, from 0 to 1, by whichever of its limits is nearer.
pub(crate) fn fill(limits: &Limits, events: u64, bytes: u64) -> f64 {
    let share = |used: u64, limit: u64| match limit {
        0 | u64::MAX => 0.0,
        _ => used as f64 / limit as f64,
    };
    let fill = share(events, limits.capacity).max(share(bytes, limits.byte_capacity));
    fill.min(1.0)
}

/// Milliseconds since 1970.
pub(crate) fn epoch_millis(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.unwrap_or_default().as_millis() as u64
}
