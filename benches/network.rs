//! The network sources, each into a file channel and a null sink, with every setting at its default.

use std::fs::{self, File};
use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process, setrlimit};

use crate::flume::Flume;
use crate::http_client::{Http, request};
use crate::job;
use crate::report::{Row, Target::AtLeast};
use crate::support::{self, Running, Samples, Usage, free_address};

const RUNS: usize = 3;
const BATCH: usize = 100;
const CLIENTS: [usize; 4] = [1, 4, 16, 64];
const HTTP_TIME: Duration = Duration::from_secs(1);
const WARM_UP: Duration = Duration::from_secs(10);
const CONNECTIONS: usize = 5000;

fn config(kind: &str, address: SocketAddr) -> String {
    let (host, port) = (address.ip(), address.port());
    let source = format!("type = {kind} \n bind = {host} \n port = {port}");
    job::config(&source, "file", &["type = null".to_owned()])
}

struct Agent {
    running: Running,
    address: SocketAddr,
    dir: tempfile::TempDir,
}

impl Agent {
    fn start(kind: &str) -> Self {
        let (dir, address) = (support::scratch(), free_address());
        fs::write(dir.path().join("agent.conf"), config(kind, address)).unwrap();
        let mut command = support::penstock(dir.path(), "agent -f agent.conf --log-level info");
        let running = Running::start(command.stderr(File::create(dir.path().join("log")).unwrap()));
        support::wait_until(|| TcpStream::connect(address).is_ok());
        Self {
            running,
            address,
            dir,
        }
    }

    /// Stops it, and checks that its channel has committed `events`.
    fn finish(mut self, events: usize) {
        let child = &mut self.running.child;
        kill_process(Pid::from_child(child), Signal::TERM).unwrap();
        assert!(child.wait().unwrap().success());
        let log = fs::read_to_string(self.dir.path().join("log")).unwrap();
        let summary = format!("channel c0: {events} in,");
        assert!(log.contains(&summary), "{events} were sent:\n{log}");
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

/// The events that were answered with success, and what the server used for them.
type Run = (usize, Usage);

/// Each client waits for its answer before it posts again.
fn post(
    server: &Child,
    address: SocketAddr,
    request: &[u8],
    clients: usize,
    time: Duration,
) -> Run {
    let start = Instant::now();
    let client = || {
        let (mut link, mut events) = (Http::connect(address), 0);
        while start.elapsed() < time {
            assert_eq!(link.send(request).unwrap().status(), 200);
            events += BATCH;
        }
        events
    };
    Usage::during(&[server], || {
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
            let counts = threads.into_iter().map(|thread| thread.join().unwrap());
            counts.sum()
        })
    })
}

fn rates(runs: &[Run]) -> Samples {
    Samples::of(runs, |(events, usage)| *events as f64 / usage.seconds)
}

fn usages(runs: &[Run]) -> Vec<Usage> {
    runs.iter().map(|(_, usage)| *usage).collect()
}

fn row(work: &str, runs: &[Run]) -> Row {
    Row::new(work, "events/s", &rates(runs)).usage(&usages(runs))
}

pub fn http() {
    let (dir, flume_address) = (support::scratch(), free_address());
    let request = json_request(&lines(dir.path(), BATCH));
    let flume_config = config("http", flume_address) + "a1.sinks.k0.batchSize = 1000\n";
    let mut flume = Flume::start_with(job::tuned_java(), dir.path(), &flume_config);
    flume.wait_for_port(flume_address.port());
    let (flume, agent) = (flume.process(), Agent::start("http"));
    post(flume, flume_address, &request, 4, WARM_UP);
    let in_turns = |clients| -> (Vec<_>, Vec<_>) {
        let post = |server, address| post(server, address, &request, clients, HTTP_TIME);
        let both = |_| {
            kill_process(Pid::from_child(flume), Signal::CONT).unwrap();
            let theirs = post(flume, flume_address);
            // Its sink would go on using the processor and the disk.
            kill_process(Pid::from_child(flume), Signal::STOP).unwrap();
            (post(&agent.running.child, agent.address), theirs)
        };
        (0..support::runs(RUNS)).map(both).unzip()
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = CLIENTS.into_iter().map(in_turns).unzip();
    agent.finish(ours.iter().flatten().map(|(events, _)| events).sum());

    let record = |case: &str, ours: &[Run], theirs: &[Run], target| {
        row(&format!("HTTP in batches of 100, {case}"), ours)
            .against("Flume", &rates(theirs), target)
            .peer_usage(&usages(theirs))
            .record();
    };
    for (index, clients) in CLIENTS.iter().enumerate() {
        record(
            &format!("clients: {clients}"),
            &ours[index],
            &theirs[index],
            None,
        );
    }
    let by_rate = |a: &Vec<Run>, b: &Vec<Run>| rates(a).median().total_cmp(&rates(b).median());
    let [ours, theirs] = [ours, theirs].map(|all| all.into_iter().max_by(by_rate).unwrap());
    record("best rate of each", &ours, &theirs, Some(AtLeast(20.0)));
}

pub fn connections() {
    const ROUNDS: usize = 3;
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let lines = lines(support::scratch().path(), BATCH);
    for (kind, message) in [
        ("http", json_request(&lines)),
        ("netcat", lines.into_bytes()),
    ] {
        let run = |_| {
            let agent = Agent::start(kind);
            let connect = |_| Http::connect(agent.address);
            let mut links: Vec<_> = (0..CONNECTIONS).map(connect).collect();
            let round = |_| {
                for link in &mut links {
                    link.write(&message).unwrap();
                }
                for link in &mut links {
                    match kind {
                        "http" => assert_eq!(link.answer().unwrap().status(), 200),
                        _ => link.0.read_exact(&mut [0; 3 * BATCH]).unwrap(),
                    }
                }
                CONNECTIONS * BATCH
            };
            let run: Run = Usage::during(&[&agent.running.child], || (0..ROUNDS).map(round).sum());
            agent.finish(run.0);
            run
        };
        let runs: Vec<_> = (0..support::runs(RUNS)).map(run).collect();
        row(
            &format!("`{kind}`, 5,000 connections sending at once"),
            &runs,
        )
        .within_mib(256.0)
        .record();
    }
}
