//! Mishaps of those who search, follow and compress a channel's history.

use std::ops::ControlFlow;
use std::time::Duration;

use fastrand::Rng;
use penstock::channel::Compression;
use penstock::channel::inspect::{Follower, FrameKind, Inspector, Query, Record};
use penstock::disk::{Disk, Open, SimDisk};
use penstock::{FileChannel, FileChannelConfig};

use super::check::{cursors, drain, open, put_items, search, small_channel};
use super::model::Item;
use crate::simulation::faults::Crash;

fn with_history() -> (FileChannelConfig, SimDisk, FileChannel) {
    let (mut config, disk) = (small_channel(&["/data"]), SimDisk::new(1));
    config.retention = Some(Duration::from_secs(3600));
    config.history_compression = Compression::Zstd;
    let channel = open(&config, &disk).unwrap();
    put_items(&channel, &[Item::new(0, 60)]).unwrap();
    (config, disk, channel)
}

fn inspect(disk: &SimDisk) -> Inspector {
    Inspector::open(disk.shared(), &["/data".into()]).unwrap()
}

/// Puts and delivers events until a second segment has begun, and says how many there are.
fn fill_first_segment(channel: &FileChannel) -> usize {
    let mut count = 1;
    while channel.stats().segments == 1 {
        put_items(channel, &[Item::new(count, 60)]).unwrap();
        drain(channel);
        count += 1;
        assert!(count < 1000, "no segment is kept");
    }
    count as usize
}

#[test]
fn an_event_that_a_search_or_a_follower_has_shown_survives_a_power_cut() {
    let (config, disk, channel) = with_history();
    let before = disk.fork(0);
    put_items(&channel, &[Item::new(1, 200)]).unwrap();
    let path = inspect(&disk).segments()[0].path.clone();
    let written = disk.read_file(&path).unwrap();
    for seed in 0..20 {
        let disk = before.fork(seed);
        let mut follower = Follower::new(inspect(&disk), Query::default()).unwrap();
        // As the writer does, up to its sync.
        let mut file = disk.open(&path, Open::Write).unwrap();
        file.write_at(&written, 0).unwrap();
        match seed % 2 {
            0 => assert_eq!(search(&config, &disk).len(), 2),
            _ => assert!(
                follower
                    .poll(|_, _| ControlFlow::Break(()))
                    .unwrap()
                    .is_break()
            ),
        }
        let disk = Crash::PowerCut.on_copy_of(&disk, &mut Rng::with_seed(seed));
        assert_eq!(drain(&open(&config, &disk).unwrap()).len(), 2);
    }
}

#[test]
fn a_crash_at_any_step_of_compressing_leaves_all_of_history() {
    let (config, disk, channel) = with_history();
    let count = fill_first_segment(&channel);
    disk.keep_history();
    channel.maintain().unwrap();
    let (moments, mut rng) = (disk.take_history(), Rng::with_seed(1));
    let first = inspect(&disk).all_segments()[0].path.clone();
    assert!(disk.metadata(&first).unwrap().len < 2000);
    for moment in moments.iter().chain([&disk]).flat_map(|it| [it; 10]) {
        let disk = Crash::PowerCut.on_copy_of(moment, &mut rng);
        let channel = open(&config, &disk).unwrap();
        assert_eq!(search(&config, &disk).len(), count);
        channel.rewind(penstock::channel::Seek::Oldest).unwrap();
        assert_eq!(inspect(&disk).verify(|_| {}).unwrap(), []);
    }
}

#[test]
fn a_compressed_segment_makes_up_for_the_damaged_checkpoints_after_it() {
    let (config, disk, channel) = with_history();
    let mut put = channel.put().unwrap();
    put.set_cursor("input", "17").unwrap();
    put.commit().unwrap();
    let count = fill_first_segment(&channel);
    channel.maintain().unwrap();
    let (inspector, disk) = (inspect(&disk), disk.fork(0));
    let last = inspector.segments().last().unwrap();
    for record in inspector.records(last).unwrap() {
        if let Record::Frame(frame, _) = record.unwrap()
            && frame.kind == FrameKind::Checkpoint
        {
            disk.flip_bit(&last.path, frame.extent().end.0 - 1, 0)
                .unwrap();
        }
    }
    let disk = Crash::Kill.on_copy_of(&disk, &mut Rng::with_seed(1));
    let channel = open(&config, &disk).unwrap();
    assert_eq!(cursors(&channel).unwrap()["input"], b"17");
    assert_eq!(search(&config, &disk).len(), count);
}
