use std::path::PathBuf;

use crate::disk;
use crate::wal::KeyId;
use crate::wording::counted;

/// The result of a channel operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a channel operation failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There was no room. Nothing was written, and the put can be tried again.
    #[error(
        "the channel is full: it holds {} in {bytes} bytes",
        counted(events, "event", "events")
    )]
    Full {
        /// The events that it holds or has reserved room for.
        events: u64,
        /// Their size.
        bytes: u64,
    },

    /// The disk has too little free space. Nothing was written, and takes still work.
    #[error("puts are refused: {dir:?} has {free_bytes} bytes free and needs {needed_bytes}")]
    DiskFull {
        /// The data directory.
        dir: PathBuf,
        /// What its volume has free.
        free_bytes: u64,
        /// The minimum required space, plus a new segment.
        needed_bytes: u64,
    },

    /// An event, transaction or cursor is over its limit.
    #[error("{what} is {size}, and the limit is {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// What it came to.
        size: u64,
        /// The most that is allowed.
        limit: u64,
    },

    /// A setting has a value that cannot work.
    #[error("{setting} {problem}")]
    BadSetting {
        /// Its name.
        setting: &'static str,
        /// What it must be.
        problem: &'static str,
    },

    /// An earlier transaction of the same chain failed or rolled back, or the channel was reopened
    /// after an I/O error, or the reader was moved. This transaction had no effect.
    #[error(
        "rolled back, because an earlier transaction failed, the channel was reopened or the \
         reader was moved"
    )]
    RolledBack,

    /// An earlier transaction of the same chain is still open. This one was rolled back.
    #[error("a chain's transactions must be committed in the order they began")]
    OutOfOrder,

    /// A write or sync failed, so the commit may or may not survive. The channel reopens by itself;
    /// its cursors then tell which.
    #[error("the commit's outcome is unknown: {0}")]
    CommitUnknown(disk::Error),

    /// Any other I/O failed.
    #[error(transparent)]
    Io(#[from] disk::Error),

    /// Another channel, or Flume, has the directory open.
    #[error("{0:?} is in use by another process or channel")]
    Locked(PathBuf),

    /// The directory holds no channel.
    #[error("{0:?} does not hold a channel")]
    NotFound(PathBuf),

    /// The channel was written in a format that this release does not know. It was left untouched.
    #[error("{path:?} has format version {version}, which needs a newer release of Penstock")]
    NewerFormat {
        /// The file that says so.
        path: PathBuf,
        /// Its format version.
        version: u32,
    },

    /// The channel needs a key that it was not given. Nothing was changed.
    #[error(
        "{path:?} is encrypted with the key {key}, but {}; nothing was changed",
        describe_given(given)
    )]
    MissingKey {
        /// The channel's directory, or one of its segments.
        path: PathBuf,
        /// The key that it needs.
        key: KeyId,
        /// The ids and names of those that it was given.
        given: Vec<String>,
    },

    /// The channel is encrypted or compressed, which this build cannot do. Nothing was changed.
    #[error("{path:?} needs a build of Penstock with the cargo feature `{feature}`")]
    MissingFeature {
        /// The channel's directory, or one of its segments.
        path: PathBuf,
        /// `encryption` or `compression`.
        feature: &'static str,
    },

    /// The directories are not those of exactly one channel.
    #[error("{dir:?} {problem}")]
    WrongDirectories {
        /// The directory that shows it.
        dir: PathBuf,
        /// What is wrong, and what to do.
        problem: String,
    },

    /// The place that keeps the channel's events cannot serve it for now: another system is down,
    /// or its files were deleted, moved or replaced.
    #[error("{0}")]
    Unavailable(String),

    /// The channel has no reader of this name, or no longer.
    #[error("the channel has no reader called {0:?}")]
    NoSuchReader(String),

    /// A reader cannot have this name.
    #[error("{0:?} is no name for a reader: use 1 to 64 letters, digits, `_`, `-` or `.`")]
    BadReaderName(String),

    /// The kind of channel has no named readers, and cannot seek.
    #[error("only file and memory channels have named readers and can seek")]
    OneReaderOnly,

    /// Only passes between the channel and its async interface.
    #[doc(hidden)]
    #[error("the operation would block")]
    WouldBlock,

    /// The channel has been closed.
    #[error("the channel is closed")]
    Closed,
}

fn describe_given(keys: &[String]) -> String {
    match keys {
        [] => "no key was given".into(),
        [key] => format!("the key given is {key}"),
        keys => format!("the keys given are {}", keys.join(", ")),
    }
}

impl Error {
    /// Whether a put was refused for want of room, so that it may succeed later.
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Full { .. } | Self::DiskFull { .. })
    }

    #[inline]
    pub(crate) fn check_limit(what: &'static str, size: u64, limit: u64) -> Result<()> {
        if size > limit {
            return Err(Self::TooLarge { what, size, limit });
        }
        Ok(())
    }
}
