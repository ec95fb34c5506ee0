//! What a file channel does between commits: seals, checkpoints, giving back space, and closing.

use std::sync::Weak;
use std::time::{Duration, Instant};

use super::engine::{Engine, Guard, State};
use super::ledger::StateChange;
use super::pool::{Priority, Timer};
use super::reader::Reader;
use super::recovery::CHECKPOINT_FILE;
use super::retention::EXPIRE_INTERVAL;
use super::writer::{Purpose, Writer};
use crate::channel::sync::MutexGuard;
use crate::channel::{Error, Result, record};
use crate::disk::{self, Access, Context};
use crate::wal::FrameKind;

/// How long the log is quiet before its last commit gets a witness.
const SEAL_AFTER: Duration = Duration::from_millis(200);
/// How long it is quiet before spare segments and buffers are given back.
const TIDY_AFTER: Duration = Duration::from_secs(2);

type Chore = fn(&Engine, &mut Guard<'_>, &mut Writer) -> Result<(), disk::Error>;

/// What the pool is doing for a channel.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Upkeep {
    Idle,
    Scheduled(Timer),
    Running,
}

impl Engine {
    /// Has the pool do the next chore when it is due. Call it whenever that may be sooner than it was.
    pub(super) fn schedule(&self, state: &mut State) {
        // Whoever is running or has the writer calls this again afterwards.
        let is_free = state.upkeep != Upkeep::Running && state.session.writer.is_some();
        let Some(pool) = self.pool.filter(|_| is_free && !state.is_closing) else {
            return;
        };
        let Some((due, _)) = self.next_chore(state, Instant::now()) else {
            return;
        };
        let priority = match state.session.pending.outcome {
            Some(_) => Priority::Commit,
            None => Priority::Upkeep,
        };
        let replaces = match state.upkeep {
            Upkeep::Scheduled(old) if old.due <= due && old.priority <= priority => return,
            Upkeep::Scheduled(old) => Some(old),
            _ => None,
        };
        let engine = Weak::clone(&self.this);
        let job = move |timer| drop(engine.upgrade().inspect(|engine| engine.run(timer)));
        state.upkeep = Upkeep::Scheduled(pool.schedule((priority, due), replaces, job));
    }

    /// Does the chores that are due.
    fn run(&self, timer: Timer) {
        let mut state = self.state.lock();
        if state.upkeep != Upkeep::Scheduled(timer) {
            return;
        }
        state.upkeep = Upkeep::Running;
        if let Err(error) = self.unless_panicking(|| self.do_chores(&mut state)) {
            state.fail(error);
            self.progressed.notify_all();
        }
        state.upkeep = Upkeep::Idle;
        self.schedule(&mut state);
    }

    fn do_chores(&self, state: &mut Guard<'_>) {
        while !state.is_closing
            && state.session.writer.is_some()
            && let now = Instant::now()
            && let Some((_, chore)) = self.next_chore(state, now).filter(|(due, _)| *due <= now)
        {
            // A failure is logged, and reaches users through their tickets and their next call.
            let _ = self.do_chore(state, chore);
        }
    }

    fn next_chore(&self, state: &State, now: Instant) -> Option<(Instant, Chore)> {
        let session = &state.session;
        let is_pending = session.pending.outcome.is_some();
        // Shuttle has no timers, and may end a hold at any moment.
        let held_until = (session.pending.hold.until(&session.expected)).filter(|_| !cfg!(shuttle));
        let wants_checkpoint = self.config.checkpoint_dir.is_some() && session.needs_checkpoint;
        let (quiet_since, interval) = (session.last_commit, self.config.checkpoint_interval);
        let chores: [(bool, Instant, Duration, Chore); 5] = [
            (
                is_pending,
                held_until.unwrap_or(now),
                Duration::ZERO,
                Self::write_group,
            ),
            (
                !is_pending && session.needs_seal,
                quiet_since,
                SEAL_AFTER,
                Self::seal,
            ),
            (
                !is_pending && session.needs_tidying,
                quiet_since,
                TIDY_AFTER,
                Self::tidy,
            ),
            (
                session.has_history_to_watch(),
                session.history.checked_at,
                EXPIRE_INTERVAL,
                Self::expire,
            ),
            (
                wants_checkpoint,
                state.last_checkpoint,
                interval,
                Self::checkpoint,
            ),
        ];
        let needed = chores
            .into_iter()
            .filter(|(is_needed, ..)| *is_needed && state.failure.is_none());
        needed
            .filter_map(|(_, since, delay, chore)| Some((since.checked_add(delay)?, chore)))
            .min_by_key(|(due, _)| *due)
    }

    fn do_chore(&self, state: &mut Guard<'_>, chore: Chore) -> Result<()> {
        self.with_writer(state, |state, writer| chore(self, state, writer))
    }

    /// Does every chore now.
    pub(super) fn maintain(&self, state: &mut Guard<'_>) -> Result<()> {
        self.flush(state)?;
        let chores: [Chore; 4] = [Self::expire, Self::seal, Self::tidy, Self::checkpoint];
        chores
            .into_iter()
            .try_for_each(|chore| self.do_chore(state, chore))?;
        self.compact_all(state);
        Ok(())
    }

    /// Gives the last commit a witness, so that later damage to it is not taken for a torn tail.
    fn seal(&self, state: &mut Guard<'_>, writer: &mut Writer) -> Result<(), disk::Error> {
        let session = &mut state.session;
        if (!session.needs_seal || fail_point!("engine/seal-quiet-log"))
            || session.pending.outcome.is_some()
        {
            return Ok(());
        }
        session.needs_seal = false;
        if !session.has_room_for_state(&session.last_cursors) {
            return self.leave_segment(state, writer);
        }
        let cursors = std::mem::take(&mut session.last_cursors);
        let change = StateChange::new(session.ledger.positions.clone(), cursors);
        session.distance_seal(&change.cursors);
        session.append_state(FrameKind::Seal, &change);
        self.write_frames(state, writer)
    }

    /// Moves on to a small segment or, if there is no room even for that, to the state file.
    pub(super) fn leave_segment(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
    ) -> Result<(), disk::Error> {
        if self.roll(state, writer, Purpose::Takes(0))?.is_err() && state.presence.missing.is_none()
        {
            state.session.open = None;
            let ledger = state.session.ledger.clone();
            self.save_state(state, writer, ledger)?;
        }
        Ok(())
    }

    fn tidy(&self, state: &mut Guard<'_>, writer: &mut Writer) -> Result<(), disk::Error> {
        let session = &mut state.session;
        session.needs_tidying = false;
        writer.give_back_memory();
        for backlog in session.takers.backlogs.values_mut() {
            if let Some(reader) = &mut backlog.extra.reader
                && backlog.unloaded.is_empty()
            {
                *reader = Reader::default();
            }
        }
        if let Some(open) = &mut session.open {
            open.appender.shrink_to(0);
        }
        // With history, that would leave a small file for each burst.
        if session.is_open_segment_wasteful(&self.config) && !session.ledger.retention.is_on() {
            self.leave_segment(state, writer)?;
        }
        if !self.is_present(state)? {
            return Ok(());
        }
        let retired = state.session.take_retired();
        MutexGuard::unlocked(state, || {
            writer.retire_for_good(retired);
        });
        Ok(())
    }

    fn checkpoint(&self, state: &mut Guard<'_>, writer: &mut Writer) -> Result<(), disk::Error> {
        state.last_checkpoint = Instant::now();
        if !self.is_present(state)? {
            return Ok(());
        }
        let session = &mut state.session;
        let is_needed = std::mem::take(&mut session.needs_checkpoint)
            && (session.open.is_some() || !writer.has_had_segment());
        let Some(dir) = self.config.checkpoint_dir.as_ref().filter(|_| is_needed) else {
            return Ok(());
        };
        let (disk, path) = (&*self.config.disk, dir.join(CHECKPOINT_FILE));
        let bytes = record::seal(&writer.checkpoint(session.ledger.clone()));
        let written = MutexGuard::unlocked(state, || {
            // A checkpoint without its channel would keep the channel from opening.
            writer.secure_directory()?;
            let created = disk.create_dirs(dir, Access::Private);
            Ok(created.and_then(|()| disk.replace(&path, &bytes, Access::Private)))
        })?;
        if let Err(error) = written.doing("write", &path) {
            state.totals.checkpoint_failures += 1;
            log::warn!("{error}; nothing is lost, since checkpoints only shorten recovery");
        }
        Ok(())
    }

    /// Only one thread at a time may call it.
    pub(super) fn close(&self) -> Result<()> {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.is_closing, true) {
            return Ok(());
        }
        self.progressed.notify_all();
        self.end_reading_ahead(&mut state);
        self.end_compacting(&mut state);
        let chores: [Chore; 3] = fail_point!(
            "threads/close-writes-last-group",
            [Self::write_group, Self::seal, Self::checkpoint],
            [Self::seal, Self::seal, Self::checkpoint]
        );
        let closed = self.with_writer(&mut state, |state, writer| {
            chores
                .into_iter()
                .try_for_each(|chore| chore(self, state, writer))?;
            if state.presence.missing.is_some() || writer.is_blank() {
                return Ok(());
            }
            writer.retire_for_good(state.session.take_retired());
            // A witness outside the segment tells a later loss of its end from a torn write.
            if let Err(error) = writer.save_state(state.session.ledger.clone()) {
                log::warn!("{error}");
            }
            Ok(())
        });
        state.failure = Some(Error::Closed);
        let session = &mut state.session;
        (session.writer, session.open) = (None, None);
        session.takers.shut();
        state.locks = None;
        if let Some(pool) = self.pool {
            if let Upkeep::Scheduled(timer) = state.upkeep {
                pool.cancel(timer);
            }
            pool.leave();
        }
        self.progressed.notify_all();
        closed
    }
}
