//! Turning bytes into events, and events into bytes.

pub mod avro;
mod collector;
pub mod escapes;
#[cfg(feature = "net")]
pub mod event_array;
pub mod hadoop;
pub(crate) mod host;
pub mod jsonl;
#[cfg(feature = "net")]
pub mod messages;
#[cfg(feature = "net")]
pub mod netcat;
pub mod read;
pub mod rpc;
pub mod serializer;
#[cfg(feature = "net")]
pub mod syslog;
pub mod time_zone;

pub use collector::{Collector, Malformed};
pub use read::LineReader;
