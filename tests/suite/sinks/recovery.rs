//! `file_roll` delivers exactly once through crashes and I/O errors, and cuts only what is its own.

use std::path::Path;
use std::task::Waker;

use penstock::Event;
use penstock::deliver::Sink;
use penstock::disk::{Disk, Fault, Op, SimDisk};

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
        sinks.iter_mut().for_each(|sink| sink.recover().unwrap());
        for turn in 0..8 {
            sinks[turn % 2].poll(Waker::noop()).unwrap();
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
    sink.poll(Waker::noop()).unwrap();
    (rig, sink)
}

#[test]
fn bytes_that_are_not_in_the_channel_are_never_cut() {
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
            &["one\ntwo\n"],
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
fn a_container_whose_events_are_gone_keeps_its_whole_blocks_and_stays_readable() {
    let format = FORMATS[2];
    let (rig, mut killed) = with_uncommitted_line(format);
    rig.channel.flush().unwrap();
    rig.put(&[Event::new([0; 2000]), Event::new("torn")]);
    killed.poll(Waker::noop()).unwrap();
    let rig = rig.restarted();
    let file = &rig.files("out")[0];
    rig.disk
        .write_file(&rig.paths("out")[0], &file[..file.len() - 18])
        .unwrap();
    rig.finish(&mut *rig.sink("other", "type = null")).unwrap();
    rig.finish(&mut *rig.file_roll("out", format)).unwrap();
    let expected = [Event::new("one"), Event::new("two"), Event::new([0; 2000])];
    assert_eq!(delivered(&rig, "out", format), expected);
}
