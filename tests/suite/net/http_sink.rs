//! The `http` sink, against a scripted server and against the `http` source.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock::channel::Signal;
use penstock::component::Activity;
use penstock::connectors;
use penstock::deliver;
use penstock::deliver::Sink;
use penstock::ingest::REASON_HEADER;
use penstock::{Channel, Event, disk};

use super::client::Message;
use super::rig::{Served, bodies, drain, memory, own_address, roomy, server_tls, store};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

/// Answers each request with the status line and headers that its script gives.
struct Server {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<Message>>>,
}

impl Server {
    /// The script gets the request and its number. `drop` hangs up, and `hang` never answers.
    fn start(script: impl Fn(&Message, usize) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, requests) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let seen = requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                while let Ok(request) = Message::read(&mut stream) {
                    let number = seen.lock().unwrap().len();
                    let (answer, echo) = (script(&request, number), request.head.clone());
                    seen.lock().unwrap().push(request);
                    let length = echo.len();
                    let reply =
                        format!("HTTP/1.1 {answer}\r\nContent-Length: {length}\r\n\r\n{echo}");
                    match &*answer {
                        "drop" => break,
                        "hang" => {}
                        _ => drop(stream.get_mut().write_all(reply.as_bytes())),
                    }
                }
            }
        });
        Self { address, requests }
    }

    fn bodies(&self) -> Vec<String> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .map(Message::text)
            .collect()
    }

    fn sink(&self, keys: &str, words: &str) -> Sending {
        let events: Vec<_> = words.split(' ').map(Event::new).collect();
        let keys = format!(
            "endpoint = http://{}/in?key=querysecret\n{keys}",
            self.address
        );
        Sending::new(&keys, &events, roomy())
    }
}

struct Sending {
    sink: Box<dyn Sink>,
    channel: Channel,
    dead_letters: Channel,
}

fn put(channel: &Channel, events: &[Event]) {
    let mut put = channel.put().unwrap();
    events.iter().for_each(|event| put.put(event).unwrap());
    put.commit().unwrap();
}

impl Sending {
    fn new(keys: &str, events: &[Event], dead_letters: Channel) -> Self {
        let channel = roomy();
        put(&channel, events);
        let keys = format!("type = http \n requestTimeout = 60000 \n {keys}");
        let context = deliver::Context::new(
            "k1",
            channel.clone(),
            disk::os(),
            dead_letters.clone().into(),
        );
        let sink = connectors::SINKS.from_text(&keys).unwrap().start(context);
        Self {
            sink,
            channel,
            dead_letters,
        }
    }

    /// Runs until the sink is idle or fails.
    fn run(&mut self) -> Result<(), String> {
        let signal = Signal::new();
        loop {
            match self
                .sink
                .poll(&signal.waker())
                .map_err(|error| format!("{error:#}"))?
            {
                Activity::Busy => {}
                Activity::Waiting(_) => assert!(signal.wait(Some(Duration::from_secs(90)))),
                Activity::Idle(_) => return Ok(()),
            }
        }
    }

    fn left(&self) -> u64 {
        self.channel.stats().events
    }
}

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
    let request = server.requests.lock().unwrap()[0].clone();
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
    let refused = Sending::new(&keys, &[Event::new("a")], roomy())
        .run()
        .unwrap_err();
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
fn a_take_commits_only_after_its_dead_letters_and_is_not_sent_again_meanwhile() {
    let (server, full) = (Server::start(refuses_bad), memory(1, Duration::ZERO));
    put(&full, &[Event::new("earlier")]);
    let keys = format!("endpoint = http://{} \n batchSize = 2", server.address);
    let mut sending = Sending::new(&keys, &["a", "bad"].map(Event::new), full.clone());
    for _ in 0..3 {
        assert!(sending.run().unwrap_err().contains("dead letters"));
        assert_eq!(sending.left(), 2);
    }
    drain(&full);
    sending.run().unwrap();
    assert_eq!(
        (bodies(&drain(&full)), sending.left()),
        (vec!["bad".into()], 0)
    );
    assert_eq!(server.bodies().len(), 3);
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
    let unverified = Sending::new(&keys, &events, roomy()).run().unwrap_err();
    assert!(unverified.contains("not valid for name"), "{unverified}");
    for (format, carried) in [("jsonl", 2), ("json", 1)] {
        let keys = format!("{keys} \n verify-hostname = false \n format = {format}");
        let mut sending = Sending::new(&keys, &events, roomy());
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
    let [server, proxy] = [(); 2].map(|()| Server::start(|_, _| "200 OK".into()));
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
