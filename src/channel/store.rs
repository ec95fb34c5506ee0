//! What a kind of channel must provide. Transactions and chains are built on it once, for all.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use super::cursors::{CursorChanges, Cursors};
use super::events::Run;
use super::queue::Capacity;
use super::readers::ReaderStore;
use super::{Limits, Result, Stats, Ticket};
use crate::disk::Metadata;
use crate::event::EventBatch;
use crate::wal::LogId;

/// Counts a channel's reopenings, with which reservations, takes and chains end, and then a
/// reader's seeks, with which only its takes do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch(pub u64, pub u64);

/// Where a file channel is, which tells it from a copy of itself.
#[derive(Clone)]
#[cfg_attr(not(feature = "agent"), allow(dead_code))]
pub(crate) struct Home {
    /// A file that lasts as long as the channel's files stay the same ones.
    pub path: PathBuf,
    pub metadata: Metadata,
    /// How often the open channel has gone on from files that were put back.
    pub restores: u64,
}

/// How a file channel's disk is doing.
#[cfg(feature = "agent")]
#[derive(Clone, Default)]
pub(crate) struct DiskState {
    /// Whether a thread is writing to the log at this moment.
    pub is_writing: bool,
    /// Of the data directory that has most, since a segment can go to any.
    pub free_bytes: Option<u64>,
    pub minimum_free_bytes: u64,
    /// What has stopped the channel, or a lack of space that has refused a put and still lasts.
    pub error: Option<super::Error>,
}

/// A transaction's whole effect.
#[derive(Clone, Default)]
pub(crate) struct Commit {
    /// Batches to append, none empty. Their room has been reserved.
    pub put: Vec<Arc<EventBatch>>,
    pub reserved: Capacity,
    /// The one reader that is to get them, if it exists.
    pub only_for: Option<Arc<str>>,
    pub taken: Vec<Run>,
    pub cursors: CursorChanges,
    /// Whether this is a take transaction, which matters even if it only sets cursors.
    pub is_take: bool,
    pub urgency: Urgency,
    /// Neither it nor the puts before it wait until they fit the capacity.
    pub ignores_capacity: bool,
    /// Whether [`Store::prepare_commit`] has done what it could.
    pub is_prepared: bool,
}

/// How soon a commit's sync should start.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// The caller waits on the ticket at once, so no other thread needs waking.
    Blocking,
    /// The same for a task, which cannot do the write itself.
    Awaited,
    #[default]
    Pipelined,
    /// The caller is about to submit more, and will call [`Store::hurry`] when it stops. The sync
    /// waits no longer than this.
    MoreToCome(Duration),
}

impl Commit {
    /// Takes are exempt, since only they can make room.
    pub fn check_cursors(&self, existing: &Cursors) -> Result<()> {
        if self.is_take {
            return Ok(());
        }
        existing.check_room_for(&self.cursors)
    }
}

/// No call waits for room or for events: each takes a waker to wake when it is worth trying again.
pub(crate) trait Store: Send + Sync {
    fn id(&self) -> LogId;

    fn limits(&self) -> &Limits;

    fn is_durable(&self) -> bool;

    fn commits_cursors(&self) -> bool {
        false
    }

    /// `None` if the kind of channel has only the default reader.
    fn readers(&self) -> Option<&dyn ReaderStore> {
        None
    }

    /// See [`Channel::discard`](super::Channel::discard). Only a file channel can.
    #[cfg(feature = "agent")]
    fn discard(&self, _: &super::SeqSet, _bytes: u64) -> Result<u64> {
        Ok(0)
    }

    /// The current epoch. Reopens the channel first if it has failed.
    fn epoch(&self) -> Result<Epoch>;

    fn reserve(&self, epoch: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()>;

    /// Like [`Store::reserve`], but the room may lie beyond the capacity. The commit then ends only
    /// once it no longer does.
    fn reserve_ahead(&self, epoch: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        self.reserve(epoch, room, waker)
    }

    /// How many events [`Store::reserve_ahead`] allows beyond the capacity at present.
    #[cfg(feature = "agent")]
    fn events_ahead(&self) -> u64 {
        0
    }

    /// Like `reserve`, but past the capacity if the kind of channel allows that.
    fn overfill(&self, epoch: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        self.reserve(epoch, room, waker)
    }

    fn release(&self, epoch: Epoch, room: Capacity);

    fn take(&self, epoch: Epoch, wanted: Capacity, waker: Option<&Waker>) -> Result<Vec<Run>>;

    fn give_back(&self, epoch: Epoch, runs: Vec<Run>);

    /// Queues the commit after all earlier ones. On error its room and events have been returned.
    fn submit(&self, epoch: Epoch, commit: Commit) -> Result<Ticket>;

    /// Does the reading that [`Store::take`] [would block](super::blocking) on.
    fn prepare_take(&self, _: Epoch) -> Result<()> {
        Ok(())
    }

    /// The same for [`Store::submit`], which after `WouldBlock` has returned nothing.
    fn prepare_commit(&self, _: Epoch, _: Commit) -> Result<()> {
        Ok(())
    }

    /// Stops waiting for more commits to share the next sync.
    fn hurry(&self) {}

    /// The cursors under `prefix`, once every commit submitted so far has ended.
    fn cursors(&self, epoch: Epoch, prefix: &str) -> Result<Cursors>;

    fn stats(&self) -> Stats;

    fn disk_bytes(&self) -> Result<u64> {
        Ok(0)
    }

    #[cfg(feature = "agent")]
    fn is_up_to_date(&self) -> bool {
        true
    }

    #[cfg(feature = "agent")]
    fn check_files(&self) {}

    #[cfg(feature = "agent")]
    fn outage(&self) -> Option<String> {
        None
    }

    #[cfg(feature = "agent")]
    fn home(&self) -> Option<Home> {
        None
    }

    #[cfg(feature = "agent")]
    fn disk_state(&self) -> Option<DiskState> {
        None
    }

    fn oldest_put_at(&self) -> Result<Option<SystemTime>>;

    fn history_start_time(&self) -> Result<Option<SystemTime>> {
        Ok(None)
    }

    fn close(&self) -> Result<()>;
}
