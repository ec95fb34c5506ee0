//! Runs the real binary in a scratch directory.

pub mod four_way;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::{NamedTempFile, TempDir};

/// The binary under test.
pub const PENSTOCK: &str = env!("CARGO_BIN_EXE_penstock");

/// Waits until `condition` holds, and fails the test if that takes a minute.
#[track_caller]
pub fn wait_for(what: &str, condition: impl FnMut() -> bool) {
    assert!(eventually(condition), "gave up waiting for {what}");
}

/// The same, for a caller that has more to say about a failure.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > Duration::from_secs(60) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// `bytes` with a bit flipped, or with a stretch overwritten, left out, repeated or cut off.
pub fn mutated(rng: &mut fastrand::Rng, bytes: &[u8]) -> Vec<u8> {
    let (mut bytes, start) = (bytes.to_vec(), rng.usize(..bytes.len()));
    let longest = 1 << rng.u8(..10);
    let stretch = start..bytes.len().min(start + rng.usize(1..=longest));
    match rng.u8(..6) {
        0 => bytes[start] ^= 1 << rng.u8(..8),
        1 => rng.fill(&mut bytes[stretch]),
        2 => bytes[stretch].fill([0, 0x7f, 0x80, 0xff][rng.usize(..4)]),
        3 => drop(bytes.drain(stretch)),
        4 => drop(bytes.splice(start..start, bytes[stretch].to_vec())),
        _ => bytes.truncate(start),
    }
    bytes
}

/// A scratch directory. Commands run in it, so configurations can use relative paths, and their
/// `HOME` is its subdirectory `home`. It has a run directory of its own.
pub struct Sandbox(TempDir, TempDir);

impl Sandbox {
    /// An empty one, but for the directories named.
    pub fn new(dirs: &[&str]) -> Self {
        let sandbox = Self(TempDir::new().unwrap(), private_dir());
        dirs.iter()
            .for_each(|dir| fs::create_dir_all(sandbox.path(dir)).unwrap());
        sandbox
    }

    /// The absolute path of something in it.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the directories above it.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// The sorted names in a directory; none if it is missing.
    pub fn list(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).into_iter().flatten();
        let mut names: Vec<String> = entries
            .map(|entry| entry.unwrap().file_name().to_string_lossy().into())
            .collect();
        names.sort();
        names
    }

    /// What a `file_roll` sink wrote to `dir`: its files joined, in the order they were made.
    pub fn output_bytes(&self, dir: &str) -> Vec<u8> {
        let mut names = self.list(dir);
        names.retain(|name| !name.starts_with('.'));
        let numbers = |name: &String| {
            name.split(|c: char| !c.is_ascii_digit())
                .filter_map(|n| n.parse().ok())
                .collect()
        };
        names.sort_by_key::<Vec<u64>, _>(numbers);
        let read = |name: &String| fs::read(self.path(dir).join(name)).unwrap_or_default();
        names.iter().map(read).collect::<Vec<_>>().concat()
    }

    /// The same as text.
    pub fn output(&self, dir: &str) -> String {
        String::from_utf8_lossy(&self.output_bytes(dir)).into()
    }

    /// A command that runs in the sandbox, with arguments separated by blanks.
    pub fn command(&self, program: impl AsRef<Path>, args: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .args(args.split_whitespace())
            .current_dir(self.0.path());
        // So that a tool finds no other test's agent.
        command.env("PENSTOCK_RUN_DIR", self.1.path());
        command.env("HOME", self.path("home")).stdin(Stdio::null());
        command
    }

    /// Starts `penstock` with arguments separated by blanks.
    pub fn start(&self, args: &str) -> Process {
        Process::start(&mut self.command(PENSTOCK, args))
    }

    /// Runs `penstock` to its end.
    #[track_caller]
    pub fn run(&self, args: &str) -> Outcome {
        self.start(args).wait()
    }

    /// Saves `configuration` as `agent.conf`, and runs it until idle, which must succeed.
    #[track_caller]
    pub fn run_until_idle(&self, configuration: impl AsRef<[u8]>) -> Outcome {
        self.write("agent.conf", configuration);
        self.run("agent -f agent.conf --until-idle").exited(0)
    }
}

fn private_dir() -> TempDir {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    (tempfile::Builder::new().permissions(private).tempdir()).unwrap()
}

/// A running command. Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts it, keeping its output.
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    /// Its standard input, which must be a pipe. Dropping that ends the input.
    #[cfg(feature = "net")]
    pub fn input(&mut self) -> std::process::ChildStdin {
        self.child.stdin.take().unwrap()
    }

    /// Its standard output so far.
    #[cfg(feature = "net")]
    pub fn output(&self) -> String {
        text_of(&self.stdout)
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        text_of(&self.stderr)
    }

    /// Waits until its standard error contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_ended = || {
            waitid(WaitId::Pid(Pid::from_child(&self.child)), options)
                .unwrap()
                .is_some()
        };
        eventually(|| has_ended() || self.log().contains(text));
        assert!(
            self.log().contains(text),
            "{text:?} is not in the log:\n{}",
            self.log()
        );
    }

    /// Its process id.
    #[cfg(feature = "net")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends it a signal, and waits for it to end.
    #[track_caller]
    pub fn stop(self, signal: Signal) -> Outcome {
        self.signal(signal);
        self.wait()
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        assert!(
            eventually(|| self.child.try_wait().unwrap().is_some()),
            "it did not end:\n{}",
            self.log()
        );
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: text_of(&self.stdout),
            stderr: self.log(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into()
}

/// How a command ended.
pub struct Outcome {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that its output, standard or error, contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.contains(text),
            "{text:?} is not in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that it does not.
    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.contains(text),
            "{text:?} is in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}
