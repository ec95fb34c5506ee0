//! Hearing of changes from the file system. It only saves waiting for the next scan.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::task::Waker;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::ingest::source::readiness::Readiness;

/// The most changes that one poll looks at.
const CHANGES_PER_POLL: usize = 16_384;

pub(super) enum Change {
    Written(PathBuf),
    /// A file's name has come or gone.
    Named(PathBuf),
    /// A file has been renamed to this.
    MovedIn(PathBuf),
    /// A directory has come or gone inside a watched one.
    Directory,
    /// Anything may have happened.
    Unknown,
}

pub(super) struct Watch {
    inotify: OwnedFd,
    readiness: Readiness,
    /// Links can give a directory several paths.
    paths: HashMap<i32, BTreeSet<PathBuf>>,
}

impl Watch {
    pub fn new(waker: Waker) -> io::Result<Self> {
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            readiness: Readiness::new(waker)?,
            paths: HashMap::new(),
        })
    }

    /// Watches a directory for as long as it exists.
    pub fn add(&mut self, path: &Path) -> io::Result<()> {
        let flags = WatchFlags::MODIFY
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::MOVE_SELF;
        let paths = self
            .paths
            .entry(inotify::add_watch(&self.inotify, path, flags)?)
            .or_default();
        if !paths.contains(path) {
            paths.insert(path.into());
        }
        Ok(())
    }

    /// Passes on what has happened since the last call.
    pub fn drain(&mut self, mut note: impl FnMut(Change)) {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut count = 0;
        while (count < CHANGES_PER_POLL || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            count += 1;
            let flags = event.events();
            if flags.contains(ReadFlags::IGNORED) {
                self.paths.remove(&event.wd());
            }
            let paths = self.paths.get(&event.wd());
            let Some(paths) = paths.filter(|_| !flags.contains(ReadFlags::MOVE_SELF)) else {
                note(Change::Unknown);
                continue;
            };
            for path in paths {
                let path = match event.file_name() {
                    Some(name) => path.join(OsStr::from_bytes(name.to_bytes())),
                    None => path.clone(),
                };
                note(match flags {
                    _ if flags.contains(ReadFlags::ISDIR) => Change::Directory,
                    _ if flags.contains(ReadFlags::MODIFY) => Change::Written(path),
                    _ if flags.contains(ReadFlags::MOVED_TO) => Change::MovedIn(path),
                    _ => Change::Named(path),
                });
            }
        }
    }

    /// Has the source woken by the next change.
    pub fn await_change(&self) -> io::Result<()> {
        self.readiness.await_input(&self.inotify)
    }
}
