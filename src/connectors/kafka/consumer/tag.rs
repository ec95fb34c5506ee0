//! The text that goes with each commit, and says whose offset it is and into what.
//!
//! An offset only means something in one topic. A topic that is deleted and created again keeps its
//! name, and the client reads on in it from the same offset. A mirror translates a group's offsets
//! for another cluster, and copies their texts as they are.

use std::collections::BTreeMap;

const START: &str = "penstock";

/// What a client's offsets point into.
#[derive(Default)]
pub(super) struct Identities {
    pub cluster: String,
    topics: BTreeMap<String, u128>,
}

/// A group's offset for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Committed {
    /// One of Penstock's epochs committed it.
    By { epoch: u64, offset: u64 },
    /// Flume, an operator or a mirror did.
    Foreign(u64),
    /// It was for an earlier topic of the same name.
    Obsolete,
}

impl Identities {
    /// Adds topics' ids, or else names a topic that has had another.
    pub fn learn(&mut self, ids: BTreeMap<String, u128>) -> Result<(), String> {
        for (topic, id) in ids {
            if *self.topics.entry(topic.clone()).or_insert(id) != id {
                return Err(topic);
            }
        }
        Ok(())
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.topics.keys().map(String::as_str)
    }

    pub fn tag(&self, topic: &str, epoch: u64) -> String {
        let id = self.topics.get(topic).unwrap_or(&0);
        format!("{START} {epoch:016x} {id:032x} {}", self.cluster)
    }

    pub fn interpret(&self, topic: &str, offset: u64, tag: &str) -> Committed {
        let ours = || {
            let [START, epoch, id, cluster] = Vec::from_iter(tag.splitn(4, ' '))[..] else {
                return None;
            };
            let epoch = u64::from_str_radix(epoch, 16).ok()?;
            let id = u128::from_str_radix(id, 16).ok()?;
            (cluster == self.cluster).then_some((epoch, id))
        };
        match (ours(), self.topics.get(topic)) {
            (None, _) => Committed::Foreign(offset),
            (Some((_, then)), Some(&now)) if then != 0 && then != now => Committed::Obsolete,
            (Some((epoch, _)), _) => Committed::By { epoch, offset },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_only_holds_for_its_own_topic_and_cluster() {
        let known = |cluster: &str, id: Option<u128>| Identities {
            cluster: cluster.into(),
            topics: id.map(|id| ("t".into(), id)).into_iter().collect(),
        };
        let ours = Committed::By {
            epoch: 7,
            offset: 10,
        };
        for (then, now, expected) in [
            (known("a b", Some(1)), known("a b", Some(1)), ours),
            (known("", None), known("", Some(1)), ours),
            (
                known("a", Some(1)),
                known("a", Some(2)),
                Committed::Obsolete,
            ),
            (
                known("a", Some(1)),
                known("b", Some(2)),
                Committed::Foreign(10),
            ),
        ] {
            assert_eq!(now.interpret("t", 10, &then.tag("t", 7)), expected);
        }
        let foreign = known("", None).interpret("t", 10, "");
        assert_eq!(foreign, Committed::Foreign(10));
    }
}
