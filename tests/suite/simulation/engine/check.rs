//! Crashing a copy of the disk, and comparing what recovery finds with the model.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use penstock::channel::inspect::{Inspector, Query, Searched};
use penstock::channel::{Compression, DEFAULT_READER, Encryption, Key, Seek, Stats};
use penstock::disk::{Disk, SimDisk, if_present};
use penstock::{Channel, EventRef, FileChannel, FileChannelConfig, Result};

use super::model::{AllCursors, Contents, Item};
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

/// A handle for each reader, or for the default one if there is none.
fn handles(channel: &Channel) -> Result<Vec<(String, Channel)>> {
    let mut handles = Vec::new();
    for name in channel.readers().into_iter().map(|reader| reader.name) {
        let handle = match name.as_str() {
            DEFAULT_READER => channel.clone(),
            name => channel.reader(name)?,
        };
        handles.push((name, handle));
    }
    if handles.is_empty() {
        handles.push((DEFAULT_READER.into(), channel.clone()));
    }
    Ok(handles)
}

pub fn all_cursors(channel: &Channel) -> Result<AllCursors> {
    let mut all = AllCursors::new();
    let producers = (DEFAULT_READER.to_owned(), channel.clone());
    for (reader, handle) in handles(channel)?.into_iter().chain([producers]) {
        let owned = |(name, value)| ((reader.clone(), name), value);
        all.extend(cursors(&handle)?.into_iter().map(owned));
    }
    Ok(all)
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

/// What a channel turned out to hold.
#[derive(Debug)]
struct Found {
    readers: BTreeMap<String, (BTreeMap<u64, Item>, Stats)>,
    is_unread: bool,
    cursors: AllCursors,
    next_seq: u64,
}

impl Found {
    /// Empties the channel to see what it held, and shows that it still takes puts.
    fn by_draining(channel: &Channel, disk: &SimDisk) -> Self {
        let (is_unread, cursors) = (channel.readers().is_empty(), all_cursors(channel).unwrap());
        let handles = handles(channel).unwrap();
        let drain = |(name, handle): &(String, Channel)| {
            let stats = handle.stats();
            (name.clone(), (drain(handle), stats))
        };
        let readers = handles.iter().map(drain).collect();
        disk.set_free_bytes(None);
        let probe = Item::new(0, 1);
        put_items(channel, &[probe]).unwrap();
        let taken = handles[0].1.take().unwrap().take(2).unwrap();
        let (seq, event) = taken.numbered().next().unwrap();
        assert_eq!((Item::of(event), taken.len()), (probe, 1));
        Self {
            readers,
            is_unread,
            cursors,
            next_seq: seq.0,
        }
    }

    /// Whether the default reader has begun is left out: that is durable only with the next commit.
    fn is(&self, contents: &Contents) -> bool {
        let item = |seq: &u64| contents.log[*seq as usize];
        let size = |seq| EventRef::from(&item(seq).event()).size() as u64;
        let mut pairs = self.readers.values().zip(contents.readers.values());
        self.next_seq == contents.next_seq()
            && self.readers.keys().eq(contents.readers.keys())
            && self.cursors == contents.cursors
            && pairs.all(|((events, stats), backlog)| {
                events.keys().eq(&backlog.queued)
                    && events.iter().all(|(seq, found)| *found == item(seq))
                    && stats.events == events.len() as u64
                    && stats.rewound_events == backlog.rewound.len() as u64
                    && (backlog.is_estimated
                        || stats.bytes == backlog.counted().map(size).sum::<u64>())
            })
    }
}

/// All that a search finds, which must meet no damage.
pub fn search(config: &FileChannelConfig, disk: &SimDisk) -> BTreeMap<u64, Item> {
    let inspector = Inspector::open(disk.shared(), &config.data_dirs).unwrap();
    let (inspector, mut all) = (inspector.with_keys(config.keys.clone()), BTreeMap::new());
    let gather = |found| {
        let Searched::Events(events) = found else {
            panic!("{found:?}")
        };
        all.extend(
            events
                .numbered()
                .map(|(seq, event)| (seq.0, Item::of(event))),
        );
        ControlFlow::<()>::Continue(())
    };
    let _ = (inspector.search(&inspector.ledger().readable(), &Query::default(), gather)).unwrap();
    all
}

/// Every event from the start of history on can be read again, and is among those `found`.
fn check_history(channel: &Channel, contents: &Contents, found: BTreeMap<u64, Item>) {
    let start = channel.stats().history_start.0;
    let reader = &handles(channel).unwrap()[0].1;
    // Only a channel that has never stored anything needs free space for this.
    if let Err(error) = reader.seek(Seek::Oldest) {
        assert!(error.is_full() && contents.next_seq() == 0, "{error}");
    }
    let mut expected = contents.needed();
    expected.extend(start..contents.next_seq());
    let expected = (expected.into_iter()).map(|seq| (seq, contents.log[seq as usize]));
    let expected = BTreeMap::from_iter(expected);
    assert_eq!(drain(reader), expected);
    assert!(
        expected
            .iter()
            .all(|(seq, item)| found.get(seq) == Some(item))
    );
    assert_eq!(channel.stats().damaged_events, 0);
}

pub struct Checker {
    pub config: FileChannelConfig,
    pub rng: Rng,
    pub checks_history: bool,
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
        let found = Found::by_draining(&channel, &disk);
        let Some(contents) = allowed.iter().rfind(|contents| found.is(contents)) else {
            panic!("found {found:?}\nbut allowed {allowed:?}");
        };
        let found = Contents {
            is_unread: found.is_unread,
            ..contents.clone()
        };
        if self.checks_history && one_in(&mut self.rng, 4) {
            let disk = opened.fork(0);
            disk.kill();
            disk.restart();
            let channel = open(&self.config, &disk).unwrap();
            check_history(&channel, &found, search(&self.config, &disk.fork(0)));
            disk.kill();
        }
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
