//! Looking into a file without sending anything. Each of these ends any [`Reading`](super::Reading)
//! of the same reader.

use std::io;

use super::mark::SAMPLE_BYTES;
use super::{Content, Fingerprint, Mark, Place, Reader};
use crate::codec::read::Ending;

impl Reader {
    /// Moves `start` past the zeros that a file begins with when it was truncated under a writer
    /// that kept its offset.
    pub fn pass_hole(&mut self, content: &mut Content, start: &mut Mark) -> io::Result<()> {
        /// No text starts with this many, whatever its charset.
        const ZEROS: u64 = 4;
        let (mut byte, mut room) = (0, SAMPLE_BYTES);
        loop {
            self.window.reset(byte);
            let is_at_end = self.read(content, room)?;
            let bytes = self.window.input(Ending::Open).bytes;
            byte += bytes.iter().take_while(|byte| **byte == 0).count() as u64;
            if is_at_end || byte < self.window.end() {
                break;
            }
            room = self.window.next_read_bytes();
        }
        if byte >= ZEROS
            && let Some(mark) = self.mark_at(content, start, byte)?
        {
            *start = mark;
        }
        Ok(())
    }

    /// The first bytes of `content`.
    pub fn head(&mut self, content: &mut Content) -> io::Result<&[u8]> {
        self.window.reset(0);
        self.read(content, SAMPLE_BYTES)?;
        Ok(self.window.input(Ending::Open).bytes)
    }

    /// The length of `content`, which for an archive takes decompressing it.
    pub fn len(&mut self, content: &mut Content) -> io::Result<u64> {
        self.head(content)?;
        if !content.is_compressed() {
            return Ok(content.metadata()?.len);
        }
        while !self.read(content, self.window.next_read_bytes())? {
            self.window.reset(self.window.end());
        }
        Ok(self.window.end())
    }

    /// Where the unfinished last line of `content` starts, or else its end.
    pub fn last_line_start(&mut self, content: &mut Content) -> io::Result<u64> {
        let len = self.len(content)?;
        if content.is_compressed() {
            return Ok(len);
        }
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
    pub fn recognises(&mut self, content: &mut Content, place: &Place) -> io::Result<bool> {
        Ok(self.fingerprint(content, place.proof().byte)? == Some(place.proof()))
    }

    /// The mark at `byte` of a file of lines, if it is that long.
    pub fn mark_at(
        &mut self,
        content: &mut Content,
        file: &Mark,
        byte: u64,
    ) -> io::Result<Option<Mark>> {
        Ok(self.fingerprint(content, byte)?.map(|fingerprint| Mark {
            offset: byte,
            fingerprint,
            ..file.clone()
        }))
    }
}
