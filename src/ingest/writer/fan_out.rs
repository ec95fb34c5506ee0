//! Submitting a batch to all its required channels or none, with the right cursor for each.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::stream::StreamCursor;
use super::target::{InFlightBatch, Target};
use super::{ChannelWriter, Content, Delivery, Position, StreamId};
use crate::channel::{Error, Put, record};
use crate::ingest::routing::Share;
use crate::threads::side_by_side;

/// How many new channels are prepared together.
const LEAST_AT_ONCE: usize = 8;
const MOST_AT_ONCE: usize = 64;

/// Why a delivery cannot go yet.
enum Blocked {
    /// The waker will be woken, or else it is worth another try after this long.
    Waiting(Option<Duration>),
    Failed(anyhow::Error),
}

impl Blocked {
    fn by(target: &Target, error: Error) -> Self {
        match error {
            Error::Full { .. } => Self::Waiting(None),
            // The chain is older than the channel's last failure, and has been replaced.
            Error::RolledBack => Self::Waiting(Some(Duration::ZERO)),
            error => Self::Failed(anyhow::Error::new(error).context(target.name.clone())),
        }
    }
}

impl ChannelWriter {
    /// Returns how soon to try again, if the waker will not say.
    pub(super) fn advance(&mut self) -> anyhow::Result<Option<Duration>> {
        let submitted = self.settle().and_then(|()| self.submit_waiting());
        (self.counters).accept_before(self.first_open(Target::first_uncommitted));
        match submitted {
            Err(Blocked::Waiting(_)) => self.counters.begin_wait(self.keep_alive),
            _ => self.counters.end_wait(),
        }
        match submitted {
            Ok(()) => Ok(None),
            Err(Blocked::Waiting(retry)) => Ok(retry),
            Err(Blocked::Failed(error)) => Err(error),
        }
    }

    fn settle(&mut self) -> Result<(), Blocked> {
        let mut settled = Ok(());
        for target in &mut self.targets {
            let result = target.settle(&self.sender);
            settled = settled.and(result.map_err(|error| Blocked::by(target, error)));
        }
        let first_unsecured = fail_point!(
            "pipeline/mark-after-delivery",
            self.first_open(Target::first_unsecured),
            self.first_open(Target::first_uncommitted)
        );
        while let Some((_, id, end)) = self.ends.pop_front_if(|(batch, ..)| {
            *batch < first_unsecured || fail_point!("pipeline/mark-after-all-commits")
        }) {
            if let Some(stream) = self.streams.get_mut(&id) {
                stream.mark = end;
                stream.is_saved = false;
            }
        }
        settled
    }

    fn submit_waiting(&mut self) -> Result<(), Blocked> {
        while let Some(mut delivery) = self.waiting.pop_front() {
            if let Content::Cursors(streams) = &delivery.content {
                delivery.shares = self.cursor_targets(streams);
            }
            match self.reserve(&mut delivery) {
                Ok(puts) => self.submit(delivery, puts),
                Err(blocked) => {
                    self.waiting.push_front(delivery);
                    return Err(blocked);
                }
            }
            self.counters.end_wait();
            self.settle()?;
        }
        Ok(())
    }

    /// Marks go to every channel; removals to wherever there is a cursor. None of them is waited
    /// for if it fails, since a stale cursor costs at most a repeat.
    fn cursor_targets(&self, streams: &[StreamId]) -> Vec<Share> {
        let channels = self.targets.len() - 2;
        let has_marks = streams.iter().any(|id| self.streams.contains_key(id));
        let is_concerned = |(index, target): &(usize, &Target)| {
            (has_marks && *index < channels)
                || streams.iter().any(|id| target.held.contains_key(id))
        };
        let concerned = self.targets.iter().enumerate().filter(is_concerned);
        let share = |(target, _)| Share {
            target,
            events: None,
            required: false,
        };
        concerned.map(share).collect()
    }

    /// A new channel's first put takes several syncs, so many of them should not take turns.
    fn prepare_new_channels(&self, shares: &[Share]) {
        let each = shares
            .iter()
            .map(|it| (&self.targets[it.target], &it.events));
        let new = each.filter(|(target, _)| !target.is_connected());
        let new = Vec::from_iter(new.filter_map(|(target, it)| Some((target, it.as_ref()?))));
        for many in new
            .chunks(MOST_AT_ONCE)
            .filter(|it| it.len() >= LEAST_AT_ONCE)
        {
            // The put itself meets any error again.
            side_by_side(many, |(target, events)| target.prepare_for(events).ok());
        }
    }

    /// One put for each share, or `None` for an optional one that is given up.
    fn reserve(&mut self, delivery: &mut Delivery) -> Result<Vec<Option<Put>>, Blocked> {
        self.prepare_new_channels(&delivery.shares);
        let mut puts = Vec::with_capacity(delivery.shares.len());
        for share in &delivery.shares {
            let target = &mut self.targets[share.target];
            let runs_ahead = share.required && !self.sender.may_give_up;
            let error = match target.reserve(share.events.as_ref(), runs_ahead, &self.sender) {
                Ok(put) => {
                    target.is_saturated = false;
                    puts.push(Some(put));
                    continue;
                }
                Err(error) => error,
            };
            if (share.required && !fail_point!("pipeline/wait-for-required"))
                || matches!(error, Error::RolledBack)
            {
                return Err(Blocked::by(target, error));
            }
            if !target.is_saturated {
                let since = delivery.waiting_since.get_or_insert_with(Instant::now);
                let left = target.keep_alive().saturating_sub(since.elapsed());
                if matches!(error, Error::Full { .. }) && !left.is_zero() {
                    return Err(Blocked::Waiting(Some(left)));
                }
                target.is_saturated = true;
                let (source, name) = (self.router.origin(), &target.name);
                tracing::warn!(
                    "{source}: events for {name} are counted and dropped for now, since the source does not wait for it: {error}"
                );
            }
            puts.push(None);
        }
        Ok(puts)
    }

    fn submit(&mut self, delivery: Delivery, puts: Vec<Option<Put>>) {
        let is_atomic = self.is_alone(&delivery.shares);
        let mut hop_cursors = Vec::new().into_iter();
        if let Content::Hop(claim) = &delivery.content {
            let shares = delivery.shares.iter().zip(&puts);
            let targets: Vec<_> = shares
                .filter_map(|(share, put)| put.as_ref().map(|_| share.target))
                .collect();
            hop_cursors = self.hops.record(claim, &targets, is_atomic).into_iter();
        }
        for (share, put) in delivery.shares.into_iter().zip(puts) {
            let mut parcel = InFlightBatch {
                batch: delivery.batch,
                events: share.events,
                cursors: Vec::new(),
                required: share.required,
            };
            let Some(put) = put else {
                self.sender.missed.add(parcel.len());
                continue;
            };
            match &delivery.content {
                Content::Events(None) => {}
                Content::Hop(_) => parcel.cursors = hop_cursors.next().unwrap_or_default(),
                Content::Events(Some((stream, end))) => {
                    self.targets[share.target].hold(*stream, end);
                    let mark = is_atomic.then_some(end);
                    parcel
                        .cursors
                        .push(self.cursor(share.target, *stream, mark));
                }
                Content::Cursors(streams) => {
                    // It must not put a mark back that a batch under way has carried.
                    let is_alone = self.is_alone_in(share.target);
                    let ends = self.ends.iter().filter(|_| is_alone);
                    let ends: HashMap<_, _> = ends.map(|(_, id, end)| (*id, end.clone())).collect();
                    let cursor = |id: &StreamId| self.cursor(share.target, *id, ends.get(id));
                    parcel.cursors.extend(streams.iter().map(cursor));
                }
            }
            // After an error the target keeps the parcel, and the next `settle` reports or mends it.
            let _ = self.targets[share.target].submit(put, parcel, &self.sender);
        }
        if let Content::Events(Some((stream, end))) = delivery.content {
            self.ends.push_back((delivery.batch, stream, end));
        }
    }

    /// Whether this batch and all that are unsecured go to one channel. Its commit then secures
    /// them all, and can carry its own end as the mark.
    fn is_alone(&self, shares: &[Share]) -> bool {
        matches!(shares, [only] if self.is_alone_in(only.target))
    }

    fn is_alone_in(&self, only: usize) -> bool {
        if self.is_inheriting() {
            return false;
        }
        let mut targets = self.targets.iter().enumerate();
        targets.all(|(index, target)| {
            index == only
                || (target.first_unsecured().is_none() || fail_point!("pipeline/own-mark-if-level"))
        })
    }

    fn is_inheriting(&self) -> bool {
        self.inherited.is_some_and(|batch| !self.is_secured(batch))
    }

    fn cursor(
        &mut self,
        target: usize,
        id: StreamId,
        mark: Option<&Position>,
    ) -> (String, Option<Vec<u8>>) {
        // Events after the mark may have been routed otherwise, so a crash must skip none of them.
        let fingerprint = if self.is_inheriting() {
            !self.sender.run
        } else {
            self.fingerprint
        };
        let held = &mut self.targets[target].held;
        let value = match self.streams.get(&id) {
            Some(stream) => {
                let mark = mark.unwrap_or(&stream.mark);
                let held = held.entry(id).or_default().as_ref();
                Some(record::serialize(&StreamCursor {
                    fingerprint,
                    mark,
                    held: held.filter(|held| held.offset > mark.offset),
                }))
            }
            None => {
                held.remove(&id);
                None
            }
        };
        (self.sender.stream_cursor(id), value)
    }
}
