//! Explains a type that Penstock cannot run.

use super::unknown::closest;

/// The problem with `name`, which is none of the `aliases` of its `kind`, and the remedy.
pub(super) fn explain(kind: &str, name: &str, aliases: &[&str]) -> (String, String) {
    let remedy = match closest(name, aliases) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of {}", aliases.join(", ")),
    };
    (format!("there is no {kind} of this type"), remedy)
}
