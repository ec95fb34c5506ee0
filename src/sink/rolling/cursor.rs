//! What the channel remembers of a sink's open file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::channel::{Result, record};
use crate::codec::serializer::Framing;
use crate::disk::Metadata;
use crate::sink::Context;

/// Tells a file from a later one with the same name. The device is left out, because its number
/// can change at a reboot.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    inode: u64,
    /// In nanoseconds since 1970.
    created: Option<u64>,
}

impl Identity {
    pub fn of(metadata: &Metadata) -> Self {
        let since_1970 = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
        let created = metadata.created.and_then(since_1970);
        Self {
            inode: metadata.id.inode,
            created: created.map(|time| time.as_nanos() as u64),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct FileCursor {
    pub path: OsString,
    /// `None` while the file is about to be created.
    pub identity: Option<Identity>,
    /// The events up to here have left the channel.
    pub len: u64,
    /// `None` if the records are plain.
    pub framing: Option<Framing>,
}

impl FileCursor {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }
}

/// The file that a stored cursor names, and how much of it is committed.
pub(crate) fn unfinished_file(value: &[u8]) -> Option<(PathBuf, u64)> {
    let cursor: FileCursor = record::deserialize(value)?;
    Some((cursor.path.into(), cursor.len))
}

pub(super) fn name(context: &Context) -> String {
    format!("sink/{}/file", context.name)
}

/// Sets or removes the cursor durably, apart from the sink's chain. No commit of that chain may
/// be under way.
pub(super) fn commit(context: &Context, cursor: Option<&FileCursor>) -> Result<()> {
    let mut take = context.channel.take()?;
    match cursor {
        Some(cursor) => take.set_cursor(name(context), record::serialize(cursor))?,
        None => take.remove_cursor(name(context))?,
    }
    take.commit()
}
