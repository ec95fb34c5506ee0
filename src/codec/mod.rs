//! Turning bytes into events, and events into bytes.

mod avro_binary;
mod avro_hash;
pub mod java_date;
pub mod java_regex;
pub mod jsonl;
pub mod read;
pub mod serializer;

pub use read::LineReader;
