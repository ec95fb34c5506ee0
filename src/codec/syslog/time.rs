//! The two standard forms of a message's time.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};

use crate::flume::java_date::calendar::MONTHS;

/// How far ahead of this machine a sender's clock may be before its year is taken as the last.
const AHEAD_MILLIS: i64 = 31 * 24 * 3_600_000;

/// Reads times as of one moment.
pub(super) struct Clock {
    zone: TimeZone,
    now: Timestamp,
    /// This year, once a message has needed it.
    year: Option<i16>,
    /// The last time that was read, with the blank after it. Neighbours mostly share theirs.
    last_text: Vec<u8>,
    last_millis: i64,
}

/// A date and time as a message gives them.
pub(super) struct Written {
    pub year: Option<i16>,
    pub month: i8,
    pub day: i8,
    pub time: Time,
}

/// The value of some digits, at most nine.
pub(super) fn number(digits: &[u8]) -> Option<i32> {
    let add = |sum: i32, digit: &u8| {
        digit
            .is_ascii_digit()
            .then(|| sum * 10 + i32::from(digit - b'0'))
    };
    digits
        .iter()
        .try_fold(0, add)
        .filter(|_| !digits.is_empty())
}

/// Takes a number of `digits` digits off `text`, and then `separator`.
pub(super) fn field<T: TryFrom<i32>>(
    text: &mut &[u8],
    digits: usize,
    separator: &[u8],
) -> Option<T> {
    let value = number(text.split_off(..digits)?)?;
    *text = text.strip_prefix(separator)?;
    value.try_into().ok()
}

/// Takes `HH:MM:SS` and any fraction off `text`. Gives the time on a date, and its milliseconds.
pub(super) fn time_of_day(text: &mut &[u8]) -> Option<(Time, i64)> {
    let (hour, minute) = (field(text, 2, b":")?, field(text, 2, b":")?);
    let second = match field(text, 2, b"")? {
        60 => 59,
        second => second,
    };
    let mut millis = 0;
    if let [b'.' | b',', rest @ ..] = *text {
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let used = digits.min(3);
        millis = i64::from(number(&rest[..used])?) * [100, 10, 1][used - 1];
        *text = &rest[digits..];
    }
    Some((Time::new(hour, minute, second, 0).ok()?, millis))
}

/// Takes the first three letters of a month's name off `text`.
pub(super) fn month(text: &mut &[u8]) -> Option<i8> {
    let name = text.split_off(..3)?;
    let is_it = |known: &str| known.as_bytes()[..3].eq_ignore_ascii_case(name);
    Some(MONTHS.into_iter().position(is_it)? as i8 + 1)
}

impl Clock {
    pub fn new(zone: &TimeZone) -> Self {
        Self::at(Timestamp::now(), zone)
    }

    fn at(now: Timestamp, zone: &TimeZone) -> Self {
        let zone = zone.clone();
        Self {
            zone,
            now,
            year: None,
            last_text: Vec::new(),
            last_millis: 0,
        }
    }

    pub fn now_millis(&self) -> i64 {
        self.now.as_millisecond()
    }

    /// The time that starts `text`, in milliseconds since 1970, and what follows it.
    pub fn read<'a>(&mut self, text: &'a [u8]) -> Option<(i64, &'a [u8])> {
        if !self.last_text.is_empty() && text.starts_with(&self.last_text) {
            return Some((self.last_millis, &text[self.last_text.len() - 1..]));
        }
        let mut rest = text;
        let millis = match text.first()? {
            b'0'..=b'9' => self.iso(&mut rest)?,
            _ => self.bsd(&mut rest)?,
        };
        if rest.starts_with(b" ") {
            text[..=text.len() - rest.len()].clone_into(&mut self.last_text);
            self.last_millis = millis;
        }
        Some((millis, rest))
    }

    fn local(&self, time: DateTime) -> Option<i64> {
        Some(self.zone.to_timestamp(time).ok()?.as_millisecond())
    }

    fn iso(&self, text: &mut &[u8]) -> Option<i64> {
        let (year, month) = (field(text, 4, b"-")?, field(text, 2, b"-")?);
        let date = Date::new(year, month, field(text, 2, b"T")?).ok()?;
        let (time, fraction) = time_of_day(text)?;
        let time = DateTime::from_parts(date, time);
        let sign = match text.first() {
            Some(b'Z' | b'z') => 0,
            Some(b'+') => 1,
            Some(b'-') => -1,
            _ => return Some(self.local(time)? + fraction),
        };
        *text = &text[1..];
        let mut minutes = 0;
        if sign != 0 {
            let hours: i32 = field(text, 2, b"")?;
            *text = text.strip_prefix(b":").unwrap_or(text);
            minutes = hours * 60 + field::<i32>(text, 2, b"").filter(|minutes| *minutes < 60)?;
        }
        let offset = Offset::from_seconds(sign * minutes * 60).ok()?;
        Some(offset.to_timestamp(time).ok()?.as_millisecond() + fraction)
    }

    fn bsd(&mut self, text: &mut &[u8]) -> Option<i64> {
        let month = month(text)?;
        *text = text.strip_prefix(b"  ").or(text.strip_prefix(b" "))?;
        let digits = if text.get(1) == Some(&b' ') { 1 } else { 2 };
        let day = field(text, digits, b" ")?;
        let (time, fraction) = time_of_day(text)?;
        let written = Written {
            year: None,
            month,
            day,
            time,
        };
        Some(self.resolve(written, None)? + fraction)
    }

    /// Milliseconds since 1970. A missing year is the latest that does not put the message more
    /// than a month ahead.
    pub fn resolve(&mut self, written: Written, offset: Option<Offset>) -> Option<i64> {
        let this_year = *self
            .year
            .get_or_insert_with(|| self.zone.to_datetime(self.now).year());
        let in_year = |year| {
            let date = Date::new(year, written.month, written.day).ok()?;
            let time = DateTime::from_parts(date, written.time);
            match offset {
                Some(offset) => Some(offset.to_timestamp(time).ok()?.as_millisecond()),
                None => self.local(time),
            }
        };
        if let Some(year) = written.year {
            return in_year(year);
        }
        let latest = this_year + i16::from(written.month == 1);
        let mut times = (this_year - 1..=latest).rev().filter_map(in_year);
        times.find(|millis| *millis <= self.now_millis() + AHEAD_MILLIS)
    }

    /// Whether the source's zone goes by this abbreviation now, as Manila's does by `PST`.
    pub fn is_called(&self, abbreviation: &str) -> bool {
        self.zone.to_offset_info(self.now).abbreviation() == abbreviation
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(now: &str, text: &str) -> Option<String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let (millis, rest) = Clock::at(now.parse().unwrap(), &zone).read(text.as_bytes())?;
        assert_eq!(rest, b"");
        Some(Timestamp::from_millisecond(millis).unwrap().to_string())
    }

    #[test]
    fn zones_and_fractions_are_honoured() {
        for (text, expected) in [
            ("2003-10-11T22:14:15.003Z", Some("2003-10-11T22:14:15.003Z")),
            (
                "2003-08-24T05:14:15.000003-07:00",
                Some("2003-08-24T12:14:15Z"),
            ),
            ("2003-08-24T05:14:15.5+0530", Some("2003-08-23T23:44:15.5Z")),
            (
                "2003-08-24T05:14:15.123456789",
                Some("2003-08-24T03:14:15.123Z"),
            ),
            ("2003-01-24T05:14:15", Some("2003-01-24T04:14:15Z")),
            ("2016-12-31T23:59:60Z", Some("2016-12-31T23:59:59Z")),
            ("2003-02-30T05:14:15Z", None),
            ("2003-02-03T05:14:15.Z", None),
            ("2003-02-03T05:14:15+01:75", None),
        ] {
            assert_eq!(
                read("2026-06-01T00:00Z", text).as_deref(),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn a_time_is_read_the_same_whatever_came_before() {
        let texts = [
            "Jun  1 01:02:03 a",
            "Jun  1 01:02:03 b",
            "Jun  1 01:02:03.5 a",
            "Jun  1 01:02:03",
            "2003-08-24T05:14:15 a",
            "2003-08-24T05:14:15+02:00 a",
            "nonsense",
        ];
        let clock = || Clock::at("2026-06-01T00:00Z".parse().unwrap(), &TimeZone::UTC);
        for (before, text) in texts.iter().flat_map(|one| texts.map(|other| (one, other))) {
            let mut used = clock();
            used.read(before.as_bytes());
            assert_eq!(used.read(text.as_bytes()), clock().read(text.as_bytes()));
        }
    }

    #[test]
    fn a_time_without_a_year_gets_the_latest_that_is_not_far_ahead() {
        for (now, text, expected) in [
            (
                "2026-06-01T00:00Z",
                "Jun  1 01:02:03",
                "2026-05-31T23:02:03Z",
            ),
            (
                "2026-06-01T00:00Z",
                "Feb 5 01:02:03.25",
                "2026-02-05T00:02:03.25Z",
            ),
            (
                "2026-06-01T00:00Z",
                "Oct 11 22:14:15",
                "2025-10-11T20:14:15Z",
            ),
            (
                "2027-01-01T00:00Z",
                "Dec 31 23:59:59",
                "2026-12-31T22:59:59Z",
            ),
            (
                "2026-12-31T22:00Z",
                "Jan 01 00:00:01",
                "2026-12-31T23:00:01Z",
            ),
            (
                "2025-01-10T00:00Z",
                "Feb 29 12:00:00",
                "2024-02-29T11:00:00Z",
            ),
        ] {
            assert_eq!(read(now, text).as_deref(), Some(expected), "{text}");
        }
    }
}
