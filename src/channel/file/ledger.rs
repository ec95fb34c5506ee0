//! A channel's durable state, and the records that it is stored in.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::encoding::{FrameEncoding, FrameEncodings};
use super::old_formats::{LedgerV1, LedgerV2, StateChangeV1};
use super::retention::Retention;
use super::timeline::Timeline;
use crate::channel::cursors::{CursorChanges, Cursors};
use crate::channel::progress::{Positions, Progress};
use crate::channel::{Result, SeqSet, record};
use crate::wal::{Frame, FrameKind, Key, KeyId, LogId, Offset, SegmentId, Seq, Timestamp};

/// What the state in a frame starts with, so that reading it needs no segment header: a byte that
/// starts no number in bincode, and the format version. Formats 1 and 2 had no such mark.
const VERSION_MARK: [u8; 2] = [0xff, 3];

/// Everything about a channel but the events themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ledger {
    /// The number that the next event will get.
    pub next_seq: Seq,
    /// The events that no reader needs: taken, skipped, or lost to damage.
    #[serde(skip)]
    pub acknowledged: SeqSet,
    /// The size of the largest backlog of any reader, without what a seek has brought back.
    #[serde(skip)]
    pub queued_bytes: u64,
    /// The two above follow from this.
    pub(super) positions: Positions,
    /// The cursors, also [those of named readers](Cursors::of_reader).
    pub cursors: Cursors,
    pub(super) encodings: FrameEncodings,
    /// How much history it keeps.
    pub retention: Retention,
    /// No event was put later than this. Formats 1 and 2 did not say.
    pub(super) last_put_at: Option<Timestamp>,
    pub(super) timeline: Timeline,
}

/// The payload of a state or seal frame.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StateChange {
    /// The events that no reader needs.
    #[serde(skip)]
    pub acknowledged: SeqSet,
    /// The size of the largest backlog.
    #[serde(skip)]
    pub queued_bytes: u64,
    /// Those of all readers, so that any later frame makes up for a damaged one.
    pub(super) positions: Positions,
    /// The cursors that were set, or with `None` removed.
    pub cursors: CursorChanges,
}

impl StateChange {
    pub(super) fn new(positions: Positions, cursors: CursorChanges) -> Self {
        Self {
            acknowledged: positions.passed_by_all(),
            queued_bytes: positions.most_bytes(),
            positions,
            cursors,
        }
    }

    /// The readers, in order of name.
    pub fn readers(&self) -> impl Iterator<Item = (&str, &Progress)> {
        self.positions.iter()
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let Some(bytes) = bytes.strip_prefix(&VERSION_MARK) else {
            return record::deserialize::<StateChangeV1>(bytes).map(Self::from);
        };
        let stored: Self = record::deserialize(bytes)?;
        Some(Self::new(stored.positions, stored.cursors))
    }
}

/// Appends a [`Ledger`] or a [`StateChange`] as the payload of a frame.
pub(super) fn write_payload(out: &mut Vec<u8>, state: &impl Serialize) {
    out.extend_from_slice(&VERSION_MARK);
    record::serialize_into(out, state);
}

/// A frame's payload, as far as the ledger is concerned.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Payload {
    /// Events.
    Events,
    /// A change of state.
    State(StateChange),
    /// The whole state.
    Checkpoint(Ledger),
    /// Nothing.
    Void,
}

impl Payload {
    pub(super) fn parse(frame: &Frame, bytes: &[u8]) -> Option<Self> {
        match frame.kind {
            FrameKind::Events => Some(Self::Events),
            FrameKind::State | FrameKind::Seal => StateChange::parse(bytes).map(Self::State),
            FrameKind::Void => Some(Self::Void),
            FrameKind::Checkpoint => Ledger::parse(bytes).map(Self::Checkpoint),
        }
    }
}

impl Ledger {
    fn parse(bytes: &[u8]) -> Option<Self> {
        match bytes.strip_prefix(&VERSION_MARK) {
            Some(bytes) => record::deserialize(bytes).map(Self::summed_up),
            // A payload must be used up exactly, so at most one of these fits.
            None => (record::deserialize::<LedgerV2>(bytes).map(Self::from))
                .or_else(|| record::deserialize::<LedgerV1>(bytes).map(Self::from)),
        }
    }

    pub(super) fn summed_up(mut self) -> Self {
        self.change_positions(|_| ());
        self
    }

    pub(super) fn change_positions<T>(&mut self, change: impl FnOnce(&mut Positions) -> T) -> T {
        let changed = change(&mut self.positions);
        self.acknowledged = self.positions.passed_by_all();
        self.queued_bytes = self.positions.most_bytes();
        changed
    }

    /// The readers, in order of name.
    pub fn readers(&self) -> impl Iterator<Item = (&str, &Progress)> {
        self.positions.iter()
    }

    /// Before this event, only those that a reader needs are kept. Their segments may have gaps
    /// between them.
    pub fn history_start(&self) -> Seq {
        self.positions.history_start
    }

    /// The events that it has: its history, and the undelivered ones.
    pub fn readable(&self) -> SeqSet {
        self.positions.readable(self.next_seq)
    }

    /// The events that damage has destroyed, from the oldest that is readable on.
    pub fn lost(&self) -> &SeqSet {
        &self.positions.lost
    }

    /// Notes that the events from `first` on are written at `time`, committed or not.
    pub(super) fn note_put(&mut self, first: Seq, time: Timestamp) {
        self.timeline.note(first, time);
        self.last_put_at = Some(time);
    }

    /// Forgets what it knows of the events that have gone, and returns the keys that only they had.
    pub(super) fn prune(&mut self) -> Vec<KeyId> {
        let released = Seq(0)..self.history_start();
        let gone: SeqSet = self.acknowledged.within(released).collect();
        self.timeline.forget_before(gone.first_missing());
        self.encodings.prune(&gone)
    }

    /// The events that some reader has yet to deliver.
    pub fn queued(&self) -> SeqSet {
        self.acknowledged.missing_from(Seq(0)..self.next_seq)
    }

    /// How the channel stores new events.
    pub fn encoding(&self) -> FrameEncoding {
        self.encodings.at(self.next_seq)
    }

    /// The keys that undelivered events need, and how many need each.
    pub fn events_by_key(&self) -> BTreeMap<KeyId, u64> {
        self.encodings
            .events_by_key(&self.acknowledged, self.next_seq)
    }

    pub(super) fn old_key_events(&self) -> u64 {
        let mut counts = self.events_by_key();
        counts.retain(|key, _| Some(*key) != self.encoding().key);
        counts.values().sum()
    }

    /// Fails unless this build can read all undelivered events of the channel in `dir` with `keys`.
    pub(super) fn check_readable(&self, keys: &[Key], dir: &Path) -> Result<()> {
        self.encodings
            .check(&self.acknowledged, self.next_seq, keys, dir)
    }

    /// An upper bound on its size as a record.
    pub(super) fn stored_bytes(&self) -> u64 {
        let lists = self.cursors.stored_bytes() + self.encodings.stored_bytes();
        (128 + lists + self.timeline.stored_bytes()) as u64 + self.positions.stored_bytes()
    }

    pub(super) fn apply(&mut self, change: StateChange) {
        self.acknowledged = change.acknowledged;
        self.queued_bytes = change.queued_bytes;
        let history_start = self.history_start();
        self.positions = change.positions;
        self.positions.raise_history_start(history_start);
        self.cursors.apply(change.cursors);
    }

    /// `key` is the one that the frame is encrypted with.
    pub(super) fn replay(&mut self, frame: &Frame, payload: Payload, key: Option<KeyId>) {
        match payload {
            Payload::Events => {
                // This changes something only if the checkpoints that open the segment are damaged.
                let known = self.encodings.at(frame.first_seq);
                self.encodings
                    .begin(frame.first_seq, FrameEncoding { key, ..known });
                self.positions.add_bytes(frame.event_bytes.into());
                self.queued_bytes = self.positions.most_bytes();
                self.note_put(frame.first_seq, frame.time);
            }
            Payload::State(change) => self.apply(change),
            Payload::Checkpoint(ledger) => *self = ledger,
            Payload::Void => {}
        }
    }
}

/// The ledger as of a place in the log: the content of the checkpoint file and the state file.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Checkpoint {
    pub channel: LogId,
    pub segment: SegmentId,
    pub end: Offset,
    /// In the state file, it rises with each commit made there; the segment then ends at `end` for
    /// good. In the checkpoint file it is zero, and the segment may go on.
    pub serial: u64,
    pub ledger: Ledger,
}

impl Checkpoint {
    fn parse<Stored: DeserializeOwned>(bytes: &[u8], to: fn(Stored) -> Ledger) -> Option<Self> {
        let (channel, segment, end, serial, ledger) = record::deserialize(bytes)?;
        Some(Self {
            channel,
            segment,
            end,
            serial,
            ledger: to(ledger),
        })
    }
}

impl record::Stored for Checkpoint {
    fn decode(version: u32, payload: &[u8]) -> Option<Self> {
        match version {
            1 => Self::parse::<LedgerV1>(payload, Ledger::from),
            2 => Self::parse::<LedgerV2>(payload, Ledger::from),
            _ => Self::parse(payload, Ledger::summed_up),
        }
    }
}
