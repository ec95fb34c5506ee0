//! The `avro` and `thrift` sources and sinks.

pub(crate) mod sink;
pub(crate) mod source;
