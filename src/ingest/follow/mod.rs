//! Follows growing files through rotation, and sends each line once and in order.
//!
//! A *log* is a name in a group. Each generation of it is a *stream*, which has a cursor and is
//! known by its content, whichever file has that. A scan lists each log's files (`scan`), a pure
//! function says which is which (`reconcile`), and its plan is carried out (`apply`). Streams with
//! news then take turns at being read (`turn`). Every read first proves that the bytes before its
//! place are unchanged, so nothing depends on noticing a truncation in time.

mod apply;
mod contents;
mod cursor;
mod ending;
mod groups;
mod join;
mod names;
mod neighbours;
mod order;
mod proof;
mod reconcile;
mod scan;
mod store;
mod streams;
mod turn;
mod update;
mod watch;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use cursor::Cursor;
pub(crate) use groups::{Group, Groups};
pub(crate) use store::Offset;

use super::file::{Reader, Reports};
use crate::component::metrics::{Counter, Counters, Gauge, Metric, UNREAD_BYTES};
use crate::component::{Activity, ErrorKind};
use crate::disk::{Disk, parent_of};
use crate::ingest::{BatchId, ChannelWriter, StreamId};
use contents::Prober;
use neighbours::Neighbours;
use proof::STORED_EVENTS;
use streams::{Key, Location, Stream, Streams};
use turn::ReadSlice;
use watch::{Change, Watch};

const ROTATIONS: Metric = Metric::counter(
    "rotations_followed_total",
    ["rotation followed", "rotations followed"],
    "Rotations of input files that were followed.",
);
const ZEROS_SKIPPED: Metric = Metric::counter(
    "zero_bytes_skipped_total",
    ["zero byte skipped", "zero bytes skipped"],
    "Zero bytes left out of the input.",
);

/// After a change, further ones gather for this long, so that a busy writer makes full batches.
const GATHERING: Duration = Duration::from_millis(2);
const COUNTING: Duration = Duration::from_millis(100);

/// So many events have a checkpoint each, shared out among the logs.
const CHECKPOINTS: usize = 65_536;

/// At a stop, a deleted file lets earlier generations go first if they have no more than this.
const STOP_BACKLOG_BYTES: u64 = 32 << 20;

pub(crate) struct Options {
    pub name: String,
    pub path_header: Option<String>,
    pub skips_to_end: bool,
    pub watches: bool,
    /// Where rotated files may be, beside a log's own directory and those below it.
    pub rotated_dirs: Vec<PathBuf>,
    pub turn_batches: usize,
    pub idle_timeout: Duration,
    pub poll_delay: Duration,
    pub partial_timeout: Option<Duration>,
    /// `None` unless lines are joined.
    pub multiline_timeout: Option<Duration>,
}

pub(crate) struct Follower {
    disk: Arc<dyn Disk>,
    options: Options,
    groups: Arc<Groups>,
    reader: Reader,
    prober: Prober,
    neighbours: Neighbours,
    /// For each directory with a log, those that the last scan searched for its rotated files.
    trees: HashMap<OsString, Arc<[neighbours::SearchDir]>>,
    watch: Option<Watch>,
    streams: Streams,
    /// The logs that are links, by their targets.
    links: HashMap<OsString, PathBuf>,
    turn: Option<ReadSlice>,
    /// The turn of an archive, while other streams have theirs.
    paused: Option<(ReadSlice, Reader)>,
    /// The groups that have never been scanned, those of them that skip to the end, and the groups
    /// that were reported as possible globs.
    unscanned: BTreeSet<usize>,
    skipping: BTreeSet<usize>,
    hinted: BTreeSet<usize>,

    last_batch: Option<BatchId>,
    unsaved: BTreeSet<Key>,
    has_new_cursors: bool,
    /// Cursors to remove: at once, and when all that was sent so far is secured.
    replaced: Vec<StreamId>,
    forgotten: Vec<StreamId>,
    /// Once each batch is secured, marks are stored and these cursors removed.
    releases: VecDeque<(Option<BatchId>, Vec<StreamId>)>,
    /// Cleared whenever [`Follower::offsets`] may have changed.
    pub is_exported: bool,

    is_scan_wanted: bool,
    /// Whether a long comparison is under way.
    is_busy: bool,
    /// When some log next needs a scan.
    deadline: Option<Instant>,
    /// When the last scan ended, and how long it took.
    scanned: (Instant, Duration),
    is_starting: bool,
    is_stopping: bool,

    pub reports: Reports,
    rotations: Counter,
    zeros: Counter,
    unread: Gauge,
    is_counted: bool,
    counted_at: Option<Instant>,
}

impl Follower {
    pub fn new(
        disk: Arc<dyn Disk>,
        options: Options,
        groups: Groups,
        mut reader: Reader,
        counters: &Counters,
    ) -> Self {
        reader.stops_at_zeros = !fail_point!("follow/skip-zeros");
        let unscanned: BTreeSet<_> = (0..groups.all.len()).collect();
        Self {
            reports: Reports::new(&options.name, counters),
            rotations: counters.counter(&ROTATIONS),
            zeros: counters.counter(&ZEROS_SKIPPED),
            unread: counters.gauge(&UNREAD_BYTES),
            prober: Prober::new(disk.clone(), reader.twin()),
            skipping: unscanned
                .iter()
                .copied()
                .filter(|_| options.skips_to_end)
                .collect(),
            scanned: (disk.now(), Duration::ZERO),
            disk,
            options,
            groups: Arc::new(groups),
            reader,
            neighbours: Neighbours::default(),
            trees: HashMap::new(),
            watch: None,
            streams: Streams::new(),
            links: HashMap::new(),
            turn: None,
            paused: None,
            unscanned,
            hinted: BTreeSet::new(),
            last_batch: None,
            unsaved: BTreeSet::new(),
            has_new_cursors: false,
            replaced: Vec::new(),
            forgotten: Vec::new(),
            releases: VecDeque::new(),
            is_exported: false,
            is_scan_wanted: true,
            is_busy: false,
            deadline: None,
            is_starting: true,
            is_stopping: false,
            is_counted: false,
            counted_at: None,
        }
    }

    /// Takes up the cursors of earlier runs. It comes before anything else.
    pub fn start(&mut self, writer: &mut ChannelWriter) {
        if self.options.watches {
            let name = &self.options.name;
            let warn = |error: &_| {
                // The limit on inotify's instances gives the same error as that on open files.
                let has_descriptors = std::fs::File::open("/").is_ok();
                let kind = match ErrorKind::of_io(error) {
                    ErrorKind::ResourceLimit if has_descriptors => ErrorKind::WatchLimit,
                    kind => kind,
                };
                tracing::warn!(
                    remedy = kind.remedy(),
                    "source {name}: cannot watch files, so it only polls them: {error}"
                )
            };
            self.watch = Watch::new(writer.waker().clone()).inspect_err(warn).ok();
        }
        self.last_batch = writer.inherited();
        self.load(writer);
    }

    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// Scans without reading, and says whether each log's place is then known.
    pub fn prepare(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<bool> {
        // The second confirms the first.
        for _ in 0..2 {
            if self.disk.now() >= self.next_scan()
                || self.deadline.is_some_and(|it| it <= self.disk.now())
            {
                self.scan(writer)?;
            }
        }
        self.release(writer);
        Ok(!self
            .streams
            .logs
            .values()
            .any(|log| log.is_first_scan && log.is_waiting))
    }

    pub fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        let has_heard = self.hear();
        let now = self.disk.now();
        if now >= self.next_scan() {
            self.scan(writer)?;
        }
        self.is_starting &= self.deadline.is_some();
        self.streams.fire_timers(now);
        let reading = self.read(writer);
        self.save(writer)?;
        self.release(writer);
        let next_count = self.counted_at.map_or(now, |time| time + COUNTING);
        if self.counted_at.is_none() || (!self.is_counted && now >= next_count) {
            let present = self.streams.all.values().filter(|it| it.is_active());
            self.unread.set(present.map(Stream::unread_bytes).sum());
            (self.is_counted, self.counted_at) = (true, Some(now));
        }
        if reading == Activity::Busy {
            return Ok(reading);
        }
        if let Some(watch) = self.watch.as_ref().filter(|_| !has_heard) {
            watch.await_change()?;
        }
        let owed = [
            self.streams.next_timer(true),
            (self.is_scan_wanted || self.deadline.is_some()).then(|| self.next_scan()),
        ];
        let routine = [
            self.streams.next_timer(false),
            Some(self.next_scan()),
            has_heard.then(|| now + GATHERING),
            (!self.is_counted).then_some(next_count),
        ];
        let until = |times: &[Option<Instant>]| {
            let first = times.iter().flatten().min();
            first.map(|time| time.saturating_duration_since(self.disk.now()))
        };
        let owing = until(&owed).map_or(Activity::Idle(None), |wait| Activity::Waiting(Some(wait)));
        Ok(reading.and(owing).and(Activity::Idle(until(&routine))))
    }

    /// One step of stopping. Deleted files cannot be read again, so their rest is sent first.
    pub fn stop(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        if !self.is_stopping {
            self.hear();
            let has_deleted = self
                .streams
                .all
                .values()
                .any(|it| it.location == Location::Deleted);
            self.is_scan_wanted |= self.watch.take().is_none() || has_deleted;
            for _ in 0..3 {
                if self.is_scan_wanted
                    || self
                        .streams
                        .logs
                        .values()
                        .any(|log| log.unconfirmed.is_some())
                {
                    self.scan(writer)?;
                }
            }
            (self.is_stopping, self.turn, self.paused) = (true, None, None);
            // The next run can then tell what a shortened log has lost, and what a deleted one had.
            let has_more_to_say = |it: &Stream| {
                it.is_active()
                    && (it.proof.checkpoints.len() > STORED_EVENTS
                        && self.dense_events() > STORED_EVENTS
                        || it.unread_bytes() > 0)
            };
            let streams = self
                .streams
                .all
                .iter()
                .filter(|(_, it)| has_more_to_say(it));
            for key in streams.map(|(key, _)| *key).collect::<Vec<_>>() {
                if let Some(stream) = self.streams.all.get_mut(&key) {
                    if stream.seen.len > stream.state.len {
                        // Its content was not checked at that length, so no time goes with it.
                        (stream.state.len, stream.place.mark.began_nanos) = (stream.seen.len, 0);
                    }
                    self.unsaved.insert(key);
                }
            }
            self.save(writer)?;
        }
        if let Some(key) = self.next_to_save() {
            if !writer.is_ready() {
                return Ok(Activity::Waiting(None));
            }
            self.step(key, writer);
            if self.turn.is_none() && self.streams.next().is_none() {
                self.streams.locate(key, Location::Unknown, None);
            }
            return Ok(Activity::Busy);
        }
        self.save(writer)?;
        if !self.is_secured(writer) {
            return Ok(Activity::Waiting(None));
        }
        self.release(writer);
        Ok(Activity::Idle(None))
    }

    /// A deleted file, or a generation that goes before one.
    fn next_to_save(&mut self) -> Option<Key> {
        if let Some(turn) = &self.turn {
            return Some(turn.key);
        }
        while self.streams.has_queue() {
            self.streams.next();
        }
        let (&deleted, _) = (self.streams.all.iter()).find(|(_, it)| {
            it.location == Location::Deleted && !it.has_copy && it.unread_bytes() > 0
        })?;
        let mut earlier = self.streams.generations(deleted);
        earlier.truncate(earlier.iter().position(|key| *key == deleted)?);
        let backlog: u64 = earlier
            .iter()
            .map(|key| self.streams.all[key].unread_bytes())
            .sum();
        Some(
            *earlier
                .first()
                .filter(|_| backlog <= STOP_BACKLOG_BYTES)
                .unwrap_or(&deleted),
        )
    }

    pub fn is_secured(&self, writer: &ChannelWriter) -> bool {
        self.last_batch.is_none_or(|batch| writer.is_secured(batch))
    }

    /// How many of a stream's last events have a checkpoint each.
    fn dense_events(&self) -> usize {
        (CHECKPOINTS / self.streams.logs.len().max(1)).clamp(STORED_EVENTS, 4096)
    }

    /// Acts on what the file system has announced, and says whether that was anything.
    fn hear(&mut self) -> bool {
        let Some(mut watch) = self.watch.take() else {
            return false;
        };
        let mut has_heard = false;
        watch.drain(|change| {
            has_heard = true;
            match change {
                Change::Written(path) => {
                    let path = self.links.get(path.as_os_str()).unwrap_or(&path);
                    match self.streams.at(path) {
                        Some(key) => self.streams.enqueue(key),
                        None => {
                            self.is_scan_wanted =
                                self.is_scan_wanted || self.groups.containing(path).is_some()
                        }
                    }
                }
                Change::Named(path) => self.hear_name(&path, false),
                Change::MovedIn(path) => self.hear_name(&path, true),
                Change::Directory => self.is_scan_wanted |= self.groups.have_wildcards(),
                Change::Unknown => {
                    self.streams
                        .logs
                        .values_mut()
                        .for_each(|log| log.is_stale = true);
                    self.is_scan_wanted = true;
                }
            }
        });
        self.watch = Some(watch);
        has_heard
    }

    fn hear_name(&mut self, path: &Path, was_moved_in: bool) {
        self.neighbours.distrust(parent_of(path));
        let origins = names::origins(path.file_name().unwrap_or_default());
        let dirs = parent_of(path).ancestors().take(2);
        let origins = dirs.flat_map(|dir| {
            origins
                .iter()
                .map(|(name, _)| dir.join(OsStr::from_bytes(name)))
        });
        for name in origins.chain([path.to_owned()]) {
            let is_own = name == path;
            let name = self.links.get(name.as_os_str()).unwrap_or(&name);
            if let Some(log) = self.streams.logs.get_mut(name.as_os_str()) {
                (log.is_stale, self.is_scan_wanted) = (true, true);
                log.was_moved_in = if is_own {
                    was_moved_in
                } else {
                    log.was_moved_in
                };
            }
        }
        self.is_scan_wanted = self.is_scan_wanted
            || self.streams.at(path).is_some()
            || self.groups.containing(path).is_some();
    }

    /// Scans of many files are spaced out, so that they take a bounded share of the time.
    fn next_scan(&self) -> Instant {
        const SLOW: Duration = Duration::from_millis(2);
        let ((ended, took), delay) = (self.scanned, self.options.poll_delay);
        let routine = ended + (took * 300).clamp(delay, delay * 10);
        // A long comparison takes half.
        let soonest = ended
            + took
                * if self.is_busy {
                    1
                } else {
                    2 * u32::from(took >= SLOW)
                };
        let wanted = self
            .is_scan_wanted
            .then_some(soonest)
            .or(self.deadline.map(|it| it.max(soonest)));
        wanted.map_or(routine, |wanted| wanted.min(routine))
    }
}
