//! Which topics a consumer reads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::bail;
use rdkafka::consumer::{Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Partition;
use crate::component::ErrorKind;
use crate::connectors::kafka::metadata::leaders_of;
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

/// Topics that exist, with the id of each partition's leader, if it has one.
#[derive(Default)]
pub(super) struct Found(BTreeMap<String, Vec<Option<i32>>>);

impl Found {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.0.iter().flat_map(|(topic, leaders)| {
            (0..leaders.len() as i32).map(|index| Partition {
                topic: topic.clone(),
                index,
            })
        })
    }

    /// `None` if the partition is not known, and `Some(None)` if it has no leader.
    pub fn leader(&self, partition: &Partition) -> Option<Option<i32>> {
        let leaders = self.0.get(&partition.topic)?;
        leaders.get(partition.index as usize).copied()
    }

    /// Takes newer leaders, and keeps its topics.
    pub fn update(&mut self, mut newer: Self) {
        for (topic, leaders) in &mut self.0 {
            if let Some(newer) = newer.0.remove(topic) {
                *leaders = newer;
            }
        }
    }

    pub fn leaderless(&self) -> BTreeSet<Partition> {
        let all = self.partitions();
        all.filter(|it| self.leader(it) == Some(None)).collect()
    }
}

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
        let mut found = Found::default();
        for question in questions {
            let Ok(metadata) = client.fetch_metadata(question, timeout) else {
                return Ok(None);
            };
            for topic in metadata.topics() {
                let (name, leaders) = (topic.name(), leaders_of(topic));
                if topic.error().map(Code::from) == Some(Code::TopicAuthorizationFailed) {
                    let problem = format!("Kafka does not allow reading the topic {name}");
                    bail!(ErrorKind::Unauthorized.error(problem));
                } else if !leaders.is_empty() && self.includes(name) {
                    found.0.insert(name.into(), leaders);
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
        let missing = names.iter().find(|name| !found.0.contains_key(*name));
        missing.map(String::as_str)
    }
}
