//! Reading dates by the patterns of Joda-Time, which Flume's interceptors use. Names are English.
//!
//! ```
//! use jiff::tz::TimeZone;
//! use penstock::internal::flume::java_date::DateFormat;
//!
//! let format = DateFormat::new("dd/MMM/yyyy:HH:mm:ss Z", TimeZone::UTC)?;
//! assert_eq!(format.millis("01/Jan/1970:01:00:02 +0100")?, 2000);
//! # Ok::<(), anyhow::Error>(())
//! ```

pub(crate) mod calendar;
mod fields;
mod piece;

use crate::config::clip;
use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;

use calendar::{MONTHS, WEEKDAYS};
use fields::{Field, Fields};
use piece::Piece;

/// A date pattern, and the time zone of the dates that name none.
#[derive(Clone, Debug)]
pub struct DateFormat {
    pieces: Vec<Piece>,
    zone: TimeZone,
}

enum Token {
    Letters(char, usize),
    Literal(String),
}

impl DateFormat {
    /// Reads a pattern such as `yyyy-MM-dd HH:mm:ss`.
    pub fn new(pattern: &str, zone: TimeZone) -> Result<Self> {
        let tokens = tokens(pattern);
        for alike in ["xyY", "Hk", "Kh", "eE"] {
            let given = tokens.iter().filter(
                |token| matches!(token, Token::Letters(letter, _) if alike.contains(*letter)),
            );
            ensure!(
                given.count() <= 1,
                "a pattern that gives the year, hour or weekday twice is not supported"
            );
        }
        let mut pieces = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            let is_before_number = match tokens.get(index + 1) {
                Some(Token::Letters('M', count)) => *count <= 2,
                Some(Token::Letters(letter, _)) => "xyYdhHmsSeDwkK".contains(*letter),
                _ => false,
            };
            match token {
                Token::Literal(text) => pieces.extend(text.chars().map(Piece::Literal)),
                Token::Letters(letter, count) => {
                    pieces.push(piece(*letter, *count, is_before_number)?)
                }
            }
        }
        Ok(Self { pieces, zone })
    }

    /// The milliseconds since 1970 that all of `text` stands for.
    pub fn millis(&self, text: &str) -> Result<i64> {
        self.read(text)
            .with_context(|| format!("cannot read {:?} as a date", clip(text, 100)))
    }

    #[inline]
    fn read(&self, text: &str) -> Result<i64> {
        let mut fields = Fields::default();
        let mut rest = text;
        for piece in &self.pieces {
            let Some(length) = piece.read(rest, &mut fields) else {
                bail!(
                    "it leaves the pattern at byte {}",
                    text.len() - rest.len() + 1
                );
            };
            rest = &rest[length..];
        }
        ensure!(rest.is_empty(), "it is longer than the pattern");
        fields.millis(&self.zone)
    }
}

fn tokens(pattern: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut rest = pattern.chars().peekable();
    let mut is_quoted = false;
    while let Some(c) = rest.next() {
        tokens.push(if c == '\'' && rest.next_if_eq(&c).is_none() {
            is_quoted = !is_quoted;
            Token::Literal(String::new())
        } else if is_quoted || !c.is_ascii_alphabetic() {
            Token::Literal(c.into())
        } else {
            Token::Letters(c, 1 + std::iter::from_fn(|| rest.next_if_eq(&c)).count())
        });
    }
    tokens
}

fn piece(letter: char, count: usize, is_before_number: bool) -> Result<Piece> {
    let number = |field, digits: usize| Piece::Number {
        field,
        digits: digits.max(count),
    };
    let year = |field| match count {
        2 => Piece::ShortYear {
            field,
            is_strict: is_before_number,
            earliest: i32::from(TimeZone::UTC.to_datetime(jiff::Timestamp::now()).year()) - 80,
        },
        _ if is_before_number => number(field, count),
        _ => number(field, 9),
    };
    Ok(match letter {
        'Y' if count != 2 => year(Field::YearOfEra),
        'y' | 'Y' => year(Field::Year),
        'x' => year(Field::WeekYear),
        'M' if count > 2 => Piece::Name(Field::Month, &MONTHS),
        'M' => number(Field::Month, 2),
        'w' => number(Field::Week, 2),
        'D' => number(Field::DayOfYear, 3),
        'd' => number(Field::Day, 2),
        'e' => number(Field::Weekday, 1),
        'E' => Piece::Name(Field::Weekday, &WEEKDAYS),
        'a' => Piece::Name(Field::Half, &["AM", "PM"]),
        'H' => number(Field::Hour, 2),
        'k' => number(Field::ClockHour, 2),
        'K' => number(Field::HalfHour, 2),
        'h' => number(Field::HalfClockHour, 2),
        'm' => number(Field::Minute, 2),
        's' => number(Field::Second, 2),
        'S' => Piece::Fraction {
            digits: count.min(18),
        },
        'Z' if count > 2 => Piece::ZoneId,
        'Z' => Piece::Offset,
        'z' if count < 4 => Piece::ZoneName,
        'z' => bail!("Joda-Time cannot read the long names of time zones that `zzzz` stands for"),
        'X' => bail!("`X` means nothing in a Joda-Time pattern, where `Z` reads an offset"),
        'G' | 'C' => bail!("eras and centuries are not supported"),
        _ => bail!(
            "`{letter}` means nothing in a Joda-Time pattern; plain letters go between single quotes"
        ),
    })
}

#[cfg(test)]
mod tests;
