//! The counts that every source and every sink has.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Counter;

/// A source's writer and the wrapper around each sink keep these, so a new component has them
/// without code of its own.
#[derive(Debug, Default)]
pub(crate) struct CommonCounters {
    /// Events that a source handed over, or that a sink tried to deliver.
    pub attempted: Counter,
    /// Those whose commit is durable.
    pub committed: Counter,
    /// A source's batches.
    pub batches: Calls,
    /// An RPC source's calls of `append`, which are not among its batches.
    pub single_calls: Calls,
    pub full_batches: Counter,
    pub short_batches: Counter,
    pub empty_polls: Counter,
    /// Failures of a source's input, or of a sink's destination.
    pub peer_failures: Counter,
    /// Failures to put or to take.
    pub channel_failures: Counter,
    pub other_failures: Counter,
    /// Connections, or a sink's files.
    pub links: Links,
    pub waits: Waits,
    retry: Mutex<Retry>,
}

/// When a component that is failing tries again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Retry {
    #[default]
    AfterBackoff,
    /// A sink that has no events to try again with.
    WithNextEvents,
    /// A source whose input has ended for good.
    Never,
    /// A source that could not start, and that the agent runs without.
    AtReload,
}

impl CommonCounters {
    pub fn retry(&self) -> Retry {
        *self.retry.lock()
    }

    pub fn set_retry(&self, retry: Retry) {
        *self.retry.lock() = retry;
    }
}

#[derive(Debug, Default)]
pub(crate) struct Calls {
    pub received: Counter,
    pub accepted: Counter,
}

/// Clones share the counts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Links {
    pub opened: Counter,
    pub closed: Counter,
    pub failed: Counter,
}

impl Links {
    /// Counts one as open until the result is dropped.
    pub fn open(&self) -> OpenLink {
        self.opened.add(1);
        OpenLink(self.closed.clone())
    }
}

pub(crate) struct OpenLink(Counter);

impl Drop for OpenLink {
    fn drop(&mut self) {
        self.0.add(1);
    }
}

/// A source's waits for room. The one under way is counted by whoever reads, since the source sleeps.
#[derive(Debug, Default)]
pub(crate) struct Waits(Mutex<(Waited, Option<Wait>)>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Waited {
    pub time: Duration,
    /// How often a keep-alive ran out, which is when Flume's put fails.
    pub timeouts: u64,
}

#[derive(Clone, Copy, Debug)]
struct Wait {
    since: Instant,
    keep_alive: Duration,
}

impl Waited {
    /// With a keep-alive of zero, Flume's sources still pause between attempts.
    const LEAST_PATIENCE: Duration = Duration::from_secs(1);

    fn and(mut self, wait: Option<Wait>, least_timeouts: u64) -> Self {
        let mut timeouts = 0;
        if let Some(Wait { since, keep_alive }) = wait {
            let time = since.elapsed();
            self.time += time;
            timeouts = time.div_duration_f64(keep_alive.max(Self::LEAST_PATIENCE)) as u64;
        }
        self.timeouts += timeouts.max(least_timeouts);
        self
    }
}

impl Waits {
    pub fn begin(&self, keep_alive: Duration) {
        let since = Instant::now();
        self.0.lock().1 = Some(Wait { since, keep_alive });
    }

    /// A batch that is refused has failed, however briefly it waited.
    pub fn end(&self, is_refused: bool) {
        let (waited, wait) = &mut *self.0.lock();
        *waited = waited.and(wait.take(), is_refused.into());
    }

    pub fn total(&self) -> Waited {
        let (waited, wait) = *self.0.lock();
        waited.and(wait, 0)
    }
}
