//! Finding matches and their groups.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};

use regex_automata::util::primitives::NonMaxUsize;

use super::engine::Slot;
use super::{Compiled, Invalid, Overrun, parse};

/// Finds where a pattern matches, as repeated calls of `Matcher.find` do.
#[derive(Debug)]
pub struct Finder {
    pattern: Compiled,
    pub(super) names: Vec<String>,
    /// The groups that may not get the text that they do in Java.
    unsure: Vec<usize>,
    slots: Vec<Slot>,
}

/// Where one match and its groups lie in the text.
#[derive(Clone, Copy, Debug)]
pub struct Groups<'a>(&'a [Slot]);

impl Groups<'_> {
    /// A tracked group, unless it took no part. Group 0 is the whole match.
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
        if parsed
            .root
            .has_hollow_loop(|_, inner| inner.prefers_nothing())
        {
            return Err(Invalid::hollow_loop());
        }
        let is_unsure = |&group: &usize| {
            parsed
                .root
                .has_hollow_loop(|_, inner| inner.has_group_among(|index| index == group))
        };
        Ok(Self {
            pattern: Compiled::new(text, &parsed)?,
            slots: vec![None; 2],
            unsure: (1..=parsed.names.len()).filter(is_unsure).collect(),
            names: parsed.names,
        })
    }

    /// The number of groups, not counting the whole match.
    pub fn group_count(&self) -> usize {
        self.names.len()
    }

    /// Has matches tell where `groups` lie. Tracking only those needed is often faster.
    pub fn track(&mut self, groups: impl IntoIterator<Item = usize>) -> Result<(), Invalid> {
        for group in groups
            .into_iter()
            .filter(|&group| group <= self.names.len())
        {
            if self.unsure.contains(&group) {
                return Err(Invalid::hollow_loop());
            }
            self.slots
                .resize(self.slots.len().max(2 * (group + 1)), None);
        }
        Ok(())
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
