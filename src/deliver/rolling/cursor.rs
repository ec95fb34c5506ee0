//! What is remembered of each file that a sink has not finished.
//!
//! | Cursor | Value |
//! |---|---|
//! | `sink/NAME/file/ID` | A [`FileCursor`] |
//! | `sink/NAME/claim/ID` | The file's latest [claim](super::claims), in 8 big-endian bytes |
//!
//! For a sink's only file, the names end before `/ID`.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::ownership::Origin;
use super::shared::CursorChange;
use crate::channel::{self, Channel, Take, record};
use crate::codec::hadoop::Wrapping;
use crate::codec::serializer::Framing;
use crate::disk::{Disk, Metadata};
use crate::ingest::cursor_names;

/// Tells a local file from a later one with the same name. The device is left out, because its
/// number can change at a reboot.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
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

/// A file's first bytes, which identify it where its store cannot.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub len: usize,
    checksum: u32,
}

impl Head {
    pub fn of(content: &[u8]) -> Self {
        let head = &content[..content.len().min(4096)];
        Self {
            len: head.len(),
            checksum: crc32fast::hash(head),
        }
    }
}

/// The path that a file gets when it is finished.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FinalName {
    pub stem: String,
    pub suffix: String,
}

/// The order of its fields is the stored format.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FileCursor {
    pub path: OsString,
    /// `None` while the file is about to be created, and in a store that has none.
    pub identity: Option<Identity>,
    /// The events up to here have left the channel.
    pub len: u64,
    /// `None` if the records are in no container.
    pub framing: Option<Framing>,
    /// Random, but 0 for a sink's only file.
    pub id: u64,
    /// The [address](super::Store::address) of its store.
    pub store: String,
    pub head: Head,
    /// `None` if it keeps its name.
    pub final_name: Option<FinalName>,
    pub wrapping: Option<Wrapping>,
    /// Whether its length includes the trailer.
    pub is_complete: bool,
    /// A [claim](super::claims), or 0 if none is stored. A later one may be in a cursor of its own.
    pub claim: u64,
    /// Stored last, if the channel that keeps the cursor is a file channel.
    #[serde(skip)]
    pub origin: Option<Origin>,
}

impl FileCursor {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// Where it goes when finished: the first choice, and one that nobody else can have taken.
    pub(crate) fn final_paths(&self) -> Option<[PathBuf; 2]> {
        let (FinalName { stem, suffix }, id) = (self.final_name.as_ref()?, self.id);
        Some(
            [
                format!("{stem}{suffix}"),
                format!("{stem}-{id:016x}{suffix}"),
            ]
            .map(PathBuf::from),
        )
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        match &self.origin {
            Some(origin) => record::serialize(&(self, origin)),
            None => record::serialize(self),
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let with_origin = |(cursor, origin)| Self {
            origin: Some(origin),
            ..cursor
        };
        let of_first_release = |(path, identity, len, framing)| Self {
            path,
            identity,
            len,
            framing,
            ..Self::default()
        };
        (record::deserialize(bytes).map(with_origin))
            .or_else(|| record::deserialize(bytes))
            .or_else(|| record::deserialize(bytes).map(of_first_release))
    }
}

/// The file that a stored cursor names, and how much of it is committed.
pub(crate) fn unfinished_file(value: &[u8]) -> Option<(PathBuf, u64)> {
    let cursor = FileCursor::decode(value)?;
    Some((cursor.path.into(), cursor.len))
}

pub(crate) fn new_id(disk: &dyn Disk) -> u64 {
    disk.random().max(1)
}

pub(crate) fn file_name(sink: &str, id: u64) -> String {
    name(sink, "file", id)
}

pub(crate) fn claim_name(sink: &str, id: u64) -> String {
    name(sink, "claim", id)
}

fn name(sink: &str, kind: &str, id: u64) -> String {
    match id {
        0 => cursor_names::of_sink(sink, kind),
        _ => format!("{}/{id:016x}", cursor_names::of_sink(sink, kind)),
    }
}

/// The sink, the kind and the id in a cursor's name.
fn parse_name(name: &str) -> Option<(&str, &str, u64)> {
    let (rest, last) = name.strip_prefix(cursor_names::SINKS)?.rsplit_once('/')?;
    match u64::from_str_radix(last, 16) {
        Ok(id) => rest.rsplit_once('/').map(|(sink, kind)| (sink, kind, id)),
        Err(_) => Some((rest, last, 0)),
    }
}

/// A sink's cursors for its files.
pub(crate) struct Stored {
    /// Their names and, if the format is known, their values with the latest claims.
    pub files: Vec<(String, Option<FileCursor>)>,
    /// The names of claims on files that were never created.
    pub stray_claims: Vec<String>,
}

pub(crate) fn stored(channel: &Channel, sink: &str) -> channel::Result<Stored> {
    let cursors = channel.chain()?.cursors(&cursor_names::of_sink(sink, ""))?;
    let of_kind = |wanted: &'static str| {
        cursors.iter().filter_map(move |(name, value)| {
            let (owner, kind, id) = parse_name(name)?;
            (owner == sink && kind == wanted).then_some((id, (name, value)))
        })
    };
    let mut claims: HashMap<_, _> = of_kind("claim").collect();
    let mut files = Vec::new();
    for (id, (name, value)) in of_kind("file") {
        let mut cursor = FileCursor::decode(value);
        if let Some(cursor) = &mut cursor
            && let Some((_, claim)) = claims.remove(&id)
        {
            cursor.claim = (cursor.claim).max(claim.try_into().map_or(0, u64::from_be_bytes));
        }
        files.push((name.to_owned(), cursor));
    }
    Ok(Stored {
        files,
        stray_claims: claims.into_values().map(|it| it.0.to_owned()).collect(),
    })
}

pub(crate) fn sinks_with_files(channel: &Channel) -> channel::Result<BTreeSet<String>> {
    let cursors = channel.chain()?.cursors(cursor_names::SINKS)?;
    let names = cursors.iter().filter_map(|(name, _)| parse_name(name));
    let files = names.filter(|(_, kind, _)| *kind == "file");
    Ok(files.map(|(sink, ..)| sink.to_owned()).collect())
}

/// `take`, with these changes.
pub(crate) fn changing(
    mut take: Take,
    changes: impl IntoIterator<Item = CursorChange>,
) -> channel::Result<Take> {
    for (name, value) in changes {
        match value {
            Some(value) => take.set_cursor(name, value)?,
            None => take.remove_cursor(name)?,
        }
    }
    Ok(take)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_of_the_first_release_is_read() {
        let stored = b"\0\x06/out/1\x01\x07\x01\x09\xfb\x2c\x01\0";
        let cursor = FileCursor::decode(stored).unwrap();
        let identity = cursor.identity.map(|it| (it.inode, it.created));
        assert_eq!((cursor.path(), cursor.len), (Path::new("/out/1"), 300));
        assert_eq!((identity, cursor.id), (Some((7, Some(9))), 0));
    }
}
