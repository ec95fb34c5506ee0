//! Watching a channel's log for new events, without its lock.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::inspect::{Inspector, Ledger, Payload};
use super::search::{Filter, Query, Searched};
use super::{encoding, layout};
use crate::channel::events::Run;
use crate::channel::{Error, Result, SeqSet};
use crate::event::EventBatch;
use crate::wal::{Frame, FrameKind, KeyId, LogId, Offset, Scanner, Unpacker};

/// One poll ends with the group that goes beyond this much.
const POLL_BYTES: u64 = 4 << 20;

/// Shows the events that are committed after an [`Inspector`] was opened. It is no reader, so it
/// holds nothing up, and events may be delivered and deleted before it gets to them.
pub struct Follower {
    inspector: Inspector,
    query: Query,
    /// Where the log ends. Staying open, it can be read to its end after it has been deleted.
    tail: Option<Scanner>,
    written_by: Option<LogId>,
    unpacker: Unpacker,
}

/// A frame with its key, and its events if any may match.
type Parsed = (Frame, Payload, Option<KeyId>, EventBatch);

impl Follower {
    /// Starts where `inspector` ends.
    pub fn new(inspector: Inspector, query: Query) -> Result<Self> {
        let mut follower = Self {
            inspector,
            query,
            tail: None,
            written_by: None,
            unpacker: Unpacker::default(),
        };
        follower.open_tail()?;
        Ok(follower)
    }

    /// The channel as far as it has been followed.
    pub fn inspector(&self) -> &Inspector {
        &self.inspector
    }

    /// Calls `visit` with some of what is new, and with the ledger as of then. Unless that breaks,
    /// says whether there may be more at once. It never waits for more.
    pub fn poll<T>(
        &mut self,
        mut visit: impl FnMut(&Ledger, Searched) -> ControlFlow<T>,
    ) -> Result<ControlFlow<T, bool>> {
        // Looking first means that the tail is complete if the log has moved on.
        let (disk, dirs) = (&self.inspector.disk, &self.inspector.dirs);
        let known = self.inspector.layout.segments.last().map(|it| it.id);
        let has_moved_on = layout::newest_segment(&**disk, dirs)? != known;
        let (found, has_more) = self.read_tail()?;
        let ledger = self.inspector.ledger();
        let mut flow = found.into_iter().try_for_each(|it| visit(ledger, it));
        if has_moved_on && !has_more && flow.is_continue() {
            let missed = self.reopen()?;
            let ledger = self.inspector.ledger();
            flow = (self.inspector).search(&missed, &self.query, |it| visit(ledger, it))?;
        }
        Ok(flow.map_continue(|()| has_more || has_moved_on))
    }

    /// Moves to the present end of the log, and returns the events that lie between.
    fn reopen(&mut self) -> Result<SeqSet> {
        let old = &self.inspector;
        let new = Inspector::open(Arc::clone(&old.disk), &old.dirs)?.with_keys(old.keys.clone());
        if (old.channel_id().zip(new.channel_id())).is_some_and(|(old, new)| old != new) {
            return Err(Error::WrongDirectories {
                dir: old.dirs[0].clone(),
                problem: "now holds another channel than the one that was being followed".into(),
            });
        }
        let missed = SeqSet::from_iter([old.ledger().next_seq..new.ledger().next_seq]);
        self.inspector = new;
        self.open_tail()?;
        Ok(missed)
    }

    fn open_tail(&mut self) -> Result<()> {
        let inspector = &self.inspector;
        self.tail = None;
        if let Some((segment, end)) = inspector.layout.segments.last().zip(inspector.end())
            && let Some(mut scanner) = inspector.scan(segment)?
        {
            self.written_by = scanner.header()?.opening();
            scanner.seek(end);
            self.tail = Some(scanner);
        }
        Ok(())
    }

    /// Reads the groups that have been added to the tail, and says whether it left any.
    fn read_tail(&mut self) -> Result<(Vec<Searched>, bool)> {
        let Some(tail) = &mut self.tail else {
            return Ok((Vec::new(), false));
        };
        let (filter, keys) = (Filter::new(&self.query), &self.inspector.keys);
        let recovered = &mut self.inspector.recovered;
        let (start, salt) = (recovered.end, tail.id().salt);
        tail.retry_from(start);
        tail.set_limit(Offset(u64::MAX))?;
        let (mut frames, mut committed) = (Vec::<Parsed>::new(), 0);
        let (mut end, mut proven) = (start, start);
        // What is unsound is still being written. If it stays so, the next segment will tell.
        while end - start < POLL_BYTES
            && let Some(frame) = tail.next_adjacent()?
            && let Some(bytes) = tail.payload(&frame)?
            && let Some(payload) = Payload::parse(&frame, bytes)
        {
            let (key, mut events) = (frame.key(bytes), EventBatch::new());
            if frame.kind == FrameKind::Events && filter.times.contains(&frame.time) {
                let is_wanted = |run: &[u8]| filter.is_text_in(run);
                match encoding::decode_if(
                    &mut self.unpacker,
                    keys,
                    (&frame, salt),
                    bytes,
                    is_wanted,
                ) {
                    Ok(Some(batch)) => events = batch,
                    Ok(None) => break,
                    Err(lacking) => return Err(encoding::explain(lacking, keys, tail.path())),
                }
            }
            frames.push((frame, payload, key, events));
            proven = proven.max(frame.synced);
            if frame.is_commit {
                (committed, end) = (frames.len(), frame.extent().end);
            }
        }
        frames.truncate(committed);
        if (frames.iter()).any(|(frame, .., events)| frame.offset >= proven && !events.is_empty()) {
            fail_point!("engine/sync-before-following", tail.sync(), Ok(()))?;
        }
        let mut found = Vec::new();
        for (frame, payload, key, events) in frames {
            recovered.ledger.replay(&frame, payload, key);
            recovered.ledger.next_seq = recovered.ledger.next_seq.max(frame.seqs().end);
            let run = Run::new(frame.first_seq, frame.time, self.written_by, events.into());
            found.extend(filter.pick(run, &SeqSet::from_iter([frame.seqs()])));
        }
        recovered.end = end;
        Ok((found, end - start >= POLL_BYTES))
    }
}
