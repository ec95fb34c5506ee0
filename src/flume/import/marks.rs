//! What a channel remembers of Flume's logs, in its cursors.
//!
//! Flume starts new logs whenever it runs, and never adds to older ones. So one offset for each log
//! says what has been imported, whatever Flume has delivered or deleted since. The exceptions are
//! listed beside it: puts without a commit, which may turn up when a log is put back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Cursors, Put, record};
use crate::disk::Disk;
use crate::flume::file_channel::{LogFile, Pointer};

/// What the names of these cursors start with.
pub(crate) const CURSOR_PREFIX: &str = "flume-import/";
const SUMMARY: &str = "flume-import/summary";
/// The exceptions in this much of a log share a cursor, which they cannot outgrow.
const PAGE_BYTES: u32 = 4 << 20;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Summary {
    /// While an import is under way: a fingerprint of its backlog, and how many events of that
    /// are done. It is more exact than the offsets, since transactions interleave in a log.
    pub unfinished: Option<(u32, u64)>,
    pub has_lost_events: bool,
}

struct LogProgress {
    cursor: String,
    /// The channel has had every undelivered event before this offset, but for the exceptions.
    imported_before: Option<u32>,
}

pub(super) struct Marks {
    pub summary: Summary,
    /// Whether an import has been here before.
    pub has_history: bool,
    logs: BTreeMap<u32, LogProgress>,
    exceptions: BTreeSet<Pointer>,
}

/// The exceptions to some [`Marks`], as an import changes them.
pub(super) struct Exceptions<'a> {
    marks: &'a Marks,
    pointers: BTreeSet<Pointer>,
    /// Each as a log and a page's number in it.
    unsaved: BTreeSet<(u32, u32)>,
}

impl Marks {
    pub fn read(channel: &Channel, disk: &dyn Disk, logs: &[LogFile]) -> anyhow::Result<Self> {
        Self::among(&channel.chain()?.cursors(CURSOR_PREFIX)?, disk, logs)
    }

    pub fn among(cursors: &Cursors, disk: &dyn Disk, logs: &[LogFile]) -> anyhow::Result<Self> {
        let summary = cursors.get(SUMMARY).and_then(record::deserialize);
        let mark = |log: &LogFile| {
            let cursor = format!("{CURSOR_PREFIX}log-{}-{:08x}", log.id, log.identity(disk)?);
            let mark = LogProgress {
                imported_before: cursors.get(&cursor).and_then(record::deserialize),
                cursor,
            };
            anyhow::Ok((log.id, mark))
        };
        let logs: BTreeMap<_, _> = logs.iter().map(mark).collect::<Result<_, _>>()?;
        let mut exceptions = BTreeSet::new();
        for (&log, mark) in &logs {
            for (_, page) in cursors.starting_with(&mark.page_prefix()).iter() {
                let offsets: Vec<u32> = record::deserialize(page).unwrap_or_default();
                exceptions.extend(offsets.into_iter().map(|offset| Pointer { log, offset }));
            }
        }
        Ok(Self {
            has_history: summary.is_some(),
            summary: summary.unwrap_or_default(),
            logs,
            exceptions,
        })
    }

    /// Whether the logs hold nothing that is still to be imported. It reads a few bytes of each.
    pub fn cover(&self, disk: &dyn Disk, logs: &[LogFile]) -> anyhow::Result<bool> {
        for log in logs {
            match self.imported_before(log.id) {
                Some(offset) if log.ends_at(disk, offset)? => {}
                _ => return Ok(false),
            }
        }
        Ok(self.summary.unfinished.is_none())
    }

    pub fn has_passed(&self, pointer: Pointer) -> bool {
        pointer.offset < self.imported_before(pointer.log).unwrap_or(0) && !self.excepts(pointer)
    }

    pub fn excepts(&self, pointer: Pointer) -> bool {
        self.exceptions.contains(&pointer)
    }

    /// Its exceptions, with those of `unconfirmed` that the channel has not had.
    pub fn exceptions_with(&self, unconfirmed: &[Pointer]) -> Exceptions<'_> {
        let new = unconfirmed.iter().filter(|put| !self.has_passed(**put));
        Exceptions {
            marks: self,
            pointers: self.exceptions.iter().chain(new.clone()).copied().collect(),
            unsaved: new.map(page_of).collect(),
        }
    }

    /// Bytes that no other log with its number has.
    pub fn identity(&self, log: u32) -> &[u8] {
        self.logs
            .get(&log)
            .map_or(&[], |mark| mark.cursor.as_bytes())
    }

    /// Has `put` record that the channel has all of a log before `pointer`.
    pub fn advance(&self, put: &mut Put, pointer: Pointer) -> crate::Result<()> {
        match self.logs.get(&pointer.log) {
            Some(mark) if mark.imported_before < Some(pointer.offset) => {
                put.set_cursor(&mark.cursor, record::serialize(&pointer.offset))
            }
            _ => Ok(()),
        }
    }

    fn imported_before(&self, log: u32) -> Option<u32> {
        self.logs.get(&log)?.imported_before
    }
}

impl LogProgress {
    fn page_prefix(&self) -> String {
        format!("{}/except-", self.cursor)
    }
}

impl Exceptions<'_> {
    /// Has `put` record them, less those that it has `imported`. No mark may pass them before that.
    pub fn save(&mut self, put: &mut Put, imported: &[Pointer]) -> crate::Result<()> {
        for pointer in imported {
            self.pointers.remove(pointer);
            self.unsaved.insert(page_of(pointer));
        }
        for (log, page) in std::mem::take(&mut self.unsaved) {
            let Some(mark) = self.marks.logs.get(&log) else {
                continue;
            };
            let (cursor, offset) = (format!("{}{page}", mark.page_prefix()), page * PAGE_BYTES);
            let offsets: Vec<_> = (self.pointers.range(Pointer { log, offset }..))
                .take_while(|pointer| page_of(pointer) == (log, page))
                .map(|pointer| pointer.offset)
                .collect();
            match offsets.is_empty() {
                true => put.remove_cursor(cursor)?,
                false => put.set_cursor(cursor, record::serialize(&offsets))?,
            }
        }
        Ok(())
    }
}

fn page_of(pointer: &Pointer) -> (u32, u32) {
    (pointer.log, pointer.offset / PAGE_BYTES)
}

impl Summary {
    pub fn save(&self, put: &mut Put) -> crate::Result<()> {
        put.set_cursor(SUMMARY, record::serialize(self))
    }
}
