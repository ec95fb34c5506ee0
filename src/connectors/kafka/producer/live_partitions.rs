//! Choosing a partition for records without a key, while some partitions cannot take records.
//!
//! The client would still choose one of those now and then, and keep the record there.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How long a topic's leaders are used before they are asked for again.
const FRESH: Duration = Duration::from_secs(5);
/// How long a partition that has a leader is avoided after its records have timed out.
const AVOID: Duration = Duration::from_secs(300);

/// It has only the topics that have partitions to avoid.
#[derive(Default)]
pub(super) struct LivePartitions(HashMap<String, Topic>);

struct Topic {
    has_leader: Vec<bool>,
    asked: Instant,
    timed_out: HashMap<i32, Instant>,
}

impl LivePartitions {
    pub fn avoids_any(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn is_stale(&self, topic: &str, now: Instant) -> bool {
        self.0.get(topic).is_some_and(|it| now - it.asked > FRESH)
    }

    /// Takes a broker's answer, or that none came.
    pub fn note_leaders(&mut self, name: &str, leaders: Option<&[Option<i32>]>, now: Instant) {
        let mut topic = self.0.remove(name).unwrap_or_else(|| Topic::new(now));
        if let Some(leaders) = leaders {
            topic.has_leader = leaders.iter().map(Option::is_some).collect();
        }
        topic.asked = now;
        topic.timed_out.retain(|_, at| now - *at < AVOID);
        if topic.has_leader.contains(&false) || !topic.timed_out.is_empty() {
            self.0.insert(name.into(), topic);
        }
    }

    /// A leader can be up for its cluster and out of our reach.
    pub fn note_timeout(&mut self, name: &str, partition: i32, now: Instant) {
        let topic = self.0.entry(name.into()).or_insert_with(|| Topic::new(now));
        // One without a leader is used again as soon as it has one.
        if topic.has_leader.get(partition as usize) != Some(&false) {
            topic.timed_out.insert(partition, now);
        }
    }

    /// One of the live partitions, or `None` if the client may choose.
    pub fn choose(&self, topic: &str) -> Option<i32> {
        let topic = self.0.get(topic)?;
        let all = (0..).zip(&topic.has_leader);
        let live =
            all.filter(|(index, has_leader)| **has_leader && !topic.timed_out.contains_key(index));
        fastrand::choice(Vec::from_iter(live.map(|(index, _)| index)))
    }
}

impl Topic {
    fn new(asked: Instant) -> Self {
        Self {
            has_leader: Vec::new(),
            asked,
            timed_out: HashMap::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_partition_is_avoided_while_it_has_no_leader_and_for_a_time_after_a_timeout() {
        let (mut live, start) = (LivePartitions::default(), Instant::now());
        let choices = |live: &LivePartitions| {
            Vec::from_iter(BTreeSet::from_iter((0..200).flat_map(|_| live.choose("t"))))
        };
        let all = [Some(1), Some(2), Some(3)];
        live.note_leaders("t", Some(&[Some(1), None, Some(3)]), start);
        assert_eq!(choices(&live), [0, 2]);
        live.note_timeout("t", 1, start);
        live.note_timeout("t", 2, start);
        assert!(live.is_stale("t", start + FRESH * 2));
        live.note_leaders("t", None, start + FRESH * 2);
        assert_eq!(choices(&live), [0]);
        live.note_leaders("t", Some(&all), start + FRESH * 3);
        assert_eq!(choices(&live), [0, 1]);
        live.note_leaders("t", Some(&all), start + AVOID);
        assert!(choices(&live).is_empty() && !live.avoids_any());
    }
}
