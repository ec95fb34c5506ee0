//! Runs real HDFS on loopback, with Hadoop's own client and readers. It uses nothing else of the
//! suite, so that the benchmarks can include it too.

#![allow(dead_code)]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(180);
/// These start sooner and leave the other tests some processor.
const SMALL: &[&str] = &["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

fn home() -> PathBuf {
    let in_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join(".peers");
    let peers = std::env::var_os("PENSTOCK_PEERS").map_or_else(in_checkout, PathBuf::from);
    let home = peers.join("hadoop");
    assert!(
        home.join("classes/sum").exists(),
        "Hadoop is not in {home:?}: run tests/peers/install-hadoop"
    );
    home
}

/// Adds what Flume's `hdfs` sink needs to the class path of a `java` command.
pub fn with_flume_hdfs(mut java: Command) -> Command {
    let mut from_flag = java.get_args().skip_while(|arg| *arg != "-cp");
    let mut class_path = from_flag.nth(1).unwrap().to_owned();
    class_path.push(format!(":{}/flume/*", home().display()));
    // The last one counts.
    java.arg("-cp").arg(class_path);
    java
}

/// A cluster with one DataNode, or three. Dropping it kills it.
pub struct Hadoop {
    dir: PathBuf,
    java_options: &'static [&'static str],
    /// It has the NameNodes.
    console: Child,
    answers: BufReader<ChildStdout>,
    data_nodes: Vec<Child>,
    /// Its `fs.defaultFS`.
    pub url: String,
}

impl Hadoop {
    /// Starts a small one in `dir`. The mode is `plain`, `triple` for three DataNodes, `ha` or
    /// `secure`, or `none` for the readers alone.
    pub fn start(dir: &Path, mode: &str) -> Self {
        Self::start_with(dir, mode, SMALL)
    }

    /// Starts one that is to be measured.
    pub fn start_at_full_speed(dir: &Path) -> Self {
        Self::start_with(dir, "plain", &["-Xmx1g"])
    }

    fn start_with(dir: &Path, mode: &str, java_options: &'static [&'static str]) -> Self {
        fs::create_dir_all(dir).unwrap();
        let mut java = java(dir, java_options, "");
        java.arg("Console").arg(dir).arg(mode);
        let piped = java.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut console = piped.spawn().expect("java should start");
        let mut hadoop = Self {
            dir: dir.into(),
            java_options,
            answers: BufReader::new(console.stdout.take().unwrap()),
            console,
            data_nodes: Vec::new(),
            url: String::new(),
        };
        hadoop.url = hadoop.answer();
        if mode == "triple" {
            (0..2).for_each(|_| hadoop.spawn_data_node());
        }
        if mode != "none" {
            hadoop.start_data_node();
            hadoop.shell("-chmod 777 /");
        }
        hadoop
    }

    /// Where its `core-site.xml` is.
    pub fn conf_dir(&self) -> PathBuf {
        self.dir.join("conf")
    }

    fn spawn_data_node(&mut self) {
        let conf = format!("{}:", self.conf_dir().display());
        let mut java = java(&self.dir, self.java_options, &conf);
        let krb5 = self.dir.join("krb5.conf");
        let data = self.dir.join(format!("data{}", self.data_nodes.len()));
        java.arg(format!("-Djava.security.krb5.conf={}", krb5.display()));
        java.arg("org.apache.hadoop.hdfs.server.datanode.DataNode");
        java.arg(format!("-Ddfs.datanode.data.dir={}", data.display()));
        let child = java.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        self.data_nodes.push(child.unwrap());
    }

    /// Starts a DataNode, with any data that it had, and waits until the cluster stores files.
    pub fn start_data_node(&mut self) {
        self.spawn_data_node();
        let (start, count) = (Instant::now(), self.data_nodes.len().to_string());
        while self.ask("data-nodes") != count || self.ask("can-store") != "true" {
            let has_ended = (self.data_nodes.iter_mut()).any(|it| it.try_wait().unwrap().is_some());
            assert!(!has_ended && start.elapsed() < DEADLINE, "{}", self.log());
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// The last DataNode's process.
    pub fn data_node(&self) -> &Child {
        self.data_nodes.last().unwrap()
    }

    /// `kill -9` of the last DataNode.
    pub fn kill_data_node(&mut self) {
        if let Some(mut child) = self.data_nodes.pop() {
            let _ = (child.kill(), child.wait());
        }
    }

    /// Gives a command of `tests/peers/hadoop/Console.java`, which must succeed.
    pub fn ask(&mut self, command: &str) -> String {
        writeln!(self.console.stdin.as_mut().unwrap(), "{command}").unwrap();
        self.answer()
    }

    /// Runs `hdfs dfs` with arguments separated by blanks.
    pub fn shell(&mut self, args: &str) {
        let status = self.ask(&format!("shell {args}"));
        assert_eq!(status, "0", "{}", self.log());
    }

    /// The paths of the files under `dir`, from there.
    pub fn list(&mut self, dir: &str) -> Vec<String> {
        let names = self.ask(&format!("list {dir}"));
        names.split_whitespace().map(String::from).collect()
    }

    /// Those paths, each with what Hadoop's readers make of the file. A SequenceFile must end in
    /// `.seq`, and gives a line for each key and value.
    pub fn read(&mut self, dir: &str) -> Vec<(String, Vec<u8>)> {
        let copies = tempfile::tempdir_in(&self.dir).unwrap();
        self.ask(&format!("read {dir} {}", copies.path().display()));
        let with_content = |name: String| {
            let content = fs::read(copies.path().join(&name)).unwrap();
            (name, content)
        };
        self.list(dir).into_iter().map(with_content).collect()
    }

    fn answer(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        match line.strip_prefix("ok ") {
            Some(answer) => answer.trim().into(),
            None => panic!("Hadoop failed:\n{}", self.log()),
        }
    }

    /// The end of what its processes have logged.
    pub fn log(&self) -> String {
        let log = fs::read(self.dir.join("log")).unwrap();
        String::from_utf8_lossy(&log[log.len().saturating_sub(6000)..]).into()
    }
}

impl Drop for Hadoop {
    fn drop(&mut self) {
        while !self.data_nodes.is_empty() {
            self.kill_data_node();
        }
        let _ = (self.console.kill(), self.console.wait());
    }
}

fn java(dir: &Path, options: &[&str], class_path: &str) -> Command {
    let log = File::options()
        .create(true)
        .append(true)
        .open(dir.join("log"));
    let mut java = Command::new("java");
    java.args(options)
        .arg("--add-opens=java.security.jgss/sun.security.krb5=ALL-UNNAMED")
        .arg(format!("-Djava.io.tmpdir={}", dir.display()))
        .arg("-cp")
        .arg(format!(
            "{class_path}{0}/classes:{0}/lib/*",
            home().display()
        ))
        .stderr(log.unwrap());
    java
}
