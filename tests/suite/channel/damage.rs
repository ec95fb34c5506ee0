//! Damaged files: the channel opens unaided, loses no more than it must, and says what it lost.

use std::ops::Range;
use std::path::{Path, PathBuf};

use penstock::channel::inspect::{Inspector, Record, Repair};
use penstock::channel::{Damage, SeqSet};
use penstock::disk::{Disk, Fault, Op, SimDisk};
use penstock::internal::wal::{Frame, Offset};
use penstock::{Error, FileChannel, FileChannelConfig, Seq};

use super::{drain, put_numbers, take_numbers};

fn config(disk: &SimDisk) -> FileChannelConfig {
    let mut config = super::config(Path::new("/data"));
    config.checkpoint_dir = Some("/checkpoint".into());
    (config.max_file_size, config.memory_bytes) = (8 << 10, 0);
    (config.disk, config.background_thread) = (disk.shared(), false);
    config.limits.keep_alive = std::time::Duration::ZERO;
    config
}

fn open(disk: &SimDisk) -> FileChannel {
    FileChannel::open_with(config(disk)).unwrap()
}

fn inspect(disk: &SimDisk) -> Inspector {
    Inspector::open(disk.shared(), &["/data".into()]).unwrap()
}

fn verify(disk: &SimDisk) -> Vec<Damage> {
    inspect(disk).verify(|_| {}).unwrap()
}

fn segments(disk: &SimDisk) -> Vec<PathBuf> {
    inspect(disk)
        .segments()
        .iter()
        .map(|segment| segment.path.clone())
        .collect()
}

fn frames(disk: &SimDisk, path: &Path) -> Vec<Frame> {
    let inspector = inspect(disk);
    let segment = inspector
        .segments()
        .iter()
        .find(|segment| segment.path == path)
        .unwrap();
    let frame = |record| match record {
        Ok(Record::Frame(frame, Some(_))) => frame,
        other => panic!("{other:?}"),
    };
    inspector.records(segment).unwrap().map(frame).collect()
}

/// Event `n` has sequence number `n`. Each put of three sets the cursor `input` to its end.
fn fill(channel: &FileChannel, puts: Range<u64>) {
    for index in puts {
        let mut put = channel.put().unwrap();
        (3 * index..3 * index + 3).for_each(|n| put.put(format!("{n:<100}")).unwrap());
        put.set_cursor("input", (3 * index + 3).to_string())
            .unwrap();
        put.commit().unwrap();
    }
}

/// A closed channel of several segments, in which events 4 to 119 are queued.
fn backlog() -> SimDisk {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    fill(&channel, 0..39);
    take_numbers(&channel, 4);
    fill(&channel, 39..40);
    drop(channel);
    assert!(segments(&disk).len() >= 3);
    disk
}

fn all_but(lost: &Range<Seq>) -> Vec<u64> {
    (4..120).filter(|n| !lost.contains(&Seq(*n))).collect()
}

fn forget_checkpoint(disk: &SimDisk) {
    disk.remove(Path::new("/checkpoint/penstock.checkpoint"))
        .unwrap();
}

#[test]
fn one_damaged_byte_anywhere_costs_at_most_its_frame() {
    let original = backlog();
    let all = segments(&original);
    for path in [&all[0], &all[all.len() - 1]] {
        let frames = frames(&original, path);
        let len = frames[frames.len() - 1].extent().end.0;
        // Every byte of the first and last frames, and a stride that drifts through the others.
        for offset in
            (0..len).filter(|offset| *offset < 300 || len - offset < 300 || offset % 29 == 0)
        {
            let disk = original.fork(offset);
            disk.flip_bit(path, offset, offset as u8 % 8).unwrap();
            if offset % 2 == 0 {
                forget_checkpoint(&disk);
            }
            let frame = frames
                .iter()
                .find(|frame| frame.extent().contains(&Offset(offset)));
            let lost = frame.map_or(Seq(0)..Seq(0), Frame::seqs);
            let lost_events = 116 - all_but(&lost).len() as u64;
            let place = format!("{path:?} at {offset}");

            let found = verify(&disk);
            assert_eq!(found.len(), 1, "{place}: {found:?}");
            assert_eq!(
                (&found[0].path, found[0].lost_events),
                (path, lost_events),
                "{place}"
            );
            assert_eq!(
                found[0].bytes,
                frame.map_or(Offset(0)..Offset(64), Frame::extent),
                "{place}"
            );

            let channel = open(&disk);
            assert_eq!(channel.cursor("input").unwrap().unwrap(), b"120", "{place}");
            assert_eq!(drain(&channel), all_but(&lost), "{place}");
            assert_eq!(channel.stats().damaged_events, lost_events, "{place}");
            let is_it = |logged: &Damage| logged.path == *path && logged.bytes == found[0].bytes;
            assert!(
                lost_events == 0 || channel.damage().iter().any(is_it),
                "{place}"
            );
        }
    }
}

#[test]
fn damaged_bytes_are_kept_and_their_events_written_off_once() {
    let disk = backlog();
    let path = &segments(&disk)[1];
    let frame = frames(&disk, path)[4];
    disk.flip_bit(path, frame.offset.0 + 100, 0).unwrap();
    let extent = frame.extent().start.0 as usize..frame.extent().end.0 as usize;
    let damaged = disk.read_file(path).unwrap()[extent].to_vec();
    let channel = open(&disk);
    assert_eq!(channel.take().unwrap().take(1000).unwrap().len(), 113);
    let kept = disk.list(Path::new("/data/quarantine")).unwrap();
    assert_eq!(
        disk.read_file(Path::new("/data/quarantine").join(&kept[0]))
            .unwrap(),
        damaged
    );
    drop(channel);
    let channel = open(&disk);
    assert_eq!(drain(&channel), all_but(&frame.seqs()));
    assert_eq!(channel.stats().damaged_events, 0);
}

#[test]
fn a_segment_cut_at_any_byte_keeps_every_whole_transaction() {
    let original = SimDisk::new(2);
    let channel = open(&original);
    fill(&channel, 0..4);
    original.kill();
    drop(channel);
    original.restart();
    let path = segments(&original).pop().unwrap();
    let (frames, bytes) = (frames(&original, &path), original.read_file(&path).unwrap());
    for len in 0..=frames.last().unwrap().extent().end.0 {
        let disk = original.fork(len);
        disk.write_file(&path, &bytes[..len as usize]).unwrap();
        let whole = frames
            .iter()
            .filter(|frame| frame.is_commit && frame.extent().end.0 <= len);
        let kept = whole.map(|frame| frame.first_seq.0).max().unwrap_or(0);
        let channel = open(&disk);
        let cursor = channel.cursor("input").unwrap();
        assert_eq!(
            cursor,
            (kept > 0).then(|| kept.to_string().into_bytes()),
            "cut at {len}"
        );
        put_numbers(&channel, [1000]);
        assert_eq!(
            drain(&channel),
            Vec::from_iter((0..kept).chain([1000])),
            "cut at {len}"
        );
    }
}

#[test]
fn a_missing_empty_or_damaged_state_file_costs_nothing_and_no_name_is_reused() {
    let original = backlog();
    let before = segments(&original);
    let files = [
        "/checkpoint/penstock.checkpoint",
        "/data/penstock.id",
        "/data/penstock.state",
    ];
    let spoilers: [fn(&SimDisk, &str); 5] = [
        |disk, path| disk.remove(Path::new(path)).unwrap(),
        |disk, path| disk.write_file(path, b"").unwrap(),
        |disk, path| {
            disk.write_file(path, &disk.read_file(path).unwrap()[..22])
                .unwrap()
        },
        |disk, path| disk.flip_bit(path, 12, 1).unwrap(),
        |disk, path| disk.make_unreadable(path, 0).unwrap(),
    ];
    for spoil in spoilers {
        for chosen in files.chunks(1).chain([&files[..]]) {
            let disk = original.fork(3);
            chosen.iter().for_each(|path| spoil(&disk, path));
            disk.evict_cache();
            let channel = open(&disk);
            assert_eq!(channel.cursor("input").unwrap().unwrap(), b"120");
            fill(&channel, 40..60);
            assert!(segments(&disk).starts_with(&before), "{chosen:?}");
            assert_eq!(drain(&channel), Vec::from_iter(4..180), "{chosen:?}");
            assert_eq!((channel.damage(), verify(&disk)), (vec![], vec![]));
        }
    }
}

#[test]
fn a_newest_segment_of_zeros_counts_as_never_written() {
    let disk = backlog();
    drop(open(&disk));
    forget_checkpoint(&disk);
    disk.write_file(segments(&disk).pop().unwrap(), &[0; 8192])
        .unwrap();
    let channel = open(&disk);
    assert_eq!(channel.cursor("input").unwrap().unwrap(), b"120");
    assert_eq!(drain(&channel), Vec::from_iter(4..120));
}

#[test]
fn a_deleted_segment_is_reported_and_the_others_are_delivered() {
    let original = backlog();
    let inspector = inspect(&original);
    for (index, segment) in inspector.segments().iter().enumerate() {
        let disk = original.fork(4);
        disk.remove(&segment.path).unwrap();
        let next = inspector.segments().get(index + 1);
        let lost = segment.id.first_seq..next.map_or(Seq(120), |next| next.id.first_seq);
        let lost_events = 116 - all_but(&lost).len() as u64;
        let channel = open(&disk);
        // Only the newest segment knew of the take.
        let mut delivered = drain(&channel);
        delivered.retain(|n| *n >= 4 || next.is_some());
        assert_eq!(delivered, all_but(&lost));
        assert_eq!(
            channel
                .damage()
                .iter()
                .map(|damage| damage.lost_events)
                .sum::<u64>(),
            lost_events
        );
    }
}

#[test]
fn a_good_checksum_over_a_bad_payload_is_set_aside() {
    let disk = backlog();
    let inspector = inspect(&disk);
    let segment = &inspector.segments()[1];
    let frame = frames(&disk, &segment.path)[2];
    let mut bytes = disk.read_file(&segment.path).unwrap();
    let (header, payload) =
        bytes[frame.offset.0 as usize..frame.extent().end.0 as usize].split_at_mut(40);
    payload.fill(0xff);
    header[8..12].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    let mut checksum = crc32fast::Hasher::new_with_initial((segment.id.salt >> 32) as u32);
    checksum.update(&frame.offset.0.to_le_bytes());
    checksum.update(&header[8..]);
    header[4..8].copy_from_slice(&checksum.finalize().to_le_bytes());
    disk.write_file(&segment.path, &bytes).unwrap();
    let is_undecodable = |record| matches!(record, Ok(Record::Frame(_, None)));
    assert!(inspector.records(segment).unwrap().any(is_undecodable));

    let channel = open(&disk);
    assert_eq!(drain(&channel), all_but(&frame.seqs()));
    assert_eq!(channel.stats().damaged_events, 3);
}

#[test]
fn damage_while_running_is_stepped_over_and_the_oldest_age_is_known() {
    let disk = SimDisk::new(5);
    let channel = open(&disk);
    fill(&channel, 0..5);
    let path = segments(&disk).pop().unwrap();
    disk.flip_bit(&path, frames(&disk, &path)[2].offset.0 + 9, 0)
        .unwrap();
    assert!(channel.oldest_put_at().unwrap().is_some());
    assert_eq!(drain(&channel), Vec::from_iter(3..15));
    assert_eq!(
        (channel.stats().events, channel.oldest_put_at().unwrap()),
        (0, None)
    );
}

#[test]
fn a_bad_block_is_damage_but_an_outage_is_not() {
    let disk = backlog();
    let channel = open(&disk);
    disk.inject(|op, _| (op == Op::Read).then_some(Fault::Io));
    assert!(matches!(channel.take().unwrap().take(1), Err(Error::Io(_))));
    disk.heal();
    disk.make_unreadable(&segments(&disk)[1], 5000).unwrap();
    disk.evict_cache();
    let delivered = drain(&channel);
    let damage = channel.damage();
    let lost = damage[0].seqs.start..damage[damage.len() - 1].seqs.end;
    assert_eq!(delivered, all_but(&lost));
    assert!((1..=33).contains(&(lost.end - lost.start)), "{damage:?}");
}

#[test]
fn the_quarantine_is_capped_over_many_damaged_restarts() {
    let disk = SimDisk::new(6);
    let mut config = config(&disk);
    config.quarantine_bytes = 2000;
    for round in 0..20 {
        fill(
            &FileChannel::open_with(config.clone()).unwrap(),
            2 * round..2 * round + 2,
        );
        let path = segments(&disk).pop().unwrap();
        disk.flip_bit(&path, frames(&disk, &path)[2].offset.0 + 50, 0)
            .unwrap();
        let channel = FileChannel::open_with(config.clone()).unwrap();
        assert_eq!(
            drain(&channel),
            Vec::from_iter(6 * round + 3..6 * round + 6)
        );
        let dir = Path::new("/data/quarantine");
        let len = |name| disk.metadata(&dir.join(name)).unwrap().len;
        let kept: u64 = disk.list(dir).unwrap().into_iter().map(len).sum();
        assert!((1..=2000).contains(&kept));
        assert_eq!(channel.stats().quarantine_bytes, kept);
    }
}

#[test]
fn a_repair_cut_short_at_any_step_can_be_run_again() {
    let original = backlog();
    let all = segments(&original);
    let (early, late) = (
        frames(&original, &all[1])[2],
        frames(&original, &all[all.len() - 1])[2],
    );
    original.flip_bit(&all[0], 20, 0).unwrap();
    original.flip_bit(&all[1], early.offset.0 + 5, 0).unwrap();
    original
        .flip_bit(&all[all.len() - 1], late.offset.0 + 60, 0)
        .unwrap();
    let mut expected = all_but(&early.seqs());
    expected.retain(|n| !late.seqs().contains(&Seq(*n)));
    let repair = |disk: &SimDisk| -> penstock::Result<()> {
        let mut config = config(disk);
        config.checkpoint_dir = None;
        let repair = Repair::open(config)?;
        let damage = repair.inspector().verify(|_| {})?;
        repair.mend(&damage, &SeqSet::default(), 0)
    };
    for step in 0.. {
        let disk = original.fork(step);
        disk.fail_after(step, Fault::PowerCut);
        let _ = repair(&disk);
        let was_cut = !disk.is_running();
        disk.heal();
        if was_cut {
            disk.restart();
            repair(&disk).unwrap();
        }
        assert_eq!(verify(&disk), [], "step {step}");
        let channel = open(&disk);
        assert_eq!(
            (drain(&channel), channel.damage()),
            (expected.clone(), vec![]),
            "step {step}"
        );
        if !was_cut {
            break;
        }
    }
}

#[test]
fn with_no_free_block_it_opens_drains_frees_space_and_takes_puts_again() {
    for puts in [3, 40] {
        let disk = SimDisk::new(7);
        fill(&open(&disk), 0..puts);
        let used = disk.used_bytes();
        // Restarts on the full disk, each of which must remember the takes before it.
        for first in [0, 2, 4] {
            disk.set_free_bytes(Some(0));
            let channel = open(&disk);
            assert_eq!(take_numbers(&channel, 2), [first, first + 1]);
            disk.cut_power();
            drop(channel);
            disk.restart();
        }
        disk.set_free_bytes(Some(0));
        let channel = open(&disk);
        let mut refused = channel.put().unwrap();
        refused.put("0").unwrap();
        assert!(matches!(refused.commit(), Err(Error::DiskFull { .. })));
        assert_eq!(drain(&channel), Vec::from_iter(6..3 * puts));
        channel.maintain().unwrap();
        assert!(disk.used_bytes() < used);
        if puts == 3 {
            // Its one small segment frees too little for the next.
            disk.set_free_bytes(Some(16 << 10));
        }
        put_numbers(&channel, [1000]);
        drop(channel);
        let channel = open(&disk);
        assert_eq!(
            channel.cursor("input").unwrap().unwrap(),
            (3 * puts).to_string().as_bytes()
        );
        assert_eq!((drain(&channel), channel.damage()), (vec![1000], vec![]));
    }
}

#[test]
fn a_backlog_drains_although_another_process_takes_every_freed_byte() {
    let disk = SimDisk::new(8);
    let channel = open(&disk);
    fill(&channel, 0..100);
    for n in 0..300 {
        disk.set_free_bytes(Some(0));
        assert_eq!(take_numbers(&channel, 1), [n]);
    }
    channel.maintain().unwrap();
    assert!(channel.stats().segments <= 1 && channel.stats().failures == 0);
    drop(channel);
    disk.set_free_bytes(None);
    assert!(drain(&open(&disk)).is_empty());
}

#[test]
fn a_frame_that_claims_too_many_events_costs_none_of_a_later_segment() {
    let disk = SimDisk::new(1);
    fill(&open(&disk), 0..60);
    let [first, second, ..] = &inspect(&disk).segments().to_vec()[..] else {
        panic!("too few segments")
    };
    let frames = frames(&disk, &first.path);
    let last = frames.iter().rfind(|it| it.events > 0).unwrap();
    let mut bytes = disk.read_file(&first.path).unwrap();
    let header = &mut bytes[last.offset.0 as usize..][..40];
    header[36..38].copy_from_slice(&9999u16.to_le_bytes());
    let mut checksum = crc32fast::Hasher::new_with_initial((first.id.salt >> 32) as u32);
    checksum.update(&last.offset.0.to_le_bytes());
    checksum.update(&header[8..]);
    header[4..8].copy_from_slice(&checksum.finalize().to_le_bytes());
    disk.write_file(&first.path, &bytes).unwrap();
    let expected = (0..last.first_seq.0).chain(second.id.first_seq.0..180);
    assert_eq!(drain(&open(&disk)), Vec::from_iter(expected));
}
