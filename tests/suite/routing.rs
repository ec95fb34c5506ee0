//! Interceptors and selectors as configured, between a source's writer and its channels.

use std::task::Waker;

use penstock::internal::agent::metrics::Counters;
use penstock::internal::component::Activity;
use penstock::internal::config::Settings;
use penstock::internal::ingest::interceptor::Repeatability;
use penstock::internal::ingest::selector::Basis;
use penstock::internal::ingest::{ChannelWriter, Destinations, Routing};
use penstock::{Channel, Event, EventBatch, Limits, MemoryChannel, disk};

use crate::support::{Sandbox, wait_for};

const PLACES: [&str; 4] = ["c1", "c2", "dead letters", "unrouted"];

/// The routing of a source with the channels `c1` and `c2`, or else its problems.
fn configure(keys: &str) -> Result<Routing, String> {
    let settings = Settings::from_text(keys);
    let routing = Routing::configure(&settings, &["c1".into(), "c2".into()]);
    routing.ok_or_else(|| settings.finish().to_string())
}

/// The keys of a lone interceptor, given without their prefix and separated by `; `.
fn interceptor(keys: &str) -> String {
    format!(
        "interceptors = i\ninterceptors.i.{}\n",
        keys.replace("; ", "\ninterceptors.i.")
    )
}

/// Sends batches, and gives what then lies in each of `PLACES`.
fn send(keys: &str, batches: &[&[Event]]) -> [Vec<Event>; 4] {
    let channels = PLACES.map(|_| Channel::from(MemoryChannel::new(Limits::default())));
    let [c1, c2, dead_letters, unrouted] = channels.clone();
    let destinations = Destinations {
        channels: vec![("c1".into(), c1), ("c2".into(), c2)],
        dead_letters: dead_letters.into(),
        unrouted: unrouted.into(),
    };
    let routing = configure(keys).unwrap_or_else(|problems| panic!("{problems}"));
    let mut writer = ChannelWriter::open(
        "r1",
        routing,
        destinations,
        &Counters::default(),
        disk::os(),
        Waker::noop().clone(),
    )
    .unwrap();
    for events in batches {
        writer.send(EventBatch::from_iter(*events), None).unwrap();
        wait_for("the batch", || {
            matches!(writer.pump().unwrap(), Activity::Idle(_))
        });
    }
    channels.map(|channel| drain(&channel))
}

fn drain(channel: &Channel) -> Vec<Event> {
    let mut take = channel.take().unwrap();
    let events = take.take(usize::MAX).unwrap();
    events.iter().map(|event| event.to_event()).collect()
}

/// An event from `{name=value, name=value} body`, or from a body alone.
fn event(text: &str) -> Event {
    let parts = text
        .strip_prefix('{')
        .filter(|rest| !rest.starts_with('"'))
        .and_then(|rest| rest.split_once("} "));
    let (headers, body) = parts.unwrap_or(("", text));
    Event {
        headers: headers
            .split(", ")
            .filter_map(|header| header.split_once('='))
            .collect(),
        body: body.into(),
    }
}

/// Sends the left sides of lines such as `EVENT -> c1 c2 EVENT` as a batch, and checks the right sides.
#[track_caller]
fn check(keys: &str, lines: &str) {
    let mut sent = Vec::new();
    let mut expected = PLACES.map(|_| Vec::new());
    for line in lines.trim().lines() {
        let (before, after) = line.split_once(" -> ").unwrap();
        let (before, after) = (event(before.trim()), after.trim());
        let (places, result) = after.split_at(after.find('{').unwrap_or(after.len()));
        assert!(
            after == "dropped" || PLACES.iter().any(|place| places.contains(place)),
            "{line}"
        );
        for (place, events) in PLACES.iter().zip(&mut expected) {
            if places.contains(place) {
                events.push(if result.is_empty() {
                    Event::new(&*before.body)
                } else {
                    event(result)
                });
            }
        }
        sent.push(before);
    }
    let mut found = send(keys, &[&sent]);
    found[2..]
        .iter_mut()
        .flatten()
        .for_each(|event| event.headers.retain(|_| false));
    assert_eq!(found, expected, "{keys}");
}

#[test]
fn every_example_in_the_manual_does_what_it_shows() {
    let sandbox = Sandbox::new(&[]);
    let script = sandbox.path("script.lua");
    let (mut keys, mut examples) = (String::new(), 0);
    for block in include_str!("../../docs/routing.md")
        .split("```")
        .skip(1)
        .step_by(2)
    {
        match block.split_once('\n').unwrap() {
            ("properties", text) => keys = text.replace("script.lua", script.to_str().unwrap()),
            // As a Windows editor saves it.
            ("lua", text) => {
                sandbox.write(&script, format!("\u{feff}{}", text.replace('\n', "\r\n")))
            }
            _ if !cfg!(feature = "lua") && keys.contains("type = lua") => {}
            (_, lines) => {
                check(&keys, lines);
                examples += 1;
            }
        }
    }
    assert!(examples >= 7);
}

#[test]
fn multiplexing_follows_mappings_optional_channels_and_the_default() {
    let keys = "selector.type = MULTIPLEXING \n selector.header = k \n selector.mapping.a.b = c1 \n \
        selector.optional.a.b = c1 \n selector.optional.x = c2 \n";
    check(
        keys,
        "{k=a.b} 1 -> c1 {k=a.b} 1 \n {k=x} 2 -> c2 {k=x} 2 \n {k=A.B} 3 -> unrouted \n 4 -> unrouted",
    );
    check(
        &format!("{keys} selector.default = c1"),
        "{k=x} 2 -> c1 c2 {k=x} 2 \n {k=} 3 -> c1 {k=} 3",
    );
    check(&format!("{keys} selector.default ="), "{k=y} 3 -> dropped");
    let routing = configure("selector.optional = c1").unwrap();
    let route = &routing.selector.routes()[0];
    assert_eq!(
        (&route.required[..], &route.optional[..]),
        (&[1][..], &[0][..])
    );
}

#[test]
fn load_balancing_gives_each_event_to_one_channel() {
    let events: Vec<_> = (0..90).map(|number| Event::new([number])).collect();
    let batches: Vec<_> = events.chunks(3).collect();
    let [c1, c2, ..] = send("selector.type = load_balancing", &batches);
    assert!(c1.iter().eq(events.iter().step_by(2)) && c2.iter().eq(events[1..].iter().step_by(2)));
    let [c1, c2, ..] = send(
        "selector.type = load_balancing \n selector.policy = RANDOM",
        &batches,
    );
    assert!(!c1.is_empty() && !c2.is_empty());
    assert!(
        events
            .iter()
            .all(|event| c1.contains(event) != c2.contains(event))
    );
}

#[test]
fn stamps_overwrite_or_preserve_as_in_flume() {
    let stamped = |keys: &str| {
        let [c1, ..] = send(
            &interceptor(keys),
            &[&[event("{h=old} a"), event("b"), event("c")]],
        );
        [0, 1, 2].map(|index| c1[index].headers.get("h").unwrap().to_owned())
    };
    let before = jiff::Timestamp::now().as_millisecond();
    let time = stamped("type = timestamp; headerName = h")[0]
        .parse()
        .unwrap();
    assert!((before..=jiff::Timestamp::now().as_millisecond()).contains(&time));
    assert_eq!(
        stamped("type = timestamp; headerName = h; preserveExisting = true")[0],
        "old"
    );
    assert_eq!(stamped("type = static; key = h"), ["old", "value", "value"]);
    assert!(!["", "old"].contains(&&*stamped("type = host; hostHeader = h; useIP = false")[0]));
    let [old, first, second] = stamped(
        "type = org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder; headerName = h; prefix = p-",
    );
    assert!(old == "old" && first != second);
    let shape = regex::Regex::new(
        "^p-[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$",
    );
    assert!(shape.unwrap().is_match(&second), "{second}");
}

#[test]
fn remove_header_removes_what_any_rule_selects() {
    let keys = interceptor("type = remove_header; withName = a; fromList = b , c; matching = x.");
    check(
        &keys,
        "{a=1, b=2, c=3, d=4, x1=5, x12=6} e -> c1 c2 {d=4, x12=6} e \n {x1=1} f -> c1 c2 {} f",
    );
}

#[test]
fn a_group_that_took_no_part_leaves_its_header_alone() {
    let keys = interceptor(
        "type = regex_extractor; regex = (a)|(b); serializers = s t; serializers.s.name = a; serializers.t.name = b",
    );
    check(
        &keys,
        "{a=old, b=old} b -> c1 c2 {a=old, b=b} b \n c -> c1 c2 {} c",
    );
}

#[test]
fn an_event_that_a_pattern_cannot_finish_is_rejected_alone() {
    let keys = interceptor(r"type = regex_filter; regex = ^(?:(a)\\1|b)*$");
    check(
        &keys,
        &format!(
            "x -> dropped \n {} -> dead letters \n aab -> c1 c2 {{}} aab",
            "aab".repeat(600_000)
        ),
    );
}

#[test]
fn search_replace_keeps_the_charset_and_never_garbles() {
    let keys = interceptor(
        "type = search_replace; charset = GBK; searchPattern = 北|@; replaceString = 南",
    );
    // The second byte of the second character is an `@`.
    let bodies: [&[u8]; 3] = [b"\xb1\xb1\x81\x40", b"\xff", b"@\xff"];
    let [c1, _, dead, _] = send(&keys, &[&bodies.map(Event::new)]);
    assert_eq!(c1, [Event::new(b"\xc4\xcf\x81\x40"), Event::new(b"\xff")]);
    assert_eq!(dead[0].body, b"@\xff");
}

#[test]
fn json_fields_are_found_however_they_are_written() {
    let keys = interceptor(
        "type = json; headers.a = a; headers.b = $.a.b; headers.c = /x.y/1; onInvalid = keep",
    );
    let headers = |body: &str| {
        let [c1, ..] = send(&keys, &[&[Event::new(body)]]);
        format!("{:?}", c1[0].headers)
    };
    assert_eq!(
        headers("\u{feff} {\"\\u0061\" : \"\\u5317\\n\"}\r"),
        r#"{"a": "北\n"}"#
    );
    assert_eq!(
        headers(r#"{"a":{"b":1.10},"x.y":[0,false]}"#),
        r#"{"a": "{\"b\":1.10}", "b": "1.10", "c": "false"}"#
    );
    assert_eq!(headers(r#"{"x.y":1e999,"a":2}"#), r#"{"a": "2"}"#);
    let deep = format!("{{\"d\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for body in [
        r#"{"a":null,"z":{"a":1}}"#,
        r#"{"a":1} x"#,
        r#"{"a":1,}"#,
        "7",
        "",
        &deep,
    ] {
        assert_eq!(headers(body), "{}");
    }
}

#[test]
fn json_times_are_read_exactly_or_rejected() {
    for (format, time, expected) in [
        ("auto", "1700000000.123", Some("1700000000123")),
        ("auto", "1.700000000123E12", Some("1700000000123")),
        ("auto", "\"1700000000123999999\"", Some("1700000000123")),
        ("auto", "\"1970-01-01T01:00:00.5+01:00\"", Some("500")),
        ("auto", "\"1970-01-01T00:00:01Z\"", Some("1000")),
        ("auto", "\"1970-01-01 08:00:02\"", Some("2000")),
        ("auto", "20260301120000", None),
        ("auto", "true", None),
        ("seconds", "-5", Some("-5000")),
        ("micros", "5999", Some("5")),
        ("millis", "1e99", None),
        ("yyyyMMddHH", "1970010109", Some("3600000")),
    ] {
        let keys = interceptor(&format!(
            "type = json; timeField = t; timeFormat = {format}; timeZone = +08:00"
        ));
        let [c1, _, dead, _] = send(&keys, &[&[Event::new(format!("{{\"t\":{time}}}"))]]);
        assert_eq!(
            c1.first().and_then(|event| event.headers.get("timestamp")),
            expected,
            "{time}"
        );
        assert_eq!(c1.len() + dead.len(), 1);
    }
}

#[test]
fn each_mistake_is_reported_by_name() {
    let extractor = "type = regex_extractor; regex = (a); serializers = s";
    for (keys, problem) in [
        ("selector.optional = c3".into(), "`c3` is not one of"),
        (
            "selector.type = multiplexing \n selector.mapping.a = c1 c4".into(),
            "`c4` is not one of",
        ),
        (interceptor("type = regex_filter; regex = (a"), "not closed"),
        (
            interceptor("type = search_replace; searchPattern = a; replaceString = $1"),
            "no group 1",
        ),
        (
            interceptor(
                "type = search_replace; searchPattern = a; replaceString = 北; charset = latin1",
            ),
            "lacks",
        ),
        (interceptor(extractor), "serializers.s.name"),
        (
            interceptor(&format!(
                "{extractor}; serializers.s.name = n; serializers.s.type = millis"
            )),
            "serializers.s.pattern",
        ),
        (
            interceptor("type = json; headers.a = b[x]"),
            "square brackets",
        ),
        (
            interceptor("type = json; timeField = t; timeZone = Mars"),
            "a time zone such as",
        ),
    ] {
        let problems = configure(&keys).err().unwrap();
        assert!(problems.contains(problem), "{keys}: {problems}");
    }
}

#[test]
fn whatever_may_differ_on_replay_says_so() {
    for (keys, expected) in [
        ("type = static", Repeatability::Always),
        ("type = timestamp", Repeatability::ExceptHeader("timestamp")),
        ("type = host", Repeatability::ExceptHeader("host")),
        ("type = uuid", Repeatability::ExceptHeader("id")),
        #[cfg(feature = "lua")]
        (
            "type = lua; script = function intercept() end",
            Repeatability::Never,
        ),
    ] {
        assert_eq!(
            configure(&interceptor(keys)).unwrap().interceptors[0]
                .1
                .repeatability(),
            expected
        );
    }
    assert_eq!(
        configure("selector.type = load_balancing")
            .unwrap()
            .selector
            .basis(),
        Basis::Chance
    );
}

#[test]
fn the_fingerprint_follows_all_that_shapes_an_event_or_its_route() {
    let fingerprint = |keys: &str| configure(keys).unwrap().fingerprint;
    assert_eq!(fingerprint(""), fingerprint("batchSize = 5"));
    for keys in [
        "basenameHeader = true",
        "selector.optional = c1",
        &interceptor("type = static"),
    ] {
        assert_ne!(fingerprint(""), fingerprint(keys));
    }
    let alone = Routing::configure(&Settings::from_text(""), &["c1".into()]);
    assert_ne!(fingerprint(""), alone.unwrap().fingerprint);
    if cfg!(feature = "lua") {
        let sandbox = Sandbox::new(&[]);
        let keys = interceptor(&format!(
            "type = lua; scriptFile = {}",
            sandbox.path("a.lua").display()
        ));
        let [first, second] = ["true", "false"].map(|verdict| {
            sandbox.write(
                "a.lua",
                format!("function intercept() return {verdict} end"),
            );
            fingerprint(&keys)
        });
        assert_ne!(first, second);
    }
}
