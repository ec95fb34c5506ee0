//! The syntax of `java.util.Properties`, read as UTF-8.

use std::fmt::Display;
use std::sync::Arc;

use super::unknown::looks_secret;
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
    pub(crate) remarks: Vec<Remark>,
}

/// A problem with how a property is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remark {
    pub(crate) severity: Severity,
    pub(crate) problem: &'static str,
    pub(crate) remedy: &'static str,
}

const NOT_UTF8: Remark = Remark {
    severity: Severity::Error,
    problem: "this line is not valid UTF-8",
    remedy: "save the file as UTF-8, or write each such character as \\uXXXX",
};
const BAD_UNICODE_ESCAPE: Remark = Remark {
    severity: Severity::Error,
    problem: "`\\u` is not followed by the four hexadecimal digits of a character",
    remedy: "write a backslash as `\\\\`",
};
const NOT_ASCII: Remark = Remark {
    severity: Severity::Warning,
    problem: "this line is read as UTF-8; Flume would read it as Latin-1",
    remedy: "none is needed, unless Flume must read it too: then write \\uXXXX",
};
const LOST_BACKSLASH: Remark = Remark {
    severity: Severity::Warning,
    problem: "a single backslash vanishes here, as in Flume: `\\d` is read as `d`",
    remedy: "write `\\\\` for a backslash",
};
const BLANK_AFTER_BACKSLASH: Remark = Remark {
    severity: Severity::Warning,
    problem: "blanks follow the final backslash, so the next line is not joined to this one",
    remedy: "remove the blanks after the backslash",
};

impl Property {
    /// A diagnostic that points at this property.
    pub(crate) fn diagnostic(
        &self,
        severity: Severity,
        problem: impl Display,
        remedy: impl Display,
    ) -> Diagnostic {
        Diagnostic {
            key: self.key.clone(),
            text: (!looks_secret(&self.key)).then(|| self.written.clone()),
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
    let mut lines = (1..).zip(lines(bytes));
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
        let mut joined = line.to_vec();
        let mut last = line;
        while is_continued(last) {
            joined.pop();
            last = lines.next().map_or(&[], |(_, line)| skip_blanks(line));
            joined.extend_from_slice(last);
        }
        if !joined.is_empty() {
            properties.push(parse_line(&joined, origin(number)));
        }
    }
    properties
}

/// Splits at LF, CR and CRLF.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&b| b == b'\n').flat_map(|line| {
        line.strip_suffix(b"\r")
            .unwrap_or(line)
            .split(|&b| b == b'\r')
    })
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\x0c')
}

fn skip_blanks(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|&&b| is_blank(b.into())).count()..]
}

fn is_continued(line: &[u8]) -> bool {
    line.iter().rev().take_while(|&&b| b == b'\\').count() % 2 == 1
}

/// Flume's trimming, which also removes control characters.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

fn parse_line(bytes: &[u8], origin: Origin) -> Property {
    let mut remarks = Vec::new();
    let line = String::from_utf8_lossy(bytes);
    if line.as_bytes() != bytes {
        remarks.push(NOT_UTF8);
    } else if !line.is_ascii() {
        remarks.push(NOT_ASCII);
    }
    if is_continued(bytes.trim_ascii_end()) {
        remarks.push(BLANK_AFTER_BACKSLASH);
    }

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
    Property {
        key: trim(&unescape(key, &mut remarks)).into(),
        value: trim(&unescape(written, &mut remarks)).into(),
        written: written.trim_end_matches(is_blank).into(),
        origin,
        remarks,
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
            (c, None) => c,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).unwrap_or_else(|_| {
        remark(BAD_UNICODE_ESCAPE);
        String::from_utf16_lossy(&units)
    })
}
