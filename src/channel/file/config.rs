use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Encryption;
use super::state_file::MIN_SLOT_BYTES;
use crate::channel::{Compression, Key, Limits};
use crate::disk::{self, BLOCK_BYTES, Disk};

/// Recovery reads one segment, so this bounds start-up time whatever `max_file_size` says.
const MAX_SEGMENT_BYTES: u64 = 64 << 20;
const FIRST_SEGMENT_BYTES: u64 = 256 << 10;
const MAX_GROUP_BYTES: usize = 4 << 20;

/// Where a [`FileChannel`](super::FileChannel) keeps its files, and its limits.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let mut config = penstock::FileChannelConfig::new(dir.path());
/// config.limits.capacity = 50_000_000;
/// config.minimum_required_space = 1 << 20;
/// let channel = penstock::FileChannel::open_with(config)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileChannelConfig {
    /// The directories that its segments take turns in.
    pub data_dirs: Vec<PathBuf>,
    /// A directory for checkpoints, which only shorten recovery. None by default.
    pub checkpoint_dir: Option<PathBuf>,
    /// The time between those checkpoints. Default 30 seconds.
    pub checkpoint_interval: Duration,
    /// How much it accepts.
    pub limits: Limits,
    /// The largest segment file, unless one transaction needs more. The default, 64 MiB, is also
    /// the most that is used.
    pub max_file_size: u64,
    /// Puts are refused rather than leave the volume less free space than this. Default 500 MiB.
    pub minimum_required_space: u64,
    /// Memory for commits under way and for the events next in line. Default 18 MiB.
    pub memory_bytes: usize,
    /// The most damaged bytes to keep for inspection. Default 64 MiB.
    pub quarantine_bytes: u64,
    /// Whether new events are encrypted. By default, as before.
    pub encryption: Encryption,
    /// More keys, for the events that were encrypted with them. It does not open without those.
    pub keys: Vec<Key>,
    /// How new events are compressed. By default as before, which for a new channel is not at all.
    pub compression: Option<Compression>,
    /// For how long after their put delivered events are kept, for a [seek](crate::Channel::seek).
    /// By default as before, which for a new channel is zero. Zero turns this limit off, and with
    /// both limits off no history is kept.
    pub retention: Option<Duration>,
    /// The most disk space that those events take. By default as before, and zero turns it off.
    pub retention_bytes: Option<u64>,
    /// Whether history is deleted when the disk is short of space. True by default. Without it, puts
    /// are refused instead, which suits a program that opens another's channel for a moment.
    pub history_gives_way: bool,
    /// What compresses history, in the background, once every reader has left a segment. By default
    /// nothing does.
    pub history_compression: Compression,
    /// Whether to create the channel if there is none, or add directories to it. True by default.
    pub create: bool,
    /// Whether the threads that all channels share write submitted commits, read ahead and tidy up.
    /// True by default. Without them, nothing happens until a ticket is waited on or awaited, or
    /// until [`flush`](super::FileChannel::flush) or [`maintain`](super::FileChannel::maintain) is
    /// called. The caller then does the writing, so an `.await` blocks its thread for the sync.
    pub background_thread: bool,
    /// The file system. The real one by default.
    pub disk: Arc<dyn Disk>,
}

impl FileChannelConfig {
    /// The defaults, for a channel in one directory.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self::with_data_dirs([data_dir])
    }

    /// The defaults, for a channel spread over several directories.
    pub fn with_data_dirs(data_dirs: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        Self {
            data_dirs: data_dirs.into_iter().map(Into::into).collect(),
            checkpoint_dir: None,
            checkpoint_interval: Duration::from_secs(30),
            limits: Limits::default(),
            max_file_size: MAX_SEGMENT_BYTES,
            minimum_required_space: 500 << 20,
            memory_bytes: 18 << 20,
            quarantine_bytes: 64 << 20,
            encryption: Encryption::AsBefore,
            keys: Vec::new(),
            compression: None,
            retention: None,
            retention_bytes: None,
            history_gives_way: true,
            history_compression: Compression::None,
            create: true,
            background_thread: true,
            disk: disk::os(),
        }
    }

    /// Makes `keys` hold every key once, the one for new events first.
    pub(super) fn gather_keys(&mut self) {
        let mut given = std::mem::take(&mut self.keys);
        if let Encryption::With(key) = &self.encryption {
            given.insert(0, key.clone());
        }
        for key in given {
            if !self.keys.contains(&key) {
                self.keys.push(key);
            }
        }
    }

    pub(super) fn max_segment_bytes(&self) -> u64 {
        let block = BLOCK_BYTES as u64;
        // History goes a segment at a time.
        let for_history = self.retention_bytes.filter(|bytes| *bytes > 0);
        let for_history = for_history.map_or(u64::MAX, |bytes| (bytes / 4).max(4 << 20));
        let wanted = self.max_file_size.min(for_history);
        wanted.clamp(2 * block, MAX_SEGMENT_BYTES) / block * block
    }

    pub(super) fn first_segment_bytes(&self) -> u64 {
        FIRST_SEGMENT_BYTES.min(self.max_segment_bytes())
    }

    /// Half of it is for the cursors that takes add while the disk is full.
    pub(super) fn least_state_slot_bytes(&self) -> u64 {
        MIN_SLOT_BYTES.max(self.first_segment_bytes() / 2)
    }

    /// Producers wait while the group being gathered is this large.
    pub(super) fn group_bytes(&self) -> usize {
        (self.memory_bytes / 6).clamp(1, MAX_GROUP_BYTES)
    }

    /// What is left for events, beside one group being gathered and one being written.
    pub(super) fn cache_bytes(&self) -> usize {
        self.memory_bytes.saturating_sub(2 * self.group_bytes())
    }
}
