//! Keeping a finished file from being read again, and then forgetting its stream.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::channel::record;
use crate::disk::{self, Access, Context, Disk, Open, if_present, parent_of};
use crate::ingest::file::{FilePosition, Stamp};
use crate::ingest::{ChannelWriter, Position, StreamId};

const NOTE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Policy {
    Rename,
    Delete,
    /// The file stays, and a note of the same name is made in the tracker directory.
    Note,
}

/// What the tracker directory says of a file.
pub(super) enum Noted {
    No,
    Finished,
    /// Another file of this name was finished, or this one when it ended at the mark.
    Earlier(Option<FilePosition>),
}

pub(super) struct Retirer {
    disk: Arc<dyn Disk>,
    policy: Policy,
    suffix: String,
    spool_dir: PathBuf,
    tracker_dir: PathBuf,
    unsynced_dirs: BTreeSet<PathBuf>,
    /// To be forgotten once those directories are synced.
    streams: Vec<StreamId>,
}

impl Retirer {
    pub fn new(
        disk: Arc<dyn Disk>,
        policy: Policy,
        suffix: &str,
        spool_dir: &Path,
        tracker_dir: &Path,
    ) -> Self {
        Self {
            disk,
            policy,
            suffix: suffix.into(),
            spool_dir: spool_dir.into(),
            tracker_dir: tracker_dir.into(),
            unsynced_dirs: BTreeSet::new(),
            streams: Vec::new(),
        }
    }

    /// Whether a retired file stays where it is.
    pub fn leaves_files(&self) -> bool {
        self.policy == Policy::Note
    }

    pub fn deletes_files(&self) -> bool {
        self.policy == Policy::Delete
    }

    /// Renames, deletes or notes a file that was read to `end`. Gives its new name if the usual
    /// one was taken.
    pub fn retire(&mut self, end: &FilePosition, stamp: Stamp) -> io::Result<Option<PathBuf>> {
        let path = &end.path;
        match self.policy {
            Policy::Delete => self.disk.remove(path)?,
            Policy::Note => self.write_note(end, stamp)?,
            Policy::Rename => match self.disk.rename_new(path, &self.with_suffix(path, "")) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let other =
                        self.with_suffix(path, &format!(".{:08x}", self.disk.random() as u32));
                    self.disk.rename_new(path, &other)?;
                    return Ok(Some(other));
                }
                result => result?,
            },
        }
        Ok(None)
    }

    /// Forgets `stream` as soon as whatever has happened to the file at `path` is durable.
    pub fn forget_later(&mut self, path: &Path, stream: Option<StreamId>) {
        self.streams.extend(stream);
        if !fail_point!("pipeline/sync-retirement") {
            self.sync_later(parent_of(path));
        }
        if self.policy == Policy::Note {
            // An earlier run may have created any of these, and not lived to sync it.
            let note = self.note_path(path);
            let depth = note.iter().count() - parent_of(&self.tracker_dir).iter().count();
            for dir in note.ancestors().skip(1).take(depth) {
                if !fail_point!("pipeline/sync-tracker") {
                    self.sync_later(dir);
                }
            }
        }
    }

    pub fn unsynced_streams(&self) -> usize {
        self.streams.len()
    }

    /// One sync of each directory serves all the files retired since the last.
    pub fn sync(&mut self, writer: &mut ChannelWriter) -> Result<(), disk::Error> {
        while let Some(dir) = self.unsynced_dirs.first() {
            match if_present(self.disk.sync_dir(dir)) {
                // Nothing can have changed there, or the file system has no such call.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::ReadOnlyFilesystem | ErrorKind::InvalidInput
                    ) => {}
                result => drop(result.doing("sync", dir)?),
            }
            self.unsynced_dirs.pop_first();
        }
        self.streams
            .drain(..)
            .for_each(|stream| writer.forget(stream));
        Ok(())
    }

    pub fn noted(&self, path: &Path, stamp: Stamp) -> io::Result<Noted> {
        if self.policy != Policy::Note {
            return Ok(Noted::No);
        }
        let note = self.note_path(path);
        let Some(bytes) = if_present(self.disk.read(&note, NOTE_BYTES))? else {
            return Ok(Noted::No);
        };
        Ok(match record::deserialize::<(Stamp, Position)>(&bytes) {
            // A copy of the directory has other inodes, but is no less finished.
            Some((then, _))
                if (then.len, then.modified_nanos) == (stamp.len, stamp.modified_nanos) =>
            {
                Noted::Finished
            }
            Some((_, end)) => Noted::Earlier(FilePosition::from_position(&end)),
            // Flume's notes are empty, and a power cut can leave ours so.
            None if Stamp::of(&self.disk.metadata(&note)?).modified_nanos
                >= stamp.modified_nanos =>
            {
                Noted::Finished
            }
            None => Noted::Earlier(None),
        })
    }

    /// Where Flume's tracker says that it stopped, and in which file.
    pub fn flume_position(&self) -> Option<(PathBuf, u64)> {
        use apache_avro::types::Value;
        let tracker = self.tracker_dir.join(".flumespool-main.meta");
        let bytes = self.disk.read(&tracker, 256 << 20).ok()?;
        let reader = apache_avro::Reader::new(bytes.as_slice()).ok()?;
        let path = String::from_utf8(reader.user_metadata().get("file")?.clone()).ok()?;
        let path = std::path::absolute(path).ok()?;
        let modified = |path| Some(self.disk.metadata(path).ok()?.modified);
        // A file that has changed since is not the one that Flume was reading.
        if modified(&path)? > modified(&tracker)? {
            return None;
        }
        match reader.map_while(Result::ok).last()? {
            Value::Record(fields) => match fields.first()? {
                (_, Value::Long(offset)) => Some((path, u64::try_from(*offset).ok()?)),
                _ => None,
            },
            _ => None,
        }
    }

    /// Flume's tracker must not outlive its file, or it would apply to the next of that name.
    pub fn remove_flume_position(&mut self) -> io::Result<()> {
        let tracker_dir = self.tracker_dir.clone();
        self.sync_later(&tracker_dir);
        self.disk
            .remove_if_present(&tracker_dir.join(".flumespool-main.meta"))
    }

    fn sync_later(&mut self, dir: &Path) {
        if !self.unsynced_dirs.contains(dir) {
            self.unsynced_dirs.insert(dir.into());
        }
    }

    /// Only its name has to be durable, so the note itself is not synced.
    fn write_note(&self, end: &FilePosition, stamp: Stamp) -> io::Result<()> {
        let note = self.note_path(&end.path);
        let create = || self.disk.open(&note, Open::Create(Access::Umask));
        let mut file = match create() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.disk.create_dirs(parent_of(&note), Access::Umask)?;
                create()
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.disk.remove(&note)?;
                create()
            }
            result => result,
        }?;
        file.write_at(&record::serialize(&(stamp, end.to_position())), 0)
            .inspect_err(|_| drop(self.disk.remove(&note)))
    }

    fn note_path(&self, path: &Path) -> PathBuf {
        let relative = path.strip_prefix(&self.spool_dir).unwrap_or(path);
        self.with_suffix(&self.tracker_dir.join(relative), "")
    }

    pub fn with_suffix(&self, path: &Path, infix: &str) -> PathBuf {
        let mut name = path.as_os_str().to_owned();
        name.push(infix);
        name.push(&self.suffix);
        name.into()
    }
}
