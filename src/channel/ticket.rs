use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::signal::{Waiters, block_on};
use super::sync::Mutex;
use super::{Result, Seq};

/// How a group of commits ended, once it has.
#[derive(Default)]
pub(crate) struct Outcome {
    result: OnceLock<Result<()>>,
    waiters: Mutex<Waiters>,
}

impl Outcome {
    pub fn finish(&self, result: Result<()>) {
        self.settle(result).wake_all();
    }

    /// Like `finish`, but leaves it to the caller to wake those who wait.
    pub fn settle(&self, result: Result<()>) -> Waiters {
        // The first result stands.
        let _ = self.result.set(result);
        std::mem::take(&mut *self.waiters.lock())
    }

    pub fn is_finished(&self) -> bool {
        self.result.get().is_some()
    }

    fn poll(&self, waker: &Waker) -> Poll<Result<()>> {
        if !self.is_finished() {
            self.waiters.lock().add(Some(waker));
            if fail_point!("threads/ticket-looks-again") {
                return Poll::Pending;
            }
        }
        // Looking again after adding the waker closes the race with `finish`.
        self.result
            .get()
            .cloned()
            .map_or(Poll::Pending, Poll::Ready)
    }
}

/// Lets a waiting thread do the write itself, which saves two thread switches.
pub(super) trait Flush: Send + Sync {
    /// Writes and syncs the group that `outcome` belongs to, if it is next and the log is free.
    fn flush_for(&self, outcome: &Outcome);

    /// For a task, which must not block: keeps that group from waiting for a put that may not come.
    fn hurry_for(&self, outcome: &Outcome);
}

/// The promise of a submitted commit. Wait for it, poll it or `.await` it on any runtime.
/// Dropping it does not cancel the commit.
#[derive(Clone)]
#[must_use = "a commit is not durable until its ticket says so"]
pub struct Ticket {
    /// `None` if the commit needs nothing more.
    committed: Option<Arc<Outcome>>,
    secured: Option<Arc<Outcome>>,
    flush: Option<Arc<dyn Flush>>,
    seqs: Range<Seq>,
}

impl Ticket {
    pub(crate) fn done() -> Self {
        Self {
            committed: None,
            secured: None,
            seqs: Range::default(),
            flush: None,
        }
    }

    pub(super) fn durable_after(outcome: Arc<Outcome>, flush: Arc<dyn Flush>) -> Self {
        Self {
            committed: Some(Arc::clone(&outcome)),
            secured: Some(outcome),
            flush: Some(flush),
            seqs: Range::default(),
        }
    }

    pub(crate) fn in_memory(committed: Option<Arc<Outcome>>, secured: Arc<Outcome>) -> Self {
        Self {
            committed,
            secured: Some(secured),
            flush: None,
            seqs: Range::default(),
        }
    }

    pub(super) fn numbered(self, seqs: Range<Seq>) -> Self {
        Self { seqs, ..self }
    }

    /// The sequence numbers that a put's events have if it succeeds. A take's are empty.
    pub fn seqs(&self) -> Range<Seq> {
        self.seqs.clone()
    }

    /// Blocks until the commit is durable or has failed.
    pub fn wait(&self) -> Result<()> {
        if let Some((outcome, flush)) = self.unfinished() {
            flush.flush_for(outcome);
        }
        loop {
            let attempt = |waker: &Waker| self.poll_done(waker);
            if let Poll::Ready(result) = block_on(Duration::MAX, None, attempt, Poll::is_ready) {
                return result;
            }
        }
    }

    /// The result if there is one yet. If not, `waker` is woken when there is.
    pub fn poll_done(&self, waker: &Waker) -> Poll<Result<()>> {
        match &self.committed {
            Some(outcome) => outcome.poll(waker),
            None => Poll::Ready(Ok(())),
        }
    }

    fn unfinished(&self) -> Option<(&Outcome, &dyn Flush)> {
        let both = self.committed.as_deref().zip(self.flush.as_deref());
        both.filter(|(outcome, _)| !outcome.is_finished())
    }

    /// `None` until the commit has ended.
    pub(super) fn has_succeeded(&self) -> Option<bool> {
        match &self.committed {
            Some(outcome) => outcome.result.get().map(Result::is_ok),
            None => Some(true),
        }
    }

    /// A ticket for the moment from which a crash can no longer lose the put.
    ///
    /// For a file channel that is the commit itself. For a memory channel it is when the events,
    /// and all before them, have been taken and committed.
    pub fn secured(&self) -> Self {
        Self {
            committed: self.secured.clone(),
            ..self.clone()
        }
    }
}

impl Future for Ticket {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some((outcome, flush)) = self.unfinished() {
            flush.hurry_for(outcome);
        }
        self.poll_done(context.waker())
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = self.committed.as_ref().map(|outcome| outcome.result.get());
        f.debug_tuple("Ticket").field(&result).finish()
    }
}
