//! What a place for files must provide. Every call blocks, and any may be made from many threads.

use std::ops::Range;
use std::path::Path;

use super::cursor::{FileCursor, Identity};
use crate::disk::Error;

/// What a store can tell of a file without disturbing its writer. `None` is for not knowing.
#[derive(Default)]
pub(crate) struct FileState {
    pub len: Option<u64>,
    /// Whether a file that keeps its name has been closed or [marked](Store::mark_finished).
    pub is_finished: Option<bool>,
    pub has_writer: Option<bool>,
}

pub(crate) trait Store: Send + Sync {
    /// Tells it from other stores, and has no secret in it. Empty for the local file system.
    fn address(&self) -> &str;

    /// Whether a file is stored whole when it is created, and cannot grow.
    fn takes_whole_files(&self) -> bool {
        false
    }

    /// The largest file that can be written to it.
    fn max_file_bytes(&self) -> u64 {
        u64::MAX
    }

    /// Fails if the store does not answer, or if `dir` exists and is no directory. It is cheap.
    fn check(&self, dir: &Path) -> Result<(), Error>;

    /// Makes the way to a new file. False if the name is known to be taken.
    fn prepare(&self, _path: &Path, _final_path: Option<&Path>) -> Result<bool, Error> {
        Ok(true)
    }

    /// Creates the cursor's file, unless its name is taken. `content` is appended next.
    fn create(
        &self,
        cursor: &FileCursor,
        content: &[u8],
    ) -> Result<Option<Box<dyn OpenFile>>, Error>;

    /// Makes a directory's entries durable, if it exists.
    fn sync_dir(&self, _dir: &Path) -> Result<(), Error> {
        Ok(())
    }

    /// Makes the way to a directory durable.
    fn sync_ancestors(&self, _dir: &Path) -> Result<(), Error> {
        Ok(())
    }

    /// Only with `may_wait` may it take long to find out.
    fn state(&self, _cursor: &FileCursor, _may_wait: bool) -> Result<FileState, Error> {
        Ok(FileState::default())
    }

    /// Records, if it can, that a file which keeps its name is finished.
    fn mark_finished(&self, _cursor: &FileCursor) {}

    /// The length of the cursor's file, which will then not grow. `None` if it is missing, or if
    /// another file has its name. With `is_own`, this process is known to have created it.
    fn find(&self, cursor: &FileCursor, is_own: bool) -> Result<Option<u64>, Error>;

    fn read(&self, path: &Path, range: Range<u64>) -> Result<Vec<u8>, Error>;

    /// Makes the first `keep` of a file's `len` bytes, and then `trailer`, all that it has, durably.
    fn cut(&self, cursor: &FileCursor, len: u64, keep: u64, trailer: &[u8]) -> Result<(), Error>;

    fn remove(&self, path: &Path) -> Result<(), Error>;

    /// Moves the cursor's file, unless `to` is taken.
    fn rename(&self, cursor: &FileCursor, to: &Path) -> Result<bool, Error>;
}

pub(crate) trait OpenFile: Send {
    fn identity(&self) -> Option<Identity> {
        None
    }

    /// Writes at the cursor's length, and syncs.
    fn append(&mut self, cursor: &FileCursor, bytes: &[u8]) -> Result<(), Error>;

    /// Whether someone has deleted, moved, replaced, cut or extended the file.
    fn was_disturbed(&self, _cursor: &FileCursor) -> Result<bool, Error> {
        Ok(false)
    }

    fn close(self: Box<Self>, _path: &Path) -> Result<(), Error> {
        Ok(())
    }
}
