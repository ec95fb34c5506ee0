//! Running processes, and measuring what they use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::PATIENCE;

/// The `penstock` binary, to run in `dir` with arguments separated by blanks.
pub fn penstock(dir: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    command.args(args.split_whitespace());
    if !args.contains("--log-level") {
        command.args(["--log-level", "warn"]);
    }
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

impl Usage {
    /// What a running process has used, and the time since `start`.
    pub fn so_far(child: &Child, start: Instant) -> Self {
        Self {
            seconds: start.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds(child),
            peak_mib: peak_mib(child).expect("the process should still run"),
        }
    }

    /// Runs `work`, and says what the processes used meanwhile. Their peak may be from before.
    pub fn during<T>(processes: &[&Child], work: impl FnOnce() -> T) -> (T, Self) {
        let start = Instant::now();
        let so_far = || -> Self { processes.iter().map(|it| Self::so_far(it, start)).sum() };
        let (before, result, mut usage) = (so_far(), work(), so_far());
        usage.cpu_seconds -= before.cpu_seconds;
        (result, usage)
    }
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
    memory_mib(child, "VmHWM:")
}

/// One of the kernel's figures for a running process's memory, by its `label` in `status`.
pub fn memory_mib(child: &Child, label: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(label))?;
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
        Usage::so_far(&self.child, self.launched)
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
            let pause = |_: &f64| {
                if start.elapsed() > PATIENCE {
                    let _ = kill_process(Pid::from_child(&child), Signal::KILL);
                }
                std::thread::sleep(Duration::from_millis(10));
            };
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
