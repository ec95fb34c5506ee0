//! The JSON of the HTTP source, without a socket.

use penstock::internal::codec::event_array::{Error, MAX_DEPTH, MAX_ITEMS, read, read_values};
use penstock::internal::codec::jsonl;
use penstock::{Event, EventBatch};

use super::rig::shown;

/// Texts, and their events. The peers' tests compare them with Flume's.
pub const ACCEPTED: &[(&str, &[&str])] = &[
    ("[]", &[]),
    (
        r#"[{"headers":{"é":"\u20ac\ud83d\ude00"},"body":"a\t\"\\\/"},{}]"#,
        &["{é=€😀} a\t\"\\/", "{} "],
    ),
    (
        "[{'body':'it\\'s \"x\"', headers: {n: 1.50, ok: true}}]",
        &["{n=1.50, ok=true} it's \"x\""],
    ),
    (
        "\u{feff} /* a */ [{body = word; headers => {}} // b\n, {body: 12} # c\n]",
        &["{} word", "{} 12"],
    ),
    (
        r#"[{"headers":[],"body":"a"},{"headers":[["k","v"]],"body":null}]"#,
        &["{} a", "{k=v} "],
    ),
];

#[test]
fn what_flume_accepts_is_accepted() {
    let extra: (_, &[_]) = (
        r#"[{"headers":{"a":null},"body":"\ud83dx"},{"headers":null}]"#,
        &["{} \u{fffd}x", "{} "],
    );
    for (text, expected) in ACCEPTED.iter().chain([&extra]) {
        let events = read(text.as_bytes()).unwrap();
        let events: Vec<_> = events
            .iter()
            .map(|event| shown(&event.to_event()))
            .collect();
        assert_eq!(events, *expected, "{text}");
    }
}

#[test]
fn any_other_record_is_a_body_as_it_came() {
    for record in [
        r#"{"date":1772359200.50,"log":"a \u00e9"}"#,
        r#"{"title": "a", "body": "b"}"#,
        r#"{"headers":{"a":"1"},"message":"b"}"#,
        r#"{"headers":{"a":["1"]},"body":"b"}"#,
        r#"{"headers":{},"body":{"a":1e999}}"#,
        r#"{"headers":{"a":"1"},"body":"b","a":"2"}"#,
        r#"{"body":"a","body":"b"}"#,
        r#"{"body_base64":"*"}"#,
        "[1, [2]]",
        "-1.50",
    ] {
        let array = read(format!("[{record}, {{body: x}}]").as_bytes());
        let values = read_values(format!("{record}\r\n\n{{body: x}}").as_bytes());
        for events in [array.unwrap(), values.unwrap()] {
            let events: Vec<_> = events.iter().map(|event| event.to_event()).collect();
            assert_eq!(events, [Event::new(record), Event::new("x")]);
        }
    }
    let events = read(b"[{\r\n  \"a\": \"b  c\",\n\t\"d\": 1\n}, \"e\\tf\"]").unwrap();
    let bodies: Vec<_> = events.iter().map(|event| event.body).collect();
    assert_eq!(
        bodies,
        [r#"{"a": "b  c","d": 1}"#, "e\tf"].map(str::as_bytes)
    );
}

#[test]
fn an_events_further_members_become_headers() {
    let text = br#"{"seq":4,"id":7,"headers":{"a":1},"body":"b","tags":["c", 1],"by":"d"}"#;
    let event = read_values(text).unwrap().get(0).unwrap().to_event();
    assert_eq!(shown(&event), r#"{a=1, by=d, id=7, tags=["c", 1]} b"#);
}

#[test]
fn bad_json_is_explained() {
    let problem = |text: &[u8]| read(text).unwrap_err().to_string();
    assert_eq!(problem(b"{}"), "expected an array of events at byte 0");
    assert_eq!(
        problem(b"[{body: {}}]"),
        "expected a string as the body at byte 8"
    );
    assert_eq!(
        problem(b"[{body: 'a"),
        "expected an end to the string at byte 9"
    );
    assert_eq!(
        problem(b"[{}][{}]"),
        "expected the end of the text at byte 4"
    );
    assert!(problem(b"[{headers: {a: '\xff'}}]").contains("UTF-8"));
    assert_eq!(
        problem(b"[{}, {log: a}]"),
        "expected standard JSON at byte 6"
    );
    assert_eq!(
        problem(b"[{\"a\":1,\n\"b\": -Infinity}]"),
        "expected standard JSON, which has no NaN or Infinity, at byte 15"
    );
    for missing in ["", "null", "[null]"] {
        assert_eq!(read(missing.as_bytes()).unwrap_err(), Error::Missing);
    }
}

#[test]
fn nesting_and_the_number_of_events_are_limited() {
    let nested = |depth| {
        format!(
            "[{{headers: {{}}, body: a, x: {}{}}}]",
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };
    assert_eq!(read(nested(MAX_DEPTH).as_bytes()).unwrap().len(), 1);
    assert_eq!(
        read(nested(100_000).as_bytes()).unwrap_err(),
        Error::TooDeep
    );
    let many = format!("[{}{{}}]", "{},".repeat(MAX_ITEMS));
    assert_eq!(read(many.as_bytes()).unwrap_err(), Error::TooMany);
}

#[test]
fn any_events_come_back_from_standard_json() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text = |rng: &mut fastrand::Rng| -> String {
            let highest = ['\x7f', char::MAX][rng.usize(..2)];
            (0..rng.usize(..12)).map(|_| rng.char(..=highest)).collect()
        };
        let mut event = Event::new(text(&mut rng));
        for _ in 0..rng.usize(..50) {
            event.headers.insert(&text(&mut rng), &text(&mut rng));
        }
        let mut json = b"[".to_vec();
        jsonl::write(&mut json, None, (&event).into());
        json.push(b']');
        let events: EventBatch = read(&json).unwrap();
        assert_eq!(events.get(0).unwrap().to_event(), event, "seed {seed}");
    }
}
