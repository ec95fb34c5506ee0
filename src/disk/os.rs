use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{
    Advice, AtFlags, CWD, FallocateFlags, FlockOperation, OFlags, RenameFlags, StatxFlags,
    XattrFlags,
};
use rustix::io::Errno;

use super::{Access, BLOCK_BYTES, Disk, File, FileId, Kind, Lock, Mapping, Metadata, Open};

/// The file that Flume locks in each of its directories.
pub const LOCK_FILE: &str = "in_use.lock";

/// Below this, splitting an unaligned write into three costs more than the page cache does.
const SPLIT_WRITE_BYTES: usize = 256 * 1024;

/// The operating system's file system.
#[derive(Clone, Copy, Debug)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        options
            .read(true)
            .write(matches!(how, Open::Write | Open::Create(_)));
        options.custom_flags(OFlags::NONBLOCK.bits() as i32);
        if let Open::Create(access) = how {
            options.create_new(true).mode(mode(access) & 0o666);
        }
        Ok(file(options.open(path)?, how))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        describe(&fs::metadata(path)?)
    }

    /// Asking for a file's times would make Linux update them precisely at its next write.
    fn id(&self, path: &Path) -> io::Result<FileId> {
        match rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::INO) {
            Ok(found) => Ok(FileId {
                device: rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor),
                inode: found.stx_ino,
            }),
            Err(_) => Ok(self.metadata(path)?.id),
        }
    }

    fn is_link(&self, path: &Path) -> bool {
        path.is_symlink()
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    #[cfg(feature = "agent")]
    fn with_link_checks(&self, purpose: super::Purpose) -> Option<std::sync::Arc<dyn Disk>> {
        Some(std::sync::Arc::new(super::links::CheckingLinks(purpose)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?
            .map(|entry| Ok(entry?.file_name()))
            .collect()
    }

    fn create_dir(&self, dir: &Path, access: Access) -> io::Result<()> {
        fs::DirBuilder::new().mode(mode(access)).create(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        rename_new(CWD, from, CWD, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        let volume = rustix::fs::statvfs(dir)?;
        Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        lock(fs::File::open(dir)?, || {
            fs::File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(dir.join(LOCK_FILE))
        })
    }

    fn random(&self) -> u64 {
        // The standard library keys this hash from the operating system's generator.
        RandomState::new().hash_one(SystemTime::now())
    }
}

pub(super) fn file(file: fs::File, how: Open) -> Box<dyn File> {
    Box::new(OsFile {
        file,
        direct: Direct::Off,
        uncached_reads: how == Open::ReadUncached,
    })
}

pub(super) fn rename_new(
    from_dir: impl AsFd,
    from: &Path,
    to_dir: impl AsFd,
    to: &Path,
) -> io::Result<()> {
    match rustix::fs::renameat_with(&from_dir, from, &to_dir, to, RenameFlags::NOREPLACE) {
        // NFS has no such flag, and Linux before 3.15 no such call.
        Err(Errno::INVAL | Errno::NOSYS) => {}
        result => return Ok(result?),
    }
    match rustix::fs::statat(&to_dir, to, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(_) => Err(Errno::EXIST.into()),
        Err(Errno::NOENT) => Ok(rustix::fs::renameat(from_dir, from, to_dir, to)?),
        Err(errno) => Err(errno.into()),
    }
}

pub(super) fn lock(
    directory: fs::File,
    open_lock_file: impl FnOnce() -> io::Result<fs::File>,
) -> io::Result<Lock> {
    // Flume's kind of lock belongs to the process, and is lost when the process closes any
    // descriptor of the file. Locking the directory first keeps our own threads away from it.
    directory.try_lock()?;
    let directory = DirectoryLock(directory);
    let flume = open_lock_file()?;
    match rustix::fs::fcntl_lock(&flume, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Box::new((flume, directory))),
        Err(Errno::ACCESS) => Err(io::ErrorKind::WouldBlock.into()),
        Err(errno) => Err(errno.into()),
    }
}

struct DirectoryLock(fs::File);

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that has forked but not yet executed shares the lock.
        let _ = self.0.unlock();
    }
}

pub(super) fn mode(access: Access) -> u32 {
    match access {
        Access::Private => 0o700,
        Access::Umask => 0o777,
    }
}

pub(super) fn describe(metadata: &fs::Metadata) -> io::Result<Metadata> {
    Ok(Metadata {
        kind: match metadata.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Directory,
            _ => Kind::Other,
        },
        id: FileId {
            device: metadata.dev(),
            inode: metadata.ino(),
        },
        len: metadata.len(),
        modified: metadata.modified()?,
        created: metadata.created().ok(),
    })
}

/// Whether the descriptor has `O_DIRECT` set.
#[derive(Clone, Copy, PartialEq)]
enum Direct {
    Off,
    On,
    Unsupported,
}

struct OsFile {
    file: fs::File,
    direct: Direct,
    uncached_reads: bool,
}

impl OsFile {
    fn set_direct(&mut self, wanted: Direct) -> io::Result<()> {
        if self.direct != wanted && self.direct != Direct::Unsupported {
            let flags = match wanted {
                Direct::On => OFlags::DIRECT,
                Direct::Off | Direct::Unsupported => OFlags::empty(),
            };
            rustix::fs::fcntl_setfl(&self.file, flags)?;
            self.direct = wanted;
        }
        Ok(())
    }

    /// Runs `transfer` past the page cache if `bypass` is set and the file system allows it.
    fn transfer<T>(
        &mut self,
        bypass: bool,
        mut transfer: impl FnMut(&fs::File) -> io::Result<T>,
    ) -> io::Result<T> {
        if !bypass {
            self.set_direct(Direct::Off)?;
            return transfer(&self.file);
        }
        match self
            .set_direct(Direct::On)
            .and_then(|()| transfer(&self.file))
        {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.set_direct(Direct::Unsupported)?;
                transfer(&self.file)
            }
            result => result,
        }
    }

    fn write_part(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.transfer(is_aligned(bytes, offset), |file| {
            file.write_all_at(bytes, offset)
        })
    }
}

fn is_aligned(bytes: &[u8], offset: u64) -> bool {
    (bytes.as_ptr().addr() | bytes.len() | offset as usize).is_multiple_of(BLOCK_BYTES)
}

impl File for OsFile {
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            let (rest, at) = (&mut buffer[filled..], offset + filled as u64);
            let bypass = self.uncached_reads && is_aligned(rest, at);
            match self.transfer(bypass, |file| file.read_at(rest, at)) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if bytes.len() < SPLIT_WRITE_BYTES {
            return self.write_part(bytes, offset);
        }
        let (head, rest) = bytes.split_at(offset.wrapping_neg() as usize % BLOCK_BYTES);
        let (blocks, tail) = rest.split_at(rest.len() - rest.len() % BLOCK_BYTES);
        self.write_part(head, offset)?;
        self.write_part(blocks, offset + head.len() as u64)?;
        self.write_part(tail, offset + (head.len() + blocks.len()) as u64)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn allocate(&mut self, len: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, len) {
            // Such a file system reports a full disk when the blocks are written instead.
            Err(Errno::OPNOTSUPP) => self.set_len(len.max(self.file.metadata()?.len())),
            result => Ok(result?),
        }
    }

    fn metadata(&self) -> io::Result<Metadata> {
        describe(&self.file.metadata()?)
    }

    /// Linux grants the file's owner a read lease only while nobody has it open for writing.
    fn has_writer(&self) -> Option<bool> {
        /// ext4, XFS, Btrfs, tmpfs, overlayfs and ZFS. On others, writers may be on another host.
        const LOCAL: [u32; 6] = [
            0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0x2fc12fc1,
        ];
        const F_SETSIG: libc::c_int = 10;
        let kind = rustix::fs::fstatfs(&self.file).ok()?.f_type as u32;
        LOCAL.contains(&kind).then_some(())?;
        // SAFETY: the descriptor is open, and these commands take a number, not a pointer.
        #[allow(unsafe_code)]
        let control = |command, value: libc::c_int| unsafe {
            libc::fcntl(self.file.as_raw_fd(), command, value) == 0
        };
        // A writer that comes during the lease raises a signal: let it be one that is ignored.
        control(F_SETSIG, libc::SIGURG).then_some(())?;
        if control(libc::F_SETLEASE, libc::F_RDLCK) {
            control(libc::F_SETLEASE, libc::F_UNLCK);
            return Some(false);
        }
        (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock).then_some(true)
    }

    fn set_attribute(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::fsetxattr(
            &self.file,
            name,
            &[],
            XattrFlags::empty(),
        )?)
    }

    fn has_attribute(&self, name: &str) -> Option<bool> {
        match rustix::fs::fgetxattr(&self.file, name, &mut [0u8; 0]) {
            Ok(_) => Some(true),
            Err(errno) => (errno == Errno::NODATA).then_some(false),
        }
    }

    fn advise_passing(&self, offset: u64) {
        let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::Sequential);
        if let Some(passed) = NonZeroU64::new(offset) {
            let _ = rustix::fs::fadvise(&self.file, 0, Some(passed), Advice::DontNeed);
        }
    }

    fn map(&mut self, offset: u64, len: usize) -> io::Result<Mapping> {
        let len = (len as u64).min(self.file.metadata()?.len().saturating_sub(offset));
        if len == 0 {
            return Ok(Box::new(Vec::new()));
        }
        // Advice only: read it in large pieces rather than fault by fault.
        let _ = rustix::fs::fadvise(&self.file, offset, NonZeroU64::new(len), Advice::WillNeed);
        // SAFETY: the caller promises that the file does not change while it is mapped. Channels
        // map only sealed segments, which are private to their owner and under the channel's lock.
        #[allow(unsafe_code)]
        let mapping = unsafe {
            memmap2::MmapOptions::new()
                .offset(offset)
                .len(len as usize)
                .map(&self.file)?
        };
        // Faulting the pages in now makes a bad block an error here rather than SIGBUS later.
        mapping.advise(memmap2::Advice::PopulateRead)?;
        Ok(Box::new(mapping))
    }
}
