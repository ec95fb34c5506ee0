//! What one step adds to its files.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::format::Layout;
use super::pool::Pool;
use crate::channel::Events;
use crate::codec::hadoop::Compressor;
use crate::codec::serializer::Container;
use crate::deliver::dead_letters::DeadLetter;
use crate::disk::AlignedBuffer;

/// With less to compress than this, another thread is not worth waking.
const THREAD_BYTES: usize = 64 << 10;

/// A place among the records.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position {
    records: usize,
    bytes: usize,
}

/// The records gathered for a file.
#[derive(Default)]
pub(crate) struct Records {
    pub buffer: AlignedBuffer,
    pub count: usize,
    /// Where the blocks end, except the last.
    block_ends: Vec<Position>,
}

impl Records {
    #[inline]
    pub fn position(&self) -> Position {
        Position {
            records: self.count,
            bytes: self.buffer.len(),
        }
    }

    /// Counts the record that was appended after `previous`, and finds a block for it. Says about
    /// how large that makes the write, if nothing is compressed.
    #[inline]
    pub fn place_after(&mut self, previous: Position, layout: &Layout) -> usize {
        self.count += 1;
        let Some(block_bytes) = layout.block_bytes else {
            return self.buffer.len();
        };
        let block_start = self.block_ends.last().map_or(0, |end| end.bytes);
        if previous.bytes - block_start >= block_bytes {
            self.block_ends.push(previous);
        }
        self.buffer.len() + (self.block_ends.len() + 1) * Container::BLOCK_OVERHEAD_BYTES
    }

    pub fn undo(&mut self, position: Position) {
        self.buffer.resize(position.bytes);
        self.count = position.records;
        self.block_ends.retain(|end| end.records < position.records);
    }

    /// Each block's records, and their number.
    fn blocks(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let ends = self.block_ends.iter().copied().chain([self.position()]);
        let starts = [Position::default()].into_iter().chain(ends.clone());
        let block = |(start, end): (Position, Position)| {
            let bytes = &self.buffer.bytes()[start.bytes..end.bytes];
            (bytes, end.records - start.records)
        };
        starts.zip(ends).map(block).filter(|(_, count)| *count > 0)
    }
}

/// What one step adds to one file.
pub(crate) struct Chunk {
    /// The file's [id](super::FileCursor::id).
    pub file: u64,
    /// What the file's name is made from.
    pub bucket: Arc<str>,
    pub layout: Arc<Layout>,
    /// Once [encoded](WriteBatch::encode), the bytes to write.
    pub records: Records,
    /// About where in the file they will go.
    pub offset: u64,
    pub has_header: bool,
    pub ends_file: bool,
    /// How many bytes were claimed for it.
    pub claimed_bytes: u64,
    /// The file's length once it is written, or 0 if there is no file.
    pub file_len: u64,
    /// Why the store will not have the file.
    pub refusal: Option<String>,
}

impl Chunk {
    /// Empty records need no plain file.
    pub fn needs_file(&self) -> bool {
        self.records.count > 0 && !self.records.buffer.is_empty()
    }

    /// Makes an encoded chunk fit to start a file.
    pub fn add_header(&mut self) -> anyhow::Result<()> {
        if !self.has_header && self.layout.block_bytes.is_some() {
            let mut buffer = AlignedBuffer::default();
            self.layout
                .write_header(&mut Compressor::default(), buffer.tail())?;
            buffer.tail().extend_from_slice(self.records.buffer.bytes());
            self.records.buffer = buffer;
        }
        Ok(())
    }
}

/// Events, and the id of the file that each went to, as far as they are in the step.
pub(crate) type Routes = (Events, Vec<Option<NonZeroU64>>);

/// All that one step writes.
pub(crate) struct WriteBatch {
    pub chunks: Vec<Chunk>,
    pub dead_letters: Vec<DeadLetter>,
    /// Empty unless a header can lead to a path that is refused.
    pub routes: Vec<Routes>,
    /// A buffer to encode into.
    pub spare: Option<AlignedBuffer>,
}

impl WriteBatch {
    pub fn is_plain(&self) -> bool {
        self.chunks
            .iter()
            .all(|chunk| chunk.layout.block_bytes.is_none())
    }

    /// Makes dead letters of the events whose files were refused.
    pub fn set_refused_events_aside(&mut self) {
        let refused = self.chunks.iter();
        let reasons: HashMap<_, _> = refused
            .filter_map(|it| Some((it.file, it.refusal.as_ref()?)))
            .collect();
        for (events, files) in self.routes.iter().filter(|_| !reasons.is_empty()) {
            for (event, file) in events.iter().zip(files) {
                if let Some(&reason) = file.and_then(|id| reasons.get(&id.get())) {
                    (self.dead_letters).push(DeadLetter::new(event, reason.clone()));
                }
            }
        }
    }

    /// Turns each chunk's records into the bytes of its file, on up to `cores` threads.
    pub fn encode(&mut self, pool: &Pool, cores: usize) -> anyhow::Result<()> {
        let mut ready = self.compress_in_parallel(pool, cores)?.into_iter();
        let mut compressor = Compressor::default();
        for chunk in &mut self.chunks {
            let (layout, out) = (&chunk.layout, self.spare.get_or_insert_default());
            if layout.block_bytes.is_none() {
                continue;
            }
            out.reset(chunk.offset);
            if chunk.has_header {
                layout.write_header(&mut compressor, out.tail())?;
            }
            for (records, count) in chunk.records.blocks() {
                match ready.next() {
                    Some(block) => out.tail().extend_from_slice(&block),
                    None => layout.write_block(records, count, &mut compressor, out.tail())?,
                }
            }
            if chunk.ends_file {
                out.tail().extend_from_slice(layout.trailer());
            }
            std::mem::swap(out, &mut chunk.records.buffer);
        }
        Ok(())
    }

    /// All the blocks, or none if that would be no quicker.
    fn compress_in_parallel(&self, pool: &Pool, cores: usize) -> anyhow::Result<Vec<Vec<u8>>> {
        let bytes: usize = self.chunks.iter().map(|it| it.records.buffer.len()).sum();
        let threads = cores.min(bytes / THREAD_BYTES);
        if threads < 2 || !self.chunks.iter().all(|chunk| chunk.layout.may_compress()) {
            return Ok(Vec::new());
        }
        let mut blocks = Vec::new();
        for chunk in &self.chunks {
            let unwritten = |block| (&*chunk.layout, block, Vec::new());
            blocks.extend(chunk.records.blocks().map(unwritten));
        }
        pool.for_each_with(&mut blocks, threads, |compressor, block| {
            let (layout, (records, count), out) = block;
            layout.write_block(records, *count, compressor, out)
        })?;
        Ok(blocks.into_iter().map(|(.., out)| out).collect())
    }
}
