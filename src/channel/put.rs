use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::chain::Link;
use super::meter::is_fault;
use super::queue::Capacity;
use super::signal::block_on;
use super::store::{Commit, Urgency};
use super::{Error, Limits, Result, Seq, Ticket};
use crate::event::{EventBatch, EventRef, IntoEvent};

/// How often to look at a full disk again, since nothing announces that another process freed some.
pub(super) const DISK_FULL_RETRY: Duration = Duration::from_millis(200);

/// The most that a batch is given room for on the evidence of the one before.
const MAX_GUESSED_BYTES: usize = 1 << 20;

thread_local! {
/// The events and bytes that this thread last put one by one. Growing a batch step by step would
/// copy it several times.
static LAST_SINGLES: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// A transaction that puts events. Takers see them, in order, only once it is durable.
/// Dropping it rolls it back.
#[must_use = "a transaction rolls back unless it is committed"]
pub struct Put {
    link: Link,
    /// A copy, since every event is checked against them.
    limits: Limits,
    batches: Vec<Arc<EventBatch>>,
    /// Events put one by one since the last batch.
    singles: EventBatch,
    needed: Capacity,
    reserved: Capacity,
    runs_ahead: bool,
    ignores_capacity: bool,
    only_for: Option<Arc<str>>,
}

impl Put {
    pub(super) fn new(link: Link) -> Self {
        Self {
            limits: *link.store().limits(),
            link,
            batches: Vec::new(),
            singles: EventBatch::new(),
            needed: Capacity::default(),
            reserved: Capacity::default(),
            runs_ahead: false,
            ignores_capacity: false,
            only_for: None,
        }
    }

    /// Adds a copy of an event. One that would pass a [limit](Limits) is refused, and the
    /// transaction stays as it was.
    #[inline]
    pub fn put(&mut self, event: impl IntoEvent) -> Result<()> {
        event.with_event(|event| self.put_one(event))
    }

    #[inline]
    fn put_one(&mut self, event: EventRef<'_>) -> Result<()> {
        self.admit(1, event.size(), event.size())?;
        if self.singles.is_empty() {
            let (events, bytes) = LAST_SINGLES.get();
            self.singles = EventBatch::with_capacity(events, bytes);
        }
        self.singles.push(event);
        Ok(())
    }

    /// Adds all of a batch or none of it, without copying.
    pub fn put_batch(&mut self, batch: impl Into<Arc<EventBatch>>) -> Result<()> {
        let batch = batch.into();
        let sizes = batch.sizes(0..batch.len());
        let (bytes, largest) = sizes.fold((0, 0), |(sum, max), size| (sum + size, size.max(max)));
        if !batch.is_empty() {
            self.admit(batch.len(), bytes, largest)?;
            self.close_singles();
            self.batches.push(batch);
        }
        Ok(())
    }

    /// Sets a cursor: a small named value that commits atomically with the events.
    pub fn set_cursor(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Result<()> {
        self.link.change_cursor(name.into(), Some(value.into()))
    }

    /// Removes a cursor when the transaction commits.
    pub fn remove_cursor(&mut self, name: impl Into<String>) -> Result<()> {
        self.link.change_cursor(name.into(), None)
    }

    /// For a pipelined producer that never gives up. A full memory channel whose takers are fast
    /// may then pass the events on at once, and finish the commit when they fit its capacity.
    pub fn allow_running_ahead(&mut self) {
        self.runs_ahead = true;
    }

    /// For a producer that sizes its batches itself, by [`Channel::bulk_events`](super::Channel).
    #[cfg(feature = "agent")]
    pub(crate) fn allow_any_number(&mut self) {
        self.limits.transaction_capacity = usize::MAX;
    }

    /// Has all other readers pass over the events, which they have had before.
    #[cfg(feature = "agent")]
    pub(crate) fn only_for(&mut self, reader: Option<&str>) {
        self.only_for = reader.map(Arc::from);
    }

    /// Claims room for the events put so far, waiting up to `timeout` for it. On
    /// [refusal](Error::is_full) the transaction stays open.
    pub fn reserve(&mut self, timeout: Duration) -> Result<()> {
        let attempt = |waker: &Waker| self.try_reserve(Some(waker));
        let is_done = |result: &Result<()>| !result.as_ref().is_err_and(Error::is_full);
        block_on(timeout, Some(DISK_FULL_RETRY), attempt, is_done)
    }

    /// Lets the transaction into a channel that is full, for events that have nowhere else to wait.
    /// It may use half of the minimum required space. A fuller disk still refuses it.
    pub fn ignore_capacity(&mut self) {
        self.ignores_capacity = true;
    }

    pub(super) fn try_reserve(&mut self, waker: Option<&Waker>) -> Result<()> {
        let mut missing = self.needed;
        missing -= self.reserved;
        if missing.events > 0 {
            let (store, epoch) = (self.link.store(), self.link.epoch());
            let reserved = match self.runs_ahead {
                _ if self.ignores_capacity => store.overfill(epoch, missing, waker),
                true => store.reserve_ahead(epoch, missing, waker),
                false => store.reserve(epoch, missing, waker),
            };
            match &reserved {
                Err(Error::Full { .. }) => self.link.meter().note_full(),
                Err(error) if is_fault(error) => {
                    self.link.meter().count(|usage| usage.put_errors += 1);
                }
                _ => {}
            }
            reserved?;
            self.reserved = self.needed;
        }
        Ok(())
    }

    /// Adds a batch only if there is room for it now, and claims that room. After [`Error::Full`],
    /// `waker` is woken when room is freed.
    ///
    /// Dropping a transaction that holds nothing else leaves its chain whole, so a producer can
    /// claim room in several channels and back out if one refuses.
    pub fn put_reserved(&mut self, batch: &Arc<EventBatch>, waker: &Waker) -> Result<()> {
        self.close_singles();
        let (needed, batches, had_effect) = (self.needed, self.batches.len(), self.link.has_effect);
        self.put_batch(Arc::clone(batch))?;
        self.link.has_effect = had_effect;
        self.try_reserve(Some(waker)).inspect_err(|_| {
            self.needed = needed;
            self.batches.truncate(batches);
        })
    }

    /// Commits, and returns once the events are durable. Waits up to
    /// [`keep_alive`](Limits::keep_alive) for room.
    pub fn commit(self) -> Result<()> {
        self.finish(Urgency::Blocking)?.wait()
    }

    /// Like [`Put::commit`], and returns the sequence numbers that the events got.
    pub fn commit_numbered(self) -> Result<Range<Seq>> {
        let ticket = self.finish(Urgency::Blocking)?;
        ticket.wait().map(|()| ticket.seqs())
    }

    /// Like [`Put::commit`], but returns before the sync. It still blocks while the channel is full
    /// or the disk is behind, so async code needs an [`AsyncChannel`](super::AsyncChannel).
    pub fn submit(self) -> Result<Ticket> {
        self.finish(Urgency::Pipelined)
    }

    /// Like [`Put::submit`], for a producer that has its next batch at hand. The sync waits for it,
    /// until a megabyte has gathered or [`Chain::hurry`](super::Chain::hurry) is called, and
    /// never for more than 8 ms. On a fast disk that saves most syncs, and their processor time.
    pub fn submit_with_more_to_come(self) -> Result<Ticket> {
        self.submit_among(1)
    }

    /// Like [`Put::submit_with_more_to_come`], for a producer that shares its events out among
    /// `channels`. Each gathers more slowly, so its sync may wait longer.
    pub(crate) fn submit_among(self, channels: usize) -> Result<Ticket> {
        let millis = (2 * channels as u64).clamp(8, 128);
        self.finish(Urgency::MoreToCome(Duration::from_millis(millis)))
    }

    /// Discards the events, as dropping the transaction does.
    pub fn rollback(self) {}

    fn finish(mut self, urgency: Urgency) -> Result<Ticket> {
        self.link.has_effect |= self.needed.events > 0;
        if self.reserved != self.needed {
            self.reserve(self.limits.keep_alive)?;
        }
        let (link, commit) = self.as_commit(urgency);
        let ticket = link.submit(commit);
        self.forget_reservation();
        ticket
    }

    /// Moves the events, whose room must have been reserved, into a commit for the link.
    pub(super) fn as_commit(&mut self, urgency: Urgency) -> (&mut Link, Commit) {
        self.close_singles();
        let commit = Commit {
            put: std::mem::take(&mut self.batches),
            reserved: self.reserved,
            only_for: self.only_for.clone(),
            urgency,
            ignores_capacity: self.ignores_capacity,
            ..Commit::default()
        };
        (&mut self.link, commit)
    }

    /// Submitting uses the room up or returns it.
    pub(super) fn forget_reservation(&mut self) {
        self.reserved = Capacity::default();
    }

    #[inline]
    fn admit(&mut self, events: usize, bytes: usize, largest: usize) -> Result<()> {
        let limits = &self.limits;
        let mut needed = self.needed;
        needed += Capacity {
            events: events as u64,
            bytes: bytes as u64,
        };
        for (what, size, limit) in [
            (
                "an event's size in bytes",
                largest as u64,
                limits.max_event_bytes,
            ),
            (
                "the number of events in a transaction",
                needed.events,
                limits.transaction_capacity,
            ),
            (
                "a transaction's size in bytes",
                needed.bytes,
                Limits::TRANSACTION_BYTES,
            ),
        ] {
            Error::check_limit(what, size, limit as u64)?;
        }
        self.needed = needed;
        self.link.has_effect = true;
        Ok(())
    }

    fn close_singles(&mut self) {
        if !self.singles.is_empty() {
            let last = (self.singles.len(), self.singles.body_bytes());
            LAST_SINGLES.set(if self.singles.memory_bytes() <= MAX_GUESSED_BYTES {
                last
            } else {
                (0, 0)
            });
            self.batches
                .push(Arc::new(std::mem::take(&mut self.singles)));
        }
    }
}

impl Drop for Put {
    fn drop(&mut self) {
        if self.reserved.events > 0 {
            self.link.store().release(self.link.epoch(), self.reserved);
        }
    }
}

impl fmt::Debug for Put {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let events = &self.needed.events;
        f.debug_struct("Put").field("events", events).finish()
    }
}
