//! Java's named character classes, and its rules for letter case.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

/// The inline flags in force.
#[derive(Clone, Copy, Default)]
pub(super) struct Flags {
    pub ignore_case: bool,
    pub unicode_case: bool,
    pub unicode_classes: bool,
    pub unix_lines: bool,
    pub multiline: bool,
    pub dot_all: bool,
    pub comments: bool,
}

pub(super) fn range(start: char, end: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(start, end)])
}

/// The class that `contents` makes between brackets in the syntax of `regex`.
pub(super) fn of(contents: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(&format!("[{contents}]"))
        .ok()?
        .into_kind()
    {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        HirKind::Literal(literal) => str::from_utf8(&literal.0)
            .ok()?
            .chars()
            .next()
            .map(|only| range(only, only)),
        _ => None,
    }
}

/// `Character.toUpperCase`.
fn upper(c: char) -> char {
    let mut all = c.to_uppercase();
    all.next().filter(|_| all.len() == 0).unwrap_or(c)
}

/// What Java compares when it ignores case beyond ASCII.
pub(super) fn folded(c: char) -> char {
    upper(c).to_lowercase().next().unwrap_or(c)
}

impl Flags {
    /// The characters that match one from `start` to `end`.
    pub fn characters(self, start: char, end: char) -> ClassUnicode {
        let mut class = range(start, end);
        if !self.ignore_case {
            return class;
        }
        let within = |c| (start..=end).contains(&c);
        let mut candidates = class.clone();
        candidates.case_fold_simple();
        candidates.difference(&class);
        // Unicode's folding keeps the dotted and dotless i apart from i; Java does not.
        let candidates = candidates
            .iter()
            .flat_map(|range| range.start()..=range.end())
            .chain("iIİı".chars());
        let others = candidates.filter(|&c| match self.unicode_case {
            false => within(c.to_ascii_lowercase()) || within(c.to_ascii_uppercase()),
            true if start == end => folded(start) != upper(start) && folded(c) == folded(start),
            true => within(upper(c)) || within(folded(c)),
        });
        class.union(&ClassUnicode::new(
            others.map(|c| ClassUnicodeRange::new(c, c)),
        ));
        class
    }

    pub fn dot(self) -> Option<ClassUnicode> {
        of(match (self.dot_all, self.unix_lines) {
            (true, _) => r"\s\S",
            (false, true) => r"^\n",
            (false, false) => r"^\n\r\x{85}\x{2028}\x{2029}",
        })
    }

    /// `\d` and the like, by their letter.
    pub fn shorthand(self, letter: char) -> Option<ClassUnicode> {
        let mut class = of(match (letter.to_ascii_lowercase(), self.unicode_classes) {
            ('d', false) => "0-9",
            ('s', false) => r" \t-\r",
            ('w', false) => "0-9A-Za-z_",
            ('d', true) => r"\d",
            ('s', true) => r"\s",
            ('w', true) => r"\w",
            ('h', _) => r" \t\xa0\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}",
            ('v', _) => r"\n-\r\x{85}\x{2028}\x{2029}",
            _ => return None,
        })?;
        if letter.is_ascii_uppercase() {
            class.negate();
        }
        Some(class)
    }

    /// `\p{name}`.
    pub fn property(self, name: &str) -> Option<ClassUnicode> {
        if let Some((kind, value)) = name.split_once('=') {
            return match kind.to_ascii_lowercase().as_str() {
                "sc" | "script" => script(value),
                "blk" | "block" => block(value),
                "gc" | "general_category" => self.category(value),
                _ => None,
            };
        }
        if let Some(name) = name.strip_prefix("In") {
            return block(name);
        }
        if let Some(name) = name.strip_prefix("Is") {
            return self
                .binary_property(name)
                .or_else(|| self.category(name))
                .or_else(|| script(name));
        }
        match POSIX.iter().find(|(known, _)| *known == name) {
            Some(_) if self.unicode_classes => self.binary_property(name),
            _ => self.category(name),
        }
    }

    fn binary_property(self, name: &str) -> Option<ClassUnicode> {
        let name = name.to_ascii_lowercase();
        of(match name.as_str() {
            "lower" | "lowercase" | "upper" | "uppercase" | "titlecase" if self.ignore_case => {
                r"\p{Lowercase}\p{Uppercase}\p{Lt}"
            }
            "lower" | "lowercase" => r"\p{Lowercase}",
            "upper" | "uppercase" => r"\p{Uppercase}",
            "titlecase" => r"\p{Lt}",
            "alpha" | "alphabetic" => r"\p{Alphabetic}",
            "alnum" => r"\p{Alphabetic}\d",
            "letter" => r"\p{L}",
            "digit" => r"\d",
            "ideographic" => r"\p{Ideographic}",
            "punct" | "punctuation" => r"\p{P}",
            "cntrl" | "control" => r"\p{Cc}",
            "space" | "whitespace" | "white_space" => r"\s",
            "blank" => r"\t\p{Zs}",
            "graph" => r"^\p{Z}\p{Cc}\p{Cn}",
            "print" => r"^\p{Zl}\p{Zp}\p{Cc}\p{Cn}",
            "xdigit" | "hexdigit" | "hex_digit" => r"\d\p{Hex_Digit}",
            "assigned" => r"\P{Cn}",
            "word" => r"\w",
            _ => return None,
        })
    }

    /// A general category, a POSIX class, or a class named after a method of `Character`.
    fn category(self, name: &str) -> Option<ClassUnicode> {
        match name {
            "Lu" | "Ll" | "Lt" if self.ignore_case => of(r"\p{LC}"),
            "Lower" | "Upper" if self.ignore_case => of("A-Za-z"),
            "ASCII" => Some(range('\0', '\x7f')),
            "L1" => Some(range('\0', '\u{ff}')),
            "all" => Some(range('\0', char::MAX)),
            "LD" | "javaLetterOrDigit" => of(r"\p{L}\d"),
            "javaWhitespace" => of(r"\t-\r\x1c-\x1f[\p{Z}--\xa0\x{2007}\x{202f}]"),
            "javaSpaceChar" => of(r"\p{Z}"),
            "javaISOControl" => of(r"\p{Cc}"),
            "javaLowerCase" | "javaUpperCase" | "javaTitleCase" | "javaDigit" | "javaLetter"
            | "javaAlphabetic" | "javaIdeographic" => self.binary_property(&name["java".len()..]),
            _ if CATEGORIES.split(' ').any(|known| known == name) => {
                of(&format!(r"\p{{gc={name}}}"))
            }
            _ => of(POSIX.iter().find(|(known, _)| *known == name)?.1),
        }
    }
}

const CATEGORIES: &str = "L Lu Ll Lt Lm Lo LC M Mn Me Mc N Nd Nl No Z Zs Zl Zp C Cc Cf Co Cn P Pd Ps Pe Pc Po Pi Pf S Sm Sc Sk So";

const POSIX: [(&str, &str); 12] = [
    ("Lower", "a-z"),
    ("Upper", "A-Z"),
    ("Alpha", "A-Za-z"),
    ("Digit", "0-9"),
    ("Alnum", "0-9A-Za-z"),
    ("Punct", "[:punct:]"),
    ("Graph", "!-~"),
    ("Print", " -~"),
    ("Blank", r" \t"),
    ("Cntrl", r"\x00-\x1f\x7f"),
    ("XDigit", "0-9A-Fa-f"),
    ("Space", r" \t-\r"),
];

fn script(name: &str) -> Option<ClassUnicode> {
    let is_word = name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    of(&format!(r"\p{{sc={name}}}")).filter(|_| is_word)
}

/// The engines have no table of blocks, so these are the ones that logs are commonly sorted by.
fn block(name: &str) -> Option<ClassUnicode> {
    let (start, end) = match name
        .to_ascii_lowercase()
        .replace([' ', '_', '-'], "")
        .as_str()
    {
        "basiclatin" => ('\0', '\x7f'),
        "latin1supplement" => ('\u{80}', '\u{ff}'),
        "combiningdiacriticalmarks" => ('\u{300}', '\u{36f}'),
        "greek" => ('\u{370}', '\u{3ff}'),
        "cyrillic" => ('\u{400}', '\u{4ff}'),
        "hebrew" => ('\u{590}', '\u{5ff}'),
        "arabic" => ('\u{600}', '\u{6ff}'),
        "thai" => ('\u{e00}', '\u{e7f}'),
        "cjksymbolsandpunctuation" => ('\u{3000}', '\u{303f}'),
        "hiragana" => ('\u{3040}', '\u{309f}'),
        "katakana" => ('\u{30a0}', '\u{30ff}'),
        "cjkunifiedideographs" => ('\u{4e00}', '\u{9fff}'),
        "hangulsyllables" => ('\u{ac00}', '\u{d7af}'),
        "halfwidthandfullwidthforms" => ('\u{ff00}', '\u{ffef}'),
        "emoticons" => ('\u{1f600}', '\u{1f64f}'),
        _ => return None,
    };
    Some(range(start, end))
}
