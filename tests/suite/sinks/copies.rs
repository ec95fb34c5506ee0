//! Whose unfinished file it is, after a channel is copied or moved or a sink is renamed.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::channel::{copy_of, files, open, put_numbers};
use crate::support::{Process, Sandbox, wait_for};

/// The keys of each kind of sink, before its directory.
const KINDS: &[&str] = &[
    "type = file_roll \n sink.rollInterval = 0 \n sink.directory = ",
    #[cfg(feature = "hdfs")]
    "type = hdfs \n hdfs.fileType = DataStream \n hdfs.rollCount = 0 \n hdfs.rollSize = 0 \n hdfs.path = file://",
    #[cfg(feature = "hdfs")]
    "type = hdfs \n hdfs.fileType = DataStream \n hdfs.rollCount = 0 \n hdfs.rollSize = 0 \n hdfs.emptyInUseSuffix = true \n hdfs.path = file://",
];

fn lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("{number:<100}\n")).collect()
}

struct Crashed {
    sandbox: Sandbox,
    kind: &'static str,
    file: PathBuf,
}

impl Crashed {
    /// The sink `k1` of the channel in `data` was killed when it had committed events 0 to 4 and
    /// written 5 to 9 as well.
    fn new(kind: &'static str) -> Self {
        let (sandbox, file) = (Sandbox::new(&[]), PathBuf::new());
        let mut crashed = Self {
            sandbox,
            kind,
            file,
        };
        let data = crashed.sandbox.path("data");
        put_numbers(&open(&data), 0..5);
        let agent = crashed.start("data", "k1", "out", "");
        wait_for("the commit", || {
            crashed.sandbox.run("dump data").stdout.is_empty()
                && crashed.sandbox.output("out") == lines(0..5)
        });
        agent.stop(Signal::KILL);
        let channel = open(&data);
        put_numbers(&channel, 5..10);
        let cursors = channel.chain().unwrap().cursors("sink/k1/file").unwrap();
        let (name, _) = cursors.iter().next().unwrap();
        let (mut take, end) = (channel.take().unwrap(), lines(0..10).len() as u64);
        (take.set_cursor(name.replace("file", "claim"), end.to_be_bytes())).unwrap();
        take.commit().unwrap();
        crashed.file = files(&crashed.sandbox.path("out")).remove(0);
        crashed.writer().write_all(lines(5..10).as_bytes()).unwrap();
        crashed
    }

    fn writer(&self) -> fs::File {
        fs::File::options().append(true).open(&self.file).unwrap()
    }

    /// Each channel's agent has a state directory of its own.
    fn start(&self, data: &str, sink: &str, out: &str, flags: &str) -> Process {
        let keys = format!(
            "channel = c1 \n {}{}",
            self.kind,
            self.sandbox.path(out).display()
        );
        let keys = keys
            .lines()
            .map(|key| format!("a1.sinks.{sink}.{}\n", key.trim()));
        let channel = "a1.channels = c1\na1.channels.c1.type = file\na1.channels.c1.dataDirs";
        let text = format!(
            "{channel} = {data}\na1.sinks = {sink}\n{}",
            String::from_iter(keys)
        );
        self.sandbox.write("agent.conf", text);
        (self.sandbox).start(&format!(
            "agent -f agent.conf --state-dir {data}-state {flags}"
        ))
    }

    fn run(&self, data: &str, sink: &str, out: &str) -> String {
        self.start(data, sink, out, "--until-idle")
            .wait()
            .exited(0)
            .stderr
    }

    fn copy_to(&self, name: &str) {
        let copy = copy_of(&self.sandbox.path("data"));
        fs::rename(copy.keep(), self.sandbox.path(name)).unwrap();
    }

    fn remove_original(&self) {
        fs::remove_dir_all(self.sandbox.path("data")).unwrap();
    }

    fn expect_untouched(&self, log: &str) {
        assert!(log.contains("is left as it is"), "{}: {log}", self.kind);
        assert_eq!(
            fs::read_to_string(&self.file).unwrap(),
            lines(0..10),
            "{}",
            self.kind
        );
    }

    fn expect_each_once(&self) {
        assert_eq!(self.sandbox.output("out"), lines(0..10), "{}", self.kind);
        assert!(!self.sandbox.list("out").concat().contains(".tmp"));
    }
}

#[test]
fn a_copy_leaves_the_file_to_the_original_wherever_it_writes() {
    for kind in KINDS {
        let crashed = Crashed::new(kind);
        for (copy, out) in [("drill", "scratch"), ("twin", "out")] {
            crashed.copy_to(copy);
            crashed.expect_untouched(&crashed.run(copy, "k1", out));
        }
        assert_eq!(crashed.sandbox.output("scratch"), lines(5..10));
        crashed.run("data", "k1", "out");
        assert_eq!(crashed.sandbox.output("out"), lines(0..10) + &lines(5..10));
    }
}

#[test]
fn without_the_original_in_sight_a_copy_leaves_a_file_that_is_open_or_elsewhere() {
    for kind in KINDS {
        let crashed = Crashed::new(kind);
        crashed.copy_to("drill");
        crashed.copy_to("twin");
        crashed.remove_original();
        crashed.expect_untouched(&crashed.run("drill", "k1", "scratch"));
        let _original = crashed.writer();
        crashed.expect_untouched(&crashed.run("twin", "k1", "out"));
    }
}

#[test]
fn a_restored_channel_leaves_a_file_that_was_finished_since() {
    for kind in KINDS
        .iter()
        .filter(|kind| kind.contains("roll ") || kind.contains("InUse"))
    {
        let crashed = Crashed::new(kind);
        crashed.copy_to("backup");
        crashed.run("data", "k1", "out");
        // As if the original had gone on in the same file.
        crashed.writer().write_all(lines(5..10).as_bytes()).unwrap();
        crashed.remove_original();
        crashed.expect_untouched(&crashed.run("backup", "k1", "out"));
    }
}

#[test]
fn a_crash_repeats_nothing_if_the_channel_is_then_moved_or_the_sink_renamed() {
    for kind in KINDS {
        let crashed = Crashed::new(kind);
        crashed.run("data", "renamed", "out");
        crashed.expect_each_once();

        let crashed = Crashed::new(kind);
        fs::rename(crashed.sandbox.path("data"), crashed.sandbox.path("moved")).unwrap();
        crashed.run("moved", "k1", "out");
        crashed.expect_each_once();

        // As to another volume.
        let crashed = Crashed::new(kind);
        crashed.copy_to("moved");
        crashed.remove_original();
        crashed.run("moved", "k1", "out");
        crashed.expect_each_once();
    }
}

#[test]
fn a_sink_of_any_kind_finishes_the_file_of_one_that_was_removed() {
    for (index, kind) in KINDS.iter().enumerate() {
        let mut crashed = Crashed::new(kind);
        crashed.kind = KINDS[(index + 1) % KINDS.len()];
        crashed.run("data", "other", "elsewhere");
        assert_eq!(crashed.sandbox.output("out"), lines(0..5), "{kind}");
        assert_eq!(crashed.sandbox.output("elsewhere"), lines(5..10));
        assert!(!crashed.sandbox.list("out").concat().contains(".tmp"));
    }
}

#[test]
fn a_restored_channel_keeps_what_its_original_wrote_later() {
    for kind in KINDS {
        let crashed = Crashed::new(kind);
        crashed.copy_to("backup");
        crashed
            .writer()
            .write_all(lines(10..12).as_bytes())
            .unwrap();
        crashed.remove_original();
        let log = crashed.run("backup", "k1", "out");
        assert!(log.contains("no record of writing them"), "{kind}: {log}");
        assert_eq!(crashed.sandbox.output("out"), lines(0..12) + &lines(5..10));
    }
}

#[test]
fn names_go_on_from_those_of_a_run_whose_clock_was_ahead() {
    for kind in KINDS {
        let crashed = Crashed::new(kind);
        let channel = open(&crashed.sandbox.path("data"));
        let number = channel.cursor("sink/k1/number").unwrap().unwrap();
        let number = i64::from_be_bytes(number.try_into().unwrap());
        assert!(crashed.file.to_str().unwrap().contains(&number.to_string()));
        let (mut take, ahead) = (channel.take().unwrap(), number + 86_400_000);
        take.set_cursor("sink/k1/number", ahead.to_be_bytes())
            .unwrap();
        take.commit().unwrap();
        drop(channel);
        crashed.run("data", "renamed", "out");
        assert!(crashed.sandbox.list("out")[1].contains(&(ahead + 1).to_string()));
    }
}
