//! Backtracking that never tries the same choice at the same place twice.
//!
//! Java remembers where a repeated group has failed, so `(?:\w+)+:` costs it little on a long word.
//! `fancy-regex` does not, and takes exponential time. This engine is slower on easy texts, and
//! takes over those on which the other goes back a lot. It cannot run backreferences, with which
//! an outcome depends on more than the place.

use std::sync::LazyLock;

use regex_automata::util::primitives::NonMaxUsize;
use regex_syntax::hir::ClassUnicode;

use super::engine::Slot;
use super::tree::{Anchor, Dialect, Node, Repeat};
use super::{Overrun, class};

const MAX_INSTRUCTIONS: usize = 200_000;
const MAX_STEPS: usize = 200_000_000;
const MAX_OPEN_CHOICES: usize = 1_000_000;
const MAX_MEMO_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Program {
    code: Vec<Instruction>,
    /// The slots of the groups, and then one for each loop whose round may be empty.
    slots: usize,
}

/// A number is the index of an instruction, unless it is called a slot.
#[derive(Debug)]
enum Instruction {
    Character(ClassUnicode),
    Anchor(Anchor),
    /// Goes on at the first, and if that fails at the second.
    Choice(usize, usize),
    Jump(usize),
    Save {
        slot: usize,
    },
    /// Java leaves a loop after a round that took nothing.
    JumpIfEmpty {
        slot: usize,
        to: usize,
    },
    /// Runs the instructions that follow, up to their `Match`, on their own.
    Inner {
        kind: Inner,
        next: usize,
    },
    Match,
}

#[derive(Clone, Copy, Debug)]
enum Inner {
    Atomic,
    Ahead {
        negated: bool,
        has_group: bool,
    },
    /// With the fewest and the most characters.
    Behind {
        negated: bool,
        width: (usize, usize),
    },
}

impl Program {
    /// `None` if the pattern has a backreference, or is too large with its counts written out.
    pub fn new(root: &Node, groups: usize) -> Option<Self> {
        let mut program = Self {
            code: vec![Instruction::Save { slot: 0 }],
            slots: 2 * (groups + 1),
        };
        program.append(root)?;
        program
            .code
            .extend([Instruction::Save { slot: 1 }, Instruction::Match]);
        Some(program)
    }

    /// Fills `slots` from the first match at or after `from`. `\G` holds there if `is_adjacent`.
    pub fn find(
        &self,
        text: &str,
        from: usize,
        is_adjacent: bool,
        slots: &mut [Slot],
    ) -> Result<bool, Overrun> {
        let mut search = Search {
            code: &self.code,
            text,
            previous_end: is_adjacent.then_some(from),
            slots: vec![None; self.slots],
            stack: Vec::new(),
            tried: Memo::new(self.code.len(), text),
            matched: Memo::new(self.code.len(), text),
            tried_inside: Vec::new(),
            steps: 0,
        };
        for start in (from..=text.len()).filter(|&start| text.is_char_boundary(start)) {
            if search.run(0, start, Goal::Whole)?.is_some() {
                slots
                    .iter_mut()
                    .zip(search.slots)
                    .for_each(|(slot, found)| *slot = found);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Leaves room for an instruction that refers to later ones.
    fn reserve(&mut self) -> usize {
        self.code.push(Instruction::Match);
        self.code.len() - 1
    }

    fn append(&mut self, node: &Node) -> Option<()> {
        (self.code.len() < MAX_INSTRUCTIONS).then_some(())?;
        match node {
            Node::Class(class) => self.code.push(Instruction::Character(class.clone())),
            Node::Anchor(anchor) => self.code.push(Instruction::Anchor(*anchor)),
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| self.append(node))?,
            Node::Either(choices) => {
                let (last, others) = choices.split_last()?;
                let mut jumps = Vec::new();
                for other in others {
                    let choice = self.reserve();
                    self.append(other)?;
                    jumps.push(self.reserve());
                    self.code[choice] = Instruction::Choice(choice + 1, self.code.len());
                }
                self.append(last)?;
                for jump in jumps {
                    self.code[jump] = Instruction::Jump(self.code.len());
                }
            }
            Node::Group(index, inner) => {
                self.code.push(Instruction::Save { slot: 2 * index });
                self.append(inner)?;
                self.code.push(Instruction::Save {
                    slot: 2 * index + 1,
                });
            }
            Node::Repeat(repeat, inner) => self.append_repeat(*repeat, inner)?,
            Node::Atomic(inner) => self.append_inner(Inner::Atomic, inner)?,
            &Node::Look {
                behind,
                negated,
                ref node,
            } => {
                let width = node.width(Dialect::Ascii);
                let kind = match behind {
                    true => Inner::Behind { negated, width },
                    false => Inner::Ahead {
                        negated,
                        has_group: node.has_group(),
                    },
                };
                self.append_inner(kind, node)?;
            }
            Node::Backreference { .. } => return None,
        }
        Some(())
    }

    fn append_inner(&mut self, kind: Inner, node: &Node) -> Option<()> {
        let start = self.reserve();
        self.append(node)?;
        self.code.push(Instruction::Match);
        let next = self.code.len();
        self.code[start] = Instruction::Inner { kind, next };
        Some(())
    }

    fn append_repeat(&mut self, repeat: Repeat, node: &Node) -> Option<()> {
        (0..repeat.min).try_for_each(|_| self.append(node))?;
        let slot = (node.width(Dialect::Ascii).0 == 0).then_some(self.slots);
        self.slots += usize::from(slot.is_some());
        let (start, mut rounds) = (self.code.len(), Vec::new());
        for _ in 0..repeat.max.map_or(1, |max| max - repeat.min) {
            let choice = self.reserve();
            self.code
                .extend(slot.map(|slot| Instruction::Save { slot }));
            self.append(node)?;
            rounds.push((choice, slot.map(|slot| (slot, self.reserve()))));
        }
        self.code
            .extend(repeat.max.is_none().then_some(Instruction::Jump(start)));
        let end = self.code.len();
        for (choice, check) in rounds {
            self.code[choice] = match repeat.lazy {
                true => Instruction::Choice(end, choice + 1),
                false => Instruction::Choice(choice + 1, end),
            };
            if let Some((slot, index)) = check {
                self.code[index] = Instruction::JumpIfEmpty { slot, to: end };
            }
        }
        Some(())
    }
}

/// What to do after a failure.
enum Frame {
    /// Take the second way of `choice`, from each character from `last` back to `first`.
    Retry {
        choice: usize,
        first: usize,
        last: usize,
    },
    Restore {
        slot: usize,
        value: Slot,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Whole,
    Part,
    /// A lookbehind. Its failures hold only for this end, so they are not remembered.
    EndAt(usize),
}

/// A set of choices at places. When it is full, it stays as it is.
struct Memo {
    /// For each choice, nothing or a bit for each place.
    rows: Vec<Vec<u8>>,
    row_bytes: usize,
    rows_left: usize,
}

impl Memo {
    fn new(choices: usize, text: &str) -> Self {
        let row_bytes = text.len() / 8 + 1;
        Self {
            rows: vec![Vec::new(); choices],
            row_bytes,
            rows_left: MAX_MEMO_BYTES / row_bytes,
        }
    }

    fn has(&self, choice: usize, at: usize) -> bool {
        (self.rows[choice].get(at / 8)).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
    }

    fn set(&mut self, choice: usize, at: usize, is_member: bool) {
        let row = &mut self.rows[choice];
        if row.is_empty() && self.rows_left > 0 {
            self.rows_left -= 1;
            *row = vec![0; self.row_bytes];
        }
        if let Some(byte) = row.get_mut(at / 8) {
            *byte = *byte & !(1 << (at % 8)) | u8::from(is_member) << (at % 8);
        }
    }
}

struct Search<'a> {
    code: &'a [Instruction],
    text: &'a str,
    previous_end: Option<usize>,
    slots: Vec<Slot>,
    stack: Vec<Frame>,
    tried: Memo,
    /// From where a lookahead is known to match. Without it, `(?=.*x)` takes quadratic time.
    matched: Memo,
    /// The choices and places tried by the parts that are running.
    tried_inside: Vec<(usize, usize)>,
    steps: usize,
}

impl Search<'_> {
    /// Where the instructions from `next` end their first match at `at`.
    fn run(
        &mut self,
        mut next: usize,
        mut at: usize,
        goal: Goal,
    ) -> Result<Option<usize>, Overrun> {
        let floor = self.stack.len();
        loop {
            self.steps += 1;
            if self.steps > MAX_STEPS || self.stack.len() > MAX_OPEN_CHOICES {
                return Err(Overrun);
            }
            let index = next;
            next += 1;
            let goes_on = match self.code[index] {
                Instruction::Character(ref class) => {
                    let found = self.text[at..].chars().next().filter(|&c| has(class, c));
                    found.inspect(|c| at += c.len_utf8()).is_some()
                }
                Instruction::Anchor(anchor) => self.holds(anchor, at),
                Instruction::Choice(..) if self.matched.has(index, at) => return Ok(Some(at)),
                Instruction::Choice(..) if self.tried.has(index, at) => false,
                Instruction::Choice(first, _) => {
                    self.note_try(index, at, goal);
                    self.push_retry(index, at, floor);
                    next = first;
                    true
                }
                Instruction::Jump(to) => {
                    next = to;
                    true
                }
                Instruction::Save { slot } => {
                    let value = std::mem::replace(&mut self.slots[slot], NonMaxUsize::new(at));
                    self.stack.push(Frame::Restore { slot, value });
                    true
                }
                Instruction::JumpIfEmpty { slot, to } => {
                    if self.slots[slot] == NonMaxUsize::new(at) {
                        next = to;
                    }
                    true
                }
                Instruction::Inner { kind, next: after } => {
                    let end = self.run_inner(kind, next, at)?;
                    next = after;
                    end.inspect(|end| at = *end).is_some()
                }
                Instruction::Match if matches!(goal, Goal::EndAt(end) if end != at) => false,
                Instruction::Match => return Ok(Some(at)),
            };
            if !goes_on {
                let Some(retry) = self.go_back(floor) else {
                    return Ok(None);
                };
                (next, at) = retry;
            }
        }
    }

    /// Where to go on, if the part lets the match go on.
    fn run_inner(
        &mut self,
        kind: Inner,
        start: usize,
        at: usize,
    ) -> Result<Option<usize>, Overrun> {
        let (floor, tried_before) = (self.stack.len(), self.tried_inside.len());
        let mut end = None;
        if let Inner::Behind { width, .. } = kind {
            let earlier = self.text[..at].char_indices().rev().map(|(index, _)| index);
            let places = std::iter::once(at).chain(earlier);
            for from in places.take(width.1.saturating_add(1)).skip(width.0) {
                end = self.run(start, from, Goal::EndAt(at))?;
                if end.is_some() {
                    break;
                }
            }
        } else {
            end = self.run(start, at, Goal::Part)?;
        }
        // After a match, some of what was tried has not failed.
        for (choice, place) in self
            .tried_inside
            .drain(tried_before..)
            .filter(|_| end.is_some())
        {
            self.tried.set(choice, place, false);
        }
        let is_retry = |frame: &mut Frame| matches!(frame, Frame::Retry { .. });
        for frame in self.stack.extract_if(floor.., is_retry) {
            if let (
                Frame::Retry {
                    choice,
                    first,
                    last,
                },
                Inner::Ahead {
                    has_group: false, ..
                },
            ) = (frame, kind)
            {
                (first..=last).for_each(|place| self.matched.set(choice, place, true));
            }
        }
        Ok(match kind {
            Inner::Atomic => end,
            Inner::Ahead { negated, .. } | Inner::Behind { negated, .. } => {
                (end.is_some() != negated).then_some(at)
            }
        })
    }

    fn note_try(&mut self, choice: usize, at: usize, goal: Goal) {
        match goal {
            Goal::Whole => {}
            Goal::Part if self.tried_inside.len() < MAX_OPEN_CHOICES => {
                self.tried_inside.push((choice, at))
            }
            _ => return,
        }
        self.tried.set(choice, at, true);
    }

    /// A run of characters, as `.*` takes, needs one frame however long it is.
    fn push_retry(&mut self, index: usize, at: usize, floor: usize) {
        if let Some(Frame::Retry { choice, last, .. }) = self.stack[floor..].last_mut()
            && *choice == index
            && *last < at
            && self.text.ceil_char_boundary(*last + 1) == at
        {
            *last = at;
        } else {
            self.stack.push(Frame::Retry {
                choice: index,
                first: at,
                last: at,
            });
        }
    }

    /// The latest open choice above `floor`: an instruction and a place.
    fn go_back(&mut self, floor: usize) -> Option<(usize, usize)> {
        while self.stack.len() > floor {
            match self.stack.pop()? {
                Frame::Restore { slot, value } => self.slots[slot] = value,
                Frame::Retry {
                    choice,
                    first,
                    last: at,
                } => {
                    if at > first {
                        let last = self.text.floor_char_boundary(at - 1);
                        self.stack.push(Frame::Retry {
                            choice,
                            first,
                            last,
                        });
                    }
                    if let Instruction::Choice(_, second) = self.code[choice] {
                        return Some((second, at));
                    }
                }
            }
        }
        None
    }

    fn holds(&self, anchor: Anchor, at: usize) -> bool {
        let (before, after) = self.text.split_at(at);
        let ends_line = |unix: bool| {
            move |c| c == '\n' || (!unix && matches!(c, '\r' | '\u{85}' | '\u{2028}' | '\u{2029}'))
        };
        let splits_crlf = |unix: bool| !unix && before.ends_with('\r') && after.starts_with('\n');
        match anchor {
            Anchor::Start => before.is_empty(),
            Anchor::End => after.is_empty(),
            Anchor::LastLineEnd { unix } => {
                let rest = after.strip_prefix(ends_line(unix)).unwrap_or(after);
                (rest.is_empty() && !splits_crlf(unix)) || (!unix && after == "\r\n")
            }
            Anchor::LineStart { unix } => {
                (before.is_empty() || before.ends_with(ends_line(unix)))
                    && !after.is_empty()
                    && !splits_crlf(unix)
            }
            Anchor::LineEnd { unix } => {
                (after.is_empty() || after.starts_with(ends_line(unix))) && !splits_crlf(unix)
            }
            Anchor::Boundary { negated, unicode } => {
                let next = self.text.ceil_char_boundary(at + 1);
                let starts_word = !after.is_empty() && ends_in_word(&self.text[..next], unicode);
                (ends_in_word(before, unicode) != starts_word) != negated
            }
            Anchor::PreviousMatchEnd => self.previous_end == Some(at),
        }
    }
}

fn has(class: &ClassUnicode, c: char) -> bool {
    let ranges = class.ranges();
    let index = ranges.partition_point(|range| range.end() < c);
    ranges.get(index).is_some_and(|range| range.start() <= c)
}

/// Whether `\b` takes the last character for part of a word.
fn ends_in_word(text: &str, unicode: bool) -> bool {
    static CLASSES: LazyLock<[ClassUnicode; 2]> = LazyLock::new(|| {
        [r"\p{L}\p{Nd}", r"\p{Mn}"].map(|it| class::of(it).unwrap_or_else(ClassUnicode::empty))
    });
    let [letters, marks] = &*CLASSES;
    match unicode {
        true => text.ends_with(regex_syntax::is_word_character),
        false => {
            let base = text.trim_end_matches(|c| has(marks, c));
            text.ends_with('_') || base.ends_with(|c| has(letters, c))
        }
    }
}
