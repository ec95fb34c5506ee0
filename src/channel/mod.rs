//! Transactional queues of events: [`FileChannel`] on disk and [`MemoryChannel`] in memory, both
//! used through [`Channel`].

mod asynchronous;
mod batch;
mod blocking;
mod burst;
mod chain;
mod changes;
pub(crate) mod cursor_file;
pub(crate) mod cursors;
mod entry;
mod error;
pub(crate) mod events;
mod file;
#[cfg(all(test, shuttle))]
mod interleavings;
mod jobs;
mod limits;
mod memory;
mod meter;
pub(crate) mod progress;
mod put;
pub(crate) mod queue;
#[cfg(feature = "agent")]
pub(crate) mod quota;
mod ranges;
pub(crate) mod readers;
pub(crate) mod record;
pub(crate) mod signal;
mod stats;
pub(crate) mod store;
mod sync;
#[cfg(shuttle)]
mod sync_shuttle;
mod take;
mod takers;
pub(crate) mod ticket;
#[cfg(feature = "agent")]
pub(crate) mod view;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

pub use asynchronous::{AsyncChannel, AsyncJob, AsyncJobQueue, AsyncPut, AsyncTake, Incoming};
pub use batch::Batch;
pub use chain::Chain;
pub use cursors::Cursors;
pub use entry::{Entry, EventId};
pub use error::{Error, Result};
pub use events::{Events, EventsIter};
pub use file::{Damage, Encryption, FileChannel, FileChannelConfig, inspect};
pub use jobs::{ATTEMPTS_HEADER, Job, JobQueue, REASON_HEADER, RetryPolicy};
pub use limits::Limits;
pub use memory::MemoryChannel;
pub use meter::Usage;
pub use put::Put;
pub use ranges::SeqSet;
pub use readers::{DEFAULT_READER, ReaderStats, Seek, SeekOutcome, check_reader_name};
pub use signal::Signal;
pub use stats::{Stats, SyncLatency};
#[cfg(feature = "agent")]
pub(crate) use store::DiskState;
pub use take::Take;
pub use ticket::Ticket;

#[cfg(feature = "encryption")]
pub use crate::wal::BadKey;
pub use crate::wal::{Compression, Key, KeyId, LogId, Seq};
use meter::Meter;
use store::Store;

/// A queue of events with transactions, for any number of producers and takers.
///
/// Each event goes to one taker of each [reader](Channel::reader). Clones share the channel, which closes when the last of them,
/// and the last of their transactions, is dropped.
#[derive(Clone)]
pub struct Channel {
    store: Arc<dyn Store>,
    meter: Arc<Meter>,
    /// The totals of the channels that it has replaced. Those of events are added with wrapping.
    earlier: Option<Arc<Stats>>,
}

impl Channel {
    pub(crate) fn new(store: impl Store + 'static) -> Self {
        Self {
            store: Arc::new(store),
            meter: Arc::default(),
            earlier: None,
        }
    }

    /// Begins a put transaction that depends on no other.
    pub fn put(&self) -> Result<Put> {
        Ok(self.chain()?.put())
    }

    /// Begins a take transaction that depends on no other.
    pub fn take(&self) -> Result<Take> {
        Ok(self.chain()?.take().unchained())
    }

    /// Starts a chain of pipelined transactions. If an I/O error has stopped the channel, this
    /// reopens it first.
    pub fn chain(&self) -> Result<Chain> {
        Chain::new(Arc::clone(&self.store), Arc::clone(&self.meter))
    }

    /// The committed value of a cursor.
    pub fn cursor(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.chain()?.cursor(name)
    }

    /// A random number that it was given when it was made. A channel that is made anew has another;
    /// a copy has the same, so name events by their [`EventId`].
    pub fn id(&self) -> LogId {
        self.store.id()
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        self.store.limits()
    }

    /// Whether committed events survive the process.
    pub fn is_durable(&self) -> bool {
        self.store.is_durable()
    }

    /// Whether a take's cursors are durable with it, and only with it.
    pub fn commits_cursors(&self) -> bool {
        self.store.commits_cursors()
    }

    /// What the channel holds for this handle's reader, and what has passed through it.
    pub fn stats(&self) -> Stats {
        let mut stats = self.store.stats();
        if let Some(earlier) = &self.earlier {
            stats.put_events = stats.put_events.wrapping_add(earlier.put_events);
            stats.taken_events = stats.taken_events.wrapping_add(earlier.taken_events);
            stats.damaged_events += earlier.damaged_events;
            stats.syncs += earlier.syncs;
            stats.sync_time += earlier.sync_time;
            stats.sync_latency.add(&earlier.sync_latency);
            stats.failures += earlier.failures;
            stats.checkpoint_failures += earlier.checkpoint_failures;
        }
        stats
    }

    /// What has been tried on it. Unlike [`Channel::stats`], this never waits for a reopening.
    pub fn usage(&self) -> Usage {
        self.meter.usage()
    }

    /// Whether a put has found no room within so long.
    #[cfg(feature = "agent")]
    pub(crate) fn was_full_within(&self, time: std::time::Duration) -> bool {
        self.meter.was_full_within(time)
    }

    /// The most events that a put should have at present, when nobody has chosen its size. If it
    /// [runs ahead](Put::allow_running_ahead), that can be more than the transaction capacity.
    #[cfg(feature = "agent")]
    pub(crate) fn bulk_events(&self, runs_ahead: bool) -> usize {
        // A quarter leaves room for the next batches while one is synced and another delivered.
        let limits = self.limits();
        let within = (limits.capacity / 4).min(limits.transaction_capacity as u64);
        let ahead = runs_ahead.then(|| self.store.events_ahead() / 4);
        within.max(ahead.unwrap_or(0)) as usize
    }

    /// The same channel with a [`Channel::usage`] of its own, which also counts towards this one's.
    /// Its holder must call [`Channel::collect_confirmed`] as it commits.
    #[cfg(feature = "agent")]
    pub(crate) fn for_one_taker(&self) -> Self {
        Self {
            meter: Arc::new(Meter::part_of(&self.meter)),
            ..self.clone()
        }
    }

    /// The same channel, counting on from where `predecessor` stands.
    #[cfg(feature = "agent")]
    pub(crate) fn succeeding(mut self, predecessor: &Self) -> Self {
        self.meter = Arc::clone(&predecessor.meter);
        self.with_totals(&predecessor.stats())
    }

    /// The same channel, counting on from `totals`.
    #[cfg(feature = "agent")]
    pub(crate) fn with_totals(mut self, totals: &Stats) -> Self {
        let own = self.store.stats();
        // Events that were only moved here have been counted already.
        self.earlier = Some(Arc::new(Stats {
            put_events: totals.put_events.wrapping_sub(own.put_events),
            taken_events: totals.taken_events.wrapping_sub(own.taken_events),
            ..*totals
        }));
        self
    }

    /// The events whose takes have become durable since the last call.
    #[cfg(feature = "agent")]
    pub(crate) fn collect_confirmed(&self) -> u64 {
        self.meter.collect_confirmed()
    }

    /// The size of its files, with the space that they hold ready. This lists its directories.
    pub fn disk_bytes(&self) -> Result<u64> {
        self.store.disk_bytes()
    }

    /// Whether [`Stats::events`] is all that there is to take. It may not be if the events are
    /// kept in another system, which has yet to be asked.
    #[cfg(feature = "agent")]
    pub(crate) fn is_up_to_date(&self) -> bool {
        self.store.is_up_to_date()
    }

    /// Looks whether its files are still there, as a commit would, or are back. While they are
    /// missing it has an [outage](Self::outage).
    #[cfg(feature = "agent")]
    pub(crate) fn check_files(&self) {
        self.store.check_files();
    }

    /// Why the place that keeps its events does not serve it. The channel keeps trying.
    #[cfg(feature = "agent")]
    pub(crate) fn outage(&self) -> Option<String> {
        self.store.outage()
    }

    /// `None` unless it is a file channel.
    #[cfg(feature = "agent")]
    pub(crate) fn home(&self) -> Option<store::Home> {
        self.store.home()
    }

    /// `None` unless it is a file channel. This asks the file system for its free space.
    #[cfg(feature = "agent")]
    pub(crate) fn disk_state(&self) -> Option<DiskState> {
        self.store.disk_state()
    }

    /// When the oldest undelivered event was put, to the second.
    pub fn oldest_put_at(&self) -> Result<Option<SystemTime>> {
        self.store.oldest_put_at()
    }

    /// When the event at [`Stats::history_start`] was put, to the second. This reads from disk.
    pub fn history_start_time(&self) -> Result<Option<SystemTime>> {
        self.store.history_start_time()
    }

    /// Finishes the commits under way and releases the channel's files, reporting the errors that
    /// dropping it would only log. Open transactions fail with [`Error::Closed`].
    pub fn close(&self) -> Result<()> {
        self.store.close()
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.stats()).finish()
    }
}
