//! Lines: LF or CRLF ends one, and one that is too long continues in the next event.

use std::sync::Arc;

use super::{
    BadInput, Charset, DecodePolicy, Deserializer, Ending, Events, Format, Input, Limit,
    MULTILINE_KEYS, Multiline,
};
use crate::config::{Component, key, keys};

keys! {
    KEYS;
    /// The longest event, in UTF-16 units. The rest of a longer line goes into further events. If
    /// the source has a `json` or `lua` interceptor, the default is 8388608.
    MAX_LINE_LENGTH: usize = key("maxLineLength").default("2048").at_least(1);
    /// The charset of event bodies.
    OUTPUT_CHARSET: Charset = key("outputCharset").default("UTF-8");
}

pub(crate) const LINE: Component<Format> = Component {
    alias: "LINE",
    classes: &["org.apache.flume.serialization.LineDeserializer"],
    help: "One event for each line, or for each group of lines that a pattern marks out.",
    keys: &[KEYS, MULTILINE_KEYS],
    configure: |settings| {
        Some(Format::lines(Lines {
            output: settings.get(OUTPUT_CHARSET),
            multiline: Multiline::configure(settings),
            refuses_binary: true,
            ..Lines::new(settings.get(MAX_LINE_LENGTH))
        }))
    },
};

/// What is done to the bytes of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conversion {
    /// Nothing, whatever the input declares.
    Never,
    /// Nothing, unless the input starts with the byte order mark of UTF-16, or the output has
    /// another charset.
    IfNeeded,
    /// They are decoded.
    Decode(DecodePolicy),
}

/// How text is split into events.
#[derive(Clone)]
pub(crate) struct Lines {
    /// In UTF-16 units.
    pub max_length: usize,
    pub charset: Charset,
    pub conversion: Conversion,
    pub output: Charset,
    pub multiline: Option<Multiline>,
    /// Whether a file of a known binary kind is a fault.
    pub refuses_binary: bool,
}

impl Lines {
    /// Lines whose bytes pass unchanged.
    pub fn new(max_length: usize) -> Self {
        Self {
            max_length,
            charset: Charset::Utf8,
            conversion: Conversion::IfNeeded,
            output: Charset::Utf8,
            multiline: None,
            refuses_binary: false,
        }
    }

    /// Decodes the input if a charset or a policy is given.
    pub fn decode(
        &mut self,
        charset: Option<Charset>,
        policy: Option<DecodePolicy>,
        default_policy: DecodePolicy,
    ) {
        if charset.is_some() || policy.is_some() {
            self.charset = charset.unwrap_or(Charset::Utf8);
            self.conversion = Conversion::Decode(policy.unwrap_or(default_policy));
        }
    }

    /// `None` while `head` could still be the start of a byte order mark.
    pub fn open(self: &Arc<Self>, head: &[u8], is_all: bool) -> Option<Splitter> {
        if !is_all && matches!(head, [] | [0xef | 0xfe | 0xff] | [0xef, 0xbb]) {
            return None;
        }
        let is_wide = |charset: Charset| charset.line_ends().1.len() > 1;
        let (charset, mark_bytes) = Charset::from_mark(head)
            .filter(|(marked, _)| {
                self.conversion != Conversion::Never || is_wide(*marked) == is_wide(self.charset)
            })
            .unwrap_or((self.charset, 0));
        let policy = match self.conversion {
            Conversion::Never => None,
            Conversion::IfNeeded => (charset != self.output).then_some(DecodePolicy::Replace),
            Conversion::Decode(policy) => Some(policy),
        };
        Some(Splitter {
            lines: self.clone(),
            charset,
            policy,
            mark_bytes: mark_bytes as u64,
        })
    }
}

/// A line, or as much of one as fits.
#[derive(Clone, Copy)]
pub(super) struct Line {
    /// Without its line end.
    pub len: usize,
    /// With it.
    pub consumed: usize,
    pub is_cut: bool,
}

/// Splits one input.
pub(crate) struct Splitter {
    lines: Arc<Lines>,
    charset: Charset,
    /// `None` if bytes pass unchanged.
    policy: Option<DecodePolicy>,
    mark_bytes: u64,
}

impl Deserializer for Splitter {
    fn split(&mut self, input: Input<'_>, out: &mut Events) -> Result<(), BadInput> {
        self.skip_to_line(input, out);
        if let Some(multiline) = &self.lines.multiline {
            return multiline.split(self, input, out);
        }
        let limit = Limit::Units(self.lines.max_length);
        while !out.is_full() {
            let (start, rest) = (out.position, input.after(out.position));
            let Some(line) = self.next_line(rest, limit, input.ending) else {
                break;
            };
            let end = start + line.consumed as u64;
            if self.policy.is_none() {
                out.push_input(start, line.len, end);
            } else {
                let text_start = out.text.len();
                out.repairs += self.decode(&rest[..line.len], start, &mut out.text)?;
                self.push_text(text_start, end, out);
            }
            out.cuts += u64::from(line.is_cut);
        }
        Ok(())
    }
}

impl Splitter {
    /// Passes a byte order mark, or the end of a line that was sent before it had one.
    fn skip_to_line(&self, input: Input<'_>, out: &mut Events) {
        if out.position <= self.mark_bytes {
            out.position = self.mark_bytes.min(input.start + input.bytes.len() as u64);
            return;
        }
        let (cr, lf) = self.charset.line_ends();
        let rest = input.after(out.position);
        if !input.bytes[..input.bytes.len() - rest.len()].ends_with(lf)
            && let Some(after) = rest.strip_prefix(cr).unwrap_or(rest).strip_prefix(lf)
        {
            out.position += (rest.len() - after.len()) as u64;
        }
    }

    /// The line that starts `bytes`, if enough of it is there to tell where its event ends.
    #[inline(always)]
    pub(super) fn next_line(&self, bytes: &[u8], limit: Limit, ending: Ending) -> Option<Line> {
        let (Limit::Units(max) | Limit::Bytes(max)) = limit;
        // Whatever the charset, this much holds the longest event, a character more and a line end.
        let reach = max.saturating_mul(4).saturating_add(16);
        let seen = &bytes[..bytes.len().min(reach)];
        let (len, consumed) = match self.find_line_end(seen) {
            Some(found) => found,
            None if seen.len() == reach => (reach, reach),
            None if ending == Ending::Closed && !bytes.is_empty() => (seen.len(), seen.len()),
            None => return None,
        };
        let fitting = self.charset.fitting(&seen[..len], limit);
        let is_cut = fitting < len;
        Some(Line {
            len: fitting,
            consumed: if is_cut { fitting } else { consumed },
            is_cut,
        })
    }

    /// The length of the first line, without and with its end.
    #[inline]
    fn find_line_end(&self, bytes: &[u8]) -> Option<(usize, usize)> {
        let (cr, lf) = self.charset.line_ends();
        if lf.len() == 1 {
            let at = memchr::memchr(b'\n', bytes)?;
            return Some((at - usize::from(at > 0 && bytes[at - 1] == b'\r'), at + 1));
        }
        let at = memchr::memchr_iter(b'\n', bytes)
            .map(|index| index & !1)
            .find(|&index| bytes[index..].starts_with(lf))?;
        let line = &bytes[..at];
        Some((line.strip_suffix(cr).unwrap_or(line).len(), at + 2))
    }

    /// Appends a line that starts at `offset`, as UTF-8 if it is decoded at all. Counts repairs.
    pub(super) fn decode(
        &self,
        line: &[u8],
        offset: u64,
        text: &mut Vec<u8>,
    ) -> Result<u64, BadInput> {
        let Some(policy) = self.policy else {
            text.extend_from_slice(line);
            return Ok(0);
        };
        self.charset.decode(line, policy, text).map_err(|index| {
            let name = self.charset.name();
            let (cause, remedy) = match self.mark_bytes {
                0 => ("", "correct inputCharset"),
                _ => (
                    ", which the byte order mark at the start of the file declares, whatever inputCharset says",
                    "remove the mark if it is wrong",
                ),
            };
            BadInput {
                offset: offset + index as u64,
                problem: format!(
                    "the text is not valid {name}{cause}; {remedy}, or set decodeErrorPolicy to \
                     REPLACE or IGNORE"
                ),
            }
        })
    }

    /// Adds the event whose text was appended from `start`.
    pub(super) fn push_text(&self, start: usize, end: u64, out: &mut Events) {
        if self.policy.is_some() && self.lines.output != Charset::Utf8 {
            let decoded = out.text.len();
            let mut encoded = Vec::with_capacity(decoded - start);
            let text = String::from_utf8_lossy(&out.text[start..]);
            self.lines.output.encode(&text, &mut encoded);
            out.text.splice(start.., encoded);
        }
        out.push_text(start, end);
    }
}
