//! The tokens of lenient JSON.

use memchr::{memchr, memchr2, memmem};
use serde::de::IgnoredAny;

use super::Error;

#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    rest: &'a [u8],
    len: usize,
}

fn ends_word(byte: u8) -> bool {
    byte.is_ascii_whitespace() || b"{}[]:,;=#/\\".contains(&byte)
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            rest: text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text),
            len: text.len(),
        }
    }

    #[cold]
    pub fn expected(&self, expected: &'static str) -> Error {
        let at = self.len - self.rest.len();
        Error::Syntax { expected, at }
    }

    /// The first byte of the next token.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>, Error> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            match self.rest {
                [b'#', ..] | [b'/', b'/' | b'*', ..] => self.skip_comment()?,
                rest => return Ok(rest.first().copied()),
            }
        }
    }

    /// Like [`peek`](Self::peek), where a comment would be someone's text.
    pub fn peek_past_blanks(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.first().copied()
    }

    /// What was taken since the scanner was at `start`.
    pub fn since(&self, start: Self) -> &'a [u8] {
        &start.rest[..start.rest.len() - self.rest.len()]
    }

    /// Takes a value that needs no leniency.
    pub fn standard_value(&mut self) -> Result<&'a [u8], Error> {
        let mut values = serde_json::Deserializer::from_slice(self.rest).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => {}
            Some(Err(error)) => return Err(self.not_standard(&error)),
            None => return Err(self.expected("a value")),
        }
        let value;
        (value, self.rest) = self.rest.split_at(values.byte_offset());
        Ok(value)
    }

    #[cold]
    fn not_standard(mut self, error: &serde_json::Error) -> Error {
        let lines = self.rest.split_inclusive(|byte| *byte == b'\n');
        let before: usize = lines
            .take(error.line().saturating_sub(1))
            .map(<[u8]>::len)
            .sum();
        let at = (before + error.column()).saturating_sub(1);
        self.rest = self.rest.get(at..).unwrap_or_default();
        self.expected(match self.word() {
            _ if error.is_eof() => "more of the record after the end",
            b"NaN" | b"Infinity" => "standard JSON, which has no NaN or Infinity,",
            _ => "standard JSON",
        })
    }

    #[cold]
    fn skip_comment(&mut self) -> Result<(), Error> {
        let end = match self.rest.strip_prefix(b"/*") {
            Some(inside) => memmem::find(inside, b"*/").map(|end| end + 4),
            None => Some(memchr2(b'\n', b'\r', self.rest).unwrap_or(self.rest.len())),
        };
        self.rest = &self.rest[end.ok_or_else(|| self.expected("an end to the comment"))?..];
        Ok(())
    }

    #[inline]
    pub fn has(&mut self, byte: u8) -> Result<bool, Error> {
        let is_next = self.peek()? == Some(byte);
        self.rest = &self.rest[usize::from(is_next)..];
        Ok(is_next)
    }

    #[inline]
    pub fn take(&mut self, byte: u8, what: &'static str) -> Result<(), Error> {
        if self.has(byte)? {
            Ok(())
        } else {
            Err(self.expected(what))
        }
    }

    /// Takes a `null`, if that is next.
    #[inline]
    pub fn null(&mut self) -> Result<bool, Error> {
        let is_null =
            matches!(self.peek()?, Some(b'n' | b'N')) && self.word().eq_ignore_ascii_case(b"null");
        if is_null {
            self.rest = &self.rest[4..];
        }
        Ok(is_null)
    }

    fn word(&self) -> &'a [u8] {
        let end = self.rest.iter().position(|&byte| ends_word(byte));
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    /// Reads an array or object, whichever `opening` starts, with `item` for each of its parts.
    #[inline]
    pub fn items(
        &mut self,
        opening: u8,
        what: &'static str,
        mut item: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (closing, next) = match opening {
            b'[' => (b']', "`,` or `]`"),
            _ => (b'}', "`,` or `}`"),
        };
        self.take(opening, what)?;
        if self.has(closing)? {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.has(b',')? && !self.has(b';')? {
                return self.take(closing, next);
            }
        }
    }

    /// A member's name, and the sign after it.
    #[inline]
    pub fn name<'b>(&mut self, scratch: &'b mut Vec<u8>) -> Result<&'b [u8], Error>
    where
        'a: 'b,
    {
        let name = self.text("a name", scratch)?;
        if !self.has(b':')? {
            self.take(b'=', "`:`")?;
            self.rest = self.rest.strip_prefix(b">").unwrap_or(self.rest);
        }
        Ok(name)
    }

    /// A string or a bare word. `scratch` is used only if it has escapes.
    #[inline]
    pub fn text<'b>(
        &mut self,
        what: &'static str,
        scratch: &'b mut Vec<u8>,
    ) -> Result<&'b [u8], Error>
    where
        'a: 'b,
    {
        if let Some(quote @ (b'"' | b'\'')) = self.peek()?
            && let Some(end) = memchr2(quote, b'\\', &self.rest[1..])
            && let (text, [last, rest @ ..]) = self.rest[1..].split_at(end)
            && *last == quote
        {
            self.rest = rest;
            return Ok(text);
        }
        scratch.clear();
        self.append_text(what, scratch)?;
        Ok(scratch)
    }

    /// Appends a string or a bare word.
    pub fn append_text(&mut self, what: &'static str, out: &mut Vec<u8>) -> Result<(), Error> {
        let Some(quote @ (b'"' | b'\'')) = self.peek()? else {
            let word = self.word();
            if word.is_empty() {
                return Err(self.expected(what));
            }
            self.rest = &self.rest[word.len()..];
            out.extend_from_slice(word);
            return Ok(());
        };
        self.rest = &self.rest[1..];
        loop {
            let end = memchr2(quote, b'\\', self.rest);
            let end = end.ok_or_else(|| self.expected("an end to the string"))?;
            out.extend_from_slice(&self.rest[..end]);
            let is_closed = self.rest[end] == quote;
            self.rest = &self.rest[end + 1..];
            if is_closed {
                return Ok(());
            }
            let escaped = self
                .escape()
                .ok_or_else(|| self.expected("a valid escape"))?;
            out.extend_from_slice(escaped.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    /// What follows a backslash. Half a surrogate pair, as from a client that cut a string, is U+FFFD.
    fn escape(&mut self) -> Option<char> {
        let letter = *self.rest.split_off_first()?;
        if letter != b'u' {
            let index = memchr(letter, b"\"'\\/\nbfnrt")?;
            return Some(b"\"'\\/\n\x08\x0c\n\r\t"[index].into());
        }
        let unit = |text: &[u8]| {
            let mut digits = text.get(..4)?.iter();
            digits.try_fold(0, |unit, &digit| {
                Some(unit << 4 | char::from(digit).to_digit(16)? as u16)
            })
        };
        let first = unit(self.rest)?;
        self.rest = &self.rest[4..];
        let second = self.rest.strip_prefix(b"\\u").and_then(unit);
        let decoded = char::decode_utf16([first].into_iter().chain(second)).next()?;
        let decoded = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
        if decoded.len_utf16() == 2 {
            self.rest = &self.rest[6..];
        }
        Some(decoded)
    }

    /// Passes over any value that nests at most `depth` deep.
    pub fn skip(&mut self, depth: usize, scratch: &mut Vec<u8>) -> Result<(), Error> {
        let Some(opening @ (b'[' | b'{')) = self.peek()? else {
            return self.text("a value", scratch).map(drop);
        };
        let depth = depth.checked_sub(1).ok_or(Error::TooDeep)?;
        self.items(opening, "a value", |json| {
            if opening == b'{' {
                json.name(scratch)?;
            }
            json.skip(depth, scratch)
        })
    }
}
