use std::iter::FlatMap;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, slice};

use super::queue::Capacity;
use crate::event::{EventBatch, EventRef, Iter};
use crate::wal::{LogId, Seq, Timestamp};

/// Consecutive events of a channel, sharing the batch they were put or read in.
#[derive(Clone)]
pub(crate) struct Run {
    pub first: Seq,
    pub put_at: Timestamp,
    pub written_by: Option<LogId>,
    batch: Arc<EventBatch>,
    indexes: Range<usize>,
    /// The sum of their sizes, added up while the batch was still in the processor's cache.
    bytes: u64,
}

impl Run {
    pub fn new(
        first: Seq,
        put_at: Timestamp,
        written_by: Option<LogId>,
        batch: Arc<EventBatch>,
    ) -> Self {
        Self {
            first,
            put_at,
            written_by,
            indexes: 0..batch.len(),
            bytes: batch.size() as u64,
            batch,
        }
    }

    pub fn seqs(&self) -> Range<Seq> {
        self.first..self.first + self.indexes.len() as u64
    }

    /// The part with these sequence numbers, which must lie within the run.
    pub fn slice(&self, seqs: Range<Seq>) -> Self {
        let index = |seq: Seq| self.indexes.start + (seq - self.first) as usize;
        let indexes = index(seqs.start)..index(seqs.end);
        Self {
            first: seqs.start,
            bytes: self.batch.sizes(indexes.clone()).sum::<usize>() as u64,
            indexes,
            ..self.clone()
        }
    }

    /// Cuts it to as many events as `wanted` has room for, and returns the rest. The last event
    /// may overrun it in bytes.
    pub fn cut_to(&mut self, wanted: Capacity) -> Option<Self> {
        let whole = self.room();
        if whole.events <= wanted.events && whole.bytes <= wanted.bytes {
            return None;
        }
        let mut kept = Capacity::default();
        for size in self.batch.sizes(self.indexes.clone()) {
            let bytes = size as u64;
            kept += Capacity { events: 1, bytes };
            if kept.events >= wanted.events || kept.bytes >= wanted.bytes {
                break;
            }
        }
        let cut = self.indexes.start + kept.events as usize;
        let rest = (kept.events < whole.events).then(|| Self {
            first: self.first + kept.events,
            indexes: cut..self.indexes.end,
            bytes: whole.bytes - kept.bytes,
            ..self.clone()
        });
        (self.indexes.end, self.bytes) = (cut, kept.bytes);
        rest
    }

    pub fn room(&self) -> Capacity {
        Capacity {
            events: self.indexes.len() as u64,
            bytes: self.bytes,
        }
    }

    /// A batch's memory is charged to the run that holds its last event.
    pub fn memory_bytes(&self) -> usize {
        if self.indexes.end == self.batch.len() {
            self.batch.memory_bytes()
        } else {
            0
        }
    }

    /// Gives it a copy of its events, and so lets go of the others in its batch.
    pub fn detach(&mut self) {
        if self.indexes.len() < self.batch.len() {
            self.batch = Arc::new(self.iter().collect());
            self.indexes = 0..self.batch.len();
        }
    }

    pub(super) fn iter(&self) -> Iter<'_> {
        self.batch.iter_range(self.indexes.clone())
    }
}

/// Events from a channel, oldest first. Cloning copies no event.
#[derive(Clone, Default)]
pub struct Events {
    pub(crate) runs: Vec<Run>,
}

impl Events {
    /// The events.
    pub fn iter(&self) -> impl Iterator<Item = EventRef<'_>> {
        self.runs.iter().flat_map(Run::iter)
    }

    /// The events with their sequence numbers.
    pub fn numbered(&self) -> impl Iterator<Item = (Seq, EventRef<'_>)> {
        self.runs.iter().flat_map(|run| {
            let events = run.iter().enumerate();
            events.map(|(index, event)| (run.first + index as u64, event))
        })
    }

    /// The events' sequence numbers, in order, with the opening of the channel that they were put
    /// in, unless damage has erased that.
    ///
    /// An opening and a number together name one event for good. A number alone does not: a copy
    /// of a channel, or one restored from a backup, gives it to another event. The
    /// opening is mixed with the reader's [generation](super::Stats::generation), so it differs
    /// between readers, and after a reader has gone back.
    pub fn spans(&self) -> impl Iterator<Item = (Option<LogId>, Range<Seq>)> {
        self.runs.iter().map(|run| (run.written_by, run.seqs()))
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.indexes.len()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The sum of the events' [sizes](EventRef::size).
    pub fn size(&self) -> usize {
        self.runs.iter().map(|run| run.bytes as usize).sum()
    }
}

/// An iterator over [`Events`].
pub struct EventsIter<'a>(FlatMap<slice::Iter<'a, Run>, Iter<'a>, fn(&'a Run) -> Iter<'a>>);

impl<'a> Iterator for EventsIter<'a> {
    type Item = EventRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<EventRef<'a>> {
        self.0.next()
    }
}

impl<'a> IntoIterator for &'a Events {
    type Item = EventRef<'a>;
    type IntoIter = EventsIter<'a>;

    fn into_iter(self) -> EventsIter<'a> {
        EventsIter(self.runs.iter().flat_map(Run::iter))
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.numbered()).finish()
    }
}
