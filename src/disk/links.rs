//! The real file system, for directories in which other users can make symbolic links.
//!
//! A link of root or of the process's user is always followed. Beyond anyone else's link, the
//! process does only what that user could do too. Paths are walked by descriptor, so nothing can
//! be swapped between the check and the use.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use super::os::{self, OsDisk};
use super::{Access, Disk, File, Lock, Metadata, Open, parent_of};

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const DIRECTORY: OFlags = PATH_ONLY.union(OFlags::DIRECTORY);

/// What a directory is used for, which decides what a link's owner must be able to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Its files are read. The owner must be able to read each.
    Input,
    /// Files are made in it. The owner must be able to make them there, and no file is opened by
    /// a name that is itself a link.
    Output,
}

/// Whether an operation failed because of another user's link.
pub fn is_refused_link(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|it| it.is::<ForeignLink>())
}

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the link {name:?} belongs to user {owner}, who lacks the permission for this where it leads; \
     if the link is meant to be there, give it to root or to the agent's user with `chown -h`"
)]
struct ForeignLink {
    name: OsString,
    owner: u32,
    /// Whether the owner could replace the directory that the walk is in, and so have made it.
    could_replace: bool,
}

impl ForeignLink {
    /// A user's groups are not known here, so what is not theirs must be open to everyone.
    fn has(&self, permission: Permission, of: &Stat) -> bool {
        self.owner == of.st_uid || !of.st_mode & (permission as u32 * 0o11) == 0
    }

    fn refusal(&self) -> io::Error {
        io::Error::new(io::ErrorKind::PermissionDenied, self.clone())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Permission {
    Read = 0o4,
    Write = 0o2,
    Search = 0o1,
}

/// Most paths have no link in them, and take this one call.
fn open_without_links(path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let (flags, no_links) = (flags | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), no_links)
}

/// A name in an open directory, and the other users' links that led there.
struct Entry {
    dir: OwnedFd,
    name: OsString,
    links: Vec<ForeignLink>,
    followed: usize,
    purpose: Purpose,
}

impl Entry {
    /// Finds the last part of `path`, and does not follow it.
    fn at(purpose: Purpose, path: &Path) -> io::Result<Self> {
        let in_dir = |dir, name: &OsStr| Self {
            dir,
            name: name.to_owned(),
            links: Vec::new(),
            followed: 0,
            purpose,
        };
        if let Some(name) = path.file_name()
            && let Ok(dir) = open_without_links(parent_of(path), DIRECTORY)
        {
            return Ok(in_dir(dir, name));
        }
        let start = if path.has_root() { "/" } else { "." };
        let start = rustix::fs::open(start, DIRECTORY, Mode::empty())?;
        let mut entry = in_dir(start, ".".as_ref());
        entry.walk(path)?;
        Ok(entry)
    }

    /// Finds what `path` refers to.
    fn behind(purpose: Purpose, path: &Path) -> io::Result<(Self, fs::File)> {
        let mut entry = Self::at(purpose, path)?;
        let found = entry.follow()?;
        Ok((entry, found.into()))
    }

    fn open(&self, flags: OFlags) -> io::Result<OwnedFd> {
        self.create(flags, Mode::empty())
    }

    fn create(&self, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.dir, &self.name, flags, mode)?)
    }

    fn walk(&mut self, path: &Path) -> io::Result<()> {
        self.name = ".".into();
        for part in path.components() {
            if part == Component::RootDir {
                self.dir = rustix::fs::open("/", DIRECTORY, Mode::empty())?;
                self.links
                    .iter_mut()
                    .for_each(|it| it.could_replace = false);
                continue;
            }
            // Asking for a directory is what makes an automounter mount it.
            let next = self.open(DIRECTORY).or_else(|_| self.follow())?;
            self.enter(next)?;
            self.require_of_dir(Permission::Search)?;
            part.as_os_str().clone_into(&mut self.name);
        }
        Ok(())
    }

    /// Makes `dir`, which the name refers to, the directory that the walk is in.
    fn enter(&mut self, dir: OwnedFd) -> io::Result<()> {
        if !self.links.is_empty() && self.name != "." {
            let (from, to) = (rustix::fs::fstat(&self.dir)?, rustix::fs::fstat(&dir)?);
            let is_our_subdirectory = self.name != ".."
                && (to.st_dev, to.st_uid) == (from.st_dev, rustix::process::geteuid().as_raw())
                && !Mode::from_raw_mode(from.st_mode).contains(Mode::SVTX);
            for link in &mut self.links {
                link.could_replace = is_our_subdirectory
                    && (link.could_replace || link.has(Permission::Write, &from));
            }
        }
        self.dir = dir;
        Ok(())
    }

    /// Moves on until the name is not a link, and returns what it refers to.
    fn follow(&mut self) -> io::Result<OwnedFd> {
        loop {
            let found = self.open(PATH_ONLY)?;
            let stat = rustix::fs::fstat(&found)?;
            if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
                return Ok(found);
            }
            self.followed += 1;
            if self.followed > MAX_LINKS {
                return Err(Errno::LOOP.into());
            }
            // Only the kernel makes links such as /proc/1/root, and only it can follow them.
            if self.links.is_empty()
                && rustix::fs::fstatfs(&found)?.f_type == rustix::fs::PROC_SUPER_MAGIC
            {
                self.dir = rustix::fs::openat(&self.dir, &self.name, DIRECTORY, Mode::empty())?;
                self.name = ".".into();
                continue;
            }
            let (name, owner) = (self.name.clone(), stat.st_uid);
            if owner != 0 && owner != rustix::process::geteuid().as_raw() {
                self.links.push(ForeignLink {
                    name,
                    owner,
                    could_replace: false,
                });
            }
            let target = rustix::fs::readlinkat(&found, "", Vec::new())?;
            self.walk(OsStr::from_bytes(target.as_bytes()).as_ref())?;
        }
    }

    fn require_to_read(&self, file: &OwnedFd) -> io::Result<()> {
        self.require(file, |link, file| link.has(Permission::Read, file))
    }

    /// The process may write in the directories that it makes where a link's owner could too.
    fn require_of_dir(&self, permission: Permission) -> io::Result<()> {
        let is_for_writing = self.purpose == Purpose::Output || permission == Permission::Write;
        self.require(&self.dir, |link, dir| {
            link.has(permission, dir) || link.could_replace && is_for_writing
        })
    }

    fn require(&self, of: &OwnedFd, may: impl Fn(&ForeignLink, &Stat) -> bool) -> io::Result<()> {
        if self.links.is_empty() {
            return Ok(());
        }
        let stat = rustix::fs::fstat(of)?;
        let lacking = self.links.iter().find(|link| !may(link, &stat));
        lacking.map_or(Ok(()), |link| Err(link.refusal()))
    }

    /// Finds a name that is to be made, changed or removed.
    fn to_change(purpose: Purpose, path: &Path) -> io::Result<Self> {
        let entry = Self::at(purpose, path)?;
        entry.require_of_dir(Permission::Write)?;
        Ok(entry)
    }

    /// A directory of root's would shut out the user whose agent usually works here.
    fn give_to_owner_of_parent(&self) -> io::Result<()> {
        let parent = rustix::fs::fstat(&self.dir)?;
        let made = self.open(OFlags::DIRECTORY)?;
        // One with more than `.` and `..` in it is another, which has been put in its place.
        if parent.st_uid != 0 && Dir::read_from(&made)?.nth(2).is_none() {
            std::os::unix::fs::fchown(made, Some(parent.st_uid), Some(parent.st_gid))?;
        }
        Ok(())
    }

    fn read(purpose: Purpose, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        if let Ok(opened) = open_without_links(path, flags) {
            return Ok(opened);
        }
        let (entry, found) = Self::behind(purpose, path)?;
        // First, because opening a device can have effects, and again for what was really opened.
        entry.require_to_read(&found.into())?;
        let opened = entry.open(flags)?;
        entry.require_to_read(&opened)?;
        Ok(opened)
    }
}

#[derive(Debug)]
pub(super) struct CheckingLinks(pub Purpose);

impl Disk for CheckingLinks {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>> {
        let read = OFlags::RDONLY | OFlags::NONBLOCK;
        let write = OFlags::RDWR | OFlags::NONBLOCK;
        let opened = match (how, self.0) {
            (Open::Read | Open::ReadUncached, Purpose::Input) => Entry::read(self.0, path, read),
            (Open::Read | Open::ReadUncached, Purpose::Output) => {
                Entry::to_change(self.0, path)?.open(read)
            }
            (Open::Write, _) => Entry::to_change(self.0, path)?.open(write),
            (Open::Create(access), _) => Entry::to_change(self.0, path)?.create(
                write | OFlags::CREATE | OFlags::EXCL,
                Mode::from_raw_mode(os::mode(access) & 0o666),
            ),
        };
        Ok(os::file(opened?.into(), how))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let found = match open_without_links(path, PATH_ONLY) {
            Ok(found) => found.into(),
            Err(_) => Entry::behind(self.0, path)?.1,
        };
        os::describe(&found.metadata()?)
    }

    fn is_link(&self, path: &Path) -> bool {
        OsDisk.is_link(path)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        OsDisk.real_path(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::new(Entry::read(
            self.0,
            dir,
            OFlags::RDONLY | OFlags::DIRECTORY,
        )?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        Ok(names)
    }

    fn create_dir(&self, dir: &Path, access: Access) -> io::Result<()> {
        let entry = Entry::at(self.0, dir)?;
        if entry.open(PATH_ONLY).is_ok() {
            return Err(Errno::EXIST.into());
        }
        entry.require_of_dir(Permission::Write)?;
        let mode = Mode::from_raw_mode(os::mode(access));
        rustix::fs::mkdirat(&entry.dir, &entry.name, mode)?;
        if rustix::process::geteuid().is_root() {
            // The directory is usable without this, which root may not do on NFS.
            let _ = entry.give_to_owner_of_parent();
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (
            Entry::to_change(self.0, from)?,
            Entry::to_change(self.0, to)?,
        );
        Ok(rustix::fs::renameat(from.dir, from.name, to.dir, to.name)?)
    }

    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (
            Entry::to_change(self.0, from)?,
            Entry::to_change(self.0, to)?,
        );
        os::rename_new(&from.dir, from.name.as_ref(), &to.dir, to.name.as_ref())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let Entry { dir, name, .. } = Entry::to_change(self.0, path)?;
        Ok(rustix::fs::unlinkat(dir, name, AtFlags::empty())?)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let opened = Entry::behind(self.0, dir)?.0.open(OFlags::DIRECTORY)?;
        fs::File::from(opened).sync_all()
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        OsDisk.free_bytes(dir)
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        let entry = Entry::to_change(self.0, &dir.join(os::LOCK_FILE))?;
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = rustix::fs::openat(&entry.dir, ".", flags, Mode::empty())?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NONBLOCK;
        os::lock(directory.into(), || {
            Ok(entry.create(flags, Mode::RUSR | Mode::WUSR)?.into())
        })
    }

    fn random(&self) -> u64 {
        OsDisk.random()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// Only root can make another user's link, so the walk is told that it has passed one.
    fn beyond_foreign_link(dir: &Path, path: &str) -> io::Result<Entry> {
        let mut entry = Entry::at(Purpose::Output, &dir.join("link"))?;
        entry.links.push(ForeignLink {
            name: "link".into(),
            owner: rustix::process::geteuid().as_raw() + 1,
            could_replace: false,
        });
        entry.walk(path.as_ref())?;
        entry.follow()?;
        Ok(entry)
    }

    #[test]
    fn beyond_a_foreign_link_every_directory_must_be_open_to_its_owner() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for (dir, mode) in [("", 0o755), ("open", 0o777), ("closed", 0o750)] {
            fs::create_dir_all(root.join(dir).join("in")).unwrap();
            fs::set_permissions(root.join(dir), fs::Permissions::from_mode(mode)).unwrap();
        }
        symlink("../closed/in", root.join("open/on")).unwrap();
        let entry = beyond_foreign_link(root, "open/in").unwrap();
        entry.require_of_dir(Permission::Write).unwrap();
        let mut entry = beyond_foreign_link(root, "open").unwrap();
        entry.walk("open/in/missing".as_ref()).unwrap();
        entry.require_of_dir(Permission::Write).unwrap();
        let entry = beyond_foreign_link(root, "open/../in").unwrap();
        let error = entry.require_of_dir(Permission::Write).unwrap_err();
        assert!(is_refused_link(&error), "{error}");
        for path in ["closed/in", "closed/missing", "open/on"] {
            let error = beyond_foreign_link(root, path).err().unwrap();
            assert!(is_refused_link(&error), "{path}: {error}");
        }
    }

    #[test]
    fn our_own_links_are_followed_as_the_kernel_follows_them() {
        let root = tempfile::tempdir().unwrap();
        let at = |path| root.path().join(path);
        let (input, output) = (Purpose::Input, Purpose::Output);
        let (input, output): (&dyn Disk, &dyn Disk) =
            (&CheckingLinks(input), &CheckingLinks(output));
        output.create_dirs(&at("a/b"), Access::Private).unwrap();
        symlink(at("a/b"), at("whole")).unwrap();
        symlink("whole/../b/", at("relative")).unwrap();
        symlink("relative/file", at("last")).unwrap();
        symlink("loop", at("loop")).unwrap();
        let file = at("relative/file");
        output.replace(&file, b"text", Access::Private).unwrap();
        assert_eq!(input.read(&at("last"), 9).unwrap(), b"text");
        assert_eq!(input.list(&at("relative")).unwrap(), ["file"]);
        assert_eq!(input.list(&at("whole/..")).unwrap(), ["b"]);
        let by_proc = Path::new("/proc/self/root").join(file.strip_prefix("/").unwrap());
        assert_eq!(input.metadata(&by_proc).unwrap().len, 4);
        assert!(output.open(&at("last"), Open::Write).is_err());
        let error = input.metadata(&at("loop/x")).unwrap_err();
        assert_eq!(Errno::from_io_error(&error), Some(Errno::LOOP));
    }
}
