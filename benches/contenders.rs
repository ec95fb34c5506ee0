//! Runs the program in `benches/peers`, which gives Penstock's channel and other logs the same work.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::support::{Samples, Usage};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let package = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("contenders");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--quiet", "--target-dir"]);
    let status = cargo.arg(&target).current_dir(package).status().unwrap();
    assert!(status.success(), "benches/peers could not be built");
    target.join("release/contenders")
});

/// `work` is its name, batch size, threads and amount, separated by blanks.
pub fn command(log: &str, dir: &Path, work: &str) -> Command {
    let mut command = Command::new(&*PROGRAM);
    command.arg(log).arg(dir).args(work.split(' '));
    command
}

/// What some runs printed, by name.
#[derive(Default)]
pub struct Figures(HashMap<String, Vec<f64>>);

impl Figures {
    /// Runs a command that prints `NAME VALUE` lines.
    pub fn add(&mut self, command: &mut Command) {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?} failed:\n{errors}");
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            let (name, value) = line.split_once(' ').unwrap();
            let values = self.0.entry(name.to_owned()).or_default();
            values.push(value.parse().unwrap());
        }
    }

    pub fn get(&self, name: &str) -> Samples {
        self.0[name].iter().copied().collect()
    }

    /// The processor time in each second of the part called `name`, and the whole run's memory.
    pub fn usage(&self, name: &str) -> [Usage; 1] {
        [Usage {
            seconds: 1.0,
            cpu_seconds: self.get(&format!("{name}-cpu")).median(),
            peak_mib: self.get("peak").max(),
        }]
    }
}
