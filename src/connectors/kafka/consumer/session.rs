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

use super::membership::{Listener, at, list_of, offset_of, partition_of, partitions_in};
use super::state::Mark;
use super::tag::Identities;
use super::topics::Found;
use super::{Chunk, Options, Partition, Reading, Shared};
use crate::component::metrics::{Counter, MS_COMMITTING, MS_FETCHING};
use crate::connectors::kafka::background::Stopwatch;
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
/// How often in a row that must happen to count as an obstacle.
const MISSES: u32 = 4;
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
    misses: u32,
    full_since: Option<Instant>,
    /// Not as the client's own list, which would keep the client from ever being dropped.
    paused: Option<BTreeSet<Partition>>,
}

/// A chunk that is being filled.
struct Filling {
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
            subscribed: Found::new(),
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
        state.marks.values_mut().for_each(|it| it.is_owned = false);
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
            let next = self.upkeep()?;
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
        let (mut filling, mut headers) = (None::<Filling>, HeaderMap::new());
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
                self.hand_on(filled.chunk);
                is_last = self.shared.state.lock().is_full();
            }
            if filling.is_none() {
                filling = self.begin(&record);
            }
            let Some(Filling { chunk, bytes, .. }) = &mut filling else {
                continue;
            };
            let (decoder, topic) = (&self.options.decoder, &chunk.reading.partition.topic);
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
            self.hand_on(filled.chunk);
            self.shared.reporter.note_answer();
        }
        let millis = self.fetch_watch.millis(start.elapsed());
        self.fetching_time.add(millis);
        failure.map_or(Ok(()), |error| self.judge(&error))
    }

    /// `None` if the record is of a partition that is not ours.
    fn begin(&self, record: &BorrowedMessage<'_>) -> Option<Filling> {
        let partition = Partition {
            topic: record.topic().into(),
            index: record.partition(),
        };
        let offset = u64::try_from(record.offset()).ok()?;
        let mut state = self.shared.state.lock();
        let mark = state.marks.get_mut(&partition).filter(|it| it.is_owned)?;
        if offset < mark.fetched {
            // The partition has lost its end, so its offsets now stand for other records.
            *mark = Mark::new(crate::disk::os().random(), offset);
            mark.is_owned = true;
            self.has_gone_back.set(true);
        }
        let chunk = Chunk {
            reading: Reading {
                partition,
                id: mark.id,
            },
            start: mark.fetched,
            ends: Vec::new(),
            events: EventBatch::new(),
            rejections: Vec::new(),
        };
        Some(Filling {
            chunk,
            topic: record.topic_ptr(),
            bytes: 0,
        })
    }

    fn hand_on(&self, mut chunk: Chunk) {
        let (events, malformed) = self.options.decoder.finish(chunk.events);
        chunk.events = events;
        let Partition { topic, index } = &chunk.reading.partition;
        for (at, problem) in malformed {
            let offset = chunk.ends[at] - 1;
            let place = format!("offset {offset} of partition {index} of {topic}");
            chunk.rejections.push(rejection(at, &place, problem));
        }
        self.shared.state.lock().push(chunk);
    }

    /// Fails unless the client gets over the error by itself, and without skipping a record.
    fn judge(&mut self, error: &KafkaError) -> anyhow::Result<()> {
        match error.rdkafka_error_code().unwrap_or(Code::Unknown) {
            Code::AllBrokersDown => self.shared.state.lock().waiters.wake_all(),
            Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition => {
                self.misses = self.misses.max(1);
            }
            Code::BrokerTransportFailure
            | Code::Resolve
            | Code::Authentication
            | Code::SSL
            | Code::OperationTimedOut => {}
            _ => bail!(
                "cannot read from Kafka: {}",
                self.shared.reporter.last_reason()
            ),
        }
        Ok(())
    }

    /// Does what is due, and says when something next is.
    fn upkeep(&mut self) -> anyhow::Result<Instant> {
        let is_troubled = self.misses > 0 || self.shared.reporter.outage().is_some();
        let interval = match is_troubled {
            true => RETRY,
            false => self.options.client.metadata_age,
        };
        let is_search_due = self.last_search.is_none_or(|at| at.elapsed() >= interval);
        if is_search_due {
            self.search()?;
        }
        let now = Instant::now();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.note_positions()?;
        }
        let is_commit_due = (self.shared.state.lock().marks.values()).any(Mark::is_uncommitted);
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

    /// Subscribes to the topics that exist. That also shows whether any broker answers.
    fn search(&mut self) -> anyhow::Result<()> {
        // Short at first, since errors are not polled for meanwhile, and closing has to wait.
        let is_cut_off = self.shared.reporter.outage().is_some();
        let doublings = if is_cut_off {
            0
        } else {
            self.misses.min(MISSES)
        };
        let topics = &self.options.topics;
        let found = topics.find(&*self.client, RETRY * (1 << doublings))?;
        self.last_search = Some(Instant::now());
        let Some(found) = found else {
            self.miss("no Kafka broker answers".into(), true);
            return Ok(());
        };
        self.shared.reporter.note_answer();
        let missing = topics.missing_from(&found);
        let mut state = self.shared.state.lock();
        if self.misses >= MISSES {
            state.obstacle = None;
        }
        if !found.keys().eq(self.subscribed.keys()) || found.is_empty() {
            state.is_assigned = found.is_empty() && missing.is_none();
        }
        state.waiters.wake_all();
        drop(state);
        match missing {
            Some(name) => self.miss(format!("there is no topic {name}"), found.is_empty()),
            None => self.misses = 0,
        }
        let names: Vec<_> = found.keys().map(String::as_str).collect();
        self.first_topics
            .get_or_insert_with(|| found.keys().cloned().collect());
        if found.keys().ne(self.subscribed.keys()) {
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

    fn miss(&mut self, problem: String, stops_reading: bool) {
        self.misses = self.misses.saturating_add(1);
        if self.misses >= MISSES {
            self.shared.reporter.warn(&problem);
            let mut state = self.shared.state.lock();
            state.obstacle = stops_reading.then_some(problem);
            state.waiters.wake_all();
        }
    }

    fn note_positions(&self) -> anyhow::Result<()> {
        let positions = self.client.position()?;
        let mut state = self.shared.state.lock();
        let before = state.backlog(&[]);
        for element in positions.elements() {
            if let Some(mark) = state.marks.get_mut(&partition_of(&element))
                && let Some((first, end)) = self
                    .client
                    .known_bounds(element.topic(), element.partition())
            {
                let position = offset_of(&element).unwrap_or(0);
                mark.position = mark.fetched.max(position).max(first);
                mark.end = Some(end);
            }
        }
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
        let offsets = list_of(state.owned().map(|(it, mark)| (it, at(mark.fetched))))?;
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

impl Filling {
    fn is_continued_by(&self, record: &BorrowedMessage<'_>) -> bool {
        record.topic_ptr() == self.topic
            && record.partition() == self.chunk.reading.partition.index
            && record.offset() >= self.chunk.end() as i64
    }
}
