//! The file channel as a library, beside other logs and the device, on events of 256 bytes.
//! `docs/performance.md` describes the work and each peer's settings.

use std::path::Path;

use crate::contenders::{self, Figures};
use crate::flume::java;
use crate::recovery::{evict, read_rate};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Row, Target};
use crate::support::{self, Samples};

const RUNS: usize = 3;
const SECONDS: f64 = 0.5;
const EVENT_BYTES: f64 = 256.0;

/// One timed part of a log's runs.
#[derive(Clone, Copy)]
struct Part<'a> {
    log: &'a str,
    figures: &'a Figures,
    name: &'a str,
}

fn part<'a>(log: &'a str, figures: &'a Figures, name: &'a str) -> Part<'a> {
    Part { log, figures, name }
}

impl Part<'_> {
    fn samples(&self) -> Samples {
        self.figures.get(self.name)
    }

    /// Adds it to `row` as a peer.
    fn beside(&self, row: Row, target: impl Into<Option<Target>>) -> Row {
        row.against(self.log, &self.samples(), target)
            .peer_usage(&self.figures.usage(self.name))
    }
}

fn rate(work: impl Into<String>, ours: &Figures, name: &str) -> Row {
    Row::new(work, "events/s", &ours.get(name)).usage(&ours.usage(name))
}

fn beside_all(row: Row, peers: &[Part], target: Option<Target>) -> Row {
    peers.iter().fold(row, |row, peer| peer.beside(row, target))
}

/// The logs take turns, so that a slow spell of the machine does not fall on one.
fn measure<const N: usize>(logs: [&str; N], work: &str, preload: Option<&Path>) -> [Figures; N] {
    let mut figures = logs.map(|_| Figures::default());
    for _ in 0..support::runs(RUNS) {
        for (log, figures) in logs.iter().zip(&mut figures) {
            let dir = support::scratch();
            let mut command = contenders::command(log, dir.path(), &format!("{work} {SECONDS}"));
            support::settle();
            figures.add(command.envs(preload.map(|path| ("LD_PRELOAD", path))));
        }
    }
    figures
}

pub fn run() {
    let (mut flume, dir) = (Figures::default(), support::scratch());
    let amounts = [SECONDS.to_string(), support::runs(RUNS).to_string()];
    flume.add(java(1024).arg("ChannelWork").arg(dir.path()).args(amounts));
    drop(dir);
    one_thread(1, &flume, Some(AtLeast(20.0)));
    one_thread(100, &flume, Some(AtLeast(4.0)));
    one_thread(1000, &flume, None);

    let [ours, raft, okay] = measure(["Penstock", "raft-engine", "okaywal"], "cycle 1 16", None);
    let row = rate("16 blocking producers, batch 1", &ours, "put");
    let row = part("raft-engine", &raft, "put").beside(row, AtLeast(2.0));
    let others = [
        part("okaywal", &okay, "put"),
        part("Flume", &flume, "put-16x1"),
    ];
    beside_all(row, &others, None).record();

    let [ours] = measure(["pipelined"], "together 100 1", None);
    let row = rate("A producer and a taker, batch 100, pipelined", &ours, "put");
    (part("Flume", &flume, "together").beside(row, AtLeast(50.0))).record();
}

fn one_thread(batch: usize, flume: &Figures, when_pipelined: Option<Target>) {
    let logs = ["Penstock", "pipelined", "device", "raft-engine", "okaywal"];
    let [ours, pipelined, device, raft, okay] = measure(logs, &format!("cycle {batch} 1"), None);
    let [growing] = measure(["Penstock"], &format!("grow {batch} 1"), None);
    let [put, take] = ["put", "take"].map(|name| format!("{name}-1x{batch}"));
    let device = part("the device", &device, "put");
    let producers = [
        part("raft-engine", &raft, "put"),
        part("okaywal", &okay, "put"),
        part("Flume", flume, &put),
    ];
    let takers = [
        part("raft-engine", &raft, "take"),
        part("Flume", flume, &take),
    ];
    for (who, name, peers) in [
        ("producer", "put", &producers[..]),
        ("taker", "take", &takers),
    ] {
        let row = rate(format!("One blocking {who}, batch {batch}"), &ours, name);
        let row = beside_all(row, peers, Some(AtLeast(1.0)));
        device.beside(row, AtLeast(0.9)).record();
    }

    let by_rate = |a: &&Part, b: &&Part| a.samples().median().total_cmp(&b.samples().median());
    let best = producers.iter().max_by(by_rate).unwrap();
    let work = format!("One pipelined producer, batch {batch}, beside the best blocking peer");
    (best.beside(rate(work, &pipelined, "put"), when_pipelined)).record();

    let work = format!("One blocking producer, batch {batch}, into a growing backlog");
    device.beside(rate(work, &growing, "put"), None).record();

    for share in ["p50", "p99", "p99.9", "slowest"] {
        let work = format!("A blocking commit of {batch}, {share}");
        let row = Row::new(work, "ms", &ours.get(share));
        let row = row.against("itself, in a growing backlog", &growing.get(share), None);
        let against = |row: Row, peer: &Part| row.against(peer.log, &peer.figures.get(share), None);
        let peers = [device, producers[0], producers[1]];
        peers.iter().fold(row, against).record();
    }
}

/// The async interface, on tokio.
pub fn tasks() {
    let dir = support::scratch();
    let library = support::slow_sync_library(dir.path());
    for (disk, preload) in [("", None), (", syncs of 5 ms", Some(&*library))] {
        let [ours, sqlite] = measure(["Penstock", "SQLite"], "tasks 1 64", preload);
        let work = format!("64 tokio tasks that each await a durable put{disk}");
        let target = preload.is_none().then_some(AtLeast(50.0));
        (part("SQLite", &sqlite, "put").beside(rate(work, &ours, "put"), target)).record();
    }

    let [[full], [idle]] = ["delay 1 64", "delay 1 0"].map(|it| measure(["Penstock"], it, None));
    for (share, target) in [("p99", Some(AtMost(2.0))), ("slowest", None)] {
        let work = format!("How late a task wakes while 64 wait on a full channel, {share}");
        Row::new(work, "ms", &full.get(share))
            .against("an idle runtime", &idle.get(share), target)
            .record();
    }
}

pub fn slow_disk() {
    let dir = support::scratch();
    let library = support::slow_sync_library(dir.path());
    let logs = ["Penstock", "pipelined", "raft-engine", "okaywal"];
    for (batch, threads, who) in [(100, 1, "one producer"), (1, 16, "16 producers")] {
        let work = format!("cycle {batch} {threads}");
        let [ours, pipelined, raft, okay] = measure(logs, &work, Some(&library));
        let peers = [
            part("raft-engine, blocking", &raft, "put"),
            part("okaywal, blocking", &okay, "put"),
        ];
        for figures in [&ours, &raft, &okay] {
            let millis = figures.get("p50").min();
            assert!(millis >= 5.0, "a log's syncs were not slowed");
        }
        for (how, figures) in [("blocking", &ours), ("pipelined", &pipelined)] {
            let work = format!("Syncs of 5 ms, {who}, batch {batch}, {how}");
            beside_all(rate(work, figures, "put"), &peers, None).record();
        }
    }
}

/// A cold backlog, left by a process that did not close its log.
pub fn backlog() {
    let events = support::scaled(5_000) * 1000;
    let [mut ours, mut raft, mut drains] = [(); 3].map(|()| Figures::default());
    let mut reads = Vec::new();
    // Filled afresh each time, since a second opening would have less to recover.
    let reopen = |log, figures: &mut Figures| {
        let dir = support::scratch();
        let mut fill = contenders::command(log, dir.path(), &format!("fill 1000 1 {events}"));
        Figures::default().add(&mut fill);
        evict(dir.path());
        figures.add(&mut contenders::command(log, dir.path(), "reopen 1 1 1"));
        dir
    };
    for _ in 0..support::runs(RUNS) {
        reopen("raft-engine", &mut raft);
        let dir = reopen("Penstock", &mut ours);
        reads.push(read_rate(dir.path()) / EVENT_BYTES);
        let work = format!("drain 1000 1 {events}");
        drains.add(&mut contenders::command("pipelined", dir.path(), &work));
    }

    let work = format!("to reopen and read the first of {events} cold events");
    let row = Row::new(format!("Time {work}"), "s", &ours.get("open")).usage(&ours.usage("open"));
    (part("raft-engine", &raft, "open").beside(row, AtMost(0.05))).record();
    Row::new(format!("Memory {work}"), "MiB", &ours.get("peak"))
        .against("raft-engine", &raft.get("peak"), AtMost(0.1))
        .record();
    let work = format!("One pipelined taker drains {events} cold events, batch 1000");
    rate(work, &drains, "take")
        .against(
            "reading the files",
            &Samples::from_iter(reads),
            AtLeast(0.8),
        )
        .record();
}
