//! Tests against real programs. `tests/peers/run` installs those and runs these.

#[cfg(feature = "hdfs")]
mod azure;
#[cfg(feature = "net")]
mod chromium;
#[cfg(feature = "net")]
mod clients;
mod disks;
pub mod flume;
#[cfg(feature = "hdfs")]
mod hadoop;
#[cfg(feature = "hdfs")]
mod hadoop_cluster;
#[cfg(feature = "net")]
mod hangs;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
pub mod kafka_broker;
mod logrotate;
#[cfg(feature = "net")]
mod monitoring;
mod mounts;
#[cfg(feature = "net")]
mod page;
mod root;
mod rotation;
mod rotators;
#[cfg(feature = "net")]
mod rpc_flume;
#[cfg(feature = "net")]
mod rpc_power;
#[cfg(feature = "hdfs")]
mod s3;
mod takeover;
pub mod volume;
