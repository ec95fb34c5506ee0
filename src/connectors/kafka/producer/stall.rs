//! Why the oldest batch waits, and when to take its records back from the client.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::producer::{Producer, PurgeConfig};

use super::batch::Stage;
use super::worker::Worker;
use crate::component::{Error, ErrorKind};
use crate::connectors::kafka::errors::no_leader;
use crate::connectors::kafka::metadata::ask_leaders;
use crate::wording::counted;

/// How long a batch may wait before its cause counts, since most pass by themselves.
const GRACE: Duration = Duration::from_secs(2);
/// The same before anything was delivered: enough to try each address of a broker's name.
const FIRST_GRACE: Duration = Duration::from_millis(500);
/// How long silence may last, beyond the wait for a topic that does not exist.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long records without a key wait for a partition that has no leader. Those that it has stored
/// without answering are repeated when they move to another.
const MOVE_AFTER: Duration = Duration::from_secs(10);
/// How long the client must have been silent before it is dropped, so that no answer of a live
/// broker is on its way.
const QUIET: Duration = Duration::from_secs(1);
/// How often brokers are asked about the topics of a batch that waits, and how long they may take.
const ASK_INTERVAL: Duration = Duration::from_secs(1);

/// What brokers said about the oldest batch's records.
pub(super) struct Diagnosis {
    /// The batch's first number.
    batch: usize,
    at: Instant,
    leaderless: Option<Error>,
    /// Whether another partition would do for some of them.
    can_move: bool,
    awaits_topic: bool,
}

impl Worker {
    /// Reports why the oldest batch waits. Says whether more may be sent.
    pub(super) fn watch_oldest(&mut self) -> bool {
        let waited = self.batches.front().map(|batch| batch.since.elapsed());
        let (waited, outage) = (waited.unwrap_or_default(), self.shared.reporter.outage());
        // Another sink may be able to deliver them, and nothing can be repeated yet.
        if let Some(cause) = outage
            .as_ref()
            .filter(|_| !self.has_delivered && waited > FIRST_GRACE)
        {
            self.abort(cause);
            self.drop_client();
            return false;
        } else if waited <= GRACE {
            self.set_obstacle(None);
            return true;
        }
        let diagnosis = self.diagnosis.take().filter(|it| {
            it.at.elapsed() < ASK_INTERVAL
                && self
                    .batches
                    .front()
                    .is_some_and(|batch| batch.first == it.batch)
        });
        let diagnosis = diagnosis.or_else(|| outage.is_none().then(|| self.diagnose()).flatten());
        let (can_move, awaits_topic) = diagnosis
            .as_ref()
            .map_or((false, false), |it| (it.can_move, it.awaits_topic));
        let cause = outage
            .clone()
            .or_else(|| diagnosis.as_ref()?.leaderless.clone());
        self.diagnosis = diagnosis;

        let settings = &self.options.client;
        let topic_wait = if awaits_topic {
            settings.topic_wait() + PATIENCE
        } else {
            Duration::ZERO
        };
        let timeout = settings.delivery_timeout + settings.linger() + topic_wait;
        let silence = |limit: Duration, setting: &str| {
            let seconds = counted(limit.as_secs(), "second", "seconds");
            format!("Kafka has not acknowledged a record within {seconds}{setting}")
        };
        let is_timed_out = waited > timeout;
        let cause = match cause {
            cause if is_timed_out => {
                let silence = silence(settings.delivery_timeout, " (delivery.timeout.ms)");
                Some(match cause {
                    Some(cause) => cause.kind.error(format_args!("{silence}: {cause}")),
                    None => ErrorKind::Timeout.error(silence),
                })
            }
            None if waited > PATIENCE + settings.linger() + topic_wait => {
                Some(ErrorKind::Timeout.error(silence(PATIENCE, "")))
            }
            cause => cause,
        };
        let is_due = is_timed_out || (can_move && waited > MOVE_AFTER);
        match cause {
            Some(cause) if is_due && self.last_activity.elapsed() > QUIET => {
                self.abort(&cause);
                if is_timed_out && outage.is_none() {
                    self.avoid_timed_out();
                }
                self.drop_client();
            }
            cause => self.set_obstacle(cause),
        }
        !is_due
    }

    fn diagnose(&mut self) -> Option<Diagnosis> {
        let (batch, client) = (self.batches.front()?, self.client.as_ref()?);
        let (mut leaderless, mut can_move, mut awaits_topic) = (None, false, false);
        let (mut topics, began) = (HashMap::<String, _>::new(), Instant::now());
        for (event, stage) in batch.events.iter().zip(&batch.stages) {
            let &Stage::Sent { partition, .. } = stage else {
                continue;
            };
            let Ok(record) = self.options.encoder.encode(event) else {
                continue;
            };
            // However many topics there are, delivery reports must not wait for long.
            if !topics.contains_key(record.topic) && began.elapsed() < ASK_INTERVAL {
                let leaders = ask_leaders(client.client(), record.topic, ASK_INTERVAL);
                self.live_partitions
                    .note_leaders(record.topic, leaders.as_deref(), Instant::now());
                topics.insert(record.topic.into(), leaders);
            }
            let Some(Some(leaders)) = topics.get(record.topic) else {
                continue;
            };
            awaits_topic |= leaders.is_empty();
            let is_down = |index: &i32| leaders.get(*index as usize) == Some(&None);
            let mut candidates =
                partition.map_or(0..leaders.len() as i32, |it| it..it.saturating_add(1));
            if let Some(index) = candidates.find(is_down) {
                leaderless.get_or_insert_with(|| no_leader(record.topic, index));
                can_move |= record.may_go_anywhere() && leaders.iter().any(Option::is_some);
            }
        }
        Some(Diagnosis {
            batch: batch.first,
            at: Instant::now(),
            leaderless,
            can_move,
            awaits_topic,
        })
    }

    /// The client only tells which partitions it chose when it gives their records up.
    fn avoid_timed_out(&mut self) {
        let Some(client) = &self.client else { return };
        client.purge(PurgeConfig::default().queue().inflight());
        let mut failed = self.poll_client().failed;
        failed.dedup_by(|a, b| a.partition == b.partition && a.topic == b.topic);
        for failure in failed.iter().filter(|it| it.partition >= 0) {
            self.live_partitions
                .note_timeout(&failure.topic, failure.partition, Instant::now());
        }
    }

    pub(super) fn set_obstacle(&self, obstacle: Option<Error>) {
        let mut state = self.shared.state.lock();
        let is_new = obstacle.is_some() && state.obstacle.is_none();
        state.obstacle = obstacle;
        if let Some(waker) = state.waker.as_ref().filter(|_| is_new) {
            waker.wake_by_ref();
        }
    }
}
