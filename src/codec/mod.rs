//! Turning bytes into events, and events into bytes.

pub mod avro;
mod avro_hash;
mod collector;
pub mod java_date;
pub mod java_regex;
pub mod jsonl;
pub mod read;
pub mod rpc;
pub mod serializer;

pub use collector::{Collector, Malformed};
pub use read::LineReader;
