//! The usual pipelines, on 200-byte lines, beside a synced copy and beside Flume.

use std::path::{Path, PathBuf};

use crate::job::{Job, SPOOLDIR, TAILDIR};
use crate::report::Row;
use crate::report::Target::{AtLeast, AtMost};
use crate::support::{self, Samples, Usage, rewrite_lines};

const LINES: usize = 3_000_000;
const RUNS: usize = 3;

const MULTIPLEXING: &str = r"
interceptors = time state
interceptors.time.type = timestamp
interceptors.state.type = regex_extractor
interceptors.state.regex = state=(\\w+)
interceptors.state.serializers = s1
interceptors.state.serializers.s1.name = state
selector.type = multiplexing
selector.header = state
selector.mapping.CZ = c0
selector.mapping.US = c1 c2
selector.default = c3
";

/// `spooldir` to `file_roll` through a file channel, on the usual input, which is put in `dir`.
pub fn usual(dir: &Path) -> Job {
    let (input, lines) = (dir.join("input"), support::scaled(LINES));
    support::write_lines(&input, lines);
    Job::new(SPOOLDIR, &[input], lines)
}

fn with_source(job: &Job, source: &str) -> Job {
    Job {
        source: source.to_owned(),
        ..job.clone()
    }
}

fn multiplexed(job: &Job) -> Job {
    let only = |states: &[&str]| {
        vec![rewrite_lines(&job.inputs[0], &states.concat(), |line| {
            let state = &line.split_once("state=")?.1[..2];
            states.contains(&state).then(|| line.to_owned())
        })]
    };
    let twice = only(&["US"]);
    Job {
        outputs: vec![only(&["CZ"]), twice.clone(), twice, only(&["DE", "FR"])],
        ..with_source(job, &format!("{SPOOLDIR}{MULTIPLEXING}"))
    }
}

fn seconds(runs: &[Usage]) -> Samples {
    Samples::of(runs, |run| run.seconds)
}

/// Copies the files one after another, several times.
fn copies(files: &[PathBuf]) -> Vec<Usage> {
    let copy_all = |_| {
        let dir = support::scratch();
        support::settle();
        let copy = |file: &PathBuf| support::synced_copy(file, &dir.path().join("copy"));
        let each: Vec<_> = files.iter().map(copy).collect();
        Usage {
            seconds: each.iter().map(|one| one.seconds).sum(),
            cpu_seconds: each.iter().map(|one| one.cpu_seconds).sum(),
            peak_mib: Samples::of(&each, |one| one.peak_mib).max(),
        }
    };
    (0..support::runs(RUNS)).map(copy_all).collect()
}

fn beside_copy(work: &str, runs: &[Usage], copies: &[Usage], most: f64) -> Row {
    Row::new(work, "s", &seconds(runs))
        .usage(runs)
        .against("`dd`", &seconds(copies), AtMost(most))
        .peer_usage(copies)
}

fn beside_flume(work: &str, job: &Job, least: f64) {
    let (runs, (flume_rates, flume_usage)) = (job.run(RUNS), job.run_flume());
    Row::new(work, "events/s", &job.rates(&runs))
        .usage(&runs)
        .against("Flume", &flume_rates, AtLeast(least))
        .peer_usage(&[flume_usage])
        .record();
}

pub fn beside_a_copy() {
    let dir = support::scratch();
    let job = usual(dir.path());
    let (copy, spooled) = (copies(&job.inputs), job.run(RUNS));
    let work = "`spooldir`, file channel, `file_roll`";
    beside_copy(work, &spooled, &copy, 1.5)
        // A looser bound, which shows how far a miss goes.
        .against("`dd`", &seconds(&copy), AtMost(2.0))
        .within_mib(96.0)
        .record();
    let tailed = with_source(&job, TAILDIR).run(RUNS);
    // Runs differ by more than a tenth, so less than that is a tie.
    beside_copy("`TAILDIR`, file channel, `file_roll`", &tailed, &copy, 1.5)
        .against("`spooldir`", &seconds(&spooled), AtMost(1.1))
        .record();
    let job = multiplexed(&job);
    let work = "Two interceptors, four file channels, four sinks";
    beside_copy(work, &job.run(RUNS), &copies(&job.outputs.concat()), 3.0).record();
}

pub fn file_channel() {
    let dir = support::scratch();
    let job = usual(dir.path());
    beside_flume("`spooldir`, file channel, `file_roll`", &job, 100.0);
    beside_flume(
        "`TAILDIR`, file channel, `file_roll`",
        &with_source(&job, TAILDIR),
        100.0,
    );
}

pub fn memory_channel() {
    let dir = support::scratch();
    let job = Job {
        channel: "memory",
        ..usual(dir.path())
    };
    beside_flume("`spooldir`, memory channel, `file_roll`", &job, 20.0);
    beside_flume(
        "`TAILDIR`, memory channel, `file_roll`",
        &with_source(&job, TAILDIR),
        20.0,
    );
    beside_flume(
        "Two interceptors, four memory channels, four sinks",
        &multiplexed(&job),
        20.0,
    );
}

/// Adds a syslog prefix to each line, with several senders and priorities, and a clock that runs.
fn as_syslog(job: &Job) -> Job {
    let (input, mut rng) = (
        job.inputs[0].with_extension("syslog"),
        fastrand::Rng::with_seed(1),
    );
    let message = |(index, line): (usize, String)| {
        let (priority, host) = ([14, 14, 30, 11][rng.usize(..4)], rng.u8(..8));
        let (minute, second) = (index / 60_000 % 60, index / 1000 % 60);
        format!("<{priority}>Mar  1 10:{minute:02}:{second:02} web-{host:02} {line}")
    };
    support::write_each(
        &input,
        support::lines_in(&job.inputs[0]).enumerate().map(message),
    );
    // Flume's other syslog sources commit each message by itself.
    let source = "type = multiport_syslogtcp \n host = 127.0.0.1 \n ports = PORT";
    Job {
        inputs: vec![input],
        ..with_source(job, source)
    }
}

/// A command's output, and lines on one connection.
pub fn streams() {
    let dir = support::scratch();
    let job = usual(dir.path());
    let exec = with_source(&job, "type = exec \n command = cat in/000000.log");
    let netcat = with_source(&job, "type = netcat \n bind = 127.0.0.1 \n port = PORT");
    let syslog = as_syslog(&job);
    for (source, mut job) in [
        ("`exec`", exec),
        ("`netcat`", netcat),
        ("Syslog over TCP", syslog),
    ] {
        for channel in ["file", "memory"] {
            job.channel = channel;
            beside_flume(
                &format!("{source}, {channel} channel, `file_roll`"),
                &job,
                20.0,
            );
        }
    }
}

pub fn hop() {
    let dir = support::scratch();
    let job = usual(dir.path()).with_hop("type = avro");
    beside_flume("Two agents with file channels, joined by Avro", &job, 40.0);
}
