//! What each answer means for the events of its request.

use std::task::{self, Poll};
use std::time::Instant;

use super::batch::{partition, seqs};
use super::window::Part;
use super::{Answer, BatchSize, Destination, Driver, EventResult, Outage, Refusal};
use crate::channel::Events;
use crate::component::{Backoff, ErrorKind};

/// How often the oldest events are sent again at once before that is an outage.
const RESENDS: u32 = 3;

impl<D: Destination> Driver<D> {
    /// Handles the answers that have come, and gives up on a request that has waited too long.
    pub(super) fn read_answers(&mut self, cx: &mut task::Context<'_>) {
        let (limits, mut index) = (self.destination.limits(), 0);
        while let Some(flight) = self.in_flight.get_mut(index) {
            match self.destination.poll_answer(&mut flight.request, cx) {
                Poll::Pending if limits.answers_in_order => break,
                Poll::Pending => index += 1,
                Poll::Ready(answer) => {
                    if limits.answers_in_order {
                        self.advanced_at = Some(self.now);
                    }
                    if let Some(flight) = self.in_flight.remove(index) {
                        self.handle(flight.part, answer);
                    }
                }
            }
        }
        if let (Some(since), Some(timeout)) = (self.waiting_since(), limits.timeout) {
            if self.now < since + timeout {
                return self.wake_at(since + timeout);
            }
            self.abandon_requests();
            let message = format!("no answer within {} ms", timeout.as_millis());
            self.fail(Outage::new(ErrorKind::Timeout, message));
        }
    }

    /// Since when the oldest request has waited for its answer.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        let oldest = self.in_flight.front()?;
        let advanced_at = self.destination.advanced_at(&oldest.request);
        advanced_at.max(self.advanced_at).max(Some(oldest.sent_at))
    }

    pub(super) fn abandon_requests(&mut self) {
        for flight in std::mem::take(&mut self.in_flight) {
            self.window.queue(flight.part);
        }
        self.destination.disconnect();
        (self.is_connected, self.connecting_since) = (false, None);
        self.forget_position();
    }

    fn forget_position(&mut self) {
        if !fail_point!("driver/read-position-again") {
            self.position = None;
        }
    }

    pub(super) fn handle(&mut self, part: Part, answer: Answer) {
        self.round.has_advanced = true;
        let (count, next_position) = (part.events.len(), self.next_position.take());
        if !matches!(answer, Answer::Resend) {
            (self.resends, self.is_recovering) = (0, false);
        }
        match answer {
            Answer::Accepted => {
                self.position = next_position;
                self.batch_size.accepted(count);
                self.accept(part);
            }
            Answer::Each(results) => self.handle_each(&part, results),
            Answer::Refused(_) | Answer::TooLarge(_) if count > 1 => self.halve(&part),
            Answer::Refused(refusal) | Answer::TooLarge(refusal) => {
                if refusal.is_certain || self.refusals.believes(1, &refusal.reason) {
                    self.refuse(part, refusal);
                } else {
                    self.window.queue(part);
                }
            }
            Answer::Resend => {
                let earliest = self.window.unsent().next().map(Part::first);
                self.resends += u32::from(earliest.is_none_or(|seq| part.first() < seq));
                self.window.queue(part);
                self.forget_position();
                if self.resends > RESENDS {
                    let message = "the connection is reset at each attempt";
                    self.fail(Outage::new(ErrorKind::Unreachable, message));
                }
            }
            Answer::Outage(outage) => {
                if outage.may_be_too_large {
                    self.batch_size.refused(count);
                }
                self.window.queue(part);
                self.fail(outage);
            }
        }
    }

    /// Notes an outage. The first of an attempt is the one that is reported.
    pub(super) fn fail(&mut self, outage: Outage) {
        self.forget_position();
        // Noted now, since a failure of the channel may be reported in its place.
        let pause = outage
            .pause
            .filter(|_| !fail_point!("driver/keep-the-pause"));
        self.paused_until = self.paused_until.max(pause.map(|pause| self.now + pause));
        let first = self.outage.get_or_insert_with(|| outage.clone());
        first.pause = first.pause.max(outage.pause);
    }

    pub(super) fn accept(&mut self, part: Part) {
        let count = part.events.len();
        self.refusals.accepted(count, &part, &self.window);
        self.sent.add(count as u64);
        self.round.has_delivered = true;
        self.window.accept(part);
    }

    fn refuse(&mut self, event: Part, refusal: Refusal) {
        // It explains the refusals that made the batches small.
        self.batch_size = BatchSize::default();
        self.window.refuse(event, refusal);
    }

    fn halve(&mut self, part: &Part) {
        let count = part.events.len();
        self.batch_size.refused(count);
        for half in partition(&part.events, 2, |index, _| usize::from(2 * index >= count)) {
            self.window.queue(part.with(half));
        }
    }

    fn handle_each(&mut self, part: &Part, results: Vec<(usize, EventResult)>) {
        const ACCEPTED: usize = 0;
        const RETRIED: usize = 1;
        const SUSPECT: usize = 2;
        /// Each refused event is a group of its own, from here on.
        const REFUSED: usize = 3;

        let count = part.events.len();
        let is_isolated = part.is_isolated || fail_point!("driver/isolate-suspects");
        let (mut groups, mut refusals, mut retry) = (vec![ACCEPTED; count], Vec::new(), None);
        for (index, result) in results {
            let Some(group) = groups.get_mut(index).filter(|group| **group == ACCEPTED) else {
                continue;
            };
            *group = match result {
                EventResult::Retry(_) if fail_point!("driver/retry-single-events") => ACCEPTED,
                EventResult::Retry(outage) => {
                    retry.get_or_insert(outage);
                    RETRIED
                }
                EventResult::Suspect(_) if count > 1 || !is_isolated => SUSPECT,
                EventResult::Suspect(refusal) | EventResult::Refused(refusal) => {
                    refusals.push(refusal);
                    REFUSED + refusals.len() - 1
                }
            };
        }
        let has_accepted = groups.contains(&ACCEPTED);
        let doubtful = || refusals.iter().filter(|refusal| !refusal.is_certain);
        let is_believed = has_accepted
            || (doubtful().next())
                .is_none_or(|it| self.refusals.believes(doubtful().count(), &it.reason));
        if !is_believed {
            let is_doubtful =
                |group: usize| group >= REFUSED && !refusals[group - REFUSED].is_certain;
            (groups.iter_mut().filter(|group| is_doubtful(**group))).for_each(|it| *it = RETRIED);
        }

        let mut parts = partition(&part.events, REFUSED + refusals.len(), |at, _| groups[at]);
        for (event, refusal) in parts.split_off(REFUSED).into_iter().zip(refusals) {
            if !event.is_empty() {
                self.refuse(part.with(event), refusal);
            }
        }
        let mut group = |index: usize| part.with(std::mem::take(&mut parts[index]));
        if has_accepted {
            self.batch_size.accepted(count);
            self.accept(group(ACCEPTED));
        }
        self.window.queue(group(RETRIED));
        let suspects = group(SUSPECT);
        if let Some(end) = seqs(&suspects.events).map(|seqs| seqs.end).max() {
            self.suspects_end = self.suspects_end.max(end);
            self.halve(&suspects);
        }
        match retry {
            // The destination works, and only wants less at a time.
            Some(outage) if has_accepted => {
                let pause = outage.pause.unwrap_or(Backoff::FIRST);
                self.paused_until = self.paused_until.max(Some(self.now + pause));
            }
            Some(outage) => self.fail(outage),
            None => {}
        }
    }

    /// Sets aside the events that cannot be encoded.
    pub(super) fn handle_invalid(&mut self, part: &Part, invalid: Vec<(usize, String)>) {
        let mut groups = vec![0; part.events.len()];
        for (number, (index, _)) in invalid.iter().enumerate() {
            groups
                .get_mut(*index)
                .into_iter()
                .for_each(|group| *group = number + 1);
        }
        let mut parts = partition(&part.events, invalid.len() + 1, |index, _| groups[index]);
        for (event, (_, reason)) in parts.split_off(1).into_iter().zip(invalid) {
            if !event.is_empty() {
                self.window
                    .refuse(part.with(event), Refusal::new(reason).certain());
            }
        }
        self.requeue(part, parts);
    }

    pub(super) fn handle_split(&mut self, part: &Part, split: &[Vec<usize>]) {
        let mut groups = vec![0; part.events.len()];
        for (number, indexes) in split.iter().enumerate() {
            for index in indexes {
                groups
                    .get_mut(*index)
                    .into_iter()
                    .for_each(|group| *group = number);
            }
        }
        let parts = partition(&part.events, split.len().max(1), |index, _| groups[index]);
        self.requeue(part, parts);
    }

    /// Has smaller parts sent in the place of `part`.
    fn requeue(&mut self, part: &Part, smaller: Vec<Events>) {
        self.round.has_advanced = true;
        for events in smaller {
            if events.len() == part.events.len() {
                let message = "the sink neither sends a batch nor says how to split it";
                self.fail(Outage::new(ErrorKind::Other, message));
            }
            self.window.queue(part.with(events));
        }
    }
}
