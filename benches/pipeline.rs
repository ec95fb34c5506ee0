//! The usual pipelines, on 200-byte lines, beside a synced copy and beside Flume.

use std::path::{Path, PathBuf};

use crate::job::{Job, SPOOLDIR, TAILDIR};
use crate::report::Row;
use crate::report::Target::{AtLeast, AtMost};
use crate::support::{self, Samples, Usage, rewrite_lines};

const LINES: usize = 3_000_000;
const RUNS: usize = 5;
const FEW_RUNS: usize = 3;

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

/// The time to copy the files one after another.
fn copy_seconds(files: &[PathBuf]) -> Samples {
    let copy_all = |_| {
        let dir = support::scratch();
        support::settle();
        let copy = |file: &PathBuf| support::synced_copy(file, &dir.path().join("copy")).seconds;
        files.iter().map(copy).sum::<f64>()
    };
    (0..support::runs(FEW_RUNS)).map(copy_all).collect()
}

fn beside_copy(work: &str, runs: &[Usage], copy: &Samples, most: f64) -> Row {
    Row::new(work, "s", &seconds(runs))
        .usage(runs)
        .against("`dd`", copy, AtMost(most))
}

fn beside_flume(work: &str, job: &Job, least: f64) {
    let runs = job.run(FEW_RUNS);
    Row::new(work, "events/s", &job.rates(&runs))
        .usage(&runs)
        .against("Flume", &job.flume_rates(), AtLeast(least))
        .record();
}

pub fn beside_a_copy() {
    let dir = support::scratch();
    let job = usual(dir.path());
    let copy = copy_seconds(&job.inputs);
    let spooled = job.run(RUNS);
    beside_copy(
        "`spooldir`, file channel, `file_roll`",
        &spooled,
        &copy,
        1.5,
    )
    .within_mib(96.0)
    .record();
    let tailed = with_source(&job, TAILDIR).run(RUNS);
    // Runs differ by more than a tenth, so less than that is a tie.
    beside_copy("`TAILDIR`, file channel, `file_roll`", &tailed, &copy, 1.5)
        .against("`spooldir`", &seconds(&spooled), AtMost(1.1))
        .record();
    let job = multiplexed(&job);
    let copy = copy_seconds(&job.outputs.concat());
    beside_copy(
        "Two interceptors, four file channels, four sinks",
        &job.run(RUNS),
        &copy,
        3.0,
    )
    .record();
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

/// A command's output, and lines on one connection.
pub fn streams() {
    let dir = support::scratch();
    let job = usual(dir.path());
    let syslog = rewrite_lines(&job.inputs[0], "syslog", |line| {
        Some(format!("<13>Mar  1 10:00:00 web-01 {line}"))
    });
    let syslog = Job {
        inputs: vec![syslog],
        ..with_source(&job, "type = syslogtcp \n host = 127.0.0.1 \n port = PORT")
    };
    let exec = with_source(&job, "type = exec \n command = cat in/000000.log");
    let netcat = with_source(&job, "type = netcat \n bind = 127.0.0.1 \n port = PORT");
    for (source, job) in [("exec", exec), ("netcat", netcat), ("syslogtcp", syslog)] {
        for channel in ["file", "memory"] {
            let work = format!("`{source}`, {channel} channel, `file_roll`");
            beside_flume(
                &work,
                &Job {
                    channel,
                    ..job.clone()
                },
                20.0,
            );
        }
    }
}

pub fn hop() {
    let dir = support::scratch();
    let job = Job {
        hop: Some(Default::default()),
        ..usual(dir.path())
    };
    beside_flume("Two agents with file channels, joined by Avro", &job, 40.0);
}
