//! A channel's directories: which files they hold, and whether they are all there.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Damage;
use crate::channel::{Error, Result, record};
use crate::disk::{self, Access, Context, Disk};
use crate::wal::{
    Gap, HeaderRead, LogId, Offset, ReadMode, Scanner, SegmentHeader, SegmentId, Seq,
};

/// The file that marks a directory as a channel's.
pub const STAMP_FILE: &str = "penstock.id";

/// A segment file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// What its name says.
    pub id: SegmentId,
    /// Where it is.
    pub path: PathBuf,
}

impl Segment {
    pub(super) fn scan(&self, disk: &dyn Disk, mode: ReadMode) -> Result<Scanner, disk::Error> {
        Scanner::open(disk, &self.path, self.id, mode)
    }

    /// Its header, or `None` if that is damaged or the file has gone.
    pub(super) fn header(&self, disk: &dyn Disk) -> Result<Option<SegmentHeader>> {
        let mut scanner = match self.scan(disk, ReadMode::Copied) {
            Err(error) if error.is_not_found() => return Ok(None),
            result => result?,
        };
        match scanner.header()? {
            HeaderRead::Valid(header) => Ok(Some(header)),
            HeaderRead::Invalid | HeaderRead::Foreign(_) => Ok(None),
            HeaderRead::NewerFormat(version) => Err(Error::NewerFormat {
                path: self.path.clone(),
                version,
            }),
        }
    }
}

/// The newest segment, going by the names alone.
pub(super) fn newest_segment(disk: &dyn Disk, dirs: &[PathBuf]) -> Result<Option<SegmentId>> {
    let mut ids = Vec::new();
    for dir in dirs {
        let names = disk.list(dir).doing("list", dir)?;
        ids.extend(names.iter().filter_map(|it| SegmentId::from_file_name(it)));
    }
    Ok(ids.into_iter().max_by_key(|id| id.number))
}

/// Marks a directory as a channel's, so that an empty mount point is not taken for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp {
    channel: LogId,
    /// How many data directories the channel has.
    directories: u32,
}

/// What a channel's data directories hold.
pub(super) struct Layout {
    /// `None` if nothing there names a channel.
    pub channel: Option<LogId>,
    /// Oldest first.
    pub segments: Vec<Segment>,
    directories: Vec<Directory>,
}

struct Directory {
    path: PathBuf,
    stamp: Option<Stamp>,
    /// It has a stamp, even a damaged one, or segments.
    is_claimed: bool,
}

impl Layout {
    /// Looks, and changes nothing.
    pub fn discover(disk: &dyn Disk, dirs: &[PathBuf]) -> Result<Self> {
        let mut layout = Self {
            channel: None,
            segments: Vec::new(),
            directories: Vec::new(),
        };
        for dir in dirs {
            layout.add(disk, dir)?;
        }
        layout.segments.sort_by_key(|segment| segment.id.number);
        layout.segments.dedup_by_key(|segment| segment.id);
        layout.check_complete()?;
        layout.check_order()?;
        Ok(layout)
    }

    fn add(&mut self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        let names = disk::if_present(disk.list(dir))
            .doing("list", dir)?
            .unwrap_or_default();
        let segments: Vec<_> = names
            .iter()
            .filter_map(|name| SegmentId::from_file_name(name).map(|id| (id, dir.join(name))))
            .map(|(id, path)| Segment { id, path })
            .collect();
        let stamp: Option<Stamp> = record::read_file(disk, &dir.join(STAMP_FILE))?;
        let newest = segments.iter().max_by_key(|segment| segment.id.number);
        let header = newest
            .map(|segment| segment.header(disk))
            .transpose()?
            .flatten();
        let named = [
            stamp.map(|stamp| stamp.channel),
            header.map(|header| header.channel),
        ];
        for channel in named.into_iter().flatten() {
            if *self.channel.get_or_insert(channel) != channel {
                return Err(Error::WrongDirectories {
                    dir: dir.to_owned(),
                    problem: "holds files of another channel: each needs directories of its own"
                        .into(),
                });
            }
        }
        self.directories.push(Directory {
            path: dir.to_owned(),
            stamp,
            is_claimed: !segments.is_empty() || names.iter().any(|name| name == STAMP_FILE),
        });
        self.segments.extend(segments);
        Ok(())
    }

    /// Whether any directory holds part of a channel.
    pub fn exists(&self) -> bool {
        self.claimed() > 0
    }

    pub fn has_segments_in(&self, dir: &Path) -> bool {
        self.segments
            .iter()
            .any(|segment| segment.path.parent() == Some(dir))
    }

    /// Whether there is a segment for `seq`, and none is missing after that one.
    pub fn is_unbroken_from(&self, seq: Seq) -> bool {
        let after = self
            .segments
            .partition_point(|segment| segment.id.first_seq <= seq);
        let follows = |pair: &[Segment]| pair[0].id.number + 1 == pair[1].id.number;
        after > 0 && self.segments[after - 1..].windows(2).all(follows)
    }

    /// The stamps that are missing or damaged. Opening the channel writes them again.
    pub fn damaged_stamps(&self) -> Vec<Damage> {
        let damaged = self
            .directories
            .iter()
            .filter(|dir| dir.is_claimed && dir.stamp.is_none());
        let stamp_bytes = record::seal(&Stamp::default()).len() as u64;
        let gap = Gap {
            bytes: Offset(0)..Offset(stamp_bytes),
            seqs: Seq(0)..Seq(0),
        };
        damaged
            .map(|dir| Damage::new(&dir.path.join(STAMP_FILE), gap.clone(), 0))
            .collect()
    }

    fn claimed(&self) -> u32 {
        self.directories.iter().filter(|dir| dir.is_claimed).count() as u32
    }

    /// A directory that holds nothing of a channel.
    pub fn unclaimed(&self) -> Option<&Path> {
        let dir = self.directories.iter().find(|dir| !dir.is_claimed)?;
        Some(&dir.path)
    }

    /// Names say where events lie, so a stray or renamed file would hide some.
    fn check_order(&self) -> Result<()> {
        let clashes = |[earlier, later]: &&[Segment; 2]| {
            earlier.id.number == later.id.number || earlier.id.first_seq > later.id.first_seq
        };
        let Some([earlier, later]) = self.segments.array_windows().find(clashes) else {
            return Ok(());
        };
        Err(Error::WrongDirectories {
            dir: disk::parent_of(&later.path).into(),
            problem: format!(
                "holds {:?}, which cannot follow {:?}: move away the one that does not belong",
                later.id.file_name(),
                earlier.path
            ),
        })
    }

    fn check_complete(&self) -> Result<()> {
        let stamps = self.directories.iter().filter_map(|dir| dir.stamp);
        let (found, expected) = (self.claimed(), stamps.map(|stamp| stamp.directories).max());
        let Some(expected) = expected.filter(|expected| *expected > found) else {
            return Ok(());
        };
        let (dir, problem) = match self.directories.iter().find(|dir| !dir.is_claimed) {
            Some(empty) => (empty, "holds nothing of its channel: is its disk mounted?"),
            None => (
                &self.directories[0],
                "is not the whole channel: name all of its directories.",
            ),
        };
        Err(Error::WrongDirectories {
            dir: dir.path.clone(),
            problem: format!(
                "{problem} Found {found} of {expected}. To go on without the rest, \
                 delete {STAMP_FILE} in those that remain"
            ),
        })
    }

    /// Stamps the directories that lack a current stamp.
    pub fn stamp(&mut self, disk: &dyn Disk, channel: LogId) -> Result<()> {
        // New directories are claimed before the count rises, so a crash never leaves it too high.
        let passes = [
            (
                fail_point!(
                    "engine/claim-before-count",
                    self.claimed().max(1),
                    self.directories.len() as u32
                ),
                true,
            ),
            (self.directories.len() as u32, false),
        ];
        for (directories, only_new) in passes {
            let stamp = Stamp {
                channel,
                directories,
            };
            let bytes = record::seal(&stamp);
            for dir in &mut self.directories {
                let path = dir.path.join(STAMP_FILE);
                // One of an older format version would let in a release that takes new frames for damage.
                let is_current = || disk.read(&path, bytes.len()).is_ok_and(|old| old == bytes);
                if (only_new && dir.is_claimed) || is_current() {
                    continue;
                }
                match disk
                    .replace(&path, &bytes, Access::Private)
                    .doing("write", &path)
                {
                    // A full disk must not keep a channel from draining.
                    Err(error) if error.is_full() && dir.is_claimed => {}
                    result => result?,
                }
                dir.is_claimed = true;
            }
        }
        Ok(())
    }
}
