//! Where each file is read from when the source starts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::files::Standing;
use super::rotation::Lost;
use super::scan::Scan;
use super::watch::Watch;
use super::{Phase, Release, Tailer, names};
use crate::EventBatch;
use crate::route::Outlet;
use crate::source::file::{Mark, Place, Stamp};

impl Tailer {
    pub(super) fn start(&mut self, outlet: &mut Outlet) -> anyhow::Result<()> {
        self.watch = Watch::new(outlet.waker().clone())
            .inspect_err(|error| {
                let name = &self.options.name;
                tracing::warn!("source {name}: cannot watch files, so it only polls them: {error}");
            })
            .ok();
        let mut places = Place::take_resumed(outlet);
        let exported = std::mem::take(&mut self.positions.exported);
        if self.positions.exporter == self.options.name
            && (places.is_empty() || self.may_be_stale(&places, outlet))
        {
            places = catch_up(places, exported, outlet);
        }
        for place in places {
            let group = self.groups.containing(&place.mark.path);
            match group {
                Some(group) => self.missing.push(Lost::new(place, group)),
                // The configuration no longer has it, perhaps by a mistake that is soon undone.
                None if self.is_still_there(&place.mark) => {}
                None => self
                    .releases
                    .push_back((None, Release::Forget(place.stream))),
            }
        }
        let has_overrides = !self.positions.overrides.is_empty();
        self.scan(outlet)?;
        for file in self.files.all.values_mut() {
            file.place.open_stream(outlet);
        }
        self.positions.overrides = HashMap::new();
        outlet.save_marks();
        self.release(outlet);
        // After a reload nothing is secured until memory channels have delivered what the last
        // source left there, which must not hold up the other channels for no reason. Skipping to
        // the end is none: each line that is secured takes its file's cursor along.
        self.phase = match outlet.inherited() {
            Some(_) if !has_overrides => Phase::Running,
            _ => Phase::Importing(outlet.send(EventBatch::new(), None)?),
        };
        Ok(())
    }

    /// Whether the source has returned to a channel, having read on without it.
    fn may_be_stale(&self, cursors: &[Place], outlet: &Outlet) -> bool {
        let before = self.positions.exporters_home.as_ref();
        let has_returned = before.is_some_and(|before| outlet.home().has_gained_on(before));
        let is_rewound = cursors.iter().all(|place| place.proof().byte == 0);
        has_returned && !is_rewound && !outlet.has_taken_over()
    }

    fn is_still_there(&self, mark: &Mark) -> bool {
        let found = self.disk.metadata(&mark.path);
        found.is_ok_and(|found| Stamp::of(&found).identity == mark.identity)
    }

    /// Puts rotated files before their successors again. In a group, their cursors have only
    /// their new names.
    pub(super) fn restore_seniority(&self, scan: &mut Scan) {
        let mut elders = BTreeMap::new();
        for (&key, file) in &self.files.all {
            let origins = names::origins(&file.place.mark.path).into_iter();
            let mut origins = origins.filter(|origin| origin.is_numbered);
            if file.standing != Standing::Departed
                && let Some(origin) = origins.find(|origin| self.files.at(&origin.path).is_some())
            {
                elders.insert(key, (file.stamp.modified_nanos, key, origin.path));
            }
        }
        scan.elders.retain(|(_, key, _)| !elders.contains_key(key));
        scan.elders.extend(elders.into_values());
    }

    /// Applies `skipToEnd` and the positions that someone else wrote.
    pub(super) fn apply_starting_places(&mut self, scan: &Scan) {
        let overrides = &self.positions.overrides;
        // Flume's position in a file that has been rotated since still holds.
        let by_inode: BTreeMap<_, _> = (overrides.iter())
            .map(|((inode, path), byte)| (*inode, (path, *byte)))
            .collect();
        let keys: Vec<_> = self.files.all.keys().copied().collect();
        for key in keys {
            let Some(file) = self.files.all.get_mut(&key) else {
                continue;
            };
            let (inode, path) = (file.id.inode, file.place.mark.path.clone());
            let is_new = file.place.stream.is_none() && file.place.mark.offset == 0;
            let rotated = by_inode
                .get(&inode)
                .filter(|(old, _)| is_new && names::are_related(&path, old));
            let byte =
                (overrides.get(&(inode, path.clone())).copied()).or(rotated.map(|(_, byte)| *byte));
            let skips = is_new && scan.fresh_groups.contains(&file.group);
            if byte.is_none() && !skips {
                continue;
            }
            let mut jump = || {
                let Some(file) = self.files.opened(&*self.disk, key)? else {
                    return Ok(());
                };
                let start = file.place.mark.rewound();
                let Some(content) = file.content() else {
                    return Ok(());
                };
                let byte = match byte {
                    Some(byte) => byte,
                    None => self.prober.last_line_start(content)?,
                };
                // As in Flume, a file that is shorter than its position starts again.
                let mark = self.prober.mark_at(content, &start, byte)?.unwrap_or(start);
                let old = std::mem::replace(&mut file.place, Place::new(None, mark));
                self.releases.push_back((None, Release::Forget(old.stream)));
                std::io::Result::Ok(())
            };
            if let Err(error) = jump() {
                self.reports.warn(
                    &path,
                    format_args!("cannot be given its starting position: {error}"),
                );
            }
        }
    }
}

/// For each file, the further of its cursor and its exported mark.
fn catch_up(mut cursors: Vec<Place>, exported: Vec<Mark>, outlet: &mut Outlet) -> Vec<Place> {
    // Truncating a file begins another reading of it.
    let reading = |mark: &Mark| (mark.identity, mark.began_nanos);
    let exported_to: BTreeMap<_, _> = (exported.iter())
        .map(|mark| (reading(mark), mark.fingerprint.byte))
        .collect();
    let is_overtaken = |place: &mut Place| {
        let end = exported_to.get(&reading(&place.mark));
        // A cursor at the start may have been rewound on purpose.
        end.is_some_and(|end| (1..*end).contains(&place.proof().byte))
    };
    // They go first, so that a crash leaves no file with two streams.
    let overtaken = cursors.extract_if(.., is_overtaken);
    (overtaken.filter_map(|place| place.stream)).for_each(|stream| outlet.forget(stream));
    let readings: BTreeSet<_> = cursors.iter().map(|place| reading(&place.mark)).collect();
    let is_news = |mark: &Mark| {
        let same_or_later = reading(mark)..=(mark.identity, i64::MAX);
        readings.range(same_or_later).next().is_none()
    };
    let news = exported.into_iter().filter(is_news);
    news.map(|mark| Place::new(None, mark))
        .chain(cursors)
        .collect()
}
