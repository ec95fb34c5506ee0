//! Opening an agent's channels.

use std::collections::HashMap;
use std::time::Duration;

use tracing::warn;

use super::control::Supervisor;
use super::leftovers;
use super::open_channels::{OpenChannels, Wanted};
use super::side_channels::SideChannels;
use super::tended::Legacy;
use super::worker::Worker;
use super::{Notice, Observer, Plan, Reloader, Stopper};
use crate::sink::Pace;

/// An agent whose channels have recovered, and which has moved no event yet.
pub struct Agent {
    /// What it runs.
    pub(super) plan: Plan,
    pub(super) observer: Observer,
    pub(super) supervisor: Supervisor,
    pub(super) channels: OpenChannels,
    pub(super) side_channels: SideChannels,
    pub(super) pace: Pace,
    pub(super) sources: Vec<Worker>,
    /// One for each group, and for each sink that is in none.
    pub(super) sinks: Vec<Worker>,
    /// Those that a reload could not stop, because they hang in a call.
    pub(super) stuck: Vec<Worker>,
    /// By the source's name.
    pub(super) legacies: HashMap<String, Legacy>,
}

impl Agent {
    /// Fails if a channel cannot be opened. Ending the process while this runs is safe.
    pub fn open(plan: Plan) -> anyhow::Result<Self> {
        let side_channels = SideChannels::new(&plan.state, &plan.observer);
        side_channels.open_existing()?;
        let mut channels = OpenChannels::new(side_channels.dead_letters.clone());
        let wanted = Wanted::all(&plan);
        channels.converge(&wanted, &[], &plan.state)?;
        for message in plan.directories.stranded(&plan.state) {
            warn!("{message}");
        }
        leftovers::report(&channels, &plan.state, &plan.observer);
        Ok(Self {
            side_channels,
            observer: plan.observer(),
            plan,
            supervisor: Supervisor::default(),
            channels,
            pace: Pace::default(),
            sources: Vec::new(),
            sinks: Vec::new(),
            stuck: Vec::new(),
            legacies: HashMap::new(),
        })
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
