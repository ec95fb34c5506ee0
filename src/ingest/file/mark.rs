//! What a cursor says of a file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::channel::record;
use crate::disk::Metadata;
use crate::ingest::{ChannelWriter, Position, StreamId};

/// How many of a file's first bytes, and of those before a position, are checksummed.
pub(crate) const SAMPLE_BYTES: usize = 1024;

/// The first byte of a stored mark.
const ALONE: u8 = 1;
const WITH_DETAILS: u8 = 2;

/// Tells a file from others, whatever its name. It has no device number, which a reboot can change.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Identity {
    pub inode: u64,
    /// Nanoseconds since 1970, where known. It tells a reused inode from its earlier file.
    born: Option<u64>,
}

impl Identity {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.id.inode,
            born: metadata.created.map(|time| nanos_since_1970(time) as u64),
        }
    }

    /// True if that is not known.
    pub fn may_be_born_before(&self, nanos_since_1970: i128) -> bool {
        (self.born).is_none_or(|born| i128::from(born) < nanos_since_1970)
    }

    /// Whether it was created after `other`, and before that was last written to.
    pub fn was_born_during(&self, other: &Stamp) -> bool {
        (self.born.zip(other.identity.born))
            .is_some_and(|(born, first)| first < born && i128::from(born) <= other.modified_nanos)
    }

    /// Whether no later file can have it.
    pub fn is_unique(&self) -> bool {
        self.born.is_some()
    }
}

/// A file as it was at one moment. Any change to it makes another stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub identity: Identity,
    pub len: u64,
    pub modified_nanos: i128,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            identity: Identity::of(metadata),
            len: metadata.len,
            modified_nanos: nanos_since_1970(metadata.modified),
        }
    }

    /// Whether the same file has changed since `earlier`, but not in length.
    pub fn is_rewrite_of(&self, earlier: Self) -> bool {
        (self.identity, self.len) == (earlier.identity, earlier.len)
            && ![0, self.modified_nanos].contains(&earlier.modified_nanos)
    }

    /// How long ago the file was changed, if the clocks agree.
    pub fn age(&self) -> Duration {
        let nanos = nanos_since_1970(SystemTime::now()) - self.modified_nanos;
        Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64)
    }
}

fn nanos_since_1970(time: SystemTime) -> i128 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    }
}

/// Checksums of the content before a byte. The default fits any file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub byte: u64,
    pub head: u32,
    pub tail: u32,
}

impl Fingerprint {
    /// For content that is no longer than a sample.
    pub fn of_head(bytes: &[u8]) -> Self {
        let (byte, head) = (bytes.len() as u64, crc32fast::hash(bytes));
        Self {
            byte,
            head,
            tail: head,
        }
    }

    pub fn sample_len(&self) -> usize {
        self.byte.min(SAMPLE_BYTES as u64) as usize
    }
}

/// A place in a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FilePosition {
    pub path: PathBuf,
    pub identity: Identity,
    /// Since 1970: a time at which the file was last changed.
    pub began_nanos: i64,
    /// As its deserializer counts: for lines, in bytes.
    pub offset: u64,
    pub fingerprint: Fingerprint,
}

impl FilePosition {
    /// The start of a file.
    pub fn start(path: &Path, metadata: &Metadata) -> Self {
        Self {
            path: path.to_owned(),
            identity: Identity::of(metadata),
            began_nanos: nanos_since_1970(metadata.modified) as i64,
            offset: 0,
            fingerprint: Fingerprint::default(),
        }
    }

    /// The start of the same file.
    pub fn rewound(&self) -> Self {
        Self {
            offset: 0,
            fingerprint: Fingerprint::default(),
            ..self.clone()
        }
    }

    pub fn to_position(&self) -> Position {
        self.position(&(ALONE, self.identity, self.began_nanos, self.fingerprint))
    }

    /// With more that its source has to store.
    pub fn to_position_with(&self, details: &[u8]) -> Position {
        let (identity, began, print) = (self.identity, self.began_nanos, self.fingerprint);
        self.position(&(WITH_DETAILS, identity, began, print, details))
    }

    fn position(&self, fields: &impl Serialize) -> Position {
        let mut state = record::serialize(fields);
        state.push(0);
        state.extend_from_slice(self.path.as_os_str().as_bytes());
        Position {
            offset: self.offset,
            state,
        }
    }

    /// `None` for a position that no file source wrote.
    pub fn from_position(position: &Position) -> Option<Self> {
        Self::with_details(position).map(|(mark, _)| mark)
    }

    pub fn with_details(position: &Position) -> Option<(Self, Option<Vec<u8>>)> {
        // A path has no zero byte, so the last one is the separator.
        let separator = memchr::memrchr(0, &position.state)?;
        let ((identity, began_nanos, fingerprint), details) = match &position.state[..separator] {
            [ALONE, fields @ ..] => (record::deserialize(fields)?, None),
            [WITH_DETAILS, fields @ ..] => {
                record::deserialize(fields).map(|(fields, details)| (fields, Some(details)))?
            }
            _ => return None,
        };
        let mark = Self {
            path: OsStr::from_bytes(&position.state[separator + 1..]).into(),
            identity,
            began_nanos,
            offset: position.offset,
            fingerprint,
        };
        Some((mark, details))
    }
}

/// How far a file has been sent.
#[derive(Clone, Debug)]
pub(crate) struct SentPosition {
    /// `None` until something is sent.
    pub stream: Option<StreamId>,
    /// Where to read on.
    pub mark: FilePosition,
    /// How far some channel got in an earlier run. The file must be the same up to there, and an
    /// event must end there again.
    pub furthest: Fingerprint,
}

impl SentPosition {
    pub fn new(stream: Option<StreamId>, mark: FilePosition) -> Self {
        Self {
            stream,
            mark,
            furthest: Fingerprint::default(),
        }
    }

    /// The places that earlier runs left. Streams of another kind of source are forgotten.
    pub fn take_resumed(writer: &mut ChannelWriter) -> Vec<Self> {
        let mut places = Vec::new();
        for resume in writer.take_resumed() {
            match FilePosition::from_position(&resume.from)
                .zip(FilePosition::from_position(&resume.furthest))
            {
                Some((from, furthest)) => places.push(Self {
                    stream: Some(resume.stream),
                    furthest: furthest.fingerprint,
                    mark: FilePosition {
                        offset: from.offset,
                        fingerprint: from.fingerprint,
                        ..furthest
                    },
                }),
                None => writer.forget(resume.stream),
            }
        }
        places
    }

    /// Its stream, which is begun here if it has none.
    pub fn open_stream(&mut self, writer: &mut ChannelWriter) -> StreamId {
        *self
            .stream
            .get_or_insert_with(|| writer.open_stream(self.mark.to_position()))
    }

    /// The last bytes that the file is known by.
    pub fn proof(&self) -> Fingerprint {
        std::cmp::max_by_key(self.furthest, self.mark.fingerprint, |print| print.byte)
    }
}
