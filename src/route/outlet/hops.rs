//! What a source remembers of the events that other agents have sent it, so that it takes none twice.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{BatchId, Content, Outlet};
use crate::channel::{Cursors, Result, Seq, SeqSet, record};
use crate::codec::rpc::Claim;
use crate::event::EventBatch;
use crate::wal::{LogId, Timestamp};

// Past these, the oldest ranges and the longest silent streams are forgotten, which can only
// cause duplicates.
const RANGES_PER_SET: usize = 1024;
const STREAMS: usize = 10_000;
const ALL_RANGES: usize = 200_000;

/// Where a batch of another agent came from.
#[derive(Clone, Debug)]
pub struct Hop {
    /// Names each of its events.
    pub claim: Claim,
    /// When its connection was accepted.
    pub connected: Instant,
}

impl Hop {
    /// The same for the events at `indexes`.
    pub fn part(&self, indexes: Range<usize>) -> Self {
        Self {
            claim: self.claim.part(indexes),
            connected: self.connected,
        }
    }
}

/// The value of the cursor `source/NAME/hop/STREAM`.
#[derive(Serialize, Deserialize)]
struct HopCursor<H = Held> {
    /// The routing under which the share is true.
    fingerprint: u64,
    heard: u32,
    low_water: Seq,
    held: H,
}

/// What one channel knows of a stream.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Held {
    /// Of these events, it has those that are routed to it.
    share: SeqSet,
    /// These are in all their channels, whatever the routing was.
    whole: SeqSet,
}

struct Stream {
    heard: Timestamp,
    low_water: Seq,
    low_water_raised: Instant,
    /// The events that are in all their channels, or submitted to them and so sure to arrive.
    whole: SeqSet,
    /// For each target that has a cursor for it.
    held: HashMap<usize, Held>,
}

impl Stream {
    fn new() -> Self {
        Self {
            heard: Timestamp::default(),
            low_water: Seq(0),
            low_water_raised: Instant::now(),
            whole: SeqSet::default(),
            held: HashMap::new(),
        }
    }

    fn sets(&self) -> impl Iterator<Item = &SeqSet> {
        let held = self
            .held
            .values()
            .flat_map(|held| [&held.share, &held.whole]);
        held.chain([&self.whole])
    }

    fn ranges(&self) -> usize {
        self.sets().map(SeqSet::ranges).sum()
    }

    /// A range that reaches the low-water mark is kept whole. That costs nothing, and stops a call
    /// that lingered on a dead connection from repeating events.
    fn prune(&mut self) {
        let held = self
            .held
            .values_mut()
            .flat_map(|held| [&mut held.share, &mut held.whole]);
        for set in held.chain([&mut self.whole]) {
            let excess = set.ranges().saturating_sub(RANGES_PER_SET);
            let is_spent = |(index, range): &(usize, Range<Seq>)| {
                *index < excess || range.end < self.low_water
            };
            if let Some((_, last)) = set.iter().enumerate().take_while(is_spent).last() {
                set.remove(Seq(0)..last.end);
            }
        }
    }
}

pub(super) struct Hops {
    prefix: String,
    fingerprint: u64,
    streams: HashMap<LogId, Stream>,
    /// The number of ranges in all of them.
    ranges: usize,
    /// For each target, the forgotten streams whose cursors its next put removes.
    forgotten: HashMap<usize, Vec<LogId>>,
}

type CursorChange = (String, Option<Vec<u8>>);

impl Hops {
    pub fn new(progress_cursor: &str, fingerprint: u64) -> Self {
        Self {
            prefix: format!("{progress_cursor}/hop/"),
            fingerprint,
            streams: HashMap::new(),
            ranges: 0,
            forgotten: HashMap::new(),
        }
    }

    /// Learns what earlier runs left in a target.
    pub fn load(&mut self, target: usize, cursors: &Cursors) {
        let parse = |(name, value): (&str, &[u8])| {
            let id = u64::from_str_radix(name.strip_prefix(&self.prefix)?, 16).ok()?;
            Some((LogId(id), record::deserialize::<HopCursor>(value)?))
        };
        for (id, mut cursor) in cursors.iter().filter_map(parse) {
            if cursor.fingerprint != self.fingerprint {
                cursor.held.share = SeqSet::default();
            }
            let stream = self.streams.entry(id).or_insert_with(Stream::new);
            stream.heard = stream.heard.max(Timestamp(cursor.heard));
            stream.low_water = stream.low_water.max(cursor.low_water);
            stream.whole.extend(cursor.held.whole.iter());
            stream.held.insert(target, cursor.held);
        }
        self.ranges = self.streams.values().map(Stream::ranges).sum();
    }

    /// Notes that the claimed events are being submitted to `targets`, and returns the cursors for
    /// each of those puts. `is_alone` says that the one put secures all that came before it.
    pub fn record(
        &mut self,
        claim: &Claim,
        targets: &[usize],
        is_alone: bool,
    ) -> Vec<Vec<CursorChange>> {
        self.make_room();
        let mut changes: Vec<Vec<_>> = Vec::new();
        for target in targets {
            let forgotten = self.forgotten.remove(target).into_iter().flatten();
            changes.push(
                forgotten
                    .map(|id| (format!("{}{id}", self.prefix), None))
                    .collect(),
            );
        }
        for spans in claim.spans.chunk_by(|a, b| a.stream == b.stream) {
            let Some(id) = spans[0].stream else { continue };
            let seqs = || spans.iter().map(|span| span.seqs.clone());
            let stream = self.streams.entry(id).or_insert_with(Stream::new);
            self.ranges -= stream.ranges();
            stream.heard = Timestamp::now();
            if claim.low_water > stream.low_water {
                (stream.low_water, stream.low_water_raised) = (claim.low_water, Instant::now());
            }
            stream.whole.extend(seqs());
            for target in targets {
                let held = stream.held.entry(*target).or_default();
                if is_alone {
                    held.whole.clone_from(&stream.whole);
                } else {
                    held.share.extend(seqs());
                }
            }
            stream.prune();
            self.ranges += stream.ranges();
            for (target, changes) in targets.iter().zip(&mut changes) {
                let cursor = HopCursor {
                    fingerprint: self.fingerprint,
                    heard: stream.heard.0,
                    low_water: stream.low_water,
                    held: &stream.held[target],
                };
                changes.push((
                    format!("{}{id}", self.prefix),
                    Some(record::serialize(&cursor)),
                ));
            }
        }
        changes
    }

    fn make_room(&mut self) {
        while (self.streams.len() > STREAMS || self.ranges > ALL_RANGES)
            && let Some((&id, _)) = self.streams.iter().min_by_key(|(_, stream)| stream.heard)
        {
            self.forget(id);
        }
    }

    fn forget(&mut self, id: LogId) {
        if let Some(stream) = self.streams.remove(&id) {
            self.ranges -= stream.ranges();
            for target in stream.held.into_keys() {
                self.forgotten.entry(target).or_default().push(id);
            }
        }
    }

    /// A sender whose low-water mark has fallen since it connected anew was restored from a backup,
    /// perhaps in order to send its events again.
    fn forget_if_restored(&mut self, Hop { claim, connected }: &Hop) {
        for id in claim.spans.iter().filter_map(|span| span.stream) {
            if let Some(stream) = self.streams.get(&id)
                && claim.low_water < stream.low_water
                && *connected > stream.low_water_raised
            {
                self.forget(id);
            }
        }
    }

    fn knows_any_of(&self, claim: &Claim) -> bool {
        claim.spans.iter().any(|span| {
            let stream = span.stream.and_then(|id| self.streams.get(&id));
            let mut sets = stream.into_iter().flat_map(Stream::sets);
            sets.any(|set| set.within(span.seqs.clone()).next().is_some())
        })
    }
}

impl Outlet {
    /// Like [`Outlet::send`], for a batch that another agent may have sent before. Each channel
    /// skips the events that it has. The batch counts as committed only after all earlier ones,
    /// and so after the originals of whatever was skipped.
    ///
    /// Call it while the outlet [is ready](Outlet::is_ready), or else with events that no waiting
    /// batch has.
    pub fn send_hop(&mut self, mut batch: EventBatch, hop: Hop) -> Result<BatchId> {
        self.admit(&batch)?;
        self.hops.forget_if_restored(&hop);
        let split = if self.hops.knows_any_of(&hop.claim) {
            let find = |(id, seq): (Option<LogId>, Seq)| Some((self.hops.streams.get(&id?)?, seq));
            let known: Vec<_> = hop.claim.events().take(batch.len()).map(find).collect();
            let (before, mut events) = (batch.len(), known.iter());
            batch.retain(|_| !matches!(events.next(), Some(Some((stream, seq))) if stream.whole.contains(*seq)));
            self.counts.repeats.add((before - batch.len()) as u64);
            self.router.split(batch, Vec::new(), |target, origin| {
                let Some(Some((stream, seq))) = known.get(origin) else {
                    return true;
                };
                !stream
                    .held
                    .get(&target)
                    .is_some_and(|held| held.share.contains(*seq))
            })
        } else {
            self.router.split(batch, Vec::new(), |_, _| true)
        };
        Ok(self.dispatch(split, Content::Hop(hop.claim)))
    }
}
