//! What an open file channel keeps in memory. A failed write or sync ends it, and recovery builds
//! another from the files.

use std::sync::Arc;
use std::time::Instant;

use super::FileChannelConfig;
use super::encoding::{self, Prepared};
use super::hold::{Expected, Hold};
use super::layout::Segment;
use super::ledger::{Ledger, StateChange};
use super::pace::Pace;
use super::presence::Held;
use super::reader::Reader;
use super::writer::{Rolled, Writer, slack_for_takes};
use crate::channel::cursors::{self, CursorChanges};
use crate::channel::events::Run;
use crate::channel::queue::{Capacity, Queue};
use crate::channel::ticket::Outcome;
use crate::channel::{SeqSet, record};
use crate::disk::BLOCK_BYTES;
use crate::event::{self, EventBatch};
use crate::wal::{Appender, Content, FRAME_HEADER_BYTES, FrameKind, LogId, Offset, Seq, Timestamp};

/// About what events take in the log.
pub(super) fn log_bytes(Capacity { events, bytes }: Capacity) -> u64 {
    bytes + bytes / 384 + events * 8
}

/// The segment that frames are appended to.
pub(super) struct OpenSegment {
    pub file: Arc<Held>,
    pub appender: Appender,
    pub allocated: Offset,
    takes_puts: bool,
    /// Where the last seal lies that has a block to itself.
    distant_seal: Offset,
}

/// The effects of the commits in one group, to be applied once it is durable.
#[derive(Default)]
pub(super) struct Effects {
    /// `None` while the group is empty.
    pub outcome: Option<Arc<Outcome>>,
    pub hold: Hold,
    pub put: Capacity,
    pub taken: Capacity,
    pub acknowledged: SeqSet,
    pub cursors: CursorChanges,
    /// The names of those that puts change.
    pub put_cursors: Vec<String>,
    /// Their size at most: one that changes twice counts twice.
    pub cursor_bytes: u64,
    pub cursor_growth: u64,
    /// The new events that there is memory for. The others will be read back.
    cached: Vec<Run>,
    uncached: SeqSet,
}

impl Effects {
    pub fn ends_in(&self, outcome: &Outcome) -> bool {
        (self.outcome.as_deref()).is_some_and(|own| std::ptr::eq(own, outcome))
    }

    pub fn changes_state(&self) -> bool {
        !self.acknowledged.is_empty() || !self.cursors.is_empty()
    }
}

pub(super) struct Session {
    /// What the headers of its segments call it.
    opening: LogId,
    /// Only what is durable.
    pub ledger: Ledger,
    pub segments: Vec<Segment>,
    /// How far the last of them is synced.
    pub synced: Offset,
    /// `None` while the log cannot grow.
    pub open: Option<OpenSegment>,
    /// Puts wait, because their frames must go into the new segment.
    pub is_rolling: bool,
    /// The group being gathered.
    pub pending: Effects,
    /// The group being written.
    pub writing: Option<Arc<Outcome>>,
    /// The number for the next event to be submitted.
    next_seq: Seq,
    /// Room claimed by puts that have not been submitted.
    pub reserved: Capacity,
    pub queue: Queue,
    pub pace: Pace,
    pub expected: Expected,
    /// Events that can be taken, but are not in `queue`.
    pub on_disk: SeqSet,
    /// Where each load starts that was read ahead, until a taker has begun it.
    pub loads_ahead: Vec<Seq>,
    unsynced_cache_bytes: usize,
    pub unsynced_cursor_growth: u64,
    /// What the state file could hold when the writer was last put back.
    state_slot_bytes: u64,
    /// Each is taken out by the thread that uses it, so that I/O needs no lock.
    pub writer: Option<Writer>,
    pub reader: Option<Reader>,
    /// The latest change of cursors, for the seal to repeat.
    pub last_cursors: CursorChanges,
    pub last_commit: Instant,
    pub needs_seal: bool,
    pub needs_tidying: bool,
    pub needs_checkpoint: bool,
}

impl Session {
    pub fn new(ledger: Ledger, segments: Vec<Segment>, writer: Writer) -> Self {
        Self {
            opening: writer.run,
            queue: Queue::with_backlog(Capacity {
                events: ledger.queued_events(),
                bytes: ledger.queued_bytes,
            }),
            on_disk: ledger.queued(),
            next_seq: ledger.next_seq,
            synced: writer.end(),
            ledger,
            segments,
            open: None,
            is_rolling: false,
            pending: Effects::default(),
            writing: None,
            reserved: Capacity::default(),
            pace: Pace::default(),
            loads_ahead: Vec::new(),
            unsynced_cache_bytes: 0,
            unsynced_cursor_growth: 0,
            state_slot_bytes: writer.state_slot_bytes,
            expected: Expected::default(),
            writer: Some(writer),
            reader: Some(Reader::default()),
            last_cursors: CursorChanges::new(),
            last_commit: Instant::now(),
            needs_seal: false,
            needs_tidying: false,
            needs_checkpoint: true,
        }
    }

    pub fn begin_segment(&mut self, rolled: Rolled) {
        self.synced = rolled.appender.end();
        let (path, id) = (rolled.segment.path.clone(), rolled.id);
        self.segments.push(rolled.segment);
        let mut appender = rolled.appender;
        if let Some(old) = self.open.take() {
            appender.reuse_buffer_of(old.appender);
        }
        self.open = Some(OpenSegment {
            file: Arc::new(Held { path, id }),
            appender,
            allocated: rolled.allocated,
            takes_puts: rolled.takes_puts,
            distant_seal: Offset(0),
        });
        // The new segment's header is the old one's witness.
        self.needs_seal = false;
        self.last_cursors.clear();
    }

    pub fn put_back(&mut self, writer: Writer) {
        self.state_slot_bytes = writer.state_slot_bytes;
        self.writer = Some(writer);
    }

    /// Puts may fill half of the state file.
    pub fn leaves_state_room_for_takes(&self, ledger_bytes: u64) -> bool {
        ledger_bytes <= self.state_slot_bytes / 2
    }

    /// The last eighth is for acknowledged ranges, which cannot be refused.
    pub fn fits_in_state_file(&self, ledger_bytes: u64) -> bool {
        ledger_bytes <= self.state_slot_bytes / 8 * 7
    }

    /// About what the reserved puts will take in the log.
    pub fn reserved_log_bytes(&self) -> u64 {
        log_bytes(self.reserved) + BLOCK_BYTES as u64 / 4
    }

    pub fn has_room_for_puts(&self, is_urgent: bool) -> bool {
        self.open.as_ref().is_some_and(|open| {
            let needed = self.reserved_log_bytes() + slack_for_takes(open.allocated.0);
            open.appender.end() + needed <= open.allocated
                && (open.takes_puts || is_urgent)
                && self.leaves_state_room_for_takes(self.ledger.stored_bytes())
        })
    }

    /// Whether a state frame with `cursors` fits in the blocks that the segment already has.
    pub fn has_room_for_state(&self, cursors: &CursorChanges) -> bool {
        self.has_room_for(self.state_bytes(cursors::changed_bytes(cursors)))
    }

    /// The most that the pending group's state frame takes, with this much for cursors.
    pub fn state_bytes(&self, cursor_bytes: u64) -> u64 {
        let ranges = self.ledger.acknowledged.ranges() + self.pending.acknowledged.ranges();
        (3 * FRAME_HEADER_BYTES + 18 * ranges) as u64 + cursor_bytes
    }

    pub fn has_room_for(&self, bytes: u64) -> bool {
        let open = self.open.as_ref();
        open.is_some_and(|open| open.appender.end() + bytes <= open.allocated)
    }

    pub fn group_bytes(&self) -> u64 {
        self.open
            .as_ref()
            .map_or(0, |open| open.appender.group_bytes())
    }

    pub fn can_cache(&self, bytes: usize, config: &FileChannelConfig) -> bool {
        bytes + self.unsynced_cache_bytes + self.queue.memory_bytes() <= config.cache_bytes()
    }

    /// Adds a batch to the pending group. There must be an open segment.
    pub fn append_events(
        &mut self,
        batch: Arc<EventBatch>,
        compressed: Option<&Prepared>,
        config: &FileChannelConfig,
    ) {
        let Some(open) = &mut self.open else { return };
        open.appender.expect(config.group_bytes());
        let (first, now, mut done) = (self.next_seq, Timestamp::now(), 0);
        let mut frames = compressed.into_iter().flat_map(Prepared::frames);
        while done < batch.len() {
            let write = |out: &mut Vec<u8>| match frames.next() {
                Some((content, payload)) => {
                    out.extend_from_slice(payload);
                    content
                }
                None => encoding::encode(&batch, done, out),
            };
            let frame = open
                .appender
                .append(FrameKind::Events, first + done as u64, now, write);
            done += usize::from(frame.events);
        }
        let run = Run::new(first, now, Some(self.opening), batch);
        self.next_seq = run.seqs().end;
        if self.can_cache(run.memory_bytes(), config) {
            self.unsynced_cache_bytes += run.memory_bytes();
            fail_point!(
                "engine/take-only-durable",
                self.pending.cached.push(run),
                self.queue.offer(run)
            );
        } else {
            self.pending.uncached.insert(run.seqs());
        }
    }

    /// The state that `effects` lead to. Their cursors are moved into it.
    pub fn state_after(&self, effects: &mut Effects) -> StateChange {
        let mut acknowledged = self.ledger.acknowledged.clone();
        acknowledged.extend(effects.acknowledged.iter());
        let is_drained = acknowledged.first_missing() >= self.ledger.next_seq;
        // The size of events lost to damage is unknown, so this is where the count heals.
        let left = if is_drained {
            0
        } else {
            self.ledger.queued_bytes
        };
        StateChange {
            acknowledged,
            queued_bytes: left
                .saturating_sub(effects.taken.bytes)
                .saturating_add(effects.put.bytes),
            cursors: std::mem::take(&mut effects.cursors),
        }
    }

    /// Pads the log so that the next frame starts a block. Otherwise one bad block could take both
    /// a large group's commit and its seal, and the whole group would pass for a torn write.
    pub fn distance_seal(&mut self, cursors: &CursorChanges) {
        let seal_bytes = self.state_bytes(cursors::changed_bytes(cursors));
        let has_room = self.has_room_for(seal_bytes + 2 * BLOCK_BYTES as u64);
        if let Some(open) = self.open.as_mut().filter(|_| has_room)
            && open.appender.end() - open.distant_seal > event::RUN_BYTES as u64
        {
            let start = open.appender.end() + FRAME_HEADER_BYTES as u64;
            open.distant_seal = Offset(start.0.next_multiple_of(BLOCK_BYTES as u64));
            let padding = (open.distant_seal - start) as usize;
            open.appender
                .append(FrameKind::Void, self.next_seq, Timestamp::now(), |out| {
                    out.resize(out.len() + padding, 0);
                    Content::default()
                });
        }
    }

    pub fn append_state(&mut self, kind: FrameKind, change: &StateChange) {
        if let Some(open) = &mut self.open {
            open.appender
                .append(kind, self.next_seq, Timestamp::now(), |out| {
                    record::serialize_into(out, change);
                    Content::default()
                });
        }
    }

    /// Leaves only a group's takes to be applied. Says whether it had any put.
    pub fn drop_puts(&mut self, effects: &mut Effects, change: &mut StateChange) -> bool {
        let put = std::mem::take(&mut effects.put);
        self.queue.release(put);
        change.queued_bytes = change.queued_bytes.saturating_sub(put.bytes);
        for run in effects.cached.drain(..) {
            self.unsynced_cache_bytes -= run.memory_bytes();
        }
        effects.uncached = SeqSet::default();
        for name in &effects.put_cursors {
            change.cursors.remove(name);
        }
        put.events > 0 || !effects.put_cursors.is_empty()
    }

    /// Makes a durable group's effects visible.
    pub fn apply(&mut self, effects: Effects, change: StateChange) {
        if !change.cursors.is_empty() {
            self.last_cursors.clone_from(&change.cursors);
        }
        self.ledger.next_seq = self.ledger.next_seq + effects.put.events;
        self.ledger.apply(change);
        self.unsynced_cursor_growth -= effects.cursor_growth;
        for run in effects.cached {
            self.unsynced_cache_bytes -= run.memory_bytes();
            self.queue.offer(run);
        }
        self.on_disk.extend(effects.uncached.iter());
        self.last_commit = Instant::now();
        if effects.put.events > 0 && !fail_point!("threads/wake-takers") {
            self.queue.wake_takers();
        }
        self.needs_seal = self.open.is_some();
        (self.needs_tidying, self.needs_checkpoint) = (true, true);
    }

    /// Removes from the list the segments that nothing needs any more.
    pub fn take_retired(&mut self) -> Vec<Segment> {
        let delivered = fail_point!(
            "engine/retire-after-durable-takes",
            self.ledger.acknowledged.first_missing(),
            {
                let mut all = self.ledger.acknowledged.clone();
                all.extend(self.pending.acknowledged.iter());
                all.first_missing()
            }
        );
        // This runs after every commit, and a long backlog has many segments. Only the oldest can
        // have been delivered since the last time, and only the last but one can have closed empty.
        let is_spent =
            |pair: &[Segment; 2]| pair[1].id.first_seq <= delivered.max(pair[0].id.first_seq);
        let pairs = [self.segments.first_chunk(), self.segments.last_chunk()];
        if self.open.is_some()
            && !fail_point!("engine/retire-after-checkpoint")
            && !pairs.into_iter().flatten().any(is_spent)
        {
            return Vec::new();
        }
        // The last segment holds the state, unless the state file does.
        let last_end = (self.open.is_none() || fail_point!("engine/retire-after-checkpoint"))
            .then_some(self.ledger.next_seq)
            .filter(|end| *end <= delivered);
        let ends: Vec<_> = self
            .segments
            .iter()
            .skip(1)
            .map(|next| next.id.first_seq)
            .collect();
        let mut ends = ends.into_iter().chain(last_end);
        let is_spent = |segment: &mut Segment| {
            ends.next()
                .is_some_and(|end| end <= delivered.max(segment.id.first_seq))
        };
        let retired: Vec<_> = self.segments.extract_if(.., is_spent).collect();
        if let Some(reader) = &mut self.reader
            && retired
                .iter()
                .any(|segment| Some(segment.id) == reader.segment())
        {
            *reader = Reader::default();
        }
        retired
    }
}
