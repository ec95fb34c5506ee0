//! Committing the events that are done, and giving the others back.

use super::{Destination, Driver};
use crate::channel::Result;
use crate::component::metrics::{DEAD_LETTERS, EVENTS_DISCARDED};
use crate::config::printable;
use crate::deliver::dead_letters::{self, DeadLetter};

impl<D: Destination> Driver<D> {
    /// Commits the oldest batches as one, as far as they are done.
    pub(super) fn commit_done(&mut self) -> Result<()> {
        self.set_refused_aside(true);
        let step = self.window.pop_done();
        self.round.has_delivered |= !step.is_empty();
        self.commits.submit(step)
    }

    /// Commits every event that is done, and returns all others to the channel, where another sink
    /// can take them. No request may be in flight.
    pub(super) fn release(&mut self) -> Result<()> {
        self.set_refused_aside(false);
        let refused = self.window.oldest(false).flat_map(|batch| &batch.refused);
        let returned = refused.filter(|(_, refusal)| !refusal.is_certain).count();
        self.refusals.take_back(returned);
        let (mut step, done) = std::mem::take(&mut self.window).into_step();
        step.append(std::mem::take(&mut self.gathered).step);
        (self.chain, self.resends) = (None, 0);
        (self.is_connected, self.connecting_since) = (false, None);
        self.commits.submit_only(step, &done)
    }

    /// Moves refused events to dead letters, or discards them. If there is no room that is an
    /// outage, so they stay in the channel while the events around them commit.
    fn set_refused_aside(&mut self, only_answered: bool) {
        if let Err(error) = self.try_to_set_aside(only_answered) {
            self.fail(error.into());
        }
    }

    fn try_to_set_aside(&mut self, only_answered: bool) -> anyhow::Result<()> {
        let (origin, channel) = (&self.origin, &self.context.dead_letters);
        for batch in self.window.oldest(only_answered) {
            if batch.refused.is_empty() {
                continue;
            }
            let discarded = batch
                .refused
                .extract_if(.., |(_, refusal)| refusal.discards);
            let (events, refusals): (Vec<_>, Vec<_>) = discarded.unzip();
            if let Some(first) = refusals.first() {
                let (count, reason) = (events.len(), printable(&first.reason));
                self.counters.counter(&EVENTS_DISCARDED).add(count as u64);
                tracing::warn!(
                    topic = %origin,
                    "{origin}: events discarded, as configured: {count} (the first: {reason})"
                );
                batch.done.extend(events);
            }
            batch
                .refused
                .sort_by_key(|(event, _)| event.spans().next().map(|(_, seqs)| seqs.start));
            while !batch.refused.is_empty() {
                // If there is no such channel, sending fails too, and names the first event's reason.
                let limit = dead_letters::limit(channel).unwrap_or(1);
                let count = batch.refused.len().min(limit);
                let letters = batch.refused[..count].iter().flat_map(|(events, refusal)| {
                    (events.iter()).map(|event| DeadLetter::new(event, refusal.reason.clone()))
                });
                dead_letters::send_from(origin, channel, &mut Vec::from_iter(letters))?;
                self.counters.counter(&DEAD_LETTERS).add(count as u64);
                batch
                    .done
                    .extend(batch.refused.drain(..count).map(|(event, _)| event));
            }
        }
        Ok(())
    }
}
