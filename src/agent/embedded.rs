//! Running an agent inside another program.

use std::error::Error;
use std::path::Path;

use anyhow::{Context, ensure};
use tracing::warn;

use super::monitor::Monitor;
use super::open;
use super::{Plan, State, Stopper, Until};
use crate::config::{Diagnostics, Document, Environment};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// An agent inside your program. It logs through `tracing`, and `penstock status` finds it.
///
/// ```
/// let config = "
///     a1.sources = r1
///     a1.channels = c1
///     a1.sinks = k1
///     a1.sources.r1.type = exec
///     a1.sources.r1.command = echo hello
///     a1.sources.r1.channels = c1
///     a1.channels.c1.type = file
///     a1.sinks.k1.type = null
///     a1.sinks.k1.channel = c1";
/// let state_dir = tempfile::tempdir()?;
/// let summary = penstock::Agent::open(config, "a1", state_dir.path())?.run_until_idle()?;
/// assert!(summary.contains("1 in, 1 out"));
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
pub struct Agent {
    agent: open::Agent,
    _monitor: Monitor,
}

impl Agent {
    /// Checks the configuration of the agent `name`, and opens its channels. No event moves yet.
    /// The error lists every problem, as `penstock check` does.
    pub fn open(config: &str, name: &str, state_dir: impl AsRef<Path>) -> Result<Self> {
        let plan = plan(config, name, state_dir.as_ref())?;
        Ok(Self {
            _monitor: Monitor::start(&plan)?,
            agent: open::Agent::open(plan)?,
        })
    }

    /// What stops it from another thread.
    pub fn stopper(&self) -> Stopper {
        self.agent.stopper()
    }

    /// Runs until it is stopped, and returns a summary of what went where.
    pub fn run(self) -> Result<String> {
        self.run_until(Until::Stopped)
    }

    /// The same, but it also stops once its sources have nothing more and all is delivered.
    pub fn run_until_idle(self) -> Result<String> {
        self.run_until(Until::Idle)
    }

    fn run_until(self, until: Until) -> Result<String> {
        let report = self.agent.run(until);
        let summary = report.to_string();
        report.failure.map_or(Ok(summary), |it| Err(it.into()))
    }
}

fn plan(config: &str, name: &str, state_dir: &Path) -> anyhow::Result<Plan> {
    let (mut document, mut diagnostics) = (Document::default(), Diagnostics::default());
    document.add("configuration", config.as_bytes(), &mut diagnostics);
    let mut environment = Environment::of_process();
    environment.may_run_commands = true;
    let plan = (document.agents(Some(name), &mut diagnostics).first()).map(|name| {
        let state = State::new(name, Some(state_dir), &[]);
        Plan::new(&document, name, &environment, state, &mut diagnostics)
    });
    diagnostics.sort();
    ensure!(diagnostics.errors() == 0, "{diagnostics}");
    diagnostics.all().iter().for_each(|it| warn!("{it}"));
    (plan.filter(Plan::has_work)).context("the configuration has no source or sink")
}
