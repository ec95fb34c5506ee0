//! The command-line tools on a large channel.

use std::fs::File;

use crate::support::{self, LINE_BYTES, Samples, measure, penstock};

const LINES: usize = 3_000_000;
const RUNS: usize = 3;
const COMMANDS: [&str; 5] = [
    "put data",
    "verify data",
    "dump data",
    "dump data --format jsonl",
    "take data",
];

pub fn run() {
    let scratch = support::scratch();
    let input = scratch.path().join("input.log");
    support::write_lines(&input, LINES);
    let run_all = |_| {
        let dir = support::scratch();
        COMMANDS.map(|command| {
            support::settle();
            measure(penstock(dir.path(), command).stdin(File::open(&input).unwrap()))
        })
    };
    let runs: Vec<_> = (0..RUNS).map(run_all).collect();
    println!(
        "{LINES} lines of {LINE_BYTES} bytes, output to /dev/null; median and range of {RUNS} runs.\n"
    );
    support::table("Command | Million events a second | GB a second | Peak MiB");
    for (index, command) in COMMANDS.iter().enumerate() {
        let rate: Samples = runs
            .iter()
            .map(|run| LINES as f64 / 1e6 / run[index].seconds)
            .collect();
        let peak_mib = runs
            .iter()
            .map(|run| run[index].peak_mib)
            .collect::<Samples>()
            .max();
        let gigabytes = rate.median() * LINE_BYTES as f64 / 1e3;
        println!("| `penstock {command}` | {rate:.1} | {gigabytes:.1} | {peak_mib:.0} |");
    }
}
