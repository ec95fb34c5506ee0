//! The syntax of `java.util.Properties`, read as UTF-8.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use super::secret::looks_secret;
use super::{Diagnostic, Diagnostics, Origin, Severity};

/// One key and its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Property {
    /// The key, unescaped and trimmed.
    pub key: String,
    /// The value, unescaped and trimmed, and with its variables replaced once that is done.
    pub value: String,
    /// The value as the file has it, which is what messages show.
    pub written: String,
    /// Where the key stands.
    pub origin: Origin,
    /// Remarks on the syntax, which matter only if the property does.
    pub(super) remarks: Vec<Remark>,
    /// Whether some bytes were not UTF-8, which is harmless in a trailing comment.
    pub(super) is_garbled: bool,
    /// Whether a variable is still in the value. A remark says why, and nothing more can be said.
    pub(super) is_unresolved: bool,
}

/// A problem with how a property is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Remark {
    pub(super) severity: Severity,
    pub(super) problem: Cow<'static, str>,
    pub(super) remedy: Cow<'static, str>,
}

impl Remark {
    const fn fixed(severity: Severity, problem: &'static str, remedy: &'static str) -> Self {
        Self {
            severity,
            problem: Cow::Borrowed(problem),
            remedy: Cow::Borrowed(remedy),
        }
    }

    pub(super) fn error(
        problem: impl Into<Cow<'static, str>>,
        remedy: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            severity: Severity::Error,
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }

    pub(super) fn warning(
        problem: impl Into<Cow<'static, str>>,
        remedy: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(problem, remedy)
        }
    }
}

pub(super) const NOT_UTF8: Remark = Remark::fixed(
    Severity::Error,
    "this line is not valid UTF-8",
    r"save the file as UTF-8, or write each such character as \uXXXX",
);
const BAD_UNICODE_ESCAPE: Remark = Remark::fixed(
    Severity::Error,
    r"`\u` is not followed by the four hexadecimal digits of a character",
    r"write a backslash as `\\`",
);
const NOT_ASCII: Remark = Remark::fixed(
    Severity::Warning,
    "this line is read as UTF-8; Flume would read it as Latin-1",
    r"none is needed, unless Flume must read it too: then write \uXXXX",
);
const LOST_BACKSLASH: Remark = Remark::fixed(
    Severity::Warning,
    r"a single backslash vanishes here, as in Flume: `\d` is read as `d`",
    r"write `\\` for a backslash",
);
const BLANK_AFTER_BACKSLASH: Remark = Remark::fixed(
    Severity::Warning,
    "the next line is joined to this one; Flume would not, because blanks follow the backslash",
    "remove the blanks after the backslash",
);

impl Property {
    /// A diagnostic that points at this property.
    pub(crate) fn diagnostic(
        &self,
        severity: Severity,
        problem: impl Display,
        remedy: impl Display,
    ) -> Diagnostic {
        // Each program has its own way to take a password: `mysql -pWORD`, `curl -u NAME:WORD`.
        let is_hidden = self.key.ends_with(".command")
            || looks_secret(&self.key)
            || looks_secret(&self.written);
        Diagnostic {
            key: self.key.clone(),
            text: (!is_hidden).then(|| self.written.clone()),
            ..Diagnostic::new(severity, &self.origin, problem, remedy)
        }
    }
}

/// Reads every property of a file, in order and with repeats. `file` names it in messages.
///
/// Any bytes are accepted; time and memory are linear in their length.
pub fn parse_properties(file: &str, bytes: &[u8], diagnostics: &mut Diagnostics) -> Vec<Property> {
    let file: Arc<str> = file.into();
    let origin = |line| Origin {
        file: file.clone(),
        line,
    };
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        diagnostics.push(Diagnostic::new(
            Severity::Error,
            &origin(1),
            "the file is in UTF-16",
            "save it as UTF-8",
        ));
        return Vec::new();
    }

    let mut properties = Vec::new();
    let mut lines = (1..).zip(lines(bytes)).peekable();
    while let Some((number, line)) = lines.next() {
        // Files joined with `cat` have marks at the start of later lines too.
        let unmarked = line.strip_prefix(b"\xef\xbb\xbf");
        let line = skip_blanks(unmarked.unwrap_or(line));
        if matches!(line.first(), None | Some(b'#' | b'!')) {
            continue;
        }
        if unmarked.is_some() {
            diagnostics.push(Diagnostic::new(
                Severity::Warning,
                &origin(number),
                "the byte order mark is dropped; Flume would take it as part of the key",
                "save the file without a byte order mark",
            ));
        }
        let mut joined = Vec::new();
        let mut remarks = Vec::new();
        let mut last = line;
        loop {
            let trimmed = last.trim_ascii_end();
            if !is_continued(last) {
                if !is_continued(trimmed)
                    || !lines.peek().is_some_and(|(_, next)| is_fragment(next))
                {
                    break;
                }
                remarks = vec![BLANK_AFTER_BACKSLASH];
            }
            joined.extend_from_slice(&trimmed[..trimmed.len() - 1]);
            last = lines.next().map_or(&[], |(_, line)| skip_blanks(line));
        }
        joined.extend_from_slice(last);
        if !joined.is_empty() {
            properties.push(parse_line(&joined, origin(number), remarks));
        }
    }
    properties
}

/// Whether a line makes sense only as the rest of the one before.
fn is_fragment(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(skip_blanks(line));
    let is_key = [".sources", ".channels", ".sink", ".configfilters"]
        .iter()
        .any(|part| line.contains(part));
    !(line.is_empty() || line.starts_with(['#', '!']) || is_key)
}

/// Splits at LF, CR and CRLF.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&b| b == b'\n').flat_map(|line| {
        line.strip_suffix(b"\r")
            .unwrap_or(line)
            .split(|&b| b == b'\r')
    })
}

/// Java's blanks, and those that come with text pasted from a web page or typed in a CJK layout.
fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\x0c' | '\u{a0}' | '\u{200b}' | '\u{3000}')
}

fn skip_blanks(line: &[u8]) -> &[u8] {
    let text = line.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    &line[text.len() - text.trim_start_matches(is_blank).len()..]
}

fn is_continued(line: &[u8]) -> bool {
    line.iter().rev().take_while(|&&b| b == b'\\').count() % 2 == 1
}

/// Flume's trimming, which also removes control characters.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

fn parse_line(bytes: &[u8], origin: Origin, mut remarks: Vec<Remark>) -> Property {
    let line = String::from_utf8_lossy(bytes);
    let is_garbled = line.as_bytes() != bytes;

    let mut escaped = false;
    let key_end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || is_blank(c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(key_end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(is_blank);
    let written = rest
        .strip_prefix(['=', ':'])
        .unwrap_or(rest)
        .trim_start_matches(is_blank);
    let written = written.trim_end_matches(is_blank);
    if is_garbled && key.contains(char::REPLACEMENT_CHARACTER) {
        remarks.push(NOT_UTF8);
    } else if !is_garbled && !line.is_ascii() {
        remarks.push(NOT_ASCII);
    }
    Property {
        key: trim(&unescape(key, &mut remarks)).into(),
        value: trim(&unescape(written, &mut remarks)).into(),
        written: written.into(),
        origin,
        remarks,
        is_garbled,
        is_unresolved: false,
    }
}

fn unescape(text: &str, remarks: &mut Vec<Remark>) -> String {
    let mut remark = |remark| {
        if !remarks.contains(&remark) {
            remarks.push(remark);
        }
    };
    // Escapes give UTF-16 units, and two of them may form one character.
    let mut units: Vec<u16> = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match (c, (c == '\\').then(|| chars.next()).flatten()) {
            (_, Some('t')) => '\t',
            (_, Some('n')) => '\n',
            (_, Some('r')) => '\r',
            (_, Some('f')) => '\x0c',
            (_, Some('u')) => {
                match (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)?)) {
                    Some(unit) => units.push(unit as u16),
                    None => remark(BAD_UNICODE_ESCAPE),
                }
                continue;
            }
            (_, Some(next)) => {
                if !matches!(next, '\\' | '=' | ':' | '#' | '!' | ' ' | '"' | '\'' | '/') {
                    remark(LOST_BACKSLASH);
                }
                next
            }
            ('\\', None) => break,
            (c, None) => c,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).unwrap_or_else(|_| {
        remark(BAD_UNICODE_ESCAPE);
        String::from_utf16_lossy(&units)
    })
}
