//! The numbers read from a date, and the instant that they make together.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use jiff::civil::{Date, ISOWeekDate, Time, Weekday, date};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    Year,
    YearOfEra,
    WeekYear,
    Month,
    Week,
    DayOfYear,
    Day,
    Weekday,
    Half,
    Hour,
    ClockHour,
    HalfHour,
    HalfClockHour,
    Minute,
    Second,
    Millisecond,
    OffsetSeconds,
}

/// The fields of a day, from the coarsest to the finest.
const CALENDAR: [Field; 8] = [
    Field::Year,
    Field::YearOfEra,
    Field::WeekYear,
    Field::Month,
    Field::Week,
    Field::DayOfYear,
    Field::Day,
    Field::Weekday,
];

#[derive(Default)]
pub(super) struct Fields {
    values: [Option<i32>; Field::OffsetSeconds as usize + 1],
    zone: Option<TimeZone>,
}

impl Fields {
    #[inline]
    pub fn set(&mut self, field: Field, value: i32) {
        self.values[field as usize] = Some(value);
    }

    /// Gives `length` back.
    pub fn set_zone(&mut self, zone: TimeZone, length: usize) -> Option<usize> {
        self.zone = Some(zone);
        Some(length)
    }

    #[inline]
    fn get(&self, field: Field) -> Option<i32> {
        self.values[field as usize]
    }

    #[inline]
    pub fn millis(&self, default_zone: &TimeZone) -> Result<i64> {
        let local = self.date()?.to_datetime(self.time()?);
        let offset = match self.get(Field::OffsetSeconds) {
            Some(seconds) => Offset::from_seconds(seconds)?,
            None => match self
                .zone
                .as_ref()
                .unwrap_or(default_zone)
                .to_ambiguous_timestamp(local)
                .offset()
            {
                AmbiguousOffset::Unambiguous { offset }
                | AmbiguousOffset::Fold { before: offset, .. } => offset,
                AmbiguousOffset::Gap { .. } => {
                    bail!("the clocks skipped that time in this time zone")
                }
            },
        };
        Ok(offset.to_timestamp(local)?.as_millisecond())
    }

    #[inline]
    fn date(&self) -> Result<Date> {
        if let [
            Some(year),
            None,
            None,
            Some(month),
            None,
            None,
            Some(day),
            None,
            ..,
        ] = self.values
        {
            return Ok(Date::new(
                year.try_into()?,
                month.try_into()?,
                day.try_into()?,
            )?);
        }
        let mut given: Vec<_> = CALENDAR
            .iter()
            .filter_map(|&field| Some((field, self.get(field)?)))
            .collect();
        if given
            .first()
            .is_some_and(|(field, _)| !CALENDAR[..3].contains(field))
        {
            given.insert(0, (Field::Year, 2000));
        }
        // Where fields contradict each other, Joda-Time's answer comes from setting them all twice.
        let mut day = date(1970, 1, 1);
        for &(field, value) in &given {
            day = start_of(with(day, field, value)?, field)?;
        }
        for &(field, value) in &given {
            day = with(day, field, value)?;
        }
        match given.last() {
            Some(&(field, _))
                if self.values[CALENDAR.len()..Field::OffsetSeconds as usize]
                    .iter()
                    .all(Option::is_none) =>
            {
                start_of(day, field)
            }
            _ => Ok(day),
        }
    }

    #[inline]
    fn time(&self) -> Result<Time> {
        let within = |field, range: RangeInclusive<i32>| {
            let value = self.get(field);
            ensure!(
                value.is_none_or(|value| range.contains(&value)),
                "a part of the time is not from {} to {}",
                range.start(),
                range.end()
            );
            Ok(value)
        };
        let of_day = within(Field::Hour, 0..=23)?.or(within(Field::ClockHour, 1..=24)?);
        let of_half = within(Field::HalfHour, 0..=11)?.or(within(Field::HalfClockHour, 1..=12)?);
        let hour = of_day.unwrap_or(self.get(Field::Half).map_or(0, |half| (half - 1) * 12)) % 24;
        let hour = of_half.map_or(hour, |of_half| hour / 12 * 12 + of_half % 12);
        let minute = within(Field::Minute, 0..=59)?.unwrap_or(0);
        let second = within(Field::Second, 0..=59)?.unwrap_or(0);
        let nanosecond = self.get(Field::Millisecond).unwrap_or(0) * 1_000_000;
        Ok(Time::new(
            hour as i8,
            minute as i8,
            second as i8,
            nanosecond,
        )?)
    }
}

fn with(day: Date, field: Field, value: i32) -> Result<Date> {
    let in_month = |first: Date| {
        first
            .with()
            .day(day.day().min(first.days_in_month()))
            .build()
    };
    let week = day.iso_week_date();
    Ok(match field {
        Field::YearOfEra if value == 0 => bail!("there is no year 0"),
        Field::Year | Field::YearOfEra => in_month(Date::new(value.try_into()?, day.month(), 1)?)?,
        Field::Month => in_month(Date::new(day.year(), value.try_into()?, 1)?)?,
        Field::WeekYear => {
            let weeks = ISOWeekDate::new(value.try_into()?, 1, Weekday::Monday)?.weeks_in_year();
            ISOWeekDate::new(value.try_into()?, week.week().min(weeks), week.weekday())?.date()
        }
        Field::Week => ISOWeekDate::new(week.year(), value.try_into()?, week.weekday())?.date(),
        Field::Weekday => ISOWeekDate::new(
            week.year(),
            week.week(),
            Weekday::from_monday_one_offset(value.try_into()?)?,
        )?
        .date(),
        Field::DayOfYear => day.with().day_of_year(value.try_into()?).build()?,
        _ => day.with().day(value.try_into()?).build()?,
    })
}

/// The first day of the year, month or week that `field` counts.
fn start_of(day: Date, field: Field) -> Result<Date> {
    Ok(match field {
        Field::Year | Field::YearOfEra => day.first_of_year(),
        Field::WeekYear => day.iso_week_date().first_of_year()?.date(),
        Field::Month => day.first_of_month(),
        Field::Week => day.iso_week_date().first_of_week()?.date(),
        _ => day,
    })
}
