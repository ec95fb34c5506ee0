//! Events that were handed over together, and how far each has come.

use crate::channel::Events;
use crate::connectors::kafka::record::Chosen;
use crate::deliver::dead_letters::DeadLetter;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Unsent,
    Sent(Chosen),
    /// It was in a batch that the broker refused, which any record of it may have caused.
    Suspect,
    /// Acknowledged, or refused for good.
    Settled,
}

pub(super) struct InFlightBatch {
    /// The number of its first event, among all that the producer was given.
    pub first: usize,
    pub events: Events,
    pub stages: Vec<Stage>,
    pub has_unsent: bool,
    pub unsettled: usize,
    /// The index of each event that was refused for good, and why.
    pub refusals: Vec<(usize, String)>,
    pub when_done: Box<dyn FnOnce() + Send>,
}

impl InFlightBatch {
    pub fn new(events: Events, when_done: Box<dyn FnOnce() + Send>) -> Self {
        let count = events.len();
        Self {
            first: 0,
            events,
            stages: vec![Stage::Unsent; count],
            has_unsent: count > 0,
            unsettled: count,
            refusals: Vec::new(),
            when_done,
        }
    }

    pub fn settle(&mut self, index: usize) {
        self.stages[index] = Stage::Settled;
        self.unsettled -= 1;
    }

    pub fn refuse(&mut self, index: usize, reason: String) {
        self.settle(index);
        self.refusals.push((index, reason));
    }

    pub fn send_again(&mut self, index: usize) {
        (self.stages[index], self.has_unsent) = (Stage::Unsent, true);
    }

    pub fn dead_letters(&mut self) -> Vec<DeadLetter> {
        self.refusals.sort_unstable();
        let (mut events, mut next) = (self.events.iter(), 0);
        let letter = |(index, reason): &(usize, String)| {
            let event = events.nth(index - std::mem::replace(&mut next, index + 1))?;
            Some(DeadLetter::new(event, reason.clone()))
        };
        self.refusals.iter().filter_map(letter).collect()
    }
}
