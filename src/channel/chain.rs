use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::cursors::{CursorChanges, Cursors};
use super::events::Run;
use super::meter::{Meter, is_fault};
use super::queue::Capacity;
use super::store::{Commit, Epoch, Store};
use super::sync::Mutex;
use super::{Error, Limits, Put, Result, Take, Ticket, blocking};

/// The pipelined transactions of one producer or one taker.
///
/// They commit in the order they began, and when one fails or rolls back, so do all after it:
/// a later batch never gets in ahead of a lost one. A broken chain stays broken. Start another,
/// and read its [cursors](Chain::cursors) to learn how far the last one came.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let channel = penstock::FileChannel::open(dir.path())?;
/// let chain = channel.chain()?;
/// let mut last = None;
/// for line in 0..1000u64 {
///     let mut put = chain.put();
///     put.put(&format!("line {line}"))?;
///     put.set_cursor("input", (line + 1).to_le_bytes())?;
///     last = Some(put.submit()?); // Returns before the sync, which many commits share.
/// }
/// last.unwrap().wait()?; // Now it, and all before it, are on disk.
/// assert_eq!(chain.cursor("input")?, Some(1000u64.to_le_bytes().to_vec()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Chain {
    shared: Arc<Shared>,
}

struct Shared {
    store: Arc<dyn Store>,
    meter: Arc<Meter>,
    epoch: Epoch,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_id: u64,
    /// The open transactions, oldest first, each with the events that it has taken.
    open: VecDeque<(u64, Vec<Run>)>,
    broken: bool,
}

impl Chain {
    pub(super) fn new(store: Arc<dyn Store>, meter: Arc<Meter>) -> Result<Self> {
        store.limits().check()?;
        Ok(Self::in_epoch(store.epoch()?, store, meter))
    }

    fn in_epoch(epoch: Epoch, store: Arc<dyn Store>, meter: Arc<Meter>) -> Self {
        let shared = Shared {
            epoch,
            store,
            meter,
            state: Mutex::default(),
        };
        Self {
            shared: Arc::new(shared),
        }
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.shared.epoch
    }

    /// Begins the chain's next transaction, to put events.
    pub fn put(&self) -> Put {
        Put::new(self.link())
    }

    /// Begins the chain's next transaction, to take events.
    pub fn take(&self) -> Take {
        Take::new(self.link())
    }

    /// Starts the sync that [`Put::submit_with_more_to_come`] has put off.
    pub fn hurry(&self) {
        self.shared.store.hurry();
    }

    /// The committed cursors whose names start with `prefix`. Waits for the commits that are
    /// under way, so the answer holds until this chain changes it or breaks.
    pub fn cursors(&self, prefix: &str) -> Result<Cursors> {
        self.shared.store.cursors(self.shared.epoch, prefix)
    }

    /// One of [`Chain::cursors`].
    pub fn cursor(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.cursors(name)?.get(name).map(<[u8]>::to_vec))
    }

    fn link(&self) -> Link {
        let mut state = self.shared.state.lock();
        let id = state.next_id;
        state.next_id += 1;
        if !state.broken {
            state.open.push_back((id, Vec::new()));
        }
        Link {
            chain: Arc::clone(&self.shared),
            id,
            cursors: CursorChanges::new(),
            has_effect: false,
        }
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chain").finish_non_exhaustive()
    }
}

/// One transaction's place in its chain. Dropping it rolls the transaction back.
pub(super) struct Link {
    chain: Arc<Shared>,
    id: u64,
    cursors: CursorChanges,
    /// Rolling back a transaction that did nothing leaves the chain whole.
    pub has_effect: bool,
}

impl Link {
    pub fn store(&self) -> &dyn Store {
        &*self.chain.store
    }

    pub fn meter(&self) -> &Meter {
        &self.chain.meter
    }

    pub fn epoch(&self) -> Epoch {
        self.chain.epoch
    }

    /// Another chain, which ends with the same epoch.
    pub fn new_chain(&self) -> Chain {
        let Shared { store, meter, .. } = &*self.chain;
        Chain::in_epoch(self.epoch(), Arc::clone(store), Arc::clone(meter))
    }

    /// The work that a take [would block](Error::WouldBlock) on.
    pub fn loader(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (store, epoch) = (Arc::clone(&self.chain.store), self.epoch());
        move || store.prepare_take(epoch)
    }

    /// The same for submitting `commit`.
    pub fn preparer(&self, mut commit: Commit) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (store, epoch) = (Arc::clone(&self.chain.store), self.epoch());
        let state = self.chain.state.lock();
        commit.taken = (state.open.front()).map_or_else(Vec::new, |(_, runs)| runs.clone());
        commit.cursors = self.cursors.clone();
        move || store.prepare_commit(epoch, commit)
    }

    /// Puts copies of its runs in their place.
    pub fn replace_taken(&mut self, runs: &[Run]) {
        let mut state = self.chain.state.lock();
        if let Some(index) = state.index_of(self.id) {
            state.open[index].1 = runs.to_vec();
        }
    }

    pub fn change_cursor(&mut self, name: String, value: Option<Vec<u8>>) -> Result<()> {
        let size = name.len() + value.as_ref().map_or(0, Vec::len);
        let limit = Limits::CURSOR_BYTES as u64;
        Error::check_limit("a cursor's size in bytes", size as u64, limit)?;
        self.cursors.insert(name, value);
        self.has_effect = true;
        Ok(())
    }

    /// Runs `take`, and records what it returns so that a rollback further up can give it back.
    pub fn record_take(
        &mut self,
        take: impl FnOnce(&Self) -> Result<Vec<Run>>,
    ) -> Result<Vec<Run>> {
        let mut state = self.chain.state.lock();
        let index = state.index_of(self.id).ok_or(Error::RolledBack)?;
        let runs = take(self).inspect_err(|error| {
            self.meter()
                .count(|usage| usage.take_errors += u64::from(is_fault(error)))
        })?;
        let events = events_in(&runs);
        self.meter().count(|usage| usage.taken += events);
        state.open[index].1.extend_from_slice(&runs);
        self.has_effect |= !runs.is_empty();
        Ok(runs)
    }

    /// Gives back all but the first `count` of its events, which leaves the chain whole.
    pub fn give_back_after(&mut self, count: u64) -> Result<()> {
        let mut state = self.chain.state.lock();
        let index = state.index_of(self.id).ok_or(Error::RolledBack)?;
        if index + 1 < state.open.len() {
            return Err(Error::OutOfOrder);
        }
        let (kept, mut returned) = (&mut state.open[index].1, Vec::new());
        let mut left = count;
        for mut run in std::mem::take(kept) {
            if left == 0 {
                returned.push(run);
                continue;
            }
            returned.extend(run.cut_to(Capacity {
                events: left,
                bytes: u64::MAX,
            }));
            left -= run.room().events;
            kept.push(run);
        }
        self.has_effect = !kept.is_empty() || !self.cursors.is_empty();
        let events = events_in(&returned);
        self.meter().count(|usage| usage.given_back += events);
        self.store().give_back(self.epoch(), returned);
        Ok(())
    }

    /// Gives back its events that are not in `kept`.
    #[cfg(feature = "agent")]
    pub fn give_back_all_but(&mut self, kept: &super::SeqSet) -> Result<()> {
        let mut state = self.chain.state.lock();
        let index = state.index_of(self.id).ok_or(Error::RolledBack)?;
        let (runs, mut returned) = (&mut state.open[index].1, Vec::new());
        for run in std::mem::take(runs) {
            let others = kept.missing_from(run.seqs());
            returned.extend(others.iter().map(|seqs| run.slice(seqs)));
            runs.extend(kept.within(run.seqs()).map(|seqs| run.slice(seqs)));
        }
        let events = events_in(&returned);
        self.meter().count(|usage| usage.given_back += events);
        self.store().give_back(self.epoch(), returned);
        Ok(())
    }

    /// Takes over the events and cursors of the transaction that comes next in the chain.
    pub fn absorb(&mut self, next: &mut Self) -> Result<()> {
        let mut state = self.chain.state.lock();
        let index = state.index_of(self.id).ok_or(Error::RolledBack)?;
        if !Arc::ptr_eq(&self.chain, &next.chain) || state.index_of(next.id) != Some(index + 1) {
            return Err(Error::OutOfOrder);
        }
        if let Some((_, runs)) = state.open.remove(index + 1) {
            state.open[index].1.extend(runs);
        }
        self.cursors.append(&mut next.cursors);
        self.has_effect |= next.has_effect;
        Ok(())
    }

    pub fn submit(&mut self, mut commit: Commit) -> Result<Ticket> {
        let mut state = self.chain.state.lock();
        let refusal = match state.index_of(self.id) {
            Some(_) if fail_point!("engine/chain-order") => None,
            Some(0) => None,
            Some(_) => Some(Error::OutOfOrder),
            None => Some(Error::RolledBack),
        };
        if let Some(error) = refusal {
            self.store().release(self.epoch(), commit.reserved);
            return Err(error);
        }
        commit.taken = std::mem::take(&mut state.open[0].1);
        commit.cursors = std::mem::take(&mut self.cursors);
        let may_back_out = blocking::allowed().is_err();
        let kept = may_back_out.then(|| (commit.taken.clone(), commit.cursors.clone()));
        let ticket = self.submit_counted(commit);
        match (&ticket, kept) {
            (Ok(_), _) => drop(state.open.pop_front()),
            (Err(Error::WouldBlock), Some(kept)) => (state.open[0].1, self.cursors) = kept,
            (Err(_), _) => self.break_from(0, &mut state),
        }
        ticket
    }

    fn submit_counted(&self, commit: Commit) -> Result<Ticket> {
        let (meter, is_take) = (self.meter(), commit.is_take);
        let (offered, taken) = (commit.reserved.events, events_in(&commit.taken));
        let ticket = self.store().submit(self.epoch(), commit);
        if let Err(Error::WouldBlock) = ticket {
            return ticket;
        } else if offered > 0 {
            meter.count(|usage| usage.offered += offered);
        }
        match &ticket {
            Ok(ticket) if taken > 0 => meter.count_submitted_take(ticket, taken),
            Ok(_) => {}
            Err(error) => meter.count(|usage| {
                usage.given_back += taken;
                usage.take_errors += u64::from(is_fault(error) && is_take);
                usage.put_errors += u64::from(is_fault(error) && !is_take);
            }),
        }
        ticket
    }

    fn break_from(&self, index: usize, state: &mut State) {
        state.broken = true;
        let runs: Vec<_> = state
            .open
            .drain(index..)
            .flat_map(|(_, runs)| runs)
            .collect();
        if !runs.is_empty() {
            let events = events_in(&runs);
            self.meter().count(|usage| usage.given_back += events);
            self.store().give_back(self.epoch(), runs);
        }
    }
}

fn events_in(runs: &[Run]) -> u64 {
    runs.iter().map(|run| run.room().events).sum()
}

impl State {
    fn index_of(&self, id: u64) -> Option<usize> {
        self.open.binary_search_by_key(&id, |(id, _)| *id).ok()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut state = self.chain.state.lock();
        match state.index_of(self.id) {
            Some(index) if self.has_effect && !fail_point!("engine/rollback-breaks-chain") => {
                self.break_from(index, &mut state)
            }
            Some(index) => drop(state.open.remove(index)),
            None => {}
        }
    }
}
