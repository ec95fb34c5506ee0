//! The events that Flume has yet to deliver.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};

use super::checkpoint::Checkpoint;
use super::files::{KeyLookup, Log, LogFile};
use super::pointer::PointerSet;
use super::reader::Reader;
use super::record::{self, Action};
use super::replay::{self, Flaws, Replay};
use super::{Damage, Pointer, Problem};
use crate::disk::Disk;
use crate::event::{EventRef, HeaderMap};

/// A put can outlive the log that holds its take, if that is in another directory.
const MAY_REPEAT: &str =
    "without a checkpoint, logs in several directories may bring back events that Flume delivered";

/// A readable event of a [`Backlog`].
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// How many come before it.
    pub index: u64,
    /// Where it lies.
    pub pointer: Pointer,
    /// Its size as stored, which is a little over [`EventRef::size`].
    pub bytes: u32,
}

/// The events whose put was committed and whose take was not, in the order of Flume's queue.
///
/// It holds nothing for each of them. It does hold two bytes for each event that is lost, or that
/// was delivered after the checkpoint.
pub struct Backlog {
    disk: Arc<dyn Disk>,
    logs: Vec<Log>,
    /// Those that cannot be decoded.
    unusable: Vec<LogFile>,
    checkpoint: Option<Checkpoint>,
    /// The events that were out with a sink at the checkpoint, oldest first.
    returned: Vec<Pointer>,
    /// Events to leave out: those delivered since the checkpoint, and those in `lost`.
    delivered: PointerSet,
    lost: PointerSet,
    ends: BTreeMap<u32, u32>,
    /// Where a put lies, or may, that has no commit. It is no part of the backlog, but a log that
    /// was cut short or is missing looks just the same, and may yet be put back.
    pub unconfirmed: Vec<Pointer>,
    /// How many are readable.
    pub events: u64,
    /// The sum of their [sizes](Entry::bytes).
    pub bytes: u64,
    /// In order of log and offset.
    pub damage: Vec<Damage>,
    /// A message for each checkpoint that could not be used, and for what follows from that.
    pub doubts: Vec<String>,
}

impl Backlog {
    /// Finds and checks every event, starting from the first sound checkpoint in `checkpoint_dirs`,
    /// or else from the logs alone. Each attempt gives its events to `add`, with a new `T`.
    pub fn survey<T: Default>(
        disk: Arc<dyn Disk>,
        files: Vec<LogFile>,
        checkpoint_dirs: &[PathBuf],
        keys: &mut KeyLookup,
        mut add: impl FnMut(&mut T, Entry),
    ) -> anyhow::Result<(Self, T)> {
        let mut backlog = Self::open(disk, files, keys)?;
        let mut dirs = checkpoint_dirs.iter();
        loop {
            backlog.checkpoint = dirs.find_map(|dir| backlog.read_checkpoint(dir));
            let mut tally = T::default();
            let stray = backlog.check(|entry| add(&mut tally, entry))?;
            let Some((Pointer { log, offset }, checkpoint)) =
                stray.zip(backlog.checkpoint.as_ref())
            else {
                let dir_of = |log: &Log| log.file.path.parent().map(Path::to_owned);
                let dirs: BTreeSet<_> = backlog.logs.iter().map(dir_of).collect();
                if backlog.checkpoint.is_none() && dirs.len() > 1 {
                    backlog.doubts.push(MAY_REPEAT.into());
                }
                return Ok((backlog, tally));
            };
            let reason = format!("it points to offset {offset} of log-{log}, where no event lay");
            backlog.doubts.push(set_aside(&checkpoint.path, &reason));
        }
    }

    /// The checkpoint that it starts from.
    pub fn checkpoint(&self) -> Option<&Path> {
        Some(&self.checkpoint.as_ref()?.path)
    }

    /// Where the records of a log end, unless it could not be read at all. In one that was cut
    /// short, that is before what is missing, which may yet be put back.
    pub fn end_of(&self, log: u32) -> Option<u32> {
        self.ends.get(&log).copied()
    }

    /// Calls `visit` with each event that `is_wanted` accepts by its index and place, until it breaks.
    pub fn for_each(
        &self,
        mut is_wanted: impl FnMut(u64, Pointer) -> bool,
        mut visit: impl FnMut(u64, EventRef<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        let (mut next_index, mut headers, mut stored_headers) = (0, HeaderMap::new(), Vec::new());
        self.walk(|reader, pointer, _| {
            let index = next_index;
            if self.lost.contains(pointer) {
                return Ok(ControlFlow::Continue(()));
            }
            next_index += 1;
            if !is_wanted(index, pointer) {
                return Ok(ControlFlow::Continue(()));
            }
            let log = self
                .log(pointer.log)
                .context("Flume's checkpoint has changed")?;
            let found = reader.record(log, pointer.offset)?;
            let is_event = |record: &record::Record| matches!(record.action, Action::Put(Some(_)));
            let Some((_, stored)) = found.filter(|(record, _)| is_event(record)) else {
                let (path, offset) = (&log.file.path, pointer.offset);
                bail!("{path:?} has changed at offset {offset} since it was checked");
            };
            if stored.headers != stored_headers {
                record::decode_headers(stored.headers, &mut headers);
                stored.headers.clone_into(&mut stored_headers);
            }
            let (headers, body) = (headers.view(), stored.body);
            visit(index, EventRef { headers, body })
        })
    }

    fn open(
        disk: Arc<dyn Disk>,
        files: Vec<LogFile>,
        keys: &mut KeyLookup,
    ) -> anyhow::Result<Self> {
        let (mut logs, mut unusable, mut reader) = (Vec::new(), Vec::new(), Reader::new(&*disk));
        for file in files {
            let log = Log::open(&*disk, file, keys)?;
            match (&log.cipher, reader.is_garbled(&log)?) {
                (Some(cipher), true) => bail!(
                    "the key {:?} is not the one that {:?} was encrypted with",
                    cipher.alias,
                    log.file.path
                ),
                (None, true) if log.checkpoints.is_empty() => unusable.push(log.file),
                _ => logs.push(log),
            }
        }
        drop(reader);
        Ok(Self {
            disk,
            logs,
            unusable,
            checkpoint: None,
            returned: Vec::new(),
            delivered: PointerSet::default(),
            lost: PointerSet::default(),
            ends: BTreeMap::new(),
            unconfirmed: Vec::new(),
            events: 0,
            bytes: 0,
            damage: Vec::new(),
            doubts: Vec::new(),
        })
    }

    fn read_checkpoint(&mut self, dir: &Path) -> Option<Checkpoint> {
        let path = Checkpoint::find(&*self.disk, dir)?;
        Checkpoint::read(&*self.disk, &path, &self.logs)
            .map_err(|error| self.doubts.push(set_aside(&path, &format!("{error:#}"))))
            .ok()
    }

    fn log(&self, id: u32) -> Option<&Log> {
        let index = self.logs.binary_search_by_key(&id, |log| log.file.id);
        Some(&self.logs[index.ok()?])
    }

    /// Works the backlog out from the checkpoint. Gives a pointer that no damage to a log explains.
    fn check(&mut self, mut add: impl FnMut(Entry)) -> anyhow::Result<Option<Pointer>> {
        let mut flaws = self.find_delivered()?;
        let (mut index, mut total_bytes, mut lost) = (0, 0, PointerSet::default());
        self.walk(|reader, pointer, mut size| {
            if size.is_none()
                && let Some(log) = self.log(pointer.log)
                && let Some((record, _)) = reader.record(log, pointer.offset)?
                && let Action::Put(found) = record.action
            {
                size = found;
                if record.is_marred {
                    flaws.insert(pointer, (pointer.offset + record.len, Problem::Marred));
                }
            }
            match size {
                Some(bytes) => {
                    add(Entry {
                        index,
                        pointer,
                        bytes,
                    });
                    (index, total_bytes) = (index + 1, total_bytes + u64::from(bytes));
                }
                None => lost.insert(pointer),
            }
            Ok(ControlFlow::Continue(()))
        })?;
        (self.events, self.bytes, self.lost) = (index, total_bytes, lost);
        self.explain_losses(flaws)
    }

    /// A take follows its put, so all must be known before the first event is given out.
    fn find_delivered(&mut self) -> anyhow::Result<Flaws> {
        let mut reader = Reader::new(&*self.disk);
        let mut replay = Replay::new(&self.logs, self.checkpoint.as_ref());
        let mut delivered = PointerSet::default();
        while let Some(transaction) = replay.next(&mut reader)? {
            (transaction.takes.into_iter()).for_each(|take| delivered.insert(take));
        }
        let mut returned = BTreeSet::new();
        let open_takes = self.checkpoint.iter().flat_map(|it| &it.open_takes);
        for &pointer in open_takes.flat_map(|(_, takes)| takes) {
            let found = self
                .log(pointer.log)
                .map(|log| reader.record(log, pointer.offset));
            let order = found.transpose()?.flatten().map(|(put, _)| put.order);
            returned.insert((order, pointer));
        }
        (self.delivered, self.ends) = (delivered, replay.ends);
        self.unconfirmed = replay.unconfirmed;
        self.returned = returned.into_iter().map(|(_, pointer)| pointer).collect();
        Ok(replay.flaws)
    }

    /// Calls `visit` with each undelivered event, and with its size if it is known to be sound.
    fn walk(
        &self,
        mut visit: impl FnMut(&mut Reader, Pointer, Option<u32>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        let mut reader = Reader::new(&*self.disk);
        let mut offer = |reader: &mut Reader, pointer, size| match self.delivered.contains(pointer)
        {
            true => Ok(ControlFlow::Continue(())),
            false => visit(reader, pointer, size),
        };
        for &pointer in &self.returned {
            if offer(&mut reader, pointer, None)?.is_break() {
                return Ok(());
            }
        }
        if let Some(checkpoint) = &self.checkpoint
            && (checkpoint.for_each_queued(&*self.disk, |at| offer(&mut reader, at, None))?)
                .is_break()
        {
            return Ok(());
        }
        let mut replay = Replay::new(&self.logs, self.checkpoint.as_ref());
        while let Some(transaction) = replay.next(&mut reader)? {
            for (pointer, size) in transaction.puts {
                if offer(&mut reader, pointer, size)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Lays each lost event at the door of some damage, or gives the first for which there is none.
    fn explain_losses(&mut self, mut flaws: Flaws) -> anyhow::Result<Option<Pointer>> {
        let whole = |log| Pointer { log, offset: 0 };
        for file in &self.unusable {
            flaws.insert(whole(file.id), (file.len, Problem::NoMeta));
        }
        let mut reader = Reader::new(&*self.disk);
        let expected = self.checkpoint.as_ref().map_or(&[][..], |it| &it.logs);
        let (mut counts, mut searched) = (BTreeMap::<_, u64>::new(), None);
        for pointer in self.lost.iter() {
            if searched.replace(pointer.log) != Some(pointer.log) {
                if let Some(log) = self.log(pointer.log) {
                    replay::find_flaws(&mut reader, log, &mut flaws)?;
                } else if expected.contains(&pointer.log) {
                    flaws
                        .entry(whole(pointer.log))
                        .or_insert((0, Problem::Missing));
                }
            }
            match flaws.range(whole(pointer.log)..=pointer).next_back() {
                Some((start, (_, Problem::Missing | Problem::NoMeta))) => {
                    *counts.entry(*start).or_default() += 1
                }
                Some((start, (end, problem)))
                    if pointer.offset < *end && *problem != Problem::Marred =>
                {
                    *counts.entry(*start).or_default() += 1
                }
                _ => return Ok(Some(pointer)),
            }
        }
        for (start, (end, _)) in &flaws {
            if self.log(start.log).is_some_and(|log| *end > log.file.len) {
                self.ends.insert(start.log, start.offset);
            }
        }
        let describe = |(start, (end, problem)): (Pointer, _)| {
            let mut files = self.logs.iter().map(|log| &log.file).chain(&self.unusable);
            let file = files.find(|file| file.id == start.log);
            Damage {
                path: file
                    .map_or_else(|| format!("log-{}", start.log).into(), |it| it.path.clone()),
                bytes: start.offset..end,
                problem,
                lost_events: counts.get(&start).copied().unwrap_or(0),
            }
        };
        self.damage = flaws.into_iter().map(describe).collect();
        Ok(None)
    }
}

fn set_aside(checkpoint: &Path, reason: &str) -> String {
    format!("the checkpoint {checkpoint:?} is not used: {reason}")
}
