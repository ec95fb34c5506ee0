use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Instant, SystemTime};

use super::burst::BurstAllowance;
use super::cursor_file::CursorFile;
use super::cursors::{CursorChanges, Cursors};
use super::events::Run;
use super::queue::{Capacity, Queue};
use super::store::{Commit, Epoch, Store};
use super::sync::Mutex;
use super::ticket::Outcome;
use super::{Channel, Error, Limits, Result, SeqSet, Stats, Ticket};
use crate::disk::{self, Disk};
use crate::wal::{LogId, Seq, Timestamp};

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
        Self::over(Arc::new(Contents::new(None)), limits)
    }

    /// An empty channel that keeps its cursors in a file, created when there first are some.
    ///
    /// A put's cursors reach the file only after its events have been taken and committed, so a
    /// producer that resumes from them after a crash loses nothing.
    pub fn with_cursor_file(limits: Limits, disk: Arc<dyn Disk>, path: PathBuf) -> Result<Self> {
        const SAVE_INTERVAL: std::time::Duration = std::time::Duration::from_millis(200);
        let file = CursorFile::open(disk, path, SAVE_INTERVAL)?;
        Ok(Self::over(Arc::new(Contents::new(Some(file))), limits))
    }

    /// The same events and cursors under other limits. If it holds more than those allow, puts wait
    /// until it does not. Closing either closes both.
    #[must_use]
    pub fn with_limits(&self, limits: Limits) -> Self {
        Self::over(Arc::clone(&self.1), limits)
    }

    /// The cursors that a crash would leave, once they are saved.
    #[cfg(feature = "agent")]
    pub(crate) fn secured_cursors(&self) -> Cursors {
        let file = self.1.file.as_ref();
        file.map_or_else(Cursors::default, |it| it.with_cursors(Cursors::clone))
    }

    #[cfg(feature = "agent")]
    pub(crate) fn save_cursors(&self) -> Result<()> {
        self.1.file.as_ref().map_or(Ok(()), CursorFile::save)
    }

    /// Gives `keep` all undelivered events, also those in open takes, if there are any. Once it has
    /// made them durable their puts are secured, and only cursors can still be committed.
    #[cfg(feature = "agent")]
    pub(crate) fn set_aside<E>(
        &self,
        keep: impl FnOnce(&super::Events) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut state = self.1.state.lock();
        let (mut all, mut ready) = (
            Capacity {
                events: u64::MAX,
                bytes: u64::MAX,
            },
            Vec::new(),
        );
        state.queue.take(&mut all, None, &mut ready);
        let (mut seen, mut runs) = (state.delivered.clone(), Vec::new());
        // A run that was given back in part is in both.
        for run in ready.iter().chain(state.taken.values()) {
            runs.extend(seen.missing_from(run.seqs()).iter().map(|it| run.slice(it)));
            seen.insert(run.seqs());
        }
        runs.sort_by_key(|run| run.first);
        if !runs.is_empty() {
            keep(&super::Events { runs }).inspect_err(|_| state.queue.give_back(ready))?;
        }
        (state.delivered, state.is_set_aside) = (seen, true);
        (state.stats.events, state.stats.bytes) = (0, 0);
        state.taken.clear();
        (state.ahead.drain(..)).for_each(|(_, committed)| committed.finish(Ok(())));
        self.1.secure_delivered(&mut state);
        Ok(())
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
    state: Mutex<State>,
    /// Has the cursors without the changes of undelivered puts.
    file: Option<CursorFile>,
}

#[derive(Default)]
struct State {
    opening: LogId,
    queue: Queue,
    /// The runs in open takes.
    taken: BTreeMap<Seq, Run>,
    next_seq: Seq,
    delivered: SeqSet,
    cursors: Cursors,
    /// Puts whose events have not all been delivered, oldest first.
    undelivered: VecDeque<UndeliveredPut>,
    burst: BurstAllowance,
    /// Puts that ran ahead of the capacity and do not fit yet, oldest first, each with its end.
    ahead: VecDeque<(Seq, Arc<Outcome>)>,
    stats: Stats,
    is_set_aside: bool,
    closed: bool,
}

struct UndeliveredPut {
    end: Seq,
    cursors: CursorChanges,
    secured: Arc<Outcome>,
}

impl Contents {
    fn new(file: Option<CursorFile>) -> Self {
        let saved = file.as_ref().map(|file| file.with_cursors(Cursors::clone));
        let state = State {
            opening: LogId(disk::os().random()),
            cursors: saved.unwrap_or_default(),
            ..State::default()
        };
        Self {
            state: Mutex::new(state),
            file,
        }
    }

    fn while_open<T>(&self, action: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(Error::Closed);
        }
        action(&mut state)
    }

    fn secure_delivered(&self, state: &mut State) {
        let delivered = state.delivered.first_missing();
        while let Some(put) = state.undelivered.pop_front_if(|put| {
            put.end <= delivered || fail_point!("pipeline/memory-secures-on-delivery")
        }) {
            self.secure(put.cursors);
            put.secured.finish(Ok(()));
        }
    }

    fn secure(&self, cursors: CursorChanges) {
        if let Some(file) = &self.file {
            file.apply(cursors);
        }
    }
}

impl MemoryStore {
    fn commit_take(&self, state: &mut State, commit: Commit) -> Ticket {
        state.end_take(&commit.taken);
        let freed = state.queue.acknowledge(&commit.taken);
        state.delivered.extend(commit.taken.iter().map(Run::seqs));
        state.stats.delivered_before = state.delivered.first_missing();
        state.stats.events -= freed.events;
        state.stats.bytes -= freed.bytes;
        state.stats.taken_events += freed.events;
        let is_empty = state.stats.events == 0;
        state
            .burst
            .note_delivery(freed.events, is_empty, Instant::now());
        while let Some((end, committed)) = state.ahead.front()
            && state.fits(*end, &self.limits)
        {
            committed.finish(Ok(()));
            state.ahead.pop_front();
        }
        self.secure(commit.cursors);
        Ticket::done()
    }
}

impl State {
    fn end_take(&mut self, runs: &[Run]) {
        (runs.iter()).for_each(|run| drop(self.taken.remove(&run.first)));
    }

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

    fn reserve(&self, _: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        self.while_open(|state| {
            let reserved = state.queue.reserve(room, &self.limits, waker);
            reserved.inspect_err(|_| state.burst.suspend())
        })
    }

    fn reserve_ahead(&self, _: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        // A put that was sized for a fast sink must not lose every race for room once that slows.
        let events = room.events.min(self.limits.transaction_capacity as u64);
        let (counted, mut surplus) = (Capacity { events, ..room }, room);
        surplus -= counted;
        self.while_open(|state| {
            let (queue, widened) = (&mut state.queue, state.burst.widen(&self.limits));
            let within = queue.reserve(counted, &self.limits, None);
            let within = within.map(|()| queue.overfill(surplus));
            within.or_else(|_| queue.reserve(room, &widened, waker))
        })
    }

    #[cfg(feature = "agent")]
    fn events_ahead(&self) -> u64 {
        self.state.lock().burst.events()
    }

    fn overfill(&self, _: Epoch, room: Capacity, _: Option<&Waker>) -> Result<()> {
        self.while_open(|state| {
            state.queue.overfill(room);
            Ok(())
        })
    }

    fn release(&self, _: Epoch, room: Capacity) {
        self.state.lock().queue.release(room);
    }

    fn take(&self, _: Epoch, mut wanted: Capacity, waker: Option<&Waker>) -> Result<Vec<Run>> {
        self.while_open(|state| {
            let mut runs = Vec::new();
            state.queue.take(&mut wanted, None, &mut runs);
            (state.taken).extend(runs.iter().map(|run| (run.first, run.clone())));
            if runs.is_empty() {
                state.queue.wait_for_events(waker);
            }
            Ok(runs)
        })
    }

    fn give_back(&self, _: Epoch, runs: Vec<Run>) {
        let mut state = self.state.lock();
        state.end_take(&runs);
        if !state.is_set_aside {
            state.queue.give_back(runs);
        }
    }

    fn submit(&self, _: Epoch, commit: Commit) -> Result<Ticket> {
        self.while_open(|state| {
            if state.is_set_aside && !(commit.put.is_empty() && commit.taken.is_empty()) {
                return Err(Error::Closed);
            } else if let Err(error) = commit.check_cursors(&state.cursors) {
                state.queue.release(commit.reserved);
                return Err(error);
            }
            state.cursors.apply(commit.cursors.clone());
            let ticket = if commit.is_take {
                self.commit_take(state, commit)
            } else {
                state.commit_put(commit, &self.limits)
            };
            self.secure_delivered(state);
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
        (state.queue, state.taken) = Default::default();
        for put in state.undelivered.drain(..) {
            put.secured.finish(Err(Error::Closed));
        }
        for (_, committed) in state.ahead.drain(..) {
            committed.finish(Err(Error::Closed));
        }
        drop(state);
        self.file.as_ref().map_or(Ok(()), CursorFile::close)
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::warn!("{error}");
        }
    }
}
