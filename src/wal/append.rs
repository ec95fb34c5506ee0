//! Writing a segment: frames gather in memory as a group, which then takes one write and one sync.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{
    Cipher, Compression, FRAME_HEADER_BYTES, Frame, FrameKind, Offset, SEGMENT_HEADER_BYTES,
    SegmentHeader, Seq, Timestamp,
};
use crate::disk::{self, AlignedBuffer, BLOCK_BYTES, Context, File};

/// A group below this is slowed more by converting fresh blocks than by zeroing them ahead.
const SMALL_GROUP_BYTES: usize = 128 * 1024;
const ZERO_AHEAD_BYTES: u64 = 1024 * 1024;
/// So many small groups after a large one are most likely its takes, and the next is large again.
const GROUPS_AFTER_LARGE: u8 = 4;

/// What a frame's header says of its payload.
#[derive(Clone, Copy, Default)]
pub(crate) struct Content {
    pub events: u16,
    pub event_bytes: u32,
    pub compression: Compression,
}

/// Gathers the next group of a segment.
pub(crate) struct Appender {
    finisher: Finisher,
    /// Starts on a block boundary, with the end of the previous group, which is written again.
    buffer: AlignedBuffer,
    buffer_offset: Offset,
    /// How far the segment is synced by the time that this group can be read.
    synced: Offset,
    /// The last frame, which may turn out to be the commit, and all that are to be encrypted.
    unfinished: Vec<Frame>,
    is_compacted: bool,
}

/// Encrypts a segment's frames and writes their headers.
#[derive(Clone)]
struct Finisher {
    salt: u64,
    /// It serves one appender, whose offsets only rise, so no nonce repeats.
    cipher: Option<Arc<Cipher>>,
}

impl Finisher {
    /// `buffer` holds the segment from `buffer_offset` on.
    fn finish(&self, mut frame: Frame, buffer: &mut AlignedBuffer, buffer_offset: Offset) {
        let bytes = &mut buffer.bytes_mut()[(frame.offset - buffer_offset) as usize..];
        let (header, rest) = bytes.split_at_mut(FRAME_HEADER_BYTES);
        let payload = &mut rest[..frame.payload_bytes as usize];
        if let Some(cipher) = self.cipher.as_ref().filter(|_| frame.is_encrypted) {
            cipher.seal(&frame, self.salt, payload);
        }
        frame.payload_checksum = crc32fast::hash(payload);
        header.copy_from_slice(&frame.encode(self.salt));
    }
}

/// Frames that commit together, or not at all.
pub(crate) struct Group {
    pub buffer: AlignedBuffer,
    offset: Offset,
    pub end: Offset,
    /// Encrypting is left to the thread that writes, which holds no lock and keeps no producer waiting.
    unfinished: Vec<Frame>,
    finisher: Finisher,
}

impl Appender {
    /// Starts a segment with its header and two copies of `checkpoint`, as a group that must be
    /// synced before the file gets its name.
    pub fn open_segment(
        header: &SegmentHeader,
        checkpoint: &[u8],
        cipher: Option<Cipher>,
    ) -> (Self, Group) {
        let mut appender = Self::after_header(header, cipher);
        appender.synced = Offset(Self::opening_bytes(checkpoint));
        for _ in fail_point!("engine/two-checkpoints", 0..2, 0..1) {
            let (kind, first_seq) = (FrameKind::Checkpoint, header.id.first_seq);
            appender.append(kind, first_seq, Timestamp::now(), |out| {
                out.extend_from_slice(checkpoint);
                Content::default()
            });
        }
        let group = appender.finish_group(AlignedBuffer::default());
        (appender, group)
    }

    /// Starts the compressed copy of a segment. It must be synced whole before it gets its name.
    pub fn open_compacted(header: &SegmentHeader, cipher: Option<Cipher>) -> Self {
        Self {
            is_compacted: true,
            ..Self::after_header(header, cipher)
        }
    }

    fn after_header(header: &SegmentHeader, cipher: Option<Cipher>) -> Self {
        let (salt, cipher) = (header.id.salt, cipher.map(Arc::new));
        let mut buffer = AlignedBuffer::default();
        buffer.reset(0);
        buffer.tail().extend_from_slice(&header.encode());
        Self {
            finisher: Finisher { salt, cipher },
            buffer,
            buffer_offset: Offset(0),
            synced: Offset(0),
            unfinished: Vec::new(),
            is_compacted: false,
        }
    }

    pub fn opening_bytes(checkpoint: &[u8]) -> u64 {
        (SEGMENT_HEADER_BYTES
            + fail_point!("engine/two-checkpoints", 2, 1) * (FRAME_HEADER_BYTES + checkpoint.len()))
            as u64
    }

    /// Adds a frame. `write_payload` appends its payload, which is encrypted if it is events.
    pub fn append(
        &mut self,
        kind: FrameKind,
        first_seq: Seq,
        time: Timestamp,
        write_payload: impl FnOnce(&mut Vec<u8>) -> Content,
    ) -> Frame {
        if let Some(previous) = self.unfinished.pop_if(|frame| !frame.is_encrypted) {
            (self.finisher).finish(previous, &mut self.buffer, self.buffer_offset);
        }
        let offset = self.end();
        let payload_start = self.buffer.len() + FRAME_HEADER_BYTES;
        self.buffer.resize(payload_start);
        let cipher = (self.finisher.cipher.as_ref()).filter(|_| kind == FrameKind::Events);
        let content = match cipher {
            Some(cipher) => cipher.lay_out(self.buffer.tail(), write_payload),
            None => write_payload(self.buffer.tail()),
        };
        let frame = Frame {
            offset,
            kind,
            is_commit: false,
            is_encrypted: cipher.is_some(),
            compression: content.compression,
            is_compacted: self.is_compacted,
            first_seq,
            events: content.events,
            event_bytes: content.event_bytes,
            synced: self.synced,
            time,
            payload_bytes: (self.buffer.len() - payload_start) as u32,
            payload_checksum: 0,
        };
        self.unfinished.push(frame);
        frame
    }

    /// Where the next frame will start.
    pub fn end(&self) -> Offset {
        self.buffer_offset + self.buffer.len() as u64
    }

    /// The size of the group so far.
    pub fn group_bytes(&self) -> u64 {
        self.end() - self.synced
    }

    /// Marks the last frame as the commit and hands the group over. The next gathers in `spare`,
    /// and must be written only after this one is synced.
    pub fn finish_group(&mut self, mut spare: AlignedBuffer) -> Group {
        if let Some(last) = self.unfinished.last_mut() {
            last.is_commit = true;
        }
        let (offset, end) = (self.buffer_offset, self.end());
        let whole_blocks = self.buffer.len() - self.buffer.len() % BLOCK_BYTES;
        self.buffer_offset = offset + whole_blocks as u64;
        // The next group writes the last block again, so that must be final before it is copied.
        let is_repeated = |frame: &mut Frame| frame.extent().end > self.buffer_offset;
        while let Some(frame) = self.unfinished.pop_if(is_repeated) {
            self.finisher.finish(frame, &mut self.buffer, offset);
        }
        spare.reset(0);
        spare
            .tail()
            .extend_from_slice(&self.buffer.bytes()[whole_blocks..]);
        self.synced = end;
        Group {
            buffer: std::mem::replace(&mut self.buffer, spare),
            offset,
            end,
            unfinished: std::mem::take(&mut self.unfinished),
            finisher: self.finisher.clone(),
        }
    }

    /// Takes over the memory of an appender that is finished with.
    pub fn reuse_buffer_of(&mut self, old: Self) {
        let content = std::mem::replace(&mut self.buffer, old.buffer);
        self.buffer.reset(0);
        self.buffer.tail().extend_from_slice(content.bytes());
    }

    /// Says how large a full group is.
    pub fn expect(&mut self, group_bytes: usize) {
        self.buffer.expect(group_bytes);
    }

    pub fn shrink_to(&mut self, limit_bytes: usize) {
        self.buffer.shrink_to(limit_bytes);
    }
}

/// The file of the segment being written.
pub(crate) struct SegmentFile {
    pub file: Box<dyn File>,
    pub path: PathBuf,
    /// How much of it has blocks.
    pub allocated: Offset,
    /// How much has been written before. Overwriting that changes no metadata, so it syncs faster.
    pub written: Offset,
    /// How many more small groups go without zeros ahead of them.
    pub trailing_groups: u8,
}

impl SegmentFile {
    /// Writes a group, and leaves the sync to the caller.
    pub fn write(&mut self, group: &mut Group) -> Result<(), disk::Error> {
        for frame in group.unfinished.drain(..) {
            (group.finisher).finish(frame, &mut group.buffer, group.offset);
        }
        // At least a header of zeros follows, so that a clean end is told from a torn frame.
        let padded = (group.end + FRAME_HEADER_BYTES as u64).0;
        let mut write_end = Offset(padded.next_multiple_of(BLOCK_BYTES as u64));
        if group.buffer.len() >= SMALL_GROUP_BYTES {
            self.trailing_groups = GROUPS_AFTER_LARGE;
        } else if self.trailing_groups > 0 {
            self.trailing_groups -= 1;
        } else if write_end > self.written && group.offset.0 > 0 {
            write_end = write_end.max(self.allocated.min(write_end + ZERO_AHEAD_BYTES));
        }
        group.buffer.resize((write_end - group.offset) as usize);
        let (path, offset): (&Path, _) = (&self.path, group.offset.0);
        let bytes = group.buffer.aligned_for(offset);
        self.file
            .write_at(bytes, offset)
            .doing_at("write", path, offset)?;
        self.written = self.written.max(write_end);
        Ok(())
    }

    /// Writes and syncs a group. After an error, nothing more may be written to this file.
    pub fn commit(&mut self, group: &mut Group) -> Result<(), disk::Error> {
        self.write(group)?;
        let (path, offset): (&Path, _) = (&self.path, group.offset.0);
        if (fail_point!("engine/sync-group") && offset > 0)
            || (fail_point!("engine/sync-new-segment") && path.ends_with("penstock.new"))
        {
            return Ok(());
        }
        let mut synced = self.file.sync();
        if fail_point!("engine/no-sync-retry") {
            synced = synced.or_else(|_| self.file.sync());
        }
        synced.doing_at("sync", path, offset)
    }
}
