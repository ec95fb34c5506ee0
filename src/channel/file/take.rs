//! Serving takes: from memory while the taker keeps up, and otherwise from the segments.

use std::sync::Arc;
use std::task::Waker;

use super::Damage;
use super::engine::{Engine, Guard, State};
use super::pace::Pace;
use super::read_ahead::ReadAhead;
use super::reader::{Reader, Request};
use crate::channel::events::Run;
use crate::channel::queue::Capacity;
use crate::channel::readers::Scope;
use crate::channel::store::Epoch;
use crate::channel::sync::MutexGuard;
use crate::channel::takers::Backlog;
use crate::channel::{Result, SeqSet, blocking};
use crate::wal::Timestamp;

/// How one reader gets its events from the segments.
pub(super) struct Loading {
    /// It is taken out by the thread that uses it, so that I/O needs no lock.
    pub reader: Option<Reader>,
    pub pace: Pace,
    pub ahead: ReadAhead,
}

impl Default for Loading {
    fn default() -> Self {
        Self {
            reader: Some(Reader::default()),
            pace: Pace::default(),
            ahead: ReadAhead::default(),
        }
    }
}

impl State {
    /// A reader's backlog, unless the session has ended or the reader has moved since `epoch` began.
    pub fn backlog(&mut self, name: &str, epoch: Epoch) -> Result<&mut Backlog<Loading>> {
        self.session(epoch)?.takers.backlog(name, epoch)
    }
}

impl Engine {
    pub(super) fn take(
        self: &Arc<Self>,
        name: &str,
        epoch: Epoch,
        mut wanted: Capacity,
        waker: Option<&Waker>,
    ) -> Result<Vec<Run>> {
        let mut state = blocking::lock(&self.state)?;
        let takers = &mut state.session(epoch)?.takers;
        if takers.is_first_take(name, epoch) {
            // The next group records it, so no later commit is durable without it.
            takers.add(name, &[])?;
        }
        let mut runs = Vec::new();
        loop {
            let backlog = state.backlog(name, epoch)?;
            let (bytes_before, pace) = (wanted.bytes, &mut backlog.extra.pace);
            (backlog.queue).take(&mut wanted, backlog.unloaded.first(), &mut runs);
            pace.note_take(bytes_before - wanted.bytes);
            if !runs.is_empty() && std::mem::take(&mut pace.is_waited_on) {
                self.progressed.notify_all();
            }
            if wanted.events == 0 || wanted.bytes == 0 || backlog.unloaded.is_empty() {
                match runs.last() {
                    Some(last) => self.read_ahead(&mut state, name, epoch, last.seqs().end),
                    None => backlog.queue.wait_for_events(waker),
                }
                return Ok(runs);
            }
            if let Err(error) = self.load(&mut state, name, epoch) {
                state.backlog(name, epoch)?;
                // What was read is good, and the next take meets the error again.
                return if runs.is_empty() {
                    Err(error)
                } else {
                    Ok(runs)
                };
            }
        }
    }

    /// Holds a put back, briefly, if that spares its events a trip through the disk.
    pub(super) fn wait_for_fast_taker(
        &self,
        state: &mut Guard<'_>,
        epoch: Epoch,
        room: Capacity,
    ) -> Result<()> {
        // Twice their size is enough for most batches, whose buffers may have room to spare.
        let memory_bytes = 2 * (room.bytes + 64 * room.events) as usize;
        loop {
            let session = state.session(epoch)?;
            let cache_room = session.cache_room(&self.config);
            let delay_for = |backlog: &mut Backlog<Loading>| {
                let fits = memory_bytes + backlog.queue.memory_bytes() <= cache_room;
                // Catching up with history is no reason to hold producers back.
                let delay = (backlog.extra.pace.delay(room.bytes, fits))
                    .filter(|_| self.config.background_thread && !backlog.has_rewound)?;
                backlog.extra.pace.is_waited_on = true;
                Some(delay)
            };
            let Some(delay) = session.takers.backlogs.values_mut().find_map(delay_for) else {
                return Ok(());
            };
            blocking::allowed()?;
            self.hurry(state);
            self.progressed.wait_for(state, delay);
        }
    }

    pub(super) fn oldest_put_at(&self, scope: &Scope) -> Result<Option<Timestamp>> {
        let epoch = self.epoch(&scope.reader)?;
        let mut state = self.state.lock();
        loop {
            let Some((name, backlog)) = state.session(epoch)?.takers.shown(scope) else {
                return Ok(None);
            };
            let oldest = backlog.queue.oldest();
            match backlog.unloaded.first() {
                Some(first) if oldest.is_none_or(|(seq, _)| first < seq) => {
                    let (name, epoch) = (name.clone(), Epoch(epoch.0, backlog.serial));
                    self.load(&mut state, &name, epoch)?
                }
                _ => return Ok(oldest.map(|(_, put_at)| put_at)),
            }
        }
    }

    /// Brings a reader's oldest events on disk into memory, or waits for the thread that is doing so.
    pub(super) fn load(&self, state: &mut Guard<'_>, name: &str, epoch: Epoch) -> Result<()> {
        let session = state.session(epoch)?;
        let backlog = session.takers.backlog(name, epoch)?;
        let Some(seqs) = backlog.unloaded.iter().next() else {
            return Ok(());
        };
        blocking::allowed()?;
        let Some(mut reader) = backlog.extra.reader.take() else {
            self.progressed.wait(state);
            return Ok(());
        };
        let request = Request::locate(&session.segments, Some(session.synced), seqs);
        let pinned = request.segment.as_ref().map(|segment| segment.id.number);
        session.history.loading.extend(pinned);
        // The reader stops within one frame of the request's end.
        let reach = request.seqs.start..request.seqs.end + u16::MAX.into();
        let on_disk: SeqSet = backlog.unloaded.within(reach).collect();
        let config = &*self.config;
        let load = || {
            let loaded = reader.load(&*config.disk, &config.keys, &request)?;
            let mut lost = SeqSet::default();
            for gap in loaded.gaps {
                let here: SeqSet = on_disk.within(gap.seqs.clone()).collect();
                lost.extend(here.iter());
                let damage = Damage::new(&request.path(&config.data_dirs), gap, here.len());
                self.damage.report(config, request.segment.as_ref(), damage);
            }
            Result::<_>::Ok((loaded.runs, lost))
        };
        let loaded = MutexGuard::unlocked(state, || self.unless_panicking(load));
        self.progressed.notify_all();
        let loading = &mut state.session(epoch)?.history.loading;
        if let Some(index) = loading.iter().position(|it| Some(*it) == pinned) {
            loading.swap_remove(index);
        }
        let loaded = loaded.map_err(|panic| state.fail(panic))?;
        let Ok(backlog) = state.backlog(name, epoch) else {
            return Ok(());
        };
        backlog.extra.reader = Some(reader);
        let (runs, lost) = loaded?;
        runs.iter().for_each(|run| backlog.load(run));
        if !lost.is_empty() {
            // Writing them off in the log keeps the next run from meeting them again.
            let session = &mut state.session;
            let events: u64 = lost.iter().map(|seqs| session.takers.write_off(seqs)).sum();
            session.pending.outcome.get_or_insert_default();
            state.totals.damaged_events += events;
            self.schedule(state);
        }
        Ok(())
    }
}
