//! The ways in which JSON records state their time.

use anyhow::{Context, Result, bail};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use crate::config::clip;
use crate::flume::java_date::DateFormat;

/// Each unit, with the power of ten that turns it into milliseconds.
const UNITS: [(&str, i32); 4] = [("seconds", 3), ("millis", 0), ("micros", -3), ("nanos", -6)];

pub(super) enum TimeFormat {
    Auto(TimeZone),
    Count { power: i32 },
    Pattern(DateFormat),
}

impl TimeFormat {
    pub fn new(text: &str, zone: TimeZone) -> Result<Self> {
        Ok(
            match UNITS
                .iter()
                .find(|(unit, _)| text.eq_ignore_ascii_case(unit))
            {
                Some(&(_, power)) => Self::Count { power },
                None if text.eq_ignore_ascii_case("auto") => Self::Auto(zone),
                None => Self::Pattern(DateFormat::new(text, zone)?),
            },
        )
    }

    /// Milliseconds since 1970.
    #[inline]
    pub fn millis(&self, text: &str) -> Result<i64> {
        let millis = match self {
            Self::Pattern(format) => return format.millis(text),
            Self::Count { power } => {
                Decimal::new(text).and_then(|count| count.times_ten_to(*power))
            }
            Self::Auto(zone) => match Decimal::new(text) {
                // Any other size is more likely a date such as 20270101 than a count.
                Some(count) => match count.whole_digits() {
                    digits @ (10 | 13 | 16 | 19) => count.times_ten_to(13 - digits),
                    _ => bail!(
                        "the unit of the time {} is unclear: set timeFormat",
                        clip(text, 40)
                    ),
                },
                None => iso_8601(text, zone),
            },
        };
        millis.with_context(|| {
            format!(
                "cannot read {:?} as a time: check timeFormat",
                clip(text, 100)
            )
        })
    }
}

fn iso_8601(text: &str, zone: &TimeZone) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let instant = match (pieces.to_numeric_offset(), pieces.to_time_zone().ok()?) {
        (Some(offset), _) => offset.to_timestamp(local),
        (None, named) => named.as_ref().unwrap_or(zone).to_timestamp(local),
    };
    Some(instant.ok()?.as_millisecond())
}

/// A JSON number, kept exact: as a float, 1700000000.123 seconds would lose a millisecond.
struct Decimal {
    digits: i128,
    power: i32,
}

impl Decimal {
    #[inline]
    fn new(text: &str) -> Option<Self> {
        if let Ok(digits) = text.parse::<i64>() {
            return Some(Self {
                digits: digits.into(),
                power: 0,
            });
        }
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits = i128::from(whole.parse::<u64>().ok()?);
        for digit in fraction.chars() {
            digits = digits
                .checked_mul(10)?
                .checked_add(digit.to_digit(10)?.into())?;
        }
        Some(Self {
            digits,
            power: i32::from(exponent.parse::<i8>().ok()?)
                - i32::from(u8::try_from(fraction.len()).ok()?),
        })
    }

    fn whole_digits(&self) -> i32 {
        self.digits
            .checked_ilog10()
            .map_or(0, |log| log as i32 + 1 + self.power)
    }

    fn times_ten_to(&self, power: i32) -> Option<i64> {
        let power = power + self.power;
        let factor = 10_i128.checked_pow(power.unsigned_abs())?;
        let scaled = if power < 0 {
            self.digits.div_euclid(factor)
        } else {
            self.digits.checked_mul(factor)?
        };
        scaled.try_into().ok()
    }
}
