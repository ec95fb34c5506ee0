//! Signs that a configuration file which parses is still not all there.
//!
//! Properties have no end mark, so a file is compared with the version that runs.

use penstock::internal::config::{Diagnostics, Document, parse_properties};

/// Why a file may have been cut short.
#[derive(Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Whole files often look so too.
    Slight(&'static str),
    Strong(&'static str),
}

/// Compares the `new` text of a file, which is part of `document`, with the `old` one.
pub fn doubt(old: &[u8], new: &[u8], agent: &str, document: &Document) -> Option<Doubt> {
    let (old_text, new_text) = (old.trim_ascii_end(), new.trim_ascii_end());
    if old_text == new_text {
        return None;
    }
    let keys = |text| parse_properties("", text, &mut Diagnostics::default());
    let is_agents = |key: &str| {
        key.strip_prefix(agent)
            .is_some_and(|rest| rest.starts_with('.'))
    };
    if old_text.starts_with(new_text) {
        let own = |text| keys(text).into_iter().filter(|it| is_agents(&it.key));
        let is_harmless = own(old).map(|it| it.value).eq(own(new).map(|it| it.value));
        let ends_in_line = !new.is_empty() && !new.ends_with(b"\n");
        // Only the end of a value went, and the line is ended: `1000` became `100`.
        let is_edited = !ends_in_line && own(old).count() == own(new).count();
        return (!is_harmless && !is_edited).then_some(Doubt::Strong("it has only lost its end"));
    }
    let last_line = new_text.rsplit(|&byte| byte == b'\n').next()?;
    let mut old_lines = old_text
        .rsplit(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii_end);
    if old_lines.clone().next() == Some(last_line) {
        return None;
    }
    // A key that is commented out is still in the text.
    if let Some(last) = keys(old).into_iter().rfind(|it| is_agents(&it.key))
        && memchr::memmem::find(new, last.key.as_bytes()).is_none()
        && let component = last.key.split('.').take(3).collect::<Vec<_>>().join(".")
        && document.has_keys_under(&format!("{component}."))
    {
        // Its place may have been taken by other keys of the same component.
        let is_new = |key: &String| keys(old).iter().all(|it| it.key != *key);
        if !keys(new).pop().is_some_and(|it| is_new(&it.key)) {
            return Some(Doubt::Strong("it lacks the key that used to come last"));
        }
    }
    if new.ends_with(b"\n") || !old.ends_with(b"\n") {
        None
    } else if old_lines.any(|line| line.len() > last_line.len() && line.starts_with(last_line)) {
        Some(Doubt::Strong("it ends in the middle of a line"))
    } else {
        Some(Doubt::Slight(
            "its last line no longer ends with a line break",
        ))
    }
}
