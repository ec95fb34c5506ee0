//! What a channel reports of itself.

use std::time::Duration;

use super::Seq;

/// A channel's figures. Only finished commits count, and totals start when it is opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Undelivered events, including those in open takes.
    pub events: u64,
    /// Those of them that a seek has brought back, which take up none of the capacity.
    pub rewound_events: u64,
    /// The size of the others. After damage or a seek forward it is an estimate, until they are taken.
    pub bytes: u64,
    /// Every event with a lower number has been taken, skipped, or lost to damage.
    pub delivered_before: Seq,
    /// Part of the identity of the reader's events. It changes when the reader goes back.
    pub generation: u64,
    /// The channel still has every event from this one on, delivered or not, but for damage.
    pub history_start: Seq,
    /// The disk space that retention keeps for delivered events, as of the last second or so.
    pub history_bytes: u64,
    /// The total of events put.
    pub put_events: u64,
    /// The total of events taken.
    pub taken_events: u64,
    /// The total of events lost to damage.
    pub damaged_events: u64,
    /// The size of the damaged bytes kept for inspection.
    pub quarantine_bytes: u64,
    /// Undelivered events that need a key other than the one that new events get.
    pub old_key_events: u64,
    /// The number of segment files.
    pub segments: u64,
    /// The total of commit syncs.
    pub syncs: u64,
    /// The total time that writing and syncing commits took.
    pub sync_time: Duration,
    /// How that time was spread.
    pub sync_latency: SyncLatency,
    /// How often an I/O error stopped the channel.
    pub failures: u64,
    /// Whether one has, and the channel has not been reopened yet.
    pub has_failed: bool,
    /// How often a checkpoint could not be written.
    pub checkpoint_failures: u64,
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
