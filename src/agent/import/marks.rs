//! What a channel remembers of Flume's logs, in its cursors.
//!
//! Flume starts new logs whenever it runs, and never adds to older ones. So one offset for each log
//! says what has been imported, whatever Flume has delivered or deleted since.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Cursors, Put, record};
use crate::codec::flume_log::{LogFile, Pointer};
use crate::disk::Disk;

/// What the names of these cursors start with.
pub(in crate::agent) const CURSOR_PREFIX: &str = "flume-import/";
const SUMMARY: &str = "flume-import/summary";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Summary {
    /// While an import is under way: a fingerprint of its backlog, and how many events of that
    /// are done. It is more exact than the offsets, since transactions interleave in a log.
    pub unfinished: Option<(u32, u64)>,
    pub has_lost_events: bool,
}

struct Mark {
    cursor: String,
    /// The channel has had every undelivered event before this offset.
    imported_before: Option<u32>,
}

pub(super) struct Marks {
    pub summary: Summary,
    /// Whether an import has been here before.
    pub has_history: bool,
    logs: BTreeMap<u32, Mark>,
}

impl Marks {
    pub fn read(channel: &Channel, disk: &dyn Disk, logs: &[LogFile]) -> anyhow::Result<Self> {
        Self::among(&channel.chain()?.cursors(CURSOR_PREFIX)?, disk, logs)
    }

    pub fn among(cursors: &Cursors, disk: &dyn Disk, logs: &[LogFile]) -> anyhow::Result<Self> {
        let summary = cursors.get(SUMMARY).and_then(record::deserialize);
        let mark = |log: &LogFile| {
            let cursor = format!("{CURSOR_PREFIX}log-{}-{:08x}", log.id, log.identity(disk)?);
            let mark = Mark {
                imported_before: cursors.get(&cursor).and_then(record::deserialize),
                cursor,
            };
            anyhow::Ok((log.id, mark))
        };
        Ok(Self {
            has_history: summary.is_some(),
            summary: summary.unwrap_or_default(),
            logs: logs.iter().map(mark).collect::<Result<_, _>>()?,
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
        pointer.offset < self.imported_before(pointer.log).unwrap_or(0)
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

impl Summary {
    pub fn save(&self, put: &mut Put) -> crate::Result<()> {
        put.set_cursor(SUMMARY, record::serialize(self))
    }
}
