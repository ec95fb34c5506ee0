//! The producer's thread: it gives records to the client, and turns its reports into answers.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::batch::{InFlightBatch, Stage};
use super::live_partitions::LivePartitions;
use super::missing_topics::{MissingTopics, Verdict};
use super::reports::{Cause, Failure, Listener, Reports, cause_of, explain, raise_end};
use super::stall::Diagnosis;
use super::{Options, Shared};
use crate::component::Error;
use crate::component::metrics::{Counter, MS_SENDING, ROLLBACKS};
use crate::connectors::kafka::background::Stopwatch;
use crate::connectors::kafka::errors::{code_of, kind_of, typed};
use crate::connectors::kafka::metadata::ask_leaders;
use crate::connectors::kafka::native::Watched;
use crate::connectors::kafka::record::check_topic;
use crate::deliver::driver::{EventResult, Outage, Refusal};
use crate::disk::unless_panicking;

/// How often it looks at the time while batches wait.
const TICK: Duration = Duration::from_millis(100);
/// How long it waits for a topic's leaders before it gives the client the topic's records.
const LEADERS_TIMEOUT: Duration = Duration::from_millis(250);
/// A client never forgets a topic, so it is replaced once it has seen this many.
const TOPICS_PER_CLIENT: usize = 10_000;
const LEAST_BATCH_BYTES: usize = 1000;

type Client = Watched<BaseProducer<Listener>>;

pub(super) struct Worker {
    pub options: Options,
    pub shared: Arc<Shared>,
    pub client: Option<Client>,
    /// Whether a new client is to take over once this one has no records.
    is_client_outdated: bool,
    /// The names that the client has been given, which are valid.
    topics: HashSet<String>,
    missing_topics: MissingTopics,
    pub live_partitions: LivePartitions,
    /// Oldest first.
    pub batches: VecDeque<InFlightBatch>,
    next_number: usize,
    /// How many records the client has.
    in_client: usize,
    /// Failures that wait for the next tick, or for a broker to confirm that a topic is missing.
    unconfirmed: Vec<Failure>,
    next_confirmation: Instant,
    pub diagnosis: Option<Diagnosis>,
    pub has_delivered: bool,
    /// When the client last got a record, or had one acknowledged.
    pub last_activity: Instant,
    last_answer: Instant,
    stopwatch: Stopwatch,
    sending_time: Counter,
    rollbacks: Counter,
}

impl Worker {
    pub fn new(options: Options, shared: Arc<Shared>) -> Self {
        Self {
            sending_time: options.counters.counter(&MS_SENDING),
            rollbacks: options.counters.counter(&ROLLBACKS),
            options,
            shared,
            client: None,
            is_client_outdated: false,
            topics: HashSet::new(),
            missing_topics: MissingTopics::default(),
            live_partitions: LivePartitions::default(),
            batches: VecDeque::new(),
            next_number: 0,
            in_client: 0,
            unconfirmed: Vec::new(),
            next_confirmation: Instant::now(),
            diagnosis: None,
            has_delivered: false,
            last_activity: Instant::now(),
            last_answer: Instant::now(),
            stopwatch: Stopwatch::default(),
        }
    }

    pub fn run(mut self) {
        while !self.shared.control.is_stopping() {
            match unless_panicking(|| self.step()).unwrap_or_else(|panic| Err(panic.into())) {
                Ok(true) => {}
                Ok(false) => {
                    let tick = (!self.batches.is_empty()).then_some(TICK);
                    self.shared.control.signal.wait(tick);
                }
                Err(error) => {
                    self.abort(&typed(&error));
                    self.drop_client();
                }
            }
        }
    }

    /// Says whether there may be more to do at once.
    fn step(&mut self) -> anyhow::Result<bool> {
        self.accept();
        self.read_reports()?;
        self.answer();
        if !self.watch_oldest() {
            return Ok(false);
        }
        if self.is_client_outdated || self.topics.len() > TOPICS_PER_CLIENT {
            if self.in_client > 0 {
                return Ok(false);
            }
            self.drop_client();
        }
        match self.batches.iter().position(|batch| batch.has_unsent) {
            Some(at) => self.send(at).map(|()| true),
            None => Ok(false),
        }
    }

    fn accept(&mut self) {
        let mut state = self.shared.state.lock();
        for mut batch in std::mem::take(&mut state.inbox) {
            if let Some(cause) = &state.aborted {
                batch.abort(cause);
                continue;
            }
            batch.first = self.next_number;
            self.next_number += batch.stages.len();
            self.batches.push_back(batch);
        }
    }

    /// Gives the client a batch's unsent events.
    fn send(&mut self, at: usize) -> anyhow::Result<()> {
        let client = match &mut self.client {
            Some(client) => client,
            none => none.insert(connect(&self.options, &self.shared)?),
        };
        let batch = &mut self.batches[at];
        let (events, mut failures) = (batch.events.clone(), Vec::new());
        let (mut last_topic, mut live_partition) = (None::<String>, None);
        for (index, event) in events.iter().enumerate() {
            if batch.stages[index] != Stage::Unsent {
                continue;
            }
            let record = self.options.encoder.encode(event).and_then(|record| {
                let (topic, live) = (record.topic, &mut self.live_partitions);
                if last_topic.as_deref() != Some(topic) {
                    // Unasked, a new client waits up to a second for its own timers.
                    let mut must_ask = self.topics.is_empty();
                    if !self.topics.contains(topic) {
                        check_topic(topic)?;
                        self.topics.insert(topic.into());
                        must_ask |= live.avoids_any();
                    }
                    if must_ask || (live.avoids_any() && live.is_stale(topic, Instant::now())) {
                        let leaders = ask_leaders(client.client(), topic, LEADERS_TIMEOUT);
                        live.note_leaders(topic, leaders.as_deref(), Instant::now());
                    }
                    live_partition = live.choose(topic);
                    topic.clone_into(last_topic.get_or_insert_default());
                }
                Ok(record)
            });
            let record = match record {
                Ok(record) => record,
                Err(reason) => {
                    batch.fail(index, EventResult::Refused(Refusal::new(reason).certain()));
                    continue;
                }
            };
            let partition = if record.may_go_anywhere() {
                live_partition
            } else {
                record.partition
            };
            let chosen = record.chosen;
            batch.stages[index] = Stage::Sent { chosen, partition };
            self.in_client += 1;
            let queued = client.send(BaseRecord {
                topic: record.topic,
                partition,
                payload: Some(record.value),
                key: record.key.as_deref(),
                timestamp: record.timestamp,
                headers: record.headers,
                delivery_opaque: batch.first + index,
            });
            if let Err((error, _)) = queued {
                failures.push(Failure {
                    number: batch.first + index,
                    code: code_of(&error),
                    topic: record.topic.into(),
                    partition: partition.unwrap_or(-1),
                    bytes: record.value.len(),
                    is_from_client: true,
                });
            }
        }
        batch.has_unsent = false;
        self.last_activity = Instant::now();
        for failure in failures {
            // Sent again at once, it could fail again at once, and so on.
            match failure.is_about_size() {
                true => self.note_failure(failure),
                false => self.unconfirmed.push(failure),
            }
        }
        Ok(())
    }

    pub fn poll_client(&mut self) -> Reports {
        let Some(client) = &self.client else {
            return Reports::default();
        };
        while client.has_events() {
            let before = client.context().reports.lock().failed.len();
            // Each poll brings the reports of one record batch.
            client.poll(Duration::ZERO);
            let reports = client.context().reports.lock();
            if let failed @ [first, _, ..] = &reports.failed[before..]
                && first.is_about_size()
            {
                // Java's small batches fit a topic with a low limit, so ours must come to.
                let half =
                    (failed.iter().map(|it| it.bytes).sum::<usize>() / 2).max(LEAST_BATCH_BYTES);
                if half < self.options.client.batch_bytes() {
                    self.options.client.set_batch_bytes(half);
                    self.is_client_outdated = true;
                }
            }
        }
        std::mem::take(&mut *client.context().reports.lock())
    }

    fn read_reports(&mut self) -> anyhow::Result<()> {
        let mut reports = self.poll_client();
        let now = Instant::now();
        if !reports.delivered.is_empty() {
            self.shared.reporter.note_answer();
            (self.has_delivered, self.last_activity) = (true, now);
            let mut ends = self.shared.ends.lock();
            for (partition, end) in reports.ends.into_iter().enumerate() {
                raise_end(&mut ends, partition, end);
            }
        }
        for numbers in reports.delivered {
            self.note_delivered(numbers);
        }
        if now >= self.next_confirmation {
            self.next_confirmation = now + TICK;
            reports.failed.append(&mut self.unconfirmed);
        }
        for failure in reports.failed {
            self.note_failure(failure);
        }
        match self
            .client
            .as_ref()
            .and_then(|it| it.client().fatal_error())
        {
            Some((code, reason)) => Err(kind_of(code)
                .error(format_args!("the Kafka producer failed: {reason}"))
                .into()),
            None => Ok(()),
        }
    }

    /// The place of the batch that has an event, and the event's index in it.
    fn find(&self, number: usize) -> Option<(usize, usize)> {
        let after = self.batches.partition_point(|it| it.first <= number);
        let batch = self.batches.get(after.checked_sub(1)?)?;
        let index = number - batch.first;
        (index < batch.stages.len()).then_some((after - 1, index))
    }

    fn note_delivered(&mut self, mut numbers: Range<usize>) {
        while !numbers.is_empty()
            && let Some((at, from)) = self.find(numbers.start)
        {
            let batch = &mut self.batches[at];
            let count = numbers.len().min(batch.stages.len() - from);
            (from..from + count).for_each(|index| batch.acknowledge(index));
            self.in_client -= count;
            numbers.start += count;
        }
    }

    fn note_failure(&mut self, failure: Failure) {
        let (Some((at, index)), Some(client)) = (self.find(failure.number), &self.client) else {
            return;
        };
        let batch = &mut self.batches[at];
        let Stage::Sent { chosen, .. } = batch.stages[index] else {
            return;
        };
        let reason = || explain(failure.code, &failure.topic);
        let result = match cause_of(failure.code, chosen) {
            Cause::Record => EventResult::Refused(Refusal::new(reason())),
            Cause::Batch if failure.is_from_client => {
                EventResult::Refused(Refusal::new(reason()).certain())
            }
            Cause::Batch => EventResult::Suspect(Refusal::new(reason())),
            Cause::Cluster => EventResult::Retry(Outage::new(kind_of(failure.code), reason())),
            Cause::Route => {
                match self
                    .missing_topics
                    .check(client.client(), &failure.topic, failure.partition)
                {
                    Verdict::Refuse => EventResult::Refused(Refusal::new(reason()).certain()),
                    Verdict::AskAgain => return self.unconfirmed.push(failure),
                    Verdict::SendAgain => {
                        self.in_client -= 1;
                        return batch.send_again(index);
                    }
                }
            }
        };
        self.in_client -= 1;
        batch.fail(index, result);
    }

    fn answer(&mut self) {
        while let Some(at) = self.batches.iter().position(InFlightBatch::is_done)
            && let Some(batch) = self.batches.remove(at)
        {
            let since = std::mem::replace(&mut self.last_answer, Instant::now()).max(batch.since);
            self.sending_time
                .add(self.stopwatch.millis(since.elapsed()));
            if at == 0 {
                self.set_obstacle(None);
            }
            batch.answer();
        }
    }

    /// Has the driver retry every event that is not done. The client must be dropped next.
    pub fn abort(&mut self, cause: &Error) {
        let mut state = self.shared.state.lock();
        (state.obstacle, state.aborted) = (None, Some(cause.clone()));
        self.rollbacks.add(self.batches.len() as u64);
        for batch in self.batches.drain(..).chain(state.inbox.drain(..)) {
            batch.abort(cause);
        }
    }

    pub fn drop_client(&mut self) {
        (self.client, self.in_client, self.is_client_outdated) = (None, 0, false);
        self.topics.clear();
        self.unconfirmed.clear();
        self.missing_topics.forget_old();
        // The next client has yet to find out.
        self.shared.reporter.note_answer();
    }
}

fn connect(options: &Options, shared: &Shared) -> anyhow::Result<Client> {
    let listener = Listener {
        reporter: Arc::clone(&shared.reporter),
        reports: Mutex::default(),
    };
    let client = options.client.load()?.create_with_context(listener)?;
    Watched::producer(client, &shared.control.signal).context("the Kafka client has no queue")
}
