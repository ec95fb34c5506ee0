//! The local file system, as a store.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;

use super::cursor::{FileCursor, Identity};
use super::store::{FileState, OpenFile, Store};
use crate::disk::{self, Access, Context as _, Disk, Error, File, Kind, Metadata, Open, Purpose};

/// The extended attribute of a finished file.
const FINISHED: &str = "user.penstock.finished";

#[derive(Clone)]
pub(crate) struct Local(Arc<dyn Disk>);

impl Local {
    pub fn new(disk: &Arc<dyn Disk>) -> Self {
        Self(disk::checking_links(disk, Purpose::Output))
    }

    fn examine(&self, path: &Path) -> Result<Option<Metadata>, Error> {
        match disk::if_present(self.0.metadata(path)) {
            Err(error) if is_unreachable(&error) => Ok(None),
            found => found.doing("examine", path),
        }
    }

    /// The error for `dir`, or one that names a link on the way to it that leads nowhere.
    fn blame_broken_link(&self, dir: &Path, error: io::Error) -> io::Error {
        let is_broken = |path: &&Path| {
            let errno = |error| Errno::from_io_error(&error);
            self.0.is_link(path)
                && (self.0.metadata(path))
                    .is_err_and(|it| matches!(errno(it), Some(Errno::NOENT | Errno::LOOP)))
        };
        dir.ancestors().find(is_broken).map_or(error, |link| {
            let message = format!("the link {link:?} leads nowhere");
            io::Error::new(io::ErrorKind::NotADirectory, message)
        })
    }

    /// Opens the cursor's file, and no other that has got its name meanwhile.
    fn open(&self, cursor: &FileCursor, how: Open) -> io::Result<Box<dyn File>> {
        let file = self.0.open(cursor.path(), how)?;
        let found = Identity::of(&file.metadata()?);
        match cursor.identity.is_none_or(|identity| identity == found) {
            true => Ok(file),
            false => Err(io::Error::other("another file has its name")),
        }
    }
}

/// Whether a path leads through a file, a loop or a refused link. Nothing there is the sink's.
fn is_unreachable(error: &io::Error) -> bool {
    disk::is_refused_link(error)
        || matches!(
            Errno::from_io_error(error),
            Some(Errno::NOTDIR | Errno::LOOP)
        )
}

impl Store for Local {
    fn address(&self) -> &str {
        ""
    }

    fn max_file_bytes(&self) -> u64 {
        crate::component::resources::max_file_bytes()
    }

    fn check(&self, dir: &Path) -> Result<(), Error> {
        let found = self.0.metadata(dir).doing("examine", dir)?;
        match found.kind {
            Kind::Directory => Ok(()),
            _ => Err(io::ErrorKind::NotADirectory.into()).doing("use", dir),
        }
    }

    fn prepare(&self, path: &Path, final_path: Option<&Path>) -> Result<bool, Error> {
        let dir = disk::parent_of(path);
        if self.examine(dir)?.is_none() {
            let created = self.0.create_dirs(dir, Access::Umask);
            // It passes over a link that leads nowhere, at the end of the path.
            let created = created.and_then(|()| self.0.metadata(dir));
            let created = created.map_err(|error| self.blame_broken_link(dir, error));
            created.doing("create the directory", dir)?;
        }
        for path in final_path.into_iter().chain([path]) {
            let found = disk::if_present(self.0.metadata(path));
            if self.0.is_link(path) || found.doing("create", path)?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn create(&self, cursor: &FileCursor, _: &[u8]) -> Result<Option<Box<dyn OpenFile>>, Error> {
        let path = cursor.path();
        let file = match self.0.open(path, Open::Create(Access::Umask)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
            file => file.doing("create", path)?,
        };
        Ok(Some(Box::new(LocalFile {
            identity: Identity::of(&file.metadata().doing("examine", path)?),
            store: self.clone(),
            file,
        })))
    }

    fn sync_dir(&self, dir: &Path) -> Result<(), Error> {
        match disk::if_present(self.0.sync_dir(dir)) {
            Err(error) if is_unreachable(&error) => Ok(()),
            synced => synced.doing("sync", dir).map(drop),
        }
    }

    fn sync_ancestors(&self, dir: &Path) -> Result<(), Error> {
        self.0.sync_ancestors(dir).doing("sync the way to", dir)
    }

    /// If the file cannot be opened, whatever is tried next reports that.
    fn state(&self, cursor: &FileCursor, _: bool) -> Result<FileState, Error> {
        let file = self.open(cursor, Open::Read);
        Ok(file.map_or_else(
            |_| FileState::default(),
            |file| FileState {
                len: file.metadata().ok().map(|found| found.len),
                is_finished: file.has_attribute(FINISHED),
                has_writer: file.has_writer(),
            },
        ))
    }

    fn mark_finished(&self, cursor: &FileCursor) {
        // Only a copy of the channel would miss the mark.
        let _ = (self.open(cursor, Open::Read)).and_then(|file| file.set_attribute(FINISHED));
    }

    fn find(&self, cursor: &FileCursor, _: bool) -> Result<Option<u64>, Error> {
        let is_ours = |found: &Metadata| match cursor.identity {
            Some(identity) => identity == Identity::of(found),
            None => found.kind == Kind::File && found.len == 0,
        };
        let found = self.examine(cursor.path())?;
        let found = found.filter(|_| !self.0.is_link(cursor.path()));
        Ok(found.filter(is_ours).map(|found| found.len))
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut file = self.0.open(path, Open::Read).doing("open", path)?;
        let read = file.read_at(&mut bytes, range.start);
        bytes.truncate(read.doing_at("read", path, range.start)?);
        Ok(bytes)
    }

    /// It syncs even if there is nothing to cut, because an earlier recovery may have failed to.
    fn cut(&self, cursor: &FileCursor, len: u64, keep: u64, trailer: &[u8]) -> Result<(), Error> {
        let (path, stays) = (cursor.path(), len == keep && trailer.is_empty());
        let mut file = match self.open(cursor, Open::Write) {
            // Someone made a complete file read-only.
            Err(error) if stays && error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            file => file.doing("open", path)?,
        };
        if !fail_point!("pipeline/cut-uncommitted-bytes") {
            file.set_len(keep).doing("cut back", path)?;
        }
        if !trailer.is_empty() {
            file.write_at(trailer, keep).doing_at("write", path, keep)?;
        }
        if !fail_point!("pipeline/sync-cut") {
            file.sync().doing("sync", path)?;
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<(), Error> {
        self.0.remove(path).doing("remove", path)
    }

    fn rename(&self, cursor: &FileCursor, to: &Path) -> Result<bool, Error> {
        match self.0.rename_new(cursor.path(), to) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            renamed => renamed.doing("rename", cursor.path()).map(|()| true),
        }
    }
}

struct LocalFile {
    store: Local,
    file: Box<dyn File>,
    identity: Identity,
}

impl OpenFile for LocalFile {
    fn identity(&self) -> Option<Identity> {
        Some(self.identity)
    }

    fn append(&mut self, cursor: &FileCursor, bytes: &[u8]) -> Result<(), Error> {
        let (path, offset) = (cursor.path(), cursor.len);
        let written = self.file.write_at(bytes, offset);
        written.doing_at("write", path, offset)?;
        if !fail_point!("pipeline/sync-output") {
            self.file.sync().doing("sync", path)?;
        }
        Ok(())
    }

    fn was_disturbed(&self, cursor: &FileCursor) -> Result<bool, Error> {
        let found = self.store.examine(cursor.path())?;
        let found = found.map(|found| (Identity::of(&found), found.len));
        Ok(found != Some((self.identity, cursor.len)))
    }
}
