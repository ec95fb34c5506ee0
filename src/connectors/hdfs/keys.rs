//! The sink's keys.

use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::codec::escapes::Unit;
use crate::config::{Name, choices, key, keys};

choices! {
    pub(super) enum FileType {
        SequenceFile = "SequenceFile",
        DataStream = "DataStream",
        CompressedStream = "CompressedStream",
    }
}

choices! {
    pub(super) enum WriteFormat {
        Writable = "Writable",
        Text = "Text",
    }
}

keys! {
    pub(super) KEYS;
    /// The directory, with escapes: `hdfs://`, `file://`, `s3a://`, `s3://`, `s3n://`, `gs://`,
    /// `abfs://` or `wasb://`. Without a scheme it is on Hadoop's `fs.defaultFS`.
    pub(super) PATH: String = key("hdfs.path");
    /// What each name starts with, before a dot and a number. It may have escapes.
    pub(super) FILE_PREFIX: String = key("hdfs.filePrefix").default("FlumeData");
    /// What each name ends with, in place of the codec's extension. No dot is added.
    pub(super) FILE_SUFFIX: Option<String> = key("hdfs.fileSuffix");
    /// What goes before the name of an unfinished file.
    pub(super) IN_USE_PREFIX: Option<String> = key("hdfs.inUsePrefix");
    /// What goes after it.
    pub(super) IN_USE_SUFFIX: String = key("hdfs.inUseSuffix").default(".tmp");
    /// Whether nothing goes after it.
    pub(super) EMPTY_IN_USE_SUFFIX: bool = key("hdfs.emptyInUseSuffix").default("false");
    /// How long a file stays open after its first event; 0 for no limit.
    pub(super) ROLL_INTERVAL: Duration = key("hdfs.rollInterval").seconds().default("30");
    /// A file is finished once its events' bodies add up to so many bytes; 0 for no limit.
    pub(super) ROLL_SIZE: u64 = key("hdfs.rollSize").default("1024");
    /// The most events in a file; 0 for no limit.
    pub(super) ROLL_COUNT: u64 = key("hdfs.rollCount").default("10");
    /// How long a file stays open after its last event; 0 for no limit.
    pub(super) IDLE_TIMEOUT: Duration = key("hdfs.idleTimeout").seconds().default("0");
    /// Past so many open files, the one that was used longest ago is finished.
    pub(super) MAX_OPEN_FILES: usize = key("hdfs.maxOpenFiles").default("5000").at_least(1);
    /// What the records go in.
    pub(super) FILE_TYPE: FileType = key("hdfs.fileType").default("SequenceFile");
    /// The class of a SequenceFile's values: `BytesWritable` or `Text`.
    pub(super) WRITE_FORMAT: WriteFormat = key("hdfs.writeFormat").default("Writable");
    /// How a CompressedStream or SequenceFile is compressed: `gzip`, `bzip2`, `snappy`, `lz4`,
    /// `deflate`, `zstd`, `lzo`, `lzop`, or the class of one.
    pub(super) CODEC: Option<Name> = key("hdfs.codeC");
    /// How events are written to a DataStream or CompressedStream.
    pub(super) SERIALIZER: Name = key("serializer").default("text");
    /// Whether the time in escapes is rounded down.
    pub(super) ROUND: bool = key("hdfs.round").default("false");
    /// What is rounded.
    pub(super) ROUND_UNIT: Unit = key("hdfs.roundUnit").default("second");
    /// To a multiple of what: up to 60, or for hours 24.
    pub(super) ROUND_VALUE: u32 = key("hdfs.roundValue").default("1");
    /// The zone of the time in escapes, if not this machine's.
    pub(super) TIME_ZONE: Option<TimeZone> = key("hdfs.timeZone");
    /// Whether escapes show the present time, rather than the `timestamp` header.
    pub(super) USE_LOCAL_TIME: bool = key("hdfs.useLocalTimeStamp").default("false");
    /// How long HDFS or an object store may take for one call, or for each 4 MiB; 0 for no limit.
    pub(super) CALL_TIMEOUT: Duration = key("hdfs.callTimeout").millis().default("30000");
    /// How many files are written at once. It also bounds the cores that compress.
    pub(super) THREADS: usize = key("hdfs.threadsPoolSize").default("32").at_least(1).at_most(1024);
    /// The longest pause between attempts to finish a file.
    pub(super) RETRY_INTERVAL: Duration = key("hdfs.retryInterval").seconds().default("180");
    /// Who logs in to a secure cluster. `_HOST` stands for this machine's full name.
    pub(super) PRINCIPAL: Option<String> = key("hdfs.kerberosPrincipal");
    /// The file with that principal's keys.
    pub(super) KEYTAB: Option<PathBuf> = key("hdfs.kerberosKeytab");
    /// The user in whose name the files are written.
    pub(super) PROXY_USER: Option<String> = key("hdfs.proxyUser");
    /// The sink takes whatever is ready.
    _BATCH_SIZE: () = key("hdfs.batchSize");
    /// The sink never gives a file up.
    _CLOSE_TRIES: () = key("hdfs.closeTries");
    /// Rolling needs no threads.
    _ROLL_THREADS: () = key("hdfs.rollTimerPoolSize");
    /// A lack of replicas rolls no file.
    _MIN_REPLICAS: () = key("hdfs.minBlockReplicas");
    /// No `.crc` files are ever written.
    _RAW_LOCAL: () = key("hdfs.useRawLocalFileSystem");
}
