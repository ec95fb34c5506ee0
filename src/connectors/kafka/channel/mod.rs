//! The Kafka channel: a put is a send to its topic, and a take a read by its consumer group.
//!
//! Kafka cannot commit a cursor together with records or offsets, so cursors are in a side file,
//! and each is ordered so that a crash in between repeats events:
//!
//! - A source's cursor reaches the file only after Kafka has acknowledged the put.
//! - A sink's cursor is durable before the group's offsets may pass its take. So whatever a sink
//!   finds beyond its cursor after a crash was never committed, here or on its behalf.

mod outbox;
mod puts;
mod store;
mod takes;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use super::client::{
    CONSUMER_KEYS, ClientSettings, KEY_KEYS, PRODUCER_KEYS, Reset, SERVER_KEYS, Side,
};
use super::consumer::{self, Topics};
use super::producer;
use super::record::{Decoder, Encoder, PARTITION_KEYS, Topic, check_topic};
use crate::channel::cursor_file::CursorFile;
use crate::channel::events::Run;
use crate::channel::{Channel, Events, Limits, Take, Ticket};
use crate::codec::Collector;
use crate::config::{Declaration, Name, Settings, key, keys};
use crate::deliver::commits::cost_of;
use crate::event::EventBatch;
use crate::ingest::SideChannel;
use crate::wal::{Seq, Timestamp};
use crate::wording::counted;
use puts::Puts;

keys! {
    OWN_KEYS;
    /// The topic that holds the events.
    pub(super) TOPIC: Name = key("kafka.topic").old(&["topic"]).default("flume-channel");
    /// Whether a record holds a whole event in Flume's Avro format. If not, it holds the body, and every header but `key` is lost.
    AS_FLUME_EVENT: bool = key("parseAsFlumeEvent").default("true");
    /// The old form of `kafka.consumer.auto.offset.reset`: true is `earliest`, and false `latest`.
    READ_SMALLEST: Option<bool> = key("readSmallestOffset");
    /// Takers are woken when records arrive.
    _POLL_TIMEOUT: () = key("kafka.pollTimeout").old(&["pollTimeout"]);
    /// The topic's retention decides how much it holds.
    _CAPACITY: () = key("capacity").old(&["transactionCapacity"]);
}

pub(crate) const CLASS: &str = "org.apache.flume.channel.kafka.KafkaChannel";
pub(crate) const HELP: &str = "Keeps events in a [Kafka](kafka.md) topic. Agents that share the topic and \
    the consumer group share the work, and take over from each other.";
pub(crate) const KEYS: &[&[Declaration]] = &[
    SERVER_KEYS,
    OWN_KEYS,
    PARTITION_KEYS,
    KEY_KEYS,
    PRODUCER_KEYS,
    CONSUMER_KEYS,
];

/// The most records that are taken from the consumer at once.
const CHUNK_EVENTS: usize = 4096;

/// A Kafka channel that has opened nothing yet.
#[derive(Clone)]
pub(crate) struct Config {
    name: String,
    pub limits: Limits,
    producer: producer::Options,
    consumer: consumer::Options,
}

impl Config {
    pub fn configure(settings: &Settings) -> Option<Self> {
        let reset = match settings.get(READ_SMALLEST) {
            Some(false) => Reset::Latest,
            _ => Reset::Earliest,
        };
        let [producer, consumer] = [Side::Producer, Side::Consumer(reset)]
            .map(|side| ClientSettings::configure(settings, side, None));
        let as_flume_event = settings.get(AS_FLUME_EVENT);
        let topic = settings.parse(TOPIC, |name| check_topic(name).map(|()| name.to_owned()))?;
        Some(Self {
            name: settings.name().into(),
            limits: Limits {
                capacity: u64::MAX,
                transaction_capacity: Collector::EVENTS,
                ..Limits::default()
            },
            producer: producer::Options {
                client: producer,
                encoder: Encoder::new(settings, Topic::Fixed(topic.clone()), as_flume_event),
                counters: settings.counters().clone(),
            },
            consumer: consumer::Options {
                client: consumer,
                topics: Topics::Listed(vec![topic]),
                decoder: Decoder {
                    as_flume_event,
                    ..Decoder::default()
                },
                batch_size: CHUNK_EVENTS,
                counters: settings.counters().clone(),
            },
        })
    }

    /// Waits for no broker: the channel connects when it is first put into or taken from.
    pub fn open(
        &self,
        cursor_file: PathBuf,
        dead_letters: &SideChannel,
    ) -> anyhow::Result<KafkaChannel> {
        self.producer.client.load()?;
        self.consumer.client.load()?;
        let store = store::KafkaStore::open(self.clone(), cursor_file, dead_letters.clone())?;
        Ok(KafkaChannel {
            file: Arc::clone(&store.file),
            puts: Arc::clone(&store.puts),
            forwarded: Arc::default(),
            channel: Channel::new(store),
        })
    }
}

/// An open Kafka channel, and what a reload or a stop needs of it.
#[derive(Clone)]
pub(crate) struct KafkaChannel {
    pub channel: Channel,
    file: Arc<CursorFile>,
    puts: Arc<Mutex<Puts>>,
    /// Takes from another channel, each with its size and the put that must end before it commits.
    forwarded: Arc<Mutex<VecDeque<(Take, u64, Ticket)>>>,
}

impl KafkaChannel {
    /// One step of sending the events of `from` to the topic, where other agents can take them. It
    /// does not wait for Kafka.
    pub fn forward(&self, from: &Channel) -> crate::Result<()> {
        self.commit_forwarded()?;
        let mut forwarded = self.forwarded.lock();
        while forwarded.iter().map(|it| it.1).sum::<u64>() < store::BYTES_IN_FLIGHT {
            let (mut take, mut put) = (from.take()?, self.channel.put()?);
            let events = take.take(CHUNK_EVENTS)?;
            if events.is_empty() {
                break;
            }
            put.ignore_capacity();
            put.put_batch(events.iter().collect::<EventBatch>())?;
            forwarded.push_back((take, cost_of(&events) as u64, put.submit()?));
        }
        Ok(())
    }

    fn commit_forwarded(&self) -> crate::Result<()> {
        let mut forwarded = self.forwarded.lock();
        let has_ended = |it: &mut (_, _, Ticket)| it.2.poll_done(Waker::noop()).is_ready();
        while let Some((take, _, put)) = forwarded.pop_front_if(has_ended) {
            put.wait()?;
            drop(take.submit()?);
        }
        Ok(())
    }

    /// Refuses further puts. If Kafka has yet to acknowledge some events, `keep` gets them, and
    /// their puts count as committed once it has made them durable. If it fails, nothing has changed.
    pub fn set_aside(
        &self,
        keep: impl FnOnce(&Events) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut puts = self.puts.lock();
        let run = |batch| Run::new(Seq(0), Timestamp::now(), None, Arc::clone(batch));
        let unsent = Events {
            runs: puts.batches().map(run).collect(),
        };
        if !unsent.is_empty() {
            keep(&unsent)?;
            let events = counted(unsent.len(), "event, which is", "events, which are");
            tracing::warn!(
                "Kafka has not acknowledged {events} kept for the next channel of their name"
            );
        }
        puts.close_as_kept(&self.file);
        drop(puts);
        if let Err(error) = self.commit_forwarded() {
            tracing::warn!("{error}; so some events will reach Kafka twice");
        }
        Ok(())
    }
}
