//! From the settings of Kafka's Java client, which Flume passes through, to librdkafka's.

mod java;
mod security;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::config::{Declaration, Family, KeyName, Settings, Value, key, keys};
use java::Java;
use security::Tls;

keys! {
    pub(super) SERVER_KEYS;
    /// Brokers to ask for the rest, each as `HOST:PORT`. Required.
    SERVERS: Option<List> = key("kafka.bootstrap.servers").old(&["brokerList"]);
}

keys! {
    pub(super) KEY_KEYS;
    /// The client's private key in PEM form, for `producer` or `consumer`.
    _PRIVATE_KEY: Family<String> = key("kafka.<CLIENT>.ssl.keystore.key").secret();
}

keys! {
    pub(super) PRODUCER_KEYS;
    /// A setting of Kafka's Java producer. It is [translated](kafka.md#client-settings).
    PRODUCER: Family<String> = key("kafka.producer.<SETTING>");
}

keys! {
    pub(super) CONSUMER_KEYS;
    /// The consumer group.
    GROUP: String = key("kafka.consumer.group.id").old(&["groupId"]).default("flume");
    /// A setting of Kafka's Java consumer. It is [translated](kafka.md#client-settings).
    CONSUMER: Family<String> = key("kafka.consumer.<SETTING>");
    /// Never contacted: neither brokers nor offsets are looked up in ZooKeeper.
    ZOOKEEPER: Option<String> = key("zookeeperConnect");
    /// Offsets in ZooKeeper are not read.
    _MIGRATE: () = key("migrateZookeeperOffsets");
}

/// Names with commas between them, which Flume too reads so for Kafka.
pub(super) struct List(pub Vec<String>);

impl Value for List {
    const TYPE_NAME: &'static str = Vec::<String>::TYPE_NAME;

    fn parse(text: &str, declaration: &Declaration) -> Result<Self, String> {
        Value::parse(text, declaration).map(Self)
    }

    fn placeholder() -> Self {
        Self(Vec::new())
    }
}

/// Where a group starts that has no offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reset {
    Earliest,
    Latest,
    Refuse,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Producer,
    /// With where it starts unless `auto.offset.reset` is set.
    Consumer(Reset),
}

const BATCH_BYTES: &str = "batch.size";
const TOPIC_WAIT: &str = "topic.metadata.propagation.max.ms";

/// Java's defaults where librdkafka's differ, and those that other settings must agree with.
const COMMON_DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "penstock"),
    ("enable.metrics.push", "false"),
    ("log.thread.name", "false"),
    ("reconnect.backoff.max.ms", "1000"),
    ("reconnect.backoff.ms", "100"),
    ("retry.backoff.max.ms", "1000"),
    ("retry.backoff.ms", "100"),
    ("socket.keepalive.enable", "true"),
];

const PRODUCER_DEFAULTS: &[(&str, &str)] = &[
    ("acks", "all"),
    ("partitioner", "murmur2_random"),
    ("message.max.bytes", "1048576"),
    (BATCH_BYTES, "1000000"),
    ("linger.ms", "1"),
    ("max.in.flight.requests.per.connection", "5"),
    (TOPIC_WAIT, "10000"),
    // The driver bounds what is in flight, and the producer times its oldest record itself.
    ("queue.buffering.max.messages", "0"),
    ("message.timeout.ms", "0"),
];

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // We choose where to start. This is for an offset that the partition no longer has.
    ("auto.offset.reset", "earliest"),
    ("allow.auto.create.topics", "true"),
    ("check.crcs", "true"),
    ("isolation.level", "read_uncommitted"),
    ("session.timeout.ms", "10000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("fetch.max.bytes", "4194304"),
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "50000"),
    ("fetch.queue.backoff.ms", "5"),
];

/// What a client is to do, before any store is read.
#[derive(Clone)]
pub(super) struct ClientSettings {
    /// By librdkafka's names. Some are secret.
    values: BTreeMap<&'static str, String>,
    tls: Option<Tls>,
    pub group: String,
    pub reset: Reset,
    pub metadata_age: Duration,
    pub max_poll_interval: Duration,
    pub delivery_timeout: Duration,
}

impl ClientSettings {
    /// Touches no network. `old` is a key of Flume's, the Java setting that it stands for, and its value.
    pub fn configure(
        settings: &Settings,
        side: Side,
        old: Option<(&'static str, &'static str, String)>,
    ) -> Self {
        let (family, defaults, reset) = match side {
            Side::Producer => (PRODUCER, PRODUCER_DEFAULTS, Reset::Earliest),
            Side::Consumer(reset) => (CONSUMER, CONSUMER_DEFAULTS, reset),
        };
        let defaults = COMMON_DEFAULTS.iter().chain(defaults);
        let mut client = Self {
            values: defaults
                .map(|&(name, value)| (name, value.into()))
                .collect(),
            tls: None,
            group: String::new(),
            reset,
            metadata_age: Duration::from_secs(30),
            max_poll_interval: Duration::from_secs(300),
            delivery_timeout: Duration::from_secs(120),
        };
        let servers = checked_servers(settings).join(",");
        client.values.insert("bootstrap.servers", servers);
        let mut java = Java::read(settings, family, old);
        security::translate(&mut java, &mut client);
        if side == Side::Producer {
            java.translate_for_producer(&mut client);
        } else {
            client.group = settings.get(GROUP);
            client.values.insert("group.id", client.group.clone());
            java.translate_for_consumer(&mut client);
        }
        java.finish();
        client.reconcile();
        client
    }

    /// Mends the combinations that Java takes and librdkafka refuses.
    fn reconcile(&mut self) {
        let number = |name| self.number(name);
        let longest = |first, last| (last, number(first).max(number(last)));
        // It limits no record that is read.
        let largest_request = number("fetch.max.bytes").map(|it| it.min(1_000_000));
        let changes = [
            longest("reconnect.backoff.ms", "reconnect.backoff.max.ms"),
            longest("retry.backoff.ms", "retry.backoff.max.ms"),
            ("message.max.bytes", largest_request),
        ];
        for (name, value) in changes {
            self.values.extend(value.map(|it| (name, it.to_string())));
        }
    }

    /// Reads the stores.
    pub fn load(&self) -> anyhow::Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Warning);
        for (name, value) in &self.values {
            config.set(*name, value);
        }
        if let Some(tls) = &self.tls {
            tls.load_into(&mut config)?;
        }
        Ok(config)
    }

    /// The most bytes in one batch of records.
    pub fn batch_bytes(&self) -> usize {
        self.number(BATCH_BYTES).unwrap_or(0) as usize
    }

    /// How long a producer keeps records for a topic that does not exist.
    pub fn topic_wait(&self) -> Duration {
        Duration::from_millis(self.number(TOPIC_WAIT).unwrap_or(0))
    }

    /// How long a producer waits for more records before it sends a batch.
    pub fn linger(&self) -> Duration {
        Duration::from_millis(self.number("linger.ms").unwrap_or(0))
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.values.get(name)?.parse().ok()
    }

    pub fn set_batch_bytes(&mut self, bytes: usize) {
        self.values.insert(BATCH_BYTES, bytes.to_string());
    }
}

/// The brokers as `host:port`, without the protocol that Java allows in front and ignores.
pub(super) fn servers(settings: &Settings) -> Vec<String> {
    let plain = |server: &String| {
        let address = server.split_once("://").map_or(&**server, |it| it.1);
        address.to_lowercase()
    };
    let servers = settings.get(SERVERS).map_or(Vec::new(), |list| list.0);
    servers.iter().map(plain).collect()
}

fn checked_servers(settings: &Settings) -> Vec<String> {
    let servers = servers(settings);
    let remedy = format!("list the brokers in `{}`", SERVERS.key_name());
    match (settings.is_set(SERVERS), settings.is_set(ZOOKEEPER)) {
        (false, true) => settings.error(
            ZOOKEEPER,
            "looking brokers up through ZooKeeper is not supported",
            remedy,
        ),
        (false, false) => settings.error(SERVERS, "no broker is named", remedy),
        (true, true) => settings.warn(
            ZOOKEEPER,
            "ZooKeeper is not contacted, so only offsets that are in Kafka are continued",
            "remove it; Flume 1.7 and later move a group's offsets to Kafka when they start",
        ),
        (true, false) => {}
    }
    let is_address = |server: &&String| {
        let parts = server.rsplit_once(':');
        parts.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    if let Some(server) = servers.iter().find(|server| !is_address(server)) {
        let problem = format!("`{server}` is not a broker's address");
        settings.error(SERVERS, problem, "write each as `HOST:PORT`");
    }
    servers
}
