//! Events as Kafka records, and records as events.

mod decode;
mod encode;
mod exact_header;

pub(super) use decode::{Decoder, rejection};
pub(super) use encode::{Chosen, Encoder, PARTITION_KEYS, Topic, check_topic};

/// The event header that holds a record's key.
const KEY: &str = "key";
