//! Choosing each event's file, and deciding when a file is full. It does no I/O.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::{Chunk, Records, Routes, WriteBatch};
use super::format::{Format, Layout};
use super::shared::Shared;
use super::{Roll, cursor};
use crate::channel::{Events, Result};
use crate::codec::escapes::Expander;
use crate::deliver::dead_letters;
use crate::deliver::dead_letters::DeadLetter;
use crate::disk::AlignedBuffer;
use crate::event::{EventRef, Headers};

/// How many buffers are kept for later steps.
const SPARE_BUFFERS: usize = 4;
/// A write this large shows a sink at disk speed. Many sinks in one agent make smaller ones.
const BULK_BYTES: usize = 768 << 10;

/// Makes a bucket's name from an expanded path, or says why no file can be there.
pub(crate) type CheckPath = Arc<dyn Fn(&[u8]) -> std::result::Result<String, String> + Send + Sync>;

/// Sorts events into buckets.
#[derive(Clone)]
pub(crate) struct Partitioner {
    pub expander: Expander,
    pub check_path: CheckPath,
    /// Whether any header but the time is in the path.
    pub uses_headers: bool,
}

/// The file that a bucket is filling.
struct Bucket {
    key: Arc<[u8]>,
    name: Arc<str>,
    /// The file's id.
    file: u64,
    layout: Arc<Layout>,
    opened: Instant,
    last_event: Instant,
    /// Higher for a bucket that was used later.
    last_use: u64,
    events: u64,
    body_bytes: u64,
    /// What earlier steps wrote. Only for a plain or a sink's only file is that exact.
    offset: u64,
    /// Those of the present step.
    records: Records,
}

impl Bucket {
    fn take_chunk(&mut self, ends_file: bool) -> Chunk {
        let chunk = Chunk {
            file: self.file,
            bucket: Arc::clone(&self.name),
            layout: Arc::clone(&self.layout),
            offset: self.offset,
            has_header: self.events == self.records.count as u64,
            records: std::mem::take(&mut self.records),
            ends_file,
            claimed_bytes: 0,
            file_len: 0,
            refusal: None,
        };
        self.offset += chunk.records.buffer.len() as u64;
        chunk
    }

    fn deadline(&self, roll: &Roll) -> Option<Instant> {
        let by_age = roll.interval.and_then(|it| self.opened.checked_add(it));
        let by_rest = roll.idle.and_then(|it| self.last_event.checked_add(it));
        by_age.into_iter().chain(by_rest).min()
    }
}

pub(crate) struct Buckets {
    shared: Arc<Shared>,
    roll: Roll,
    format: Format,
    partitioner: Option<Partitioner>,
    open: Vec<Bucket>,
    indexes: HashMap<Arc<[u8]>, usize>,
    /// The index of the last event's bucket.
    current: Option<usize>,
    uses: u64,
    /// When the events at hand were taken.
    now: (Instant, i64),
    /// The present step's chunks that end their files.
    rolled: Vec<Chunk>,
    dead_letters: Vec<DeadLetter>,
    routes: Vec<Routes>,
    /// The present step takes no more events.
    pub is_full: bool,
    spares: Vec<AlignedBuffer>,
}

impl Buckets {
    pub fn new(shared: &Arc<Shared>) -> Self {
        let mut roll = shared.setup.roll;
        roll.file_bytes = roll.file_bytes.min(shared.setup.store.max_file_bytes());
        Self {
            shared: Arc::clone(shared),
            roll,
            format: shared.setup.format.clone(),
            partitioner: shared.setup.partitioner.clone(),
            open: Vec::new(),
            indexes: HashMap::new(),
            current: None,
            uses: 0,
            now: (Instant::now(), 0),
            rolled: Vec::new(),
            dead_letters: Vec::new(),
            routes: Vec::new(),
            is_full: false,
            spares: Vec::new(),
        }
    }

    /// Adds events until the step is full, and says how many.
    ///
    /// With `room_for_more`, the step also ends with a file that filled, if another like it cannot
    /// be expected to fill from so many events.
    pub fn add(&mut self, events: &Events, room_for_more: Option<u64>) -> Result<usize> {
        self.now = (Instant::now(), jiff::Timestamp::now().as_millisecond());
        self.current = None;
        if self.shared.setup.paths_have_headers() {
            (self.routes).push((events.clone(), Vec::with_capacity(events.len())));
        }
        for (index, event) in events.iter().enumerate() {
            match self.add_one(event) {
                Ok(None) => return Ok(index),
                Ok(Some(at)) if index == 0 && self.add_rest(at, events) => break,
                Ok(Some(at)) => {
                    self.note_route(NonZeroU64::new(self.open[at].file));
                    let (bucket, roll) = (&self.open[at], &self.roll);
                    if bucket.events >= roll.events || bucket.body_bytes >= roll.body_bytes {
                        let needed = index as u64 + 1 + bucket.events;
                        self.is_full |= room_for_more.is_some_and(|room| room < needed);
                        self.roll(at);
                        if self.is_full {
                            return Ok(index + 1);
                        }
                    }
                }
                Err(reason) => {
                    let limit = dead_letters::limit(&self.shared.context.dead_letters)?;
                    if self.dead_letters.len() >= limit {
                        self.is_full = true;
                        return Ok(index);
                    }
                    self.dead_letters.push(DeadLetter::new(event, reason));
                    self.note_route(None);
                }
            }
        }
        Ok(events.len())
    }

    #[inline(always)]
    fn note_route(&mut self, file: Option<NonZeroU64>) {
        if let Some((_, files)) = self.routes.last_mut() {
            files.push(file);
        }
    }

    /// Adds all the events after the first to its bucket, if none could go elsewhere, be refused or
    /// fill the file. That is several times as fast. Says whether it did.
    fn add_rest(&mut self, at: usize, events: &Events) -> bool {
        let (bucket, roll) = (&mut self.open[at], &self.roll);
        let is_added = self.partitioner.is_none()
            && self.format.wrapping.is_none()
            && [roll.file_bytes, roll.body_bytes, roll.events] == [u64::MAX; 3]
            && (self.format.serializer)
                .write_plain(events.iter().skip(1), bucket.records.buffer.tail());
        if is_added {
            bucket.records.count += events.len() - 1;
            bucket.events += events.len() as u64 - 1;
        }
        is_added
    }

    /// The index of the bucket that the event went to, unless it must wait for the next step.
    #[inline(always)]
    fn add_one(&mut self, event: EventRef<'_>) -> std::result::Result<Option<usize>, String> {
        loop {
            let at = match self.current {
                Some(at) if self.partitioner.is_none() => at,
                _ => self.find(event.headers)?,
            };
            if self.is_full {
                return Ok(None);
            }
            let (bucket, wrapping) = (&mut self.open[at], self.format.wrapping);
            let (previous, out) = (bucket.records.position(), bucket.records.buffer.tail());
            let container = self.format.write(event, self.now.1, out)?;
            if bucket.events == 0 {
                let layout = Layout::new(container.cloned(), wrapping, &*self.shared.context.disk);
                (bucket.layout, bucket.opened) = (Arc::new(layout), self.now.0);
            }
            let before = match &bucket.layout.container {
                Some(container) if bucket.offset == 0 => container.header_bytes() as u64,
                _ => bucket.offset,
            };
            let len = before + bucket.records.place_after(previous, &bucket.layout) as u64;
            let is_alike = container == bucket.layout.container.as_ref();
            if bucket.events == 0 || is_alike && len <= self.roll.file_bytes {
                bucket.events += 1;
                bucket.body_bytes += event.body.len() as u64;
                return Ok(Some(at));
            }
            bucket.records.undo(previous);
            self.roll(at);
        }
    }

    fn find(&mut self, headers: Headers<'_>) -> std::result::Result<usize, String> {
        let (key, check_path) = match &mut self.partitioner {
            Some(partitioner) => (
                partitioner.expander.expand(headers)?,
                Some(&partitioner.check_path),
            ),
            None => (&[][..], None),
        };
        if let Some(at) = self.current.filter(|&at| *self.open[at].key == *key) {
            return Ok(at);
        }
        self.uses += 1;
        let at = match self.indexes.get(key) {
            Some(&at) => at,
            None => {
                let name = check_path.map_or(Ok(String::new()), |check_path| check_path(key))?;
                let key = key.into();
                self.open_bucket(key, name.into())
            }
        };
        let bucket = &mut self.open[at];
        (bucket.last_use, bucket.last_event) = (self.uses, self.now.0);
        if bucket.records.count == 0
            && let Some(spare) = self.spares.pop()
        {
            bucket.records.buffer = spare;
            bucket.records.buffer.reset(bucket.offset);
        }
        self.current = Some(at);
        Ok(at)
    }

    fn open_bucket(&mut self, key: Arc<[u8]>, name: Arc<str>) -> usize {
        if self.open.len() >= self.roll.open_files {
            let oldest = (0..self.open.len()).min_by_key(|&at| self.open[at].last_use);
            oldest.into_iter().for_each(|at| self.roll(at));
        }
        self.indexes.insert(Arc::clone(&key), self.open.len());
        self.open.push(Bucket {
            key,
            name,
            file: match self.shared.is_serial() {
                true => 0,
                false => cursor::new_id(&*self.shared.context.disk),
            },
            layout: Arc::default(),
            opened: self.now.0,
            last_event: self.now.0,
            last_use: self.uses,
            events: 0,
            body_bytes: 0,
            offset: 0,
            records: Records::default(),
        });
        self.open.len() - 1
    }

    /// Ends a bucket's file. The last bucket takes its place.
    fn roll(&mut self, at: usize) {
        let mut bucket = self.open.swap_remove(at);
        self.indexes.remove(&bucket.key);
        if let Some(moved) = self.open.get(at) {
            self.indexes.insert(Arc::clone(&moved.key), at);
        }
        self.current = None;
        if bucket.events > 0 {
            self.rolled.push(bucket.take_chunk(true));
            self.is_full |= self.rolled.len() >= self.shared.files_per_step();
        }
    }

    fn roll_where(&mut self, is_due: impl Fn(&Bucket) -> bool) {
        for at in (0..self.open.len()).rev() {
            if is_due(&self.open[at]) {
                self.roll(at);
            }
        }
    }

    /// Ends the files whose time has come, or that the last write filled.
    pub fn roll_due(&mut self) {
        let (roll, now) = (self.roll, Instant::now());
        self.roll_where(|bucket| {
            bucket.offset >= roll.file_bytes || bucket.deadline(&roll).is_some_and(|at| at <= now)
        });
    }

    pub fn roll_all(&mut self) {
        self.roll_where(|_| true);
    }

    /// Whether the present step ends a file.
    pub fn has_rolled(&self) -> bool {
        !self.rolled.is_empty()
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    /// Whether no open file has an event.
    pub fn are_empty(&self) -> bool {
        self.open.iter().all(|bucket| bucket.events == 0)
    }

    pub fn time_to_roll(&self) -> Option<Duration> {
        let deadlines = self.open.iter().filter_map(|it| it.deadline(&self.roll));
        Some(deadlines.min()?.saturating_duration_since(Instant::now()))
    }

    /// Ends the present step.
    pub fn seal(&mut self) -> WriteBatch {
        self.roll_where(|bucket| bucket.events == 0);
        let mut chunks = std::mem::take(&mut self.rolled);
        let used = self.open.iter_mut().filter(|it| it.records.count > 0);
        chunks.extend(used.map(|bucket| bucket.take_chunk(false)));
        (self.is_full, self.current) = (false, None);
        let mut batch = WriteBatch {
            chunks,
            dead_letters: std::mem::take(&mut self.dead_letters),
            routes: std::mem::take(&mut self.routes),
            spare: None,
        };
        if !batch.is_plain() {
            batch.spare = self.spares.pop();
        }
        batch
    }

    /// Learns how long a sink's only file is after all the steps before the present one.
    pub fn correct_offset(&mut self, len: u64) {
        self.open.iter_mut().for_each(|bucket| bucket.offset = len);
    }

    /// Keeps some buffers of a step that was written.
    pub fn recycle(&mut self, batch: WriteBatch) {
        let buffers = batch.chunks.into_iter().map(|chunk| chunk.records.buffer);
        let buffers = buffers.filter(|it| !it.is_empty());
        let room = SPARE_BUFFERS - self.spares.len();
        self.spares
            .extend(batch.spare.into_iter().chain(buffers).take(room));
        for spare in self.spares.iter_mut().filter(|it| it.len() >= BULK_BYTES) {
            spare.use_huge_pages(spare.len());
        }
    }

    /// Gives back the buffers' memory.
    pub fn release(&mut self) {
        self.spares.clear();
    }
}
