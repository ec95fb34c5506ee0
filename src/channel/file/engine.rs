//! The state that a file channel's threads share, and how it is opened, fails and closes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::damage::DamageLog;
use super::layout::{Layout, Segment};
use super::ledger::{Checkpoint, Ledger};
use super::recovery::{self, CHECKPOINT_FILE};
use super::session::Session;
use super::writer::{Purpose, RollError, STAGED_FILE, Writer};
use super::{Damage, FileChannelConfig};
use crate::channel::queue::Queue;
use crate::channel::store::Epoch;
use crate::channel::sync::{Condvar, Mutex, MutexGuard};
use crate::channel::{Error, Result, Seq, SeqSet, Stats, record};
use crate::disk::{self, Access, Context, Disk, Lock, Open};
use crate::wal::{self, Compression, LogId, Reading};

/// The pause between reopenings that do not lead to a successful commit.
const REOPEN_PAUSE: Duration = Duration::from_millis(250);

pub(super) type Guard<'a> = MutexGuard<'a, State>;

pub(super) struct Engine {
    pub config: Arc<FileChannelConfig>,
    pub state: Mutex<State>,
    /// The writer or the reader was put back, or a new group was begun.
    pub progressed: Condvar,
    /// The background thread has something to do.
    pub work: Condvar,
    pub damage: DamageLog,
    pub compression: Compression,
}

pub(super) struct State {
    pub session: Session,
    pub epoch: Epoch,
    /// Why the session is over, if it is.
    pub failure: Option<Error>,
    /// When the channel was last reopened, unless a commit has succeeded since.
    pub reopened_at: Option<Instant>,
    pub is_closing: bool,
    pub last_checkpoint: Instant,
    pub totals: Stats,
    pub locks: Vec<Lock>,
}

impl State {
    /// The session that `epoch` began in, if it is still going.
    pub fn session(&mut self, epoch: Epoch) -> Result<&mut Session> {
        if self.is_closing {
            return Err(Error::Closed);
        }
        if self.epoch != epoch {
            return Err(Error::RolledBack);
        }
        Ok(&mut self.session)
    }

    /// Ends the session. What the files now hold is unknown, and is never built on.
    pub fn fail(&mut self, error: disk::Error) -> Error {
        log::error!("{error}; the channel will be reopened");
        let error = Error::CommitUnknown(error);
        self.failure = Some(error.clone());
        self.epoch.0 += 1;
        self.totals.failures += 1;
        let session = &mut self.session;
        session.open = None;
        session.queue = Queue::default();
        let pending = std::mem::take(&mut session.pending).outcome;
        for outcome in session.writing.take().into_iter().chain(pending) {
            outcome.finish(Err(error.clone()));
        }
        error
    }
}

impl Engine {
    pub fn open(mut config: FileChannelConfig) -> Result<Self> {
        config.limits = config.limits.effective();
        config.gather_keys();
        config.data_dirs = absolute_and_distinct(&*config.disk, &config.data_dirs)?;
        let locks = lock_directories(&config)?;
        let config = Arc::new(config);
        let damage = DamageLog::open(&config);
        let mut totals = Stats::default();
        let state = State {
            session: start_session_logged(&config, &damage, &mut totals)?,
            epoch: Epoch::default(),
            failure: None,
            reopened_at: None,
            is_closing: false,
            last_checkpoint: Instant::now(),
            totals,
            locks,
        };
        log_keys(&config, &state.session.ledger);
        Ok(Self {
            config,
            compression: state.session.ledger.packing().compression,
            state: Mutex::new(state),
            progressed: Condvar::new(),
            work: Condvar::new(),
            damage,
        })
    }

    /// Turns a panic into an I/O error, which the caller ends the session with. The channel is then
    /// rebuilt from its files, and nobody waits for a writer or reader that will not be put back.
    pub fn unless_panicking<T>(&self, work: impl FnOnce() -> T) -> Result<T, disk::Error> {
        disk::unless_panicking(work).doing("use", &self.config.data_dirs[0])
    }

    /// The epoch of a working session, which is started if the last one failed.
    pub fn epoch(&self) -> Result<Epoch> {
        let mut state = self.state.lock();
        if state.is_closing {
            return Err(Error::Closed);
        }
        if let Some(failure) = &state.failure {
            let is_too_soon = state
                .reopened_at
                .is_some_and(|at| at.elapsed() < REOPEN_PAUSE);
            if is_too_soon && self.config.background_thread {
                return Err(failure.clone());
            }
            let started = start_session_logged(&self.config, &self.damage, &mut state.totals);
            state.reopened_at = Some(Instant::now());
            state.failure = started.as_ref().err().cloned();
            state.session = started?;
        }
        Ok(state.epoch)
    }
}

/// Says which keys must be kept.
fn log_keys(config: &FileChannelConfig, ledger: &Ledger) {
    let (dir, needed) = (&config.data_dirs[0], ledger.events_by_key());
    for key in &config.keys {
        match needed.get(&key.id()) {
            _ if ledger.packing().key == Some(key.id()) => {
                log::info!("{dir:?} encrypts with the key {key}")
            }
            Some(events) => log::info!("{dir:?} needs the old key {key} for {events} more events"),
            None => log::info!("{dir:?} does not need the key {key}"),
        }
    }
}

pub(super) fn absolute_and_distinct(disk: &dyn Disk, dirs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut distinct = Vec::<PathBuf>::new();
    let id = |dir: &Path| disk.metadata(dir).ok().map(|found| found.id);
    for dir in dirs {
        let dir = std::path::absolute(dir).doing("resolve", dir)?;
        let is_alias = |known: &PathBuf| {
            *known == dir || id(known).is_some_and(|known| Some(known) == id(&dir))
        };
        if !distinct.iter().any(is_alias) {
            distinct.push(dir);
        }
    }
    if distinct.is_empty() {
        return Err(Error::NotFound(PathBuf::new()));
    }
    Ok(distinct)
}

fn read_checkpoint(config: &FileChannelConfig) -> Result<Option<Checkpoint>> {
    let Some(dir) = &config.checkpoint_dir else {
        return Ok(None);
    };
    record::read_file(&*config.disk, &dir.join(CHECKPOINT_FILE))
}

/// What the directories hold, if that is one whole channel or may become one.
fn survey(config: &FileChannelConfig) -> Result<(Layout, Option<Checkpoint>)> {
    let layout = Layout::discover(&*config.disk, &config.data_dirs)?;
    let checkpoint = read_checkpoint(config)?;
    let dir = config.data_dirs[0].clone();
    match &config.checkpoint_dir {
        _ if !config.create
            && let Some(empty) = layout.unclaimed() =>
        {
            Err(Error::NotFound(empty.into()))
        }
        _ if layout.exists() => Ok((layout, checkpoint)),
        Some(checkpoint_dir) if checkpoint.is_some() => Err(Error::WrongDirectories {
            dir,
            problem: format!(
                "holds no channel, but its checkpoint shows that there was one: is its disk \
                 mounted? To start an empty channel, delete {:?}",
                checkpoint_dir.join(CHECKPOINT_FILE)
            ),
        }),
        _ => Ok((layout, None)),
    }
}

pub(super) fn lock_directories(config: &FileChannelConfig) -> Result<Vec<Lock>> {
    // Looking first leaves a newer format, or an empty mount point, untouched.
    survey(config)?;
    let disk = &*config.disk;
    let (mut locks, mut locked) = (Vec::new(), Vec::new());
    let mut lock = |dir: &Path| -> Result<()> {
        disk.create_dirs(dir, Access::Private)
            .doing("create", dir)?;
        let id = disk.metadata(dir).doing("examine", dir)?.id;
        if !locked.contains(&id) {
            locked.push(id);
            match disk.lock(dir) {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    return Err(Error::Locked(dir.to_owned()));
                }
                result => locks.push(result.doing("lock", dir)?),
            }
        }
        Ok(())
    };
    config.data_dirs.iter().try_for_each(|dir| lock(dir))?;
    match config.checkpoint_dir.as_deref().map(lock) {
        // Checkpoints only save time, so a full disk must not keep the channel from draining.
        Some(Err(Error::Io(error))) if error.is_full() => log::warn!("{error}"),
        Some(result) => result?,
        None => {}
    }
    Ok(locks)
}

fn start_session_logged(
    config: &Arc<FileChannelConfig>,
    log: &DamageLog,
    totals: &mut Stats,
) -> Result<Session> {
    let report = |segment: Option<&Segment>, damage| log.report(config, segment, damage);
    start_session(config, totals, (&SeqSet::default(), 0), report)
}

/// Recovers, makes what was recovered durable, and only then exposes it.
pub(super) fn start_session(
    config: &Arc<FileChannelConfig>,
    totals: &mut Stats,
    (written_off, written_off_bytes): (&SeqSet, u64),
    report: impl Fn(Option<&Segment>, Damage),
) -> Result<Session> {
    let (disk, dirs) = (&*config.disk, &config.data_dirs);
    let (mut layout, checkpoint) = survey(config)?;
    for dir in dirs {
        // A process that was killed may have left names that a power cut would still undo.
        disk.sync_dir(dir).doing("sync", dir)?;
        if !layout.has_segments_in(dir) {
            disk.sync_ancestors(dir).doing("sync the parents of", dir)?;
        }
    }
    let mut recovered = recovery::recover(disk, dirs, &layout, checkpoint)?;
    // Nothing has been changed yet, and without its keys nothing is.
    let ledger = &mut recovered.ledger;
    ledger.check_readable(&config.keys, &dirs[0])?;
    let packing = ledger.packing().changed_by(config);
    let key = packing.find_key(&config.keys, &dirs[0])?;
    if key.is_none() && ledger.packing().key.is_some() {
        log::warn!(
            "{:?} was encrypted, and stores events unencrypted from now on",
            dirs[0]
        );
    }
    ledger.packings.begin(ledger.next_seq, packing);
    ledger.packings.prune(&ledger.acknowledged);
    for staged in dirs.iter().map(|dir| dir.join(STAGED_FILE)) {
        disk.remove_if_present(&staged).doing("remove", &staged)?;
    }
    let channel = layout
        .channel
        .or(recovered.channel)
        .unwrap_or_else(|| LogId(disk.random()));
    layout.stamp(disk, channel)?;

    for (segment, unproven) in recovered.unproven {
        let mut file = disk
            .open(&segment.path, Open::Write)
            .doing("open", &segment.path)?;
        wal::rewrite(
            &mut segment.scan(disk, Reading::Copied)?,
            &mut *file,
            unproven,
        )?;
    }
    let mut lost_events = 0;
    for (segment, damage) in recovered.damage {
        if !damage.is_torn_tail {
            recovered.ledger.acknowledged.insert(damage.seqs.clone());
            lost_events += damage.lost_events;
        }
        report(segment.as_ref(), damage);
    }
    let known = written_off.within(Seq(0)..recovered.ledger.next_seq);
    recovered.ledger.acknowledged.extend(known);
    recovered.ledger.queued_bytes = recovered
        .ledger
        .queued_bytes
        .saturating_sub(written_off_bytes);
    if recovered.ledger.queued_events() == 0 {
        recovered.ledger.queued_bytes = 0;
    }

    let from = Checkpoint {
        channel,
        segment: recovered.last,
        end: recovered.end,
        serial: recovered.serial,
        ledger: recovered.ledger,
    };
    let mut writer = Writer::new(Arc::clone(config), &from, key);
    let previous = layout
        .segments
        .last()
        .filter(|last| last.id == from.segment)
        .cloned();
    // Either way, where the last run ended is on record before anyone acts on it.
    let rolled = match writer.roll(&from.ledger, Purpose::Takes(0)) {
        Ok(rolled) => Some(rolled),
        Err(RollError::Failed(error)) => return Err(error.into()),
        Err(RollError::Refused(_)) => {
            writer.save_state(from.ledger.clone())?;
            None
        }
    };
    if let Some(previous) = previous {
        writer.trim(&previous.path, from.end);
    }
    let mut session = Session::new(from.ledger, layout.segments, writer);
    if let Some(rolled) = rolled {
        session.begin_segment(rolled);
    }
    let retired = session.take_retired();
    if let Some(writer) = &mut session.writer {
        writer.retire(retired);
        writer.spares.clear();
    }
    totals.damaged_events += lost_events;
    Ok(session)
}
