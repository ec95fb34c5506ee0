//! Java's pattern syntax: what follows a backslash, and what stands between square brackets.

use regex_syntax::hir::ClassUnicode;

use super::class::range;
use super::parse::{Parser, Result};
use super::tree::{Anchor, Node};

pub(super) enum Escape {
    /// A code point, which may be a surrogate.
    Character(u32),
    Class(ClassUnicode),
    /// Something that cannot be part of a class.
    Other(Node),
}

impl Parser {
    pub fn known(&self, class: Option<ClassUnicode>) -> Result<ClassUnicode> {
        class.map_or_else(
            || self.fail("this character property is unknown or not supported"),
            Ok,
        )
    }

    /// The characters from `start` to `end`. Surrogates are left out, as no decoded text has one.
    pub fn characters(&self, start: u32, end: u32) -> Result<ClassUnicode> {
        if start > end {
            return self.fail("a range of characters runs backwards");
        }
        let start = char::from_u32(start).unwrap_or('\u{e000}');
        let end = char::from_u32(end).unwrap_or('\u{d7ff}');
        Ok(if start <= end {
            self.flags.characters(start, end)
        } else {
            ClassUnicode::empty()
        })
    }

    /// What follows a backslash.
    pub fn escape(&mut self) -> Result<Escape> {
        let Some(letter) = self.raw(0) else {
            return self.fail("nothing follows a backslash");
        };
        self.at += 1;
        let anchor = |anchor| Escape::Other(Node::Anchor(anchor));
        Ok(match letter {
            'a' => Escape::Character(0x07),
            't' => Escape::Character(0x09),
            'n' => Escape::Character(0x0a),
            'f' => Escape::Character(0x0c),
            'r' => Escape::Character(0x0d),
            'e' => Escape::Character(0x1b),
            'c' => match self.next() {
                Some(c) => Escape::Character(u32::from(c) ^ 0x40),
                None => return self.fail(r"nothing follows `\c`"),
            },
            '0' => {
                let most = if matches!(self.peek(), Some('0'..='3')) {
                    3
                } else {
                    2
                };
                Escape::Character(self.number(8, 1, most)?)
            }
            'x' if self.eat('{') => match self.number(16, 1, 8)? {
                code @ ..=0x10_ffff if self.eat('}') => Escape::Character(code),
                _ => return self.fail(r"`\x{` needs a code point and `}`"),
            },
            'x' => Escape::Character(self.number(16, 2, 2)?),
            'u' => Escape::Character(self.utf16()?),
            'd' | 'D' | 's' | 'S' | 'w' | 'W' | 'h' | 'H' | 'v' | 'V' => {
                Escape::Class(self.known(self.flags.shorthand(letter))?)
            }
            'p' | 'P' => Escape::Class(self.property(letter == 'P')?),
            'A' => anchor(Anchor::Start),
            'z' => anchor(Anchor::End),
            'Z' => anchor(Anchor::LastLineEnd {
                unix: self.flags.unix_lines,
            }),
            'G' => anchor(Anchor::PreviousMatchEnd),
            'b' if (self.raw(0), self.raw(1)) == (Some('{'), Some('g')) => {
                return self.fail(r"`\b{g}` is not supported");
            }
            'b' | 'B' => anchor(Anchor::Boundary {
                negated: letter == 'B',
                unicode: self.flags.unicode_classes,
            }),
            'R' => {
                let crlf = ['\r', '\n'].map(|c| Node::Class(range(c, c)));
                let single = self.known(self.flags.shorthand('v'))?;
                Escape::Other(Node::Either(vec![
                    Node::Sequence(crlf.into()),
                    Node::Class(single),
                ]))
            }
            '1'..='9' => {
                let mut group = letter as usize - '0' as usize;
                while let Some(digit) = self.peek().and_then(|c| c.to_digit(10))
                    && group * 10 + digit as usize <= self.names.len()
                {
                    group = group * 10 + digit as usize;
                    self.at += 1;
                }
                self.backreference(group)?
            }
            'k' if self.eat('<') => {
                let name = self.group_name()?;
                let index = self.names.iter().position(|known| *known == name);
                self.backreference(index.unwrap_or(self.names.len()) + 1)?
            }
            'X' | 'N' => return self.fail(&format!(r"`\{letter}` is not supported")),
            _ if letter.is_ascii_alphabetic() => {
                return self.fail(&format!(r"`\{letter}` means nothing in Java"));
            }
            _ => Escape::Character(letter.into()),
        })
    }

    fn number(&mut self, radix: u32, fewest: usize, most: usize) -> Result<u32> {
        let digits: String = std::iter::from_fn(|| self.next_if(|c| c.is_digit(radix)))
            .take(most)
            .collect();
        match u32::from_str_radix(&digits, radix) {
            Ok(number) if digits.len() >= fewest => Ok(number),
            _ => self.fail("a character's number has too few digits"),
        }
    }

    /// What follows `\u`, with a second escape if the two make a surrogate pair.
    fn utf16(&mut self) -> Result<u32> {
        let first = self.number(16, 4, 4)?;
        let after_first = self.at;
        if (0xd800..0xdc00).contains(&first)
            && self.eat('\\')
            && self.eat('u')
            && let second @ 0xdc00..0xe000 = self.number(16, 4, 4)?
        {
            return Ok(0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00));
        }
        self.at = after_first;
        Ok(first)
    }

    fn property(&mut self, negated: bool) -> Result<ClassUnicode> {
        let name = if self.eat('{') {
            let name = self.take_while(|c| c != '}');
            self.next().map(|_| name)
        } else {
            self.next().map(String::from)
        };
        let mut class = self.known(name.and_then(|name| self.flags.property(&name)))?;
        if negated {
            class.negate();
        }
        Ok(class)
    }

    fn backreference(&mut self, group: usize) -> Result<Escape> {
        if group > self.names.len() || self.open_groups.contains(&group) {
            return self.fail("a backreference must name a group that ends before it");
        }
        let (ignore_case, unicode) = (self.flags.ignore_case, self.flags.unicode_case);
        if ignore_case && self.unicode_references.replace(unicode) == Some(!unicode) {
            return self.fail("backreferences under both (?i) and (?iu) are not supported");
        }
        Ok(Escape::Other(Node::Backreference { group, ignore_case }))
    }

    /// What follows `[`, through `]`.
    pub fn class(&mut self) -> Result<ClassUnicode> {
        let negated = self.raw(0) == Some('^') && self.eat('^');
        let mut class = self.members(true)?;
        while !self.eat(']') {
            // Versions of Java disagree on `[a&&[b]c]`.
            let is_bracketed = self.peek() == Some('[');
            let other = if is_bracketed {
                self.member()?
            } else {
                self.members(false)?
            };
            if is_bracketed && self.peek() != Some(']') && !self.eat_intersection() {
                return self.fail("put all that follows `&&` in one pair of brackets");
            }
            class.intersect(&other);
        }
        if negated {
            class.negate();
        }
        Ok(class)
    }

    fn eat_intersection(&mut self) -> bool {
        self.peek() == Some('&') && self.raw(1) == Some('&') && self.eat('&') && self.eat('&')
    }

    /// One or more members, up to `]` or through `&&`.
    fn members(&mut self, is_first: bool) -> Result<ClassUnicode> {
        const LOPSIDED: &str = "`&&` needs characters on both sides";
        if self.eat_intersection() || (!is_first && self.peek() == Some('&')) {
            return self.fail(LOPSIDED);
        }
        let mut class = self.member()?;
        while self.peek() != Some(']') {
            if self.eat_intersection() {
                return if self.peek() == Some(']') {
                    self.fail(LOPSIDED)
                } else {
                    Ok(class)
                };
            }
            class.union(&self.member()?);
        }
        Ok(class)
    }

    fn member(&mut self) -> Result<ClassUnicode> {
        if self.eat('[') {
            return self.nested(Self::class);
        }
        let start = match self.class_atom()? {
            Escape::Character(start) => start,
            Escape::Class(class) => return Ok(class),
            Escape::Other(_) => {
                return self.fail("this escape cannot stand between square brackets");
            }
        };
        if self.peek() != Some('-') || matches!(self.raw(1), Some('[' | ']')) {
            return self.characters(start, start);
        }
        self.at += 1;
        match self.class_atom()? {
            Escape::Character(end) => self.characters(start, end),
            _ => self.fail("a range must end in a single character"),
        }
    }

    fn class_atom(&mut self) -> Result<Escape> {
        match self.next() {
            None => self.fail("a `[` is not closed"),
            // As the end of a range, `\v` has its old meaning.
            Some('\\') if (self.raw(0), self.raw(1)) == (Some('v'), Some('-')) && self.eat('v') => {
                Ok(Escape::Character(0x0b))
            }
            Some('\\') => self.escape(),
            Some(c) => Ok(Escape::Character(c.into())),
        }
    }
}
