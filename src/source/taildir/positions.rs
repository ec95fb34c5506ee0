//! Flume's position file, and beside it a record that tells our writing from an operator's.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::channel::record;
use crate::disk::{self, Access, Context, Disk, if_present, parent_of};
use crate::route::{CursorHome, Position};
use crate::source::file::{Mark, Stamp};

const MAX_BYTES: usize = 256 << 20;

/// Sources that are left with the default file share it.
static WRITING: Mutex<()> = Mutex::new(());

#[derive(Serialize, Deserialize, PartialEq, Eq, Hash)]
struct Entry {
    inode: u64,
    pos: u64,
    file: String,
}

impl Entry {
    fn of(mark: &Mark) -> Self {
        Self {
            inode: mark.identity.inode,
            pos: mark.offset,
            file: mark.path.to_string_lossy().into(),
        }
    }
}

/// What is about to be written to the position file. It is stored first.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    source: String,
    /// The position file until then. It is still so after a crash between the two writes.
    replaces: Option<Stamp>,
    marks: Vec<Position>,
    home: Option<CursorHome>,
}

impl Record {
    /// The default if it is damaged.
    fn decode(bytes: &[u8]) -> Self {
        // A record may end before its home, and a zero is `None`.
        let homeless = || record::deserialize(&[bytes, &[0]].concat());
        (record::deserialize(bytes).or_else(homeless)).unwrap_or_default()
    }
}

pub(super) struct PositionFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    source: String,
    /// The positions that someone else wrote, by inode and path.
    pub overrides: HashMap<(u64, PathBuf), u64>,
    /// What was last exported. It serves that source if its channels have no cursors.
    pub exported: Vec<Mark>,
    pub exporter: String,
    pub exporters_home: Option<CursorHome>,
    /// A checksum of the last export, which need not be repeated.
    written: Option<u32>,
}

impl PositionFile {
    pub fn open(disk: Arc<dyn Disk>, path: &Path, source: &str) -> anyhow::Result<Self> {
        let _lock = WRITING.lock();
        let read = |path: &Path| if_present(disk.read(path, MAX_BYTES)).doing("read", path);
        let json = read(path).context("cannot use the positionFile")?;
        let record = read(&record_path(path))?.filter(|_| json.is_some());
        let record = Record::decode(&record.unwrap_or_default());
        let marks: Vec<_> = record
            .marks
            .iter()
            .filter_map(Mark::from_position)
            .collect();
        let mut overrides = HashMap::new();
        if let Some(json) = json
            && stamp(&*disk, path)? != record.replaces
        {
            let own: HashSet<_> = marks.iter().map(Entry::of).collect();
            let (entries, fault) = parse(&json);
            if let Some(fault) = fault {
                tracing::warn!(
                    "source {source}: the positionFile {path:?} cannot be read beyond entry {}: {fault}",
                    entries.len()
                );
            }
            let changed = entries.into_iter().filter(|entry| !own.contains(entry));
            overrides.extend(changed.map(|entry| ((entry.inode, entry.file.into()), entry.pos)));
        }
        Ok(Self {
            exported: marks,
            exporter: record.source,
            exporters_home: record.home,
            disk,
            path: path.into(),
            source: source.into(),
            overrides,
            written: None,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts the last export in this source's name, since it may be renamed again before its first.
    pub fn claim(&self) -> anyhow::Result<()> {
        let (_lock, path) = (WRITING.lock(), record_path(&self.path));
        let stored = self.disk.read(&path, MAX_BYTES).doing("read", &path)?;
        let record = record::serialize(&Record {
            source: self.source.clone(),
            ..Record::decode(&stored)
        });
        let replaced = self.disk.replace(&path, &record, Access::Umask);
        Ok(replaced.doing("write", &path)?)
    }

    pub fn write(&mut self, marks: &[Mark], home: &CursorHome) -> anyhow::Result<()> {
        let json = serde_json::to_vec(&marks.iter().map(Entry::of).collect::<Vec<_>>())?;
        let checksum = Some(crc32fast::hash(&json));
        if checksum == self.written {
            return Ok(());
        }
        let _lock = WRITING.lock();
        let (disk, dir) = (&*self.disk, parent_of(&self.path));
        disk.create_dirs(dir, Access::Umask).doing("create", dir)?;
        let record = record::serialize(&Record {
            source: self.source.clone(),
            replaces: stamp(disk, &self.path)?,
            marks: marks.iter().map(Mark::to_position).collect(),
            home: Some(home.clone()),
        });
        for (path, bytes) in [(&record_path(&self.path), &record), (&self.path, &json)] {
            disk.replace(path, bytes, Access::Umask)
                .doing("write", path)?;
        }
        self.written = checksum;
        Ok(())
    }
}

fn record_path(path: &Path) -> PathBuf {
    path.with_added_extension("penstock")
}

fn stamp(disk: &dyn Disk, path: &Path) -> Result<Option<Stamp>, disk::Error> {
    let metadata = if_present(disk.metadata(path)).doing("examine", path)?;
    Ok(metadata.as_ref().map(Stamp::of))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_without_a_home_keeps_its_marks() {
        let record = Record::decode(b"\x02r1\x00\x01\x07\x01s");
        let (offset, state) = (7, b"s".into());
        assert_eq!(record.source, "r1");
        assert_eq!(record.marks, [Position { offset, state }]);
        assert!(record.home.is_none());
    }
}
