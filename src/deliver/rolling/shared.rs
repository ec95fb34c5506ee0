//! What a sink's thread shares with those that do its I/O.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::cursor::{self, FileCursor, Identity};
use super::pool::{Job, Pool};
use super::refusals::Refusals;
use super::{Setup, WriteMode, numbers};
use crate::channel::{Channel, Result};
use crate::component::metrics::{Counter, Counters, DEAD_LETTERS, EVENTS_WRITTEN, Links};
use crate::component::{self, Dependency, WaitGuard};
use crate::deliver::Context;
use crate::disk;

/// Whole files wait in memory, with their events, in steps so many times the usual size.
const WHOLE_FILE_STEPS: usize = 16;
/// A step costs a sync for each of its files, so it grows by the usual size for each so many,
const FILES_TO_A_STEP: usize = 16;
/// up to so many times that.
const MANY_FILE_STEPS: usize = 4;

/// A cursor's name, and its value or `None` to remove it.
pub(crate) type CursorChange = (String, Option<Vec<u8>>);

/// A file that this process knows to be the sink's.
#[derive(Clone, Copy)]
pub(crate) struct OwnFile {
    pub identity: Option<Identity>,
    /// How far the sink has tried to write it.
    pub len: u64,
}

/// What can fail while the sink's polls succeed.
#[derive(Clone, Copy)]
pub(crate) enum Background {
    StoreCheck,
    Finishing,
}

pub(crate) struct Shared {
    pub context: Context,
    pub setup: Setup,
    pub pool: Pool,
    /// By each file's id.
    pub own_files: Mutex<HashMap<u64, OwnFile>>,
    pub refusals: Refusals,
    separate_cursor_channel: OnceLock<Option<Channel>>,
    /// How many events the channel had lost to damage at the sink's last step.
    damaged_events: AtomicU64,
    /// How many threads may compress.
    pub cores: usize,
    pub counters: Counters,
    pub events_written: Counter,
    pub dead_letters: Counter,
    pub files: Links,
    failures: Mutex<[Option<component::Error>; 2]>,
}

impl Shared {
    pub fn new(context: Context, counters: &Counters, setup: Setup) -> Self {
        let (threads, cores) = match setup.mode {
            WriteMode::Serial => (0, 1),
            WriteMode::Concurrent { threads, .. } => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                (threads, cores.min(threads))
            }
        };
        Self {
            cores,
            context,
            setup,
            pool: Pool::new(threads),
            own_files: Mutex::default(),
            refusals: Refusals::default(),
            separate_cursor_channel: OnceLock::new(),
            damaged_events: AtomicU64::new(0),
            counters: counters.clone(),
            events_written: counters.counter(&EVENTS_WRITTEN),
            dead_letters: counters.counter(&DEAD_LETTERS),
            files: counters.common().links.clone(),
            failures: Mutex::default(),
        }
    }

    pub fn is_serial(&self) -> bool {
        matches!(self.setup.mode, WriteMode::Serial)
    }

    pub fn files_per_step(&self) -> usize {
        match self.setup.mode {
            WriteMode::Serial => 1,
            WriteMode::Concurrent { files_per_step, .. } => files_per_step,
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

    /// Starts work that an agent which waits to be idle must wait for.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
    ) -> Job<T> {
        let call = (!self.is_serial()).then(|| self.context.pace.begin_call());
        self.pool.spawn(move || {
            let _call = call;
            work()
        })
    }

    /// The sink is unhealthy if the result is kept for long.
    pub fn waiting_on_store(&self) -> WaitGuard {
        self.counters.waiting_on(match self.setup.store.address() {
            "" => Dependency::Disk,
            _ => Dependency::Destination,
        })
    }

    /// Calls the store for each item, several at once, until that fails for one.
    pub fn call_store<T: Send>(
        &self,
        items: &mut [T],
        call: impl Fn(&mut T) -> anyhow::Result<()> + Sync,
    ) -> anyhow::Result<()> {
        self.pool.for_each(items, |item| {
            let _waiting = self.waiting_on_store();
            call(item)
        })
    }

    /// The sink is unhealthy while any such work has a failure.
    pub fn set_failure(&self, work: Background, failure: Option<component::Error>) {
        let mut failures = self.failures.lock();
        failures[work as usize] = failure;
        (self.counters).set_failure(failures.iter().flatten().next().cloned());
    }

    /// Where the cursors are kept if the sink's channel cannot commit them with its takes. They
    /// then commit there first, so nothing past a file's length has left the channel.
    pub fn separate_cursor_channel(&self) -> Option<&Channel> {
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
        self.separate_cursor_channel.get_or_init(open).as_ref()
    }

    pub fn cursor_channel(&self) -> &Channel {
        (self.separate_cursor_channel()).unwrap_or(&self.context.channel)
    }

    /// Elsewhere a crash can leave a stale length, under which a claim would cover delivered events.
    pub fn stores_claims(&self) -> bool {
        self.cursor_channel().commits_cursors()
    }

    /// Notes that the damage so far took none of the events that are written next.
    pub fn note_damage(&self) {
        let events = self.context.channel.stats().damaged_events;
        self.damaged_events.store(events, Ordering::Relaxed);
    }

    /// Whether a file may hold the only copy of uncommitted events.
    pub fn has_new_damage(&self) -> bool {
        self.context.channel.stats().damaged_events > self.damaged_events.load(Ordering::Relaxed)
    }

    /// Sets cursors durably, apart from the sink's chain.
    pub fn save_cursors<'a>(&self, cursors: impl Iterator<Item = &'a FileCursor>) -> Result<()> {
        self.commit(cursors.map(|it| self.saving(it)))
    }

    /// The same for files that have just got their names, with how far the numbers in those have got.
    pub fn save_names<'a>(&self, cursors: impl Iterator<Item = &'a FileCursor>) -> Result<()> {
        let changes = cursors.map(|it| self.saving(it));
        self.commit(changes.chain(numbers::latest(self)))
    }

    fn saving(&self, cursor: &FileCursor) -> CursorChange {
        let name = cursor::file_name(&self.context.name, cursor.id);
        (name, Some(cursor.encode()))
    }

    /// Removes files' cursors durably. No commit that sets one of them may be under way.
    pub fn remove_cursors(&self, ids: &[u64], with_claims: bool) -> Result<()> {
        let sink = &self.context.name;
        let files = ids.iter().map(|&id| cursor::file_name(sink, id));
        let claimed = ids.iter().filter(|_| with_claims && self.stores_claims());
        let claims = claimed.map(|&id| cursor::claim_name(sink, id));
        self.commit(files.chain(claims).map(|name| (name, None)))?;
        let mut own_files = self.own_files.lock();
        ids.iter().for_each(|id| _ = own_files.remove(id));
        Ok(())
    }

    pub fn commit(&self, changes: impl Iterator<Item = CursorChange>) -> Result<()> {
        let mut changes = changes.peekable();
        if changes.peek().is_none() {
            return Ok(());
        }
        cursor::changing(self.cursor_channel().take()?, changes)?.commit()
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
        self.call_store(&mut dirs, |&mut (dir, with_way)| {
            if !(are_new && fail_point!("pipeline/sync-output-directory")) {
                self.setup.store.sync_dir(dir)?;
            }
            if with_way && !fail_point!("pipeline/sync-output-ancestors") {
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
