//! Taking events in steps, each committed as one while the next is under way.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use crate::channel::{Chain, Events, Result, SeqSet, Take, Ticket};

/// The memory that a channel spends on an event beyond its size.
const EVENT_OVERHEAD_BYTES: usize = 40;

/// How many full steps may await their commit before the sink does. It bounds memory, and what
/// recovery has to undo.
const STEPS_IN_FLIGHT: usize = 2;

/// What holding `events` costs in memory.
pub(crate) fn cost_of(events: &Events) -> usize {
    events.size() + events.len() * EVENT_OVERHEAD_BYTES
}

/// A sink's commits that are not yet known to be durable.
pub(crate) struct Commits {
    step_bytes: usize,
    /// The cost of a recent event, which tells how many to ask for.
    event_bytes: usize,
    pending: VecDeque<(Ticket, usize)>,
    pending_bytes: usize,
    submitted: u64,
}

/// Takes that will commit as one. Dropping it rolls them back.
#[derive(Default)]
pub(crate) struct Step {
    takes: Vec<Take>,
    bytes: usize,
}

impl Step {
    pub fn push(&mut self, take: Take, events: &Events) {
        self.takes.push(take);
        self.bytes += cost_of(events);
    }

    /// Adds the takes that follow its own.
    pub fn append(&mut self, mut later: Self) {
        self.takes.append(&mut later.takes);
        self.bytes += later.bytes;
    }

    pub fn is_empty(&self) -> bool {
        self.takes.is_empty()
    }

    /// What holding its events costs.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set_cursor(&mut self, name: &str, value: Vec<u8>) -> Result<()> {
        let last = self.takes.last_mut();
        last.map_or(Ok(()), |take| take.set_cursor(name, value))
    }
}

impl Commits {
    pub fn new(step_bytes: usize) -> Self {
        Self {
            step_bytes,
            event_bytes: 4096,
            pending: VecDeque::new(),
            pending_bytes: 0,
            submitted: 0,
        }
    }

    /// Takes up to `max_events` more for `step`, unless it is full or the channel is empty.
    pub fn take(
        &mut self,
        chain: &Chain,
        step: &Step,
        max_events: usize,
        waker: &Waker,
    ) -> Result<Option<(Take, Events)>> {
        if self.is_full(step) {
            return Ok(None);
        }
        let mut take = chain.take();
        let events = take.try_take(self.room(step).min(max_events).max(1), waker)?;
        if events.is_empty() {
            return Ok(None);
        }
        self.event_bytes = cost_of(&events) / events.len();
        Ok(Some((take, events)))
    }

    pub fn resize_steps(&mut self, step_bytes: usize) {
        self.step_bytes = step_bytes;
    }

    /// About how many more events `step` may have.
    pub fn room(&self, step: &Step) -> usize {
        self.step_bytes.saturating_sub(step.bytes) / self.event_bytes
    }

    pub fn is_full(&self, step: &Step) -> bool {
        self.room(step) == 0 && !step.is_empty()
    }

    /// Commits the step's takes atomically, without waiting for the sync.
    pub fn submit(&mut self, step: Step) -> Result<()> {
        self.submit_by(step, |mut first, mut later| {
            while fail_point!("pipeline/commit-step-as-one")
                && let Some(next) = later.next()
            {
                std::mem::replace(&mut first, next).commit()?;
            }
            first.submit_with(later)
        })
    }

    /// The same for the events in `kept`. The others go back to the channel.
    pub fn submit_only(&mut self, step: Step, kept: &SeqSet) -> Result<()> {
        if kept.is_empty() {
            return Ok(());
        }
        self.submit_by(step, |first, later| first.submit_only(later, kept))
    }

    fn submit_by(
        &mut self,
        step: Step,
        submit: impl FnOnce(Take, std::vec::IntoIter<Take>) -> Result<Ticket>,
    ) -> Result<()> {
        let mut takes = step.takes.into_iter();
        if let Some(first) = takes.next() {
            self.pending.push_back((submit(first, takes)?, step.bytes));
            self.pending_bytes += step.bytes;
            self.submitted += 1;
        }
        Ok(())
    }

    /// Forgets the commits that are durable. If any remain, `waker` is woken when the next is.
    pub fn settle(&mut self, waker: &Waker) -> Result<()> {
        while let Some((ticket, bytes)) = self.pending.front()
            && let Poll::Ready(result) = ticket.poll_done(waker)
        {
            self.pending_bytes -= bytes;
            self.pending.pop_front();
            result?;
        }
        Ok(())
    }

    /// Forgets every commit, after an error.
    pub fn clear(&mut self) {
        self.pending.clear();
        self.pending_bytes = 0;
    }

    /// How many commits there have been.
    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    /// How many of them are known to be durable, unless one has failed.
    pub fn durable(&self) -> u64 {
        self.submitted - self.pending.len() as u64
    }

    pub fn are_durable(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn have_room(&self) -> bool {
        self.pending.len() < STEPS_IN_FLIGHT
            || self.pending_bytes <= (STEPS_IN_FLIGHT - 1) * self.step_bytes
    }
}
