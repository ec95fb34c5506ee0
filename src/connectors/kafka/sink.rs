//! The Kafka sink.

use super::client::{ClientSettings, KEY_KEYS, PRODUCER_KEYS, SERVER_KEYS, Side};
use super::producer::{self, Producer};
use super::record::{Encoder, PARTITION_KEYS, Topic, check_topic};
use crate::codec::escapes::{Clock, Template};
use crate::config::{Component, Family, Name, Settings, key, keys};
use crate::deliver::Plan;
use crate::deliver::driver::DRIVER_KEYS;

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
    keys: &[
        SERVER_KEYS,
        KEYS,
        PARTITION_KEYS,
        KEY_KEYS,
        PRODUCER_KEYS,
        DRIVER_KEYS,
    ],
    configure,
};

fn configure(settings: &Settings) -> Option<Plan> {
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
    Some(Plan::driven(settings, move |context| {
        Producer::new(&format!("sink {}", context.name), options.clone())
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
