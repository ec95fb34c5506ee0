//! Opening a channel: locking its directories, and starting a session from what they hold.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compaction::COPY_FILE;
use super::damage::DamageLog;
use super::encoding::FrameEncoding;
use super::layout::{Layout, Segment};
use super::ledger::{Checkpoint, Ledger};
use super::recovery::{self, CHECKPOINT_FILE};
use super::retention;
use super::session::Session;
use super::writer::{Purpose, RollError, STAGED_FILE, Writer, sync_ancestors};
use super::{Damage, FileChannelConfig};
use crate::channel::{Error, Result, Seq, SeqSet, Stats, record};
use crate::disk::{Access, Context, Disk, Lock, Open};
use crate::wal::{self, LogId, ReadMode};
use crate::wording::counted;

/// Says which keys must be kept.
pub(super) fn log_keys(config: &FileChannelConfig, ledger: &Ledger) {
    let (dir, needed) = (&config.data_dirs[0], ledger.events_by_key());
    for key in &config.keys {
        match needed.get(&key.id()) {
            _ if ledger.encoding().key == Some(key.id()) => {
                log::info!("{dir:?} encrypts with the key {key}")
            }
            Some(events) => log::info!(
                "{dir:?} needs the old key {key} for {}",
                counted(events, "more event", "more events")
            ),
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

pub(super) fn start_session_logged(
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
        fail_point!("engine/sync-data-dirs", disk.sync_dir(dir), Ok(())).doing("sync", dir)?;
        // Each stamp counts the other directories, so none may vanish.
        if dirs.len() > 1 && !layout.has_segments_in(dir) {
            sync_ancestors(disk, dir)?;
        }
    }
    let mut recovered = recovery::recover(disk, dirs, &layout, checkpoint)?;
    // Nothing has been changed yet, and without its keys nothing is.
    let ledger = &mut recovered.ledger;
    ledger.check_readable(&config.keys, &dirs[0])?;
    let encoding = ledger.encoding().changed_by(config);
    let key = encoding.find_key(&config.keys, &dirs[0])?;
    if key.is_none() && ledger.encoding().key.is_some() {
        log::warn!(
            "{:?} was encrypted, and stores events unencrypted from now on",
            dirs[0]
        );
    }
    let is_plain = encoding == FrameEncoding::default();
    ledger.encodings.begin(ledger.next_seq, encoding);
    ledger.retention = ledger.retention.changed_by(config);
    let compression = config.history_compression;
    FrameEncoding {
        key: None,
        compression,
    }
    .find_key(&[], &dirs[0])?;
    for staged in dirs
        .iter()
        .flat_map(|dir| [STAGED_FILE, COPY_FILE].map(|it| dir.join(it)))
    {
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
            &mut segment.scan(disk, ReadMode::Copied)?,
            &mut *file,
            unproven,
        )?;
    }
    let (mut lost_events, mut lost) = (0, SeqSet::default());
    for (segment, damage) in recovered.damage {
        if !damage.is_torn_tail {
            lost.insert(damage.seqs.clone());
            lost_events += damage.lost_events;
        }
        report(segment.as_ref(), damage);
    }
    let ledger = &mut recovered.ledger;
    let (end, keeps_history) = (ledger.next_seq, ledger.retention.is_on());
    lost.extend(written_off.within(Seq(0)..end));
    ledger.change_positions(|positions| {
        positions.write_off_for_all(&lost, (written_off, written_off_bytes), end);
        if !keeps_history {
            retention::release_all(&layout.segments, positions, Some(end));
        }
    });
    ledger.prune();

    let from = Checkpoint {
        channel,
        segment: recovered.last,
        end: recovered.end,
        serial: recovered.serial,
        ledger: recovered.ledger,
    };
    // The size of segments follows the limit in force, which may be one from an earlier opening.
    let in_force = FileChannelConfig {
        retention_bytes: Some(from.ledger.retention.bytes),
        ..FileChannelConfig::clone(config)
    };
    let mut writer = Writer::new(Arc::new(in_force), &from, key);
    writer.must_sync_ancestors = dirs.len() == 1 && layout.segments.is_empty();
    let previous = layout
        .segments
        .last()
        .filter(|last| last.id == from.segment)
        .cloned();
    // The first segment waits for the first commit, so that an unused channel stays small.
    let rolled = (writer.has_had_segment()).then(|| writer.roll(&from.ledger, Purpose::Takes(0)));
    // Either way, where the last run ended is on record before anyone acts on it.
    let rolled = match rolled {
        Some(Ok(rolled)) => Some(rolled),
        Some(Err(RollError::Failed(error))) => return Err(error.into()),
        None if writer.is_blank() => {
            if !is_plain {
                writer.save_first_state(from.ledger.clone())?;
            }
            None
        }
        None | Some(Err(RollError::Refused(_))) => {
            if !fail_point!("engine/record-end-when-full") {
                writer.save_state(from.ledger.clone())?;
            }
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
        writer.retire_for_good(retired);
    }
    totals.damaged_events += lost_events;
    Ok(session)
}
