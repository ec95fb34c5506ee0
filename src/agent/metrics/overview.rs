//! What the page and `penstock status` show.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sample::{ChannelSample, ComponentSample, Level, Sample, Totals, fill};
use super::{Health, Kind, LastError, Phase};
use crate::component::ErrorKind;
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
    /// The worst of its components' levels, and at least amber after a refused reload.
    #[serde(default)]
    pub level: Level,
    /// Its process, if it runs and this is not for the network.
    pub pid: Option<u32>,
    /// For how long it has run.
    pub uptime_seconds: Option<u64>,
    /// Why the configuration on disk is not the one that runs.
    pub reload_error: Option<Problem>,
    /// What has passed through it.
    #[serde(default)]
    pub totals: Totals,
    /// Its sources, channels and sinks, then the side channels and the leftovers.
    pub components: Vec<Component>,
}

/// One source, channel, reader or sink.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Component {
    /// Its place in the flow.
    pub kind: Kind,
    /// Its name in the configuration.
    pub name: String,
    /// The alias of its type.
    #[serde(rename = "type")]
    pub alias: String,
    /// The channels of a source, reader or sink.
    pub channels: Vec<String>,
    /// The reader that a sink takes for, or a reader's own name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader: Option<String>,
    /// How it is doing.
    pub health: Health,
    /// Red if it is `stuck`, and otherwise amber if it has `warnings`.
    pub level: Level,
    /// Why events do not get past it, as the rest of a sentence that starts with its name.
    pub stuck: Option<String>,
    /// What makes it stuck, unless that is another component.
    pub cause: Option<Cause>,
    /// What else needs attention, each worded like `stuck`.
    pub warnings: Vec<String>,
    /// What would make it faster, worded likewise.
    pub advice: Option<String>,
    /// The events committed since it started: a source's, or those put into a channel.
    pub events_in: u64,
    /// The events that a sink has delivered, or those taken from a channel.
    pub events_out: u64,
    /// Events a second, over the last ten seconds.
    pub rate_in: f64,
    /// Events a second, over the last ten seconds.
    pub rate_out: f64,
    /// What a channel holds.
    pub backlog: Option<Backlog>,
    /// Its named counters.
    pub counters: BTreeMap<String, u64>,
    /// Its named gauges.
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
    /// A file channel's data directories. The network does not get them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub directories: Vec<String>,
    /// A stopped channel's cursors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cursors: Vec<Cursor>,
    /// For the page, oldest first: a channel's backlog, or another component's rate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<f64>,
}

/// A kind of failure, in fixed texts that the network may see.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cause {
    /// Its kind.
    pub kind: ErrorKind,
    /// The same for people.
    pub text: String,
    /// What to do.
    pub remedy: Option<String>,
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
    /// The free space on its disk.
    #[serde(default)]
    pub disk_free_bytes: Option<u64>,
    /// The mean time of a sync since it was opened.
    pub sync_seconds: Option<f64>,
    /// Events lost to damage since it was opened.
    pub damaged_events: u64,
    /// The delivered events that it keeps, if any.
    #[serde(default)]
    pub history: Option<History>,
}

/// The delivered events that a channel keeps.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct History {
    /// The disk space that they take, while the agent runs.
    pub bytes: Option<u64>,
    /// How long ago the oldest was put.
    pub age_seconds: u64,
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
    pub(crate) fn of(sample: &Sample, audience: Audience) -> Self {
        let mut totals = sample.totals.clone();
        totals.history.retain(|_| audience == Audience::Network);
        let components = sample.components.iter();
        Self {
            agent: sample.agent.clone(),
            state: sample.phase,
            level: sample.level(),
            pid: (audience == Audience::Owner).then(std::process::id),
            uptime_seconds: Some(sample.age(sample.started_at)),
            reload_error: (sample.reload_error.as_ref()).map(|it| Problem::of(it, audience)),
            totals,
            components: components
                .map(|it| Component::of(sample, it, audience))
                .collect(),
        }
    }
}

impl Component {
    fn of(sample: &Sample, it: &ComponentSample, audience: Audience) -> Self {
        let (state, is_private) = (&it.state, audience == Audience::Owner);
        let values = |are_gauges| {
            let values = it
                .values
                .iter()
                .filter(|(it, _)| (it.kind == MetricKind::Gauge) == are_gauges);
            values
                .map(|&(metric, value)| (metric.plural.into(), value))
                .collect()
        };
        let ones = it.values.iter().filter(|(_, value)| *value == 1);
        let losses = state.counters.losses().into_iter().filter(|_| is_private);
        let loss = |(at, name, bytes): LossRecord| Loss {
            age_seconds: sample.age(at),
            name: clip(&redact(&name, Secrecy::Possible), LOSS_NAME_BYTES).into(),
            bytes,
        };
        Self {
            reader: state.reader.clone(),
            health: state.health,
            level: it.level(),
            stuck: it.fault.map(|it| it.text.into()),
            cause: it.fault.and_then(|it| it.cause).map(|kind| Cause {
                kind,
                text: kind.cause().into(),
                remedy: kind.remedy().map(String::from),
            }),
            warnings: it.warnings.clone(),
            advice: state.counters.self_report().advice.map(String::from),
            events_in: it.totals[0],
            events_out: it.totals[1],
            rate_in: it.rates[0],
            rate_out: it.rates[1],
            backlog: it.channel.as_ref().map(|it| Backlog::of(sample, it)),
            counters: values(false),
            gauges: values(true),
            singulars: ones
                .map(|(it, _)| (it.plural.into(), it.singular.into()))
                .collect(),
            losses: losses.map(loss).collect(),
            restarts: state.restarts,
            last_error: (state.last_error.as_ref()).map(|it| Problem::of(it, audience)),
            history: it.history.iter().copied().filter(|_| !is_private).collect(),
            ..Self::stopped(state.kind, &state.name, state.alias, &state.channels)
        }
    }

    pub(crate) fn stopped(kind: Kind, name: &str, alias: &str, channels: &[String]) -> Self {
        Self {
            kind,
            name: name.into(),
            alias: alias.into(),
            channels: channels.to_vec(),
            ..Self::default()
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

    fn of(sample: &Sample, channel: &ChannelSample) -> Self {
        let stats = &channel.stats;
        let mean_sync = stats.sync_time.as_secs_f64() / stats.syncs as f64;
        Self {
            oldest_age_seconds: channel.oldest_put_at.map(|it| sample.age(it)),
            disk_free_bytes: channel.disk.as_ref().and_then(|it| it.free_bytes),
            disk_bytes: channel.disk_bytes,
            sync_seconds: (stats.syncs > 0).then_some(mean_sync),
            history: channel.history.map(|(bytes, oldest)| History {
                bytes: Some(bytes),
                age_seconds: sample.age(oldest),
            }),
            damaged_events: stats.damaged_events,
            fill: channel.fill(),
            ..Self::new(&channel.limits, stats.events, stats.bytes)
        }
    }
}

impl Problem {
    pub(crate) fn of(error: &LastError, audience: Audience) -> Self {
        Self {
            age_seconds: error.at.elapsed().unwrap_or_default().as_secs(),
            text: (audience == Audience::Owner).then(|| error.text.clone()),
            remedy: error.kind.remedy().map(String::from),
        }
    }
}
