//! One client's time in the group, which ends at an error that the client cannot get over.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaTopic;
use rdkafka::{Message, Offset};

use super::bounds::LOOKUP_TIMEOUT;
use super::membership::{Listener, at, list_of, offset_of, partition_of, partitions_in};
use super::state::Progress;
use super::tag::Identities;
use super::topics::{Found, Topics};
use super::{Chunk, Options, Partition, ReadEpoch, Shared};
use crate::component::metrics::{Counter, MS_COMMITTING, MS_FETCHING};
use crate::component::metrics::{Gauge, UNREAD_EVENTS};
use crate::component::{Error, ErrorKind};
use crate::connectors::kafka::background::Stopwatch;
use crate::connectors::kafka::errors::{code_of, kind_of, no_leader};
use crate::connectors::kafka::native::Watched;
use crate::connectors::kafka::record::rejection;
use crate::disk::unless_panicking;
use crate::event::{EventBatch, HeaderMap};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// A chunk takes no further record once it has this many bytes.
const CHUNK_BYTES: usize = 512 << 10;
/// How often the partitions' ends are looked at while they are unknown or ahead of us. Nothing
/// announces a fetch that brought no record.
const TICK: Duration = Duration::from_millis(50);
/// How soon topics are looked for again while one is missing, or no broker answers.
const RETRY: Duration = Duration::from_secs(1);
/// How often in a row that must happen to count as a failure.
const MISSES: u32 = 3;
/// How long after a broken connection leaders are watched. A cluster takes some seconds to notice
/// that a broker is gone.
const WATCH_LEADERS: Duration = Duration::from_secs(30);
/// How often brokers are asked what no fetch tells: whether they answer while no record comes, and
/// where partitions end while fetching is paused.
const CHECK_INTERVAL: Duration = Duration::from_secs(4);
/// How often topics that bring records are checked to be the same topics still. What was read of
/// a new one before that is read again.
const IDENTIFY_INTERVAL: Duration = Duration::from_secs(2);
/// How long the owner may have no room before fetching pauses. Only a paused client can be polled
/// for the group's requests without also bringing records.
const PAUSE_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Session<'a> {
    pub options: &'a Options,
    pub shared: &'a Shared,
    pub client: Watched<BaseConsumer<Listener>>,
    pub subscribed: Found,
    pub identities: Identities,
    last_identified: Instant,
    /// Whether a partition's offsets have fallen since then, as those of a new topic do.
    has_gone_back: Cell<bool>,
    pub first_topics: &'a mut Option<Vec<String>>,
    pub next_commit: Instant,
    pub commit_watch: Stopwatch,
    pub committing_time: Counter,
    fetch_watch: Stopwatch,
    fetching_time: Counter,
    next_tick: Instant,
    last_search: Option<Instant>,
    last_record: Instant,
    last_broken: Option<Instant>,
    last_ends_lookup: Instant,
    lag: Gauge,
    misses: u32,
    full_since: Option<Instant>,
    /// Not as the client's own list, which would keep the client from ever being dropped.
    paused: Option<BTreeSet<Partition>>,
}

/// A chunk that is being filled.
struct OpenChunk {
    chunk: Chunk,
    /// Only compared, which is quicker than the topic's name.
    topic: *mut RDKafkaTopic,
    bytes: usize,
}

impl<'a> Session<'a> {
    pub fn new(
        options: &'a Options,
        shared: &'a Shared,
        first_topics: &'a mut Option<Vec<String>>,
    ) -> anyhow::Result<Self> {
        let listener = Listener {
            reporter: Arc::clone(&shared.reporter),
            rebalance: Mutex::default(),
            is_closing: AtomicBool::new(false),
        };
        let client = options.client.load()?.create_with_context(listener)?;
        let client = Watched::consumer(client, &shared.control.signal);
        Ok(Self {
            options,
            shared,
            client: client.context("the Kafka client has no group")?,
            subscribed: Found::default(),
            identities: Identities::default(),
            last_identified: Instant::now(),
            has_gone_back: Cell::new(false),
            first_topics,
            next_commit: Instant::now(),
            commit_watch: Stopwatch::default(),
            committing_time: options.counters.counter(&MS_COMMITTING),
            fetch_watch: Stopwatch::default(),
            fetching_time: options.counters.counter(&MS_FETCHING),
            next_tick: Instant::now(),
            last_search: None,
            last_record: Instant::now(),
            last_broken: None,
            last_ends_lookup: Instant::now(),
            lag: options.counters.gauge(&UNREAD_EVENTS),
            misses: 0,
            full_since: None,
            paused: None,
        })
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        let result = unless_panicking(|| self.serve()).unwrap_or_else(|panic| Err(panic.into()));
        self.commit();
        let mut state = self.shared.state.lock();
        state.recall(|_| true);
        state
            .progress
            .values_mut()
            .for_each(|it| it.is_owned = false);
        state.is_assigned = false;
        drop(state);
        let listener = self.client.context();
        listener.is_closing.store(true, Ordering::Relaxed);
        result
    }

    fn serve(&mut self) -> anyhow::Result<()> {
        while !self.shared.control.is_stopping() {
            let mut state = self.shared.state.lock();
            let limit = self.options.client.max_poll_interval;
            if state.unasked_since.is_some_and(|it| it.elapsed() > limit) {
                state.is_wanted = false;
                self.shared.reporter.warn(
                    "its records have found no room or taker for max.poll.interval.ms, \
                     so it leaves its partitions to the rest of the group for now",
                );
                break;
            }
            let is_full = state.is_full();
            drop(state);
            if !is_full {
                self.resume()?;
                self.full_since = None;
            } else if self.full_since.get_or_insert_with(Instant::now).elapsed() > PAUSE_AFTER {
                self.pause()?;
            }
            let may_poll = !is_full || self.paused.is_some();
            if may_poll {
                let read = self.read();
                let rebalance = self.client.context().rebalance.lock().take();
                rebalance
                    .map_or(Ok(()), |it| self.rebalance(it))
                    .and(read)?;
            }
            let next = self.run_timers()?;
            if !may_poll || !self.client.has_events() {
                let timeout = next.saturating_duration_since(Instant::now());
                self.shared.control.signal.wait(Some(timeout));
            }
        }
        Ok(())
    }

    /// Polls until it has a full chunk, or the client has no more or something else.
    fn read(&mut self) -> anyhow::Result<()> {
        let start = Instant::now();
        let (mut filling, mut headers) = (None::<OpenChunk>, HeaderMap::new());
        let mut failure = None;
        while let Some(polled) = self.client.poll(Duration::ZERO) {
            let record = match polled {
                Ok(record) => record,
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            };
            let mut is_last = false;
            if let Some(filled) = filling.take_if(|it| !it.is_continued_by(&record)) {
                self.enqueue(filled.chunk);
                is_last = self.shared.state.lock().is_full();
            }
            if filling.is_none() {
                filling = self.begin(&record);
            }
            let Some(OpenChunk { chunk, bytes, .. }) = &mut filling else {
                continue;
            };
            let (decoder, topic) = (&self.options.decoder, &chunk.epoch.partition.topic);
            decoder.push(&record, topic, &mut headers, &mut chunk.events);
            chunk.ends.push(record.offset() as u64 + 1);
            *bytes += chunk
                .events
                .get(chunk.ends.len() - 1)
                .map_or(0, |it| it.size());
            if is_last || *bytes >= CHUNK_BYTES || chunk.ends.len() >= self.options.batch_size {
                break;
            }
        }
        if let Some(filled) = filling {
            self.enqueue(filled.chunk);
            self.shared.reporter.note_answer();
            self.last_record = start;
        }
        let millis = self.fetch_watch.millis(start.elapsed());
        self.fetching_time.add(millis);
        failure.map_or(Ok(()), |error| self.classify(&error))
    }

    /// `None` if the record is of a partition that is not ours.
    fn begin(&self, record: &BorrowedMessage<'_>) -> Option<OpenChunk> {
        let partition = Partition {
            topic: record.topic().into(),
            index: record.partition(),
        };
        let offset = u64::try_from(record.offset()).ok()?;
        let mut state = self.shared.state.lock();
        let progress = state
            .progress
            .get_mut(&partition)
            .filter(|it| it.is_owned)?;
        if offset < progress.fetched {
            // The partition has lost its end, so its offsets now stand for other records.
            *progress = Progress::new(crate::disk::os().random(), offset);
            progress.is_owned = true;
            self.has_gone_back.set(true);
        }
        let chunk = Chunk {
            epoch: ReadEpoch {
                partition,
                id: progress.id,
            },
            start: progress.fetched,
            ends: Vec::new(),
            events: EventBatch::new(),
            rejections: Vec::new(),
        };
        Some(OpenChunk {
            chunk,
            topic: record.topic_ptr(),
            bytes: 0,
        })
    }

    fn enqueue(&self, mut chunk: Chunk) {
        let (events, malformed) = self.options.decoder.finish(chunk.events);
        chunk.events = events;
        let Partition { topic, index } = &chunk.epoch.partition;
        for (at, problem) in malformed {
            let offset = chunk.ends[at] - 1;
            let place = format!("offset {offset} of partition {index} of {topic}");
            chunk.rejections.push(rejection(at, &place, problem));
        }
        self.shared.state.lock().push(chunk);
    }

    /// Fails unless the client gets over the error by itself, and without skipping a record.
    fn classify(&mut self, error: &KafkaError) -> anyhow::Result<()> {
        match code_of(error) {
            Code::AllBrokersDown => self.shared.state.lock().waiters.wake_all(),
            Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition => {
                self.misses = self.misses.max(1);
            }
            Code::BrokerTransportFailure
            | Code::Resolve
            | Code::Authentication
            | Code::SSL
            | Code::OperationTimedOut => self.last_broken = Some(Instant::now()),
            code => bail!(kind_of(code).error(format_args!(
                "cannot read from Kafka: {}",
                self.shared.reporter.last_reason()
            ))),
        }
        Ok(())
    }

    /// Does what is due, and says when something next is.
    fn run_timers(&mut self) -> anyhow::Result<Instant> {
        let interval = self.search_interval();
        let is_search_due = self.last_search.is_none_or(|at| at.elapsed() >= interval);
        if is_search_due {
            self.search()?;
        }
        let now = Instant::now();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.note_positions()?;
        }
        let is_commit_due =
            (self.shared.state.lock().progress.values()).any(Progress::is_uncommitted);
        let has_read_on = is_commit_due && self.last_identified.elapsed() >= IDENTIFY_INTERVAL;
        if self.has_gone_back.take() || is_search_due || has_read_on {
            self.identify()?;
        }
        if is_commit_due && now >= self.next_commit {
            self.commit();
        }
        let is_settled = self.shared.state.lock().backlog(&[]) == Some(0);
        let next = [
            Some(now + RETRY),
            is_commit_due.then_some(self.next_commit),
            (!is_settled).then_some(self.next_tick),
        ];
        Ok(next.into_iter().flatten().min().unwrap_or(now))
    }

    fn search_interval(&self) -> Duration {
        let is_troubled = self.misses > 0
            || self.shared.reporter.outage().is_some()
            || !self.shared.state.lock().leaderless.is_empty()
            || self
                .last_broken
                .is_some_and(|at| at.elapsed() < WATCH_LEADERS);
        let age = self.options.client.metadata_age;
        let is_silent = self.last_record.elapsed() >= CHECK_INTERVAL;
        match &self.options.topics {
            _ if is_troubled => RETRY,
            // A pattern asks for all of a cluster's topics, which is too much to do often.
            Topics::Listed(_) if is_silent => age.min(CHECK_INTERVAL),
            _ => age,
        }
    }

    /// Subscribes to the topics that exist. That also shows whether any broker answers.
    fn search(&mut self) -> anyhow::Result<()> {
        // Short at first, since errors are not polled for meanwhile, and closing has to wait.
        let is_disconnected = self.shared.reporter.outage().is_some();
        let doublings = if is_disconnected {
            0
        } else {
            self.misses.min(MISSES)
        };
        let topics = &self.options.topics;
        let found = topics.find(&*self.client, RETRY * (1 << doublings))?;
        self.last_search = Some(Instant::now());
        let Some(found) = found else {
            self.miss(ErrorKind::Timeout.error("no Kafka broker answers"), true);
            return Ok(());
        };
        self.shared.reporter.note_answer();
        let missing = topics.missing_from(&found);
        let mut state = self.shared.state.lock();
        if self.misses >= MISSES {
            state.failure = None;
        }
        let has_changed = found.names().ne(self.subscribed.names());
        if has_changed || found.is_empty() {
            state.is_assigned = found.is_empty() && missing.is_none();
        }
        state.leaderless = found.leaderless();
        let leaderless = state.leaderless.first().cloned();
        state.waiters.wake_all();
        drop(state);
        if let Some(Partition { topic, index }) = leaderless {
            self.shared.reporter.warn(&no_leader(&topic, index).message);
        }
        match missing {
            Some(name) => {
                let problem = ErrorKind::NotFound.error(format_args!("there is no topic {name}"));
                self.miss(problem, found.is_empty());
            }
            None => self.misses = 0,
        }
        let names: Vec<_> = found.names().collect();
        self.first_topics
            .get_or_insert_with(|| found.names().map(Into::into).collect());
        if has_changed {
            match names.is_empty() {
                true => self.client.unsubscribe(),
                false => self.client.subscribe(&names)?,
            }
        }
        self.subscribed = found;
        Ok(())
    }

    fn identify(&mut self) -> anyhow::Result<()> {
        if self.identities.topics().next().is_none() || self.shared.reporter.outage().is_some() {
            return Ok(());
        }
        let ids = self.client.topic_ids(self.identities.topics(), RETRY);
        self.note_topic_ids(ids.unwrap_or_default())
    }

    /// Fails if a topic is another than it was. The next session knows our commits for obsolete.
    pub(super) fn note_topic_ids(&mut self, ids: BTreeMap<String, u128>) -> anyhow::Result<()> {
        self.last_identified = Instant::now();
        self.identities.learn(ids).map_err(|topic| {
            anyhow!(
                "the topic {topic} was deleted and created again, so it is read from its beginning"
            )
        })
    }

    fn miss(&mut self, problem: Error, stops_reading: bool) {
        self.misses = self.misses.saturating_add(1);
        if self.misses >= MISSES {
            self.shared.reporter.warn(&problem.message);
            let mut state = self.shared.state.lock();
            state.failure = stops_reading.then_some(problem);
            state.waiters.wake_all();
        }
    }

    fn note_positions(&mut self) -> anyhow::Result<()> {
        let positions = self.client.position()?;
        // Only fetches tell the client where partitions end.
        let mut ends = BTreeMap::new();
        if let Some(paused) = &self.paused
            && self.last_ends_lookup.elapsed() >= CHECK_INTERVAL
        {
            ends = self.look_up(paused.iter().map(|it| (it, Offset::End)), LOOKUP_TIMEOUT);
            self.last_ends_lookup = Instant::now();
        }
        let mut state = self.shared.state.lock();
        let before = state.backlog(&[]);
        for element in positions.elements() {
            let partition = partition_of(&element);
            let Some(progress) = state.progress.get_mut(&partition) else {
                continue;
            };
            if self.paused.is_some() && progress.end.is_some() {
                progress.end = ends.remove(&partition).or(progress.end);
            } else if let Some((first, end)) = self
                .client
                .known_bounds(element.topic(), element.partition())
            {
                let position = offset_of(&element).unwrap_or(0);
                progress.position = progress.fetched.max(position).max(first);
                progress.end = Some(end);
            } else if let Some(end) = ends.remove(&partition) {
                progress.end = Some(end);
            }
        }
        self.lag.set(state.lag(&[]));
        if state.backlog(&[]) != before {
            state.waiters.wake_all();
        }
        Ok(())
    }

    fn pause(&mut self) -> anyhow::Result<()> {
        if self.paused.is_none() {
            let assignment = self.client.assignment()?;
            self.client.pause(&assignment)?;
            self.paused = Some(partitions_in(&assignment));
        }
        Ok(())
    }

    pub(super) fn resume(&mut self) -> anyhow::Result<()> {
        let Some(paused) = self.paused.take().filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        // Pausing drops what was fetched ahead, and the client only knows where to go on in a
        // partition that it has returned a record of.
        let state = self.shared.state.lock();
        let offsets = list_of(
            state
                .owned()
                .map(|(it, progress)| (it, at(progress.fetched))),
        )?;
        drop(state);
        for sought in self
            .client
            .seek_partitions(offsets, REQUEST_TIMEOUT)?
            .elements()
        {
            sought.error()?;
        }
        let paused = list_of(paused.iter().map(|it| (it, Offset::Invalid)))?;
        Ok(self.client.resume(&paused)?)
    }
}

impl OpenChunk {
    fn is_continued_by(&self, record: &BorrowedMessage<'_>) -> bool {
        record.topic_ptr() == self.topic
            && record.partition() == self.chunk.epoch.partition.index
            && record.offset() >= self.chunk.end() as i64
    }
}
