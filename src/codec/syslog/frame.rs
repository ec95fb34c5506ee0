//! Finding where messages end. Each may be framed either way.

use super::message::priority;
use super::time::month;
use crate::codec::messages::Sequel;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const COUNT_DIGITS: usize = 9;
/// The most bytes of a priority, and enough of what follows it to tell a header.
const TELLING_BYTES: usize = 5;
/// A line end may follow a message that just fits.
const LINE_END_BYTES: usize = 2;

/// A message, or part of one. It is never empty.
pub(super) struct Piece<'a> {
    pub bytes: &'a [u8],
    pub is_first: bool,
    pub is_whole: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Nothing,
    Line,
    /// A counted message, of which this many bytes are left.
    Count(usize),
}

#[derive(Clone)]
pub(super) struct Framer {
    max_bytes: usize,
    within: Within,
    is_first: bool,
    /// Whether the last message had no count.
    follows_line: bool,
}

impl Framer {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            within: Within::Nothing,
            is_first: true,
            follows_line: false,
        }
    }

    pub fn is_between_messages(&self) -> bool {
        self.within == Within::Nothing
    }

    /// Takes the next `bytes` as one message.
    pub fn expect(&mut self, bytes: usize) {
        (self.within, self.is_first) = (Within::Count(bytes), true);
    }

    /// Takes the next piece off `input`, or gives `None` if that needs more input.
    pub fn next<'a>(&mut self, input: &mut &'a [u8], sequel: Sequel) -> Option<Piece<'a>> {
        while !input.is_empty() {
            if self.within == Within::Nothing {
                (self.within, self.is_first) = (begin(input, sequel, self.follows_line)?, true);
            }
            let reach = self.max_bytes + LINE_END_BYTES;
            let window = &input[..input.len().min(reach)];
            let end = match self.within {
                Within::Count(left) => Some(left).filter(|&left| left <= window.len()),
                _ => memchr::memchr2(b'\n', 0, window).map(|end| end + 1),
            };
            if end.is_none() && window.len() < reach && sequel == Sequel::More {
                return None;
            }
            let framed = &window[..end.unwrap_or(window.len())];
            let text = match framed {
                [text @ .., b'\r', b'\n'] | [text @ .., b'\n', 0] | [text @ .., b'\n' | 0]
                    if end.is_some() =>
                {
                    text
                }
                _ => framed,
            };
            let is_line = self.within == Within::Line;
            let is_first = std::mem::replace(&mut self.is_first, false);
            let (bytes, is_whole) = if text.len() > self.max_bytes {
                let piece = &text[..boundary(text, self.max_bytes)];
                if let Within::Count(left) = &mut self.within {
                    *left -= piece.len();
                }
                *input = &input[piece.len()..];
                (piece, false)
            } else {
                let is_ended =
                    end.is_some() || (self.within, sequel) == (Within::Line, Sequel::End);
                self.within = Within::Nothing;
                *input = &input[framed.len()..];
                (text, is_first && is_ended)
            };
            if !bytes.is_empty() {
                self.follows_line = is_line;
                return Some(Piece {
                    bytes,
                    is_first,
                    is_whole,
                });
            }
        }
        None
    }
}

/// Tells how the next message is framed, and takes its count off.
fn begin(input: &mut &[u8], sequel: Sequel, follows_line: bool) -> Option<Within> {
    let may_grow = sequel == Sequel::More;
    if let Some(rest) = input.strip_prefix(BYTE_ORDER_MARK) {
        *input = rest;
        return Some(Within::Line);
    }
    let digits = input
        .iter()
        .take(COUNT_DIGITS)
        .take_while(|byte| byte.is_ascii_digit());
    let (count, rest) = input.split_at(digits.count());
    match (count, rest) {
        ([], [0xef] | [0xef, 0xbb]) | ([b'1'..=b'9', ..], []) if may_grow => None,
        ([b'1'..=b'9', ..], [b' ', message @ ..]) => {
            let digits = count.iter().map(|digit| usize::from(digit - b'0'));
            let count = digits.fold(0, |count, digit| count * 10 + digit);
            let seen = &message[..message.len().min(count)];
            if !is_message(seen, may_grow && seen.len() < count, follows_line)? {
                return Some(Within::Line);
            }
            *input = message;
            Some(Within::Count(count))
        }
        _ => Some(Within::Line),
    }
}

/// Whether `text`, which follows a number, starts like a message. `None` if that needs more of it.
///
/// A line of a long message may start with a number too, and a false count would swallow the
/// messages after it. So it takes a priority, and among lines also the start of a header.
fn is_message(text: &[u8], may_grow: bool, follows_line: bool) -> Option<bool> {
    let is_short = |text: &[u8]| {
        may_grow && text.len() < TELLING_BYTES && memchr::memchr2(b'\n', 0, text).is_none()
    };
    match priority(text) {
        None => (!is_short(text)).then_some(false),
        Some(_) if !follows_line => Some(true),
        Some((_, [b'1' | b'-', b' ', ..])) => Some(true),
        Some((_, [b'1' | b'2', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'-', ..])) => Some(true),
        Some((_, mut rest @ [_, _, _, b' ', ..])) => Some(month(&mut rest).is_some()),
        Some((_, rest)) => (!is_short(rest)).then_some(false),
    }
}

/// `at`, or just before it if that is inside a UTF-8 character.
fn boundary(text: &[u8], at: usize) -> usize {
    let starts_character = |&index: &usize| text[index] & 0xc0 != 0x80;
    let mut near = (at.saturating_sub(3).max(1)..=at).rev();
    near.find(starts_character).unwrap_or(at)
}
