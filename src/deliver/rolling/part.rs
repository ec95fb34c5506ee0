//! What one step adds to one file.

use std::sync::Arc;

use super::format::Layout;
use super::jobs;
use crate::codec::hadoop::Compressor;
use crate::codec::serializer::Container;
use crate::deliver::dead_letters::DeadLetter;
use crate::disk::AlignedBuffer;

/// With less to compress than this, another thread is not worth starting.
const THREAD_BYTES: usize = 64 << 10;

/// Tells the files of one run of a sink apart, before they have names.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Serial(pub u64);

/// A place among the records.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    records: usize,
    bytes: usize,
}

/// The records gathered for a file.
#[derive(Default)]
pub(crate) struct Records {
    pub buffer: AlignedBuffer,
    pub count: usize,
    /// Where the blocks end, except the last.
    block_ends: Vec<Mark>,
}

impl Records {
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark {
            records: self.count,
            bytes: self.buffer.len(),
        }
    }

    /// Counts the record that was appended after `previous`, and finds a block for it. Says about
    /// how large that makes the write, if nothing is compressed.
    #[inline]
    pub fn place_after(&mut self, previous: Mark, layout: &Layout) -> usize {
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

    pub fn undo(&mut self, mark: Mark) {
        self.buffer.resize(mark.bytes);
        self.count = mark.records;
        self.block_ends.retain(|end| end.records < mark.records);
    }

    /// Each block's records, and their number.
    fn blocks(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let ends = self.block_ends.iter().copied().chain([self.mark()]);
        let starts = [Mark::default()].into_iter().chain(ends.clone());
        let block = |(start, end): (Mark, Mark)| {
            let bytes = &self.buffer.bytes()[start.bytes..end.bytes];
            (bytes, end.records - start.records)
        };
        starts.zip(ends).map(block).filter(|(_, count)| *count > 0)
    }
}

pub(crate) struct Part {
    pub file: Serial,
    /// What the file's name is made from.
    pub bucket: Arc<str>,
    pub layout: Arc<Layout>,
    /// Once [encoded](Load::encode), the bytes to write.
    pub records: Records,
    /// About where in the file they will go.
    pub offset: u64,
    pub has_header: bool,
    pub ends_file: bool,
}

impl Part {
    /// Empty records do not call for a plain file.
    pub fn calls_for_file(&self) -> bool {
        self.records.count > 0 && !self.records.buffer.is_empty()
    }

    /// Makes an encoded part fit to start a file.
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

/// All that one step writes.
pub(crate) struct Load {
    pub parts: Vec<Part>,
    pub dead_letters: Vec<DeadLetter>,
    pub spare: AlignedBuffer,
}

impl Load {
    pub fn is_plain(&self) -> bool {
        self.parts
            .iter()
            .all(|part| part.layout.block_bytes.is_none())
    }

    /// Turns each part's records into the bytes of its file, on up to `cores` threads.
    pub fn encode(&mut self, cores: usize) -> anyhow::Result<()> {
        let mut ready = self.compress_side_by_side(cores)?.into_iter();
        let mut compressor = Compressor::default();
        for part in &mut self.parts {
            let (layout, out) = (&part.layout, &mut self.spare);
            if layout.block_bytes.is_none() {
                continue;
            }
            out.reset(part.offset);
            if part.has_header {
                layout.write_header(&mut compressor, out.tail())?;
            }
            for (records, count) in part.records.blocks() {
                match ready.next() {
                    Some(block) => out.tail().extend_from_slice(&block),
                    None => layout.write_block(records, count, &mut compressor, out.tail())?,
                }
            }
            if part.ends_file {
                out.tail().extend_from_slice(layout.trailer());
            }
            std::mem::swap(out, &mut part.records.buffer);
        }
        Ok(())
    }

    /// All the blocks, or none if that would be no quicker.
    fn compress_side_by_side(&self, cores: usize) -> anyhow::Result<Vec<Vec<u8>>> {
        let bytes: usize = self.parts.iter().map(|it| it.records.buffer.len()).sum();
        let threads = cores.min(bytes / THREAD_BYTES);
        if threads < 2 || !self.parts.iter().all(|part| part.layout.may_compress()) {
            return Ok(Vec::new());
        }
        let mut blocks = Vec::new();
        for part in &self.parts {
            let unwritten = |block| (&*part.layout, block, Vec::new());
            blocks.extend(part.records.blocks().map(unwritten));
        }
        jobs::for_each_with(&mut blocks, threads, |compressor, block| {
            let (layout, (records, count), out) = block;
            layout.write_block(records, *count, compressor, out)
        })?;
        Ok(blocks.into_iter().map(|(.., out)| out).collect())
    }
}
