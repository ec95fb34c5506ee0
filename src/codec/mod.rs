//! Turning bytes into events, and events into bytes.

pub mod serializer;
