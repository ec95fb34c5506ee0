//! Walking a segment's frames, and finding the next one after bytes that are none.

use std::ops::Range;
use std::path::Path;

use super::window::Window;
use super::{
    FRAME_HEADER_BYTES, Frame, FrameKind, Gap, HeaderRead, Offset, ReadMode, SEGMENT_HEADER_BYTES,
    SegmentHeader, SegmentId, frame,
};
use crate::disk::{self, Disk};

/// Reading this much through is as quick as bisecting it.
const NEAR_BYTES: u64 = 256 << 10;

/// What comes next in a segment.
#[derive(Clone, Debug)]
pub(crate) enum Item {
    /// A frame with a sound header. Its payload has not been checked.
    Frame(Frame),
    /// Bytes that are not a frame, up to the next frame or the end of the file.
    Bad(Range<Offset>),
    /// Unused space or the end of the file, with no frame after it.
    End,
}

pub(crate) struct Scanner {
    window: Window,
    id: SegmentId,
    position: Offset,
}

impl Scanner {
    pub fn open(
        disk: &dyn Disk,
        path: &Path,
        id: SegmentId,
        mode: ReadMode,
    ) -> Result<Self, disk::Error> {
        Ok(Self {
            window: Window::open(disk, path, mode)?,
            id,
            position: Offset(SEGMENT_HEADER_BYTES as u64),
        })
    }

    pub fn id(&self) -> SegmentId {
        self.id
    }

    pub fn path(&self) -> &Path {
        &self.window.path
    }

    /// Where the next item starts.
    pub fn position(&self) -> Offset {
        self.position
    }

    /// The end of the file, or the limit if that is less.
    pub fn limit(&self) -> Offset {
        self.window.limit
    }

    /// Treats the file as ending at `limit`.
    pub fn set_limit(&mut self, limit: Offset) -> Result<(), disk::Error> {
        self.window.set_limit(limit)
    }

    pub fn seek(&mut self, offset: Offset) {
        self.position = offset;
    }

    /// Goes back to `offset`, and reads the file afresh.
    pub fn retry_from(&mut self, offset: Offset) {
        self.window.forget();
        self.seek(offset);
    }

    /// The segment's header.
    pub fn header(&mut self) -> Result<HeaderRead, disk::Error> {
        let bytes = self.window.from(Offset(0), SEGMENT_HEADER_BYTES)?;
        Ok(match SegmentHeader::decode(bytes) {
            HeaderRead::Valid(header) if header.id != self.id => HeaderRead::Foreign(header.id),
            read => read,
        })
    }

    /// The header's bytes, if they are damaged. That costs no event.
    pub fn bad_header(&mut self) -> Result<Option<Gap>, disk::Error> {
        let is_bad = matches!(self.header()?, HeaderRead::Invalid | HeaderRead::Foreign(_));
        Ok(is_bad.then_some(Gap {
            bytes: Offset(0)..Offset(SEGMENT_HEADER_BYTES as u64),
            seqs: self.id.first_seq..self.id.first_seq,
        }))
    }

    pub fn next(&mut self) -> Result<Item, disk::Error> {
        if let Some(frame) = self.next_adjacent()? {
            return Ok(Item::Frame(frame));
        }
        let start = self.position;
        let bytes = self.window.from(start, FRAME_HEADER_BYTES)?;
        let is_blank = bytes.iter().take(FRAME_HEADER_BYTES).all(|byte| *byte == 0);
        match self
            .find_frame(start + 1..self.limit())?
            .map(|it| it.offset)
        {
            None if is_blank => Ok(Item::End),
            next => {
                self.position = next.unwrap_or(self.limit());
                Ok(Item::Bad(start..self.position))
            }
        }
    }

    /// The frame that starts right here, if one does.
    pub fn next_adjacent(&mut self) -> Result<Option<Frame>, disk::Error> {
        let bytes = self.window.from(self.position, FRAME_HEADER_BYTES)?;
        let frame = Frame::decode(bytes, self.id.salt, self.position);
        self.position = frame.map_or(self.position, |frame| frame.extent().end);
        Ok(frame)
    }

    /// Whether the segment was written anew to compress it. Every frame says, but for a repair's.
    pub fn is_compacted(&mut self) -> Result<bool, disk::Error> {
        let mut from = Offset(SEGMENT_HEADER_BYTES as u64);
        while let Some(frame) = self.find_frame(from..self.limit())? {
            if frame.kind != FrameKind::Void {
                return Ok(frame.is_compacted);
            }
            from = frame.extent().end;
        }
        Ok(false)
    }

    /// Makes durable what another process has written to the file.
    pub fn sync(&mut self) -> Result<(), disk::Error> {
        self.window.sync()
    }

    /// The next frame of events, past any damage.
    pub fn next_events(&mut self) -> Result<Option<Frame>, disk::Error> {
        let frame = self.find_events(self.position..self.limit())?;
        self.position = frame.map_or(self.limit(), |frame| frame.extent().end);
        Ok(frame)
    }

    /// Moves on, by bisection, to one of the last frames of events for which `is_before` holds, and
    /// returns that unless it stays put. All such frames must come before the others.
    pub fn skip_events(
        &mut self,
        is_before: impl Fn(&Frame) -> bool,
    ) -> Result<Option<Frame>, disk::Error> {
        let (mut reached, mut end) = (None, self.limit());
        while end - self.position > NEAR_BYTES {
            let middle = self.position + (end - self.position) / 2;
            self.window.expect_jump();
            match self.find_events(middle..end)?.filter(&is_before) {
                Some(frame) => (self.position, reached) = (frame.offset, Some(frame)),
                None => end = middle,
            }
        }
        Ok(reached)
    }

    /// The frame's payload, or `None` if it is cut short or fails its checksum.
    pub fn payload(&mut self, frame: &Frame) -> Result<Option<&[u8]>, disk::Error> {
        Ok(self.whole(frame)?.map(|bytes| &bytes[FRAME_HEADER_BYTES..]))
    }

    /// Like [`Scanner::payload`], with the header in front.
    pub(super) fn whole(&mut self, frame: &Frame) -> Result<Option<&[u8]>, disk::Error> {
        let Range { start, end } = frame.extent();
        if end > self.limit() {
            return Ok(None);
        }
        let len = (end - start) as usize;
        let is_intact = |bytes: &&[u8]| {
            crc32fast::hash(&bytes[FRAME_HEADER_BYTES..]) == frame.payload_checksum
                || fail_point!("engine/payload-checksum")
        };
        Ok(self.window.from(start, len)?.get(..len).filter(is_intact))
    }

    /// Whatever lies in `range`, as far as the file goes.
    pub fn raw(&mut self, range: Range<Offset>) -> Result<&[u8], disk::Error> {
        let len = (range.end - range.start) as usize;
        let bytes = self.window.from(range.start, len)?;
        Ok(&bytes[..len.min(bytes.len())])
    }

    fn find_events(&mut self, mut starts: Range<Offset>) -> Result<Option<Frame>, disk::Error> {
        loop {
            match self.find_frame(starts.clone())? {
                Some(frame) if frame.kind != FrameKind::Events => starts.start = frame.extent().end,
                found => return Ok(found),
            }
        }
    }

    /// The first frame that starts at one of these offsets.
    fn find_frame(&mut self, starts: Range<Offset>) -> Result<Option<Frame>, disk::Error> {
        let (salt, mut from) = (self.id.salt, starts.start);
        let tag = frame::tag(salt);
        while from < starts.end {
            let bytes = self.window.from(from, FRAME_HEADER_BYTES)?;
            if bytes.len() < FRAME_HEADER_BYTES {
                break;
            }
            if let Some(frame) = Frame::decode(bytes, salt, from) {
                return Ok(Some(frame));
            }
            // Matches may overlap, so each search starts one byte after the last.
            let finder = memchr::memmem::Finder::new(&tag);
            let mut index = 0;
            while let Some(found) = finder.find(&bytes[index..]) {
                index += found;
                if let Some(frame) = Frame::decode(&bytes[index..], salt, from + index as u64) {
                    return Ok(Some(frame).filter(|frame| frame.offset < starts.end));
                }
                index += 1;
            }
            from = from + (bytes.len() - FRAME_HEADER_BYTES + 1) as u64;
        }
        Ok(None)
    }
}
