use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::dead_letters::shortened;
use super::dispatch::Shared;
use super::held::Held;
use super::record::Status;
use crate::channel::store::Urgency;
use crate::channel::{Entry, Result, Ticket};
use crate::event::EventRef;

const HELD: &str = "a job holds its event until it is consumed";

/// One attempt at an event. Dropping it, as a panic or a cancelled task does, is like [`Job::fail`].
///
/// After an error from any of its methods the event is still in the queue, or its outcome is
/// [unknown](crate::Error::CommitUnknown). It is never lost.
#[must_use = "dropping a job counts as a failed attempt"]
pub struct Job {
    held: Option<Held>,
    queue: Arc<Shared>,
}

impl Job {
    pub(super) fn new(held: Held, queue: Arc<Shared>) -> Self {
        let held = Some(held);
        Self { held, queue }
    }

    /// The event.
    pub fn event(&self) -> EventRef<'_> {
        self.entry().event
    }

    /// The event with its number, identity and time, which are the same at every attempt.
    pub fn entry(&self) -> Entry<'_> {
        self.held.as_ref().expect(HELD).entry()
    }

    /// Which attempt this is, from 1. Those that a crash cut short count too.
    pub fn attempt(&self) -> u32 {
        self.held.as_ref().expect(HELD).record.attempts
    }

    /// Whether the event goes to dead letters unless this attempt succeeds.
    pub fn is_last_attempt(&self) -> bool {
        self.attempt() >= self.queue.policy.max_attempts
    }

    /// Removes the event for good, and returns once that is durable.
    pub fn done(self) -> Result<()> {
        self.submit_done(Urgency::Blocking)?.wait()
    }

    /// Gives the event back, to be tried again after the [policy](super::RetryPolicy)'s delay. After
    /// the last attempt it goes to dead letters, with the first 256 bytes of `reason`.
    pub fn fail(self, reason: impl fmt::Display) -> Result<()> {
        self.end(Verdict::Fail(reason.to_string()), Urgency::Blocking)
            .finish()
    }

    /// Like [`Job::fail`], with a delay of your own.
    pub fn retry_after(self, delay: Duration) -> Result<()> {
        self.end(Verdict::RetryAfter(delay), Urgency::Blocking)
            .finish()
    }

    /// Sends the event to dead letters without further attempts.
    pub fn reject(self, reason: impl fmt::Display) -> Result<()> {
        self.end(Verdict::Reject(reason.to_string()), Urgency::Blocking)
            .finish()
    }

    pub(in crate::channel) fn submit_done(mut self, urgency: Urgency) -> Result<Ticket> {
        let held = self.held.take().expect(HELD);
        let seq = held.seq;
        let submitted = held.submit_removal(urgency);
        self.queue.note_end(seq);
        submitted.inspect_err(|_| self.queue.distrust_records())
    }

    fn after_failure(&self, delay: Option<Duration>, reason: &dyn fmt::Display) -> Status {
        let usual = || self.queue.policy.delay_after(self.attempt());
        match self.is_last_attempt() {
            true => Status::Dead(shortened(reason.to_string())),
            false => Status::waiting(delay.unwrap_or_else(usual)),
        }
    }

    /// Submits the verdict without waiting for its sync, which others can then share.
    pub(in crate::channel) fn end(mut self, verdict: Verdict, urgency: Urgency) -> Ending {
        let status = match verdict {
            Verdict::Fail(reason) => self.after_failure(None, &reason),
            Verdict::RetryAfter(delay) => {
                self.after_failure(Some(delay), &"it was given back after its last attempt")
            }
            Verdict::Reject(reason) => Status::Dead(shortened(reason)),
        };
        let mut held = self.held.take().expect(HELD);
        held.record.status = status;
        Ending {
            saved: held.save(urgency),
            held,
            queue: Arc::clone(&self.queue),
        }
    }
}

/// How an attempt ends that did not succeed.
pub(in crate::channel) enum Verdict {
    Fail(String),
    RetryAfter(Duration),
    Reject(String),
}

/// A job whose verdict is on its way to disk.
#[must_use = "the job counts as running until it is finished"]
pub(in crate::channel) struct Ending {
    held: Held,
    saved: Result<Ticket>,
    queue: Arc<Shared>,
}

impl Ending {
    /// Waits for the sync, and moves the job to dead letters or among those that wait.
    pub fn finish(self) -> Result<()> {
        let Self { held, saved, queue } = self;
        let seq = held.seq;
        let ended = match saved.and_then(|ticket| ticket.wait()) {
            Ok(()) if matches!(held.record.status, Status::Dead(_)) => queue.bury(held),
            saved => {
                queue.put_off(held);
                saved
            }
        };
        queue.note_end(seq);
        ended
    }
}

impl Drop for Job {
    /// It must not block, since a task may drop it. The attempt is on disk already.
    fn drop(&mut self) {
        if self.held.is_none() {
            return;
        }
        let reason = "the worker panicked or dropped it";
        let status = self.after_failure(None, &reason);
        let mut held = self.held.take().expect(HELD);
        (held.record.status, held.is_unsaved) = (status, true);
        let seq = held.seq;
        self.queue.put_off(held);
        self.queue.note_end(seq);
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Job").field("attempt", &self.attempt()))
            .field("entry", &self.entry())
            .finish()
    }
}
