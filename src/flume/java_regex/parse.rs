//! Java's pattern syntax: groups, alternatives and repeats.

use super::Invalid;
use super::class::Flags;
use super::escape::Escape;
use super::tree::{Anchor, Dialect, Node, Repeat};

const MAX_CHARACTERS: usize = 100_000;
const MAX_DEPTH: usize = 24;

pub(super) type Result<T> = std::result::Result<T, Invalid>;

pub(super) struct Parsed {
    pub root: Node,
    /// Each group's name or an empty one, from group 1 on.
    pub names: Vec<String>,
    /// Whether the backreferences that ignore case do so beyond ASCII.
    pub unicode_references: Option<bool>,
}

pub(super) struct Parser {
    /// The characters with `\Q...\E` spelt out, each with its index in the pattern as written.
    text: Vec<(char, usize)>,
    pub at: usize,
    depth: usize,
    pub flags: Flags,
    pub names: Vec<String>,
    pub open_groups: Vec<usize>,
    pub unicode_references: Option<bool>,
}

pub(super) fn parse(pattern: &str) -> Result<Parsed> {
    if pattern.chars().count() > MAX_CHARACTERS {
        return Err(Invalid(format!(
            "the pattern has more than {MAX_CHARACTERS} characters"
        )));
    }
    let mut parser = Parser {
        text: unquote(pattern),
        at: 0,
        depth: 0,
        flags: Flags::default(),
        names: Vec::new(),
        open_groups: Vec::new(),
        unicode_references: None,
    };
    let root = parser.alternatives()?;
    if parser.next().is_some() {
        return parser.fail("a `)` closes no group");
    }
    if root.has_late_continuation() {
        return Err(Invalid(
            r"`\G` is supported only at the start of a pattern".into(),
        ));
    }
    Ok(Parsed {
        root,
        names: parser.names,
        unicode_references: parser.unicode_references,
    })
}

fn unquote(pattern: &str) -> Vec<(char, usize)> {
    let mut text = Vec::new();
    let mut rest = pattern.chars().zip(0..).peekable();
    let mut is_quoted = false;
    while let Some((c, index)) = rest.next() {
        let toggle = if is_quoted { 'E' } else { 'Q' };
        if c == '\\' && rest.next_if(|next| next.0 == toggle).is_some() {
            is_quoted = !is_quoted;
        } else if is_quoted && c.is_ascii() && !c.is_ascii_alphabetic() {
            text.extend(
                format!(r"\x{:02x}", u32::from(c))
                    .chars()
                    .map(|c| (c, index)),
            );
        } else {
            text.push((c, index));
            text.extend(rest.next_if(|_| c == '\\'));
        }
    }
    text
}

impl Parser {
    pub fn fail<T>(&self, problem: &str) -> Result<T> {
        let index = self
            .text
            .get(self.at.saturating_sub(1))
            .map_or(0, |last| last.1);
        Err(Invalid(format!(
            "{problem}, at character {} of the pattern",
            index + 1
        )))
    }

    /// The character `ahead` of the next, even if it is a blank or part of a comment.
    pub fn raw(&self, ahead: usize) -> Option<char> {
        self.text.get(self.at + ahead).map(|next| next.0)
    }

    pub fn peek(&mut self) -> Option<char> {
        let mut is_comment = false;
        loop {
            let c = self.raw(0)?;
            let ends_line =
                c == '\n' || (!self.flags.unix_lines && "\r\u{85}\u{2028}\u{2029}".contains(c));
            is_comment = (is_comment || c == '#') && !ends_line;
            if !self.flags.comments || !(is_comment || matches!(c, ' ' | '\t'..='\r')) {
                return Some(c);
            }
            self.at += 1;
        }
    }

    pub fn next(&mut self) -> Option<char> {
        self.next_if(|_| true)
    }

    pub fn next_if(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        self.peek().filter(|&c| wanted(c)).inspect(|_| self.at += 1)
    }

    pub fn eat(&mut self, wanted: char) -> bool {
        self.next_if(|c| c == wanted).is_some()
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.next_if(&wanted)).collect()
    }

    /// Parses something that may hold more of its kind.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return self.fail(&format!("brackets nest more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn alternatives(&mut self) -> Result<Node> {
        let mut choices = vec![self.sequence()?];
        while self.eat('|') {
            choices.push(self.sequence()?);
        }
        Ok(if choices.len() == 1 {
            choices.remove(0)
        } else {
            Node::Either(choices)
        })
    }

    fn sequence(&mut self) -> Result<Node> {
        let mut nodes = Vec::new();
        while let Some(c) = self.next_if(|c| c != '|' && c != ')') {
            let (flags, unix) = (self.flags, self.flags.unix_lines);
            let node = match c {
                '(' => match self.nested(Self::group)? {
                    Some(group) => group,
                    None => continue,
                },
                '[' => Node::Class(self.nested(Self::class)?),
                '.' => Node::Class(self.known(flags.dot())?),
                '^' if flags.multiline => Node::Anchor(Anchor::LineStart { unix }),
                '^' => Node::Anchor(Anchor::Start),
                '$' if flags.multiline => Node::Anchor(Anchor::LineEnd { unix }),
                '$' => Node::Anchor(Anchor::LastLineEnd { unix }),
                '*' | '+' | '?' => return self.fail(&format!("`{c}` has nothing to repeat")),
                // Java lets a count that follows nothing, or another count, repeat the empty string.
                '{' => {
                    self.at -= 1;
                    Node::Sequence(Vec::new())
                }
                '\\' => match self.escape()? {
                    Escape::Character(code) => Node::Class(self.characters(code, code)?),
                    Escape::Class(class) => Node::Class(class),
                    Escape::Other(node) => node,
                },
                _ => Node::Class(flags.characters(c, c)),
            };
            nodes.push(self.repeated(node)?);
        }
        Ok(Node::Sequence(nodes))
    }

    fn repeated(&mut self, node: Node) -> Result<Node> {
        let (min, max) = match self.next_if(|c| "?*+{".contains(c)) {
            None => return Ok(node),
            Some('?') => (0, Some(1)),
            Some('*') => (0, None),
            Some('+') => (1, None),
            Some(_) => self.counts()?,
        };
        let lazy = self.eat('?');
        let is_possessive = !lazy && self.eat('+');
        let node = match node {
            // Only `\R` is a bare choice. Repeated, it never gives back the LF of a CRLF.
            Node::Either(_) => Node::Atomic(node.into()),
            _ if is_possessive && node.fixed_width(Dialect::Ascii).is_none() => {
                Node::Atomic(node.into())
            }
            _ => node,
        };
        // The backtracking engine refuses to repeat what has no width.
        let repeat = if node.width(Dialect::Ascii).1 > 0 {
            Node::Repeat(Repeat { min, max, lazy }, node.into())
        } else if node.has_group() {
            return self.fail("a repeated group that holds no text is not supported");
        } else {
            Node::Sequence(Vec::from_iter((min > 0).then_some(node)))
        };
        Ok(if is_possessive {
            Node::Atomic(repeat.into())
        } else {
            repeat
        })
    }

    fn counts(&mut self) -> Result<(usize, Option<usize>)> {
        let min = self.take_while(|c| c.is_ascii_digit());
        let max = if self.eat(',') {
            self.take_while(|c| c.is_ascii_digit())
        } else {
            min.clone()
        };
        if min.is_empty() || !self.eat('}') {
            return self.fail(r"a `{` starts no count such as {2,5}; the character itself is `\{`, with the backslash doubled in a properties file");
        }
        match (min.parse::<u16>(), max.parse::<u16>()) {
            (Ok(min), _) if max.is_empty() => Ok((min.into(), None)),
            (Ok(min), Ok(max)) if min <= max => Ok((min.into(), Some(max.into()))),
            _ => self.fail("counts must be in rising order and at most 65535"),
        }
    }

    /// What follows `(`. `None` if it only sets flags.
    fn group(&mut self) -> Result<Option<Node>> {
        let outer = self.flags;
        let node = if !self.eat('?') {
            self.capturing(String::new())?
        } else {
            let behind = self.eat('<');
            if let Some(kind) = self.next_if(|c| c == '=' || c == '!') {
                let node = self.alternatives()?;
                let is_rigid = node.fixed_width(Dialect::Ascii).is_some();
                if behind && !is_rigid && (node.has_group() || node.needs_backtracking()) {
                    return self.fail("a lookbehind of varying length that holds a group or lookaround is not supported");
                }
                Node::Look {
                    behind,
                    negated: kind == '!',
                    node: node.into(),
                }
            } else if behind {
                let name = self.group_name()?;
                if self.names.contains(&name) {
                    return self.fail("two groups have the same name");
                }
                self.capturing(name)?
            } else if self.eat('>') {
                Node::Atomic(self.alternatives()?.into())
            } else {
                self.set_flags();
                match self.next() {
                    Some(')') => return Ok(None),
                    Some(':') => Node::Sequence(vec![self.alternatives()?]),
                    _ => return self.fail("Java has no such flag or kind of group"),
                }
            }
        };
        if !self.eat(')') {
            return self.fail("a group is not closed");
        }
        self.flags = outer;
        Ok(Some(node))
    }

    fn capturing(&mut self, name: String) -> Result<Node> {
        self.names.push(name);
        let index = self.names.len();
        self.open_groups.push(index);
        let node = self.alternatives()?;
        self.open_groups.pop();
        Ok(Node::Group(index, node.into()))
    }

    /// What follows `<`, through `>`.
    pub fn group_name(&mut self) -> Result<String> {
        let name = self.take_while(|c| c.is_ascii_alphanumeric());
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !self.eat('>') {
            return self.fail("a group's name is a letter, then letters or digits, then `>`");
        }
        Ok(name)
    }

    fn set_flags(&mut self) {
        let mut on = true;
        while let Some(letter) = self.next_if(|c| "iuUdmsx".contains(c) || (on && c == '-')) {
            let flags = &mut self.flags;
            match letter {
                'i' => flags.ignore_case = on,
                'u' => flags.unicode_case = on,
                'U' => (flags.unicode_case, flags.unicode_classes) = (on, on),
                'd' => flags.unix_lines = on,
                'm' => flags.multiline = on,
                's' => flags.dot_all = on,
                'x' => flags.comments = on,
                _ => on = false,
            }
        }
    }
}
