//! The network sources, each into a file channel and a null sink, with every setting at its default.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process, setrlimit};

use crate::flume::{self, Flume};
use crate::http_client::{Http, connect, request};
use crate::support::{self, Samples, at_least, at_most};

const RUNS: usize = 3;
const BATCH: usize = 100;
const CLIENTS: [usize; 4] = [1, 4, 16, 64];
const HTTP_TIME: Duration = Duration::from_secs(1);
const WARM_UP: Duration = Duration::from_secs(10);
const STREAM_LINES: usize = 2_000_000;
const CONNECTIONS: usize = 5000;

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
}

fn config(kind: &str, address: SocketAddr) -> String {
    let host = if kind == "syslogtcp" { "host" } else { "bind" };
    format!(
        "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = file\n\
         a1.sources.r1.type = {kind}\na1.sources.r1.channels = c1\n\
         a1.sources.r1.{host} = {}\na1.sources.r1.port = {}\n\
         a1.sinks.k1.type = null\na1.sinks.k1.channel = c1\n",
        address.ip(),
        address.port()
    )
}

struct Agent {
    child: Child,
    address: SocketAddr,
    dir: tempfile::TempDir,
}

impl Agent {
    fn start(kind: &str) -> Self {
        let (dir, address) = (support::scratch(), free_address());
        fs::write(dir.path().join("agent.conf"), config(kind, address)).unwrap();
        let log = File::create(dir.path().join("log")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command
            .args(["agent", "-f", "agent.conf"])
            .current_dir(&dir)
            .env("HOME", dir.path());
        let mut child = command.stderr(log).spawn().unwrap();
        while TcpStream::connect(address).is_err() {
            assert!(
                child.try_wait().unwrap().is_none(),
                "the agent did not start"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        Self {
            child,
            address,
            dir,
        }
    }

    /// Stops it, checks that it stored `events`, and gives its peak memory in MiB.
    fn finish(mut self, events: usize) -> f64 {
        let peak = support::peak_mib(&self.child).unwrap();
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert!(self.child.wait().unwrap().success());
        let log = fs::read_to_string(self.dir.path().join("log")).unwrap();
        assert!(
            log.contains(&format!(" {events} events read")),
            "{events} were sent:\n{log}"
        );
        peak
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(dir: &Path, count: usize) -> String {
    support::write_lines(&dir.join("lines"), count);
    fs::read_to_string(dir.join("lines")).unwrap()
}

fn json_request(lines: &str) -> Vec<u8> {
    let event = |line| format!(r#"{{"headers":{{"host":"web-01"}},"body":"{line}"}}"#);
    let events: Vec<_> = lines.lines().map(event).collect();
    let body = format!("[{}]", events.join(","));
    request(
        "POST /",
        "Content-Type: application/json\r\n",
        body.as_bytes(),
    )
}

/// Each client waits for its answer before it posts again. Gives the events, and their rate.
fn post(address: SocketAddr, request: &[u8], clients: usize, time: Duration) -> (usize, f64) {
    let start = Instant::now();
    let client = || {
        let (mut link, mut events) = (Http::connect(address), 0);
        while start.elapsed() < time {
            assert_eq!(link.send(request).unwrap().status(), 200);
            events += BATCH;
        }
        events
    };
    let events: usize = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    (events, events as f64 / 1e3 / start.elapsed().as_secs_f64())
}

pub fn http() {
    let (dir, flume_address) = (support::scratch(), free_address());
    let request = json_request(&lines(dir.path(), BATCH));
    let flume_config = config("http", flume_address);
    let mut flume = Flume::start_with(flume::java(1024), dir.path(), &flume_config);
    flume.wait_for_port(flume_address.port());
    post(flume_address, &request, 4, WARM_UP);
    let flume_id = Pid::from_raw(flume.id() as i32).unwrap();
    let signal_flume = |signal| kill_process(flume_id, signal).unwrap();
    let (agent, mut events, mut best) = (Agent::start("http"), 0, [0f64; 2]);
    println!("Thousand events a second in batches of {BATCH}; median and range of {RUNS} runs.\n");
    support::table("Clients | Flume | Penstock | Ratio");
    for clients in CLIENTS {
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..RUNS {
            signal_flume(Signal::CONT);
            rates[0].push(post(flume_address, &request, clients, HTTP_TIME).1);
            // Its sink would go on using the processor and the disk.
            signal_flume(Signal::STOP);
            let (sent, rate) = post(agent.address, &request, clients, HTTP_TIME);
            rates[1].push(rate);
            events += sent;
        }
        let [theirs, ours] = rates.map(Samples::from_iter);
        println!(
            "| {clients} | {theirs:.0} | {ours:.0} | {:.1} |",
            ours.median() / theirs.median()
        );
        best = [best[0].max(theirs.median()), best[1].max(ours.median())];
    }
    println!("\nPenstock's peak memory: {:.0} MiB", agent.finish(events));
    at_least("Its best rate over Flume's best", best[1] / best[0], 20.0);
}

pub fn streams() {
    let dir = support::scratch();
    let plain = lines(dir.path(), STREAM_LINES);
    let syslog = |start: &str| -> String {
        let second = |(number, line): (usize, &str)| {
            format!("{}{line}\n", start.replace('#', &(number % 10).to_string()))
        };
        plain.lines().enumerate().map(second).collect()
    };
    let inputs = [
        ("netcat", "with each `OK` read", plain.clone()),
        (
            "syslogtcp",
            "RFC 3164",
            syslog("<13>Mar  1 10:00:0# web-01 app: "),
        ),
        (
            "syslogtcp",
            "RFC 5424",
            syslog("<13>1 2026-03-01T10:00:0#.123+01:00 web-01 app - - - "),
        ),
    ];
    println!(
        "{STREAM_LINES} lines on one connection, until all are committed and the agent has stopped.\n"
    );
    support::table("Source | Million events a second | Peak MiB");
    for (kind, remark, input) in inputs {
        let runs = [(); RUNS].map(|()| {
            support::settle();
            let agent = Agent::start(kind);
            let (mut stream, start, mut answers) =
                (connect(agent.address), Instant::now(), Vec::new());
            stream.write_all(input.as_bytes()).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            stream.read_to_end(&mut answers).unwrap();
            assert_eq!(
                answers.len(),
                if kind == "netcat" {
                    3 * STREAM_LINES
                } else {
                    0
                }
            );
            let peak = agent.finish(STREAM_LINES);
            (
                STREAM_LINES as f64 / 1e6 / start.elapsed().as_secs_f64(),
                peak,
            )
        });
        let (rate, peak) = (
            Samples::from_iter(runs.map(|run| run.0)),
            Samples::from_iter(runs.map(|run| run.1)),
        );
        println!("| {kind}, {remark} | {rate} | {:.0} |", peak.max());
    }
}

pub fn connections() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let lines = lines(support::scratch().path(), BATCH);
    println!(
        "{CONNECTIONS} connections, which all send {BATCH} events at once, three times over.\n"
    );
    for (kind, message) in [
        ("http", json_request(&lines)),
        ("netcat", lines.into_bytes()),
    ] {
        let agent = Agent::start(kind);
        let mut links: Vec<_> = (0..CONNECTIONS)
            .map(|_| Http::connect(agent.address))
            .collect();
        for _ in 0..3 {
            links
                .iter_mut()
                .for_each(|link| link.write(&message).unwrap());
            for link in &mut links {
                match kind {
                    "http" => assert_eq!(link.answer().unwrap().status(), 200),
                    _ => link.0.read_exact(&mut [0; 3 * BATCH]).unwrap(),
                }
            }
        }
        let peak = agent.finish(3 * CONNECTIONS * BATCH);
        at_most(&format!("Peak MiB with {kind}"), peak, 256.0);
    }
}
