//! Names and inodes, and which changes to them have reached the device.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path};
use std::sync::Arc;

use fastrand::Rng;
use rustix::io::Errno;

use super::Unsynced;
use super::content::Content;

/// An inode number. The lowest free one is used next.
pub(super) type Inode = u64;

const ROOT: Inode = 2;

/// A name in a directory.
pub(super) type Entry = (Inode, Arc<OsStr>);

/// What one directory operation did. It reaches the device whole or not at all.
type Change = Vec<(Entry, Option<Inode>)>;

#[derive(Clone)]
pub(super) struct Node {
    /// `None` for a directory.
    pub content: Option<Arc<Content>>,
    pub created: u64,
    pub modified: u64,
    pub handles: usize,
}

#[derive(Clone)]
pub(super) struct Tree {
    nodes: BTreeMap<Inode, Node>,
    visible: BTreeMap<Entry, Inode>,
    durable: BTreeMap<Entry, Inode>,
    unsynced: Vec<Change>,
    /// Counts changes, and stands in for the time.
    clock: u64,
}

fn apply(entries: &mut BTreeMap<Entry, Inode>, change: &Change) {
    for (entry, inode) in change {
        match inode {
            Some(inode) => entries.insert(entry.clone(), *inode),
            None => entries.remove(entry),
        };
    }
}

impl Tree {
    pub fn new() -> Self {
        let root = Node {
            content: None,
            created: 0,
            modified: 0,
            handles: 0,
        };
        Self {
            nodes: BTreeMap::from([(ROOT, root)]),
            visible: BTreeMap::new(),
            durable: BTreeMap::new(),
            unsynced: Vec::new(),
            clock: 0,
        }
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        let mut way = vec![ROOT];
        for component in path.components() {
            match component {
                Component::Normal(name) => {
                    let dir = self.as_dir(way[way.len() - 1])?;
                    way.push(self.get(&(dir, name.into())).ok_or(Errno::NOENT)?);
                }
                Component::ParentDir if way.len() > 1 => way.truncate(way.len() - 1),
                _ => {}
            }
        }
        Ok(way[way.len() - 1])
    }

    fn as_dir(&self, inode: Inode) -> io::Result<Inode> {
        match self.node(inode).content {
            None => Ok(inode),
            Some(_) => Err(Errno::NOTDIR.into()),
        }
    }

    pub fn find_dir(&self, path: &Path) -> io::Result<Inode> {
        self.as_dir(self.find(path)?)
    }

    /// The entry that `path` has, or would have if it existed.
    pub fn entry(&self, path: &Path) -> io::Result<Entry> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EXIST)?;
        Ok((self.find_dir(parent)?, name.into()))
    }

    pub fn get(&self, entry: &Entry) -> Option<Inode> {
        self.visible.get(entry).copied()
    }

    pub fn node(&self, inode: Inode) -> &Node {
        &self.nodes[&inode]
    }

    pub fn content(&self, inode: Inode) -> io::Result<&Content> {
        Ok(self.node(inode).content.as_ref().ok_or(Errno::ISDIR)?)
    }

    pub fn content_mut(&mut self, inode: Inode) -> io::Result<&mut Content> {
        let content = self.nodes.get_mut(&inode).and_then(|n| n.content.as_mut());
        Ok(Arc::make_mut(content.ok_or(Errno::ISDIR)?))
    }

    pub fn contents_mut(&mut self) -> impl Iterator<Item = &mut Content> {
        let nodes = self.nodes.values_mut();
        nodes.filter_map(|node| node.content.as_mut().map(Arc::make_mut))
    }

    pub fn touch(&mut self, inode: Inode) {
        self.clock += 1;
        let now = self.clock;
        self.nodes.entry(inode).and_modify(|n| n.modified = now);
    }

    pub fn count_handle(&mut self, inode: Inode, change: isize) {
        let node = self.nodes.entry(inode);
        node.and_modify(|node| node.handles = node.handles.saturating_add_signed(change));
    }

    pub fn handles(&self) -> usize {
        self.nodes.values().map(|node| node.handles).sum()
    }

    pub fn close_all(&mut self) {
        self.nodes.values_mut().for_each(|node| node.handles = 0);
    }

    pub fn list(&self, dir: Inode) -> Vec<OsString> {
        let entries = self.visible.keys().filter(|entry| entry.0 == dir);
        entries.map(|entry| entry.1.to_os_string()).collect()
    }

    /// The space taken by files that have a name or a handle.
    pub fn used_bytes(&self) -> u64 {
        let named: BTreeSet<_> = self.visible.values().collect();
        (self.nodes.iter())
            .filter(|(inode, node)| node.handles > 0 || named.contains(inode))
            .filter_map(|(_, node)| Some(node.content.as_ref()?.allocated_bytes()))
            .sum()
    }

    pub fn create(&mut self, entry: Entry, content: Option<Content>) -> Inode {
        self.free_inodes();
        let mut inode = ROOT;
        while self.nodes.contains_key(&inode) {
            inode += 1;
        }
        self.clock += 1;
        let node = Node {
            content: content.map(Arc::new),
            created: self.clock,
            modified: self.clock,
            handles: 0,
        };
        self.nodes.insert(inode, node);
        self.change(vec![(entry, Some(inode))]);
        inode
    }

    /// Forgets the inodes that no power cut can bring back.
    fn free_inodes(&mut self) {
        let unsynced = self.unsynced.iter().flatten().filter_map(|(_, to)| *to);
        let named: BTreeSet<_> = self.durable.values().copied().chain(unsynced).collect();
        (self.nodes)
            .retain(|inode, node| *inode == ROOT || node.handles > 0 || named.contains(inode));
    }

    pub fn change(&mut self, change: Change) {
        for ((dir, _), _) in &change {
            self.touch(*dir);
        }
        apply(&mut self.visible, &change);
        self.unsynced.push(change);
    }

    pub fn sync_dir(&mut self, dir: Inode) {
        self.save(|change| change.iter().any(|(entry, _)| entry.0 == dir));
    }

    /// Makes the chosen changes durable, and with each the earlier ones to the same names:
    /// otherwise a rename could lose its file, or leave it with two names.
    fn save(&mut self, mut chosen: impl FnMut(&Change) -> bool) {
        let mut names = BTreeSet::new();
        let mut saved = Vec::new();
        for change in std::mem::take(&mut self.unsynced).into_iter().rev() {
            if chosen(&change) || change.iter().any(|(entry, _)| names.contains(entry)) {
                names.extend(change.iter().map(|(entry, _)| entry.clone()));
                saved.push(change);
            } else {
                self.unsynced.push(change);
            }
        }
        self.unsynced.reverse();
        for change in saved.iter().rev() {
            apply(&mut self.durable, change);
        }
    }

    pub fn lose_power(&mut self, unsynced: Unsynced, rng: &mut Rng) {
        let odds = unsynced.odds(rng);
        self.save(|_| rng.f32() < odds);
        self.unsynced.clear();
        // A directory that lost its name takes its content with it.
        loop {
            self.free_inodes();
            let entries = self.durable.len();
            (self.durable).retain(|(dir, _), _| self.nodes.contains_key(dir));
            if self.durable.len() == entries {
                break;
            }
        }
        self.visible = self.durable.clone();
        for content in self.contents_mut() {
            content.lose_power(unsynced, rng);
        }
    }
}
