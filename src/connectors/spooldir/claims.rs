//! Keeping two sources, in one process or in several, from taking the same file.
//!
//! A source without patterns claims its whole directory. One with patterns claims those, and then
//! each file while it has it in hand, as any source does in a subdirectory. Sources that only note
//! their files, each in a tracker directory of its own, do not stand in each other's way.
//!
//! A claim is a shared lock on one byte of the open directory, which is given up if anyone else has
//! one there too. That needs no permission to write, leaves no file, and ends with its process.

use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};

use crate::disk::parent_of;

/// Each subdirectory with a claim takes a descriptor.
const DIRECTORIES: usize = 256;

/// Each way of marking files has a region of this many bytes. Its first byte stands for all files.
const REGION_BYTES: i64 = 1 << 33;
/// The region of the sources that rename or delete.
const CONSUMING: i64 = 0;

/// The spool directory of each source in this process.
static IN_THIS_PROCESS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub(super) struct Claims {
    dir: PathBuf,
    region: i64,
    /// The byte for the source's patterns, if it has any.
    patterns: Option<i64>,
    own: Option<Directory>,
    by_parent: HashMap<PathBuf, (Directory, HashMap<OsString, i64>)>,
}

impl Claims {
    /// `notes` tells where the source notes its files, unless it renames or deletes them.
    pub fn new(dir: &Path, notes: Option<String>, patterns: Option<String>) -> Result<Self> {
        let region = notes.map_or(CONSUMING, |notes| {
            (i64::from(crc32fast::hash(notes.as_bytes()) >> 3) + 1) * REGION_BYTES
        });
        let has_sibling = {
            let mut dirs = IN_THIS_PROCESS.lock();
            dirs.push(dir.into());
            dirs.iter().filter(|other| *other == dir).count() > 1
        };
        let mut claims = Self {
            dir: dir.into(),
            region,
            patterns: patterns.map(|patterns| byte_for(region, patterns.as_bytes())),
            own: None,
            by_parent: HashMap::new(),
        };
        // A reload tries a source out while the one that it replaces still runs.
        if !has_sibling {
            claims.hold_directory()?;
        }
        Ok(claims)
    }

    /// Makes the source's own claim, unless it has it on what is now the spool directory.
    pub fn hold_directory(&mut self) -> Result<()> {
        if self.own.as_ref().is_some_and(|own| own.is_at(&self.dir)) {
            return Ok(());
        }
        self.own = None;
        // The listing reports a directory that cannot be opened.
        let Some(own) = Directory::open(&self.dir) else {
            return Ok(());
        };
        if !own.claim(self.patterns.unwrap_or(self.region)) {
            bail!(
                "another spooldir source, here or in another agent, takes the files of {:?}; stop \
                 it, or give each source a directory of its own, an includePattern that leaves \
                 out the other's files or, with tracker_dir, a trackerDir of its own",
                self.dir
            );
        }
        self.own = Some(own);
        Ok(())
    }

    /// Whether the file is this source's until it is released.
    pub fn take(&mut self, path: &Path) -> bool {
        let parent = parent_of(path);
        if self.patterns.is_none() && parent == self.dir {
            return true;
        }
        if !self.by_parent.contains_key(parent) {
            let Some(directory) = Directory::open(parent) else {
                return true;
            };
            self.by_parent
                .insert(parent.into(), (directory, HashMap::new()));
        }
        let name = path.file_name().unwrap_or_default();
        let byte = byte_for(self.region, name.as_encoded_bytes());
        self.by_parent
            .get_mut(parent)
            .is_none_or(|(directory, names)| {
                let is_ours = names.contains_key(name) || directory.claim(byte);
                names.extend(is_ours.then(|| (name.into(), byte)));
                is_ours
            })
    }

    pub fn release(&mut self, path: &Path) {
        if !self.by_parent.is_empty()
            && let Some((directory, names)) = self.by_parent.get_mut(parent_of(path))
        {
            if let Some(byte) = path.file_name().and_then(|name| names.remove(name)) {
                directory.unlock(byte..byte + 1);
            }
            if names.is_empty() {
                self.by_parent.remove(parent_of(path));
            }
        }
    }

    /// The files that have a claim of their own.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let parents = self.by_parent.iter();
        parents.flat_map(|(parent, (_, names))| names.keys().map(|name| parent.join(name)))
    }

    pub fn is_full(&self) -> bool {
        self.by_parent.len() >= DIRECTORIES
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        let mut dirs = IN_THIS_PROCESS.lock();
        if let Some(index) = dirs.iter().position(|dir| *dir == self.dir) {
            dirs.swap_remove(index);
        }
    }
}

fn byte_for(region: i64, name: &[u8]) -> i64 {
    region + 1 + i64::from(crc32fast::hash(name))
}

/// Its locks belong to this opening, so they also count between threads.
struct Directory(OwnedFd);

impl Directory {
    fn open(path: &Path) -> Option<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, Mode::empty()).ok().map(Self)
    }

    fn is_at(&self, path: &Path) -> bool {
        let stats = [rustix::fs::fstat(&self.0), rustix::fs::stat(path)];
        let [held, there] = stats.map(|stat| stat.map(|stat| (stat.st_dev, stat.st_ino)));
        held == there
    }

    /// Of two that claim at once, at least one sees the other. A file system without such locks
    /// grants every claim.
    fn claim(&self, byte: i64) -> bool {
        let one = |byte| byte..byte + 1;
        let region = byte - byte % REGION_BYTES;
        let rivals = match byte {
            CONSUMING => 0..i64::MAX,
            _ if byte == region => region..region + REGION_BYTES,
            _ => one(byte),
        };
        self.control(libc::F_OFD_SETLK, libc::F_RDLCK, one(byte));
        let is_taken = |bytes| {
            let found = self.control(libc::F_OFD_GETLK, libc::F_WRLCK, bytes);
            found.is_some_and(|kind| kind != libc::F_UNLCK)
        };
        let is_ours = ![rivals, one(region), one(CONSUMING)]
            .into_iter()
            .any(is_taken);
        if !is_ours {
            self.unlock(one(byte));
        }
        is_ours
    }

    fn unlock(&self, bytes: Range<i64>) {
        self.control(libc::F_OFD_SETLK, libc::F_UNLCK, bytes);
    }

    /// Gives the kind of lock that the call leaves in its argument.
    fn control(
        &self,
        command: libc::c_int,
        kind: libc::c_int,
        bytes: Range<i64>,
    ) -> Option<libc::c_int> {
        let mut lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: bytes.start,
            l_len: bytes.end - bytes.start,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and these commands take a pointer to one `flock`.
        #[allow(unsafe_code)]
        let result = unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) };
        (result == 0).then_some(lock.l_type.into())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough: a child that has forked but not yet executed shares the locks.
        self.unlock(0..i64::MAX);
    }
}
