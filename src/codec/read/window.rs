use std::io;

use super::{Ending, Input};

/// Large enough to make system calls cheap, and small enough to stay in the CPU's cache.
const READ_BYTES: usize = 128 << 10;

/// Memory that one huge event needed is given back down to this.
const KEPT_BYTES: usize = 8 << 20;

/// The stretch of an input that is in memory.
#[derive(Default)]
pub(crate) struct Window {
    storage: Vec<u8>,
    len: usize,
    start: u64,
    /// How many times as much as usual a read brings, if that is more than once.
    pub scale: usize,
}

impl Window {
    /// Empties it, for input from `start`.
    pub fn reset(&mut self, start: u64) {
        self.len = 0;
        self.start = start;
        if self.storage.len() > KEPT_BYTES {
            self.storage = Vec::new();
        }
    }

    pub fn end(&self) -> u64 {
        self.start + self.len as u64
    }

    pub fn input(&self, ending: Ending) -> Input<'_> {
        Input {
            bytes: &self.storage[..self.len],
            start: self.start,
            ending,
        }
    }

    /// Up to `len` bytes that end at `offset`.
    pub fn before(&self, offset: u64, len: usize) -> &[u8] {
        let end = (offset.saturating_sub(self.start) as usize).min(self.len);
        &self.storage[end.saturating_sub(len)..end]
    }

    /// Lets go of the bytes before `offset`.
    pub fn discard_before(&mut self, offset: u64) {
        let count = (offset.saturating_sub(self.start) as usize).min(self.len);
        if count > 0 {
            self.storage.copy_within(count..self.len, 0);
            self.len -= count;
            self.start += count as u64;
        }
    }

    /// Lets go of the bytes from `offset` on.
    pub fn discard_from(&mut self, offset: u64) {
        self.len = (offset.saturating_sub(self.start) as usize).min(self.len);
    }

    /// How much to read next. It grows with an unfinished event, which is searched after each read.
    pub fn next_read_bytes(&self) -> usize {
        (READ_BYTES * self.scale.max(1)).max(self.len)
    }

    /// Appends what `read` puts into a buffer of `room` bytes, and says how much that was.
    pub fn append(
        &mut self,
        room: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let end = self.len + room;
        if self.storage.len() < end {
            self.storage.resize(end, 0);
        }
        let count = read(&mut self.storage[self.len..end])?;
        self.len += count;
        Ok(count)
    }
}
