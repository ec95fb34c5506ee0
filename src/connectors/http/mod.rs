//! The `http` source and sink.

pub(crate) mod sink;
pub(crate) mod source;
