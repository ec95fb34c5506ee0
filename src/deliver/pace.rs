//! What an agent and its sinks tell each other between polls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Default)]
struct Shared {
    is_draining: AtomicBool,
    calls: AtomicUsize,
    last_call_ended: Mutex<Option<Instant>>,
}

/// Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Pace(Arc<Shared>);

impl Pace {
    /// Says whether the agent waits for its channels to empty. A sink then holds no events back in
    /// the hope of more.
    pub(crate) fn set_draining(&self, is_draining: bool) {
        self.0.is_draining.store(is_draining, Ordering::Relaxed);
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.0.is_draining.load(Ordering::Relaxed)
    }

    /// Whether a sink that seems to wait has had a thread at work within so long.
    pub(crate) fn has_worked_within(&self, time: Duration) -> bool {
        let is_recent = |at: Instant| at.elapsed() < time;
        self.0.calls.load(Ordering::Acquire) > 0
            || self.0.last_call_ended.lock().is_some_and(is_recent)
    }

    pub(super) fn begin_call(&self) -> Call {
        self.0.calls.fetch_add(1, Ordering::Relaxed);
        Call(self.clone())
    }
}

/// Is under way until dropped.
pub(super) struct Call(Pace);

impl Drop for Call {
    fn drop(&mut self) {
        *self.0.0.last_call_ended.lock() = Some(Instant::now());
        self.0.0.calls.fetch_sub(1, Ordering::Release);
    }
}
