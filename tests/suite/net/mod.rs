//! The network sources and the HTTP sink, on loopback.

pub mod client;
mod custom_sink;
pub mod decoders;
mod http_requests;
pub mod http_rig;
mod http_sink;
pub mod http_source;
mod isolation;
pub mod json;
mod network_source;
pub mod power;
pub mod rig;
mod streams;
mod tls;
