//! Two agents joined by Avro, beside two of real Flume's with the same configuration.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use crate::flume::{Flume, java};
use crate::support::{self, LINE_BYTES, Samples, files_in, fingerprint, peak_mib, penstock};

const LINES: usize = 3_000_000;
const FLUME_LINES: usize = 200_000;
const RUNS: usize = 3;
const TARGET: f64 = 40.0;

pub fn run() {
    let dir = support::scratch();
    let [ours, flumes] = [LINES, FLUME_LINES].map(|lines| {
        let input = dir.path().join(lines.to_string());
        support::write_lines(&input, lines);
        input
    });
    let (mut our_runs, mut flume_runs) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        our_runs.push(relay(&ours, start_penstock, |agent| &agent.0));
        flume_runs.push(relay(&flumes, start_flume, Flume::process));
    }
    println!(
        "spooldir, file channel, avro sink; avro source, file channel, file_roll. Lines of \
         {LINE_BYTES} bytes, timed after the first quarter; median and range of {RUNS} runs.\n"
    );
    support::table("Agents | Lines | Thousand events a second | Peak MiB of both");
    let rates = [
        ("Penstock", LINES, our_runs),
        ("Flume 1.11.0", FLUME_LINES, flume_runs),
    ]
    .map(|(name, lines, runs)| {
        let rate: Samples = runs
            .iter()
            .map(|run| run.events_a_second / 1000.0)
            .collect();
        let memory: Samples = runs.iter().map(|run| run.peak_mib).collect();
        println!("| {name} | {lines} | {rate:.1} | {:.0} |", memory.max());
        rate.median()
    });
    support::at_least(
        "\nPenstock's rate over Flume's",
        rates[0] / rates[1],
        TARGET,
    );
}

struct Run {
    events_a_second: f64,
    peak_mib: f64,
}

struct Penstock(Child);

impl Drop for Penstock {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn start_penstock(dir: &Path, config: &str) -> Penstock {
    fs::write(dir.join("agent.conf"), config).unwrap();
    Penstock(penstock(dir, "agent -f agent.conf").spawn().unwrap())
}

fn start_flume(dir: &Path, config: &str) -> Flume {
    Flume::start_with(java(1024), dir, config)
}

/// Sends `input` through two agents, and checks that it arrives as it was.
fn relay<Agent>(
    input: &Path,
    start: fn(&Path, &str) -> Agent,
    process: fn(&Agent) -> &Child,
) -> Run {
    let scratch = support::scratch();
    let [sender, collector, spool, out] = ["sender", "collector", "in", "out"].map(|name| {
        let dir = scratch.path().join(name);
        fs::create_dir(&dir).unwrap();
        dir
    });
    fs::hard_link(input, spool.join("input.log")).unwrap();
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .unwrap()
        .local_addr()
        .unwrap();
    let (ip, port) = (address.ip(), address.port());
    let config = |source: String, sink: String| {
        let parts = "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = file\n\
                     a1.sources.r1.channels = c1\na1.sinks.k1.channel = c1\n";
        let source = source.replace('\n', "\na1.sources.r1.");
        let sink = sink.replace('\n', "\na1.sinks.k1.");
        format!("{parts}a1.sources.r1.{source}\na1.sinks.k1.{sink}\n")
    };
    support::settle();
    let collector = start(
        &collector,
        &config(
            format!("type = avro\nbind = {ip}\nport = {port}"),
            format!(
                "type = file_roll\nsink.directory = {}\nsink.rollInterval = 0",
                out.display()
            ),
        ),
    );
    wait_until(|| TcpStream::connect(address).is_ok());
    let sender = start(
        &sender,
        &config(
            format!("type = spooldir\nspoolDir = {}", spool.display()),
            format!("type = avro\nhostname = {ip}\nport = {port}"),
        ),
    );

    let total = input.metadata().unwrap().len();
    let written = || {
        files_in(&out)
            .iter()
            .map(|file| file.metadata().unwrap().len())
            .sum::<u64>()
    };
    // Leaving out the first quarter spares Flume its start and most of its compiling.
    wait_until(|| written() > total / 4);
    let (began, head_start) = (Instant::now(), written());
    wait_until(|| written() >= total);
    let events_a_second =
        (total - head_start) as f64 / LINE_BYTES as f64 / began.elapsed().as_secs_f64();
    let peak_mib = [sender, collector]
        .iter()
        .filter_map(|agent| peak_mib(process(agent)))
        .sum();
    assert_eq!(fingerprint(&files_in(&out)), fingerprint(&[input.into()]));
    Run {
        events_a_second,
        peak_mib,
    }
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(600),
            "the agents are stuck"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}
