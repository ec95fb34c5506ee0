//! Prometheus's text format, version 0.0.4.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::sample::{Sample, epoch_millis};
use super::{Kind, Phase, figures};
use crate::channel::Stats;

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) fn text(sample: &Sample) -> String {
    let mut families = Families::default();
    let (agent, version) = (label(&sample.agent), env!("CARGO_PKG_VERSION"));
    let labels = format!("agent=\"{agent}\"");
    let about = format!("{labels},version=\"{version}\"");
    let is_ready = u8::from(sample.phase == Phase::Running);
    let is_current = u8::from(sample.reload_error.is_none());
    let started_at = epoch_millis(sample.started_at) / 1000;
    families.add("info", "The agent and its version.", &about, 1);
    families.add(
        "ready",
        "1 from its start until its stop.",
        &labels,
        is_ready,
    );
    let help = "0 while the configuration on disk is not the one that runs.";
    families.add("configuration_is_current", help, &labels, is_current);
    let help = "0 for green, 1 for amber and 2 for red.";
    families.add("health_level", help, &labels, sample.level() as u8);
    let help = "When the agent was launched.";
    families.add("start_time_seconds", help, &labels, started_at);

    for component in &sample.components {
        let state = &component.state;
        let (kind, name, alias) = (state.kind.name(), label(&state.name), state.alias);
        let labels = format!("{labels},kind=\"{kind}\",component=\"{name}\",type=\"{alias}\"");
        for figure in figures::of(sample, component) {
            families.add(&figure.name, &figure.help, &labels, figure.value);
        }
        let durable = component.channel.as_ref().filter(|it| it.is_durable);
        if let Some(channel) =
            durable.filter(|_| !matches!(state.kind, Kind::Leftover | Kind::Reader))
        {
            families.add_sync_latency(&labels, &channel.stats);
        }
    }
    families.0.into_values().collect()
}

/// The text of each metric, since its samples must stand together.
#[derive(Default)]
struct Families(BTreeMap<String, String>);

// Writing to a string cannot fail.
impl Families {
    fn family(&mut self, name: &str, kind: &str, help: &str) -> &mut String {
        let head = || format!("# HELP penstock_{name} {help}\n# TYPE penstock_{name} {kind}\n");
        self.0.entry(name.into()).or_insert_with(head)
    }

    fn add(&mut self, name: &str, help: &str, labels: &str, value: impl Display) {
        let kind = match name.ends_with("_total") {
            true => "counter",
            false => "gauge",
        };
        let text = self.family(name, kind, help);
        let _ = writeln!(text, "penstock_{name}{{{labels}}} {value}");
    }

    fn add_sync_latency(&mut self, labels: &str, stats: &Stats) {
        const NAME: &str = "channel_sync_duration_seconds";
        let help = "How long writing and syncing a group of commits took.";
        let text = self.family(NAME, "histogram", help);
        let buckets = stats.sync_latency.cumulative();
        let buckets = buckets.map(|(bound, count)| (bound.as_secs_f64().to_string(), count));
        for (bound, count) in buckets.chain([("+Inf".into(), stats.syncs)]) {
            let _ = writeln!(
                text,
                "penstock_{NAME}_bucket{{{labels},le=\"{bound}\"}} {count}"
            );
        }
        let seconds = stats.sync_time.as_secs_f64();
        let _ = writeln!(text, "penstock_{NAME}_sum{{{labels}}} {seconds}");
        let _ = writeln!(text, "penstock_{NAME}_count{{{labels}}} {}", stats.syncs);
    }
}

fn label(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}
