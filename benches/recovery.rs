//! How soon a channel delivers after `kill -9`, how that depends on the backlog, and how fast a
//! backlog drains that is not in memory.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::report::Row;
use crate::report::Target::{AtLeast, AtMost};
use crate::support::{self, Running, Samples, files_in, forget, penstock, wait_until};

const RUNS: usize = 5;
const CHUNK_LINES: usize = 100_000;

/// Enough to fill most of a segment, which is the most that recovery reads.
const TAIL_LINES: usize = 410_000;

const CHANNEL: &str = "
a1.channels = c1
a1.channels.c1.type = file
a1.channels.c1.dataDirs = data
a1.channels.c1.checkpointDir = checkpoint
a1.channels.c1.capacity = 100000000
";

const SINK: &str = "
a1.sinks = k1
a1.sinks.k1.type = file_roll
a1.sinks.k1.channel = c1
a1.sinks.k1.sink.directory = out
";

const SOURCE: &str = "
a1.sources = r1
a1.sources.r1.type = spooldir
a1.sources.r1.spoolDir = in
a1.sources.r1.channels = c1
";

pub fn run() {
    for events in [5_000_000, 50_000_000].map(support::scaled) {
        let scratch = support::scratch();
        let dir = scratch.path();
        let mut peak = fill(dir, events);
        for (has_checkpoint, checkpoint) in [(true, "kept"), (false, "deleted")] {
            let runs: Vec<_> = (0..support::runs(RUNS))
                .map(|_| crash_and_restart(dir, has_checkpoint))
                .collect();
            peak = peak.max(Samples::of(&runs, |run| run.1).max());
            let work =
                format!("First event after `kill -9`, {events} queued, checkpoint {checkpoint}");
            Row::new(work, "s", &Samples::of(&runs, |run| run.0))
                .target(AtMost(0.25))
                .record();
        }
        drain(dir, events, &mut peak);
        let work = format!("Memory to fill, restart and drain, {events} queued");
        Row::new(work, "MiB", &Samples::from_iter([peak]))
            .target(AtMost(96.0))
            .record();
    }
}

/// Bytes a second for reading the files of `dir` in order, cold, 1 MiB at a time. It leaves them cold.
pub fn read_rate(dir: &Path) -> f64 {
    evict(dir);
    let (start, mut buffer, mut bytes) = (Instant::now(), vec![0; 1 << 20], 0);
    for mut file in files_in(dir).iter().map(|path| File::open(path).unwrap()) {
        while let read @ 1.. = file.read(&mut buffer).unwrap() {
            bytes += read;
        }
        // Filling ever more memory would slow it.
        forget(&file);
    }
    bytes as f64 / start.elapsed().as_secs_f64()
}

/// Queues the backlog, and returns the peak memory of doing so.
fn fill(dir: &Path, events: usize) -> f64 {
    support::write_lines(&dir.join("chunk"), CHUNK_LINES);
    support::write_lines(&dir.join("tail"), TAIL_LINES);
    let chunk = fs::read(dir.join("chunk")).unwrap();
    let mut put = penstock(dir, "put data")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    (0..events / CHUNK_LINES).for_each(|_| put.stdin.as_ref().unwrap().write_all(&chunk).unwrap());
    let peak = support::peak_mib(&put).unwrap();
    assert!(put.wait().unwrap().success());
    ["in", "out"]
        .iter()
        .for_each(|name| fs::create_dir(dir.join(name)).unwrap());
    peak
}

fn start(dir: &Path, config: String) -> Running {
    fs::write(dir.join("agent.conf"), config).unwrap();
    // These agents rightly warn of having no sink, and of output that the benchmark deleted.
    Running::start(penstock(dir, "agent -f agent.conf").stderr(Stdio::null()))
}

/// Returns its peak memory.
fn kill(agent: Running) -> f64 {
    agent.usage().peak_mib
}

fn crash_and_restart(dir: &Path, has_checkpoint: bool) -> (f64, f64) {
    for path in files_in(&dir.join("in"))
        .into_iter()
        .chain(files_in(&dir.join("out")))
    {
        fs::remove_file(path).unwrap();
    }
    let input = dir.join("in/tail.log");
    fs::copy(dir.join("tail"), &input).unwrap();
    // A clean stop leaves a checkpoint, which the killed run then outdates.
    fs::write(
        dir.join("agent.conf"),
        format!("{CHANNEL}{}", SOURCE.replace("= in", "= out")),
    )
    .unwrap();
    support::measure(penstock(dir, "agent -f agent.conf --until-idle").stderr(Stdio::null()));
    let filling = start(dir, format!("{CHANNEL}{SOURCE}"));
    wait_until(|| !input.exists());
    let filling_peak = kill(filling);
    if !has_checkpoint {
        fs::remove_dir_all(dir.join("checkpoint")).unwrap();
    }
    evict(&dir.join("data"));

    let launched = Instant::now();
    let agent = start(dir, format!("{CHANNEL}{SINK}"));
    let has_output = |path: &_| fs::metadata(path).is_ok_and(|file| file.len() > 0);
    wait_until(|| files_in(&dir.join("out")).iter().any(has_output));
    (
        launched.elapsed().as_secs_f64(),
        kill(agent).max(filling_peak),
    )
}

/// Drops the files of `dir` from the page cache.
pub fn evict(dir: &Path) {
    support::settle();
    for file in files_in(dir).iter().map(|path| File::open(path).unwrap()) {
        forget(&file);
    }
}

fn drain(dir: &Path, events: usize, peak: &mut f64) {
    let data = [dir.join("data")];
    let segments = || {
        let mut files = files_in(&data[0]);
        files.retain(|path| path.extension().is_some_and(|extension| extension == "seg"));
        files
    };
    let read = Samples::from_iter([read_rate(&data[0]) / 1e6]);
    let mb = support::bytes_in(&segments()) as f64 / 1e6;
    let last_mb = support::bytes_in(&segments().split_off(segments().len() - 1)) as f64 / 1e6;
    let launched = Instant::now();
    let agent = start(
        dir,
        format!(
            "{CHANNEL}{}",
            SINK.replace("file_roll", "null")
                .replace("a1.sinks.k1.sink.directory = out", "")
        ),
    );
    // A spare segment may stay for a while, and the last is not timed.
    wait_until(|| {
        std::thread::sleep(Duration::from_millis(5));
        segments().len() <= 2
    });
    let (seconds, mb) = (launched.elapsed().as_secs_f64(), mb - last_mb);
    // Once it is drained, the channel gives its space back.
    let is_small = |path: &PathBuf| path.metadata().is_ok_and(|file| file.len() <= 1 << 20);
    wait_until(|| segments().iter().all(is_small));
    let shrinking = Samples::from_iter([launched.elapsed().as_secs_f64() - seconds]);
    let work = format!("Shrinking to two small segments or one, after draining {events}");
    Row::new(work, "s", &shrinking).target(AtMost(5.0)).record();
    let queued = penstock::channel::inspect::Inspector::open(penstock::disk::os(), &data).unwrap();
    assert!(queued.ledger().queued().is_empty());
    *peak = peak.max(kill(agent));
    Row::new(
        format!("An agent drains {events} cold events into `null`"),
        "MB/s",
        &Samples::from_iter([mb / seconds]),
    )
    .against("reading the files", &read, AtLeast(0.8))
    .record();
}
