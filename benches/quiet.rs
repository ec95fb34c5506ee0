//! An agent that tails a log to which little happens.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::job::{self, TAILDIR};
use crate::report::{Row, Target::AtMost};
use crate::support::{self, Running, Samples, Usage, files_in, fingerprint};

const RUNS: usize = 3;
const APPENDS: usize = 50;
const PAUSE: Duration = Duration::from_millis(20);
const IDLE_TIME: Duration = Duration::from_secs(4);

struct Tailing {
    agent: Running,
    log: File,
    dir: tempfile::TempDir,
}

impl Tailing {
    /// Returns once the log's first line is in the output.
    fn launch() -> Self {
        let dir = support::scratch();
        let path = dir.path();
        for name in ["in", "out"] {
            fs::create_dir(path.join(name)).unwrap();
        }
        let sink = "type = file_roll \n sink.directory = out".to_owned();
        fs::write(
            path.join("agent.conf"),
            job::config(TAILDIR, "file", &[sink]),
        )
        .unwrap();
        let mut log = File::create(path.join("in/app.log")).unwrap();
        log.write_all(b"the first line\n").unwrap();
        support::settle();
        let agent = Running::start(&mut support::penstock(path, "agent -f agent.conf"));
        let tailing = Self { agent, log, dir };
        tailing.await_output();
        tailing
    }

    fn await_output(&self) {
        let (start, wanted) = (Instant::now(), self.log.metadata().unwrap().len());
        while support::bytes_in(&files_in(&self.dir.path().join("out"))) < wanted {
            assert!(
                start.elapsed() < Duration::from_secs(60),
                "the agent is stuck"
            );
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    fn append_millis(&mut self, number: usize) -> f64 {
        std::thread::sleep(PAUSE);
        let (line, start) = (format!("line {number:<194}\n"), Instant::now());
        self.log.write_all(line.as_bytes()).unwrap();
        self.await_output();
        start.elapsed().as_secs_f64() * 1e3
    }

    /// The time that its threads have run, which is far finer than the process's count of ticks.
    fn run_seconds(&self) -> f64 {
        let threads = files_in(Path::new(&format!("/proc/{}/task", self.agent.child.id())));
        let nanos = threads.iter().map(|thread| {
            let stat = fs::read_to_string(thread.join("schedstat")).unwrap();
            stat.split(' ').next().unwrap().parse::<f64>().unwrap()
        });
        nanos.sum::<f64>() / 1e9
    }
}

/// One agent's figures.
struct Run {
    launch_seconds: f64,
    append_millis: Vec<f64>,
    idle_percent: f64,
    usage: Usage,
}

fn run_once() -> Run {
    let mut tailing = Tailing::launch();
    let launch_seconds = tailing.agent.launched.elapsed().as_secs_f64();
    let append_millis = (0..APPENDS).map(|n| tailing.append_millis(n)).collect();
    let before = tailing.run_seconds();
    std::thread::sleep(IDLE_TIME);
    let idle_percent = 100.0 * (tailing.run_seconds() - before) / IDLE_TIME.as_secs_f64();
    let [output, input] =
        ["out", "in"].map(|name| fingerprint(&files_in(&tailing.dir.path().join(name))));
    assert_eq!(output, input);
    Run {
        launch_seconds,
        append_millis,
        idle_percent,
        usage: tailing.agent.usage(),
    }
}

pub fn run() {
    // A program that was just written is cached in large pieces, which count whole as its memory.
    support::settle();
    support::forget(&File::open(env!("CARGO_BIN_EXE_penstock")).unwrap());
    let runs: Vec<_> = (0..support::runs(RUNS)).map(|_| run_once()).collect();
    let usages: Vec<_> = runs.iter().map(|run| run.usage).collect();
    let row = |work: &str, unit, figures: Samples, most| {
        Row::new(format!("A quiet tailing agent: {work}"), unit, &figures).target(AtMost(most))
    };
    let launches = Samples::of(&runs, |run| run.launch_seconds);
    row("launch to first event", "s", launches, 0.1).record();
    let delays = runs.iter().flat_map(|run| run.append_millis.clone());
    row("append to output", "ms", delays.collect(), 10.0)
        .usage(&usages)
        .within_mib(20.0)
        .record();
    let idle = Samples::of(&runs, |run| run.idle_percent);
    row("idle", "% of a core", idle, 0.5).record();
}
