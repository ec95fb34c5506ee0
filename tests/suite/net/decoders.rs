//! Syslog messages and netcat's lines, without a socket.

use penstock::EventBatch;
use penstock::codec::messages::{Decoder, Sequel};
use penstock::codec::netcat::Lines;
use penstock::codec::syslog::{Dialect, Format, Keep, Syslog};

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
