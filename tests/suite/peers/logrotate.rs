//! `TAILDIR` under the real logrotate, in each of its modes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;

use super::rotation::{LINES, PATTERNS, Trial, numbers};
use crate::support::{Process, Sandbox, wait_for};

/// A daemon's log, which it opens again when it is told to.
struct Log<'a>(&'a Sandbox, Mutex<File>);

impl Log<'_> {
    fn open(sandbox: &Sandbox) -> File {
        let path = sandbox.path("in/app.log");
        File::options()
            .create(true)
            .append(true)
            .open(path)
            .unwrap()
    }

    fn rotate(&self) {
        let mut command = self
            .0
            .command("logrotate", "--force --state state rotate.conf");
        let path = std::env::var("PATH").unwrap_or_default();
        let logrotate = Process::start(command.env("PATH", path + ":/usr/sbin"));
        wait_for("postrotate", || self.0.path("reopen").exists());
        *self.1.lock() = Self::open(self.0);
        fs::remove_file(self.0.path("reopen")).unwrap();
        logrotate.wait().exited(0);
    }
}

impl Write for &Log<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `directives` have commas between them, and `@` stands for the directory of the test.
fn rotate_under_load(directives: &str) {
    for pattern in PATTERNS {
        let trial = Trial::new(pattern, directives);
        let sandbox = &trial.sandbox;
        let conf = format!(
            "@in/app.log {{, rotate 100, {directives}, postrotate, \
             touch @reopen; while [ -e @reopen ]; do sleep 0.01; done, endscript, }}\n"
        );
        let root = sandbox.path("");
        let conf = conf.replace(", ", "\n");
        sandbox.write("rotate.conf", conf.replace('@', root.to_str().unwrap()));
        let log = Log(sandbox, Mutex::new(Log::open(sandbox)));
        let written = || trial.written.load(SeqCst);
        let said = std::thread::scope(|scope| {
            scope.spawn(|| {
                while written() + 1000 < LINES {
                    let goal = written() + 500;
                    wait_for("the writer", || written() >= goal);
                    log.rotate();
                    if directives.contains("dateext") {
                        // No finer time can be in a name.
                        std::thread::sleep(Duration::from_millis(800));
                    }
                }
            });
            trial.disturb_while_writing(&log)
        });
        if directives.contains("copytruncate") {
            // Lines written between the copying and the truncation are in no file.
            let mut zcat = sandbox.command("gzip", "--decompress --force --stdout");
            let kept = Process::start(zcat.args(trial.files())).wait().exited(0);
            trial.check(&said, numbers(&kept.stdout));
        } else {
            trial.check(&said, 0..LINES);
        }
    }
}

#[test]
#[ignore = "needs logrotate"]
fn a_log_that_is_renamed_arrives_once_and_in_order() {
    rotate_under_load("create");
    rotate_under_load("nocreate, compress, delaycompress, olddir @elsewhere, createolddir");
    rotate_under_load("create, compress, dateext, dateformat -%Y%m%d-%s");
}

#[test]
#[ignore = "needs logrotate, zstd, xz and bzip2"]
fn a_log_that_is_compressed_at_once_arrives_once_and_in_order() {
    rotate_under_load("create, compress, olddir old, createolddir");
    for (program, ending) in [("zstd", "zst"), ("xz", "xz"), ("bzip2", "bz2")] {
        rotate_under_load(&format!(
            "create, compress, compresscmd {program}, compressext .{ending}"
        ));
    }
}

#[test]
#[ignore = "needs logrotate"]
fn a_log_that_is_copied_arrives_once_and_in_order() {
    rotate_under_load("copy");
    rotate_under_load("renamecopy, olddir old, createolddir");
}

#[test]
#[ignore = "needs logrotate"]
fn what_copytruncate_keeps_arrives_once_and_in_order() {
    rotate_under_load("copytruncate");
    rotate_under_load("copytruncate, compress");
}
