//! What an open channel keeps in memory for its readers: their progress, queues and room.

use std::collections::BTreeMap;
use std::ops::Range;

use super::events::Run;
use super::progress::{Addressed, Positions};
use super::queue::{Capacity, Queue, Room};
use super::readers::{DEFAULT_READER, Scope, SeekOutcome};
use super::store::{Commit, Epoch};
use super::{Error, Limits, Result, SeqSet};
use crate::wal::{LogId, Seq};

/// One reader's undelivered events. A seek replaces it, which ends the reader's open takes.
pub(super) struct Backlog<T> {
    pub queue: Queue,
    /// Events that can be taken, but are not in `queue`.
    pub unloaded: SeqSet,
    /// What the kind of channel adds.
    pub extra: T,
    /// Tells it from the reader's earlier and later ones.
    pub serial: u64,
    /// Whether it has events that a seek brought back.
    pub has_rewound: bool,
    generation: u64,
    /// How many of its events take up capacity.
    counted_events: u64,
}

impl<T> Backlog<T> {
    /// Makes a run available, with the identity that it has for this reader.
    pub fn offer(&mut self, mut run: Run) {
        run.written_by = (run.written_by).map(|opening| LogId(opening.0 ^ self.generation));
        self.queue.offer(run);
    }

    /// Makes available the parts of `run` that are unloaded.
    pub fn load(&mut self, run: &Run) {
        for seqs in Vec::from_iter(self.unloaded.within(run.seqs())) {
            self.unloaded.remove(seqs.clone());
            self.offer(run.slice(seqs));
        }
    }
}

/// How many events a take delivered.
#[derive(Clone, Copy, Default)]
pub(super) struct Delivered {
    pub events: u64,
    /// Those that no other reader needs.
    pub by_all: u64,
}

/// The totals of events taken.
#[derive(Default)]
pub(super) struct TakenTotals {
    by_reader: BTreeMap<String, u64>,
    by_all: u64,
}

impl TakenTotals {
    pub fn add(&mut self, reader: &str, delivered: Delivered) {
        self.by_all += delivered.by_all;
        match self.by_reader.get_mut(reader) {
            Some(total) => *total += delivered.events,
            None if delivered.events == 0 => {}
            None => drop(self.by_reader.insert(reader.to_owned(), delivered.events)),
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.by_all += other.by_all;
        for (reader, &events) in &other.by_reader {
            self.add(reader, Delivered { events, by_all: 0 });
        }
    }

    pub fn forget(&mut self, reader: &str) {
        self.by_reader.remove(reader);
    }

    /// One reader's, or with `None` that of the events which all have taken.
    pub fn of(&self, reader: Option<&str>) -> u64 {
        reader.map_or(self.by_all, |it| *self.by_reader.get(it).unwrap_or(&0))
    }
}

/// A channel's readers as of every commit that has been submitted, durable or not.
pub(super) struct Takers<T> {
    pub positions: Positions,
    pub backlogs: BTreeMap<String, Backlog<T>>,
    pub room: Room,
    /// The end of the events that can be taken.
    end: Seq,
    last_serial: u64,
    /// Chains of the default reader may begin before it exists.
    default_serial: u64,
}

impl<T: Default> Default for Takers<T> {
    fn default() -> Self {
        Self::new(Positions::default(), Seq(0))
    }
}

impl<T: Default> Takers<T> {
    /// All their events are unloaded.
    pub fn new(positions: Positions, end: Seq) -> Self {
        let mut takers = Self {
            positions,
            backlogs: BTreeMap::new(),
            room: Room::default(),
            end,
            last_serial: 0,
            default_serial: 0,
        };
        takers.match_positions();
        takers
    }

    /// Drops every event, and wakes all who wait, since the channel has closed or failed.
    pub fn shut(&mut self) {
        self.backlogs.clear();
        self.room = Room::default();
    }

    /// The reader's part of an [`Epoch`].
    pub fn serial(&self, name: &str) -> u64 {
        match self.backlogs.get(name) {
            Some(backlog) => backlog.serial,
            None if name == DEFAULT_READER => self.default_serial,
            None => u64::MAX,
        }
    }

    /// A reader's backlog, unless it has sought or been removed since `epoch` began.
    pub fn backlog(&mut self, name: &str, epoch: Epoch) -> Result<&mut Backlog<T>> {
        match self.backlogs.get_mut(name) {
            Some(backlog) if backlog.serial == epoch.1 || fail_point!("engine/seek-ends-takes") => {
                Ok(backlog)
            }
            None if name != DEFAULT_READER => Err(Error::NoSuchReader(name.to_owned())),
            _ => Err(Error::RolledBack),
        }
    }

    /// The reader whose oldest event is the one that `scope` shows.
    pub fn shown(&self, scope: &Scope) -> Option<(&String, &Backlog<T>)> {
        let readers = self.positions.readers.iter();
        let slowest = || readers.min_by_key(|(_, progress)| progress.passed.first_missing());
        let name = scope.shown(|name| self.positions.has(name));
        (self.backlogs).get_key_value(name.or_else(|| Some(slowest()?.0))?)
    }

    /// Fails if `commit` changes something of a reader that has sought or been removed.
    pub fn admit(&mut self, name: &str, epoch: Epoch, commit: &Commit) -> Result<()> {
        let has_own_cursors = name != DEFAULT_READER && !commit.cursors.is_empty();
        if has_own_cursors || !commit.taken.is_empty() {
            self.backlog(name, epoch)?;
        }
        Ok(())
    }

    /// Whether a take is the one that brings the default reader into being.
    pub fn is_first_take(&self, name: &str, epoch: Epoch) -> bool {
        name == DEFAULT_READER && epoch.1 == self.default_serial && !self.positions.has(name)
    }

    /// Adds a reader, unless it exists.
    pub fn add(&mut self, name: &str, predecessors: &[&str]) -> Result<()> {
        if !self.positions.has(name) {
            let count = self.positions.iter().count() as u64 + 1;
            Error::check_limit("the number of readers", count, Limits::READERS as u64)?;
            self.positions.add(name, predecessors, self.end);
            self.match_positions();
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        if !self.positions.has(name) {
            return Err(Error::NoSuchReader(name.to_owned()));
        }
        self.positions.remove(name);
        self.renew(name);
        Ok(())
    }

    /// Moves a reader to `target`, unless `check` refuses the positions that this leads to.
    pub fn seek(
        &mut self,
        name: &str,
        (target, may_skip): (Seq, bool),
        generation: u64,
        check: impl FnOnce(&Positions) -> Result<()>,
    ) -> Result<SeekOutcome> {
        Error::check_limit("the sequence number", target.0, self.end.0)?;
        if name == DEFAULT_READER {
            self.add(name, &[])?;
        } else if !self.positions.has(name) {
            return Err(Error::NoSuchReader(name.to_owned()));
        }
        let mut positions = self.positions.clone();
        let outcome = positions.seek(name, target..self.end, may_skip, generation);
        check(&positions)?;
        self.positions = positions;
        self.renew(name);
        Ok(outcome)
    }

    /// Counts `seqs`, whose size is `bytes`, as delivered by the default reader, and ends its open
    /// takes. Says how many it had needed.
    #[cfg(feature = "agent")]
    pub fn discard(&mut self, seqs: &SeqSet, bytes: u64) -> u64 {
        let mut needed = 0;
        if let Some(progress) = self.positions.readers.get_mut(DEFAULT_READER) {
            for seqs in seqs.within(Seq(0)..self.end) {
                needed += progress.passed.missing_from(seqs.clone()).len();
                progress.rewound.remove(seqs.clone());
                progress.passed.insert(seqs);
            }
            let freed = super::progress::share(bytes, needed, seqs.len());
            progress.bytes = progress.bytes.saturating_sub(freed);
            self.renew(DEFAULT_READER);
        }
        needed
    }

    /// Counts new events, which the caller must offer to each backlog or add to its unloaded ones.
    pub fn note_put(&mut self, put: Capacity) {
        self.end = self.end + put.events;
        self.positions.add_bytes(put.bytes);
        for backlog in self.backlogs.values_mut() {
            backlog.counted_events += put.events;
        }
        self.room.settle(put);
        self.recount();
    }

    /// Takes new `events` away from the readers that are left out, none of which may have them in its queue.
    pub fn withhold(&mut self, events: &Addressed) {
        self.positions.withhold(events);
        for (name, backlog) in &mut self.backlogs {
            if self.positions.is_left_out(name, &events.reader) {
                backlog.unloaded.remove(events.seqs.clone());
                backlog.counted_events -= events.seqs.end - events.seqs.start;
            }
        }
        self.recount();
    }

    /// Notes that a reader has delivered `runs`. Their room is free once all have.
    pub fn acknowledge(&mut self, name: &str, runs: &[Run]) -> Delivered {
        let (Some(backlog), Some(progress), false) = (
            self.backlogs.get_mut(name),
            self.positions.readers.get_mut(name),
            runs.is_empty(),
        ) else {
            return Delivered::default();
        };
        let mut freed = backlog.queue.acknowledge(runs);
        let events = freed.events;
        for run in runs {
            for seqs in progress.rewound.within(run.seqs()) {
                freed -= fail_point!(
                    "engine/rewound-events-free-no-room",
                    run.slice(seqs).room(),
                    Capacity::default()
                );
            }
            progress.rewound.remove(run.seqs());
            progress.passed.insert(run.seqs());
        }
        backlog.has_rewound = !progress.rewound.is_empty();
        backlog.counted_events = backlog.counted_events.saturating_sub(freed.events);
        progress.bytes = progress.bytes.saturating_sub(freed.bytes);
        self.recount();
        let mut needed = SeqSet::default();
        for (_, other) in (self.positions.readers.iter()).filter(|(other, _)| *other != name) {
            for run in runs {
                needed.extend(other.passed.missing_from(run.seqs()).iter());
            }
        }
        Delivered {
            events,
            by_all: events - needed.len(),
        }
    }

    /// Gives up events that cannot be read, and says how many were not known to be lost. A reader
    /// that has them in memory still delivers them.
    pub fn write_off(&mut self, seqs: Range<Seq>) -> u64 {
        let mut new = 0;
        for (name, backlog) in &mut self.backlogs {
            for seqs in Vec::from_iter(backlog.unloaded.within(seqs.clone())) {
                backlog.unloaded.remove(seqs.clone());
                new += self.positions.write_off(name, seqs);
            }
            let progress = self.positions.readers.get(name);
            backlog.counted_events = progress.map_or(0, |it| it.counted_events(self.end));
        }
        self.recount();
        new
    }

    /// Ends a reader's open takes.
    fn renew(&mut self, name: &str) {
        self.backlogs.remove(name);
        if name == DEFAULT_READER {
            self.last_serial += 1;
            self.default_serial = self.last_serial;
        }
        self.match_positions();
    }

    /// Gives each reader a backlog, and drops the others.
    fn match_positions(&mut self) {
        let readers = &self.positions.readers;
        self.backlogs.retain(|name, _| readers.contains_key(name));
        for (name, progress) in readers {
            if !self.backlogs.contains_key(name) {
                self.last_serial += 1;
                let backlog = Backlog {
                    queue: Queue::default(),
                    unloaded: progress.queued(self.end),
                    extra: T::default(),
                    serial: match name.as_str() {
                        DEFAULT_READER => self.default_serial,
                        _ => self.last_serial,
                    },
                    has_rewound: !progress.rewound.is_empty(),
                    generation: progress.generation,
                    counted_events: progress.counted_events(self.end),
                };
                self.backlogs.insert(name.clone(), backlog);
            }
        }
        self.recount();
    }

    /// The largest backlog decides how full the channel is.
    fn recount(&mut self) {
        let mut largest = Capacity::default();
        for (backlog, progress) in (self.backlogs.values()).zip(self.positions.readers.values_mut())
        {
            if backlog.counted_events == 0 {
                // The size of events that were lost or skipped is unknown, so here the count heals.
                progress.bytes = 0;
            }
            largest.events = largest.events.max(backlog.counted_events);
            largest.bytes = largest.bytes.max(progress.bytes);
        }
        self.room.set_backlog(largest);
    }
}
