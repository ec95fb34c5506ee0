//! `dump`, `verify`, `repair` and `replay`, through the real binary.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use penstock::{Event, FileChannel};
use serde_json::{Value, json};

use crate::channel::{config, drain, files, open, put_numbers, segments, take_numbers};
use crate::support::{PENSTOCK, Sandbox};

fn sandbox_with(events: &[Event]) -> Sandbox {
    let sandbox = Sandbox::new(&[]);
    let mut put = open(&sandbox.path("data")).put().unwrap();
    events.iter().for_each(|event| put.put(event).unwrap());
    put.commit().unwrap();
    sandbox
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn snapshot(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files(dir)
        .into_iter()
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

/// Events 0 to 29 in three frames, with a changed byte in the body of event 15.
fn damaged() -> Sandbox {
    let sandbox = Sandbox::new(&[]);
    let channel = open(&sandbox.path("data"));
    [0..10, 10..20, 20..30]
        .into_iter()
        .for_each(|numbers| put_numbers(&channel, numbers));
    drop(channel);
    let path = segments(&sandbox.path("data")).pop().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let at = memchr::memmem::find(&bytes, b"15      ").unwrap();
    bytes[at] = b'9';
    fs::write(path, bytes).unwrap();
    sandbox
}

#[test]
fn dump_shows_any_event_as_text_or_json() {
    let sandbox = sandbox_with(&[
        Event::new("plain")
            .with_header("město", "北京")
            .with_header("x", "\x1b[2J"),
        Event::new(&b"a\nb\\n\xff\x00"[..]),
    ]);
    let text = sandbox.run("dump data").exited(0).stdout;
    assert_eq!(
        text,
        "0 {město=北京, x=\\u{1b}[2J} plain\n1 {} a\\nb\\\\n\\xff\\u{0}\n"
    );
    assert_eq!(
        json_lines(&sandbox.run("dump data --format jsonl").exited(0).stdout),
        [
            json!({"seq": 0, "headers": {"město": "北京", "x": "\x1b[2J"}, "body": "plain"}),
            json!({"seq": 1, "headers": {}, "body_base64": "YQpiXG7/AA=="}),
        ]
    );
}

#[test]
fn dump_lists_only_undelivered_events_that_pass_its_filters() {
    let event = |n: usize| Event::new("x").with_header("state", ["CZ", "US"][n % 2]);
    let sandbox = sandbox_with(&Vec::from_iter((0..10).map(event)));
    let mut take = open(&sandbox.path("data")).take().unwrap();
    take.take(2).unwrap();
    take.commit().unwrap();
    let before = snapshot(&sandbox.path("data"));
    let seqs = |filters: &str| {
        let text = sandbox
            .run(&format!("dump data {filters}"))
            .exited(0)
            .stdout;
        text.lines().map(|line| &line[..1]).collect::<String>()
    };
    assert_eq!(seqs("--header state"), "23456789");
    assert_eq!(seqs("--header state=US"), "3579");
    assert_eq!(seqs("--header state=US --header other"), "");
    assert_eq!(seqs("--from 4 --to 6"), "456");
    assert_eq!(seqs("--header state=CZ --from 3 --count 2"), "46");
    assert_eq!(seqs("--count 0"), "");
    sandbox
        .run("dump data --stats")
        .exited(0)
        .says("events: 8\n")
        .says("queued: [[2,9]]");
    let records = json_lines(
        &sandbox
            .run("dump data --records --format jsonl")
            .exited(0)
            .stdout,
    );
    let kinds: Vec<_> = records
        .iter()
        .map(|record| record["kind"].as_str().unwrap())
        .collect();
    assert_eq!(
        kinds.join(" "),
        "checkpoint checkpoint events seal checkpoint checkpoint state seal"
    );
    assert_eq!(snapshot(&sandbox.path("data")), before);
}

#[test]
fn dump_is_quiet_on_a_closed_pipe() {
    let sandbox = sandbox_with(&vec![Event::new([b'x'; 500]); 5000]);
    let mut command = sandbox.command(PENSTOCK, "dump data");
    let mut dump = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    dump.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = dump.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn a_busy_channel_can_be_dumped_and_never_looks_damaged() {
    let sandbox = Sandbox::new(&[]);
    let mut config = config(&sandbox.path("data"));
    config.max_file_size = 64 << 10;
    let channel = FileChannel::open_with(config).unwrap();
    put_numbers(&channel, 0..2000);
    let is_done = AtomicBool::new(false);
    let look = || {
        for _ in 0..25 {
            sandbox.run("verify data").exited(0);
            let dumped = sandbox.run("dump data").exited(0).never_says("WARN").stdout;
            let numbers = dumped
                .lines()
                .map(|line| line.trim_end().split_once(" {} ").unwrap());
            assert!(numbers.clone().all(|(seq, body)| seq == body));
            assert!(
                numbers
                    .map(|(seq, _)| seq.parse::<u64>().unwrap())
                    .is_sorted()
            );
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for first in (2000..)
                .step_by(100)
                .take_while(|_| !is_done.load(Ordering::Relaxed))
            {
                put_numbers(&channel, first..first + 100);
                take_numbers(&channel, 100);
            }
        });
        let looked = scope.spawn(look).join();
        is_done.store(true, Ordering::Relaxed);
        looked.unwrap();
    });
}

#[test]
fn verify_tells_sound_from_damaged_from_unchecked_and_changes_nothing() {
    sandbox_with(&[Event::new("a")])
        .run("verify data")
        .exited(0)
        .says("sound: 1 readable");
    let sandbox = damaged();
    let before = snapshot(&sandbox.path("data"));
    let outcome = sandbox
        .run("verify data")
        .exited(1)
        .says(".seg\" is damaged at offsets ");
    outcome.says("10 events are lost, in sequence 10 to 19");
    let report = &json_lines(&sandbox.run("verify data --format json").exited(1).stdout)[0];
    let damage = &report["damage"][0];
    assert_eq!(
        [
            &report["readable_events"],
            &damage["first_seq"],
            &damage["last_seq"]
        ],
        [20, 10, 19]
    );
    assert_eq!(
        sandbox
            .run("dump data")
            .exited(1)
            .says("are lost")
            .stdout
            .lines()
            .count(),
        20
    );
    sandbox
        .run("repair data --dry-run")
        .exited(0)
        .says("10 can still be made out");
    assert_eq!(snapshot(&sandbox.path("data")), before);
    sandbox
        .run("verify nowhere")
        .exited(2)
        .says("does not hold a channel");
}

#[test]
fn repair_keeps_the_original_and_salvages_what_it_can() {
    let sandbox = damaged();
    let original = fs::read(&segments(&sandbox.path("data"))[0]).unwrap();
    sandbox
        .run("repair data")
        .exited(0)
        .says("20 events are queued, 0 dropped and 10 salvaged");
    assert_eq!(
        fs::read(&files(&sandbox.path("data/originals"))[0]).unwrap(),
        original
    );
    sandbox.run("verify data").exited(0);
    sandbox
        .run("repair data")
        .exited(0)
        .says("nothing to repair");
    sandbox
        .run("dump data/dead-letters")
        .exited(0)
        .says("penstock.reason=it may be altered");
    let salvaged = drain(&open(&sandbox.path("data/dead-letters")));
    assert_eq!(salvaged, [10, 11, 12, 13, 14, 95, 16, 17, 18, 19]);
    assert_eq!(
        drain(&open(&sandbox.path("data"))),
        Vec::from_iter((0..10).chain(20..30))
    );
}

#[test]
fn an_event_can_be_dropped_listed_and_replayed_intact() {
    let poison = Event::new(&b"\xff\x00"[..]).with_header("město", "北京");
    let sandbox = sandbox_with(&[Event::new("a"), poison.clone(), Event::new("c")]);
    sandbox
        .run("repair data --drop 7")
        .exited(1)
        .says("event 7 is not among");
    let running = open(&sandbox.path("data"));
    sandbox.run("repair data --drop 1").exited(1).says("in use");
    drop(running);
    sandbox
        .run("repair data --drop 1 --drop 2 --dead-letters dead")
        .exited(0);
    assert_eq!(sandbox.run("dump data").stdout, "0 {} a\n");
    let listed = sandbox
        .run("dump dead")
        .says("penstock.reason=an operator dropped it");
    listed.says("penstock.origin=repair").says("penstock.time=");
    sandbox
        .run("replay dead --into typo")
        .exited(1)
        .says("does not hold a channel");
    sandbox
        .run("replay dead --into data --header město")
        .exited(0)
        .says("moved 1 events");
    assert_eq!(sandbox.run("dump dead").stdout.lines().count(), 1);
    let events = open(&sandbox.path("data")).take().unwrap().take(9).unwrap();
    assert!(
        events
            .iter()
            .map(|event| event.to_event())
            .eq([Event::new("a"), poison])
    );
}

#[test]
fn a_replay_that_was_cut_short_repeats_nothing() {
    let sandbox = Sandbox::new(&[]);
    let from = open(&sandbox.path("dead"));
    (0..6).for_each(|n| put_numbers(&from, n * 10_000..(n + 1) * 10_000));
    drop((from, open(&sandbox.path("data"))));
    let replay = sandbox.start("replay dead --into data");
    crate::support::wait_for("a first batch", || {
        !sandbox.run("dump data --count 1").stdout.is_empty()
    });
    drop(replay);
    sandbox.run("replay dead --into data").exited(0);
    assert!(
        drain(&open(&sandbox.path("data")))
            .into_iter()
            .eq(0..60_000)
    );
    assert!(drain(&open(&sandbox.path("dead"))).is_empty());
}
