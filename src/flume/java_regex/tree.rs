//! A parsed pattern, and how it is spelt for the engines.

use std::fmt::Write;

use regex_syntax::hir::ClassUnicode;

/// A part of a pattern. Flags have been applied, so each part means the same wherever it stands.
#[derive(Clone, Debug)]
pub(super) enum Node {
    /// One character.
    Class(ClassUnicode),
    Anchor(Anchor),
    Sequence(Vec<Node>),
    Either(Vec<Node>),
    Group(usize, Box<Node>),
    Repeat(Repeat, Box<Node>),
    Atomic(Box<Node>),
    Look {
        behind: bool,
        negated: bool,
        node: Box<Node>,
    },
    Backreference {
        group: usize,
        ignore_case: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Repeat {
    pub min: usize,
    pub max: Option<usize>,
    pub lazy: bool,
}

/// With `unix`, only LF ends a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Anchor {
    Start,
    End,
    /// The end, or before a line terminator that is last.
    LastLineEnd {
        unix: bool,
    },
    LineStart {
        unix: bool,
    },
    LineEnd {
        unix: bool,
    },
    Boundary {
        negated: bool,
        unicode: bool,
    },
    PreviousMatchEnd,
}

/// The texts that one spelling of a pattern is right for. The fewer, the faster it runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// ASCII on which Java's anchors and the engines' agree.
    Ascii,
    /// Any text on which they agree.
    Unicode,
    /// Any text: the anchors are spelt out as lookaround.
    Exact,
}

/// What Java's `\b` takes for part of a word, besides the marks on a letter or digit.
pub(super) const WORD: &str = r"[\p{L}\p{Nd}_]";

impl Node {
    pub fn children(&self) -> &[Node] {
        match self {
            Self::Sequence(nodes) | Self::Either(nodes) => nodes,
            Self::Group(_, node)
            | Self::Repeat(_, node)
            | Self::Atomic(node)
            | Self::Look { node, .. } => std::slice::from_ref(node),
            Self::Class(_) | Self::Anchor(_) | Self::Backreference { .. } => &[],
        }
    }

    /// Whether `test` holds for this node or any within it.
    pub fn any(&self, test: &impl Fn(&Node) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.any(test))
    }

    pub fn has_anchor(&self, test: impl Fn(Anchor) -> bool) -> bool {
        self.any(&|node| matches!(node, Self::Anchor(anchor) if test(*anchor)))
    }

    pub fn has_group(&self) -> bool {
        self.has_group_among(|_| true)
    }

    /// Whether it repeats, more than once, something that can match nothing and that passes `test`.
    /// Java ends such a loop after an empty round, and the engines do not quite.
    pub fn has_hollow_loop(&self, test: impl Fn(Repeat, &Node) -> bool) -> bool {
        self.any(&|node| matches!(node, Self::Repeat(repeat, inner) if repeat.max.is_none_or(|max| max > 1) && inner.width(Dialect::Ascii).0 == 0 && test(*repeat, inner)))
    }

    pub fn has_group_among(&self, wanted: impl Fn(usize) -> bool) -> bool {
        self.any(&|node| matches!(node, Self::Group(index, _) if wanted(*index)))
    }

    /// Whether a `\G` can come after some text, which the backtracking engine gets wrong.
    pub fn has_late_continuation(&self) -> bool {
        let continues = |node: &Node| node.has_anchor(|anchor| anchor == Anchor::PreviousMatchEnd);
        self.any(&|node| match node {
            Self::Sequence(nodes) => nodes
                .iter()
                .skip_while(|node| node.width(Dialect::Ascii).1 == 0)
                .skip(1)
                .any(continues),
            Self::Repeat(..) => continues(node),
            _ => false,
        })
    }

    /// Whether some part may try to match nothing before it tries to match something.
    pub fn prefers_nothing(&self) -> bool {
        self.any(&|node| match node {
            Self::Repeat(repeat, _) => repeat.lazy && repeat.min == 0,
            Self::Either(choices) => choices
                .iter()
                .rev()
                .skip(1)
                .any(|choice| choice.width(Dialect::Ascii).0 == 0),
            _ => false,
        })
    }

    /// Whether it has something that no finite automaton can do.
    pub fn needs_backtracking(&self) -> bool {
        self.any(&|node| {
            matches!(
                node,
                Self::Atomic(_)
                    | Self::Look { .. }
                    | Self::Backreference { .. }
                    | Self::Anchor(Anchor::PreviousMatchEnd)
            )
        })
    }

    /// Removes from both ends the repeats that a search can do without, and says whether there were
    /// any. For texts that are `one_line` of ASCII, those include `^.*` and `.*$`.
    pub fn trim(&mut self, one_line: bool) -> bool {
        let is_spare = |node: &Node| matches!(node, Self::Repeat(Repeat { min: 0, .. }, inner) if matches!(**inner, Self::Class(_)));
        let spans_line = |node: &Node| match node {
            Self::Repeat(
                Repeat {
                    min: 0, max: None, ..
                },
                inner,
            ) if one_line => matches!(&**inner, Self::Class(class) if has_all_of_a_line(class)),
            _ => false,
        };
        match self {
            Self::Either(choices) => choices
                .iter_mut()
                .fold(false, |any, choice| choice.trim(one_line) | any),
            Self::Sequence(nodes) => {
                let mut kept = &nodes[..];
                loop {
                    kept = match kept {
                        [first, rest @ ..] if is_spare(first) => rest,
                        [rest @ .., last] if is_spare(last) => rest,
                        [Self::Anchor(Anchor::Start), first, rest @ ..] if spans_line(first) => {
                            rest
                        }
                        [
                            rest @ ..,
                            last,
                            Self::Anchor(Anchor::End | Anchor::LastLineEnd { .. }),
                        ] if spans_line(last) => rest,
                        _ => break,
                    };
                }
                let is_shorter = kept.len() < nodes.len();
                *nodes = kept.to_vec();
                is_shorter
            }
            _ => false,
        }
    }

    /// The fewest and the most bytes that it matches; `usize::MAX` for no limit.
    pub fn width(&self, dialect: Dialect) -> (usize, usize) {
        let widths = self.children().iter().map(|child| child.width(dialect));
        let sum = |a: (usize, usize), b: (usize, usize)| {
            (a.0.saturating_add(b.0), a.1.saturating_add(b.1))
        };
        match self {
            Self::Class(_) if dialect == Dialect::Ascii => (1, 1),
            Self::Class(class) => (
                class.minimum_len().unwrap_or(1),
                class.maximum_len().unwrap_or(1),
            ),
            Self::Anchor(_) | Self::Look { .. } => (0, 0),
            Self::Backreference { .. } => (0, usize::MAX),
            Self::Sequence(_) | Self::Group(..) | Self::Atomic(_) => widths.fold((0, 0), sum),
            Self::Either(_) => widths.fold((usize::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1))),
            Self::Repeat(repeat, _) => {
                let (min, max) = widths.fold((0, 0), sum);
                (
                    min.saturating_mul(repeat.min),
                    max.saturating_mul(repeat.max.unwrap_or(usize::MAX)),
                )
            }
        }
    }

    pub fn fixed_width(&self, dialect: Dialect) -> Option<usize> {
        let (min, max) = self.width(dialect);
        (min == max).then_some(min)
    }

    /// Appends the node in the syntax that `regex` and `fancy-regex` share.
    pub fn spell(&self, dialect: Dialect, out: &mut String) {
        let mut enclose = |open: &str, separator: &str| {
            out.push_str(open);
            for (index, child) in self.children().iter().enumerate() {
                out.push_str(if index > 0 { separator } else { "" });
                child.spell(dialect, out);
            }
            out.push(')');
        };
        match self {
            Self::Class(class) => spell_class(class, dialect, out),
            Self::Anchor(anchor) if dialect == Dialect::Exact => out.push_str(&anchor.exact()),
            Self::Anchor(anchor) => out.push_str(anchor.usual()),
            Self::Sequence(nodes) => nodes.iter().for_each(|node| node.spell(dialect, out)),
            Self::Either(_) => enclose("(?:", "|"),
            Self::Group(..) => enclose("(", ""),
            Self::Atomic(_) => enclose("(?>", ""),
            Self::Look {
                behind, negated, ..
            } => enclose(
                ["(?=", "(?!", "(?<=", "(?<!"][usize::from(*behind) * 2 + usize::from(*negated)],
                "",
            ),
            Self::Repeat(repeat, _) => {
                enclose("(?:", "");
                let max = repeat.max.map(|max| max.to_string()).unwrap_or_default();
                let _ = write!(
                    out,
                    "{{{},{max}}}{}",
                    repeat.min,
                    if repeat.lazy { "?" } else { "" }
                );
            }
            Self::Backreference { group, ignore_case } => {
                let _ = write!(
                    out,
                    r"(?{}:\k<{group}>)",
                    if *ignore_case { "i" } else { "" }
                );
            }
        }
    }
}

fn has_all_of_a_line(class: &ClassUnicode) -> bool {
    let has = |c| {
        class
            .iter()
            .any(|range| (range.start()..=range.end()).contains(&c))
    };
    ('\0'..='\x7f').all(|c| c == '\n' || c == '\r' || has(c))
}

fn spell_class(class: &ClassUnicode, dialect: Dialect, out: &mut String) {
    let last = if dialect == Dialect::Ascii {
        '\x7f'
    } else {
        char::MAX
    };
    let ranges: Vec<_> = class
        .iter()
        .filter(|range| range.start() <= last)
        .map(|range| (u32::from(range.start()), u32::from(range.end().min(last))))
        .collect();
    match ranges[..] {
        [] => out.push_str("[a&&b]"),
        [(start, end)] if start == end => out.push_str(&format!(r"\x{{{start:x}}}")),
        _ => {
            out.push('[');
            out.extend(
                ranges
                    .iter()
                    .map(|(start, end)| format!(r"\x{{{start:x}}}-\x{{{end:x}}}")),
            );
            out.push(']');
        }
    }
}

impl Anchor {
    /// The engines' nearest anchor.
    fn usual(self) -> &'static str {
        match self {
            Self::Start => r"\A",
            Self::End | Self::LastLineEnd { .. } => r"\z",
            Self::LineStart { unix: true } => "(?m:^)",
            Self::LineStart { unix: false } => "(?mR:^)",
            Self::LineEnd { unix: true } => "(?m:$)",
            Self::LineEnd { unix: false } => "(?mR:$)",
            Self::Boundary { negated: false, .. } => r"\b",
            Self::Boundary { negated: true, .. } => r"\B",
            Self::PreviousMatchEnd => r"\G",
        }
    }

    fn exact(self) -> String {
        const OTHER_ENDS: &str = r"\x{85}\x{2028}\x{2029}";
        match self {
            Self::LastLineEnd { unix: true } => r"(?=\n?\z)".into(),
            Self::LastLineEnd { unix: false } => {
                format!(r"(?=(?:\r\n|[\r{OTHER_ENDS}])?\z|(?<!\r)\n\z)")
            }
            Self::LineStart { unix: true } => r"(?m:^)(?!\z)".into(),
            Self::LineStart { unix: false } => format!(r"(?:(?mR:^)|(?<=[{OTHER_ENDS}]))(?!\z)"),
            Self::LineEnd { unix: false } => format!(r"(?:(?mR:$)|(?=[{OTHER_ENDS}]))"),
            Self::Boundary {
                negated,
                unicode: false,
            } => {
                let marked = r"[\p{L}\p{Nd}]\p{Mn}+";
                let ends = format!(
                    r"(?:(?<={WORD})|(?<={marked}))(?![{WORD}\p{{Mn}}])|(?<=_)(?=\p{{Mn}})"
                );
                let starts = format!(r"(?<!{WORD})(?<!{marked})(?={WORD})");
                format!("(?{}{ends}|{starts})", if negated { "!" } else { "=" })
            }
            _ => self.usual().into(),
        }
    }
}
