//! Inputs, timing and tables for the benchmarks.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tempfile::TempDir;

/// The length of a generated line, with its line feed.
pub const LINE_BYTES: usize = 200;
/// The values of `state=` in generated lines, each as likely as the others.
pub const STATES: [&str; 4] = ["CZ", "US", "DE", "FR"];

/// A scratch directory on a real disk, since `/tmp` may be in memory.
pub fn scratch() -> TempDir {
    let parent =
        std::env::var_os("PENSTOCK_BENCH_DIR").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    fs::create_dir_all(&parent).unwrap();
    TempDir::new_in(parent).unwrap()
}

/// Writes and syncs `count` distinct lines like an access log's.
pub fn write_lines(path: &Path, count: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    let filler: String = std::iter::repeat_with(|| rng.alphanumeric())
        .take(4096)
        .collect();
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path).unwrap());
    let mut line = Vec::new();
    for number in 0..count {
        line.clear();
        let (host, state) = (rng.u8(..), STATES[rng.usize(..STATES.len())]);
        write!(
            line,
            "192.0.2.{host} [01/Mar/2026:10:00:00] id={number} state={state} GET /"
        )
        .unwrap();
        line.extend_from_slice(
            &filler.as_bytes()[rng.usize(..2048)..][..LINE_BYTES - 1 - line.len()],
        );
        line.push(b'\n');
        out.write_all(&line).unwrap();
    }
    out.into_inner().unwrap().sync_all().unwrap();
}

/// The files in `dir`, in order of name.
pub fn files_in(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    files
}

/// The length and checksum of some files joined together.
pub fn fingerprint(files: &[PathBuf]) -> (u64, u32) {
    let (mut len, mut hasher, mut buffer) = (0, crc32fast::Hasher::new(), vec![0; 1 << 20]);
    for path in files {
        let mut file = File::open(path).unwrap();
        while let read @ 1.. = file.read(&mut buffer).unwrap() {
            hasher.update(&buffer[..read]);
            len += read as u64;
        }
    }
    (len, hasher.finalize())
}

/// Lets the disk finish what earlier runs left it, such as freeing deleted files.
pub fn settle() {
    rustix::fs::sync();
    std::thread::sleep(Duration::from_millis(200));
}

/// The `penstock` binary, to run in `dir` with arguments separated by blanks.
pub fn penstock(dir: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    command
        .args(args.split_whitespace())
        .args(["--log-level", "warn"]);
    command
        .current_dir(dir)
        .env("HOME", dir)
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    command
}

/// What a process used.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

/// The most memory that a running process has held.
pub fn peak_mib(child: &Child) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0)
}

/// Runs a command, which must succeed.
pub fn measure(command: &mut Command) -> Usage {
    let start = Instant::now();
    let mut child = command.spawn().unwrap();
    let mut usage = Usage::default();
    std::thread::scope(|scope| {
        // A finished process no longer shows its memory, so it is read while the process runs.
        let watcher = scope.spawn(|| {
            let pause = |_: &f64| std::thread::sleep(Duration::from_millis(10));
            std::iter::from_fn(|| peak_mib(&child))
                .inspect(pause)
                .last()
        });
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&child)), options).unwrap();
        usage.seconds = start.elapsed().as_secs_f64();
        usage.peak_mib = watcher.join().unwrap().unwrap_or_default();
    });
    let stat = fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
    let ticks = stat
        .rsplit(')')
        .next()
        .unwrap()
        .split_whitespace()
        .skip(11)
        .take(2);
    usage.cpu_seconds = ticks
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0;
    assert!(child.wait().unwrap().success(), "{command:?} failed");
    usage
}

/// Copies a file with `dd bs=4M conv=fsync`, the yardstick for moving it durably.
pub fn synced_copy(from: &Path, to: &Path) -> Usage {
    let mut dd = Command::new("dd");
    dd.arg(format!("if={}", from.display()))
        .arg(format!("of={}", to.display()));
    measure(dd.args(["bs=4M", "conv=fsync", "status=none"]))
}

/// Several measurements of one thing.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<Values: IntoIterator<Item = f64>>(values: Values) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Samples {
    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    pub fn max(&self) -> f64 {
        self.0[self.0.len() - 1]
    }
}

impl std::fmt::Display for Samples {
    /// The median, then the range.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = f.precision().unwrap_or(2);
        let (median, min, max) = (self.median(), self.0[0], self.max());
        write!(f, "{median:.digits$} ({min:.digits$}-{max:.digits$})")
    }
}

/// Starts a Markdown table whose column titles are separated by ` | `.
pub fn table(titles: &str) {
    println!(
        "| {titles} |\n|{}",
        "---|".repeat(titles.split(" | ").count())
    );
}

/// Prints how a figure stands against the most that it may be.
pub fn at_most(what: &str, figure: f64, limit: f64) {
    let verdict = if figure <= limit { "met" } else { "MISSED" };
    println!("{what}: {figure:.2}; target at most {limit}: {verdict}");
}

/// Prints how a figure stands against the least that it may be.
#[cfg(feature = "net")]
pub fn at_least(what: &str, figure: f64, limit: f64) {
    let verdict = if figure >= limit { "met" } else { "MISSED" };
    println!("{what}: {figure:.2}; target at least {limit}: {verdict}");
}

/// Waits for an agent to bring something about.
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(600),
            "the agent is stuck"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
}
