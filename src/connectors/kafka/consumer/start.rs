//! Where to read a partition from.

use std::collections::BTreeMap;

use super::Partition;
use super::state::Progress;
use super::tag::Committed;
use crate::connectors::kafka::client::Reset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// Go on with the epoch that we know.
    Resume {
        offset: u64,
        done: u64,
    },
    At(u64),
    Beginning,
    End,
    Nowhere,
}

/// What decides where partitions start.
pub(super) struct StartRules<'a> {
    pub committed: &'a BTreeMap<Partition, Committed>,
    pub progress: &'a BTreeMap<Partition, Progress>,
    pub reset: Reset,
    /// The topics that there were when the consumer first looked.
    pub first_topics: &'a [String],
    /// Whether topics join the subscription by themselves, through a pattern.
    pub is_open_ended: bool,
}

impl StartRules<'_> {
    pub fn start_of(&self, partition: &Partition) -> Start {
        match (self.committed.get(partition), self.progress.get(partition)) {
            (Some(&Committed::By { epoch, offset }), Some(progress)) if epoch == progress.id => {
                Start::Resume {
                    offset: progress.fetched.max(offset),
                    done: progress.done.max(offset),
                }
            }
            (Some(&(Committed::By { offset, .. } | Committed::Foreign(offset))), _) => {
                Start::At(offset)
            }
            (Some(Committed::Obsolete), _) => Start::Beginning,
            (None, _) if self.reset == Reset::Refuse => Start::Nowhere,
            (None, _) if self.starts_at_end(&partition.topic) => Start::End,
            (None, _) => Start::Beginning,
        }
    }

    /// Only a topic that the group starts to follow is read from its end. Anything else without
    /// an offset came, or lost its offset, while the group was following it.
    fn starts_at_end(&self, topic: &str) -> bool {
        let mut followed = self.committed.keys().chain(self.progress.keys());
        self.reset == Reset::Latest
            && self.first_topics.iter().any(|first| first == topic)
            && !followed.any(|partition| self.is_open_ended || partition.topic == topic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(topic: &str, index: i32) -> Partition {
        let topic = topic.into();
        Partition { topic, index }
    }

    #[test]
    fn a_partition_starts_where_nothing_is_skipped() {
        let by = |epoch, offset| Committed::By { epoch, offset };
        let resume = |offset| Start::Resume {
            offset,
            done: offset,
        };
        let committed = BTreeMap::from([
            (partition("a", 0), by(7, 10)),
            (partition("a", 1), Committed::Foreign(10)),
            (partition("a", 2), by(7, 30)),
            (partition("a", 3), by(8, 10)),
            (partition("recreated", 0), Committed::Obsolete),
        ]);
        let progress = (0..4).map(|index| partition("a", index));
        let progress = progress.chain([partition("expired", 0)]);
        let progress = progress.map(|it| (it, Progress::new(7, 20))).collect();
        let first_topics = ["a", "b", "expired", "recreated"].map(String::from);
        let mut rules = StartRules {
            committed: &committed,
            progress: &progress,
            reset: Reset::Latest,
            first_topics: &first_topics,
            is_open_ended: false,
        };
        for (topic, index, expected) in [
            ("a", 0, resume(20)),
            ("a", 1, Start::At(10)),
            ("a", 2, resume(30)),
            ("a", 3, Start::At(10)),
            ("a", 4, Start::Beginning),
            ("b", 0, Start::End),
            ("created later", 0, Start::Beginning),
            ("expired", 0, Start::Beginning),
            ("recreated", 0, Start::Beginning),
        ] {
            let start = rules.start_of(&partition(topic, index));
            assert_eq!(start, expected, "{topic} {index}");
        }
        rules.is_open_ended = true;
        assert_eq!(rules.start_of(&partition("b", 0)), Start::Beginning);
        rules.reset = Reset::Refuse;
        assert_eq!(rules.start_of(&partition("b", 0)), Start::Nowhere);
    }
}
