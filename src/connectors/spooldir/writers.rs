//! Knowing that a file is still open for writing, where the file itself may not be asked.
//!
//! Only root and a file's owner may ask, but whoever can list a directory can hear of its files
//! being created and closed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::late::WATCH_TIME;
use crate::ingest::file::Stamp;

pub(super) struct Writers {
    inotify: Option<OwnedFd>,
    dirs: HashMap<i32, PathBuf>,
    /// Files that were created and not yet closed, and whether each was written to.
    unclosed: HashMap<PathBuf, bool>,
}

impl Writers {
    pub fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            dirs: HashMap::new(),
            unclosed: HashMap::new(),
        }
    }

    /// A failure only leaves the directory's writers unknown.
    pub fn watch(&mut self, dir: &Path) {
        let flags = WatchFlags::CREATE
            | WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVE
            | WatchFlags::DELETE;
        if let Some(inotify) = &self.inotify
            && let Ok(watch) = inotify::add_watch(inotify, dir, flags)
        {
            self.dirs.insert(watch, dir.into());
        }
    }

    /// Whether whoever created the file is known to have it open still.
    pub fn is_unclosed(&mut self, path: &Path, stamp: Stamp) -> bool {
        self.hear();
        // A new link is never closed, but comes with its content. The time bounds any mistake.
        let is_written = self.unclosed.get(path);
        is_written.is_some_and(|is_written| *is_written || stamp.len == 0)
            && stamp.age() < WATCH_TIME
    }

    /// Takes in what has happened since the last call.
    pub fn hear(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                self.unclosed.clear();
            } else if flags.contains(ReadFlags::IGNORED) {
                self.dirs.remove(&event.wd());
            } else if let (Some(dir), Some(name)) = (self.dirs.get(&event.wd()), event.file_name())
                && (flags == ReadFlags::CREATE || !self.unclosed.is_empty())
            {
                let path = dir.join(OsStr::from_bytes(name.to_bytes()));
                if flags == ReadFlags::CREATE {
                    self.unclosed.insert(path, false);
                } else if flags == ReadFlags::MODIFY {
                    self.unclosed.entry(path).and_modify(|it| *it = true);
                } else {
                    self.unclosed.remove(&path);
                }
            }
        }
    }
}
