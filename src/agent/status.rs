//! How one source, channel or sink is doing.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::agent::metrics::{Health, LastError};
use crate::channel::Channel;
use crate::component::Activity;
use crate::component::metrics::Counters;

/// Written by whoever runs the component, and read by observers. Clones share it.
#[derive(Clone)]
pub(super) struct Status {
    value: Arc<Mutex<StatusValue>>,
    pub counters: Counters,
}

#[derive(Clone)]
pub(super) struct StatusValue {
    pub started_at: SystemTime,
    pub health: Health,
    pub last_error: Option<LastError>,
    pub restarts: u64,
    pub channel: Option<Channel>,
    committed_at_failure: u64,
    /// Whether it has failed since it was last started.
    has_failed: bool,
}

impl Default for Status {
    fn default() -> Self {
        let value = StatusValue {
            started_at: SystemTime::now(),
            health: Health::Starting,
            last_error: None,
            restarts: 0,
            channel: None,
            committed_at_failure: 0,
            has_failed: false,
        };
        Self {
            value: Arc::new(Mutex::new(value)),
            counters: Counters::default(),
        }
    }
}

impl Status {
    pub fn read(&self) -> StatusValue {
        self.value.lock().clone()
    }

    pub fn set(&self, health: Health) {
        self.value.lock().health = health;
    }

    pub fn started(&self) {
        let mut value = self.value.lock();
        value.started_at = SystemTime::now();
        value.health = Health::Healthy;
        value.has_failed = false;
    }

    /// It was made anew, which is no recovery. That counts as a restart if it follows a failure,
    /// and not if a refused reload has only put it back.
    pub fn restarted(&self) {
        let mut value = self.value.lock();
        value.started_at = SystemTime::now();
        value.restarts += u64::from(std::mem::take(&mut value.has_failed));
    }

    pub fn is_failing(&self) -> bool {
        self.value.lock().health == Health::Failing
    }

    pub fn opened(&self, channel: &Channel) {
        let _replaced = self.value.lock().channel.replace(channel.clone());
        self.counters.clear_self_report();
        self.started();
    }

    pub fn failed(&self, error: &anyhow::Error) {
        let error = LastError::from(error);
        let mut value = self.value.lock();
        value.health = Health::Failing;
        value.last_error = Some(error);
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
        value.health = match activity {
            _ if value.health == Health::Failing && !has_recovered => return,
            Activity::Waiting(_) if is_blocked => Health::Blocked,
            _ => Health::Healthy,
        };
    }
}
