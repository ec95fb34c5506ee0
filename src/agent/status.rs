//! How one source, channel or sink is doing.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::agent::metrics::{Health, LastError};
use crate::channel::Channel;
use crate::component::Activity;
use crate::config::{Secrecy, redact};

/// A failure this soon after another continues it, even if some steps succeeded in between.
pub(super) const RELAPSE: Duration = Duration::from_secs(10);

/// Written by whoever runs the component, and read by observers. Clones share it.
#[derive(Clone)]
pub(super) struct Status(Arc<Mutex<Reading>>);

#[derive(Clone)]
pub(super) struct Reading {
    pub started_at: SystemTime,
    pub health: Health,
    pub last_error: Option<LastError>,
    pub restarts: u64,
    pub channel: Option<Channel>,
    /// When it took its first step after its last failure.
    retrying_since: Option<Instant>,
    /// Whether it has failed since it was last started.
    has_failed: bool,
}

impl Default for Status {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Reading {
            started_at: SystemTime::now(),
            health: Health::Starting,
            last_error: None,
            restarts: 0,
            channel: None,
            retrying_since: None,
            has_failed: false,
        })))
    }
}

impl Status {
    pub fn read(&self) -> Reading {
        self.0.lock().clone()
    }

    pub fn set(&self, health: Health) {
        self.0.lock().health = health;
    }

    pub fn started(&self) {
        let mut reading = self.0.lock();
        reading.started_at = SystemTime::now();
        reading.health = Health::Healthy;
        reading.has_failed = false;
    }

    /// It was made anew, which is no recovery. That counts as a restart if it follows a failure,
    /// and not if a refused reload has only put it back.
    pub fn restarted(&self) {
        let mut reading = self.0.lock();
        reading.started_at = SystemTime::now();
        reading.restarts += u64::from(std::mem::take(&mut reading.has_failed));
    }

    pub fn is_failing(&self) -> bool {
        self.0.lock().health == Health::Failing
    }

    pub fn opened(&self, channel: &Channel) {
        let _replaced = self.0.lock().channel.replace(channel.clone());
        self.started();
    }

    pub fn failed(&self, error: &anyhow::Error) {
        let error = last_error(error);
        let mut reading = self.0.lock();
        reading.health = Health::Failing;
        reading.last_error = Some(error);
        reading.retrying_since = None;
        reading.has_failed = true;
    }

    /// Records a step. A retry also takes steps before it fails again, so a component has recovered
    /// only once it has finished its work, or has gone on working for a while.
    pub fn stepped(&self, step: &anyhow::Result<Activity>, is_blocked: bool) {
        let activity = match step {
            Ok(activity) => *activity,
            Err(error) => return self.failed(error),
        };
        let mut reading = self.0.lock();
        if reading.health == Health::Failing {
            let since = *reading.retrying_since.get_or_insert_with(Instant::now);
            match activity {
                Activity::Idle(_) => {}
                Activity::Busy if since.elapsed() > RELAPSE => {}
                _ => return,
            }
        }
        reading.health = match activity {
            Activity::Waiting(_) if is_blocked => Health::Blocked,
            _ => Health::Healthy,
        };
    }
}

pub(super) fn last_error(error: &anyhow::Error) -> LastError {
    LastError {
        at: SystemTime::now(),
        text: redact(&format!("{error:#}"), Secrecy::Possible).into_owned(),
    }
}
