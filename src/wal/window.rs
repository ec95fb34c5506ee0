//! A bounded view of a segment file that slides along it, and reads around bad blocks.

use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::Offset;
use crate::disk::{self, AlignedBuffer, BLOCK_BYTES, Context, Disk, File, Mapping, Open};

/// Reads start small, so that a glance at a header is cheap, and double up to the window's size.
const FIRST_READ_BYTES: usize = 64 * 1024;
const READ_WINDOW_BYTES: usize = 2 << 20;
/// The kernel reads ahead of it, so it need only be small enough to stay in the processor's cache.
const STREAM_WINDOW_BYTES: usize = 256 << 10;

/// How a segment is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadMode {
    /// Once through, with the kernel reading ahead. A very large frame is mapped, so this is only for
    /// sealed segments of a locked channel.
    Streamed,
    /// Past the page cache, which is safe while the file changes.
    Copied,
}

pub(super) struct Window {
    file: Box<dyn File>,
    pub path: PathBuf,
    mode: ReadMode,
    /// Nothing from here on is read.
    pub limit: Offset,
    start: Offset,
    len: usize,
    mapping: Option<Mapping>,
    copy: AlignedBuffer,
    next_read_bytes: usize,
}

impl Window {
    pub fn open(disk: &dyn Disk, path: &Path, mode: ReadMode) -> Result<Self, disk::Error> {
        let how = match mode {
            ReadMode::Streamed => Open::Read,
            ReadMode::Copied => Open::ReadUncached,
        };
        let file = disk.open(path, how).doing("open", path)?;
        Ok(Self {
            limit: Offset(file.metadata().doing("examine", path)?.len),
            file,
            path: path.to_owned(),
            mode,
            start: Offset(0),
            len: 0,
            mapping: None,
            copy: AlignedBuffer::default(),
            next_read_bytes: FIRST_READ_BYTES,
        })
    }

    /// Moves the limit, to no further than the file's present end.
    pub fn set_limit(&mut self, limit: Offset) -> Result<(), disk::Error> {
        if limit > self.limit {
            self.limit = Offset(self.file.metadata().doing("examine", &self.path)?.len);
        }
        self.limit = self.limit.min(limit);
        self.len = self.len.min((self.limit - self.start) as usize);
        Ok(())
    }

    /// Makes the next call read the file again.
    pub fn forget(&mut self) {
        self.len = 0;
        self.expect_jump();
    }

    pub fn sync(&mut self) -> Result<(), disk::Error> {
        use io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
        match self.file.sync() {
            // Nothing is waiting to be written on a file system that cannot be written to.
            Err(error) if matches!(error.kind(), InvalidInput | ReadOnlyFilesystem) => Ok(()),
            result => result.doing("sync", &self.path),
        }
    }

    /// Makes the next read a small one, since it will not follow on from the last.
    pub fn expect_jump(&mut self) {
        self.next_read_bytes = FIRST_READ_BYTES;
    }

    /// The bytes from `offset` on: at least `len` of them, unless the file ends first.
    /// Unreadable blocks appear as zeros, which no frame is made of.
    pub fn from(&mut self, offset: Offset, len: usize) -> Result<&[u8], disk::Error> {
        if offset >= self.limit {
            return Ok(&[]);
        }
        let end = self.limit.min(offset + len as u64);
        if offset < self.start || end > self.start + self.len as u64 {
            self.load(offset, end)
                .doing_at("read", &self.path, offset.0)?;
        }
        let bytes = self
            .mapping
            .as_ref()
            .map_or(self.copy.bytes(), |mapping| mapping);
        Ok(bytes
            .get((offset - self.start) as usize..self.len)
            .unwrap_or_default())
    }

    fn load(&mut self, from: Offset, to: Offset) -> io::Result<()> {
        (self.len, self.mapping) = (0, None);
        self.start = Offset(from.0 - from.0 % BLOCK_BYTES as u64);
        let (needed, available) = (
            (to - self.start) as usize,
            (self.limit - self.start) as usize,
        );
        if self.mode == ReadMode::Streamed {
            self.file.advise_passing(self.start.0);
            self.next_read_bytes = self.next_read_bytes.min(STREAM_WINDOW_BYTES);
            // If mapping fails, reading finds out which blocks are bad.
            if needed > READ_WINDOW_BYTES
                && let Ok(mapping) = self.file.map(self.start.0, needed)
            {
                self.len = mapping.len();
                self.mapping = Some(mapping);
                return Ok(());
            }
        }
        let len = needed.max(self.next_read_bytes).min(available);
        self.next_read_bytes = READ_WINDOW_BYTES.min(self.next_read_bytes * 4);
        if len > STREAM_WINDOW_BYTES && available > READ_WINDOW_BYTES {
            self.copy.use_huge_pages(len);
        }
        self.copy.resize(len.next_multiple_of(BLOCK_BYTES));
        self.copy
            .shrink_to(len.max(READ_WINDOW_BYTES) + 2 * BLOCK_BYTES);
        let buffer = self.copy.aligned_for(0);
        let read = match self.file.read_at(buffer, self.start.0) {
            Err(error) if disk::is_bad_block(&error) => {
                salvage(&mut *self.file, buffer, self.start, self.limit)?
            }
            result => result?,
        };
        self.len = len.min(read);
        Ok(())
    }
}

/// Reads block by block, with zeros for the blocks that cannot be read.
fn salvage(
    file: &mut dyn File,
    buffer: &mut [u8],
    start: Offset,
    limit: Offset,
) -> io::Result<usize> {
    let mut read_block = |block: &mut [u8], offset: u64| {
        let read = disk::unless_bad(|| file.read_at(block, offset))?;
        block[read.unwrap_or(0)..].fill(0);
        io::Result::Ok(read.is_some())
    };
    let mut is_any_readable = false;
    for (index, block) in buffer.chunks_mut(BLOCK_BYTES).enumerate() {
        is_any_readable |= read_block(block, start.0 + (index * BLOCK_BYTES) as u64)?;
    }
    // A file of which nothing can be read points to an outage, and its events may be intact.
    // One block is too little to tell, and is bad.
    let last_byte = limit - Offset(1);
    if is_any_readable
        || last_byte < BLOCK_BYTES as u64
        || read_block(&mut [0], 0)?
        || read_block(&mut [0], last_byte)?
    {
        return Ok(buffer.len());
    }
    Err(Errno::IO.into())
}
