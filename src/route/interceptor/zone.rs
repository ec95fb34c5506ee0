//! The time zone in which interceptors read dates that name none.

use jiff::tz::TimeZone;

use crate::config::{Declaration, Value};

impl Value for TimeZone {
    const TYPE_NAME: &'static str = "time zone";

    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        jiff::fmt::temporal::DateTimeParser::new()
            .parse_time_zone(from_java(text).as_deref().unwrap_or(text))
            .map_err(|_| "a time zone such as UTC, Asia/Shanghai or +08:00".into())
    }

    fn placeholder() -> Self {
        Self::UTC
    }
}

/// Java's `GMT+8`, `GMT-0330` or `GMT+05:30` as an offset.
fn from_java(text: &str) -> Option<String> {
    let (sign, offset) = text.strip_prefix("GMT")?.split_at_checked(1)?;
    let digits = offset.replace(':', "");
    let width = if digits.len() > 2 { 4 } else { 2 };
    matches!(sign, "+" | "-").then(|| format!("{sign}{digits:0>width$}"))
}

/// The configured zone, or else the machine's, whose identity is then appended to `outside_input`.
pub(super) fn or_local(zone: Option<TimeZone>, outside_input: &mut Vec<u8>) -> TimeZone {
    zone.unwrap_or_else(|| {
        let zone = TimeZone::system();
        // A zone need not have a name, so its offsets in a winter and a summer count too.
        let offsets = [1_768_000_000, 1_784_000_000].map(|second| {
            zone.to_offset(jiff::Timestamp::constant(second, 0))
                .seconds()
        });
        outside_input.extend(zone.iana_name().unwrap_or_default().bytes());
        outside_input.extend(offsets.iter().flat_map(|offset| offset.to_le_bytes()));
        zone
    })
}
