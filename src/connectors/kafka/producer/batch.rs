//! One of the driver's batches, and how far each of its events has come.

use std::time::Instant;

use tokio::sync::oneshot;

use crate::channel::Events;
use crate::component::Error;
use crate::connectors::kafka::record::Chosen;
use crate::deliver::driver::{Answer, EventResult};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Unsent,
    Sent {
        chosen: Chosen,
        /// `None` if the client chose it.
        partition: Option<i32>,
    },
    /// Acknowledged, or failed.
    Done,
}

pub(super) struct InFlightBatch {
    /// The number of its first event, among all that the producer was given.
    pub first: usize,
    pub since: Instant,
    pub events: Events,
    pub stages: Vec<Stage>,
    pub has_unsent: bool,
    pending: usize,
    failures: Vec<(usize, EventResult)>,
    reply: oneshot::Sender<Answer>,
}

impl InFlightBatch {
    pub fn new(events: Events, reply: oneshot::Sender<Answer>) -> Self {
        let count = events.len();
        Self {
            first: 0,
            since: Instant::now(),
            events,
            stages: vec![Stage::Unsent; count],
            has_unsent: count > 0,
            pending: count,
            failures: Vec::new(),
            reply,
        }
    }

    pub fn acknowledge(&mut self, index: usize) {
        self.stages[index] = Stage::Done;
        self.pending -= 1;
    }

    pub fn fail(&mut self, index: usize, result: EventResult) {
        self.acknowledge(index);
        self.failures.push((index, result));
    }

    pub fn send_again(&mut self, index: usize) {
        (self.stages[index], self.has_unsent) = (Stage::Unsent, true);
    }

    pub fn is_done(&self) -> bool {
        self.pending == 0
    }

    /// Answers the driver, which is to retry the events that are not done.
    pub fn abort(mut self, cause: &Error) {
        if self.pending == self.stages.len() {
            return drop(self.reply.send(Answer::Outage(cause.clone().into())));
        }
        for index in 0..self.stages.len() {
            if self.stages[index] != Stage::Done {
                self.fail(index, EventResult::Retry(cause.clone().into()));
            }
        }
        self.answer();
    }

    pub fn answer(mut self) {
        self.failures.sort_unstable_by_key(|failure| failure.0);
        // The driver may have stopped waiting.
        let _ = self.reply.send(match self.failures.is_empty() {
            true => Answer::Accepted,
            false => Answer::Each(self.failures),
        });
    }
}
