//! Each event reaches the files once, through power cuts and I/O errors.

use penstock::channel::FileChannelConfig;
use penstock::disk::{Fault, Op, SimDisk};
use penstock::internal::connectors;
use penstock::internal::deliver;
use penstock::internal::deliver::Sink;
use penstock::{Channel, Event, FileChannel, Limits, MemoryChannel};

use super::rig::{bodies, drain, finish, hdfs, listing, paths, settings, to};
use crate::sinks::rig::{Rig, numbered};

const FORMATS: [&str; 6] = [
    "hdfs.rollCount = 4",
    "hdfs.fileType = CompressedStream \n hdfs.codeC = gzip",
    "hdfs.fileType = CompressedStream \n hdfs.codeC = lzop \n hdfs.rollCount = 7",
    "hdfs.fileType = CompressedStream \n hdfs.codeC = gzip \n serializer = avro_event",
    "hdfs.fileType = SequenceFile \n hdfs.rollSize = 1024",
    "hdfs.fileType = SequenceFile \n hdfs.codeC = snappy \n hdfs.filePrefix = snappy",
];

fn events() -> Vec<Event> {
    let mut events = numbered(24);
    for (index, event) in events.iter_mut().enumerate() {
        event.headers.insert("to", ["a", "b", "a"][index % 3]);
    }
    events
}

fn small_steps(disk: SimDisk) -> Rig {
    Rig {
        step_bytes: 2000,
        ..Rig::on(disk)
    }
}

fn after_power_cut(disk: &SimDisk, seed: u64) -> Rig {
    let disk = disk.fork(seed);
    disk.cut_power();
    disk.restart();
    small_steps(disk)
}

/// Asserts that the files are finished, and have each bucket's events once and in order.
#[track_caller]
fn assert_delivered(rig: &Rig, context: &str) {
    let mut expected = events();
    expected.sort_by_key(|event| event.headers.get("to").map(String::from));
    let paths = paths(rig);
    assert!(
        paths.iter().all(|path| !path.ends_with(".tmp")),
        "{context}: {paths:?}"
    );
    let found: Vec<_> = paths.iter().flat_map(|path| bodies(rig, path)).collect();
    let expected = expected.iter().map(|event| &event.body[..]);
    let numbers: Vec<_> = found.iter().map(|body| &body[..4]).collect();
    assert!(
        found.iter().map(String::as_bytes).eq(expected),
        "{context}: {numbers:?}"
    );
}

#[test]
fn a_power_cut_at_any_step_even_of_recovery_loses_and_repeats_nothing() {
    for format in FORMATS {
        let rig = small_steps(SimDisk::new(1));
        rig.put(&events());
        rig.disk.keep_history();
        finish(&rig, &mut *hdfs(&rig, format)).unwrap();
        for (seed, disk) in (0..).zip(&rig.disk.take_history()) {
            let mut rig = after_power_cut(disk, seed);
            rig.disk.keep_history();
            hdfs(&rig, format).recover().unwrap();
            if let Some(disk) = fastrand::Rng::with_seed(seed).choice(rig.disk.take_history()) {
                rig = after_power_cut(&disk, seed);
            }
            finish(&rig, &mut *hdfs(&rig, format)).unwrap();
            assert_delivered(&rig, &format!("{format:?}, seed {seed}"));
        }
    }
}

#[test]
fn a_power_cut_repeats_nothing_though_another_sink_empties_the_channel_before_the_recovery() {
    for format in [FORMATS[0], FORMATS[2]] {
        let rig = small_steps(SimDisk::new(1));
        rig.put(&events());
        rig.disk.keep_history();
        finish(&rig, &mut *hdfs(&rig, format)).unwrap();
        for (seed, disk) in (0..).zip(&rig.disk.take_history()) {
            let rig = after_power_cut(disk, seed);
            finish(&rig, &mut *rig.sink("k2", &settings(format))).unwrap();
            finish(&rig, &mut *hdfs(&rig, format)).unwrap();
            assert_delivered(&rig, &format!("{format:?}, seed {seed}"));
        }
    }
}

#[test]
fn any_failed_operation_loses_and_repeats_nothing() {
    for format in [FORMATS[0], FORMATS[2]] {
        let start = Rig::new();
        start.put(&events());
        for step in 0.. {
            let rig = small_steps(start.disk.fork(step));
            let (mut sink, before) = (hdfs(&rig, format), rig.disk.operations());
            // The second failure falls into the recovery from the first.
            rig.disk
                .fail_after(step, [Fault::Io, Fault::Full][step as usize % 2]);
            rig.disk.fail_after(step + 1 + step % 11, Fault::Io);
            (0..6).find_map(|_| finish(&rig, &mut *sink).ok()).unwrap();
            if rig.disk.operations() - before <= step {
                break;
            }
            rig.disk.heal();
            let rig = after_power_cut(&rig.disk, step);
            finish(&rig, &mut *hdfs(&rig, format)).unwrap();
            assert_delivered(&rig, &format!("{format:?}, step {step}"));
        }
    }
}

#[test]
fn whole_blocks_whose_events_are_gone_stay_and_a_torn_one_goes() {
    let (rig, format) = (Rig::new(), FORMATS[1]);
    let mut sink = hdfs(&rig, format);
    rig.put(&[to("a", "one")]);
    drain(&rig, &mut *sink).unwrap();
    // As if the channel had been restored from a backup of this moment.
    let disk = rig.disk.fork(1);
    for body in ["two", "torn"] {
        rig.put(&[to("a", body)]);
        drain(&rig, &mut *sink).unwrap();
    }
    let path = &paths(&rig)[0];
    let file = rig.disk.read_file(path).unwrap();
    disk.write_file(path, &file[..file.len() - 3]).unwrap();
    let rig = Rig::on(disk);
    finish(&rig, &mut *hdfs(&rig, format)).unwrap();
    assert_eq!(listing(&rig), ["/out/a/FlumeData.N.gz: one two"]);
}

#[test]
fn a_tail_that_could_not_be_cut_goes_after_a_restart_though_its_events_were_delivered() {
    let rig = Rig::new();
    let mut sink = hdfs(&rig, "");
    rig.put(&[to("a", "one")]);
    drain(&rig, &mut *sink).unwrap();
    let stuck = paths(&rig).remove(0);
    rig.disk.inject(move |op, path| {
        (path == std::path::Path::new(&stuck) && matches!(op, Op::Sync | Op::Open))
            .then_some(Fault::Io)
    });
    rig.put(&[to("a", "two")]);
    drain(&rig, &mut *sink).unwrap_err();
    drain(&rig, &mut *sink).unwrap();
    let both = ["one two", "two"].map(|it| format!("/out/a/FlumeData.N.tmp: {it}"));
    assert_eq!(listing(&rig), both);
    drop(sink);
    let rig = rig.restarted();
    finish(&rig, &mut *hdfs(&rig, "")).unwrap();
    let once = ["one", "two"].map(|it| format!("/out/a/FlumeData.N: {it}"));
    assert_eq!(listing(&rig), once);
}

#[test]
fn what_left_a_memory_channel_is_in_a_finished_file_after_any_power_cut() {
    let start = |rig: &Rig, channel: &Channel| -> Box<dyn Sink> {
        let mut config = FileChannelConfig::new("/ledger");
        (config.disk, config.minimum_required_space) = (rig.disk.shared(), 0);
        config.max_file_size = 64 << 10;
        let mut context = deliver::Context::new(
            "k1",
            channel.clone(),
            rig.disk.shared(),
            rig.dead_letters.clone().into(),
        );
        context.ledger = Some(Channel::from(FileChannel::open_with(config).unwrap()).into());
        connectors::SINKS
            .from_text(&settings(FORMATS[2]))
            .unwrap()
            .start(context)
    };
    let memory = || Channel::from(MemoryChannel::new(Limits::default()));
    let (rig, channel, events) = (Rig::new(), memory(), events());
    let mut sink = start(&rig, &channel);
    for (index, batch) in events.chunks(6).enumerate() {
        rig.disk.keep_history();
        let mut put = channel.put().unwrap();
        batch.iter().for_each(|event| put.put(event).unwrap());
        put.commit().unwrap();
        drain(&rig, &mut *sink).unwrap();
        for (seed, disk) in (0..).zip(&rig.disk.take_history()) {
            let rig = after_power_cut(disk, seed);
            finish(&rig, &mut *start(&rig, &memory())).unwrap();
            let paths = paths(&rig);
            assert!(paths.iter().all(|path| path.ends_with(".lzo")), "{paths:?}");
            let mut found: Vec<_> = paths.iter().flat_map(|path| bodies(&rig, path)).collect();
            found.sort();
            assert!(found.len() >= 6 * index);
            assert!(
                found
                    .iter()
                    .zip(&events)
                    .all(|(body, event)| body.as_bytes() == event.body)
            );
        }
    }
}
