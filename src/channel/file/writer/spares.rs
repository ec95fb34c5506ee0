//! Segments that are no longer needed: kept to be overwritten, or deleted.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use crate::channel::FileChannelConfig;
use crate::channel::file::pool::Pool;
use crate::disk::{Context, Open};

/// Freeing the blocks of a file this large can take as long as many commits.
const SLOW_TO_FREE_BYTES: u64 = 16 << 20;

pub(super) struct Spares {
    config: Arc<FileChannelConfig>,
    /// One in each directory at most, of the full size. They keep their names until they are reused.
    kept: Vec<PathBuf>,
    /// Disconnects once the blocks of the last one deleted are free.
    freeing: Option<mpsc::Receiver<()>>,
}

impl Spares {
    pub fn new(config: Arc<FileChannelConfig>) -> Self {
        Self {
            config,
            kept: Vec::new(),
            freeing: None,
        }
    }

    /// Keeps a segment if `may_keep` and it is of use, since overwriting is quicker than filling
    /// fresh blocks. Otherwise deletes it.
    pub fn add(&mut self, path: PathBuf, may_keep: bool) {
        let disk = &*self.config.disk;
        let len = disk.metadata(&path).map_or(0, |file| file.len);
        let has_one = self.kept.iter().any(|kept| kept.parent() == path.parent());
        if may_keep && !has_one && len == self.config.max_segment_bytes() {
            return self.kept.push(path);
        }
        // Blocks are freed when the last handle closes, which another thread can wait for.
        let is_slow = len >= SLOW_TO_FREE_BYTES && self.config.background_thread;
        let handle = is_slow.then(|| disk.open(&path, Open::Read));
        self.delete(&path);
        if let Some(Ok(handle)) = handle {
            self.finish_freeing();
            let (done, freeing) = mpsc::channel();
            Pool::shared().spawn(move || drop((handle, done)));
            self.freeing = Some(freeing);
        }
    }

    /// The one in `dir`.
    pub fn take(&mut self, dir: &Path) -> Option<PathBuf> {
        let index = self
            .kept
            .iter()
            .position(|path| path.parent() == Some(dir))?;
        Some(self.kept.swap_remove(index))
    }

    /// Returns once all their space is free.
    pub fn clear(&mut self) {
        for path in std::mem::take(&mut self.kept) {
            self.delete(&path);
        }
        self.finish_freeing();
    }

    pub fn finish_freeing(&mut self) {
        if let Some(freeing) = self.freeing.take() {
            let _ = freeing.recv();
        }
    }

    /// A segment that outlives this, or comes back after a crash, is retired again at the next open.
    pub fn delete(&self, path: &Path) {
        let removed = self.config.disk.remove_if_present(path);
        if let Err(error) = removed.doing("remove", path) {
            log::warn!("{error}");
        }
    }
}
