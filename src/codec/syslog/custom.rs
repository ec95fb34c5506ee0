//! A shape of message that the user describes with a pattern.

use std::ops::ControlFlow;

use super::message::{MAX_PRIORITY, Message};
use crate::flume::java_date::DateFormat;
use crate::flume::java_regex::{Finder, Replacement};

/// What a message without a priority counts as: `user.notice` (RFC 3164, section 4.3.3).
const DEFAULT_PRIORITY: u8 = 13;

pub(crate) struct CustomShape {
    /// Matches a whole message. Its groups are the priority, version, time, host and rest.
    pub pattern: Finder,
    /// Applied to the time before it is read.
    pub edit: Option<(Finder, Replacement)>,
    pub date: Option<DateFormat>,
}

impl CustomShape {
    pub(super) fn read<'a>(&mut self, text: &'a [u8]) -> Option<Message<'a>> {
        let groups = self.pattern.first(text).ok()??;
        let [priority, version, time, host, rest] = [1, 2, 3, 4, 5]
            .map(|group| text.get(groups.get(group)?).filter(|part| !part.is_empty()));
        let word = |part: Option<&'a [u8]>| str::from_utf8(part?).ok();
        let priority = word(priority).map_or(Some(DEFAULT_PRIORITY), |word| word.parse().ok());
        Some(Message {
            priority: priority.filter(|&priority| priority <= MAX_PRIORITY)?,
            version: word(version),
            time,
            millis: time.and_then(|time| self.millis(time)),
            host: word(host),
            rest: Some(rest.unwrap_or_default()),
        })
    }

    fn millis(&mut self, time: &[u8]) -> Option<i64> {
        let (mut edited, mut copied) = (Vec::new(), 0);
        if let Some((search, replacement)) = &mut self.edit {
            let replaced = search.each(time, |groups| {
                edited.extend_from_slice(&time[copied..groups.whole().start]);
                replacement.expand(time, groups, &mut edited);
                copied = groups.whole().end;
                ControlFlow::Continue(())
            });
            replaced.ok()?;
        }
        edited.extend_from_slice(&time[copied..]);
        self.date
            .as_ref()?
            .millis(str::from_utf8(&edited).ok()?)
            .ok()
    }
}
