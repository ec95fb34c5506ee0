//! The file channel as a library, beside other logs and the device, on events of 256 bytes.
//!
//! Unless a row says that the backlog grows, each log is filled and emptied in turn, so that all
//! write over blocks that they have written before. Processor time is for each second of work.

use std::path::Path;

use crate::contenders::{self, Figures};
use crate::flume::java;
use crate::report::{Row, Target::AtLeast};
use crate::support::{self, Samples};

const RUNS: usize = 3;
const SECONDS: f64 = 0.5;
/// Long enough for many segments and checkpoints.
const LATENCY_SECONDS: f64 = 3.0;

/// The logs take turns, so that a slow spell of the machine does not fall on one.
fn measure<const N: usize>(
    logs: [&str; N],
    work: &str,
    runs: usize,
    preload: Option<&Path>,
) -> [Figures; N] {
    let mut figures = logs.map(|_| Figures::default());
    for _ in 0..support::runs(runs) {
        for (log, figures) in logs.iter().zip(&mut figures) {
            let dir = support::scratch();
            let mut command = contenders::command(log, dir.path(), work);
            support::settle();
            figures.add(command.envs(preload.map(|path| ("LD_PRELOAD", path))));
        }
    }
    figures
}

fn row(work: impl Into<String>, figures: &Figures, part: &str) -> Row {
    Row::new(work, "events/s", &figures.get(part)).usage(&figures.usage(part))
}

/// Gives each peer a row of its own, and returns the fastest.
fn best<'a>(work: &str, peers: &[(&'a str, &Figures, &str)]) -> (&'a str, Samples) {
    for (peer, figures, part) in peers {
        row(format!("{peer}: {work}"), figures, part).record();
    }
    let rates = peers
        .iter()
        .map(|(peer, figures, part)| (*peer, figures.get(part)));
    rates
        .max_by(|a, b| a.1.median().total_cmp(&b.1.median()))
        .unwrap()
}

pub fn run() {
    let (mut flume, dir) = (Figures::default(), support::scratch());
    let amounts = [SECONDS.to_string(), support::runs(RUNS).to_string()];
    flume.add(java(1024).arg("ChannelWork").arg(dir.path()).args(amounts));
    drop(dir);
    for batch in [1, 100, 1000] {
        one_thread(batch, &flume);
    }

    let logs = ["Penstock", "raft-engine", "okaywal"];
    let [ours, raft, okay] = measure(logs, &format!("cycle 1 16 {SECONDS}"), RUNS, None);
    let work = "16 blocking producers, batch 1";
    row(work, &ours, "put")
        .against("raft-engine", &raft.get("put"), AtLeast(2.0))
        .record();
    best(
        work,
        &[
            ("raft-engine", &raft, "put"),
            ("okaywal", &okay, "put"),
            ("Flume", &flume, "put-16x1"),
        ],
    );

    let [ours] = measure(
        ["pipelined"],
        &format!("together 100 1 {SECONDS}"),
        RUNS,
        None,
    );
    let work = "A producer and a taker, batch 100";
    let (peer, theirs) = best(work, &[("Flume", &flume, "together")]);
    row(format!("{work}, pipelined"), &ours, "put")
        .against(peer, &theirs, AtLeast(50.0))
        .record();
}

fn one_thread(batch: usize, flume: &Figures) {
    let logs = ["Penstock", "pipelined", "device", "raft-engine", "okaywal"];
    let [ours, pipelined, device, raft, okay] =
        measure(logs, &format!("cycle {batch} 1 {SECONDS}"), RUNS, None);
    let [growing] = measure(
        ["Penstock"],
        &format!("grow {batch} 1 {SECONDS}"),
        RUNS,
        None,
    );
    let device = device.get("put");
    let blocking = |work: &str, figures, part, (peer, theirs): &(&str, Samples)| {
        row(work, figures, part)
            .against(peer, theirs, AtLeast(1.0))
            .against("the device", &device, AtLeast(0.9))
            .record();
    };

    let work = format!("One blocking producer, batch {batch}");
    let in_flume = format!("put-1x{batch}");
    let putter = best(
        &work,
        &[
            ("raft-engine", &raft, "put"),
            ("okaywal", &okay, "put"),
            ("Flume", flume, &in_flume),
        ],
    );
    blocking(&work, &ours, "put", &putter);
    blocking(
        &format!("{work}, a growing backlog"),
        &growing,
        "put",
        &putter,
    );

    let work = format!("One blocking taker, batch {batch}");
    let in_flume = format!("take-1x{batch}");
    let taker = best(
        &work,
        &[("raft-engine", &raft, "take"), ("Flume", flume, &in_flume)],
    );
    blocking(&work, &ours, "take", &taker);

    let target = match batch {
        1 => Some(AtLeast(20.0)),
        100 => Some(AtLeast(4.0)),
        _ => None,
    };
    row(
        format!("One pipelined producer, batch {batch}"),
        &pipelined,
        "put",
    )
    .against(&format!("{}, blocking", putter.0), &putter.1, target)
    .record();
}

/// One blocking producer's commits, with the changes of segment and the checkpoints among them.
pub fn latency() {
    let logs = ["Penstock", "device", "raft-engine", "okaywal"];
    for batch in [1, 100, 1000] {
        let work = format!("cycle {batch} 1 {}", LATENCY_SECONDS * support::scale());
        let [ours, peers @ ..] = measure(logs, &work, 1, None);
        for share in ["p50", "p99", "p99.9"] {
            let row = Row::new(
                format!("A commit of {batch}, {share}"),
                "ms",
                &ours.get(share),
            );
            let against = |row: Row, (peer, figures): (&&str, &Figures)| {
                row.against(peer, &figures.get(share), None)
            };
            logs[1..].iter().zip(&peers).fold(row, against).record();
        }
    }
}

pub fn slow_disk() {
    let dir = support::scratch();
    let library = support::slow_sync_library(dir.path());
    let logs = ["Penstock", "pipelined", "raft-engine", "okaywal"];
    for (batch, threads, who) in [(100, 1, "one producer"), (1, 16, "16 producers")] {
        let work = format!("cycle {batch} {threads} {SECONDS}");
        let [ours, pipelined, raft, okay] = measure(logs, &work, RUNS, Some(&library));
        for (how, figures) in [("blocking", ours), ("pipelined", pipelined)] {
            row(
                format!("Syncs of 5 ms, {who}, batch {batch}, {how}"),
                &figures,
                "put",
            )
            .against("raft-engine, blocking", &raft.get("put"), None)
            .against("okaywal, blocking", &okay.get("put"), None)
            .record();
        }
    }
}
