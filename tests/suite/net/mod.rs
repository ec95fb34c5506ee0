//! The network sources and the HTTP sink, on loopback.

pub mod client;
pub mod decoders;
mod http_sink;
pub mod http_source;
mod intake;
pub mod json;
pub mod power;
pub mod rig;
mod streams;
mod tls;
