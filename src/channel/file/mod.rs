//! The durable channel.

mod commit;
mod compacted;
mod compaction;
mod config;
mod damage;
mod encoding;
mod engine;
mod follow;
mod hold;
pub mod inspect;
mod layout;
mod ledger;
mod old_formats;
mod open;
mod pace;
pub(super) mod pool;
mod presence;
mod read_ahead;
mod reader;
mod recovery;
mod repair;
mod replay_segment;
mod retention;
mod search;
mod seek;
mod session;
mod state_file;
mod take;
mod time_seek;
mod timeline;
mod upkeep;
mod writer;

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

pub use config::FileChannelConfig;
pub use damage::Damage;
pub use encoding::Encryption;
use engine::Engine;

use super::events::Run;
use super::queue::Capacity;
use super::readers::{ReaderStore, Scope, Seek, SeekOutcome};
use super::store::{Commit, Epoch, Store};
use super::sync::Mutex;
use super::{Channel, Cursors, Limits, LogId, Result, Stats, Ticket, blocking};

/// A [`Channel`] on disk. A committed put survives a crash or a power cut, and no taker sees it
/// any earlier.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// use penstock::{Event, FileChannel};
///
/// let channel = FileChannel::open(dir.path())?;
/// let mut put = channel.put()?;
/// put.put(&Event::new("order 17").with_header("state", "CZ"))?;
/// put.commit()?;
/// drop(channel);
///
/// let channel = FileChannel::open(dir.path())?;
/// let mut take = channel.take()?;
/// for event in take.take(100)?.iter() {
///     assert_eq!(event.body, b"order 17");
/// }
/// take.commit()?;
/// assert_eq!(channel.stats().taken_events, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct FileChannel {
    channel: Channel,
    engine: Arc<Engine>,
}

impl FileChannel {
    /// Opens the channel in `dir` with default settings, creating or recovering it as needed.
    pub fn open(dir: impl Into<PathBuf>) -> Result<Self> {
        Self::open_with(FileChannelConfig::new(dir))
    }

    /// Like [`FileChannel::open`], with settings.
    pub fn open_with(config: FileChannelConfig) -> Result<Self> {
        let engine = Engine::open(config)?;
        let store = FileStore {
            closer: Arc::new(Closer(Mutex::new(Arc::clone(&engine)))),
            scope: Scope::default(),
            engine: Arc::clone(&engine),
        };
        Ok(Self {
            channel: Channel::new(store),
            engine,
        })
    }

    /// Returns once every commit submitted so far is durable.
    pub fn flush(&self) -> Result<()> {
        self.engine.flush(&mut self.engine.state.lock())
    }

    /// Does now what the channel otherwise does when it goes quiet: flushes, seals the log, gives
    /// back spare space, compresses history and writes a checkpoint.
    pub fn maintain(&self) -> Result<()> {
        self.engine.maintain(&mut self.engine.state.lock())
    }

    /// The last 100 damaged stretches and torn tails met since the channel was opened. Each is also
    /// reported through the [`log`] crate.
    pub fn damage(&self) -> Vec<Damage> {
        self.engine.damage.recent()
    }
}

impl Deref for FileChannel {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl From<FileChannel> for Channel {
    fn from(channel: FileChannel) -> Self {
        channel.channel
    }
}

impl fmt::Debug for FileChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileChannel")
            .field(&self.engine.config.data_dirs)
            .finish()
    }
}

/// One handle of the channel.
struct FileStore {
    engine: Arc<Engine>,
    closer: Arc<Closer>,
    scope: Scope,
}

/// Closes the channel when it is dropped. Tickets hold only the engine, so they keep nothing open.
struct Closer(Mutex<Arc<Engine>>);

impl Closer {
    fn close(&self) -> Result<()> {
        // Locked to the end, so that a second caller returns only once the channel is closed.
        self.0.lock().close()
    }
}

impl ReaderStore for FileStore {
    fn with_scope(&self, scope: Scope) -> Arc<dyn Store> {
        Arc::new(Self {
            engine: Arc::clone(&self.engine),
            closer: Arc::clone(&self.closer),
            scope,
        })
    }

    fn names(&self) -> Vec<String> {
        self.engine.state.lock().session.takers.positions.names()
    }

    fn add(&self, name: &str, predecessors: &[&str]) -> Result<()> {
        self.engine.add_reader(name, predecessors)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.engine.remove_reader(name)
    }

    fn seek(&self, to: Seek, may_skip: bool) -> Result<SeekOutcome> {
        self.engine.seek(&self.scope.reader, to, may_skip)
    }
}

impl Store for FileStore {
    fn id(&self) -> LogId {
        self.engine.state.lock().session.channel
    }

    fn limits(&self) -> &Limits {
        &self.engine.config.limits
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn commits_cursors(&self) -> bool {
        true
    }

    fn readers(&self) -> Option<&dyn ReaderStore> {
        Some(self)
    }

    #[cfg(feature = "agent")]
    fn discard(&self, seqs: &super::SeqSet, bytes: u64) -> Result<u64> {
        self.engine.discard(seqs, bytes)
    }

    fn epoch(&self) -> Result<Epoch> {
        self.engine.epoch(&self.scope.reader)
    }

    fn reserve(&self, epoch: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        let mut state = blocking::lock(&self.engine.state)?;
        self.engine.admit_put(&mut state)?;
        self.engine.wait_for_fast_taker(&mut state, epoch, room)?;
        let session = state.session(epoch)?;
        session.takers.room.reserve(room, self.limits(), waker)?;
        self.engine.reserve_log(&mut state, epoch, room, false)
    }

    fn overfill(&self, epoch: Epoch, room: Capacity, _: Option<&Waker>) -> Result<()> {
        let mut state = self.engine.state.lock();
        self.engine.admit_put(&mut state)?;
        state.session(epoch)?.takers.room.overfill(room);
        self.engine.reserve_log(&mut state, epoch, room, true)
    }

    fn release(&self, epoch: Epoch, room: Capacity) {
        Engine::release(&mut self.engine.state.lock(), epoch, room);
    }

    fn take(&self, epoch: Epoch, wanted: Capacity, waker: Option<&Waker>) -> Result<Vec<Run>> {
        self.engine.take(&self.scope.reader, epoch, wanted, waker)
    }

    fn give_back(&self, epoch: Epoch, runs: Vec<Run>) {
        if let Ok(backlog) = self.engine.state.lock().backlog(&self.scope.reader, epoch) {
            backlog.queue.give_back(runs);
        }
    }

    fn submit(&self, epoch: Epoch, commit: Commit) -> Result<Ticket> {
        self.engine.submit(&self.scope.reader, epoch, commit)
    }

    fn prepare_take(&self, epoch: Epoch) -> Result<()> {
        let mut state = self.engine.state.lock();
        self.engine.load(&mut state, &self.scope.reader, epoch)
    }

    fn prepare_commit(&self, epoch: Epoch, mut commit: Commit) -> Result<()> {
        super::cursors::qualify(&self.scope.reader, &mut commit.cursors);
        let mut state = self.engine.state.lock();
        self.engine.admit(&mut state, epoch, &commit).map(drop)
    }

    fn hurry(&self) {
        self.engine.hurry(&mut self.engine.state.lock());
    }

    fn cursors(&self, epoch: Epoch, prefix: &str) -> Result<Cursors> {
        let mut state = self.engine.state.lock();
        state.session(epoch)?;
        if !fail_point!("engine/cursors-wait") {
            self.engine.flush(&mut state)?;
        }
        let all = &state.session(epoch)?.ledger.cursors;
        Ok(all.of_reader(&self.scope.reader, prefix))
    }

    fn stats(&self) -> Stats {
        let quarantine_bytes = self.engine.damage.quarantine_bytes();
        let state = self.engine.state.lock();
        let ledger = &state.session.ledger;
        let reader = self.scope.shown(|name| ledger.positions.has(name));
        let stats = Stats {
            taken_events: state.taken.of(reader),
            history_bytes: state.session.history.bytes,
            old_key_events: state.session.ledger.old_key_events(),
            segments: state.session.segments.len() as u64,
            quarantine_bytes,
            has_failed: state.failure.is_some() && !state.is_closing,
            ..state.totals
        };
        ledger.positions.describe(reader, ledger.next_seq, stats)
    }

    fn disk_bytes(&self) -> Result<u64> {
        let config = &self.engine.config;
        let in_dirs = inspect::disk_bytes(&*config.disk, &config.data_dirs)?;
        Ok(in_dirs + self.engine.damage.quarantine_bytes())
    }

    #[cfg(feature = "agent")]
    fn check_files(&self) {
        let mut state = self.engine.state.lock();
        if state.is_closing {
            return;
        }
        // Whoever next uses the channel meets any error too, and reports it.
        if let Ok(false) = self.engine.is_present(&mut state) {
            let _ = self.engine.reopen_if_put_back(&mut state);
        }
    }

    #[cfg(feature = "agent")]
    fn outage(&self) -> Option<String> {
        self.engine.state.lock().presence.outage()
    }

    #[cfg(feature = "agent")]
    fn home(&self) -> Option<super::store::Home> {
        Some(self.engine.state.lock().presence.home.clone())
    }

    #[cfg(feature = "agent")]
    fn disk_state(&self) -> Option<super::DiskState> {
        let config = &self.engine.config;
        let dirs = config.data_dirs.iter();
        let free_bytes = dirs
            .filter_map(|dir| config.disk.free_bytes(dir).ok())
            .max();
        let lasts = |error: &&super::Error| matches!(error, super::Error::DiskFull { needed_bytes, .. } if free_bytes < Some(*needed_bytes));
        let state = self.engine.state.lock();
        let error = state
            .failure
            .as_ref()
            .or(state.put_refusal.as_ref().filter(lasts));
        (!state.is_closing).then(|| super::DiskState {
            is_writing: state.failure.is_none() && state.session.writer.is_none(),
            free_bytes,
            minimum_free_bytes: config.minimum_required_space,
            error: error.cloned(),
        })
    }

    fn oldest_put_at(&self) -> Result<Option<SystemTime>> {
        Ok(self
            .engine
            .oldest_put_at(&self.scope)?
            .map(SystemTime::from))
    }

    fn history_start_time(&self) -> Result<Option<SystemTime>> {
        self.engine.history_start_time()
    }

    fn close(&self) -> Result<()> {
        self.closer.close()
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::warn!("{error}");
        }
    }
}
