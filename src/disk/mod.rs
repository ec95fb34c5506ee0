//! The file system, as one narrow trait.
//!
//! Logs, sinks and side files do all their I/O through [`Disk`], so the same code runs on the
//! real file system ([`OsDisk`]) and on a simulated one that can lose power.

mod buffer;
mod error;
#[cfg(feature = "agent")]
mod links;
mod os;
mod sim;

use std::ffi::OsString;
use std::fmt::Debug;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};

pub use buffer::AlignedBuffer;
pub use error::{Context, Error};
pub(crate) use error::{is_bad_block, unless_bad, unless_panicking};
#[cfg(feature = "agent")]
pub use links::{Purpose, is_refused_link};
pub use os::{LOCK_FILE, OsDisk};
pub use sim::{Fault, Op, SimDisk, Unsynced};

/// I/O that starts and ends on a multiple of this, in the file and in memory, can bypass the
/// page cache.
pub const BLOCK_BYTES: usize = 4096;

/// The unit that a power cut writes whole or not at all.
pub const SECTOR_BYTES: usize = 512;

/// The real file system, ready to share.
pub fn os() -> Arc<dyn Disk> {
    Arc::new(OsDisk)
}

/// `disk`, for a directory in which other users can make symbolic links. Beyond such a link it
/// does only what the link's owner could do, and otherwise fails: see [`is_refused_link`].
#[cfg(feature = "agent")]
pub fn checking_links(disk: &Arc<dyn Disk>, purpose: Purpose) -> Arc<dyn Disk> {
    disk.with_link_checks(purpose)
        .unwrap_or_else(|| disk.clone())
}

/// Who may read a new file or directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only its owner.
    Private,
    /// Whoever the process's umask allows.
    Umask,
}

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// An existing file, for reading.
    Read,
    /// Like `Read`, for a file that is unlikely to be in the page cache or to be read again.
    ReadUncached,
    /// An existing file, for reading and writing.
    Write,
    /// A new file, for reading and writing. Fails if the name is taken.
    Create(Access),
}

/// What a name refers to, after following links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A pipe, socket or device.
    Other,
}

/// Tells files apart while they exist. A deleted file's id may be given to a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId {
    /// The device, whose number can change at a reboot or a remount.
    pub device: u64,
    /// The inode on that device.
    pub inode: u64,
}

/// What the file system knows of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// File, directory or other.
    pub kind: Kind,
    /// Its identity.
    pub id: FileId,
    /// Its length in bytes.
    pub len: u64,
    /// When its content last changed.
    pub modified: SystemTime,
    /// When it was created, where the file system records that.
    pub created: Option<SystemTime>,
}

/// Bytes of a file, held in memory.
pub type Mapping = Box<dyn Deref<Target = [u8]> + Send>;

/// Holds a directory's lock until it is dropped.
pub type Lock = Box<dyn Send>;

/// A file system. A change to a directory is durable only after [`Disk::sync_dir`].
pub trait Disk: Debug + Send + Sync {
    /// Opens or creates a file. Never blocks on a pipe.
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>>;

    /// Describes what `path` refers to, following links.
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;

    /// Like [`Disk::metadata`], for the identity alone. It is cheap enough to ask at every commit.
    fn id(&self, path: &Path) -> io::Result<FileId> {
        Ok(self.metadata(path)?.id)
    }

    /// Whether the last part of `path` is a symbolic link.
    fn is_link(&self, _path: &Path) -> bool {
        false
    }

    /// The absolute path of what `path` refers to, with no links in it.
    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    /// What [`checking_links`] returns, or `None` for a file system without links.
    #[cfg(feature = "agent")]
    fn with_link_checks(&self, _purpose: Purpose) -> Option<Arc<dyn Disk>> {
        None
    }

    /// The names in a directory, in no particular order.
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;

    /// Creates one directory.
    fn create_dir(&self, dir: &Path, access: Access) -> io::Result<()>;

    /// Renames atomically, replacing any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Renames atomically, failing with [`io::ErrorKind::AlreadyExists`] if `to` is taken.
    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Deletes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes a directory's entries durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// The space that an unprivileged user can still fill on the volume of `dir`.
    fn free_bytes(&self, dir: &Path) -> io::Result<u64>;

    /// Locks a directory against other channels and against Flume, failing with
    /// [`io::ErrorKind::WouldBlock`] if one of them holds it.
    fn lock(&self, dir: &Path) -> io::Result<Lock>;

    /// A number that nobody can guess. It comes from the disk so that a simulation can seed it.
    fn random(&self) -> u64;

    /// The time, for timers. It comes from the disk so that a simulation can set it.
    fn now(&self) -> Instant {
        Instant::now()
    }
}

/// An open file. Its content and length are durable only after [`File::sync`].
pub trait File: Send {
    /// Fills `buffer` from `offset`, and returns less only at the end of the file.
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Writes all of `bytes`. After an error any part of them may have been written.
    ///
    /// Bytes from an [`AlignedBuffer`] go straight to the device, which costs far less CPU.
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Makes what was written durable. After an error, reads may show bytes that will never reach
    /// the disk, and a second sync may succeed without saving them: write them again first.
    fn sync(&mut self) -> io::Result<()>;

    /// Cuts the file, or extends it with zeros.
    fn set_len(&mut self, len: u64) -> io::Result<()>;

    /// Reserves blocks for the first `len` bytes, extending the file with zeros if it is shorter.
    fn allocate(&mut self, len: u64) -> io::Result<()>;

    /// Describes the open file, whatever its name is now.
    fn metadata(&self) -> io::Result<Metadata>;

    /// Whether any process has the file open for writing, where that can be known.
    fn has_writer(&self) -> Option<bool> {
        None
    }

    /// Gives the file an empty extended attribute, though not durably.
    fn set_attribute(&self, _name: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Whether it has an extended attribute, where that can be known.
    fn has_attribute(&self, _name: &str) -> Option<bool> {
        None
    }

    /// Advises that the file is being read once, from start to end, and that the reader is at `offset`.
    fn advise_passing(&self, _offset: u64) {}

    /// Brings up to `len` bytes into memory without copying them, for one pass from start to end.
    /// Nothing may write to or shorten the file while the mapping lives.
    fn map(&mut self, offset: u64, len: usize) -> io::Result<Mapping>;
}

impl dyn Disk + '_ {
    /// Creates `dir` and its missing parents, durably.
    pub fn create_dirs(&self, dir: &Path, access: Access) -> io::Result<()> {
        let parent = parent_of(dir);
        let created = match self.create_dir(dir, access) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && parent != dir => {
                self.create_dirs(parent, access)?;
                self.create_dir(dir, access)
            }
            result => result,
        };
        match created {
            Ok(()) => fail_point!("engine/sync-new-dir", self.sync_dir(parent), Ok(())),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Makes the way to `dir` durable, in case whoever created it did not.
    pub fn sync_ancestors(&self, dir: &Path) -> io::Result<()> {
        for ancestor in dir.ancestors().filter(|path| path.file_name().is_some()) {
            match self.sync_dir(parent_of(ancestor)) {
                // Directories that we cannot read or sync are not ones that we created.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::PermissionDenied
                            | io::ErrorKind::ReadOnlyFilesystem
                            | io::ErrorKind::InvalidInput
                    ) => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Reads a whole file, refusing one longer than `limit_bytes`.
    pub fn read(&self, path: &Path, limit_bytes: usize) -> io::Result<Vec<u8>> {
        let mut file = self.open(path, Open::Read)?;
        let len = file.metadata()?.len;
        if len > limit_bytes as u64 {
            let message = format!("it has {len} bytes, and the limit is {limit_bytes}");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        let mut bytes = vec![0; len as usize];
        let read = file.read_at(&mut bytes, 0)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    /// Replaces a file's content atomically and durably, by way of `PATH.new`.
    pub fn replace(&self, path: &Path, bytes: &[u8], access: Access) -> io::Result<()> {
        let staged = path.with_added_extension("new");
        self.remove_if_present(&staged)?;
        let result = self
            .open(&staged, Open::Create(access))
            .and_then(|mut file| {
                file.write_at(bytes, 0)?;
                if !fail_point!("engine/sync-replacement") {
                    file.sync()?;
                }
                self.rename(&staged, path)
            });
        if result.is_err() {
            // The first error is the one to report, and the next attempt removes any leftover.
            let _ = self.remove(&staged);
        }
        result?;
        fail_point!("engine/sync-rename", self.sync_dir(parent_of(path)), Ok(()))
    }

    /// Deletes a file that may not exist.
    pub fn remove_if_present(&self, path: &Path) -> io::Result<()> {
        if_present(self.remove(path)).map(drop)
    }
}

/// Turns "not found" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The directory that holds `path`.
pub fn parent_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}
