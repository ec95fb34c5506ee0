mod readers;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Instant, SystemTime};

use super::burst::BurstAllowance;
use super::cursor_file::CursorFile;
use super::cursors::{self, CursorChanges, Cursors};
use super::events::Run;
use super::progress::{Addressed, Positions};
use super::queue::Capacity;
use super::readers::{ReaderStore, Scope};
use super::store::{Commit, Epoch, Store};
use super::sync::Mutex;
use super::takers::{TakenTotals, Takers};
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
/// channel.send("hello")?;
/// assert_eq!(channel.stats().events, 1);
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

    /// Gives `keep` all events that any reader needs, also those in open takes, if there are any.
    /// Once it has made them durable their puts are secured, and only cursors can still be committed.
    #[cfg(feature = "agent")]
    pub(crate) fn set_aside<E>(
        &self,
        keep: impl FnOnce(&super::Events) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut state = self.1.state.lock();
        let runs = state.undelivered_runs();
        if !runs.is_empty() {
            keep(&super::Events { runs })?;
        }
        let end = state.next_seq;
        for progress in state.takers.positions.readers.values_mut() {
            let needed = progress.queued(end);
            progress.skipped.extend(needed.iter());
            progress.passed.insert(Seq(0)..end);
            (progress.rewound, progress.bytes) = Default::default();
        }
        for backlog in state.takers.backlogs.values_mut() {
            backlog.queue.evict();
            backlog.extra.clear();
        }
        state.is_set_aside = true;
        (state.ahead.drain(..)).for_each(|(_, committed)| committed.finish(Ok(())));
        self.1.secure_delivered(&mut state);
        Ok(())
    }

    /// Each reader, with the events that it has yet to deliver and its generation.
    #[cfg(feature = "agent")]
    pub(crate) fn backlogs(&self) -> Vec<(String, super::SeqSet, u64)> {
        let state = self.1.state.lock();
        let readers = state.takers.positions.iter();
        readers
            .map(|(name, it)| (name.to_owned(), it.queued(state.next_seq), it.generation))
            .collect()
    }

    fn over(contents: Arc<Contents>, limits: Limits) -> Self {
        let store = MemoryStore {
            limits: limits.effective(),
            contents: Arc::clone(&contents),
            scope: Scope::default(),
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
    scope: Scope,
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
    /// Each backlog has the runs in its open takes beside it.
    takers: Takers<BTreeMap<Seq, Run>>,
    next_seq: Seq,
    cursors: Cursors,
    /// Puts whose events have not all been delivered, oldest first.
    undelivered: VecDeque<UndeliveredPut>,
    burst: BurstAllowance,
    /// Puts that ran ahead of the capacity and do not fit yet, oldest first, each with its end.
    ahead: VecDeque<(Seq, Arc<Outcome>)>,
    taken: TakenTotals,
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
        let mut positions = Positions::default();
        // It keeps nothing that no reader needs.
        positions.history_start = Seq(u64::MAX);
        let state = State {
            takers: Takers::new(positions, Seq(0)),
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
        let delivered = state.takers.positions.oldest_needed();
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
        let reader = &*self.scope.reader;
        if let Some(backlog) = state.takers.backlogs.get_mut(reader) {
            (commit.taken.iter()).for_each(|run| drop(backlog.extra.remove(&run.first)));
        }
        let delivered = state.takers.acknowledge(reader, &commit.taken);
        state.taken.add(reader, delivered);
        let is_empty = state.takers.positions.oldest_needed() >= state.next_seq;
        (state.burst).note_delivery(delivered.by_all, is_empty, Instant::now());
        state.admit_ahead(&self.limits);
        self.secure(commit.cursors);
        Ticket::done()
    }
}

impl State {
    /// Ends the commits of the puts that ran ahead and now fit.
    fn admit_ahead(&mut self, limits: &Limits) {
        while let Some((end, committed)) = self.ahead.front()
            && self.fits(*end, limits)
        {
            committed.finish(Ok(()));
            self.ahead.pop_front();
        }
    }

    /// Whether the undelivered events before `end` are within the capacity.
    fn fits(&self, end: Seq, limits: &Limits) -> bool {
        let before_end = |set: &SeqSet| -> u64 {
            let ranges = set.within(Seq(0)..end);
            ranges.map(|seqs| seqs.end - seqs.start).sum()
        };
        let mut readers = self.takers.positions.readers.values();
        readers
            .all(|it| end.0 - before_end(&it.passed) - before_end(&it.rewound) <= limits.capacity)
    }

    fn commit_put(&mut self, commit: Commit, limits: &Limits) -> Ticket {
        if commit.ignores_capacity {
            self.ahead
                .drain(..)
                .for_each(|(_, committed)| committed.finish(Ok(())));
        }
        let (now, first) = (Timestamp::now(), self.next_seq);
        for batch in commit.put {
            let run = Run::new(self.next_seq, now, Some(self.opening), batch);
            self.next_seq = run.seqs().end;
            for (name, backlog) in &mut self.takers.backlogs {
                let is_left_out = |to: &str| self.takers.positions.is_left_out(name, to);
                if !commit.only_for.as_deref().is_some_and(is_left_out) {
                    backlog.offer(run.clone());
                    backlog.queue.wake_takers();
                }
            }
        }
        self.takers.note_put(commit.reserved);
        if let Some(reader) = commit.only_for {
            let (seqs, bytes) = (first..self.next_seq, commit.reserved.bytes);
            self.takers.withhold(&Addressed {
                reader,
                seqs,
                bytes,
            });
        }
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
    fn id(&self) -> LogId {
        self.state.lock().opening
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn is_durable(&self) -> bool {
        false
    }

    fn readers(&self) -> Option<&dyn ReaderStore> {
        Some(self)
    }

    fn epoch(&self) -> Result<Epoch> {
        self.while_open(|state| Ok(Epoch(0, state.takers.serial(&self.scope.reader))))
    }

    fn reserve(&self, _: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        self.while_open(|state| {
            let reserved = state.takers.room.reserve(room, &self.limits, waker);
            reserved.inspect_err(|_| state.burst.suspend())
        })
    }

    fn reserve_ahead(&self, _: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        // A put that was sized for a fast sink must not lose every race for room once that slows.
        let events = room.events.min(self.limits.transaction_capacity as u64);
        let (counted, mut surplus) = (Capacity { events, ..room }, room);
        surplus -= counted;
        self.while_open(|state| {
            let (account, widened) = (&mut state.takers.room, state.burst.widen(&self.limits));
            let within = account.reserve(counted, &self.limits, None);
            let within = within.map(|()| account.overfill(surplus));
            within.or_else(|_| account.reserve(room, &widened, waker))
        })
    }

    #[cfg(feature = "agent")]
    fn events_ahead(&self) -> u64 {
        self.state.lock().burst.events()
    }

    fn overfill(&self, _: Epoch, room: Capacity, _: Option<&Waker>) -> Result<()> {
        self.while_open(|state| {
            state.takers.room.overfill(room);
            Ok(())
        })
    }

    fn release(&self, _: Epoch, room: Capacity) {
        self.state.lock().takers.room.release(room);
    }

    fn take(&self, epoch: Epoch, mut wanted: Capacity, waker: Option<&Waker>) -> Result<Vec<Run>> {
        let reader = &*self.scope.reader;
        self.while_open(|state| {
            if state.takers.is_first_take(reader, epoch) {
                state.change_readers(|takers| takers.add(reader, &[]))?;
            }
            let (backlog, mut runs) = (state.takers.backlog(reader, epoch)?, Vec::new());
            backlog.queue.take(&mut wanted, None, &mut runs);
            (backlog.extra).extend(runs.iter().map(|run| (run.first, run.clone())));
            if runs.is_empty() {
                backlog.queue.wait_for_events(waker);
            }
            Ok(runs)
        })
    }

    fn give_back(&self, epoch: Epoch, runs: Vec<Run>) {
        let state = &mut *self.state.lock();
        if let Ok(backlog) = state.takers.backlog(&self.scope.reader, epoch)
            && !state.is_set_aside
        {
            (runs.iter()).for_each(|run| drop(backlog.extra.remove(&run.first)));
            backlog.queue.give_back(runs);
        }
    }

    fn submit(&self, epoch: Epoch, mut commit: Commit) -> Result<Ticket> {
        cursors::qualify(&self.scope.reader, &mut commit.cursors);
        self.while_open(|state| {
            if state.is_set_aside && !(commit.put.is_empty() && commit.taken.is_empty()) {
                return Err(Error::Closed);
            }
            let admitted = state.takers.admit(&self.scope.reader, epoch, &commit);
            if let Err(error) = admitted.and_then(|()| commit.check_cursors(&state.cursors)) {
                state.takers.room.release(commit.reserved);
                return Err(error);
            }
            state.cursors.apply(commit.cursors.clone());
            let ticket = if commit.is_take {
                self.commit_take(state, commit)
            } else {
                let first = state.next_seq;
                let ticket = state.commit_put(commit, &self.limits);
                ticket.numbered(first..state.next_seq)
            };
            self.secure_delivered(state);
            Ok(ticket)
        })
    }

    fn cursors(&self, _: Epoch, prefix: &str) -> Result<Cursors> {
        self.while_open(|state| Ok(state.cursors.of_reader(&self.scope.reader, prefix)))
    }

    fn stats(&self) -> Stats {
        let state = self.state.lock();
        let positions = &state.takers.positions;
        let reader = self.scope.shown(|name| positions.has(name));
        let totals = Stats {
            put_events: state.next_seq.0,
            taken_events: state.taken.of(reader),
            ..Stats::default()
        };
        positions.describe(reader, state.next_seq, totals)
    }

    fn oldest_put_at(&self) -> Result<Option<SystemTime>> {
        self.while_open(|state| {
            let backlog = state.takers.shown(&self.scope).map(|(_, backlog)| backlog);
            let oldest = backlog.and_then(|backlog| backlog.queue.oldest());
            Ok(oldest.map(|(_, put_at)| put_at.into()))
        })
    }

    fn close(&self) -> Result<()> {
        self.contents.close()
    }
}

impl Contents {
    fn close(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.closed = true;
        state.takers.shut();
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
