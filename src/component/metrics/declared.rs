//! How a metric is declared, and those that several components share.

use std::fmt::Display;

use crate::wording::counted;

/// A counter or gauge: its names and its meaning.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metric {
    /// In Prometheus, what follows `penstock_source_`, `penstock_channel_` or `penstock_sink_`.
    pub name: &'static str,
    /// What follows a count of one.
    pub singular: &'static str,
    /// What follows any other count. It is also the key in `penstock status --format json`.
    pub plural: &'static str,
    /// A sentence for Prometheus.
    pub help: &'static str,
    /// How it behaves.
    pub kind: MetricKind,
    /// Whether it counts input that did not reach its destination, which is cause for a warning.
    pub is_undelivered: bool,
}

/// How a metric behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    /// It only grows.
    Counter,
    /// It rises and falls.
    Gauge,
    /// It counts milliseconds, which Prometheus gets as seconds.
    Millis,
}

impl Metric {
    /// A count that only grows. Its `name` ends in `_total`.
    pub const fn counter(
        name: &'static str,
        [singular, plural]: [&'static str; 2],
        help: &'static str,
    ) -> Self {
        Self {
            name,
            singular,
            plural,
            help,
            kind: MetricKind::Counter,
            is_undelivered: false,
        }
    }

    /// A counter of input that did not reach its destination. A sink's counts events.
    pub const fn undelivered(
        name: &'static str,
        words: [&'static str; 2],
        help: &'static str,
    ) -> Self {
        Self {
            is_undelivered: true,
            ..Self::counter(name, words, help)
        }
    }

    /// An amount that rises and falls.
    pub const fn gauge(name: &'static str, words: [&'static str; 2], help: &'static str) -> Self {
        Self {
            kind: MetricKind::Gauge,
            ..Self::counter(name, words, help)
        }
    }

    /// A counter of milliseconds. Its `name` ends in `_seconds_total`.
    pub const fn millis(name: &'static str, words: &'static str, help: &'static str) -> Self {
        Self {
            kind: MetricKind::Millis,
            ..Self::counter(name, [words, words], help)
        }
    }

    /// Such as "2 lines cut".
    pub fn describe(&self, count: impl Display) -> String {
        counted(count, self.singular, self.plural)
    }
}

/// Declares constants whose documentation is their help.
macro_rules! shared {
    ($($constant:ident = $kind:ident($name:literal, $words:expr, $help:literal);)*) => {
        $(#[doc = $help] pub const $constant: Metric = Metric::$kind($name, $words, $help);)*
    };
}

shared! {
    EVENTS_READ = counter("events_read_total", ["event read", "events read"], "Events read from the input.");
    EVENTS_SENT = counter("events_sent_total", ["event sent", "events sent"], "Events that the destination accepted.");
    EVENTS_WRITTEN = counter("events_written_total", ["event written", "events written"], "Events written to files.");
    EVENTS_LOGGED = counter("events_logged_total", ["event logged", "events logged"], "Events written to the log.");
    DEAD_LETTERS = undelivered("dead_letters_total", ["dead letter", "dead letters"], "Events moved to dead letters.");
    EVENTS_DISCARDED = undelivered("events_discarded_total", ["event discarded", "events discarded"], "Events discarded, as configured.");
    UNROUTED = undelivered("unrouted_total", ["unrouted", "unrouted"], "Events for which the selector had no channel.");
    MISSED_BY_OPTIONAL = undelivered("missed_by_optional_channels_total", ["missed by optional channels", "missed by optional channels"], "Events that a full optional channel did not get.");
    DATAGRAMS_DROPPED = undelivered("datagrams_dropped_total", ["datagram dropped", "datagrams dropped"], "Datagrams that came when there was no room.");
    LOST_FILES = undelivered("lost_files_total", ["lost file", "lost files"], "Files that went before they were read.");
    LOST_BYTES = counter("lost_bytes_total", ["lost byte", "lost bytes"], "The unread bytes of lost files, where known.");
    CONNECTIONS = counter("connections_total", ["connection", "connections"], "Connections made or accepted.");
    LINES_CUT = counter("lines_cut_total", ["line cut", "lines cut"], "Lines cut at the longest length.");
    UNDECODABLE = counter("undecodable_sequences_total", ["undecodable sequence", "undecodable sequences"], "Byte sequences that are not valid in the input's character set.");
    INVALID_MESSAGES = counter("invalid_messages_total", ["invalid message", "invalid messages"], "Messages that could not be parsed.");
    COMMAND_FAILURES = counter("command_failures_total", ["command failure", "command failures"], "Times that the command failed.");
    ROLLBACKS = counter("rollbacks_total", ["rollback", "rollbacks"], "Transactions rolled back.");
    EMPTY_POLLS = counter("empty_polls_total", ["empty poll", "empty polls"], "Polls of the brokers that returned nothing.");
    MS_SENDING = millis("sending_seconds_total", "ms sending", "Time spent sending.");
    MS_FETCHING = millis("fetching_seconds_total", "ms fetching", "Time spent fetching.");
    MS_COMMITTING = millis("committing_seconds_total", "ms committing", "Time spent committing offsets.");
    UNREAD_BYTES = gauge("unread_bytes", ["unread byte", "unread bytes"], "The source's lag: input that it has not read yet.");
    UNREAD_EVENTS = gauge("unread_events", ["unread event", "unread events"], "The source's lag: events that it has not read yet.");
}
