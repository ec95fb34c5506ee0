//! The time and host of messages that follow neither RFC, as network devices send them.

use jiff::tz::Offset;

use super::message::{Message, is_host};
use super::time::{Clock, Written, field, month, number, time_of_day};
use crate::codec::time_zone;

/// How many words may precede Cisco's time, and how far into the message it may start.
const PREFIX_WORDS: usize = 5;
const PREFIX_BYTES: usize = 320;
/// How many `name=value` pairs are searched.
const PAIRS: usize = 16;

/// Abbreviations with one usual meaning, by minutes east of Greenwich.
const ZONES: [(i32, &[&str]); 21] = [
    (0, &["WET"]),
    (60, &["CET", "MET", "MEZ", "WEST", "WAT"]),
    (120, &["CEST", "MEST", "MESZ", "EET", "SAST"]),
    (180, &["EEST", "MSK"]),
    (420, &["ICT", "WIB"]),
    (480, &["HKT", "SGT", "AWST"]),
    (540, &["JST", "KST"]),
    (570, &["ACST"]),
    (600, &["AEST"]),
    (630, &["ACDT"]),
    (660, &["AEDT"]),
    (720, &["NZST"]),
    (780, &["NZDT"]),
    (-180, &["BRT"]),
    (-240, &["EDT"]),
    (-300, &["EST", "CDT"]),
    (-360, &["MDT"]),
    (-420, &["MST", "PDT"]),
    (-480, &["PST", "AKDT"]),
    (-540, &["AKST"]),
    (-600, &["HST"]),
];
/// Those with several, which leave the time in the source's zone.
const AMBIGUOUS_ZONES: [&str; 5] = ["AST", "BST", "CST", "DST", "IST"];

/// `text` is what follows the priority and any version. The result has no `rest`: these layouts
/// hold more than the headers do, so the body stays whole.
pub(super) fn read<'a>(text: &'a [u8], clock: &mut Clock) -> Option<Message<'a>> {
    let (millis, host) = time_first(text, clock)
        .or_else(|| pairs(text, clock))
        .or_else(|| cisco(text, clock))?;
    let host = host.and_then(|host| str::from_utf8(host).ok());
    Some(Message {
        millis: Some(millis),
        host: host.filter(|host| is_host(host)),
        ..Message::default()
    })
}

/// Whether `text`, which follows a standard time and a blank, is more of that time.
#[inline]
pub(super) fn continues_time(mut text: &[u8]) -> bool {
    match text {
        [b'1' | b'2', _, _, _, b' ' | b':', ..] => year(&mut text).is_some(),
        [b'A' | b'P', b'M', b' ' | b'.' | b':', ..] => true,
        [b'A'..=b'Z', b'A'..=b'Z', b'A'..=b'Z', ..] | [b'+' | b'-', b'0'..=b'9', ..] => {
            zone(&mut text).is_some()
        }
        _ => false,
    }
}

type Found<'a> = (i64, Option<&'a [u8]>);

/// `TIME HOST ...` or `TIME: ...`.
fn time_first<'a>(mut text: &'a [u8], clock: &mut Clock) -> Option<Found<'a>> {
    let millis = time(&mut text, clock)?;
    match text {
        [] | [b':' | b'\t', ..] => Some((millis, None)),
        [b' ', ..] => Some((millis, text.trim_ascii().split(|byte| *byte == b' ').next())),
        _ => None,
    }
}

/// `COUNT: HOST: NODE:TIME: %FACILITY-5-NAME: ...`, where all before the time is optional.
fn cisco<'a>(text: &'a [u8], clock: &mut Clock) -> Option<Found<'a>> {
    let is_separator = |byte: &u8| matches!(byte, b':' | b' ');
    let is_number = |word: &[u8]| word.iter().all(u8::is_ascii_digit);
    // Without one of these signs, a time is just part of what the message says.
    let is_counted = is_number(&text[..memchr::memchr(b':', text)?]);
    if !is_counted && memchr::memmem::find(text, b": %").is_none() {
        return None;
    }
    let starts = (1..text.len().min(PREFIX_BYTES))
        .filter(|&at| is_separator(&text[at - 1]) && !is_separator(&text[at]));
    starts.take(PREFIX_WORDS).find_map(|at| {
        let (prefix, mut rest) = text.split_at(at);
        let millis = time(&mut rest, clock)?;
        // A zone can be given any name.
        after_blank(&mut rest, |rest| {
            Some(take_while(rest, u8::is_ascii_alphabetic))
        });
        let mut words = prefix.split(is_separator);
        let host = words.find(|word| !is_number(word) && !word.contains(&b'/'));
        (rest.trim_ascii_start().starts_with(b":") && !prefix.contains(&b'%'))
            .then_some((millis, host))
    })
}

/// `date=2026-03-01 time=10:00:00 devname="fw1" tz="+0100" ...`
fn pairs<'a>(mut text: &'a [u8], clock: &mut Clock) -> Option<Found<'a>> {
    let [mut date, mut of_day, mut zone_name, mut host, mut count] = [None; 5];
    for (name, value) in std::iter::from_fn(|| pair(&mut text)).take(PAIRS) {
        let place = match name {
            b"date" => &mut date,
            b"time" | b"timestamp" => &mut of_day,
            b"tz" | b"timezone" => &mut zone_name,
            b"devname" | b"device_name" | b"fw" => &mut host,
            b"eventtime" => &mut count,
            _ => continue,
        };
        *place = Some(value);
    }
    let of_day = of_day?;
    let millis = count
        .and_then(|mut count| since_1970(&mut count))
        .or_else(|| {
            let parts = [date, Some(of_day), zone_name].map(Option::unwrap_or_default);
            // The colon marks the last word as a zone.
            let joined = [parts.join(&b' ').trim_ascii(), b":"].concat();
            time(&mut &joined[..], clock)
        })?;
    Some((millis, host))
}

fn pair<'a>(text: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let name = take_while(text, |byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    take(text, b"=").then_some(())?;
    let is_quoted = take(text, b"\"");
    let value = take_while(text, |byte| match is_quoted {
        true => *byte != b'"',
        false => !b" ,".contains(byte),
    });
    take_while(text, |byte| b"\" ,".contains(byte));
    Some((name, value))
}

/// Takes a time off `text`, and gives it in milliseconds since 1970.
fn time(text: &mut &[u8], clock: &mut Clock) -> Option<i64> {
    // Cisco marks a clock that is not synchronised.
    let _ = take(text, b"*") || take(text, b".");
    // Without its fraction, a count of seconds could be any number.
    if text.get(10) == Some(&b'.')
        && let Some(millis) = attempt(text, since_1970)
    {
        return Some(millis);
    }
    let (mut written_year, month, day) = date(text)?;
    let (mut time, mut fraction) = time_of_day(text)?;
    let is_afternoon = take(text, b" PM");
    if (is_afternoon || take(text, b" AM")) && time.hour() <= 12 {
        let hour = time.hour() % 12 + 12 * i8::from(is_afternoon);
        time = time.with().hour(hour).build().ok()?;
    }
    // The fraction may follow `PM`, and Huawei numbers the messages of a millisecond.
    if take(text, b".") {
        let digits = take_while(text, u8::is_ascii_digit);
        if fraction == 0 && digits.len() == 3 {
            fraction = number(digits)?.into();
        }
    }
    let mut named = attempt(text, |text| after_blank(text, zone));
    if written_year.is_none() {
        written_year = attempt(text, |text| after_blank(text, year));
        named = named.or_else(|| attempt(text, |text| after_blank(text, zone)));
    }
    let written = Written {
        year: written_year,
        month,
        day,
        time,
    };
    let offset = named.and_then(|(name, offset)| offset.filter(|_| !clock.is_called(name)));
    Some(clock.resolve(written, offset)? + fraction)
}

/// `2026-03-01`, `2026/3/1`, `2026 Mar 1`, `Mar 1 2026` or `Mar 1`, and what parts it from the time.
fn date(text: &mut &[u8]) -> Option<(Option<i16>, i8, i8)> {
    let small = |text: &mut &[u8]| {
        let digits = take_while(text, u8::is_ascii_digit);
        field(&mut &*digits, digits.len().min(3), b"")
    };
    let first = attempt(text, |text| field(text, 4, b""));
    if first.is_some() && (take(text, b"-") || take(text, b"/")) {
        let month = small(text)?;
        (take(text, b"-") || take(text, b"/")).then_some(())?;
        let day = small(text)?;
        return (take(text, b"T") || take(text, b" ")).then_some((first, month, day));
    }
    let month = after_blank(text, month)?;
    let day = after_blank(text, small)?;
    let year = first.or_else(|| attempt(text, |text| after_blank(text, year)));
    take(text, b" ").then_some((year, month, day))
}

fn year(text: &mut &[u8]) -> Option<i16> {
    let year = field(text, 4, b"").filter(|year| (1970..2100).contains(year))?;
    matches!(text, [] | [b' ' | b':', ..]).then_some(year)
}

/// An offset or an abbreviation, and what it means if that is certain.
fn zone<'a>(text: &mut &'a [u8]) -> Option<(&'a str, Option<Offset>)> {
    let start = *text;
    let name = str::from_utf8(take_while(text, u8::is_ascii_uppercase)).ok()?;
    let is_universal = matches!(name, "Z" | "UTC" | "GMT");
    if (is_universal || name.is_empty()) && (take(text, b"+") || take(text, b"-")) {
        take_while(text, u8::is_ascii_digit);
        attempt(text, |text| {
            take(text, b":").then(|| field::<i8>(text, 2, b""))?
        });
        let signed = str::from_utf8(&start[name.len()..start.len() - text.len()]).ok()?;
        let offset = time_zone::offset(signed)?;
        return matches!(text, [] | [b' ' | b':', ..]).then_some(("", Some(offset)));
    }
    if is_universal {
        return matches!(text, [] | [b' ' | b':', ..]).then_some(("", Some(Offset::UTC)));
    }
    // Any other name could be a host's, unless a colon ends the time.
    matches!(text, [b':', ..] | [b' ', b':', ..]).then_some(())?;
    match ZONES.iter().find(|(_, names)| names.contains(&name)) {
        Some((minutes, _)) => Some((name, Offset::from_seconds(minutes * 60).ok())),
        None => AMBIGUOUS_ZONES.contains(&name).then_some((name, None)),
    }
}

/// Ten digits of seconds, and any fraction with or without its point.
fn since_1970(text: &mut &[u8]) -> Option<i64> {
    let (high, low): (i64, i64) = (field(text, 5, b"")?, field(text, 5, b"")?);
    take(text, b".");
    let fraction = take_while(text, u8::is_ascii_digit);
    let digits = fraction.iter().chain(b"000").take(3);
    Some(digits.fold(high * 100_000 + low, |sum, digit| {
        sum * 10 + i64::from(digit - b'0')
    }))
}

/// Leaves `text` as it was if `read` fails.
fn attempt<'a, T>(text: &mut &'a [u8], read: impl FnOnce(&mut &'a [u8]) -> Option<T>) -> Option<T> {
    let mut rest = *text;
    read(&mut rest).inspect(|_| *text = rest)
}

fn after_blank<'a, T>(
    text: &mut &'a [u8],
    read: impl FnOnce(&mut &'a [u8]) -> Option<T>,
) -> Option<T> {
    take_while(text, |byte| *byte == b' ');
    read(text)
}

fn take(text: &mut &[u8], start: &[u8]) -> bool {
    text.strip_prefix(start).map(|rest| *text = rest).is_some()
}

fn take_while<'a>(text: &mut &'a [u8], belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *text) = text.split_at(text.iter().take_while(|byte| belongs(byte)).count());
    taken
}
