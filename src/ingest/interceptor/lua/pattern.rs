//! Lua's patterns. Its own matcher can run for years without a pause; this one heeds the budget.

use std::ops::Range;

use super::budget;

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;
const STEPS_PER_TICK: usize = 1024;

pub(super) const OUT_OF_TIME: &str = "out of time";

type Outcome<T> = Result<T, &'static str>;

#[derive(Clone, Copy)]
pub(super) enum Capture {
    Open(usize),
    Text(usize, usize),
    Position(usize),
}

/// Holds nothing that needs dropping, so a Lua error may unwind past it.
pub(super) struct Matcher<'a> {
    text: &'a [u8],
    captures: [Capture; MAX_CAPTURES],
    count: usize,
    depth: usize,
    steps: usize,
}

pub(super) fn is_plain(pattern: &[u8]) -> bool {
    !pattern.iter().any(|&byte| is_special(byte))
}

fn is_special(byte: u8) -> bool {
    matches!(
        byte,
        b'^' | b'$' | b'*' | b'+' | b'?' | b'.' | b'(' | b'[' | b'%' | b'-'
    )
}

impl<'a> Matcher<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            captures: [Capture::Open(0); MAX_CAPTURES],
            count: 0,
            depth: 0,
            steps: 0,
        }
    }

    pub fn captures(&self) -> &[Capture] {
        &self.captures[..self.count]
    }

    /// The first match at or after `from` that does not end at `previous_end`.
    pub fn find(
        &mut self,
        pattern: &[u8],
        mut from: usize,
        previous_end: Option<usize>,
    ) -> Outcome<Option<Range<usize>>> {
        let (is_anchored, pattern) = pattern
            .strip_prefix(b"^")
            .map_or((false, pattern), |rest| (true, rest));
        let first = match *pattern {
            [_, b'*' | b'?' | b'-', ..] => None,
            [first, ..] if !is_anchored && !is_special(first) && first != b')' => Some(first),
            _ => None,
        };
        while from <= self.text.len() {
            if let Some(first) = first {
                let Some(skipped) = memchr::memchr(first, &self.text[from..]) else {
                    break;
                };
                from += skipped;
            }
            self.count = 0;
            match self.attempt(from, pattern)? {
                Some(end) if Some(end) != previous_end => return Ok(Some(from..end)),
                _ if is_anchored => break,
                _ => from += 1,
            }
        }
        Ok(None)
    }

    #[inline]
    fn spend(&mut self, steps: usize) -> Outcome<()> {
        self.steps += steps;
        if self.steps < STEPS_PER_TICK {
            return Ok(());
        }
        self.steps = 0;
        if budget::tick() {
            Ok(())
        } else {
            Err(OUT_OF_TIME)
        }
    }

    /// Where `pattern` ends if it matches at `at`.
    fn attempt(&mut self, at: usize, pattern: &[u8]) -> Outcome<Option<usize>> {
        if self.depth == MAX_DEPTH {
            return Err("pattern too complex");
        }
        self.depth += 1;
        let end = self.items(at, pattern);
        self.depth -= 1;
        end
    }

    #[inline]
    fn items(&mut self, mut at: usize, mut pattern: &[u8]) -> Outcome<Option<usize>> {
        loop {
            let (length, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => return self.capture(Capture::Position(at), at, rest),
                [b'(', rest @ ..] => return self.capture(Capture::Open(at), at, rest),
                [b')', rest @ ..] => return self.close(at, rest),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close)?, rest),
                [b'%', b'b', ..] => return Err("malformed pattern (missing arguments to '%b')"),
                [b'%', b'f', rest @ ..] if rest.starts_with(b"[") => {
                    let (set, rest) = split_item(rest)?;
                    self.spend(set.len())?;
                    let is_in =
                        |index: usize| accepts(set, self.text.get(index).copied().unwrap_or(0));
                    ((!is_in(at.wrapping_sub(1)) && is_in(at)).then_some(0), rest)
                }
                [b'%', b'f', ..] => return Err("missing '[' after '%f' in pattern"),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repetition(at, *digit)?, rest),
                _ => {
                    let (item, rest) = split_item(pattern)?;
                    let is_here = self.accepts_at(item, at)?;
                    match rest {
                        [b'*' | b'?' | b'-', rest @ ..] if !is_here => (Some(0), rest),
                        _ if !is_here => return Ok(None),
                        [b'?', rest @ ..] => match self.attempt(at + 1, rest)? {
                            None => (Some(0), rest),
                            end => return Ok(end),
                        },
                        [b'+', rest @ ..] => return self.longest(at + 1, item, rest),
                        [b'*', rest @ ..] => return self.longest(at, item, rest),
                        [b'-', rest @ ..] => return self.shortest(at, item, rest),
                        _ => (Some(1), rest),
                    }
                }
            };
            let Some(length) = length else {
                return Ok(None);
            };
            (at, pattern) = (at + length, rest);
        }
    }

    #[inline]
    fn accepts_at(&mut self, item: &[u8], at: usize) -> Outcome<bool> {
        self.spend(item.len())?;
        Ok(self.text.get(at).is_some_and(|&byte| accepts(item, byte)))
    }

    fn longest(&mut self, at: usize, item: &[u8], rest: &[u8]) -> Outcome<Option<usize>> {
        let mut last = at;
        while self.accepts_at(item, last)? {
            last += 1;
        }
        (at..=last)
            .rev()
            .find_map(|at| self.attempt(at, rest).transpose())
            .transpose()
    }

    fn shortest(&mut self, mut at: usize, item: &[u8], rest: &[u8]) -> Outcome<Option<usize>> {
        loop {
            let end = self.attempt(at, rest)?;
            if end.is_some() || !self.accepts_at(item, at)? {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn capture(&mut self, capture: Capture, at: usize, rest: &[u8]) -> Outcome<Option<usize>> {
        *self
            .captures
            .get_mut(self.count)
            .ok_or("too many captures")? = capture;
        self.count += 1;
        let end = self.attempt(at, rest)?;
        self.count -= usize::from(end.is_none());
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &[u8]) -> Outcome<Option<usize>> {
        let open = |(index, capture): (usize, &Capture)| match *capture {
            Capture::Open(start) => Some((index, start)),
            _ => None,
        };
        let (index, start) = self
            .captures()
            .iter()
            .enumerate()
            .rev()
            .find_map(open)
            .ok_or("invalid pattern capture")?;
        self.captures[index] = Capture::Text(start, at);
        let end = self.attempt(at, rest)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    /// The length of what `%b` matches at `at`.
    fn balanced(&mut self, at: usize, open: u8, close: u8) -> Outcome<Option<usize>> {
        self.spend(1)?;
        let Some(inside) = self.text[at..].strip_prefix(&[open]) else {
            return Ok(None);
        };
        let mut depth = 1;
        let last = inside.iter().position(|&byte| {
            depth += if byte == close {
                -1
            } else {
                i64::from(byte == open)
            };
            depth == 0
        });
        self.spend(last.unwrap_or(inside.len()))?;
        Ok(last.map(|last| last + 2))
    }

    /// The length of what a backreference matches at `at`.
    fn repetition(&mut self, at: usize, digit: u8) -> Outcome<Option<usize>> {
        match self
            .captures()
            .get(usize::from(digit.wrapping_sub(b'1')))
            .copied()
        {
            Some(Capture::Text(start, end)) => {
                self.spend(1 + end - start)?;
                Ok(self.text[at..]
                    .starts_with(&self.text[start..end])
                    .then_some(end - start))
            }
            Some(Capture::Position(_)) => self.spend(1).map(|()| None),
            _ => Err("invalid capture index in pattern"),
        }
    }
}

/// Splits off what matches one byte: a character, a class or a set.
#[inline]
fn split_item(pattern: &[u8]) -> Outcome<(&[u8], &[u8])> {
    let length = match pattern {
        [b'%'] => return Err("malformed pattern (ends with '%')"),
        [b'%', ..] => 2,
        [b'[', rest @ ..] => {
            let mut index = 1 + usize::from(rest.starts_with(b"^"));
            loop {
                index += if pattern.get(index) == Some(&b'%') {
                    2
                } else {
                    1
                };
                if *pattern
                    .get(index)
                    .ok_or("malformed pattern (missing ']')")?
                    == b']'
                {
                    break index + 1;
                }
            }
        }
        _ => 1,
    };
    Ok(pattern.split_at(length))
}

#[inline]
fn accepts(item: &[u8], byte: u8) -> bool {
    match item {
        [only] => *only == b'.' || *only == byte,
        [b'%', class] => in_class(*class, byte),
        [_, b'^', members @ .., _] => !in_set(members, byte),
        [_, members @ .., _] => in_set(members, byte),
        [] => false,
    }
}

fn in_set(mut members: &[u8], byte: u8) -> bool {
    loop {
        let is_in;
        (is_in, members) = match members {
            [] => return false,
            [b'%', class, rest @ ..] => (in_class(*class, byte), rest),
            // A range that ends in `%` can leave the next one to escape the closing bracket.
            [b'%'] => return byte == b']',
            [first, b'-', last, rest @ ..] => ((*first..=*last).contains(&byte), rest),
            [only, rest @ ..] => (*only == byte, rest),
        };
        if is_in {
            return true;
        }
    }
}

#[inline]
fn in_class(class: u8, byte: u8) -> bool {
    let is_in = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'g' => byte.is_ascii_graphic(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return class == byte,
    };
    is_in == class.is_ascii_lowercase()
}
