//! What a source remembers of the events that other agents have sent it, so that it takes none twice.

mod digests;

use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use self::digests::Digests;
use super::target::Target;
use super::{BatchId, ChannelWriter, Content};
use crate::channel::{Result, Seq, SeqSet, record};
use crate::codec::rpc::{Claim, Span};
use crate::event::EventBatch;
use crate::ingest::cursor_names;
use crate::wal::{LogId, Timestamp};

/// What the names of the cursors start with.
const PREFIX: &str = "hop/";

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

/// One history of a stream. There are several if the image of a running sender was resumed more
/// than once, since each copy then gives the same numbers to other events.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Variant {
    stream: LogId,
    number: u32,
}

impl Variant {
    fn all_of(stream: LogId) -> RangeInclusive<Self> {
        let [first, last] = [0, u32::MAX].map(|number| Self { stream, number });
        first..=last
    }

    /// What the names of its cursors start with.
    fn prefix(self) -> String {
        format!("{PREFIX}{}.{}/", self.stream, self.number)
    }

    /// The variant that a cursor is of, and the rest of the name.
    fn parse(name: &str) -> Option<(Self, &str)> {
        let (stream, number, rest) = match name.strip_prefix(PREFIX) {
            Some(name) => {
                let (stream, rest) = name.split_once('.')?;
                let (number, rest) = rest.split_once('/')?;
                (stream, number.parse().ok()?, rest)
            }
            // Earlier releases stored `source/NAME/hop/STREAM`.
            None => (name.rsplit_once("/hop/")?.1, 0, ""),
        };
        let stream = LogId(u64::from_str_radix(stream, 16).ok()?);
        Some((Self { stream, number }, rest))
    }
}

/// The events of one call, as the receiver names them.
pub(super) struct Received {
    low_water: Seq,
    connected: Instant,
    /// In the call's order.
    spans: Vec<(Option<Variant>, Range<Seq>)>,
    /// One for each event.
    digests: Vec<u32>,
}

/// The value of the cursor `hop/STREAM.VARIANT/source/NAME`. A source reads those of every name,
/// and writes its own, so that two sources of one channel do not overwrite each other's.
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
    /// Its cursors under other sources' names, and their targets.
    inherited: Vec<(usize, String)>,
    /// When the connection that last sent it was accepted.
    connected: Option<Instant>,
}

impl Stream {
    fn new() -> Self {
        Self {
            heard: Timestamp::default(),
            low_water: Seq(0),
            low_water_raised: Instant::now(),
            whole: SeqSet::default(),
            held: HashMap::new(),
            inherited: Vec::new(),
            connected: None,
        }
    }

    fn sets(&self) -> impl Iterator<Item = &SeqSet> {
        let held = self
            .held
            .values()
            .flat_map(|held| [&held.share, &held.whole]);
        held.chain([&self.whole])
    }

    fn has_any(&self, seqs: Range<Seq>) -> bool {
        self.sets()
            .any(|set| set.within(seqs.clone()).next().is_some())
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

/// How a variant stands to some events, from the first on.
enum Comparison {
    /// It has so many of them.
    Same(usize),
    /// It has nothing under the numbers of so many.
    Free(usize),
    /// It has another event under the first one's number.
    Differs,
}

/// For each target, the cursors that its next put removes.
type Removals = HashMap<usize, Vec<String>>;

pub(super) struct Hops {
    /// What the names of the source's own cursors end with.
    source: String,
    fingerprint: u64,
    streams: BTreeMap<Variant, Stream>,
    /// The number of ranges in all of them.
    ranges: usize,
    digests: Digests,
    removals: Removals,
}

type CursorChange = (String, Option<Vec<u8>>);

impl Hops {
    pub fn new(progress_cursor: &str, fingerprint: u64) -> Self {
        Self {
            source: progress_cursor.into(),
            fingerprint,
            streams: BTreeMap::new(),
            ranges: 0,
            digests: Digests::default(),
            removals: Removals::new(),
        }
    }

    /// Learns what earlier runs, of any source, left in the target at `index`.
    pub fn load(&mut self, index: usize, target: &Target) -> Result<()> {
        let cursors = [
            target.cursors(PREFIX)?,
            target.cursors(cursor_names::SOURCES)?,
        ];
        for (name, value) in cursors.iter().flat_map(|cursors| cursors.iter()) {
            let Some((variant, rest)) = Variant::parse(name) else {
                continue;
            };
            if let Ok(first) = rest.parse() {
                self.digests.load(index, (variant, Seq(first)), value);
            } else if let Some(cursor) = record::deserialize::<HopCursor>(value) {
                let stream = self.streams.entry(variant).or_insert_with(Stream::new);
                stream.heard = stream.heard.max(Timestamp(cursor.heard));
                stream.low_water = stream.low_water.max(cursor.low_water);
                stream.whole.extend(cursor.held.whole.iter());
                let held = stream.held.entry(index).or_default();
                held.whole.extend(cursor.held.whole.iter());
                if cursor.fingerprint == self.fingerprint {
                    held.share.extend(cursor.held.share.iter());
                }
                if rest != self.source {
                    stream.inherited.push((index, name.into()));
                }
            }
        }
        self.ranges = self.streams.values().map(Stream::ranges).sum();
        Ok(())
    }

    /// Notes that the events are being submitted to `targets`, and returns the cursors for each of
    /// those puts. `is_alone` says that the one put secures all that came before it.
    pub fn record(
        &mut self,
        received: &Received,
        targets: &[usize],
        is_alone: bool,
    ) -> Vec<Vec<CursorChange>> {
        self.make_room();
        let mut changes: Vec<Vec<_>> = Vec::new();
        for target in targets {
            let removals = self.removals.remove(target).into_iter().flatten();
            changes.push(removals.map(|name| (name, None)).collect());
        }
        let mut digests = &received.digests[..];
        for spans in received.spans.chunk_by(|a, b| a.0 == b.0) {
            let seqs = || spans.iter().map(|(_, seqs)| seqs.clone());
            let mut blocks = Vec::new();
            for seqs in seqs() {
                let own = digests.split_off(..(seqs.end - seqs.start) as usize);
                if let (Some(variant), Some(own)) = (spans[0].0, own) {
                    blocks.extend(self.digests.add((variant, seqs.start), own, targets));
                }
            }
            let Some(variant) = spans[0].0 else { continue };
            for (_, other) in self.streams.range_mut(Variant::all_of(variant.stream)) {
                other.connected.take_if(|it| *it == received.connected);
            }
            let stream = self.streams.entry(variant).or_insert_with(Stream::new);
            self.ranges -= stream.ranges();
            (stream.heard, stream.connected) = (Timestamp::now(), Some(received.connected));
            if received.low_water > stream.low_water {
                (stream.low_water, stream.low_water_raised) = (received.low_water, Instant::now());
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
            (self.digests).spend_before(variant, stream.low_water, &mut self.removals);
            for (target, changes) in targets.iter().zip(&mut changes) {
                let cursor = HopCursor {
                    fingerprint: self.fingerprint,
                    heard: stream.heard.0,
                    low_water: stream.low_water,
                    held: &stream.held[target],
                };
                let name = variant.prefix() + &self.source;
                changes.push((name, Some(record::serialize(&cursor))));
                changes.extend_from_slice(&blocks);
            }
        }
        changes
    }

    fn make_room(&mut self) {
        while (self.streams.len() > STREAMS || self.ranges > ALL_RANGES)
            && let Some((&variant, _)) = self.streams.iter().min_by_key(|(_, stream)| stream.heard)
        {
            self.forget(variant);
        }
        self.digests.make_room(&mut self.removals);
    }

    fn forget(&mut self, variant: Variant) {
        if let Some(stream) = self.streams.remove(&variant) {
            self.ranges -= stream.ranges();
            let own = |target| (target, variant.prefix() + &self.source);
            for (target, name) in stream.held.into_keys().map(own).chain(stream.inherited) {
                self.removals.entry(target).or_default().push(name);
            }
        }
        self.digests.forget(variant, &mut self.removals);
    }

    fn variants(&self, stream: LogId) -> impl DoubleEndedIterator<Item = (Variant, &Stream)> {
        let variants = self.streams.range(Variant::all_of(stream));
        variants.map(|(variant, stream)| (*variant, stream))
    }

    /// A sender whose low-water mark has fallen since it connected anew was restored from a backup,
    /// perhaps in order to send its events again. Among several variants it is just a slower one.
    fn forget_if_restored(&mut self, Hop { claim, connected }: &Hop) {
        for id in claim.spans.iter().filter_map(|span| span.stream) {
            if let [(variant, stream)] = Vec::from_iter(self.variants(id).take(2))[..]
                && claim.low_water < stream.low_water
                && *connected > stream.low_water_raised
            {
                self.forget(variant);
            }
        }
    }

    /// Compares events from `seq` on, of which there is at least one, with what `variant` has.
    fn compare(&self, variant: Variant, seq: Seq, digests: &[u32]) -> Comparison {
        if let Some(known) = self.digests.onward(variant, seq) {
            return match known
                .iter()
                .zip(digests)
                .take_while(|(a, b)| a == b)
                .count()
            {
                0 => Comparison::Differs,
                count => Comparison::Same(count),
            };
        }
        let seqs = seq..seq + digests.len() as u64;
        match self.streams.get(&variant) {
            // A sender never retries what lies below its own low-water mark.
            Some(it) if it.has_any(seq..seq + 1) && seq < it.low_water => Comparison::Differs,
            Some(it) if it.has_any(seq..seq + 1) => Comparison::Same(1),
            Some(it) if it.has_any(seqs.clone()) => Comparison::Free(1),
            _ if self.digests.has_any(variant, seqs) => Comparison::Free(1),
            _ => Comparison::Free(digests.len()),
        }
    }

    /// The variant for the first of some events, and for how many of them: the `usual` one unless
    /// that differs, or else one that has them, or else one in which their numbers are free.
    fn choose(
        &self,
        stream: LogId,
        usual: Option<Variant>,
        seq: Seq,
        digests: &[u32],
    ) -> (Variant, usize) {
        let rank = |(variant, stream): (Variant, &Stream)| {
            let follows = || stream.has_any(Seq(seq.0.saturating_sub(1))..seq);
            let (rank, count) = match self.compare(variant, seq, digests) {
                Comparison::Differs => return None,
                Comparison::Same(count) | Comparison::Free(count) if usual == Some(variant) => {
                    (0, count)
                }
                Comparison::Same(count) => (1, count),
                Comparison::Free(count) => (if follows() { 2 } else { 3 }, count),
            };
            Some((rank, variant, count))
        };
        let last = self.variants(stream).next_back();
        let number = last.map_or(0, |(last, _)| last.number.saturating_add(1));
        let best = self.variants(stream).filter_map(rank).min();
        let new = (Variant { stream, number }, digests.len());
        best.map_or(new, |(_, variant, count)| (variant, count))
    }

    /// Finds each event's variant. A sender stays with one until an event contradicts that, so that
    /// two copies' events are both taken even where they happen to be equal.
    fn receive(&self, batch: &EventBatch, Hop { claim, connected }: Hop) -> Received {
        let (digests, mut spans) = (digests::of(batch), Vec::new());
        let mut rest = &digests[..];
        for Span { stream, seqs } in claim.spans {
            let own = rest.split_off(..(seqs.end - seqs.start) as usize);
            let (Some(stream), Some(mut own)) = (stream, own) else {
                spans.push((None, seqs));
                continue;
            };
            let usual = self
                .variants(stream)
                .find(|it| it.1.connected == Some(connected));
            let (mut usual, mut seq) = (usual.map(|(variant, _)| variant), seqs.start);
            while !own.is_empty() {
                let (variant, count) = self.choose(stream, usual, seq, own);
                let (start, end) = (seq, seq + count as u64);
                (usual, seq, own) = (Some(variant), end, &own[count..]);
                match spans.last_mut() {
                    Some((last, seqs)) if (*last, seqs.end) == (usual, start) => seqs.end = end,
                    _ => spans.push((usual, start..end)),
                }
            }
        }
        Received {
            low_water: claim.low_water,
            connected,
            spans,
            digests,
        }
    }

    fn stream_of(&self, variant: Option<Variant>) -> Option<&Stream> {
        self.streams.get(&variant?)
    }
}

impl ChannelWriter {
    /// Like [`ChannelWriter::send`], for a batch that another agent may have sent before. Each channel
    /// skips the events that it has. The batch counts as committed only after all earlier ones,
    /// and so after the originals of whatever was skipped.
    ///
    /// Call it while the writer [is ready](ChannelWriter::is_ready), or else with events that no waiting
    /// batch has.
    pub fn send_hop(&mut self, mut batch: EventBatch, hop: Hop) -> Result<BatchId> {
        self.admit(&batch)?;
        self.hops.forget_if_restored(&hop);
        let received = self.hops.receive(&batch, hop);
        let spans = || (received.spans.iter()).map(|(it, seqs)| (self.hops.stream_of(*it), seqs));
        let split = if spans()
            .any(|(stream, seqs)| stream.is_some_and(|it| it.has_any(seqs.clone())))
        {
            let events = spans().flat_map(|(stream, seqs)| {
                (seqs.start.0..seqs.end.0).map(move |seq| Some((stream?, Seq(seq))))
            });
            let known: Vec<_> = events.take(batch.len()).collect();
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
        Ok(self.dispatch(split, Content::Hop(received)))
    }
}
