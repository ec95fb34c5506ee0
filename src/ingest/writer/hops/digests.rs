//! A hash of each event that a sender may send again, to tell a retry from another event with the
//! same number. A retry may be cut into other calls, so one hash for a call would not do.

use std::collections::BTreeMap;
use std::ops::Range;

use twox_hash::XxHash3_64;

use super::{Removals, Variant};
use crate::channel::Seq;
use crate::event::EventBatch;

/// The most digests in the channels. The oldest go first, and their events are then known by
/// number alone.
const STORED: usize = 1 << 20;
/// The most that stay in memory after that, for a call that lingered on a dead connection.
const SPENT: usize = 1 << 18;
/// What a block counts for besides its digests.
const BLOCK_OVERHEAD: usize = 16;
/// A block must fit in a cursor.
const BLOCK_DIGESTS: usize = 1 << 16;

/// They are stored, so this must not change between versions.
pub(super) fn of(batch: &EventBatch) -> Vec<u32> {
    let (mut headers, mut of_headers): (&[u8], _) = (&[], XxHash3_64::oneshot(&[]));
    let digests = batch.iter().map(|event| {
        if !std::ptr::eq(headers, event.headers.encoded()) {
            headers = event.headers.encoded();
            of_headers = XxHash3_64::oneshot(headers);
        }
        (XxHash3_64::oneshot(event.body) ^ of_headers >> 32) as u32
    });
    digests.collect()
}

/// A block's first event.
type Start = (Variant, Seq);

fn cursor_name((variant, first): Start) -> String {
    format!("{}{}", variant.prefix(), first.0)
}

/// The digests of consecutive events.
struct Block {
    digests: Vec<u32>,
    /// Those that have its cursor.
    targets: Vec<usize>,
}

#[derive(Default)]
struct Blocks {
    by_start: BTreeMap<Start, (u64, Block)>,
    by_age: BTreeMap<u64, Start>,
    size: usize,
}

impl Blocks {
    fn insert(&mut self, start: Start, block: Block) {
        self.remove(start);
        let age = self.by_age.last_key_value().map_or(0, |(last, _)| last + 1);
        self.size += block.digests.len() + BLOCK_OVERHEAD;
        self.by_age.insert(age, start);
        self.by_start.insert(start, (age, block));
    }

    fn remove(&mut self, start: Start) -> Option<Block> {
        let (age, block) = self.by_start.remove(&start)?;
        self.by_age.remove(&age);
        self.size -= block.digests.len() + BLOCK_OVERHEAD;
        Some(block)
    }

    fn oldest_beyond(&self, size: usize) -> Option<Start> {
        self.by_age
            .values()
            .next()
            .copied()
            .filter(|_| self.size > size)
    }

    /// A variant's blocks that start before `end`, each with its events.
    fn before(
        &self,
        variant: Variant,
        end: Seq,
    ) -> impl DoubleEndedIterator<Item = (Range<Seq>, &[u32])> {
        let blocks = self.by_start.range((variant, Seq(0))..(variant, end));
        blocks.map(|(&(_, first), (_, it))| (first..first + it.digests.len() as u64, &*it.digests))
    }
}

#[derive(Default)]
pub(super) struct Digests {
    stored: Blocks,
    spent: Blocks,
}

impl Digests {
    /// Learns of a block in a target.
    pub fn load(&mut self, target: usize, start: Start, value: &[u8]) {
        let digests = value.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        let mut block = self.stored.remove(start).unwrap_or_else(|| Block {
            digests: digests.collect(),
            targets: Vec::new(),
        });
        block.targets.push(target);
        self.stored.insert(start, block);
    }

    /// The last block with any of `seqs`.
    fn find(&self, variant: Variant, seqs: Range<Seq>) -> Option<(Range<Seq>, &[u32])> {
        let last = [&self.stored, &self.spent].map(|it| it.before(variant, seqs.end).next_back());
        last.into_iter()
            .flatten()
            .find(|(found, _)| found.end > seqs.start)
    }

    pub fn has_any(&self, variant: Variant, seqs: Range<Seq>) -> bool {
        self.find(variant, seqs).is_some()
    }

    /// Those from `seq` to the end of its block.
    pub fn onward(&self, variant: Variant, seq: Seq) -> Option<&[u32]> {
        let (seqs, digests) = self.find(variant, seq..seq + 1)?;
        digests.get((seq - seqs.start) as usize..)
    }

    /// Notes those that are new, and returns the cursors that `targets` are to get for them.
    pub fn add(
        &mut self,
        (variant, mut first): Start,
        mut digests: &[u32],
        targets: &[usize],
    ) -> Vec<(String, Option<Vec<u8>>)> {
        let mut cursors = Vec::new();
        while !digests.is_empty() {
            let mut len = digests.len().min(BLOCK_DIGESTS);
            if let Some(known) = self.onward(variant, first) {
                len = len.min(known.len());
            } else {
                while let Some((later, _)) = self.find(variant, first..first + len as u64)
                    && later.start > first
                {
                    len = (later.start - first) as usize;
                }
                let (digests, targets) = (digests[..len].to_vec(), targets.to_vec());
                let value = digests.iter().flat_map(|it| it.to_le_bytes()).collect();
                cursors.push((cursor_name((variant, first)), Some(value)));
                self.stored
                    .insert((variant, first), Block { digests, targets });
            }
            (first, digests) = (first + len as u64, &digests[len..]);
        }
        cursors
    }

    /// Takes out of the channels the blocks that end before `low_water`.
    pub fn spend_before(&mut self, variant: Variant, low_water: Seq, removals: &mut Removals) {
        let blocks = self.stored.before(variant, low_water).map(|(seqs, _)| seqs);
        for seqs in Vec::from_iter(blocks.filter(|seqs| seqs.end <= low_water)) {
            self.spend((variant, seqs.start), removals);
        }
    }

    fn spend(&mut self, start: Start, removals: &mut Removals) {
        if let Some(mut block) = self.stored.remove(start) {
            for target in block.targets.drain(..) {
                removals.entry(target).or_default().push(cursor_name(start));
            }
            self.spent.insert(start, block);
        }
    }

    pub fn forget(&mut self, variant: Variant, removals: &mut Removals) {
        self.spend_before(variant, Seq(u64::MAX), removals);
        let blocks = self.spent.before(variant, Seq(u64::MAX));
        for first in Vec::from_iter(blocks.map(|(seqs, _)| seqs.start)) {
            self.spent.remove((variant, first));
        }
    }

    pub fn make_room(&mut self, removals: &mut Removals) {
        while let Some(start) = self.stored.oldest_beyond(STORED) {
            self.spend(start, removals);
        }
        while let Some(start) = self.spent.oldest_beyond(SPENT) {
            self.spent.remove(start);
        }
    }
}
