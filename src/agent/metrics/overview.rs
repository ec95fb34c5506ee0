//! What the page and `penstock status` show.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::reading::{ChannelReading, ComponentReading, Reading, epoch_millis, fill};
use super::{Health, Kind, LastError, Phase, remedy};
use crate::component::metrics::{LossRecord, MetricKind};
use crate::config::{Secrecy, clip, redact};

const LOSS_NAME_BYTES: usize = 4096;

/// An agent, running or stopped. As JSON it is the output of `penstock status --format json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overview {
    /// The agent's name.
    pub agent: String,
    /// Whether it runs.
    pub state: Phase,
    /// Its process, if it runs and this is not for the network.
    pub pid: Option<u32>,
    /// For how long it has run.
    pub uptime_seconds: Option<u64>,
    /// Why the configuration on disk is not the one that runs.
    pub reload_error: Option<Problem>,
    /// Its sources, channels and sinks, then the side channels and the leftovers.
    pub components: Vec<Part>,
}

/// One source, channel or sink.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// Its place in the flow.
    pub kind: Kind,
    /// Its name in the configuration.
    pub name: String,
    /// The alias of its type.
    #[serde(rename = "type")]
    pub alias: String,
    /// The channels of a source or sink.
    pub channels: Vec<String>,
    /// How it is doing.
    pub health: Health,
    /// Why events do not get past it, as the rest of a sentence that starts with its name.
    pub stuck: Option<String>,
    /// The events committed since it started: a source's, or those put into a channel.
    pub events_in: u64,
    /// The same for a sink, or for those taken from a channel.
    pub events_out: u64,
    /// Events a second, lately.
    pub rate_in: f64,
    /// Events a second, lately.
    pub rate_out: f64,
    /// What a channel holds.
    pub backlog: Option<Backlog>,
    /// Its named counters.
    pub counters: BTreeMap<String, u64>,
    /// Its named gauges.
    #[serde(default)]
    pub gauges: BTreeMap<String, u64>,
    /// For each counter or gauge that is 1, its name in the singular.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub singulars: BTreeMap<String, String>,
    /// The latest input that was gone unread, oldest first. The network does not get it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
    /// How often it was started again after a failure.
    pub restarts: u64,
    /// Kept after it has recovered.
    pub last_error: Option<Problem>,
    /// A stopped channel's cursors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cursors: Vec<Cursor>,
    /// For the page, oldest first: a channel's backlog, or another component's rate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<f64>,
}

/// What a channel holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backlog {
    /// Undelivered events.
    pub events: u64,
    /// Their size.
    pub bytes: u64,
    /// The most events that it holds, if there is such a limit.
    pub capacity: Option<u64>,
    /// From 0 to 1, by events or by bytes, whichever is more.
    pub fill: f64,
    /// How long ago the oldest event was put.
    pub oldest_age_seconds: Option<u64>,
    /// The size of its files.
    pub disk_bytes: Option<u64>,
    /// The mean time of a sync since it was opened.
    pub sync_seconds: Option<f64>,
    /// Events lost to damage since it was opened.
    pub damaged_events: u64,
}

/// An error.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// How long ago it last happened.
    pub age_seconds: u64,
    /// It may quote input, so the network does not get it.
    pub text: Option<String>,
    /// What to do, if the error is of a known kind.
    pub remedy: Option<String>,
}

/// Input that was gone before it was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Loss {
    /// How long ago it was noticed.
    pub age_seconds: u64,
    /// Such as a file's path.
    pub name: String,
    /// How much was unread, if that is known.
    pub bytes: Option<u64>,
}

/// How far a source has read or a sink has written.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cursor {
    /// Its name in the channel.
    pub name: String,
    /// Such as "source r1".
    pub owner: String,
    /// The file, if it is about one.
    pub path: Option<String>,
    /// How far into the file or stream, usually in bytes.
    pub offset: Option<u64>,
    /// The same for people.
    pub text: String,
}

/// Who is to see an overview.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Network,
    Owner,
}

impl Overview {
    pub(crate) fn of(reading: &Reading, audience: Audience) -> Self {
        let is_private = audience == Audience::Owner;
        let age = |time| epoch_millis(reading.read_at).saturating_sub(epoch_millis(time)) / 1000;
        let problem = |error: &LastError| match is_private {
            true => Problem::new(age(error.at), &error.text),
            false => Problem {
                age_seconds: age(error.at),
                text: None,
                remedy: None,
            },
        };
        let part = |component: &ComponentReading| {
            let (state, [events_in, events_out]) = (&component.state, component.totals());
            let values = |are_gauges| {
                let values = component
                    .named
                    .iter()
                    .filter(|(it, _)| (it.kind == MetricKind::Gauge) == are_gauges);
                values
                    .map(|&(metric, value)| (metric.plural.into(), value))
                    .collect()
            };
            let has_one = component.named.iter().filter(|(_, value)| *value == 1);
            let mut losses = state.counters.losses();
            losses.retain(|_| is_private);
            let loss = |(at, name, bytes): LossRecord| Loss {
                age_seconds: age(at),
                name: clip(&redact(&name, Secrecy::Possible), LOSS_NAME_BYTES).into(),
                bytes,
            };
            Part {
                health: component.health(),
                stuck: component.stuck().map(String::from),
                events_in,
                events_out,
                rate_in: component.rates[0],
                rate_out: component.rates[1],
                backlog: (component.channel.as_ref()).map(|it| Backlog::of(reading, it)),
                counters: values(false),
                gauges: values(true),
                singulars: has_one
                    .map(|(it, _)| (it.plural.into(), it.singular.into()))
                    .collect(),
                losses: losses.into_iter().map(loss).collect(),
                restarts: state.restarts,
                last_error: state.last_error.as_ref().map(problem),
                history: match is_private {
                    true => Vec::new(),
                    false => component.history.clone(),
                },
                ..Part::stopped(state.kind, &state.name, state.alias, &state.channels)
            }
        };
        Self {
            agent: reading.agent.clone(),
            state: reading.phase,
            pid: is_private.then(std::process::id),
            uptime_seconds: Some(age(reading.started_at)),
            reload_error: reading.reload_error.as_ref().map(problem),
            components: reading.components.iter().map(part).collect(),
        }
    }
}

impl Part {
    pub(crate) fn stopped(kind: Kind, name: &str, alias: &str, channels: &[String]) -> Self {
        Self {
            kind,
            name: name.into(),
            alias: alias.into(),
            channels: channels.to_vec(),
            health: Health::Stopped,
            stuck: None,
            events_in: 0,
            events_out: 0,
            rate_in: 0.0,
            rate_out: 0.0,
            backlog: None,
            counters: BTreeMap::new(),
            gauges: BTreeMap::new(),
            singulars: BTreeMap::new(),
            losses: Vec::new(),
            restarts: 0,
            last_error: None,
            cursors: Vec::new(),
            history: Vec::new(),
        }
    }
}

impl Backlog {
    pub(crate) fn new(limits: &crate::Limits, events: u64, bytes: u64) -> Self {
        Self {
            events,
            bytes,
            capacity: Some(limits.capacity).filter(|&capacity| capacity != u64::MAX),
            fill: fill(limits, events, bytes),
            ..Self::default()
        }
    }

    fn of(reading: &Reading, channel: &ChannelReading) -> Self {
        let stats = &channel.stats;
        let mean_sync = stats.sync_time.as_secs_f64() / stats.syncs as f64;
        Self {
            oldest_age_seconds: reading.oldest_age(channel),
            disk_bytes: channel.disk_bytes,
            sync_seconds: (stats.syncs > 0).then_some(mean_sync),
            damaged_events: stats.damaged_events,
            ..Self::new(&channel.limits, stats.events, stats.bytes)
        }
    }
}

impl Problem {
    pub(crate) fn new(age_seconds: u64, text: &str) -> Self {
        Self {
            age_seconds,
            text: Some(text.into()),
            remedy: remedy(text).map(String::from),
        }
    }
}
