//! Counts in messages for people.

use std::fmt::Display;

/// A count, and then the words that agree with it.
///
/// ```
/// use penstock::internal::wording::counted;
///
/// assert_eq!(counted(2, "event is lost", "events are lost"), "2 events are lost");
/// assert_eq!(counted(1, "event is lost", "events are lost"), "1 event is lost");
/// ```
pub fn counted(count: impl Display, singular: &str, plural: &str) -> String {
    let count = count.to_string();
    let words = if count == "1" { singular } else { plural };
    format!("{count} {words}")
}
