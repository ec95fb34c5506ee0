//! The ranges of the batches that may have been sent, in a cursor, so that retries are the same.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use super::batch::{partition, seqs};
use super::position::{read_seqs, write_seqs};
use crate::channel::{Channel, Events, Result, Seq, SeqSet, Ticket};
use crate::ingest::cursor_names;

const VERSION: u8 = 1;

pub(super) struct Journal {
    cursor: String,
    writing: Option<Ticket>,
}

/// The batches of an earlier attempt: where each range starts, where it ends, and whose it is.
#[derive(Default)]
pub(super) struct Recorded {
    ranges: BTreeMap<Seq, (Seq, usize)>,
    batches: usize,
}

impl Journal {
    pub fn new(key: &str) -> Self {
        Self {
            cursor: cursor_names::of_batches(key),
            writing: None,
        }
    }

    /// A record that cannot be read counts as none, so its events are at worst repeated.
    pub fn read(&mut self, channel: &Channel) -> Result<Recorded> {
        self.writing = None;
        let value = channel.cursor(&self.cursor)?.unwrap_or_default();
        let (mut recorded, mut rest) = (Recorded::default(), value.strip_prefix(&[VERSION]));
        while let Some(batch) = rest.as_mut().and_then(read_seqs) {
            let entry = |range: std::ops::Range<Seq>| (range.start, (range.end, recorded.batches));
            recorded.ranges.extend(batch.iter().map(entry));
            recorded.batches += 1;
        }
        Ok(recorded)
    }

    /// Replaces the record. The channel logs it after the commits of the batches that it leaves out.
    pub fn write<'a>(
        &mut self,
        channel: &Channel,
        batches: impl Iterator<Item = &'a Events>,
    ) -> Result<()> {
        let mut value = vec![VERSION];
        batches.for_each(|events| write_seqs(&mut value, &SeqSet::from_iter(seqs(events))));
        let mut take = channel.take()?;
        take.set_cursor(&self.cursor, value)?;
        self.writing = Some(take.submit()?);
        Ok(())
    }

    pub fn is_durable(&mut self, waker: &Waker) -> Result<bool> {
        if let Some(Poll::Ready(result)) = self.writing.as_ref().map(|it| it.poll_done(waker)) {
            self.writing = None;
            result?;
        }
        Ok(self.writing.is_none() || fail_point!("driver/record-before-sending"))
    }
}

impl Recorded {
    /// The number after their last event.
    pub fn end(&self) -> Seq {
        (self.ranges.last_key_value()).map_or(Seq(0), |(_, (end, _))| *end)
    }

    /// The recorded batches among `events`, and the others in batches within these limits.
    pub fn batches(&self, events: &Events, (most, most_bytes): (usize, usize)) -> Vec<Events> {
        let batch_of = |_, seq| match self.ranges.range(..=seq).next_back() {
            Some((_, &(end, batch))) if seq < end => batch,
            _ => self.batches,
        };
        let mut batches = partition(events, self.batches + 1, batch_of);
        let others = batches.pop().unwrap_or_default();
        let (mut last, mut count, mut bytes) = (0, 0, 0);
        let groups = Vec::from_iter(others.iter().map(|event| {
            (count, bytes) = (count + 1, bytes + event.size());
            if count > most || bytes > most_bytes {
                (last, count, bytes) = (last + 1, 1, event.size());
            }
            last
        }));
        batches.extend(partition(&others, last + 1, |index, _| groups[index]));
        batches
    }
}
