//! The files being tailed, whose turn it is, and which of them are open.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use crate::disk::{Disk, FileId, Kind, Metadata, Open, if_present};
use crate::route::BatchId;
use crate::source::file::{Content, Place, Stamp};

/// Names a tailed file for as long as it is tailed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Live,
    /// Renamed or copied to a name that is also in a group.
    Rotated,
    /// No longer in any group. Its mark keeps the last name that was.
    Departed,
}

pub(super) struct Tailed {
    pub place: Place,
    /// Its first bytes, by which a copy is known that is too short for the checksums.
    pub head: Vec<u8>,
    pub group: usize,
    pub standing: Standing,
    pub id: FileId,
    /// `None` once it is deleted, or has moved to another directory.
    location: Option<PathBuf>,
    /// How it was last seen, and since when.
    pub stamp: Stamp,
    pub changed_at: Instant,
    /// Whether it was rotated, has lost its writer and has been sent to its last byte.
    pub is_finished: bool,
    /// Whether the last attempt to read it failed in a way that may pass.
    pub has_failed: bool,
    /// A batch whose last event ended only because time ran out.
    pub flush: Option<BatchId>,
    /// The name that it was rotated from, while that name's later files wait for it to reach a byte.
    elder_of: Option<(OsString, u64)>,
    /// With the moment of its last use, as `Files::clock` counts.
    content: Option<(Content, u64)>,
    is_queued: bool,
    timer: Option<Timer>,
}

/// Whether an event of a file is owed, and when to look at it again.
type Timer = (bool, Instant);

impl Tailed {
    pub fn location(&self) -> Option<&Path> {
        self.location.as_deref()
    }

    pub fn is_open(&self) -> bool {
        self.content.is_some()
    }

    pub fn content(&mut self) -> Option<&mut Content> {
        self.content.as_mut().map(|(content, _)| content)
    }

    /// Notes how the file is now, and says whether that is new.
    pub fn observe(&mut self, metadata: &Metadata) -> bool {
        let is_new = self.stamp != Stamp::of(metadata);
        if is_new {
            if self.is_finished && self.standing == Standing::Rotated {
                self.standing = Standing::Live;
            }
            self.stamp = Stamp::of(metadata);
            self.changed_at = Instant::now();
            self.is_finished = false;
        }
        is_new
    }
}

/// Opens a regular file. Its identity and size come from the handle, so they are of one file.
pub(super) fn open(disk: &dyn Disk, path: &Path) -> io::Result<Option<(Content, Metadata)>> {
    let Some(file) = if_present(disk.open(path, Open::Read))? else {
        return Ok(None);
    };
    let metadata = file.metadata()?;
    Ok((metadata.kind == Kind::File).then(|| (Content::new(file, true), metadata)))
}

pub(super) struct Files {
    pub all: BTreeMap<Key, Tailed>,
    by_id: HashMap<FileId, Key>,
    by_location: HashMap<OsString, Key>,
    queue: VecDeque<Key>,
    /// Those for which nothing is owed, then the others.
    timers: [BTreeSet<(Instant, Key)>; 2],
    /// For each name, the files rotated from it that go first, oldest first.
    elders: HashMap<OsString, VecDeque<Key>>,
    /// The open files by their last use.
    opened: BTreeMap<u64, Key>,
    max_open: usize,
    clock: u64,
}

impl Files {
    pub fn new() -> Self {
        // Channels, sinks and other sources need descriptors too.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            all: BTreeMap::new(),
            by_id: HashMap::new(),
            by_location: HashMap::new(),
            queue: VecDeque::new(),
            timers: Default::default(),
            elders: HashMap::new(),
            opened: BTreeMap::new(),
            max_open: (limit / 8).clamp(4, 512) as usize,
            clock: 0,
        }
    }

    pub fn with(&self, metadata: &Metadata) -> Option<Key> {
        let key = *self.by_id.get(&metadata.id)?;
        (self.all.get(&key)?.stamp.identity == Stamp::of(metadata).identity).then_some(key)
    }

    pub fn at(&self, path: &Path) -> Option<Key> {
        self.by_location.get(path.as_os_str()).copied()
    }

    /// Starts to tail the file at `location`, and queues it.
    pub fn insert(
        &mut self,
        (content, metadata): (Content, Metadata),
        location: &Path,
        place: Place,
        group: usize,
    ) -> Key {
        self.clock += 1;
        let key = Key(self.clock);
        let file = Tailed {
            place,
            head: Vec::new(),
            group,
            standing: Standing::Live,
            id: metadata.id,
            location: None,
            stamp: Stamp::of(&metadata),
            changed_at: Instant::now(),
            is_finished: false,
            has_failed: false,
            flush: None,
            elder_of: None,
            content: None,
            is_queued: false,
            timer: None,
        };
        self.all.insert(key, file);
        self.by_id.insert(metadata.id, key);
        self.set_location(key, Some(location));
        self.keep_open(key, content);
        self.enqueue(key);
        key
    }

    pub fn remove(&mut self, key: Key) -> Option<Tailed> {
        self.set_location(key, None);
        self.close(key);
        self.set_timer(key, None);
        self.release_juniors(key);
        let file = self.all.remove(&key)?;
        if self.by_id.get(&file.id) == Some(&key) {
            self.by_id.remove(&file.id);
        }
        Some(file)
    }

    pub fn set_location(&mut self, key: Key, location: Option<&Path>) {
        let Some(file) = self.all.get_mut(&key) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut file.location, location.map(Into::into))
            && self.by_location.get(old.as_os_str()) == Some(&key)
        {
            self.by_location.remove(old.as_os_str());
        }
        if let Some(location) = location {
            self.by_location.insert(location.into(), key);
        }
    }

    /// The file, open. `None` if it is no longer where it was.
    pub fn opened(&mut self, disk: &dyn Disk, key: Key) -> io::Result<Option<&mut Tailed>> {
        let content = match self.close(key) {
            Some(content) => content,
            None => {
                let Some(path) = self.all.get(&key).and_then(Tailed::location) else {
                    return Ok(None);
                };
                match open(disk, path)? {
                    Some((content, metadata)) if self.with(&metadata) == Some(key) => content,
                    _ => return Ok(None),
                }
            }
        };
        self.keep_open(key, content);
        Ok(self.all.get_mut(&key))
    }

    fn keep_open(&mut self, key: Key, content: Content) {
        self.close_down_to(self.max_open - 1);
        if let Some(file) = self.all.get_mut(&key) {
            self.clock += 1;
            file.content = Some((content, self.clock));
            self.opened.insert(self.clock, key);
        }
    }

    /// Whether deleted files keep more descriptors than their share.
    pub fn is_crowded(&self) -> bool {
        self.opened.len() > self.max_open
    }

    /// Makes do with fewer descriptors if `error` says that they have run out.
    pub fn relieve(&mut self, error: &io::Error) {
        if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
            self.max_open = (self.opened.len() / 2).max(4);
            self.close_down_to(self.max_open);
        }
    }

    /// Closes the files that were used longest ago, except those that could not be opened again.
    fn close_down_to(&mut self, count: usize) {
        while self.opened.len() > count
            && let Some(&key) = (self.opened.values()).find(|key| {
                self.all
                    .get(key)
                    .is_some_and(|file| file.location.is_some())
            })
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
        if let Some(file) = self.all.get_mut(&key).filter(|file| !file.is_queued) {
            file.is_queued = true;
            self.queue.push_back(key);
        }
    }

    pub fn is_queued(&self, key: Key) -> bool {
        self.all.get(&key).is_some_and(|file| file.is_queued)
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The file whose turn it is.
    pub fn next(&mut self) -> Option<Key> {
        for _ in 0..self.queue.len() {
            let key = self.queue.pop_front()?;
            let Some(file) = self.all.get_mut(&key) else {
                continue;
            };
            let name = match &file.elder_of {
                Some((name, _)) => Some(name.as_os_str()),
                None => Some(file.place.mark.path.as_os_str())
                    .filter(|_| file.standing == Standing::Live),
            };
            let eldest = name.and_then(|name| self.elders.get(name)?.front());
            if eldest.is_none_or(|eldest| *eldest == key) {
                file.is_queued = false;
                return Some(key);
            }
            self.queue.push_back(key);
        }
        None
    }

    /// Has what the file holds now sent before anything of later files called `name`.
    pub fn put_first(&mut self, key: Key, name: &Path) {
        if let Some(file) = self
            .all
            .get_mut(&key)
            .filter(|file| file.elder_of.is_none())
        {
            file.elder_of = Some((name.into(), file.stamp.len));
            self.elders.entry(name.into()).or_default().push_back(key);
        }
        self.enqueue(key);
    }

    /// Ends a turn that left more to read. A writer that never lets go holds nobody up.
    pub fn requeue(&mut self, key: Key) {
        let is_past = |file: &Tailed| {
            (file.elder_of.as_ref()).is_some_and(|(_, byte)| file.place.mark.offset > *byte)
        };
        if self.all.get(&key).is_some_and(is_past) {
            self.release_juniors(key);
        }
        self.enqueue(key);
    }

    pub fn release_juniors(&mut self, key: Key) {
        if let Some((name, _)) = self.all.get_mut(&key).and_then(|file| file.elder_of.take())
            && let Some(elders) = self.elders.get_mut(&name)
        {
            elders.retain(|elder| *elder != key);
            if elders.is_empty() {
                self.elders.remove(&name);
            }
        }
    }

    /// Queues the file after `wait`. `is_owed` says that it has an event to send then.
    pub fn revisit(&mut self, key: Key, wait: Duration, is_owed: bool) {
        self.set_timer(key, Some((is_owed, Instant::now() + wait)));
    }

    pub fn set_timer(&mut self, key: Key, timer: Option<Timer>) {
        if let Some(file) = self.all.get_mut(&key) {
            if let Some((is_owed, time)) = std::mem::replace(&mut file.timer, timer) {
                self.timers[usize::from(is_owed)].remove(&(time, key));
            }
            if let Some((is_owed, time)) = timer {
                self.timers[usize::from(is_owed)].insert((time, key));
            }
        }
    }

    /// Queues the files whose time has come.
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
