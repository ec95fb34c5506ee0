//! One measured piece of work, and how it stands against its peers and targets.

use serde::{Deserialize, Serialize};

use crate::support::{Samples, Usage};

/// What a figure, or its ratio to a peer's, has to be.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl From<&Samples> for Spread {
    fn from(samples: &Samples) -> Self {
        Self {
            median: samples.median(),
            min: samples.min(),
            max: samples.max(),
        }
    }
}

/// What some runs used: the median of the cores that they kept busy, and the most memory.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Cost {
    pub cores: f64,
    pub peak_mib: f64,
}

impl From<&[Usage]> for Cost {
    fn from(runs: &[Usage]) -> Self {
        Self {
            cores: Samples::of(runs, |run| run.cpu_seconds / run.seconds).median(),
            peak_mib: Samples::of(runs, |run| run.peak_mib).max(),
        }
    }
}

/// What a check looks at.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Subject {
    Figure,
    PeakMemory,
    Ratio {
        peer: String,
        figure: Spread,
        cost: Option<Cost>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Check {
    pub subject: Subject,
    pub value: f64,
    pub target: Option<Target>,
}

impl Check {
    pub fn is_met(&self) -> Option<bool> {
        self.target.map(|target| match target {
            Target::AtLeast(least) => self.value >= least,
            Target::AtMost(most) => self.value <= most,
        })
    }
}

/// A row of the results. One with a target joins the table of targets, and any other the wide one.
///
/// ```ignore
/// Row::new("spooldir to `file_roll`", "events/s", &ours)
///     .usage(&usages)
///     .against("Flume", &theirs, AtLeast(100.0))
///     .within_mib(96.0)
///     .record();
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[must_use = "a row has to be recorded"]
pub struct Row {
    pub(super) work: String,
    pub(super) unit: String,
    pub(super) figure: Spread,
    pub(super) cost: Option<Cost>,
    pub(super) checks: Vec<Check>,
}

impl Row {
    /// Penstock's figures, one for each run. Give rates unscaled: the table adds `k` or `M`.
    pub fn new(work: impl Into<String>, unit: &str, figures: &Samples) -> Self {
        Self {
            work: work.into(),
            unit: unit.to_owned(),
            figure: figures.into(),
            cost: None,
            checks: Vec::new(),
        }
    }

    /// Adds the processor time and the memory of Penstock's runs.
    pub fn usage(mut self, runs: &[Usage]) -> Self {
        self.cost = Some(runs.into());
        self
    }

    /// Adds a peer's figures in the same unit, and a target for Penstock's median over the peer's.
    pub fn against(self, peer: &str, figures: &Samples, target: impl Into<Option<Target>>) -> Self {
        let ratio = self.figure.median / figures.median();
        let (peer, figure) = (peer.to_owned(), figures.into());
        let subject = Subject::Ratio {
            peer,
            figure,
            cost: None,
        };
        self.check(subject, ratio, target.into())
    }

    /// Adds the processor time and the memory of the peer that was just added.
    pub fn peer_usage(mut self, runs: &[Usage]) -> Self {
        match self.checks.last_mut().map(|check| &mut check.subject) {
            Some(Subject::Ratio { cost, .. }) => *cost = Some(runs.into()),
            _ => panic!("`against` comes before `peer_usage`"),
        }
        self
    }

    /// Adds a target for the median itself.
    pub fn target(self, target: Target) -> Self {
        let median = self.figure.median;
        self.check(Subject::Figure, median, Some(target))
    }

    /// Adds a limit on the memory given to [`Row::usage`].
    pub fn within_mib(self, limit: f64) -> Self {
        let cost = self.cost.expect("`usage` comes before `within_mib`");
        self.check(
            Subject::PeakMemory,
            cost.peak_mib,
            Some(Target::AtMost(limit)),
        )
    }

    /// Adds the row to the running benchmark's results.
    pub fn record(self) {
        super::record(self);
    }

    /// Whether it meets its targets, if it has any.
    pub(super) fn is_met(&self) -> Option<bool> {
        let verdicts = self.checks.iter().filter_map(Check::is_met);
        verdicts.reduce(|one, other| one && other)
    }

    fn check(mut self, subject: Subject, value: f64, target: Option<Target>) -> Self {
        assert!(value.is_finite(), "{}: nothing was measured", self.work);
        self.checks.push(Check {
            subject,
            value,
            target,
        });
        self
    }
}
