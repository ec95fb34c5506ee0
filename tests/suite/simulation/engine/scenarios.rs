//! Particular mishaps, most of which have cost users of other log shippers their events.

use std::ops::Range;

use fastrand::Rng;
use penstock::disk::{Disk, Fault, Op, SimDisk, Unsynced};
use penstock::{FileChannel, FileChannelConfig};

use super::check::{
    CHECKPOINT_FILE, Checker, cursors, drain, files_in, open, put_items, small_channel,
};
use super::model::{Contents, Item};
use crate::simulation::faults::Crash;

/// About ten fill a segment.
fn items(ids: Range<u32>) -> Vec<Item> {
    ids.map(|id| Item::new(id, 60)).collect()
}

fn drained(channel: &FileChannel) -> Vec<Item> {
    drain(channel).into_values().collect()
}

fn take(channel: &FileChannel, count: usize) {
    let mut take = channel.take().unwrap();
    assert_eq!(take.take(count).unwrap().len(), count);
    take.commit().unwrap();
}

struct Rig {
    config: FileChannelConfig,
    disk: SimDisk,
    channel: FileChannel,
}

impl Rig {
    /// A channel that has been given `count` events, five at a time.
    fn with_events(count: u32) -> Self {
        let mut config = small_channel(&["/var/lib/data"]);
        config.checkpoint_dir = Some("/var/checkpoint".into());
        let disk = SimDisk::new(1);
        let channel = open(&config, &disk).unwrap();
        for batch in items(0..count).chunks(5) {
            put_items(&channel, batch).unwrap();
        }
        Self {
            config,
            disk,
            channel,
        }
    }

    /// Opens the channel again, as the next process.
    fn restart(&mut self) {
        // It fails if the disk has stopped, but still lets go of the old files.
        let _ = self.channel.close();
        self.disk.restart();
        self.channel = open(&self.config, &self.disk).unwrap();
    }

    /// What the channel would deliver if the power went now and took everything unsynced.
    fn after_power_cut(&self) -> Vec<Item> {
        let copy = self.disk.fork(0);
        copy.cut_power_with(Unsynced::Lost);
        copy.restart();
        drained(&open(&self.config, &copy).unwrap())
    }

    /// What the channel would deliver after crashes at each step of `work`, and at its end.
    fn after_crashes_in(&self, work: impl FnOnce()) -> Vec<Vec<Item>> {
        self.disk.keep_history();
        work();
        let mut moments = self.disk.take_history();
        moments.push(self.disk.fork(0));
        let mut rng = Rng::with_seed(self.disk.random());
        let crashes = [
            Crash::Kill,
            Crash::PowerCut,
            Crash::PowerCut,
            Crash::PowerCut,
        ];
        let copies = moments
            .iter()
            .flat_map(|moment| crashes.map(|crash| crash.on_copy_of(moment, &mut rng)));
        copies
            .map(|copy| drained(&open(&self.config, &copy).unwrap()))
            .collect()
    }
}

#[test]
fn every_acknowledged_batch_comes_out_after_power_cuts_at_random() {
    let (mut rig, mut rng) = (Rig::with_events(0), Rng::with_seed(1));
    let mut next = 0;
    for _ in 0..30 {
        let first = next;
        rig.disk.fail_after(rng.u64(..60), Fault::PowerCut);
        while put_items(&rig.channel, &items(next..next + 3)).is_ok() {
            next += 3;
        }
        rig.restart();
        let found = drained(&rig.channel);
        assert!(found == items(first..next) || found == items(first..next + 3));
        next += 3;
    }
}

#[test]
fn nothing_acknowledged_vanishes_with_a_new_directory_or_segment() {
    let rig = Rig::with_events(0);
    for id in 0..40 {
        put_items(&rig.channel, &items(id..id + 1)).unwrap();
        assert_eq!(rig.after_power_cut(), items(0..id + 1));
    }
    assert!(rig.channel.stats().segments > 2);
}

#[test]
fn a_rollback_while_every_write_fails_loses_nothing() {
    let rig = Rig::with_events(100);
    for stops_channel in [false, true] {
        let mut take = rig.channel.take().unwrap();
        assert_eq!(take.take(100).unwrap().len(), 100);
        rig.disk
            .inject(|op, _| op.changes_disk().then_some(Fault::Io));
        if stops_channel {
            put_items(&rig.channel, &items(100..101)).unwrap_err();
        }
        take.rollback();
        rig.disk.heal();
    }
    assert_eq!(drained(&rig.channel)[..100], items(0..100));
}

#[test]
fn a_crash_between_any_two_steps_of_deleting_segments_goes_on_from_the_next() {
    let rig = Rig::with_events(60);
    let segments = rig.channel.stats().segments;
    let outcomes = rig.after_crashes_in(|| {
        take(&rig.channel, 50);
        rig.channel.maintain().unwrap();
    });
    assert!(rig.channel.stats().segments + 3 <= segments);
    assert!(
        outcomes
            .iter()
            .all(|found| *found == items(0..60) || *found == items(50..60))
    );
    assert_eq!(outcomes.last(), Some(&items(50..60)));
}

#[test]
fn running_out_of_descriptors_while_checkpointing_loses_nothing() {
    for working in 0.. {
        let rig = Rig::with_events(30);
        rig.channel.maintain().unwrap();
        let before = rig.disk.read_file(CHECKPOINT_FILE).unwrap();
        take(&rig.channel, 10);
        let mut opened = 0..;
        rig.disk.inject(move |op, _| {
            (op.needs_descriptor() && opened.next() >= Some(working)).then_some(Fault::TooManyFiles)
        });
        rig.channel.maintain().unwrap();
        rig.disk.heal();
        assert_eq!(rig.after_power_cut(), items(10..30));
        assert_eq!(drained(&rig.channel), items(10..30));
        if rig.disk.read_file(CHECKPOINT_FILE).unwrap() != before {
            assert!(working > 0);
            break;
        }
    }
}

#[test]
fn a_hundred_crashes_in_mid_write_splice_no_events() {
    let (mut rig, mut expected, mut torn_tails) = (Rig::with_events(4), items(0..4), 0);
    for round in 1..=100 {
        let batch = items(round * 4..round * 4 + 4);
        let fault = [Fault::PowerCut, Fault::Kill][round as usize % 2];
        rig.disk.fail_next(Op::Write, fault);
        put_items(&rig.channel, &batch).unwrap_err();
        rig.restart();
        torn_tails += rig.channel.damage().len();
        assert!(
            rig.channel
                .damage()
                .iter()
                .all(|damage| damage.is_torn_tail)
        );
        if rig.channel.stats().events > expected.len() as u64 {
            expected.extend(batch);
        }
    }
    assert!(torn_tails > 10 && expected.len() > 4);
    assert_eq!(drained(&rig.channel), expected);
}

#[test]
fn a_kill_during_a_checkpoint_resends_nothing() {
    let rig = Rig::with_events(60);
    rig.channel.maintain().unwrap();
    let before = rig.disk.read_file(CHECKPOINT_FILE).unwrap();
    take(&rig.channel, 55);
    for found in rig.after_crashes_in(|| rig.channel.maintain().unwrap()) {
        assert_eq!(found, items(55..60));
    }
    assert_ne!(rig.disk.read_file(CHECKPOINT_FILE).unwrap(), before);
}

#[test]
fn a_put_whose_cursor_overflows_the_segment_on_a_full_disk_is_refused_and_harms_no_take() {
    let rig = Rig::with_events(5);
    rig.disk.set_free_bytes(Some(0));
    let mut take = rig.channel.take().unwrap();
    take.take(2).unwrap();
    let ticket = take.submit().unwrap();
    let mut put = rig.channel.put().unwrap();
    put.put("small").unwrap();
    put.set_cursor("large", vec![1; 7000]).unwrap();
    assert!(put.commit().unwrap_err().is_full());
    ticket.wait().unwrap();
    assert_eq!(rig.after_power_cut(), items(2..5));
}

#[test]
fn a_first_commit_on_a_full_disk_is_refused_even_if_it_adds_nothing() {
    let mut rig = Rig::with_events(0);
    rig.disk.set_free_bytes(Some(0));
    rig.config.compression = Some(penstock::channel::Compression::Lz4);
    rig.restart();
    let mut take = rig.channel.take().unwrap();
    take.remove_cursor("absent").unwrap();
    assert!(take.commit().unwrap_err().is_full());
    assert_eq!(rig.channel.stats().failures, 0);
}

#[test]
fn a_channel_whose_cursors_grew_just_before_the_disk_filled_still_drains() {
    let mut rig = Rig::with_events(5);
    rig.config.max_file_size = 1 << 20;
    rig.disk.kill();
    rig.restart();
    let mut put = rig.channel.put().unwrap();
    for file in 0..500 {
        put.set_cursor(format!("file {file}"), [1; 100]).unwrap();
    }
    put.commit().unwrap();
    rig.disk.kill();
    rig.disk.set_free_bytes(Some(0));
    rig.restart();
    assert_eq!(drained(&rig.channel), items(0..5));
    assert_eq!(cursors(&rig.channel).unwrap().len(), 500);
}

#[test]
fn cursors_too_large_for_a_small_segment_commit_on_a_nearly_full_disk() {
    let rig = Rig::with_events(5);
    rig.disk.set_free_bytes(Some(8 << 10));
    let mut take = rig.channel.take().unwrap();
    take.set_cursor("large", vec![1; 14_000]).unwrap();
    take.commit().unwrap();
    assert_eq!(rig.after_power_cut(), items(0..5));
}

#[test]
fn damage_anywhere_in_the_only_segment_keeps_the_cursors() {
    let mut rig = Rig::with_events(0);
    rig.config.checkpoint_dir = None;
    take_with_cursor(&rig.channel, 1).unwrap();
    // Closing would leave a copy in the state file.
    rig.disk.kill();
    rig.restart();
    let mut files = files_in(&rig.disk, &rig.config.data_dirs[0]);
    files.retain(|path| path.extension() == Some("seg".as_ref()));
    assert_eq!(files.len(), 1);
    for offset in (0..4200).step_by(50) {
        let copy = rig.disk.fork(0);
        copy.flip_bit(&files[0], offset, 0).unwrap();
        let channel = open(&rig.config, &copy).unwrap();
        assert_eq!(channel.cursor("taken").unwrap(), Some(vec![1; 2000]));
    }
}

#[test]
fn a_first_start_that_is_killed_leaves_nothing_for_a_power_cut_to_undo() {
    // The third directory gets neither the state file nor a segment, whose syncs would cover it.
    for dirs in [&["/a", "/b"][..], &["/a", "/b", "/c"]] {
        let (config, disk) = (small_channel(dirs), SimDisk::new(1));
        disk.keep_history();
        open(&config, &disk).unwrap();
        let rng = Rng::with_seed(1);
        let mut checker = Checker {
            config,
            rng,
            checks_history: false,
        };
        for moment in disk.take_history() {
            checker.recover(&moment, Crash::Kill, &[Contents::default()], 1);
        }
    }
}

/// A channel on a full disk, of whose ten events the first three were taken in the state file.
fn rig_in_state_file() -> Rig {
    let mut rig = Rig::with_events(10);
    rig.disk.kill();
    rig.disk.set_free_bytes(Some(0));
    rig.restart();
    // Opening gave back the last segment's unused blocks.
    rig.disk.set_free_bytes(Some(0));
    take_with_cursor(&rig.channel, 3).unwrap();
    rig
}

/// The cursor spreads the state over several sectors, so that it can tear.
fn take_with_cursor(channel: &FileChannel, count: u8) -> penstock::Result<()> {
    let mut take = channel.take()?;
    take.take(count.into())?;
    take.set_cursor("taken", [count; 2000])?;
    take.commit()
}

const STATE_FILE: &str = "/var/lib/data/penstock.state";

#[test]
fn a_failed_sync_of_the_state_file_and_then_a_power_cut_repeat_nothing() {
    for round in 0..12 {
        let (rig, mut syncs, failing) = (rig_in_state_file(), 0.., round % 3);
        // Each round's failed sync saves other sectors.
        (0..round).for_each(|_| _ = rig.disk.random());
        rig.disk.inject(move |op, _| {
            (op == Op::Sync && syncs.next() == Some(failing)).then_some(Fault::Io)
        });
        take_with_cursor(&rig.channel, 2).unwrap_err();
        for found in rig.after_crashes_in(|| drop(rig.channel.chain().unwrap())) {
            assert!(found == items(3..10) || found == items(5..10));
        }
    }
}

#[test]
fn damage_to_either_slot_of_the_state_file_and_then_a_power_cut_repeat_nothing() {
    for slot in 0..2 {
        let rig = rig_in_state_file();
        let slot_bytes = rig.disk.read_file(STATE_FILE).unwrap().len() as u64 / 2;
        rig.disk
            .flip_bit(STATE_FILE, slot * slot_bytes + 1000, 0)
            .unwrap();
        assert_eq!(rig.after_power_cut(), items(3..10));
        for found in rig.after_crashes_in(|| take_with_cursor(&rig.channel, 2).unwrap()) {
            assert!(found == items(3..10) || found == items(5..10));
        }
    }
}

#[test]
fn a_crash_while_the_state_file_grows_repeats_nothing() {
    let rig = rig_in_state_file();
    rig.disk.set_free_bytes(None);
    let mut put = rig.channel.put().unwrap();
    put.set_cursor("large", vec![1; 20_000]).unwrap();
    for found in rig.after_crashes_in(|| put.commit().unwrap()) {
        assert_eq!(found, items(3..10));
    }
}

#[test]
fn a_state_file_whose_name_was_not_synced_is_not_relied_on() {
    let rig = rig_in_state_file();
    rig.disk.set_free_bytes(None);
    rig.disk.fail_next(Op::SyncDir, Fault::Io);
    let mut put = rig.channel.put().unwrap();
    put.set_cursor("large", vec![1; 20_000]).unwrap();
    put.commit().unwrap_err();
    rig.disk.set_free_bytes(Some(0));
    take_with_cursor(&rig.channel, 2).unwrap();
    assert_eq!(rig.after_power_cut(), items(5..10));
}

#[test]
fn cursors_that_takes_add_on_a_full_disk_are_kept_or_refused_and_never_stop_the_channel() {
    let disk = SimDisk::new(1);
    let mut config = small_channel(&["/data"]);
    config.max_file_size = 1 << 20;
    let channel = open(&config, &disk).unwrap();
    put_items(&channel, &items(0..10)).unwrap();
    let take_with = |name: &str| {
        disk.set_free_bytes(Some(0));
        let mut take = channel.take()?;
        take.take(1)?;
        take.set_cursor(name, vec![1; 50_000])?;
        take.commit()
    };
    take_with("one").and_then(|()| take_with("two")).unwrap();
    // The log has room for it, but the state file has not.
    assert!(take_with("three").unwrap_err().is_full());
    (0..4).for_each(|_| take_with("one").unwrap());
    assert_eq!(channel.stats().failures, 0);
    let copy = disk.fork(0);
    copy.cut_power_with(Unsynced::Lost);
    copy.restart();
    copy.set_free_bytes(Some(0));
    let reopened = open(&config, &copy).unwrap();
    assert!(cursors(&reopened).unwrap().keys().eq(["one", "two"]));
    assert_eq!(drained(&reopened), items(6..10));
}
