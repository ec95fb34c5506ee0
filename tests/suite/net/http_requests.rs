//! What the `http` sink's requests hold, where they go, and when.

use std::io::Read;
use std::sync::Barrier;
use std::task::Waker;
use std::time::Duration;

use penstock::internal::component::Activity;
use penstock::internal::deliver::Context;
use penstock::{Event, disk, internal::connectors};

use super::http_rig::{Server, http_sink};
use super::rig::{bodies, drain};
use crate::monitoring::rig::{Watched, configuration, penstock};
use crate::sinks::sending::put;
use crate::support::{Sandbox, wait_for};

#[test]
fn requests_are_compressed() {
    for name in ["gzip", "zstd"] {
        let server = Server::willing();
        let keys = format!("batchSize = 9 \n compression = {name}");
        server.sink(&keys, "a b").run().unwrap();
        let (request, mut text) = (server.requests().remove(0), String::new());
        let mut decoder: Box<dyn Read> = match request.header("content-encoding").unwrap() {
            "gzip" => Box::new(flate2::read::GzDecoder::new(&request.body[..])),
            _ => Box::new(zstd::Decoder::new(&request.body[..]).unwrap()),
        };
        decoder.read_to_string(&mut text).unwrap();
        assert_eq!(
            (request.header("content-encoding"), &*text),
            (Some(name), "a\nb\n")
        );
    }
}

#[test]
fn an_envelope_stays_valid_json_whatever_the_bodies() {
    let server = Server::willing();
    let keys = "format = object \n envelope = {\"logs\":[%{events}]} \n envelope.separator = , \n\
        envelope.event = {\"event\":%{event}}";
    let events = ["{\"a\":\n1}", "{}]},\n\"x", ""].map(Event::new);
    server.sink_at("/", keys, &events).run().unwrap();
    let sent: serde_json::Value = serde_json::from_str(&server.bodies()[0]).unwrap();
    let expected = serde_json::json!({"logs": [
        {"event": {"a": 1}}, {"event": {"message": "{}]},\n\"x"}}, {"event": {"message": ""}},
    ]});
    assert_eq!(sent, expected);
}

#[test]
fn no_request_is_over_the_byte_limit() {
    let (server, large) = (Server::willing(), "x".repeat(200));
    let words = Vec::from_iter((0..60).map(|number| number.to_string()));
    let all = format!(
        "{} {large} {}",
        words[..30].join(" "),
        words[30..].join(" ")
    );
    let mut sending = server.sink("format = jsonl \n maxRequestBytes = 200", &all);
    sending.run().unwrap();
    let requests = server.bodies();
    assert!(
        requests.iter().all(|body| body.len() <= 200) && requests.len() < 20,
        "{requests:?}"
    );
    let line = |word| format!("{{\"headers\":{{}},\"body\":\"{word}\"}}\n");
    assert_eq!(requests.concat(), String::from_iter(words.iter().map(line)));
    assert_eq!(bodies(&drain(&sending.dead_letters)), [large]);
}

#[test]
fn a_batch_lingers_until_it_is_full_or_due() {
    let server = Server::willing();
    let mut sending = server.sink("batchSize = 3 \n linger = 3600000", "a b");
    for _ in 0..3 {
        let activity = sending.sink.poll(Waker::noop()).unwrap();
        assert!(matches!(activity, Activity::Waiting(Some(time)) if time.as_secs() > 3000));
    }
    put(&sending.channel, &[Event::new("c")]);
    sending.run().unwrap();
    server
        .sink("batchSize = 3 \n linger = 20", "d")
        .run()
        .unwrap();
    assert_eq!(server.bodies(), ["a\nb\nc\n", "d\n"]);
}

#[test]
fn a_full_channel_or_the_end_of_the_input_cuts_the_linger_short() {
    let (server, sandbox) = (Server::willing(), Sandbox::new(&[]));
    sandbox.write("in/a.log", "line\n".repeat(25));
    let sink = format!(
        "type = http; batchSize = 10; linger = 3600000; endpoint = http://{}",
        server.address
    );
    let text = configuration(&[
        (
            "sources.r1",
            "type = spooldir; spoolDir = in; channels = c1",
        ),
        ("channels.c1", "type = memory"),
        ("sinks.k1", &format!("channel = c1; {sink}")),
    ]);
    sandbox.run_until_idle(text).exited(0);
    assert_eq!(server.bodies().concat(), "line\n".repeat(25));

    let full = super::rig::memory(2, Duration::ZERO);
    put(&full, &["a", "b"].map(Event::new));
    let keys = sink.replace(';', "\n");
    let context = Context::new("k1", full.clone(), disk::os(), full.clone().into());
    let mut sink = connectors::SINKS.from_text(&keys).unwrap().start(context);
    wait_for("the delivery", || {
        sink.poll(Waker::noop()).unwrap() == Activity::Idle(None)
    });
    assert_eq!(full.stats().events, 0);
}

#[test]
fn requests_overlap() {
    let all_three = Barrier::new(3);
    let server = Server::start(move |_, _| {
        all_three.wait();
        "200 OK".into()
    });
    let mut sending = server.sink("maxInFlight = 3", "a b c d e f");
    sending.run().unwrap();
    assert_eq!((server.accepted().len(), sending.left()), (6, 0));
}

#[test]
fn headers_choose_the_url_as_text_and_a_missing_one_holds_up_no_other() {
    let server = Server::start(|request, _| match request.head.contains("/gone") {
        true => "404 X".into(),
        false => "200 OK".into(),
    });
    let event = |(body, app): (&str, &str)| {
        Event::new(body)
            .with_header("app", app)
            .with_header("timestamp", "86400000")
    };
    let apps = [
        ("1", "a"),
        ("2", "../b?c=é#"),
        ("3", "gone"),
        ("4", ".."),
        ("5", "a"),
    ];
    let mut events = apps.map(event).to_vec();
    events.push(Event::new("6").with_header("app", "a"));
    let keys = "batchSize = 9 \n timeZone = UTC";
    let mut sending = server.sink_at("/%{app}/%Y%m%d?q=%d0%B0%20", keys, &events);
    sending.run().unwrap();
    let summary = |request: &super::client::Message| {
        format!(
            "{} {}",
            request.head.split(' ').nth(1).unwrap(),
            request.text()
        )
    };
    assert_eq!(
        Vec::from_iter(server.requests().iter().map(summary)),
        [
            "/a/19700102?q=%d0%B0%20 1\n5\n",
            "/..%2Fb%3Fc%3D%C3%A9%23/19700102?q=%d0%B0%20 2\n",
            "/gone/19700102?q=%d0%B0%20 3\n",
        ]
    );
    assert_eq!(bodies(&drain(&sending.dead_letters)), ["3", "4", "6"]);
}

#[test]
fn a_proxy_gets_the_request_and_no_error_shows_a_password() {
    let (proxy, origin) = (Server::start(|_, _| "502 X".into()), Server::willing());
    let keys = format!(
        "endpoint = http://{}/in \n username = me \n password = s3cret \n proxy = http://you:p%40ss@{}",
        origin.address, proxy.address
    );
    let error = http_sink(&keys, &[Event::new("a")]).run().unwrap_err();
    let request = proxy.requests().remove(0);
    assert!(
        request
            .head
            .starts_with(&format!("POST http://{}/in ", origin.address))
    );
    let credentials = ["authorization", "proxy-authorization"].map(|name| request.header(name));
    assert_eq!(
        credentials,
        [Some("Basic bWU6czNjcmV0"), Some("Basic eW91OnBAc3M=")]
    );
    assert_eq!(error.matches("Basic ***").count(), 2, "{error}");

    let keys = format!(
        "{keys} \n endpoint = https://{}/in \n trust-all-certs = true",
        origin.address
    );
    let keys = keys.split_once('\n').unwrap().1;
    http_sink(keys, &[Event::new("a")]).run().unwrap_err();
    let tunnel = proxy.requests().remove(1);
    assert!(
        tunnel
            .head
            .starts_with(&format!("CONNECT {} ", origin.address))
    );
    assert_eq!(
        (tunnel.header("authorization"), origin.requests().len()),
        (None, 0)
    );
}

#[test]
fn status_says_when_one_event_a_request_holds_a_backlog_up() {
    let server = Server::start(|_, _| {
        std::thread::sleep(Duration::from_millis(20));
        "200 OK".into()
    });
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/a.log", "line\n".repeat(5000));
    let sink = format!(
        "type = http; channel = c1; endpoint = http://{}",
        server.address
    );
    let text = configuration(&[
        (
            "sources.r1",
            "type = spooldir; spoolDir = in; channels = c1",
        ),
        ("channels.c1", "type = memory; capacity = 10000"),
        ("sinks.k1", &sink),
    ]);
    let _agent = Watched::start(&sandbox, &text);
    wait_for("the advice", || {
        let status = penstock(&sandbox, "status").output().unwrap();
        String::from_utf8_lossy(&status.stdout).contains("sink k1 sends one event a request")
    });
}
