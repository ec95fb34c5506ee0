//! Stored positions: rewound, shared with another agent, or written by an earlier release.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use super::rotation::lines;
use super::{sends_only, tail};
use crate::source_rig::{Rig, gzip, pipeline};
use crate::support::Sandbox;

#[test]
fn a_rewind_sends_the_one_generation_that_it_names() {
    for (paths, name, again) in [
        ("in/app.log", "app.log", 200..300),
        ("in/app.log", "app.log.1", 100..200),
        ("in/*", "app.log.2", 0..100),
    ] {
        let sandbox = Sandbox::new(&["out"]);
        let agent = pipeline(&format!("type = taildir\npaths = {paths}"));
        for first in [0, 100, 200] {
            for (from, to) in [
                ("in/app.log.1", "in/app.log.2"),
                ("in/app.log", "in/app.log.1"),
            ] {
                let _ = fs::rename(sandbox.path(from), sandbox.path(to));
            }
            sandbox.write("in/app.log", lines(first..first + 100));
            sandbox.run_until_idle(&agent);
        }
        (sandbox.run(&format!("rewind -f agent.conf r in/{name}"))).exited(0);
        for _ in 0..2 {
            sandbox.run_until_idle(&agent);
            assert_eq!(sandbox.output("out"), lines(0..300) + &lines(again.clone()));
        }
    }
}

#[test]
fn two_agents_that_run_with_one_position_file_each_send_every_line_once() {
    let first = tail("app.log", "writePosInterval = 1");
    let root = first.path("..");
    let second = Rig::new(&first.config.replace('@', root.to_str().unwrap()));
    let mut rigs = [first, second];
    rigs[0].write("app.log", "");
    rigs.iter_mut().for_each(Rig::settle);
    for round in 0..6 {
        rigs[0].append("app.log", lines(round * 100..round * 100 + 100));
        // One is ahead and exports its position, and the other then starts.
        rigs[1 - round % 2].kill();
        sends_only(&mut rigs[round % 2], &lines(0..round * 100 + 100));
    }
    sends_only(&mut rigs[0], &lines(0..600));
}

/// When version 3b6de5a wrote `tests/released/taildir`, in seconds since 1970. Lines 0 to 99 were
/// rotated before its first start. It sent 100 to 199, and after a rotation 200 to 299.
const STORED_AT: u64 = 1798903385;

#[test]
fn an_upgrade_with_rotations_in_its_downtime_loses_and_repeats_nothing() {
    for generations_missed in [0, 1, 3] {
        let sandbox = Sandbox::new(&["out"]);
        let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/taildir/.");
        let copied = sandbox.command("cp", "-r").args([stored, "."]).status();
        assert!(copied.unwrap().success());
        let generations = [0..100, 100..200, 200..400, 400..500, 500..600, 600..700];
        let generations = &generations[..3 + generations_missed];
        for (index, numbers) in generations.iter().enumerate() {
            let text = lines(numbers.clone());
            let (name, bytes) = match generations.len() - 1 - index {
                0 => ("in/app.log".into(), text.into_bytes()),
                1 => ("in/app.log.1".into(), text.into_bytes()),
                number => (format!("in/app.log.{number}.gz"), gzip(text)),
            };
            sandbox.write(&name, bytes);
            let time = UNIX_EPOCH + Duration::from_secs(STORED_AT - 59 + 60 * index as u64);
            let file = fs::File::open(sandbox.path(name)).unwrap();
            file.set_modified(time).unwrap();
        }
        let keys = "type = taildir\npositionFile = positions.json\nfilegroups = g\n\
                    filegroups.g = /proc/self/cwd/in/app.log";
        let end = generations.last().unwrap().end;
        for _ in 0..2 {
            let agent = pipeline(keys) + "a.channels.c.dataDirs = data";
            sandbox.run_until_idle(agent).never_says("WARN");
            assert_eq!(sandbox.output("out"), lines(300..end));
        }
    }
}
