//! The parts of a date pattern, and the text that each accepts.

use jiff::tz::TimeZone;

use super::fields::{Field, Fields};

/// The only abbreviations that Joda-Time reads. Each stands for a place, summer or winter.
const ZONE_NAMES: [(&[&str], &str); 5] = [
    (&["UTC", "UT", "GMT"], "UTC"),
    (&["EST", "EDT"], "America/New_York"),
    (&["CST", "CDT"], "America/Chicago"),
    (&["MST", "MDT"], "America/Denver"),
    (&["PST", "PDT"], "America/Los_Angeles"),
];

#[derive(Clone, Debug)]
pub(super) enum Piece {
    Literal(char),
    /// From one to `digits` digits.
    Number {
        field: Field,
        digits: usize,
    },
    /// Two digits name a year from `earliest` on. Unless `is_strict`, any other number is the year.
    ShortYear {
        field: Field,
        is_strict: bool,
        earliest: i32,
    },
    /// A name or its first three letters. The first name stands for 1.
    Name(Field, &'static [&'static str]),
    Fraction {
        digits: usize,
    },
    Offset,
    ZoneName,
    ZoneId,
}

impl Piece {
    /// Reads the start of `text` into `fields`, and gives the number of bytes that took.
    #[inline]
    pub fn read(&self, text: &str, fields: &mut Fields) -> Option<usize> {
        let bytes = text.as_bytes();
        let (field, (value, length)) = match *self {
            Self::Literal(wanted) => {
                let found = text.chars().next()?;
                return (found == wanted || found.to_lowercase().eq(wanted.to_lowercase()))
                    .then_some(found.len_utf8());
            }
            Self::Number { field, digits } => (field, number(bytes, digits)?),
            Self::ShortYear {
                field,
                is_strict,
                earliest,
            } => match number(bytes, if is_strict { 2 } else { 9 })? {
                (year, 2) => (field, (earliest + (year - earliest).rem_euclid(100), 2)),
                _ if is_strict => return None,
                other => (field, other),
            },
            Self::Name(field, names) => (field, name(bytes, names)?),
            Self::Fraction { digits } => {
                let length = bytes
                    .iter()
                    .take(digits)
                    .take_while(|byte| byte.is_ascii_digit())
                    .count();
                let (value, read) = number(bytes, length.min(3))?;
                (Field::Millisecond, (value * [100, 10, 1][read - 1], length))
            }
            Self::Offset => (Field::OffsetSeconds, offset(bytes)?),
            Self::ZoneName => {
                let mut names = ZONE_NAMES
                    .iter()
                    .flat_map(|(names, id)| names.iter().map(move |name| (name, id)));
                let (name, id) = names.find(|(name, _)| text.starts_with(**name))?;
                return fields.set_zone(TimeZone::get(id).ok()?, name.len());
            }
            Self::ZoneId => {
                let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte);
                let longest = bytes.iter().take(40).take_while(is_part).count();
                let (zone, length) = (1..=longest)
                    .rev()
                    .find_map(|length| Some((TimeZone::get(&text[..length]).ok()?, length)))?;
                return fields.set_zone(zone, length);
            }
        };
        fields.set(field, value);
        Some(length)
    }
}

/// The number that starts `bytes`, and its length.
#[inline]
fn number(bytes: &[u8], most_digits: usize) -> Option<(i32, usize)> {
    let digits = bytes
        .iter()
        .take(most_digits)
        .take_while(|byte| byte.is_ascii_digit());
    let (value, length) = digits.fold((0_i32, 0), |(value, length), digit| {
        (
            value
                .saturating_mul(10)
                .saturating_add(i32::from(digit - b'0')),
            length + 1,
        )
    });
    (length > 0).then_some((value, length))
}

fn name(bytes: &[u8], names: &[&str]) -> Option<(i32, usize)> {
    let starts = |name: &[u8]| {
        bytes
            .get(..name.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(name))
    };
    names.iter().zip(1..).find_map(|(name, value)| {
        let (long, short) = (name.as_bytes(), &name.as_bytes()[..name.len().min(3)]);
        starts(short).then(|| {
            (
                value,
                if starts(long) {
                    long.len()
                } else {
                    short.len()
                },
            )
        })
    })
}

/// `Z`, or a sign and hours, minutes and seconds as far as they are given, with or without colons.
fn offset(bytes: &[u8]) -> Option<(i32, usize)> {
    let sign = match bytes.first()? {
        b'Z' | b'z' => return Some((0, 1)),
        b'+' => 1,
        b'-' => -1,
        _ => return None,
    };
    let has_colons = bytes.get(3) == Some(&b':');
    let (mut seconds, mut length) = (0, 1);
    for (unit, limit) in [(3600, 24), (60, 60), (1, 60)] {
        match bytes.get(length) {
            _ if length == 1 => {}
            Some(b':') if has_colons => length += 1,
            Some(b'0'..=b'9') if !has_colons => {}
            _ => break,
        }
        let (value, _) =
            number(&bytes[length..], 2).filter(|&(value, digits)| digits == 2 && value < limit)?;
        seconds += value * unit;
        length += 2;
    }
    // Joda-Time would go on to read a fraction of a second.
    let has_fraction = !has_colons && bytes.get(length).is_some_and(u8::is_ascii_digit);
    (!has_fraction).then_some((sign * seconds, length))
}
