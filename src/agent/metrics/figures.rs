//! Every metric of a component, declared once for Flume's JSON and for Prometheus.

use std::fmt::Display;

use super::sample::{ChannelSample, ComponentSample, Sample, epoch_millis};
use super::{Health, Kind};
use crate::component::metrics::{COMMAND_FAILURES, INVALID_MESSAGES, MetricKind};

pub(super) struct Figure {
    /// Its key in Flume's JSON, if Flume has it.
    pub key: Option<&'static str>,
    /// What follows `penstock_` in Prometheus. A counter's ends in `_total`.
    pub name: String,
    pub help: String,
    pub value: String,
}

pub(super) fn of(sample: &Sample, component: &ComponentSample) -> Vec<Figure> {
    let mut figures = Figures {
        prefix: "component",
        all: Vec::new(),
    };
    figures.common(component);
    figures.prefix = component.state.kind.family();
    match (component.state.kind, &component.channel) {
        (Kind::Source, _) => figures.source(component),
        (Kind::Sink, _) => figures.sink(component),
        (Kind::Leftover, Some(channel)) => figures.backlog(sample, channel),
        (Kind::Reader, Some(reader)) => figures.reader(sample, reader),
        (_, Some(channel)) => figures.channel(sample, channel),
        (_, None) => {}
    }
    for &(metric, value) in &component.values {
        match metric.kind {
            MetricKind::Millis => figures.own(metric.name, value as f64 / 1000.0, metric.help),
            _ => figures.own(metric.name, value, metric.help),
        }
    }
    figures.all
}

/// The keys of [`Figures::channel`], for a channel that is not open yet.
pub(super) const CHANNEL_KEYS: [&str; 9] = [
    "ChannelSize",
    "ChannelCapacity",
    "EventPutAttemptCount",
    "EventPutSuccessCount",
    "EventTakeAttemptCount",
    "EventTakeSuccessCount",
    "EventPutErrorCount",
    "EventTakeErrorCount",
    "CheckpointWriteErrorCount",
];

struct Figures {
    prefix: &'static str,
    all: Vec<Figure>,
}

// As tables, these read better than with an argument on each line.
#[rustfmt::skip]
impl Figures {
    fn common(&mut self, component: &ComponentSample) {
        let state = &component.state;
        let is_healthy = matches!(state.health, Health::Healthy | Health::Blocked) && component.fault.is_none();
        self.own("healthy", u8::from(is_healthy), "1 if it has started, and is neither failing nor stuck.");
        self.own("health_level", component.level() as u8, "0 for green, 1 for amber and 2 for red.");
        self.own("restarts_total", state.restarts, "How often it was started again after a failure.");
        self.own("start_time_seconds", epoch_millis(state.started_at) / 1000, "When it was last started.");
    }

    fn source(&mut self, source: &ComponentSample) {
        let common = source.state.counters.common();
        // A later stage is read first, so that it never seems to be ahead.
        let (closed, waited) = (common.links.closed.get(), common.waits.total());
        self.flume("EventAcceptedCount", "events_accepted_total", common.committed.get(), "Events whose batch is committed, including those that interceptors dropped.");
        self.flume("EventReceivedCount", "events_received_total", common.attempted.get(), "Events read, before interceptors.");
        self.flume("AppendBatchAcceptedCount", "batches_accepted_total", common.batches.accepted.get(), "Batches committed.");
        self.flume("AppendBatchReceivedCount", "batches_received_total", common.batches.received.get(), "Batches read.");
        self.flume("AppendAcceptedCount", "appends_accepted_total", common.single_calls.accepted.get(), "Single-event calls committed.");
        self.flume("AppendReceivedCount", "appends_received_total", common.single_calls.received.get(), "Single-event calls read.");
        self.flume("OpenConnectionCount", "open_connections", common.links.opened.get().saturating_sub(closed), "Clients that are connected.");
        self.flume("EventReadFail", "read_failures_total", common.peer_failures.get() + source.value(&INVALID_MESSAGES), "Failures to read or to parse input.");
        self.flume("ChannelWriteFail", "channel_failures_total", common.channel_failures.get() + waited.timeouts, "Puts that failed, were refused, or waited a whole keep-alive for room.");
        self.flume("GenericProcessingFail", "other_failures_total", common.other_failures.get() + source.value(&COMMAND_FAILURES), "Other failures.");
        self.own("blocked_seconds_total", waited.time.as_secs_f64(), "Time spent waiting for room in a channel.");
    }

    fn sink(&mut self, sink: &ComponentSample) {
        let common = sink.state.counters.common();
        self.flume("EventDrainSuccessCount", "events_delivered_total", sink.totals[1], "Events that arrived, and whose take is committed.");
        self.flume("EventDrainAttemptCount", "events_attempted_total", common.attempted.get(), "Events that it tried to deliver, retries included.");
        self.flume("BatchCompleteCount", "full_batches_total", common.full_batches.get(), "Takes that got as many events as it asked for.");
        self.flume("BatchUnderflowCount", "short_batches_total", common.short_batches.get(), "Takes that got fewer.");
        self.flume("BatchEmptyCount", "empty_batches_total", common.empty_polls.get(), "Times that it found its channel empty.");
        self.flume("ConnectionClosedCount", "connections_closed_total", common.links.closed.get(), "Connections or files closed.");
        self.flume("ConnectionCreatedCount", "connections_opened_total", common.links.opened.get(), "Connections or files opened.");
        self.flume("ConnectionFailedCount", "connections_failed_total", common.links.failed.get(), "Connections or files that could not be opened.");
        self.flume("EventWriteFail", "write_failures_total", common.peer_failures.get(), "Attempts that failed at the destination.");
        self.flume("ChannelReadFail", "channel_failures_total", common.channel_failures.get(), "Attempts that failed at the channel.");
    }

    fn backlog(&mut self, sample: &Sample, channel: &ChannelSample) {
        let [size, ..] = CHANNEL_KEYS;
        self.flume(size, "events", channel.stats.events, "Undelivered events, including those in open takes.");
        self.own("queued_bytes", channel.stats.bytes, "The size of the undelivered events.");
        self.own("oldest_event_age_seconds", channel.oldest_put_at.map_or(0, |it| sample.age(it)), "How long ago the oldest undelivered event was put; 0 if there is none.");
        if let Some(bytes) = channel.disk_bytes {
            self.own("disk_bytes", bytes, "The size of its files.");
        }
    }

    fn reader(&mut self, sample: &Sample, reader: &ChannelSample) {
        self.backlog(sample, reader);
        self.progress(reader);
    }

    fn progress(&mut self, channel: &ChannelSample) {
        self.flume(CHANNEL_KEYS[5], "events_taken_total", channel.stats.taken_events, "Events in takes that are committed.");
        self.own("events_in_flight", channel.in_flight(), "Undelivered events that sinks have taken.");
        self.own("fill_ratio", channel.fill(), "How full it is, by events or by bytes, whichever is more.");
    }

    fn channel(&mut self, sample: &Sample, channel: &ChannelSample) {
        let ChannelSample { stats, usage, limits, .. } = channel;
        let [_, capacity, put_attempts, puts, take_attempts, _, put_errors, take_errors, checkpoint_errors] = CHANNEL_KEYS;
        self.backlog(sample, channel);
        if limits.capacity != u64::MAX {
            self.flume(capacity, "capacity_events", limits.capacity, "The most events that it holds.");
        }
        self.flume(put_attempts, "put_attempts_total", usage.offered, "Events in puts that were submitted.");
        self.flume(puts, "events_put_total", stats.put_events, "Events in puts that are committed.");
        self.flume(take_attempts, "take_attempts_total", usage.taken + usage.empty_takes, "Events handed to sinks, retries included, plus the takes that got none.");
        self.progress(channel);
        if !channel.is_durable {
            return;
        }
        self.flume(put_errors, "put_errors_total", usage.put_errors + stats.failures, "Puts that the disk refused, and commits that failed.");
        self.flume(take_errors, "take_errors_total", usage.take_errors, "Takes that failed.");
        self.flume(checkpoint_errors, "checkpoint_errors_total", stats.checkpoint_failures, "Checkpoints that could not be written.");
        if let Some(bytes) = channel.disk.as_ref().and_then(|it| it.free_bytes) {
            self.own("disk_free_bytes", bytes, "The free space on its disk.");
        }
        self.own("history_bytes", channel.history.map_or(0, |it| it.0), "The disk space that its history takes.");
        self.own("history_age_seconds", channel.history.map_or(0, |it| sample.age(it.1)), "How long ago the oldest event of its history was put; 0 if there is none.");
        self.own("damaged_events_total", stats.damaged_events, "Events lost to damage.");
        self.own("quarantine_bytes", stats.quarantine_bytes, "The size of the damaged bytes kept for inspection.");
    }
}

impl Figures {
    fn flume(&mut self, key: &'static str, name: &str, value: impl Display, help: &str) {
        self.add(Some(key), name, value, help);
    }

    fn own(&mut self, name: &str, value: impl Display, help: &str) {
        self.add(None, name, value, help);
    }

    /// If a component's own metric has an earlier figure's name, the earlier one stands.
    fn add(&mut self, key: Option<&'static str>, name: &str, value: impl Display, help: &str) {
        let name = format!("{}_{name}", self.prefix);
        if self.all.iter().all(|figure| figure.name != name) {
            self.all.push(Figure {
                key,
                name,
                help: help.into(),
                value: value.to_string(),
            });
        }
    }
}
