//! Time zones as Java and people write them.
//!
//! ```
//! use penstock::internal::codec::time_zone;
//!
//! assert_eq!(time_zone::parse("UTC+8"), time_zone::parse("GMT+08:00"));
//! assert_eq!(time_zone::parse("CTT"), time_zone::parse("asia/shanghai"));
//! assert_eq!(time_zone::parse("Beijing"), None);
//! ```

use jiff::tz::{Offset, TimeZone};

use crate::config::{Declaration, Value};

/// Java's `ZoneId.SHORT_IDS`.
const JAVA_IDS: [(&str, &str); 28] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// The zone that `text` names, in any letter case. A positive offset is east of Greenwich.
pub fn parse(text: &str) -> Option<TimeZone> {
    let upper = text.to_ascii_uppercase();
    if let Some((_, zone)) = JAVA_IDS.iter().find(|(id, _)| *id == upper) {
        return parse(zone);
    }
    let mut prefixes = ["UTC", "GMT", "UT", "Z"].into_iter();
    match prefixes.find_map(|prefix| upper.strip_prefix(prefix)) {
        Some("") => Some(TimeZone::UTC),
        rest => (offset(rest.unwrap_or(text)).map(TimeZone::fixed))
            .or_else(|| TimeZone::get(text).ok())
            // POSIX counts westward, so only its unmistakable form, with rules, is taken.
            .or_else(|| TimeZone::posix(text).ok().filter(|_| text.contains(','))),
    }
}

/// A sign and then `8`, `08`, `830`, `0830`, `8:30` or `08:30:15`.
pub(super) fn offset(text: &str) -> Option<Offset> {
    let text = text.trim_start();
    let (sign, digits) = match text.strip_prefix('+') {
        Some(digits) => (1, digits),
        None => (-1, text.strip_prefix(['-', '\u{2212}'])?),
    };
    let mut rest = digits.trim_start().as_bytes();
    let leading = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut seconds = 0;
    for (width, unit, limit) in [(2 - leading % 2, 3600, 24), (2, 60, 60), (2, 1, 60)] {
        let digits = rest.split_off(..width)?;
        let add = |sum, digit: &u8| Some(sum * 10 + char::from(*digit).to_digit(10)? as i32);
        seconds += unit * digits.iter().try_fold(0, add).filter(|it| *it < limit)?;
        if rest.is_empty() {
            return Offset::from_seconds(sign * seconds).ok();
        }
        rest = rest.strip_prefix(b":").unwrap_or(rest);
    }
    None
}

impl Value for TimeZone {
    const TYPE_NAME: &'static str = "time zone";

    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        parse(text).ok_or_else(|| "a time zone such as UTC, Asia/Shanghai or UTC+8".into())
    }

    fn placeholder() -> Self {
        Self::UTC
    }

    fn doubt(text: &str) -> Option<(&'static str, &'static str)> {
        let problem = match &*text.to_ascii_uppercase() {
            "ART" => "as in Java, this is the time of Cairo, not of Argentina",
            "AST" => "as in Java, this is the time of Alaska, not Atlantic or Arabian time",
            "BST" => "as in Java, this is the time of Bangladesh, not of Britain",
            "CST" => "as in Java, this is the time of Chicago, not of China",
            "ECT" => "as in Java, this is the time of Paris, not of Ecuador",
            "EST" | "MST" => "as in Java, this zone has no summer time",
            "IST" => "as in Java, this is the time of India, not of Ireland or Israel",
            "NST" => "as in Java, this is the time of New Zealand, not of Newfoundland",
            "SST" => {
                "as in Java, this is the time of the Solomon Islands, not of Samoa or Singapore"
            }
            name if name.starts_with("ETC/GMT+") || name.starts_with("ETC/GMT-") => {
                "the sign of such a name is reversed: Etc/GMT+8 is UTC-8"
            }
            _ => return None,
        };
        Some((
            problem,
            "name a place, such as Asia/Shanghai, or write an offset, such as UTC+8",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In January and in July.
    fn minutes(text: &str) -> Option<[i32; 2]> {
        let zone = parse(text)?;
        let at = |second| zone.to_offset(jiff::Timestamp::constant(second, 0));
        Some([1_768_000_000, 1_784_000_000].map(|second| at(second).seconds() / 60))
    }

    #[test]
    fn every_spelling_of_an_offset_counts_eastward() {
        for (texts, expected) in [
            (
                "UTC+8|utc+08|GMT+8|GMT+08:00|gmt+0800|UT+8|UTC +8|+0800|+8|+08:00:00",
                480,
            ),
            ("UTC-3:30|GMT-330|-0330|UTC\u{2212}03:30", -210),
            ("UTC|utc|Z|GMT|UT|GMT0|Zulu|UTC+0", 0),
            ("Etc/GMT+8", -480),
        ] {
            for text in texts.split('|') {
                assert_eq!(minutes(text), Some([expected; 2]), "{text}");
            }
        }
    }

    #[test]
    fn names_mean_what_they_do_in_java() {
        assert!(JAVA_IDS.iter().all(|(id, _)| parse(id).is_some()));
        for (text, expected) in [
            ("PST", [-480, -420]),
            ("ctt", [480, 480]),
            ("EST", [-300, -300]),
            ("IST", [330, 330]),
            ("EUROPE/PRAGUE", [60, 120]),
            ("CET-1CEST,M3.5.0,M10.5.0/3", [60, 120]),
        ] {
            assert_eq!(minutes(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_is_unknown_or_could_count_either_way_is_refused() {
        for text in "Beijing|PDT|CST+8|CST-8|UTC8|8|UTC+|UTC+24|+8:5|+08:|+5.5|+0860|+é".split('|')
        {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
