//! The time zone in which interceptors read dates that name none.

use jiff::tz::TimeZone;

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
