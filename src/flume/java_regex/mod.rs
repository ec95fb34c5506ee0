//! Regular expressions and replacement strings with the meaning that `java.util.regex` gives them.
//!
//! A pattern is parsed by Java's rules and spelt anew for the automata of the `regex` crate. Only
//! lookaround, backreferences and atomic groups need the backtracking of `fancy-regex`, and where that
//! goes back a lot, an engine that remembers its failures takes over. Texts are
//! bytes: a sequence that is not UTF-8 matches as U+FFFD would, and is never changed.
//!
//! ```
//! use penstock::internal::flume::java_regex::Pattern;
//!
//! assert!(Pattern::new(r"^\d+ ")?.is_match(b"404 caf\xe9")?);
//! let names = Pattern::whole(r"(?!.*\.tmp$).*")?;
//! assert!(names.matches_name("app.log") && !names.matches_name("app.tmp"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chain;
mod class;
mod engine;
mod escape;
mod finder;
mod memoized;
mod parse;
mod replacement;
mod tree;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt;
use std::sync::Arc;

use engine::Engine;
pub use finder::{Finder, Groups};
use parse::{Parsed, parse};
pub use replacement::Replacement;
use tree::{Anchor, Dialect, Node, WORD};

/// Why a pattern or replacement cannot be used: Java refuses it, or its meaning cannot be kept.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    fn hollow_loop() -> Self {
        Self("the pattern repeats something that can match nothing, as `(a*)*` does, in a way that only Java can run; make the repeated part take at least one character".into())
    }
}

/// A pattern that backtracks took too many steps on one text. The same text always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the pattern backtracks too much on this text")]
pub struct Overrun;

/// Tells whether texts match. Clones share it. [`Finder`] also tells where.
#[derive(Clone)]
pub struct Pattern {
    compiled: Arc<Compiled>,
    /// Gives the same answers sooner on a single line of ASCII: `x` in place of `^.*x.*$`.
    for_one_line: Option<Arc<Compiled>>,
}

#[derive(Debug)]
struct Compiled {
    text: String,
    ascii: Engine,
    /// `None` if bytes beyond ASCII make no difference to `ascii`.
    unicode: Option<Engine>,
    /// For the texts on which Java's anchors differ from the engines', if there are any.
    exact: Option<Engine>,
    /// Whether those include the empty text and each that ends in a line terminator.
    minds_last_line: bool,
    /// They include each that has one of these characters, none of which is ASCII.
    awkward: Option<regex::Regex>,
}

impl Pattern {
    /// A pattern that may match anywhere in a text, like `Matcher.find`.
    pub fn new(text: &str) -> Result<Self, Invalid> {
        Self::trimmed(text, parse(text)?)
    }

    /// A pattern that must match all of a text, like `Matcher.matches`.
    pub fn whole(text: &str) -> Result<Self, Invalid> {
        let mut parsed = parse(text)?;
        parsed.root = Node::Sequence(vec![
            Node::Anchor(Anchor::Start),
            parsed.root,
            Node::Anchor(Anchor::End),
        ]);
        Self::trimmed(text, parsed)
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.compiled.text
    }

    /// Whether `text` matches.
    #[inline]
    pub fn is_match(&self, text: &[u8]) -> Result<bool, Overrun> {
        let shortcut = self
            .for_one_line
            .as_ref()
            .filter(|_| text.is_ascii() && memchr::memchr2(b'\n', b'\r', text).is_none());
        let (engine, text) = shortcut.unwrap_or(&self.compiled).prepare(text);
        engine.is_match(&text)
    }

    /// Whether the name of a file matches. An [`Overrun`] is logged, and counts as no match.
    pub fn matches_name(&self, name: impl AsRef<OsStr>) -> bool {
        let name = name.as_ref();
        self.is_match(name.as_encoded_bytes())
            .unwrap_or_else(|overrun| {
                log::warn!("{name:?} is taken not to match {self:?}: {overrun}");
                false
            })
    }

    /// A `.*` at either end cannot change whether a text matches, but makes the engine walk all of it.
    fn trimmed(text: &str, mut parsed: Parsed) -> Result<Self, Invalid> {
        parsed.root.trim(false);
        let compiled = Compiled::new(text, &parsed)?.into();
        let for_one_line = parsed
            .root
            .trim(true)
            .then(|| Compiled::new(text, &parsed))
            .transpose()?;
        Ok(Self {
            compiled,
            for_one_line: for_one_line.map(Arc::new),
        })
    }
}

impl Compiled {
    fn new(text: &str, parsed: &Parsed) -> Result<Self, Invalid> {
        let root = &parsed.root;
        let is_referenced = |index| {
            root.any(&|node| matches!(node, Node::Backreference { group, .. } if *group == index))
        };
        let is_atomic = root.any(&|node| matches!(node, Node::Atomic(_)));
        if root.has_hollow_loop(|repeat, inner| {
            let is_conditional = inner.has_anchor(|_| true) || inner.needs_backtracking();
            (repeat.min > 1 && is_conditional)
                || (is_atomic && inner.prefers_nothing())
                || inner.has_group_among(is_referenced)
        }) {
            return Err(Invalid::hollow_loop());
        }
        let minds_last_line = root.has_anchor(|anchor| {
            matches!(
                anchor,
                Anchor::LastLineEnd { .. } | Anchor::LineStart { .. }
            )
        });
        let mut awkward = String::new();
        if root.has_anchor(|anchor| {
            matches!(
                anchor,
                Anchor::LineStart { unix: false } | Anchor::LineEnd { unix: false }
            )
        }) {
            awkward += r"\x{85}\x{2028}\x{2029}";
        }
        if root.has_anchor(|anchor| matches!(anchor, Anchor::Boundary { unicode: false, .. })) {
            awkward += &format!(r"[\w~~{WORD}]");
        }
        let minds_unicode = root.width(Dialect::Ascii).0 == 0
            || root.needs_backtracking()
            || root.has_anchor(|anchor| {
                !matches!(
                    anchor,
                    Anchor::Start | Anchor::End | Anchor::LastLineEnd { .. }
                )
            })
            || root.any(&|node| matches!(node, Node::Class(class) if !class.is_ascii()));
        let engine =
            |is_needed: bool, dialect| is_needed.then(|| Engine::new(parsed, dialect)).transpose();
        let awkward = (!awkward.is_empty()).then(|| regex::Regex::new(&format!("[{awkward}]")));
        Ok(Self {
            text: text.into(),
            ascii: Engine::new(parsed, Dialect::Ascii)?,
            unicode: engine(minds_unicode, Dialect::Unicode)?,
            exact: engine(minds_last_line || awkward.is_some(), Dialect::Exact)?,
            minds_last_line,
            awkward: awkward
                .transpose()
                .map_err(|error| Invalid(error.to_string()))?,
        })
    }

    /// The engine for `text`, and what to give it: a copy if it needs UTF-8 and `text` is not.
    #[inline]
    fn prepare<'a>(&self, text: &'a [u8]) -> (&Engine, Cow<'a, [u8]>) {
        let ends_oddly = self.minds_last_line
            && matches!(
                text,
                [] | [.., b'\n' | b'\r'] | [.., 0xc2, 0x85] | [.., 0xe2, 0x80, 0xa8 | 0xa9]
            );
        if !ends_oddly && (self.unicode.is_none() || text.is_ascii()) {
            return (&self.ascii, Cow::Borrowed(text));
        }
        let decoded =
            str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed);
        let is_awkward = ends_oddly
            || self
                .awkward
                .as_ref()
                .is_some_and(|awkward| awkward.is_match(&decoded));
        let engine = if is_awkward {
            &self.exact
        } else {
            &self.unicode
        };
        let decoded = match decoded {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(copy) => Cow::Owned(copy.into_bytes()),
        };
        (engine.as_ref().unwrap_or(&self.ascii), decoded)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests;
