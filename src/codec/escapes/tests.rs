use jiff::tz::TimeZone;

use super::*;
use crate::event::HeaderMap;

/// Thursday 2005-03-03 23:05:25.678 in UTC.
const THURSDAY: &str = "1109891125678";

fn expand(text: &str, clock: Clock, headers: &[(&str, &str)]) -> Result<String, String> {
    let headers: HeaderMap = headers.iter().copied().collect();
    let mut expander = Template::parse(text)?.expander(clock);
    Ok(String::from_utf8(expander.expand(headers.view())?.to_vec()).unwrap())
}

fn in_zone(name: &str) -> Clock {
    Clock::new(TimeZone::get(name).unwrap())
}

#[test]
fn every_time_escape_reads_as_in_flume() {
    for (zone, text, expected) in [
        ("UTC", "%Y %y %m %n %d %e %j", "2005 05 03 3 03 3 062"),
        ("UTC", "%H %k %I %l %M %S %p", "23 23 11 11 05 25 PM"),
        ("UTC", "%a %A %b %B %z", "Thu Thursday Mar March +0000"),
        ("UTC", "%c|%D", "Thu Mar 3 23:05:25 2005|03/03/05"),
        ("UTC", "%s %t", "1109891125 1109891125678"),
        ("Europe/Prague", "%d %H %k %I %l %p", "04 00 0 12 12 AM"),
        ("America/St_Johns", "%H%M %z", "1935 -0330"),
    ] {
        let found = expand(text, in_zone(zone), &[(TIMESTAMP, THURSDAY)]);
        assert_eq!(found.unwrap(), expected);
    }
}

#[test]
fn headers_go_in_once_and_other_text_stays() {
    let headers = [("a.b-c", "%{x}"), ("x", "é")];
    let text = "%{a.b-c}|%{x}|%{none}|%%Y|%q|%/|%{a b}|%{}|%é|%";
    let found = expand(text, in_zone("UTC"), &headers);
    assert_eq!(found.unwrap(), "%{x}|é||%Y||%/|%{a b}|%{}|%é|%");
    let template = Template::parse("a%%/%q%Y").unwrap();
    assert_eq!(template.fixed_prefix(), "a%/");
    assert_eq!(template.unknown_escape(), Some('q'));
    assert_eq!(template.as_fixed(), None);
}

#[test]
fn the_host_is_named_in_any_case() {
    let found = expand("%[LocalHost]", in_zone("UTC"), &[]);
    assert_eq!(found.unwrap(), host::name().unwrap());
    assert!(Template::parse("%[host]").is_err());
}

#[test]
fn rounding_floors_the_local_time() {
    let (spring, autumn) = ("1711847700000", "1729992900000");
    for (zone, unit, multiple, millis, expected) in [
        ("UTC", Unit::Second, 7, THURSDAY, "23:05:21 +0000"),
        ("UTC", Unit::Minute, 4, THURSDAY, "23:04:00 +0000"),
        ("Asia/Kolkata", Unit::Hour, 3, THURSDAY, "03:00:00 +0530"),
        ("Europe/Prague", Unit::Hour, 24, spring, "00:00:00 +0100"),
        ("Europe/Prague", Unit::Minute, 30, autumn, "02:30:00 +0100"),
    ] {
        let clock = Clock {
            rounding: Some(Rounding::new(unit, multiple).unwrap()),
            ..in_zone(zone)
        };
        let found = expand("%H:%M:%S %z %t", clock, &[(TIMESTAMP, millis)]);
        assert_eq!(found.unwrap(), format!("{expected} {millis}"));
    }
}

#[test]
fn a_useless_timestamp_is_refused_unless_the_clock_is_used() {
    for value in ["", "today", "1.5e12", "1109891125678000"] {
        let found = expand("%Y", in_zone("UTC"), &[(TIMESTAMP, value)]);
        assert!(found.unwrap_err().contains("`timestamp` header"), "{value}");
    }
    assert!(expand("%t", in_zone("UTC"), &[]).is_err());
    let local = Clock {
        is_local: true,
        ..in_zone("UTC")
    };
    assert!(expand("%Y", local, &[(TIMESTAMP, "0")]).unwrap().as_str() > "2024");
}
