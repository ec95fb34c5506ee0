//! Looking at an agent from another thread.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::manifest::Leftover;
use super::offer::Offer;
use super::status::Status;
use crate::agent::metrics::{ComponentState, Kind, LastError, Snapshot};

/// Shows an agent from before it is opened until it has stopped, across all its reloads.
/// It comes from [`Plan::observer`](super::Plan::observer). Clones share it.
#[derive(Clone)]
pub struct Observer(Arc<Mutex<Shared>>, Offer);

struct Shared {
    agent: String,
    started_at: SystemTime,
    is_ready: bool,
    reload_error: Option<LastError>,
    components: Vec<Observed>,
    readers: Vec<Observed>,
    side_channels: Vec<Observed>,
    leftovers: Vec<Leftover>,
}

/// A component as an [`Observer`] knows it.
#[derive(Clone)]
pub(super) struct Observed {
    pub kind: Kind,
    pub name: String,
    pub alias: &'static str,
    pub channels: Vec<String>,
    pub reader: Option<String>,
    pub status: Status,
}

impl Observer {
    pub(super) fn new(agent: &str) -> Self {
        Self(
            Arc::new(Mutex::new(Shared {
                agent: agent.into(),
                started_at: SystemTime::now(),
                is_ready: false,
                reload_error: None,
                components: Vec::new(),
                readers: Vec::new(),
                side_channels: Vec::new(),
                leftovers: Vec::new(),
            })),
            Offer::default(),
        )
    }

    /// What the tools may use.
    pub(super) fn offer(&self) -> &Offer {
        &self.1
    }

    /// The agent as it is now. This never waits for a disk or a peer.
    pub fn snapshot(&self) -> Snapshot {
        let shared = self.0.lock();
        let observed = shared.components.iter().flat_map(|it| {
            let is_own =
                |reader: &&Observed| it.kind == Kind::Channel && reader.channels[0] == it.name;
            [it].into_iter().chain(shared.readers.iter().filter(is_own))
        });
        let observed = observed.chain(&shared.side_channels);
        Snapshot {
            agent: shared.agent.clone(),
            started_at: shared.started_at,
            is_ready: shared.is_ready,
            reload_error: shared.reload_error.clone(),
            components: observed.map(Observed::state).collect(),
        }
    }

    pub(super) fn show(&self, components: Vec<Observed>) {
        // Dropping the last handle on a channel closes it, which must not hold snapshots up.
        let _replaced = std::mem::replace(&mut self.0.lock().components, components);
    }

    /// Each shows after its channel.
    pub(super) fn show_readers(&self, readers: Vec<Observed>) {
        let _replaced = std::mem::replace(&mut self.0.lock().readers, readers);
    }

    pub(super) fn show_side_channel(&self, channel: Observed) {
        let mut shared = self.0.lock();
        shared.side_channels.retain(|it| it.kind != channel.kind);
        shared.side_channels.push(channel);
    }

    pub(super) fn show_leftovers(&self, leftovers: Vec<Leftover>) {
        self.0.lock().leftovers = leftovers;
    }

    pub(super) fn leftovers(&self) -> Vec<Leftover> {
        self.0.lock().leftovers.clone()
    }

    pub(super) fn set_reload_error(&self, error: Option<LastError>) {
        self.0.lock().reload_error = error;
    }

    pub(super) fn set_ready(&self, is_ready: bool) {
        self.0.lock().is_ready = is_ready;
    }
}

impl Observed {
    pub fn is_among(&self, others: &[Self]) -> bool {
        others
            .iter()
            .any(|it| it.kind == self.kind && it.name == self.name)
    }

    fn state(&self) -> ComponentState {
        ComponentState {
            kind: self.kind,
            name: self.name.clone(),
            alias: self.alias,
            channels: self.channels.clone(),
            reader: self.reader.clone(),
            ..self.status.read()
        }
    }
}
