//! Syslog messages and netcat's lines, without a socket.

use penstock::EventBatch;
use penstock::internal::codec::messages::{Decoder, Sequel};
use penstock::internal::codec::netcat::Lines;
use penstock::internal::codec::syslog::{Dialect, Format, Keep, Syslog};

use super::rig::shown;

fn syslog(edit: impl FnOnce(&mut Format)) -> Syslog {
    let mut format = Format::default();
    edit(&mut format);
    Syslog::new(format, &Default::default())
}

fn decode<'a>(
    mut decoder: impl Decoder,
    reads: impl Iterator<Item = &'a [u8]>,
    last: Sequel,
) -> Vec<String> {
    let (mut events, mut unused) = (EventBatch::new(), Vec::new());
    for (read, sequel) in reads
        .map(|read| (read, Sequel::More))
        .chain([(&b""[..], last)])
    {
        unused.extend_from_slice(read);
        let used = decoder.stream(&unused, sequel, &mut events).bytes;
        unused.drain(..used);
    }
    assert_eq!(unused, b"");
    events
        .iter()
        .map(|event| shown(&event.to_event()))
        .collect()
}

fn whole(decoder: impl Decoder, text: &str) -> Vec<String> {
    decode(decoder, [text.as_bytes()].into_iter(), Sequel::End)
}

/// Messages, and their events. The peers' tests compare those marked `true` with Flume's.
pub const SHAPES: &[(&str, &str, bool)] = &[
    (
        "<34>1 2003-10-11T22:14:15Z mymachine.example.com su - ID47 - failed",
        "{Facility=4, Severity=2, host=mymachine.example.com, priority=34, timestamp=1065910455000, version=1} su - ID47 - failed",
        true,
    ),
    (
        "<165>1 2003-08-24T05:14:15-07:00 192.0.2.1 app 8710 - [id a=\"b\"] žluť",
        "{Facility=20, Severity=5, host=192.0.2.1, priority=165, timestamp=1061727255000, version=1} app 8710 - [id a=\"b\"] žluť",
        true,
    ),
    (
        "<13>1 - - app - - - hi",
        "{Facility=1, Severity=5, priority=13, version=1} app - - - hi",
        true,
    ),
    (
        "plain text",
        "{Facility=0, Severity=0, flume.syslog.status=Invalid} plain text",
        true,
    ),
    (
        "<x>bad",
        "{Facility=0, Severity=0, flume.syslog.status=Invalid} <x>bad",
        true,
    ),
    (
        "<13>2003-08-24T05:14:15.5-07:00 fe80::1 app: hi\r",
        "{Facility=1, Severity=5, host=fe80::1, priority=13, timestamp=1061727255500} app: hi",
        false,
    ),
    (
        "<13>2003-10-11T22:14:15Z sshd[7]: no host",
        "{Facility=1, Severity=5, priority=13, timestamp=1065910455000} sshd[7]: no host",
        false,
    ),
    (
        "<0>no time",
        "{Facility=0, Severity=0, priority=0} <0>no time",
        false,
    ),
    (
        "<13>1 - h",
        "{Facility=1, Severity=5, host=h, priority=13, version=1} <13>1 - h",
        false,
    ),
    (
        "<192>1 - h x",
        "{Facility=0, Severity=0, flume.syslog.status=Invalid} <192>1 - h x",
        false,
    ),
    (
        "404 not found",
        "{Facility=0, Severity=0, flume.syslog.status=Invalid} 404 not found",
        true,
    ),
];

#[test]
fn syslog_messages_get_flumes_headers() {
    for (message, expected, _) in SHAPES {
        assert_eq!(
            whole(syslog(|_| ()), &format!("\n{message}\n\r\n")),
            [*expected]
        );
    }
    let multiport = syslog(|format| format.dialect = Dialect::Multiport);
    assert_eq!(
        whole(multiport, "<13>1 1970-01-01T00:00:01Z h x\nbad"),
        [
            "{Facility=1, Priority=13, Severity=5, Version=1, host=h, timestamp=1000} x",
            "{flume.syslog.status=Invalid} bad"
        ]
    );
}

#[test]
fn kept_fields_stay_in_the_body() {
    let message = "<13>1 - web-01 app hi";
    for (keep, body) in [
        (Keep::All, message),
        (Keep::Only([true; 4]), message),
        (Keep::Only([true, false, false, true]), "<13>web-01 app hi"),
        (Keep::Only([false, true, true, false]), "1 - app hi"),
    ] {
        let events = whole(syslog(|format| format.keep = keep), message);
        assert_eq!(events[0].split_once("} ").unwrap().1, body);
    }
}

#[test]
fn both_framings_mix_and_a_counted_message_keeps_its_line_feeds() {
    let events = whole(
        syslog(|_| ()),
        "10 <8>- h a\nb<8>- h c\n9 <8>- h d\n\n8 <8>- h e",
    );
    let expected = ["a\nb", "c", "d", "e"]
        .map(|body| format!("{{Facility=1, Severity=0, host=h, priority=8}} {body}"));
    assert_eq!(events, expected);
}

fn bodies(events: &[String]) -> Vec<&str> {
    let bodies = events.iter().map(|event| event.split_once("} ").unwrap().1);
    bodies.collect()
}

#[test]
fn a_zero_byte_ends_a_message_at_once_and_is_no_part_of_it() {
    let text = b"<8>- h a\0<8>- h b\n\x009 <8>- h c\x0010 <8>- h d\0e<8>- h f\0";
    let (mut decoder, mut events) = (syslog(|_| ()), EventBatch::new());
    let decoded = decoder.stream(text, Sequel::More, &mut events);
    assert_eq!(decoded.bytes, text.len());
    decoder.datagram(b"<8>- h g\r\n\0\0\0", &mut events);
    let bodies: Vec<_> = events.iter().map(|event| event.body).collect();
    assert_eq!(bodies, ["a", "b", "c", "d\0e", "f", "g"].map(str::as_bytes));
}

#[test]
fn a_line_that_only_looks_like_a_count_leaves_the_next_messages_whole() {
    for line in [
        "70 <2 seconds",
        "30 <2> retries",
        "404 <html>",
        "25 <999>1 x",
        "2 <8>- h x",
        "9 <",
    ] {
        let text = format!("<8>- h a\n{line}\n<8>- h b\n<8>- h c\n");
        assert_eq!(bodies(&whole(syslog(|_| ()), &text)), ["a", line, "b", "c"]);
    }
    assert_eq!(
        bodies(&whole(syslog(|_| ()), "5 <8>ab\n5 <8>cd")),
        ["<8>ab", "<8>cd"]
    );
}

#[test]
fn a_devices_own_layout_gives_its_time_and_host_and_stays_whole() {
    let zone = jiff::tz::TimeZone::get("Asia/Manila").unwrap();
    let now = jiff::Timestamp::now().as_second();
    let now = jiff::Timestamp::from_second(now).unwrap();
    // A layout, the hours that it is ahead of UTC, its milliseconds, and its host.
    for (layout, hours, millis, host) in [
        ("7: %b %e %T.250: %%LINK-3-UPDOWN: up", 8, 250, None),
        (
            "7: r1: 000123: *%b %e %T UTC: %%LINK-3-UPDOWN: up",
            0,
            0,
            Some("r1"),
        ),
        ("7: .%b %e %Y %T.250 CEST: ICMP: echo", 2, 250, None),
        (
            "7: r1 RP/0/RP0/CPU0:%b %e %T.250 : bgp[9]: %%BGP-5-UP : up",
            8,
            250,
            Some("r1"),
        ),
        (
            "7: %b %d %Y %I:%M:%S %p.250 UTC : %%UC-5-EVENT: up",
            0,
            250,
            None,
        ),
        (
            "wlc: *task1: %b %d %T.250: %%AP-4-UP: up",
            8,
            250,
            Some("wlc"),
        ),
        (": %Y %b %e %T EDT: %%PORT-5-UP: up", -4, 0, None),
        ("sw1: %Y %b %e %T CST: %%PORT-5-UP: up", 8, 0, Some("sw1")),
        ("7: %b %e %T MYT: %%PORT-5-UP: up", 8, 0, None),
        ("%F %T\treason=up", 8, 0, None),
        ("%b %e %T PST: %%PORT-5-UP: up", 8, 0, None),
        ("%b %e %T.250 UTC: %%PORT-5-UP: up", 0, 250, None),
        ("%b %d %Y %T fw1 : %%ASA-6-302013: built", 8, 0, Some("fw1")),
        ("%FT%TZ: %%ASA-6-302013: built", 0, 0, None),
        ("%b %e %T.250 %Y mx1 rpd[9]: up", 8, 250, Some("mx1")),
        (
            "%Y-%-m-%-d %T.250.1 ce1 %%%%01IFNET/4/UP: up",
            8,
            250,
            Some("ce1"),
        ),
        (
            "%b %e %Y %T-03:00 ce1 %%%%01IFNET/4/UP: up",
            -3,
            0,
            Some("ce1"),
        ),
        ("%F %T.250 -0700  waf1 SYS up", -7, 250, Some("waf1")),
        ("1 %s.250123456 mx84 flows up", 0, 250, Some("mx84")),
        (
            "date=%F time=%T devname=fg1 type=traffic",
            8,
            0,
            Some("fg1"),
        ),
        (
            "date=%F time=%T devname=\"fg1\" tz=\"-0500\" a=b",
            -5,
            0,
            Some("fg1"),
        ),
        (
            "date=2001-01-01 time=00:00:00 eventtime=%s250000000 a=b",
            0,
            250,
            None,
        ),
        (
            "id=firewall sn=1 time=\"%F %T UTC\" fw=192.0.2.1 m=5",
            0,
            0,
            Some("192.0.2.1"),
        ),
    ] {
        let there = now.to_zoned_datetime(jiff::tz::offset(hours).to_time_zone());
        let message = format!("<189>{}", there.strftime(layout));
        let mut events = EventBatch::new();
        let mut decoder =
            syslog(|format| (format.zone, format.dialect) = (zone.clone(), Dialect::Multiport));
        decoder.datagram(message.as_bytes(), &mut events);
        let event = events.get(0).unwrap();
        let time = (now.as_millisecond() + millis).to_string();
        assert_eq!(
            ["timestamp", "host", "flume.syslog.status"].map(|name| event.headers.get(name)),
            [Some(&*time), host, None],
            "{message}"
        );
        assert_eq!(event.body, message.as_bytes());
    }
}

#[test]
fn what_a_message_says_is_not_taken_for_its_time_or_host() {
    for text in [
        "due: 2026-03-01 10:00:00: late",
        "7: 00:01:01: %SYS-5-UP: up",
        "took=5 time=12",
    ] {
        let expected = format!("{{Facility=1, Severity=0, priority=8}} <8>{text}");
        assert_eq!(whole(syslog(|_| ()), &format!("<8>{text}")), [expected]);
    }
    for (rest, host, body) in [
        ("CEF:0|a|b c", "", "CEF:0|a|b c"),
        ("{\"a\": 1}", "", "{\"a\": 1}"),
        ("level=info up", "", "level=info up"),
        ("CRON: up", "", "CRON: up"),
        (" mx1 rpd[9]: up", "host=mx1, ", "rpd[9]: up"),
        ("WEST app: up", "host=WEST, ", "app: up"),
    ] {
        assert_eq!(
            whole(syslog(|_| ()), &format!("<8>1970-01-01T00:00:01 {rest}")),
            [format!(
                "{{Facility=1, Severity=0, {host}priority=8, timestamp=1000}} {body}"
            )]
        );
    }
}

#[test]
fn a_message_is_whole_up_to_64_kib_and_cut_between_characters_past_its_size() {
    let fitting = format!("<8>- h {}", "x".repeat(65_536 - 7));
    let events = whole(syslog(|_| ()), &format!("{fitting}\r\n{fitting}y\n"));
    let is_marked: Vec<_> = events
        .iter()
        .map(|event| event.contains("Incomplete"))
        .collect();
    assert_eq!(is_marked, [false, true, true]);

    let headers = "{Facility=1, Severity=0, flume.syslog.status=Incomplete, host=h, priority=8}";
    for text in ["<8>- h ab€<9>cdefghij\n", "23 <8>- h ab€<9>cdefghij"] {
        let events = whole(syslog(|format| format.max_bytes = 10), text);
        assert_eq!(
            events,
            ["ab", "€<9>cdef", "ghij"].map(|body| format!("{headers} {body}"))
        );
    }
    for (text, last) in [
        ("<8>- h ab", Sequel::Break),
        ("999999999 <8>- h ab", Sequel::End),
    ] {
        let events = decode(syslog(|_| ()), [text.as_bytes()].into_iter(), last);
        assert_eq!(events, [format!("{headers} ab")]);
    }
}

#[test]
fn netcat_drops_line_ends_and_the_mark_and_cuts_without_inventing_events() {
    let events = whole(
        Lines::new(3, &Default::default()),
        "\u{feff}abc\r\n\nabcdef\nab😀\na\rb",
    );
    assert_eq!(
        events,
        ["abc", "", "abc", "def", "ab", "😀", "a\rb"].map(|body| format!("{{}} {body}"))
    );
}

#[test]
fn events_do_not_depend_on_where_reads_end() {
    let parts = [
        "\n", "\r", "<13>", "1 ", "12 ", "- ", "h ", "é", "😀", "xxxxx", "\u{feff}", "0", "<",
        "\0", "Mar ",
    ];
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text: String = (0..rng.usize(..40))
            .map(|_| parts[rng.usize(..parts.len())])
            .collect();
        let (limit, read) = (rng.usize(1..20), rng.usize(1..6));
        let (syslog, lines) = (
            syslog(|format| format.max_bytes = limit),
            Lines::new(limit, &Default::default()),
        );
        let reads = || text.as_bytes().chunks(read);
        assert_eq!(
            decode(syslog.clone(), reads(), Sequel::End),
            whole(syslog, &text),
            "seed {seed}"
        );
        assert_eq!(
            decode(lines.clone(), reads(), Sequel::End),
            whole(lines, &text),
            "seed {seed}"
        );
    }
}
