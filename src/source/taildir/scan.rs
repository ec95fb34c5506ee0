//! Comparing the directories with what is known of them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::files::{self, Key, Standing};
use super::groups::Found;
use super::neighbours::Neighbours;
use super::rotation::Lost;
use super::{Phase, Release, Tailer, names};
use crate::EventBatch;
use crate::disk::{Metadata, parent_of};
use crate::route::{Outlet, Stretch};
use crate::source::file::{Content, Mark, Place, Stamp};

/// The most streams that are kept for files that have gone.
const GONE_FILES: usize = 16_384;

/// What one scan has found out so far.
#[derive(Default)]
pub(super) struct Scan {
    pub neighbours: Neighbours,
    /// Files that have left a name, with the time of their last change.
    pub elders: Vec<(i128, Key, PathBuf)>,
    /// Files whose cursors are to get their new name or identity.
    moved: Vec<Key>,
    /// The groups in which `skipToEnd` applies.
    pub fresh_groups: BTreeSet<usize>,
}

/// A file that is not tailed yet.
pub(super) struct Newcomer {
    pub found: Found,
    /// For a file outside the groups: the name in a group that it was rotated from.
    pub former_name: Option<PathBuf>,
}

impl Tailer {
    pub(super) fn scan(&mut self, outlet: &mut Outlet) -> anyhow::Result<()> {
        let (began, mut scan) = (Instant::now(), Scan::default());
        self.is_scan_wanted = false;
        if self.phase == Phase::New && self.options.skips_to_end {
            scan.fresh_groups.extend(0..self.groups.all.len());
            for lost in &self.missing {
                scan.fresh_groups.remove(&lost.group);
            }
        }
        for Lost { place, group, .. } in &self.missing {
            if place.proof().byte == 0 && self.phase == Phase::New {
                self.unread.insert(
                    place.mark.path.clone(),
                    (place.mark.earliest_copy(), *group),
                );
            }
        }
        let (found, unreachable) = self.list();
        let mut newcomers = self.follow_known(found, &unreachable, &mut scan);
        let suspects = std::mem::take(&mut self.suspects);
        self.resume_in_place(&mut newcomers, &mut scan);
        self.hold_copies(&mut newcomers, &suspects);
        self.find_missing(&mut scan);

        let mut unseen = self.unseen_generations(&mut scan);
        self.hold_copies(&mut unseen, &suspects);
        self.find_missing(&mut scan);
        newcomers.append(&mut unseen);
        // A copy that is held back matters until some of its original has been sent.
        self.unread.retain(|name, _| {
            let file = self.files.at(name).and_then(|key| self.files.all.get(&key));
            !self.suspects.is_empty() && file.is_some_and(|file| file.place.proof().byte == 0)
        });
        newcomers.sort_by_key(|newcomer| newcomer.found.metadata.modified);
        for newcomer in newcomers {
            if let Err(error) = self.adopt(&newcomer, &mut scan) {
                self.files.relieve(&error);
                self.reports.warn_unreadable(
                    &newcomer.found.path,
                    format_args!("cannot be read: {error}"),
                );
            }
        }
        if self.phase == Phase::New {
            self.apply_starting_places(&scan);
            self.restore_seniority(&mut scan);
        }
        scan.elders.sort_by_cached_key(|(modified, key, name)| {
            let location = self.files.all.get(key).and_then(files::Tailed::location);
            (
                *modified,
                location.map(|path| names::seniority(path, name)),
                *key,
            )
        });
        for (_, key, name) in &scan.elders {
            self.files.put_first(*key, name);
        }
        self.expire(&unreachable, &mut scan);
        self.announce(&scan.moved, outlet)?;
        self.scanned = (Instant::now(), began.elapsed());
        Ok(())
    }

    /// The files in the groups, and the paths of which nothing can be known now.
    fn list(&mut self) -> (Vec<Found>, Vec<PathBuf>) {
        let listing = self.groups.list(&*self.disk, |dir| {
            if let Some(Err(error)) = self.watch.as_mut().map(|watch| watch.add(dir))
                && error.kind() == ErrorKind::StorageFull
            {
                let problem = "is only polled: raise the system's fs.inotify.max_user_watches";
                self.reports.warn(dir, problem);
            }
        });
        let mut unreachable = Vec::new();
        for (path, error) in listing.failures {
            self.files.relieve(&error);
            self.reports
                .warn_unreadable(&path, format_args!("cannot be examined for now: {error}"));
            if error.kind() != ErrorKind::NotFound {
                unreachable.push(path);
            }
        }
        (listing.files, unreachable)
    }

    /// Finds out where each tailed file is now, and returns the others.
    fn follow_known(
        &mut self,
        found: Vec<Found>,
        unreachable: &[PathBuf],
        scan: &mut Scan,
    ) -> Vec<Newcomer> {
        let (mut seen, mut renamed, mut newcomers) = (Vec::new(), Vec::new(), Vec::new());
        for found in found {
            match self.files.with(&found.metadata) {
                Some(key) if self.files.at(&found.path) == Some(key) => {
                    seen.push(key);
                    self.refresh(key, &found.metadata);
                }
                Some(key) => renamed.push((key, found)),
                None => newcomers.push(Newcomer {
                    found,
                    former_name: None,
                }),
            }
        }
        seen.sort_unstable();
        // A file with two names is read under the first.
        let mut unseen: BTreeSet<_> = (self.files.all.keys().copied())
            .filter(|key| seen.binary_search(key).is_err())
            .collect();
        for (key, found) in renamed {
            if unseen.remove(&key) {
                self.refresh(key, &found.metadata);
                self.relocate(key, Some(&found.path), scan);
            }
        }
        for key in unseen {
            let Some(file) = self.files.all.get(&key) else {
                continue;
            };
            let Some(location) = file.location().map(Path::to_owned) else {
                self.files.enqueue(key);
                continue;
            };
            if unreachable.iter().any(|path| location.starts_with(path)) {
                continue;
            }
            let is_it = |metadata: &Metadata| self.files.with(metadata) == Some(key);
            let here = self.disk.metadata(&location).ok().filter(is_it);
            let now = here
                .map(|metadata| (location.clone(), metadata))
                .or_else(|| {
                    let found = scan.neighbours.with(
                        &*self.disk,
                        parent_of(&location),
                        file.stamp.identity,
                    );
                    found.filter(|(_, metadata)| is_it(metadata))
                });
            match now {
                Some((path, metadata)) => {
                    self.refresh(key, &metadata);
                    if path != location {
                        self.relocate(key, Some(&path), scan);
                    }
                }
                None if file.is_open() => self.relocate(key, None, scan),
                None if file.is_finished => self.bury(key),
                None => self.lose(key),
            }
            self.is_exported = false;
        }
        newcomers
    }

    fn refresh(&mut self, key: Key, metadata: &Metadata) {
        let file = self.files.all.get_mut(&key);
        if file.is_some_and(|file| file.observe(metadata) || file.has_failed) {
            self.files.enqueue(key);
        }
    }

    /// Notes that a file has left the name in its mark, or has moved on.
    fn relocate(&mut self, key: Key, location: Option<&Path>, scan: &mut Scan) {
        self.files.set_location(key, location);
        self.interrupt(key);
        // A copy made before a truncation is named after the old name.
        let is_live = |file: &files::Tailed| file.standing == Standing::Live;
        if location.and_then(names::uncompressed).is_none()
            && self.files.all.get(&key).is_some_and(is_live)
            && !self.is_intact(key).unwrap_or(true)
        {
            self.start_over(key);
        }
        let Some(file) = self.files.all.get_mut(&key) else {
            return;
        };
        let mark = &mut file.place.mark;
        if file.standing == Standing::Live {
            self.rotations.add(1);
            scan.elders
                .push((file.stamp.modified_nanos, key, mark.path.clone()));
        }
        file.standing = Standing::Departed;
        if let Some(path) = location
            && let Some(group) = self.groups.containing(path)
        {
            (file.standing, file.group) = (Standing::Rotated, group);
            mark.path = path.into();
        }
        scan.moved.push(key);
        self.is_exported = false;
    }

    /// Tails the file at `path` from `place`, which may have been made in another file.
    pub(super) fn attach(
        &mut self,
        opened: (Content, Metadata),
        path: &Path,
        (mut place, group): (Place, usize),
        scan: &mut Scan,
    ) -> Key {
        let (id, identity) = (opened.1.id, Stamp::of(&opened.1).identity);
        let has_moved = place.mark.path != path || place.mark.identity != identity;
        place.mark.identity = identity;
        let key = self.files.insert(opened, path, place, group);
        if has_moved {
            self.relocate(key, Some(path), scan);
        }
        if let Some(watch) = self.watch.as_mut().filter(|_| self.disk.is_link(path)) {
            // Polling makes up for a failure.
            let _ = watch.add(path);
        }
        self.suspects.remove(&id);
        self.reports.clear(path);
        self.is_exported = false;
        key
    }

    /// Rotated files that came and went under a tailed name without being seen there.
    fn unseen_generations(&mut self, scan: &mut Scan) -> Vec<Newcomer> {
        let (mut unseen, mut names) = (Vec::new(), self.oldest_departed(|_| true));
        for (name, own) in &self.unread {
            let known = names.entry(name.clone()).or_insert(*own);
            *known = (*own).min(*known);
        }
        for (name, (since, group)) in names {
            for relative in scan.neighbours.relatives(&*self.disk, &name) {
                if relative.is_numbered
                    && Stamp::of(&relative.metadata).modified_nanos >= since
                    && self.files.with(&relative.metadata).is_none()
                    && self.groups.containing(&relative.path).is_none()
                    && !self.is_another_log(&relative, (&name, since), &mut scan.neighbours)
                {
                    let (path, metadata) = (relative.path, relative.metadata);
                    unseen.push(Newcomer {
                        found: Found {
                            path,
                            group,
                            metadata,
                        },
                        former_name: Some(name.clone()),
                    });
                }
            }
        }
        unseen
    }

    /// For each name, the earliest change among the chosen files that departed from it.
    fn oldest_departed(
        &self,
        is_chosen: impl Fn(&files::Tailed) -> bool,
    ) -> BTreeMap<PathBuf, (i128, usize)> {
        let mut oldest = BTreeMap::new();
        for file in self.files.all.values() {
            if file.standing == Standing::Departed && is_chosen(file) {
                let own = (file.stamp.modified_nanos, file.group);
                let known = oldest.entry(file.place.mark.path.clone()).or_insert(own);
                *known = own.min(*known);
            }
        }
        oldest
    }

    fn adopt(&mut self, newcomer: &Newcomer, scan: &mut Scan) -> std::io::Result<()> {
        let Found {
            path,
            group,
            metadata,
        } = &newcomer.found;
        if self.files.with(metadata).is_some() {
            return Ok(());
        }
        let opened = files::open(&*self.disk, path)?;
        let Some(mut opened) =
            opened.filter(|(_, now)| now.id == metadata.id && now.created == metadata.created)
        else {
            self.is_scan_wanted = true;
            return Ok(());
        };
        if let Some(lost) = self.recall(&mut opened, path)? {
            let key = self.attach(opened, path, (lost.place, lost.group), scan);
            self.releases
                .push_back((self.last_batch, Release::Replace(None, key)));
            return Ok(());
        }
        let name = newcomer.former_name.as_ref().unwrap_or(path);
        let place = Place::new(None, Mark::start(name, &opened.1));
        let modified = Stamp::of(&opened.1).modified_nanos;
        let key = self.attach(opened, path, (place, *group), scan);
        self.streamless.push(key);
        let mut origins = names::origins(path)
            .into_iter()
            .filter(|origin| origin.is_numbered);
        if newcomer.former_name.is_none()
            && let Some(origin) = origins.find(|origin| self.disk.metadata(&origin.path).is_ok())
        {
            // `worker-1.log` may be as live as `worker.log`, but `worker.log.1` is not.
            if let Some(file) = self.files.all.get_mut(&key)
                && names::extends(path, &origin.path)
            {
                file.standing = Standing::Rotated;
            }
            scan.elders.push((modified, key, origin.path));
        }
        Ok(())
    }

    /// Gives cursors their files' new names and identities, so that a restart need not search.
    fn announce(&mut self, moved: &[Key], outlet: &mut Outlet) -> anyhow::Result<()> {
        for file in moved.iter().filter_map(|key| self.files.all.get(key)) {
            // While a replay is under way, its batches do this.
            if let Some(stream) = file
                .place
                .stream
                .filter(|_| file.place.proof() == file.place.mark.fingerprint)
            {
                let end = file.place.mark.to_position();
                let stretch = Stretch {
                    stream,
                    event_ends: &[],
                    end,
                };
                let batch = outlet.send(EventBatch::new(), Some(stretch))?;
                self.last_batch = Some(batch);
            }
        }
        let has_news = !moved.is_empty() || !self.streamless.is_empty();
        for key in self.streamless.drain(..) {
            if let Some(file) = self.files.all.get_mut(&key) {
                file.place.open_stream(outlet);
            }
        }
        if has_news {
            self.releases
                .push_back((self.last_batch, Release::SaveMarks));
        }
        Ok(())
    }

    /// Lets go of files that have been out of the groups for long.
    fn expire(&mut self, unreachable: &[PathBuf], scan: &mut Scan) {
        let mut expired = Vec::new();
        let timeout = self.options.idle_timeout;
        let is_spent =
            |file: &files::Tailed| file.is_finished && file.changed_at.elapsed() >= timeout;
        // A later generation would pass for an unseen one while an earlier one is still followed.
        let followed = self.oldest_departed(|file| !is_spent(file));
        let spent = self.files.all.iter().filter(|(_, file)| {
            file.standing == Standing::Departed
                && is_spent(file)
                && (followed.get(&file.place.mark.path))
                    .is_none_or(|(since, _)| file.stamp.modified_nanos < *since)
        });
        for key in spent.map(|(key, _)| *key).collect::<Vec<_>>() {
            expired.extend(self.files.remove(key).map(|file| file.place));
        }
        let is_unreachable = |lost: &Lost| {
            unreachable
                .iter()
                .any(|path| lost.place.mark.path.starts_with(path))
        };
        let mut excess = self.gone.len().saturating_sub(GONE_FILES);
        self.gone.retain(|lost| {
            let is_kept = is_unreachable(lost) || (excess == 0 && lost.since.elapsed() < timeout);
            if !is_kept {
                excess = excess.saturating_sub(1);
                expired.push(lost.place.clone());
            }
            is_kept
        });
        for place in expired {
            self.unread.remove(&place.mark.path);
            // Or a restart could take the forgotten file for a copy of its still unread successor.
            if let Some(key) = self.files.at(&place.mark.path)
                && let Some(successor) = self.files.all.get_mut(&key)
                && successor.place.proof().byte == 0
            {
                successor.place.mark.begin_now();
                scan.moved.push(key);
                self.interrupt(key);
            }
            self.releases
                .push_back((self.last_batch, Release::Forget(place.stream)));
        }
    }
}
