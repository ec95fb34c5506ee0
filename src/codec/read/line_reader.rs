use std::io::{self, Read};
use std::sync::Arc;

use super::lines::Splitter;
use super::{Charset, Conversion, Deserializer, Ending, Events, Lines, Window};
use crate::event::{EventBatch, HeaderMap};

/// Splits a stream, such as a pipe, into batches of lines.
///
/// LF or CRLF ends a line, a leading byte order mark is dropped, and other bytes pass unchanged.
///
/// ```
/// let mut input = "one\r\ntwo".as_bytes();
/// let mut lines = penstock::internal::codec::LineReader::new(1024);
/// let mut bodies = Vec::new();
/// while !lines.is_closed() {
///     lines.read_from(&mut input)?;
///     while let Some(batch) = lines.take_batch(100) {
///         bodies.extend(batch.iter().map(|event| event.body.to_vec()));
///     }
/// }
/// assert_eq!(bodies, [b"one", b"two"]);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct LineReader {
    lines: Arc<Lines>,
    splitter: Option<Splitter>,
    window: Window,
    /// Found, but not yet taken.
    events: Events,
    is_closed: bool,
    long_line: Option<LongLine>,
    cuts: u64,
}

/// A pipe brings a long line in small pieces, and splitting it anew for each would take quadratic time.
struct LongLine {
    /// There is no line feed before this.
    searched_to: u64,
    /// When the input gets here, the line has doubled, and may have to be cut.
    split_at: u64,
}

const LONG_LINE_BYTES: u64 = 256 << 10;

impl LineReader {
    /// A line of more than `max_length` UTF-16 units continues in further events.
    pub fn new(max_length: usize) -> Self {
        Self::with(Lines::new(max_length.max(1)))
    }

    /// For text that stays in `charset`.
    pub(crate) fn keeping(charset: Charset, max_length: usize) -> Self {
        Self::with(Lines {
            charset,
            conversion: Conversion::Never,
            ..Lines::new(max_length)
        })
    }

    fn with(lines: Lines) -> Self {
        Self {
            lines: Arc::new(lines),
            splitter: None,
            window: Window::default(),
            events: Events::default(),
            is_closed: false,
            long_line: None,
            cuts: 0,
        }
    }

    /// Reads once, and says how many bytes came. None at all [closes](Self::close) the reader.
    pub fn read_from(&mut self, input: &mut impl Read) -> io::Result<usize> {
        // The splitter looks back for the end of the line before.
        self.window
            .discard_before(self.events.start.saturating_sub(2));
        let room = self.window.next_read_bytes();
        let count = self.window.append(room, |buffer| {
            loop {
                match input.read(buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    result => return result,
                }
            }
        })?;
        self.is_closed |= count == 0;
        Ok(count)
    }

    /// Ends the input, which makes a last line without a line end an event.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Whether the input has ended. Batches may remain.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// How often a line was continued in another event, in the batches taken so far.
    pub fn cuts(&self) -> u64 {
        self.cuts
    }

    /// The next lines, up to `max_events` or about 4 MiB, if any is complete.
    pub fn take_batch(&mut self, max_events: usize) -> Option<EventBatch> {
        self.gather(max_events);
        if self.events.is_empty() {
            return None;
        }
        let batch = self
            .events
            .to_batch(&self.window, &mut HeaderMap::new(), None);
        self.cuts += self.events.cuts;
        self.events.reset(self.events.position, max_events);
        Some(batch)
    }

    /// Finds the lines of the next batch.
    pub(crate) fn gather(&mut self, max_events: usize) -> &Events {
        let input = self.window.input(match self.is_closed {
            true => Ending::Closed,
            false => Ending::Open,
        });
        if self.events.is_empty() {
            self.events.reset(self.events.position, max_events);
        }
        if self.splitter.is_none() {
            self.splitter = self.lines.open(input.bytes, self.is_closed);
        }
        let end = self.window.end();
        if let Some(line) = &mut self.long_line
            && !self.is_closed
            && end < line.split_at
            // In UTF-16 a line feed may be only half there.
            && memchr::memchr(b'\n', input.after(line.searched_to - 1)).is_none()
        {
            line.searched_to = end;
        } else if let Some(splitter) = &mut self.splitter {
            // Only `DecodePolicy::Fail` makes errors, and no constructor chooses it.
            let _ = splitter.split(input, &mut self.events);
            let rest = end - self.events.position;
            self.long_line =
                (!self.events.is_full() && rest >= LONG_LINE_BYTES).then_some(LongLine {
                    searched_to: end,
                    split_at: end + rest,
                });
        }
        &self.events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(input: &[u8], mut piece_len: impl FnMut() -> usize) -> Vec<Vec<u8>> {
        let (mut reader, mut rest, mut bodies) = (LineReader::new(3), input, Vec::new());
        while !reader.is_closed() {
            let mut piece = rest.split_off(..piece_len().min(rest.len())).unwrap();
            reader.read_from(&mut piece).unwrap();
            while let Some(batch) = reader.take_batch(2) {
                bodies.extend(batch.iter().map(|event| event.body.to_vec()));
            }
        }
        bodies
    }

    #[test]
    fn a_long_line_that_comes_in_pieces_is_found_once_it_ends() {
        let (mut reader, mut lengths) = (LineReader::new(1_500_000), Vec::new());
        let piece = [b'x'; 10_000];
        for mut piece in std::iter::repeat_n(&piece[..], 200).chain([&b"\nshort\n"[..]]) {
            reader.read_from(&mut piece).unwrap();
            while let Some(batch) = reader.take_batch(1) {
                lengths.extend(batch.iter().map(|event| event.body.len()));
            }
        }
        assert_eq!(lengths, [1_500_000, 500_000, 5]);
    }

    #[test]
    fn events_hold_every_byte_but_line_ends_however_the_input_is_divided() {
        let parts = ["a", "bcdefghij", "é", "中", "😀", "\r", "\r\n", "\n"];
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..30)
                .map(|_| parts[random.usize(..parts.len())])
                .collect();
            let whole = split(text.as_bytes(), || usize::MAX);
            assert_eq!(
                split(text.as_bytes(), || random.usize(1..9)),
                whole,
                "{text:?}"
            );
            let lines: Vec<_> = whole
                .iter()
                .map(|body| str::from_utf8(body).unwrap())
                .collect();
            assert_eq!(lines.concat(), text.lines().collect::<String>(), "{text:?}");
            assert!(lines.iter().all(|line| line.encode_utf16().count() <= 3));
            let empty = |line: &&str| line.is_empty();
            assert_eq!(
                lines.into_iter().filter(empty).count(),
                text.lines().filter(empty).count()
            );
        }
    }
}
