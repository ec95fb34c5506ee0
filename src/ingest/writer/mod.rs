//! What a source writes to: routing, fan-out, and the cursors that make replay exact.

mod batch_limits;
mod counters;
mod fan_out;
mod handover;
mod hops;
mod saved;
mod stream;
mod target;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::interceptor::Rejection;
use super::routing::{Router, Share, Split};
use super::{Routing, SideChannel, cursor_names};
use crate::channel::{Channel, Error, Result};
use crate::component::Activity;
use crate::component::metrics::{
    CommonCounters, Counter, Counters, DEAD_LETTERS, EVENTS_READ, MISSED_BY_OPTIONAL, Metric,
    UNROUTED,
};
use crate::disk::Disk;
use crate::event::EventBatch;
use batch_limits::BatchLimits;
use counters::BatchCounters;
pub(crate) use handover::Handover;
pub use hops::Hop;
use hops::Hops;
pub(crate) use saved::SavedCursors;
pub(crate) use stream::StreamCursor;
pub use stream::{Position, Resume, SourceRange, StreamId};
use target::{Sender, Target};

const REPEATS_SKIPPED: Metric = Metric::counter(
    "repeats_skipped_total",
    ["repeat skipped", "repeats skipped"],
    "Events that came again, and were already stored.",
);
const DROPPED_BY_INTERCEPTORS: Metric = Metric::counter(
    "dropped_by_interceptors_total",
    ["dropped by interceptors", "dropped by interceptors"],
    "Events that an interceptor dropped.",
);

/// Numbers the batches that a [`ChannelWriter`] is given, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BatchId(u64);

/// Everywhere that a source's events can go.
#[derive(Clone)]
pub struct Destinations {
    /// Its channels with their names, in the order that the selector's routes count them.
    pub channels: Vec<(String, Channel)>,
    /// For events that an interceptor rejects or that are too large. It must accept larger events
    /// than `channels` do.
    pub dead_letters: SideChannel,
    /// For events that the selector has no channel for.
    pub unrouted: SideChannel,
}

/// Carries a source's batches to its channels, exactly once and without ever blocking.
///
/// A batch that [`send`](ChannelWriter::send) accepts will reach its channels however long they are full
/// or failing, so a source handles no channel errors. A replayable source says where each batch
/// came from; after a crash it [resumes](ChannelWriter::take_resumed), and each channel skips what it has.
pub struct ChannelWriter {
    disk: Arc<dyn Disk>,
    sender: Sender,
    router: Router,
    fingerprint: u64,
    batch_limits: BatchLimits,
    keep_alive: Duration,
    /// The channels, then dead letters, then unrouted events.
    targets: Vec<Target>,
    next_batch: BatchId,
    /// Batches that have not found room yet.
    waiting: VecDeque<Delivery>,
    /// Where each submitted batch that is not yet secured ends.
    ends: VecDeque<(BatchId, StreamId, Position)>,
    streams: BTreeMap<StreamId, Stream>,
    resumed: Vec<Resume>,
    /// The batch that stands for what a replaced source left in memory channels.
    inherited: Option<BatchId>,
    hops: Hops,
    counts: Counts,
    counters: BatchCounters,
}

struct Stream {
    /// Every channel has secured its events before this.
    mark: Position,
    /// Whether every channel's cursor has this mark, or will.
    is_saved: bool,
}

struct Delivery {
    batch: BatchId,
    shares: Vec<Share>,
    content: Content,
    /// When it first found an optional channel full.
    waiting_since: Option<Instant>,
}

enum Content {
    /// Events, and where they end if they are from a stream.
    Events(Option<(StreamId, Position)>),
    /// Events from another agent.
    Hop(hops::Received),
    /// The streams' cursors are to be brought up to date, or removed if they are forgotten.
    Cursors(Vec<StreamId>),
}

struct Counts {
    read: Counter,
    repeats: Counter,
    filtered: Counter,
    unrouted: Counter,
    dead_letters: Counter,
}

impl ChannelWriter {
    /// Reads the cursors that the source called `name` left in its channels.
    /// `waker` is woken whenever [`ChannelWriter::pump`] has something to do.
    pub fn open(
        name: &str,
        routing: Routing,
        destinations: Destinations,
        counters: &Counters,
        disk: Arc<dyn Disk>,
        waker: Waker,
    ) -> Result<Self> {
        let channels = destinations.channels.iter().map(|(_, channel)| channel);
        let keep_alive = channels.clone().map(|it| it.limits().keep_alive).max();
        let batch_limits = BatchLimits::new(channels.cloned().collect(), routing.selector.routes());
        let channel_count = destinations.channels.len();
        let run = disk.random();
        // A fingerprint that no later run shares keeps it from skipping anything.
        let fingerprint =
            if routing.is_repeatable() || fail_point!("pipeline/random-routing-skips-nothing") {
                routing.fingerprint
            } else {
                run
            };
        let router = Router::new(name, routing, &destinations);
        let targets = (destinations.channels.into_iter())
            .map(|(name, channel)| Target::new(format!("channel {name}"), channel.into()))
            .chain([
                Target::new("dead letters".into(), destinations.dead_letters),
                Target::new("unrouted events".into(), destinations.unrouted),
            ]);
        let counts = Counts {
            read: counters.counter(&EVENTS_READ),
            repeats: counters.counter(&REPEATS_SKIPPED),
            filtered: counters.counter(&DROPPED_BY_INTERCEPTORS),
            unrouted: counters.counter(&UNROUTED),
            dead_letters: counters.counter(&DEAD_LETTERS),
        };
        let progress_cursor = cursor_names::of_source(name);
        let mut writer = Self {
            disk,
            hops: Hops::new(&progress_cursor, fingerprint),
            sender: Sender {
                progress_cursor,
                run,
                waker,
                channels: channel_count,
                may_give_up: false,
                missed: counters.counter(&MISSED_BY_OPTIONAL),
            },
            router,
            fingerprint,
            batch_limits,
            keep_alive: keep_alive.unwrap_or_default(),
            targets: targets.collect(),
            next_batch: BatchId::default(),
            waiting: VecDeque::new(),
            ends: VecDeque::new(),
            streams: BTreeMap::new(),
            resumed: Vec::new(),
            inherited: None,
            counts,
            counters: BatchCounters::new(counters),
        };
        writer.read_cursors()?;
        Ok(writer)
    }

    fn read_cursors(&mut self) -> Result<()> {
        let mut resumed = BTreeMap::new();
        for (index, target) in self.targets.iter_mut().enumerate() {
            let cursors = target.stored_cursors(&self.sender)?;
            self.hops.load(index, target)?;
            for (stream, cursor) in self.sender.streams_in(&cursors) {
                let held = cursor.held.unwrap_or_else(|| cursor.mark.clone());
                let resume = resumed.entry(stream).or_insert_with(|| Resume {
                    stream,
                    from: cursor.mark.clone(),
                    furthest: held.clone(),
                });
                if cursor.mark.offset > resume.from.offset {
                    resume.from = cursor.mark;
                }
                if held.offset > resume.furthest.offset {
                    resume.furthest = held.clone();
                }
                let is_same_routing = cursor.fingerprint == self.fingerprint;
                target.held.insert(
                    stream,
                    ((is_same_routing || fail_point!("pipeline/new-routing-skips-nothing"))
                        && !fail_point!("pipeline/skip-held"))
                    .then_some(held),
                );
            }
        }
        for (&id, resume) in &resumed {
            let stream = Stream {
                mark: resume.from.clone(),
                is_saved: true,
            };
            self.streams.insert(id, stream);
        }
        self.resumed = resumed.into_values().collect();
        Ok(())
    }

    /// The streams that earlier runs left. The source reads on in each, or forgets it.
    pub fn take_resumed(&mut self) -> Vec<Resume> {
        std::mem::take(&mut self.resumed)
    }

    /// Shows samples of the events to whoever listens to `tap`.
    pub(crate) fn attach(&mut self, tap: super::Tap) {
        self.router.tap = tap;
    }

    /// The waker of the source's thread, for whatever else the source waits on.
    pub fn waker(&self) -> &Waker {
        &self.sender.waker
    }

    /// So many events are always allowed in one batch.
    pub fn max_batch_events(&self) -> usize {
        self.batch_limits.transaction
    }

    /// The most events that a batch should have at present, if nobody has chosen its size and it
    /// cannot be withdrawn. That may be more than [`ChannelWriter::max_batch_events`].
    pub(crate) fn bulk_events(&self) -> usize {
        self.batch_limits.bulk
    }

    /// How many times as much as usual to read for such a batch.
    pub(crate) fn bulk_reads(&self) -> usize {
        self.batch_limits.reads
    }

    /// How long a batch that can be refused should wait for room: its channels' longest keep-alive.
    pub fn keep_alive(&self) -> Duration {
        self.keep_alive
    }

    /// Whether every batch so far has found room. A source reads no more while this is false.
    pub fn is_ready(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Begins a stream. It is stored with its first events, or by [`ChannelWriter::save_marks`].
    pub fn open_stream(&mut self, start: Position) -> StreamId {
        let id = StreamId(self.disk.random());
        let stream = Stream {
            mark: start,
            is_saved: false,
        };
        self.streams.insert(id, stream);
        id
    }

    /// The position before which a crash can lose nothing of `stream`.
    pub fn mark(&self, stream: StreamId) -> Option<&Position> {
        self.streams.get(&stream).map(|stream| &stream.mark)
    }

    /// Removes a stream's cursors. Whatever stops the input from being read again, such as
    /// renaming a file, must be durable first.
    pub fn forget(&mut self, stream: StreamId) {
        self.streams.remove(&stream);
        match self
            .waiting
            .back_mut()
            .map(|delivery| &mut delivery.content)
        {
            Some(Content::Cursors(streams)) => streams.push(stream),
            _ => drop(self.enqueue(Vec::new(), Content::Cursors(vec![stream]))),
        }
    }

    /// Stores each stream's [mark](ChannelWriter::mark) in every channel. Batches carry marks along
    /// anyway, so this is for a stream that starts in mid-file, and for a clean stop.
    pub fn save_marks(&mut self) {
        let unsaved = self
            .streams
            .iter_mut()
            .filter(|(_, stream)| !stream.is_saved);
        let streams: Vec<_> = unsaved
            .map(|(id, stream)| {
                stream.is_saved = true;
                *id
            })
            .collect();
        if !streams.is_empty() {
            self.enqueue(Vec::new(), Content::Cursors(streams));
        }
    }

    /// Routes a batch and starts it on its way. `from` is `None` if it cannot be read again.
    /// An empty batch just moves its stream's position.
    ///
    /// Can fail only if the batch has more than [`ChannelWriter::max_batch_events`].
    pub fn send(&mut self, batch: EventBatch, from: Option<SourceRange<'_>>) -> Result<BatchId> {
        self.send_but(batch, Vec::new(), from)
    }

    /// Like [`ChannelWriter::send`], but the `unusable` events go to dead letters as they are.
    pub(crate) fn send_but(
        &mut self,
        batch: EventBatch,
        unusable: Vec<Rejection>,
        from: Option<SourceRange<'_>>,
    ) -> Result<BatchId> {
        self.admit(&batch)?;
        let held_to = |target: &Target, from: &SourceRange| {
            let held = target.held.get(&from.stream)?.as_ref()?.offset;
            (held >= *from.event_ends.first()?).then_some(held)
        };
        let split = match &from {
            Some(from)
                if self
                    .targets
                    .iter()
                    .any(|target| held_to(target, from).is_some()) =>
            {
                let held: Vec<_> = self
                    .targets
                    .iter()
                    .map(|target| held_to(target, from))
                    .collect();
                self.router.split(batch, unusable, |target, origin| {
                    let end = from.event_ends.get(origin);
                    held[target].zip(end).is_none_or(|(held, end)| *end > held)
                })
            }
            _ => self.router.split(batch, unusable, |_, _| true),
        };
        let end = from.map(|from| (from.stream, from.end));
        Ok(self.dispatch(split, Content::Events(end)))
    }

    fn admit(&mut self, batch: &EventBatch) -> Result<()> {
        let (events, limit) = (batch.len() as u64, self.batch_limits.largest as u64);
        Error::check_limit("the number of events in a batch", events, limit)?;
        self.counts.read.add(events);
        self.counters.receive(self.next_batch, events);
        Ok(())
    }

    fn dispatch(&mut self, split: Split, content: Content) -> BatchId {
        self.counts.filtered.add(split.filtered);
        self.counts.unrouted.add(split.unrouted);
        self.counts.dead_letters.add(split.dead_letters);
        let id = self.enqueue(split.shares, content);
        // Whatever stops the batch now stops it in the next `pump` too, which reports it.
        let _ = self.advance();
        id
    }

    /// Says whether the next batches may be [withdrawn](ChannelWriter::withdraw). They then never run
    /// ahead of a memory channel's capacity, from where they could not be.
    #[cfg(feature = "net")]
    pub(crate) fn set_may_give_up(&mut self, may_give_up: bool) {
        self.sender.may_give_up = may_give_up;
    }

    /// Takes back `batch` and all after it if it is still waiting for room, so that no channel gets
    /// them. Only for batches of no stream, whose sender can be told to try again.
    pub fn withdraw(&mut self, batch: BatchId) -> bool {
        let start = self
            .waiting
            .partition_point(|earlier| earlier.batch < batch);
        let is_plain = |delivery: &Delivery| {
            matches!(delivery.content, Content::Events(None) | Content::Hop(_))
        };
        let is_waiting = self.waiting.get(start).is_some_and(|it| it.batch == batch);
        let can_withdraw = is_waiting && self.waiting.range(start..).all(is_plain);
        if can_withdraw {
            self.waiting.truncate(start);
            self.counters.refuse_from(batch);
        }
        can_withdraw
    }

    /// Whether `batch`, and all before it, are committed in all their channels.
    pub fn is_committed(&self, batch: BatchId) -> bool {
        batch < self.first_open(Target::first_uncommitted)
    }

    /// Whether a crash can no longer lose `batch` or any before it. Only then may a source rename
    /// or delete what it read. With a memory channel this comes later than the commit.
    pub fn is_secured(&self, batch: BatchId) -> bool {
        batch < self.first_open(Target::first_unsecured)
    }

    /// Moves batches on as far as they can go now. [`Activity::Idle`] means that all are committed.
    /// An error says why a channel takes nothing; the batches are kept, and the next call tries again.
    pub fn pump(&mut self) -> anyhow::Result<Activity> {
        self.batch_limits.refresh();
        let retry = self.advance()?;
        if self.first_open(Target::first_uncommitted) == self.next_batch {
            return Ok(Activity::Idle(None));
        }
        Ok(Activity::Waiting(retry))
    }

    /// Says that no further batch is at hand. Until then, channels put their syncs off briefly so
    /// that more batches share each.
    pub fn hurry(&self) {
        self.targets.iter().for_each(Target::hurry);
    }

    /// Says whether the batches that follow are calls with a single event, which are counted apart.
    #[cfg(feature = "net")]
    pub(crate) fn count_as_single_calls(&mut self, are_single: bool) {
        self.counters.are_single = are_single;
    }

    pub(crate) fn common(&self) -> &CommonCounters {
        self.counters.common()
    }

    /// Changes whenever a batch finds room, is committed or is secured.
    pub(crate) fn progress(&self) -> [BatchId; 3] {
        [
            |_: &Target| None,
            Target::first_uncommitted,
            Target::first_unsecured,
        ]
        .map(|stage| self.first_open(stage))
    }

    fn enqueue(&mut self, shares: Vec<Share>, content: Content) -> BatchId {
        let batch = self.next_batch;
        self.next_batch.0 += 1;
        self.waiting.push_back(Delivery {
            batch,
            shares,
            content,
            waiting_since: None,
        });
        batch
    }

    fn first_open(&self, in_target: impl Fn(&Target) -> Option<BatchId>) -> BatchId {
        let waiting = self.waiting.front().map(|delivery| delivery.batch);
        let open = self.targets.iter().filter_map(in_target).chain(waiting);
        open.min().unwrap_or(self.next_batch)
    }
}
