//! The [`Disk`] and [`File`] calls of the simulated disk.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::MutexGuard;
use rustix::io::Errno;

use super::content::Content;
use super::tree::Inode;
use super::{Fault, Machine, Op, SimDisk, Unsynced};
use crate::disk::{Access, BLOCK_BYTES, Disk, File, FileId, Kind, Lock, Mapping, Metadata, Open};

/// When the simulated clock starts: long enough ago that no file looks freshly written.
const EPOCH: Duration = Duration::from_secs(1_600_000_000);

impl Machine {
    fn pass(&mut self, op: Op, path: &Path) -> io::Result<()> {
        self.begin(op, path)?
            .map_or(Ok(()), |fault| Err(self.suffer(fault)))
    }

    fn create(&mut self, path: &Path, content: Option<Content>) -> io::Result<Inode> {
        let entry = self.tree.entry(path)?;
        if self.tree.get(&entry).is_some() {
            return Err(Errno::EXIST.into());
        }
        if self.free_bytes() < BLOCK_BYTES as u64 {
            return Err(Errno::NOSPC.into());
        }
        Ok(self.tree.create(entry, content))
    }

    fn describe(&self, inode: Inode) -> Metadata {
        let node = self.tree.node(inode);
        let time = |ticks| SystemTime::UNIX_EPOCH + EPOCH + Duration::from_millis(ticks);
        let (kind, len) = match &node.content {
            Some(content) => (Kind::File, content.len() as u64),
            None => (Kind::Directory, 0),
        };
        let device = self.device;
        Metadata {
            kind,
            id: FileId { device, inode },
            len,
            modified: time(node.modified),
            created: Some(time(node.created)),
        }
    }
}

impl SimDisk {
    fn call(&self, op: Op, path: &Path) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.0.lock();
        machine.pass(op, path)?;
        Ok(machine)
    }

    fn move_entry(&self, from: &Path, to: &Path, may_replace: bool) -> io::Result<()> {
        let tree = &mut self.call(Op::Rename, from)?.tree;
        let (inode, from, to) = (tree.find(from)?, tree.entry(from)?, tree.entry(to)?);
        match tree.get(&to) {
            Some(_) if !may_replace => return Err(Errno::EXIST.into()),
            Some(replaced) => _ = tree.content(replaced)?,
            None => {}
        }
        tree.change(vec![(from, None), (to, Some(inode))]);
        Ok(())
    }
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>> {
        let creates = matches!(how, Open::Create(_));
        let mut machine = self.call(if creates { Op::Create } else { Op::Open }, path)?;
        let inode = if creates {
            machine.create(path, Some(Content::default()))?
        } else {
            machine.tree.find(path)?
        };
        machine.tree.count_handle(inode, 1);
        Ok(Box::new(SimFile {
            disk: self.clone(),
            process: machine.process,
            inode,
            path: path.to_owned(),
            writable: creates || how == Open::Write,
        }))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let machine = self.call(Op::Metadata, path)?;
        Ok(machine.describe(machine.tree.find(path)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        let mut machine = self.call(Op::List, dir)?;
        let mut names = machine.tree.list(machine.tree.find_dir(dir)?);
        machine.rng.shuffle(&mut names);
        Ok(names)
    }

    fn create_dir(&self, dir: &Path, _: Access) -> io::Result<()> {
        self.call(Op::CreateDir, dir)?.create(dir, None).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.move_entry(from, to, true)
    }

    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.move_entry(from, to, false)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let tree = &mut self.call(Op::Remove, path)?.tree;
        tree.content(tree.find(path)?)?;
        tree.change(vec![(tree.entry(path)?, None)]);
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let tree = &mut self.call(Op::SyncDir, dir)?.tree;
        tree.sync_dir(tree.find_dir(dir)?);
        Ok(())
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        let machine = self.call(Op::Metadata, dir)?;
        machine.tree.find(dir)?;
        Ok(machine.free_bytes())
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        let mut machine = self.call(Op::Lock, dir)?;
        let inode = machine.tree.find_dir(dir)?;
        if !machine.locked.insert(inode) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(SimLock {
            disk: self.clone(),
            process: machine.process,
            inode,
        }))
    }

    fn random(&self) -> u64 {
        self.0.lock().rng.u64(..)
    }
}

struct SimLock {
    disk: SimDisk,
    process: u64,
    inode: Inode,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        let mut machine = self.disk.0.lock();
        if machine.process == self.process {
            machine.locked.remove(&self.inode);
        }
    }
}

struct SimFile {
    disk: SimDisk,
    process: u64,
    inode: Inode,
    path: PathBuf,
    writable: bool,
}

impl SimFile {
    fn begin(&self, op: Op) -> io::Result<(MutexGuard<'_, Machine>, Option<Fault>)> {
        let mut machine = self.disk.0.lock();
        if machine.process != self.process {
            return Err(Errno::IO.into());
        }
        if matches!(op, Op::Write | Op::SetLen | Op::Allocate) && !self.writable {
            return Err(Errno::BADF.into());
        }
        let fault = machine.begin(op, &self.path)?;
        Ok((machine, fault))
    }

    fn call(&self, op: Op) -> io::Result<MutexGuard<'_, Machine>> {
        match self.begin(op)? {
            (mut machine, Some(fault)) => Err(machine.suffer(fault)),
            (machine, None) => Ok(machine),
        }
    }

    /// Fills `start..end`, as far as faults and free space allow. `fill` is told how far that is.
    fn grow(
        &self,
        op: Op,
        (start, end): (usize, usize),
        fill: impl FnOnce(&mut Content, usize),
    ) -> io::Result<()> {
        let (mut machine, fault) = self.begin(op)?;
        let wanted = fault.map_or(end, |_| machine.rng.usize(start..=end));
        let free_bytes = machine.free_bytes();
        let content = machine.tree.content_mut(self.inode)?;
        let reached = content.room_until(start..wanted, free_bytes);
        fill(content, reached);
        machine.tree.touch(self.inode);
        let fault = fault.or((reached < end).then_some(Fault::Full));
        fault.map_or(Ok(()), |fault| Err(machine.suffer(fault)))
    }
}

impl File for SimFile {
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let machine = self.call(Op::Read)?;
        let content = machine.tree.content(self.inode)?;
        Ok(content.read(buffer, offset as usize).ok_or(Errno::IO)?)
    }

    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let start = offset as usize;
        self.grow(Op::Write, (start, start + bytes.len()), |content, end| {
            content.write(&bytes[..end - start], start);
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        let (mut machine, fault) = self.begin(Op::Sync)?;
        let Machine { tree, rng, .. } = &mut *machine;
        let content = tree.content_mut(self.inode)?;
        match fault {
            None => content.sync(),
            Some(Fault::Kill | Fault::PowerCut) => {}
            Some(_) => content.write_back(Unsynced::Random, rng),
        }
        fault.map_or(Ok(()), |fault| Err(machine.suffer(fault)))
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        let tree = &mut self.call(Op::SetLen)?.tree;
        tree.content_mut(self.inode)?.set_len(len as usize);
        tree.touch(self.inode);
        Ok(())
    }

    fn allocate(&mut self, len: u64) -> io::Result<()> {
        self.grow(Op::Allocate, (0, len as usize), Content::allocate)
    }

    fn metadata(&self) -> io::Result<Metadata> {
        Ok(self.call(Op::Metadata)?.describe(self.inode))
    }

    fn map(&mut self, offset: u64, len: usize) -> io::Result<Mapping> {
        let machine = self.call(Op::Read)?;
        let content = machine.tree.content(self.inode)?;
        let mut bytes = vec![0; len.min(content.len().saturating_sub(offset as usize))];
        content.read(&mut bytes, offset as usize).ok_or(Errno::IO)?;
        Ok(Box::new(bytes))
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        let mut machine = self.disk.0.lock();
        if machine.process == self.process {
            machine.tree.count_handle(self.inode, -1);
        }
    }
}
