//! A [`Snapshot`](super::Snapshot) together with its channels' figures and its recent past.

use std::time::SystemTime;

use super::{ComponentState, Health, Kind, LastError, Outlook};
use crate::channel::{Limits, Stats, Usage};
use crate::component::metrics::Metric;

/// What every format is written from, so that they all agree.
pub(crate) struct Reading {
    pub agent: String,
    pub started_at: SystemTime,
    pub read_at: SystemTime,
    pub phase: super::Phase,
    pub reload_error: Option<LastError>,
    pub components: Vec<ComponentReading>,
}

pub(crate) struct ComponentReading {
    /// Without its channel, which a reading must not keep open.
    pub state: ComponentState,
    pub named: Vec<(&'static Metric, u64)>,
    /// `None` until the channel is open.
    pub channel: Option<ChannelReading>,
    pub trouble: Option<Trouble>,
    /// Events a second, in and out.
    pub rates: [f64; 2],
    /// Oldest first: a channel's backlog, or another component's rate.
    pub history: Vec<f64>,
}

#[derive(Clone)]
pub(crate) struct ChannelReading {
    pub limits: Limits,
    pub is_durable: bool,
    pub stats: Stats,
    pub usage: Usage,
    pub oldest_put_at: Option<SystemTime>,
    pub disk_bytes: Option<u64>,
}

/// Why events do not get past a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    Failing,
    NoRoom,
    NotDrained,
    NotTaking,
    Unresponsive,
}

impl Trouble {
    /// It continues a sentence that starts with the component. The network may see it.
    pub fn text(self) -> &'static str {
        match self {
            Self::Failing => "is failing, and will try again",
            Self::NoRoom => "waits for room in a channel",
            Self::NotDrained => "holds events that no sink is delivering",
            Self::NotTaking => "takes no events, although some are waiting",
            Self::Unresponsive => "does not answer; its disk may be hung",
        }
    }
}

impl Reading {
    /// How long ago a channel's oldest event was put, in whole seconds.
    pub fn oldest_age(&self, channel: &ChannelReading) -> Option<u64> {
        let age = self.read_at.duration_since(channel.oldest_put_at?);
        Some(age.unwrap_or_default().as_secs())
    }
}

impl ComponentReading {
    /// The named counter, if the component has it.
    pub fn named(&self, name: &Metric) -> Option<u64> {
        let found = self.named.iter().find(|(known, _)| *known == name);
        found.map(|(_, count)| *count)
    }

    /// Its trouble in words, as [`Trouble::text`] but with what comes of a failure.
    pub fn stuck(&self) -> Option<&'static str> {
        Some(
            match (self.trouble?, self.state.counters.flow().outlook()) {
                (Trouble::Failing, Outlook::AwaitsEvents) => {
                    "failed when it last had events, and will try again when it gets more"
                }
                (Trouble::Failing, Outlook::Ended) => "has failed, and will not try again",
                (Trouble::Failing, Outlook::Skipped) => {
                    "could not start, and is left out until the next reload"
                }
                (trouble, _) => trouble.text(),
            },
        )
    }

    /// A channel's own failures do not pass through the agent.
    pub fn health(&self) -> Health {
        match &self.channel {
            Some(channel) if channel.stats.has_failed => Health::Failing,
            _ => self.state.health,
        }
    }

    /// The events that have come in, and gone out.
    pub fn totals(&self) -> [u64; 2] {
        let committed = self.state.counters.flow().committed.get();
        match (self.state.kind, &self.channel) {
            (Kind::Source, _) => [committed, 0],
            (Kind::Sink, _) => [0, committed],
            (_, Some(channel)) => [channel.stats.put_events, channel.stats.taken_events],
            (_, None) => [0, 0],
        }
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
