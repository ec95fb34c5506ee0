//! Counting what is tried on a channel, whatever kind it is.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Error, Seq, Ticket};

/// Totals of the transactions begun through a [`Channel`](super::Channel) and its clones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Events in puts that were submitted, whatever became of them.
    pub offered: u64,
    /// Puts refused for another reason than the channel's capacity.
    pub put_errors: u64,
    /// Events handed to takers. One that is taken again after a rollback counts again.
    pub taken: u64,
    /// Those of them whose take rolled back.
    pub given_back: u64,
    /// Those of them whose take was submitted.
    pub submitted: u64,
    /// Takes that got all that they could hold.
    pub full_takes: u64,
    /// Takes that got fewer events.
    pub short_takes: u64,
    /// Takes that got none.
    pub empty_takes: u64,
    /// Takes that failed.
    pub take_errors: u64,
}

impl Usage {
    /// The events that have left the queue: those in open takes, and those in submitted ones.
    pub fn dequeued(&self) -> u64 {
        self.taken - self.given_back
    }
}

/// Whether an error is the channel's own, rather than back-pressure or the echo of an earlier one.
pub(super) fn is_fault(error: &Error) -> bool {
    !matches!(
        error,
        Error::Full { .. } | Error::RolledBack | Error::WouldBlock
    )
}

#[derive(Default)]
pub(super) struct Meter {
    /// The channel's own meter, if this is one taker's.
    whole: Option<Arc<Meter>>,
    usage: Mutex<Usage>,
    /// When a put last found no room.
    last_full: Mutex<Option<Instant>>,
    /// One taker's commits whose outcome has not been collected, each with its events.
    unconfirmed: Mutex<VecDeque<(Ticket, u64)>>,
    /// The first event of the last take that was just dropped, and how often in a row it was that.
    dropped: Mutex<(Seq, u64)>,
}

#[cfg_attr(not(feature = "agent"), allow(dead_code))]
impl Meter {
    pub fn part_of(whole: &Arc<Self>) -> Self {
        Self {
            whole: Some(Arc::clone(whole)),
            ..Self::default()
        }
    }

    pub fn count(&self, change: impl Fn(&mut Usage) + Copy) {
        change(&mut self.usage.lock());
        if let Some(whole) = &self.whole {
            whole.count(change);
        }
    }

    pub fn count_submitted_take(&self, ticket: &Ticket, events: u64) {
        self.count(|usage| usage.submitted += events);
        if self.whole.is_some() {
            self.unconfirmed.lock().push_back((ticket.clone(), events));
        }
    }

    /// Says how many takes in a row began with `first`, and were just dropped.
    pub fn note_dropped_take(&self, first: Seq) -> u64 {
        let mut dropped = self.dropped.lock();
        *dropped = (first, if dropped.0 == first { dropped.1 + 1 } else { 1 });
        dropped.1
    }

    pub fn note_full(&self) {
        *self.last_full.lock() = Some(Instant::now());
    }

    pub fn was_full_within(&self, time: Duration) -> bool {
        match &self.whole {
            Some(whole) => whole.was_full_within(time),
            None => self.last_full.lock().is_some_and(|at| at.elapsed() < time),
        }
    }

    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    /// The events whose takes have become durable since the last call.
    pub fn collect_confirmed(&self) -> u64 {
        let (mut unconfirmed, mut confirmed) = (self.unconfirmed.lock(), 0);
        while let Some((ticket, events)) = unconfirmed.front()
            && let Some(has_succeeded) = ticket.has_succeeded()
        {
            confirmed += if has_succeeded { *events } else { 0 };
            unconfirmed.pop_front();
        }
        confirmed
    }
}
