//! The reference pipeline, fed numbered lines: CZ to c1, US to c2 and c3, the rest to c4.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use super::{Process, Sandbox, eventually};

const SOURCE: &str = r"
a1.sources = r1
a1.channels = c1 c2 c3 c4
a1.sinks = k1 k2 k3 k4
a1.sources.r1.type = spooldir
a1.sources.r1.spoolDir = disk/in
a1.sources.r1.channels = c1 c2 c3 c4
a1.sources.r1.interceptors = time state
a1.sources.r1.interceptors.time.type = timestamp
a1.sources.r1.interceptors.state.type = regex_extractor
a1.sources.r1.interceptors.state.regex = state=(\\w+)
a1.sources.r1.interceptors.state.serializers = s1
a1.sources.r1.interceptors.state.serializers.s1.name = state
a1.sources.r1.selector.type = multiplexing
a1.sources.r1.selector.header = state
a1.sources.r1.selector.mapping.CZ = c1
a1.sources.r1.selector.mapping.US = c2 c3
a1.sources.r1.selector.default = c4
";

/// Its input, channels and output are all under `disk` in the sandbox.
pub struct FourWay<'a> {
    sandbox: &'a Sandbox,
    rng: fastrand::Rng,
    lines: usize,
    expected: [String; 4],
    /// Whether the sinks are four readers of one channel, which gets every line.
    has_readers: bool,
}

impl<'a> FourWay<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self::with(sandbox, false)
    }

    /// The same sinks as the readers of one channel, which keeps some history.
    pub fn with_readers(sandbox: &'a Sandbox) -> Self {
        Self::with(sandbox, true)
    }

    fn with(sandbox: &'a Sandbox, has_readers: bool) -> Self {
        let mut config = SOURCE.to_owned();
        if has_readers {
            config = config.replace("c1 c2 c3 c4", "c1");
            config.truncate(config.find("a1.sources.r1.selector").unwrap());
            config += "a1.channels.c1.retentionBytes = 2000000\n";
        }
        for n in 1..=4 {
            let channel = format!("a1.channels.c{n}");
            let sink = format!("a1.sinks.k{n}");
            if n == 1 || !has_readers {
                // Small segments, so that crashes also meet their turnover.
                config += &format!(
                    "{channel}.type = file\n{channel}.dataDirs = disk/c{n}\n{channel}.maxFileSize = 300000\n\
                     {channel}.checkpointDir = disk/checkpoint{n}\n{channel}.minimumRequiredSpace = 1048576\n"
                );
            }
            config += &format!("{sink}.type = file_roll\n{sink}.sink.directory = disk/out{n}\n");
            config += &match has_readers {
                true => format!("{sink}.channel = c1\n{sink}.reader = reader{n}\n"),
                false => format!("{sink}.channel = c{n}\n"),
            };
            fs::create_dir_all(sandbox.path(format!("disk/out{n}"))).unwrap();
        }
        sandbox.write("agent.conf", config);
        fs::create_dir_all(sandbox.path("disk/in")).unwrap();
        Self {
            sandbox,
            rng: fastrand::Rng::with_seed(1),
            lines: 0,
            expected: Default::default(),
            has_readers,
        }
    }

    /// Starts the agent with plenty to do, and returns at a random moment: now and then during
    /// start-up, but mostly once output is flowing.
    pub fn start_and_let_run(&mut self) -> Process {
        self.top_up();
        // The waiting files may all have been delivered, with only their renaming undone.
        if !self.is_behind() {
            self.spool_a_file();
        }
        let files_before = self.sandbox.list("disk/out4");
        let agent = self.sandbox.start("agent -f agent.conf");
        if self.rng.u8(..5) > 0 {
            let has_output = eventually(|| {
                self.sandbox
                    .list("disk/out4")
                    .iter()
                    .any(|name| !files_before.contains(name))
            });
            assert!(has_output, "no output:\n{}", agent.log());
        }
        std::thread::sleep(Duration::from_micros(self.rng.u64(..40_000)));
        agent
    }

    /// Spools files until three are waiting.
    pub fn top_up(&mut self) {
        while self
            .sandbox
            .list("disk/in")
            .iter()
            .filter(|name| name.ends_with(".log"))
            .count()
            < 3
        {
            self.spool_a_file();
        }
    }

    fn spool_a_file(&mut self) {
        let (name, mut text) = (format!("disk/in/{:09}.log", self.lines), String::new());
        for _ in 0..self.rng.usize(1000..6000) {
            let routes = [("CZ", 0..1), ("US", 1..3), ("DE", 3..4), ("", 3..4)];
            let (state, sinks) = self.rng.choice(routes).unwrap();
            let sinks = if self.has_readers { 0..4 } else { sinks };
            let start = text.len();
            writeln!(
                text,
                "{} state={state} {}",
                self.lines,
                "é".repeat(self.rng.usize(..150))
            )
            .unwrap();
            self.expected[sinks]
                .iter_mut()
                .for_each(|expected| *expected += &text[start..]);
            self.lines += 1;
        }
        self.sandbox.write(&name, text);
        rustix::fs::syncfs(File::open(self.sandbox.path(Path::new(&name))).unwrap()).unwrap();
    }

    /// Whether the sinks lag the input, as they do when a crash came in mid-flow.
    pub fn is_behind(&self) -> bool {
        let len = |name: &String| {
            fs::metadata(self.sandbox.path("disk/out4").join(name))
                .unwrap()
                .len()
        };
        self.sandbox.list("disk/out4").iter().map(len).sum::<u64>() < self.expected[3].len() as u64
    }

    /// Runs to the end. Each sink must then have each of its lines once, whole and in order.
    pub fn finish(self) {
        self.sandbox
            .run("agent -f agent.conf --until-idle")
            .exited(0);
        for (n, expected) in (1..).zip(&self.expected) {
            let output = self.sandbox.output(&format!("disk/out{n}"));
            let difference = output
                .lines()
                .zip(expected.lines())
                .find(|(got, wanted)| got != wanted);
            assert_eq!(
                (difference, output.len()),
                (None, expected.len()),
                "sink k{n}"
            );
            if n == 1 || !self.has_readers {
                let verified = self.sandbox.run(&format!("verify disk/c{n}"));
                verified.exited(0).says(" 0 readable events");
            }
        }
        println!("{} lines: none lost, duplicated or torn", self.lines);
    }
}

/// How many crashes to go through: `PENSTOCK_CRASHES`, or else `default`.
pub fn crashes(default: usize) -> usize {
    std::env::var("PENSTOCK_CRASHES").map_or(default, |count| count.parse().unwrap())
}
