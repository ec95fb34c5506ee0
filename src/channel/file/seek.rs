//! Adding, removing and moving a file channel's readers. Each is a commit of its own.

use std::time::SystemTime;

use super::engine::{Engine, Guard};
use super::session::Session;
use super::time_seek;
use super::writer::Writer;
use crate::channel::readers::{DEFAULT_READER, Seek, SeekOutcome};
use crate::channel::sync::MutexGuard;
use crate::channel::{Error, Result, Seq};
use crate::disk;

/// What a new reader adds to the state, beside its ranges.
const READER_BYTES: u64 = 256;

impl Engine {
    pub(super) fn add_reader(&self, name: &str, predecessors: &[&str]) -> Result<()> {
        let epoch = self.epoch(name)?;
        let mut state = self.state.lock();
        let session = state.session(epoch)?;
        if session.takers.positions.has(name) && session.ledger.positions.has(name) {
            return Ok(());
        }
        let growth = READER_BYTES + session.takers.positions.stored_bytes();
        self.fit_in_state_file(&mut state, epoch, true, growth)?;
        drop(state);
        self.change_readers(|state| state.session.takers.add(name, predecessors))
    }

    pub(super) fn remove_reader(&self, name: &str) -> Result<()> {
        self.change_readers(|state| {
            state.session.takers.remove(name)?;
            state.session.remove_cursors_of(name);
            Ok(())
        })?;
        self.state.lock().taken.forget(name);
        Ok(())
    }

    pub(super) fn seek(&self, name: &str, to: Seek, may_skip: bool) -> Result<SeekOutcome> {
        self.change_readers(|state| {
            let target = self.locate(state, to)?;
            let Session { takers, ledger, .. } = &mut state.session;
            let (keys, dir) = (&self.config.keys, &self.config.data_dirs[0]);
            let generation = self.config.disk.random();
            // The channel would not open again if it needed events that it has no key for.
            takers.seek(name, (target, may_skip), generation, |positions| {
                (ledger.encodings).check(&positions.passed_by_all(), ledger.next_seq, keys, dir)
            })
        })
    }

    #[cfg(feature = "agent")]
    pub(super) fn discard(&self, seqs: &crate::channel::SeqSet, bytes: u64) -> Result<u64> {
        use crate::channel::{progress::RANGE_BYTES, takers::Delivered};
        let (epoch, growth) = (self.epoch(DEFAULT_READER)?, RANGE_BYTES * seqs.ranges());
        self.fit_in_state_file(&mut self.state.lock(), epoch, true, growth as u64)?;
        let events = self.change_readers(|state| Ok(state.session.takers.discard(seqs, bytes)))?;
        let by_all = events;
        (self.state.lock().taken).add(DEFAULT_READER, Delivered { events, by_all });
        Ok(events)
    }

    pub(super) fn history_start_time(&self) -> Result<Option<SystemTime>> {
        let state = self.state.lock();
        let Session {
            segments,
            ledger,
            synced,
            ..
        } = &state.session;
        let (seqs, end) = (ledger.history_start()..ledger.next_seq, Some(*synced));
        let (disk, segments) = (&*self.config.disk, &segments.clone());
        drop(state);
        time_seek::Log {
            disk,
            segments,
            end,
        }
        .first_put_at(seqs)
    }

    /// Call it with the writer, so that no segment goes meanwhile.
    fn locate(&self, state: &mut Guard<'_>, to: Seek) -> Result<Seq> {
        let session = &state.session;
        let end = session.ledger.next_seq;
        let time = match to {
            Seek::Time(time) => time,
            Seek::Seq(seq) => return Ok(seq),
            Seek::Oldest => return Ok(Seq(0)),
            Seek::End => return Ok(end),
        };
        let oldest = session.takers.positions.readable(end).first();
        let (segments, timeline) = (session.segments.clone(), session.ledger.timeline.clone());
        let (disk, synced) = (&*self.config.disk, Some(session.synced));
        let seqs = oldest.unwrap_or(end)..end;
        MutexGuard::unlocked(state, || {
            time_seek::first_since(disk, &segments, synced, &timeline, seqs, time)
        })
    }

    /// Makes `change` between two groups, and returns once it is durable.
    fn change_readers<T>(&self, change: impl FnOnce(&mut Guard<'_>) -> Result<T>) -> Result<T> {
        self.epoch(DEFAULT_READER)?;
        let mut state = self.state.lock();
        self.with_writer(&mut state, |state, writer| {
            self.write_frames_and_hold_puts(state, writer)?;
            if state.is_closing {
                return Ok(Err(Error::Closed));
            } else if let Err(error) = state.presence.admit_put() {
                return Ok(Err(error));
            }
            // A channel that has never committed has no state file to fall back on.
            if writer.is_blank() {
                let ledger = state.session.ledger.clone();
                let prepare = || writer.prepare_state_file(&ledger, ledger.stored_bytes());
                if let Err(error) = MutexGuard::unlocked(state, prepare) {
                    return Ok(Err(error));
                }
            }
            let changed = change(state);
            if changed.is_ok() && !fail_point!("engine/reader-changes-are-durable") {
                state.session.pending.outcome.get_or_insert_default();
                self.write_group(state, writer)?;
                return Ok(state
                    .presence
                    .require()
                    .map_err(Error::CommitUnknown)
                    .and(changed));
            }
            Ok(changed)
        })?
    }

    /// Leaves the pending group without frames, so that it is free to grow or to go to another
    /// segment. Puts wait until the writer is put back, or has rolled.
    pub(super) fn write_frames_and_hold_puts(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
    ) -> Result<(), disk::Error> {
        state.session.is_rolling = true;
        if state.session.group_bytes() > 0 {
            self.write_group(state, writer)?;
        }
        Ok(())
    }
}
