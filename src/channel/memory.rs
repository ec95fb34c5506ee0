use std::collections::VecDeque;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use super::cursors::{CursorChanges, Cursors};
use super::events::Run;
use super::overdraft::Overdraft;
use super::queue::{Queue, Room};
use super::store::{Commit, Epoch, Store};
use super::sync::{Mutex, thread};
use super::ticket::Outcome;
use super::{Channel, Error, Limits, Result, SeqSet, Signal, Stats, Ticket, record};
use crate::disk::{self, Access, Context, Disk};
use crate::wal::{LogId, Seq, Timestamp};

/// The least time between two saves of the cursor file: what a crash repeats at most.
const SAVE_INTERVAL: Duration = Duration::from_millis(200);

/// A [`Channel`] whose events live only as long as the process.
///
/// ```
/// use penstock::{Limits, MemoryChannel};
///
/// let channel = MemoryChannel::new(Limits::default());
/// let mut put = channel.put()?;
/// put.put("hello")?;
/// put.commit()?;
/// assert_eq!(channel.take()?.take(10)?.len(), 1);
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone)]
pub struct MemoryChannel(Channel, Arc<Contents>);

impl MemoryChannel {
    /// An empty channel.
    pub fn new(limits: Limits) -> Self {
        Self::over(Arc::new(Contents::new(Cursors::default())), limits)
    }

    /// An empty channel that keeps its cursors in a file, created when there first are some.
    ///
    /// A put's cursors reach the file only after its events have been taken and committed, so a
    /// producer that resumes from them after a crash loses nothing.
    pub fn with_cursor_file(limits: Limits, disk: Arc<dyn Disk>, path: PathBuf) -> Result<Self> {
        let cursors = record::read_file(&*disk, &path)?;
        let mut store = Contents::new(cursors.unwrap_or_default());
        let (state, signal) = (Arc::clone(&store.state), Arc::clone(&store.unsaved));
        let mut file = CursorFile { disk, path };
        let path = file.path.clone();
        let saver = thread::Builder::new()
            .name("cursor-file".into())
            .spawn(move || file.save_until_closed(&state, &signal))
            .doing("start a thread for", &path)?;
        store.saver = Mutex::new(Some(saver));
        Ok(Self::over(Arc::new(store), limits))
    }

    /// The same events and cursors under other limits. If it holds more than those allow, puts wait
    /// until it does not. Closing either closes both.
    #[must_use]
    pub fn with_limits(&self, limits: Limits) -> Self {
        Self::over(Arc::clone(&self.1), limits)
    }

    /// Has its cursor file, if it has one, moved to `path`.
    pub fn move_cursor_file(&self, path: PathBuf) {
        self.1.state.lock().new_cursor_file = Some(path);
        self.1.unsaved.raise();
    }

    fn over(contents: Arc<Contents>, limits: Limits) -> Self {
        let store = MemoryStore {
            limits: limits.effective(),
            contents: Arc::clone(&contents),
        };
        Self(Channel::new(store), contents)
    }
}

impl std::fmt::Debug for MemoryChannel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("MemoryChannel").field(&self.0).finish()
    }
}

impl Deref for MemoryChannel {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.0
    }
}

impl From<MemoryChannel> for Channel {
    fn from(channel: MemoryChannel) -> Self {
        channel.0
    }
}

struct MemoryStore {
    limits: Limits,
    contents: Arc<Contents>,
}

impl Deref for MemoryStore {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.contents
    }
}

struct Contents {
    state: Arc<Mutex<State>>,
    unsaved: Arc<Signal>,
    saver: Mutex<Option<thread::JoinHandle<Result<()>>>>,
}

#[derive(Default)]
struct State {
    opening: LogId,
    queue: Queue,
    next_seq: Seq,
    delivered: SeqSet,
    cursors: Cursors,
    /// Puts whose events have not all been delivered, oldest first.
    undelivered: VecDeque<UndeliveredPut>,
    overdraft: Overdraft,
    /// Puts that ran ahead of the capacity and do not fit yet, oldest first, each with its end.
    ahead: VecDeque<(Seq, Arc<Outcome>)>,
    /// The cursors without the changes of undelivered puts.
    secured_cursors: Cursors,
    has_unsaved_cursors: bool,
    new_cursor_file: Option<PathBuf>,
    stats: Stats,
    closed: bool,
}

struct UndeliveredPut {
    end: Seq,
    cursors: CursorChanges,
    secured: Arc<Outcome>,
}

impl Contents {
    fn new(cursors: Cursors) -> Self {
        let state = State {
            opening: LogId(disk::os().random()),
            secured_cursors: cursors.clone(),
            cursors,
            ..State::default()
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            unsaved: Signal::new(),
            saver: Mutex::new(None),
        }
    }

    fn while_open<T>(&self, action: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(Error::Closed);
        }
        action(&mut state)
    }

    fn secure(&self, state: &mut State, cursors: CursorChanges) {
        if !cursors.is_empty() {
            state.secured_cursors.apply(cursors);
            if !std::mem::replace(&mut state.has_unsaved_cursors, true) {
                self.unsaved.raise();
            }
        }
    }
}

impl MemoryStore {
    fn commit_take(&self, state: &mut State, commit: Commit) -> Ticket {
        let freed = state.queue.acknowledge(&commit.taken);
        state.delivered.extend(commit.taken.iter().map(Run::seqs));
        state.stats.delivered_before = state.delivered.first_missing();
        state.stats.events -= freed.events;
        state.stats.bytes -= freed.bytes;
        state.stats.taken_events += freed.events;
        let is_empty = state.stats.events == 0;
        state
            .overdraft
            .note_delivery(freed.events, is_empty, Instant::now());
        while let Some((end, committed)) = state.ahead.front()
            && state.fits(*end, &self.limits)
        {
            committed.finish(Ok(()));
            state.ahead.pop_front();
        }
        self.secure(state, commit.cursors);
        Ticket::done()
    }
}

impl State {
    /// Whether the undelivered events before `end` are within the capacity.
    fn fits(&self, end: Seq, limits: &Limits) -> bool {
        let delivered = self.delivered.within(Seq(0)..end);
        let delivered: u64 = delivered.map(|seqs| seqs.end - seqs.start).sum();
        end - Seq(0) - delivered <= limits.capacity
    }

    fn commit_put(&mut self, commit: Commit, limits: &Limits) -> Ticket {
        if commit.ignores_capacity {
            self.ahead
                .drain(..)
                .for_each(|(_, committed)| committed.finish(Ok(())));
        }
        let now = Timestamp::now();
        for batch in commit.put {
            let run = Run::new(self.next_seq, now, Some(self.opening), batch);
            self.next_seq = run.seqs().end;
            self.queue.offer(run);
        }
        self.queue.wake_takers();
        self.stats.events += commit.reserved.events;
        self.stats.bytes += commit.reserved.bytes;
        self.stats.put_events += commit.reserved.events;
        // Puts without events join the one before, so that a stalled channel does not collect them.
        if let Some(last) = self.undelivered.back_mut()
            && last.end == self.next_seq
        {
            last.cursors.extend(commit.cursors);
            return Ticket::in_memory(None, Arc::clone(&last.secured));
        }
        let secured = Arc::<Outcome>::default();
        self.undelivered.push_back(UndeliveredPut {
            end: self.next_seq,
            cursors: commit.cursors,
            secured: Arc::clone(&secured),
        });
        let is_ahead = !commit.ignores_capacity && !self.fits(self.next_seq, limits);
        let committed = is_ahead.then(Arc::<Outcome>::default);
        if let Some(committed) = &committed {
            self.ahead.push_back((self.next_seq, Arc::clone(committed)));
        }
        Ticket::in_memory(committed, secured)
    }
}

impl Store for MemoryStore {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn is_durable(&self) -> bool {
        false
    }

    fn epoch(&self) -> Result<Epoch> {
        self.while_open(|_| Ok(Epoch::default()))
    }

    fn reserve(&self, _: Epoch, room: Room, waker: Option<&Waker>) -> Result<()> {
        self.while_open(|state| {
            let reserved = state.queue.reserve(room, &self.limits, waker);
            reserved.inspect_err(|_| state.overdraft.suspend())
        })
    }

    fn reserve_ahead(&self, _: Epoch, room: Room, waker: Option<&Waker>) -> Result<()> {
        self.while_open(
            |State {
                 queue, overdraft, ..
             }| {
                let within = queue.reserve(room, &self.limits, None);
                within.or_else(|_| queue.reserve(room, &overdraft.widen(&self.limits), waker))
            },
        )
    }

    fn overfill(&self, _: Epoch, room: Room, _: Option<&Waker>) -> Result<()> {
        self.while_open(|state| {
            state.queue.overfill(room);
            Ok(())
        })
    }

    fn release(&self, _: Epoch, room: Room) {
        self.state.lock().queue.release(room);
    }

    fn take(&self, _: Epoch, mut wanted: Room, waker: Option<&Waker>) -> Result<Vec<Run>> {
        self.while_open(|state| {
            let mut runs = Vec::new();
            state.queue.take(&mut wanted, None, &mut runs);
            if runs.is_empty() {
                state.queue.wait_for_events(waker);
            }
            Ok(runs)
        })
    }

    fn give_back(&self, _: Epoch, runs: Vec<Run>) {
        self.state.lock().queue.give_back(runs);
    }

    fn submit(&self, _: Epoch, commit: Commit) -> Result<Ticket> {
        self.while_open(|state| {
            if let Err(error) = commit.check_cursors(&state.cursors) {
                state.queue.release(commit.reserved);
                return Err(error);
            }
            state.cursors.apply(commit.cursors.clone());
            let ticket = if commit.is_take {
                self.commit_take(state, commit)
            } else {
                state.commit_put(commit, &self.limits)
            };
            let delivered = state.delivered.first_missing();
            while let Some(put) = state.undelivered.pop_front_if(|put| put.end <= delivered) {
                self.secure(state, put.cursors);
                put.secured.finish(Ok(()));
            }
            Ok(ticket)
        })
    }

    fn cursors(&self, _: Epoch, prefix: &str) -> Result<Cursors> {
        self.while_open(|state| Ok(state.cursors.starting_with(prefix)))
    }

    fn stats(&self) -> Stats {
        self.state.lock().stats
    }

    fn oldest_put_at(&self) -> Result<Option<SystemTime>> {
        self.while_open(|state| Ok(state.queue.oldest().map(|(_, put_at)| put_at.into())))
    }

    fn close(&self) -> Result<()> {
        self.contents.close()
    }
}

impl Contents {
    fn close(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.closed = true;
        state.queue = Queue::default();
        for put in state.undelivered.drain(..) {
            put.secured.finish(Err(Error::Closed));
        }
        for (_, committed) in state.ahead.drain(..) {
            committed.finish(Err(Error::Closed));
        }
        drop(state);
        self.unsaved.raise();
        let saver = self.saver.lock().take();
        saver.map_or(Ok(()), |saver| saver.join().unwrap_or(Err(Error::Closed)))
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::warn!("{error}");
        }
    }
}

struct CursorFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl CursorFile {
    fn save_until_closed(&mut self, state: &Mutex<State>, unsaved: &Signal) -> Result<()> {
        let mut last_save = Ok(());
        loop {
            let mut guard = state.lock();
            let closed = guard.closed;
            let old_path = (guard.new_cursor_file.take())
                .filter(|path| *path != self.path)
                .map(|path| std::mem::replace(&mut self.path, path));
            let is_due = std::mem::take(&mut guard.has_unsaved_cursors)
                || last_save.is_err()
                || (old_path.is_some() && guard.secured_cursors != Cursors::default());
            let cursors = is_due.then(|| record::seal(&guard.secured_cursors));
            drop(guard);
            if let Some(cursors) = &cursors {
                let saved = self.save(cursors);
                if let (Ok(()), Err(error)) = (&last_save, &saved) {
                    log::warn!("{error}; until that is mended, a restart will repeat events");
                }
                last_save = saved;
            }
            if let Some(old_path) = old_path.filter(|_| last_save.is_ok()) {
                // If it stays, it is only read again should the old configuration return.
                let _ = self.disk.remove(&old_path);
            }
            if closed {
                return last_save;
            }
            if is_due {
                let is_closed = || state.lock().closed;
                unsaved.wait_until(SAVE_INTERVAL, is_closed);
            } else {
                unsaved.wait(None);
            }
        }
    }

    fn save(&self, cursors: &[u8]) -> Result<()> {
        let dir = disk::parent_of(&self.path);
        self.disk
            .create_dirs(dir, Access::Private)
            .doing("create", dir)?;
        let save = || self.disk.replace(&self.path, cursors, Access::Private);
        let saved = disk::unless_panicking(save).flatten();
        Ok(saved.doing("write", &self.path)?)
    }
}
