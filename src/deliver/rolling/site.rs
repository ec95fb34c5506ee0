//! What a sink's thread shares with those that do its I/O.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::cursor::{FileCursor, Identity};
use super::jobs::{self, Job};
use super::{Setup, WriteMode, numbers};
use crate::channel::{Channel, Result};
use crate::component::metrics::{Counter, Counters, DEAD_LETTERS, EVENTS_WRITTEN, Links};
use crate::deliver::Context;
use crate::disk;

/// Whole files wait in memory, with their events, in steps so many times the usual size.
const WHOLE_FILE_STEPS: usize = 16;
/// A step costs a sync for each of its files, so it grows by the usual size for each so many,
const FILES_TO_A_STEP: usize = 16;
/// up to so many times that.
const MANY_FILE_STEPS: usize = 4;

/// A file whose bytes are known to be the sink's own, up to `len`.
///
/// After an error their events go back to the channel, where another sink may take them before they
/// can be matched.
#[derive(Clone, Copy)]
pub(crate) struct Written {
    pub identity: Option<Identity>,
    pub len: u64,
    /// If the channel has had [more](Site::losses) since, the file may hold events' only copy.
    pub losses: u64,
}

impl Written {
    pub fn covers(&self, found: &Self) -> bool {
        (self.identity, self.losses) == (found.identity, found.losses) && found.len <= self.len
    }
}

pub(crate) struct Site {
    pub context: Context,
    pub setup: Setup,
    /// By the id of each file's cursor.
    pub written: Mutex<HashMap<u64, Written>>,
    own_ledger: OnceLock<Option<Channel>>,
    /// How many threads may compress.
    pub cores: usize,
    pub events_written: Counter,
    pub dead_letters: Counter,
    pub files: Links,
}

impl Site {
    pub fn new(context: Context, counters: &Counters, setup: Setup) -> Self {
        let cores = match setup.manner {
            WriteMode::Serial => 1,
            WriteMode::Overlapped { threads, .. } => {
                std::thread::available_parallelism().map_or(1, |cores| threads.min(cores.get()))
            }
        };
        Self {
            cores,
            context,
            setup,
            written: Mutex::default(),
            own_ledger: OnceLock::new(),
            events_written: counters.counter(&EVENTS_WRITTEN),
            dead_letters: counters.counter(&DEAD_LETTERS),
            files: counters.flow().links.clone(),
        }
    }

    pub fn is_serial(&self) -> bool {
        matches!(self.setup.manner, WriteMode::Serial)
    }

    /// How many calls to the store may be under way for one job.
    pub fn threads(&self) -> usize {
        match self.setup.manner {
            WriteMode::Serial => 1,
            WriteMode::Overlapped { threads, .. } => threads,
        }
    }

    pub fn files_per_step(&self) -> usize {
        match self.setup.manner {
            WriteMode::Serial => 1,
            WriteMode::Overlapped { files_per_step, .. } => files_per_step,
        }
    }

    /// How large a step may be while so many files are open.
    pub fn step_bytes(&self, open_files: usize) -> usize {
        let steps = match self.setup.store.takes_whole_files() {
            true => WHOLE_FILE_STEPS,
            false => (open_files / FILES_TO_A_STEP).clamp(1, MANY_FILE_STEPS),
        };
        self.context.step_bytes * steps
    }

    pub fn largest_step_bytes(&self) -> usize {
        self.step_bytes(if self.is_serial() { 1 } else { usize::MAX })
    }

    pub fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
    ) -> Job<T> {
        match self.is_serial() {
            true => Job::done(work()),
            false => Job::spawn(&self.context.pace, work),
        }
    }

    /// Where the cursors are kept if the sink's channel cannot commit them with its takes. They
    /// then commit there first, so nothing past a file's length has left the channel.
    pub fn own_ledger(&self) -> Option<&Channel> {
        let context = &self.context;
        let open = || {
            let is_needed = !self.is_serial() && !context.channel.commits_cursors();
            let opened = context.ledger.as_ref().filter(|_| is_needed)?.get();
            let warn = |error: &_| {
                let sink = &context.name;
                tracing::warn!("sink {sink}: {error}; so a crash may leave files unfinished");
            };
            opened.inspect_err(warn).ok()
        };
        self.own_ledger.get_or_init(open).as_ref()
    }

    pub fn ledger(&self) -> &Channel {
        self.own_ledger().unwrap_or(&self.context.channel)
    }

    /// Rises when the sink's channel loses events, or is put back from a copy that may lack some.
    pub fn losses(&self) -> u64 {
        let channel = &self.context.channel;
        channel.stats().damaged_events + channel.home().map_or(0, |home| home.restores)
    }

    /// Sets cursors durably, with how far the names have got, apart from the sink's chain.
    pub fn remember<'a>(&self, cursors: impl Iterator<Item = &'a FileCursor>) -> Result<()> {
        let mut changes: Vec<_> = cursors
            .map(|cursor| (cursor.name(&self.context), Some(cursor.encode())))
            .collect();
        if !changes.is_empty() {
            changes.extend(numbers::lead(self));
        }
        self.commit(changes.into_iter())
    }

    /// Removes cursors durably. No commit that sets one of them may be under way.
    pub fn forget<'a>(&self, cursors: impl Iterator<Item = &'a FileCursor> + Clone) -> Result<()> {
        self.commit(cursors.clone().map(|it| (it.name(&self.context), None)))?;
        let mut written = self.written.lock();
        for cursor in cursors {
            written.remove(&cursor.id);
        }
        Ok(())
    }

    pub fn commit(&self, changes: impl Iterator<Item = (String, Option<Vec<u8>>)>) -> Result<()> {
        let mut changes = changes.peekable();
        if changes.peek().is_none() {
            return Ok(());
        }
        let mut take = self.ledger().take()?;
        for (name, value) in changes {
            match value {
                Some(value) => take.set_cursor(name, value)?,
                None => take.remove_cursor(name)?,
            }
        }
        take.commit()
    }

    /// Makes the files' names durable, and with `are_new` the ways to them too.
    pub fn sync_names<'a>(
        &self,
        cursors: impl Iterator<Item = &'a FileCursor>,
        are_new: bool,
    ) -> anyhow::Result<()> {
        let dirs: BTreeSet<&Path> = cursors.map(|it| disk::parent_of(it.path())).collect();
        let mut parents = BTreeSet::new();
        let with_way = |dir| (dir, are_new && parents.insert(disk::parent_of(dir)));
        let mut dirs: Vec<_> = dirs.into_iter().map(with_way).collect();
        jobs::for_each(&mut dirs, self.threads(), |&mut (dir, with_way)| {
            self.setup.store.sync_dir(dir)?;
            if with_way {
                self.setup.store.sync_ancestors(dir)?;
            }
            Ok(())
        })
    }

    /// Gives a file its final name or, if it has no other, marks it as finished.
    pub fn make_final(&self, cursor: &FileCursor) -> anyhow::Result<()> {
        let Some([first, second]) = cursor.final_paths() else {
            self.setup.store.mark_finished(cursor);
            return Ok(());
        };
        let store = &self.setup.store;
        let is_renamed = store.rename(cursor, &first)? || store.rename(cursor, &second)?;
        anyhow::ensure!(is_renamed, "both {first:?} and {second:?} are taken");
        Ok(())
    }
}
