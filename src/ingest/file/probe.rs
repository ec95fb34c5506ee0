//! Looking into a file without sending anything. Each of these ends any [`FileRead`](super::Reading)
//! of the same reader.

use std::io;

use super::mark::SAMPLE_BYTES;
use super::{Content, FilePosition, Fingerprint, Reader, SentPosition};
use crate::codec::read::Ending;

impl Reader {
    /// Where the zeros end that `content` has from `byte`, unless they go to its end.
    pub fn end_of_zeros(
        &mut self,
        content: &mut Content,
        mut byte: u64,
    ) -> io::Result<Option<u64>> {
        self.window.reset(0);
        self.read(content, SAMPLE_BYTES)?;
        let mut room = SAMPLE_BYTES;
        loop {
            self.window.reset(byte);
            let is_at_end = self.read(content, room)?;
            let bytes = self.window.input(Ending::Open).bytes;
            byte += bytes.iter().take_while(|byte| **byte == 0).count() as u64;
            if byte < self.window.end() || is_at_end {
                return Ok(Some(byte).filter(|byte| *byte < self.window.end()));
            }
            room = self.window.next_read_bytes();
        }
    }

    /// Where the unfinished last line of a plain file starts, or else its end.
    pub fn last_line_start(&mut self, content: &mut Content) -> io::Result<u64> {
        let len = content.metadata()?.len;
        let room = self.window.next_read_bytes();
        let start = len.saturating_sub(room as u64);
        self.window.reset(start);
        self.read(content, (len - start) as usize)?;
        let bytes = self.window.input(Ending::Open).bytes;
        Ok(match memchr::memrchr(b'\n', bytes) {
            // In UTF-16LE a zero belongs to the line end.
            Some(at) => {
                start
                    + at as u64
                    + 1
                    + u64::from(
                        (start + at as u64).is_multiple_of(2) && bytes.get(at + 1) == Some(&0),
                    )
            }
            None if start == 0 => 0,
            None => len,
        })
    }

    /// The fingerprint of `content` before `byte`, if it is that long.
    pub fn fingerprint(
        &mut self,
        content: &mut Content,
        byte: u64,
    ) -> io::Result<Option<Fingerprint>> {
        let len = byte.min(SAMPLE_BYTES as u64);
        let mut checksum = |start| {
            self.window.reset(start);
            while self.window.end() < start + len && !self.read(content, SAMPLE_BYTES)? {}
            let sample = self.window.before(start + len, len as usize);
            io::Result::Ok((self.window.end() >= start + len).then(|| crc32fast::hash(sample)))
        };
        let Some(head) = checksum(0)? else {
            return Ok(None);
        };
        let tail = match byte - len {
            0 => Some(head),
            start => checksum(start)?,
        };
        Ok(tail.map(|tail| Fingerprint { byte, head, tail }))
    }

    /// Whether `content` has the bytes that were read before `place`.
    pub fn recognises(&mut self, content: &mut Content, place: &SentPosition) -> io::Result<bool> {
        Ok(self.fingerprint(content, place.proof().byte)? == Some(place.proof()))
    }

    /// The mark at `byte` of a file of lines, if it is that long.
    pub fn mark_at(
        &mut self,
        content: &mut Content,
        file: &FilePosition,
        byte: u64,
    ) -> io::Result<Option<FilePosition>> {
        Ok(self
            .fingerprint(content, byte)?
            .map(|fingerprint| FilePosition {
                offset: byte,
                fingerprint,
                ..file.clone()
            }))
    }
}
