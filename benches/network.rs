//! The network sources, each into a file channel and a null sink, with every setting at its default.

use std::fs::{self, File};
use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process, setrlimit};

use crate::flume::{self, Flume};
use crate::http_client::{Http, request};
use crate::report::{
    Row,
    Target::{AtLeast, AtMost},
};
use crate::support::{self, Samples, free_address};

const RUNS: usize = 3;
const BATCH: usize = 100;
const CLIENTS: [usize; 4] = [1, 4, 16, 64];
const HTTP_TIME: Duration = Duration::from_secs(1);
const WARM_UP: Duration = Duration::from_secs(10);
const CONNECTIONS: usize = 5000;

fn config(kind: &str, address: SocketAddr) -> String {
    let (host, port) = (address.ip(), address.port());
    let source = format!("type = {kind} \n bind = {host} \n port = {port}");
    crate::job::config(&source, "file", &["type = null".to_owned()])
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
    (events, events as f64 / start.elapsed().as_secs_f64())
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
    let (agent, mut events, mut best) = (
        Agent::start("http"),
        0,
        [Samples::from_iter([0.0]), Samples::from_iter([0.0])],
    );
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
        let rates = rates.map(Samples::from_iter);
        Row::new(
            format!("HTTP in batches of 100, clients: {clients}"),
            "events/s",
            &rates[1],
        )
        .against("Flume", &rates[0], None)
        .record();
        for (best, rates) in best.iter_mut().zip(rates) {
            if rates.median() > best.median() {
                *best = rates;
            }
        }
    }
    agent.finish(events);
    Row::new(
        "HTTP in batches of 100, best rate of each",
        "events/s",
        &best[1],
    )
    .against("Flume", &best[0], AtLeast(20.0))
    .record();
}

pub fn connections() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let lines = lines(support::scratch().path(), BATCH);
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
        Row::new(
            format!("`{kind}`, 5,000 connections sending at once"),
            "MiB",
            &Samples::from_iter([peak]),
        )
        .target(AtMost(256.0))
        .record();
    }
}
