use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::wal::Seq;

/// A set of sequence numbers, held as ranges.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Range<Seq>>", into = "Vec<Range<Seq>>")]
pub struct SeqSet {
    /// In order, none empty, and no two touching.
    ranges: VecDeque<Range<Seq>>,
}

impl SeqSet {
    /// Adds a range.
    pub fn insert(&mut self, mut range: Range<Seq>) {
        if range.is_empty() {
            return;
        }
        let from = self.ranges.partition_point(|old| old.end < range.start);
        let to = self.ranges.partition_point(|old| old.start <= range.end);
        if from < to {
            range.start = range.start.min(self.ranges[from].start);
            range.end = range.end.max(self.ranges[to - 1].end);
        }
        self.replace(from..to, [range]);
    }

    /// Takes a range out.
    pub fn remove(&mut self, range: Range<Seq>) {
        let touched = self.overlapping(&range);
        if !touched.is_empty() {
            let before = self.ranges[touched.start].start..range.start;
            let after = range.end..self.ranges[touched.end - 1].end;
            let kept = [before, after].into_iter().filter(|part| !part.is_empty());
            self.replace(touched, kept);
        }
    }

    /// The parts of `range` that are in the set.
    pub fn within(&self, range: Range<Seq>) -> impl Iterator<Item = Range<Seq>> {
        self.ranges
            .range(self.overlapping(&range))
            .map(move |held| held.start.max(range.start)..held.end.min(range.end))
    }

    /// The parts of `range` that are not in the set.
    pub fn missing_from(&self, range: Range<Seq>) -> Self {
        let mut missing = Self::from_iter([range.clone()]);
        self.within(range).for_each(|held| missing.remove(held));
        missing
    }

    /// Whether `seq` is in the set.
    pub fn contains(&self, seq: Seq) -> bool {
        !self.overlapping(&(seq..seq + 1)).is_empty()
    }

    /// Whether all of `range` is in the set.
    pub(crate) fn covers(&self, range: Range<Seq>) -> bool {
        range.is_empty() || self.within(range.clone()).next() == Some(range)
    }

    /// One more than the highest number in the set.
    pub(crate) fn end(&self) -> Seq {
        self.ranges.back().map_or(Seq(0), |range| range.end)
    }

    /// The lowest number in the set.
    pub fn first(&self) -> Option<Seq> {
        self.ranges.front().map(|range| range.start)
    }

    /// The lowest number that is not in the set.
    pub fn first_missing(&self) -> Seq {
        match self.ranges.front() {
            Some(range) if range.start == Seq(0) => range.end,
            _ => Seq(0),
        }
    }

    /// How many numbers the set holds.
    pub fn len(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }

    /// Whether the set holds none.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// The ranges, in order.
    pub fn iter(&self) -> impl Iterator<Item = Range<Seq>> {
        self.ranges.iter().cloned()
    }

    pub(crate) fn ranges(&self) -> usize {
        self.ranges.len()
    }

    /// Cheap at either end, which is where a queue changes.
    fn replace(&mut self, old: Range<usize>, new: impl IntoIterator<Item = Range<Seq>>) {
        self.ranges.drain(old.clone());
        for (index, range) in (old.start..).zip(new) {
            self.ranges.insert(index, range);
        }
    }

    fn overlapping(&self, range: &Range<Seq>) -> Range<usize> {
        if range.is_empty() {
            return 0..0;
        }
        self.ranges.partition_point(|held| held.end <= range.start)
            ..self.ranges.partition_point(|held| held.start < range.end)
    }
}

impl Extend<Range<Seq>> for SeqSet {
    fn extend<Ranges: IntoIterator<Item = Range<Seq>>>(&mut self, ranges: Ranges) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<Range<Seq>> for SeqSet {
    fn from_iter<Ranges: IntoIterator<Item = Range<Seq>>>(ranges: Ranges) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}

impl From<Vec<Range<Seq>>> for SeqSet {
    fn from(mut ranges: Vec<Range<Seq>>) -> Self {
        ranges.sort_by_key(|range| range.start);
        ranges.into_iter().collect()
    }
}

impl From<SeqSet> for Vec<Range<Seq>> {
    fn from(set: SeqSet) -> Self {
        set.ranges.into()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn numbers(ranges: impl Iterator<Item = Range<Seq>>) -> Vec<u64> {
        ranges
            .flat_map(|range| range.start.0..range.end.0)
            .collect()
    }

    #[test]
    fn it_behaves_like_a_set_of_numbers() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut set, mut model) = (SeqSet::default(), BTreeSet::new());
        for _ in 0..3000 {
            let start = rng.u64(..60);
            let end = start + rng.u64(..8);
            let range = Seq(start)..Seq(end);
            let (held, missing): (Vec<_>, Vec<_>) = (start..end).partition(|n| model.contains(n));
            assert_eq!(numbers(set.within(range.clone())), held);
            assert_eq!(numbers(set.missing_from(range.clone()).iter()), missing);
            if rng.bool() {
                set.insert(range);
                model.extend(start..end);
            } else {
                set.remove(range);
                model.retain(|n| !(start..end).contains(n));
            }
            assert_eq!(numbers(set.iter()), Vec::from_iter(model.iter().copied()));
            assert!(set.ranges.iter().is_sorted_by(|a, b| a.end < b.start));
            assert_eq!(
                Some(set.first_missing().0),
                (0..).find(|n| !model.contains(n))
            );
        }
    }
}
