//! Runs an agent that is killed, stopped and paused, while a real rotator works on a busy log.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::process::Signal;

use crate::source_rig::pipeline;
use crate::support::{Sandbox, eventually, wait_for};

/// The log alone, and with every file that it is rotated to.
pub const PATTERNS: [&str; 2] = ["in/app.log", "in/*, in/*/*"];

const SIGNALS: [Signal; 3] = [Signal::KILL, Signal::TERM, Signal::STOP];
const ROUNDS: usize = 6;
const ROUND_LINES: usize = 1500;
pub const LINES: usize = ROUNDS * ROUND_LINES;

/// Lines of this length never span a page, so they are copied whole or not at all.
fn line(number: usize) -> String {
    format!("{number:031}\n")
}

pub fn numbers(text: &str) -> Vec<usize> {
    let number = |line: &str| line.parse().unwrap_or_else(|_| panic!("torn: {line:?}"));
    text.lines().map(number).collect()
}

pub struct Trial {
    pub sandbox: Sandbox,
    name: String,
    pub written: AtomicUsize,
}

impl Trial {
    pub fn new(pattern: &str, rotator: &str) -> Self {
        let sandbox = Sandbox::new(&["in", "out"]);
        let keys = format!("type = taildir\npaths = {pattern}\nrotatedDirs = elsewhere");
        sandbox.write("agent.conf", pipeline(&keys));
        Self {
            sandbox,
            name: format!("{pattern}, rotated by {rotator}"),
            written: AtomicUsize::new(0),
        }
    }

    /// Writes [`LINES`] numbered lines to `log`, and closes it. Gives what the agents logged.
    pub fn disturb_while_writing(&self, mut log: impl Write + Send) -> String {
        let start = || self.sandbox.start("agent -f agent.conf");
        let (mut agent, mut said) = (start(), String::new());
        // What is rotated before an agent's first start is not its to read.
        log.write_all(line(0).as_bytes()).unwrap();
        wait_for("the first line", || !self.sandbox.output("out").is_empty());
        let mut rng = fastrand::Rng::with_seed(crc32fast::hash(self.name.as_bytes()).into());
        self.written.store(1, SeqCst);
        for round in 0..ROUNDS {
            let (first, end) = (round * ROUND_LINES, (round + 1) * ROUND_LINES);
            let reach = |goal| wait_for("the writer", || self.written.load(SeqCst) >= goal);
            agent = std::thread::scope(|scope| {
                scope.spawn(|| {
                    for number in self.written.load(SeqCst)..end {
                        log.write_all(line(number).as_bytes()).unwrap();
                        self.written.store(number + 1, SeqCst);
                        std::thread::sleep(Duration::from_micros(300));
                    }
                });
                reach(first + rng.usize(..ROUND_LINES / 2));
                let signal = SIGNALS[round % SIGNALS.len()];
                agent.signal(signal);
                reach(end - rng.usize(..ROUND_LINES / 3));
                if signal == Signal::STOP {
                    agent.signal(Signal::CONT);
                    return agent;
                }
                let outcome = agent.wait();
                said += &match signal == Signal::TERM {
                    true => outcome.exited(0).stderr,
                    false => outcome.stderr,
                };
                let agent = start();
                agent.wait_for_log("agent a started");
                agent
            });
        }
        drop(log);
        eventually(|| self.sandbox.output("out").contains(&line(LINES - 1)));
        said + &agent.stop(Signal::TERM).exited(0).stderr
    }

    /// Every line of `kept` must have arrived, none twice, and all in order.
    pub fn check(&self, said: &str, kept: impl IntoIterator<Item = usize>) {
        let last_run = self.sandbox.run("agent -f agent.conf --until-idle");
        let said = said.to_owned() + &last_run.exited(0).stderr;
        let sent = numbers(&self.sandbox.output("out"));
        let mut distinct = sent.clone();
        distinct.sort();
        distinct.dedup();
        let is_lost = |number: &usize| distinct.binary_search(number).is_err();
        let lost = kept.into_iter().filter(is_lost).count();
        let repeated = sent.len() - distinct.len();
        let out_of_order = sent.windows(2).filter(|pair| pair[0] > pair[1]).count();
        assert_eq!(
            (lost, repeated, out_of_order),
            (0, 0, 0),
            "lost, repeated and out of order: {}\n{said}",
            self.name
        );
        // The agent may have seen lines that copytruncate then destroyed, and rightly reports those.
        let is_true_loss = |line: &str| sent.len() < LINES && line.contains("was overwritten");
        let is_warning = |line: &str| line.contains("WARN") && !is_true_loss(line);
        assert!(!said.lines().any(is_warning), "{}\n{said}", self.name);
        assert!(self.files().len() > 2, "too few rotations: {}", self.name);
    }

    /// The log and its rotated files.
    pub fn files(&self) -> Vec<String> {
        let (mut files, mut unlisted) = (Vec::new(), vec!["in".to_owned(), "elsewhere".into()]);
        while let Some(path) = unlisted.pop() {
            let names = self.sandbox.list(&path).into_iter();
            unlisted.extend(names.map(|name| format!("{path}/{name}")));
            files.extend(self.sandbox.path(&path).is_file().then_some(path));
        }
        files
    }
}
