//! Replaying one segment, with what its neighbour says about where it ends.

use std::ops::Range;

use super::Damage;
use super::layout::Segment;

use crate::channel::Result;
use crate::disk::Disk;
use crate::wal::{self, Frame, Gap, Offset, ReadMode, Scanner, Seq};

pub(super) struct Plan {
    pub scanner: Scanner,
    /// How far something outside the segment says that it was synced.
    pub proven: Offset,
    /// The events before this are known to have been committed.
    pub least_end_seq: Seq,
    /// It was written anew, so offsets that were noted elsewhere mean nothing.
    pub is_compacted: bool,
    /// The first event of the next segment.
    end_seq: Option<Seq>,
}

pub(super) struct Outcome {
    pub end: Offset,
    pub next_seq: Seq,
    /// Committed frames that no witness calls synced.
    pub unproven: Range<Offset>,
    /// Their lost events are not counted yet.
    pub damage: Vec<Damage>,
}

impl Plan {
    pub fn new(disk: &dyn Disk, segment: &Segment, next: Option<&Segment>) -> Result<Self> {
        let mut scanner = segment.scan(disk, ReadMode::Copied)?;
        let successor = next.filter(|next| next.id.number == segment.id.number + 1);
        let header = successor
            .map(|next| next.header(disk))
            .transpose()?
            .flatten();
        let is_compacted = scanner.is_compacted()?;
        let end = match is_compacted && !fail_point!("engine/copy-has-its-own-end") {
            true => Some(scanner.limit()),
            false => header
                .map(|it| it.previous_end)
                .filter(|end| *end > Offset(0)),
        };
        if let Some(end) = end {
            scanner.set_limit(end)?;
        }
        Ok(Self {
            scanner,
            proven: end.unwrap_or_default(),
            least_end_seq: Seq(0),
            is_compacted,
            end_seq: next.map(|next| next.id.first_seq),
        })
    }

    /// Replays from the scanner's position, where the next event is at least `next_seq`.
    pub fn run<T>(
        mut self,
        next_seq: Seq,
        parse: impl FnMut(&Frame, &[u8]) -> Option<T>,
        apply: impl FnMut(&Frame, T),
    ) -> Result<Outcome> {
        let bad_header = self.scanner.bad_header()?;
        let next_seq = next_seq.max(self.scanner.id().first_seq);
        let mut replayed = wal::replay(&mut self.scanner, next_seq, self.proven, parse, apply)?;
        let (end, end_seq) = (
            replayed.end,
            self.end_seq
                .unwrap_or(replayed.next_seq.max(self.least_end_seq)),
        );
        if replayed.next_seq < end_seq {
            // Only the next segment's name tells which events lay at the end of this one.
            let last = replayed.damage.pop_if(|last| last.bytes.end == end);
            let last = last.or_else(|| replayed.torn.take());
            replayed.damage.push(Gap {
                seqs: last
                    .as_ref()
                    .map_or(replayed.next_seq, |last| last.seqs.start)
                    ..end_seq,
                bytes: last.map_or(end..end, |last| last.bytes),
            });
        }
        let damaged = bad_header
            .into_iter()
            .chain(replayed.damage)
            .map(|gap| (gap, false));
        let describe = |(gap, is_torn_tail)| Damage {
            is_torn_tail,
            ..Damage::new(self.scanner.path(), gap, 0)
        };
        Ok(Outcome {
            end,
            next_seq: end_seq,
            unproven: replayed.proven..end,
            damage: damaged
                .chain(replayed.torn.map(|gap| (gap, true)))
                .map(describe)
                .collect(),
        })
    }
}
