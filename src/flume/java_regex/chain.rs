//! A shortcut for the commonest kind of pattern: literals and repeated classes in a row.
//!
//! The automata scan a match up to three times to place its groups. Walking such a pattern directly
//! does it in one go. The walk may have to go back, so it gets a number of steps in proportion to
//! the text, after which the automata take over.

use memchr::memmem;
use regex_automata::util::primitives::NonMaxUsize;

use super::class;
use super::engine::Slot;
use super::tree::{Anchor, Node, Repeat};

/// Bounds the recursion.
const MAX_LINKS: usize = 200;
const STEPS_PER_BYTE: usize = 8;

/// A pattern, for the texts of the ASCII dialect or else for valid UTF-8.
#[derive(Debug)]
pub(super) struct Chain {
    links: Vec<Link>,
    start: Start,
    is_unicode: bool,
}

#[derive(Debug)]
enum Start {
    Anchored,
    Literal(Box<memmem::Finder<'static>>),
    Anywhere,
}

#[derive(Debug)]
enum Link {
    Literal(Vec<u8>),
    Run(Box<[bool; 256]>, Repeat),
    Slot(usize),
    TextStart,
    TextEnd,
}

/// The automata must decide.
pub(super) struct Undecided;

struct Walk<'a> {
    text: &'a [u8],
    slots: &'a mut [Slot],
    steps_left: usize,
    is_unicode: bool,
}

impl Chain {
    pub fn new(root: &Node, is_unicode: bool) -> Option<Self> {
        let mut links = vec![Link::Slot(0)];
        append(root, is_unicode, &mut links)?;
        links.push(Link::Slot(1));
        let start = match first_test(&links) {
            Some(Link::TextStart) => Start::Anchored,
            Some(Link::Literal(bytes)) => {
                Start::Literal(memmem::Finder::new(bytes).into_owned().into())
            }
            _ => Start::Anywhere,
        };
        (links.len() <= MAX_LINKS).then_some(Self {
            links,
            start,
            is_unicode,
        })
    }

    /// Whether it can find a match on its own, and not only check one.
    pub fn can_search(&self) -> bool {
        !matches!(self.start, Start::Anywhere)
    }

    /// Fills `slots` from the first match at or after `from`.
    #[inline]
    pub fn find(
        &self,
        text: &[u8],
        mut from: usize,
        slots: &mut [Slot],
    ) -> Result<bool, Undecided> {
        let mut walk = Walk {
            text,
            slots,
            is_unicode: self.is_unicode,
            steps_left: STEPS_PER_BYTE * (text.len() - from + 8),
        };
        let Start::Literal(prefix) = &self.start else {
            let is_match = walk.follow(&self.links, from)?;
            return if is_match || self.can_search() {
                Ok(is_match)
            } else {
                Err(Undecided)
            };
        };
        while let Some(skipped) = prefix.find(&text[from..]) {
            walk.spend(prefix.needle().len())?;
            if walk.follow(&self.links, from + skipped)? {
                return Ok(true);
            }
            from += skipped + 1;
        }
        Ok(false)
    }
}

#[inline]
fn first_test(links: &[Link]) -> Option<&Link> {
    links.iter().find(|link| !matches!(link, Link::Slot(_)))
}

/// `None` if `node` is not of this simple kind.
fn append(node: &Node, is_unicode: bool, links: &mut Vec<Link>) -> Option<()> {
    let run = |node: &Node, repeat: Repeat| {
        let Node::Class(class) = node else {
            return None;
        };
        let mut members = Box::new([false; 256]);
        for range in class.iter() {
            (range.start()..=range.end().min('\x7f')).for_each(|c| members[c as usize] = true);
        }
        if is_unicode && !class.is_ascii() {
            // Bytes can stand in for characters only if all of them belong and none is counted.
            let mut missing = class::range('\u{80}', char::MAX);
            missing.difference(class);
            (missing.ranges().is_empty() && repeat.min <= 1 && repeat.max.is_none())
                .then_some(())?;
            members[0x80..].fill(true);
        }
        Some(Link::Run(members, repeat))
    };
    match node {
        Node::Class(class) => match (class.literal(), links.last_mut()) {
            (Some(more), Some(Link::Literal(bytes))) => bytes.extend(more),
            (Some(bytes), _) => links.push(Link::Literal(bytes)),
            (None, _) => links.push(run(
                node,
                Repeat {
                    min: 1,
                    max: Some(1),
                    lazy: false,
                },
            )?),
        },
        Node::Repeat(repeat, inner) => links.push(run(inner, *repeat)?),
        Node::Anchor(Anchor::Start) => links.push(Link::TextStart),
        Node::Anchor(Anchor::End | Anchor::LastLineEnd { .. }) => links.push(Link::TextEnd),
        Node::Sequence(nodes) => nodes
            .iter()
            .try_for_each(|node| append(node, is_unicode, links))?,
        Node::Group(index, inner) => {
            links.push(Link::Slot(2 * index));
            append(inner, is_unicode, links)?;
            links.push(Link::Slot(2 * index + 1));
        }
        _ => return None,
    }
    Some(())
}

impl Walk<'_> {
    #[inline]
    fn spend(&mut self, steps: usize) -> Result<(), Undecided> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(Undecided)?;
        Ok(())
    }

    /// Whether `links` match at `at`.
    fn follow(&mut self, mut links: &[Link], mut at: usize) -> Result<bool, Undecided> {
        if self.is_unicode && self.text.get(at).is_some_and(|byte| byte & 0xc0 == 0x80) {
            return Ok(false);
        }
        while let [link, later @ ..] = links {
            links = later;
            let rest = &self.text[at..];
            match link {
                Link::Slot(index) => {
                    if let Some(slot) = self.slots.get_mut(*index) {
                        *slot = NonMaxUsize::new(at);
                    }
                }
                Link::TextStart if at == 0 => {}
                Link::TextEnd if rest.is_empty() => {}
                Link::Literal(bytes)
                    if rest.len() >= bytes.len() && bytes.iter().zip(rest).all(|(a, b)| a == b) =>
                {
                    at += bytes.len()
                }
                Link::Run(members, repeat) => {
                    let most = rest.len().min(repeat.max.unwrap_or(usize::MAX));
                    let wanted = if repeat.lazy {
                        most.min(repeat.min)
                    } else {
                        most
                    };
                    let length = rest[..wanted]
                        .iter()
                        .position(|&byte| !members[usize::from(byte)])
                        .unwrap_or(wanted);
                    self.spend(length + 1)?;
                    if length < repeat.min {
                        return Ok(false);
                    } else if repeat.lazy {
                        return self.follow_soonest(links, members, at + length, at + most);
                    } else if length > repeat.min {
                        return self.follow_latest(links, at + repeat.min, at + length);
                    }
                    at += length;
                }
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Tries `links` at each place from `at` back to `first`.
    #[inline]
    fn follow_latest(
        &mut self,
        links: &[Link],
        first: usize,
        mut at: usize,
    ) -> Result<bool, Undecided> {
        while !self.follow(links, at)? {
            self.spend(STEPS_PER_BYTE / 2)?;
            let earlier = match first_test(links) {
                Some(Link::Literal(bytes)) => memchr::memrchr(bytes[0], &self.text[first..at]),
                _ => (at - first).checked_sub(1),
            };
            let Some(earlier) = earlier else {
                return Ok(false);
            };
            at = first + earlier;
        }
        Ok(true)
    }

    /// Tries `links` at each place from `at` on to `last`, as far as `members` reach.
    fn follow_soonest(
        &mut self,
        links: &[Link],
        members: &[bool; 256],
        mut at: usize,
        last: usize,
    ) -> Result<bool, Undecided> {
        let next = match first_test(links) {
            Some(Link::Literal(bytes)) => bytes.first(),
            _ => None,
        };
        while !((next.is_none() || self.text.get(at) == next) && self.follow(links, at)?) {
            self.spend(1)?;
            if at == last || !members[usize::from(self.text[at])] {
                return Ok(false);
            }
            at += 1;
        }
        Ok(true)
    }
}
