//! Keeps secrets out of messages.
//!
//! A substituted value can surface anywhere: in a path within an I/O error, or in the output of a
//! command. So values are registered here as they are read, and all text is searched on its way out.

use std::borrow::Cow;

use parking_lot::RwLock;

use super::printable;

/// How sure it is that a value is secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Secrecy {
    /// It came from outside the configuration, so it may be.
    Possible,
    /// It came from a config filter, or its name says so.
    Certain,
}

struct Concealed {
    value: String,
    stand_in: String,
    secrecy: Secrecy,
}

/// Longest first, so that a value containing another is replaced whole.
static CONCEALED: RwLock<Vec<Concealed>> = RwLock::new(Vec::new());

/// Values shorter than this occur by chance inside other words, and are replaced only on their own.
const DISTINCTIVE_BYTES: usize = 6;

/// From now on, [`redact`] replaces `value` with `stand_in`.
pub(crate) fn conceal(value: &str, stand_in: &str, secrecy: Secrecy) {
    let value = value.trim();
    let is_trivial = value.parse::<u32>().is_ok() || value.parse::<bool>().is_ok();
    // Replacing every `1` would garble addresses and counts, and give the value away besides.
    if value.len() < 4 || (is_trivial && secrecy == Secrecy::Possible) {
        return;
    }
    let quoted = format!("{value:?}");
    let escaped = printable(value);
    // Commands and lists are split into words, which then travel alone.
    let words = value
        .split(|c: char| c.is_whitespace() || c == ',')
        .filter(|word| word.len() >= DISTINCTIVE_BYTES);
    let mut concealed = CONCEALED.write();
    for form in [value, &quoted[1..quoted.len() - 1], &escaped]
        .into_iter()
        .chain(words.take(64))
    {
        if !concealed
            .iter()
            .any(|known| known.value == form && known.secrecy >= secrecy)
        {
            let at = concealed.partition_point(|known| known.value.len() >= form.len());
            concealed.insert(
                at,
                Concealed {
                    value: form.into(),
                    stand_in: stand_in.into(),
                    secrecy,
                },
            );
        }
    }
}

/// Replaces each value that this process's configuration holds with at least that secrecy by the
/// variable it came from, such as `${env:TOKEN}`.
pub fn redact(text: &str, at_least: Secrecy) -> Cow<'_, str> {
    let concealed = CONCEALED.read();
    let mut found = Vec::new();
    for known in concealed.iter().filter(|known| known.secrecy >= at_least) {
        for (start, value) in text.match_indices(&known.value) {
            let end = start + value.len();
            let is_within_word = text[..start].ends_with(char::is_alphanumeric)
                || text[end..].starts_with(char::is_alphanumeric);
            if value.len() >= DISTINCTIVE_BYTES || !is_within_word {
                found.push((start, end, &known.stand_in));
            }
        }
    }
    if found.is_empty() {
        return Cow::Borrowed(text);
    }
    found.sort_by_key(|&(start, ..)| start);
    let mut redacted = String::new();
    let mut done = 0;
    for (start, end, stand_in) in found {
        if start >= done {
            redacted.push_str(&text[done..start]);
            redacted.push_str(stand_in);
        }
        done = done.max(end);
    }
    Cow::Owned(redacted + &text[done..])
}

/// Whether a name, or a text such as a command line, speaks of a secret.
pub(super) fn looks_secret(text: &str) -> bool {
    const WORDS: &[&str] = &[
        "passw",
        "passphrase",
        "pwd",
        "secret",
        "token",
        "credential",
        "jaas",
        "authorization",
        "bearer",
        "apikey",
        "accesskey",
        "privatekey",
    ];
    let plain = text.to_ascii_lowercase().replace(['-', '_', '.'], "");
    let has_user_in_url = text
        .split("://")
        .skip(1)
        // The password may have a slash in it.
        .filter(|url| url.contains('@'))
        .any(|url| {
            url.split('/')
                .next()
                .is_some_and(|it| it.contains(['@', ':']))
        });
    has_user_in_url || plain.ends_with("pass") || WORDS.iter().any(|word| plain.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_quoted_split_or_overlapping() {
        conceal("qu\"ote-xyzzy plugh-word", "<a>", Secrecy::Certain);
        conceal("plugh-word-longer", "<b>", Secrecy::Certain);
        let redacted = |text: &str| redact(text, Secrecy::Certain).into_owned();
        assert_eq!(
            redacted(&format!("{:?}", "/qu\"ote-xyzzy plugh-word/x")),
            "\"/<a>/x\""
        );
        assert_eq!(redacted("cannot run qu\"ote-xyzzy"), "cannot run <a>");
        assert_eq!(redacted("qu\"ote-xyzzy plugh-word-longer!"), "<a>!");
    }

    #[test]
    fn short_values_and_plain_numbers_do_not_garble_other_text() {
        conceal("zqzq", "<pin>", Secrecy::Certain);
        conceal("7", "<digit>", Secrecy::Certain);
        conceal("48151", "<batch>", Secrecy::Possible);
        assert_eq!(
            redact("zqzq azqzqa 48151 7", Secrecy::Possible),
            "<pin> azqzqa 48151 7"
        );
    }
}
