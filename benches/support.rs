//! Inputs, processes and timing for the benchmarks.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tempfile::TempDir;

/// The length of a generated line, with its line feed.
pub const LINE_BYTES: usize = 200;
/// The values of `state=` in generated lines, each as likely as the others.
pub const STATES: [&str; 4] = ["CZ", "US", "DE", "FR"];

/// The share of the usual work to do: `PENSTOCK_BENCH_SCALE`, or all.
pub fn scale() -> f64 {
    std::env::var("PENSTOCK_BENCH_SCALE").map_or(1.0, |text| text.parse().expect("a number"))
}

/// The size of an input at this scale.
pub fn scaled(usual: usize) -> usize {
    (usual as f64 * scale()).ceil() as usize
}

/// How often to repeat a measurement at this scale.
pub fn runs(usual: usize) -> usize {
    if scale() < 1.0 { 1 } else { usual }
}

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
    let line = |number| {
        let (host, state) = (rng.u8(..), STATES[rng.usize(..STATES.len())]);
        let mut line = String::with_capacity(LINE_BYTES);
        line += &format!("192.0.2.{host} [01/Mar/2026:10:00:00] id={number} state={state} GET /");
        line += &filler[rng.usize(..2048)..][..LINE_BYTES - 1 - line.len()];
        line
    };
    write_each(path, (0..count).map(line));
}

/// Writes and syncs the lines, each with a line feed.
pub fn write_each(path: &Path, lines: impl Iterator<Item = impl AsRef<[u8]>>) {
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path).unwrap());
    for line in lines {
        out.write_all(line.as_ref())
            .and_then(|()| out.write_all(b"\n"))
            .unwrap();
    }
    out.into_inner().unwrap().sync_all().unwrap();
}

/// Makes a file beside `input`, with `extension`, of what `change` makes of its lines.
pub fn rewrite_lines(
    input: &Path,
    extension: &str,
    change: impl Fn(&str) -> Option<String>,
) -> PathBuf {
    let output = input.with_extension(extension);
    let lines = BufReader::with_capacity(1 << 20, File::open(input).unwrap()).lines();
    write_each(&output, lines.filter_map(|line| change(&line.unwrap())));
    output
}

/// The lengths of the files together.
pub fn bytes_in(files: &[PathBuf]) -> u64 {
    files
        .iter()
        .map(|file| file.metadata().unwrap().len())
        .sum()
}

/// A loopback address that nothing listens on.
pub fn free_address() -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.local_addr().unwrap()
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

impl std::iter::Sum for Usage {
    /// What processes that ran side by side used together.
    fn sum<Each: Iterator<Item = Self>>(each: Each) -> Self {
        each.fold(Self::default(), |total, one| Self {
            seconds: total.seconds.max(one.seconds),
            cpu_seconds: total.cpu_seconds + one.cpu_seconds,
            peak_mib: total.peak_mib + one.peak_mib,
        })
    }
}

/// The most memory that a running process has held.
pub fn peak_mib(child: &Child) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0)
}

/// The processor time, user and system, of a process that has not been waited for.
pub fn cpu_seconds(child: &Child) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    let ticks = fields.skip(11).take(2).map(|n| n.parse::<f64>().unwrap());
    ticks.sum::<f64>() / 100.0
}

/// A process that is killed when dropped, so that a failed benchmark leaves none behind.
pub struct Running {
    pub child: Child,
    pub launched: Instant,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self {
            launched: Instant::now(),
            child: command.spawn().unwrap(),
        }
    }

    /// What it has used so far.
    pub fn usage(&self) -> Usage {
        Usage {
            seconds: self.launched.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds(&self.child),
            peak_mib: peak_mib(&self.child).expect("the process should still run"),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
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
    usage.cpu_seconds = cpu_seconds(&child);
    assert!(child.wait().unwrap().success(), "{command:?} failed");
    usage
}

/// Copies a file with `dd bs=4M conv=fsync`, the yardstick for moving it durably.
///
/// A virtual machine's host may first have to find the memory that the copy's page cache takes,
/// which is several times slower. So this is the best of three copies, each of which takes over the
/// memory of the last.
pub fn synced_copy(from: &Path, to: &Path) -> Usage {
    let copy = |_| {
        let _ = fs::remove_file(to);
        let mut dd = Command::new("dd");
        dd.arg(format!("if={}", from.display()))
            .arg(format!("of={}", to.display()));
        measure(dd.args(["bs=4M", "conv=fsync", "status=none"]))
    };
    let by_time = |a: &Usage, b: &Usage| a.seconds.total_cmp(&b.seconds);
    (0..3).map(copy).min_by(by_time).unwrap()
}

/// Builds, in `dir`, a library for `LD_PRELOAD` that makes every sync take 5 ms longer.
pub fn slow_sync_library(dir: &Path) -> PathBuf {
    let library = dir.join("slow_sync.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/slow_sync.c");
    measure(
        Command::new("cc")
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(&library),
    );
    library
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
    /// One figure of each run.
    pub fn of<Run>(runs: &[Run], figure: impl Fn(&Run) -> f64) -> Self {
        runs.iter().map(figure).collect()
    }

    pub fn min(&self) -> f64 {
        self.0[0]
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    pub fn max(&self) -> f64 {
        self.0[self.0.len() - 1]
    }
}

/// Waits for an agent to bring something about.
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(180),
            "the agent is stuck"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
}
