//! How many events a source's batches may have.

use crate::channel::Channel;
use crate::ingest::selector::Route;

/// More would save little, and keep other files waiting.
const MOST_IN_BULK: usize = 2000;
/// A batch is made as many times larger as it is shared out among groups of so many channels.
const CHANNELS_A_READ: usize = 4;
const MOST_READS: usize = 8;

pub(super) struct BatchLimits {
    channels: Vec<Channel>,
    /// False with an optional channel: a commit that ran ahead of it would wait for its sink.
    runs_ahead: bool,
    /// How many usual batches make one. A put costs as much as a hundred events do, so each
    /// channel's share must not be small.
    pub reads: usize,
    /// The least transaction capacity.
    pub transaction: usize,
    /// What suits every channel at present.
    pub bulk: usize,
    /// The most of either so far, since a batch can be begun under one limit and sent under another.
    pub largest: usize,
}

impl BatchLimits {
    pub fn new(channels: Vec<Channel>, routes: &[Route]) -> Self {
        let capacities = channels.iter().map(|it| it.limits().transaction_capacity);
        let transaction = capacities.min().unwrap_or(usize::MAX);
        let ways = routes.len().min(channels.len());
        let mut limits = Self {
            reads: (ways / CHANNELS_A_READ).clamp(1, MOST_READS),
            channels,
            runs_ahead: routes.iter().all(|route| route.optional.is_empty()),
            transaction,
            bulk: 0,
            largest: transaction,
        };
        limits.refresh();
        limits
    }

    pub fn refresh(&mut self) {
        let each = self.channels.iter();
        let each = each.map(|channel| channel.bulk_events(self.runs_ahead));
        self.bulk = each.fold(MOST_IN_BULK * self.reads, usize::min);
        self.largest = self.largest.max(self.bulk);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::channel::{Limits, MemoryChannel, Result};

    fn put_ahead(channel: &Channel, events: usize) -> Result<()> {
        let mut put = channel.put()?;
        put.allow_running_ahead();
        put.allow_any_number();
        (0..events).try_for_each(|_| put.put("event"))?;
        put.submit().map(drop)
    }

    fn small_channel() -> Channel {
        let limits = Limits {
            capacity: 200,
            transaction_capacity: 100,
            keep_alive: Duration::ZERO,
            ..Limits::default()
        };
        MemoryChannel::new(limits).into()
    }

    /// One whose sink has just delivered 2,000 events at once.
    fn fast_channel() -> Channel {
        let channel = small_channel();
        put_ahead(&channel, 2000).unwrap();
        let chain = channel.chain().unwrap();
        let mut takes = (0..20).map(|_| {
            let mut take = chain.take();
            assert_eq!(take.take(100).unwrap().len(), 100);
            take
        });
        let first = takes.next().unwrap();
        let ticket = first.submit_with(Vec::from_iter(takes)).unwrap();
        ticket.wait().unwrap();
        channel
    }

    #[test]
    fn batches_outgrow_transactions_only_if_every_channel_is_fast_and_required() {
        let bulk = |channels: &[Channel], optional: &[usize]| {
            let route = Route {
                optional: optional.into(),
                ..Route::default()
            };
            let limits = BatchLimits::new(channels.into(), &[route]);
            assert_eq!(limits.transaction, 100);
            (limits.bulk, limits.largest)
        };
        assert_eq!(bulk(&[fast_channel()], &[]), (500, 500));
        assert_eq!(bulk(&[fast_channel(), small_channel()], &[]), (50, 100));
        assert_eq!(bulk(&[fast_channel(), fast_channel()], &[1]), (50, 100));
    }

    #[test]
    fn batches_grow_with_the_channels_that_they_are_shared_out_among() {
        let bulk = |channels, routes| {
            let channels = vec![MemoryChannel::new(Limits::default()).into(); channels];
            let limits = BatchLimits::new(channels, &vec![Route::default(); routes]);
            (limits.reads, limits.bulk)
        };
        assert_eq!([bulk(64, 1), bulk(4, 64)], [(1, 2000); 2]);
        assert_eq!([bulk(16, 17), bulk(64, 65)], [(4, 8000), (8, 10_000)]);
    }

    #[test]
    fn a_large_batch_finds_room_when_a_transaction_would() {
        let channel = small_channel();
        put_ahead(&channel, 100).unwrap();
        put_ahead(&channel, 500).unwrap();
        assert_eq!(channel.stats().events, 600);
        assert!(put_ahead(&channel, 1).unwrap_err().is_full());
    }
}
