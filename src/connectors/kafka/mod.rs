//! The Kafka source, sink and channel, on librdkafka.
//!
//! A [`producer`] and a [`consumer`] each own one client on a thread of their own, so that no
//! component ever waits for a broker. The sink is the delivery driver over a producer, the source
//! a consumer, and the channel one of each.

mod background;
pub(crate) mod channel;
mod client;
mod consumer;
mod errors;
pub(crate) mod loops;
mod metadata;
mod native;
mod producer;
mod record;
pub(crate) mod sink;
pub(crate) mod source;
