//! One flipped bit or unreadable sector, anywhere in a channel's files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use penstock::channel::inspect::{Inspector, Record};
use penstock::disk::{BLOCK_BYTES, SimDisk};
use penstock::internal::wal::{Frame, Offset, Seq};
use penstock::{Channel, FileChannelConfig};

use super::check::{cursors, drain, files_in, open, pack_at_random, put_items, small_channel};
use super::model::Item;
use crate::simulation::explore::{count_crash_point, explore, one_in, pick};
use crate::simulation::faults::Crash;

/// A channel at rest, some of whose events have been taken.
struct Backlog {
    config: FileChannelConfig,
    disk: SimDisk,
    frames: Vec<Vec<Item>>,
    queued: BTreeMap<u64, Item>,
    cursors: BTreeMap<String, Vec<u8>>,
}

impl Backlog {
    fn new(rng: &mut Rng) -> Self {
        let mut config = small_channel(pick(rng, [&["/data"][..], &["/a", "/b"]]));
        config.checkpoint_dir = rng.bool().then(|| "/checkpoint".into());
        pack_at_random(&mut config, rng);
        let disk = SimDisk::new(rng.u64(..));
        let mut channel = open(&config, &disk).unwrap();
        let (mut frames, mut queued, mut next) = (Vec::new(), BTreeMap::new(), 0);
        for _ in 0..rng.u32(1..25) {
            let ids = next..next + rng.u32(1..4);
            next = ids.end;
            let items: Vec<_> = ids.map(|id| Item::new(id, rng.usize(1..100))).collect();
            put_items(&channel, &items).unwrap();
            queued.extend(items.iter().map(|item| (u64::from(item.id), *item)));
            frames.push(items);
            if one_in(rng, 4) {
                let mut take = channel.take().unwrap();
                let taken = take.take(2).unwrap();
                taken
                    .numbered()
                    .for_each(|(seq, _)| _ = queued.remove(&seq.0));
                take.set_cursor("position", next.to_le_bytes()).unwrap();
                take.commit().unwrap();
            }
            if one_in(rng, 8) {
                drop(channel);
                channel = open(&config, &disk).unwrap();
            }
        }
        let cursors = cursors(&channel).unwrap();
        // Either gives the last commit a witness.
        match rng.bool() {
            true => channel.close().unwrap(),
            false => channel.maintain().unwrap(),
        }
        disk.cut_power();
        drop(channel);
        disk.restart();
        Self {
            config,
            disk,
            frames,
            queued,
            cursors,
        }
    }

    /// A file, and the offset of a byte that something was written to.
    fn pick_place(&self, rng: &mut Rng) -> (PathBuf, usize) {
        let dirs = self
            .config
            .data_dirs
            .iter()
            .chain(&self.config.checkpoint_dir);
        let files: Vec<_> = dirs.flat_map(|dir| files_in(&self.disk, dir)).collect();
        let path = rng.choice(files).unwrap();
        let bytes = self.disk.read_file(&path).unwrap();
        let used = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0);
        // Headers, checkpoints and seals are small, and lie at the ends.
        let near = rng.usize(..=used.min(200));
        (
            path,
            pick(rng, [near, used - near, rng.clone().usize(..=used)]),
        )
    }

    /// The frames of events that lie in `bytes` of a file.
    fn frames_in(&self, path: &Path, bytes: Range<usize>) -> Vec<Frame> {
        let inspector =
            Inspector::open(self.disk.fork(0).shared(), &self.config.data_dirs).unwrap();
        let segment = inspector
            .segments()
            .iter()
            .filter(|segment| segment.path == path);
        let records = segment.flat_map(|segment| inspector.records(segment).unwrap());
        let overlaps = |extent: Range<Offset>| {
            extent.start.0 < bytes.end as u64 && extent.end.0 > bytes.start as u64
        };
        records
            .filter_map(|record| match record.unwrap() {
                Record::Frame(frame, _) if frame.events > 0 && overlaps(frame.extent()) => {
                    Some(frame)
                }
                _ => None,
            })
            .collect()
    }

    /// The queued events that `delivered` lacks, all of which must be among `exposed`.
    fn lost(&self, delivered: &BTreeMap<u64, Item>, exposed: &[Frame]) -> Vec<Item> {
        let mut lost: Vec<_> = self.queued.values().copied().collect();
        lost.retain(|item| delivered.get(&item.id.into()) != Some(item));
        let is_exposed = |item: &Item| {
            exposed
                .iter()
                .any(|frame| frame.seqs().contains(&Seq(item.id.into())))
        };
        assert!(lost.iter().all(is_exposed), "lost {lost:?}");
        lost
    }
}

fn peek(channel: &Channel) -> BTreeMap<u64, Item> {
    let events = channel.take().unwrap().take(usize::MAX).unwrap();
    let numbered = events.numbered();
    numbered
        .map(|(seq, event)| (seq.0, Item::of(event)))
        .collect()
}

#[test]
fn a_flipped_bit_costs_at_most_its_frame_which_is_reported_and_kept() {
    explore(800, |rng| {
        let backlog = Backlog::new(rng);
        for _ in 0..12 {
            flip_a_bit(&backlog, rng);
        }
    });
}

fn flip_a_bit(backlog: &Backlog, rng: &mut Rng) {
    let (path, offset) = backlog.pick_place(rng);
    tracing::info!("flipping a bit at {offset} of {path:?}");
    let exposed = backlog.frames_in(&path, offset..offset + 1);
    let disk = backlog.disk.fork(rng.u64(..));
    disk.flip_bit(&path, offset as u64, rng.u8(..)).unwrap();
    let spoiled = disk.read_file(&path).unwrap();
    disk.keep_history();
    let check = |disk: &SimDisk| {
        count_crash_point();
        let channel = open(&backlog.config, disk).expect("the channel starts unaided");
        assert!(cursors(&channel).unwrap() == backlog.cursors);
        let found = peek(&channel);
        channel.maintain().unwrap();
        let lost = backlog.lost(&found, &exposed);
        assert_eq!(
            found.len() + lost.len(),
            backlog.queued.len(),
            "an event came back"
        );
        let frames = backlog.frames.iter();
        let hit = frames.filter(|frame| frame.iter().any(|item| lost.contains(item)));
        assert!(hit.count() <= 1, "lost {lost:?}");
        let kept = files_in(disk, &backlog.config.data_dirs[0].join("quarantine"));
        let kept: Vec<_> = kept
            .iter()
            .flat_map(|path| disk.read_file(path).unwrap())
            .collect();
        for Range { start, end } in exposed
            .iter()
            .filter(|_| !lost.is_empty())
            .map(Frame::extent)
        {
            let frame = &spoiled[start.0 as usize..end.0 as usize];
            assert!(
                memchr::memmem::find(&kept, frame).is_some(),
                "{lost:?} was not kept"
            );
        }
        (channel, lost)
    };
    let (channel, lost) = check(&disk);
    assert_eq!(channel.stats().damaged_events, lost.len() as u64);
    for item in lost {
        let reports = channel.damage();
        let mut seqs = reports
            .iter()
            .map(|damage| damage.seqs.start.0..damage.seqs.end.0);
        assert!(
            seqs.any(|seqs| seqs.contains(&item.id.into())),
            "{reports:?}"
        );
    }
    for moment in disk.take_history() {
        if one_in(rng, 8) {
            check(&Crash::PowerCut.on_copy_of(&moment, rng));
        }
    }
}

#[test]
fn an_unreadable_sector_costs_at_most_the_frames_in_its_block() {
    explore(200, |rng| {
        let backlog = Backlog::new(rng);
        for _ in 0..12 {
            count_crash_point();
            let (path, offset) = backlog.pick_place(rng);
            tracing::info!("spoiling the sector at {offset} of {path:?}");
            let block = offset - offset % BLOCK_BYTES;
            let exposed = backlog.frames_in(&path, block..block + BLOCK_BYTES);
            let disk = backlog.disk.fork(rng.u64(..));
            disk.make_unreadable(&path, offset as u64).unwrap();
            let channel = open(&backlog.config, &disk).expect("the channel starts unaided");
            backlog.lost(&drain(&channel), &exposed);
            let probe = Item::new(1000, 1);
            put_items(&channel, &[probe]).unwrap();
            assert!(drain(&channel).into_values().eq([probe]));
        }
    });
}
