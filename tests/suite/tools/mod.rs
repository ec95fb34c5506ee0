//! `dump`, `verify`, `repair` and `replay`, through the real binary.

mod replay;
mod test;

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
        .says("moved 1 event\n");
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

fn thousands(count: u64) -> Sandbox {
    let sandbox = Sandbox::new(&[]);
    (0..count).for_each(|n| put_numbers(&open(&sandbox.path("data")), n * 1000..(n + 1) * 1000));
    sandbox
}

fn zero_last_block(path: &Path, end: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[(end - 1) / 4096 * 4096..end].fill(0);
    fs::write(path, bytes).unwrap();
}

#[test]
fn losing_the_end_of_a_closed_channel_is_damage_and_no_torn_write() {
    let spoilers: [fn(&Path); 3] = [
        |path| zero_last_block(path, fs::read(path).unwrap().len() - 200),
        |path| fs::write(path, &fs::read(path).unwrap()[..90_000]).unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for (spoil, readable) in spoilers.into_iter().zip([1655, 1655, 1000]) {
        let sandbox = thousands(2);
        spoil(&segments(&sandbox.path("data"))[1]);
        sandbox
            .run("verify data")
            .exited(1)
            .says(&format!("damaged: {readable} readable"));
        assert_eq!(
            sandbox.run("take data").exited(1).stdout.lines().count(),
            readable
        );
    }
}

#[test]
fn a_bad_block_cannot_take_both_a_large_commit_and_its_seal() {
    let sandbox = Sandbox::new(&[]);
    let channel = open(&sandbox.path("live"));
    put_numbers(&channel, 0..1000);
    channel.maintain().unwrap();
    fs::rename(
        crate::channel::copy_of(&sandbox.path("live")).keep(),
        sandbox.path("data"),
    )
    .unwrap();
    let path = &segments(&sandbox.path("data"))[0];
    zero_last_block(
        path,
        memchr::memmem::find(&fs::read(path).unwrap(), b"999   ").unwrap() + 100,
    );
    sandbox
        .run("verify data")
        .exited(1)
        .says("655 readable events, 345 lost");
    sandbox.run("repair data").exited(0);
    let salvaged = open(&sandbox.path("data/dead-letters"))
        .take()
        .unwrap()
        .take(1000)
        .unwrap();
    assert!((300..345).contains(&salvaged.len()));
    assert!(
        salvaged.iter().all(|event| !event.body.is_empty()),
        "zeros are no events"
    );
}

#[test]
fn swapped_or_stray_segments_are_noticed() {
    let sandbox = thousands(3);
    let [first, second, _] = &segments(&sandbox.path("data"))[..] else {
        panic!()
    };
    let contents = [first, second].map(|path| fs::read(path).unwrap());
    fs::write(first, &contents[1])
        .and(fs::write(second, &contents[0]))
        .unwrap();
    sandbox
        .run("verify data")
        .exited(1)
        .says("1000 readable events, 2000 lost");
    sandbox.run("dump data").exited(1);
    sandbox.write(
        "data/penstock-00000009-000000000000-0000000000000001.seg",
        "",
    );
    sandbox
        .run("take data")
        .exited(1)
        .says("which cannot follow");
}

#[test]
fn replay_leaves_a_damaged_channel_to_repair() {
    let sandbox = damaged();
    drop(open(&sandbox.path("into")));
    let before = snapshot(&sandbox.path("data"));
    sandbox
        .run("replay data --into into -n 1")
        .exited(1)
        .says("Run `penstock repair` first");
    assert_eq!(snapshot(&sandbox.path("data")), before);
}

#[test]
fn moving_events_out_frees_their_bytes_and_runs_leave_no_empty_segments() {
    let sandbox = thousands(1);
    drop(open(&sandbox.path("into")));
    sandbox.run("replay data --into into --from 10").exited(0);
    sandbox.run("repair data --drop 3").exited(0);
    (0..4).for_each(|_| drop(sandbox.run("take data -n 1").exited(0)));
    sandbox
        .run("dump data --stats")
        .says("events: 5\nbytes: 500\n")
        .says("segments: 2\n");
}

#[test]
fn a_mistyped_or_aliased_directory_does_not_join_the_channel() {
    let sandbox = thousands(1);
    for command in ["take data,typo", "put data,typo", "repair data,typo"] {
        sandbox
            .run(command)
            .exited(1)
            .says("typo\" does not hold a channel");
    }
    std::os::unix::fs::symlink("data", sandbox.path("link")).unwrap();
    sandbox.run("take data,link -n 1").exited(0);
    assert_eq!(drain(&open(&sandbox.path("data"))).len(), 999);
}

#[test]
fn take_keeps_what_a_slow_reader_leaves_unread() {
    let sandbox = sandbox_with(&[Event::new("a")]);
    let mut take = sandbox
        .command(PENSTOCK, "take data")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    drop(take.stdout.take());
    assert!(take.wait().unwrap().success());
    assert_eq!(sandbox.run("dump data").stdout, "0 {} a\n");
}
