//! The expected values are those of Joda-Time 2.9.9, in New York.

use super::*;

fn format(pattern: &str) -> Result<DateFormat> {
    DateFormat::new(pattern, TimeZone::get("America/New_York")?)
}

const DATES: &[[&str; 3]] = &[
    [
        "yyyy-MM-dd HH:mm:ss",
        "2016-07-01 08:00:01",
        "2016-07-01T12:00:01Z",
    ],
    [
        "yyyy-MM-dd HH:mm:ss",
        "2016-7-1 8:0:1",
        "2016-07-01T12:00:01Z",
    ],
    ["yyyyMMddHHmm", "201601020304", "2016-01-02T08:04:00Z"],
    [
        "yyyy-MM-dd't'HH:mm:ss.SSSZ",
        "2016-01-02T03:04:05.6z",
        "2016-01-02T03:04:05.6Z",
    ],
    [
        "ss.SSSSSS ZZ",
        "01.123999 -05:30",
        "1970-01-01T05:30:01.123Z",
    ],
    [
        "dd/MMM/yyyy:HH:mm:ss Z",
        "10/OCT/2000:13:55:36 -0700",
        "2000-10-10T20:55:36Z",
    ],
    [
        "MMM d h:mm a",
        "February 29 12:05 AM",
        "2000-02-29T05:05:00Z",
    ],
    ["yy/DDD kk", "16/060 24", "2016-02-29T05:00:00Z"],
    ["yy-MM", "1999-03", "1999-03-01T05:00:00Z"],
    ["xxxx-'W'ww-e", "2015-W53-7", "2016-01-03T05:00:00Z"],
    ["EEE yyyy-MM-dd", "Mon 2016-07-01", "2016-06-27T04:00:00Z"],
    [
        "yyyy年M月d日 H'' z",
        "2016年7月1日 5' PST",
        "2016-07-01T12:00:00Z",
    ],
    ["yyyy ZZZ", "2016 Asia/Tokyo", "2015-12-31T15:00:00Z"],
    ["yyyy Z z", "2016 +08 PDT", "2015-12-31T16:00:00Z"],
    [
        "yyyy-MM-dd HH:mm",
        "2016-11-06 01:30",
        "2016-11-06T05:30:00Z",
    ],
    ["yyyy-MM-dd HH:mm", "2016-03-13 02:30", "refused"],
    ["yyyy-MM-dd", "2015-02-29", "refused"],
    ["yyyy-MM-dd", "2015-02-01 ", "refused"],
    ["HH:mm:ss", "23:59:60", "refused"],
    ["MMM d", "Jul  1", "refused"],
    ["ss.SSS", "01.1234", "refused"],
];

#[test]
fn dates_mean_what_they_do_in_joda_time() {
    for [pattern, text, expected] in DATES {
        let millis = format(pattern).unwrap().millis(text);
        let found = millis.map_or("refused".into(), |millis| {
            jiff::Timestamp::from_millisecond(millis)
                .unwrap()
                .to_string()
        });
        assert_eq!(found, *expected, "{text} as {pattern}");
    }
}

#[test]
fn patterns_that_cannot_read_a_date_are_refused() {
    for pattern in ["yyyy-MM-ddTHH", "HH XXX", "zzzz", "G", "yyyy xxxx"] {
        assert!(format(pattern).is_err(), "{pattern}");
    }
}
