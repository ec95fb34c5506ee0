//! An agent whose configuration changes, and peers for it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::{Deref, Range};
use std::time::Duration;

use rustix::process::Signal;

use crate::config::PIPELINE;
use crate::support::{Outcome, Process, Sandbox, wait_for};

/// A directory that cannot be made keeps the sink from delivering.
pub const SINK_DOWN: &str = "a1.sinks.k1.sink.directory = agent.conf/out\n";
pub const MEMORY: &str = "a1.channels.c1.type = memory\na1.channels.c1.capacity = 1000\n";
pub const NETCAT: &str =
    "a1.sources.r1.type = netcat\na1.sources.r1.bind = 127.0.0.1\na1.sources.r1.port = 0\n";
pub const TAILDIR: &str = "a1.sources.r1.type = taildir\na1.sources.r1.filegroups = g\n\
    a1.sources.r1.filegroups.g = in/a.log\na1.sources.r1.positionFile = positions.json\n";

pub fn numbers(range: Range<usize>) -> String {
    range.map(|n| format!("{n}\n")).collect()
}

/// [`PIPELINE`] with `more` overriding its keys. A last line shows that the file is whole.
pub fn pipeline(more: &[&str]) -> String {
    let lines = more.iter().flat_map(|text| text.lines());
    let mut kept = Vec::<&str>::new();
    for line in PIPELINE.lines().chain(lines).map(str::trim) {
        kept.retain(|earlier| earlier.split('=').next() != line.split('=').next());
        kept.push(line);
    }
    kept.join("\n") + "\n# The end.\n"
}

/// A running agent in its sandbox.
pub struct Live {
    pub agent: Process,
    pub sandbox: Sandbox,
    pub options: &'static str,
}

impl Deref for Live {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Live {
    /// One that reloads only at SIGHUP.
    pub fn start(more: &[&str]) -> Self {
        Self::start_in(Sandbox::new(&["in"]), more)
    }

    pub fn start_in(sandbox: Sandbox, more: &[&str]) -> Self {
        sandbox.write("agent.conf", pipeline(more));
        Self::run(sandbox, "-f agent.conf --no-reload-conf")
    }

    pub fn run(sandbox: Sandbox, options: &'static str) -> Self {
        let agent = sandbox.start(&format!("agent --state-dir state {options}"));
        agent.wait_for_log("agent a1 started");
        Self {
            agent,
            sandbox,
            options,
        }
    }

    /// Runs another command of `penstock` for this agent.
    #[track_caller]
    pub fn tool(&self, args: &str) -> Outcome {
        (self.sandbox).run(&format!("{args} -f agent.conf --state-dir state"))
    }

    /// What it has said at the end of each reload.
    pub fn verdicts(&self) -> Vec<String> {
        let log = self.agent.log();
        let verdicts = log.lines().filter(|line| line.contains(" reloaded"));
        verdicts.map(String::from).collect()
    }

    /// Waits for the reload that `cause` brings about, whose verdict must contain `expected`.
    #[track_caller]
    pub fn after(&self, cause: impl FnOnce(), expected: &str) {
        let earlier = self.verdicts().len();
        cause();
        let mut verdict = None;
        crate::support::eventually(|| {
            verdict = self.verdicts().into_iter().nth(earlier);
            verdict.is_some()
        });
        let is_expected = verdict.is_some_and(|verdict| verdict.contains(expected));
        assert!(
            is_expected,
            "no verdict with {expected:?}:\n{}",
            self.last_of_log()
        );
    }

    #[track_caller]
    pub fn hang_up(&self, expected: &str) {
        self.after(|| self.agent.signal(Signal::HUP), expected);
    }

    #[track_caller]
    pub fn reload(&self, more: &[&str], expected: &str) {
        self.save("agent.conf", &pipeline(more));
        self.hang_up(expected);
    }

    /// Replaces a file as a careful editor does.
    pub fn save(&self, name: &str, text: &str) {
        self.write("saving", text);
        fs::rename(self.path("saving"), self.path(name)).unwrap();
    }

    pub fn append(&self, name: &str, text: &str) {
        let file = File::options()
            .append(true)
            .create(true)
            .open(self.path(name));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Where the source `r1` listens now.
    pub fn address(&self) -> String {
        let log = self.agent.log();
        let (_, rest) = log.rsplit_once("source r1: listening on ").unwrap();
        rest.lines().next().unwrap().into()
    }

    /// Sends numbers to the netcat source, and waits until each is acknowledged.
    pub fn send(&self, range: Range<usize>) {
        // After a refused reload the source listens again a moment later, on another port.
        let mut client = None;
        wait_for("the source to listen", || {
            client = TcpStream::connect(self.address()).ok();
            client.is_some()
        });
        let mut client = client.unwrap();
        client
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        client.write_all(numbers(range.clone()).as_bytes()).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        let mut answers = String::new();
        client.read_to_string(&mut answers).unwrap();
        assert_eq!(answers, "OK\n".repeat(range.len()));
    }

    /// Waits until `dir` holds as much as `expected`, which it must then equal.
    #[track_caller]
    pub fn expect_output(&self, dir: &str, expected: &str) {
        crate::support::eventually(|| self.output(dir).len() >= expected.len());
        let output = self.output(dir);
        let difference = output.lines().zip(expected.lines()).find(|(a, b)| a != b);
        let counts = (output.lines().count(), expected.lines().count());
        assert!(
            output == expected,
            "{counts:?} lines, differing at {difference:?}:\n{}",
            self.last_of_log()
        );
    }

    /// The files of the events that were saved from memory.
    pub fn saved_files(&self) -> Vec<String> {
        let dirs = self.list("state/agents/a1").into_iter();
        let dirs = dirs.filter(|it| it.starts_with("backlog-"));
        (dirs.flat_map(|it| self.list(&format!("state/agents/a1/{it}")))).collect()
    }

    pub fn wait_for_file(&self, name: &str) {
        wait_for(name, || self.path(name).exists());
    }

    /// Stops it with `signal`, and starts it again.
    pub fn restart(self, signal: Signal) -> Self {
        let outcome = self.agent.stop(signal);
        if signal != Signal::KILL {
            outcome.exited(0);
        }
        Self::run(self.sandbox, self.options)
    }

    pub fn stop(self) -> (Outcome, Sandbox) {
        let outcome = self.agent.stop(Signal::TERM).exited(0);
        (outcome.never_says("internal error"), self.sandbox)
    }

    fn last_of_log(&self) -> String {
        let log = self.agent.log();
        log[log.ceil_char_boundary(log.len().saturating_sub(20_000))..].into()
    }
}

/// A port that takes connections, and never reads from them or answers.
pub struct SilentPeer(TcpListener);

impl SilentPeer {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// The connections made since the last call.
    pub fn connections(&self) -> Vec<TcpStream> {
        self.0.incoming().map_while(Result::ok).collect()
    }
}
