//! The files around a log whose names derive from its own.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::names::{self, Name, Relation};
use crate::disk::{Disk, Kind, if_present};

/// Below a log's directory are any directory, and then those named by dates, to this depth.
const DEPTH: usize = 4;

/// The listings of directories, each kept for as long as its time of change stays the same.
#[derive(Default)]
pub(super) struct Neighbours {
    directories: HashMap<PathBuf, Directory>,
    scan: u64,
}

#[derive(Default)]
struct Directory {
    modified: Option<SystemTime>,
    device: Option<u64>,
    /// Times are coarse, so a listing counts only if it was made a scan after the time was first seen.
    is_trusted: bool,
    /// Whether it has a log, so that all its subdirectories count.
    is_top: bool,
    scan: u64,
    names: Vec<OsString>,
    /// Those that the listing before did not have.
    news: Vec<OsString>,
    subdirectories: Vec<OsString>,
    /// For each name, the files that could have been rotated from it.
    by_origin: HashMap<Vec<u8>, Vec<(usize, Name)>>,
}

/// A directory, with the way to it from a log's.
pub(super) type SearchDir = (PathBuf, PathBuf);

impl Neighbours {
    pub fn begin_scan(&mut self) {
        self.directories.retain(|_, it| it.scan == self.scan);
        self.scan += 1;
    }

    /// Has `dir` listed again by the next scan.
    pub fn distrust(&mut self, dir: &Path) {
        if let Some(directory) = self.directories.get_mut(dir) {
            directory.is_trusted = false;
        }
    }

    pub fn has_changed(&self, disk: &dyn Disk, dir: &Path) -> bool {
        let modified = disk.metadata(dir).ok().map(|it| it.modified);
        (self.directories.get(dir)).is_none_or(|known| known.modified != modified)
    }

    pub fn device(&self, dir: &Path) -> Option<u64> {
        self.directories.get(dir)?.device
    }

    /// `dir` and those below it. `is_file` saves asking for what is known.
    pub fn tree(
        &mut self,
        disk: &dyn Disk,
        dir: &Path,
        is_file: &dyn Fn(&Path) -> bool,
    ) -> Vec<SearchDir> {
        let (mut tree, mut next) = (vec![(dir.to_owned(), PathBuf::new())], 0);
        while let Some((dir, way)) = tree.get(next).cloned() {
            let depth = way.iter().count();
            let is_wanted = |name: &OsStr| depth == 0 || (depth < DEPTH && names::is_numeric(name));
            let directory = self.directories.entry(dir.clone()).or_default();
            if depth == 0 && !directory.is_top {
                *directory = Directory {
                    is_top: true,
                    ..Directory::default()
                };
            }
            if directory.scan != self.scan {
                directory.scan = self.scan;
                let is_top = directory.is_top;
                let is_wanted = |name: &OsStr| is_top || names::is_numeric(name);
                directory.refresh(disk, &dir, |name| {
                    is_wanted(name) && !is_file(&dir.join(name))
                });
            }
            let below = directory
                .subdirectories
                .iter()
                .filter(|name| is_wanted(name));
            tree.extend(below.map(|name| (dir.join(name), way.join(name))));
            next += 1;
        }
        tree
    }

    pub fn files(&self, dir: &Path) -> impl Iterator<Item = PathBuf> {
        let names = self
            .directories
            .get(dir)
            .into_iter()
            .flat_map(|it| &it.names);
        names.map(|name| dir.join(name))
    }

    /// The files at `place` that could have been rotated from `origin`.
    pub fn relatives(
        &self,
        (dir, way): &SearchDir,
        origin: &OsStr,
        out: &mut Vec<(PathBuf, Name)>,
    ) {
        let Some(directory) = self.directories.get(dir) else {
            return;
        };
        let is_below = !way.as_os_str().is_empty();
        if is_below
            && directory
                .names
                .binary_search_by(|name| (**name).cmp(origin))
                .is_ok()
        {
            // That is another program's log, with its own rotated files, unless a date leads to it.
            if !way.file_name().is_some_and(names::is_numeric) {
                return;
            }
            out.push((dir.join(origin), Name::default().under(way)));
        }
        for (index, name) in directory
            .by_origin
            .get(origin.as_bytes())
            .into_iter()
            .flatten()
        {
            let name = if is_below {
                name.clone().under(way)
            } else {
                name.clone()
            };
            out.push((dir.join(&directory.names[*index]), name));
        }
    }

    /// The files that have appeared in `dir` since the last call.
    pub fn take_news(&mut self, dir: &Path) -> Vec<PathBuf> {
        let news = self
            .directories
            .get_mut(dir)
            .map(|it| std::mem::take(&mut it.news));
        news.iter().flatten().map(|name| dir.join(name)).collect()
    }
}

impl Directory {
    fn refresh(&mut self, disk: &dyn Disk, dir: &Path, may_be_directory: impl Fn(&OsStr) -> bool) {
        let metadata = disk.metadata(dir).ok();
        let (modified, device) = (
            metadata.map(|it| it.modified),
            metadata.map(|it| it.id.device),
        );
        let is_same = (self.modified, self.device) == (modified, device);
        if is_same && self.is_trusted {
            return;
        }
        let listed = if_present(disk.list(dir));
        (self.modified, self.device, self.is_trusted) =
            (modified, device, is_same && listed.is_ok());
        let Ok(names) = listed else { return };
        let mut names = names.unwrap_or_default();
        names.sort_unstable();
        if names == self.names && is_same {
            return;
        }
        let is_directory = |name: &&OsString| {
            may_be_directory(name)
                && (disk.metadata(&dir.join(name))).is_ok_and(|it| it.kind == Kind::Directory)
        };
        self.subdirectories = names.iter().filter(is_directory).cloned().collect();
        let is_new = |name: &&OsString| self.names.binary_search(name).is_err();
        self.news = names.iter().filter(is_new).cloned().collect();
        self.by_origin = index(&names);
        self.names = names;
    }
}

/// `worker-2.log` is a log of its own if it has rotated files, so neither it nor they are `worker.log`'s.
fn index(names: &[OsString]) -> HashMap<Vec<u8>, Vec<(usize, Name)>> {
    let origins: Vec<_> = names.iter().map(|name| names::origins(name)).collect();
    let find = |origin: &[u8]| {
        names
            .binary_search_by(|name| name.as_bytes().cmp(origin))
            .ok()
    };
    let parent = |(origin, name): &(Vec<u8>, Name)| {
        find(origin).filter(|_| name.relation == Relation::Rotated && !name.numbers.is_empty())
    };
    let parents: HashSet<_> = origins.iter().flatten().filter_map(parent).collect();
    let is_own_log = |file: usize, seen_from: &[u8]| {
        let is_doubtful = |(origin, name): &(Vec<u8>, Name)| {
            origin == seen_from && name.relation == Relation::Ambiguous
        };
        parents.contains(&file) && origins[file].iter().any(is_doubtful)
    };
    let mut by_origin: HashMap<_, Vec<_>> = HashMap::new();
    for (file, own) in origins.iter().enumerate() {
        for (origin, name) in own {
            if !(own.iter().filter_map(parent).chain([file])).any(|it| is_own_log(it, origin)) {
                by_origin
                    .entry(origin.clone())
                    .or_default()
                    .push((file, name.clone()));
            }
        }
    }
    by_origin
}
