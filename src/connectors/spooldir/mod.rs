//! `spooldir`: reads the files dropped into a directory.
//!
//! A file is read, then waits until its events are secured, is retired, and is forgotten once that
//! is synced. The stages overlap, so later files are read meanwhile.

mod claims;
mod late;
mod listing;
mod opening;
pub(crate) mod overlaps;
mod retire;
mod settings;
mod writers;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use settings::SPOOLDIR;

use crate::codec::read::Ending;
use crate::component::Activity;
use crate::component::metrics::{Counter, Counters, Gauge, LINES_CUT, Metric, UNREAD_BYTES};
use crate::disk::{Disk, if_present};
use crate::ingest::file::{
    Content, Fault, FilePosition, FileRead, Progress, Reader, Reports, SentPosition, Stamp,
};
use crate::ingest::source::{BATCHES_PER_POLL, Source};
use crate::ingest::{BatchId, ChannelWriter};
use claims::Claims;
use late::{Late, WATCH_TIME};
use listing::Listing;
use retire::Retirer;
use settings::Options;
use writers::Writers;

const FILES_COMPLETED: Metric = Metric::counter(
    "files_completed_total",
    ["file completed", "files completed"],
    "Files that were read to their end and retired.",
);

/// The most files that wait to be retired, each of which has a cursor in the channels.
const FINISHED_FILES: usize = 16_384;

/// While there is other work, this many retirements share a sync.
const FILES_PER_SYNC: usize = 4096;

/// A file that was seen to grow must stay unchanged this many times as long as others.
const GROWING_PATIENCE: u32 = 10;

struct Spool {
    disk: Arc<dyn Disk>,
    options: Options,
    listing: Listing,
    reader: Reader,
    retirer: Retirer,
    claims: Claims,
    reports: Reports,
    completed: Counter,
    cuts: Counter,
    unread: Gauge,
    next_lag: Instant,
    /// When the directory was last listed, and whether to do so again without waiting.
    listed_at: Option<Instant>,
    is_listing_stale: bool,
    /// A large directory as it was when it last had nothing to read, and when that was.
    barren: Option<(Stamp, Instant)>,
    queue: VecDeque<(PathBuf, Stamp)>,
    current: Option<Current>,
    last_batch: Option<BatchId>,
    finished: VecDeque<Finished>,
    finished_paths: HashSet<OsString>,
    /// Files that were read in part. After a crash a name can have several streams.
    unfinished: BTreeMap<OsString, Vec<SentPosition>>,
    /// Files that are not opened again until they change.
    passed_over: HashMap<OsString, Stamp>,
    /// Files that changed while they were read, each as it has been since a time.
    growing: HashMap<OsString, (Stamp, Instant)>,
    /// Whether one of those will count as complete if it stays as it is.
    is_settling: bool,
    /// Where Flume left off.
    inherited: Option<(PathBuf, u64)>,
    writers: Writers,
    late: Late,
}

struct Current {
    content: Content,
    reading: FileRead,
    /// The file has been like this since `seen_at` or earlier.
    stamp: Stamp,
    seen_at: Instant,
    ending: Ending,
}

/// A file whose events have all been sent.
struct Finished {
    place: SentPosition,
    stamp: Stamp,
    last_batch: Option<BatchId>,
    /// Until then it may turn out to be growing.
    settles_at: Option<Instant>,
    /// Whether it may have a writer that cannot be seen.
    may_grow: bool,
}

impl Source for Spool {
    fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        self.last_batch = self.last_batch.or(writer.inherited());
        self.resume(writer);
        self.retire_secured(writer);
        let activity = self
            .read(writer)
            .map(|reading| reading.and(self.next_retirement(writer)));
        if !matches!(activity, Ok(Activity::Busy))
            || self.retirer.unsynced_streams() >= FILES_PER_SYNC
        {
            self.late.save(writer);
            self.retirer.sync(writer)?;
        }
        self.measure_lag(!writer.is_ready());
        // Whatever ends an idle spell is a reason to look again.
        self.is_listing_stale |= matches!(activity, Ok(Activity::Idle(_)));
        activity
    }

    fn continues(&self, place: &crate::ingest::Position) -> bool {
        FilePosition::from_position(place).is_some_and(|mark| match self.listing.is_recursive {
            true => mark.path.starts_with(&self.listing.dir),
            false => mark.path.parent() == Some(&self.listing.dir),
        })
    }

    fn stop(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        self.retire_secured(writer);
        self.late.save(writer);
        self.retirer.sync(writer)?;
        Ok(self.next_retirement(writer))
    }
}

impl Spool {
    fn new(
        disk: Arc<dyn Disk>,
        options: Options,
        listing: Listing,
        reader: Reader,
        retirer: Retirer,
        claims: Claims,
        counters: &Counters,
    ) -> Self {
        Self {
            reports: Reports::new(&options.name, counters),
            completed: counters.counter(&FILES_COMPLETED),
            cuts: counters.counter(&LINES_CUT),
            unread: counters.gauge(&UNREAD_BYTES),
            next_lag: Instant::now(),
            inherited: retirer.flume_position(),
            disk,
            options,
            listing,
            reader,
            retirer,
            claims,
            listed_at: None,
            is_listing_stale: true,
            barren: None,
            queue: VecDeque::new(),
            current: None,
            last_batch: None,
            finished: VecDeque::new(),
            finished_paths: HashSet::new(),
            unfinished: BTreeMap::new(),
            passed_over: HashMap::new(),
            growing: HashMap::new(),
            is_settling: false,
            writers: Writers::new(),
            late: Late::default(),
        }
    }

    fn read(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        let most_batches = self.reader.batches + BATCHES_PER_POLL;
        for _ in 0..BATCHES_PER_POLL {
            if self.reader.batches >= most_batches {
                break;
            }
            let is_full = self.finished.len() >= FINISHED_FILES
                || (self.claims.is_full() && !self.finished.is_empty());
            if !writer.is_ready() || is_full {
                return Ok(Activity::Waiting(None));
            }
            if let Some(current) = self.current.take() {
                if let Some(wait) = self.read_on(current, writer) {
                    return Ok(Activity::Waiting(Some(wait)));
                }
            } else if self.read_late(writer) {
                continue;
            } else if let Some((path, stamp)) = self.queue.pop_front() {
                self.open(&path, stamp);
            } else {
                let waited = self.listed_at.map_or(Duration::MAX, |time| time.elapsed());
                let left = self.options.poll_delay.saturating_sub(waited);
                let is_due = left.is_zero() || (self.is_listing_stale && self.finished.is_empty());
                if !is_due {
                    return Ok(match self.is_settling || self.late.is_settling() {
                        true => Activity::Waiting(Some(left)),
                        false => Activity::Idle(Some(left)),
                    });
                }
                self.list()?;
            }
        }
        Ok(Activity::Busy)
    }

    /// Sends one batch, or deals with the end of the file. Says how long to wait, if at all.
    fn read_on(&mut self, mut current: Current, writer: &mut ChannelWriter) -> Option<Duration> {
        let Current {
            content,
            reading,
            ending,
            ..
        } = &mut current;
        match self.send(content, reading, *ending, writer) {
            Ok(Progress::Sent(batch)) => {
                self.last_batch = Some(batch);
                self.current = Some(current);
            }
            Ok(Progress::Dry { has_rest }) => return self.reach_end(current, has_rest),
            Err(fault) => {
                self.refuse(&current.reading.place.mark.path, current.stamp, &fault);
                self.keep_place(current.reading.place);
            }
        }
        None
    }

    /// Sends one batch, and warns once a file of what it has to cut.
    fn send(
        &mut self,
        content: &mut Content,
        reading: &mut FileRead,
        ending: Ending,
        writer: &mut ChannelWriter,
    ) -> Result<Progress, Fault> {
        let cuts = self.cuts.get();
        let progress = self.reader.send(content, reading, ending, writer);
        if self.cuts.get() > cuts {
            let (key, limit) = self.options.size_limit;
            let problem = format_args!(
                "has more than {key} = {limit} allows in one event, so that is cut into several; \
                 raise the key to keep it whole"
            );
            self.reports.warn(&reading.place.mark.path, problem);
        }
        progress
    }

    /// Decides whether the end of the file is its real end.
    fn reach_end(&mut self, mut current: Current, has_rest: bool) -> Option<Duration> {
        let path = current.reading.place.mark.path.as_os_str();
        let has_rest = has_rest && current.ending != Ending::Closed;
        let has_writer = current.content.has_writer().or_else(|| {
            let is_unclosed = self.writers.is_unclosed(Path::new(path), current.stamp);
            is_unclosed.then_some(true)
        });
        // Without a rest, the check before retiring is enough.
        let latest = has_rest.then(|| current.content.metadata().ok()).flatten();
        let latest = latest.map_or(current.stamp, |metadata| Stamp::of(&metadata));
        if has_writer == Some(true) || latest != current.stamp {
            self.is_settling |= latest.age() < self.options.settle_time * GROWING_PATIENCE;
            self.note_growth(&current.reading.place.mark.path, latest);
            self.keep_place(current.reading.place);
            return None;
        }
        let (quiet, since) = match self.growing.get(path) {
            Some(&(_, since)) => (self.options.settle_time * GROWING_PATIENCE, since),
            None => (self.options.settle_time, current.seen_at),
        };
        let mut wait = quiet.saturating_sub(since.elapsed().max(current.stamp.age()));
        if has_writer == Some(false) && !has_rest && !self.growing.contains_key(path) {
            wait = Duration::ZERO;
        }
        if !wait.is_zero() && self.growing.contains_key(path) {
            self.is_settling = true;
            self.keep_place(current.reading.place);
        } else if has_rest {
            // Waiting here keeps the last line ahead of the next file's first.
            if wait.is_zero() {
                current.ending = Ending::Closed;
            }
            self.current = Some(current);
            return Some(wait).filter(|wait| !wait.is_zero());
        } else {
            self.finished_paths.insert(path.into());
            self.finished.push_back(Finished {
                place: current.reading.place,
                stamp: current.stamp,
                last_batch: self.last_batch,
                settles_at: (!wait.is_zero()).then(|| Instant::now() + wait),
                may_grow: has_writer.is_none() && current.stamp.age() < WATCH_TIME,
            });
        }
        None
    }

    fn note_growth(&mut self, path: &Path, stamp: Stamp) {
        let now = (stamp, Instant::now());
        let known = self.growing.entry(path.into()).or_insert(now);
        if known.0 != stamp {
            *known = now;
        }
        self.reports.warn(
            path,
            "is still being written. It is read as it grows, and finished when it stops; \
             better to write it elsewhere and then move it in",
        );
    }

    /// Reports a file that cannot be read on, and leaves it where it is.
    fn refuse(&mut self, path: &Path, stamp: Stamp, fault: &Fault) {
        if fault.is_in_content() {
            self.passed_over.insert(path.into(), stamp);
        }
        self.reports.warn_unreadable(
            path,
            fault.kind(),
            format_args!("is left in place: {fault}"),
        );
    }

    /// [`Activity::Busy`] if a file can be retired now.
    fn next_retirement(&self, writer: &ChannelWriter) -> Activity {
        let Some(file) = self.finished.front() else {
            return Activity::Idle(None);
        };
        let is_secured = |batch| {
            fail_point!(
                "pipeline/retire-after-delivery",
                writer.is_secured(batch),
                writer.is_committed(batch)
            )
        };
        if !file.last_batch.is_none_or(is_secured) && !fail_point!("pipeline/retire-when-secured") {
            return Activity::Waiting(None);
        }
        file.settles_at
            .and_then(|time| time.checked_duration_since(Instant::now()))
            .map_or(Activity::Busy, |wait| Activity::Waiting(Some(wait)))
    }

    fn retire_secured(&mut self, writer: &ChannelWriter) {
        while self.next_retirement(writer) == Activity::Busy
            && let Some(file) = self.finished.pop_front()
        {
            self.finished_paths.remove(file.place.mark.path.as_os_str());
            self.retire(file);
        }
    }

    /// Renames, deletes or notes the file, and has it watched if it may still grow.
    fn put_away(&mut self, file: &Finished) -> std::io::Result<()> {
        let (end, path) = (&file.place.mark, &file.place.mark.path);
        self.release_inherited(path)?;
        let is_held = file.may_grow && self.retirer.deletes_files();
        let held = is_held.then(|| self.open_content(path)).transpose()?;
        let other_name = self.retirer.retire(end, file.stamp)?;
        if let Some(other) = &other_name {
            let problem = format_args!("has the name of an earlier file, and is now {other:?}");
            self.reports.warn(path, problem);
        }
        // A file that stays is listed again when it changes.
        if file.may_grow && !self.retirer.leaves_files() {
            let name = match is_held {
                true => path.clone(),
                false => other_name.unwrap_or_else(|| self.retirer.with_suffix(path, "")),
            };
            self.watch(end, file.stamp, name, held);
        }
        Ok(())
    }

    fn retire(&mut self, file: Finished) {
        let path = &file.place.mark.path;
        let result = match if_present(self.disk.metadata(path)) {
            Ok(Some(now)) if Stamp::of(&now) != file.stamp => {
                if Stamp::of(&now).identity == file.stamp.identity {
                    self.note_growth(path, Stamp::of(&now));
                }
                self.is_listing_stale = true;
                return self.keep_place(file.place);
            }
            Ok(Some(_)) => self.put_away(&file),
            // The next listing tells whether its writer has only renamed it.
            Ok(None) => {
                self.is_listing_stale = true;
                return self.keep_place(file.place);
            }
            Err(error) => Err(error),
        };
        match result {
            Ok(()) => {
                if self.retirer.leaves_files() {
                    self.passed_over.insert(path.into(), file.stamp);
                }
                self.retirer.forget_later(path, file.place.stream);
                self.claims.release(path);
                self.growing.remove(path.as_os_str());
                self.reports.clear(path);
                self.completed.add(1);
                self.is_listing_stale = true;
            }
            Err(error) => {
                let problem =
                    format_args!("is delivered, but cannot be marked as finished yet: {error}");
                self.reports.warn(path, problem);
                self.keep_place(file.place);
            }
        }
    }
}
