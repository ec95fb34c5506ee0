//! The local file system, as a store.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::cursor::{FileCursor, Identity};
use super::store::{OpenFile, Store};
use crate::disk::{self, Access, Context as _, Disk, Error, File, Kind, Metadata, Open};

#[derive(Clone)]
pub(in crate::sink) struct Local(pub Arc<dyn Disk>);

impl Local {
    fn examine(&self, path: &Path) -> Result<Option<Metadata>, Error> {
        disk::if_present(self.0.metadata(path)).doing("examine", path)
    }
}

impl Store for Local {
    fn address(&self) -> &str {
        ""
    }

    fn prepare(&self, path: &Path, final_path: Option<&Path>) -> Result<bool, Error> {
        let dir = disk::parent_of(path);
        if self.examine(dir)?.is_none() {
            let created = self.0.create_dirs(dir, Access::Umask);
            created.doing("create the directory", dir)?;
        }
        for path in final_path.into_iter().chain([path]) {
            let found = disk::if_present(self.0.metadata(path));
            if found.doing("create", path)?.is_some() {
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
        let synced = disk::if_present(self.0.sync_dir(dir));
        synced.doing("sync", dir).map(drop)
    }

    fn sync_ancestors(&self, dir: &Path) -> Result<(), Error> {
        self.0.sync_ancestors(dir).doing("sync the way to", dir)
    }

    fn find(&self, cursor: &FileCursor, _: bool) -> Result<Option<u64>, Error> {
        let is_ours = |found: &Metadata| match cursor.identity {
            Some(identity) => identity == Identity::of(found),
            None => found.kind == Kind::File && found.len == 0,
        };
        let found = self.examine(cursor.path())?;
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
        let mut file = match self.0.open(path, Open::Write) {
            // Someone made a complete file read-only.
            Err(error) if stays && error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            file => file.doing("open", path)?,
        };
        file.set_len(keep).doing("cut back", path)?;
        if !trailer.is_empty() {
            file.write_at(trailer, keep).doing_at("write", path, keep)?;
        }
        file.sync().doing("sync", path)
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
        self.file.sync().doing("sync", path)
    }

    fn was_disturbed(&self, cursor: &FileCursor) -> Result<bool, Error> {
        let found = self.store.examine(cursor.path())?;
        let found = found.map(|found| (Identity::of(&found), found.len));
        Ok(found != Some((self.identity, cursor.len)))
    }
}
