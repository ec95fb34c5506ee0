//! Events of several lines, such as a message and its stack trace.

use super::charset::Limit;
use super::lines::Splitter;
use super::{BadInput, Ending, Events, Input};
use crate::config::{Settings, choices, key, keys};
use crate::flume::java_regex::Pattern;

choices! {
    /// The place in its event of a line that matches.
    enum Role { First = "first", Continuation = "continuation", Last = "last" }
}

keys! {
    pub(crate) MULTILINE_KEYS;
    /// Joins lines into events. A Java pattern, which is searched for in each line.
    PATTERN: Option<String> = key("multiline.pattern");
    /// Which lines the pattern finds: the first of each event, those that continue one, or the last.
    ROLE: Role = key("multiline.matches").default("first");
    /// The largest joined event, which replaces the limit on lines. The rest goes into further events.
    MAX_BYTES: usize = key("multiline.maxBytes").default("1048576").at_least(1).at_most(128 << 20);
}

/// The rule that groups lines.
#[derive(Clone)]
pub(crate) struct Multiline {
    pattern: Pattern,
    role: Role,
    pub(super) max_bytes: usize,
}

impl Multiline {
    pub fn configure(settings: &Settings) -> Option<Self> {
        let (role, max_bytes) = (settings.get(ROLE), settings.get(MAX_BYTES));
        Some(Self {
            pattern: settings.parse(PATTERN, Pattern::new)?,
            role,
            max_bytes,
        })
    }

    pub(super) fn split(
        &self,
        splitter: &Splitter,
        input: Input<'_>,
        out: &mut Events,
    ) -> Result<(), BadInput> {
        while !out.is_full() {
            let start = out.text.len();
            let Some(end) = self.gather(splitter, input, out)? else {
                out.text.truncate(start);
                break;
            };
            splitter.push_text(start, end, out);
        }
        Ok(())
    }

    /// Appends the text of the next event, and says where it ends if it is complete.
    fn gather(
        &self,
        splitter: &Splitter,
        input: Input<'_>,
        out: &mut Events,
    ) -> Result<Option<u64>, BadInput> {
        let (start, mut end, mut repairs) = (out.text.len(), out.position, 0);
        loop {
            let (rest, is_first) = (input.after(end), end == out.position);
            let Some(line) = splitter.next_line(rest, Limit::Bytes(self.max_bytes), input.ending)
            else {
                if is_first || input.ending == Ending::Open {
                    return Ok(None);
                }
                break;
            };
            let before = out.text.len();
            if !is_first {
                out.text.push(b'\n');
            }
            let line_start = out.text.len();
            let line_repairs = splitter.decode(&rest[..line.len], end, &mut out.text)?;
            // A line that the pattern cannot decide is not lost: it just does not match.
            let matches = || self.pattern.is_match(&out.text[line_start..]) == Ok(true);
            let is_last = self.role == Role::Last && matches();
            let starts_another = !is_first
                && match self.role {
                    Role::First => matches(),
                    Role::Continuation => !matches(),
                    Role::Last => false,
                };
            let overflows = !is_first && out.text.len() - start > self.max_bytes;
            if starts_another || overflows {
                out.cuts += u64::from(!starts_another);
                out.text.truncate(before);
                break;
            }
            end += line.consumed as u64;
            repairs += line_repairs;
            if is_last || line.is_cut {
                out.cuts += u64::from(line.is_cut);
                break;
            }
        }
        out.repairs += repairs;
        Ok(Some(end))
    }
}
