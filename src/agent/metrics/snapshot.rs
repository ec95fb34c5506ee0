//! What a running agent looks like at one moment.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::component::ErrorKind;
use crate::component::metrics::Counters;
use crate::config::{Secrecy, redact};

/// The components of an agent. Taking one never waits for a disk or a peer.
#[derive(Clone)]
pub struct Snapshot {
    /// The agent's name.
    pub agent: String,
    /// When it was launched.
    pub started_at: SystemTime,
    /// Whether it has opened its channels and started its components, and is not stopping.
    pub is_ready: bool,
    /// Why the configuration on disk is not the one that runs.
    pub reload_error: Option<LastError>,
    /// Sources, channels and sinks, in the order of the configuration, then the side channels. Readers
    /// follow their channel, unless it has only the default one.
    pub components: Vec<ComponentState>,
}

/// One source, channel, reader or sink. Each member of a sink group is one.
#[derive(Clone)]
pub struct ComponentState {
    /// Its place in the flow.
    pub kind: Kind,
    /// Its name in the configuration.
    pub name: String,
    /// The alias of its type, such as `spooldir`.
    pub alias: &'static str,
    /// The channels that a source puts into, or the one that a sink or reader takes from.
    pub channels: Vec<String>,
    /// The reader that a sink takes for, or a reader's own name.
    pub reader: Option<String>,
    /// When it was last started.
    pub started_at: SystemTime,
    /// How it is doing.
    pub health: Health,
    /// Kept after it has recovered. It may quote input, so it is not for the network.
    pub last_error: Option<LastError>,
    /// How often it was started again after a failure.
    pub restarts: u64,
    /// What it counts.
    pub counters: Counters,
    /// The channel itself, once it is open.
    pub channel: Option<Channel>,
}

impl ComponentState {
    /// A healthy one that has counted nothing.
    pub(crate) fn new(
        kind: Kind,
        name: &str,
        alias: &'static str,
        channels: &[String],
        started_at: SystemTime,
    ) -> Self {
        Self {
            kind,
            name: name.into(),
            alias,
            channels: channels.into(),
            reader: None,
            started_at,
            health: Health::Healthy,
            last_error: None,
            restarts: 0,
            counters: Counters::default(),
            channel: None,
        }
    }
}

/// What a component is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A source.
    Source,
    /// A channel of the configuration.
    #[default]
    Channel,
    /// A channel of dead letters.
    DeadLetters,
    /// A channel of unrouted events.
    Unrouted,
    /// Events that an earlier channel of this name left on disk, and that no channel delivers.
    Leftover,
    /// A reader of a channel. Its name is `CHANNEL/READER`.
    Reader,
    /// A sink.
    Sink,
}

impl Kind {
    /// "source", "channel", "reader" or "sink".
    pub fn family(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Channel | Self::DeadLetters | Self::Unrouted | Self::Leftover => "channel",
            Self::Reader => "reader",
            Self::Sink => "sink",
        }
    }

    /// Unlike the family, it tells a side channel from a channel with the same name.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::DeadLetters => "dead_letters",
            Self::Unrouted => "unrouted",
            Self::Leftover => "leftover",
            _ => self.family(),
        }
    }

    /// Whether it is a channel that the configuration does not name.
    pub(crate) fn is_side_channel(self) -> bool {
        matches!(self, Self::DeadLetters | Self::Unrouted | Self::Leftover)
    }
}

/// What monitoring calls a channel's reader.
pub(crate) fn reader_title(channel: &str, reader: &str) -> String {
    format!("{channel}/{reader}")
}

/// How a component is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// It is being opened, recovered or imported.
    Starting,
    /// It works, or waits for input.
    Healthy,
    /// A source that waits for room in a channel.
    Blocked,
    /// Its last attempt failed.
    Failing,
    /// It was asked to stop, and has.
    #[default]
    Stopped,
}

/// An error, and when it last happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastError {
    /// When.
    pub at: SystemTime,
    /// Of what kind.
    pub kind: ErrorKind,
    /// What, without secrets.
    pub text: String,
}

impl LastError {
    pub(crate) fn new(at: SystemTime, kind: ErrorKind, error: &dyn std::fmt::Display) -> Self {
        let text = redact(&format!("{error:#}"), Secrecy::Possible).into_owned();
        Self { at, kind, text }
    }
}

impl From<&anyhow::Error> for LastError {
    fn from(error: &anyhow::Error) -> Self {
        Self::new(SystemTime::now(), ErrorKind::of(error), error)
    }
}

/// Where an agent is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// It is opening its channels.
    Starting,
    /// It is ready.
    Running,
    /// It was asked to stop.
    Stopping,
    /// No process answers for it.
    Stopped,
}
