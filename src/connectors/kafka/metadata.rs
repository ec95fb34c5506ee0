//! What brokers say of a topic.

use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::MetadataTopic;

/// A topic's [leaders](leaders_of), which are none if it does not exist. `None` if no broker can
/// say in time. Asking also brings the client up to date.
pub(super) fn ask_leaders(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> Option<Vec<Option<i32>>> {
    let metadata = client.fetch_metadata(Some(topic), timeout).ok()?;
    let topic = metadata.topics().first()?;
    match topic.error().map(Code::from) {
        None | Some(Code::UnknownTopicOrPartition) => Some(leaders_of(topic)),
        Some(_) => None,
    }
}

/// The id of each partition's leader, by the partition's number.
pub(super) fn leaders_of(topic: &MetadataTopic) -> Vec<Option<i32>> {
    let mut leaders = vec![None; topic.partitions().len()];
    for partition in topic.partitions() {
        if let Some(leader) = leaders.get_mut(partition.id() as usize) {
            *leader = Some(partition.leader()).filter(|id| *id >= 0);
        }
    }
    leaders
}
