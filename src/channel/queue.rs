//! What every kind of channel keeps in memory: the room in use, and the events ready to be taken.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};
use std::task::Waker;

use super::events::Run;
use super::signal::Waiters;
use super::{Error, Limits, Result, SeqSet};
use crate::wal::{Seq, Timestamp};

/// An amount of a channel's capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Capacity {
    pub events: u64,
    pub bytes: u64,
}

impl AddAssign for Capacity {
    fn add_assign(&mut self, more: Self) {
        self.events = self.events.saturating_add(more.events);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

impl SubAssign for Capacity {
    fn sub_assign(&mut self, less: Self) {
        self.events = self.events.saturating_sub(less.events);
        self.bytes = self.bytes.saturating_sub(less.bytes);
    }
}

/// The account of a channel's capacity.
#[derive(Default)]
pub(crate) struct Room {
    /// Reserved by puts, and not yet released or part of the backlog.
    claimed: Capacity,
    backlog: Capacity,
    producers: Waiters,
}

impl Room {
    pub fn reserve(
        &mut self,
        room: Capacity,
        limits: &Limits,
        waker: Option<&Waker>,
    ) -> Result<()> {
        let mut used = self.claimed;
        used += self.backlog;
        let mut wanted = used;
        wanted += room;
        let too_many = wanted.events > limits.capacity || wanted.bytes > limits.byte_capacity;
        if too_many && used.events > 0 {
            self.producers.add(waker);
            let Capacity { events, bytes } = used;
            return Err(Error::Full { events, bytes });
        }
        self.claimed += room;
        Ok(())
    }

    pub fn overfill(&mut self, room: Capacity) {
        self.claimed += room;
    }

    pub fn release(&mut self, room: Capacity) {
        self.claimed -= room;
        self.producers.wake_all();
    }

    /// Ends the claim of events that the backlog counts from now on.
    pub fn settle(&mut self, room: Capacity) {
        self.claimed -= room;
    }

    pub fn set_backlog(&mut self, backlog: Capacity) {
        let before = std::mem::replace(&mut self.backlog, backlog);
        if backlog.events < before.events || backlog.bytes < before.bytes {
            self.producers.wake_all();
        }
    }
}

impl Drop for Room {
    /// It ends when its channel closes or fails, which those who wait must learn.
    fn drop(&mut self) {
        self.producers.wake_all();
    }
}

/// The events that one reader has in memory.
#[derive(Default)]
pub(crate) struct Queue {
    ready: BTreeMap<Seq, Run>,
    ready_memory_bytes: usize,
    /// When each run that is out with a taker was put.
    taken: BTreeMap<Seq, Timestamp>,
    takers: Waiters,
}

impl Queue {
    /// Makes a run available, in its place by sequence number.
    pub fn offer(&mut self, run: Run) {
        self.ready_memory_bytes += run.memory_bytes();
        self.ready.insert(run.first, run);
    }

    /// Moves the oldest events that lie before `before` to `out`, as far as `wanted` lasts.
    /// The last may overrun it in bytes.
    pub fn take(&mut self, wanted: &mut Capacity, before: Option<Seq>, out: &mut Vec<Run>) {
        while wanted.events > 0
            && wanted.bytes > 0
            && let Some(oldest) = self.ready.first_entry()
            && before.is_none_or(|before| *oldest.key() < before)
        {
            let mut run = oldest.remove();
            self.ready_memory_bytes -= run.memory_bytes();
            if let Some(rest) = run.cut_to(*wanted) {
                self.offer(rest);
            }
            *wanted -= run.room();
            self.taken.insert(run.first, run.put_at);
            out.push(run);
        }
    }

    /// Returns runs whose take rolled back.
    pub fn give_back(&mut self, runs: Vec<Run>) {
        for run in runs {
            self.taken.remove(&run.first);
            self.offer(run);
        }
        self.wake_takers();
    }

    /// Forgets runs whose take committed, and says how much they were.
    pub fn acknowledge(&mut self, runs: &[Run]) -> Capacity {
        let mut freed = Capacity::default();
        for run in runs {
            self.taken.remove(&run.first);
            freed += run.room();
        }
        freed
    }

    /// The oldest event that is in memory or out with a taker, and when it was put.
    pub fn oldest(&self) -> Option<(Seq, Timestamp)> {
        let ready = self
            .ready
            .values()
            .next()
            .map(|run| (run.first, run.put_at));
        let taken = self
            .taken
            .iter()
            .next()
            .map(|(seq, put_at)| (*seq, *put_at));
        ready.into_iter().chain(taken).min()
    }

    /// The oldest event in memory that no taker has.
    pub fn first_ready(&self) -> Option<Seq> {
        self.ready.keys().next().copied()
    }

    /// The runs that no taker has, oldest first.
    pub fn ready(&self) -> impl Iterator<Item = &Run> {
        self.ready.values()
    }

    /// Drops those, and says which events they had.
    pub fn evict(&mut self) -> SeqSet {
        self.ready_memory_bytes = 0;
        let runs = std::mem::take(&mut self.ready).into_values();
        runs.map(|run| run.seqs()).collect()
    }

    pub fn memory_bytes(&self) -> usize {
        self.ready_memory_bytes
    }

    pub fn wait_for_events(&mut self, waker: Option<&Waker>) {
        self.takers.add(waker);
    }

    pub fn wake_takers(&mut self) {
        self.takers.wake_all();
    }
}

impl Drop for Queue {
    /// A queue ends when its channel closes or fails or its reader seeks, which those who wait must learn.
    fn drop(&mut self) {
        self.takers.wake_all();
    }
}
