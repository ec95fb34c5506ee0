//! The [`Source`] of every network source: connections submit batches, and are answered once those
//! are committed.
//!
//! ```
//! use penstock::internal::config::Settings;
//! use penstock::internal::net::{Connection, Limits, Listener};
//! use penstock::internal::ingest::network::{NetworkSource, ConnectionQueue, Submission, WhenFull};
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! async fn serve(mut client: Connection, queue: ConnectionQueue) -> anyhow::Result<()> {
//!     queue.ready().await;
//!     let byte = client.socket.read_u8().await?;
//!     let events = [&[byte]].into_iter().collect();
//!     let answer = queue.submit(Submission::new(events, WhenFull::Refuse)).await;
//!     Ok(client.socket.write_u8(answer.is_ok().into()).await?)
//! }
//!
//! // While configuring:
//! let settings = Settings::from_text("");
//! let (limits, counters) = (Limits::configure(&settings), settings.counters().clone());
//! // In the `SourcePlan`, whose result is `Box::new(source)`:
//! let source = NetworkSource::new(&limits.budget, &counters)?;
//! source.serve(Listener::bind("127.0.0.1", 0, &limits)?, serve);
//! # anyhow::Ok(())
//! ```

mod queue;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::component::Activity;
use crate::component::metrics::{Counter, Counters, Metric};
use crate::event::EventBatch;
use crate::ingest::source::{Broken, Source};
use crate::ingest::{BatchId, ChannelWriter};
use crate::net::{Budget, Connection, Listener, Scope, Tasks};
use crate::wording::counted;
pub use queue::{ConnectionQueue, Receipt, Refusal, Submission, WhenFull};
use queue::{Entry, Inbox};

const EVENTS_REFUSED: Metric = Metric::counter(
    "events_refused_total",
    ["event refused", "events refused"],
    "Events that were not accepted from clients.",
);

/// Carries the batches of all of a source's connections to its writer, without waiting for one to
/// be committed before it sends the next, so that they share syncs.
pub struct NetworkSource {
    tasks: Tasks,
    inbox: Arc<Inbox>,
    /// Not yet given to the writer.
    queued: VecDeque<Entry>,
    /// Given to the writer. Only the last can still be waiting for room.
    sent: VecDeque<Sent>,
    refused: Counter,
    /// Since when a stopping source has had nothing to answer.
    quiet_since: Option<Instant>,
    /// Whether it has said what stopping would lose.
    has_warned: bool,
}

struct Sent {
    entry: Entry,
    /// Its first and last part, which differ if it was too large for one transaction.
    first: BatchId,
    last: BatchId,
    /// Whether its first part has yet to find room.
    may_withdraw: bool,
}

impl NetworkSource {
    /// A network source whose batches count against `budget` until they are answered.
    pub fn new(budget: &Budget, counters: &Counters) -> anyhow::Result<Self> {
        Ok(Self {
            tasks: Tasks::new()?,
            inbox: Arc::new(Inbox::new(budget)),
            queued: VecDeque::new(),
            sent: VecDeque::new(),
            refused: counters.counter(&EVENTS_REFUSED),
            quiet_since: None,
            has_warned: false,
        })
    }

    /// Runs `handle` for each of the listener's connections, with a queue of its own.
    pub fn serve<F>(
        &self,
        listener: Listener,
        handle: impl Fn(Connection, ConnectionQueue) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let queue = self.queue();
        listener.serve(self.scope(), move |client| handle(client, queue.another()));
    }

    /// Where the source's tasks run. Stopping waits for them.
    pub fn scope(&self) -> &Scope {
        self.tasks.scope()
    }

    /// A new queue.
    pub fn queue(&self) -> ConnectionQueue {
        ConnectionQueue::new(self.inbox.clone())
    }

    fn send_queued(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<()> {
        while writer.is_ready()
            && let Some(mut entry) = self.queued.pop_front()
        {
            if entry.follows_refusal() {
                entry.refuse(Refusal::AfterRefusal, &self.refused);
                continue;
            }
            let may_withdraw = entry.submission.when_full == WhenFull::Refuse;
            writer.set_may_give_up(may_withdraw);
            let events = std::mem::take(&mut entry.submission.events);
            let bulk = if may_withdraw {
                0
            } else {
                writer.bulk_events()
            };
            let mut parts = split(events, writer.max_batch_events().max(bulk)).into_iter();
            let mut done = 0;
            writer.count_as_single_calls(entry.submission.is_single);
            let mut send = |part: EventBatch| {
                let indexes = done..done + part.len();
                done = indexes.end;
                match &entry.submission.hop {
                    Some(hop) => writer.send_hop(part, hop.part(indexes)),
                    None => writer.send(part, None),
                }
            };
            let first = send(parts.next().unwrap_or_default())?;
            let last = parts.try_fold(first, |_, part| send(part))?;
            self.sent.push_back(Sent {
                may_withdraw,
                entry,
                first,
                last,
            });
        }
        Ok(())
    }

    /// A sender that gets no answers will not send again what the agent fails to store.
    fn warn_if_stuck(&mut self, writer: &ChannelWriter) {
        if self.has_warned || writer.is_ready() {
            return;
        }
        let waiting = self.sent.back().map(|sent| &sent.entry);
        let waiting = waiting.into_iter().chain(&self.queued);
        let events: u64 = waiting
            .filter(|entry| entry.submission.when_full == WhenFull::Wait)
            .map(|entry| entry.events)
            .sum();
        if events > 0 {
            self.has_warned = true;
            tracing::warn!(
                "a stopping source has up to {} for a channel or its disk; \
                 what waits is not acknowledged, and is lost if it does not stop in time",
                counted(events, "event that waits", "events that wait")
            );
        }
    }

    /// Refuses what has waited for room for the keep-alive. Says when the next will have.
    fn refuse_overdue(&mut self, writer: &mut ChannelWriter) -> Option<Duration> {
        if writer.is_ready() {
            return None;
        }
        // A wait with an end, as for an optional channel, is no reason to refuse anything.
        let why = match writer.pump() {
            Ok(Activity::Waiting(Some(left))) => return Some(left),
            _ if writer.is_ready() => return Some(Duration::ZERO),
            Ok(_) => Refusal::Full,
            Err(error) => match error.downcast_ref() {
                Some(crate::Error::DiskFull { .. }) => Refusal::DiskFull,
                _ => Refusal::Failing,
            },
        };
        let (keep_alive, mut next) = (writer.keep_alive(), None::<Duration>);
        let mut is_overdue = |entry: &Entry| {
            let left = keep_alive.saturating_sub(entry.since.elapsed());
            if !left.is_zero() {
                next = Some(next.map_or(left, |next| next.min(left)));
            }
            left.is_zero()
        };
        if let Some(sent) = self.sent.back_mut()
            && sent.may_withdraw
            && is_overdue(&sent.entry)
        {
            // Once a part is in a channel, the rest must follow however long that takes.
            sent.may_withdraw = false;
            if writer.withdraw(sent.first)
                && let Some(sent) = self.sent.pop_back()
            {
                sent.entry.refuse(why, &self.refused);
                // The next may be for channels that have room.
                return Some(Duration::ZERO);
            }
        }
        for entry in std::mem::take(&mut self.queued) {
            if entry.follows_refusal() {
                entry.refuse(Refusal::AfterRefusal, &self.refused);
            } else if entry.submission.when_full == WhenFull::Refuse && is_overdue(&entry) {
                entry.refuse(why, &self.refused);
            } else {
                self.queued.push_back(entry);
            }
        }
        next
    }
}

/// Cuts a batch into transactions.
fn split(events: EventBatch, limit: usize) -> Vec<EventBatch> {
    if events.len() <= limit {
        return vec![events];
    }
    let mut rest = events.iter();
    let parts = 0..events.len().div_ceil(limit);
    parts.map(|_| rest.by_ref().take(limit).collect()).collect()
}

impl Source for NetworkSource {
    fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        if self.tasks.take_panic(writer.waker()) {
            return Err(Broken.into());
        }
        self.inbox.collect(&mut self.queued, writer.waker());
        self.send_queued(writer)?;
        while let Some(sent) = self
            .sent
            .pop_front_if(|sent| writer.is_committed(sent.last))
        {
            sent.entry.acknowledge();
        }
        Ok(match self.refuse_overdue(writer) {
            Some(Duration::ZERO) => Activity::Busy,
            _ if self.queued.is_empty() && self.sent.is_empty() => Activity::Idle(None),
            next => Activity::Waiting(next),
        })
    }

    fn stop(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        self.tasks.stop();
        // Asked first, since a task may submit a batch just before it ends.
        let have_ended = self.tasks.have_ended(writer.waker());
        let activity = self.poll(writer)?;
        self.warn_if_stuck(writer);
        if have_ended || activity != Activity::Idle(None) {
            self.quiet_since = None;
            return Ok(activity);
        }
        let quiet = self.quiet_since.get_or_insert_with(Instant::now).elapsed();
        let left = Scope::GRACE.checked_sub(quiet);
        if left.is_none() {
            self.tasks.cancel();
        }
        Ok(Activity::Waiting(left))
    }
}

impl Drop for NetworkSource {
    fn drop(&mut self) {
        self.inbox.close();
    }
}
