//! A file system with inodes, links and a clock, on which other programs act between any two calls.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use penstock::disk::{Access, Disk, File, FileId, Kind, Lock, Mapping, Metadata, Open};

use super::world::World;

pub struct Inode {
    pub bytes: Vec<u8>,
    pub number: u64,
    pub born: SystemTime,
    pub modified: SystemTime,
    pub writers: u32,
}

pub type Handle = Arc<Mutex<Inode>>;

#[derive(Default)]
pub struct Files {
    pub names: BTreeMap<String, Handle>,
    pub links: BTreeMap<String, String>,
    /// Every inode that may be in use, by its number.
    inodes: Vec<Handle>,
    /// For each directory, a count of its changes.
    directories: BTreeMap<String, u64>,
    /// Milliseconds. The wall clock can step, and the other cannot.
    pub wall_clock: u64,
    pub elapsed: u64,
    pub knows_births: bool,
    pub knows_writers: bool,
    pub is_unmounted: bool,
}

fn directory_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(dir, _)| dir)
}

impl Files {
    /// It is far ahead, so that no file looks old by the real clock.
    pub fn time(&mut self) -> SystemTime {
        self.wall_clock += 1;
        SystemTime::UNIX_EPOCH + Duration::from_millis((1 << 43) + self.wall_clock)
    }

    pub fn touch_directory(&mut self, path: &str) {
        let dir = directory_of(path);
        if !self.directories.contains_key(dir) && !dir.is_empty() {
            self.touch_directory(dir);
        }
        *self.directories.entry(dir.into()).or_default() += 1;
    }

    /// Like ext4, it takes the first inode that is free.
    pub fn create(&mut self, path: &str) -> Handle {
        let free = self.inodes.iter().position(|it| Arc::strong_count(it) == 1);
        let (index, now) = (free.unwrap_or(self.inodes.len()), self.time());
        let file = Arc::new(Mutex::new(Inode {
            bytes: Vec::new(),
            number: index as u64 + 100,
            born: now,
            modified: now,
            writers: 0,
        }));
        self.inodes
            .splice(index..free.map_or(index, |it| it + 1), [file.clone()]);
        self.names.insert(path.into(), file.clone());
        self.touch_directory(path);
        file
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(file) = self.remove(from) {
            self.names.insert(to.into(), file);
            self.touch_directory(to);
        }
    }

    pub fn remove(&mut self, path: &str) -> Option<Handle> {
        let file = self.names.remove(path)?;
        self.touch_directory(path);
        Some(file)
    }

    pub fn change(&mut self, file: &Handle, change: impl FnOnce(&mut Vec<u8>)) {
        let mut file = file.lock();
        change(&mut file.bytes);
        file.modified = self.time();
    }

    fn resolve<'a>(&'a self, path: &'a Path) -> io::Result<&'a str> {
        let path = path.to_str().unwrap();
        let path = self.links.get(path).map_or(path, |target| target);
        match self.is_unmounted && path.starts_with("/log/") {
            true => Err(ErrorKind::NotFound.into()),
            false => Ok(path),
        }
    }

    fn file(&self, path: &Path) -> io::Result<&Handle> {
        Ok((self.names.get(self.resolve(path)?)).ok_or(ErrorKind::NotFound)?)
    }

    fn describe(&self, file: &Handle) -> Metadata {
        let file = file.lock();
        Metadata {
            kind: Kind::File,
            id: FileId {
                device: 2,
                inode: file.number,
            },
            len: file.bytes.len() as u64,
            modified: file.modified,
            created: self.knows_births.then_some(file.born),
        }
    }
}

/// What the source sees of a [`World`].
#[derive(Clone)]
pub struct View {
    pub world: Arc<Mutex<World>>,
    pub started: Instant,
}

impl View {
    fn enter(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock();
        world.interleave();
        world
    }
}

impl std::fmt::Debug for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a simulated world")
    }
}

fn read_only<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for View {
    fn open(&self, path: &Path, _: Open) -> io::Result<Box<dyn File>> {
        let file = self.enter().files.file(path)?.clone();
        Ok(Box::new(Opened(self.clone(), file)))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let files = &self.enter().files;
        let Some(changes) = files.directories.get(files.resolve(path)?) else {
            return Ok(files.describe(files.file(path)?));
        };
        let device = if files.is_unmounted { 1 } else { 2 };
        Ok(Metadata {
            kind: Kind::Directory,
            id: FileId { device, inode: 2 },
            len: 0,
            modified: SystemTime::UNIX_EPOCH + Duration::from_secs(changes * device),
            created: None,
        })
    }

    fn is_link(&self, path: &Path) -> bool {
        (self.enter().files.links).contains_key(path.to_str().unwrap())
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        let files = &self.enter().files;
        files.file(path)?;
        Ok(files.resolve(path)?.into())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        let files = &self.enter().files;
        let dir = files.resolve(dir)?;
        files.directories.get(dir).ok_or(ErrorKind::NotFound)?;
        let all = (files.names.keys().chain(files.links.keys())).chain(files.directories.keys());
        let inside =
            all.filter(|path| directory_of(path) == dir && !(files.is_unmounted && dir == "/log"));
        Ok(inside.map(|path| path[dir.len() + 1..].into()).collect())
    }

    fn now(&self) -> Instant {
        self.started + Duration::from_millis(self.world.lock().files.elapsed)
    }

    fn random(&self) -> u64 {
        self.world.lock().rng.u64(..)
    }

    fn create_dir(&self, _: &Path, _: Access) -> io::Result<()> {
        read_only()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn rename_new(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        read_only()
    }

    fn lock(&self, _: &Path) -> io::Result<Lock> {
        read_only()
    }
}

struct Opened(View, Handle);

impl File for Opened {
    fn read_at(&mut self, mut buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let _world = self.0.enter();
        let file = self.1.lock();
        io::Write::write(
            &mut buffer,
            file.bytes.get(offset as usize..).unwrap_or_default(),
        )
    }

    fn metadata(&self) -> io::Result<Metadata> {
        Ok(self.0.enter().files.describe(&self.1))
    }

    fn has_writer(&self) -> Option<bool> {
        (self.0.enter().files.knows_writers).then(|| self.1.lock().writers > 0)
    }

    fn write_at(&mut self, _: &[u8], _: u64) -> io::Result<()> {
        read_only()
    }

    fn sync(&mut self) -> io::Result<()> {
        read_only()
    }

    fn set_len(&mut self, _: u64) -> io::Result<()> {
        read_only()
    }

    fn allocate(&mut self, _: u64) -> io::Result<()> {
        read_only()
    }

    fn map(&mut self, _: u64, _: usize) -> io::Result<Mapping> {
        read_only()
    }
}
