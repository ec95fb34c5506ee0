//! The state that formats 1 and 2 stored. They knew one reader, and no history.

use serde::Deserialize;

use super::encoding::FrameEncodings;
use super::ledger::{Ledger, StateChange};
use crate::channel::cursors::{CursorChanges, Cursors};
use crate::channel::progress::Positions;
use crate::channel::{Seq, SeqSet};

#[derive(Deserialize)]
pub(super) struct LedgerV1 {
    next_seq: Seq,
    acknowledged: SeqSet,
    queued_bytes: u64,
    cursors: Cursors,
}

#[derive(Deserialize)]
pub(super) struct LedgerV2(LedgerV1, FrameEncodings);

/// It is the same in both.
#[derive(Deserialize)]
pub(super) struct StateChangeV1 {
    acknowledged: SeqSet,
    queued_bytes: u64,
    cursors: CursorChanges,
}

impl From<LedgerV1> for Ledger {
    fn from(old: LedgerV1) -> Self {
        LedgerV2(old, FrameEncodings::default()).into()
    }
}

impl From<LedgerV2> for Ledger {
    fn from(LedgerV2(old, encodings): LedgerV2) -> Self {
        Self {
            next_seq: old.next_seq,
            positions: Positions::of_one_queue(old.acknowledged, old.queued_bytes),
            cursors: old.cursors,
            encodings,
            ..Self::default()
        }
        .summed_up()
    }
}

impl From<StateChangeV1> for StateChange {
    fn from(old: StateChangeV1) -> Self {
        let positions = Positions::of_one_queue(old.acknowledged, old.queued_bytes);
        Self::new(positions, old.cursors)
    }
}
