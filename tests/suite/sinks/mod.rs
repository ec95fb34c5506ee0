//! What sinks write, and how they meet a changing world.

mod avro;
mod copies;
pub mod links;
mod programs;
mod recovery;
mod released;
pub mod rig;
pub mod sending;

use std::path::Path;
use std::task::Waker;

use penstock::Event;
use penstock::disk::{Disk, Fault, Op};
use penstock::internal::component::Activity;
use penstock::internal::config::Settings;
use penstock::internal::connectors;
use penstock::internal::deliver;
use penstock::internal::deliver::Sink;

use crate::sinks::rig::{Rig, numbered};

fn written(settings: &str, events: &[Event]) -> Vec<String> {
    let rig = Rig::new();
    rig.put(events);
    rig.finish(&mut *rig.file_roll("out", settings)).unwrap();
    assert_eq!(rig.channel.stats().events, 0);
    rig.texts("out")
}

#[test]
fn each_text_serializer_writes_its_format() {
    let first = Event::new("one")
        .with_header("b", "1")
        .with_header("a", "ž");
    let events = [first, Event::new("")];
    for (serializer, expected) in [
        ("TEXT", "one\n\n"),
        ("text \n sink.serializer.appendNewline = false", "one"),
        ("header_and_text", "{b=1, a=ž} one\n{} \n"),
        (
            "jsonl",
            "{\"headers\":{\"b\":\"1\",\"a\":\"ž\"},\"body\":\"one\"}\n{\"headers\":{},\"body\":\"\"}\n",
        ),
    ] {
        assert_eq!(
            written(&format!("sink.serializer = {serializer}"), &events),
            [expected]
        );
    }
}

#[test]
fn nothing_to_write_makes_no_file() {
    assert!(written("", &[]).is_empty());
    assert!(written("sink.serializer.appendNewline = false", &[Event::new("")]).is_empty());
}

#[test]
fn files_fill_up_to_the_roll_size_with_whole_events() {
    let events = [
        "aaa",
        "bbb",
        "c",
        "longer than a file",
        "d",
        "e",
        "f",
        "g",
        "h",
        "i",
    ]
    .map(Event::new);
    assert_eq!(
        written("sink.rollSize = 9", &events),
        [
            "aaa\nbbb\n",
            "c\n",
            "longer than a file\n",
            "d\ne\nf\ng\n",
            "h\ni\n"
        ]
    );
}

#[test]
fn a_file_is_closed_after_the_roll_interval_and_the_next_waits_for_an_event() {
    let rig = Rig::new();
    let mut sink = rig.file_roll("out", "sink.rollInterval = 1");
    rig.put_lines("one");
    rig.drain(&mut *sink).unwrap();
    while let Activity::Idle(Some(pause)) = sink.poll(Waker::noop()).unwrap() {
        std::thread::sleep(pause);
    }
    assert_eq!(rig.texts("out"), ["one\n"]);
    rig.put_lines("two");
    rig.drain(&mut *sink).unwrap();
    assert_eq!(rig.texts("out"), ["one\n", "two\n"]);
}

#[test]
fn many_transactions_share_one_write_and_one_sync() {
    let rig = Rig::new();
    rig.put(&numbered(500));
    let (sender, operations) = std::sync::mpsc::channel();
    rig.disk.inject(move |op, path| {
        if path.starts_with("/out") && matches!(op, Op::Write | Op::Sync) {
            sender.send(op).unwrap();
        }
        None
    });
    rig.finish(&mut *rig.file_roll("out", "sink.batchSize = 100"))
        .unwrap();
    assert_eq!(
        operations.try_iter().collect::<Vec<_>>(),
        [Op::Write, Op::Sync]
    );
    assert_eq!(rig.texts("out")[0].lines().count(), 500);
}

#[test]
fn path_managers_name_files_as_flume_does_and_never_overwrite() {
    let parts = "sink.pathManager.prefix = app- \n sink.pathManager.extension = log";
    for (manager, digits) in [("DEFAULT", 13), ("rolltime", 14)] {
        let rig = Rig::new();
        for line in ["one", "two"] {
            rig.put_lines(line);
            let settings = format!("sink.pathManager = {manager} \n {parts}");
            rig.finish(&mut *rig.file_roll("out", &settings)).unwrap();
        }
        assert_eq!(rig.texts("out"), ["one\n", "two\n"]);
        let name = regex::Regex::new(&format!(r"^/out/app-\d{{{digits}}}-1\.log$")).unwrap();
        assert!(
            name.is_match(&rig.paths("out")[0]),
            "{:?}",
            rig.paths("out")
        );
    }
    let escaping = "type = file_roll \n sink.directory = /out \n sink.pathManager.prefix = ../x";
    assert!(connectors::SINKS.from_text(escaping).is_err());
}

#[test]
fn a_file_that_was_deleted_moved_or_changed_swallows_no_later_event() {
    let meddlings: [fn(&Rig, &Path); 4] = [
        |rig, path| rig.disk.remove(path).unwrap(),
        |rig, path| rig.disk.rename(path, Path::new("/elsewhere")).unwrap(),
        |rig, path| rig.disk.write_file(path, b"").unwrap(),
        |rig, path| rig.disk.write_file(path, b"one\na note\n").unwrap(),
    ];
    for meddle in meddlings {
        let rig = Rig::new();
        let mut sink = rig.file_roll("out", "");
        rig.put_lines("one");
        rig.drain(&mut *sink).unwrap();
        meddle(&rig, Path::new(&rig.paths("out")[0]));
        let mut expected = rig.texts("out");
        expected.push("two\n".into());
        rig.put_lines("two");
        rig.finish(&mut *sink).unwrap();
        assert_eq!(rig.texts("out"), expected);
    }
}

#[test]
fn a_directory_that_cannot_be_made_is_named_and_the_events_wait() {
    let rig = Rig::new();
    rig.disk.write_file("/out", b"in the way").unwrap();
    rig.put_lines("one");
    let mut sink = rig.file_roll("out", "");
    let error = format!("{:#}", rig.drain(&mut *sink).unwrap_err());
    assert!(error.contains("\"/out"), "{error}");
    rig.disk.remove(Path::new("/out")).unwrap();
    rig.finish(&mut *sink).unwrap();
    assert_eq!(rig.texts("out"), ["one\n"]);
}

#[test]
fn the_null_and_logger_sinks_empty_their_channel() {
    for settings in ["type = null", "type = org.apache.flume.sink.LoggerSink"] {
        let rig = Rig::new();
        rig.put(&numbered(30));
        rig.finish(&mut *rig.sink("k1", settings)).unwrap();
        assert_eq!(rig.restarted().channel.stats().events, 0);
    }
}

fn group(rig: &Rig, settings: &str) -> Box<dyn Sink> {
    let settings = Settings::from_text(&format!("sinks = a b \n {settings}"));
    let plan = deliver::group::Plan::configure(&settings).unwrap();
    assert_eq!(settings.finish().to_string(), "");
    plan.start(["a", "b"].map(|name| (name.to_owned(), rig.file_roll(name, ""))))
}

fn fail_writes_in(rig: &Rig, dir: &'static str) {
    rig.disk
        .inject(move |op, path| (op == Op::Write && path.starts_with(dir)).then_some(Fault::Full));
}

fn deliver(rig: &Rig, sink: &mut dyn Sink, lines: &str) {
    for line in lines.split(' ') {
        rig.put_lines(line);
        rig.drain(sink).unwrap();
    }
}

#[test]
fn failover_uses_the_best_working_sink_and_repeats_nothing() {
    let rig = Rig::new();
    let settings =
        "processor.type = failover \n processor.priority.b = -5 \n processor.maxpenalty = 0";
    let mut group = group(&rig, settings);
    deliver(&rig, &mut *group, "1 2");
    fail_writes_in(&rig, "/b");
    deliver(&rig, &mut *group, "3333333333");
    rig.disk.heal();
    deliver(&rig, &mut *group, "4");
    assert_eq!(rig.texts("a"), ["3333333333\n"]);
    assert_eq!(rig.texts("b"), ["1\n2\n", "4\n"]);
}

#[test]
fn a_stand_in_keeps_its_file_while_the_better_sink_is_retried_in_vain() {
    let rig = Rig::new();
    let mut group = group(
        &rig,
        "processor.type = failover \n processor.maxpenalty = 0",
    );
    fail_writes_in(&rig, "/a");
    deliver(&rig, &mut *group, "1 2 3");
    assert_eq!(rig.texts("b"), ["1\n2\n3\n"]);
}

#[test]
fn load_balancing_takes_turns_and_passes_over_a_failing_sink() {
    let rig = Rig::new();
    let mut group = group(
        &rig,
        "processor.type = load_balance \n processor.backoff = true",
    );
    deliver(&rig, &mut *group, "1 2 3 4");
    fail_writes_in(&rig, "/a");
    deliver(&rig, &mut *group, "5 6 7");
    assert_eq!(rig.texts("a"), ["1\n3\n"]);
    assert_eq!(rig.texts("b"), ["2\n4\n5\n6\n7\n"]);
}

#[test]
fn random_load_balancing_uses_every_sink() {
    let rig = Rig::new();
    let mut group = group(
        &rig,
        "processor.type = load_balance \n processor.selector = RANDOM",
    );
    deliver(&rig, &mut *group, &["x"; 64].join(" "));
    let [a, b] = ["a", "b"].map(|name| rig.texts(name).concat().lines().count());
    assert!(a > 0 && b > 0 && a + b == 64, "{a} and {b}");
}

#[test]
fn a_group_with_no_working_sink_fails_and_resumes_as_soon_as_one_works() {
    for processor in ["failover", "load_balance"] {
        let rig = Rig::new();
        let mut group = group(&rig, &format!("processor.type = {processor}"));
        fail_writes_in(&rig, "/a");
        fail_writes_in(&rig, "/b");
        rig.put_lines("one");
        let error = rig.drain(&mut *group).unwrap_err().to_string();
        assert!(
            error.contains("sink a: ") && error.contains("sink b: "),
            "{error}"
        );
        rig.disk.heal();
        rig.finish(&mut *group).unwrap();
        assert_eq!([rig.texts("a"), rig.texts("b")].concat(), ["one\n"]);
    }
}

#[test]
fn a_group_that_cannot_run_is_refused() {
    for text in [
        "sinks = a b",
        "processor.type = failover",
        "sinks = a b \n processor.type = load_balance \n processor.selector = com.example.Mine",
    ] {
        let settings = Settings::from_text(text);
        assert!(
            deliver::group::Plan::configure(&settings).is_none(),
            "{text}"
        );
        assert_eq!(settings.finish().errors(), 1, "{text}");
    }
}
