//! Which topics a consumer reads.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::bail;
use rdkafka::consumer::{Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::flume::java_regex::Pattern;

const INTERNAL: [&str; 3] = [
    "__consumer_offsets",
    "__transaction_state",
    "__share_group_state",
];

#[derive(Clone)]
pub(in crate::connectors::kafka) enum Topics {
    Listed(Vec<String>),
    /// We match it ourselves, since librdkafka's patterns are not Java's.
    Matching(Pattern),
}

/// Topics that exist, with how many partitions each has.
pub(super) type Found = BTreeMap<String, i32>;

impl Topics {
    pub fn includes(&self, topic: &str) -> bool {
        match self {
            Self::Listed(names) => names.iter().any(|name| name == topic),
            Self::Matching(pattern) => pattern.matches_name(topic) && !INTERNAL.contains(&topic),
        }
    }

    /// Asks a broker, which may create those that are listed. `None` if none answers in time.
    pub(super) fn find<Context: ConsumerContext>(
        &self,
        client: &impl Consumer<Context>,
        timeout: Duration,
    ) -> anyhow::Result<Option<Found>> {
        let questions = match self {
            Self::Listed(names) => names.iter().map(|name| Some(name.as_str())).collect(),
            Self::Matching(_) => vec![None],
        };
        let mut found = Found::new();
        for question in questions {
            let Ok(metadata) = client.fetch_metadata(question, timeout) else {
                return Ok(None);
            };
            for topic in metadata.topics() {
                let (name, partitions) = (topic.name(), topic.partitions().len() as i32);
                if topic.error().map(Code::from) == Some(Code::TopicAuthorizationFailed) {
                    bail!("Kafka does not allow reading the topic {name}");
                } else if partitions > 0 && self.includes(name) {
                    found.insert(name.into(), partitions);
                }
            }
        }
        Ok(Some(found))
    }

    /// A listed topic that does not exist.
    pub(super) fn missing_from(&self, found: &Found) -> Option<&str> {
        let Self::Listed(names) = self else {
            return None;
        };
        let missing = names.iter().find(|name| !found.contains_key(*name));
        missing.map(String::as_str)
    }
}
