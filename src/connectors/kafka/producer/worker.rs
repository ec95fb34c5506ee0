//! The producer's thread.
//!
//! A broker refuses whole batches, so one bad record fails its neighbours too. Those of a refused
//! batch are sent again in *trials*: with nothing else under way, in groups that halve after a
//! refusal and double after a success. Only a record that is refused on its own is a dead letter.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::absences::{MissingTopics, Verdict};
use super::parcel::{InFlightBatch, Stage};
use super::reports::{Blame, Failure, Listener, blame, code_of, explain, raise_end};
use super::{Options, Shared};
use crate::component::metrics::{Counter, DEAD_LETTERS, EVENTS_SENT, MS_SENDING};
use crate::connectors::kafka::background::Stopwatch;
use crate::connectors::kafka::native::Watched;
use crate::connectors::kafka::record::check_topic;
use crate::deliver::dead_letters;
use crate::disk::unless_panicking;
use crate::ingest::SideChannel;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a new client is waited for before it is given records.
const FIRST_CONTACT: Duration = Duration::from_millis(250);
/// A client never forgets a topic, so it is replaced once it has seen this many.
const TOPICS_PER_CLIENT: usize = 10_000;
const LEAST_BATCH_BYTES: usize = 1000;

type Client = Watched<BaseProducer<Listener>>;

pub(super) struct Worker {
    options: Options,
    shared: Arc<Shared>,
    dead_letters: SideChannel,
    client: Option<Client>,
    /// The names that the client has been given, which are valid.
    topics: HashSet<String>,
    absences: MissingTopics,
    parcels: VecDeque<InFlightBatch>,
    next_number: usize,
    in_flight: usize,
    suspects: usize,
    trial: Option<Trial>,
    paused_until: Option<Instant>,
    busy_since: Option<Instant>,
    stopwatch: Stopwatch,
    sent: Counter,
    refused: Counter,
    sending_time: Counter,
}

struct Trial {
    /// How many records the last group had.
    size: usize,
    was_refused: bool,
    /// Whether all refusals so far may be due to the size of batches alone.
    blames_batch_size: bool,
}

impl Worker {
    pub fn new(options: Options, shared: Arc<Shared>, dead_letters: SideChannel) -> Self {
        Self {
            sent: options.counters.counter(&EVENTS_SENT),
            refused: options.counters.counter(&DEAD_LETTERS),
            sending_time: options.counters.counter(&MS_SENDING),
            options,
            shared,
            dead_letters,
            client: None,
            topics: HashSet::new(),
            absences: MissingTopics::default(),
            parcels: VecDeque::new(),
            next_number: 0,
            in_flight: 0,
            suspects: 0,
            trial: None,
            paused_until: None,
            busy_since: None,
            stopwatch: Stopwatch::default(),
        }
    }

    pub fn run(mut self) {
        while !self.shared.control.is_stopping() {
            if let Err(panic) = unless_panicking(|| self.step()) {
                self.drop_client();
                self.pause(panic.to_string());
                self.shared.control.sleep(RETRY_PAUSE);
            }
        }
    }

    fn step(&mut self) {
        self.accept();
        self.read_reports();
        let now = Instant::now();
        self.paused_until.take_if(|until| *until <= now);
        let has_sent = self.paused_until.is_none()
            && self.advance().unwrap_or_else(|error| {
                self.pause(format!("{error:#}"));
                false
            });
        if !has_sent {
            let pause = self.paused_until.map(|until| until - now);
            self.shared.control.signal.wait(pause);
        }
    }

    fn accept(&mut self) {
        for mut parcel in std::mem::take(&mut self.shared.state.lock().inbox) {
            parcel.first = self.next_number;
            self.next_number += parcel.stages.len();
            self.parcels.push_back(parcel);
            self.busy_since.get_or_insert_with(Instant::now);
        }
    }

    fn pause(&mut self, cause: String) {
        self.shared.reporter.warn(&cause);
        self.shared.state.lock().obstacle = Some(cause);
        self.paused_until = Some(Instant::now() + RETRY_PAUSE);
    }

    /// Says whether there may be more to do at once.
    fn advance(&mut self) -> anyhow::Result<bool> {
        self.finish_parcels()?;
        let must_drain = self.trial.is_some() || self.topics.len() > TOPICS_PER_CLIENT;
        if must_drain && self.in_flight > 0 {
            return Ok(false);
        }
        if self.topics.len() > TOPICS_PER_CLIENT {
            self.drop_client();
        }
        if self.suspects > 0 {
            return self.try_suspects().map(|()| true);
        }
        if self.trial.take().is_some_and(|it| it.blames_batch_size) {
            // Java's small batches fit a topic with a low limit, so ours must come to.
            let smaller = self.options.client.batch_bytes() / 4;
            let client = &mut self.options.client;
            client.set_batch_bytes(smaller.max(LEAST_BATCH_BYTES));
            self.drop_client();
        }
        let Some(at) = self.parcels.iter().position(|parcel| parcel.has_unsent) else {
            return Ok(false);
        };
        self.send(at, Stage::Unsent, usize::MAX)?;
        self.parcels[at].has_unsent = false;
        Ok(true)
    }

    fn try_suspects(&mut self) -> anyhow::Result<()> {
        let size = match &self.trial {
            Some(trial) if !trial.was_refused => trial.size * 2,
            Some(trial) => trial.size.min(self.suspects) / 2,
            None => self.suspects,
        };
        let size = size.clamp(1, self.suspects);
        if let Some(trial) = &mut self.trial {
            (trial.size, trial.was_refused) = (size, false);
        }
        let mut left = size;
        for at in 0..self.parcels.len() {
            if left > 0 && self.parcels[at].stages.contains(&Stage::Suspect) {
                left -= self.send(at, Stage::Suspect, left)?;
            }
        }
        Ok(())
    }

    /// Sends up to `most` events of a parcel that are at `stage`, and says how many there were.
    fn send(&mut self, at: usize, stage: Stage, most: usize) -> anyhow::Result<usize> {
        let client = match &mut self.client {
            Some(client) => client,
            none => none.insert(connect(&self.options, &self.shared)?),
        };
        let parcel = &mut self.parcels[at];
        let (events, mut count, mut last_topic) = (parcel.events.clone(), 0, None::<String>);
        for (index, event) in events.iter().enumerate() {
            if count == most {
                break;
            } else if parcel.stages[index] != stage {
                continue;
            }
            let record = self.options.encoder.encode(event).and_then(|record| {
                if last_topic.as_deref() != Some(record.topic) {
                    if !self.topics.contains(record.topic) {
                        check_topic(record.topic)?;
                        if self.topics.is_empty() {
                            // Unasked, a new client waits up to a second for its own timers.
                            let _ =
                                (client.client()).fetch_metadata(Some(record.topic), FIRST_CONTACT);
                        }
                        self.topics.insert(record.topic.into());
                    }
                    record.topic.clone_into(last_topic.get_or_insert_default());
                }
                Ok(record)
            });
            match record {
                Err(reason) => parcel.refuse(index, reason),
                Ok(record) => match client.send(BaseRecord {
                    topic: record.topic,
                    partition: record.partition,
                    payload: Some(record.value),
                    key: record.key.as_deref(),
                    timestamp: record.timestamp,
                    headers: record.headers,
                    delivery_opaque: parcel.first + index,
                }) {
                    Ok(()) => {
                        parcel.stages[index] = Stage::Sent(record.chosen);
                        self.in_flight += 1;
                    }
                    Err((error, _)) => {
                        let reason = explain(code_of(&error), record.topic);
                        match blame(code_of(&error), record.chosen) {
                            Blame::Circumstances => anyhow::bail!(reason),
                            Blame::Record | Blame::Batch => parcel.refuse(index, reason),
                            // It is looked into as if the client had found it out later.
                            Blame::Destination => {
                                parcel.stages[index] = Stage::Sent(record.chosen);
                                self.in_flight += 1;
                                client.context().reports.lock().failed.push(Failure {
                                    number: parcel.first + index,
                                    code: code_of(&error),
                                    topic: record.topic.into(),
                                    partition: record.partition.unwrap_or(-1),
                                });
                            }
                        }
                    }
                },
            }
            count += 1;
            self.suspects -= usize::from(stage == Stage::Suspect);
        }
        Ok(count)
    }

    fn read_reports(&mut self) {
        let Some(client) = &self.client else { return };
        while client.has_events() {
            client.poll(Duration::ZERO);
        }
        let reports = std::mem::take(&mut *client.context().reports.lock());
        let fatal = client.client().fatal_error();
        if !reports.delivered.is_empty() {
            self.shared.reporter.note_answer();
            let mut state = self.shared.state.lock();
            (state.waiting_since, state.obstacle) = (Some(Instant::now()), None);
            state.has_delivered = true;
            for (partition, end) in reports.ends.into_iter().enumerate() {
                raise_end(&mut state.ends, partition, end);
            }
        }
        for numbers in reports.delivered {
            self.note_delivered(numbers);
        }
        for failure in reports.failed {
            self.note_failure(failure);
        }
        if let Some((_, reason)) = fatal {
            self.drop_client();
            self.pause(format!("the Kafka producer failed: {reason}"));
        }
    }

    /// The place of the parcel that has an event, and the event's index in it.
    fn find(&self, number: usize) -> Option<(usize, usize)> {
        let after = self.parcels.partition_point(|it| it.first <= number);
        let parcel = self.parcels.get(after.checked_sub(1)?)?;
        let index = number - parcel.first;
        (index < parcel.stages.len()).then_some((after - 1, index))
    }

    fn note_delivered(&mut self, mut numbers: Range<usize>) {
        while !numbers.is_empty()
            && let Some((at, from)) = self.find(numbers.start)
        {
            let parcel = &mut self.parcels[at];
            let count = numbers.len().min(parcel.stages.len() - from);
            (from..from + count).for_each(|index| parcel.settle(index));
            self.in_flight -= count;
            numbers.start += count;
        }
    }

    fn note_failure(&mut self, failure: Failure) {
        let (Some((at, index)), Some(client)) = (self.find(failure.number), &self.client) else {
            return;
        };
        let parcel = &mut self.parcels[at];
        let Stage::Sent(chosen) = parcel.stages[index] else {
            return;
        };
        self.in_flight -= 1;
        let reason = || explain(failure.code, &failure.topic);
        match blame(failure.code, chosen) {
            Blame::Record => parcel.refuse(index, reason()),
            Blame::Destination => {
                match self
                    .absences
                    .judge(client.client(), &failure.topic, failure.partition)
                {
                    Verdict::Refuse => return parcel.refuse(index, reason()),
                    Verdict::SendAgain => parcel.send_again(index),
                    Verdict::AskAgain => {
                        self.in_flight += 1;
                        client.context().reports.lock().failed.push(failure);
                    }
                }
                // No obstacle, or a sink that has delivered nothing yet would start over.
                self.paused_until = Some(Instant::now() + RETRY_PAUSE);
            }
            Blame::Circumstances => {
                parcel.send_again(index);
                if self.paused_until.is_none() {
                    self.pause(reason());
                }
            }
            Blame::Batch => {
                let trial = self.trial.get_or_insert(Trial {
                    size: usize::MAX,
                    was_refused: true,
                    blames_batch_size: true,
                });
                let is_about_size = matches!(
                    failure.code,
                    Code::MessageSizeTooLarge | Code::MessageBatchTooLarge
                );
                trial.was_refused = true;
                trial.blames_batch_size &= is_about_size && trial.size > 1;
                if trial.size == 1 {
                    parcel.refuse(index, reason());
                } else {
                    parcel.stages[index] = Stage::Suspect;
                    self.suspects += 1;
                }
            }
        }
    }

    /// Whatever the client still had is sent again by the next.
    fn drop_client(&mut self) {
        (self.client, self.in_flight) = (None, 0);
        self.topics.clear();
        self.absences.forget_old();
        for parcel in &mut self.parcels {
            for index in 0..parcel.stages.len() {
                if let Stage::Sent(_) = parcel.stages[index] {
                    parcel.send_again(index);
                }
            }
        }
    }

    fn finish_parcels(&mut self) -> anyhow::Result<()> {
        while let Some(parcel) = self.parcels.front_mut().filter(|it| it.unsettled == 0) {
            let mut letters = parcel.dead_letters();
            let origin = self.shared.reporter.origin();
            dead_letters::send_from(origin, &self.dead_letters, &mut letters)?;
            self.refused.add(letters.len() as u64);
            self.sent.add((parcel.stages.len() - letters.len()) as u64);
            let done = self.parcels.pop_front();

            let now = Instant::now();
            let next_since = (!self.parcels.is_empty()).then_some(now);
            if let Some(since) = std::mem::replace(&mut self.busy_since, next_since) {
                self.sending_time.add(self.stopwatch.millis(now - since));
            }
            let mut state = self.shared.state.lock();
            let has_work = !self.parcels.is_empty() || !state.inbox.is_empty();
            (state.waiting_since, state.obstacle) = (has_work.then_some(now), None);
            drop(state);
            if let Some(parcel) = done {
                (parcel.when_done)();
            }
        }
        Ok(())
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
