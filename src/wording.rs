//! Counts in messages for people.

use std::fmt::Display;

/// The words that agree with a noun before them, in the plural and in the singular.
const VERBS: &[(&str, &str)] = &[
    ("are", "is"),
    ("stay", "stays"),
    ("wait", "waits"),
    ("were", "was"),
];

/// A count, and then a `phrase` in the plural that is made singular for a count of one.
///
/// ```
/// use penstock::wording::counted;
///
/// assert_eq!(counted(2, "events are lost"), "2 events are lost");
/// assert_eq!(counted(1, "events are lost"), "1 event is lost");
/// ```
pub fn counted(count: impl Display, phrase: &str) -> String {
    let mut text = count.to_string();
    if text != "1" {
        return format!("{text} {phrase}");
    }
    let mut awaits_noun = true;
    for word in phrase.split(' ') {
        text.push(' ');
        // In "dropped by interceptors", what is counted goes unnamed.
        awaits_noun &= !matches!(word, "by" | "to" | "ms");
        if awaits_noun && let Some((noun, end @ ("" | ","))) = word.rsplit_once('s') {
            text.extend([noun, end]);
            awaits_noun = false;
        } else {
            let verb = VERBS.iter().find(|(plural, _)| *plural == word);
            text += verb.map_or(word, |(_, singular)| singular);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::counted;

    #[test]
    fn only_what_is_counted_becomes_singular() {
        for (plural, singular) in [
            ("restarts", "restart"),
            ("events, which stay", "event, which stays"),
            ("command failures", "command failure"),
            ("events sent to dead letters", "event sent to dead letters"),
            ("more warnings were left out", "more warning was left out"),
            ("logs of Flume's", "log of Flume's"),
            ("dropped by interceptors", "dropped by interceptors"),
            ("ms sending", "ms sending"),
            ("unrouted", "unrouted"),
        ] {
            assert_eq!(counted(1, plural), format!("1 {singular}"));
            assert_eq!(counted(0, plural), format!("0 {plural}"));
            assert_eq!(counted(11, plural), format!("11 {plural}"));
        }
    }
}
