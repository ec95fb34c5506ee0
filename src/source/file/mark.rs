//! What a cursor says of a file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::channel::record;
use crate::disk::Metadata;
use crate::route::{Outlet, Position, StreamId};

/// How many of a file's first bytes, and of those before a position, are checksummed.
pub(super) const SAMPLE_BYTES: usize = 1024;

const VERSION: u8 = 1;

/// Tells a file from others, whatever its name. It has no device number, which a reboot can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

    /// False if that is not known.
    pub fn is_born_before(&self, nanos_since_1970: i128) -> bool {
        (self.born).is_some_and(|born| i128::from(born) < nanos_since_1970)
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
    pub fn sample_len(&self) -> usize {
        self.byte.min(SAMPLE_BYTES as u64) as usize
    }
}

/// A place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub path: PathBuf,
    pub identity: Identity,
    /// Since 1970: a time before which no copy was made of what is read from it.
    pub began_nanos: i64,
    /// As its deserializer counts: for lines, in bytes.
    pub offset: u64,
    pub fingerprint: Fingerprint,
}

impl Mark {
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

    /// The earliest time of last change that a copy of what is read from the file can have.
    pub fn earliest_copy(&self) -> i128 {
        i128::from(self.began_nanos) + 1
    }

    /// Notes that no copy made until now has anything unread of the file.
    pub fn begin_now(&mut self) {
        self.began_nanos = nanos_since_1970(SystemTime::now()) as i64;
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
        let mut state =
            record::serialize(&(VERSION, self.identity, self.began_nanos, self.fingerprint));
        state.push(0);
        state.extend_from_slice(self.path.as_os_str().as_bytes());
        Position {
            offset: self.offset,
            state,
        }
    }

    /// `None` for a position that no file source of this version wrote.
    pub fn from_position(position: &Position) -> Option<Self> {
        // A path has no zero byte, so the last one is the separator.
        let separator = memchr::memrchr(0, &position.state)?;
        let (VERSION, identity, began_nanos, fingerprint) =
            record::deserialize(&position.state[..separator])?
        else {
            return None;
        };
        Some(Self {
            path: OsStr::from_bytes(&position.state[separator + 1..]).into(),
            identity,
            began_nanos,
            offset: position.offset,
            fingerprint,
        })
    }
}

/// How far a file has been sent.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    /// `None` until something is sent.
    pub stream: Option<StreamId>,
    /// Where to read on.
    pub mark: Mark,
    /// How far some channel got in an earlier run. The file must be the same up to there, and an
    /// event must end there again.
    pub furthest: Fingerprint,
}

impl Place {
    pub fn new(stream: Option<StreamId>, mark: Mark) -> Self {
        Self {
            stream,
            mark,
            furthest: Fingerprint::default(),
        }
    }

    /// The places that earlier runs left. Streams of another kind of source are forgotten.
    pub fn take_resumed(outlet: &mut Outlet) -> Vec<Self> {
        let mut places = Vec::new();
        for resume in outlet.take_resumed() {
            match Mark::from_position(&resume.from).zip(Mark::from_position(&resume.furthest)) {
                Some((from, furthest)) => places.push(Self {
                    stream: Some(resume.stream),
                    furthest: furthest.fingerprint,
                    mark: Mark {
                        offset: from.offset,
                        fingerprint: from.fingerprint,
                        ..furthest
                    },
                }),
                None => outlet.forget(resume.stream),
            }
        }
        places
    }

    /// Its stream, which is begun here if it has none.
    pub fn open_stream(&mut self, outlet: &mut Outlet) -> StreamId {
        *self
            .stream
            .get_or_insert_with(|| outlet.open_stream(self.mark.to_position()))
    }

    /// Whether so much was sent that another file with those bytes cannot just have the same banner.
    pub fn is_distinctive(&self) -> bool {
        self.proof().byte > SAMPLE_BYTES as u64
    }

    /// The last bytes that the file is known by.
    pub fn proof(&self) -> Fingerprint {
        std::cmp::max_by_key(self.furthest, self.mark.fingerprint, |print| print.byte)
    }
}
