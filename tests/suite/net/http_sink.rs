//! The `http` sink, against a scripted server and against the `http` source.

use std::time::{Duration, Instant};

use penstock::internal::ingest::REASON_HEADER;
use penstock::{Event, internal::connectors};
use serde_json::{Value, json};

use super::client::Message;
use super::http_rig::{Sending, Server, http_sink};
use super::rig::{Served, bodies, drain, memory, own_address, server_tls, store};
use crate::sinks::sending::put;
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

#[test]
fn each_body_is_posted_once_with_the_configured_headers() {
    let server = Server::start(|_, number| ["200 OK", "202 Accepted"][number % 2].into());
    let mut sending = server.sink(
        "acceptHeader = a/b \n headers.X-Team = logs \n defaultRollback = true",
        "a  c",
    );
    sending.run().unwrap();
    assert_eq!(
        (server.bodies(), sending.left()),
        (vec!["a".into(), "".into(), "c".into()], 0)
    );
    let request = server.requests().remove(0);
    assert!(
        request
            .head
            .starts_with("POST /in?key=querysecret HTTP/1.1\r\n")
    );
    let headers =
        ["content-type", "accept", "x-team", "host"].map(|name| request.header(name).unwrap());
    assert_eq!(
        headers,
        ["text/plain", "a/b", "logs", &server.address.to_string()]
    );
}

#[test]
fn outages_and_authorisation_failures_are_retried() {
    let answers = [
        "drop",
        "500 X",
        "401 X",
        "403 X",
        "404 X",
        "410 X",
        "429 X",
        "307 X\r\nLocation: /other",
        "200 OK",
    ];
    let server = Server::start(move |_, number| answers[number].into());
    let mut sending = server.sink("defaultRollback = false \n rollback.4XX = false", "a");
    for _ in 1..answers.len() {
        assert!(!sending.run().unwrap_err().contains("querysecret"));
        assert_eq!(sending.left(), 1);
    }
    sending.run().unwrap();
    assert_eq!((sending.left(), drain(&sending.dead_letters)), (0, vec![]));

    let keys = format!("endpoint = http://{}", own_address());
    let refused = http_sink(&keys, &[Event::new("a")]).run().unwrap_err();
    assert!(refused.contains("cannot connect"), "{refused}");
    let silent = Server::start(|_, _| "hang".into());
    assert!(
        silent
            .sink("requestTimeout = 50", "a")
            .run()
            .unwrap_err()
            .contains("no traffic within 50 ms")
    );
}

#[test]
fn a_kept_connection_that_the_server_closed_is_replaced_without_an_error() {
    let server = Server::start(|_, number| ["200 OK", "drop", "200 OK"][number].into());
    server.sink("", "a b").run().unwrap();
    assert_eq!(server.bodies(), ["a", "b", "b"]);
}

fn refuses_bad(request: &Message, _: usize) -> String {
    if request.text().contains("bad") {
        "400 Bad"
    } else {
        "200 OK"
    }
    .into()
}

#[test]
fn only_the_refused_events_of_a_batch_become_dead_letters_and_no_secret_does() {
    let server = Server::start(refuses_bad);
    let mut sending = server.sink(
        "batchSize = 4 \n headers.Authorization = Bearer headersecret",
        "a bad c d e",
    );
    sending.run().unwrap();
    assert_eq!(
        server.bodies(),
        [
            "a\nbad\nc\nd\n",
            "a\nbad\n",
            "a\n",
            "bad\n",
            "c\nd\n",
            "e\n"
        ]
    );
    let letters = drain(&sending.dead_letters);
    assert_eq!((bodies(&letters), sending.left()), (vec!["bad".into()], 0));
    let reason = letters[0].headers.get(REASON_HEADER).unwrap();
    assert!(
        reason.contains("answered 400")
            && reason.contains("POST /in")
            && !reason.contains("secret"),
        "{reason}"
    );
}

#[test]
fn a_refused_event_waits_for_room_among_the_dead_letters_and_its_neighbours_do_not() {
    let (server, full) = (Server::start(refuses_bad), memory(1, Duration::ZERO));
    put(&full, &[Event::new("earlier")]);
    let keys = format!(
        "type = http \n endpoint = http://{} \n batchSize = 3",
        server.address
    );
    let mut sending = Sending::new(&keys, &["a", "bad", "c"].map(Event::new), full.clone());
    for _ in 0..3 {
        assert!(sending.run().unwrap_err().contains("dead letters"));
        assert_eq!(sending.left(), 1);
    }
    drain(&full);
    sending.run().unwrap();
    assert_eq!(
        (bodies(&drain(&full)), sending.left()),
        (vec!["bad".into()], 0)
    );
    assert_eq!(server.accepted(), ["a\n", "c\n"]);
}

#[test]
fn refusing_everything_is_an_outage_until_a_later_event_passes() {
    for keys in ["batchSize = 1", "batchSize = 16 \n maxInFlight = 3"] {
        let server = Server::start(refuses_bad);
        let mut sending = server.sink(keys, &["bad"; 70].join(" "));
        for _ in 0..2 {
            let error = sending.run().unwrap_err();
            assert!(
                error.contains("every event is refused") && error.contains("400"),
                "{error}"
            );
            assert_eq!(
                (sending.dead_letters.stats().events, sending.left()),
                (32, 38)
            );
        }
        put(&sending.channel, &[Event::new("good")]);
        sending.run().unwrap();
        assert_eq!(
            (sending.dead_letters.stats().events, sending.left()),
            (70, 0)
        );
        assert_eq!(server.accepted().len(), 1);
    }
}

#[test]
fn the_start_of_a_long_answer_is_the_reason() {
    let answer = format!("500 X\n\nCode: 60. No\x1b table{}", ".".repeat(1 << 20));
    let error = Server::start(move |_, _| answer.clone())
        .sink("", "a")
        .run()
        .unwrap_err();
    assert!(
        error.contains(r"Error: Code: 60. No\u{1b} table") && error.len() < 1024,
        "{error}"
    );
}

/// As Elasticsearch's `_bulk`. It refuses `bad`, and `busy` in the first request.
fn bulk(request: &Message, number: usize) -> String {
    let item = |line: &str| match line {
        _ if line.contains("bad") => {
            json!({"create": {"status": 400, "error": {"type": "mapper"}}})
        }
        _ if line.contains("busy") && number == 0 => {
            json!({"create": {"status": 429, "error": {}}})
        }
        _ => json!({"create": {"status": 201}}),
    };
    let items: Vec<Value> = request
        .text()
        .lines()
        .skip(1)
        .step_by(2)
        .map(item)
        .collect();
    let errors = items.iter().any(|item| item["create"]["status"] != 201);
    format!(
        "200 OK\n\n{}",
        json!({"took": 1, "errors": errors, "items": items})
    )
}

#[test]
fn each_item_of_a_bulk_answer_decides_its_event() {
    let server = Server::start(bulk);
    let keys = "format = object \n envelope.event = {\"create\":{}}\\n%{event}";
    let mut sending = server.sink_at("/logs/_bulk", keys, &["a", "bad", "busy"].map(Event::new));
    sending.run().unwrap();
    assert_eq!(
        server.bodies()[1..],
        ["{\"create\":{}}\n{\"message\":\"busy\"}\n"]
    );
    let letters = drain(&sending.dead_letters);
    assert_eq!((bodies(&letters), sending.left()), (vec!["bad".into()], 0));
    assert!(
        letters[0]
            .headers
            .get(REASON_HEADER)
            .unwrap()
            .contains("mapper")
    );
}

#[test]
fn a_200_that_names_errors_delivers_nothing() {
    let blocked = r#"{"index":{"status":403,"error":{"type":"cluster_block_exception"}}}"#;
    for (target, body, left) in [
        (
            "/_bulk",
            format!(r#"{{"errors":true,"items":[{blocked},{blocked}]}}"#),
            2,
        ),
        (
            "/gateway",
            format!(r#"{{"errors": true, "items": [{blocked}]}}"#),
            2,
        ),
        ("/_bulk", format!(r#"{{"items":[{blocked}]}}"#), 2),
        ("/gateway", r#"{"errors":true,"items":[{"ind"#.into(), 2),
        ("/_bulk", "<html>Log in</html>".into(), 2),
        ("/_bulk", "{}".into(), 0),
        (
            "/other",
            r#"{"errors":[],"items":[{"a":{"error":1}}]}"#.into(),
            0,
        ),
        ("/other", "[true,1]".into(), 0),
    ] {
        let answer = format!("200 OK\n\n{body}");
        let server = Server::start(move |_, _| answer.clone());
        let mut sending = server.sink_at(target, "batchSize = 2", &["a", "b"].map(Event::new));
        assert_eq!(
            (sending.run().is_ok(), sending.left()),
            (left == 0, left),
            "{body}"
        );
        assert_eq!(drain(&sending.dead_letters), []);
    }
}

#[test]
fn rollback_keys_retry_or_discard_a_status() {
    let server = Server::start(refuses_bad);
    assert!(
        server
            .sink("rollback.4XX = false \n rollback.400 = true", "bad")
            .run()
            .is_err()
    );
    let mut sending = server.sink("rollback.4XX = false", "bad");
    sending.run().unwrap();
    assert_eq!((sending.left(), drain(&sending.dead_letters)), (0, vec![]));
}

#[test]
fn retry_after_is_honoured_in_seconds_and_as_a_date() {
    let server = Server::start(|_, number| ["503 X\r\nRetry-After: 1", "200 OK"][number].into());
    let (mut sending, start) = (server.sink("", "a"), Instant::now());
    wait_for("the delivery", || sending.run().is_ok());
    assert!(start.elapsed() >= Duration::from_secs(1));

    let server = Server::start(|_, _| "429 X\r\nRetry-After: Fri, 31 Dec 2100 23:59:59 GMT".into());
    let mut sending = server.sink("", "a");
    for _ in 0..3 {
        assert!(sending.run().unwrap_err().contains("a pause of 3600 s"));
    }
    assert_eq!(server.bodies().len(), 1);
}

#[test]
fn json_formats_carry_events_to_the_http_source_over_tls() {
    let source = Served::new("http", &format!("{}\nbearerToken = t0ken", server_tls()));
    let events = [
        Event::new("a\n\"").with_header("é", "ž"),
        Event::new(b"\xff\0"),
    ];
    let keys = format!(
        "endpoint = https://{} \n truststore = {} \n headers.Authorization = Bearer t0ken \n batchSize = 9",
        source.address,
        store("ca.pem")
    );
    let unverified = http_sink(&keys, &events).run().unwrap_err();
    assert!(unverified.contains("not valid for name"), "{unverified}");
    for (format, carried) in [("jsonl", 2), ("json", 1)] {
        let keys = format!("{keys} \n verify-hostname = false \n format = {format}");
        let mut sending = http_sink(&keys, &events);
        sending.run().unwrap();
        assert_eq!(drain(&source.channel), events[..carried]);
        assert_eq!(drain(&sending.dead_letters).len(), 2 - carried);
    }
}

#[test]
fn bad_settings_are_errors_that_show_no_secret() {
    for keys in [
        "endpoint = ftp://h/hunter2",
        "endpoint = http://me:hunter2@h/",
        "endpoint = http://h:99999/hunter2",
        "endpoint = http://h/hunter2 \n ssl = true",
        "endpoint = http://h/ \n headers.X-Key = hunter2\\r\\nEvil: 1",
        "endpoint = http://h/ \n headers.Content-Length = 1",
        "endpoint = http://h%H/hunter2",
        "endpoint = http://h/hunter2%Q",
        "endpoint = http://h/ \n proxy = socks5://me:hunter2@h",
        "endpoint = http://h/ \n password = hunter2",
        "endpoint = http://h/ \n username = me \n headers.Authorization = hunter2",
        "endpoint = http://h/ \n envelope = []",
    ] {
        let problems = connectors::SINKS
            .from_text(&format!("type = http \n {keys}"))
            .err()
            .expect(keys);
        assert!(!problems.to_string().contains("hunter2"), "{problems}");
    }
}

#[test]
fn the_agent_ignores_an_ambient_proxy() {
    let [server, proxy] = [(); 2].map(|()| Server::willing());
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/a.log", "one\ntwo\n");
    let config = "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = memory\n\
        a1.sources.r1.type = spooldir\na1.sources.r1.spoolDir = in\na1.sources.r1.channels = c1\n\
        a1.sinks.k1.type = http\na1.sinks.k1.channel = c1\na1.sinks.k1.endpoint = http://";
    sandbox.write("agent.conf", format!("{config}{}\n", server.address));
    let mut command = sandbox.command(PENSTOCK, "agent -f agent.conf --until-idle");
    let variables = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"]
        .map(|name| (name, format!("http://{}", proxy.address)));
    command
        .envs(variables)
        .env_remove("no_proxy")
        .env_remove("NO_PROXY");
    Process::start(&mut command).wait().exited(0);
    assert_eq!(
        (server.bodies(), proxy.bodies()),
        (vec!["one".into(), "two".into()], vec![])
    );
}
