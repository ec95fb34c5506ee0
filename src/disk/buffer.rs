use super::BLOCK_BYTES;

/// A growable buffer whose bytes can be written without passing through the page cache.
#[derive(Debug, Default)]
pub struct AlignedBuffer {
    /// Padding, then the content.
    storage: Vec<u8>,
    start: usize,
}

impl AlignedBuffer {
    /// Empties the buffer for content that will be written at `file_offset`.
    pub fn reset(&mut self, file_offset: u64) {
        self.storage.clear();
        self.storage.reserve(BLOCK_BYTES);
        self.start = self.padding_for(file_offset);
        self.storage.resize(self.start, 0);
    }

    /// The vector to append to. It begins with padding, so leave what it holds alone.
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.storage
    }

    /// The content.
    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.start..]
    }

    /// The content, to change in place.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }

    /// The content's length.
    pub fn len(&self) -> usize {
        self.storage.len() - self.start
    }

    /// Whether there is no content.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Cuts the content, or extends it with zeros.
    pub fn resize(&mut self, len: usize) {
        self.storage.resize(self.start + len, 0);
    }

    /// Once the buffer is busy, grows it to its usual `full_bytes` in one step. Doubling would copy
    /// it several times, and end with twice the memory.
    pub fn expect(&mut self, full_bytes: usize) {
        const BUSY_BYTES: usize = 128 << 10;
        if self.len() >= BUSY_BYTES && self.storage.capacity() < full_bytes {
            self.storage
                .reserve_exact(full_bytes + BUSY_BYTES - self.storage.len());
        }
    }

    /// Gives back memory beyond `limit_bytes`.
    pub fn shrink_to(&mut self, limit_bytes: usize) {
        self.storage.shrink_to(limit_bytes);
    }

    /// The content, lying in memory as it will lie in the file's blocks from `file_offset`.
    /// It is moved only if the buffer grew, or was reset for another offset.
    pub fn aligned_for(&mut self, file_offset: u64) -> &mut [u8] {
        let len = self.len();
        if self.padding_for(file_offset) != self.start {
            self.storage.resize(len + BLOCK_BYTES, 0);
            let start = self.padding_for(file_offset);
            self.storage
                .copy_within(self.start..self.start + len, start);
            self.storage.truncate(start + len);
            self.start = start;
        }
        self.bytes_mut()
    }

    fn padding_for(&self, file_offset: u64) -> usize {
        (file_offset as usize).wrapping_sub(self.storage.as_ptr().addr()) % BLOCK_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_survives_growth_and_realignment() {
        let mut buffer = AlignedBuffer::default();
        let content: Vec<u8> = (0..300_000u32).map(|n| n as u8).collect();
        buffer.reset(100);
        buffer.tail().extend_from_slice(&content);
        for offset in [100, 0, 4095, 8193] {
            let bytes = buffer.aligned_for(offset);
            assert_eq!(
                bytes.as_ptr().addr() % BLOCK_BYTES,
                offset as usize % BLOCK_BYTES
            );
            assert_eq!(bytes, content);
        }
    }
}
