//! The Kafka sink.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};

use super::background::Reporter;
use super::client::{ClientSettings, KEY_KEYS, PRODUCER_KEYS, SERVER_KEYS, Side};
use super::producer::{self, EVENTS_IN_FLIGHT, Producer};
use super::record::{Encoder, PARTITION_KEYS, Topic, check_topic};
use crate::channel::{Chain, Events};
use crate::codec::escapes::{Clock, Template};
use crate::component::Activity;
use crate::component::Need;
use crate::component::metrics::{Counter, ROLLBACKS};
use crate::config::{Component, Family, Name, Settings, key, keys};
use crate::deliver::commits::{Commits, Step, cost_of};
use crate::deliver::{Context, Plan, Sink};
use crate::wording::counted;

keys! {
    KEYS;
    /// The topic. It may have [escapes](kafka.md#the-sink) while `allowTopicOverride` is true.
    pub(super) TOPIC: Name = key("kafka.topic").old(&["topic"]).default("default-flume-topic");
    /// Whether an event's header may name another topic.
    pub(super) ALLOW_OVERRIDE: bool = key("allowTopicOverride").default("true");
    /// That header.
    pub(super) TOPIC_HEADER: String = key("topicHeader").default("topic");
    /// Whether a record holds the whole event in Flume's Avro format, rather than its body.
    AS_FLUME_EVENT: bool = key("useFlumeEventFormat").default("false");
    /// The header with the record's time, in milliseconds since 1970.
    TIMESTAMP_HEADER: Option<String> = key("timestampHeader");
    /// The record header that the event's header `NAME` is copied to.
    COPIED_HEADERS: Family<String> = key("header.<NAME>");
    /// The old name of `kafka.producer.acks`.
    REQUIRED_ACKS: Option<Name> = key("requiredAcks");
    /// The sink sends whatever is ready.
    _BATCH_SIZE: () = key("flumeBatchSize").old(&["batchSize", "kafka.flumeBatchSize"]);
}

pub(crate) const SINK: Component<Plan> = Component {
    alias: "kafka",
    classes: &["org.apache.flume.sink.kafka.KafkaSink"],
    help: "Sends events to [Kafka](kafka.md), and commits them once the brokers have acknowledged them.",
    keys: &[SERVER_KEYS, KEYS, PARTITION_KEYS, KEY_KEYS, PRODUCER_KEYS],
    configure,
};

fn configure(settings: &Settings) -> Option<Plan> {
    settings.needs(Need::Preflight);
    let acks = settings.get(REQUIRED_ACKS).map(|acks| acks.0);
    let old = acks.map(|acks| (REQUIRED_ACKS.declaration.name, "acks", acks));
    let client = ClientSettings::configure(settings, Side::Producer, old);
    let allows_override = settings.get(ALLOW_OVERRIDE);
    let topic = settings.parse(TOPIC, |text| topic(text, allows_override));
    let mut encoder = Encoder::new(settings, topic?, settings.get(AS_FLUME_EVENT));
    encoder.topic_header = allows_override.then(|| settings.get(TOPIC_HEADER));
    encoder.timestamp_header = settings.get(TIMESTAMP_HEADER);
    encoder.copied_headers = settings.members(COPIED_HEADERS);
    let options = producer::Options {
        client,
        encoder,
        counters: settings.counters().clone(),
    };
    Some(Plan::new(move |context| {
        KafkaSink::new(context, options.clone())
    }))
}

fn topic(text: &str, may_have_escapes: bool) -> Result<Topic, String> {
    let template = Template::parse(text)?;
    if template.as_fixed().is_some() {
        return check_topic(text).map(|()| Topic::Fixed(text.into()));
    } else if !may_have_escapes {
        return Err("escapes are only expanded while allowTopicOverride is true".into());
    }
    let clock = Clock::new(jiff::tz::TimeZone::system());
    Ok(Topic::Escaped(template.expander(clock).into()))
}

/// How many full steps may be under way.
const STEPS_IN_FLIGHT: usize = 8;
/// How often a sink that waits for Kafka looks whether it is stalled.
const GLANCE: Duration = Duration::from_millis(100);
/// How long stopping waits for acknowledgements.
const STOP_LIMIT: Duration = Duration::from_millis(1500);

struct KafkaSink {
    context: Context,
    options: producer::Options,
    reporter: Arc<Reporter>,
    producer: Option<Producer>,
    chain: Option<Chain>,
    commits: Commits,
    /// Steps that Kafka has not acknowledged yet, oldest first.
    flights: VecDeque<Flight>,
    bytes_in_flight: usize,
    events_in_flight: usize,
    stopping_since: Option<Instant>,
    rollbacks: Counter,
}

struct Flight {
    step: Step,
    bytes: usize,
    events: usize,
    has_landed: Arc<AtomicBool>,
}

impl KafkaSink {
    fn new(context: Context, options: producer::Options) -> Self {
        Self {
            reporter: Reporter::new(&format!("sink {}", context.name)),
            commits: Commits::new(2 * context.step_bytes / STEPS_IN_FLIGHT),
            rollbacks: options.counters.counter(&ROLLBACKS),
            context,
            options,
            producer: None,
            chain: None,
            flights: VecDeque::new(),
            bytes_in_flight: 0,
            events_in_flight: 0,
            stopping_since: None,
        }
    }

    /// Commits the steps that Kafka has acknowledged.
    fn commit(&mut self, waker: &Waker) -> anyhow::Result<()> {
        let has_landed = |flight: &mut Flight| flight.has_landed.load(Ordering::Acquire);
        while let Some(flight) = self.flights.pop_front_if(has_landed) {
            self.bytes_in_flight -= flight.bytes;
            self.events_in_flight -= flight.events;
            self.commits.submit(flight.step)?;
        }
        Ok(self.commits.settle(waker)?)
    }

    /// Takes a step's events and starts them on their way. Says whether there were any.
    fn send(&mut self, waker: &Waker) -> anyhow::Result<bool> {
        let has_room = self.bytes_in_flight < 2 * self.context.step_bytes
            && self.events_in_flight < EVENTS_IN_FLIGHT;
        if !has_room || !self.commits.have_room() {
            return Ok(false);
        }
        let chain = match &mut self.chain {
            Some(chain) => chain,
            none => none.insert(self.context.channel.chain()?),
        };
        let (mut step, mut events) = (Step::default(), Events::default());
        while let Some((take, more)) = self.commits.take(chain, &step, usize::MAX, waker)? {
            step.push(take, &more);
            events.runs.extend(more.runs);
        }
        if step.is_empty() {
            return Ok(false);
        }
        let producer = match &mut self.producer {
            Some(producer) => producer,
            none => none.insert(Producer::start(
                self.options.clone(),
                &self.reporter,
                self.context.dead_letters.clone(),
            )?),
        };
        let flight = Flight {
            step,
            bytes: cost_of(&events),
            events: events.len(),
            has_landed: Arc::default(),
        };
        let (has_landed, waker) = (Arc::clone(&flight.has_landed), waker.clone());
        producer.send(events, move || {
            has_landed.store(true, Ordering::Release);
            waker.wake();
        });
        self.bytes_in_flight += flight.bytes;
        self.events_in_flight += flight.events;
        self.flights.push_back(flight);
        Ok(true)
    }

    /// Returns to the channel what Kafka has not acknowledged, though it may have some of it.
    fn roll_back(&mut self) {
        self.rollbacks.add(self.flights.len() as u64);
        self.flights.clear();
        self.commits.clear();
        (self.bytes_in_flight, self.events_in_flight) = (0, 0);
        (self.chain, self.producer) = (None, None);
    }

    fn resting(&self) -> Activity {
        match (self.flights.is_empty(), self.commits.are_durable()) {
            (false, _) => Activity::Waiting(Some(GLANCE)),
            (true, false) => Activity::Waiting(None),
            (true, true) => Activity::Idle(None),
        }
    }
}

impl Sink for KafkaSink {
    fn recover(&mut self) -> anyhow::Result<()> {
        self.options.client.load().map(drop)
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.stopping_since = None;
        self.commit(waker).inspect_err(|_| self.roll_back())?;
        if let Some(stall) = self.producer.as_ref().and_then(Producer::stall) {
            // While the producer keeps its records, an outage repeats none of them. But another
            // sink may be able to deliver them.
            let timeout = self.options.client.delivery_timeout;
            if !stall.has_delivered || stall.is_cut_off && stall.duration > timeout {
                self.roll_back();
            }
            bail!(stall.cause);
        }
        let has_sent = self.send(waker).inspect_err(|_| self.roll_back())?;
        Ok(if has_sent {
            Activity::Busy
        } else {
            self.resting()
        })
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.commit(waker).inspect_err(|_| self.roll_back())?;
        let waited = self
            .stopping_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        if !self.flights.is_empty() && waited > STOP_LIMIT {
            let events = counted(
                self.events_in_flight,
                "event, which stays",
                "events, which stay",
            );
            self.roll_back();
            return Err(anyhow!(
                "Kafka has not acknowledged {events} in the channel"
            ));
        }
        let activity = self.resting();
        if let Activity::Idle(_) = activity {
            self.producer = None;
        }
        Ok(activity)
    }
}
