//! What is remembered of each file that a sink has not finished.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::ownership::Origin;
use crate::channel::record;
use crate::codec::hadoop::Wrapping;
use crate::codec::serializer::Framing;
use crate::deliver::Context;
use crate::disk::Metadata;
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
    /// The bytes from its length up to here hold events that went back to the channel.
    pub void_until: u64,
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

    pub(crate) fn name(&self, context: &Context) -> String {
        match self.id {
            0 => prefix(context),
            id => format!("{}/{id:016x}", prefix(context)),
        }
    }

    /// The sink whose cursor it is, if it is stored as `name`.
    pub(crate) fn sink_in<'a>(&self, name: &'a str) -> Option<&'a str> {
        let name = match self.id {
            0 => name,
            _ => name.rsplit_once('/')?.0,
        };
        name.strip_prefix(cursor_names::SINKS)?
            .strip_suffix("/file")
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

/// What the names of a sink's cursors start with.
pub(crate) fn prefix(context: &Context) -> String {
    cursor_names::of_sink(&context.name, "file")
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
