//! One channel as a source sees it: the puts under way, and sending them again after a failure.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::stream::{ProgressCursor, StreamCursor};
use super::{BatchId, Position, StreamId};
use crate::channel::{Chain, Cursors, Put, Result, Ticket, record};
use crate::component::metrics::Counter;
use crate::event::EventBatch;
use crate::ingest::SideChannel;

/// One batch's put into one channel.
pub(super) struct InFlightBatch {
    pub batch: BatchId,
    pub events: Option<Arc<EventBatch>>,
    pub cursors: Vec<(String, Option<Vec<u8>>)>,
    pub required: bool,
}

impl InFlightBatch {
    pub fn len(&self) -> u64 {
        self.events.as_ref().map_or(0, |events| events.len() as u64)
    }
}

/// Who is putting: the names of a source's cursors, and the id of this run.
pub(super) struct Sender {
    pub progress_cursor: String,
    pub run: u64,
    pub waker: Waker,
    pub channels: usize,
    /// Whether its batches may be withdrawn when they find no room.
    pub may_give_up: bool,
    pub missed: Counter,
}

impl Sender {
    pub fn stream_cursor(&self, stream: StreamId) -> String {
        format!("{}/{stream}", self.progress_cursor)
    }

    /// The stream cursors among `cursors`.
    pub fn streams_in(&self, cursors: &Cursors) -> Vec<(StreamId, StreamCursor)> {
        let prefix = format!("{}/", self.progress_cursor);
        let parse = |(name, value): (&str, &[u8])| {
            let stream = StreamId::parse(name.strip_prefix(&prefix)?)?;
            Some((stream, record::deserialize(value)?))
        };
        cursors.iter().filter_map(parse).collect()
    }
}

pub(super) struct Target {
    pub name: String,
    channel: SideChannel,
    /// `None` before the first put and after a failure.
    chain: Option<Chain>,
    is_durable: bool,
    keep_alive: Duration,
    /// Submitted but not known to be committed. They are kept so that they can be sent again.
    submitted: VecDeque<(InFlightBatch, Ticket)>,
    /// Left over from a broken chain. Some may have been committed.
    orphans: VecDeque<InFlightBatch>,
    /// Required puts that a crash could still lose, although they are committed.
    unsecured: VecDeque<(BatchId, Ticket)>,
    /// The streams that it has a cursor for, each with how far it holds them under this routing.
    pub held: HashMap<StreamId, Option<Position>>,
    /// It stayed full for a whole keep-alive, so optional puts no longer wait for it.
    pub is_saturated: bool,
    /// How much may still be put without regard to the capacity, once that is allowed.
    overfill_bytes: Option<u64>,
}

impl Target {
    pub fn new(name: String, channel: SideChannel) -> Self {
        Self {
            name,
            channel,
            chain: None,
            is_durable: false,
            keep_alive: Duration::ZERO,
            submitted: VecDeque::new(),
            orphans: VecDeque::new(),
            unsecured: VecDeque::new(),
            held: HashMap::new(),
            is_saturated: false,
            overfill_bytes: None,
        }
    }

    /// The cursors that earlier runs left here.
    pub fn stored_cursors(&self, sender: &Sender) -> Result<Cursors> {
        self.cursors(&format!("{}/", sender.progress_cursor))
    }

    pub fn cursors(&self, prefix: &str) -> Result<Cursors> {
        let Some(channel) = self.channel.existing()? else {
            return Ok(Cursors::default());
        };
        channel.chain()?.cursors(prefix)
    }

    pub fn keep_alive(&self) -> Duration {
        self.keep_alive
    }

    /// Notes that the channel is about to have its events of `stream` up to `end`.
    pub fn hold(&mut self, stream: StreamId, end: &Position) {
        self.held.insert(stream, Some(end.clone()));
    }

    /// The oldest batch that is not committed here.
    pub fn first_uncommitted(&self) -> Option<BatchId> {
        let submitted = self.submitted.front().map(|(parcel, _)| parcel);
        submitted
            .or(self.orphans.front())
            .map(|parcel| parcel.batch)
    }

    /// The oldest batch that a crash could lose here.
    pub fn first_unsecured(&self) -> Option<BatchId> {
        let unsecured = self.unsecured.front().map(|(batch, _)| *batch);
        unsecured.or(self.first_uncommitted())
    }

    /// Lets `bytes` more into the channel whatever its capacity. Only the first call counts.
    pub fn allow_overfill(&mut self, bytes: u64) {
        if self.overfill_bytes.is_some() {
            return;
        }
        self.overfill_bytes = Some(bytes);
        // This ends the commits of puts that ran ahead of a memory channel. An error would end them too.
        if let Some(chain) = self.chain.as_ref().filter(|_| !self.is_durable) {
            let mut put = chain.put();
            put.ignore_capacity();
            drop(put.submit());
        }
    }

    /// Tickets that have all ended once every committed put is secured.
    pub fn unsecured_tickets(&self) -> impl Iterator<Item = Ticket> {
        let last = self.unsecured.back().map(|(batch, _)| *batch);
        let latest = self
            .unsecured
            .iter()
            .filter(move |(batch, _)| Some(*batch) == last);
        latest.map(|(_, ticket)| ticket.clone())
    }

    /// Counts `batch` as unsecured until `tickets` have ended.
    pub fn await_tickets(&mut self, batch: BatchId, tickets: Vec<Ticket>) {
        self.unsecured
            .extend(tickets.into_iter().map(|ticket| (batch, ticket)));
    }

    /// Notes the puts that have ended, and sends again those that a failure lost.
    pub fn settle(&mut self, sender: &Sender) -> Result<()> {
        while let Some((_, ticket)) = self.submitted.front()
            && let Poll::Ready(result) = ticket.poll_done(&sender.waker)
        {
            if result.is_err() {
                self.break_chain();
            } else if let Some((parcel, ticket)) = self.submitted.pop_front()
                && parcel.required
                && !self.is_durable
            {
                self.unsecured.push_back((parcel.batch, ticket.secured()));
            }
        }
        while let Some((_, ticket)) = self.unsecured.front()
            && let Poll::Ready(result) = ticket.poll_done(&sender.waker)
        {
            result?;
            self.unsecured.pop_front();
        }
        let resent = self.resend(sender);
        if resent.is_err() {
            self.orphans.retain(|parcel| {
                sender
                    .missed
                    .add(if parcel.required { 0 } else { parcel.len() });
                parcel.required
            });
        }
        resent.or_else(|error| self.orphans.front().map_or(Ok(()), |_| Err(error)))
    }

    fn resend(&mut self, sender: &Sender) -> Result<()> {
        while !self.orphans.is_empty() {
            self.connect(sender)?;
            let Some(events) = self.orphans.front().map(|parcel| parcel.events.clone()) else {
                break;
            };
            let put = self.reserve(events.as_ref(), false, sender)?;
            if let Some(parcel) = self.orphans.pop_front() {
                self.submit(put, parcel, sender)?;
            }
        }
        Ok(())
    }

    /// Starts a chain if there is none, and drops the orphans that turn out to be committed.
    fn connect(&mut self, sender: &Sender) -> Result<&Chain> {
        match self.chain.take() {
            Some(chain) => Ok(self.chain.insert(chain)),
            None => {
                let channel = self.channel.get()?;
                let chain = channel.chain()?;
                let progress = chain.cursor(&sender.progress_cursor)?.unwrap_or_default();
                if let Some(ProgressCursor { run, batch }) = record::deserialize(&progress)
                    && (run == sender.run || fail_point!("pipeline/only-this-run"))
                {
                    self.orphans.retain(|parcel| match parcel.batch > batch {
                        true => !fail_point!("pipeline/resend-lost-puts"),
                        false => fail_point!("pipeline/keep-stored-puts"),
                    });
                }
                self.is_durable = channel.is_durable();
                self.keep_alive = channel.limits().keep_alive;
                Ok(self.chain.insert(chain))
            }
        }
    }

    pub fn is_connected(&self) -> bool {
        self.chain.is_some()
    }

    /// Has the channel make room for `events`, which for a new one means creating its files.
    pub fn prepare_for(&self, events: &Arc<EventBatch>) -> Result<()> {
        let mut put = self.channel.get()?.put()?;
        put.allow_any_number();
        put.put_reserved(events, Waker::noop())
    }

    /// Begins a put and claims its room.
    pub fn reserve(
        &mut self,
        events: Option<&Arc<EventBatch>>,
        runs_ahead: bool,
        sender: &Sender,
    ) -> Result<Put> {
        let mut put = self.connect(sender)?.put();
        put.allow_any_number();
        if runs_ahead {
            put.allow_running_ahead();
        }
        if let Some(left) = self.overfill_bytes.as_mut().filter(|left| **left > 0) {
            *left = left.saturating_sub(events.map_or(0, |events| events.size() as u64));
            put.ignore_capacity();
        }
        let reserved = events.map_or(Ok(()), |events| put.put_reserved(events, &sender.waker));
        if reserved.as_ref().is_err_and(|error| !error.is_full()) {
            self.break_chain();
        }
        reserved.map(|()| put)
    }

    /// After an error the parcel is kept, and [`Target::settle`] sends it again.
    pub fn submit(&mut self, mut put: Put, parcel: InFlightBatch, sender: &Sender) -> Result<()> {
        let submitted = self
            .set_cursors(&mut put, &parcel, sender)
            .and_then(|()| put.submit_among(sender.channels));
        match submitted {
            Ok(ticket) => {
                self.submitted.push_back((parcel, ticket));
                Ok(())
            }
            Err(error) => {
                self.orphans.push_front(parcel);
                self.break_chain();
                Err(error)
            }
        }
    }

    fn set_cursors(&self, put: &mut Put, parcel: &InFlightBatch, sender: &Sender) -> Result<()> {
        for (name, value) in &parcel.cursors {
            match value {
                Some(value) => put.set_cursor(name, value.as_slice())?,
                None => put.remove_cursor(name)?,
            }
        }
        if self.is_durable {
            let progress = ProgressCursor {
                run: sender.run,
                batch: parcel.batch,
            };
            put.set_cursor(&sender.progress_cursor, record::serialize(&progress))?;
        }
        Ok(())
    }

    pub fn hurry(&self) {
        if let Some(chain) = self.chain.as_ref().filter(|_| !self.submitted.is_empty()) {
            chain.hurry();
        }
    }

    fn break_chain(&mut self) {
        self.chain = None;
        for (parcel, _) in self.submitted.drain(..).rev() {
            self.orphans.push_front(parcel);
        }
    }
}
