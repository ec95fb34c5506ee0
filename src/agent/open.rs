//! Opening an agent's channels.

use std::time::Duration;

use tracing::warn;

use super::control::Supervisor;
use super::manifest_file::report_leftovers;
use super::open_channels::OpenChannels;
use super::side_channels::SideChannels;
use super::target::Target;
use super::worker::Worker;
use super::{Notice, Observer, Plan, Reloader, Stopper};
use crate::deliver::Pace;

/// An agent whose channels have recovered, and which has moved no event yet.
pub struct Agent {
    /// What it runs.
    pub(super) plan: Plan,
    pub(super) observer: Observer,
    pub(super) supervisor: Supervisor,
    pub(super) channels: OpenChannels,
    pub(super) side_channels: SideChannels,
    pub(super) pace: Pace,
    /// For the sinks of predecessors, which get no more events to wait for.
    pub(super) draining_pace: Pace,
    /// Shared with the sinks, which outlive a reload.
    pub(super) sink_names: std::sync::Arc<parking_lot::Mutex<Vec<String>>>,
    /// While it only drains, its sources stay in the plan, so that their cursors stay theirs.
    pub(super) runs_sources: bool,
    pub(super) sources: Vec<Worker>,
    /// One for each group, and for each sink that is in none.
    pub(super) sinks: Vec<Worker>,
    /// Those that a reload could not stop, because they hang in a call.
    pub(super) stuck: Vec<Worker>,
    _state_lock: crate::disk::Lock,
}

impl Agent {
    /// Fails if its state directory or a channel cannot be used, or if it would forget events.
    /// Ending the process while this runs is safe.
    pub fn open(plan: Plan) -> anyhow::Result<Self> {
        let lock = plan
            .state
            .lock(&Vec::from_iter(plan.directories.owners.keys()))?;
        let side_channels = SideChannels::new(&plan.state, &plan.observer);
        side_channels.open_existing()?;
        let mut channels = OpenChannels::new(&plan.state, side_channels.clone())?;
        channels.converge(&Target::new(&plan, &[]), &[])?;
        let manifest = channels.records.lock().file.manifest.clone();
        for message in plan.directories.stranded(&plan.state, &manifest) {
            warn!("{message}");
        }
        plan.observer
            .show_leftovers(report_leftovers(&manifest, &plan.state));
        let draining_pace = Pace::default();
        draining_pace.set_draining(true);
        let agent = Self {
            side_channels,
            observer: plan.observer(),
            plan,
            supervisor: Supervisor::default(),
            channels,
            pace: Pace::default(),
            draining_pace,
            sink_names: Default::default(),
            runs_sources: true,
            sources: Vec::new(),
            sinks: Vec::new(),
            stuck: Vec::new(),
            _state_lock: lock,
        };
        agent.note_present_sources();
        agent.show_readers();
        Ok(agent)
    }

    pub(super) fn show_readers(&self) {
        let readers = self
            .channels
            .open
            .iter()
            .flat_map(|it| it.observed_readers());
        self.observer.show_readers(readers.collect());
    }

    /// What stops [`Agent::run`].
    pub fn stopper(&self) -> Stopper {
        self.supervisor.stopper.clone()
    }

    /// What changes its configuration while [`Agent::run`] runs.
    pub fn reloader(&self) -> Reloader {
        Reloader {
            stopper: self.stopper(),
            observer: self.observer.clone(),
            lineage: self.plan.lineage(),
        }
    }

    /// Has [`Agent::run`] call `listener` on its own thread, with [`Notice::Alive`] at least once
    /// in each `heartbeat`.
    pub fn notify(&mut self, heartbeat: Duration, listener: impl Fn(Notice) + Send + 'static) {
        self.supervisor.heartbeat = self.supervisor.heartbeat.min(heartbeat);
        self.supervisor.listener = Box::new(listener);
    }
}
