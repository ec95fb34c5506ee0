//! The time that escapes show. Names are English.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use crate::config::{choices, clip};
use crate::flume::java_date::calendar::{MONTHS, WEEKDAYS};

/// Those that [`Moment::write`] knows.
pub(super) const LETTERS: &str = "aAbBcdDeHIjklmMnpsSyYz";

choices! {
    /// The part of a time of day that is rounded.
    pub enum Unit {
        /// Of the minute.
        Second = "second",
        /// Of the hour.
        Minute = "minute",
        /// Of the day.
        Hour = "hour",
    }
}

/// Rounds one part of the time of day down to a multiple, and zeroes the smaller parts.
#[derive(Clone, Copy, Debug)]
pub struct Rounding {
    unit: Unit,
    multiple: i8,
}

impl Rounding {
    /// Fails with the largest multiple allowed, if this one is not from 1 to that.
    pub fn new(unit: Unit, multiple: u32) -> Result<Self, u32> {
        let most = if unit == Unit::Hour { 24 } else { 60 };
        if !(1..=most).contains(&multiple) {
            return Err(most);
        }
        let multiple = multiple as i8;
        Ok(Self { unit, multiple })
    }

    fn floor(self, time: Time) -> Time {
        let floor = |value: i8| value - value % self.multiple;
        match self.unit {
            Unit::Second => Time::constant(time.hour(), time.minute(), floor(time.second()), 0),
            Unit::Minute => Time::constant(time.hour(), floor(time.minute()), 0, 0),
            Unit::Hour => Time::constant(floor(time.hour()), 0, 0, 0),
        }
    }
}

/// Which time escapes show.
#[derive(Clone, Debug)]
pub struct Clock {
    /// The zone in which it is rounded and shown.
    pub zone: TimeZone,
    /// How it is rounded.
    pub rounding: Option<Rounding>,
    /// Whether it is the present, rather than the event's `timestamp` header.
    pub is_local: bool,
}

impl Clock {
    /// The event's own time, not rounded.
    pub fn new(zone: TimeZone) -> Self {
        Self {
            zone,
            rounding: None,
            is_local: false,
        }
    }

    pub(super) fn moment(&self, second: i64) -> Result<Moment, String> {
        let too_far = |_| "the `timestamp` header is not milliseconds within the year 9999";
        let mut instant = Timestamp::from_second(second).map_err(too_far)?;
        let mut civil = self.zone.to_datetime(instant);
        if let Some(rounding) = self.rounding {
            let floor = DateTime::from_parts(civil.date(), rounding.floor(civil.time()));
            let excess = civil.duration_since(floor).as_secs();
            instant = Timestamp::from_second(second - excess).map_err(too_far)?;
            // The clocks were changed in between.
            if self.zone.to_datetime(instant) != floor {
                instant = self.zone.to_timestamp(floor).map_err(too_far)?;
            }
            civil = self.zone.to_datetime(instant);
        }
        Ok(Moment {
            civil,
            second: instant.as_second(),
            offset_minutes: self.zone.to_offset(instant).seconds() / 60,
        })
    }
}

/// Reads the value of a `timestamp` header.
#[inline]
pub fn parse_timestamp(text: &[u8]) -> Result<i64, String> {
    // The usual 13 digits cannot overflow, and need no check that they are UTF-8.
    if (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        let digits = text.iter().map(|digit| i64::from(digit - b'0'));
        return Ok(digits.fold(0, |number, digit| number * 10 + digit));
    }
    let text = String::from_utf8_lossy(text);
    text.trim().parse().map_err(|_| {
        let start = clip(&text, 40);
        format!("the `timestamp` header, {start:?}, is not a whole number of milliseconds")
    })
}

/// A second, as a calendar and a clock show it.
pub(super) struct Moment {
    civil: DateTime,
    second: i64,
    offset_minutes: i32,
}

impl Moment {
    pub fn write(&self, letter: char, out: &mut String) {
        let civil = self.civil;
        let weekday = || WEEKDAYS[civil.weekday().to_monday_zero_offset() as usize];
        let month = || MONTHS[civil.month() as usize - 1];
        let hour_of_12 = || (civil.hour() + 11) % 12 + 1;
        match letter {
            'a' => out.push_str(&weekday()[..3]),
            'A' => out.push_str(weekday()),
            'b' => out.push_str(&month()[..3]),
            'B' => out.push_str(month()),
            'c' => "a b e H:M:S Y".chars().for_each(|c| self.write(c, out)),
            'd' => pad(civil.day(), 2, out),
            'D' => "m/d/y".chars().for_each(|c| self.write(c, out)),
            'e' => pad(civil.day(), 1, out),
            'H' => pad(civil.hour(), 2, out),
            'I' => pad(hour_of_12(), 2, out),
            'j' => pad(civil.day_of_year(), 3, out),
            'k' => pad(civil.hour(), 1, out),
            'l' => pad(hour_of_12(), 1, out),
            'm' => pad(civil.month(), 2, out),
            'M' => pad(civil.minute(), 2, out),
            'n' => pad(civil.month(), 1, out),
            'p' => out.push_str(if civil.hour() < 12 { "AM" } else { "PM" }),
            's' => pad(self.second, 1, out),
            'S' => pad(civil.second(), 2, out),
            'y' => pad(civil.era_year().0 % 100, 2, out),
            'Y' => pad(civil.era_year().0, 4, out),
            'z' => {
                out.push(if self.offset_minutes < 0 { '-' } else { '+' });
                let minutes = self.offset_minutes.abs();
                pad(minutes / 60 * 100 + minutes % 60, 4, out);
            }
            punctuation => out.push(punctuation),
        }
    }
}

fn pad(number: impl itoa::Integer, width: usize, out: &mut String) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(number);
    out.extend((digits.len()..width).map(|_| '0'));
    out.push_str(digits);
}
