//! An agent that runs for long under traffic, rotation, rolling, reloads and scrapes.
//!
//! A rotating log goes through a file channel, an Avro hop and another file channel into files, and
//! HTTP requests go through a memory channel into more files.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::http_client::{Http, request};
use crate::report::{Row, Target::AtMost};
use crate::support::{self, LINE_BYTES, Running, Samples, files_in, wait_until};

const USUAL_SECONDS: usize = 20 * 60;
/// Each round has a reload, the scrapes and a sample.
const ROUND: Duration = Duration::from_secs(1);
const BURST_PAUSE: Duration = Duration::from_millis(20);
const LOG_BURST: usize = 1000;
const REQUEST_EVENTS: usize = 100;
/// Each line starts with its number.
const DIGITS: usize = 12;
const LINES_IN_A_LOG: usize = 100_000;
/// The log's writer waits while so many lines are on their way, so a slow machine builds no backlog.
const MOST_UNDELIVERED: usize = 400_000;

/// What is sampled, its unit, and how much more the end of the run may show than its start.
const RESOURCES: [(&str, &str, f64); 4] = [
    ("memory", "MiB", 16.0),
    ("descriptors", "files", 4.0),
    ("threads", "threads", 2.0),
    // Each file channel's segments come and go, 64 MiB at a time.
    ("disk", "MiB", 192.0),
];

/// A reload changes one of these keys, by appending a digit to its value.
const CHANGING: [&str; 9] = [
    "sources.tail.maxLineLength = 900",
    "channels.near.capacity = 100000",
    "sinks.send.request-timeout = 2000",
    "sources.receive.maxConnections = 10",
    "channels.far.capacity = 100000",
    "sinks.lines.sink.rollSize = 100000",
    "sources.http.maxConnections = 10",
    "channels.memory.capacity = 1000",
    "sinks.posts.sink.rollSize = 10000",
];

fn configuration(hop: SocketAddr, http: SocketAddr, round: usize) -> String {
    let fixed = format!(
        "sources = tail receive http
        channels = near far memory
        sinks = send lines posts
        sources.tail.type = TAILDIR
        sources.tail.channels = near
        sources.tail.filegroups = g
        sources.tail.filegroups.g = in/app.*
        sources.tail.positionFile = state/positions.json
        sources.tail.idleTimeout = 3000
        channels.near.type = file
        sinks.send.type = avro
        sinks.send.channel = near
        sinks.send.hostname = 127.0.0.1
        sinks.send.port = {0}
        sources.receive.type = avro
        sources.receive.channels = far
        sources.receive.bind = 127.0.0.1
        sources.receive.port = {0}
        channels.far.type = file
        sinks.lines.type = file_roll
        sinks.lines.channel = far
        sinks.lines.sink.directory = lines
        sources.http.type = http
        sources.http.channels = memory
        sources.http.bind = 127.0.0.1
        sources.http.port = {1}
        channels.memory.type = memory
        sinks.posts.type = file_roll
        sinks.posts.channel = memory
        sinks.posts.sink.directory = posts",
        hop.port(),
        http.port()
    );
    let changes = |index| (round + index) / CHANGING.len();
    let changing =
        (CHANGING.iter().enumerate()).map(|(at, key)| format!("{key}{}", changes(at) % 10));
    let keys = changing.chain(fixed.lines().map(|line| line.trim().to_owned()));
    keys.map(|key| format!("a1.{key}\n")).collect()
}

fn body(number: usize) -> String {
    format!("{number:0DIGITS$}") + &"x".repeat(LINE_BYTES - 1 - DIGITS)
}

/// The numbered lines that a sink has written. Its files are deleted once they are read.
struct Arrivals {
    dir: PathBuf,
    seen: Vec<bool>,
    /// All before this have arrived.
    complete: usize,
}

impl Arrivals {
    fn new(dir: PathBuf) -> Self {
        fs::create_dir(&dir).unwrap();
        let (seen, complete) = (Vec::new(), 0);
        Self {
            dir,
            seen,
            complete,
        }
    }

    /// Reads all but the `unfinished` newest files.
    fn collect(&mut self, unfinished: usize) {
        let mut files = files_in(&self.dir);
        files.sort_by_cached_key(|path| {
            let name = path.file_name().unwrap().to_str().unwrap();
            Vec::from_iter(name.split('-').map(|part| part.parse::<u64>().unwrap()))
        });
        for path in &files[..files.len().saturating_sub(unfinished)] {
            for line in fs::read_to_string(path).unwrap().lines() {
                assert_eq!(line.len(), LINE_BYTES - 1, "{path:?} has {line:?}");
                let number: usize = line[..DIGITS].parse().unwrap();
                self.seen.resize(self.seen.len().max(number + 1), false);
                let is_repeat = std::mem::replace(&mut self.seen[number], true);
                assert!(!is_repeat, "{path:?} repeats {number}");
            }
            fs::remove_file(path).unwrap();
        }
        self.complete += (self.seen[self.complete..].iter())
            .take_while(|&&it| it)
            .count();
    }
}

/// Appends to a log, rotates it, and deletes what is delivered. Says how many lines it wrote.
fn write_log(dir: &Path, delivered: &AtomicUsize, end: Instant) -> usize {
    let path = dir.join("app.log");
    let (mut log, mut count, mut rotated) = (File::create(&path).unwrap(), 0, VecDeque::new());
    while Instant::now() < end {
        std::thread::sleep(BURST_PAUSE);
        let delivered = delivered.load(SeqCst);
        if count - delivered >= MOST_UNDELIVERED {
            continue;
        }
        let lines: String = (count..count + LOG_BURST).map(|n| body(n) + "\n").collect();
        log.write_all(lines.as_bytes()).unwrap();
        count += LOG_BURST;
        if count % LINES_IN_A_LOG == 0 {
            let old = dir.join(format!("app.log.{count}"));
            fs::rename(&path, &old).unwrap();
            log = File::create(&path).unwrap();
            rotated.push_back((count, old));
        }
        if let Some((_, old)) = rotated.pop_front_if(|(end, _)| *end <= delivered) {
            fs::remove_file(old).unwrap();
        }
    }
    count
}

/// Posts batches, each on a new connection and only once. Says which events were acknowledged.
fn post(address: SocketAddr, end: Instant) -> Vec<Range<usize>> {
    let batches = (0..).map(|n| n * REQUEST_EVENTS..(n + 1) * REQUEST_EVENTS);
    let is_acknowledged = |batch: &Range<usize>| {
        std::thread::sleep(BURST_PAUSE);
        let events = batch.clone().map(|n| serde_json::json!({"body": body(n)}));
        let json = serde_json::to_vec(&Vec::from_iter(events)).unwrap();
        let answer = TcpStream::connect(address).and_then(|stream| {
            stream.set_read_timeout(Some(Duration::from_secs(60)))?;
            Http(BufReader::new(stream)).send(&request("POST /", "", &json))
        });
        // A reload closes the port for a moment.
        answer.is_ok_and(|answer| answer.status() == 200)
    };
    let batches = batches.take_while(|_| Instant::now() < end);
    batches.filter(is_acknowledged).collect()
}

fn bytes_under(path: &Path) -> u64 {
    // Files come and go meanwhile.
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|it| bytes_under(&it.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

struct Agent {
    running: Running,
    dir: PathBuf,
    metrics: SocketAddr,
    log: File,
}

impl Agent {
    fn start(dir: &Path) -> Self {
        let (metrics, log) = (support::free_address(), dir.join("agent.log"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command.args("agent -f agent.conf --state-dir state --metrics".split(' '));
        command.arg(metrics.to_string()).current_dir(dir);
        let mut agent = Self {
            running: Running::start(command.stderr(File::create(&log).unwrap())),
            dir: dir.into(),
            metrics,
            log: File::open(log).unwrap(),
        };
        agent.await_log("agent a1 started");
        agent
    }

    /// Reads the log on, until it has `wanted`.
    fn await_log(&mut self, wanted: &str) {
        let mut text = String::new();
        wait_until(|| {
            self.log.read_to_string(&mut text).unwrap();
            let is_wrong = ["not reloaded", "internal error", "did not stop", "error: "];
            assert!(!is_wrong.iter().any(|it| text.contains(it)), "{text}");
            text.contains(wanted)
        });
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.running.child), signal).unwrap();
    }

    fn scrape(&self, path: &str) -> String {
        let request = request(&format!("GET {path}"), "", b"");
        let answer = Http::connect(self.metrics).send(&request).unwrap();
        assert_eq!(answer.status(), 200, "{path}");
        answer.text()
    }

    fn count(&self, component: &str, key: &str) -> usize {
        let json: serde_json::Value = serde_json::from_str(&self.scrape("/metrics")).unwrap();
        json[component][key].as_str().unwrap().parse().unwrap()
    }

    /// In the order of [`RESOURCES`].
    fn resources(&self) -> [f64; 4] {
        let process = PathBuf::from(format!("/proc/{}", self.running.child.id()));
        let count = |dir| fs::read_dir(process.join(dir)).unwrap().count() as f64;
        let memory = support::memory_mib(&self.running.child, "RssAnon:").unwrap();
        let disk = bytes_under(&self.dir.join("state")) as f64 / f64::from(1 << 20);
        [memory, count("fd"), count("task"), disk]
    }
}

pub fn run() {
    let scratch = support::scratch();
    let dir = scratch.path();
    let save = |text: String| {
        fs::write(dir.join("saving"), text).unwrap();
        fs::rename(dir.join("saving"), dir.join("agent.conf")).unwrap();
    };
    let [hop, http] = [(); 2].map(|()| support::free_address());
    let [mut lines, mut posts] = ["lines", "posts"].map(|name| Arrivals::new(dir.join(name)));
    fs::create_dir(dir.join("in")).unwrap();
    save(configuration(hop, http, 0));
    let mut agent = Agent::start(dir);

    let end = Instant::now() + Duration::from_secs(support::scaled(USUAL_SECONDS) as u64);
    // Not scoped, so that a failure does not wait for their end.
    static DELIVERED: AtomicUsize = AtomicUsize::new(0);
    let input = dir.join("in");
    let writer = std::thread::spawn(move || write_log(&input, &DELIVERED, end));
    let client = std::thread::spawn(move || post(http, end));
    let (mut samples, mut reload_millis) = (Vec::new(), Vec::new());
    while Instant::now() < end {
        let (round, start) = (samples.len() + 1, Instant::now());
        save(configuration(hop, http, round));
        // The agent notices the others by itself.
        let is_signalled = round % 4 != 0;
        if is_signalled {
            agent.signal(Signal::HUP);
        }
        agent.await_log("reloaded: restarted");
        reload_millis.extend(is_signalled.then(|| start.elapsed().as_secs_f64() * 1e3));
        for path in [
            "/metrics?all",
            "/metrics?format=prometheus",
            "/overview",
            "/ready",
        ] {
            agent.scrape(path);
        }
        support::measure(&mut support::penstock(dir, "status --state-dir state"));
        lines.collect(1);
        posts.collect(1);
        DELIVERED.store(lines.complete, SeqCst);
        std::thread::sleep(ROUND.saturating_sub(start.elapsed()));
        samples.push(agent.resources());
    }

    let (written, acknowledged) = (writer.join().unwrap(), client.join().unwrap());
    wait_until(|| agent.count("SINK.lines", "EventDrainSuccessCount") >= written);
    for key in ["EventPutSuccessCount", "EventTakeSuccessCount"] {
        assert_eq!(agent.count("CHANNEL.far", key), written, "{key}");
    }
    let usage = agent.running.usage();
    agent.signal(Signal::TERM);
    agent.await_log("agent a1 stopped");
    assert!(agent.running.child.wait().unwrap().success());
    lines.collect(0);
    posts.collect(0);
    assert_eq!((lines.complete, lines.seen.len()), (written, written));
    let posted = acknowledged.len() * REQUEST_EVENTS;
    let is_lost = |number: &usize| posts.seen.get(*number) != Some(&true);
    assert_eq!(acknowledged.into_iter().flatten().find(is_lost), None);
    assert!(written > 0 && posted > 0);

    let (seconds, reloads) = (usage.seconds, samples.len());
    let work = format!("{seconds:.0} seconds with {reloads} reloads: delivered, each once");
    let events = Samples::from_iter([(written + posted) as f64]);
    Row::new(work, "events", &events).usage(&[usage]).record();
    Row::new(
        "A reload under that traffic",
        "ms",
        &Samples::from_iter(reload_millis),
    )
    .record();
    expect_flat(&samples);
}

/// Compares the last quarter of the run with the second. In the first, buffers and segments grow.
fn expect_flat(samples: &[[f64; 4]]) {
    let quarter = samples.len() / 4;
    assert!(quarter > 0, "the run is too short to show a trend");
    let mut growing = Vec::new();
    for (index, (name, unit, allowance)) in RESOURCES.into_iter().enumerate() {
        let [early, late] = [quarter, samples.len() - quarter]
            .map(|start| Samples::of(&samples[start..][..quarter], |sample| sample[index]));
        let most = early.median() + allowance;
        let work = format!("At the end, from {:.0} early on: {name}", early.median());
        Row::new(work, unit, &late).target(AtMost(most)).record();
        growing.extend((late.median() > most).then_some(name));
    }
    assert!(growing.is_empty(), "these have grown: {growing:?}");
}
