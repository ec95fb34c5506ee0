//! The Kafka channel: a put is a send to its topic, and a take a read by its consumer group.
//!
//! Kafka cannot commit a cursor together with records or offsets, so cursors are in a side file,
//! and each is ordered so that a crash in between repeats events:
//!
//! - A source's cursor reaches the file only after Kafka has acknowledged the put.
//! - A sink's cursor is durable before the group's offsets may pass its take. So whatever a sink
//!   finds beyond its cursor after a crash was never committed, here or on its behalf.

mod puts;
mod store;
mod takes;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::client::{
    CONSUMER_KEYS, ClientSettings, KEY_KEYS, PRODUCER_KEYS, Reset, SERVER_KEYS, Side,
};
use super::consumer::{self, Topics};
use super::producer;
use super::record::{Decoder, Encoder, PARTITION_KEYS, Topic, check_topic};
use crate::channel::cursor_file::CursorFile;
use crate::channel::{Channel, Limits, MemoryChannel};
use crate::codec::Collector;
use crate::config::{Declaration, Name, Settings, key, keys};
use crate::route::SideChannel;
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
    /// The `lock` file keeps a second agent from the cursors.
    pub fn open(
        &self,
        cursor_file: PathBuf,
        lock: &Path,
        dead_letters: &SideChannel,
    ) -> anyhow::Result<KafkaChannel> {
        self.producer.client.load()?;
        self.consumer.client.load()?;
        let store = store::KafkaStore::open(self.clone(), cursor_file, lock, dead_letters.clone())?;
        Ok(KafkaChannel {
            file: Arc::clone(&store.file),
            puts: Arc::clone(&store.puts),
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
}

impl KafkaChannel {
    pub fn move_cursor_file(&self, path: PathBuf) {
        self.file.move_to(path);
    }

    /// Refuses further puts. If Kafka has yet to acknowledge some events, `keep` gets them in a
    /// memory channel, and their puts count as committed once it has made them durable. If it
    /// fails, nothing has changed.
    pub fn divert_puts(
        &self,
        keep: impl FnOnce(&Channel) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut puts = self.puts.lock();
        let unsent = MemoryChannel::new(*self.channel.limits());
        for batch in puts.batches() {
            let mut put = unsent.put()?;
            put.put_batch(Arc::clone(batch))?;
            put.commit()?;
        }
        if unsent.stats().events > 0 {
            keep(&unsent)?;
        }
        puts.close_as_kept(&self.file);
        Ok(())
    }
}
