//! A channel's durable state, and the records that it is stored in.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize};

use super::encoding::{FrameEncoding, FrameEncodings};
use crate::channel::cursors::{CursorChanges, Cursors};
use crate::channel::{Result, SeqSet, record};
use crate::wal::{Frame, FrameKind, Key, KeyId, LogId, Offset, SegmentId, Seq};

/// Everything about a channel but the events themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ledger {
    /// The number that the next event will get.
    pub next_seq: Seq,
    /// The events that are gone: taken, or lost to damage.
    pub acknowledged: SeqSet,
    /// The size of the others.
    pub queued_bytes: u64,
    /// The cursors.
    pub cursors: Cursors,
    #[serde(deserialize_with = "absent_in_version_1")]
    pub(super) encodings: FrameEncodings,
}

/// A ledger is the last thing in its record, and in format version 1 it ends before this field.
fn absent_in_version_1<'de, D: Deserializer<'de>>(rest: D) -> Result<FrameEncodings, D::Error> {
    Ok(FrameEncodings::deserialize(rest).unwrap_or_default())
}

/// The payload of a state or seal frame.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StateChange {
    /// All the events that are gone, so that any later frame makes up for a damaged one.
    pub acknowledged: SeqSet,
    /// The size of the others.
    pub queued_bytes: u64,
    /// The cursors that were set, or with `None` removed.
    pub cursors: CursorChanges,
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
            FrameKind::State | FrameKind::Seal => record::deserialize(bytes).map(Self::State),
            FrameKind::Void => Some(Self::Void),
            FrameKind::Checkpoint => record::deserialize(bytes).map(Self::Checkpoint),
        }
    }
}

impl Ledger {
    /// The undelivered events.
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

    pub(super) fn queued_events(&self) -> u64 {
        self.next_seq.0.saturating_sub(self.acknowledged.len())
    }

    /// An upper bound on its size as a record.
    pub(super) fn stored_bytes(&self) -> u64 {
        let lists = self.cursors.stored_bytes() + self.encodings.stored_bytes();
        (128 + 18 * self.acknowledged.ranges() + lists) as u64
    }

    pub(super) fn apply(&mut self, change: StateChange) {
        self.acknowledged = change.acknowledged;
        self.queued_bytes = change.queued_bytes;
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
                self.queued_bytes = self.queued_bytes.saturating_add(frame.event_bytes.into());
            }
            Payload::State(change) => self.apply(change),
            Payload::Checkpoint(ledger) => *self = ledger,
            Payload::Void => {}
        }
    }
}

/// The ledger as of a place in the log: the content of the checkpoint file and the state file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub channel: LogId,
    pub segment: SegmentId,
    pub end: Offset,
    /// In the state file, it rises with each commit made there; the segment then ends at `end` for
    /// good. In the checkpoint file it is zero, and the segment may go on.
    pub serial: u64,
    pub ledger: Ledger,
}
