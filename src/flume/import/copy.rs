//! One import: checking the backlog and the room for it, then copying it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::ensure;
use tracing::{error, info, warn};

use super::Takeover;
use super::marks::{Marks, Summary};
use super::progress::Progress;
use crate::channel::{Channel, FileChannelConfig};
use crate::disk::Context;
use crate::event::EventBatch;
use crate::flume::file_channel::{Backlog, Entry, LogFile, Pointer};
use crate::flume::key_store;
use crate::wording::counted;

const BATCH_BYTES: u64 = 1 << 20;
/// More than an event costs in a segment beyond its size.
const EVENT_OVERHEAD_BYTES: u64 = 8;
const MAX_LOGGED_DAMAGE: usize = 100;

/// The events that the marks do not cover, cut into batches.
#[derive(Default)]
struct Plan {
    /// Of the whole backlog, so that it does not change as the import goes on.
    fingerprint: crc32fast::Hasher,
    last_log: Option<u32>,
    batches: Vec<Batch>,
}

#[derive(Default)]
struct Batch {
    /// The index of its last event, plus one.
    end: u64,
    events: u64,
    bytes: u64,
    /// One for each log that it has events in: at first the lowest of them, and after
    /// [`Plan::find_marks`] the lowest of any later batch.
    marks: Vec<Pointer>,
    /// Its events that had no commit at an earlier import.
    excepted: Vec<Pointer>,
}

impl Plan {
    fn add(&mut self, entry: Entry, marks: &Marks, batch_bytes: u64) {
        let pointer = entry.pointer;
        if self.last_log.replace(pointer.log) != Some(pointer.log) {
            self.fingerprint.update(marks.identity(pointer.log));
        }
        self.fingerprint.update(&pointer.offset.to_le_bytes());
        if marks.has_passed(pointer) {
            return;
        }
        let batch = match self.batches.last_mut() {
            Some(batch) if batch.bytes < batch_bytes => batch,
            _ => self.batches.push_mut(Batch::default()),
        };
        batch.end = entry.index + 1;
        batch.events += 1;
        batch.bytes += u64::from(entry.bytes) + EVENT_OVERHEAD_BYTES;
        if marks.excepts(pointer) {
            batch.excepted.push(pointer);
        }
        match batch.marks.iter_mut().find(|low| low.log == pointer.log) {
            Some(low) => *low = pointer.min(*low),
            None => batch.marks.push(pointer),
        }
    }

    fn find_marks(&mut self, backlog: &Backlog) {
        let mut later = BTreeMap::new();
        for mark in (self.batches.iter_mut().rev()).flat_map(|batch| &mut batch.marks) {
            let end = backlog.end_of(mark.log).unwrap_or(mark.offset);
            let lowest = later.entry(mark.log).or_insert(end);
            (mark.offset, *lowest) = (*lowest, mark.offset.min(*lowest));
        }
    }
}

/// Imports what the logs in `dirs` hold and `channel` lacks. Says whether damage has cost events.
pub(super) fn run(
    takeover: &Takeover,
    dirs: &[PathBuf],
    channel: &Channel,
    config: &FileChannelConfig,
) -> anyhow::Result<bool> {
    let (name, disk, began) = (&takeover.name, &config.disk, Instant::now());
    let logs = LogFile::list(&**disk, dirs)?;
    let marks = Marks::read(channel, &**disk, &logs)?;
    let occasion = match (marks.summary.unfinished, marks.has_history) {
        (Some(_), _) => "going on with the import of Flume's backlog",
        (None, true) if marks.summary.has_lost_events => {
            "looking again for what damage kept from being imported, and for what is new"
        }
        (None, true) => "Flume's logs have changed since they were imported; importing what is new",
        (None, false) => "importing the backlog that Flume left",
    };
    info!("channel {name}: {occasion} in {dirs:?}");

    let progress = Progress::start(name)?;
    let batch_bytes = BATCH_BYTES.min(config.max_file_size / 4);
    let (backlog, mut plan) = Backlog::survey(
        disk.clone(),
        logs.clone(),
        &takeover.checkpoint_dirs,
        &mut key_store::lookup(takeover.key_store.as_ref()),
        |plan: &mut Plan, entry| {
            plan.add(entry, &marks, batch_bytes);
            progress.reach(entry.index + 1);
        },
    )?;
    report(name, &backlog);
    plan.find_marks(&backlog);
    let fingerprint = plan.fingerprint.finalize();
    let done = match marks.summary.unfinished {
        Some((known, done)) if known == fingerprint => done,
        _ => 0,
    };
    check_room(config, plan.batches.iter().map(|batch| batch.bytes).sum())?;

    let mut summary = Summary {
        unfinished: None,
        has_lost_events: backlog.damage.iter().any(|damage| damage.costs_events()),
    };
    progress.copy(backlog.events);
    let mut exceptions = marks.exceptions_with(&backlog.unconfirmed);
    let chain = channel.chain()?;
    let mut batches = plan
        .batches
        .iter()
        .skip_while(|batch| batch.end <= done)
        .peekable();
    let (mut events, mut imported) = (EventBatch::new(), 0);
    let is_wanted = |index, pointer| index >= done && !marks.has_passed(pointer);
    backlog.for_each(is_wanted, |index, event| {
        events.push(event);
        if let Some(batch) = batches.next_if(|batch| batch.end == index + 1) {
            let room_for = |next: &&Batch| {
                EventBatch::with_capacity(next.events as usize, next.bytes as usize)
            };
            let next = batches.peek().map(room_for).unwrap_or_default();
            imported += events.len();
            let mut put = chain.put();
            put.put_batch(std::mem::replace(&mut events, next))?;
            (batch.marks.iter()).try_for_each(|mark| marks.advance(&mut put, *mark))?;
            exceptions.save(&mut put, &batch.excepted)?;
            summary.unfinished = Some((fingerprint, batch.end));
            summary.save(&mut put)?;
            // If it fails, so does the rest of the chain.
            drop(put.submit()?);
            progress.reach(batch.end);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    ensure!(
        events.is_empty() && batches.next().is_none(),
        "Flume's files changed while they were read"
    );

    let mut put = chain.put();
    for log in logs.iter().map(|log| log.id) {
        if let Some(offset) = backlog.end_of(log) {
            marks.advance(&mut put, Pointer { log, offset })?;
        }
    }
    exceptions.save(&mut put, &[])?;
    summary.unfinished = None;
    summary.save(&mut put)?;
    put.commit()?;
    let seconds = began.elapsed().as_secs_f64();
    let imported = counted(imported, "event", "events");
    info!("channel {name}: imported {imported} in {seconds:.2} s");
    Ok(summary.has_lost_events)
}

fn report(name: &str, backlog: &Backlog) {
    for doubt in &backlog.doubts {
        warn!("channel {name}: {doubt}");
    }
    for damage in backlog.damage.iter().take(MAX_LOGGED_DAMAGE) {
        match damage.costs_events() {
            true => error!("channel {name}: {damage}"),
            false => warn!("channel {name}: {damage}"),
        }
    }
    if backlog.damage.len() > MAX_LOGGED_DAMAGE {
        let more = counted(
            backlog.damage.len() - MAX_LOGGED_DAMAGE,
            "more place",
            "more places",
        );
        error!("channel {name}: Flume's logs are damaged in {more}");
    }
}

/// Segments take turns in the data directories, so each volume needs its share.
fn check_room(config: &FileChannelConfig, bytes: u64) -> anyhow::Result<()> {
    let mut volumes = BTreeMap::new();
    for dir in config.data_dirs.iter().filter(|_| bytes > 0) {
        let device = config.disk.metadata(dir).doing("examine", dir)?.id.device;
        let share = bytes.div_ceil(config.data_dirs.len() as u64);
        let last_segment = share.min(config.max_file_size).min(64 << 20);
        let needed = volumes
            .entry(device)
            .or_insert(config.minimum_required_space);
        *needed = needed.saturating_add(share + last_segment);
        let free = config.disk.free_bytes(dir).doing("examine", dir)?;
        ensure!(
            free >= *needed,
            "the volume of {dir:?} has {free} bytes free and needs {needed}, of which {} are its \
             minimumRequiredSpace. Free some space, lower that key, or let Flume deliver more first",
            config.minimum_required_space
        );
    }
    Ok(())
}
