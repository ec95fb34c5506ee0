//! How far each reader of a channel has come. A file channel stores this; nothing here does I/O.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::readers::{DEFAULT_READER, SeekOutcome};
use super::{SeqSet, Stats};
use crate::wal::Seq;

/// What a range takes in a record, at most.
pub(super) const RANGE_BYTES: usize = 18;

/// What one reader is done with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// The events that it no longer needs.
    pub passed: SeqSet,
    /// Those of them that it did not deliver: it began after them, sought past them, or lost them.
    pub skipped: SeqSet,
    /// Those of them that were put for another reader. Going back does not bring them.
    pub withheld: SeqSet,
    /// The events that it needs only because it went back. They take up no capacity.
    pub rewound: SeqSet,
    /// The size of the other events that it needs.
    pub bytes: u64,
    /// Part of the identity of the events that it takes.
    pub generation: u64,
}

impl Progress {
    /// The events before `end` that it has yet to deliver.
    pub fn queued(&self, end: Seq) -> SeqSet {
        self.passed.missing_from(Seq(0)..end)
    }

    /// Whether it has delivered an event that the channel still has, and not gone back since.
    pub fn has_delivered(&self, seq: Seq) -> bool {
        self.passed.contains(seq) && !self.skipped.contains(seq)
    }

    /// How many of the events before `end` take up capacity.
    pub(crate) fn counted_events(&self, end: Seq) -> u64 {
        (end.0).saturating_sub(self.passed.len().saturating_add(self.rewound.len()))
    }

    /// Passes `seqs` without delivering them, and says how many it had needed.
    fn skip(&mut self, seqs: Range<Seq>) -> u64 {
        let needed = self.passed.missing_from(seqs.clone());
        self.skipped.extend(needed.iter());
        self.rewound.remove(seqs.clone());
        self.passed.insert(seqs);
        needed.len()
    }

    /// Needs `seqs` again, and says how many it had passed.
    fn go_back(&mut self, seqs: Range<Seq>) -> u64 {
        let own = self.withheld.missing_from(seqs);
        let passed: SeqSet = own.iter().flat_map(|it| self.passed.within(it)).collect();
        for seqs in passed.iter() {
            self.rewound.insert(seqs.clone());
            self.passed.remove(seqs.clone());
            self.skipped.remove(seqs);
        }
        passed.len()
    }

    fn sets(&mut self) -> [&mut SeqSet; 4] {
        let (passed, skipped) = (&mut self.passed, &mut self.skipped);
        [passed, skipped, &mut self.withheld, &mut self.rewound]
    }
}

/// The generation that a reader starts with, after so many have been removed from its channel.
/// It is not random, so that a crash before the reader is durable changes no event's identity.
pub(crate) fn first_generation(name: &str, removals: u64) -> u64 {
    match (name, removals) {
        (DEFAULT_READER, 0) => 0,
        _ => (removals + 1) << 32 | u64::from(crc32fast::hash(name.as_bytes())),
    }
}

/// `whole`, in the proportion of `part` to `of`.
pub(super) fn share(whole: u64, part: u64, of: u64) -> u64 {
    (u128::from(whole) * u128::from(part.min(of)) / u128::from(of.max(1))) as u64
}

/// New events that are for one reader only.
pub(crate) struct Addressed {
    pub reader: Arc<str>,
    pub seqs: Range<Seq>,
    pub bytes: u64,
}

impl Addressed {
    /// The most that it adds to the positions in a record.
    pub const STORED_BYTES: u64 = (3 * RANGE_BYTES * super::Limits::READERS) as u64;
}

/// The progress of all a channel's readers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Positions {
    /// Never empty.
    pub readers: BTreeMap<String, Progress>,
    /// There is no reader. The entry of the default one keeps the events for the first that comes.
    pub is_unread: bool,
    /// How many readers have been removed.
    removals: u64,
    /// The events that damage has destroyed.
    pub lost: SeqSet,
    /// Before this, only the events that a reader needs are kept.
    pub history_start: Seq,
}

impl Default for Positions {
    fn default() -> Self {
        Self::of_one_queue(SeqSet::default(), 0)
    }
}

impl Positions {
    /// Those of a channel without named readers or history.
    pub fn of_one_queue(passed: SeqSet, bytes: u64) -> Self {
        let (is_unread, history_start) = (passed.is_empty(), passed.first_missing());
        let progress = Progress {
            passed,
            bytes,
            ..Progress::default()
        };
        Self {
            readers: [(DEFAULT_READER.to_owned(), progress)].into(),
            is_unread,
            removals: 0,
            lost: SeqSet::default(),
            history_start,
        }
    }

    /// The readers, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Progress)> {
        let readers = self.readers.iter().filter(|_| !self.is_unread);
        readers.map(|(name, progress)| (name.as_str(), progress))
    }

    pub fn has(&self, name: &str) -> bool {
        !self.is_unread && self.readers.contains_key(name)
    }

    pub fn names(&self) -> Vec<String> {
        self.iter().map(|(name, _)| name.to_owned()).collect()
    }

    /// No reader needs an event before this.
    pub fn oldest_needed(&self) -> Seq {
        let each = self.readers.values().map(|it| it.passed.first_missing());
        each.min().unwrap_or_default()
    }

    /// The events that no reader needs.
    pub fn passed_by_all(&self) -> SeqSet {
        let mut each = self.readers.values().map(|progress| &progress.passed);
        let first = each.next().cloned().unwrap_or_default();
        each.fold(first, |all, passed| {
            all.iter().flat_map(|seqs| passed.within(seqs)).collect()
        })
    }

    /// Whether a reader needs any of `seqs`.
    pub fn needs_any(&self, seqs: Range<Seq>) -> bool {
        (self.readers.values()).any(|progress| !progress.passed.covers(seqs.clone()))
    }

    /// The size of the largest backlog.
    pub fn most_bytes(&self) -> u64 {
        let each = self.readers.values().map(|progress| progress.bytes);
        each.max().unwrap_or(0)
    }

    /// The events before `end` that the channel has: its history, and what any reader needs.
    pub fn readable(&self, end: Seq) -> SeqSet {
        let mut readable = self.passed_by_all().missing_from(Seq(0)..end);
        let history = self.history_start.min(end)..end;
        readable.extend(self.lost.missing_from(history).iter());
        readable
    }

    pub fn add_bytes(&mut self, bytes: u64) {
        for progress in self.readers.values_mut() {
            progress.bytes = progress.bytes.saturating_add(bytes);
        }
    }

    /// Whether `reader` is to pass over events that are addressed `to` one. If that one has gone, all
    /// get them.
    pub fn is_left_out(&self, reader: &str, to: &str) -> bool {
        reader != to && self.has(to)
    }

    /// Has the readers that are left out pass over `events`, whose size has been added.
    pub fn withhold(&mut self, events: &Addressed) {
        for name in self.names() {
            if self.is_left_out(&name, &events.reader)
                && let Some(progress) = self.readers.get_mut(&name)
            {
                progress.skip(events.seqs.clone());
                progress.withheld.insert(events.seqs.clone());
                progress.bytes = progress.bytes.saturating_sub(events.bytes);
            }
        }
    }

    /// Adds a reader that needs what any of its `predecessors` does. With none, it starts at the
    /// oldest event that any reader needs.
    pub fn add(&mut self, name: &str, predecessors: &[&str], end: Seq) {
        let followed = Vec::from_iter(predecessors.iter().filter_map(|it| self.readers.get(*it)));
        let all = self.readers.values().filter(|_| followed.is_empty());
        let slowest =
            (all.chain(followed.iter().copied())).min_by_key(|it| it.passed.first_missing());
        let mut progress = slowest.cloned().unwrap_or_default();
        let mut wanted = SeqSet::default();
        (followed.iter()).for_each(|it| wanted.extend(it.queued(end).iter()));
        if followed.is_empty() && !self.is_unread {
            let start = progress.passed.first_missing();
            match fail_point!("engine/new-reader-skips-no-backlog") {
                true => _ = progress.skip(Seq(0)..end),
                false => wanted.extend(self.readable(end).within(start..end)),
            }
        }
        for seqs in wanted.iter() {
            progress.withheld.remove(seqs.clone());
            progress.go_back(seqs);
        }
        if followed.is_empty() {
            progress.skipped = progress.passed.clone();
        }
        if std::mem::take(&mut self.is_unread) {
            self.readers.clear();
        }
        progress.generation = first_generation(name, self.removals);
        self.readers.insert(name.to_owned(), progress);
    }

    /// The last reader leaves its backlog to the next that comes.
    pub fn remove(&mut self, name: &str) {
        self.removals += 1;
        if let Some(mut progress) = self.readers.remove(name)
            && self.readers.is_empty()
        {
            progress.generation = first_generation(DEFAULT_READER, self.removals);
            self.readers.insert(DEFAULT_READER.to_owned(), progress);
            self.is_unread = true;
        }
    }

    /// Has a reader need every readable event of `wanted`, which ends with the last one put. If
    /// that takes it back, it gets `generation`.
    pub fn seek(
        &mut self,
        name: &str,
        wanted: Range<Seq>,
        may_skip: bool,
        generation: u64,
    ) -> SeekOutcome {
        let (readable, end) = (self.readable(wanted.end), wanted.end);
        let mut outcome = SeekOutcome::default();
        let Some(progress) = self.readers.get_mut(name) else {
            return outcome;
        };
        if may_skip {
            let counted = progress.counted_events(end);
            outcome.skipped_events = progress.skip(Seq(0)..wanted.start);
            // Their sizes are not known without reading them. The count heals once it is drained.
            progress.bytes = share(progress.bytes, progress.counted_events(end), counted);
        }
        for seqs in readable.within(wanted) {
            outcome.rewound_events += progress.go_back(seqs);
        }
        if outcome.rewound_events > 0 && !fail_point!("engine/going-back-changes-identity") {
            progress.generation = generation;
        }
        outcome.position = progress.passed.first_missing();
        outcome
    }

    /// Gives up `seqs` for one reader, and says how many were not known to be lost.
    pub fn write_off(&mut self, reader: &str, seqs: Range<Seq>) -> u64 {
        if let Some(progress) = self.readers.get_mut(reader) {
            progress.skip(seqs.clone());
        }
        let new = self.lost.missing_from(seqs.clone()).len();
        self.lost.insert(seqs);
        new
    }

    /// Gives up `lost`. Of those, `measured` are known to have the size `bytes`.
    pub fn write_off_for_all(
        &mut self,
        lost: &SeqSet,
        (measured, bytes): (&SeqSet, u64),
        end: Seq,
    ) {
        for progress in self.readers.values_mut() {
            let needed = measured
                .iter()
                .map(|seqs| progress.skip(seqs.start..seqs.end.min(end)));
            let freed = share(bytes, needed.sum(), measured.len());
            lost.iter().for_each(|seqs| _ = progress.skip(seqs));
            progress.bytes = match progress.counted_events(end) {
                0 => 0,
                _ => progress.bytes.saturating_sub(freed),
            };
        }
        self.lost.extend(lost.iter());
    }

    /// Forgets all that it says of the events from `end` on, which were never committed.
    pub fn cut_at(&mut self, end: Seq) {
        let beyond = end..Seq(u64::MAX);
        let sets = self.readers.values_mut().flat_map(Progress::sets);
        sets.for_each(|set| set.remove(beyond.clone()));
        self.lost.remove(beyond);
        self.history_start = self.history_start.min(end);
    }

    /// Lets go of the history before `start`.
    pub fn raise_history_start(&mut self, start: Seq) {
        if start > self.history_start {
            self.history_start = start;
            let gone = Seq(0)..start.min(self.oldest_needed());
            self.lost.remove(gone.clone());
            for progress in self.readers.values_mut() {
                progress.skipped.remove(gone.clone());
                progress.withheld.remove(gone.clone());
            }
        }
    }

    /// `stats` with the backlog of one reader, or with `None` of all together.
    pub fn describe(&self, reader: Option<&str>, end: Seq, stats: Stats) -> Stats {
        let of_backlog = |passed: &SeqSet, counted: u64, bytes, generation| {
            let events = end.0.saturating_sub(passed.len());
            Stats {
                events,
                rewound_events: events.saturating_sub(counted),
                bytes,
                delivered_before: passed.first_missing(),
                generation,
                history_start: self.history_start.min(end),
                ..stats
            }
        };
        match reader.map(|name| self.readers.get(name)) {
            Some(Some(it)) => {
                of_backlog(&it.passed, it.counted_events(end), it.bytes, it.generation)
            }
            Some(None) => stats,
            None => {
                let passed = self.passed_by_all();
                let counted = self.readers.values().map(|it| it.counted_events(end));
                let has_rewound = self.readers.values().any(|it| !it.rewound.is_empty());
                let counted = counted.max().filter(|_| has_rewound).unwrap_or(u64::MAX);
                of_backlog(&passed, counted, self.most_bytes(), 0)
            }
        }
    }

    /// An upper bound on its size in a record.
    pub fn stored_bytes(&self) -> u64 {
        let reader = |(name, it): (&String, &Progress)| {
            let sets = [&it.passed, &it.skipped, &it.withheld, &it.rewound];
            39 + name.len() + RANGE_BYTES * sets.iter().map(|it| it.ranges()).sum::<usize>()
        };
        let readers: usize = self.readers.iter().map(reader).sum();
        (25 + RANGE_BYTES * self.lost.ranges() + readers) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: Seq = Seq(10);

    /// Readers `a` and `b` that have delivered events 0 to 9, of which 4 and 5 were for `a` only.
    fn delivered() -> Positions {
        let mut positions = Positions::default();
        positions.add("a", &[], Seq(0));
        positions.add("b", &[], Seq(0));
        positions.withhold(&Addressed {
            reader: "a".into(),
            seqs: Seq(4)..Seq(6),
            bytes: 0,
        });
        (positions.readers.values_mut()).for_each(|it| it.passed.insert(Seq(0)..END));
        positions
    }

    fn queued(positions: &Positions, name: &str) -> Vec<u64> {
        let queued = positions.readers[name].queued(END);
        queued.iter().flat_map(|it| it.start.0..it.end.0).collect()
    }

    #[test]
    fn going_back_brings_no_events_that_were_for_another_reader() {
        let mut positions = delivered();
        positions.add("renamed", &["b"], END);
        for (name, expected) in [
            ("a", &[3, 4, 5, 6, 7, 8, 9][..]),
            ("b", &[3, 6, 7, 8, 9]),
            ("renamed", &[3, 6, 7, 8, 9]),
        ] {
            positions.seek(name, Seq(3)..END, false, 1);
            assert_eq!(queued(&positions, name), expected);
        }
    }

    #[test]
    fn a_successor_needs_just_what_its_predecessors_do() {
        let mut positions = delivered();
        let mut give_back = |name: &str, seq| {
            let progress = positions.readers.get_mut(name).unwrap();
            progress.passed.remove(Seq(seq)..Seq(seq + 1));
        };
        give_back("a", 5);
        give_back("b", 2);
        give_back("b", 8);
        positions.add("of-b", &["b"], END);
        positions.add("of-both", &["a", "b"], END);
        assert_eq!(queued(&positions, "of-b"), [2, 8]);
        assert_eq!(queued(&positions, "of-both"), [2, 5, 8]);
    }
}
