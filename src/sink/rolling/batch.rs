//! The bytes of one write.

use super::output::Output;
use crate::channel::Events;
use crate::codec::serializer::Serializer;
use crate::disk::AlignedBuffer;
use crate::sink::dead_letters::DeadLetter;

/// How many events of a take belong in the same file as those before them.
pub(super) enum Fit {
    All,
    Only(usize),
}

pub(super) struct Batch {
    serializer: Serializer,
    max_file_bytes: u64,
    /// Where in the file the bytes will go.
    offset: u64,
    buffer: AlignedBuffer,
    records: usize,
    dead_letters: Vec<DeadLetter>,
}

impl Batch {
    pub fn new(serializer: Serializer, max_file_bytes: Option<u64>) -> Self {
        Self {
            serializer,
            max_file_bytes: max_file_bytes.unwrap_or(u64::MAX),
            offset: 0,
            buffer: AlignedBuffer::default(),
            records: 0,
            dead_letters: Vec::new(),
        }
    }

    /// Empties the batch for a write to `output`, or to a new file.
    pub fn begin(&mut self, output: Option<&Output>) {
        self.offset = output.map_or(0, Output::len);
        self.buffer.reset(self.offset);
        self.records = 0;
        self.dead_letters.clear();
    }

    /// Adds all the events, or none of them.
    pub fn add(&mut self, events: &Events) -> Fit {
        let before = (self.buffer.len(), self.records, self.dead_letters.len());
        for (index, event) in events.iter().enumerate() {
            let is_first = self.offset == 0 && self.records == 0;
            if let Err(reason) = self.serializer.write(event, self.buffer.tail()) {
                self.dead_letters.push(DeadLetter::new(event, reason));
                continue;
            }
            self.records += 1;
            if !is_first && self.offset + self.buffer.len() as u64 > self.max_file_bytes {
                self.buffer.resize(before.0);
                self.records = before.1;
                self.dead_letters.truncate(before.2);
                return Fit::Only(index);
            }
        }
        Fit::All
    }

    pub fn has_bytes(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub fn bytes(&mut self) -> &[u8] {
        self.buffer.aligned_for(self.offset)
    }

    pub fn records(&self) -> usize {
        self.records
    }

    pub fn take_dead_letters(&mut self) -> Vec<DeadLetter> {
        std::mem::take(&mut self.dead_letters)
    }

    pub fn serializer(&mut self) -> &mut Serializer {
        &mut self.serializer
    }

    /// Gives back the buffers' memory.
    pub fn release(&mut self) {
        self.buffer = AlignedBuffer::default();
    }
}
