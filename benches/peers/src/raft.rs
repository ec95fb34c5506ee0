//! raft-engine. Each producer has its own Raft group. A take reads entries, and then syncs a command
//! that compacts them.

use std::path::Path;

use protobuf::well_known_types::BytesValue;
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};

use crate::work::{Checker, Log, MAX_PRODUCERS, Producer, number_of};

pub struct Raft(Engine);

struct Entry;

impl MessageExt for Entry {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        number_of(&entry.value) + 1
    }
}

impl Raft {
    /// Prefilling is for a queue that keeps up, and would only slow its reopening.
    pub fn open(dir: &Path, prefills: bool) -> Self {
        let mut config = Config {
            dir: dir.to_str().unwrap().into(),
            batch_compression_threshold: ReadableSize(0),
            target_file_size: ReadableSize::mb(64),
            enable_log_recycle: true,
            prefill_for_recycle: prefills,
            prefill_limit: prefills.then_some(ReadableSize::mb(256)),
            ..Config::default()
        };
        if prefills {
            // It recycles no file until it has this much.
            config.purge_threshold = ReadableSize::mb(256);
        }
        Self(Engine::open(config).unwrap())
    }

    /// Shows the oldest entries of a group that has any, and returns the group and their indexes.
    fn read(&self, most: usize, checker: &mut Checker) -> Option<(u64, std::ops::Range<u64>)> {
        let mut groups = 1..=MAX_PRODUCERS as u64;
        let (group, first) = groups.find_map(|group| Some((group, self.0.first_index(group)?)))?;
        let end = (first + most as u64).min(self.0.last_index(group)? + 1);
        let mut entries = Vec::with_capacity(most);
        (self
            .0
            .fetch_entries_to::<Entry>(group, first, end, None, &mut entries))
        .unwrap();
        entries.iter().for_each(|entry| checker.see(&entry.value));
        Some((group, first..end))
    }
}

impl Log for Raft {
    fn producer(&self, id: usize) -> Producer<'_> {
        let (mut entries, mut batch) = (Vec::new(), LogBatch::default());
        Box::new(move |bodies| {
            entries.resize_with(bodies.len(), BytesValue::new);
            for (entry, body) in entries.iter_mut().zip(bodies) {
                body[..].clone_into(&mut entry.value);
            }
            batch.add_entries::<Entry>(id as u64 + 1, &entries).unwrap();
            self.0.write(&mut batch, true).unwrap();
        })
    }

    fn take(&self, most: usize, checker: &mut Checker) -> usize {
        let Some((group, taken)) = self.read(most, checker) else {
            return 0;
        };
        let mut batch = LogBatch::default();
        batch.add_command(group, Command::Compact { index: taken.end });
        self.0.write(&mut batch, true).unwrap();
        taken.count()
    }

    fn peek(&self, checker: &mut Checker) -> usize {
        self.read(1, checker).map_or(0, |(_, read)| read.count())
    }

    fn reclaim(&self) {
        self.0.purge_expired_files().unwrap();
    }
}
