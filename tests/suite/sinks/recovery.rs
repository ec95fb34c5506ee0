//! `file_roll` delivers exactly once through crashes and I/O errors, and cuts only what is its own.

use std::path::Path;
use std::task::Waker;

use penstock::Event;
use penstock::disk::{Disk, Fault, Op, SimDisk};
use penstock::internal::component::Activity;
use penstock::internal::deliver::Sink;

use crate::sinks::rig::{Rig, avro_events, numbered};

const FORMATS: [&str; 4] = [
    "",
    "sink.rollSize = 2500",
    "sink.serializer = avro_event \n sink.serializer.syncIntervalBytes = 700",
    "sink.serializer = avro_event \n sink.serializer.compressionCodec = snappy \n sink.rollSize = 5000",
];

fn delivered(rig: &Rig, name: &str, format: &str) -> Vec<Event> {
    let events = |file: Vec<u8>| {
        let events = if format.contains("avro") {
            avro_events(&file)
        } else {
            assert_eq!(file.last(), Some(&b'\n'), "a file is empty or torn");
            let lines = file[..file.len() - 1].split(|&byte| byte == b'\n');
            lines.map(Event::new).collect()
        };
        assert!(!events.is_empty(), "a file has no event");
        events
    };
    rig.files(name).into_iter().flat_map(events).collect()
}

fn small_steps(disk: SimDisk) -> Rig {
    Rig {
        step_bytes: 3000,
        ..Rig::on(disk)
    }
}

fn after_power_cut(disk: &SimDisk, seed: u64) -> Rig {
    let disk = disk.fork(seed);
    disk.cut_power();
    disk.restart();
    disk.renumber_device();
    small_steps(disk)
}

#[test]
fn a_power_cut_at_any_step_even_of_recovery_loses_and_repeats_nothing() {
    let events = numbered(40);
    for format in FORMATS {
        let rig = small_steps(SimDisk::new(1));
        rig.put(&events);
        rig.disk.keep_history();
        rig.finish(&mut *rig.file_roll("out", format)).unwrap();
        for (step, disk) in rig.disk.take_history().iter().enumerate() {
            for seed in (0..4).map(|attempt| 4 * step as u64 + attempt) {
                let mut rig = after_power_cut(disk, seed);
                rig.disk.keep_history();
                rig.file_roll("out", format).recover().unwrap();
                if let Some(disk) = fastrand::Rng::with_seed(seed).choice(rig.disk.take_history()) {
                    rig = after_power_cut(&disk, seed);
                }
                rig.finish(&mut *rig.file_roll("out", format)).unwrap();
                assert!(
                    delivered(&rig, "out", format) == events,
                    "{format:?}, seed {seed}"
                );
            }
        }
    }
}

#[test]
fn any_failed_operation_loses_and_repeats_nothing() {
    let events = numbered(40);
    for format in FORMATS {
        let start = Rig::new();
        start.put(&events);
        for step in 0.. {
            let rig = small_steps(start.disk.fork(step));
            let (mut sink, before) = (rig.file_roll("out", format), rig.disk.operations());
            // The second failure falls into the recovery from the first.
            rig.disk
                .fail_after(step, [Fault::Io, Fault::Full][step as usize % 2]);
            rig.disk.fail_after(step + 1 + step % 11, Fault::Io);
            (0..4).find_map(|_| rig.finish(&mut *sink).ok()).unwrap();
            if rig.disk.operations() - before <= step {
                break;
            }
            rig.disk.heal();
            let rig = after_power_cut(&rig.disk, step);
            rig.finish(&mut *rig.file_roll("out", format)).unwrap();
            assert!(
                delivered(&rig, "out", format) == events,
                "{format:?}, step {step}"
            );
        }
    }
}

#[test]
fn sinks_that_share_a_channel_deliver_each_event_once_between_them() {
    let events = numbered(60);
    let run = |rig: &Rig| {
        let mut sinks = ["a", "b"].map(|name| rig.file_roll(name, ""));
        for turn in 0..12 {
            sinks[turn % 2].poll(Waker::noop()).unwrap();
            rig.channel.flush().unwrap();
        }
        sinks
            .iter_mut()
            .for_each(|sink| rig.finish(&mut **sink).unwrap());
    };
    let rig = small_steps(SimDisk::new(1));
    rig.put(&events);
    rig.disk.keep_history();
    run(&rig);
    for (step, disk) in rig.disk.take_history().iter().enumerate() {
        for seed in (0..4).map(|attempt| 4 * step as u64 + attempt) {
            let rig = after_power_cut(disk, seed);
            run(&rig);
            let mut all = [delivered(&rig, "a", ""), delivered(&rig, "b", "")].concat();
            all.sort_by(|a, b| a.body.cmp(&b.body));
            assert!(all == events, "seed {seed}");
        }
    }
}

#[test]
fn a_full_disk_leaves_no_litter_however_often_it_is_tried() {
    let rig = Rig::new();
    rig.put_lines("one\ntwo");
    rig.disk
        .inject(|op, path| (op == Op::Write && path.starts_with("/out")).then_some(Fault::Full));
    let mut sink = rig.file_roll("out", "");
    for _ in 0..20 {
        assert!(rig.drain(&mut *sink).is_err());
        assert!(rig.paths("out").is_empty());
    }
    rig.disk.heal();
    rig.finish(&mut *sink).unwrap();
    assert_eq!(rig.texts("out"), ["one\ntwo\n"]);
}

/// Commits `one`, and writes `two` without committing it.
fn with_uncommitted_line(format: &str) -> (Rig, Box<dyn Sink>) {
    let rig = Rig::new();
    let mut sink = rig.file_roll("out", format);
    rig.put_lines("one");
    rig.drain(&mut *sink).unwrap();
    rig.put_lines("two");
    write_without_commit(&rig, &mut *sink);
    (rig, sink)
}

fn write_without_commit(rig: &Rig, sink: &mut dyn Sink) {
    while sink.poll(Waker::noop()).unwrap() != Activity::Busy {
        rig.channel.flush().unwrap();
    }
}

#[test]
fn only_bytes_that_the_sink_claimed_are_cut() {
    type Meddle = fn(&Rig, &str);
    let cases: [(Meddle, &[&str]); 4] = [
        (|_, _| {}, &["one\n", "two\n"]),
        (
            |rig, path| rig.disk.write_file(path, b"one\ntwo\na note\n").unwrap(),
            &["one\ntwo\na note\n", "two\n"],
        ),
        (
            |rig, path| {
                rig.disk.write_file("/other", b"new\ntwo\n").unwrap();
                rig.disk
                    .rename(Path::new("/other"), Path::new(path))
                    .unwrap();
            },
            &["new\ntwo\n", "two\n"],
        ),
        (
            |rig, _| rig.finish(&mut *rig.sink("other", "type = null")).unwrap(),
            &["one\n"],
        ),
    ];
    for (meddle, expected) in cases {
        let (rig, _killed) = with_uncommitted_line("");
        let rig = rig.restarted();
        assert_eq!(rig.texts("out"), ["one\ntwo\n"]);
        meddle(&rig, &rig.paths("out")[0]);
        rig.finish(&mut *rig.file_roll("out", "")).unwrap();
        assert_eq!(rig.texts("out"), expected);
    }
}

#[test]
fn a_failed_write_is_undone_even_after_another_sink_took_its_events() {
    let (rig, mut sink) = with_uncommitted_line("");
    rig.drain(&mut *sink).unwrap();
    rig.put_lines("three");
    let is_broken = |op, path: &Path| matches!(op, Op::Sync | Op::Open) && path.starts_with("/out");
    rig.disk
        .inject(move |op, path| is_broken(op, path).then_some(Fault::Io));
    assert!(rig.drain(&mut *sink).is_err());
    rig.finish(&mut *rig.file_roll("other", "")).unwrap();
    rig.disk.heal();
    rig.finish(&mut *sink).unwrap();
    assert_eq!(
        [rig.texts("out"), rig.texts("other")],
        [["one\ntwo\n"], ["three\n"]]
    );
}

#[test]
fn a_container_that_is_longer_than_its_claim_keeps_its_whole_blocks_and_stays_readable() {
    let (rig, format) = (Rig::new(), FORMATS[2]);
    let mut sink = rig.file_roll("out", format);
    rig.put_lines("one");
    rig.drain(&mut *sink).unwrap();
    let snapshot = rig.disk.fork(1);
    rig.put(&[Event::new([0; 2000]), Event::new("torn")]);
    rig.drain(&mut *sink).unwrap();
    let file = &rig.files("out")[0];
    (snapshot.write_file(&rig.paths("out")[0], &file[..file.len() - 18])).unwrap();
    let rig = Rig::on(snapshot);
    rig.finish(&mut *rig.file_roll("out", format)).unwrap();
    let expected = [Event::new("one"), Event::new([0; 2000])];
    assert_eq!(delivered(&rig, "out", format), expected);
}

#[test]
fn uncommitted_bytes_stay_if_damage_has_taken_their_events() {
    let (rig, _killed) = with_uncommitted_line("");
    let disk = rig.restarted().disk.fork(1);
    let mut damaged = 0;
    for name in disk.list(Path::new("/channel")).unwrap() {
        let path = Path::new("/channel").join(name);
        let mut bytes = disk.read_file(&path).unwrap();
        if let Some(at) = bytes.windows(3).position(|it| it == b"two") {
            (bytes[at], damaged) = (b'T', damaged + 1);
            disk.write_file(&path, &bytes).unwrap();
        }
    }
    let rig = Rig::on(disk);
    rig.finish(&mut *rig.file_roll("out", "")).unwrap();
    assert_eq!((damaged, rig.channel.stats().damaged_events), (1, 1));
    assert_eq!(rig.texts("out"), ["one\ntwo\n"]);
}

#[test]
fn a_crash_repeats_nothing_in_a_file_that_follows_one_that_was_moved() {
    let (rig, format) = (Rig::new(), FORMATS[2]);
    let (mut sink, events) = (rig.file_roll("out", format), numbered(6));
    rig.put(&events[..3]);
    rig.drain(&mut *sink).unwrap();
    let first = rig.paths("out").remove(0);
    (rig.disk.rename(Path::new(&first), Path::new("/moved"))).unwrap();
    rig.disk.sync_dir(Path::new("/out")).unwrap();
    for event in events[3..].chunks(1) {
        rig.put(event);
        rig.disk.keep_history();
        rig.drain(&mut *sink).unwrap();
        let count = events.iter().position(|it| *it == event[0]).unwrap() + 1;
        for (seed, disk) in (0..).zip(rig.disk.take_history()) {
            let rig = after_power_cut(&disk, seed);
            rig.finish(&mut *rig.file_roll("out", format)).unwrap();
            let found = delivered(&rig, "out", format);
            assert!(found.len() >= count - 4 && events[3..].starts_with(&found));
        }
    }
}
