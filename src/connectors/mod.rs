//! The sources and sinks, in one module for each outside system.

pub(crate) mod channel;
mod exec;
mod file_roll;
mod generate;
#[cfg(feature = "hdfs")]
mod hdfs;
#[cfg(feature = "net")]
pub(crate) mod http;
#[cfg(feature = "kafka")]
pub(crate) mod kafka;
mod logger;
#[cfg(feature = "net")]
mod netcat;
mod null;
#[cfg(feature = "net")]
mod rpc;
pub(crate) mod spooldir;
mod stdout;
#[cfg(feature = "net")]
mod syslog;
mod taildir;

use crate::config::Table;
use crate::deliver::Plan;
use crate::ingest::source::SourcePlan;

/// Every type of source.
pub const SOURCES: Table<SourcePlan> = Table {
    kind: "source",
    components: &[
        spooldir::SPOOLDIR,
        taildir::TAILDIR,
        exec::source::EXEC,
        generate::SEQ,
        generate::STRESS,
        #[cfg(feature = "net")]
        rpc::source::AVRO,
        #[cfg(feature = "net")]
        rpc::source::THRIFT,
        #[cfg(feature = "net")]
        http::source::HTTP,
        #[cfg(feature = "net")]
        netcat::NETCAT,
        #[cfg(feature = "net")]
        netcat::NETCAT_UDP,
        #[cfg(feature = "net")]
        syslog::SYSLOG_TCP,
        #[cfg(feature = "net")]
        syslog::SYSLOG_UDP,
        #[cfg(feature = "net")]
        syslog::MULTIPORT_SYSLOG_TCP,
        #[cfg(feature = "kafka")]
        kafka::source::SOURCE,
    ],
};

/// Every sink. The key `channel` is the agent's to read.
pub const SINKS: Table<Plan> = Table {
    kind: "sink",
    components: &[
        #[cfg(feature = "net")]
        rpc::sink::AVRO,
        exec::sink::EXEC,
        file_roll::FILE_ROLL,
        #[cfg(feature = "hdfs")]
        hdfs::HDFS,
        #[cfg(feature = "kafka")]
        kafka::sink::SINK,
        logger::LOGGER,
        null::NULL,
        #[cfg(feature = "net")]
        http::sink::HTTP,
        stdout::STDOUT,
        #[cfg(feature = "net")]
        rpc::sink::THRIFT,
    ],
};
