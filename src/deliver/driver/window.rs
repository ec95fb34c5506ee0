//! The events that a sink holds, from their take to their commit.

use std::collections::{BTreeMap, VecDeque};

use super::Refusal;
use super::batch::seqs;
use crate::channel::{Events, Seq, SeqSet};
use crate::deliver::commits::Step;

/// The events of one request: all of a batch, or what splitting or a retry has left of it.
pub(super) struct Part {
    pub events: Events,
    batch: u64,
    /// Its latest request was the only one in flight, and stayed so.
    pub is_isolated: bool,
}

impl Part {
    /// Another part of the same batch.
    pub fn with(&self, events: Events) -> Self {
        Self { events, ..*self }
    }

    pub fn first(&self) -> Seq {
        seqs(&self.events).next().unwrap_or_default().start
    }
}

/// Events that were taken together, and commit together unless there is an outage.
pub(super) struct Taken {
    pub step: Step,
    /// How many have no final answer yet.
    open: usize,
    /// Those that may commit: they are accepted, in dead letters or discarded.
    pub done: Vec<Events>,
    /// Those that have yet to go to dead letters or be discarded, one in each.
    pub refused: Vec<(Events, Refusal)>,
}

#[derive(Default)]
pub(super) struct Window {
    /// Oldest first.
    batches: VecDeque<Taken>,
    first_batch: u64,
    bytes: usize,
    /// By their first event, which is the order of sending.
    unsent: BTreeMap<Seq, Part>,
    /// Whether there is a part that the journal lacks.
    pub has_new_parts: bool,
}

impl Window {
    pub fn push(&mut self, step: Step, parts: impl IntoIterator<Item = Events>) {
        let (batch, mut open) = (self.first_batch + self.batches.len() as u64, 0);
        for events in parts {
            open += events.len();
            self.queue(Part {
                events,
                batch,
                is_isolated: false,
            });
        }
        self.bytes += step.bytes();
        self.batches.push_back(Taken {
            step,
            open,
            done: Vec::new(),
            refused: Vec::new(),
        });
    }

    /// What holding its events costs.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn batches(&self) -> usize {
        self.batches.len()
    }

    /// Has a part sent, or sent again.
    pub fn queue(&mut self, part: Part) {
        if !part.events.is_empty() {
            self.unsent.insert(part.first(), part);
            self.has_new_parts = true;
        }
    }

    pub fn unsent(&self) -> impl DoubleEndedIterator<Item = &Part> + ExactSizeIterator {
        self.unsent.values()
    }

    /// The unsent part that has this event.
    pub fn unsent_with(&self, seq: Seq) -> Option<&Part> {
        let mut earlier = self.unsent.range(..=seq).rev().map(|(_, part)| part);
        earlier.find(|part| seqs(&part.events).any(|seqs| seqs.contains(&seq)))
    }

    pub fn remove_unsent(&mut self, first: Seq) -> Option<Part> {
        self.unsent.remove(&first)
    }

    /// The parts that are unsent or done.
    pub fn parts_at_rest(&self) -> impl Iterator<Item = &Events> {
        let done = self.batches.iter().flat_map(|batch| &batch.done);
        done.chain(self.unsent().map(|part| &part.events))
    }

    pub fn accept(&mut self, part: Part) {
        self.close(&part).done.push(part.events);
    }

    pub fn refuse(&mut self, part: Part, refusal: Refusal) {
        self.close(&part).refused.push((part.events, refusal));
    }

    fn close(&mut self, part: &Part) -> &mut Taken {
        let batch = &mut self.batches[(part.batch - self.first_batch) as usize];
        batch.open -= part.events.len();
        batch
    }

    /// The oldest batches, as far as all their events have a final answer; or else all batches.
    pub fn oldest(&mut self, only_answered: bool) -> impl Iterator<Item = &mut Taken> {
        let batches = self.batches.iter_mut();
        batches.take_while(move |batch| batch.open == 0 || !only_answered)
    }

    /// Removes the oldest batches, as far as all their events are done.
    pub fn pop_done(&mut self) -> Step {
        let is_done = |batch: &mut Taken| {
            batch.open == 0
                && (batch.refused.is_empty() || fail_point!("driver/dead-letters-before-commit"))
        };
        let mut step = Step::default();
        while let Some(batch) = self.batches.pop_front_if(is_done) {
            self.first_batch += 1;
            self.bytes -= batch.step.bytes();
            step.append(batch.step);
        }
        step
    }

    /// All its takes, and the events among them that are done.
    pub fn into_step(self) -> (Step, SeqSet) {
        let (mut step, mut done) = (Step::default(), SeqSet::default());
        for batch in self.batches {
            step.append(batch.step);
            done.extend(batch.done.iter().flat_map(seqs));
        }
        if fail_point!("driver/commit-only-what-is-done") {
            done.extend(self.unsent.values().flat_map(|part| seqs(&part.events)));
        } else if fail_point!("driver/keep-progress") {
            done = SeqSet::default();
        }
        (step, done)
    }
}
