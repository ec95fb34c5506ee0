//! Making batches, and starting their requests.

use std::task::{self, Poll};
use std::time::Instant;

use super::batch::{PositionUpdate, partition};
use super::position::Position;
use super::window::Part;
use super::{Batch, BatchLimits, Deduplication, Destination, Driver, InFlight, Outage, Sent};
use crate::channel::{Result, Seq};
use crate::component::ErrorKind;
use crate::deliver::commits::cost_of;

/// The most batches that a sink holds, however small.
const HELD_BATCHES: usize = 10_000;

impl<D: Destination> Driver<D> {
    /// Starts as many requests as the limits allow, or a step's worth.
    pub(super) fn send_requests(&mut self, cx: &mut task::Context<'_>) -> Result<()> {
        let mut bytes = 0;
        while self.outage.is_none() && bytes < self.context.step_bytes && self.connect(cx)? {
            let limits = self.destination.limits();
            if !self.has_room(&limits) || self.must_wait(self.paused_until) {
                break;
            } else if self.must_wait(self.rate.next()) {
                self.round.is_holding_back = true;
                break;
            }
            let Some(first) = self.next_part(&limits, cx)? else {
                break;
            };
            if !(self.is_ready(cx) && self.knows_position(cx) && self.is_recorded(cx)?) {
                break;
            }
            // A new connection may allow fewer.
            if self.has_room(&self.destination.limits())
                && let Some(part) = self.window.remove_unsent(first)
            {
                bytes += cost_of(&part.events);
                self.send(part);
            }
        }
        Ok(())
    }

    fn has_room(&self, limits: &BatchLimits) -> bool {
        let Some(oldest) = self.in_flight.front() else {
            return true;
        };
        self.in_flight.len() < limits.in_flight
            && !oldest.part.is_isolated
            && !self.is_recovering
            && !self.refusals.is_sampling()
            && self.deduplication != Deduplication::Position
    }

    fn must_wait(&mut self, until: Option<Instant>) -> bool {
        let until = until.filter(|until| self.now < *until);
        until.inspect(|until| self.wake_at(*until)).is_some()
    }

    /// Connects once there is something to send, and holds no events until it has.
    fn connect(&mut self, cx: &mut task::Context<'_>) -> Result<bool> {
        if !self.is_connected {
            if self.must_wait(self.paused_until) {
                return Ok(false);
            }
            let is_wanted = !self.destination.connects()
                || self.connecting_since.is_some()
                || !self
                    .context
                    .channel
                    .take()?
                    .try_take(1, cx.waker())?
                    .is_empty();
            self.is_connected = is_wanted && self.is_ready(cx);
        }
        Ok(self.is_connected)
    }

    fn is_ready(&mut self, cx: &mut task::Context<'_>) -> bool {
        let ready = self.destination.poll_ready(cx);
        if let Poll::Ready(result) = &ready {
            self.failed_to_connect = result.is_err().then_some(self.now);
        }
        self.outcome_of(ready).is_some()
    }

    /// The result of a call that comes before a request, once it has succeeded.
    fn outcome_of<T>(&mut self, call: Poll<std::result::Result<T, Outage>>) -> Option<T> {
        let Poll::Ready(result) = call else {
            self.round.is_connecting = true;
            return None;
        };
        result.map_err(|outage| self.fail(outage)).ok()
    }

    fn knows_position(&mut self, cx: &mut task::Context<'_>) -> bool {
        if self.deduplication != Deduplication::Position || self.position.is_some() {
            return true;
        }
        let read = self.destination.poll_position(cx).map(|stored| {
            let stored = stored?;
            let message = "the stored position cannot be read; a later release may have written it";
            let position = Position::decode(&stored);
            Ok((
                position.ok_or_else(|| Outage::new(ErrorKind::Protocol, message))?,
                stored,
            ))
        });
        self.position = self.outcome_of(read);
        self.position.is_some()
    }

    fn is_recorded(&mut self, cx: &mut task::Context<'_>) -> Result<bool> {
        let Some(journal) = &mut self.journal else {
            return Ok(true);
        };
        if std::mem::take(&mut self.window.has_new_parts) {
            let in_flight = self.in_flight.iter().map(|flight| &flight.part.events);
            let in_flight = in_flight.filter(|_| !fail_point!("driver/record-requests-in-flight"));
            journal.write(
                &self.context.channel,
                self.window.parts_at_rest().chain(in_flight),
            )?;
        }
        journal.is_durable(cx.waker())
    }

    /// The first event of the part to send next, which is taken from the channel if need be.
    fn next_part(
        &mut self,
        limits: &BatchLimits,
        cx: &mut task::Context<'_>,
    ) -> Result<Option<Seq>> {
        if self.refusals.is_sampling() {
            while self.take_batch(limits, cx)? {}
            // More may be taken once the commits are durable.
            return Ok(self
                .commits
                .have_room()
                .then(|| self.next_sample())
                .flatten());
        }
        if self.window.unsent().len() == 0 {
            self.take_batch(limits, cx)?;
        }
        let part = match fail_point!("driver/oldest-first") {
            false => self.window.unsent().next(),
            true => self.window.unsent().next_back(),
        };
        let may_go = |first: &Seq| *first >= self.suspects_end || self.in_flight.is_empty();
        Ok(part.map(Part::first).filter(may_go))
    }

    fn next_sample(&mut self) -> Option<Seq> {
        let target = self
            .refusals
            .sample(&self.window)
            .unwrap_or_else(|reason| {
                let message =
                    format!("every event is refused, so they stay in the channel: {reason}");
                self.fail(Outage::new(ErrorKind::Rejected, message));
                None
            })?;
        let first = self.window.unsent_with(target)?.first();
        // A repeatable batch may be stored already, and so is split only by a refusal.
        let is_whole = self.journal.is_some() && !fail_point!("driver/split-only-what-is-refused");
        if is_whole || self.window.unsent_with(target)?.events.len() == 1 {
            return Some(first);
        }
        let part = self.window.remove_unsent(first)?;
        let side = |_, seq: Seq| usize::from(seq >= target) + usize::from(seq > target);
        for events in partition(&part.events, 3, side) {
            self.window.queue(part.with(events));
        }
        Some(target)
    }

    /// Says whether the window has gained a batch.
    fn take_batch(&mut self, limits: &BatchLimits, cx: &mut task::Context<'_>) -> Result<bool> {
        let has_room = self.window.bytes() < 2 * self.context.step_bytes
            && self.window.batches() < HELD_BATCHES;
        if !has_room || !self.commits.have_room() {
            return Ok(false);
        }
        let is_sampling = self.refusals.is_sampling();
        let mut events = limits.events.min(self.rate.burst()).max(1);
        let chain = match &mut self.chain {
            Some(chain) => chain,
            none => {
                let chain = none.insert(self.context.channel.chain()?);
                if let Some(journal) = &mut self.journal
                    && !fail_point!("driver/repeat-recorded-batches")
                {
                    let recorded = journal.read(&self.context.channel)?;
                    self.gathered.fill_to(chain, recorded.end())?;
                    let gathered = std::mem::take(&mut self.gathered);
                    if !gathered.events.is_empty() {
                        let batches = recorded.batches(&gathered.events, (events, limits.bytes));
                        self.window.push(gathered.step, batches);
                        return Ok(true);
                    }
                }
                chain
            }
        };
        if !is_sampling {
            events = events.min(self.batch_size.events());
        }
        let most = (events, limits.bytes);
        let is_full = self
            .gathered
            .fill((&mut self.commits, chain), most, cx.waker())?;
        if self.gathered.events.is_empty() {
            return Ok(false);
        }
        let due = *self.gathered.since.get_or_insert(self.now) + limits.linger;
        if !is_full && !is_sampling && self.now < due && self.may_linger() {
            self.wake_at(due);
            self.round.is_holding_back = true;
            return Ok(false);
        }
        let gathered = std::mem::take(&mut self.gathered);
        self.window.push(gathered.step, [gathered.events]);
        Ok(true)
    }

    /// Whether more events can be expected.
    fn may_linger(&self) -> bool {
        let channel = &self.context.channel;
        !self.context.pace.is_draining() && channel.stats().events < channel.limits().capacity
    }

    fn send(&mut self, mut part: Part) {
        part.is_isolated = part.first() < self.suspects_end;
        self.round.has_advanced = true;
        let channel = &self.context.channel;
        if let Some((position, _)) = &self.position {
            if let Some([stored, missing]) = position.separate(&part.events)
                && !fail_point!("driver/skip-stored-events")
            {
                self.window.queue(part.with(missing));
                return self.accept(part.with(stored));
            }
            let next = position.with(&part.events, channel.stats().delivered_before);
            let encoded = next.encode();
            self.next_position = Some((next, encoded));
        }
        let positions = self.position.as_ref().zip(self.next_position.as_ref());
        let batch = Batch {
            events: &part.events,
            channel,
            position: positions.map(|((_, old), (_, new))| PositionUpdate { old, new }),
        };
        match self.destination.send(&batch) {
            Sent::InFlight(request) => {
                self.rate.spend(part.events.len(), self.now);
                self.in_flight.push_back(InFlight {
                    part,
                    request,
                    sent_at: self.now,
                });
            }
            Sent::Answered(answer) => {
                self.rate.spend(part.events.len(), self.now);
                self.handle(part, answer);
            }
            Sent::Invalid(invalid) => self.handle_invalid(&part, invalid),
            Sent::Split(groups) => self.handle_split(&part, &groups),
        }
    }
}
