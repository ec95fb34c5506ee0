use std::fmt;
use std::task::Waker;
use std::time::Duration;

use super::chain::Link;
use super::queue::Capacity;
use super::signal::block_on;
use super::store::{Commit, Urgency};
use super::{Error, Events, Limits, Result, Seq, Ticket};

/// So many takes of the same events, all just dropped, are likely to be a mistake.
const DROPS_BEFORE_WARNING: u64 = 10;

/// A transaction that takes events. They are gone for good once it commits. If it rolls back or
/// is dropped they return to the head of the channel, in order.
///
/// So keep it in a variable: `channel.take()?.take(100)?` only peeks.
/// [`Channel::receive`](super::Channel::receive) returns events together with their transaction.
#[must_use = "a transaction rolls back unless it is committed"]
pub struct Take {
    link: Link,
    taken: usize,
    /// Whether to notice if it is dropped with events.
    is_watched: bool,
    first: Option<Seq>,
}

impl Take {
    pub(super) fn new(link: Link) -> Self {
        Self {
            link,
            taken: 0,
            is_watched: false,
            first: None,
        }
    }

    /// Marks one that stands alone. Those of a chain are dropped as a matter of course.
    pub(super) fn unchained(mut self) -> Self {
        self.is_watched = true;
        self
    }

    pub(super) fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    /// Takes up to `max_events` of the oldest events, without waiting for any.
    ///
    /// It returns fewer when they reach [`Limits::TAKE_BYTES`] or fill the transaction, and an
    /// error if the transaction was full already.
    pub fn take(&mut self, max_events: usize) -> Result<Events> {
        self.take_now(max_events, None)
    }

    /// Like [`Take::take`], but waits up to `timeout` for the first event.
    pub fn take_within(&mut self, max_events: usize, timeout: Duration) -> Result<Events> {
        let attempt = |waker: &Waker| self.try_take(max_events, waker);
        let is_done = |result: &Result<Events>| {
            max_events == 0 || !result.as_ref().is_ok_and(Events::is_empty)
        };
        block_on(timeout, None, attempt, is_done)
    }

    /// Like [`Take::take`]. If it returns no events, `waker` is woken when there are some.
    pub fn try_take(&mut self, max_events: usize, waker: &Waker) -> Result<Events> {
        self.take_now(max_events, Some(waker))
    }

    /// Returns all but its first `count` events to the head of the channel. No later transaction of
    /// its chain may have begun.
    pub fn give_back_after(&mut self, count: usize) -> Result<()> {
        self.link.give_back_after(count as u64)?;
        self.taken = self.taken.min(count);
        Ok(())
    }

    /// Sets a cursor: a small named value that commits atomically with the take.
    pub fn set_cursor(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Result<()> {
        self.link.change_cursor(name.into(), Some(value.into()))
    }

    /// Removes a cursor when the transaction commits.
    pub fn remove_cursor(&mut self, name: impl Into<String>) -> Result<()> {
        self.link.change_cursor(name.into(), None)
    }

    /// Commits, and returns once that is durable.
    pub fn commit(self) -> Result<()> {
        self.finish(Urgency::Blocking)?.wait()
    }

    /// Like [`Take::commit`], but returns before the sync.
    pub fn submit(self) -> Result<Ticket> {
        self.finish(Urgency::Pipelined)
    }

    /// Commits this and the transactions that follow it in its chain as one, so that a crash keeps
    /// all of them or none. Returns before the sync.
    pub fn submit_with(mut self, later: impl IntoIterator<Item = Take>) -> Result<Ticket> {
        for mut take in later {
            self.link.absorb(&mut take.link)?;
        }
        self.submit()
    }

    /// Like [`Take::submit_with`], for the events in `kept`. The others return to the channel.
    #[cfg(feature = "agent")]
    pub(crate) fn submit_only(
        mut self,
        later: impl IntoIterator<Item = Take>,
        kept: &super::SeqSet,
    ) -> Result<Ticket> {
        for mut take in later {
            self.link.absorb(&mut take.link)?;
        }
        self.link.give_back_all_but(kept)?;
        self.submit()
    }

    /// Returns the events to the channel, as dropping the transaction does.
    pub fn rollback(mut self) {
        self.is_watched = false;
    }

    fn take_now(&mut self, max_events: usize, waker: Option<&Waker>) -> Result<Events> {
        let capacity = self.link.store().limits().transaction_capacity;
        let what = "the number of events in a transaction";
        Error::check_limit(what, self.taken as u64 + 1, capacity as u64)?;
        let wanted = Capacity {
            events: max_events.min(capacity - self.taken) as u64,
            bytes: Limits::TAKE_BYTES as u64,
        };
        let take = |link: &Link| link.store().take(link.epoch(), wanted, waker);
        let events = Events {
            runs: self.link.record_take(take)?,
        };
        self.taken += events.len();
        self.first = self.first.or(events.runs.first().map(|run| run.first));
        let is_full = events.len() as u64 == wanted.events || events.size() as u64 >= wanted.bytes;
        self.link.meter().count(|usage| match events.is_empty() {
            true => usage.empty_takes += 1,
            false if is_full => usage.full_takes += 1,
            false => usage.short_takes += 1,
        });
        Ok(events)
    }

    pub(super) fn finish(mut self, urgency: Urgency) -> Result<Ticket> {
        let (link, commit) = self.as_commit(urgency);
        link.submit(commit)
    }

    pub(super) fn as_commit(&mut self, urgency: Urgency) -> (&mut Link, Commit) {
        self.is_watched = false;
        let commit = Commit {
            is_take: true,
            urgency,
            ..Commit::default()
        };
        (&mut self.link, commit)
    }
}

impl Drop for Take {
    fn drop(&mut self) {
        if let Some(first) = self.first.filter(|_| self.is_watched)
            && self.link.meter().note_dropped_take(first) == DROPS_BEFORE_WARNING
        {
            log::warn!(
                "event {first} was taken {DROPS_BEFORE_WARNING} times, and each take was dropped, \
                 so it keeps coming back; keep the take in a variable, and commit it or roll it back"
            );
        }
    }
}

impl fmt::Debug for Take {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Take").field("events", &self.taken).finish()
    }
}
