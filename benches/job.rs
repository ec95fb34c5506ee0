//! Work for an agent that ends in `file_roll`, which Penstock and Flume run from one configuration.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::flume::{Flume, java};
use crate::support::{self, Running, Samples, Usage, bytes_in, files_in, wait_until};

pub const SPOOLDIR: &str = "type = spooldir \n spoolDir = in";
pub const TAILDIR: &str = "type = TAILDIR \n filegroups = logs \n filegroups.logs = in/.*log";

/// Every setting that a job does not name is at its default.
#[derive(Clone)]
pub struct Job {
    /// The source's keys, one a line. If they have `PORT`, the input is sent there.
    pub source: String,
    /// The type of the channels, of which there is one for each output.
    pub channel: &'static str,
    /// More keys for the sinks.
    pub sink: &'static str,
    /// The type and further keys of the sink and the source of a hop to a second agent.
    pub hop: Option<[String; 2]>,
    /// A library for Penstock to load first.
    pub preload: Option<PathBuf>,
    /// They are linked into the directory `in`.
    pub inputs: Vec<PathBuf>,
    /// For each sink, the files whose content it has to write.
    pub outputs: Vec<Vec<PathBuf>>,
    /// Whether the order of the lines is promised.
    pub is_ordered: bool,
    pub events: usize,
}

impl Job {
    /// Carries the lines of `inputs` unchanged through a file channel.
    pub fn new(source: &str, inputs: &[PathBuf], events: usize) -> Self {
        Self {
            source: source.to_owned(),
            channel: "file",
            sink: "",
            hop: None,
            preload: None,
            inputs: inputs.to_vec(),
            outputs: vec![inputs.to_vec()],
            is_ordered: true,
            events,
        }
    }

    /// The same work with a hop on the way, whose sink and source both have `keys`.
    pub fn with_hop(&self, keys: &str) -> Self {
        Self {
            hop: Some([keys, keys].map(String::from)),
            ..self.clone()
        }
    }

    /// Runs Penstock several times, and checks its output each time.
    pub fn run(&self, runs: usize) -> Vec<Usage> {
        let digest = |files: &[PathBuf]| match self.is_ordered {
            true => support::fingerprint(files),
            false => unordered_fingerprint(files),
        };
        let expected: Vec<_> = self.outputs.iter().map(|files| digest(files)).collect();
        let run = |_| {
            let site = Site::new(self);
            let usage = site.run_penstock();
            for (sink, expected) in expected.iter().enumerate() {
                assert_eq!(
                    digest(&site.output(sink)),
                    *expected,
                    "sink {sink} wrote something else"
                );
            }
            usage
        };
        (0..support::runs(runs)).map(run).collect()
    }

    /// Events a second.
    pub fn rates(&self, runs: &[Usage]) -> Samples {
        Samples::of(runs, |run| self.events as f64 / run.seconds)
    }

    /// Flume's events a second over three stretches of one run, once its compiler has warmed up.
    /// It would take minutes to finish, so it is stopped then, and what it wrote so far is checked.
    pub fn run_flume(&self) -> (Samples, Usage) {
        let site = Site::new(self);
        let start = |(name, config): (&str, String)| {
            let (dir, config) = (site.dir.path(), self.tuned_for_flume(config));
            let mut java = tuned_java();
            java.current_dir(dir);
            let mut flume = Flume::start_with(java, &dir.join(name), &config);
            if listens(&config) {
                flume.wait_for_port(site.address.port());
            }
            flume
        };
        let bytes_each = self.output_bytes() as f64 / self.events as f64;
        let done = || (site.written() as f64 / bytes_each) as usize;
        let measured = std::thread::scope(|scope| {
            // Dropped first, which ends the feeding.
            let mut agents: Vec<_> = site.configs().into_iter().map(start).collect();
            scope.spawn(|| site.feed());
            agents[0].wait_until("its first output", || site.written() > 0);
            let processes: Vec<_> = agents.iter().map(Flume::process).collect();
            Usage::during(&processes, || warm_rates(self.events, done))
        });
        for (sink, expected) in self.outputs.iter().enumerate() {
            assert!(
                is_start_of(&site.output(sink), expected),
                "Flume's sink {sink} wrote something else"
            );
        }
        measured
    }

    /// Gives Flume the batches that it is fastest with. A component ignores the keys of other types.
    fn tuned_for_flume(&self, mut config: String) -> String {
        let are_batches_uneven = self.outputs.len() > 1 || listens(&config);
        let events = match self.channel {
            // Unless both fit, a sink that waits to fill its batch keeps the source's next one out.
            "memory" if are_batches_uneven => 50,
            "memory" => 100,
            _ => 1000,
        };
        config += &format!("a1.sources.r1.batchSize = {events}\n");
        config += "a1.sources.r1.readBufferBytes = 65536\n";
        for sink in 0..self.outputs.len() {
            config += &format!("a1.sinks.k{sink}.sink.batchSize = {events}\n");
            config += &format!("a1.sinks.k{sink}.batch-size = {events}\n");
            if self.channel == "file" {
                // Or its source would build a backlog, at the cost of the output that is measured.
                config += &format!("a1.channels.c{sink}.capacity = 100000\n");
            }
        }
        config
    }

    fn output_bytes(&self) -> u64 {
        bytes_in(&self.outputs.concat())
    }
}

/// `java` for Flume, with the collector that is meant for throughput.
pub fn tuned_java() -> Command {
    let mut java = java(1024);
    java.arg("-XX:+UseParallelGC");
    java
}

/// The events a second of a JVM that has begun on `total`, over three stretches after a warm-up.
pub fn warm_rates(total: usize, done: impl Fn() -> usize) -> Samples {
    const WARM_UP: Duration = Duration::from_secs(5);
    const STRETCH: Duration = Duration::from_millis(1500);
    let watch = |time: Duration, share_of_total: usize| {
        let (began, before) = (Instant::now(), done());
        let (goal, mut now) = (total.min(before + total / share_of_total), before);
        // A sink that has caught up sleeps for a second, so a stretch ends only as one works.
        wait_until(|| {
            std::thread::sleep(Duration::from_millis(10));
            let last = std::mem::replace(&mut now, done());
            now >= goal || (now > last && began.elapsed() >= time)
        });
        (now - before) as f64 / began.elapsed().as_secs_f64()
    };
    watch(WARM_UP, 2);
    (0..3).map(|_| watch(STRETCH, 8)).collect()
}

/// The directory and the port of one run.
struct Site<'a> {
    job: &'a Job,
    dir: tempfile::TempDir,
    address: SocketAddr,
}

impl<'a> Site<'a> {
    fn new(job: &'a Job) -> Self {
        let dir = support::scratch();
        let outputs = (0..job.outputs.len()).map(|sink| format!("out{sink}"));
        for name in outputs.chain(["in".to_owned()]) {
            fs::create_dir(dir.path().join(name)).unwrap();
        }
        for (number, input) in job.inputs.iter().enumerate() {
            fs::hard_link(input, dir.path().join(format!("in/{number:06}.log"))).unwrap();
        }
        support::settle();
        let address = support::free_address();
        Self { job, dir, address }
    }

    /// Each agent's name and configuration, in the order to start them.
    fn configs(&self) -> Vec<(&'static str, String)> {
        let job = self.job;
        let file_roll = |sink| {
            format!(
                "type = file_roll \n sink.directory = out{sink} \n {}",
                job.sink
            )
        };
        let sinks: Vec<_> = (0..job.outputs.len()).map(file_roll).collect();
        let config = |source: &str, sinks: &[String]| {
            config(source, job.channel, sinks).replace("PORT", &self.address.port().to_string())
        };
        let Some([sender, receiver]) = &job.hop else {
            return vec![("agent", config(&job.source, &sinks))];
        };
        let sender = format!("hostname = 127.0.0.1 \n port = PORT \n {sender}");
        let receiver = format!("bind = 127.0.0.1 \n port = PORT \n {receiver}");
        vec![
            ("collector", config(&receiver, &sinks)),
            ("agent", config(&job.source, &[sender])),
        ]
    }

    /// From launch to exit, or for agents that listen, from the first input to the last output.
    fn run_penstock(&self) -> Usage {
        let command = |name: &str, config: &str| -> Command {
            let dir = self.dir.path();
            fs::write(dir.join(format!("{name}.conf")), config).unwrap();
            let mut command = support::penstock(dir, &format!("agent -f {name}.conf"));
            command.env("HOME", dir.join(name));
            command.envs(self.job.preload.iter().map(|path| ("LD_PRELOAD", path)));
            command
        };
        let configs = self.configs();
        if let [(name, config)] = &configs[..]
            && !listens(config)
        {
            return support::measure(command(name, config).arg("--until-idle"));
        }
        let start = |(name, config): (&str, String)| {
            let agent = Running::start(&mut command(name, &config));
            wait_until(|| !listens(&config) || TcpStream::connect(self.address).is_ok());
            agent
        };
        let total = self.job.output_bytes();
        std::thread::scope(|scope| {
            let agents: Vec<_> = configs.into_iter().map(start).collect();
            let processes: Vec<_> = agents.iter().map(|agent| &agent.child).collect();
            let deliver = || {
                scope.spawn(|| self.feed().unwrap());
                wait_until(|| self.written() >= total);
            };
            Usage::during(&processes, deliver).1
        })
    }

    /// Sends the input on one connection, if the source takes it so, and reads any answers.
    fn feed(&self) -> io::Result<()> {
        if !self.job.source.contains("PORT") {
            return Ok(());
        }
        let stream = TcpStream::connect(self.address)?;
        std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &stream, &mut io::sink()));
            for input in &self.job.inputs {
                let mut input = io::BufReader::with_capacity(256 << 10, File::open(input)?);
                io::copy(&mut input, &mut &stream)?;
            }
            stream.shutdown(Shutdown::Write)
        })
    }

    fn output(&self, sink: usize) -> Vec<PathBuf> {
        files_in(&self.dir.path().join(format!("out{sink}")))
    }

    fn written(&self) -> u64 {
        let sinks = 0..self.job.outputs.len();
        sinks.map(|sink| bytes_in(&self.output(sink))).sum()
    }
}

/// An agent `a1` with one source, and a channel for each sink. They count from `c0` and `k0`.
pub fn config(source: &str, channel: &str, sinks: &[String]) -> String {
    let under = |prefix: &str, keys: &str| -> String {
        let keys = keys.lines().map(str::trim).filter(|key| !key.is_empty());
        keys.map(|key| format!("a1.{prefix}.{key}\n")).collect()
    };
    let names = |letter| {
        (0..sinks.len())
            .map(|n| format!(" {letter}{n}"))
            .collect::<String>()
    };
    let channels = names('c');
    let mut config = format!(
        "a1.sources = r1\na1.channels ={channels}\na1.sinks ={}\n",
        names('k')
    );
    config += &under("sources.r1", &format!("channels ={channels}\n{source}"));
    for (n, sink) in sinks.iter().enumerate() {
        config += &under(&format!("channels.c{n}"), &format!("type = {channel}"));
        config += &under(&format!("sinks.k{n}"), &format!("channel = c{n}\n{sink}"));
    }
    config
}

fn listens(config: &str) -> bool {
    config.contains("a1.sources.r1.port")
}

fn lines_of(files: &[PathBuf]) -> impl Iterator<Item = String> {
    files.iter().flat_map(|path| support::lines_in(path))
}

/// Flume repeats a batch if one of several channels refuses it, and being stopped may cut a line.
fn is_start_of(written: &[PathBuf], expected: &[PathBuf]) -> bool {
    let (mut expected, mut seen) = (lines_of(expected), HashSet::new());
    let hasher = RandomState::new();
    let mut fresh = lines_of(written).filter(|line| seen.insert(hasher.hash_one(line)));
    fresh.all(|line| expected.next() == Some(line)) || fresh.next().is_none()
}

/// The number of lines, and a checksum that their order does not change.
pub fn unordered_fingerprint(files: &[PathBuf]) -> (u64, u32) {
    lines_of(files).fold((0, 0), |(count, sum), line| {
        (
            count + 1,
            sum.wrapping_add(crc32fast::hash(line.as_bytes())),
        )
    })
}
