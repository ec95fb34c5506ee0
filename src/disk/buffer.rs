use std::ops::Range;

use super::BLOCK_BYTES;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A growable buffer whose bytes can be written without passing through the page cache.
#[derive(Debug, Default)]
pub struct AlignedBuffer {
    /// Padding, then the content.
    storage: Vec<u8>,
    start: usize,
    /// The part of `storage` that was given huge pages. The padding reaches at least to its start.
    huge: Range<usize>,
}

impl AlignedBuffer {
    /// Empties the buffer for content that will be written at `file_offset`.
    pub fn reset(&mut self, file_offset: u64) {
        self.storage.truncate(self.huge.start);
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

    /// Moves to huge pages that hold `bytes`, unless it is in such already. Moving empties it.
    ///
    /// A device is handed each stretch of physical memory separately. On a virtual disk, that
    /// can make a transfer from ordinary pages take several times as long.
    pub fn use_huge_pages(&mut self, bytes: usize) {
        if self.huge_bytes() >= Some(bytes) {
            return;
        }
        let len = bytes.next_multiple_of(HUGE_PAGE_BYTES);
        self.storage = vec![0; len + HUGE_PAGE_BYTES];
        self.start = self.storage.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        self.huge = self.start..self.start + len;
        let pages = self.storage[self.huge.clone()].as_mut_ptr().cast();
        // The second drops any ordinary pages that the allocator had there. Both are only advice.
        for advice in [libc::MADV_HUGEPAGE, libc::MADV_DONTNEED] {
            // SAFETY: these are whole pages of the vector. They hold zeros, before and after.
            #[allow(unsafe_code)]
            unsafe {
                libc::madvise(pages, len, advice)
            };
        }
        self.storage.truncate(self.start);
    }

    /// `None` if it has no huge pages, or has outgrown them.
    fn huge_bytes(&self) -> Option<usize> {
        let bytes = self.huge.len();
        (bytes > 0 && self.storage.capacity() == bytes + HUGE_PAGE_BYTES).then_some(bytes)
    }

    /// Gives back memory beyond `limit_bytes`, or beyond the huge page in which they end.
    pub fn shrink_to(&mut self, limit_bytes: usize) {
        let fits = |bytes| bytes - HUGE_PAGE_BYTES < limit_bytes;
        if !self.huge_bytes().is_some_and(fits) {
            let padding = std::mem::take(&mut self.huge).start;
            if padding > 0 {
                self.storage.drain(..padding);
                self.start -= padding;
            }
            self.storage.shrink_to(limit_bytes);
        }
    }

    /// The content, lying in memory as it will lie in the file's blocks from `file_offset`.
    /// It is moved only if the buffer grew, or was reset for another offset.
    pub fn aligned_for(&mut self, file_offset: u64) -> &mut [u8] {
        let len = self.len();
        if self.padding_for(file_offset) != self.start {
            self.storage.resize(self.huge.start + len + BLOCK_BYTES, 0);
            let start = self.padding_for(file_offset);
            self.storage
                .copy_within(self.start..self.start + len, start);
            self.storage.truncate(start + len);
            self.start = start;
        }
        self.bytes_mut()
    }

    fn padding_for(&self, file_offset: u64) -> usize {
        let address = self.storage.as_ptr().addr() + self.huge.start;
        self.huge.start + (file_offset as usize).wrapping_sub(address) % BLOCK_BYTES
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

    #[test]
    fn content_survives_outgrowing_huge_pages_and_giving_them_back() {
        let content: Vec<u8> = (0..251).collect();
        for (repeats, limit) in [(10, 0), (10, 1 << 20), (20_000, 0), (20_000, 6 << 20)] {
            let (mut buffer, content) = (AlignedBuffer::default(), content.repeat(repeats));
            buffer.use_huge_pages(1 << 20);
            buffer.reset(0);
            assert_eq!(buffer.bytes().as_ptr().addr() % HUGE_PAGE_BYTES, 0);
            buffer.tail().extend_from_slice(&content);
            assert!(buffer.aligned_for(7) == content);
            buffer.shrink_to(limit);
            let is_kept = limit == 1 << 20;
            assert_eq!(buffer.huge_bytes().is_some(), is_kept);
            assert!(is_kept || buffer.storage.capacity() <= limit.max(content.len() + BLOCK_BYTES));
            let bytes = buffer.aligned_for(0);
            assert!(bytes == content && bytes.as_ptr().addr().is_multiple_of(BLOCK_BYTES));
        }
    }
}
