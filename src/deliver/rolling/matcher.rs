//! Deciding whether the uncommitted end of a file consists of records that the channel still has.

use std::ops::Range;

use crate::disk::SECTOR_BYTES;

/// How many rival readings of the bytes are followed. There is more than one only where a record
/// is the start of another, or after a hole.
const READINGS: usize = 16;
/// Readings that stand in a hole cost a search for each record, so fewer are kept.
const HOLE_READINGS: usize = 3;

/// No reading is given up until following them all has cost about this many bytes.
const THOROUGH_BYTES: usize = 256 << 20;

/// The most bytes put up for comparison, in all, to find where records resume after holes.
const SEARCH_BYTES: usize = 16 << 30;

/// Matches bytes against a subsequence of the records that it is offered, since other sinks may
/// have taken those between. The last record may be cut short, and holes match anything.
pub(crate) struct Matcher<'a> {
    bytes: &'a [u8],
    /// Zeros that may stand for what a power cut lost. In order, and never adjacent.
    holes: Vec<Range<usize>>,
    /// The furthest places at which a record has ended, in order.
    ends: Vec<usize>,
    /// The reading that takes each record that fits. It is never given up, since it is the right one
    /// for a channel's only sink, however much its records resemble each other.
    plain_end: usize,
    thorough_bytes_left: usize,
    search_bytes_left: usize,
}

impl<'a> Matcher<'a> {
    /// For bytes that lie in a file from `offset`.
    pub fn for_file(bytes: &'a [u8], offset: u64) -> Self {
        let mut holes = holes(bytes, offset);
        let last = holes.pop_if(|hole| hole.end == bytes.len());
        Self {
            holes,
            ..Self::exact(&bytes[..last.map_or(bytes.len(), |hole| hole.start)])
        }
    }

    /// For bytes that have no holes.
    pub fn exact(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            holes: Vec::new(),
            ends: vec![0],
            plain_end: 0,
            thorough_bytes_left: THOROUGH_BYTES,
            search_bytes_left: SEARCH_BYTES,
        }
    }

    /// How many bytes are accounted for.
    pub fn matched(&self) -> usize {
        self.plain_end.max(self.ends.last().copied().unwrap_or(0))
    }

    pub fn is_complete(&self) -> bool {
        self.matched() >= self.bytes.len()
    }

    /// Like [`offer`](Self::offer), for the plain reading alone. That is far quicker, and enough
    /// unless there are holes or one record is the start of another.
    #[inline]
    pub fn offer_plainly(&mut self, record: &[u8]) {
        if self.compare(self.plain_end, record).0 {
            self.plain_end = self.bytes.len().min(self.plain_end + record.len());
        }
    }

    /// Takes account of the channel's next record.
    pub fn offer(&mut self, record: &[u8]) {
        if self.is_complete() || record.is_empty() {
            return;
        }
        self.offer_plainly(record);
        let cost = self.ends.len() * record.len().max(SECTOR_BYTES);
        self.thorough_bytes_left = self.thorough_bytes_left.saturating_sub(cost);
        // New ends lie after the one that they come from, so going backwards meets none of them.
        for index in (0..self.ends.len()).rev() {
            let from = self.ends[index];
            let Some(hole) = self.hole_at(from) else {
                self.try_at(from, record);
                continue;
            };
            // Nothing tells where in a hole a record began.
            for start in from.max((hole.end + 1).saturating_sub(record.len()))..=hole.end {
                if self.search_bytes_left == 0 {
                    break;
                }
                if self.bytes[hole.end] == record[hole.end - start] {
                    let compared = self.try_at(start, record);
                    self.search_bytes_left = self.search_bytes_left.saturating_sub(compared);
                }
            }
        }
        self.prune();
    }

    /// Keeps the furthest readings that are in holes, and the furthest that are not. The first in
    /// a hole can do all that later ones there can.
    fn prune(&mut self) {
        let mut ends = std::mem::take(&mut self.ends);
        ends.dedup_by(|later, first| {
            self.hole_at(*first)
                .is_some_and(|hole| hole.contains(later))
        });
        let in_holes = ends
            .iter()
            .filter(|&&end| self.hole_at(end).is_some())
            .count();
        let mut left = [ends.len() - in_holes, in_holes];
        ends.retain(|&end| {
            let left = &mut left[usize::from(self.hole_at(end).is_some())];
            *left -= 1;
            self.thorough_bytes_left > 0
                || *left
                    < if self.hole_at(end).is_some() {
                        HOLE_READINGS
                    } else {
                        READINGS
                    }
        });
        self.ends = ends;
    }

    fn hole_at(&self, at: usize) -> Option<Range<usize>> {
        self.holes_from(at)
            .first()
            .filter(|hole| hole.start <= at)
            .cloned()
    }

    /// Notes where the record ends if it matches at `start`. Returns about how much it compared.
    fn try_at(&mut self, start: usize, record: &[u8]) -> usize {
        let end = self.bytes.len().min(start + record.len());
        let (is_match, compared) = self.compare(start, record);
        if is_match && let Err(index) = self.ends.binary_search(&end) {
            self.ends.insert(index, end);
        }
        compared
    }

    /// Whether the record matches at `start`, and about how much was compared.
    fn compare(&self, start: usize, record: &[u8]) -> (bool, usize) {
        let end = self.bytes.len().min(start + record.len());
        if self.holes.is_empty() {
            let ours = &self.bytes[start..end];
            return (record.starts_with(ours), ours.len() + 1);
        }
        let holes = self.holes_from(start).iter().cloned();
        let (mut at, mut compared) = (start, 0);
        for hole in holes.chain(std::iter::once(end..end)) {
            let stop = hole.start.clamp(at, end);
            let (ours, theirs) = (&self.bytes[at..stop], &record[at - start..stop - start]);
            compared += ours.len() + 1;
            if ours != theirs {
                return (false, compared);
            }
            at = hole.end;
            if at >= end {
                break;
            }
        }
        (true, compared)
    }

    fn holes_from(&self, at: usize) -> &[Range<usize>] {
        &self.holes[self.holes.partition_point(|hole| hole.end <= at)..]
    }
}

/// The parts of `len` bytes from `offset` that lie in each sector.
fn sectors(len: usize, offset: u64) -> impl Iterator<Item = Range<usize>> {
    let before = (offset % SECTOR_BYTES as u64) as usize;
    let starts = (0..before + len).step_by(SECTOR_BYTES);
    starts.map(move |start| start.saturating_sub(before)..len.min(start + SECTOR_BYTES - before))
}

/// Where a power cut may have lost bytes: a sector that was not written again reads as zeros from
/// the file's earlier end to its own.
fn holes(bytes: &[u8], offset: u64) -> Vec<Range<usize>> {
    let mut holes: Vec<Range<usize>> = Vec::new();
    for sector in sectors(bytes.len(), offset) {
        let zeros = bytes[sector.clone()]
            .iter()
            .rev()
            .take_while(|&&byte| byte == 0);
        let hole = sector.end - zeros.count()..sector.end;
        match holes.last_mut() {
            Some(last) if last.end == hole.start => last.end = hole.end,
            _ if !hole.is_empty() => holes.push(hole),
            _ => {}
        }
    }
    holes
}

/// Where the first sector starts that has nothing but zeros.
pub(crate) fn first_lost_sector(bytes: &[u8], offset: u64) -> Option<usize> {
    let is_lost = |sector: &Range<usize>| bytes[sector.clone()].iter().all(|&byte| byte == 0);
    Some(sectors(bytes.len(), offset).find(is_lost)?.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(bytes: &[u8], offset: u64, records: &[Vec<u8>]) -> bool {
        let mut matcher = Matcher::for_file(bytes, offset);
        records.iter().for_each(|record| matcher.offer(record));
        matcher.is_complete()
    }

    #[test]
    fn any_torn_subsequence_matches_and_one_foreign_byte_does_not() {
        for seed in 0..150 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (longest, ending) = (
                [3, 40, 1500][rng.usize(..3)],
                ["\n", "", "\0"][rng.usize(..3)],
            );
            let records: Vec<Vec<u8>> = (0..rng.usize(1..150))
                .map(|n| format!("line {n} {}{ending}", "x".repeat(rng.usize(..longest))).into())
                .collect();
            let mut is_ours = true;
            let ours = records.iter().filter(|_| {
                is_ours ^= rng.u8(..10) == 0;
                is_ours
            });
            let mut bytes: Vec<u8> = ours.flatten().copied().collect();
            bytes.truncate(rng.usize(..=bytes.len()));
            let offset = rng.u64(..2000);
            for sector in sectors(bytes.len(), offset) {
                match rng.u8(..8) {
                    0 | 1 => bytes[sector].fill(0),
                    2 => bytes[rng.usize(sector.start..=sector.end)..sector.end].fill(0),
                    _ => {}
                }
            }
            assert!(matches(&bytes, offset, &records), "seed {seed}");
            if let Some(at) = rng.choice(0..bytes.len()) {
                bytes[at] = b'!';
                assert!(!matches(&bytes, offset, &records), "seed {seed}");
            }
        }
    }

    #[test]
    fn records_that_are_mostly_alike_match_through_many_holes() {
        // Under these seeds, wrong readings outnumber those that are kept.
        for seed in [131, 181, 198, 238] {
            let mut rng = fastrand::Rng::with_seed(seed);
            let records: Vec<Vec<u8>> = (0..25)
                .map(|n| format!("{n} {}\n", "x".repeat(rng.usize(..6000))).into())
                .collect();
            let is_shared = seed % 2 == 0;
            let ours = records.iter().filter(|_| !is_shared || rng.bool());
            let mut bytes: Vec<u8> = ours.flatten().copied().collect();
            for sector in sectors(bytes.len(), 0).filter(|_| rng.u8(..4) > 0) {
                bytes[sector].fill(0);
            }
            let mut matcher = Matcher::for_file(&bytes, 0);
            if !is_shared {
                matcher.thorough_bytes_left = 0;
            }
            records.iter().for_each(|record| matcher.offer(record));
            assert!(matcher.is_complete(), "seed {seed}");
        }
    }

    #[test]
    fn records_out_of_order_or_repeated_do_not_match() {
        let records = [b"one\n".to_vec(), b"two\n".to_vec()];
        assert!(matches(b"one\ntw", 0, &records));
        assert!(!matches(b"two\none\n", 0, &records));
        assert!(!matches(b"one\none\n", 0, &records));
    }
}
