//! Writing events to files exactly once, whatever their store, names and format.
//!
//! A [cursor](FileCursor) names each unfinished file and how much of it is committed. Each step
//! [claims] the bytes that it will write, writes and syncs them, and then commits its takes together
//! with the new lengths. So what lies between a length and a claim has not left the channel by this
//! sink, and [`recovery`] cuts it off, whatever other sinks have done since.

// Without the `hdfs` sink, only a series of local files is written.
#![cfg_attr(not(feature = "hdfs"), allow(dead_code, unused_imports))]

mod adoption;
mod batch;
mod buckets;
mod claims;
mod create;
mod cursor;
mod format;
mod linger;
mod local;
mod numbers;
mod output;
mod ownership;
mod pipeline;
mod pool;
mod recovery;
mod refusals;
mod retry;
mod shared;
mod sink;
mod store;
mod store_check;
mod tail;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::buckets::Partitioner;
pub(crate) use self::cursor::{FileCursor, FinalName, Head, unfinished_file};
pub(crate) use self::format::Format;
pub(crate) use self::local::Local;
pub(crate) use self::numbers::next_number;
pub(crate) use self::sink::RollingSink;
pub(crate) use self::store::{FileState, OpenFile, Store};

/// When a file is finished.
#[derive(Clone, Copy)]
pub(crate) struct Roll {
    pub interval: Option<Duration>,
    /// So long after its last event.
    pub idle: Option<Duration>,
    /// Before an event would take it past this size.
    pub file_bytes: u64,
    /// Once its events' bodies add up to this.
    pub body_bytes: u64,
    pub events: u64,
    /// When it is the least recently used of so many, and another is needed.
    pub open_files: usize,
}

impl Roll {
    pub const NEVER: Self = Self {
        interval: None,
        idle: None,
        file_bytes: u64::MAX,
        body_bytes: u64::MAX,
        events: u64::MAX,
        open_files: usize::MAX,
    };

    /// A setting for which 0 means no limit.
    pub fn limit(value: u64) -> u64 {
        if value == 0 { u64::MAX } else { value }
    }

    /// The same for a time.
    pub fn period(time: Duration) -> Option<Duration> {
        (!time.is_zero()).then_some(time)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum WriteMode {
    /// One file after another, each final before the next appears, all on the sink's own thread.
    Serial,
    /// Many files and several steps at once, with no call to the store on the sink's own thread.
    Concurrent {
        threads: usize,
        /// The most files that one step fills. All are open at once, besides the buckets' own.
        files_per_step: usize,
        /// Between attempts to finish a file.
        longest_pause: Duration,
    },
}

/// Proposes a path for a bucket's next file, and the name that it gets later, given how many
/// attempts have failed. One that is taken is passed over.
pub(crate) type Names = Box<dyn FnMut(&str, u32) -> (PathBuf, Option<FinalName>) + Send>;

pub(crate) struct Setup {
    pub store: Arc<dyn Store>,
    /// The directory that all its files are under.
    pub root: PathBuf,
    /// Without one, there is only one bucket.
    pub partitioner: Option<Partitioner>,
    pub names: Mutex<Names>,
    pub format: Format,
    pub roll: Roll,
    pub mode: WriteMode,
}

impl Setup {
    /// Whether an event can lead to a path that the store refuses.
    fn paths_have_headers(&self) -> bool {
        self.partitioner.as_ref().is_some_and(|it| it.uses_headers)
    }
}
