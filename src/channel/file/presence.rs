//! Noticing that an open channel's files were deleted.
//!
//! Writing and syncing an unlinked file succeeds, so no commit would tell.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::engine::Engine;
use crate::channel::{Error, Result};

/// What the last look found missing.
#[derive(Default)]
pub(super) struct Presence {
    /// So that a put need not lock.
    is_missing: AtomicBool,
    missing: Mutex<Option<PathBuf>>,
}

impl Presence {
    /// Why nothing that is put would outlast the process.
    pub fn loss(&self) -> Option<String> {
        self.missing.lock().as_deref().map(describe)
    }

    /// Takes are exempt, since they may yet save the events that are in memory.
    pub fn admit_put(&self) -> Result<()> {
        let loss = self.is_missing.load(Ordering::Relaxed).then(|| self.loss());
        (loss.flatten()).map_or(Ok(()), |loss| Err(Error::Unavailable(loss)))
    }

    pub fn look(&self, engine: &Engine) {
        let missing = find_missing(engine);
        let mut known = self.missing.lock();
        match (&*known, &missing) {
            (None, Some(path)) => log::error!("{}", describe(path)),
            (Some(path), None) => log::info!("{path:?} is back, so the channel takes events again"),
            _ => {}
        }
        self.is_missing.store(missing.is_some(), Ordering::Relaxed);
        *known = missing;
    }
}

fn find_missing(engine: &Engine) -> Option<PathBuf> {
    let is_gone = |path: &PathBuf| {
        let found = engine.config.disk.metadata(path);
        found.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    };
    let newest = || {
        let state = engine.state.lock();
        let is_writing = state.failure.is_none() && !state.is_closing;
        let segment = state.session.segments.last().filter(|_| is_writing);
        segment.map(|segment| segment.path.clone())
    };
    let dir = engine.config.data_dirs.iter().find(|dir| is_gone(dir));
    // If it is no longer the newest, the channel itself may have retired it meanwhile.
    let is_lost = |path: &PathBuf| is_gone(path) && newest().as_ref() == Some(path);
    dir.cloned().or_else(|| newest().filter(is_lost))
}

fn describe(path: &Path) -> String {
    format!(
        "{path:?} was deleted or moved while its channel was open, so the channel takes no more \
         events, and those that it holds may be lost; put it back, or restart once its sinks have \
         delivered what they still can"
    )
}
