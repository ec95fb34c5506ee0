//! Working out a channel's state from its files. Nothing here writes, so the tools use it too.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::Damage;
use super::layout::{Layout, Segment};
use super::ledger::{Checkpoint, Ledger, Payload};
use super::replay_segment::Plan;
use super::state_file;
use crate::channel::progress::Positions;
use crate::channel::{Result, SeqSet};
use crate::disk::{self, Disk};
use crate::wal::{Frame, FrameKind, Gap, Item, LogId, Offset, ReadMode, SegmentId, Seq};

pub(super) const CHECKPOINT_FILE: &str = "penstock.checkpoint";

/// A channel as its files describe it.
#[derive(Default)]
pub(super) struct Recovered {
    /// Events lost to the damage below are not yet written off.
    pub ledger: Ledger,
    /// The channel that the state file names.
    pub channel: Option<LogId>,
    /// The last segment, which may have been deleted, and where the log ends in it.
    pub last: SegmentId,
    pub end: Offset,
    /// The highest serial in any state file.
    pub serial: u64,
    /// Committed frames that no witness calls synced.
    pub unproven: Vec<(Segment, Range<Offset>)>,
    pub damage: Vec<(Option<Segment>, Damage)>,
}

/// Starts from the newest checkpoint of any kind, and replays the log from there. That is at most
/// one segment, unless the checkpoints that open it are damaged.
pub(super) fn recover(
    disk: &dyn Disk,
    dirs: &[PathBuf],
    layout: &Layout,
    checkpoint: Option<Checkpoint>,
) -> Result<Recovered> {
    let is_ours =
        |checkpoint: &Checkpoint| layout.channel.is_none_or(|id| id == checkpoint.channel);
    let checkpoint = checkpoint.filter(is_ours);
    let states: Result<Vec<_>> = dirs.iter().map(|dir| state_file::read(disk, dir)).collect();
    let states = states?.into_iter().flatten().filter(is_ours);
    let state = states.max_by_key(|state| (state.segment.number, state.serial));

    let segments = &layout.segments[..];
    let mut recovered = Recovered {
        channel: state.as_ref().map(|state| state.channel),
        serial: state.as_ref().map_or(0, |state| state.serial),
        ..Recovered::default()
    };
    let (mut unread, mut from) = (segments.len(), None);
    loop {
        let previous = unread.checked_sub(1).map(|index| &segments[index]);
        let is_reached = |state: &&Checkpoint| match previous {
            Some(segment) => state.segment.number >= segment.id.number,
            None => segments
                .first()
                .is_none_or(|first| state.segment.number + 1 == first.id.number),
        };
        if let Some(state) = state.as_ref().filter(is_reached) {
            recovered.start_from(state);
            break;
        }
        let Some(segment) = previous else {
            // No checkpoint is left. What came before the oldest segment must have been delivered.
            let first_seq = segments.first().map_or(Seq(0), |first| first.id.first_seq);
            let delivered = SeqSet::from_iter([Seq(0)..first_seq]);
            recovered.ledger.positions = Positions::of_one_queue(delivered, 0);
            break;
        };
        unread -= 1;
        if let Some(checkpoint) = checkpoint
            .as_ref()
            .filter(|found| found.segment == segment.id)
            && !segment.scan(disk, ReadMode::Copied)?.is_compacted()?
        {
            recovered.start_from(checkpoint);
            from = Some(checkpoint.end);
            break;
        }
        if has_opening_checkpoint(disk, segment)? {
            break;
        }
    }
    for index in unread..segments.len() {
        recovered.replay(disk, &segments[index], segments.get(index + 1), from.take())?;
    }
    if let (Some(checkpoint), Some(dir)) = (checkpoint, dirs.first()) {
        recovered.note_missing_segments(&checkpoint, dir);
    }
    recovered.count_losses(segments);
    Ok(recovered)
}

fn has_opening_checkpoint(disk: &dyn Disk, segment: &Segment) -> Result<bool, disk::Error> {
    let mut scanner = segment.scan(disk, ReadMode::Copied)?;
    loop {
        match scanner.next()? {
            Item::Frame(frame) if frame.kind == FrameKind::Checkpoint => {
                let payload = scanner.payload(&frame)?;
                if payload.is_some_and(|bytes| Payload::parse(&frame, bytes).is_some()) {
                    return Ok(true);
                }
            }
            Item::Bad(_) => {}
            Item::Frame(_) | Item::End => return Ok(false),
        }
    }
}

impl Recovered {
    fn start_from(&mut self, checkpoint: &Checkpoint) {
        self.ledger = checkpoint.ledger.clone();
        (self.last, self.end) = (checkpoint.segment, checkpoint.end);
    }

    fn replay(
        &mut self,
        disk: &dyn Disk,
        segment: &Segment,
        next: Option<&Segment>,
        from: Option<Offset>,
    ) -> Result<()> {
        let mut plan = Plan::new(disk, segment, next)?;
        if let Some(from) = from {
            plan.scanner.seek(from);
        }
        let ledger = &mut self.ledger;
        let next_seq = ledger.next_seq;
        let parse =
            |frame: &Frame, bytes: &[u8]| Some((Payload::parse(frame, bytes)?, frame.key(bytes)));
        let outcome = plan.run(next_seq, parse, |frame, (payload, key)| {
            ledger.replay(frame, payload, key)
        })?;
        ledger.next_seq = outcome.next_seq;
        (self.last, self.end) = (segment.id, outcome.end);
        if !outcome.unproven.is_empty() {
            self.unproven.push((segment.clone(), outcome.unproven));
        }
        let located = |damage| (Some(segment.clone()), damage);
        self.damage.extend(outcome.damage.into_iter().map(located));
        Ok(())
    }

    /// A checkpoint from beyond the last segment shows that later ones are gone. Its cursors and
    /// takes are ignored, so that whatever can be read or delivered again will be.
    fn note_missing_segments(&mut self, checkpoint: &Checkpoint, dir: &Path) {
        if checkpoint.segment.number <= self.last.number {
            return;
        }
        let seqs = self.ledger.next_seq..checkpoint.ledger.next_seq.max(self.ledger.next_seq);
        for (name, progress) in &mut self.ledger.positions.readers {
            let later = checkpoint.ledger.positions.readers.get(name);
            let passed = later.map_or(&checkpoint.ledger.acknowledged, |it| &it.passed);
            progress.passed.extend(passed.within(seqs.clone()));
        }
        self.ledger.next_seq = seqs.end;
        (self.last, self.end) = (checkpoint.segment, checkpoint.end);
        let bytes = Offset(0)..Offset(0);
        let path = dir.join(checkpoint.segment.file_name());
        self.damage
            .push((None, Damage::new(&path, Gap { bytes, seqs }, 0)));
    }

    fn count_losses(&mut self, segments: &[Segment]) {
        let ledger = &mut self.ledger;
        let (end, oldest) = (ledger.next_seq, segments.first().map(|it| it.id.first_seq));
        ledger.change_positions(|positions| {
            positions.cut_at(end);
            // Whoever deletes old segments by hand only shortens the history.
            positions.raise_history_start(oldest.map_or(end, |oldest| oldest.min(end)));
        });
        for (_, damage) in self
            .damage
            .iter_mut()
            .filter(|(_, damage)| !damage.is_torn_tail)
        {
            damage.seqs.end = damage.seqs.end.min(ledger.next_seq).max(damage.seqs.start);
            damage.lost_events = ledger.acknowledged.missing_from(damage.seqs.clone()).len();
        }
    }
}
