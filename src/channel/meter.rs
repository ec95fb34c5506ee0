//! Counting what is tried on a channel, whatever kind it is.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Error, Ticket};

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
    !matches!(error, Error::Full { .. } | Error::RolledBack)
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

/// How many syncs took how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SyncLatency([u64; Self::BOUNDS_MICROS.len() + 1]);

impl SyncLatency {
    const BOUNDS_MICROS: [u64; 14] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000,
        2_500_000, 10_000_000,
    ];

    pub(super) fn record(&mut self, took: Duration) {
        let is_below = |bound: &u64| Duration::from_micros(*bound) < took;
        self.0[Self::BOUNDS_MICROS.partition_point(is_below)] += 1;
    }

    pub(super) fn add(&mut self, other: &Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(count, more)| *count += more);
    }

    /// Rising times, each with the number of syncs that took no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        let buckets = Self::BOUNDS_MICROS.into_iter().zip(self.0);
        buckets.scan(0, |total, (bound, count)| {
            *total += count;
            Some((Duration::from_micros(bound), *total))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sync_counts_under_every_bound_that_it_does_not_exceed() {
        let mut latency = SyncLatency::default();
        for micros in [100, 101, 60_000_000] {
            latency.record(Duration::from_micros(micros));
        }
        let counts: Vec<_> = latency.cumulative().map(|(_, count)| count).collect();
        assert_eq!((counts[0], counts[1], counts[13]), (1, 2, 2));
    }
}
