//! Group commit: whichever thread finds the log free writes everything submitted so far.

use std::sync::Arc;
use std::time::Instant;

use super::encoding::Prepared;
use super::engine::{Engine, Guard};
use super::ledger::Ledger;
use super::presence::first_missing;
use super::session::{Session, log_bytes};
use super::writer::{Purpose, RollError, Writer};
use crate::channel::progress::Addressed;
use crate::channel::queue::Capacity;
use crate::channel::store::{Commit, Epoch, Urgency};
use crate::channel::sync::MutexGuard;
use crate::channel::ticket::{Flush, Outcome};
use crate::channel::{Error, Result, Ticket, blocking, cursors};
use crate::disk;
use crate::wal::{CIPHER_OVERHEAD_BYTES, Compression, FRAME_HEADER_BYTES, FrameKind};

/// A group this large spreads the cost of its sync well enough.
const HELD_BYTES: u64 = 1 << 20;

/// The most that a commit's cursors, and the readers that it leaves out, add to a state frame.
fn state_growth(commit: &Commit) -> u64 {
    let left_out = commit
        .only_for
        .as_ref()
        .map_or(0, |_| Addressed::STORED_BYTES);
    cursors::changed_bytes(&commit.cursors) + left_out
}

impl Engine {
    /// Claims space in the log for room that the queue has granted, or gives that room back.
    pub(super) fn reserve_log(
        &self,
        state: &mut Guard<'_>,
        epoch: Epoch,
        room: Capacity,
        is_urgent: bool,
    ) -> Result<()> {
        state.session(epoch)?.reserved += room;
        let made = self.make_room(state, epoch, is_urgent);
        made.inspect_err(|_| Self::release(state, epoch, room))
    }

    /// Waits until the log has space for the reserved puts, and memory to gather them in. A put
    /// that ignores the capacity `is_urgent`.
    fn make_room(&self, state: &mut Guard<'_>, epoch: Epoch, is_urgent: bool) -> Result<()> {
        loop {
            let session = state.session(epoch)?;
            let fits = session.has_room_for_puts(is_urgent);
            if fits && session.group_bytes() < self.config.group_bytes() as u64 {
                return Ok(());
            }
            blocking::allowed()?;
            if session.writer.is_none() {
                self.progressed.wait(state);
            } else if fits && self.config.background_thread {
                // Writing the group here would stop this thread from filling the next.
                self.hurry(state);
                self.progressed.wait(state);
            } else if fits {
                self.with_writer(state, |state, writer| self.write_group(state, writer))?;
            } else {
                let roll = |state: &mut Guard<'_>, writer: &mut Writer| {
                    self.roll_for_puts(state, writer, is_urgent)
                };
                if let Some(rolled) = self.with_writer(state, roll)? {
                    return rolled;
                }
            }
        }
    }

    /// Lengthens the open segment for the reserved puts, and says whether they now fit.
    fn grow(&self, state: &mut Guard<'_>, writer: &mut Writer, is_urgent: bool) -> bool {
        let Some(end) = state.session.end_of_reserved_puts() else {
            return false;
        };
        let grown = MutexGuard::unlocked(state, || writer.grow(end));
        if let Some((open, allocated)) = state.session.open.as_mut().zip(grown) {
            open.allocated = allocated;
        }
        state.session.has_room_for_puts(is_urgent)
    }

    /// `None` if history has given way, so that it is worth trying again.
    fn roll_for_puts(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
        is_urgent: bool,
    ) -> Result<Option<Result<()>>, disk::Error> {
        if self.grow(state, writer, is_urgent) {
            return Ok(Some(Ok(())));
        }
        if state.session.group_bytes() > 0 {
            state.session.is_rolling = true;
            if !fail_point!("engine/sync-before-next-segment") {
                self.write_group(state, writer)?;
            }
        }
        state.session.is_rolling = true;
        self.release_expired(state);
        let bytes = state.session.reserved_log_bytes();
        let kept_free = self.config.minimum_required_space / if is_urgent { 2 } else { 1 };
        let rolled = self.roll(state, writer, Purpose::Puts { bytes, kept_free })?;
        if rolled.as_ref().is_err_and(Error::is_full) && self.give_way(state, writer)? {
            return Ok(None);
        }
        state.put_refusal = rolled.clone().err();
        Ok(Some(rolled))
    }

    /// Enlarges the state file before the cursors outgrow it, since the disk may be full by the time
    /// that it is needed. If that fails a put is refused. A take is refused only if even the half that
    /// is kept for takes cannot hold its cursors: the channel could then not open on a full disk.
    pub(super) fn fit_in_state_file(
        &self,
        state: &mut Guard<'_>,
        epoch: Epoch,
        is_take: bool,
        growth: u64,
    ) -> Result<()> {
        let needed_in = |session: &Session| {
            session.ledger.stored_bytes() + session.unsynced_cursor_growth + growth
        };
        let session = state.session(epoch)?;
        let needed = needed_in(session);
        if (growth == 0 || fail_point!("engine/grow-state-first"))
            || session.leaves_state_room_for_takes(needed)
        {
            return Ok(());
        }
        let enlarge = |state: &mut Guard<'_>, writer: &mut Writer| {
            if !self.is_present(state)? {
                return Ok(Some(state.presence.admit_put()));
            }
            let ledger = state.session.ledger.clone();
            let enlarged =
                MutexGuard::unlocked(state, || writer.prepare_state_file(&ledger, needed));
            let is_full = enlarged.as_ref().is_err_and(Error::is_full);
            Ok((!is_full || !self.give_way(state, writer)?).then_some(enlarged))
        };
        let enlarged = loop {
            if let Some(enlarged) = self.with_writer(state, enlarge)? {
                break enlarged;
            }
        };
        let session = state.session(epoch)?;
        let fits = is_take && session.fits_in_state_file(needed_in(session));
        if fits { Ok(()) } else { enlarged }
    }

    /// Waits until `commit` can join the pending group. A group with events cannot move to another
    /// segment, so its state frame must fit behind them: on a full disk the file will not grow.
    fn fit_in_group(
        &self,
        state: &mut Guard<'_>,
        epoch: Epoch,
        commit: &Commit,
        cursor_bytes: u64,
    ) -> Result<()> {
        let has_events = !commit.put.is_empty();
        loop {
            let session = state.session(epoch)?;
            let has_frames = session.group_bytes() > 0;
            let overhead = session.state_bytes(session.pending.cursor_bytes + cursor_bytes)
                + (FRAME_HEADER_BYTES * (commit.put.len() + commit.taken.len())) as u64
                + (CIPHER_OVERHEAD_BYTES * commit.put.len()) as u64;
            if has_events && session.is_rolling && !fail_point!("threads/puts-wait-for-roll") {
                blocking::allowed()?;
                self.progressed.wait(state);
            } else if !(has_events || has_frames)
                || session.has_room_for(
                    log_bytes(commit.reserved)
                        + fail_point!("engine/state-frame-fits", overhead, 0),
                )
            {
                return Ok(());
            } else if has_frames {
                self.with_writer(state, |state, writer| self.write_group(state, writer))?;
            } else {
                session.reserved.bytes += overhead;
                let made = self.make_room(state, epoch, commit.ignores_capacity);
                state.session(epoch)?.reserved.bytes -= overhead;
                made?;
            }
        }
    }

    /// Waits until `commit` may join the pending group. Says how much it adds to the cursors.
    pub(super) fn admit(
        &self,
        state: &mut Guard<'_>,
        epoch: Epoch,
        commit: &Commit,
    ) -> Result<u64> {
        let session = state.session(epoch)?;
        let growth = (session.ledger.cursors).growth(&session.pending.cursors, &commit.cursors);
        // Even a change that adds nothing needs a state file to fall back on, which a new channel lacks.
        let needs_file = !commit.cursors.is_empty() && !session.fits_in_state_file(1);
        let growth = growth.max(needs_file.into());
        commit.check_cursors(&session.ledger.cursors)?;
        let needed = session.ledger.stored_bytes() + session.unsynced_cursor_growth + growth;
        // Enlarging the file has just failed, and a take can do without.
        if !(commit.is_prepared && commit.is_take && session.fits_in_state_file(needed)) {
            self.fit_in_state_file(state, epoch, commit.is_take, growth)?;
        }
        self.fit_in_group(state, epoch, commit, state_growth(commit))?;
        if !commit.is_take {
            state.presence.admit_put()?;
        }
        Ok(growth)
    }

    /// Adds a commit to the pending group.
    pub(super) fn submit(
        self: &Arc<Self>,
        reader: &str,
        epoch: Epoch,
        mut commit: Commit,
    ) -> Result<Ticket> {
        cursors::qualify(reader, &mut commit.cursors);
        let to_compress = commit
            .put
            .iter()
            .filter(|_| self.compression != Compression::None);
        let compressed: Vec<_> = to_compress
            .map(|batch| Prepared::compress(batch, self.compression))
            .collect();
        let mut state = blocking::lock(&self.state)?;
        let has_events = !commit.put.is_empty();
        let cursor_bytes = state_growth(&commit);
        let admitted = match self.admit(&mut state, epoch, &commit) {
            Err(Error::WouldBlock) => return Err(Error::WouldBlock),
            admitted => admitted,
        };
        let session = state.session(epoch)?;
        session.reserved -= commit.reserved;
        let for_reader = |growth| {
            session
                .takers
                .admit(reader, epoch, &commit)
                .map(|()| growth)
        };
        let growth = match admitted.and_then(for_reader) {
            Ok(growth) => growth,
            Err(error) => {
                session.takers.room.release(commit.reserved);
                if let Ok(backlog) = session.takers.backlog(reader, epoch) {
                    backlog.queue.give_back(commit.taken);
                }
                return Err(error);
            }
        };
        let seqs = session.next_seq..session.next_seq + commit.reserved.events;
        let is_empty = !has_events && commit.taken.is_empty() && commit.cursors.is_empty();
        let outcome = if is_empty {
            // It still must not succeed ahead of the commits before it.
            fail_point!(
                "engine/empty-commit-waits",
                session
                    .pending
                    .outcome
                    .clone()
                    .or_else(|| session.writing.clone()),
                None
            )
        } else {
            for (index, batch) in commit.put.into_iter().enumerate() {
                let is_for_all = commit.only_for.is_none();
                session.append_events(batch, compressed.get(index), is_for_all, &self.config);
            }
            // Their room is free at once: a put that uses it comes later in the same log.
            let taken = session.takers.acknowledge(reader, &commit.taken);
            let is_full = session.group_bytes() >= HELD_BYTES.min(self.config.group_bytes() as u64);
            let pending = &mut session.pending;
            pending.put += commit.reserved;
            if let Some(reader) = commit.only_for {
                let (seqs, bytes) = (seqs.clone(), commit.reserved.bytes);
                pending.addressed.push(Addressed {
                    reader,
                    seqs,
                    bytes,
                });
            }
            pending.taken.add(reader, taken);
            if !commit.is_take {
                pending.put_cursors.extend(commit.cursors.keys().cloned());
            }
            pending.cursors.extend(commit.cursors);
            pending.cursor_bytes += cursor_bytes;
            pending.cursor_growth += growth;
            session.unsynced_cursor_growth += growth;
            let is_due = pending.hold.add(commit.urgency, commit.is_take, is_full);
            let outcome = Arc::clone(pending.outcome.get_or_insert_default());
            if is_due
                && commit.urgency != Urgency::Blocking
                && !fail_point!("threads/submit-wakes-writer")
            {
                self.schedule(&mut state);
            }
            Some(outcome)
        };
        drop(state);
        Ok(outcome.map_or_else(Ticket::done, |outcome| {
            Ticket::durable_after(outcome, Arc::clone(self) as Arc<dyn Flush>).numbered(seqs)
        }))
    }

    /// Has the pending group written as soon as the log is free.
    pub(super) fn hurry(&self, state: &mut Guard<'_>) {
        let pending = &mut state.session.pending;
        if pending.outcome.is_some() && pending.hold.end() {
            self.schedule(state);
        }
    }

    /// Gives up room that a put claimed.
    pub(super) fn release(state: &mut Guard<'_>, epoch: Epoch, room: Capacity) {
        if let Ok(session) = state.session(epoch) {
            session.reserved -= room;
            session.takers.room.release(room);
        }
    }

    /// Waits until the log is free and runs `work`, which may unlock the state for I/O.
    /// An error from it ends the session.
    pub(super) fn with_writer<T>(
        &self,
        state: &mut Guard<'_>,
        work: impl FnOnce(&mut Guard<'_>, &mut Writer) -> Result<T, disk::Error>,
    ) -> Result<T> {
        blocking::allowed()?;
        let mut writer = loop {
            if let Some(failure) = &state.failure {
                return Err(failure.clone());
            }
            match state.session.writer.take() {
                Some(writer) => break writer,
                None => self.progressed.wait(state),
            }
        };
        let result = self.unless_panicking(|| work(state, &mut writer)).flatten();
        let result = result.map_err(|error| state.fail(error));
        state.session.is_rolling = false;
        if result.is_ok() {
            let retired = state.session.take_retired();
            if !retired.is_empty() && state.presence.missing.is_none() {
                self.progressed.notify_all();
                MutexGuard::unlocked(state, || writer.retire(retired));
            }
            state.session.put_back(writer);
        }
        self.progressed.notify_all();
        if !fail_point!("threads/hand-on-commits") {
            self.schedule(state);
        }
        result
    }

    /// Writes and syncs the pending group, then makes it visible and confirms it.
    pub(super) fn write_group(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
    ) -> Result<(), disk::Error> {
        if state.session.pending.outcome.is_none() {
            return Ok(());
        }
        // More cursors can join the group while a segment is made for it.
        while let session = &state.session
            && session.group_bytes() == 0
            && !session.has_room_for_state(&session.pending.cursors)
        {
            let bytes = fail_point!(
                "engine/takes-segment-fits",
                session.state_bytes(session.pending.cursor_bytes),
                0
            );
            if self.roll(state, writer, Purpose::Takes(bytes))?.is_err() {
                state.session.open = None;
                break;
            }
            if fail_point!("engine/takes-segment-fits") {
                break;
            }
        }
        let session = &mut state.session;
        let mut effects = std::mem::take(&mut session.pending);
        session.writing.clone_from(&effects.outcome);
        let (mut change, needs_frame) = session.state_after(&mut effects);
        if needs_frame {
            session.append_state(FrameKind::State, &change);
        }
        if fail_point!("threads/confirm-after-sync")
            && let Some(outcome) = &effects.outcome
        {
            outcome.finish(Ok(()));
        }
        let started = Instant::now();
        if session.open.is_some() {
            self.write_frames(state, writer)?;
        } else {
            let mut ledger = session.ledger.clone();
            ledger.apply(change.clone());
            self.save_state(state, writer, ledger)?;
        }
        let result = match state.presence.require() {
            Err(loss) if state.session.drop_puts(&mut effects, &mut change) => {
                Err(Error::CommitUnknown(loss))
            }
            _ => Ok(()),
        };
        state.reopened_at = None;
        state.totals.syncs += 1;
        let ended = Instant::now();
        let took = ended - started;
        state.totals.sync_time += took;
        state.totals.sync_latency.record(took);
        state.totals.put_events += effects.put.events;
        state.taken.absorb(&effects.taken);
        let session = &mut state.session;
        (session.expected).note_sync(&effects.hold, &session.pending.hold, started, ended);
        if effects.put.events > 0 {
            session.expected.note_put(started, ended);
        }
        session.apply(effects, change, &self.config);
        for id in session.ledger.prune() {
            let dir = &self.config.data_dirs[0];
            if let Some(key) = self.config.keys.iter().find(|key| key.id() == id) {
                log::info!("{dir:?} no longer needs the key {key}");
            }
        }
        if let Some(outcome) = state.session.writing.take() {
            let mut waiters = outcome.settle(result);
            if !waiters.is_empty() {
                // The first thing that they do is to take the lock.
                MutexGuard::unlocked(state, || waiters.wake_all());
            }
        }
        Ok(())
    }

    /// Writes and syncs the frames gathered so far.
    pub(super) fn write_frames(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
    ) -> Result<(), disk::Error> {
        if let Some(open) = &mut state.session.open {
            let group = open
                .appender
                .finish_group(std::mem::take(&mut writer.spare_buffer));
            let file = Arc::clone(&open.file);
            self.progressed.notify_all();
            let missing = MutexGuard::unlocked(state, || {
                writer.commit(group)?;
                first_missing(&*self.config.disk, [&*file])
            })?;
            state.presence.note(missing);
            state.session.synced = writer.end();
        }
        Ok(())
    }

    /// Commits `ledger` in the state file.
    pub(super) fn save_state(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
        ledger: Ledger,
    ) -> Result<(), disk::Error> {
        if self.is_present(state)? {
            let ledger = state.session.closing_ledger(ledger);
            let history_start = ledger.history_start();
            MutexGuard::unlocked(state, || writer.save_state(ledger))?;
            (state.session.ledger.positions).raise_history_start(history_start);
            self.is_present(state)?;
        }
        state.presence.require()
    }

    /// Moves on to a new segment. No frames may be waiting for the old one. The inner error is a
    /// refusal, after which the old one is still good.
    pub(super) fn roll(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
        purpose: Purpose,
    ) -> Result<Result<()>, disk::Error> {
        state.session.is_rolling = true;
        if !self.is_present(state)? {
            state.session.is_rolling = false;
            return Ok(state.presence.admit_put());
        }
        let ledger = state.session.ledger.clone();
        let ledger = state.session.closing_ledger(ledger);
        let rolled = MutexGuard::unlocked(state, || writer.roll(&ledger, purpose));
        state.session.is_rolling = false;
        match rolled {
            Ok(rolled) => {
                state.session.begin_segment(rolled);
                (state.session.ledger.positions).raise_history_start(ledger.history_start());
            }
            Err(RollError::Refused(refusal)) => return Ok(Err(refusal)),
            Err(RollError::Failed(error)) => return Err(error),
        }
        // The segment may have gone into a directory that was put there just before.
        self.is_present(state)?;
        Ok(Ok(()))
    }

    /// Makes every commit submitted so far durable.
    pub(super) fn flush(&self, state: &mut Guard<'_>) -> Result<()> {
        if state.is_closing {
            return Err(Error::Closed);
        }
        self.with_writer(state, |state, writer| self.write_group(state, writer))
    }
}

impl Flush for Engine {
    fn hurry_for(&self, outcome: &Outcome) {
        if !self.config.background_thread {
            // Nobody else would write it.
            return self.flush_for(outcome);
        }
        let mut state = self.state.lock();
        let pending = &state.session.pending;
        if pending.ends_in(outcome)
            && !pending.hold.is_blocking()
            && !pending.hold.has_more_to_come()
        {
            self.hurry(&mut state);
        }
    }

    fn flush_for(&self, outcome: &Outcome) {
        let mut state = self.state.lock();
        let (session, has_thread) = (&mut state.session, self.config.background_thread);
        let is_next = session.pending.ends_in(outcome);
        let hold = &mut session.pending.hold;
        if has_thread && session.writer.is_none() {
            // While the log is busy, the background thread is the quickest to follow on.
            if is_next && !hold.is_blocking() {
                hold.end();
            }
        } else if has_thread && is_next && hold.for_threads(&session.expected).is_some() {
            // The last of those threads writes the group, or else the background thread does.
            if !std::mem::replace(&mut hold.is_timed, true) {
                self.schedule(&mut state);
            }
        } else if !outcome.is_finished() {
            // A failure reaches the caller through the outcome.
            let _ = self.with_writer(&mut state, |state, writer| self.write_group(state, writer));
        }
    }
}
