//! The types of channel, and their keys.

pub(crate) mod encryption;
mod history;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::channel::{FileChannelConfig, Limits};
use crate::config::{Component, Key, Name, Settings, Table, key, keys};
#[cfg(feature = "kafka")]
use crate::connectors::kafka::channel as kafka;
use crate::flume::key_store;
use history::ReaderName;

keys! {
    pub(crate) SOURCE_KEYS;
    /// The channels that it writes to.
    pub(crate) SOURCE_CHANNELS: Vec<String> = key("channels");
}

keys! {
    pub(crate) SINK_KEYS;
    /// The channel that it takes from.
    pub(crate) SINK_CHANNEL: Name = key("channel");
    /// The reader that it takes for. Each reader gets every event of the channel, and its sinks share them out.
    pub(crate) SINK_READER: ReaderName = key("reader").default("default");
}

/// The manifest stores it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum ChannelKind {
    File,
    Memory,
    Kafka,
}

/// How a channel is to be opened.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "there is one for each channel")]
pub(crate) enum ChannelConfig {
    /// With no data directories if it is to have the default one.
    File(FileChannelConfig),
    Memory(Limits),
    #[cfg(feature = "kafka")]
    Kafka(Box<kafka::Config>),
}

impl ChannelConfig {
    pub(crate) fn kind(&self) -> ChannelKind {
        match self {
            Self::File(_) => ChannelKind::File,
            Self::Memory(_) => ChannelKind::Memory,
            #[cfg(feature = "kafka")]
            Self::Kafka(_) => ChannelKind::Kafka,
        }
    }

    /// Whether only this agent can take its events.
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::File(_) | Self::Memory(_))
    }

    pub(crate) fn limits(&self) -> &Limits {
        match self {
            Self::File(config) => &config.limits,
            Self::Memory(limits) => limits,
            #[cfg(feature = "kafka")]
            Self::Kafka(config) => &config.limits,
        }
    }
}

keys! {
    LIMIT_KEYS;
    /// How long a batch waits for room before an optional channel misses it, or before `http`, `avro`
    /// or `thrift` refuses it.
    KEEP_ALIVE: Duration = key("keep-alive").seconds().default("3").lenient();
    /// The largest event. A larger one goes to dead letters.
    MAX_EVENT_SIZE: usize = key("maxEventSize").default("134217728").at_least(1).at_most(Limits::TRANSACTION_BYTES as i64);
}

keys! {
    DISK_KEYS;
    /// Where the log goes; commas separate several directories. By default `channels/NAME` in the state directory.
    pub(crate) DATA_DIRS: Option<Vec<PathBuf>> = key("dataDirs");
    /// Where checkpoints go. They only shorten recovery: deleting them loses nothing.
    pub(crate) CHECKPOINT_DIR: Option<PathBuf> = key("checkpointDir");
    /// The most events in one transaction.
    FILE_TRANSACTION_CAPACITY: usize = key("transactionCapacity").default("10000").at_least(1).lenient();
    /// The time between checkpoints.
    CHECKPOINT_INTERVAL: Duration = key("checkpointInterval").millis().default("30000").at_least(1).lenient();
    /// An upper limit on the size of a segment file, in bytes.
    MAX_FILE_SIZE: u64 = key("maxFileSize").default("1623195647").at_least(1);
    /// The bytes to leave free on the disk. Below that, puts wait; takes go on.
    MINIMUM_REQUIRED_SPACE: u64 = key("minimumRequiredSpace").default("524288000");
    /// Closing always checkpoints.
    _CHECKPOINT_ON_CLOSE: () = key("checkpointOnClose");
    /// Every segment holds a checkpoint.
    _DUAL_CHECKPOINTS: () = key("useDualCheckpoints").old(&["compressBackupCheckpoint"]);
    /// Where Flume kept a copy of its checkpoint. Only the import of its backlog looks there.
    pub(crate) BACKUP_CHECKPOINT_DIR: Option<PathBuf> = key("backupCheckpointDir");
    /// Every commit is synced.
    _FSYNC: () = key("fsyncPerTransaction").old(&["fsyncInterval"]);
    /// There is one way to recover.
    _REPLAY: () = key("use-fast-replay").old(&["use-log-replay-v1"]);
}

keys! {
    FILE_KEYS;
    /// The most events it holds.
    FILE_CAPACITY: u64 = key("capacity").default("1000000").at_least(1).lenient();
    /// The most bytes of events it holds; 0 for no limit.
    FILE_BYTE_CAPACITY: u64 = key("byteCapacity").default("0");
}

keys! {
    MEMORY_KEYS;
    /// The most events it holds.
    MEMORY_CAPACITY: u64 = key("capacity").default("100").at_least(1).lenient();
    /// The most events in one transaction, except from a source that runs ahead of a fast sink.
    MEMORY_TRANSACTION_CAPACITY: usize = key("transactionCapacity").default("100").at_least(1).lenient();
    /// The most bytes of events it holds, headers included; 0 for no limit.
    MEMORY_BYTE_CAPACITY: u64 = key("byteCapacity").default("268435456").lenient();
    /// The percentage of `byteCapacity` that stays unused.
    BUFFER_PERCENTAGE: u64 = key("byteCapacityBufferPercentage").default("20").at_most(99).lenient();
}

keys! {
    SPILLABLE_KEYS;
    /// It holds this many events, plus `overflowCapacity`.
    SPILLABLE_MEMORY_CAPACITY: u64 = key("memoryCapacity").default("10000").lenient();
    /// With 0, it is a memory channel.
    OVERFLOW_CAPACITY: u64 = key("overflowCapacity").default("100000000").lenient();
    /// Every event goes to disk.
    _OVERFLOW: () = key("overflowTimeout").old(&["overflowDeactivationThreshold", "avgEventSize", "capacity"]);
    /// Its memory is part of the agent's budget.
    _BYTES: () = key("byteCapacity").old(&["byteCapacityBufferPercentage"]);
}

pub(crate) const ALL: Table<ChannelConfig> = Table {
    kind: "channel",
    components: &[
        Component {
            alias: "file",
            classes: &["org.apache.flume.channel.file.FileChannel"],
            help: "Keeps events in a log on disk. Every commit is synced, and survives kill -9 and power loss.",
            keys: &[
                FILE_KEYS,
                DISK_KEYS,
                history::KEYS,
                encryption::KEYS,
                key_store::KEYS,
                LIMIT_KEYS,
            ],
            configure: |settings| {
                let (capacity, bytes) = (
                    settings.get(FILE_CAPACITY),
                    settings.get(FILE_BYTE_CAPACITY),
                );
                Some(on_disk(
                    settings,
                    limits(settings, capacity, bytes, FILE_TRANSACTION_CAPACITY),
                ))
            },
        },
        Component {
            alias: "memory",
            classes: &["org.apache.flume.channel.MemoryChannel"],
            help: "Keeps events in memory. It drains when the agent stops. After a crash, sources that read files \
                   read its undelivered events again; those of other sources are lost.",
            keys: &[MEMORY_KEYS, LIMIT_KEYS],
            configure: |settings| {
                let usable = u128::from(100 - settings.get(BUFFER_PERCENTAGE));
                let bytes =
                    (u128::from(settings.get(MEMORY_BYTE_CAPACITY)) * usable).div_ceil(100) as u64;
                let capacity = settings.get(MEMORY_CAPACITY);
                Some(ChannelConfig::Memory(limits(
                    settings,
                    capacity,
                    bytes,
                    MEMORY_TRANSACTION_CAPACITY,
                )))
            },
        },
        Component {
            alias: "spillablememory",
            classes: &["org.apache.flume.channel.SpillableMemoryChannel"],
            help: "A file channel that takes the keys of Flume's spillable memory channel.",
            keys: &[
                SPILLABLE_KEYS,
                DISK_KEYS,
                history::KEYS,
                encryption::KEYS,
                key_store::KEYS,
                LIMIT_KEYS,
            ],
            configure: |settings| {
                let overflow = settings.get(OVERFLOW_CAPACITY);
                let capacity = overflow
                    .saturating_add(settings.get(SPILLABLE_MEMORY_CAPACITY))
                    .max(1);
                let bytes = if overflow == 0 { UNSPILLED_BYTES } else { 0 };
                let limits = limits(settings, capacity, bytes, FILE_TRANSACTION_CAPACITY);
                Some(if overflow == 0 {
                    ChannelConfig::Memory(limits)
                } else {
                    on_disk(settings, limits)
                })
            },
        },
        #[cfg(feature = "kafka")]
        Component {
            alias: "kafka",
            classes: &[kafka::CLASS],
            help: kafka::HELP,
            keys: kafka::KEYS,
            configure: |settings| {
                Some(ChannelConfig::Kafka(
                    kafka::Config::configure(settings)?.into(),
                ))
            },
        },
    ],
};

/// The most that a spillable channel holds when it may not use the disk.
const UNSPILLED_BYTES: u64 = 256 << 20;

fn limits(
    settings: &Settings,
    capacity: u64,
    bytes: u64,
    transaction_capacity: Key<usize>,
) -> Limits {
    let mut limits = Limits {
        capacity,
        byte_capacity: if bytes == 0 { u64::MAX } else { bytes },
        transaction_capacity: settings.get(transaction_capacity),
        max_event_bytes: settings.get(MAX_EVENT_SIZE),
        keep_alive: settings.get(KEEP_ALIVE),
    };
    if limits.transaction_capacity as u64 > capacity {
        limits.transaction_capacity = capacity as usize;
        settings.warn(
            transaction_capacity,
            format!("transactionCapacity is above the capacity, so it is {capacity}; Flume would drop this channel"),
            "lower transactionCapacity, or raise the capacity",
        );
    }
    limits
}

fn on_disk(settings: &Settings, limits: Limits) -> ChannelConfig {
    let mut config = FileChannelConfig::new("");
    config.data_dirs = settings.get(DATA_DIRS).unwrap_or_default();
    config.checkpoint_dir = settings.get(CHECKPOINT_DIR);
    config.checkpoint_interval = settings.get(CHECKPOINT_INTERVAL);
    config.max_file_size = settings.get(MAX_FILE_SIZE);
    config.minimum_required_space = settings.get(MINIMUM_REQUIRED_SPACE);
    config.limits = limits;
    encryption::configure(settings, &mut config);
    history::configure(settings, &mut config);
    ChannelConfig::File(config)
}
