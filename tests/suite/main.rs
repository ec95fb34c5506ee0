//! The integration tests, in one binary so that they link once.

mod agent;
mod channel;
mod check;
mod config;
mod crash;
mod encryption;
mod exec;
mod fan_out;
#[cfg(feature = "hdfs")]
mod hdfs;
mod import;
#[cfg(feature = "kafka")]
mod kafka;
mod layout;
#[cfg(feature = "net")]
mod lifecycle;
#[cfg(feature = "net")]
mod monitoring;
#[cfg(feature = "net")]
mod net;
mod peers;
mod put_take;
mod recorded;
mod routing;
#[cfg(feature = "net")]
mod rpc;
mod simulation;
mod sinks;
mod source_rig;
mod spooldir;
mod support;
mod taildir;
mod tools;
