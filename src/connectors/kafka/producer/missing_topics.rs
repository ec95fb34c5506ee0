//! Whether a topic or partition that the client does not know is really not there.
//!
//! The client goes by metadata that may be minutes old, and by a single answer of a broker that
//! has just started, or is only now creating the topic.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::client::Client;

use crate::connectors::kafka::metadata::ask_leaders;

/// How long an answer is used for.
const FRESH: Duration = Duration::from_millis(400);
/// How long brokers must go on saying that there is no such topic.
const CONFIRMATION: Duration = Duration::from_secs(2);
/// How long after an answer the next still counts as going on.
const MEMORY: Duration = Duration::from_secs(300);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct MissingTopics(HashMap<String, Answer>);

#[derive(Clone, Copy)]
struct Answer {
    at: Instant,
    /// `None` if no broker could say.
    partitions: Option<i32>,
    /// Since when it has been the same.
    since: Instant,
}

/// What to do with a record that the client has found no place for.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Refuse,
    SendAgain,
    /// Sending it again would make the client wait for the topic all over.
    AskAgain,
}

impl MissingTopics {
    /// Asking also brings the client up to date, so a record that is sent again finds its place.
    pub fn check(
        &mut self,
        client: &Client<impl ClientContext>,
        topic: &str,
        partition: i32,
    ) -> Verdict {
        let fresh = self.0.get(topic).filter(|it| it.at.elapsed() < FRESH);
        let answer = fresh.copied().unwrap_or_else(|| {
            let leaders = ask_leaders(client, topic, REQUEST_TIMEOUT);
            let partitions = leaders.map(|leaders| leaders.len() as i32);
            self.note(topic, partitions, Instant::now())
        });
        answer.verdict(partition)
    }

    fn note(&mut self, topic: &str, partitions: Option<i32>, at: Instant) -> Answer {
        let earlier = self.0.get(topic);
        let same = earlier.filter(|it| it.partitions == partitions && at - it.at < MEMORY);
        let since = same.map_or(at, |it| it.since);
        let answer = Answer {
            at,
            partitions,
            since,
        };
        self.0.insert(topic.into(), answer);
        answer
    }

    pub fn forget_old(&mut self) {
        self.0.retain(|_, answer| answer.at.elapsed() < MEMORY);
    }
}

impl Answer {
    fn verdict(self, partition: i32) -> Verdict {
        match self.partitions {
            Some(0) if self.at - self.since < CONFIRMATION => Verdict::AskAgain,
            Some(count) if count == 0 || partition >= count => Verdict::Refuse,
            _ => Verdict::SendAgain,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_only_absent_once_brokers_have_kept_saying_so() {
        let (mut missing, start) = (MissingTopics::default(), Instant::now());
        for (second, partitions, expected) in [
            (0, Some(0), Verdict::AskAgain),
            (1, None, Verdict::SendAgain),
            (60, None, Verdict::SendAgain),
            (61, Some(0), Verdict::AskAgain),
            (63, Some(0), Verdict::Refuse),
            (1000, Some(0), Verdict::AskAgain),
            (1001, Some(3), Verdict::Refuse),
            (1002, Some(4), Verdict::SendAgain),
        ] {
            let answer = missing.note("t", partitions, start + Duration::from_secs(second));
            assert_eq!(answer.verdict(3), expected, "at {second}");
        }
    }
}
