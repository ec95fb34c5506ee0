//! A durable, file-backed event channel, and the agent around it.

pub mod channel;
pub mod disk;
pub mod event;
pub mod wal;

#[cfg(feature = "agent")]
pub mod agent;
#[cfg(feature = "agent")]
pub mod codec;
#[cfg(feature = "agent")]
pub mod config;
#[cfg(feature = "agent")]
pub mod metrics;
#[cfg(feature = "net")]
pub mod net;
#[cfg(feature = "agent")]
pub mod route;
#[cfg(feature = "agent")]
pub mod sink;
#[cfg(feature = "agent")]
pub mod source;

pub use channel::{
    Channel, Error, FileChannel, FileChannelConfig, Limits, MemoryChannel, Result, Seq,
};
pub use event::{Event, EventBatch, EventRef};
