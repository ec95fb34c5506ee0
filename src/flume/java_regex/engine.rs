//! One spelling of a pattern, compiled for the fastest engine that can run it.

use std::error::Error;

use fancy_regex::RegexInput;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::util::syntax;
use regex_automata::{Input, meta};

use super::chain::Chain;
use super::memoized::Program;
use super::parse::Parsed;
use super::tree::{Anchor, Dialect, Node};
use super::{Invalid, Overrun, class};

const MAX_COMPILED_BYTES: usize = 32 << 20;
/// After this many, the memoized engine takes over.
const FEW_BACKTRACKS: usize = 50_000;
/// For a pattern that it cannot run.
const MAX_BACKTRACKS: usize = 50_000_000;

/// Where a group starts or ends. Group `n` has slots `2n` and `2n + 1`.
pub(super) type Slot = Option<NonMaxUsize>;

#[derive(Debug)]
pub(super) enum Engine {
    Automaton {
        regex: meta::Regex,
        /// The length of every match, if all are alike. That saves scanning back for the start.
        width: Option<usize>,
        /// Each slot, up to the first whose place does not follow from the match's. That saves the
        /// slower engine that tracks groups.
        places: Vec<Offset>,
        chain: Option<Chain>,
    },
    Backtracking {
        regex: Box<fancy_regex::Regex>,
        memoized: Option<Program>,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Offset {
    AfterStart(usize),
    BeforeEnd(usize),
}

fn too_large(error: impl Error) -> Invalid {
    let cause = error
        .source()
        .map_or_else(|| error.to_string(), ToString::to_string);
    Invalid(format!(
        "the pattern is too large or intricate to run: {cause}"
    ))
}

impl Engine {
    pub fn new(parsed: &Parsed, dialect: Dialect) -> Result<Self, Invalid> {
        let root = &parsed.root;
        let mut spelling = String::new();
        root.spell(dialect, &mut spelling);
        if dialect == Dialect::Exact || root.needs_backtracking() {
            let fold: fn(char) -> char = match parsed.unicode_references {
                Some(true) => class::folded,
                _ => |c| c.to_ascii_lowercase(),
            };
            let memoized = Program::new(root, parsed.names.len());
            let regex = fancy_regex::RegexBuilder::new(&spelling)
                // Its rewriting of neighbouring repeats can change which match is found.
                .optimize(false)
                .backtrack_limit(memoized.as_ref().map_or(MAX_BACKTRACKS, |_| FEW_BACKTRACKS))
                .delegate_size_limit(MAX_COMPILED_BYTES)
                .allow_input_assertion_overrides(
                    root.has_anchor(|anchor| anchor == Anchor::PreviousMatchEnd),
                )
                .backref_fold(Some(fold))
                .build();
            let regex = regex.map_err(too_large)?.into();
            return Ok(Self::Backtracking { regex, memoized });
        }
        let is_unicode = dialect != Dialect::Ascii;
        let regex = meta::Builder::new()
            .syntax(syntax::Config::new().unicode(is_unicode).utf8(is_unicode))
            .configure(
                meta::Config::new()
                    .utf8_empty(is_unicode)
                    .nfa_size_limit(Some(MAX_COMPILED_BYTES)),
            )
            .build(&spelling);
        let mut places = vec![None; 2 * (parsed.names.len() + 1)];
        places[..2].copy_from_slice(&[Some(Offset::AfterStart(0)), Some(Offset::BeforeEnd(0))]);
        place_groups(root, dialect, (Some(0), Some(0)), &mut places);
        Ok(Self::Automaton {
            regex: regex.map_err(too_large)?,
            width: root.fixed_width(dialect),
            chain: Chain::new(root, is_unicode),
            places: places.into_iter().map_while(|place| place).collect(),
        })
    }

    #[inline]
    pub fn is_match(&self, text: &[u8]) -> Result<bool, Overrun> {
        match self {
            Self::Automaton { regex, .. } => Ok(regex.is_match(text)),
            Self::Backtracking { regex, .. } => regex
                .is_match(text)
                .or_else(|_| self.find_memoized(text, 0, true, &mut [])),
        }
    }

    /// Fills `slots` from the first match at or after `from`. `\G` holds there if `is_adjacent`.
    #[inline]
    pub fn find(
        &self,
        text: &[u8],
        from: usize,
        is_adjacent: bool,
        slots: &mut [Slot],
    ) -> Result<bool, Overrun> {
        match self {
            Self::Automaton {
                regex,
                width,
                places,
                chain,
            } => {
                let needs_groups = slots.len() > places.len();
                if let Some(chain) = chain
                    && (needs_groups || chain.can_search())
                    && let Ok(is_found) = chain.find(text, from, slots)
                {
                    return Ok(is_found);
                }
                let input = Input::new(text).span(from..text.len());
                if needs_groups {
                    if let Some(chain) = chain.as_ref().filter(|chain| !chain.can_search()) {
                        let Some(found) = regex.search(&input) else {
                            return Ok(false);
                        };
                        if let Ok(is_found) = chain.find(text, found.start(), slots) {
                            return Ok(is_found);
                        }
                    }
                    slots.fill(None);
                    return Ok(regex.search_slots(&input, slots).is_some());
                }
                let found = match width {
                    Some(width) => regex
                        .search_half(&input.earliest(true))
                        .map(|end| end.offset() - width..end.offset()),
                    None => regex.search(&input).map(|found| found.range()),
                };
                let Some(found) = found else {
                    return Ok(false);
                };
                for (slot, place) in slots.iter_mut().zip(places) {
                    *slot = NonMaxUsize::new(match place {
                        Offset::AfterStart(bytes) => found.start + bytes,
                        Offset::BeforeEnd(bytes) => found.end - bytes,
                    });
                }
                Ok(true)
            }
            Self::Backtracking { regex, .. } => {
                let mut input = RegexInput::new(text).from_pos(from);
                if !is_adjacent {
                    input = input.continue_from_previous_match_end(false);
                }
                let groups = match regex.captures_input(input) {
                    Ok(Some(groups)) => groups,
                    Ok(None) => return Ok(false),
                    Err(_) => return self.find_memoized(text, from, is_adjacent, slots),
                };
                for (index, pair) in slots.chunks_exact_mut(2).enumerate() {
                    let group = groups.get(index);
                    pair[0] = group.and_then(|group| NonMaxUsize::new(group.start()));
                    pair[1] = group.and_then(|group| NonMaxUsize::new(group.end()));
                }
                Ok(true)
            }
        }
    }

    #[cold]
    fn find_memoized(
        &self,
        text: &[u8],
        from: usize,
        is_adjacent: bool,
        slots: &mut [Slot],
    ) -> Result<bool, Overrun> {
        match (self, str::from_utf8(text)) {
            (
                Self::Backtracking {
                    memoized: Some(program),
                    ..
                },
                Ok(text),
            ) => program.find(text, from, is_adjacent, slots),
            _ => Err(Overrun),
        }
    }
}

/// Places the groups that take part in every match, given the bytes before and after `node`.
fn place_groups(
    node: &Node,
    dialect: Dialect,
    (before, after): (Option<usize>, Option<usize>),
    places: &mut [Option<Offset>],
) {
    let past = |bytes: Option<usize>, node: &Node| bytes?.checked_add(node.fixed_width(dialect)?);
    let place = |before: Option<usize>, after: Option<usize>| {
        before
            .map(Offset::AfterStart)
            .or(after.map(Offset::BeforeEnd))
    };
    match node {
        Node::Group(index, inner) => {
            places[2 * index] = place(before, past(after, inner));
            places[2 * index + 1] = place(past(before, inner), after);
            place_groups(inner, dialect, (before, after), places);
        }
        Node::Sequence(nodes) => {
            let mut afters = vec![after];
            for node in nodes.iter().skip(1).rev() {
                afters.push(past(afters[afters.len() - 1], node));
            }
            let mut before = before;
            for (node, after) in nodes.iter().zip(afters.into_iter().rev()) {
                place_groups(node, dialect, (before, after), places);
                before = past(before, node);
            }
        }
        _ => {}
    }
}
