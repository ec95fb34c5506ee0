//! Getting partitions from the group, giving them back, and committing their offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::session::{REQUEST_TIMEOUT, Session};
use super::start::{Start, StartRules};
use super::state::Progress;
use super::tag::Committed;
use super::{Partition, Topics};
use crate::component::{Dependency, ErrorKind};
use crate::connectors::kafka::background::Reporter;

/// How long the group is kept waiting for the owner to finish the records that it has. What is
/// unfinished then is delivered both here and by the partition's next reader.
const HANDOVER_LIMIT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The least and the most time between two commits.
const COMMIT_INTERVALS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// A change that the group asks for, and waits to have made.
pub(super) enum Rebalance {
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList),
}

impl Rebalance {
    fn carry_out(&self, client: &BaseConsumer<Listener>) -> KafkaResult<()> {
        let is_incremental = matches!(client.rebalance_protocol(), RebalanceProtocol::Cooperative);
        match (self, is_incremental) {
            (Self::Assign(list), true) => client.incremental_assign(list),
            (Self::Assign(list), false) => client.assign(list),
            (Self::Revoke(list), true) => client.incremental_unassign(list),
            (Self::Revoke(_), false) => client.unassign(),
        }
    }
}

pub(super) struct Listener {
    pub reporter: Arc<Reporter>,
    /// For the session to see to, once the poll that brought it has returned.
    pub rebalance: Mutex<Option<Rebalance>>,
    /// Whether the session has ended, so that only the client's own closing polls.
    pub is_closing: AtomicBool,
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, _: &str, line: &str) {
        self.reporter.log(level, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(&error, reason);
    }
}

impl ConsumerContext for Listener {
    fn rebalance(
        &self,
        client: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let rebalance = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(list.clone()),
            _ => Rebalance::Revoke(list.clone()),
        };
        if self.is_closing.load(Ordering::Relaxed) {
            let _ = rebalance.carry_out(client);
        } else {
            *self.rebalance.lock() = Some(rebalance);
        }
    }
}

pub(super) fn partition_of(element: &TopicPartitionListElem<'_>) -> Partition {
    Partition {
        topic: element.topic().into(),
        index: element.partition(),
    }
}

pub(super) fn offset_of(element: &TopicPartitionListElem<'_>) -> Option<u64> {
    element.offset().to_raw()?.try_into().ok()
}

pub(super) fn list_of<'a>(
    entries: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in entries {
        list.add_partition(&partition.topic, partition.index)
            .set_offset(offset)?;
    }
    Ok(list)
}

pub(super) fn at(offset: u64) -> Offset {
    Offset::Offset(offset as i64)
}

pub(super) fn partitions_in(list: &TopicPartitionList) -> BTreeSet<Partition> {
    list.elements().iter().map(partition_of).collect()
}

impl Session<'_> {
    pub(super) fn rebalance(&mut self, mut rebalance: Rebalance) -> anyhow::Result<()> {
        let prepared = self.resume().and_then(|()| match &mut rebalance {
            Rebalance::Assign(list) => self.assign(&partitions_in(list)).map(|it| *list = it),
            Rebalance::Revoke(list) => {
                self.revoke(&partitions_in(list));
                Ok(())
            }
        });
        // Even after an error, or the client could not close.
        let carried_out = rebalance.carry_out(&self.client);
        prepared?;
        carried_out?;
        let mut state = self.shared.state.lock();
        state.is_assigned = matches!(rebalance, Rebalance::Assign(_));
        if state.is_assigned {
            state.failure = None;
            let (origin, count) = (self.shared.reporter.origin(), state.owned().count());
            let group = &self.options.client.group;
            tracing::info!("{origin}: partitions that it reads for the group {group:?}: {count}");
        }
        state.waiters.wake_all();
        Ok(())
    }

    /// Starts or resumes an epoch of each partition, and says at which offsets.
    fn assign(&mut self, assigned: &BTreeSet<Partition>) -> anyhow::Result<TopicPartitionList> {
        if assigned.is_empty() {
            return Ok(TopicPartitionList::new());
        }
        let mut all = assigned.clone();
        all.extend(self.subscribed.partitions());
        let topics = BTreeSet::from_iter(all.iter().map(|it| it.topic.as_str()));
        let ids = self.client.topic_ids(topics, REQUEST_TIMEOUT);
        self.note_topic_ids(
            ids.ok_or(ErrorKind::Timeout.error("no Kafka broker describes the topics"))?,
        )?;
        let cluster = self.client.client().fetch_cluster_id(REQUEST_TIMEOUT);
        self.identities.cluster = cluster.unwrap_or_default();
        let committed = self.committed(&all);
        let committed = committed.context("cannot read the group's offsets")?;
        let progress = self.shared.state.lock().progress.clone();
        let rules = StartRules {
            committed: &committed,
            progress: &progress,
            reset: self.options.client.reset,
            first_topics: self.first_topics.as_deref().unwrap_or_default(),
            is_open_ended: matches!(self.options.topics, Topics::Matching(_)),
        };
        // A group starts to follow all its partitions at once, or another member would take
        // those without an offset for new ones, and read them from their beginning.
        let starts = all.iter().map(|it| (it, rules.start_of(it)));
        let starts: BTreeMap<_, _> = starts
            .filter(|(partition, start)| assigned.contains(partition) || *start == Start::End)
            .collect();
        let first_offsets = self.offsets_of(&starts)?;

        let (mut offsets, mut others) = (Vec::new(), Vec::new());
        let mut state = self.shared.state.lock();
        for ((partition, start), offset) in starts.into_iter().zip(first_offsets.into_values()) {
            if !assigned.contains(partition) {
                others.push((partition, at(offset)));
                continue;
            }
            let mut progress = Progress::new(crate::disk::os().random(), offset);
            if let (Start::Resume { done, .. }, Some(known)) =
                (start, state.progress.get(partition))
            {
                (progress.id, progress.done) = (known.id, known.done.max(done));
            }
            progress.is_owned = true;
            state.progress.insert(partition.clone(), progress);
            offsets.push((partition, at(offset)));
        }
        drop(state);
        self.commit_with(list_of(others)?);
        Ok(list_of(offsets)?)
    }

    fn committed(&self, all: &BTreeSet<Partition>) -> KafkaResult<BTreeMap<Partition, Committed>> {
        let question = list_of(all.iter().map(|partition| (partition, Offset::Invalid)))?;
        let answer = self.client.committed_offsets(question, REQUEST_TIMEOUT)?;
        let mut committed = BTreeMap::new();
        for element in answer.elements() {
            element.error()?;
            if let Some(offset) = offset_of(&element) {
                let entry = self
                    .identities
                    .interpret(element.topic(), offset, element.metadata());
                committed.insert(partition_of(&element), entry);
            }
        }
        Ok(committed)
    }

    /// Lets the owner finish what it has of the partitions, so that their next reader repeats nothing.
    fn revoke(&mut self, lost: &BTreeSet<Partition>) {
        let (shared, start) = (self.shared, Instant::now());
        shared.state.lock().recall(|it| lost.contains(it));
        if !self.client.assignment_lost() {
            let is_finished = || {
                let state = shared.state.lock();
                let mut progress = lost.iter().filter_map(|it| state.progress.get(it));
                progress.all(|progress| progress.done >= progress.fetched)
            };
            while !is_finished()
                && start.elapsed() < HANDOVER_LIMIT
                && !shared.control.is_stopping()
            {
                shared.control.sleep(POLL_INTERVAL);
            }
            self.commit();
        }
        let mut state = shared.state.lock();
        for (partition, progress) in &mut state.progress {
            progress.is_owned &= !lost.contains(partition);
        }
    }

    /// Commits how far the owner is done. A failure only makes the next commit due.
    pub(super) fn commit(&mut self) {
        self.commit_with(TopicPartitionList::new());
    }

    fn commit_with(&mut self, mut list: TopicPartitionList) {
        let state = self.shared.state.lock();
        let due = state
            .owned()
            .filter(|(_, progress)| progress.is_uncommitted());
        let due: Vec<_> = due
            .map(|(it, progress)| (it.clone(), progress.clone()))
            .collect();
        drop(state);
        for (partition, progress) in &due {
            let mut element = list.add_partition(&partition.topic, partition.index);
            element.set_metadata(self.identities.tag(&partition.topic, progress.id));
            // It only fails for an offset that is negative.
            let _ = element.set_offset(at(progress.done));
        }
        let start = Instant::now();
        // Without a broker the call would only hang.
        if list.count() == 0 || self.shared.reporter.outage().is_some() {
            self.next_commit = start + COMMIT_INTERVALS.0;
            return;
        }
        let waiting = self.options.counters.waiting_on(Dependency::Destination);
        let result = self.client.commit(&list, CommitMode::Sync);
        drop(waiting);
        let took = start.elapsed();
        self.committing_time.add(self.commit_watch.millis(took));
        // Nothing is read during a commit, so distant brokers get fewer.
        self.next_commit =
            Instant::now() + (took * 10).clamp(COMMIT_INTERVALS.0, COMMIT_INTERVALS.1);
        match result {
            Ok(()) => {
                let mut state = self.shared.state.lock();
                for (partition, committed) in due {
                    let progress = state.progress.entry(partition);
                    progress.and_modify(|progress| progress.committed = Some(committed.done));
                }
            }
            Err(error) => {
                let problem = format!("records may be read twice, since a commit failed: {error}");
                self.shared.reporter.warn(&problem);
            }
        }
    }
}
