//! Serving takes: from memory while the taker keeps up, and otherwise from the segments.

use std::sync::Arc;
use std::task::Waker;

use super::Damage;
use super::engine::{Engine, Guard};
use super::reader::Request;
use crate::channel::events::Run;
use crate::channel::queue::Capacity;
use crate::channel::store::Epoch;
use crate::channel::sync::MutexGuard;
use crate::channel::{Result, SeqSet};
use crate::wal::Timestamp;

impl Engine {
    pub(super) fn take(
        self: &Arc<Self>,
        epoch: Epoch,
        mut wanted: Capacity,
        waker: Option<&Waker>,
    ) -> Result<Vec<Run>> {
        let mut state = self.state.lock();
        let mut runs = Vec::new();
        loop {
            let session = state.session(epoch)?;
            let bytes_before = wanted.bytes;
            session
                .queue
                .take(&mut wanted, session.on_disk.first(), &mut runs);
            session.pace.note_take(bytes_before - wanted.bytes);
            if !runs.is_empty() && std::mem::take(&mut session.pace.is_waited_on) {
                self.progressed.notify_all();
            }
            if wanted.events == 0 || wanted.bytes == 0 || session.on_disk.is_empty() {
                match runs.last() {
                    Some(last) => self.read_ahead(&mut state, epoch, last.seqs().end),
                    None => session.queue.wait_for_events(waker),
                }
                return Ok(runs);
            }
            if let Err(error) = self.load(&mut state, epoch) {
                state.session(epoch)?;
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
            let fits = session.can_cache(memory_bytes, &self.config);
            let delay = session.pace.delay(room.bytes, fits);
            let Some(delay) = delay.filter(|_| self.config.background_thread) else {
                return Ok(());
            };
            session.pace.is_waited_on = true;
            self.hurry(state);
            self.progressed.wait_for(state, delay);
        }
    }

    pub(super) fn oldest_put_at(&self) -> Result<Option<Timestamp>> {
        let epoch = self.epoch()?;
        let mut state = self.state.lock();
        loop {
            let session = state.session(epoch)?;
            let oldest = session.queue.oldest();
            match session.on_disk.first() {
                Some(first) if oldest.is_none_or(|(seq, _)| first < seq) => {
                    self.load(&mut state, epoch)?
                }
                _ => return Ok(oldest.map(|(_, put_at)| put_at)),
            }
        }
    }

    /// Brings the oldest events on disk into memory, or waits for the thread that is doing so.
    pub(super) fn load(&self, state: &mut Guard<'_>, epoch: Epoch) -> Result<()> {
        let session = state.session(epoch)?;
        let Some(seqs) = session.on_disk.iter().next() else {
            return Ok(());
        };
        let Some(mut reader) = session.reader.take() else {
            self.progressed.wait(state);
            return Ok(());
        };
        let request = Request::locate(&session.segments, Some(session.synced), seqs);
        // The reader stops within one frame of the request's end.
        let reach = request.seqs.start..request.seqs.end + u16::MAX.into();
        let on_disk: SeqSet = session.on_disk.within(reach).collect();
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
        state.session(epoch)?;
        let loaded = loaded.map_err(|panic| state.fail(panic))?;
        let session = state.session(epoch)?;
        session.reader = Some(reader);
        let (runs, lost) = loaded?;
        for run in runs {
            for seqs in on_disk.within(run.seqs()) {
                session.on_disk.remove(seqs.clone());
                session.queue.offer(run.slice(seqs));
            }
        }
        if !lost.is_empty() {
            // Writing them off in the log keeps the next run from meeting them again.
            lost.iter().for_each(|seqs| session.on_disk.remove(seqs));
            session.pending.acknowledged.extend(lost.iter());
            session.pending.outcome.get_or_insert_default();
            let events = lost.len();
            session.queue.release(Capacity { events, bytes: 0 });
            state.totals.damaged_events += events;
            self.schedule(state);
        }
        Ok(())
    }
}
