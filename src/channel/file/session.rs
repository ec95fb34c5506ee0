//! What an open file channel keeps in memory. A failed write or sync ends it, and recovery builds
//! another from the files.

use std::sync::Arc;
use std::time::Instant;

use super::FileChannelConfig;
use super::encoding::{self, Prepared};
use super::hold::{Expected, Hold};
use super::layout::Segment;
use super::ledger::{self, Ledger, StateChange};
use super::presence::Held;
use super::retention::History;
use super::take::Loading;
use super::writer::{Rolled, Writer, slack_for_takes};
use crate::channel::SeqSet;
use crate::channel::cursors::{self, CursorChanges};
use crate::channel::events::Run;
use crate::channel::progress::Addressed;
use crate::channel::queue::Capacity;
use crate::channel::takers::{TakenTotals, Takers};
use crate::channel::ticket::Outcome;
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
    pub addressed: Vec<Addressed>,
    pub taken: TakenTotals,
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
}

pub(super) struct Session {
    /// What the headers of its segments call it.
    opening: LogId,
    pub channel: LogId,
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
    pub next_seq: Seq,
    /// Room claimed by puts that have not been submitted.
    pub reserved: Capacity,
    pub takers: Takers<Loading>,
    pub history: History,
    pub expected: Expected,
    unsynced_cache_bytes: usize,
    pub unsynced_cursor_growth: u64,
    /// What the state file could hold when the writer was last put back.
    state_slot_bytes: u64,
    /// It is taken out by the thread that uses it, so that I/O needs no lock.
    pub writer: Option<Writer>,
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
            channel: writer.channel,
            takers: Takers::new(ledger.positions.clone(), ledger.next_seq),
            history: History::new(),
            next_seq: ledger.next_seq,
            synced: writer.end(),
            ledger,
            segments,
            open: None,
            is_rolling: false,
            pending: Effects::default(),
            writing: None,
            reserved: Capacity::default(),
            unsynced_cache_bytes: 0,
            unsynced_cursor_growth: 0,
            state_slot_bytes: writer.state_slot_bytes,
            expected: Expected::default(),
            writer: Some(writer),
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
        self.history.open_since = None;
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

    /// Where they will end, if the open segment takes puts.
    pub fn end_of_reserved_puts(&self) -> Option<Offset> {
        let open = self.open.as_ref().filter(|open| open.takes_puts)?;
        Some(open.appender.end() + self.reserved_log_bytes())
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
        3 * FRAME_HEADER_BYTES as u64 + self.takers.positions.stored_bytes() + cursor_bytes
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

    /// How much more a reader's queue may hold, once the groups under way have joined it.
    pub fn cache_room(&self, config: &FileChannelConfig) -> usize {
        (config.cache_bytes()).saturating_sub(self.unsynced_cache_bytes)
    }

    /// Adds a batch to the pending group. There must be an open segment.
    pub fn append_events(
        &mut self,
        batch: Arc<EventBatch>,
        compressed: Option<&Prepared>,
        is_for_all: bool,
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
        self.ledger.note_put(first, now);
        self.history.open_since.get_or_insert_with(Instant::now);
        let run = Run::new(first, now, Some(self.opening), batch);
        self.next_seq = run.seqs().end;
        let queued = (self.takers.backlogs.values()).map(|it| it.queue.memory_bytes());
        if is_for_all && run.memory_bytes() + queued.min().unwrap_or(0) <= self.cache_room(config) {
            self.unsynced_cache_bytes += run.memory_bytes();
            fail_point!(
                "engine/take-only-durable",
                self.pending.cached.push(run),
                self.offer(&run, config)
            );
        } else {
            self.pending.uncached.insert(run.seqs());
        }
    }

    /// Gives a durable run to every reader, in memory or as events to be read back.
    fn offer(&mut self, run: &Run, config: &FileChannelConfig) {
        let is_alone = self.takers.backlogs.len() == 1;
        for backlog in self.takers.backlogs.values_mut() {
            let keeps_up = backlog.unloaded.is_empty();
            let fits = backlog.queue.memory_bytes() + run.memory_bytes() <= config.cache_bytes();
            if is_alone || (keeps_up && fits) {
                backlog.offer(run.clone());
                continue;
            }
            // Readers that keep up share their runs. Those that fall behind would each hold others.
            if keeps_up {
                backlog.unloaded = backlog.queue.evict();
            }
            backlog.unloaded.insert(run.seqs());
        }
    }

    /// The state that the group with `effects` leads to, if no later commit has been submitted, and
    /// whether it takes a state frame to get there. Their cursors are moved into it.
    pub fn state_after(&mut self, effects: &mut Effects) -> (StateChange, bool) {
        self.release_unretained(false);
        let mut positions = self.takers.positions.clone();
        let needs_frame = positions != self.ledger.positions
            || !effects.cursors.is_empty()
            || !effects.addressed.is_empty();
        positions.add_bytes(effects.put.bytes);
        (effects.addressed.iter()).for_each(|events| positions.withhold(events));
        let cursors = std::mem::take(&mut effects.cursors);
        (StateChange::new(positions, cursors), needs_frame)
    }

    /// Has the pending group remove a reader's cursors. No group may be being written.
    pub fn remove_cursors_of(&mut self, reader: &str) {
        let pending = &mut self.pending;
        let removal = self.ledger.cursors.removal_of(reader, &pending.cursors);
        pending.cursor_bytes += cursors::changed_bytes(&removal);
        pending.cursors.extend(removal);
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
                    ledger::write_payload(out, change);
                    Content::default()
                });
        }
    }

    /// Leaves only a group's takes to be applied. Says whether it had any put.
    pub fn drop_puts(&mut self, effects: &mut Effects, change: &mut StateChange) -> bool {
        let put = std::mem::take(&mut effects.put);
        self.takers.room.release(put);
        for progress in change.positions.readers.values_mut() {
            progress.bytes = progress.bytes.saturating_sub(put.bytes);
        }
        effects.addressed.clear();
        change.positions.cut_at(self.ledger.next_seq);
        change.acknowledged = change.positions.passed_by_all();
        change.queued_bytes = change.positions.most_bytes();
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
    pub fn apply(&mut self, effects: Effects, change: StateChange, config: &FileChannelConfig) {
        if !change.cursors.is_empty() {
            self.last_cursors.clone_from(&change.cursors);
        }
        self.ledger.next_seq = self.ledger.next_seq + effects.put.events;
        self.ledger.apply(change);
        self.unsynced_cursor_growth -= effects.cursor_growth;
        for run in effects.cached {
            self.unsynced_cache_bytes -= run.memory_bytes();
            self.offer(&run, config);
        }
        self.takers.note_put(effects.put);
        for backlog in self.takers.backlogs.values_mut() {
            backlog.unloaded.extend(effects.uncached.iter());
            if effects.put.events > 0 && !fail_point!("threads/wake-takers") {
                backlog.queue.wake_takers();
            }
        }
        (effects.addressed.iter()).for_each(|events| self.takers.withhold(events));
        self.last_commit = Instant::now();
        self.needs_seal = self.open.is_some();
        (self.needs_tidying, self.needs_checkpoint) = (true, true);
    }
}
