//! The small file in which a channel without a log keeps its cursors.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::cursors::{CursorChanges, Cursors};
use super::sync::{Mutex, thread};
use super::{Error, Result, Signal, record};
use crate::disk::{self, Access, Context, Disk};

/// Cursors that a thread saves soon after they change. The file is created when there first are
/// some. It must be [closed](CursorFile::close).
pub(crate) struct CursorFile {
    shared: Arc<Shared>,
    saver: Mutex<Option<thread::JoinHandle<Result<()>>>>,
}

struct Shared {
    disk: Arc<dyn Disk>,
    /// Locked during a save, so that an older one cannot overtake a newer.
    path: Mutex<PathBuf>,
    state: Mutex<State>,
    changed: Arc<Signal>,
}

#[derive(Default)]
struct State {
    cursors: Cursors,
    is_unsaved: bool,
    is_closed: bool,
}

impl CursorFile {
    /// `interval` is the least time between two saves that nobody waits for: what a crash repeats.
    pub fn open(disk: Arc<dyn Disk>, path: PathBuf, interval: Duration) -> Result<Self> {
        let state = State {
            cursors: record::read_file(&*disk, &path)?.unwrap_or_default(),
            ..State::default()
        };
        let shared = Arc::new(Shared {
            disk,
            path: Mutex::new(path.clone()),
            state: Mutex::new(state),
            changed: Signal::new(),
        });
        let for_saver = Arc::clone(&shared);
        let saver = thread::Builder::new()
            .name("cursor-file".into())
            .spawn(move || for_saver.save_until_closed(interval))
            .doing("start a thread for", &path)?;
        Ok(Self {
            shared,
            saver: Mutex::new(Some(saver)),
        })
    }

    /// Looks at the cursors, saved or not.
    pub fn with_cursors<T>(&self, look: impl FnOnce(&Cursors) -> T) -> T {
        look(&self.shared.state.lock().cursors)
    }

    pub fn apply(&self, changes: CursorChanges) {
        if !changes.is_empty() {
            let mut state = self.shared.state.lock();
            state.cursors.apply(changes);
            if !std::mem::replace(&mut state.is_unsaved, true) {
                self.shared.changed.raise();
            }
        }
    }

    /// Returns once every change so far is durable.
    #[cfg(feature = "agent")]
    pub fn save(&self) -> Result<()> {
        self.shared.save()
    }

    /// Saves for the last time.
    pub fn close(&self) -> Result<()> {
        self.shared.state.lock().is_closed = true;
        self.shared.changed.raise();
        let saver = self.saver.lock().take();
        saver.map_or(Ok(()), |saver| saver.join().unwrap_or(Err(Error::Closed)))
    }
}

impl Shared {
    fn save_until_closed(&self, interval: Duration) -> Result<()> {
        let mut last_save = Ok(());
        loop {
            let state = self.state.lock();
            let (is_closed, is_due) = (state.is_closed, state.is_unsaved);
            drop(state);
            let saved = self.save();
            if let (Ok(()), Err(error)) = (&last_save, &saved) {
                log::warn!("{error}; until that is mended, a restart will repeat events");
            }
            last_save = saved;
            if is_closed {
                return last_save;
            }
            if is_due {
                let is_closed = || self.state.lock().is_closed;
                self.changed.wait_until(interval, is_closed);
            } else {
                self.changed.wait(None);
            }
        }
    }

    fn save(&self) -> Result<()> {
        let path = self.path.lock();
        let mut state = self.state.lock();
        let bytes = std::mem::take(&mut state.is_unsaved).then(|| record::seal(&state.cursors));
        drop(state);
        if let Some(bytes) = bytes {
            self.write(&path, &bytes).inspect_err(|_| {
                self.state.lock().is_unsaved = true;
                self.changed.raise();
            })?;
        }
        Ok(())
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let dir = disk::parent_of(path);
        self.disk
            .create_dirs(dir, Access::Private)
            .doing("create", dir)?;
        let replace = || self.disk.replace(path, bytes, Access::Private);
        let replaced = disk::unless_panicking(replace).flatten();
        Ok(replaced.doing("write", path)?)
    }
}
