//! Reporting damage, and keeping the damaged bytes.

use std::collections::VecDeque;
use std::fmt;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::FileChannelConfig;
use super::layout::Segment;
use crate::channel::sync::Mutex;
use crate::disk::{self, Access, Disk};
use crate::wal::{Gap, Offset, ReadMode, Seq};
use crate::wording::counted;

const QUARANTINE_DIR: &str = "quarantine";
const MAX_QUARANTINE_FILES: usize = 1000;
/// The most that is kept of one stretch, which in a reused file may run on through stale bytes.
const MAX_KEPT_BYTES: u64 = 8 << 20;
const MAX_REMEMBERED: usize = 100;

/// A stretch of a segment that could not be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The segment, or the directory if the segment is missing.
    pub path: PathBuf,
    /// Where in the segment.
    pub bytes: Range<Offset>,
    /// The events that lay there, if any did.
    pub seqs: Range<Seq>,
    /// How many of those had not been delivered.
    pub lost_events: u64,
    /// It is the end of the log, and nothing says that it was ever synced. A crash in the middle of
    /// a write leaves this; the commits in it were never confirmed, so nothing is lost.
    pub is_torn_tail: bool,
}

impl Damage {
    pub(super) fn new(path: &Path, gap: Gap, lost_events: u64) -> Self {
        Self {
            path: path.to_owned(),
            bytes: gap.bytes,
            seqs: gap.seqs,
            lost_events,
            is_torn_tail: false,
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, Range { start, end }) = (&self.path, &self.bytes);
        if self.is_torn_tail {
            return write!(f, "{path:?} ends in an unfinished write at offset {start}");
        }
        if start < end {
            write!(f, "{path:?} is damaged at offsets {start}..{end}")?;
        } else if *start > Offset(0) {
            write!(f, "the log is missing after offset {start} of {path:?}")?;
        } else {
            write!(f, "a segment is missing: {path:?}")?;
        }
        if self.lost_events == 0 {
            return write!(f, "; no undelivered event lay there");
        }
        let (first, last) = (self.seqs.start, self.seqs.end - Seq(1));
        write!(
            f,
            "; {}, in sequence {first} to {last}",
            counted(self.lost_events, "event is lost", "events are lost")
        )
    }
}

/// The damage that an open channel has met.
#[derive(Default)]
pub(super) struct DamageLog {
    state: Mutex<Remembered>,
}

#[derive(Default)]
struct Remembered {
    recent: VecDeque<Damage>,
    quarantine_bytes: u64,
}

impl DamageLog {
    pub fn open(config: &FileChannelConfig) -> Self {
        let log = Self::default();
        let kept = quarantined(&*config.disk, &quarantine_dir(config)).unwrap_or_default();
        log.state.lock().quarantine_bytes = kept.iter().map(|(_, len)| len).sum();
        log
    }

    pub fn recent(&self) -> Vec<Damage> {
        self.state.lock().recent.iter().cloned().collect()
    }

    pub fn quarantine_bytes(&self) -> u64 {
        self.state.lock().quarantine_bytes
    }

    /// Logs the damage and keeps its bytes, which must happen before its events are written off.
    pub fn report(&self, config: &FileChannelConfig, segment: Option<&Segment>, damage: Damage) {
        let mut state = self.state.lock();
        let is_known = |known: &Damage| known.path == damage.path && known.bytes == damage.bytes;
        if damage.lost_events == 0 && state.recent.iter().any(is_known) {
            return;
        }
        let kept = match segment.filter(|_| !damage.bytes.is_empty()) {
            Some(segment) => match keep(config, segment, &damage, &mut state.quarantine_bytes) {
                Ok(path) => format!("; the bytes are kept in {path:?}"),
                Err(error) => format!("; the bytes could not be kept: {error}"),
            },
            None => String::new(),
        };
        let level = if damage.lost_events > 0 {
            log::Level::Error
        } else {
            log::Level::Warn
        };
        log::log!(level, "{damage}{kept}");
        if state.recent.len() == MAX_REMEMBERED {
            state.recent.pop_front();
        }
        state.recent.push_back(damage);
    }
}

fn quarantine_dir(config: &FileChannelConfig) -> PathBuf {
    config.data_dirs[0].join(QUARANTINE_DIR)
}

/// The quarantine's files and their lengths, from the oldest segment on.
fn quarantined(disk: &dyn Disk, dir: &Path) -> io::Result<VecDeque<(PathBuf, u64)>> {
    let mut names = disk::if_present(disk.list(dir))?.unwrap_or_default();
    names.sort();
    let with_len = |path: PathBuf| disk.metadata(&path).map(|file| (path, file.len));
    names.iter().map(|name| with_len(dir.join(name))).collect()
}

fn keep(
    config: &FileChannelConfig,
    segment: &Segment,
    damage: &Damage,
    total_bytes: &mut u64,
) -> io::Result<PathBuf> {
    let (disk, dir) = (&*config.disk, quarantine_dir(config));
    let start = damage.bytes.start;
    let end = damage
        .bytes
        .end
        .min(start + MAX_KEPT_BYTES.min(config.quarantine_bytes));
    let mut scanner = segment
        .scan(disk, ReadMode::Copied)
        .map_err(io::Error::other)?;
    let bytes = scanner.raw(start..end).map_err(io::Error::other)?;
    let path = dir.join(format!("{}.at-{start:010}", segment.id.file_name()));
    disk.create_dirs(&dir, Access::Private)?;
    let mut files = quarantined(disk, &dir)?;
    files.retain(|(other, _)| *other != path);
    *total_bytes = files.iter().map(|(_, len)| len).sum();
    while (*total_bytes + bytes.len() as u64 > config.quarantine_bytes
        || files.len() >= MAX_QUARANTINE_FILES)
        && let Some((oldest, len)) = files.pop_front()
    {
        disk.remove(&oldest)?;
        *total_bytes -= len;
    }
    disk.replace(&path, bytes, Access::Private)?;
    *total_bytes += bytes.len() as u64;
    Ok(path)
}
