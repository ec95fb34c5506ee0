//! The types that a key can have.

use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use super::Declaration;

/// A type that a key's text is read as.
///
/// | Type | Text |
/// |---|---|
/// | `String`, `PathBuf` | as it stands |
/// | `bool`, `u16`, `u32`, `u64`, `usize`, `i32`, `i64` | numbers are within the declared range, by default from 0 |
/// | `Duration` | a number, in the declared unit |
/// | [`Name`], an enum from [`choices!`](super::choices) | one word |
/// | `Vec<String>` | names, separated by blanks or commas |
/// | `Vec<PathBuf>` | paths, separated by commas |
/// | `Option<T>` | may be left out |
/// | `()` | anything: the key is accepted and has no effect |
///
/// Implement it for a type that several components read, such as a charset.
pub trait Value: Sized {
    /// What the reference pages call the type.
    const TYPE_NAME: &'static str;
    /// The words allowed, if they are few.
    const CHOICES: &'static [&'static str] = &[];
    /// Whether a `#` starts a comment, as it does wherever no valid value contains one.
    const ENDS_AT_COMMENT: bool = true;
    #[doc(hidden)]
    const OPTIONAL: bool = false;
    #[doc(hidden)]
    const NO_EFFECT: bool = false;
    #[doc(hidden)]
    const NEEDS_UNIT: bool = false;

    /// Reads text that is trimmed and not empty. The error says what was expected, and completes
    /// the remedy "write ...": "a whole number".
    fn parse(text: &str, declaration: &Declaration) -> Result<Self, String>;

    /// Stands in for a missing or bad value, so that configuring can go on.
    fn placeholder() -> Self;

    /// A problem and its remedy, if `text` is valid but probably not what was meant.
    fn doubt(_text: &str) -> Option<(&'static str, &'static str)> {
        None
    }
}

/// Declares an enum whose variants are the words that a key accepts, in any letter case.
#[doc(hidden)]
#[macro_export]
macro_rules! __config_choices {
    (
        $(#[$meta:meta])* $visibility:vis enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($(#[$variant_meta])* $variant),+
        }

        impl $crate::internal::config::Value for $name {
            const TYPE_NAME: &'static str = "word";
            const CHOICES: &'static [&'static str] = &[$($word),+];

            fn parse(text: &str, _: &$crate::internal::config::Declaration) -> ::std::result::Result<Self, String> {
                $(if text.eq_ignore_ascii_case($word) {
                    return Ok(Self::$variant);
                })+
                Err(format!("one of {}", Self::CHOICES.join(", ")))
            }

            fn placeholder() -> Self {
                [$(Self::$variant),+][0]
            }
        }
    };
}

/// One word, such as the name or type of a component. Unlike a `String`, a comment may follow it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Name(pub String);

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Value for Name {
    const TYPE_NAME: &'static str = "name";

    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        if text.contains(is_separator) {
            return Err("a single name".into());
        }
        Ok(Self(text.into()))
    }

    fn placeholder() -> Self {
        Self::default()
    }
}

pub(super) fn is_separator(c: char) -> bool {
    c.is_whitespace() || c == ','
}

/// Straight ones, and those that a word processor makes of them.
const QUOTES: [char; 7] = ['"', '\'', '“', '”', '„', '‘', '’'];
pub(super) const QUOTES_STAY: &str = "the quotes are part of this value, as in Flume";

/// Whether a word, or some word of a list, starts with a quote.
pub(super) fn has_quoted_word(text: &str) -> bool {
    text.split(is_separator)
        .any(|word| word.starts_with(QUOTES))
}

fn doubt_text(text: &str) -> Option<(&'static str, &'static str)> {
    let is_enclosed_by = |quotes: &[char]| {
        text.strip_prefix(quotes)
            .and_then(|rest| rest.split_once(quotes))
            .is_some_and(|(_, after)| after.is_empty())
    };
    let kinds = [&QUOTES[..1], &QUOTES[1..2], &QUOTES[2..]];
    if kinds.into_iter().any(is_enclosed_by) {
        return Some((QUOTES_STAY, "remove them, unless that is meant"));
    }
    (text.contains(" #") || text.contains("\t#")).then_some((
        "the `#` and what follows it are part of this value, as in Flume",
        "if it is a comment, move it to a line of its own",
    ))
}

impl Value for String {
    const TYPE_NAME: &'static str = "text";
    const ENDS_AT_COMMENT: bool = false;

    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        Ok(text.into())
    }

    fn placeholder() -> Self {
        Self::new()
    }

    fn doubt(text: &str) -> Option<(&'static str, &'static str)> {
        doubt_text(text)
    }
}

impl Value for PathBuf {
    const TYPE_NAME: &'static str = "path";
    const ENDS_AT_COMMENT: bool = false;

    fn parse(text: &str, declaration: &Declaration) -> Result<Self, String> {
        match text.strip_prefix("~/") {
            Some(rest) if declaration.default == Some(text) => std::env::home_dir()
                .map(|home| home.join(rest))
                .ok_or_else(|| "a path, since this user has no home directory".into()),
            _ if text.contains('\0') => Err("a path without a NUL character".into()),
            _ => Ok(text.into()),
        }
    }

    fn placeholder() -> Self {
        Self::new()
    }

    fn doubt(text: &str) -> Option<(&'static str, &'static str)> {
        if text.starts_with("~/") {
            return Some((
                "`~` is a directory of that name, as in Flume",
                "write ${env:HOME} for the home directory",
            ));
        }
        doubt_text(text)
    }
}

impl Value for Vec<PathBuf> {
    const TYPE_NAME: &'static str = "paths";
    const ENDS_AT_COMMENT: bool = false;

    fn parse(text: &str, declaration: &Declaration) -> Result<Self, String> {
        let paths = text
            .split(',')
            .map(str::trim)
            .filter(|path| !path.is_empty());
        let paths: Self = paths
            .map(|path| PathBuf::parse(path, declaration))
            .collect::<Result<_, _>>()?;
        if paths.is_empty() {
            return Err("at least one path".into());
        }
        Ok(paths)
    }

    fn placeholder() -> Self {
        Self::new()
    }

    fn doubt(text: &str) -> Option<(&'static str, &'static str)> {
        PathBuf::doubt(text)
    }
}

/// Names in the order written, each once.
impl Value for Vec<String> {
    const TYPE_NAME: &'static str = "names";

    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        let mut seen = std::collections::HashSet::new();
        let names = text
            .split(is_separator)
            .filter(|name| !name.is_empty() && seen.insert(*name));
        let names: Self = names.map(String::from).collect();
        if names.is_empty() {
            return Err("at least one name".into());
        }
        Ok(names)
    }

    fn placeholder() -> Self {
        Self::new()
    }

    fn doubt(text: &str) -> Option<(&'static str, &'static str)> {
        text.contains(',').then_some((
            "the commas separate names here; Flume would take them as part of a name",
            "separate the names with spaces",
        ))
    }
}

/// Anything but `true` is false, as in Flume.
impl Value for bool {
    const TYPE_NAME: &'static str = "boolean";

    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        // Flume would read `ssl = "true"` as false.
        if has_quoted_word(text) && text.trim_matches(QUOTES).eq_ignore_ascii_case("true") {
            return Err("true".into());
        }
        Ok(text.eq_ignore_ascii_case("true"))
    }

    fn placeholder() -> Self {
        false
    }

    fn doubt(text: &str) -> Option<(&'static str, &'static str)> {
        let is_clear = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
        (!is_clear).then_some((
            "anything but `true` means false, as in Flume",
            "write true or false",
        ))
    }
}

fn parse_integer(text: &str, minimum: i64, maximum: i64) -> Result<i64, String> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (minimum..=maximum).contains(number));
    number.ok_or_else(|| match (minimum, maximum) {
        (i64::MIN, i64::MAX) => "a whole number".into(),
        (_, i64::MAX) => format!("a whole number, {minimum} or more"),
        _ => format!("a whole number from {minimum} to {maximum}"),
    })
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            const TYPE_NAME: &'static str = "number";

            fn parse(text: &str, declaration: &Declaration) -> Result<Self, String> {
                let minimum = declaration.minimum.max(Self::MIN as i64);
                let maximum = i128::from(declaration.maximum).min(Self::MAX as i128) as i64;
                parse_integer(text, minimum, maximum).map(|number| number as Self)
            }

            fn placeholder() -> Self {
                1
            }
        }
    )*};
}

integers!(u16, u32, u64, usize, i32, i64);

/// A negative number, where the declaration allows one, is zero.
impl Value for Duration {
    const TYPE_NAME: &'static str = "time";
    const NEEDS_UNIT: bool = true;

    fn parse(text: &str, declaration: &Declaration) -> Result<Self, String> {
        // People write Long.MAX_VALUE for "never"; adding that to an `Instant` would overflow.
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        let count = parse_integer(text, declaration.minimum, declaration.maximum)?.max(0);
        let nanos = declaration.unit.unwrap_or_default().as_nanos() * count as u128;
        Ok(Self::from_nanos(nanos.min(CENTURY.as_nanos()) as u64))
    }

    fn placeholder() -> Self {
        Self::from_secs(1)
    }
}

impl<T: Value> Value for Option<T> {
    const TYPE_NAME: &'static str = T::TYPE_NAME;
    const CHOICES: &'static [&'static str] = T::CHOICES;
    const ENDS_AT_COMMENT: bool = T::ENDS_AT_COMMENT;
    const OPTIONAL: bool = true;
    const NEEDS_UNIT: bool = T::NEEDS_UNIT;

    fn parse(text: &str, declaration: &Declaration) -> Result<Self, String> {
        T::parse(text, declaration).map(Some)
    }

    fn placeholder() -> Self {
        None
    }

    fn doubt(text: &str) -> Option<(&'static str, &'static str)> {
        T::doubt(text)
    }
}

impl Value for () {
    const TYPE_NAME: &'static str = "any";
    const OPTIONAL: bool = true;
    const NO_EFFECT: bool = true;

    fn parse(_: &str, _: &Declaration) -> Result<Self, String> {
        Ok(())
    }

    fn placeholder() -> Self {}
}
