//! Asking brokers where partitions begin and end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::bail;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use super::Partition;
use super::membership::{list_of, offset_of, partition_of};
use super::session::Session;
use super::start::Start;
use crate::component::ErrorKind;

/// How long one leader may take to answer.
pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a partition that has a leader is asked for the end that a new group starts at.
const END_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

impl Session<'_> {
    /// The offsets that leaders give in time. Each is asked apart, since the client fails a whole
    /// question for one partition.
    pub(super) fn look_up<'a>(
        &self,
        questions: impl IntoIterator<Item = (&'a Partition, Offset)>,
        timeout: Duration,
    ) -> BTreeMap<Partition, u64> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for question in questions {
            let leader = self.subscribed.leader(question.0);
            by_leader.entry(leader).or_default().push(question);
        }
        by_leader.remove(&Some(None));
        let mut offsets = BTreeMap::new();
        for questions in by_leader.into_values() {
            let answer =
                list_of(questions).and_then(|it| self.client.offsets_for_times(it, timeout));
            for element in answer.iter().flat_map(|list| list.elements()) {
                let offset = offset_of(&element).filter(|_| element.error().is_ok());
                offsets.extend(offset.map(|offset| (partition_of(&element), offset)));
            }
        }
        offsets
    }

    /// The offset of each start. A partition that cannot be asked holds up no other: it starts at
    /// 0, which is its beginning, since records may reach it as soon as it is back.
    pub(super) fn offsets_of(
        &mut self,
        starts: &BTreeMap<&Partition, Start>,
    ) -> anyhow::Result<BTreeMap<Partition, u64>> {
        let (mut offsets, mut questions) = (BTreeMap::new(), Vec::new());
        for (&partition, start) in starts {
            match *start {
                Start::Resume { offset, .. } | Start::At(offset) => {
                    offsets.insert(partition.clone(), offset);
                }
                Start::Beginning => questions.push((partition, Offset::Beginning)),
                Start::End => questions.push((partition, Offset::End)),
                Start::Nowhere => bail!(
                    "the group has no offset for partition {} of {}, and auto.offset.reset is `none`",
                    partition.index,
                    partition.topic
                ),
            }
        }
        let began = Instant::now();
        while !questions.is_empty() {
            if let Some(found) = self.options.topics.find(&*self.client, LOOKUP_TIMEOUT)? {
                self.subscribed.update(found);
            }
            offsets.extend(self.look_up(questions.iter().copied(), LOOKUP_TIMEOUT));
            questions.retain(|(partition, _)| !offsets.contains_key(partition));
            let is_worth_waiting = |(partition, offset): &(&Partition, Offset)| {
                *offset == Offset::End && self.subscribed.leader(partition) != Some(None)
            };
            if !questions.iter().any(is_worth_waiting) || began.elapsed() > END_PATIENCE {
                break;
            }
            self.shared.control.sleep(RETRY_PAUSE);
            anyhow::ensure!(!self.shared.control.is_stopping(), "it was stopped");
        }
        // With nothing to read meanwhile, a new group loses nothing by waiting to learn the ends.
        if offsets.is_empty() && questions.iter().any(|it| it.1 == Offset::End) {
            bail!(ErrorKind::Unavailable.error("no partition has a leader that answers"));
        }
        for (Partition { topic, index }, offset) in &questions {
            if *offset == Offset::End {
                self.shared.reporter.warn(&format!(
                    "no broker can say where partition {index} of {topic} ends, \
                     so it will be read from its beginning"
                ));
            }
        }
        offsets.extend(questions.into_iter().map(|(it, _)| (it.clone(), 0)));
        Ok(offsets)
    }
}
