//! Lines from a socket.

use super::messages::{Decoded, Decoder, Sequel};
use super::read::{Charset, DecodePolicy, Limit};
use crate::component::metrics::{Counter, Counters, LINES_CUT, UNDECODABLE};
use crate::event::{EventBatch, HeaderMap, Headers};

/// The most bytes that one character takes in any charset.
const CHAR_BYTES: usize = 4;

/// Makes an event of each line, and several of a line that is too long.
#[derive(Clone)]
pub struct Lines {
    /// In UTF-16 units.
    max_length: usize,
    charset: Charset,
    origin: HeaderMap,
    is_at_start: bool,
    /// Whether part of the present line has been cut off.
    is_cut: bool,
    cut: Counter,
    repaired: Counter,
}

impl Lines {
    /// For lines of up to `max_length` characters, whose bytes pass unchanged.
    pub fn new(max_length: usize, counters: &Counters) -> Self {
        Self {
            max_length,
            charset: Charset::Utf8,
            origin: HeaderMap::new(),
            is_at_start: true,
            is_cut: false,
            cut: counters.counter(&LINES_CUT),
            repaired: counters.counter(&UNDECODABLE),
        }
    }

    /// Converts the lines from `charset` to UTF-8.
    pub(crate) fn in_charset(self, charset: Charset) -> Self {
        Self { charset, ..self }
    }

    fn is_wide(&self) -> bool {
        matches!(self.charset, Charset::Utf16Be | Charset::Utf16Le)
    }

    /// The length of the byte order mark, or `None` if there is too little input to tell.
    fn mark_bytes(&mut self, input: &[u8], sequel: Sequel) -> Option<usize> {
        let is_short = matches!(input, [] | [0xef] | [0xef, 0xbb] | [0xfe | 0xff]);
        if is_short && sequel == Sequel::More {
            return None;
        }
        self.is_at_start = false;
        Some(match Charset::from_mark(input) {
            Some((Charset::Utf8, bytes)) if self.charset == Charset::Utf8 => bytes,
            Some((charset, bytes)) if charset != Charset::Utf8 && self.is_wide() => {
                self.charset = charset;
                bytes
            }
            _ => 0,
        })
    }

    fn line_feed(&self, input: &[u8]) -> Option<usize> {
        match self.charset.line_ends().1 {
            [byte] => memchr::memchr(*byte, input),
            pair => Some(2 * input.chunks_exact(2).position(|unit| unit == pair)?),
        }
    }

    /// Makes an event of the start of `line`, and returns the rest.
    fn push_piece<'a>(&mut self, line: &'a [u8], out: &mut EventBatch) -> &'a [u8] {
        let fitting = self.charset.fitting(line, Limit::Units(self.max_length));
        let (piece, rest) = line.split_at(fitting);
        if !std::mem::replace(&mut self.is_cut, !rest.is_empty()) && self.is_cut {
            self.cut.add(1);
        }
        if self.charset == Charset::Utf8 {
            out.push_body(piece);
        } else {
            let mut text = Vec::new();
            let repairs = self.charset.decode(piece, DecodePolicy::Replace, &mut text);
            self.repaired.add(repairs.unwrap_or_default());
            out.push_body(&text);
        }
        rest
    }

    fn push_line(&mut self, mut line: &[u8], out: &mut EventBatch) {
        loop {
            line = self.push_piece(line, out);
            if line.is_empty() {
                return;
            }
        }
    }
}

impl Decoder for Lines {
    fn set_origin(&mut self, headers: Headers<'_>) {
        self.origin.assign(headers);
    }

    fn stream(&mut self, input: &[u8], sequel: Sequel, out: &mut EventBatch) -> Decoded {
        let mut rest = input;
        if self.is_at_start {
            let Some(mark) = self.mark_bytes(input, sequel) else {
                return Decoded::default();
            };
            rest = &input[mark..];
        }
        out.use_headers(self.origin.view());
        let ((cr, lf), mut messages) = (self.charset.line_ends(), 0);
        while let Some(end) = self.line_feed(rest) {
            let line = &rest[..end];
            self.push_line(line.strip_suffix(cr).unwrap_or(line), out);
            rest = &rest[end + lf.len()..];
            messages += 1;
        }
        if sequel != Sequel::More && !rest.is_empty() {
            self.push_line(std::mem::take(&mut rest), out);
            messages += usize::from(sequel == Sequel::End);
        }
        // Only this much is sure to be too long, whatever its characters and its end.
        while rest.len() > (self.max_length + 3) * CHAR_BYTES {
            rest = self.push_piece(rest, out);
        }
        let bytes = input.len() - rest.len();
        Decoded { bytes, messages }
    }

    fn datagram(&mut self, input: &[u8], out: &mut EventBatch) {
        self.is_at_start = true;
        self.stream(input, Sequel::End, out);
    }
}
