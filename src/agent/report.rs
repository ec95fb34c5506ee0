//! What went where.

use std::fmt;

use super::Plan;
use super::open_channel::{Figures, OpenChannel};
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

    pub(super) fn add_own_channel(&mut self, open: &OpenChannel, figures: &Figures, plan: &Plan) {
        let name = &open.wanted.name;
        let sinks: Vec<_> = plan.sinks_of(name).map(|it| &*it.name).collect();
        self.add_channel(&format!("channel {name}"), &figures.whole, &sinks);
        let readers = open.readers.iter().zip(&figures.readers);
        for (reader, stats) in readers.filter(|_| open.has_named_readers()) {
            let sinks: Vec<_> = plan
                .sinks_for(name, &reader.name)
                .map(|it| &*it.name)
                .collect();
            let title = open.title(&reader.name);
            self.lines
                .push(format!("{title}: {}", outflow(stats, &sinks)));
        }
    }

    pub(super) fn add_channel(&mut self, title: &str, stats: &Stats, sinks: &[&str]) {
        let mut line = format!(
            "{title}: {} in, {}",
            stats.put_events,
            outflow(stats, sinks)
        );
        if stats.damaged_events > 0 {
            line += &format!(", {} lost to damage", stats.damaged_events);
        }
        self.lines.push(line);
    }
}

fn outflow(stats: &Stats, sinks: &[&str]) -> String {
    let to = match sinks {
        [] => String::new(),
        _ => format!(" to {}", sinks.join(", ")),
    };
    format!("{} out{to}, {} left", stats.taken_events, stats.events)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines
            .iter()
            .try_for_each(|line| writeln!(f, "{}", printable(&redact(line, Secrecy::Certain))))
    }
}
