//! Problems found in a configuration.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::secret::looks_secret;
use super::{Secrecy, redact};

use crate::wording::counted;

/// As much of the start of `text` as fits in `bytes`.
pub(crate) fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Makes text safe for one line of a terminal or a log, by escaping control characters and those
/// that reorder text.
///
/// ```
/// assert_eq!(penstock::internal::config::printable("é\x1b[2J\n"), r"é\u{1b}[2J\n");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
    };
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// As much of `text` as helps, made printable.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(600) {
        Some((end, _)) => format!("{}...", printable(&text[..end])),
        None => printable(text).into(),
    }
}

/// A place in a configuration file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// The file, as the user named it.
    pub file: Arc<str>,
    /// The line, from 1; 0 for the file as a whole.
    pub line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", printable(&self.file)),
            line => write!(f, "{}:{line}", printable(&self.file)),
        }
    }
}

/// Whether a problem keeps the agent from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The agent runs, perhaps not as meant.
    Warning,
    /// The agent refuses to start.
    Error,
}

/// One problem: where it is, what is wrong and what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Error or warning.
    pub severity: Severity,
    /// The offending line, or for a missing key the line that declares its component.
    pub origin: Origin,
    /// The whole key; empty if the problem is not about one.
    pub key: String,
    /// The value as written, before substitution. Never a secret.
    pub text: Option<String>,
    /// What is wrong.
    pub problem: String,
    /// What to do about it.
    pub remedy: String,
}

impl Diagnostic {
    pub(crate) fn new(
        severity: Severity,
        origin: &Origin,
        problem: impl fmt::Display,
        remedy: impl fmt::Display,
    ) -> Self {
        Self {
            severity,
            origin: origin.clone(),
            key: String::new(),
            text: None,
            problem: redact(&problem.to_string(), Secrecy::Possible).into(),
            remedy: redact(&remedy.to_string(), Secrecy::Possible).into(),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        write!(f, "{}: {severity}: {}", self.origin, excerpt(&self.problem))?;
        if !self.key.is_empty() {
            // A full-width sign separates nothing, so the secret after it is part of the key.
            let key = match self.key.split_inclusive(['：', '＝']).next() {
                Some(start) if looks_secret(start) => start,
                _ => &self.key,
            };
            write!(f, "\n    {}", excerpt(key))?;
        }
        if let Some(text) = &self.text {
            write!(f, " = {}", excerpt(text))?;
        }
        write!(f, "\n    remedy: {}", excerpt(&self.remedy))
    }
}

/// The problems found so far.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Every problem.
    pub fn all(&self) -> &[Diagnostic] {
        &self.0
    }

    /// How many are errors.
    pub fn errors(&self) -> usize {
        self.0
            .iter()
            .filter(|d| d.severity == Severity::Error)
            .count()
    }

    /// Such as "1 error, 2 warnings".
    pub fn tally(&self) -> String {
        format!(
            "{}, {}",
            counted(self.errors(), "error", "errors"),
            counted(self.0.len() - self.errors(), "warning", "warnings")
        )
    }

    /// Orders the problems by file and line.
    pub fn sort(&mut self) {
        self.0.sort_by(|a, b| a.origin.cmp(&b.origin));
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(super) fn hide_values(&mut self, is_secret: impl Fn(&str) -> bool) {
        self.0
            .iter_mut()
            .filter(|diagnostic| is_secret(&diagnostic.key))
            .for_each(|diagnostic| diagnostic.text = None);
    }

    pub(crate) fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|diagnostic| writeln!(f, "{diagnostic}"))
    }
}

impl std::error::Error for Diagnostics {}
