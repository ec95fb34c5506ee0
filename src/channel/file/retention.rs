//! Deciding when a segment goes: once every reader is past it, and retention has let it go.
//!
//! That takes two steps. *Releasing* a segment raises the start of history past it, so that no
//! reader can seek there. It is *retired* only once that is durable, since after a crash a seek
//! would otherwise find a hole and take it for damage.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::FileChannelConfig;
use super::engine::{Engine, Guard};
use super::layout::Segment;
use super::ledger::{Ledger, Payload};
use super::reader::Reader;
use super::session::{OpenSegment, Session};
use super::writer::Writer;
use crate::channel::SeqSet;
use crate::channel::progress::{Positions, share};
use crate::channel::sync::MutexGuard;
use crate::disk::{self, Disk};
use crate::wal::{Item, ReadMode, SegmentNumber, Seq, Timestamp};

/// How often a channel with history looks whether some of it must go.
pub(super) const EXPIRE_INTERVAL: Duration = Duration::from_secs(1);
/// History leaves room for this many segments above the minimum required space, so that it does not
/// get in the way of other channels on the same disk.
const HEADROOM_SEGMENTS: u64 = 4;
/// A segment expires whole, so it takes puts for no more than this part of the retention.
const SEGMENTS_PER_RETENTION: u32 = 4;

/// How much history is kept. A limit of zero is off, and with both off there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retention {
    /// For how long after an event was put.
    pub seconds: u64,
    /// The most that its segments may take.
    pub bytes: u64,
}

impl Retention {
    pub(super) fn changed_by(self, config: &FileChannelConfig) -> Self {
        let rounded_up =
            |time: Duration| (time.as_secs()).saturating_add(u64::from(time.subsec_nanos() > 0));
        Self {
            seconds: config.retention.map_or(self.seconds, rounded_up),
            bytes: config.retention_bytes.unwrap_or(self.bytes),
        }
    }

    /// Whether any history is kept.
    pub fn is_on(self) -> bool {
        self != Self::default()
    }
}

/// What a session has learnt of its history. None of it is read when the channel opens.
pub(super) struct History {
    sizes: BTreeMap<SegmentNumber, u64>,
    /// The segments that are compressed, or cannot be.
    pub compacted: BTreeSet<SegmentNumber>,
    /// When the last event of one segment was put.
    last_put: Option<(SegmentNumber, Timestamp)>,
    /// When the first event of the open segment was.
    pub open_since: Option<Instant>,
    pub checked_at: Instant,
    /// Its size at that time.
    pub bytes: u64,
    has_warned: bool,
    /// The segments that are being read, which a reader that seeks meanwhile no longer pins.
    pub loading: Vec<SegmentNumber>,
}

impl History {
    pub fn new() -> Self {
        Self {
            sizes: BTreeMap::new(),
            compacted: BTreeSet::new(),
            last_put: None,
            open_since: None,
            checked_at: Instant::now(),
            bytes: 0,
            has_warned: false,
            loading: Vec::new(),
        }
    }

    /// Call it when a segment's file has changed.
    pub fn forget_size(&mut self, number: SegmentNumber) {
        self.sizes.remove(&number);
    }
}

/// The events of `segments[index]`, and of any that were deleted after it. Those of the last are
/// known only if it has ended, at `last_end`.
fn span(segments: &[Segment], index: usize, last_end: Option<Seq>) -> Option<Range<Seq>> {
    let next = segments.get(index + 1).map(|next| next.id.first_seq);
    Some(segments.get(index)?.id.first_seq..next.or(last_end)?)
}

/// The segments of history that no reader needs, oldest first, each with the end of its events.
fn unneeded<'a>(
    segments: &'a [Segment],
    positions: &'a Positions,
    last_end: Option<Seq>,
) -> impl Iterator<Item = (&'a Segment, Seq)> {
    // This runs for every commit, and a long backlog has many segments.
    let ends = positions.readers.values().map(|it| it.passed.end());
    let (start, passed_end) = (positions.history_start, ends.min().unwrap_or_default());
    let first = segments.partition_point(|segment| segment.id.first_seq <= start);
    (first.saturating_sub(1)..)
        .map_while(move |index| Some((segments.get(index)?, span(segments, index, last_end)?)))
        .take_while(move |(_, seqs)| seqs.end <= passed_end)
        .filter(move |(_, seqs)| seqs.end > start.max(seqs.start))
        .filter(|(_, seqs)| !positions.needs_any(seqs.clone()))
        .map(|(segment, seqs)| (segment, seqs.end))
}

/// Releases every segment that no reader needs.
pub(super) fn release_all(segments: &[Segment], positions: &mut Positions, last_end: Option<Seq>) {
    if let Some((_, end)) = unneeded(segments, positions, last_end).last() {
        positions.raise_history_start(end);
    }
}

/// When the last event before `segment` was put, or else a later time.
fn last_put_before(disk: &dyn Disk, segment: &Segment) -> Result<Option<Timestamp>, disk::Error> {
    let mut scanner = segment.scan(disk, ReadMode::Copied)?;
    loop {
        match scanner.next()? {
            Item::Frame(frame) => {
                let payload = scanner.payload(&frame)?;
                let stored = match payload.and_then(|bytes| Payload::parse(&frame, bytes)) {
                    Some(Payload::Checkpoint(ledger)) => ledger.last_put_at,
                    _ => None,
                };
                return Ok(Some(stored.unwrap_or(frame.time)));
            }
            Item::Bad(_) => {}
            Item::End => return Ok(None),
        }
    }
}

impl Session {
    /// Where the last segment's events end, if it takes no more.
    fn last_end(&self) -> Option<Seq> {
        self.open.is_none().then_some(self.ledger.next_seq)
    }

    pub fn unneeded(&self) -> impl Iterator<Item = (&Segment, Seq)> {
        unneeded(&self.segments, &self.takers.positions, self.last_end())
    }

    /// Without retention, releases what no reader needs. Returns the start of history.
    pub fn release_unretained(&mut self, ends_last_segment: bool) -> Seq {
        if !self.ledger.retention.is_on() || fail_point!("engine/retention-keeps-history") {
            let last_end = (self.last_end()).or(ends_last_segment.then_some(self.ledger.next_seq));
            release_all(&self.segments, &mut self.takers.positions, last_end);
        }
        self.takers.positions.history_start
    }

    /// The ledger for a checkpoint that ends the last segment. Once that is durable, its start of
    /// history must be given to the session's.
    pub fn closing_ledger(&mut self, mut ledger: Ledger) -> Ledger {
        (ledger.positions).raise_history_start(self.release_unretained(true));
        ledger
    }

    pub fn has_history_to_watch(&self) -> bool {
        self.ledger.retention.is_on() && self.ledger.history_start() < self.ledger.next_seq
    }

    /// Removes from the list the segments that nothing needs any more.
    pub fn take_retired(&mut self) -> Vec<Segment> {
        let (durable, latest) = (&self.ledger.positions, &self.takers.positions);
        let released = fail_point!(
            "engine/retire-only-what-is-released",
            durable.history_start,
            Seq(u64::MAX)
        );
        let segments = &self.segments[..];
        let last_end = fail_point!(
            "engine/retire-after-checkpoint",
            self.last_end(),
            Some(self.ledger.next_seq)
        );
        let is_spent = |index: usize| {
            let is_released = |seqs: Range<Seq>| {
                let is_needed = fail_point!(
                    "engine/retire-after-durable-takes",
                    durable.needs_any(seqs.clone()),
                    false
                );
                seqs.is_empty() || (seqs.end <= released && !is_needed && !latest.needs_any(seqs))
            };
            span(segments, index, last_end).is_some_and(is_released)
                && !self.history.loading.contains(&segments[index].id.number)
        };
        // This runs after every commit. Only the last but one can have closed empty since then.
        let old = segments.partition_point(|segment| segment.id.first_seq < released);
        let mut candidates = (0..=old).chain(segments.len().checked_sub(2));
        if last_end.is_none() && !candidates.any(is_spent) {
            return Vec::new();
        }
        let mut spent: Vec<_> = (0..segments.len()).map(is_spent).collect();
        // What is known of the log's end is known of the last segment, so that goes last.
        let goes_whole = !spent.contains(&false);
        if let Some(last) = spent.last_mut() {
            *last = goes_whole;
        }
        let mut spent = spent.into_iter();
        let is_next_spent = |_: &mut Segment| spent.next() == Some(true);
        let retired: Vec<_> = self.segments.extract_if(.., is_next_spent).collect();
        for segment in &retired {
            self.history.forget_size(segment.id.number);
            self.history.compacted.remove(&segment.id.number);
            let backlogs = self.takers.backlogs.values_mut();
            for reader in backlogs.filter_map(|backlog| backlog.extra.reader.as_mut()) {
                if reader.segment() == Some(segment.id) {
                    *reader = Reader::default();
                }
            }
        }
        retired
    }

    /// How much of the open segment no reader needs, in proportion to its events.
    fn open_history_bytes(&self) -> u64 {
        let Some(last) = self.segments.last().filter(|_| self.open.is_some()) else {
            return 0;
        };
        let seqs = last.id.first_seq..self.ledger.next_seq;
        let passed: SeqSet = self.ledger.acknowledged.within(seqs.clone()).collect();
        share(self.synced.0, passed.len(), seqs.end - seqs.start)
    }

    /// Whether the open segment takes much space, and holds nothing that a reader needs.
    pub fn is_open_segment_wasteful(&self, config: &FileChannelConfig) -> bool {
        let is_large = |open: &OpenSegment| open.allocated.0 > 4 * config.first_segment_bytes();
        let first = self.segments.last().map(|last| last.id.first_seq);
        let seqs = first.unwrap_or_default()..self.ledger.next_seq;
        self.open.as_ref().is_some_and(is_large)
            && self.pending.outcome.is_none()
            && !self.takers.positions.needs_any(seqs)
    }
}

impl Engine {
    /// The chore that lets history expire, also while nothing is committed.
    pub(super) fn expire(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
    ) -> Result<(), disk::Error> {
        state.session.history.checked_at = Instant::now();
        if !state.session.has_history_to_watch() || !self.is_present(state)? {
            return Ok(());
        }
        let session = &state.session;
        let retention = Duration::from_secs(session.ledger.retention.seconds);
        let is_old = |since: Instant| since.elapsed() >= retention / SEGMENTS_PER_RETENTION;
        let is_overdue = !retention.is_zero()
            && session.history.open_since.is_some_and(is_old)
            && session.open_history_bytes() > 0;
        let is_short_of_space = self.release_expired(state);
        if is_overdue || (is_short_of_space && state.session.is_open_segment_wasteful(&self.config))
        {
            self.write_frames_and_hold_puts(state, writer)?;
            self.leave_segment(state, writer)?;
        }
        self.record_release(state, writer)?;
        self.start_compacting(state);
        Ok(())
    }

    /// The free space below which history gives way.
    pub(super) fn wanted_free_bytes(&self) -> u64 {
        let headroom = HEADROOM_SEGMENTS * self.config.max_segment_bytes();
        self.config.minimum_required_space.saturating_add(headroom)
    }

    /// Releases the history that is too old or too much, or leaves the disk too little room, and
    /// says whether it does that last. Call it with the writer.
    pub(super) fn release_expired(&self, state: &mut Guard<'_>) -> bool {
        let (session, disk) = (&state.session, &*self.config.disk);
        let retention = session.ledger.retention;
        if !retention.is_on() {
            return false;
        }
        let unmeasured = session.unneeded().map(|(segment, _)| segment);
        let unmeasured = unmeasured.filter(|it| !session.history.sizes.contains_key(&it.id.number));
        let unmeasured: Vec<_> = unmeasured.cloned().collect();
        let (sizes, free_bytes) = MutexGuard::unlocked(state, || {
            let measure = |it: &Segment| Some((it.id.number, disk.metadata(&it.path).ok()?.len));
            let dirs = (self.config.data_dirs.iter()).filter(|_| self.config.history_gives_way);
            let free_bytes = dirs.filter_map(|dir| disk.free_bytes(dir).ok()).max();
            (
                Vec::from_iter(unmeasured.iter().filter_map(measure)),
                free_bytes,
            )
        });
        let session = &mut state.session;
        session.history.sizes.extend(sizes);
        let size_of = |segment: &Segment| session.history.sizes.get(&segment.id.number).copied();
        let history: Vec<_> = (session.unneeded())
            .map(|(segment, end)| (segment.id.number, size_of(segment).unwrap_or(0), end))
            .collect();
        let closed_bytes: u64 = history.iter().map(|(_, bytes, _)| bytes).sum();
        let mut kept_bytes = closed_bytes + session.open_history_bytes();
        let mut lacking_bytes = self
            .wanted_free_bytes()
            .saturating_sub(free_bytes.unwrap_or(u64::MAX));
        for (number, bytes, end) in history {
            let is_too_much = retention.bytes > 0 && kept_bytes > retention.bytes;
            if !is_too_much && !self.has_expired(state, number) {
                if lacking_bytes == 0 {
                    break;
                }
                self.warn_of_lost_history(state);
            }
            state.session.takers.positions.raise_history_start(end);
            kept_bytes -= bytes;
            lacking_bytes = lacking_bytes.saturating_sub(bytes);
        }
        state.session.history.bytes = kept_bytes;
        lacking_bytes > 0
    }

    /// Whether all of a segment's events were put longer ago than the retention.
    fn has_expired(&self, state: &mut Guard<'_>, number: SegmentNumber) -> bool {
        let session = &state.session;
        let seconds = session.ledger.retention.seconds;
        if seconds == 0 {
            return false;
        }
        let after = (session.segments).partition_point(|segment| segment.id.number <= number);
        let last_put = match session.history.last_put {
            Some((known, time)) if known == number => time,
            _ => {
                let latest = session.ledger.last_put_at;
                let next = session.segments.get(after).cloned();
                let read = |next| last_put_before(&*self.config.disk, &next);
                match MutexGuard::unlocked(state, || next.map(read).transpose()) {
                    Ok(time) => time.flatten().or(latest).unwrap_or_else(Timestamp::now),
                    Err(error) if error.is_not_found() => latest.unwrap_or_else(Timestamp::now),
                    // The next check tries again.
                    Err(_) => return false,
                }
            }
        };
        // A clock that has since gone back must not keep it for ever.
        let (now, history) = (Timestamp::now(), &mut state.session.history);
        history.last_put = Some((number, last_put.min(now)));
        u64::from(now.0.saturating_sub(last_put.0)) > seconds
    }

    /// Gives up the oldest history for a put that lacks disk space, and says whether there was any.
    /// Its space is free once the writer has been put back.
    pub(super) fn give_way(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
    ) -> Result<bool, disk::Error> {
        let session = &mut state.session;
        let may_give_way = session.ledger.retention.is_on() && self.config.history_gives_way;
        if !may_give_way || fail_point!("engine/history-gives-way") {
            return Ok(false);
        }
        let (before, oldest) = (session.ledger.history_start(), session.unneeded().next());
        if let Some(end) = oldest.map(|(_, end)| end) {
            session.takers.positions.raise_history_start(end);
            self.warn_of_lost_history(state);
        }
        self.record_release(state, writer)?;
        if state.session.ledger.history_start() > before {
            return Ok(true);
        }
        let is_wasteful = |state: &Guard<'_>| state.session.is_open_segment_wasteful(&self.config);
        if !is_wasteful(state) {
            return Ok(false);
        }
        self.leave_segment(state, writer)?;
        Ok(!is_wasteful(state))
    }

    /// Makes the start of history durable.
    fn record_release(
        &self,
        state: &mut Guard<'_>,
        writer: &mut Writer,
    ) -> Result<(), disk::Error> {
        let session = &mut state.session;
        if session.takers.positions.history_start > session.ledger.history_start() {
            session.pending.outcome.get_or_insert_default();
            self.write_group(state, writer)?;
        }
        Ok(())
    }

    fn warn_of_lost_history(&self, state: &mut Guard<'_>) {
        if !std::mem::replace(&mut state.session.history.has_warned, true) {
            log::warn!(
                "{:?} is short of disk space, so it keeps less history than its retention asks for",
                self.config.data_dirs[0]
            );
        }
    }
}
