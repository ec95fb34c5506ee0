//! Taking events until they make a batch.

use std::task::Waker;
use std::time::Instant;

use super::batch::partition;
use crate::channel::{Chain, Events, Limits, Result, Seq, Take};
use crate::deliver::commits::{Commits, Step};

/// More than any sink holds. It bounds what a stray record of batches can make one take.
const RECORDED_BYTES: usize = 8 * Limits::TAKE_BYTES;

/// Events that are taken, and not yet a batch.
#[derive(Default)]
pub(super) struct Gathered {
    pub step: Step,
    pub events: Events,
    /// When the first of them was taken.
    pub since: Option<Instant>,
    count: usize,
    bytes: usize,
    is_full: bool,
}

impl Gathered {
    /// Takes what there is, up to so many `events` and `bytes`. Says whether the batch is full.
    pub fn fill(
        &mut self,
        (commits, chain): (&mut Commits, &Chain),
        (events, bytes): (usize, usize),
        waker: &Waker,
    ) -> Result<bool> {
        while !self.is_full && self.count < events && !commits.is_full(&self.step) {
            let room = bytes.saturating_sub(self.bytes);
            // One more than seems to fit, which shows whether the batch is full.
            let guess = match self.count {
                0 => room / 1024,
                count => room / (self.bytes / count).max(1),
            };
            let most = (events - self.count).min(guess.saturating_add(1));
            let Some((take, more)) = commits.take(chain, &self.step, most, waker)? else {
                return Ok(false);
            };
            let mut fitting = more.len();
            if more.size() > room {
                let mut total = 0;
                let sizes = more.iter().map(|event| event.size());
                let within = sizes.take_while(|size| {
                    total += size;
                    total <= room
                });
                (fitting, self.is_full) = (within.count().max((self.count == 0).into()), true);
            }
            self.push(take, more, fitting)?;
        }
        Ok(true)
    }

    /// Takes all the events before `end`.
    pub fn fill_to(&mut self, chain: &Chain, end: Seq) -> Result<()> {
        while self.step.bytes() < RECORDED_BYTES {
            let mut take = chain.take();
            let more = take.take(usize::MAX)?;
            let wanted = more.numbered().take_while(|(seq, _)| *seq < end).count();
            let is_last = more.is_empty() || wanted < more.len();
            self.push(take, more, wanted)?;
            if is_last {
                break;
            }
        }
        Ok(())
    }

    /// Keeps the first `count` of the take's events, and gives the rest back.
    fn push(&mut self, mut take: Take, mut events: Events, count: usize) -> Result<()> {
        if count < events.len() {
            take.give_back_after(count)?;
            events = partition(&events, 2, |index, _| (index >= count).into()).swap_remove(0);
        }
        if count > 0 {
            self.step.push(take, &events);
            self.count += count;
            self.bytes += events.size();
            self.events.runs.append(&mut events.runs);
        }
        Ok(())
    }
}
