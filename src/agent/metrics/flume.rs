//! The JSON of Flume's HTTP monitoring: an object for each component, whose values are all strings.

use std::collections::BTreeMap;

use super::figures::{self, CHANNEL_KEYS};
use super::sample::{ComponentSample, Sample, epoch_millis};
use super::{Health, Kind};
use crate::component::metrics::{EMPTY_POLLS, MS_COMMITTING, MS_FETCHING, MS_SENDING, ROLLBACKS};

type Object = BTreeMap<String, String>;

/// Flume keeps no counters for these types.
const UNLISTED: &[&str] = &["netcat", "netcatudp", "stress", "logger", "null"];

/// The keys that only a file channel has.
const DISK_KEYS: &[&str] = CHANNEL_KEYS.split_at(6).1;

/// With `has_extras` it has what Flume lacks too: other components, and keys in lower case.
pub(crate) fn json(sample: &Sample, has_extras: bool) -> serde_json::Result<String> {
    let mut objects = BTreeMap::new();
    for component in &sample.components {
        let state = &component.state;
        let is_in_flume = !state.kind.is_side_channel() && state.kind != Kind::Reader;
        let is_listed = is_in_flume && !UNLISTED.contains(&state.alias);
        if !is_listed && !has_extras {
            continue;
        }
        let mut object = Object::new();
        for figure in figures::of(sample, component) {
            match figure.key {
                Some(key) => object.insert(key.into(), figure.value),
                None if has_extras => object.insert(figure.name, figure.value),
                None => None,
            };
        }
        add_flumes_own(&mut object, sample, component);
        if !has_extras {
            object.retain(|key, _| !is_hidden(component, key));
        }
        let kind = state.kind.name().to_ascii_uppercase();
        objects.insert(format!("{kind}.{}", state.name), object);
    }
    serde_json::to_string(&objects)
}

fn is_kafka(component: &ComponentSample) -> bool {
    component.state.alias.eq_ignore_ascii_case("kafka")
}

/// Flume's spillable channel has only a memory channel's keys.
fn is_file_channel(component: &ComponentSample) -> bool {
    component.state.alias == "file"
}

/// Flume's Kafka components show no failures.
fn is_hidden(component: &ComponentSample, key: &str) -> bool {
    is_kafka(component) && key.ends_with("Fail")
        || !is_file_channel(component) && DISK_KEYS.contains(&key)
}

/// The keys that have no counterpart in Prometheus, or another unit there.
fn add_flumes_own(object: &mut Object, sample: &Sample, component: &ComponentSample) {
    let (state, health) = (&component.state, component.state.health);
    let mut add = |key: &str, value: &dyn ToString| {
        object.entry(key.into()).or_insert(value.to_string());
    };
    let stopped_at = (health == Health::Stopped).then(|| epoch_millis(sample.taken_at));
    add("Type", &state.kind.family().to_ascii_uppercase());
    add("StartTime", &epoch_millis(state.started_at));
    add("StopTime", &stopped_at.unwrap_or(0));

    if is_kafka(component) {
        let fetching = ("KafkaEventGetTimer", &MS_FETCHING);
        let sending = ("KafkaEventSendTimer", &MS_SENDING);
        let committing = ("KafkaCommitTimer", &MS_COMMITTING);
        let rollbacks = ("RollbackCount", &ROLLBACKS);
        let keys: &[_] = match state.kind {
            Kind::Source => &[fetching, committing, ("KafkaEmptyCount", &EMPTY_POLLS)],
            Kind::Sink => &[sending, rollbacks],
            _ => &[fetching, sending, committing, rollbacks],
        };
        for (key, name) in keys {
            add(key, &component.value(name));
        }
    }
    if matches!(state.kind, Kind::Source | Kind::Reader | Kind::Sink) {
        return;
    }
    let bounded = (component.channel.as_ref()).filter(|it| it.limits.capacity != u64::MAX);
    let percentage = bounded.map_or(0.0, |channel| {
        channel.stats.events as f64 / channel.limits.capacity.max(1) as f64 * 100.0
    });
    add("ChannelFillPercentage", &java_double(percentage));
    for key in CHANNEL_KEYS {
        if is_file_channel(component) || !DISK_KEYS.contains(&key) {
            add(key, &0);
        }
    }
    if is_file_channel(component) {
        let is_open = component.channel.is_some() && health == Health::Healthy;
        add("Open", &is_open);
        add("Closed", &u8::from(!is_open));
        add("Unhealthy", &u8::from(health == Health::Failing));
        // No backup is written, since every segment holds a checkpoint.
        add("CheckpointBackupWriteErrorCount", &0);
    }
}

/// As Java's `Double.toString`, for a value that is not negative.
fn java_double(value: f64) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}");
    match text.contains('.') {
        true => text,
        false => text.replacen('E', ".0E", 1),
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::agent::metrics::{ComponentState, Phase, prometheus};

    #[test]
    fn kafkas_timers_are_in_milliseconds_under_flumes_keys_and_in_seconds_for_prometheus() {
        let state = ComponentState::new(Kind::Source, "r1", "kafka", &[], UNIX_EPOCH);
        state.counters.counter(&MS_FETCHING).add(1500);
        let sample = Sample {
            agent: "a1".into(),
            started_at: UNIX_EPOCH,
            taken_at: UNIX_EPOCH,
            phase: Phase::Running,
            reload_error: None,
            components: vec![ComponentSample::new(state, None)],
            totals: Default::default(),
        };
        let text = json(&sample, false).unwrap();
        assert!(text.contains(r#""KafkaEventGetTimer":"1500""#) && !text.contains("Fail\""));
        let is_it = |it: &str| it.starts_with("penstock_source_fetching_seconds_total{");
        assert!(
            prometheus::text(&sample)
                .lines()
                .any(|it| is_it(it) && it.ends_with("} 1.5"))
        );
    }

    #[test]
    fn percentages_are_printed_as_java_prints_them() {
        let printed = [0.0, 3.0, 12.5, 0.001, 0.0001, 0.00025, 1e7].map(java_double);
        let expected = ["0.0", "3.0", "12.5", "0.001", "1.0E-4", "2.5E-4", "1.0E7"];
        assert_eq!(printed, expected);
    }
}
