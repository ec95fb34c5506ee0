//! Deciding which frames of a segment were committed.
//!
//! | What is found | Verdict |
//! |---|---|
//! | A sound frame, below where a witness says the log was synced | Committed |
//! | Bad bytes below there | Damage: report it and go on |
//! | Sound frames above there, unbroken up to a commit frame | Committed, once written again and synced |
//! | Anything else above there | A torn tail: report it and cut it off |
//!
//! A witness is a later frame, the next segment's header, or a checkpoint.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Frame, Item, Offset, Scanner, Seq};
use crate::disk::{self, Context, File};

const REWRITE_CHUNK_BYTES: usize = 4 << 20;

/// Bytes that should have been frames, with the events that lay in them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gap {
    pub bytes: Range<Offset>,
    pub seqs: Range<Seq>,
}

/// How a segment ends.
#[derive(Debug)]
pub(crate) struct Replayed {
    /// The end of the last committed frame.
    pub end: Offset,
    /// The first event after that.
    pub next_seq: Seq,
    /// How far a witness says that the segment was synced.
    pub proven: Offset,
    pub damage: Vec<Gap>,
    pub torn: Option<Gap>,
}

enum Entry<T> {
    Sound(Frame, T),
    Bad(Gap),
}

impl<T> Entry<T> {
    fn bytes(&self) -> Range<Offset> {
        match self {
            Self::Sound(frame, _) => frame.extent(),
            Self::Bad(gap) => gap.bytes.clone(),
        }
    }

    fn seqs(&self) -> Range<Seq> {
        match self {
            Self::Sound(frame, _) => frame.seqs(),
            Self::Bad(gap) => gap.seqs.clone(),
        }
    }
}

/// Reads from the scanner's position, whose first event is `next_seq`, to the end of the segment.
/// `proven` is how far a witness outside the segment says that it was synced.
///
/// `parse` sees each intact payload, and returns `None` if it makes no sense. `apply` then gets
/// those that were committed, in order.
pub(crate) fn replay<T>(
    scanner: &mut Scanner,
    next_seq: Seq,
    proven: Offset,
    mut parse: impl FnMut(&Frame, &[u8]) -> Option<T>,
    mut apply: impl FnMut(&Frame, T),
) -> Result<Replayed, disk::Error> {
    let mut result = Replayed {
        end: scanner.position(),
        next_seq,
        proven: proven.max(scanner.position()),
        damage: Vec::new(),
        torn: None,
    };
    // What no witness covers yet: one group at most.
    let mut unproven = VecDeque::<Entry<T>>::new();
    let mut read_twice_to = Offset(0);
    loop {
        let seen_seq = unproven
            .back()
            .map_or(result.next_seq, |entry| entry.seqs().end);
        let item = scanner.next()?;
        match &item {
            Item::Frame(frame) => {
                if let Some(Entry::Bad(gap)) = unproven.back_mut() {
                    gap.seqs.end = gap.seqs.end.max(frame.first_seq);
                }
                if !fail_point!("engine/later-frame-proves") {
                    result.proven = result.proven.max(frame.synced);
                }
                let payload = scanner.payload(frame)?;
                unproven.push_back(match payload.and_then(|bytes| parse(frame, bytes)) {
                    Some(parsed) => Entry::Sound(*frame, parsed),
                    None => Entry::Bad(Gap {
                        bytes: frame.extent(),
                        seqs: frame.seqs(),
                    }),
                });
            }
            Item::Bad(bytes) => {
                unproven.push_back(Entry::Bad(Gap {
                    bytes: bytes.clone(),
                    seqs: seen_seq..seen_seq,
                }));
                // The next frame will say which events lay here.
                continue;
            }
            Item::End => {}
        }
        let mut is_over = matches!(item, Item::End);
        while let Some(entry) = unproven.pop_front_if(|entry| entry.bytes().start < result.proven) {
            if let Entry::Bad(gap) = &entry
                && gap.bytes.start >= read_twice_to
            {
                // A writer may have been busy there. Now that it is known to have finished, look again.
                read_twice_to = result.proven;
                scanner.retry_from(gap.bytes.start);
                unproven.clear();
                is_over = false;
                break;
            }
            result.accept(entry, &mut apply);
        }
        if is_over {
            result.finish(unproven, &mut apply);
            return Ok(result);
        }
    }
}

impl Replayed {
    fn accept<T>(&mut self, entry: Entry<T>, apply: &mut impl FnMut(&Frame, T)) {
        self.next_seq = self.next_seq.max(entry.seqs().end);
        self.end = entry.bytes().end;
        match entry {
            Entry::Sound(frame, parsed) => apply(&frame, parsed),
            Entry::Bad(mut gap) => {
                // What lies beyond the witness is torn, and breaks the group that it starts.
                self.end = self.end.min(self.proven);
                gap.bytes.end = self.end;
                self.damage.push(gap);
            }
        }
    }

    fn finish<T>(&mut self, mut tail: VecDeque<Entry<T>>, apply: &mut impl FnMut(&Frame, T)) {
        if self.end < self.proven && tail.is_empty() {
            // The file was cut short, or blanked.
            let cut = self.damage.pop_if(|last| last.bytes.end == self.end);
            self.damage.push(Gap {
                bytes: cut.as_ref().map_or(self.end, |cut| cut.bytes.start)..self.proven,
                seqs: cut.map_or(self.next_seq..self.next_seq, |cut| cut.seqs),
            });
            self.end = self.proven;
        }
        let (mut next_offset, mut committed) = (self.end, 0);
        for (index, entry) in tail.iter().enumerate() {
            match entry {
                Entry::Sound(frame, _)
                    if (frame.offset == next_offset || fail_point!("engine/unbroken-group")) =>
                {
                    next_offset = frame.extent().end;
                    committed = if frame.is_commit || fail_point!("engine/commit-frame") {
                        index + 1
                    } else {
                        committed
                    };
                }
                _ if fail_point!("engine/unbroken-group") => {}
                _ => break,
            }
        }
        tail.drain(..committed)
            .for_each(|entry| self.accept(entry, apply));
        self.torn = tail.back().map(|last| Gap {
            bytes: self.end..last.bytes().end,
            seqs: self.next_seq..last.seqs().end.max(self.next_seq),
        });
    }
}

/// Writes the frames in `range` again and syncs them. After a failed sync they may be readable
/// although they will never reach the disk, and a second sync alone would not change that.
pub(crate) fn rewrite(
    scanner: &mut Scanner,
    file: &mut dyn File,
    range: Range<Offset>,
) -> Result<(), disk::Error> {
    let path = scanner.path().to_owned();
    let (mut chunk, mut chunk_offset) = (Vec::new(), range.start);
    scanner.seek(range.start);
    while scanner.position() < range.end {
        let frame = match scanner.next()? {
            Item::Frame(frame) => scanner.whole(&frame)?,
            Item::Bad(_) | Item::End => None,
        };
        let changed = || std::io::Error::other("it changed while the channel was being opened");
        chunk.extend_from_slice(frame.ok_or_else(changed).doing("recover", &path)?);
        if chunk.len() >= REWRITE_CHUNK_BYTES || scanner.position() >= range.end {
            fail_point!(
                "engine/rewrite-tail",
                file.write_at(&chunk, chunk_offset.0),
                Ok(())
            )
            .doing_at("write", &path, chunk_offset.0)?;
            chunk_offset = scanner.position();
            chunk.clear();
        }
    }
    fail_point!("engine/sync-tail", file.sync(), Ok(())).doing("sync", &path)
}
