//! Files through the agent, with every setting at its default, beside a synced copy.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::support::{self, Samples, Usage, at_most, files_in, fingerprint, measure, penstock};

const LINES: usize = 3_000_000;
const RUNS: usize = 7;

const SPOOLDIR: &str = "a1.sources.r1.type = spooldir\na1.sources.r1.spoolDir = in\n";

const TAILDIR: &str = "
a1.sources.r1.type = TAILDIR
a1.sources.r1.filegroups = logs
a1.sources.r1.filegroups.logs = in/input.log
";

const MULTIPLEXING: &str = r"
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

pub fn one_channel() {
    let dir = support::scratch();
    let input = dir.path().join("input.log");
    support::write_lines(&input, LINES);
    let agents = [
        ("spooldir, file channel, file_roll", SPOOLDIR.to_owned()),
        ("TAILDIR, file channel, file_roll", TAILDIR.to_owned()),
    ];
    let results = compare(&input, std::slice::from_ref(&input), &agents);
    at_most("spooldir's time over the copy's", results[0].ratio, 2.0);
    // Runs differ by more than a tenth, so less than that is a tie.
    at_most(
        "TAILDIR's time over spooldir's",
        results[1].ratio / results[0].ratio,
        1.1,
    );
    at_most("Peak memory in MiB", results[0].peak_mib, 96.0);
}

/// The same configuration in both. Flume gets fewer lines, and its start-up is not counted.
#[cfg(feature = "net")]
pub fn beside_flume() {
    const FLUME_LINES: usize = 400_000;
    let scratch = support::scratch();
    let [input, short] = ["input.log", "short.log"].map(|name| scratch.path().join(name));
    support::write_lines(&input, LINES);
    support::write_lines(&short, FLUME_LINES);
    let expected = [fingerprint(std::slice::from_ref(&input))];
    let ours = |_| LINES as f64 / 1e3 / run_agent(&input, SPOOLDIR, &expected).seconds;
    let theirs = |_| {
        let dir = prepare(&short, SPOOLDIR, 1);
        let mut java = crate::flume::java(1024);
        java.current_dir(&dir);
        let config = fs::read_to_string(dir.path().join("agent.conf")).unwrap();
        let _flume = crate::flume::Flume::start_with(java, dir.path(), &config);
        let reaches = |lines: usize| {
            let len = |path: &PathBuf| fs::metadata(path).unwrap().len() as usize;
            let written = || {
                files_in(&dir.path().join("out1"))
                    .iter()
                    .map(len)
                    .sum::<usize>()
            };
            support::wait_until(|| written() >= lines * support::LINE_BYTES);
            std::time::Instant::now()
        };
        // Its first quarter warms the compiler up, and its last batch waits for a timer.
        let (from, to) = (FLUME_LINES / 4, FLUME_LINES - 1000);
        let start = reaches(from);
        (to - from) as f64 / 1e3 / (reaches(to) - start).as_secs_f64()
    };
    let ours: Samples = (0..3).map(ours).collect();
    let theirs: Samples = (0..3).map(theirs).collect();
    println!("spooldir, file channel, file_roll; median and range of 3 runs.\n");
    support::table("Agent | Thousand events a second");
    println!("| Penstock | {ours:.0} |\n| Flume 1.11.0, its output never synced | {theirs:.0} |\n");
    support::at_least(
        "Penstock's rate over Flume's",
        ours.median() / theirs.median(),
        100.0,
    );
}

pub fn four_channels() {
    let dir = support::scratch();
    let input = dir.path().join("input.log");
    support::write_lines(&input, LINES);
    let expected = [1, 2, 3, 4].map(|n| dir.path().join(format!("expected{n}")));
    let mut outputs = expected
        .each_ref()
        .map(|path| BufWriter::new(File::create(path).unwrap()));
    for line in BufReader::new(File::open(&input).unwrap())
        .lines()
        .map(Result::unwrap)
    {
        let route = match &line.split_once("state=").unwrap().1[..2] {
            "CZ" => 0..1,
            "US" => 1..3,
            _ => 3..4,
        };
        outputs[route]
            .iter_mut()
            .for_each(|out| writeln!(out, "{line}").unwrap());
    }
    drop(outputs);
    let agents = [(
        "two interceptors, four channels, four sinks",
        format!("{SPOOLDIR}{MULTIPLEXING}"),
    )];
    let results = compare(&input, &expected, &agents);
    at_most(
        "Time over that of copying its output",
        results[0].ratio,
        3.0,
    );
}

struct Verdict {
    ratio: f64,
    peak_mib: f64,
}

/// Runs each agent, whose sinks must write `expected`, in turn with a copy of those files.
fn compare(input: &Path, expected: &[PathBuf], agents: &[(&str, String)]) -> Vec<Verdict> {
    let sums: Vec<_> = expected
        .iter()
        .map(|path| fingerprint(std::slice::from_ref(path)))
        .collect();
    let mut usages = vec![Vec::new(); agents.len() + 1];
    for _ in 0..RUNS {
        usages[0].push(copy(expected));
        for (index, (_, source)) in agents.iter().enumerate() {
            usages[index + 1].push(run_agent(input, source, &sums));
        }
    }
    println!(
        "{LINES} lines of {} bytes; median and range of {RUNS} runs.\n",
        support::LINE_BYTES
    );
    support::table("Work | Seconds | Million events a second | CPU seconds | Peak MiB");
    let samples =
        |usages: &[Usage], of: fn(&Usage) -> f64| usages.iter().map(of).collect::<Samples>();
    let copy_seconds = samples(&usages[0], |usage| usage.seconds).median();
    let names = ["dd bs=4M conv=fsync"]
        .into_iter()
        .chain(agents.iter().map(|(name, _)| *name));
    let report = |(name, usages): (&str, &Vec<Usage>)| {
        let seconds = samples(usages, |usage| usage.seconds);
        let cpu = samples(usages, |usage| usage.cpu_seconds).median();
        let peak_mib = samples(usages, |usage| usage.peak_mib).max();
        let rate = LINES as f64 / 1e6 / seconds.median();
        println!("| {name} | {seconds} | {rate:.1} | {cpu:.2} | {peak_mib:.0} |");
        let ratio = seconds.median() / copy_seconds;
        Verdict { ratio, peak_mib }
    };
    let verdicts: Vec<_> = names.zip(&usages).map(report).collect();
    println!();
    verdicts.into_iter().skip(1).collect()
}

fn copy(files: &[PathBuf]) -> Usage {
    let dir = support::scratch();
    support::settle();
    let mut total = Usage::default();
    for (index, file) in files.iter().enumerate() {
        let usage = support::synced_copy(file, &dir.path().join(index.to_string()));
        total.seconds += usage.seconds;
        total.cpu_seconds += usage.cpu_seconds;
        total.peak_mib = total.peak_mib.max(usage.peak_mib);
    }
    total
}

/// A directory with the input, and an `agent.conf` with a channel for each sink.
fn prepare(input: &Path, source: &str, sinks: usize) -> tempfile::TempDir {
    let scratch = support::scratch();
    let dir = scratch.path();
    let names = |prefix| {
        (1..=sinks)
            .map(|n| format!("{prefix}{n} "))
            .collect::<String>()
    };
    let (count, channels, sinks) = (sinks, names("c"), names("k"));
    let mut config = format!("a1.sources = r1\na1.channels = {channels}\na1.sinks = {sinks}\n");
    config += &format!("a1.sources.r1.channels = {channels}\n{source}");
    for n in 1..=count {
        fs::create_dir(dir.join(format!("out{n}"))).unwrap();
        config += &format!("a1.channels.c{n}.type = file\na1.sinks.k{n}.type = file_roll\n");
        config += &format!("a1.sinks.k{n}.channel = c{n}\na1.sinks.k{n}.sink.directory = out{n}\n");
    }
    fs::write(dir.join("agent.conf"), config).unwrap();
    fs::create_dir(dir.join("in")).unwrap();
    fs::hard_link(input, dir.join("in/input.log")).unwrap();
    support::settle();
    scratch
}

fn run_agent(input: &Path, source: &str, expected: &[(u64, u32)]) -> Usage {
    let scratch = prepare(input, source, expected.len());
    let dir = scratch.path();
    let usage = measure(&mut penstock(dir, "agent -f agent.conf --until-idle"));
    for (n, expected) in (1..).zip(expected) {
        let output = files_in(&dir.join(format!("out{n}")));
        assert_eq!(
            fingerprint(&output),
            *expected,
            "sink k{n} wrote something else"
        );
    }
    usage
}
