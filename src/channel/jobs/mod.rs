//! A reader's events as jobs, with counted attempts, delays and dead letters.

mod dead_letters;
mod dispatch;
mod held;
mod job;
mod record;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use dead_letters::{ATTEMPTS_HEADER, REASON_HEADER};
use dispatch::Shared;
pub use job::Job;
pub(super) use job::Verdict;

use super::changes::{Listener, earlier};
use super::{Channel, Error, Result};

/// How often and how soon a [`JobQueue`] tries an event again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RetryPolicy {
    /// The attempts after which an event goes to dead letters. Default 5.
    pub max_attempts: u32,
    /// The delay after the first failed attempt, which doubles with each. Default 1 second.
    pub first_delay: Duration,
    /// Where the doubling stops. Default 5 minutes.
    pub max_delay: Duration,
    /// While this many jobs wait for their next attempt, no new ones start. Default 10,000.
    pub max_waiting: usize,
    /// The same for their size, since they wait in memory. Default 64 MiB.
    pub max_waiting_bytes: usize,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 5,
            first_delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(300),
            max_waiting: 10_000,
            max_waiting_bytes: 64 << 20,
        }
    }
}

impl RetryPolicy {
    fn delay_after(&self, attempt: u32) -> Duration {
        let factor = 2u32.saturating_pow(attempt.saturating_sub(1));
        self.first_delay.saturating_mul(factor).min(self.max_delay)
    }
}

/// Hands a reader's events to workers one by one, so that an event which keeps failing holds up no
/// other: it is tried again later, and in the end goes to dead letters.
///
/// Attempts and delays are durable. An attempt is counted before the worker sees the job, so one
/// that crashes the process counts too. Make one queue for a reader, and clone it for each worker.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// use std::time::Duration;
/// use penstock::{FileChannel, JobQueue, RetryPolicy};
///
/// let channel = FileChannel::open(dir.path().join("jobs"))?;
/// let dead_letters = FileChannel::open(dir.path().join("dead"))?;
/// let queue = JobQueue::new(&channel, &dead_letters, RetryPolicy::default())?;
/// channel.send("resize 17.png")?;
///
/// while let Some(job) = queue.next_within(Duration::from_millis(200))? {
///     match job.attempt() {
///         1 => job.retry_after(Duration::from_millis(10))?,
///         _ => job.done()?,
///     }
/// }
/// assert_eq!(channel.stats().events, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct JobQueue(Arc<Shared>);

impl JobQueue {
    /// A queue of `channel`'s events. `dead_letters` is another channel, which several queues may
    /// share. This does no I/O.
    pub fn new(channel: &Channel, dead_letters: &Channel, policy: RetryPolicy) -> Result<Self> {
        let (setting, problem) = if policy.max_attempts == 0 {
            ("max_attempts", "must be at least 1")
        } else if policy.max_waiting == 0 || policy.max_waiting_bytes == 0 {
            ("max_waiting and max_waiting_bytes", "must be at least 1")
        } else if channel.id() == dead_letters.id() {
            (
                "dead letters",
                "need a channel of their own, not the queue's or a copy of it",
            )
        } else if channel.is_durable() && !dead_letters.is_durable() {
            ("dead letters", "must be durable, since the queue is")
        } else if dead_letters.limits().max_event_bytes < channel.limits().max_event_bytes {
            (
                "dead letters",
                "need a max_event_bytes no lower than the queue's",
            )
        } else {
            return Ok(Self(Arc::new(Shared::new(channel, dead_letters, policy))));
        };
        Err(Error::BadSetting { setting, problem })
    }

    /// Waits up to `timeout` for a job. Those that are due again come before new ones.
    pub fn next_within(&self, timeout: Duration) -> Result<Option<Job>> {
        let (mut caller, deadline) = (self.caller(), Instant::now().checked_add(timeout));
        loop {
            let listener = match caller.claim() {
                Ok(job) => return Ok(Some(job)),
                Err(listener) => listener,
            };
            let look_again = self.dispatch()?;
            if deadline.is_some_and(|it| it <= Instant::now()) {
                return Ok(caller.claim().ok());
            }
            listener.block_until(earlier(deadline, look_again));
        }
    }

    pub(super) fn dispatch(&self) -> Result<Option<Instant>> {
        self.0.dispatch()
    }

    pub(super) fn caller(&self) -> Caller<'_> {
        self.0.state.lock().callers += 1;
        Caller {
            queue: &self.0,
            is_served: false,
        }
    }
}

/// Counts as wanting a job, until it has one or is dropped.
pub(super) struct Caller<'a> {
    queue: &'a Arc<Shared>,
    is_served: bool,
}

impl Caller<'_> {
    /// A job that is ready, or else what announces the next.
    pub fn claim(&mut self) -> Result<Job, Listener> {
        let listener = self.queue.changes.listen();
        let held = self.queue.pop_ready().ok_or(listener)?;
        self.is_served = true;
        Ok(Job::new(held, Arc::clone(self.queue)))
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        if !self.is_served {
            self.queue.state.lock().callers -= 1;
        }
    }
}

impl fmt::Debug for JobQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobQueue").field(&self.0.policy).finish()
    }
}
