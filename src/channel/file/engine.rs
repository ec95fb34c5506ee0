//! The state that a file channel's threads share, and how a session fails and the next begins.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::FileChannelConfig;
use super::compaction::Compacting;
use super::damage::DamageLog;
use super::open::{absolute_and_distinct, lock_directories, log_keys, start_session_logged};
use super::pool::Pool;
use super::presence::Presence;
use super::session::Session;
use super::upkeep::Upkeep;
use crate::channel::store::Epoch;
use crate::channel::sync::{Condvar, Mutex, MutexGuard};
use crate::channel::takers::TakenTotals;
use crate::channel::{Error, Result, Stats, blocking};
use crate::disk::{self, Context, Lock};
use crate::wal::Compression;

/// The pause between reopenings that do not lead to a successful commit.
const REOPEN_PAUSE: Duration = Duration::from_millis(250);

pub(super) type Guard<'a> = MutexGuard<'a, State>;

pub(super) struct Engine {
    pub config: Arc<FileChannelConfig>,
    pub state: Mutex<State>,
    /// The writer or the reader was put back, or a new group was begun.
    pub progressed: Condvar,
    /// `None` without background threads.
    pub pool: Option<&'static Pool>,
    /// For the pool's timers, which must not keep a closed channel in memory.
    pub this: Weak<Self>,
    pub damage: DamageLog,
    pub compression: Compression,
}

pub(super) struct State {
    pub session: Session,
    pub epoch: Epoch,
    /// Why the session is over, if it is.
    pub failure: Option<Error>,
    /// Why the last attempt to start a segment for puts was refused.
    pub put_refusal: Option<Error>,
    /// When the channel was last reopened, unless a commit has succeeded since.
    pub reopened_at: Option<Instant>,
    pub is_closing: bool,
    pub upkeep: Upkeep,
    /// How many threads are reading ahead.
    pub reading_ahead: usize,
    pub compacting: Compacting,
    pub last_checkpoint: Instant,
    pub totals: Stats,
    pub taken: TakenTotals,
    /// `None` once it is closed.
    pub locks: Option<Vec<Lock>>,
    pub presence: Presence,
}

impl State {
    /// The session that `epoch` began in, if it is still going.
    pub fn session(&mut self, epoch: Epoch) -> Result<&mut Session> {
        if self.is_closing {
            return Err(Error::Closed);
        }
        if self.epoch.0 != epoch.0 {
            return Err(Error::RolledBack);
        }
        Ok(&mut self.session)
    }

    /// Ends the session. What the files now hold is unknown, and is never built on.
    pub fn fail(&mut self, error: disk::Error) -> Error {
        log::error!("{error}; the channel will be reopened");
        let error = Error::CommitUnknown(error);
        self.failure = Some(error.clone());
        if !fail_point!("engine/failure-ends-transactions") {
            self.epoch.0 += 1;
        }
        self.totals.failures += 1;
        let session = &mut self.session;
        session.open = None;
        session.takers.shut();
        let pending = std::mem::take(&mut session.pending).outcome;
        let pending = fail_point!("threads/fail-pending-group", pending, None);
        for outcome in session.writing.take().into_iter().chain(pending) {
            outcome.finish(Err(error.clone()));
        }
        error
    }
}

impl Engine {
    pub fn open(mut config: FileChannelConfig) -> Result<Arc<Self>> {
        config.limits.check()?;
        config.limits = config.limits.effective();
        config.gather_keys();
        config.data_dirs = absolute_and_distinct(&*config.disk, &config.data_dirs)?;
        let locks = lock_directories(&config)?;
        let presence = Presence::new(&config, 0)?;
        let config = Arc::new(config);
        let damage = DamageLog::open(&config);
        let mut totals = Stats::default();
        let state = State {
            session: start_session_logged(&config, &damage, &mut totals)?,
            epoch: Epoch::default(),
            failure: None,
            put_refusal: None,
            reopened_at: None,
            is_closing: false,
            upkeep: Upkeep::Idle,
            reading_ahead: 0,
            compacting: Compacting::No,
            last_checkpoint: Instant::now(),
            totals,
            taken: TakenTotals::default(),
            locks: Some(locks),
            presence,
        };
        log_keys(&config, &state.session.ledger);
        let pool = config.background_thread.then(Pool::shared);
        let joined = pool.map_or(Ok(()), Pool::join);
        joined.doing("start a thread for", &config.data_dirs[0])?;
        let engine = Arc::new_cyclic(|this| Self {
            config,
            compression: state.session.ledger.encoding().compression,
            state: Mutex::new(state),
            progressed: Condvar::new(),
            pool,
            this: Weak::clone(this),
            damage,
        });
        engine.schedule(&mut engine.state.lock());
        Ok(engine)
    }

    /// Runs `job` on another thread at once, and says whether there was one.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) -> bool {
        self.pool.is_some_and(|pool| pool.spawn(job))
    }

    /// Turns a panic into an I/O error, which the caller ends the session with. The channel is then
    /// rebuilt from its files, and nobody waits for a writer or reader that will not be put back.
    pub fn unless_panicking<T>(&self, work: impl FnOnce() -> T) -> Result<T, disk::Error> {
        disk::unless_panicking(work).doing("use", &self.config.data_dirs[0])
    }

    /// A reader's epoch in a working session, which is started if the last one failed.
    pub fn epoch(&self, reader: &str) -> Result<Epoch> {
        let mut state = blocking::lock(&self.state)?;
        if state.failure.is_some() && !state.is_closing {
            blocking::allowed()?;
            self.is_present(&mut state)?;
        }
        self.reopen_if_put_back(&mut state)?;
        if state.is_closing {
            return Err(Error::Closed);
        }
        if let Some(failure) = &state.failure {
            state.presence.admit_put()?;
            let is_too_soon = state
                .reopened_at
                .is_some_and(|at| at.elapsed() < REOPEN_PAUSE);
            if is_too_soon && self.config.background_thread {
                return Err(failure.clone());
            }
            self.reopen(&mut state)?;
        }
        Ok(Epoch(state.epoch.0, state.session.takers.serial(reader)))
    }

    /// Starts a session in place of one that has failed.
    pub fn reopen(&self, state: &mut State) -> Result<()> {
        let started = start_session_logged(&self.config, &self.damage, &mut state.totals);
        state.reopened_at = Some(Instant::now());
        state.failure = started.as_ref().err().cloned();
        state.session = started?;
        self.schedule(state);
        Ok(())
    }
}
