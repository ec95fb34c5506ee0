//! The integration tests, in one binary so that they link once.

mod channel;
mod exec;
#[cfg(feature = "hdfs")]
mod hdfs;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "net")]
mod lifecycle;
#[cfg(feature = "net")]
mod monitoring;
#[cfg(feature = "net")]
mod net;
mod peers;
#[cfg(feature = "net")]
mod rpc;
mod simulation;
mod sinks;
mod sinks_avro;
mod sinks_recovery;
mod sinks_rig;
mod source_rig;
mod spooldir;
mod spooldir_formats;
mod spooldir_writers;
mod taildir;
mod taildir_rotation;

mod agent;
mod check;
mod config;
mod crash;
mod encryption;
mod fan_out;
mod import;
mod put_take;
mod recorded;
mod routing;
mod support;
mod tools;
