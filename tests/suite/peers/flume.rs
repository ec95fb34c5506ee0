//! Runs real Apache Flume on loopback. It uses nothing else of the suite, so that the benchmarks
//! can include it too.

#![allow(dead_code)]

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const START_DEADLINE: Duration = Duration::from_secs(180);

/// `java`, with Flume and the programs of `tests/peers/flume` on its class path.
pub fn java(heap_mib: u32) -> Command {
    let in_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join(".peers");
    let peers = std::env::var_os("PENSTOCK_PEERS").map_or_else(in_checkout, PathBuf::from);
    let home = peers.join("flume");
    assert!(
        home.join("classes/sum").exists(),
        "Flume is not in {home:?}: run tests/peers/install-flume"
    );
    let mut java = Command::new("java");
    java.arg(format!("-Xmx{heap_mib}m"))
        .args(["-Dfile.encoding=UTF-8", "-cp"])
        .arg(format!("{0}/classes:{0}/lib/*", home.display()))
        .stdin(Stdio::null());
    java
}

/// A running Flume agent called `a1`. Dropping it kills it.
pub struct Flume {
    child: Child,
    log: PathBuf,
}

impl Flume {
    /// Starts a small agent, with its configuration and log in `dir`.
    pub fn start(dir: &Path, config: &str) -> Self {
        let mut java = java(256);
        // These start sooner and leave the other tests some processor.
        java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
        Self::start_with(java, dir, config)
    }

    /// Like [`Flume::start`], with a command from [`java`].
    pub fn start_with(mut java: Command, dir: &Path, config: &str) -> Self {
        fs::create_dir_all(dir).unwrap();
        let (file, log) = (dir.join("flume.conf"), dir.join("flume.log"));
        fs::write(&file, config).unwrap();
        let output = File::create(&log).unwrap();
        // A file channel's default directories are under the home.
        java.arg(format!("-Duser.home={}", dir.display()))
            .arg("org.apache.flume.node.Application")
            .args(["--no-reload-conf", "-n", "a1", "-f"])
            .arg(file)
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        let child = java.spawn().expect("java should start");
        Self { child, log }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The process.
    pub fn process(&self) -> &Child {
        &self.child
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Stops it as an operator would, and waits until it has ended.
    pub fn stop(mut self) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        let start = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(
                start.elapsed() < START_DEADLINE,
                "Flume did not stop:\n{}",
                self.log()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Waits until a source listens on `port`.
    pub fn wait_for_port(&mut self, port: u16) {
        self.wait_until(&format!("port {port}"), || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
        });
    }

    /// Waits for `condition`. Panics, showing the log, if Flume ends or minutes pass first.
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        while !condition() {
            let status = self.child.try_wait().unwrap();
            assert!(
                status.is_none() && start.elapsed() < START_DEADLINE,
                "waited in vain for {what}; Flume's status is {status:?}, and it logged:\n{}",
                self.log()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Flume {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
