//! A thousand channels that hold nothing, as a program with one for each tenant has.

use crate::footprint::{Footprint, open_many};
use crate::report::{Row, Target::AtMost};
use crate::support::{self, Samples};

const RUNS: usize = 3;
const MIB: f64 = (1 << 20) as f64;

pub fn run() {
    let count = support::scaled(1000) as u64;
    let run = |_| {
        let dir = support::scratch();
        support::settle();
        open_many(dir.path(), count).1
    };
    let runs: Vec<_> = (0..support::runs(RUNS)).map(run).collect();
    let row = |what: &str, unit, runs: &[Footprint], figure: fn(&Footprint) -> f64| {
        let work = format!("{count} empty file channels: {what}");
        Row::new(work, unit, &Samples::of(runs, figure))
    };
    let time = row("creating them in turn", "s", &runs, |it| {
        it.time.as_secs_f64()
    });
    time.target(AtMost(5.0)).record();
    let threads = row("threads, with the caller", "threads", &runs, |it| {
        (it.threads + 1) as f64
    });
    threads.target(AtMost(4.0)).record();
    let disk = row("disk", "MiB", &runs, |it| it.disk_bytes as f64 / MIB);
    disk.target(AtMost(32.0)).record();
    row("descriptors", "files", &runs, |it| it.descriptors as f64).record();
    // Later runs would reuse the memory of the first.
    let memory = row("memory", "MiB", &runs[..1], |it| {
        it.memory_bytes as f64 / MIB
    });
    memory.record();
}
