//! Times on the command line, as people write them.

use std::time::SystemTime;

use jiff::civil::{DateTime, Time};
use jiff::tz::Disambiguation;
use jiff::{Span, Timestamp, ZonedDateTime};

/// For `--since`. Of a local time that came twice, it takes the first.
pub fn since(text: &str) -> Result<SystemTime, String> {
    parse(text, Disambiguation::Earlier)
}

/// For `--until`. Of a local time that came twice, it takes the second.
pub fn until(text: &str) -> Result<SystemTime, String> {
    parse(text, Disambiguation::Later)
}

fn parse(text: &str, choice: Disambiguation) -> Result<SystemTime, String> {
    let time = resolve(text.trim(), &ZonedDateTime::now(), choice).ok_or(
        "write a time such as 2h, \"90 min ago\", 14:30, yesterday, \"2026-03-01 14:30\", \
         2026-03-01T14:30:00Z or @1772375400",
    )?;
    SystemTime::try_from(time).map_err(|error| error.to_string())
}

fn resolve(text: &str, now: &ZonedDateTime, choice: Disambiguation) -> Option<Timestamp> {
    let local = |time: DateTime| {
        let candidates = now.time_zone().to_ambiguous_timestamp(time);
        candidates.disambiguate(choice).ok()
    };
    let clock = |text: &str| text.parse::<Time>().ok().filter(|_| text.contains(':'));
    let (word, rest) = text.split_once(' ').unwrap_or((text, "00:00"));
    match word {
        _ if text == "now" => return Some(now.timestamp()),
        "today" => return local(now.date().to_datetime(clock(rest)?)),
        "yesterday" => return local(now.date().yesterday().ok()?.to_datetime(clock(rest)?)),
        _ => {}
    }
    if let Some(seconds) = text.strip_prefix('@') {
        return Timestamp::from_second(seconds.parse().ok()?).ok();
    }
    let exact = || text.parse().ok();
    let zoned = || {
        text.parse::<ZonedDateTime>()
            .ok()
            .map(|time| time.timestamp())
    };
    let dated = || local(text.parse().ok()?);
    let today = || local(now.date().to_datetime(clock(text)?));
    let ago = || {
        // "2h ago" is a negative span, and "2h" means the same.
        let span = text.parse::<Span>().ok()?.abs();
        let time = now.checked_sub(span).ok()?.timestamp();
        (!text.starts_with('+')).then_some(time)
    };
    // A time of day with an offset would parse, and lose its offset.
    let is_clock = text.bytes().all(|byte| b"0123456789:.".contains(&byte));
    match is_clock {
        true => today(),
        false => exact().or_else(zoned).or_else(dated).or_else(ago),
    }
}
