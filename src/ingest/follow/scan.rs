//! Listing the files of each log, and finding those that have its streams' inodes.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Follower;
use super::cursor::Role;
use super::names::{self, Name, Relation};
use super::reconcile::DISTINCTIVE_BYTES;
use super::streams::{Key, Location, Log};
use crate::disk::{Disk, FileId, Kind, Metadata, if_present, parent_of};
use crate::ingest::ChannelWriter;
use crate::ingest::file::{Identity, Stamp};

/// What one scan has found out so far.
#[derive(Default)]
pub(super) struct Scan {
    /// The files that were examined, and whether each is in a group.
    files: HashMap<OsString, Option<(Metadata, bool)>>,
    /// The files that have the inode of a stream.
    pub found: HashMap<Key, (PathBuf, Metadata)>,
    /// The streams that have none yet.
    wanted: HashMap<Identity, Key>,
    /// The files that some log has.
    pub claimed: HashSet<FileId>,
    /// The files whose names derive from some log's.
    related: HashSet<FileId>,
    /// Where nothing can be known now.
    unreachable: Vec<PathBuf>,
    /// The archives in the groups that no stream has.
    archives: Vec<Member>,
    /// For each directory that was searched through, its archives that belong to no log.
    searched: HashMap<PathBuf, Vec<Member>>,
    /// The logs of which a listed file was gone when it was examined.
    shifting: HashSet<PathBuf>,
    /// The directories that the groups lead to.
    dirs: Vec<PathBuf>,
    /// The streams that have something new to read.
    pub news: Vec<Key>,
}

/// A file that may be a generation of a log.
#[derive(Clone)]
pub(super) struct Member {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub name: Name,
    pub is_in_group: bool,
}

impl Scan {
    fn examine(&mut self, disk: &dyn Disk, path: &Path) -> Option<(Metadata, bool)> {
        if let Some(known) = self.files.get(path.as_os_str()) {
            return *known;
        }
        let metadata =
            if_present(disk.metadata(path)).inspect_err(|_| self.unreachable.push(path.into()));
        let file = metadata.ok().flatten().filter(|it| it.kind == Kind::File);
        *self
            .files
            .entry(path.into())
            .or_insert(file.map(|it| (it, false)))
    }

    pub fn member(&mut self, disk: &dyn Disk, path: PathBuf, name: Name) -> Option<Member> {
        let (metadata, is_in_group) = self.examine(disk, &path)?;
        Some(Member {
            path,
            metadata,
            name,
            is_in_group,
        })
    }
}

impl Follower {
    pub(super) fn scan(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<()> {
        let (began, mut scan) = (self.disk.now(), Scan::default());
        (self.is_scan_wanted, self.is_busy) = (false, false);
        self.neighbours.begin_scan();
        self.trees.clear();
        let listed = self.list(&mut scan);
        self.find_in_place(&mut scan);
        for (path, metadata) in &listed {
            self.offer(path, metadata, &mut scan);
        }
        let is_complete = scan.unreachable.is_empty();
        self.add_logs(listed, &mut scan);

        // A log comes before the names that derive from it, which are longer.
        let mut logs: Vec<_> = self.streams.logs.keys().map(PathBuf::from).collect();
        logs.sort_by_key(|log| log.as_os_str().len());
        let mut families: Vec<_> = logs
            .iter()
            .map(|log| self.relatives(log, &mut scan))
            .collect();
        scan.archives
            .retain(|it| !scan.related.contains(&it.metadata.id));
        for (log, members) in logs.iter().zip(&mut families) {
            self.search_nearby(log, members, &mut scan);
        }
        for (log, members) in logs.iter().zip(families) {
            let is_unreachable = |path: &PathBuf| {
                let mut streams = self.streams.logs[log.as_os_str()].streams.iter();
                log.starts_with(path) || streams.any(|key| self.streams.all[key].path() == path)
            };
            if !scan.unreachable.iter().any(is_unreachable) {
                self.update(log, members, &mut scan, writer);
            }
        }
        for name in &scan.shifting {
            if let Some(log) = self.streams.logs.get_mut(name.as_os_str()) {
                log.is_stale = true;
            }
        }
        scan.news
            .sort_by_key(|key| self.streams.all.get(key).map(|it| it.seen.modified_nanos));
        scan.news
            .into_iter()
            .for_each(|key| self.streams.enqueue(key));
        self.streams
            .logs
            .retain(|_, log| !log.streams.is_empty() || log.is_stale);
        self.deadline = self
            .streams
            .logs
            .values()
            .filter_map(|log| log.deadline)
            .min();
        let streams = &self.streams;
        self.reports.review_unreadable(|path| {
            streams
                .at(path)
                .is_some_and(|it| streams.all[&it].is_unreadable)
        });
        self.prober.end_scan(self.is_busy);
        self.forget_excess();
        if is_complete
            && !self
                .streams
                .logs
                .values()
                .any(|log| log.is_first_scan && log.is_waiting)
        {
            self.note_first_scans(writer);
        }
        self.save(writer)?;
        let now = self.disk.now();
        (self.scanned, self.counted_at) = ((now, now - began), None);
        Ok(())
    }

    pub(super) fn watch(&mut self, dir: &Path) {
        let Some(watch) = &mut self.watch else { return };
        if watch
            .add(dir)
            .is_err_and(|error| error.kind() == ErrorKind::StorageFull)
        {
            let problem = "is only polled: raise the system's fs.inotify.max_user_watches";
            self.reports.warn(dir, problem);
        }
    }

    fn list(&mut self, scan: &mut Scan) -> Vec<(PathBuf, Metadata)> {
        let (groups, disk) = (self.groups.clone(), self.disk.clone());
        let listing = groups.list(&*disk, |dir| self.watch(dir));
        for (path, error) in listing.failures {
            self.report_unreadable(&path, "cannot be examined for now", &error);
            if error.kind() != ErrorKind::NotFound {
                scan.unreachable.push(path);
            }
        }
        for (group, path) in listing.near_misses {
            if groups.containing(&path).is_none() && self.hinted.insert(group) {
                let pattern = &groups.all[group].path;
                let problem = format_args!(
                    "is not read, since {pattern:?} ends in a Java pattern; if that is meant as a glob, move it to `paths`"
                );
                self.reports.warn(&path, problem);
            }
        }
        scan.dirs = listing.dirs;
        let files = listing.files.iter();
        (scan.files).extend(files.map(|(path, metadata)| (path.into(), Some((*metadata, true)))));
        listing.files
    }

    /// Says whether the fault is with the file, and not with the process.
    pub(super) fn report_unreadable(
        &mut self,
        path: &Path,
        problem: &str,
        error: &io::Error,
    ) -> bool {
        (self.reports).warn_unreadable(
            path,
            crate::component::ErrorKind::of_io(error),
            format_args!("{problem}: {error}"),
        );
        !self.streams.relieve(error)
    }

    fn find_in_place(&mut self, scan: &mut Scan) {
        // After a crash, a truncated file can have the stream that it had before, too.
        for (&key, stream) in self.streams.all.iter_mut().rev() {
            let may_be_there = !stream.state.is_gone && stream.location != Location::Deleted;
            let file = may_be_there
                .then(|| scan.examine(&*self.disk, stream.path()))
                .flatten();
            // No other file can get the inode of an open one, but overlayfs gives it a new birth.
            let open_id = stream.id.filter(|_| stream.content().is_some());
            match file.map(|(metadata, _)| metadata) {
                Some(it)
                    if (Identity::of(&it) == stream.seen.identity || open_id == Some(it.id))
                        && scan.claimed.insert(it.id) =>
                {
                    scan.found.insert(key, (stream.path().into(), it));
                }
                _ => drop(scan.wanted.entry(stream.seen.identity).or_insert(key)),
            }
        }
    }

    /// Gives a file to the stream that is missing its inode, if there is one.
    fn offer(&self, path: &Path, metadata: &Metadata, scan: &mut Scan) {
        let stamp = Stamp::of(metadata);
        let Some(&key) = scan.wanted.get(&stamp.identity) else {
            return;
        };
        let stream = &self.streams.all[&key];
        // Without times of birth, an inode is soon another file's.
        let is_credible = stamp.identity.is_unique()
            || stamp == stream.seen
            || stream.proof.len() > DISTINCTIVE_BYTES
            || !stream.state.is_gone;
        if is_credible && scan.claimed.insert(metadata.id) {
            scan.wanted.remove(&stamp.identity);
            scan.found.insert(key, (path.into(), *metadata));
        }
    }

    /// Any file in a group that no stream has may be a new log.
    fn add_logs(&mut self, listed: Vec<(PathBuf, Metadata)>, scan: &mut Scan) {
        for (path, metadata) in listed {
            if !scan.claimed.contains(&metadata.id) {
                // A listing can miss a rotated file that another has just shown.
                let is_log = |origin: &Path| {
                    scan.files
                        .get(origin.as_os_str())
                        .is_some_and(Option::is_some)
                        || self.streams.logs.contains_key(origin.as_os_str())
                };
                match names::logs_of(&path).find(|origin| is_log(origin)) {
                    Some(_) => self.neighbours.distrust(parent_of(&path)),
                    None => _ = self.add_log(&path),
                }
                if names::is_archive(&path) {
                    let archive = scan.member(&*self.disk, path, Name::default());
                    scan.archives.extend(archive);
                }
            }
        }
        // A log may have come and been rotated away, or be absent at the first scan.
        for dir in std::mem::take(&mut scan.dirs) {
            self.tree(&dir, scan);
            for path in self.neighbours.take_news(&dir) {
                let origins = names::origins(path.file_name().unwrap_or_default()).into_iter();
                let origins = origins.filter(|(_, name)| {
                    name.relation == Relation::Rotated || !self.unscanned.is_empty()
                });
                let logs = origins.map(|(origin, _)| dir.join(OsStr::from_bytes(&origin)));
                let logs: Vec<_> = logs
                    .filter(|log| self.groups.containing(log).is_some())
                    .collect();
                let is_known = logs
                    .iter()
                    .any(|log| self.streams.logs.contains_key(log.as_os_str()));
                if let Some(log) = logs.iter().max_by_key(|log| log.as_os_str().len())
                    && !is_known
                    && self.groups.containing(&path).is_none()
                {
                    self.add_log(log);
                }
            }
        }
    }

    pub(super) fn add_log(&mut self, path: &Path) -> Option<&mut Log> {
        if !self.streams.logs.contains_key(path.as_os_str()) {
            let group = self.groups.containing(path)?;
            let log = Log {
                group,
                is_first_scan: self.unscanned.contains(&group),
                ..Log::default()
            };
            self.streams.logs.insert(path.into(), log);
        }
        self.streams.logs.get_mut(path.as_os_str())
    }

    /// The directories in which the rotated files of a log in `dir` may be.
    fn tree(&mut self, dir: &Path, scan: &mut Scan) {
        if !self.trees.contains_key(dir.as_os_str()) {
            let is_file = |path: &Path| {
                scan.files
                    .get(path.as_os_str())
                    .is_some_and(Option::is_some)
            };
            let tops = [dir]
                .into_iter()
                .chain(self.options.rotated_dirs.iter().map(|it| &**it));
            let tree = tops.flat_map(|top| self.neighbours.tree(&*self.disk, top, &is_file));
            let tree = tree.collect();
            self.trees.insert(dir.into(), tree);
        }
    }

    /// The files that have the log's name, or a name that derives from it or from its link's target.
    fn relatives(&mut self, name: &Path, scan: &mut Scan) -> Vec<Member> {
        let Some(log) = self.streams.logs.get_mut(name.as_os_str()) else {
            return Vec::new();
        };
        let mut homes = vec![name.to_owned()];
        homes.extend(log.state.target.iter().map(PathBuf::from));
        let is_in_place = |key| {
            scan.found
                .get(key)
                .is_some_and(|(path, _)| path.as_os_str() == name.as_os_str())
        };
        if !(log.is_reconciled && log.streams.iter().rev().any(is_in_place))
            && self.disk.is_link(name)
            && !fail_point!("follow/search-link-target")
            && let Ok(target) = self.disk.real_path(name)
            && !homes.contains(&target)
        {
            log.state.target = Some(target.clone().into());
            homes.push(target);
        }
        // A link may lead to the latest of a series of dated files.
        if let Some(target) = homes.get(1..).and_then(<[_]>::last).cloned() {
            let origins = names::origins(target.file_name().unwrap_or_default());
            let series = origins.into_iter().find(|(_, name)| name.is_dated);
            homes.extend(
                series.map(|(origin, _)| target.with_file_name(OsStr::from_bytes(&origin))),
            );
            self.watch(parent_of(&target));
            self.links.insert(target.into(), name.into());
        }
        let mut named = vec![(name.to_owned(), Name::of(Relation::Current))];
        for home in &homes {
            self.tree(parent_of(home), scan);
            for place in &*self.trees[parent_of(home).as_os_str()].clone() {
                let before = named.len();
                self.neighbours
                    .relatives(place, home.file_name().unwrap_or_default(), &mut named);
                if named.len() > before && place.0 != parent_of(name) {
                    self.watch(&place.0);
                }
            }
        }
        let listed = named.len() - usize::from(scan.examine(&*self.disk, name).is_none());
        let members = named
            .into_iter()
            .filter_map(|(path, name)| scan.member(&*self.disk, path, name));
        let members: Vec<_> = members.collect();
        if members.len() < listed {
            scan.shifting.insert(name.into());
        }
        for member in &members {
            self.offer(&member.path, &member.metadata, scan);
            if member.name.relation != Relation::Current {
                scan.related.insert(member.metadata.id);
            }
        }
        members
    }

    /// A stream that no relative has may be under any name nearby, or in any archive of the groups.
    fn search_nearby(&mut self, name: &Path, members: &mut Vec<Member>, scan: &mut Scan) {
        let streams = self.streams.logs[name.as_os_str()].streams.iter();
        let streams = streams.map(|key| (key, &self.streams.all[key]));
        let missing = streams.filter(|(key, it)| {
            !it.state.is_gone && it.state.role == Role::Read && !scan.found.contains_key(key)
        });
        let missing: Vec<_> = missing
            .map(|(_, it)| (it.path().to_owned(), it.state.is_finished, it.location))
            .collect();
        if missing.is_empty() {
            return;
        }
        let mut archives = scan.archives.clone();
        let target = self.streams.logs[name.as_os_str()]
            .state
            .target
            .clone()
            .map(PathBuf::from);
        let unread = missing
            .into_iter()
            .filter(|(_, is_finished, location)| !is_finished && *location != Location::Deleted);
        for path in unread
            .flat_map(|(path, ..)| [Some(path), target.clone()])
            .flatten()
        {
            self.tree(parent_of(&path), scan);
            for (dir, _) in &*self.trees[parent_of(&path).as_os_str()].clone() {
                if !scan.searched.contains_key(dir) {
                    let files = self
                        .neighbours
                        .files(dir)
                        .filter_map(|it| scan.member(&*self.disk, it, Name::default()));
                    let mut files: Vec<_> = files.collect();
                    files
                        .iter()
                        .for_each(|it| self.offer(&it.path, &it.metadata, scan));
                    files.retain(|it| {
                        names::is_archive(&it.path) && !scan.related.contains(&it.metadata.id)
                    });
                    scan.searched.insert(dir.clone(), files);
                }
                archives.extend_from_slice(&scan.searched[dir]);
            }
        }
        members.extend(archives);
    }

    /// Has the directories of a log listed anew by the next scan.
    pub(super) fn distrust(&mut self, name: &Path) {
        let target = self
            .streams
            .logs
            .get(name.as_os_str())
            .and_then(|log| log.state.target.as_ref());
        for home in [name].into_iter().chain(target.map(Path::new)) {
            let tree = self.trees.get(parent_of(home).as_os_str());
            tree.into_iter()
                .flat_map(|tree| &**tree)
                .for_each(|(dir, _)| self.neighbours.distrust(dir));
        }
    }
}
