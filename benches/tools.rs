//! The command-line tools on a large channel.

use std::fs::File;

use crate::report::{Row, Target::AtLeast};
use crate::support::{self, LINE_BYTES, Samples, lines_in, measure, penstock};

const LINES: usize = 3_000_000;
const RUNS: usize = 3;
const COMMANDS: [&str; 5] = ["put", "verify", "dump", "dump --format jsonl", "take"];

pub fn run() {
    let (scratch, lines) = (support::scratch(), support::scaled(LINES));
    let [input, output] = ["input.log", "output.log"].map(|name| scratch.path().join(name));
    support::write_lines(&input, lines);
    // The first round is not timed. It keeps the output, which the others send to /dev/null.
    let round = |is_timed: bool| {
        let dir = support::scratch();
        COMMANDS.map(|name| {
            let mut command = penstock(dir.path(), &format!("{name} data"));
            command.stdin(File::open(&input).unwrap());
            if is_timed {
                support::settle();
                return measure(&mut command);
            }
            let usage = measure(command.stdout(File::create(&output).unwrap()));
            if !matches!(name, "put" | "verify") {
                let mut written = lines_in(&output);
                let has = |line: String| {
                    written
                        .next()
                        .is_some_and(|written| written.contains(&line))
                };
                assert!(
                    lines_in(&input).all(has) && written.next().is_none(),
                    "{name} wrote something else"
                );
            }
            usage
        })
    };
    round(false);
    let rounds: Vec<_> = (0..support::runs(RUNS)).map(|_| round(true)).collect();
    for (index, name) in COMMANDS.into_iter().enumerate() {
        let runs: Vec<_> = rounds.iter().map(|round| round[index]).collect();
        let (amount, unit, least) = match name {
            "verify" => ((lines * LINE_BYTES) as f64 / 1e9, "GB/s", 1.0),
            _ => (lines as f64, "events/s", 2e6),
        };
        let rates = Samples::of(&runs, |run| amount / run.seconds);
        Row::new(format!("`penstock {name}`"), unit, &rates)
            .usage(&runs)
            .target(AtLeast(least))
            .record();
    }
}
