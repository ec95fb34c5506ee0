//! What exists only for Flume's sake: its channel files and key stores, and Java's patterns and dates.

pub mod file_channel;
pub mod import;
#[cfg(feature = "net")]
pub mod jaas;
pub mod java_date;
pub mod java_regex;
pub(crate) mod java_store;
pub mod jceks;
pub mod key_store;
