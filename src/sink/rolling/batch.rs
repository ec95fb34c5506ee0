//! The bytes of one write.

use std::sync::Arc;

use super::output::Output;
use crate::channel::{Events, Result};
use crate::codec::serializer::{Container, Framing, Serializer};
use crate::disk::AlignedBuffer;
use crate::route::SideChannel;
use crate::sink::dead_letters::{self, DeadLetter};

/// How many events of a take can join those before them in a write.
pub(super) enum Fit {
    All,
    Only(usize),
}

/// A place among the records.
#[derive(Clone, Copy, Default)]
struct Mark {
    records: usize,
    bytes: usize,
}

pub(super) struct Batch {
    serializer: Serializer,
    max_file_bytes: u64,
    /// Where in the file the bytes will go.
    offset: u64,
    /// That of the file's records, unless they are plain.
    container: Option<Arc<Container>>,
    records: AlignedBuffer,
    count: usize,
    /// Where the container's blocks end, except the last.
    block_ends: Vec<Mark>,
    framed: AlignedBuffer,
    dead_letters: Vec<DeadLetter>,
}

impl Batch {
    pub fn new(serializer: Serializer, max_file_bytes: Option<u64>) -> Self {
        Self {
            serializer,
            max_file_bytes: max_file_bytes.unwrap_or(u64::MAX),
            offset: 0,
            container: None,
            records: AlignedBuffer::default(),
            count: 0,
            block_ends: Vec::new(),
            framed: AlignedBuffer::default(),
            dead_letters: Vec::new(),
        }
    }

    /// Empties the batch for a write to the file of the last one, or to a new file.
    pub fn begin(&mut self, output: Option<&Output>) {
        self.offset = output.map_or(0, Output::len);
        self.records.reset(self.offset);
        self.count = 0;
        self.block_ends.clear();
        self.dead_letters.clear();
    }

    /// Adds all the events, or none of them.
    pub fn add(&mut self, events: &Events, dead_letters: &SideChannel) -> Result<Fit> {
        let before = (self.mark(), self.dead_letters.len());
        for (index, event) in events.iter().enumerate() {
            let previous = self.mark();
            let container = match self.serializer.write(event, self.records.tail()) {
                Ok(container) => container,
                Err(reason) => {
                    if self.dead_letters.len() >= dead_letters::limit(dead_letters)? {
                        return Ok(self.undo(before, index));
                    }
                    self.dead_letters.push(DeadLetter::new(event, reason));
                    continue;
                }
            };
            let is_first = self.offset == 0 && self.count == 0;
            if is_first {
                self.container = container.cloned();
            }
            let is_alike = container == self.container.as_ref();
            self.count += 1;
            let file_bytes = self.offset + self.place_after(previous) as u64;
            if !is_first && (!is_alike || file_bytes > self.max_file_bytes) {
                return Ok(self.undo(before, index));
            }
        }
        Ok(Fit::All)
    }

    fn undo(&mut self, (mark, letters): (Mark, usize), fitting_events: usize) -> Fit {
        self.records.resize(mark.bytes);
        self.count = mark.records;
        self.block_ends.retain(|end| end.records < mark.records);
        self.dead_letters.truncate(letters);
        Fit::Only(fitting_events)
    }

    /// Finds a block for the record after `previous`, and says how large that makes the write.
    #[inline]
    fn place_after(&mut self, previous: Mark) -> usize {
        let Some(container) = &self.container else {
            return self.records.len();
        };
        let block_start = self.block_ends.last().map_or(0, |end| end.bytes);
        if previous.bytes - block_start >= container.block_bytes() {
            self.block_ends.push(previous);
        }
        let header = if self.offset == 0 {
            container.header_bytes()
        } else {
            0
        };
        header + self.records.len() + (self.block_ends.len() + 1) * Container::BLOCK_OVERHEAD_BYTES
    }

    fn mark(&self) -> Mark {
        Mark {
            records: self.count,
            bytes: self.records.len(),
        }
    }

    /// The number of events that have a record.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether there is anything to write. Empty records do not call for a plain file.
    pub fn has_bytes(&self) -> bool {
        !self.records.is_empty() || self.count > 0 && self.container.is_some()
    }

    pub fn container(&self) -> Option<&Container> {
        self.container.as_deref()
    }

    /// What to write to a file with this framing.
    pub fn bytes(&mut self, framing: Option<&Framing>) -> anyhow::Result<&[u8]> {
        let (Some(container), Some(framing)) = (&self.container, framing) else {
            return Ok(self.records.aligned_for(self.offset));
        };
        self.framed.reset(self.offset);
        if self.offset == 0 {
            container.write_header(framing, self.framed.tail());
        }
        let mut start = Mark::default();
        for end in self.block_ends.iter().copied().chain([self.mark()]) {
            let records = &self.records.bytes()[start.bytes..end.bytes];
            framing.write_block(records, end.records - start.records, self.framed.tail())?;
            start = end;
        }
        Ok(self.framed.aligned_for(self.offset))
    }

    pub fn take_dead_letters(&mut self) -> Vec<DeadLetter> {
        std::mem::take(&mut self.dead_letters)
    }

    pub fn serializer(&mut self) -> &mut Serializer {
        &mut self.serializer
    }

    /// Gives back the buffers' memory.
    pub fn release(&mut self) {
        (self.records, self.framed, self.block_ends) = Default::default();
    }
}
