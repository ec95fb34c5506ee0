//! A file system in memory that can lose power, fill up and fail, repeatably from a seed.

mod calls;
mod content;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use fastrand::Rng;
use parking_lot::Mutex;
use rustix::io::Errno;

use self::content::Content;
use self::tree::{Inode, Tree};
use super::Disk;

/// A kind of call on a [`Disk`] or a [`File`](super::File).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Op {
    Open,
    Create,
    Metadata,
    List,
    Lock,
    /// `read_at` or `map`.
    Read,
    Write,
    SetLen,
    Allocate,
    Sync,
    CreateDir,
    Rename,
    Remove,
    SyncDir,
}

impl Op {
    /// Whether it can change what a power cut leaves.
    pub fn changes_disk(self) -> bool {
        use Op::{List, Lock, Metadata, Open, Read};
        !matches!(self, Open | Metadata | List | Lock | Read)
    }

    /// Whether it needs a new file descriptor.
    pub fn needs_descriptor(self) -> bool {
        use Op::{Create, List, Lock, Open, SyncDir};
        matches!(self, Open | Create | List | Lock | SyncDir)
    }
}

/// What can happen instead of an operation.
///
/// A write that meets one is short: any prefix of it is written. A sync that fails saves only some
/// sectors and marks them all clean, so they read back but no later sync saves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `EIO`.
    Io,
    /// `ENOSPC`.
    Full,
    /// `EMFILE`.
    TooManyFiles,
    /// `EACCES`.
    Denied,
    /// As [`SimDisk::kill`].
    Kill,
    /// As [`SimDisk::cut_power`].
    PowerCut,
}

/// How much of what was not synced survives a power cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsynced {
    /// None of it.
    Lost,
    /// All of it.
    Kept,
    /// Any subset of the sectors' versions, the lengths and the directory operations.
    Random,
}

impl Unsynced {
    /// The chance of each item in a group. Even odds alone would hardly ever lose just one sector.
    fn odds(self, rng: &mut Rng) -> f32 {
        match self {
            Self::Lost => 0.0,
            Self::Kept => 1.0,
            Self::Random => [0.0, 0.15, 0.5, 0.5, 0.85, 1.0][rng.usize(..6)],
        }
    }
}

type Injector = Box<dyn FnMut(Op, &Path) -> Option<Fault> + Send>;

/// A simulated [`Disk`]. Clones refer to the same disk, which starts as an empty `/`.
///
/// ```
/// use std::path::Path;
/// use penstock::disk::{Access, Disk, Open, SimDisk, Unsynced};
///
/// let disk = SimDisk::new(7);
/// let mut file = disk.open(Path::new("/log"), Open::Create(Access::Private))?;
/// file.write_at(b"hello", 0)?;
/// file.sync()?;
/// disk.cut_power_with(Unsynced::Lost);
/// disk.restart();
/// // Its directory was never synced.
/// assert!(disk.read_file("/log").is_err());
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

struct Machine {
    tree: Tree,
    rng: Rng,
    running: bool,
    /// Counts stops. Handles and locks from before the last one are dead.
    process: u64,
    locked: BTreeSet<Inode>,
    device: u64,
    capacity_bytes: Option<u64>,
    operations: u64,
    injectors: Vec<Injector>,
    history: Option<Vec<SimDisk>>,
}

impl Machine {
    fn new(tree: Tree, seed: u64) -> Self {
        Self {
            tree,
            rng: Rng::with_seed(seed),
            running: true,
            process: 0,
            locked: BTreeSet::new(),
            device: 1,
            capacity_bytes: None,
            operations: 0,
            injectors: Vec::new(),
            history: None,
        }
    }

    fn fork(&self, seed: u64) -> SimDisk {
        let mut fork = Self {
            device: self.device,
            capacity_bytes: self.capacity_bytes,
            ..Self::new(self.tree.clone(), seed)
        };
        fork.tree.close_all();
        SimDisk(Arc::new(Mutex::new(fork)))
    }

    fn stop(&mut self, power_cut: Option<Unsynced>) {
        self.running = false;
        self.process += 1;
        self.locked.clear();
        self.tree.close_all();
        if let Some(unsynced) = power_cut {
            self.tree.lose_power(unsynced, &mut self.rng);
        }
    }

    /// Counts an operation that is about to happen, and says which fault it meets.
    fn begin(&mut self, op: Op, path: &Path) -> io::Result<Option<Fault>> {
        if !self.running {
            return Err(Errno::IO.into());
        }
        log::trace!("operation {}: {op:?} {path:?}", self.operations);
        if op.changes_disk() && self.history.is_some() {
            let fork = self.fork(self.rng.get_seed() ^ self.operations);
            self.history.get_or_insert_default().push(fork);
        }
        self.operations += 1;
        let faults = (self.injectors.iter_mut()).filter_map(|inject| inject(op, path));
        Ok(faults.reduce(|first, _| first))
    }

    fn suffer(&mut self, fault: Fault) -> io::Error {
        log::trace!("fault: {fault:?}");
        match fault {
            Fault::Full => return Errno::NOSPC.into(),
            Fault::TooManyFiles => return Errno::MFILE.into(),
            Fault::Denied => return Errno::ACCESS.into(),
            Fault::Io => {}
            Fault::Kill => self.stop(None),
            Fault::PowerCut => self.stop(Some(Unsynced::Random)),
        }
        Errno::IO.into()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.map_or(1 << 40, |capacity| {
            capacity.saturating_sub(self.tree.used_bytes())
        })
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimDisk")
    }
}

impl SimDisk {
    /// An empty disk whose every random choice follows from `seed`.
    pub fn new(seed: u64) -> Self {
        Machine::new(Tree::new(), seed).fork(seed)
    }

    /// This disk, as components take it.
    pub fn shared(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    /// A cheap, separate copy, unsynced changes included, without handles, locks or injected faults.
    pub fn fork(&self, seed: u64) -> Self {
        self.0.lock().fork(seed)
    }

    /// From now on, keeps a [fork](Self::fork) from just before each operation that changes the disk.
    pub fn keep_history(&self) {
        self.0.lock().history.get_or_insert_default();
    }

    /// The forks kept since the last call, oldest first.
    pub fn take_history(&self) -> Vec<Self> {
        let mut machine = self.0.lock();
        (machine.history.as_mut()).map_or_else(Vec::new, std::mem::take)
    }

    /// Stops the process but keeps the page cache. Its handles and locks are dead for good, and
    /// everything fails until [`restart`](Self::restart), so drop what used the disk before that.
    pub fn kill(&self) {
        self.0.lock().stop(None);
    }

    /// As [`kill`](Self::kill), but only a random part of what was not synced survives.
    pub fn cut_power(&self) {
        self.cut_power_with(Unsynced::Random);
    }

    /// As [`cut_power`](Self::cut_power), with a chosen outcome.
    pub fn cut_power_with(&self, unsynced: Unsynced) {
        self.0.lock().stop(Some(unsynced));
    }

    /// Lets operations work again after a kill or a power cut.
    pub fn restart(&self) {
        self.0.lock().running = true;
    }

    /// False between a kill or a power cut and the restart.
    pub fn is_running(&self) -> bool {
        self.0.lock().running
    }

    /// How many operations have been tried.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    /// How many files are open.
    pub fn open_files(&self) -> usize {
        self.0.lock().tree.handles()
    }

    /// Asks `injector` before each operation, until [`heal`](Self::heal). It must not use the disk.
    /// It gets the path that a file was opened by, and a rename's source.
    pub fn inject(&self, injector: impl FnMut(Op, &Path) -> Option<Fault> + Send + 'static) {
        self.0.lock().injectors.push(Box::new(injector));
    }

    /// Lets `operations` more operations pass, and gives the one after them `fault`.
    pub fn fail_after(&self, operations: u64, fault: Fault) {
        let mut seen = 0..;
        self.inject(move |_, _| (seen.next() == Some(operations)).then_some(fault));
    }

    /// Gives `fault` to the next operation of one kind.
    pub fn fail_next(&self, kind: Op, fault: Fault) {
        let mut fault = Some(fault);
        self.inject(move |op, _| fault.take_if(|_| op == kind));
    }

    /// Removes the injected faults. Damage and a lack of space stay.
    pub fn heal(&self) {
        self.0.lock().injectors.clear();
    }

    /// Sizes the volume so that this much is free now, or with `None` makes it boundless.
    /// With no free block, nothing can be created or grow, but overwriting and renaming work.
    pub fn set_free_bytes(&self, free_bytes: Option<u64>) {
        let mut machine = self.0.lock();
        machine.capacity_bytes = free_bytes.map(|free| machine.tree.used_bytes() + free);
    }

    /// The space that files take.
    pub fn used_bytes(&self) -> u64 {
        self.0.lock().tree.used_bytes()
    }

    /// Forgets the clean pages, so that reads no longer show what a failed sync did not save.
    pub fn evict_cache(&self) {
        self.0.lock().tree.contents_mut().for_each(Content::evict);
    }

    /// Gives the volume another device number, as a reboot or a remount can.
    pub fn renumber_device(&self) {
        self.0.lock().device += 1;
    }

    /// Flips one bit of a file on the device, leaving its times alone.
    pub fn flip_bit(&self, path: impl AsRef<Path>, offset: u64, bit: u8) -> io::Result<()> {
        self.with_content(path.as_ref(), |file| file.flip_bit(offset as usize, bit))
    }

    /// Makes reads of the sector at `offset` fail until it is written again.
    pub fn make_unreadable(&self, path: impl AsRef<Path>, offset: u64) -> io::Result<()> {
        self.with_content(path.as_ref(), |file| file.make_unreadable(offset as usize))
    }

    /// Reads a file as another program would: no operation is counted, and no fault injected.
    pub fn read_file(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let machine = self.0.lock();
        let content = machine.tree.content(machine.tree.find(path.as_ref())?)?;
        let mut bytes = vec![0; content.len()];
        content.read(&mut bytes, 0).ok_or(Errno::IO)?;
        Ok(bytes)
    }

    /// Creates or overwrites a file as another program would, and syncs it and the way to it.
    pub fn write_file(&self, path: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
        let path = path.as_ref();
        let mut machine = self.0.lock();
        let tree = &mut machine.tree;
        let way: Vec<_> = (path.ancestors().filter(|step| step.file_name().is_some())).collect();
        for step in way.into_iter().rev() {
            let entry = tree.entry(step)?;
            if tree.get(&entry).is_none() {
                tree.create(entry.clone(), (step == path).then(Content::default));
                tree.sync_dir(entry.0);
            }
        }
        let inode = tree.find(path)?;
        tree.touch(inode);
        let content = tree.content_mut(inode)?;
        content.set_len(0);
        content.write(bytes, 0);
        content.sync();
        Ok(())
    }

    fn with_content(&self, path: &Path, change: impl FnOnce(&mut Content)) -> io::Result<()> {
        let mut machine = self.0.lock();
        let inode = machine.tree.find(path)?;
        machine.tree.content_mut(inode).map(change)
    }
}
