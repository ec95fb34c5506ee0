//! `TAILDIR`: follows growing files through rotation.
//!
//! A scan works out which file is which (`scan`, `rotation`), and files with news take turns at
//! being read (`turn`). Every read first proves that the bytes before its place are unchanged, so
//! nothing depends on noticing a truncation in time.

mod copies;
mod files;
mod groups;
mod names;
mod neighbours;
mod positions;
mod rotation;
mod scan;
mod settings;
mod starting;
mod turn;
mod watch;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use settings::TAILDIR;

use super::file::{Mark, Reader, Reports};
use super::{Departed, Source};
use crate::disk::{Disk, FileId};
use crate::metrics::{Counter, Counters};
use crate::route::{Activity, BatchId, Outlet, StreamId};
use copies::Suspect;
use files::{Files, Key, Standing};
use groups::Groups;
use positions::PositionFile;
use rotation::Lost;
use settings::Options;
use turn::Turn;
use watch::{Change, Watch};

/// After a change, further ones gather for this long, so that a busy writer makes full batches.
const GATHERING: Duration = Duration::from_millis(2);

struct Tailer {
    disk: Arc<dyn Disk>,
    options: Options,
    groups: Groups,
    reader: Reader,
    /// Compares files without disturbing the turn.
    prober: Reader,
    reports: Reports,
    rotations: Counter,
    phase: Phase,
    watch: Option<Watch>,
    files: Files,
    turn: Option<Turn>,
    last_batch: Option<BatchId>,
    /// Streams whose file the next scan must search for.
    missing: Vec<Lost>,
    /// Streams whose file is not to be found, oldest first. It may yet turn up.
    gone: VecDeque<Lost>,
    /// New files that look like a copy whose original is about to be truncated.
    suspects: HashMap<FileId, Suspect>,
    /// Logs that may have been copied before anything of them was sent, so that only time can tell
    /// a copy: each with the earliest time of one, and its group.
    unread: BTreeMap<PathBuf, (i128, usize)>,
    /// Files that the next scan gives a stream, so that a restart knows of them even if they are empty.
    streamless: Vec<Key>,
    /// Changes to cursors, each of which waits until a batch is secured.
    releases: VecDeque<(Option<BatchId>, Release)>,
    is_scan_wanted: bool,
    /// When the last scan ended, and how long it took.
    scanned: (Instant, Duration),
    positions: PositionFile,
    exported_at: Instant,
    /// Whether the position file is known to be up to date.
    is_exported: bool,
}

enum Release {
    Forget(Option<StreamId>),
    /// The file gets a stream of its own in place of this one.
    Replace(Option<StreamId>, Key),
    SaveMarks,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    /// Starting places are on their way to the channels. Until they are there and the position
    /// file is rewritten, a crash would apply them again, so nothing is read.
    Importing(BatchId),
    Running,
}

impl Source for Tailer {
    fn poll(&mut self, outlet: &mut Outlet) -> anyhow::Result<Activity> {
        if self.phase == Phase::New {
            self.last_batch = self.last_batch.or(outlet.inherited());
            self.start(outlet)?;
        }
        if let Phase::Importing(batch) = self.phase {
            if !outlet.is_secured(batch) {
                return Ok(Activity::Waiting(None));
            }
            self.export(outlet);
            self.phase = Phase::Running;
        }
        let has_heard = self.hear();
        let now = Instant::now();
        if now >= self.next_scan() {
            self.scan(outlet)?;
        }
        self.files.fire_timers(now);
        let reading = self.read(outlet);
        self.release(outlet);
        if !self.is_exported && now >= self.next_export() {
            self.export(outlet);
        }
        if reading == Activity::Busy {
            return Ok(reading);
        }
        if let Some(watch) = self.watch.as_ref().filter(|_| !has_heard) {
            watch.await_change()?;
        }
        let owed = [
            self.files.next_timer(true),
            self.is_scan_wanted.then(|| self.next_scan()),
            self.suspects.values().filter_map(Suspect::deadline).min(),
        ];
        let routine = [
            self.files.next_timer(false),
            Some(self.next_scan()),
            has_heard.then(|| now + GATHERING),
            (!self.is_exported).then(|| self.next_export()),
        ];
        let until = |times: &[Option<Instant>]| {
            let first = times.iter().flatten().min();
            first.map(|time| time.saturating_duration_since(Instant::now()))
        };
        let owing = until(&owed).map_or(Activity::Idle(None), |wait| Activity::Waiting(Some(wait)));
        Ok(reading.and(owing).and(Activity::Idle(until(&routine))))
    }

    fn continues(&self, place: &crate::route::Position) -> bool {
        Mark::from_position(place).is_some_and(|mark| self.groups.containing(&mark.path).is_some())
    }

    fn former_name(&mut self, departed: &Departed) -> Option<String> {
        let positions = &mut self.positions;
        // Its cursors know of the files that came after its last export.
        let places = (departed.places.iter()).filter(|(name, _)| *name == positions.exporter);
        let marks = places.filter_map(|(_, place)| Mark::from_position(place));
        let mut marks = marks.chain(positions.exported.iter().cloned());
        // Unrelated sources share the default position file.
        let is_predecessor = departed.include(&positions.exporter)
            && marks.any(|mark| self.groups.containing(&mark.path).is_some());
        if !is_predecessor {
            return None;
        }
        if let Err(error) = positions.claim() {
            let problem = format_args!("still has the source's former name: {error:#}");
            self.reports.warn(positions.path(), problem);
        }
        let name = self.options.name.clone();
        Some(std::mem::replace(&mut positions.exporter, name))
    }

    fn stop(&mut self, outlet: &mut Outlet) -> anyhow::Result<Activity> {
        if self.phase != Phase::Running {
            return Ok(Activity::Idle(None));
        }
        self.watch = None;
        // Deleted files cannot be read again.
        let deleted = self
            .files
            .all
            .iter()
            .find(|(_, file)| file.location().is_none());
        if let Some((&key, _)) = deleted {
            return Ok(self.drain(key, outlet));
        }
        if !self.is_secured(outlet) {
            return Ok(Activity::Waiting(None));
        }
        self.release(outlet);
        self.export(outlet);
        Ok(Activity::Idle(None))
    }
}

impl Tailer {
    fn new(
        disk: Arc<dyn Disk>,
        options: Options,
        groups: Groups,
        reader: Reader,
        positions: PositionFile,
        counters: &Counters,
    ) -> Self {
        Self {
            reports: Reports::new(&options.name, counters),
            rotations: counters.counter("rotations followed"),
            prober: reader.twin(),
            disk,
            options,
            groups,
            reader,
            phase: Phase::New,
            watch: None,
            files: Files::new(),
            turn: None,
            last_batch: None,
            missing: Vec::new(),
            gone: VecDeque::new(),
            suspects: HashMap::new(),
            unread: BTreeMap::new(),
            streamless: Vec::new(),
            releases: VecDeque::new(),
            is_scan_wanted: false,
            scanned: (Instant::now(), Duration::ZERO),
            positions,
            exported_at: Instant::now(),
            is_exported: false,
        }
    }

    /// Acts on what the file system has announced, and says whether that was anything.
    fn hear(&mut self) -> bool {
        let Some(watch) = &mut self.watch else {
            return false;
        };
        let mut has_heard = false;
        watch.drain(|change| {
            has_heard = true;
            match change {
                Change::Written(path) => match self.files.at(&path) {
                    Some(key) => {
                        self.files.enqueue(key);
                        self.is_scan_wanted |= self.unread.contains_key(&path);
                    }
                    None => {
                        self.is_scan_wanted =
                            self.is_scan_wanted || self.groups.containing(&path).is_some();
                    }
                },
                Change::Named(path) => {
                    for origin in names::origins(&path)
                        .into_iter()
                        .filter(|origin| origin.is_numbered)
                    {
                        if let Some(file) = self
                            .files
                            .at(&origin.path)
                            .and_then(|key| self.files.all.get(&key))
                            && file.place.proof().byte == 0
                        {
                            self.unread
                                .insert(origin.path, (file.place.mark.earliest_copy(), file.group));
                            self.is_scan_wanted = true;
                        }
                    }
                    self.is_scan_wanted = self.is_scan_wanted
                        || self.files.at(&path).is_some()
                        || self.groups.containing(&path).is_some();
                }
                Change::Directory => self.is_scan_wanted |= self.groups.have_wildcards(),
                Change::Unknown => self.is_scan_wanted = true,
            }
        });
        has_heard
    }

    /// Scans of many files are spaced out, so that they take a bounded share of the time.
    fn next_scan(&self) -> Instant {
        const SLOW: Duration = Duration::from_millis(2);
        let ((ended, took), delay) = (self.scanned, self.options.poll_delay);
        let routine = ended + (took * 300).clamp(delay, delay * 10);
        match self.is_scan_wanted {
            true if took < SLOW => ended,
            true => routine.min(ended + took * 2),
            false => {
                (self.suspects.values().filter_map(Suspect::deadline)).fold(routine, Instant::min)
            }
        }
    }

    fn next_export(&self) -> Instant {
        self.exported_at + self.options.write_interval.max(Duration::from_millis(10))
    }

    fn is_secured(&self, outlet: &Outlet) -> bool {
        self.last_batch.is_none_or(|batch| outlet.is_secured(batch))
    }

    fn release(&mut self, outlet: &mut Outlet) {
        let is_due =
            |outlet: &Outlet, batch: Option<_>| batch.is_none_or(|batch| outlet.is_secured(batch));
        while let Some((_, release)) = self
            .releases
            .pop_front_if(|(batch, _)| is_due(outlet, *batch))
        {
            if let Release::Replace(_, key) = release {
                // If the file has gone meanwhile, only the old stream can tell a restart of it.
                let Some(heir) = self.files.all.get_mut(&key) else {
                    continue;
                };
                heir.place.open_stream(outlet);
            }
            if !matches!(release, Release::Forget(_)) {
                outlet.save_marks();
            }
            if let Release::Forget(Some(stream)) | Release::Replace(Some(stream), _) = release {
                outlet.forget(stream);
            }
        }
    }

    /// Writes the secured positions to the position file.
    fn export(&mut self, outlet: &mut Outlet) {
        self.is_exported = self.is_secured(outlet);
        let listed = (self.files.all.values()).filter(|file| file.standing != Standing::Departed);
        let mut marks: Vec<_> = listed
            .map(|file| {
                let secured = file.place.stream.and_then(|stream| outlet.mark(stream));
                let secured = secured.and_then(Mark::from_position);
                let secured = secured.as_ref().unwrap_or(&file.place.mark);
                Mark {
                    offset: secured.offset,
                    fingerprint: secured.fingerprint,
                    ..file.place.mark.clone()
                }
            })
            .collect();
        marks.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        match self.positions.write(&marks, outlet.home()) {
            Ok(()) => self.reports.clear(self.positions.path()),
            Err(error) => {
                self.is_exported = false;
                let problem = format_args!("is out of date, which loses nothing: {error:#}");
                self.reports.warn(self.positions.path(), problem);
            }
        }
        self.exported_at = Instant::now();
    }
}
