//! What a consumer's thread and its owner share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use super::{Chunk, Partition};
use crate::channel::signal::Waiters;
use crate::component::Error;

/// How much may wait for the owner, beside what the client has fetched ahead.
const QUEUE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct State {
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    /// Every partition that has been read, including those that other members have now.
    pub progress: BTreeMap<Partition, Progress>,
    /// Whether the owner has asked for a chunk since the consumer last left its group.
    pub is_wanted: bool,
    /// Since when a chunk has waited without the owner asking for one.
    pub unasked_since: Option<Instant>,
    /// Whether the group has settled which partitions are ours, if any.
    pub is_assigned: bool,
    /// Why nothing can be read.
    pub failure: Option<Error>,
    /// The partitions of its topics that had no leader when a broker was last asked.
    pub leaderless: BTreeSet<Partition>,
    pub waiters: Waiters,
}

/// How far an epoch has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Progress {
    pub id: u64,
    /// The records before this are in chunks.
    pub fetched: u64,
    /// The records before this are safe with the owner.
    pub done: u64,
    /// What this epoch last committed.
    pub committed: Option<u64>,
    pub is_owned: bool,
    /// Like `fetched`, but also past offsets that hold no record.
    pub position: u64,
    /// The partition's next offset, when it was last fetched from or asked for.
    pub end: Option<u64>,
}

impl Progress {
    pub fn new(id: u64, offset: u64) -> Self {
        Self {
            id,
            fetched: offset,
            done: offset,
            committed: None,
            is_owned: false,
            position: offset,
            end: None,
        }
    }

    pub fn is_uncommitted(&self) -> bool {
        self.is_owned && self.committed != Some(self.done)
    }
}

impl State {
    pub fn is_full(&self) -> bool {
        self.chunk_bytes >= QUEUE_BYTES
    }

    pub fn push(&mut self, chunk: Chunk) {
        if let Some(progress) = self.progress.get_mut(&chunk.epoch.partition) {
            progress.fetched = chunk.end();
            progress.position = progress.position.max(chunk.end());
        }
        self.chunk_bytes += chunk.events.memory_bytes();
        self.chunks.push_back(chunk);
        self.unasked_since.get_or_insert_with(Instant::now);
        self.waiters.wake_all();
    }

    pub fn pop(&mut self) -> Option<Chunk> {
        let chunk = self.chunks.pop_front()?;
        self.chunk_bytes -= chunk.events.memory_bytes();
        self.unasked_since = (!self.chunks.is_empty()).then(Instant::now);
        Some(chunk)
    }

    /// Takes back the chunks that the owner has not seen, of partitions that are no longer ours.
    pub fn recall(&mut self, is_lost: impl Fn(&Partition) -> bool) {
        self.chunks.retain(|chunk| {
            let partition = &chunk.epoch.partition;
            let progress = self.progress.get_mut(partition);
            // No commit covers the chunks of an earlier epoch, so nobody would read them again.
            let Some(progress) =
                progress.filter(|it| it.id == chunk.epoch.id && is_lost(partition))
            else {
                return true;
            };
            progress.fetched = progress.fetched.min(chunk.start);
            progress.position = progress.fetched;
            self.chunk_bytes -= chunk.events.memory_bytes();
            false
        });
        self.unasked_since = self.unasked_since.filter(|_| !self.chunks.is_empty());
    }

    pub fn owned(&self) -> impl Iterator<Item = (&Partition, &Progress)> {
        self.progress
            .iter()
            .filter(|(_, progress)| progress.is_owned)
    }

    /// The records that the owner has yet to get, of the partitions whose ends are known.
    pub fn lag(&self, ends: &[u64]) -> u64 {
        let queued = self.chunks.iter().map(|chunk| chunk.ends.len() as u64);
        let unfetched = self.owned().filter_map(|(partition, progress)| {
            let reached = ends.get(partition.index as usize).copied().unwrap_or(0);
            Some(progress.end?.max(reached).saturating_sub(progress.position))
        });
        unfetched.chain(queued).sum()
    }

    /// The lag, if nothing is left out of it.
    pub fn backlog(&self, ends: &[u64]) -> Option<u64> {
        let has_all_ends = self.owned().all(|(_, progress)| progress.end.is_some());
        (has_all_ends && (self.is_assigned || !self.is_wanted)).then(|| self.lag(ends))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connectors::kafka::consumer::ReadEpoch;

    #[test]
    fn chunks_that_are_taken_back_are_fetched_again() {
        let partition = |index| Partition {
            topic: "t".into(),
            index,
        };
        let mut state = State::default();
        for index in 0..2 {
            state
                .progress
                .insert(partition(index), Progress::new(7, 10));
        }
        for (index, start, end) in [(0, 10, 13), (1, 10, 11), (0, 13, 20), (0, 20, 21)] {
            state.push(Chunk {
                epoch: ReadEpoch {
                    partition: partition(index),
                    id: 7,
                },
                start,
                ends: vec![end],
                events: ["event"].into_iter().collect(),
                rejections: Vec::new(),
            });
        }
        assert_eq!(state.pop().unwrap().end(), 13);
        state.recall(|lost| lost.index == 0);
        assert_eq!(state.progress[&partition(0)].fetched, 13);
        assert_eq!(state.pop().unwrap().epoch.partition, partition(1));
        assert!(state.pop().is_none());
        assert_eq!(state.chunk_bytes, 0);
    }
}
