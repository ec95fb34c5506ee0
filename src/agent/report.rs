//! What went where.

use std::fmt;

use crate::channel::Stats;
use crate::component::ComponentId;
use crate::component::metrics::{Counters, EVENTS_READ, MetricKind};
use crate::config::{Secrecy, printable, redact};

/// What an agent did, a line for each component.
#[derive(Debug, Default)]
pub struct Report {
    lines: Vec<String>,
    /// Why it did not finish its work, if it did not.
    pub failure: Option<anyhow::Error>,
}

impl Report {
    /// Adds the counters that are not zero, after the events that a source has read.
    pub(super) fn add_counters(&mut self, id: &ComponentId, counters: &Counters) {
        let mut counts = counters.values();
        counts
            .retain(|&(it, count)| it.kind != MetricKind::Gauge && count > 0 || *it == EVENTS_READ);
        counts.sort_by_key(|&(metric, _)| *metric != EVENTS_READ);
        let counts: Vec<_> = (counts.iter().map(|(it, count)| it.describe(count))).collect();
        if !counts.is_empty() {
            self.lines.push(format!("{id}: {}", counts.join(", ")));
        }
    }

    pub(super) fn add_channel(&mut self, title: &str, stats: &Stats, sinks: &[String]) {
        let to = if sinks.is_empty() {
            String::new()
        } else {
            format!(" to {}", sinks.join(", "))
        };
        let mut line = format!(
            "{title}: {} in, {} out{to}, {} left",
            stats.put_events, stats.taken_events, stats.events
        );
        if stats.damaged_events > 0 {
            line += &format!(", {} lost to damage", stats.damaged_events);
        }
        self.lines.push(line);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines
            .iter()
            .try_for_each(|line| writeln!(f, "{}", printable(&redact(line, Secrecy::Certain))))
    }
}
