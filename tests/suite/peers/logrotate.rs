//! `TAILDIR` under the real logrotate, with a busy writer and an agent that is killed now and then.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::process::Signal;

use crate::source_rig::pipeline;
use crate::support::{Process, Sandbox, wait_for};

const AGENT: &str = "agent -f agent.conf";

/// The numbers that the sink wrote, and those in the log and its rotated files.
fn rotate_under_load(pattern: &str, directives: &str) -> (Vec<usize>, BTreeSet<usize>) {
    let sandbox = Sandbox::new(&["in", "out"]);
    let log = sandbox.path("in/app.log");
    let keys = format!("type = taildir\nfilegroups = g\nfilegroups.g = in/{pattern}");
    sandbox.write("agent.conf", pipeline(&keys));
    sandbox.write(
        "rotate.conf",
        format!("{log:?} {{\nrotate 100\n{directives}\n}}\n"),
    );
    let open = || {
        fs::File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap()
    };
    let (written, must_reopen, is_over) = (
        AtomicUsize::new(0),
        AtomicBool::new(false),
        AtomicBool::new(false),
    );
    let write_more = || {
        let goal = written.load(SeqCst) + 500;
        wait_for("the writer", || written.load(SeqCst) >= goal);
    };
    let mut agent = Some(sandbox.start(AGENT));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut file = open();
            // The limit ends the thread if the test fails.
            while !is_over.load(SeqCst) && written.load(SeqCst) < 2_000_000 {
                if must_reopen.load(SeqCst) {
                    file = open();
                    must_reopen.store(false, SeqCst);
                }
                let number = written.fetch_add(1, SeqCst);
                // Lines that never span a page are copied whole or not at all.
                file.write_all(format!("{number:031}\n").as_bytes())
                    .unwrap();
                std::thread::sleep(Duration::from_micros(20));
            }
        });
        for round in 0..9 {
            if round % 3 == 2 {
                agent = None;
            } else {
                let before = written.load(SeqCst);
                let last = || {
                    sandbox
                        .output("out")
                        .lines()
                        .next_back()?
                        .parse::<usize>()
                        .ok()
                };
                wait_for("the agent to catch up", || {
                    last().is_some_and(|last| last > before)
                });
            }
            write_more();
            let mut command = sandbox.command("logrotate", "--force --state state rotate.conf");
            let path = std::env::var("PATH").unwrap_or_default();
            Process::start(command.env("PATH", path + ":/usr/sbin"))
                .wait()
                .exited(0);
            must_reopen.store(true, SeqCst);
            write_more();
            agent.get_or_insert_with(|| sandbox.start(AGENT));
        }
        is_over.store(true, SeqCst);
    });
    let last = format!("{:031}\n", written.load(SeqCst) - 1);
    wait_for("the last line", || sandbox.output("out").contains(&last));
    agent.unwrap().stop(Signal::TERM).exited(0);
    sandbox.run("agent -f agent.conf --until-idle").exited(0);

    let numbers = |text: &str| {
        text.lines()
            .map(|line| line.parse().unwrap())
            .collect::<Vec<_>>()
    };
    let mut on_disk = BTreeSet::new();
    for name in sandbox.list("in") {
        let mut bytes = fs::read(sandbox.path("in").join(&name)).unwrap();
        if name.ends_with(".gz") {
            bytes = std::io::read_to_string(flate2::read::GzDecoder::new(&*bytes))
                .unwrap()
                .into();
        }
        on_disk.extend(numbers(str::from_utf8(&bytes).unwrap()));
    }
    (numbers(&sandbox.output("out")), on_disk)
}

#[test]
#[ignore = "needs logrotate"]
fn with_create_every_line_arrives_once() {
    for pattern in ["app.log", "app.log.*"] {
        for directives in ["create", "create\ncompress\ndelaycompress"] {
            let (mut sent, on_disk) = rotate_under_load(pattern, directives);
            sent.sort();
            assert!(
                sent.iter().eq(&on_disk),
                "{pattern} {directives}: {} of {}",
                sent.len(),
                on_disk.len()
            );
        }
    }
}

/// Lines written between the copying and the truncation are in no file, and may or may not be read.
#[test]
#[ignore = "needs logrotate"]
fn with_copytruncate_every_line_that_logrotate_kept_arrives_once() {
    for pattern in ["app.log", "app.log.*"] {
        for directives in ["copytruncate", "copytruncate\ncompress"] {
            let (sent, on_disk) = rotate_under_load(pattern, directives);
            let distinct: BTreeSet<_> = sent.iter().copied().collect();
            let (repeated, lost) = (
                sent.len() - distinct.len(),
                on_disk.difference(&distinct).count(),
            );
            assert_eq!((repeated, lost), (0, 0), "{pattern} {directives}");
        }
    }
}
