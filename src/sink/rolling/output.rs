//! The open file.

use std::io;
use std::time::{Duration, Instant};

use super::NextPath;
use super::cursor::{self, FileCursor, Identity};
use super::recovery::Written;
use crate::channel::record;
use crate::codec::serializer::Framing;
use crate::disk::{self, Access, Context as _, File, Open};
use crate::metrics::{Links, OpenLink};
use crate::sink::Context;

pub(super) struct Output {
    file: Box<dyn File>,
    /// Its length is that which is synced.
    cursor: FileCursor,
    written: Written,
    opened: Instant,
    _counted: OpenLink,
}

impl Output {
    /// Creates the next file, and returns once recovery would find it.
    pub fn create(
        context: &Context,
        next_path: &mut NextPath,
        framing: Option<Framing>,
        files: &Links,
    ) -> anyhow::Result<Self> {
        let disk = &context.disk;
        let (mut cursor, file) = loop {
            let path = next_path();
            let dir = disk::parent_of(&path);
            if disk::if_present(disk.metadata(dir))
                .doing("examine", dir)?
                .is_none()
            {
                disk.create_dirs(dir, Access::Umask)
                    .doing("create the directory", dir)?;
            }
            if disk::if_present(disk.metadata(&path))
                .doing("create", &path)?
                .is_some()
            {
                continue;
            }
            // The name goes first, so that a crash straight after the creation leaves no litter.
            let cursor = FileCursor {
                path: path.clone().into(),
                identity: None,
                len: 0,
                framing: framing.clone(),
            };
            cursor::commit(context, Some(&cursor))?;
            match disk.open(&path, Open::Create(Access::Umask)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                file => break (cursor, file.doing("create", &path)?),
            }
        };
        let identity = Identity::of(&file.metadata().doing("examine", cursor.path())?);
        let dir = disk::parent_of(cursor.path());
        disk.sync_dir(dir).doing("sync", dir)?;
        disk.sync_ancestors(dir).doing("sync the way to", dir)?;
        cursor.identity = Some(identity);
        cursor::commit(context, Some(&cursor))?;
        Ok(Self {
            file,
            cursor,
            written: Written::new(context, identity, 0),
            opened: Instant::now(),
            _counted: files.open(),
        })
    }

    /// Writes and syncs.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), disk::Error> {
        let (path, offset) = (self.cursor.path(), self.cursor.len);
        self.written.len = offset + bytes.len() as u64;
        self.file
            .write_at(bytes, offset)
            .doing_at("write", path, offset)?;
        self.file.sync().doing("sync", path)?;
        self.cursor.len = self.written.len;
        Ok(())
    }

    /// Whether someone has deleted, moved, replaced, cut or extended the file.
    pub fn was_disturbed(&self, context: &Context) -> Result<bool, disk::Error> {
        let path = self.cursor.path();
        let found = disk::if_present(context.disk.metadata(path)).doing("examine", path)?;
        let found = found.map(|found| (Some(Identity::of(&found)), found.len));
        let is_disturbed = found != Some((self.cursor.identity, self.cursor.len));
        if is_disturbed {
            let sink = &context.name;
            tracing::info!("sink {sink}: {path:?} was moved or changed, so a new file follows it");
        }
        Ok(is_disturbed)
    }

    /// The cursor's value that commits what is synced.
    pub fn cursor(&self) -> Vec<u8> {
        record::serialize(&self.cursor)
    }

    pub fn framing(&self) -> Option<&Framing> {
        self.cursor.framing.as_ref()
    }

    pub fn len(&self) -> u64 {
        self.cursor.len
    }

    pub fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    /// Closes the file after an error.
    pub fn abandon(self) -> Written {
        self.written
    }
}
