//! Flume's position file, and beside it a record of which entries Penstock wrote.
//!
//! Positions are exported for the way back to Flume, and never read back. Only those that Flume or
//! an operator wrote are imported. Several sources and agents can share one file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use bincode::Options as _;
use serde::{Deserialize, Serialize};

use crate::disk::{self, Access, Context, Disk, Open, if_present, parent_of};
use crate::ingest::Position;
use crate::ingest::file::{FilePosition, Stamp};
use crate::ingest::follow::{Groups, Offset};

const MAX_BYTES: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Entry {
    inode: u64,
    pos: u64,
    file: String,
}

impl Entry {
    fn new(inode: u64, pos: u64, path: &Path) -> Self {
        let file = path.to_string_lossy().into();
        Self { inode, pos, file }
    }

    fn checksum(&self) -> u32 {
        crc32fast::hash(&crate::channel::record::serialize(self))
    }
}

/// The checksums of the exported entries. It is stored before the position file is.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    exported: Vec<u32>,
    /// The position file until then, which it still is after a crash between the two writes.
    replaces: Option<(Stamp, Vec<u32>)>,
}

impl Record {
    /// Those that apply to the position file as `stamp` describes it. `None` stands for all.
    fn exported(bytes: &[u8], stamp: Stamp) -> Option<HashSet<u32>> {
        if let Ok(Self { exported, replaces }) = serde_json::from_slice(bytes) {
            let earlier = replaces.filter(|(replaced, _)| *replaced == stamp);
            return Some(earlier.map_or(exported, |it| it.1).into_iter().collect());
        }
        // In format 2 it had a source's name, the stamp, and marks.
        let options = bincode::options().allow_trailing_bytes();
        let (_, replaces, marks): (String, Option<Stamp>, Vec<Position>) =
            options.deserialize(bytes).unwrap_or_default();
        let marks = marks.iter().filter_map(FilePosition::from_position);
        let checksums =
            marks.map(|it| Entry::new(it.identity.inode, it.offset, &it.path).checksum());
        (replaces != Some(stamp)).then(|| checksums.collect())
    }
}

/// What the position file has: its stamp, and each entry with whether it was exported.
type Stored = (Option<Stamp>, Vec<(Entry, bool)>);

pub(super) struct PositionFile {
    disk: Arc<dyn Disk>,
    pub path: PathBuf,
    /// A checksum of the last export, which need not be repeated.
    written: Option<u32>,
}

impl PositionFile {
    /// Also gives the positions that someone else wrote.
    pub fn open(
        disk: Arc<dyn Disk>,
        path: PathBuf,
        source: &str,
    ) -> anyhow::Result<(Self, Vec<Offset>)> {
        let file = Self {
            disk,
            path,
            written: None,
        };
        let ((_, entries), fault) = file.read().context("cannot use the positionFile")?;
        if let Some(fault) = fault {
            let (path, count) = (&file.path, entries.len());
            tracing::warn!(
                "source {source}: the positionFile {path:?} cannot be read beyond entry {count}: {fault}"
            );
        }
        let imports = entries.into_iter().filter(|(_, is_exported)| !is_exported);
        let offset = |(Entry { inode, pos, file }, _)| Offset {
            inode,
            byte: pos,
            path: file.into(),
        };
        Ok((file, imports.map(offset).collect()))
    }

    /// All the files that it is made of, at one time or another.
    pub fn files(&self) -> Vec<PathBuf> {
        let files = [self.path.clone(), self.record_path()].into_iter();
        files
            .flat_map(|path| [path.with_added_extension("new"), path])
            .collect()
    }

    fn record_path(&self) -> PathBuf {
        self.path.with_added_extension("penstock")
    }

    fn read(&self) -> Result<(Stored, Option<serde_json::Error>), disk::Error> {
        let (disk, path) = (&*self.disk, &self.path);
        let stamp = || {
            let file = if_present(disk.open(path, Open::Read).and_then(|file| file.metadata()));
            file.map(|it| it.as_ref().map(Stamp::of))
                .doing("examine", path)
        };
        let read = |path: &Path| if_present(disk.read(path, MAX_BYTES)).doing("read", path);
        let mut before = stamp()?;
        loop {
            let Some(current) = before else {
                return Ok(((None, Vec::new()), None));
            };
            let (json, record) = (read(path)?, read(&self.record_path())?);
            // Another agent may have exported in between.
            before = stamp()?;
            if before == Some(current) {
                let exported = Record::exported(&record.unwrap_or_default(), current);
                let is_exported = |entry: &Entry| {
                    exported
                        .as_ref()
                        .is_none_or(|it| it.contains(&entry.checksum()))
                };
                let (entries, fault) = parse(&json.unwrap_or_default());
                let entries = entries
                    .into_iter()
                    .map(|entry| (is_exported(&entry), entry));
                return Ok((
                    (before, entries.map(|(flag, entry)| (entry, flag)).collect()),
                    fault,
                ));
            }
        }
    }

    /// Replaces the entries of `groups`, and keeps those of other sources' files.
    pub fn write(&mut self, mut offsets: Vec<Offset>, groups: &Groups) -> anyhow::Result<()> {
        offsets.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        let own: Vec<_> = offsets
            .iter()
            .map(|it| Entry::new(it.inode, it.byte, &it.path))
            .collect();
        let checksum = Some(crc32fast::hash(&crate::channel::record::serialize(&own)));
        if checksum == self.written {
            return Ok(());
        }
        let (disk, dir) = (&*self.disk, parent_of(&self.path));
        disk.create_dirs(dir, Access::Umask).doing("create", dir)?;
        let _lock = lock(dir)?;
        let ((stamp, mut entries), _) = self.read()?;
        let exported = |entries: &[(Entry, bool)]| {
            entries
                .iter()
                .filter(|it| it.1)
                .map(|it| it.0.checksum())
                .collect()
        };
        let replaces = stamp.map(|stamp| (stamp, exported(&entries)));
        let names: HashSet<_> = own.iter().map(|entry| &entry.file).collect();
        entries.retain(|(Entry { file, .. }, _)| {
            let path = Path::new(file);
            !names.contains(file)
                && groups.containing(path).is_none()
                && disk.metadata(path).is_ok()
        });
        entries.extend(own.into_iter().map(|entry| (entry, true)));
        let record = serde_json::to_vec(&Record {
            exported: exported(&entries),
            replaces,
        })?;
        let json = serde_json::to_vec(&entries.iter().map(|it| &it.0).collect::<Vec<_>>())?;
        for (path, bytes) in [(&self.record_path(), &record), (&self.path, &json)] {
            disk.replace(path, bytes, Access::Umask)
                .doing("write", path)?;
        }
        self.written = checksum;
        Ok(())
    }
}

/// Keeps other exports out of `dir`, where its file system has locks.
fn lock(dir: &Path) -> anyhow::Result<Option<std::fs::File>> {
    let Ok(file) = std::fs::File::open(dir) else {
        return Ok(None);
    };
    for _ in 0..100 {
        match file.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            _ => return Ok(Some(file)),
        }
    }
    anyhow::bail!("another process has locked {dir:?}")
}

/// The entries before the first fault. Flume can leave its file cut off or empty.
fn parse(json: &[u8]) -> (Vec<Entry>, Option<serde_json::Error>) {
    struct Collect<'a>(&'a mut Vec<Entry>);

    impl<'de> serde::de::Visitor<'de> for Collect<'_> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a list of positions")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
            while let Some(entry) = list.next_element()? {
                self.0.push(entry);
            }
            Ok(())
        }
    }

    let (text, ..) = encoding_rs::UTF_8.decode(json);
    let mut entries = Vec::new();
    let mut parser = serde_json::Deserializer::from_str(&text);
    let result = serde::Deserializer::deserialize_seq(&mut parser, Collect(&mut entries));
    (entries, result.err().filter(|_| !text.trim().is_empty()))
}
