//! How one source, channel or sink is doing.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::agent::metrics::{ComponentState, Health, Kind, LastError};
use crate::channel::Channel;
use crate::component::Activity;
use crate::component::metrics::Counters;
use crate::ingest::Tap;

/// Written by whoever runs the component, and read by observers. Clones share it.
#[derive(Clone)]
pub(super) struct Status {
    value: Arc<Mutex<StatusValue>>,
    pub counters: Counters,
    /// Only a source uses it.
    pub tap: Tap,
}

struct StatusValue {
    /// Without its name and channels, which are the plan's to give.
    state: ComponentState,
    committed_at_failure: u64,
    /// Whether it has failed since it was last started.
    has_failed: bool,
}

impl Default for Status {
    fn default() -> Self {
        let mut state = ComponentState::new(Kind::default(), "", "", &[], SystemTime::now());
        state.health = Health::Starting;
        let counters = state.counters.clone();
        let value = Arc::new(Mutex::new(StatusValue {
            state,
            committed_at_failure: 0,
            has_failed: false,
        }));
        Self {
            value,
            counters,
            tap: Tap::default(),
        }
    }
}

impl Status {
    pub fn read(&self) -> ComponentState {
        self.value.lock().state.clone()
    }

    pub fn set(&self, health: Health) {
        self.value.lock().state.health = health;
    }

    pub fn started(&self) {
        let mut value = self.value.lock();
        value.state.started_at = SystemTime::now();
        value.state.health = Health::Healthy;
        value.has_failed = false;
    }

    /// It was made anew, which is no recovery. That counts as a restart if it follows a failure,
    /// and not if a refused reload has only put it back.
    pub fn restarted(&self) {
        let mut value = self.value.lock();
        value.state.started_at = SystemTime::now();
        value.state.restarts += u64::from(std::mem::take(&mut value.has_failed));
    }

    pub fn is_failing(&self) -> bool {
        self.value.lock().state.health == Health::Failing
    }

    pub fn opened(&self, channel: &Channel) {
        let _replaced = self.value.lock().state.channel.replace(channel.clone());
        self.counters.clear_self_report();
        self.started();
    }

    pub fn failed(&self, error: &anyhow::Error) {
        let error = LastError::from(error);
        let mut value = self.value.lock();
        value.state.health = Health::Failing;
        value.state.last_error = Some(error);
        value.committed_at_failure = self.counters.common().committed.get();
        value.has_failed = true;
    }

    /// Records a step. A retry also takes steps before it fails again, so a component has recovered
    /// only once it has committed events or finished its work.
    pub fn stepped(&self, step: &anyhow::Result<Activity>, is_blocked: bool) {
        let activity = match step {
            Ok(activity) => *activity,
            Err(error) => return self.failed(error),
        };
        let mut value = self.value.lock();
        let has_recovered = matches!(activity, Activity::Idle(_))
            || self.counters.common().committed.get() > value.committed_at_failure;
        value.state.health = match activity {
            _ if value.state.health == Health::Failing && !has_recovered => return,
            Activity::Waiting(_) if is_blocked => Health::Blocked,
            _ => Health::Healthy,
        };
    }
}
