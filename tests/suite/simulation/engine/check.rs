//! Crashing a copy of the disk, and comparing what recovery finds with the model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use penstock::channel::{Compression, Encryption, Key};
use penstock::disk::{Disk, SimDisk, if_present};
use penstock::{Channel, FileChannel, FileChannelConfig, Result};

use super::model::{Contents, Item};
use crate::simulation::explore::{count_crash_point, one_in, pick};
use crate::simulation::faults::Crash;

pub const CHECKPOINT_FILE: &str = "/var/checkpoint/penstock.checkpoint";

/// A channel with the smallest segments, that does nothing unless it is called and never waits.
pub fn small_channel(dirs: &[&str]) -> FileChannelConfig {
    let mut config = FileChannelConfig::with_data_dirs(dirs);
    config.background_thread = false;
    config.max_file_size = 8 << 10;
    config.minimum_required_space = 0;
    config.limits.keep_alive = Duration::ZERO;
    config
}

/// Turns encryption and compression on or off, or changes the key. Old keys are kept.
pub fn pack_at_random(config: &mut FileChannelConfig, rng: &mut Rng) {
    let keys = [1, 2].map(|byte| Key::new("simulated", &[byte; 32]).unwrap());
    config.keys = keys.to_vec();
    let [one, other] = keys.map(Encryption::With);
    config.encryption = pick(rng, [Encryption::Off, one, other]);
    config.compression = Some(pick(
        rng,
        [
            Compression::None,
            Compression::None,
            Compression::Lz4,
            Compression::Zstd,
        ],
    ));
}

pub fn open(config: &FileChannelConfig, disk: &SimDisk) -> Result<FileChannel> {
    let mut config = config.clone();
    config.disk = disk.shared();
    FileChannel::open_with(config)
}

pub fn cursors(channel: &Channel) -> Result<BTreeMap<String, Vec<u8>>> {
    let cursors = channel.chain()?.cursors("")?;
    let owned = |(name, value): (&str, &[u8])| (name.to_owned(), value.to_vec());
    Ok(cursors.iter().map(owned).collect())
}

/// Oldest first.
pub fn files_in(disk: &SimDisk, dir: &Path) -> Vec<PathBuf> {
    let names = if_present(disk.list(dir)).unwrap().unwrap_or_default();
    let mut paths: Vec<_> = names.iter().map(|name| dir.join(name)).collect();
    paths.sort_by_cached_key(|path| disk.metadata(path).unwrap().created);
    paths
}

/// Commits `items` in one frame.
pub fn put_items(channel: &Channel, items: &[Item]) -> Result<()> {
    let mut put = channel.put()?;
    items.iter().try_for_each(|item| put.put(item.event()))?;
    put.commit()
}

/// Takes and commits every event.
pub fn drain(channel: &Channel) -> BTreeMap<u64, Item> {
    let mut drained = BTreeMap::new();
    loop {
        let mut take = channel.take().unwrap();
        let events = take.take(usize::MAX).unwrap();
        if events.is_empty() {
            return drained;
        }
        for (seq, event) in events.numbered() {
            let last = drained.last_key_value();
            assert!(last.is_none_or(|(last, _)| *last < seq.0), "out of order");
            drained.insert(seq.0, Item::of(event));
        }
        take.commit().expect("a take needs no free space");
    }
}

/// Empties the channel to see what it held, and shows that it still takes puts.
pub fn contents(channel: &Channel, disk: &SimDisk) -> Contents {
    let (cursors, stats) = (cursors(channel).unwrap(), channel.stats());
    let events = drain(channel);
    let sizes = events.values().map(|item| item.event());
    let bytes: usize = sizes
        .map(|event| penstock::EventRef::from(&event).size())
        .sum();
    if channel.stats().damaged_events == 0 {
        assert_eq!(
            (stats.events, stats.bytes),
            (events.len() as u64, bytes as u64)
        );
    }
    disk.set_free_bytes(None);
    let probe = Item::new(0, 1);
    put_items(channel, &[probe]).unwrap();
    let taken = channel.take().unwrap().take(2).unwrap();
    let (seq, event) = taken.numbered().next().unwrap();
    assert_eq!((Item::of(event), taken.len()), (probe, 1));
    Contents {
        events,
        cursors,
        next_seq: seq.0,
    }
}

pub struct Checker {
    pub config: FileChannelConfig,
    pub rng: Rng,
}

impl Checker {
    /// Cuts the power on a copy of `disk`. Now and then it also crashes at each step of the
    /// recovery, or tries a kill followed by power cuts.
    pub fn crash_at(&mut self, disk: &SimDisk, allowed: &[Contents]) {
        let depth = u32::from(one_in(&mut self.rng, 24));
        self.recover(disk, Crash::PowerCut, allowed, depth);
        if one_in(&mut self.rng, 24) {
            self.recover(disk, Crash::Kill, allowed, 1);
        }
    }

    pub fn recover(
        &mut self,
        disk: &SimDisk,
        crash: Crash,
        allowed: &[Contents],
        depth: u32,
    ) -> Contents {
        count_crash_point();
        let _span = tracing::trace_span!("copy", ?crash).entered();
        let disk = crash.on_copy_of(disk, &mut self.rng);
        if one_in(&mut self.rng, 4) {
            if_present(disk.remove(CHECKPOINT_FILE.as_ref())).unwrap();
        }
        if depth > 0 {
            disk.keep_history();
        }
        let channel = open(&self.config, &disk).expect("the channel starts unaided");
        let (steps, opened) = (disk.take_history(), disk.fork(0));
        let found = contents(&channel, &disk);
        assert!(
            allowed.contains(&found),
            "found {found:?}\nbut allowed {allowed:?}"
        );
        let damage = channel.damage();
        assert!(
            damage.iter().all(|damage| damage.is_torn_tail),
            "a crash passed for {damage:?}"
        );
        // Closing has no part in this check.
        disk.kill();
        if depth > 0 {
            for step in steps {
                let depth = depth - u32::from(!one_in(&mut self.rng, 40));
                self.recover(&step, Crash::PowerCut, allowed, depth);
            }
            // Whatever recovery has shown to its users must last.
            self.recover(&opened, Crash::PowerCut, std::slice::from_ref(&found), 0);
        }
        found
    }
}
