//! The `http` source.

use std::io::{Read, Write};
use std::time::Duration;

use flate2::write::GzEncoder;

use super::client::{Http, connect, request};
use super::rig::{Served, agent, agent_config, bodies, drain, memory, shown};
use crate::support::{Sandbox, wait_for};

const GZIP: &str = "Content-Encoding: gzip\r\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Requests, and their statuses. The peers' tests compare them with Flume's.
pub const STATUSES: &[(&str, &str, &str, u16)] = &[
    ("GET /any/path", "", "[]", 200),
    ("POST /", "", "[{", 400),
    ("POST /", "", "{'body': 'a'", 400),
    ("POST /", "", "[{'body': 'a'}, {'body': []}]", 400),
    ("OPTIONS /", "", "[{}]", 403),
    ("TRACE /", "", "", 403),
    ("PUT /", "", "[{}]", 405),
    ("DELETE /", "", "", 405),
    ("POST /", "", "", 500),
    ("POST /", "", "[{}, null]", 500),
    (
        "POST /",
        "Content-Type: text/plain; charset=utf-7\r\n",
        "[{}]",
        500,
    ),
];

#[test]
fn statuses_are_flumes_and_a_refused_request_stores_nothing() {
    let source = Served::new("http", "");
    for (line, headers, body, status) in STATUSES {
        assert_eq!(
            source.ask(line, headers, body).status(),
            *status,
            "{line} {body}"
        );
    }
    assert_eq!(drain(&source.channel), []);
    let answer = source.ask(
        "POST /",
        "",
        r#"[{"headers":{"město":"Plzeň"},"body":"žluť"}]"#,
    );
    assert_eq!((answer.status(), &*answer.text()), (200, ""));
    assert_eq!(shown(&drain(&source.channel)[0]), "{město=Plzeň} žluť");
}

#[test]
fn chunks_gzip_and_json_lines_give_the_same_events() {
    let source = Served::new("http", "");
    let lines = "\u{feff}{\"body\":\"a\"}\r\n\n{\"body_base64\":\"Yg==\"}";
    let lines_type = "Content-Type: application/x-ndjson; charset=\"UTF-8\"\r\n";
    let members = [gzip(b"[{body: a},"), gzip(b"{body: b}]")].concat();
    let chunked = b"POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n\
        b\r\n[{body: a},\r\na\r\n{body: b}]\r\n0\r\n\r\n";
    let mut client = Http::connect(source.address);
    for request in [
        chunked.to_vec(),
        request("POST /", GZIP, &members),
        request("POST /", lines_type, lines.as_bytes()),
    ] {
        assert_eq!(client.send(&request).unwrap().status(), 200);
        assert_eq!(bodies(&drain(&source.channel)), ["a", "b"]);
    }
    assert_eq!(
        source
            .ask("POST /", GZIP, &members[..members.len() - 3])
            .status(),
        400
    );
    assert_eq!(
        source
            .ask("POST /", "Content-Encoding: br\r\n", "[]")
            .status(),
        415
    );
    assert_eq!(drain(&source.channel), []);
}

fn typed(media_type: &str) -> String {
    format!("Content-Type: {media_type}\r\n")
}

#[test]
fn records_and_lines_are_kept_whole_under_the_types_that_clients_give() {
    let source = Served::new("http", "");
    let (form, record) = ("application/x-www-form-urlencoded", r#"{"log":"a"}"#);
    let cases: &[(&str, &[u8], &[&str])] = &[
        (
            "application/json",
            br#"[{"log":"a"},{"body":"b"}]"#,
            &[record, "b"],
        ),
        (
            "application/json",
            b"{\"log\":\"a\"}\n{\"log\":\"a\"}",
            &[record, record],
        ),
        ("application/json", b"[1, [2]]", &["1", "[2]"]),
        ("application/x-ndjson", b"[1, 2]\n\"b\"\n", &["[1, 2]", "b"]),
        (form, br#"{"log":"a"}"#, &[record]),
        (form, b"# note\n[{body: a}]", &["a"]),
        (form, b"# note\n{a}", &["# note", "{a}"]),
        ("text/plain", b"[{body: a}]", &["a"]),
        (
            "text/plain",
            b"\xef\xbb\xbf[main] a\r\n\n b\n",
            &["[main] a", "", " b"],
        ),
        ("Text/Plain; charset=ISO-8859-1", b"caf\xe9", &["café"]),
    ];
    for (media_type, body, expected) in cases {
        assert_eq!(source.ask("POST /", &typed(media_type), body).text(), "");
        assert_eq!(bodies(&drain(&source.channel)), *expected);
    }
    let source = Served::new("http", "handler = lines");
    assert_eq!(source.ask("POST /", "", "{body: a}\n[{\0").status(), 200);
    assert_eq!(bodies(&drain(&source.channel)), ["{body: a}", "[{\0"]);
}

#[test]
fn what_cannot_be_kept_whole_is_refused_with_the_cause() {
    let source = Served::new("http", "");
    let cases: &[(&str, &[u8], u16, &str)] = &[
        (
            "application/x-ndjson",
            b"{\"a\":1}\n{\"a\":",
            400,
            "line 2: expected",
        ),
        (
            "application/x-ndjson",
            b"{\"a\":1}\n# b\n{}",
            400,
            "line 2: expected",
        ),
        ("application/json", b"plain", 400, "standard JSON"),
        (
            "text/plain",
            b"[{\"body\":\"a\"},\n",
            400,
            "handler = lines",
        ),
        ("text/plain", &gzip(b"a\n"), 400, "Content-Encoding"),
        ("application/msgpack", b"\x81\xa1a\n", 415, "handler = blob"),
    ];
    for (media_type, body, status, cause) in cases {
        let answer = source.ask("POST /", &typed(media_type), body);
        assert_eq!(answer.status(), *status, "{cause}");
        assert!(answer.text().contains(cause), "{}", answer.text());
    }
    assert_eq!(drain(&source.channel), []);
}

#[test]
fn a_wide_charset_is_stored_as_flume_stores_it() {
    let source = Served::new("http", "");
    let text = "\u{feff}[{body: 'é'}]";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let utf32: Vec<_> = text
        .chars()
        .flat_map(|c| u32::from(c).to_be_bytes())
        .collect();
    for (bits, body, stored) in [(16, utf16, b"\xfe\xff\0\xe9"), (32, utf32, b"\0\0\0\xe9")] {
        let header = format!("Content-Type: application/json;charset=UTF-{bits}\r\n");
        assert_eq!(source.ask("POST /", &header, body).status(), 200);
        assert_eq!(drain(&source.channel)[0].body, stored);
    }
}

#[test]
fn a_blob_is_one_event_with_its_parameters_and_is_never_cut() {
    let keys =
        "handler = org.apache.flume.source.http.BLOBHandler \n handler.mandatoryParameters = a, b";
    let source = Served::new("http", keys);
    assert_eq!(source.ask("POST /?a=1", "", "x").status(), 500);
    assert_eq!(source.ask("POST /?a=%ff&b", "", "x").status(), 400);
    assert_eq!(
        source
            .ask("POST /?a=%C3%A9+x&b&a=2", "", b"\0\xff\n")
            .status(),
        200
    );
    let events = drain(&source.channel);
    assert!(events.len() == 1 && shown(&events[0]).starts_with("{a=é x, b=} "));
    assert_eq!(events[0].body, b"\0\xff\n");

    let keys =
        "handler = org.apache.flume.sink.solr.morphline.BlobHandler \n handler.maxBlobLength = 3";
    let source = Served::new("http", keys);
    assert_eq!(source.ask("POST /", "", "abcd").status(), 413);
    assert_eq!(
        source
            .ask("POST /", "Content-Type: a/b\r\n", "abc")
            .status(),
        200
    );
    assert_eq!(shown(&drain(&source.channel)[0]), "{Content-Type=a/b} abc");
}

#[test]
fn only_the_right_token_is_admitted() {
    let source = Served::new("http", "bearerToken = s3cret");
    for (value, status) in [
        ("", 401),
        ("Bearer s3cre", 401),
        ("Basic  s3cret", 401),
        ("bearer s3cret", 200),
    ] {
        let answer = source.ask("POST /", &format!("Authorization: {value}\r\n"), "[{}]");
        assert_eq!(answer.status(), status, "{value}");
    }
    assert_eq!(
        source.ask("POST /", "", "[{}]").header("www-authenticate"),
        Some("Bearer")
    );
    assert_eq!(drain(&source.channel).len(), 1);
    assert!(
        penstock::internal::connectors::SOURCES
            .from_text("type = http \n port = 1 \n bearerToken =")
            .is_err()
    );
}

#[test]
fn a_request_past_a_limit_is_refused_at_once() {
    let source = Served::new("http", "maxRequestBytes = 100000");
    let padded = |bytes: usize| format!("[{}]", " ".repeat(bytes - 2));
    assert_eq!(source.ask("POST /", "", padded(100_000)).status(), 200);
    assert_eq!(source.ask("POST /", "", padded(3_000_000)).status(), 413);
    assert_eq!(
        source
            .ask("POST /", GZIP, gzip(padded(100_001).as_bytes()))
            .status(),
        413
    );
    let announced = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999999\r\n\r\n";
    let answer = Http::connect(source.address).send(announced).unwrap();
    assert_eq!(
        answer.text(),
        "the body is over the limit of 100000 bytes\n"
    );
    let header = format!("X: {}\r\n", "x".repeat(20_000));
    assert_eq!(source.ask("POST /", &header, "[]").status(), 431);
}

#[test]
fn unfinished_requests_share_a_budget_and_the_rest_go_on() {
    let source = Served::new("http", "maxBufferedBytes = 100000");
    let body = format!("[{}]", " ".repeat(45_000));
    let whole = request("POST /", "", body.as_bytes());
    let (most, last) = whole.split_at(whole.len() - 1);
    let mut slow = [(); 3].map(|()| Http::connect(source.address));
    slow.iter_mut()
        .for_each(|client| client.write(most).unwrap());
    wait_for("a refusal", || source.count("requests refused") > 0);
    assert_eq!(source.ask("POST /", "", "[{}]").status(), 200);
    let answers = slow.each_mut().map(|client| {
        let _ = client.write(last);
        client.answer().unwrap().text()
    });
    assert!(answers.contains(&String::new()), "{answers:?}");
    assert!(
        answers
            .iter()
            .any(|text| text.contains("maxBufferedBytes is 100000"))
    );
    assert_eq!(source.ask("POST /", "", &body).status(), 200);
}

#[test]
fn connections_are_limited_in_number_and_idle_time() {
    let source = Served::new("http", "maxConnections = 1");
    let (mut first, empty) = (Http::connect(source.address), request("POST /", "", b"[]"));
    assert_eq!(first.send(&empty).unwrap().status(), 200);
    assert_eq!(
        Http::connect(source.address).answer().unwrap().status(),
        503
    );
    assert_eq!(first.send(&empty).unwrap().status(), 200);
    drop(first);
    let is_served = || {
        Http::connect(source.address)
            .send(&empty)
            .is_ok_and(|answer| answer.status() == 200)
    };
    wait_for("a free place", is_served);

    let source = Served::new("http", "ServerConnector.idleTimeout = 50");
    assert_eq!(connect(source.address).read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_full_channel_answers_503_and_the_connection_goes_on() {
    let source = Served::on(memory(2, Duration::from_millis(30)), "http", "");
    let mut client = Http::connect(source.address);
    let mut post = |body: &str| {
        client
            .send(&request("POST /", "", body.as_bytes()))
            .unwrap()
    };
    assert_eq!(post("[{body: a}]").status(), 200);
    let refusal = post("[{body: b}, {body: c}]");
    assert_eq!(
        (refusal.status(), refusal.header("retry-after")),
        (503, Some("1"))
    );
    assert_eq!(post("[{body: d}]").status(), 200);
    assert_eq!(bodies(&drain(&source.channel)), ["a", "d"]);
}

#[test]
fn stopping_answers_what_was_accepted_and_does_not_wait_for_ever() {
    let mut source = Served::on(memory(1, Duration::from_secs(600)), "http", "");
    let [mut waiting, mut stalled, _idle] = [(); 3].map(|()| Http::connect(source.address));
    stalled
        .write(b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n[")
        .unwrap();
    waiting
        .write(&request("POST /", "", b"[{body: a}, {body: b}]"))
        .unwrap();
    wait_for("the request", || source.count("events read") == 2);
    source.ask_to_stop();
    assert_eq!(bodies(&source.expect(2)), ["a", "b"]);
    assert_eq!(waiting.answer().unwrap().status(), 200);
    source.stop();
    std::net::TcpListener::bind(source.address).expect("the port should be free");
}

#[test]
fn a_port_in_use_keeps_the_agent_from_starting() {
    for kind in ["http", "syslogudp"] {
        let other = Sandbox::new(&["out"]);
        let (_first, address) = agent(&other, kind, "");
        let sandbox = Sandbox::new(&["out"]);
        let config =
            agent_config(kind, "").replace("port = 0", &format!("port = {}", address.port()));
        sandbox.write("agent.conf", config);
        let outcome = sandbox
            .run("agent -f agent.conf")
            .says(&format!("cannot listen on {address}"));
        assert_ne!(outcome.says("in use").code, Some(0));
    }
}
