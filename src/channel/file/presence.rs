//! Noticing that an open channel's files were deleted, moved or replaced, and that they are back.
//!
//! Writing and syncing such a file succeeds, so each commit then looks whether the file still has
//! its name. While files are missing no put succeeds. Takes go on, since they may yet save the
//! events that are in memory, and losing one only repeats events.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::FileChannelConfig;
use super::engine::{Engine, Guard, State};
use super::layout::Layout;
use super::open::lock_directories;
use crate::channel::store::Home;
use crate::channel::sync::MutexGuard;
use crate::channel::{Error, Result, blocking};
use crate::disk::{self, Context, Disk, FileId, LOCK_FILE};
use crate::wording::counted;

/// Files that have been put back must stay unchanged for so long, in case a copy is under way.
const COPY_PAUSE: Duration = Duration::from_secs(1);

const LOSS: &str = "was deleted or moved while its channel was open";

/// A file or directory that the channel holds open, so that no other can get its id.
#[derive(Debug, PartialEq)]
pub(super) struct Held {
    pub path: PathBuf,
    pub id: FileId,
}

/// The first of `files` whose name no longer refers to it.
pub(super) fn first_missing<'a>(
    disk: &dyn Disk,
    files: impl IntoIterator<Item = &'a Held>,
) -> Result<Option<PathBuf>, disk::Error> {
    for Held { path, id } in files {
        if disk::if_present(disk.id(path)).doing("examine", path)? != Some(*id) {
            return Ok(Some(path.clone()));
        }
    }
    Ok(None)
}

pub(super) struct Presence {
    /// The data directories and their lock files.
    locked: Arc<[Held]>,
    /// What was found missing. Only a reopening clears it.
    pub missing: Option<PathBuf>,
    /// A thread is waiting to see whether the files that are there now stay unchanged.
    is_watched: bool,
    pub home: Home,
}

impl Presence {
    /// Call it with the directories locked.
    pub fn new(config: &FileChannelConfig, restores: u64) -> Result<Self> {
        let mut locked = Vec::new();
        for dir in &config.data_dirs {
            for path in [dir.clone(), dir.join(LOCK_FILE)] {
                let id = disk::if_present(config.disk.id(&path)).doing("examine", &path)?;
                locked.extend(id.map(|id| Held { path, id }));
            }
        }
        // Unlike its directory, the lock file is another once the channel's files are replaced.
        let dir = &config.data_dirs[0];
        let lock_file = locked.iter().find(|it| it.path == dir.join(LOCK_FILE));
        let path = lock_file.map_or(dir, |it| &it.path).clone();
        let home = Home {
            metadata: config.disk.metadata(&path).doing("examine", &path)?,
            path,
            restores,
        };
        Ok(Self {
            locked: locked.into(),
            missing: None,
            is_watched: false,
            home,
        })
    }

    pub fn note(&mut self, missing: Option<PathBuf>) {
        if let (None, Some(path)) = (&self.missing, missing) {
            log::error!("{}", describe(&path));
            self.missing = Some(path);
        }
    }

    /// Why nothing that is put would outlast the process.
    pub fn outage(&self) -> Option<String> {
        self.missing.as_deref().map(describe)
    }

    pub fn admit_put(&self) -> Result<()> {
        self.outage()
            .map_or(Ok(()), |it| Err(Error::Unavailable(it)))
    }

    /// Fails if what was just written may be in no directory.
    pub fn require(&self) -> Result<(), disk::Error> {
        self.missing.as_ref().map_or(Ok(()), |path| {
            Err(io::Error::new(
                io::ErrorKind::NotFound,
                format!("it {LOSS}"),
            ))
            .doing("use", path)
        })
    }
}

impl State {
    fn open_segment(&self) -> Option<Arc<Held>> {
        self.session
            .open
            .as_ref()
            .map(|open| Arc::clone(&open.file))
    }
}

impl Engine {
    /// Whether the directories and the open segment are where they were. Whatever goes by their
    /// paths must ask first, or it could write into a copy.
    pub(super) fn is_present(&self, state: &mut Guard<'_>) -> Result<bool, disk::Error> {
        if state.presence.missing.is_none() {
            let (locked, segment) = (Arc::clone(&state.presence.locked), state.open_segment());
            let files = locked.iter().chain(segment.as_deref());
            let missing = MutexGuard::unlocked(state, || first_missing(&*self.config.disk, files))?;
            // Otherwise the channel itself has moved on meanwhile.
            if locked == state.presence.locked && segment == state.open_segment() {
                state.presence.note(missing);
            }
        }
        Ok(state.presence.missing.is_none())
    }

    pub(super) fn admit_put(&self, state: &mut Guard<'_>) -> Result<()> {
        self.reopen_if_put_back(state)?;
        state.presence.admit_put()
    }

    /// If files were missing and the directories hold a channel again, goes on from that.
    pub(super) fn reopen_if_put_back(&self, state: &mut Guard<'_>) -> Result<()> {
        if state.presence.missing.is_none() || state.presence.is_watched || state.is_closing {
            return Ok(());
        }
        blocking::allowed()?;
        state.presence.is_watched = true;
        let needs_segment = !state.session.segments.is_empty();
        let is_back = MutexGuard::unlocked(state, || {
            self.survey(needs_segment).is_some_and(|before| {
                std::thread::sleep(COPY_PAUSE);
                self.survey(needs_segment) == Some(before)
            })
        });
        if is_back && !state.is_closing {
            // The error ends the session, and reaches the transactions that are open.
            let _ = self.with_writer(state, |state, _| state.presence.require());
        }
        state.presence.is_watched = false;
        if !is_back || state.is_closing {
            return Ok(());
        }
        state.locks = Some(Vec::new());
        state.locks = Some(lock_directories(&self.config)?);
        let presence = Presence::new(&self.config, state.presence.home.restores + 1)?;
        let held = state.session.ledger.queued();
        self.reopen(state)?;
        state.presence = presence;
        let dir = &self.config.data_dirs[0];
        log::info!("{dir:?} is back, so the channel takes events again");
        let later = state.session.ledger.next_seq..crate::Seq(u64::MAX);
        let lost: u64 = held.within(later).map(|seqs| seqs.end - seqs.start).sum();
        if lost > 0 {
            state.totals.damaged_events += lost;
            let lost = counted(lost, "undelivered event", "undelivered events");
            log::error!("{dir:?} was put back from an older copy, which lacks {lost}");
        }
        Ok(())
    }

    /// The names and lengths of what the directories hold, if that is a whole channel.
    fn survey(&self, needs_segment: bool) -> Option<Vec<(OsString, u64)>> {
        let (disk, dirs) = (&*self.config.disk, &self.config.data_dirs);
        let layout = Layout::discover(disk, dirs).ok()?;
        if layout.unclaimed().is_some() || needs_segment && layout.segments.is_empty() {
            return None;
        }
        let mut files = Vec::new();
        for dir in dirs {
            for name in disk.list(dir).ok()? {
                let len = disk.metadata(&dir.join(&name)).map_or(0, |found| found.len);
                files.push((name, len));
            }
        }
        files.sort_unstable();
        Some(files)
    }
}

fn describe(path: &Path) -> String {
    format!(
        "{path:?} {LOSS}, so the channel takes no more events, and those that it holds may be \
         lost; put it back, or restart once its sinks have delivered what they still can"
    )
}
