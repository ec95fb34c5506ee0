//! Choosing the jobs that start next, and counting their attempts before they do.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::held::Held;
use super::record::{self, Record, Status};
use super::{RetryPolicy, dead_letters};
use crate::channel::changes::Changes;
use crate::channel::store::{Epoch, Urgency};
use crate::channel::{Channel, Error, Result, Seq, blocking};

/// The longest that a suspect waits for the other jobs to end, and that they wait for it.
const ALONE: Duration = Duration::from_secs(10);
/// The pause before looking again at what announces no change, such as full dead letters.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Stands in for a delay that an `Instant` cannot hold.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(super) struct Shared {
    channel: Channel,
    dead_letters: Channel,
    pub policy: RetryPolicy,
    pub changes: Arc<Changes>,
    /// Held while dispatching, which blocks.
    stored: Mutex<Stored>,
    /// An event may have gone back to the channel, so its record has to be read again.
    is_stale: AtomicBool,
    has_warned: AtomicBool,
    /// Never held during I/O.
    pub state: Mutex<State>,
}

/// The records of the events that have yet to be taken in this epoch.
#[derive(Default)]
struct Stored {
    epoch: Option<Epoch>,
    records: HashMap<Seq, Record>,
}

#[derive(Default)]
pub(super) struct State {
    /// By when they are due.
    waiting: BTreeMap<(Instant, Seq), Held>,
    waiting_bytes: usize,
    /// Their attempt is on disk, and any caller may have them.
    ready: VecDeque<Held>,
    pub callers: usize,
    /// The jobs that are ready or with a worker.
    running: usize,
    /// Since when a suspect has waited for the other jobs to end.
    suspect_since: Option<Instant>,
    /// The suspect that is running, and until when no other job starts.
    alone: Option<(Seq, Instant)>,
}

impl State {
    fn hold(&mut self, mut held: Held, due: Instant) {
        held.detach();
        self.waiting_bytes += held.bytes();
        // Of two with the same key, one is from an epoch that has ended.
        if let Some(old) = self.waiting.insert((due, held.seq), held) {
            self.waiting_bytes -= old.bytes();
        }
    }

    fn next_due(&self) -> Option<Instant> {
        self.waiting.first_key_value().map(|((due, _), _)| *due)
    }

    fn pop_due(&mut self, now: Instant) -> Option<(Instant, Held)> {
        self.next_due().filter(|due| *due <= now)?;
        let ((due, _), held) = self.waiting.pop_first()?;
        self.waiting_bytes -= held.bytes();
        Some((due, held))
    }
}

impl Shared {
    pub fn new(channel: &Channel, dead_letters: &Channel, policy: RetryPolicy) -> Self {
        Self {
            channel: channel.clone(),
            dead_letters: dead_letters.clone(),
            policy,
            changes: Arc::default(),
            stored: Mutex::default(),
            is_stale: AtomicBool::new(false),
            has_warned: AtomicBool::new(false),
            state: Mutex::default(),
        }
    }

    /// Makes a job ready for each caller, as far as there are jobs. Says when to call it again if
    /// nothing changes before.
    pub fn dispatch(&self) -> Result<Option<Instant>> {
        let (mut stored, mut chosen) = (self.stored.lock(), Vec::new());
        let chose = self.choose(&mut stored, &mut chosen);
        let started = self.start(chosen);
        match started.and(chose).inspect_err(|_| self.distrust_records()) {
            Err(Error::RolledBack) => Ok(Some(Instant::now())),
            look_again => look_again,
        }
    }

    fn choose(&self, stored: &mut Stored, chosen: &mut Vec<Held>) -> Result<Option<Instant>> {
        let epoch = self.refresh(stored)?;
        loop {
            let (mut state, now) = (self.state.lock(), Instant::now());
            if state.ready.len() + chosen.len() >= state.callers {
                return Ok(None);
            } else if let Some((_, until)) = state.alone.filter(|(_, until)| *until > now) {
                return Ok(Some(until));
            }
            let due = state.pop_due(now);
            let has_room = state.waiting.len() < self.policy.max_waiting
                && state.waiting_bytes < self.policy.max_waiting_bytes;
            let next_due = state.next_due();
            drop(state);
            let (due, mut held) = match due {
                Some((_, held)) if held.epoch != epoch => continue,
                Some(due) => due,
                // With no take waiting, nothing announces that the channel was closed.
                None if !has_room => return Ok(next_due.map(|due| due.min(now + LOOK_AGAIN))),
                None => match self.take_new(stored)? {
                    None => return Ok(next_due),
                    Some(held) if held.record.status.time_left().is_zero() => (now, held),
                    Some(held) => {
                        self.put_off(held);
                        continue;
                    }
                },
            };
            if let Some(reason) = self.reason_to_bury(&held.record) {
                held.record.status = Status::Dead(reason);
                self.bury(held)?;
                continue;
            }
            if self.is_suspect(&held.record) && !fail_point!("jobs/suspect-runs-alone") {
                let mut state = self.state.lock();
                let until = *state.suspect_since.get_or_insert(now) + ALONE;
                if state.running + chosen.len() > 0 && now < until {
                    state.hold(held, due);
                    return Ok(Some(until));
                }
                (state.suspect_since, state.alone) = (None, Some((held.seq, now + ALONE)));
            }
            chosen.push(held);
        }
    }

    /// Reads the records if need be, and forgets the events whose takes have been ended.
    fn refresh(&self, stored: &mut Stored) -> Result<Epoch> {
        let chain = self.channel.chain()?;
        let epoch = chain.epoch();
        if self.is_stale.swap(false, SeqCst) || stored.epoch != Some(epoch) {
            stored.records = record::load(&chain, self.channel.stats().delivered_before)?;
            stored.epoch = Some(epoch);
            let mut state = self.state.lock();
            state.suspect_since = None;
            let is_over = |_: &_, held: &mut Held| held.epoch != epoch;
            let over: Vec<_> = state.waiting.extract_if(.., is_over).collect();
            state.waiting_bytes -= over.iter().map(|(_, held)| held.bytes()).sum::<usize>();
            drop(state);
        }
        Ok(epoch)
    }

    fn take_new(&self, stored: &mut Stored) -> Result<Option<Held>> {
        let chain = self.channel.chain()?;
        if stored.epoch != Some(chain.epoch()) {
            return Err(Error::RolledBack);
        }
        let mut take = chain.take();
        let events = take.try_take(1, &self.changes.waker())?;
        Ok(Held::new(take, events, |seq| stored.records.remove(&seq)))
    }

    fn reason_to_bury(&self, record: &Record) -> Option<String> {
        match &record.status {
            Status::Dead(reason) => Some(reason.clone()),
            _ if record.attempts < self.policy.max_attempts => None,
            Status::Started => Some("the process ended during its last attempt".into()),
            Status::Waiting { .. } => Some("it has no attempts left".into()),
        }
    }

    /// A crash cuts short every job that is running. So that only the one that causes it uses up its
    /// attempts, such a job runs alone from its third attempt on, and in its last.
    fn is_suspect(&self, record: &Record) -> bool {
        record.status == Status::Started && record.attempts >= 2.min(self.policy.max_attempts - 1)
    }

    /// No worker sees a job before its attempt is durable, since the job may end the process.
    fn start(&self, mut chosen: Vec<Held>) -> Result<()> {
        let Some(mut take) = chosen.first_mut().map(Held::side_take) else {
            return Ok(());
        };
        let saved = chosen.iter_mut().try_for_each(|held| {
            held.record.attempts += 1;
            (held.record.status, held.is_unsaved) = (Status::Started, false);
            held.record.save(held.seq, &mut take)
        });
        let saved = saved.and_then(|()| match fail_point!("jobs/count-before-start") {
            true => Ok(()),
            false => take.commit(),
        });
        let mut state = self.state.lock();
        if saved.is_ok() {
            state.running += chosen.len();
            state.ready.extend(chosen.drain(..));
        } else {
            state.alone = None;
        }
        drop(state);
        self.changes.announce();
        saved
    }

    /// Serves one caller. A job can stay ready for long if the caller that it was started for has
    /// gone, so those that a seek has ended meanwhile are dropped.
    pub fn pop_ready(&self) -> Option<Held> {
        loop {
            let mut state = self.state.lock();
            let mut held = state.ready.pop_front()?;
            state.callers -= 1;
            drop(state);
            if !blocking::forbid(|| held.is_overtaken()).unwrap_or(false) {
                return Some(held);
            }
            self.state.lock().callers += 1;
            self.note_end(held.seq);
        }
    }

    /// Keeps a job until the time that its status names.
    pub fn put_off(&self, held: Held) {
        let left = held.record.status.time_left();
        self.hold_for(held, left);
    }

    fn hold_for(&self, held: Held, time: Duration) {
        let (mut state, due) = (self.state.lock(), Instant::now() + time.min(CENTURY));
        let is_first = state.next_due().is_none_or(|first| due < first);
        state.hold(held, due);
        drop(state);
        if is_first {
            self.changes.announce();
        }
    }

    /// Moves a job whose status is `Dead` to dead letters. While they refuse it, it waits.
    pub fn bury(&self, held: Held) -> Result<()> {
        let Status::Dead(reason) = &held.record.status else {
            unreachable!("only dead jobs are buried");
        };
        let put = match fail_point!("jobs/dead-letter-first") {
            true => Ok(()),
            false => dead_letters::put(&self.dead_letters, &held, reason),
        };
        if let Err(error) = put {
            if !self.has_warned.swap(true, SeqCst) {
                log::warn!("jobs stay in their queue while dead letters refuse them: {error}");
            }
            self.hold_for(held, LOOK_AGAIN);
            return Ok(());
        }
        self.has_warned.store(false, SeqCst);
        let acknowledged = dead_letters::acknowledge(&self.dead_letters, held);
        acknowledged.inspect_err(|_| self.distrust_records())
    }

    pub fn note_end(&self, seq: Seq) {
        let mut state = self.state.lock();
        state.running -= 1;
        let was_alone = state.alone.take_if(|(alone, _)| *alone == seq).is_some();
        let frees_others = was_alone || state.running == 0 && state.suspect_since.is_some();
        drop(state);
        if frees_others {
            self.changes.announce();
        }
    }

    pub fn distrust_records(&self) {
        self.is_stale.store(true, SeqCst);
    }
}

impl Drop for Shared {
    /// Uncounts the attempts that no worker made, and notes how dropped jobs ended, if that needs no
    /// waiting. Otherwise they pass for attempts that a crash cut short.
    fn drop(&mut self) {
        let state = self.state.get_mut();
        for held in &mut state.ready {
            held.record.attempts -= 1;
            (held.record.status, held.is_unsaved) = (Status::waiting(Duration::ZERO), true);
        }
        let all = state.ready.iter_mut().chain(state.waiting.values_mut());
        for held in all.filter(|held| held.is_unsaved) {
            let _ = blocking::forbid(|| held.save(Urgency::Pipelined));
        }
    }
}
