//! The replacement strings of `Matcher.replaceAll`.

use super::{Finder, Groups, Invalid};

/// What takes the place of each match.
#[derive(Clone, Debug, Default)]
pub struct Replacement {
    /// Each group, after the text that precedes it.
    groups: Vec<(String, usize)>,
    tail: String,
}

impl Replacement {
    /// Reads `text`, whose groups are those of `finder`.
    pub fn new(text: &str, finder: &Finder) -> Result<Self, Invalid> {
        let mut replacement = Self::default();
        let mut rest = text;
        while let Some(c) = take_char(&mut rest) {
            match c {
                '\\' => replacement.tail.push(
                    take_char(&mut rest)
                        .ok_or_else(|| Invalid("the replacement ends in a backslash".into()))?,
                ),
                '$' => {
                    let before = std::mem::take(&mut replacement.tail);
                    replacement
                        .groups
                        .push((before, take_group(&mut rest, finder)?));
                }
                _ => replacement.tail.push(c),
            }
        }
        Ok(replacement)
    }

    /// The groups that it uses.
    pub fn groups(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().map(|(_, group)| *group)
    }

    /// Appends the replacement for one match in `text`.
    #[inline]
    pub fn expand(&self, text: &[u8], groups: Groups<'_>, out: &mut Vec<u8>) {
        for (before, group) in &self.groups {
            out.extend_from_slice(before.as_bytes());
            out.extend_from_slice(&text[groups.get(*group).unwrap_or_default()]);
        }
        out.extend_from_slice(self.tail.as_bytes());
    }
}

fn take_char(rest: &mut &str) -> Option<char> {
    rest.chars()
        .next()
        .inspect(|c| *rest = &rest[c.len_utf8()..])
}

/// What follows `$`.
fn take_group(rest: &mut &str, finder: &Finder) -> Result<usize, Invalid> {
    if let Some((name, after)) = rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
        *rest = after;
        let index = finder
            .names
            .iter()
            .position(|known| known == name && !name.is_empty());
        return index
            .map(|index| index + 1)
            .ok_or_else(|| Invalid(format!("the pattern has no group named {name:?}")));
    }
    let digit = |rest: &str| Some(rest.chars().next()?.to_digit(10)? as usize);
    let mut group = digit(rest).ok_or_else(|| Invalid(r"a `$` names no group; the character itself is `\$`, with the backslash doubled in a properties file".into()))?;
    if group > finder.group_count() {
        return Err(Invalid(format!("the pattern has no group {group}")));
    }
    *rest = &rest[1..];
    while let Some(longer) = digit(rest)
        .map(|digit| group * 10 + digit)
        .filter(|&longer| longer <= finder.group_count())
    {
        (group, *rest) = (longer, &rest[1..]);
    }
    Ok(group)
}
