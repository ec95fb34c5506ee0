//! Reading a channel without its lock, and without changing it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

pub use super::encoding::FrameEncoding;
pub use super::follow::Follower;
use super::layout::Layout;
pub use super::layout::{STAMP_FILE, Segment};
pub use super::ledger::{Ledger, Payload, StateChange};
use super::open::absolute_and_distinct;
use super::recovery::{self, Recovered};
pub use super::repair::Repair;
pub use super::retention::Retention;
use super::search::Filter;
pub use super::search::{Query, Searched};
use super::time_seek::Log;
use super::{Damage, encoding, replay_segment};
pub use crate::channel::progress::Progress;
use crate::channel::{Error, Events, Result, SeqSet};
use crate::disk::{Context, Disk, if_present};
pub use crate::wal::{Frame, FrameKind, LogId, Offset, SegmentId, SegmentNumber, Timestamp};
use crate::wal::{Gap, HeaderRead, Item, Key, ReadMode, Scanner, Seq, Unpacker};

/// How often to look again when a running writer changes the directories mid-look.
const OPEN_ATTEMPTS: usize = 20;

/// A read-only view of a file channel as it was when the view was opened. It is safe to use while
/// the channel is open elsewhere; events that are delivered meanwhile may be left out.
///
/// ```
/// use penstock::channel::inspect::{Found, Inspector};
///
/// # let dir = tempfile::tempdir()?;
/// let channel = penstock::FileChannel::open(dir.path())?;
/// let mut put = channel.put()?;
/// put.put("hello")?;
/// put.commit()?;
///
/// let inspector = Inspector::open(penstock::disk::os(), &[dir.path().into()])?;
/// for found in inspector.events(inspector.ledger().queued()) {
///     let Found::Events(events) = found? else { panic!("damage") };
///     assert!(events.iter().map(|event| event.body).eq([b"hello"]));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Inspector {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) dirs: Vec<PathBuf>,
    pub(super) layout: Layout,
    pub(super) recovered: Recovered,
    pub(super) keys: Vec<Key>,
}

/// What lies at some sequence numbers.
#[derive(Clone, Debug)]
pub enum Found {
    /// Events.
    Events(Events),
    /// Damage in place of them.
    Damage(Damage),
}

/// One item of a segment.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are frames")]
pub enum Record {
    /// A frame, with `None` for a payload that is damaged.
    Frame(Frame, Option<Payload>),
    /// Bytes that are no frame.
    Unreadable(Range<Offset>),
}

impl Inspector {
    /// Finds the channel in its data directories, all of which must be named.
    pub fn open(disk: Arc<dyn Disk>, dirs: &[PathBuf]) -> Result<Self> {
        let dirs = absolute_and_distinct(&*disk, dirs)?;
        let mut attempts = 1..OPEN_ATTEMPTS;
        loop {
            let layout = Layout::discover(&*disk, &dirs)?;
            if !layout.exists() {
                return Err(Error::NotFound(dirs[0].clone()));
            }
            let recovered = recovery::recover(&*disk, &dirs, &layout, None);
            // A listing that races with a new segment can miss it, and so miss the takes in it.
            let is_steady = Layout::discover(&*disk, &dirs)?.segments == layout.segments;
            let hides_no_event = recovered.as_ref().is_ok_and(|recovered| {
                layout.is_unbroken_from(recovered.ledger.acknowledged.first_missing())
            });
            if is_steady || hides_no_event || attempts.next().is_none() {
                return Ok(Self {
                    recovered: recovered?,
                    disk,
                    dirs,
                    layout,
                    keys: Vec::new(),
                });
            }
        }
    }

    /// Gives it the keys to read encrypted events with. All else can be seen without them.
    #[must_use]
    pub fn with_keys(self, keys: Vec<Key>) -> Self {
        Self { keys, ..self }
    }

    /// Fails unless it has every key that the undelivered events need.
    pub fn check_keys(&self) -> Result<()> {
        self.ledger().check_readable(&self.keys, &self.dirs[0])
    }

    /// Whether any of the directories holds part of a channel. Unlike opening, it replays nothing.
    pub fn finds_channel(disk: &dyn Disk, dirs: &[PathBuf]) -> Result<bool> {
        Ok(Layout::discover(disk, &absolute_and_distinct(disk, dirs)?)?.exists())
    }

    /// Like [`Inspector::finds_channel`], with the channel's id unless damage has erased that.
    #[cfg(feature = "agent")]
    pub(crate) fn find_id(disk: &dyn Disk, dirs: &[PathBuf]) -> Result<Option<Option<LogId>>> {
        let layout = Layout::discover(disk, &absolute_and_distinct(disk, dirs)?)?;
        Ok(layout.exists().then_some(layout.channel))
    }

    /// The channel's id, unless every file that names it is damaged.
    pub fn channel_id(&self) -> Option<LogId> {
        self.layout.channel
    }

    /// What it holds and has delivered, and its cursors.
    pub fn ledger(&self) -> &Ledger {
        &self.recovered.ledger
    }

    /// Its segments, oldest first, from the one with the oldest undelivered event.
    pub fn segments(&self) -> &[Segment] {
        let (segments, oldest) = (
            &self.layout.segments,
            self.ledger().acknowledged.first_missing(),
        );
        let later = segments.iter().skip(1);
        &segments[later.take_while(|next| next.id.first_seq <= oldest).count()..]
    }

    /// When the event `seq`, or else the next that it has, was put, to the second.
    pub fn put_at(&self, seq: Seq) -> Result<Option<SystemTime>> {
        self.log().first_put_at(seq..self.ledger().next_seq)
    }

    /// Where the log ends in the last segment, unless a later one has gone.
    pub(super) fn end(&self) -> Option<Offset> {
        let last = self.layout.segments.last()?;
        (last.id == self.recovered.last).then_some(self.recovered.end)
    }

    pub(super) fn log(&self) -> Log<'_> {
        Log {
            disk: &*self.disk,
            segments: &self.layout.segments,
            end: self.end(),
        }
    }

    /// All its segments, with those of its history.
    pub fn all_segments(&self) -> &[Segment] {
        &self.layout.segments
    }

    /// When its oldest readable event was put, to the second.
    pub fn oldest_put_at(&self) -> Result<Option<SystemTime>> {
        let queued = self.ledger().queued();
        for segment in self.segments().iter().filter(|_| !queued.is_empty()) {
            let Some(mut scanner) = self.scan(segment)? else {
                continue;
            };
            loop {
                match scanner.next()? {
                    Item::Frame(frame)
                        if frame.events > 0
                            && queued.within(frame.seqs()).next().is_some()
                            && scanner.payload(&frame)?.is_some() =>
                    {
                        return Ok(Some(frame.time.into()));
                    }
                    Item::Frame(_) | Item::Bad(_) => {}
                    Item::End => break,
                }
            }
        }
        Ok(None)
    }

    /// The undelivered events among `wanted`, in order.
    pub fn events(&self, wanted: SeqSet) -> impl Iterator<Item = Result<Found>> {
        let queued = self.ledger().queued();
        let wanted = wanted.iter().flat_map(|seqs| queued.within(seqs)).collect();
        let loads = self.scan_part(wanted, Filter::default());
        let items = loads.flat_map(|load| match load {
            Ok(items) => items.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        items.filter_map(|item| match item {
            Ok(Searched::Events(events)) => Some(Ok(Found::Events(events))),
            Ok(Searched::Damage(damage)) => Some(Ok(Found::Damage(damage))),
            Ok(Searched::Gone(_)) => None,
            Err(error) => Some(Err(error)),
        })
    }

    /// Whether a running writer has deleted or reused the segment, having delivered its events.
    pub(super) fn is_retired(&self, segment: &Segment) -> bool {
        let header = segment
            .scan(&*self.disk, ReadMode::Copied)
            .and_then(|mut file| file.header());
        header.map_or_else(
            |error| error.is_not_found(),
            |header| matches!(header, HeaderRead::Foreign(id) if id.number > self.recovered.last.number),
        )
    }

    /// `None` if the segment has gone.
    pub(super) fn scan(&self, segment: &Segment) -> Result<Option<Scanner>> {
        match segment.scan(&*self.disk, ReadMode::Copied) {
            Err(error) if error.is_not_found() => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    /// Unlike recovery, this also decodes the events that it has the key for.
    fn full_parser(
        &self,
        segment: &Segment,
    ) -> impl FnMut(&Frame, &[u8]) -> Option<Payload> + use<> {
        let (keys, salt, mut unpacker) = (self.keys.clone(), segment.id.salt, Unpacker::default());
        move |frame, bytes| {
            if frame.kind == FrameKind::Events
                && let Ok(events) = encoding::decode(&mut unpacker, &keys, (frame, salt), bytes)
            {
                events?;
            }
            Payload::parse(frame, bytes)
        }
    }

    /// The frames of one of [`Inspector::segments`], committed or not. One that has been retired
    /// meanwhile has none.
    pub fn records(
        &self,
        segment: &Segment,
    ) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
        let (mut scanner, mut parse_fully) = (self.scan(segment)?, self.full_parser(segment));
        let mut next = move || {
            let Some(scanner) = &mut scanner else {
                return Ok(None);
            };
            Ok(match scanner.next()? {
                Item::Frame(frame) => {
                    let payload = scanner.payload(&frame)?;
                    Some(Record::Frame(
                        frame,
                        payload.and_then(|bytes| parse_fully(&frame, bytes)),
                    ))
                }
                Item::Bad(bytes) => Some(Record::Unreadable(bytes)),
                Item::End => None,
            })
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }

    /// Checks every byte of [`Inspector::segments`] and returns the damage, with a torn tail if
    /// there is one. `progress` is called with each segment once it is checked.
    pub fn verify(&self, mut progress: impl FnMut(&Segment)) -> Result<Vec<Damage>> {
        self.check_keys()?;
        let (segments, ledger) = (self.segments(), self.ledger());
        let mut found = self.layout.damaged_stamps();
        let first_seq = segments
            .first()
            .map_or(ledger.next_seq, |first| first.id.first_seq);
        let missing = Gap {
            bytes: Offset(0)..Offset(0),
            seqs: ledger.acknowledged.first_missing().min(first_seq)..first_seq,
        };
        found.push(Damage::new(&self.dirs[0], missing, 0));
        for (index, segment) in segments.iter().enumerate() {
            match self.verify_segment(segment, segments.get(index + 1)) {
                Ok(damage) if damage.is_empty() => {}
                _ if self.is_retired(segment) => {}
                damage => found.extend(damage?),
            }
            progress(segment);
        }
        for damage in found.iter_mut().filter(|damage| !damage.is_torn_tail) {
            damage.lost_events = ledger.acknowledged.missing_from(damage.seqs.clone()).len();
        }
        found.retain(|damage| !damage.bytes.is_empty() || damage.lost_events > 0);
        Ok(found)
    }

    fn verify_segment(&self, segment: &Segment, next: Option<&Segment>) -> Result<Vec<Damage>> {
        let mut plan = replay_segment::Plan::new(&*self.disk, segment, next)?;
        if segment.id == self.recovered.last && !plan.is_compacted {
            plan.proven = self.recovered.end;
        }
        if next.is_none() {
            // The state file may know of events whose segment has gone.
            plan.least_end_seq = self.ledger().next_seq;
        }
        Ok(plan
            .run(Seq(0), self.full_parser(segment), |_, _| {})?
            .damage)
    }
}

/// The size of a channel's own files in `dirs`, where Flume's may lie too.
pub(crate) fn disk_bytes(disk: &dyn Disk, dirs: &[PathBuf]) -> Result<u64> {
    let mut bytes = 0;
    for dir in dirs {
        let names = disk.list(dir).doing("list", dir)?;
        for name in (names.iter()).filter(|name| name.as_encoded_bytes().starts_with(b"penstock")) {
            let path = dir.join(name);
            let found = if_present(disk.metadata(&path)).doing("examine", &path)?;
            bytes += found.map_or(0, |file| file.len);
        }
    }
    Ok(bytes)
}
