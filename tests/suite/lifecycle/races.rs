//! Reloads and stops at random moments, under traffic. `PENSTOCK_RELOADS` sets how many.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, UNIX_EPOCH};

use penstock::FileChannel;
use rustix::process::Signal;

use super::rig::*;
use crate::support::{Sandbox, wait_for};

fn rounds(default: usize) -> usize {
    std::env::var("PENSTOCK_RELOADS").map_or(default, |count| count.parse().unwrap())
}

/// Appends numbers to a log.
struct Traffic(Arc<AtomicBool>, JoinHandle<usize>);

impl Traffic {
    fn start(log: PathBuf) -> Self {
        let must_end = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&must_end);
        let write = move || {
            let (mut log, mut count) = (File::create(log).unwrap(), 0);
            // It also ends if the test has failed.
            while !flag.load(Ordering::SeqCst) && Arc::strong_count(&flag) > 1 {
                log.write_all(numbers(count..count + 5).as_bytes()).unwrap();
                count += 5;
                std::thread::sleep(Duration::from_millis(4));
            }
            count
        };
        Self(must_end, std::thread::spawn(write))
    }

    /// Says how many it wrote.
    fn end(self) -> usize {
        self.0.store(true, Ordering::SeqCst);
        self.1.join().unwrap()
    }
}

/// One source feeds three channels: `c1` for files, `c2` for peers that never answer, and `c3` for
/// more files. Each part has a few forms.
struct Topology {
    peer: SilentPeer,
    random: fastrand::Rng,
    forms: [usize; 6],
    /// The forms of `c1`.
    channels: &'static [&'static str],
}

impl Topology {
    fn new(channels: &'static [&'static str]) -> Self {
        let seed = std::env::var("PENSTOCK_SEED").map_or(1, |seed| seed.parse().unwrap());
        Self {
            peer: SilentPeer::new(),
            random: fastrand::Rng::with_seed(seed),
            forms: [0; 6],
            channels,
        }
    }

    /// Changes some parts.
    fn next(&mut self) -> String {
        for _ in 0..2 {
            self.forms[self.random.usize(..6)] = self.random.usize(..60);
        }
        drop(self.peer.connections());
        self.text()
    }

    fn text(&self) -> String {
        let [source, channel, sink, group, listener, third] = self.forms;
        let (port, channel) = (
            self.peer.port(),
            self.channels[channel % self.channels.len()],
        );
        let processor = ["failover", "load_balance"][group % 2];
        let buckets = bucketing_sinks(port, third);
        format!(
            "{TAILDIR}a1.sources = r1 r2
            a1.channels = c1 c2 c3
            a1.sinks = k1 k2 k3 k4
            a1.sources.r1.channels = c1 c2 c3
            a1.sources.r1.interceptors = i
            a1.sources.r1.interceptors.i.type = static
            a1.sources.r1.interceptors.i.value = {source}
            a1.sources.r2.type = http
            a1.sources.r2.bind = 127.0.0.1
            a1.sources.r2.port = 0
            a1.sources.r2.channels = c1
            a1.sources.r2.maxConnections = 1{listener}
            {channel}
            a1.channels.c2.type = file
            a1.channels.c2.capacity = 100000000
            a1.channels.c3.type = file
            a1.channels.c3.keep-alive = 1{}
            a1.sinks.k1.sink.rollSize = 2{sink}000
            a1.sinks.k2.type = avro
            a1.sinks.k2.channel = c2
            a1.sinks.k2.hostname = 127.0.0.1
            a1.sinks.k2.port = {port}
            a1.sinks.k3.type = http
            a1.sinks.k3.channel = c2
            a1.sinks.k3.endpoint = http://127.0.0.1:{port}/
            a1.sinks.k3.requestTimeout = 100
            a1.sinkgroups = g
            a1.sinkgroups.g.sinks = k3 k2
            a1.sinkgroups.g.processor.type = {processor}
            a1.sinks.k4.channel = c3
            {buckets}",
            third / 20
        )
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_micros(self.random.u64(..30_000)));
    }
}

/// The sink of `c3`, which has a file for each second and closes it when idle, and one more for
/// `c2`, whose NameNode never answers.
fn bucketing_sinks(silent_port: u16, form: usize) -> String {
    if !cfg!(feature = "hdfs") {
        return "a1.sinks.k4.type = file_roll\na1.sinks.k4.sink.directory = home/out".into();
    }
    format!(
        "a1.sinks = k1 k2 k3 k4 k5
        a1.sinks.k4.type = hdfs
        a1.sinks.k4.hdfs.path = file://${{env:HOME}}/out
        a1.sinks.k4.hdfs.filePrefix = %M%S
        a1.sinks.k4.hdfs.useLocalTimeStamp = true
        a1.sinks.k4.hdfs.fileType = DataStream
        a1.sinks.k4.hdfs.idleTimeout = 1
        a1.sinks.k4.hdfs.rollSize = 0
        a1.sinks.k4.hdfs.rollCount = 3{form:02}
        a1.sinks.k5.type = hdfs
        a1.sinks.k5.channel = c2
        a1.sinks.k5.hdfs.path = hdfs://127.0.0.1:{silent_port}/{form}
        a1.sinks.k5.hdfs.callTimeout = 100"
    )
}

/// Sleeps until just before the file of the present second has been idle for long enough.
fn await_idle_close() {
    let into_second = UNIX_EPOCH.elapsed().unwrap().subsec_millis();
    std::thread::sleep(Duration::from_millis(1970 - u64::from(into_second)));
}

/// Every line must have reached the files once and in order, and still wait for the silent peers.
fn expect_no_loss(live: Live, traffic: Traffic) {
    let all = numbers(0..traffic.end());
    println!("{} lines were sent", all.lines().count());
    live.expect_output("out", &all);
    wait_for("the third channel", || {
        live.output("home/out").len() >= all.len()
    });
    let (_, sandbox) = live.stop();
    assert!(sandbox.output("out") == all);
    let third = sandbox.output("home/out");
    assert_eq!(third.len(), all.len());
    assert!(third.lines().collect::<BTreeSet<_>>() == all.lines().collect());
    assert!(!sandbox.list("home/out").concat().contains(".tmp"));
    let waiting = FileChannel::open(sandbox.path("state/channels/c2")).unwrap();
    assert_eq!(waiting.stats().events, all.lines().count() as u64);
}

/// Descriptors, threads, and MiB of memory.
fn resources(live: &Live) -> [usize; 3] {
    let process = PathBuf::from(format!("/proc/{}", live.agent.id()));
    let count = |dir| fs::read_dir(process.join(dir)).unwrap().count();
    let status = fs::read_to_string(process.join("status")).unwrap();
    let memory = status
        .split("RssAnon:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next();
    [
        count("fd"),
        count("task"),
        memory.unwrap().parse::<usize>().unwrap() >> 10,
    ]
}

#[test]
fn reloads_under_traffic_lose_and_leak_nothing() {
    let mut topology = Topology::new(&[
        "",
        "a1.channels.c1.capacity = 200",
        "a1.channels.c1.dataDirs = moved",
        "a1.channels.c1.type = memory",
        MEMORY,
    ]);
    let live = Live::start(&[&topology.text()]);
    let traffic = Traffic::start(live.path("in/a.log"));
    // What it holds depends on the forms, so they are the same whenever that is compared.
    let first_forms = topology.text();
    let [early, late] = [rounds(30) / 3, rounds(30) - rounds(30) / 3].map(|reloads| {
        for _ in 0..reloads {
            live.reload(&[&topology.next()], "reloaded: ");
            topology.pause();
        }
        live.reload(&[&first_forms], "reloaded: ");
        // The least of many samples leaves out what is only passing.
        let sample = |_| {
            topology.pause();
            resources(&live)
        };
        let samples: Vec<_> = (0..30).map(sample).collect();
        [0, 1, 2].map(|at| samples.iter().map(|it| it[at]).min().unwrap())
    });
    println!("descriptors, threads and MiB went from {early:?} to {late:?}");
    // Sinks have a few files, connections and threads that come and go, and `c2` caches its backlog.
    assert!(late[0] <= early[0] + 6 && late[1] <= early[1] + 3 && late[2] <= early[2] + 32);
    expect_no_loss(live, traffic);
}

#[test]
fn stops_raced_against_reloads_end_in_time_and_lose_nothing() {
    // A stop may come before the reload, so these are forms that a restart can change between.
    let mut topology = Topology::new(&["", "a1.channels.c1.capacity = 200"]);
    let sandbox = Sandbox::new(&["in"]);
    let traffic = Traffic::start(sandbox.path("in/a.log"));
    let (mut live, mut slowest) = (Live::start_in(sandbox, &[&topology.text()]), Duration::ZERO);
    for round in 0..rounds(10) {
        if round % 20 == 0 {
            await_idle_close();
        }
        topology.pause();
        live.save("agent.conf", &pipeline(&[&topology.next()]));
        live.agent.signal(Signal::HUP);
        topology.pause();
        let start = Instant::now();
        let (outcome, sandbox) = live.stop();
        slowest = slowest.max(start.elapsed());
        outcome.says("agent a1 stopped");
        live = Live::run(sandbox, "-f agent.conf --no-reload-conf");
    }
    println!("the slowest stop took {slowest:?}");
    expect_no_loss(live, traffic);
}
