//! The streams and their logs, whose turn it is, and which files are open.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::process::{Resource, getrlimit};

use super::cursor::{LogState, Role, State};
use super::proof::{Proof, STORED_EVENTS};
use crate::channel::record;
use crate::component::resources::Descriptors;
use crate::disk::{Disk, FileId, Kind, Metadata, Open, if_present};
use crate::ingest::file::{Content, Identity, SentPosition, Stamp};
use crate::ingest::{BatchId, ChannelWriter, Position};

/// Names a stream. Later generations have higher ones.
pub(super) type Key = u64;

/// This leaves room for generations that are found late.
const KEY_STEP: Key = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    /// Its mark has the path of its file.
    Named,
    /// Its file is open, and was deleted or moved out of sight.
    Deleted,
    Unknown,
}

/// How far a stream is with letting the generations before it go first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Precedence {
    Unchecked,
    Waiting,
    Cleared,
}

/// One generation of a log.
pub(super) struct Stream {
    pub log: PathBuf,
    pub place: SentPosition,
    pub state: State,
    pub proof: Proof,
    pub location: Location,
    /// Set once its file was seen in this run.
    pub id: Option<FileId>,
    /// Its file when that was last known to have its content.
    pub verified: Stamp,
    /// How its file was last seen, and since when.
    pub seen: Stamp,
    pub changed_at: Instant,
    pub is_suspect: bool,
    /// Whether the last attempt to read it failed in a way that may pass.
    pub has_failed: bool,
    /// Whether it failed in any way.
    pub is_unreadable: bool,
    /// Whether another file has all that its deleted one had at the last scan.
    pub has_copy: bool,
    /// A batch whose last event ended only because time ran out.
    pub flush: Option<BatchId>,
    pub precedence: Precedence,
    /// A later generation waits until it has passed this byte, or has no more.
    pub owed_to: Option<u64>,
    /// The rest up to here was sent with the first event of the next generation.
    pub joined_to: u64,
    /// The length and checksum of unsent bytes that were there before the last scan.
    witnessed: Option<(usize, u32)>,
    /// The zeros before this byte have been there since then.
    pub zeros_seen: Option<(u64, Instant)>,
    pub ends_in_zeros: bool,
    /// With the moment of its last use, as `Streams::clock` counts.
    content: Option<(Content, u64)>,
    is_queued: bool,
    timer: Option<Timer>,
}

/// Whether an event of a file is owed, and when to look at it again.
type Timer = (bool, Instant);

impl Stream {
    pub fn new(log: &Path, place: SentPosition, state: State, proof: Proof, now: Instant) -> Self {
        let stamp = Stamp {
            identity: place.mark.identity,
            len: state.len,
            modified_nanos: place.mark.began_nanos.into(),
        };
        Self {
            log: log.into(),
            place,
            state,
            proof,
            location: Location::Unknown,
            id: None,
            verified: stamp,
            seen: stamp,
            changed_at: now,
            is_suspect: false,
            has_failed: false,
            is_unreadable: false,
            has_copy: false,
            flush: None,
            precedence: Precedence::Unchecked,
            owed_to: None,
            joined_to: 0,
            witnessed: None,
            zeros_seen: None,
            ends_in_zeros: false,
            content: None,
            is_queued: false,
            timer: None,
        }
    }

    pub fn path(&self) -> &Path {
        &self.place.mark.path
    }

    pub fn content(&mut self) -> Option<&mut Content> {
        self.content.as_mut().map(|(content, _)| content)
    }

    /// Whether it may have more to send.
    pub fn is_active(&self) -> bool {
        self.state.role == Role::Read
            && !self.state.is_finished
            && self.location != Location::Unknown
    }

    /// The offset before which a crash can lose nothing.
    pub fn secured(&self, writer: &ChannelWriter) -> u64 {
        let mark = self.place.stream.and_then(|id| writer.mark(id));
        mark.map_or(self.place.mark.offset, |mark| mark.offset)
    }

    pub fn unread_bytes(&self) -> u64 {
        let is_done = self.state.role != Role::Read
            || self.state.is_finished
            || self.state.is_drained
            || self.ends_in_zeros;
        self.seen.len.saturating_sub(self.place.mark.offset) * u64::from(!is_done)
    }

    /// Notes how its file is now, and says whether that is new.
    pub fn observe(&mut self, metadata: &Metadata, now: Instant) -> bool {
        let stamp = Stamp::of(metadata);
        let is_new = (self.seen.len, self.seen.modified_nanos) != (stamp.len, stamp.modified_nanos);
        if is_new {
            (self.changed_at, self.state.is_finished) = (now, false);
        }
        (self.seen, self.id, self.place.mark.identity) = (stamp, Some(metadata.id), stamp.identity);
        is_new
    }

    /// Notes that its file, as it was last seen, has its content.
    pub fn verify(&mut self) {
        self.verified = self.seen;
        (self.state.len, self.place.mark.began_nanos) =
            (self.seen.len, self.seen.modified_nanos as i64);
    }

    /// Its cursor. A checkpoint for each of the last `dense` events is too much to store with
    /// every batch, unless the stream is short.
    pub fn position(
        &self,
        key: Key,
        log_state: &LogState,
        dense: usize,
        is_last: bool,
    ) -> Position {
        let dense = if is_last || self.proof.is_short() {
            dense
        } else {
            STORED_EVENTS
        };
        let log = Some(self.log.as_os_str()).filter(|log| *log != self.path().as_os_str());
        // The fields of `Details`, without cloning them.
        let details = (log, key, &self.state, log_state, self.proof.thinned(dense));
        self.place
            .mark
            .to_position_with(&record::serialize(&details))
    }
}

/// A name in a group, and the generations that have had it.
#[derive(Default)]
pub(super) struct Log {
    pub group: usize,
    pub streams: BTreeSet<Key>,
    pub state: LogState,
    /// Whether it is unknown which rotated files there were before.
    pub is_first_scan: bool,
    /// Whether its files have been told apart in this run.
    pub is_reconciled: bool,
    /// Nothing of it is read until they have been again.
    pub is_waiting: bool,
    /// Whether it may have a file that its streams do not account for.
    pub is_stale: bool,
    /// Since when its volume has not been mounted.
    pub away_since: Option<Instant>,
    pub was_moved_in: bool,
    pub was_shortened: bool,
    /// When it needs a scan.
    pub deadline: Option<Instant>,
    /// A checksum of the plan that the next scan has to confirm, and how many have failed to.
    pub unconfirmed: Option<(u32, u32)>,
    /// While a file is undecided: when each was first seen, and since when it has had its stamp.
    pub waiting_files: BTreeMap<Identity, (Instant, Stamp, Instant)>,
}

/// Opens a regular file. Its identity and size come from the handle, so they are of one file.
pub(super) fn open(disk: &dyn Disk, path: &Path) -> io::Result<Option<(Content, Metadata)>> {
    let Some(file) = if_present(disk.open(path, Open::Read))? else {
        return Ok(None);
    };
    let metadata = file.metadata()?;
    Ok((metadata.kind == Kind::File).then(|| (Content::new(file, true), metadata)))
}

pub(super) struct Streams {
    pub all: BTreeMap<Key, Stream>,
    pub logs: BTreeMap<OsString, Log>,
    /// By the paths that are written to reach their files.
    by_path: HashMap<OsString, Key>,
    queue: VecDeque<Key>,
    /// Those for which nothing is owed, then the others.
    timers: [BTreeSet<(Instant, Key)>; 2],
    /// The open files by their last use.
    opened: BTreeMap<u64, Key>,
    max_open: usize,
    _descriptors: Descriptors,
    clock: u64,
    last_key: Key,
}

impl Streams {
    pub fn new() -> Self {
        // Channels, sinks and other sources need descriptors too.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_open = (limit / 8).clamp(4, 512) as usize;
        Self {
            all: BTreeMap::new(),
            logs: BTreeMap::new(),
            by_path: HashMap::new(),
            queue: VecDeque::new(),
            timers: Default::default(),
            opened: BTreeMap::new(),
            max_open,
            _descriptors: Descriptors::reserve(max_open),
            clock: 0,
            last_key: 0,
        }
    }

    pub fn get(&mut self, key: Key) -> Option<(&mut Stream, &mut Log)> {
        let stream = self.all.get_mut(&key)?;
        let log = self.logs.get_mut(stream.log.as_os_str())?;
        Some((stream, log))
    }

    pub fn at(&self, path: &Path) -> Option<Key> {
        self.by_path.get(path.as_os_str()).copied()
    }

    /// Adds it under `wanted` if that is free, or else as the latest. Its log must be there.
    pub fn insert(&mut self, wanted: Option<Key>, stream: Stream) -> Key {
        let is_free = |key: &Key| *key > 0 && !self.all.contains_key(key);
        let key = wanted.filter(is_free).unwrap_or(self.last_key + KEY_STEP);
        self.last_key = self.last_key.max(key);
        if let Some(log) = self.logs.get_mut(stream.log.as_os_str()) {
            log.streams.insert(key);
        }
        self.all.insert(key, stream);
        key
    }

    /// The key for a generation that turns out to come just before `key`.
    pub fn key_before(&self, key: Key) -> Option<Key> {
        let earlier = self.all.range(..key).next_back().map_or(0, |it| *it.0);
        Some(earlier + ((key - earlier) / 2).min(1 << 8)).filter(|it| *it > earlier)
    }

    pub fn remove(&mut self, key: Key) -> Option<Stream> {
        self.locate(key, Location::Unknown, None);
        self.get(key)?.1.streams.remove(&key);
        self.all.remove(&key)
    }

    /// Notes where its file is. `path` is the new one of a named file.
    pub fn locate(&mut self, key: Key, location: Location, path: Option<&Path>) {
        if location == Location::Unknown {
            self.close(key);
            self.set_timer(key, None);
        }
        let Some(stream) = self.all.get_mut(&key) else {
            return;
        };
        if self.by_path.get(stream.path().as_os_str()) == Some(&key) {
            self.by_path.remove(stream.path().as_os_str());
        }
        stream.location = location;
        if let Some(path) = path {
            stream.place.mark.path = path.into();
            self.by_path.insert(path.into(), key);
        }
    }

    /// The active streams of its log, in the order of their reading.
    pub fn generations(&self, key: Key) -> Vec<Key> {
        let log = (self.all.get(&key)).and_then(|stream| self.logs.get(stream.log.as_os_str()));
        let streams = log.into_iter().flat_map(|log| &log.streams);
        let mut active: Vec<_> = streams
            .copied()
            .filter(|key| self.all[key].is_active())
            .collect();
        active.sort_by_key(|key| {
            self.all[key].state.is_current && self.all[key].location == Location::Named
        });
        active
    }

    /// How many of its `unsent` bytes were there before the last scan too, and so are of this
    /// generation. If none were, its log waits for the next scan.
    pub fn witness(&mut self, key: Key, unsent: &[u8]) -> Option<usize> {
        let (stream, log) = self.get(key)?;
        let is_same = |(len, checksum): &(usize, u32)| {
            unsent.get(..*len).map(crc32fast::hash) == Some(*checksum)
        };
        let len = stream.witnessed.filter(is_same).map(|(len, _)| len);
        stream.witnessed.take_if(|_| len < Some(unsent.len()));
        if len.is_none() {
            stream.witnessed = Some((unsent.len(), crc32fast::hash(unsent)));
            log.is_waiting = true;
        }
        len
    }

    /// Opens its file if need be. False if that is no longer where it was.
    pub fn open(&mut self, disk: &dyn Disk, key: Key) -> io::Result<bool> {
        let content = self.close(key);
        let Some(stream) = self.all.get_mut(&key) else {
            return Ok(false);
        };
        let content = match content {
            Some(content) => content,
            None if stream.location != Location::Named => return Ok(false),
            None => match open(disk, stream.path())? {
                Some((content, now)) if Identity::of(&now) == stream.seen.identity => content,
                _ => return Ok(false),
            },
        };
        self.clock += 1;
        stream.content = Some((content, self.clock));
        self.close_down_to(self.max_open - 1);
        self.opened.insert(self.clock, key);
        Ok(true)
    }

    /// How many more files may be open. Deleted ones can take more than their share.
    pub fn spare_descriptors(&self) -> isize {
        self.max_open as isize - self.opened.len() as isize
    }

    /// Makes do with fewer descriptors if `error` says that they have run out.
    pub fn relieve(&mut self, error: &io::Error) -> bool {
        let has_run_out = matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        if has_run_out {
            self.max_open = (self.opened.len() / 2).max(4);
            self.close_down_to(self.max_open);
        }
        has_run_out
    }

    /// Closes the files that were used longest ago, except those that could not be opened again.
    fn close_down_to(&mut self, count: usize) {
        while self.opened.len() > count
            && let Some(&key) =
                (self.opened.values()).find(|key| self.all[key].location == Location::Named)
        {
            self.close(key);
        }
    }

    pub fn close(&mut self, key: Key) -> Option<Content> {
        let (content, used) = self.all.get_mut(&key)?.content.take()?;
        self.opened.remove(&used);
        Some(content)
    }

    pub fn enqueue(&mut self, key: Key) {
        let stream = self.all.get_mut(&key);
        if let Some(stream) = stream.filter(|it| !it.is_queued && it.state.role == Role::Read) {
            stream.is_queued = true;
            self.queue.push_back(key);
        }
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The stream whose turn it is.
    pub fn next(&mut self) -> Option<Key> {
        let key = self.queue.pop_front()?;
        self.all.get_mut(&key)?.is_queued = false;
        Some(key)
    }

    /// Has the stream queued at a time.
    pub fn set_timer(&mut self, key: Key, timer: Option<Timer>) {
        if let Some(stream) = self.all.get_mut(&key) {
            if let Some((is_owed, time)) = std::mem::replace(&mut stream.timer, timer) {
                self.timers[usize::from(is_owed)].remove(&(time, key));
            }
            if let Some((is_owed, time)) = timer {
                self.timers[usize::from(is_owed)].insert((time, key));
            }
        }
    }

    /// Queues the streams whose time has come.
    pub fn fire_timers(&mut self, now: Instant) {
        for kind in 0..self.timers.len() {
            while let Some(&(_, key)) = self.timers[kind].first().filter(|(time, _)| *time <= now) {
                self.set_timer(key, None);
                self.enqueue(key);
            }
        }
    }

    pub fn next_timer(&self, is_owed: bool) -> Option<Instant> {
        let first = self.timers[usize::from(is_owed)].first();
        first.map(|(time, _)| *time)
    }
}
