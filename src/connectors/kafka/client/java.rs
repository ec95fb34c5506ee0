//! The Java client's settings that are not about security.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use super::{ClientSettings, Reset, TOPIC_WAIT};
use crate::config::{Family, Key, Settings, Severity, closest};

/// Settings that mean the same to librdkafka: Java's name, then librdkafka's if it differs.
const COMMON: &[(&str, &str)] = &[
    ("client.id", ""),
    ("client.rack", ""),
    ("connections.max.idle.ms", ""),
    ("reconnect.backoff.ms", ""),
    ("reconnect.backoff.max.ms", ""),
    ("retry.backoff.ms", ""),
    ("retry.backoff.max.ms", ""),
    ("socket.connection.setup.timeout.ms", ""),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
];

const PRODUCER: &[(&str, &str)] = &[
    ("batch.size", ""),
    ("compression.type", ""),
    ("linger.ms", ""),
    ("max.in.flight.requests.per.connection", ""),
    ("request.timeout.ms", ""),
    ("max.block.ms", TOPIC_WAIT),
    ("max.request.size", "message.max.bytes"),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms"),
];

const CONSUMER: &[(&str, &str)] = &[
    ("allow.auto.create.topics", ""),
    ("check.crcs", ""),
    ("fetch.max.bytes", ""),
    ("fetch.min.bytes", ""),
    ("group.instance.id", ""),
    ("heartbeat.interval.ms", ""),
    ("isolation.level", ""),
    ("max.partition.fetch.bytes", ""),
    ("session.timeout.ms", ""),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("request.timeout.ms", "socket.timeout.ms"),
];

const INT_MAX: u64 = i32::MAX as u64;
const HOUR_MS: u64 = 3_600_000;

/// The least and the most that we can work with, where Java takes more. A number beyond stands for
/// "at once" or "no limit", so the nearest of these is used.
const RANGES: &[(&str, u64, u64)] = &[
    ("batch.size", 1, INT_MAX),
    ("connections.max.idle.ms", 0, INT_MAX),
    ("delivery.timeout.ms", 5000, INT_MAX),
    ("fetch.max.bytes", 1000, INT_MAX - 512),
    ("fetch.max.wait.ms", 0, 300_000),
    ("fetch.min.bytes", 1, 100_000_000),
    ("heartbeat.interval.ms", 1, HOUR_MS),
    ("linger.ms", 0, 900_000),
    ("max.block.ms", 0, HOUR_MS),
    ("max.in.flight.requests.per.connection", 1, 1_000_000),
    ("max.partition.fetch.bytes", 1, 1_000_000_000),
    ("max.poll.interval.ms", 1, INT_MAX),
    ("max.request.size", 1000, 1_000_000_000),
    ("metadata.max.age.ms", 100, HOUR_MS),
    ("receive.buffer.bytes", 0, 100_000_000),
    ("reconnect.backoff.max.ms", 0, HOUR_MS),
    ("reconnect.backoff.ms", 0, HOUR_MS),
    ("request.timeout.ms", 10, 300_000),
    ("retry.backoff.max.ms", 1, 300_000),
    ("retry.backoff.ms", 1, 300_000),
    ("send.buffer.bytes", 0, 100_000_000),
    ("session.timeout.ms", 1, HOUR_MS),
    ("socket.connection.setup.timeout.ms", 1000, INT_MAX),
];

/// A setting's value within its range, if it is a number that has one.
fn clamped(name: &str, value: &str) -> Option<u64> {
    let &(_, least, most) = RANGES.iter().find(|it| it.0 == name)?;
    Some(value.parse::<u64>().ok()?.clamp(least, most))
}

/// Settings for things that Flume overrides, or that are done another way and lose nothing by it.
const WITHOUT_EFFECT: &str = "bootstrap.servers group.id enable.auto.commit auto.commit.interval.ms \
    max.poll.records retries buffer.memory default.api.timeout.ms metadata.max.idle.ms \
    metrics.num.samples metrics.recording.level metrics.sample.window.ms transaction.timeout.ms \
    socket.connection.setup.timeout.max.ms";

/// Settings that name a Java class, with the endings of the names that ask for nothing new.
const CLASSES: &[(&str, &[&str])] = &[
    ("key.serializer", &[".StringSerializer"]),
    ("value.serializer", &[".ByteArraySerializer"]),
    ("key.deserializer", &[".StringDeserializer"]),
    ("value.deserializer", &[".ByteArrayDeserializer"]),
    ("partitioner.class", &[".internals.DefaultPartitioner"]),
    ("interceptor.classes", &[]),
];

/// The settings under `kafka.producer.` or `kafka.consumer.` that are yet to be translated.
pub(super) struct Java<'a> {
    pub settings: &'a Settings,
    family: Key<Family<String>>,
    values: BTreeMap<String, String>,
    /// A Java setting, and the key of Flume's that gave it its value.
    old_key: Option<(&'static str, &'static str)>,
    /// The names that were looked for, to suggest.
    known: Vec<&'static str>,
}

impl<'a> Java<'a> {
    pub fn read(
        settings: &'a Settings,
        family: Key<Family<String>>,
        old: Option<(&'static str, &'static str, String)>,
    ) -> Self {
        let mut values = BTreeMap::from_iter(settings.members(family));
        let old = old.filter(|(_, name, _)| !values.contains_key(*name));
        let old_key = old.map(|(key, name, value)| {
            values.insert(name.into(), value);
            (name, key)
        });
        Self {
            settings,
            family,
            values,
            old_key,
            known: Vec::new(),
        }
    }

    /// The key that holds a setting.
    pub fn key(&self, name: &str) -> String {
        match self.old_key {
            Some((old, key)) if old == name => key.into(),
            _ => self.family.at(name),
        }
    }

    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.values.remove(name)
    }

    pub fn error(&self, name: &str, problem: impl Display, remedy: impl Display) {
        self.settings.error(self.key(name), problem, remedy);
    }

    /// The setting as one of `choices`, in any letter case.
    pub fn choose<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.take(name)?;
        let chosen = choices.iter().find(|it| it.0.eq_ignore_ascii_case(&text));
        if chosen.is_none() {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            let remedy = format!("write one of {}", words.join(", "));
            self.error(name, "the value is not supported", remedy);
        }
        chosen.map(|(_, value)| *value)
    }

    pub fn switch(&mut self, name: &'static str) -> Option<bool> {
        self.choose(name, &[("true", true), ("false", false)])
    }

    fn millis(&mut self, name: &'static str) -> Option<Duration> {
        let millis = clamped(name, &self.take(name)?);
        if millis.is_none() {
            self.error(
                name,
                "the value is not valid",
                "write a number of milliseconds",
            );
        }
        millis.map(Duration::from_millis)
    }

    /// Hands settings on, once librdkafka has accepted each value.
    fn pass(&mut self, table: &[(&'static str, &'static str)], client: &mut ClientSettings) {
        for &(name, theirs) in COMMON.iter().chain(table) {
            let theirs = if theirs.is_empty() { name } else { theirs };
            let value = match self.take(name) {
                None => continue,
                // Java's word for the system's choice, or for no limit.
                Some(value) if value == "-1" => "0".into(),
                Some(value) => clamped(name, &value).map_or(value, |it| it.to_string()),
            };
            match ClientConfig::new()
                .set(theirs, &value)
                .create_native_config()
            {
                Ok(_) => drop(client.values.insert(theirs, value)),
                Err(error) => {
                    let why = match error {
                        KafkaError::ClientConfig(_, why, ..) => why,
                        other => other.to_string(),
                    };
                    let problem = format!("the value is not valid: {}", why.trim());
                    self.error(name, problem, "correct it, or remove the key");
                }
            }
        }
    }

    pub fn translate_for_producer(&mut self, client: &mut ClientSettings) {
        self.pass(PRODUCER, client);
        let choices = [("all", "all"), ("-1", "all"), ("1", "1"), ("0", "0")];
        let acks = self.choose("acks", &choices).unwrap_or("all");
        if acks != "all" {
            let problem = "events are committed before all replicas have them, so a broker's \
                           failure can lose some, and a retry can repeat some";
            let remedy = "remove the key, to wait for all replicas";
            self.settings.warn(self.key("acks"), problem, remedy);
        }
        let in_flight = client.values.get("max.in.flight.requests.per.connection");
        let can_be = acks == "all" && in_flight.is_none_or(|it| it.parse().unwrap_or(0) <= 5);
        let is_idempotent = self.switch("enable.idempotence").unwrap_or(can_be);
        if is_idempotent && !can_be {
            let problem = "it needs `acks = all`, and at most 5 requests in flight";
            self.error("enable.idempotence", problem, "remove one of these keys");
        }
        client.values.extend([
            ("acks", acks.into()),
            ("enable.idempotence", is_idempotent.to_string()),
        ]);
        if let Some(timeout) = self.millis("delivery.timeout.ms") {
            client.delivery_timeout = timeout;
        }
        if self.take("transactional.id").is_some() {
            let problem = "Kafka's transactions are not used, as in Flume";
            self.error("transactional.id", problem, "remove the key");
        }
    }

    pub fn translate_for_consumer(&mut self, client: &mut ClientSettings) {
        const STRATEGY: &str = "partition.assignment.strategy";
        self.pass(CONSUMER, client);
        let choices = [
            ("earliest", Reset::Earliest),
            ("latest", Reset::Latest),
            ("none", Reset::Refuse),
        ];
        if let Some(reset) = self.choose("auto.offset.reset", &choices) {
            client.reset = reset;
        }
        if let Some(age) = self.millis("metadata.max.age.ms") {
            client.metadata_age = age;
            let millis = client.metadata_age.as_millis().to_string();
            let name = "topic.metadata.refresh.interval.ms";
            client.values.insert(name, millis);
        }
        if let Some(interval) = self.millis("max.poll.interval.ms") {
            client.max_poll_interval = interval;
        }
        // The consumer applies that limit to its owner. The client itself is always polled.
        client
            .values
            .insert("max.poll.interval.ms", "3600000".into());

        let Some(classes) = self.take(STRATEGY) else {
            return;
        };
        let strategy = |class: &str| match class.trim().rsplit('.').next()? {
            "RangeAssignor" => Some("range"),
            "RoundRobinAssignor" => Some("roundrobin"),
            "CooperativeStickyAssignor" => Some("cooperative-sticky"),
            _ => None,
        };
        match classes.split(',').map(strategy).collect::<Option<Vec<_>>>() {
            Some(mut names) => {
                // Java's group is only cooperative if every strategy is. librdkafka cannot mix them.
                if names.len() > 1 {
                    names.retain(|name| *name != "cooperative-sticky");
                }
                client.values.insert(STRATEGY, names.join(","));
            }
            None => self.error(
                STRATEGY,
                "this strategy is not supported",
                "use RangeAssignor, RoundRobinAssignor or CooperativeStickyAssignor",
            ),
        }
    }

    /// Names the settings that nothing has translated.
    pub fn finish(mut self) {
        for name in WITHOUT_EFFECT.split_whitespace() {
            self.take(name);
        }
        for (name, harmless) in CLASSES {
            let is_harmless = |class: &String| {
                class.starts_with("org.apache.kafka.")
                    && harmless.iter().any(|ending| class.ends_with(ending))
            };
            if let Some(class) = self.take(name).filter(|class| !is_harmless(class)) {
                let problem = format!("the Java class `{class}` cannot be run");
                self.error(name, problem, "remove the key");
            }
        }
        for name in self.values.keys() {
            let remedy = match closest(name, &self.known) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "remove it".into(),
            };
            let (severity, problem) = match name.split('.').next() {
                Some("ssl" | "sasl" | "security") => {
                    (Severity::Error, "this security setting cannot be honoured")
                }
                _ => (
                    Severity::Warning,
                    "this client setting cannot be translated, and is ignored",
                ),
            };
            (self.settings).report_key(severity, &self.key(name), problem, &remedy);
        }
    }
}
