//! Finding matches and their groups.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};

use regex_automata::util::primitives::NonMaxUsize;

use super::engine::Slot;
use super::{Invalid, Overrun, Pattern, parse};

/// Finds where a pattern matches, as repeated calls of `Matcher.find` do.
#[derive(Clone, Debug)]
pub struct Finder {
    pattern: Pattern,
    pub(super) names: Vec<String>,
    slots: Vec<Slot>,
}

/// Where one match and its groups lie in the text.
#[derive(Clone, Copy, Debug)]
pub struct Groups<'a>(&'a [Slot]);

impl Groups<'_> {
    /// A group, unless it took no part. Group 0 is the whole match.
    #[inline]
    pub fn get(&self, group: usize) -> Option<Range<usize>> {
        let slot = |index: usize| Some((*self.0.get(index)?)?.get());
        Some(slot(2 * group)?..slot(2 * group + 1)?)
    }

    /// The whole match.
    #[inline]
    pub fn whole(&self) -> Range<usize> {
        self.get(0).unwrap_or_default()
    }
}

impl Finder {
    /// Compiles a pattern that may match anywhere in a text.
    pub fn new(text: &str) -> Result<Self, Invalid> {
        let parsed = parse(text)?;
        Ok(Self {
            pattern: Pattern::compile(text, &parsed)?,
            slots: vec![None; 2 * (parsed.names.len() + 1)],
            names: parsed.names,
        })
    }

    /// The number of groups, not counting the whole match.
    pub fn group_count(&self) -> usize {
        self.names.len()
    }

    /// Stops tracking the groups after `group`, which is often faster.
    pub fn ignore_groups_after(&mut self, group: usize) {
        self.slots.truncate(2 * (group + 1));
    }

    /// The first match.
    #[inline]
    pub fn first(&mut self, text: &[u8]) -> Result<Option<Groups<'_>>, Overrun> {
        let mut is_found = false;
        self.each(text, |_| {
            is_found = true;
            ControlFlow::Break(())
        })?;
        Ok(is_found.then_some(Groups(&self.slots)))
    }

    /// Gives `visit` each match in turn, including an empty one straight after another.
    #[inline]
    pub fn each(
        &mut self,
        text: &[u8],
        mut visit: impl FnMut(Groups<'_>) -> ControlFlow<()>,
    ) -> Result<(), Overrun> {
        let (engine, searched) = self.pattern.prepare(text);
        let shifts = matches!(searched, Cow::Owned(_)).then(|| shifts(text));
        let (mut from, mut is_adjacent) = (0, true);
        while from <= searched.len()
            && engine.find(&searched, from, is_adjacent, &mut self.slots)?
        {
            let found = Groups(&self.slots).whole();
            (from, is_adjacent) = (found.end, !found.is_empty());
            if found.is_empty() {
                let rest = searched.iter().skip(from + 1);
                from += 1 + rest.take_while(|&&byte| byte & 0xc0 == 0x80).count();
            }
            if let Some(shifts) = &shifts {
                for slot in &mut self.slots {
                    *slot = slot.and_then(|offset| NonMaxUsize::new(unshift(shifts, offset.get())));
                }
            }
            if visit(Groups(&self.slots)).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// Where each stretch of valid UTF-8 starts: in the copy that has U+FFFD between them, and in `text`.
fn shifts(text: &[u8]) -> Vec<(usize, usize)> {
    let mut shifts = vec![(0, 0)];
    for chunk in text
        .utf8_chunks()
        .filter(|chunk| !chunk.invalid().is_empty())
    {
        let (copy, original) = shifts[shifts.len() - 1];
        let valid = chunk.valid().len();
        shifts.push((
            copy + valid + char::REPLACEMENT_CHARACTER.len_utf8(),
            original + valid + chunk.invalid().len(),
        ));
    }
    shifts
}

fn unshift(shifts: &[(usize, usize)], offset: usize) -> usize {
    let (copy, original) = shifts[shifts.partition_point(|shift| shift.0 <= offset) - 1];
    original + (offset - copy)
}
