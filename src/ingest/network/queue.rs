//! The connections' side of a network source.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::component::metrics::Counter;
use crate::event::EventBatch;
use crate::ingest::Hop;
use crate::net::{Budget, Reservation};

/// More than this in flight makes no sync larger in any useful way.
const IN_FLIGHT_BYTES: usize = 16 << 20;
/// What a batch costs beyond its events: its entry, its answer and its place in the writer.
const ENTRY_BYTES: usize = 512;

/// What becomes of a batch that finds no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// It waits however long that takes: for a sender that would not send it again.
    Wait,
    /// It is refused after the channels' `keep-alive`.
    Refuse,
}

/// A batch on its way from a connection to the writer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Submission {
    /// Any number of events. Too many for one go as several transactions, under one
    /// answer; once the first has found room, the batch is no longer refused.
    pub events: EventBatch,
    /// What to do if a channel is full.
    pub when_full: WhenFull,
    /// Which events they are, if another agent says so. Those that came before are skipped.
    pub hop: Option<Hop>,
    /// Whether it is an RPC call that can only have one event. Monitoring counts those apart.
    pub is_single: bool,
}

impl Submission {
    /// A plain batch.
    pub fn new(events: EventBatch, when_full: WhenFull) -> Self {
        Self {
            events,
            when_full,
            hop: None,
            is_single: false,
        }
    }
}

/// Why a batch was not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// No channel has any of it.
    #[error("a channel is full")]
    Full,
    /// No channel has any of it.
    #[error("a channel's disk has too little free space")]
    DiskFull,
    /// No channel has any of it.
    #[error("a channel is failing")]
    Failing,
    /// An earlier batch of its queue was refused. No channel has any of it.
    #[error("an earlier batch of this connection was refused")]
    AfterRefusal,
    /// The source was dropped first. The batch may or may not have been committed.
    #[error("the source has stopped")]
    Stopped,
}

/// Resolves to `Ok` once a batch is committed in all its channels. Dropping it changes nothing.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<Result<(), Refusal>>);

impl Future for Receipt {
    type Output = Result<(), Refusal>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = Pin::new(&mut self.0).poll(context);
        answer.map(|answer| answer.unwrap_or(Err(Refusal::Stopped)))
    }
}

/// One connection's way in. Its batches reach the channels in order, any number at a time. When one
/// is refused, so are all that follow it, until [`ConnectionQueue::resume`].
pub struct ConnectionQueue {
    inbox: Arc<Inbox>,
    has_refusal: Arc<AtomicBool>,
}

impl ConnectionQueue {
    pub(super) fn new(inbox: Arc<Inbox>) -> Self {
        let has_refusal = Arc::default();
        Self { inbox, has_refusal }
    }

    /// A queue into the same source that owes nothing to this one.
    #[must_use]
    pub fn another(&self) -> Self {
        Self::new(self.inbox.clone())
    }

    /// The source's budget, from which a connection reserves room for an unfinished request.
    pub fn budget(&self) -> &Budget {
        &self.inbox.budget
    }

    /// Whether the source wants more. It takes at most half the budget, so that a full channel
    /// leaves the rest for requests that are still arriving.
    pub fn is_ready(&self) -> bool {
        self.inbox.load.bytes.load(Ordering::SeqCst) < self.inbox.load.limit
    }

    /// Waits until [`ConnectionQueue::is_ready`]. A connection does so before it reads on: that is what pushes
    /// back on a client that sends without waiting for answers.
    pub async fn ready(&self) {
        while !self.is_ready() {
            let has_room = pin!(self.inbox.load.has_room.notified());
            if !self.is_ready() {
                has_room.await;
            }
        }
    }

    /// Queues a batch, at once. From here on the source counts it against the budget.
    pub fn submit(&self, submission: Submission) -> Receipt {
        let bytes = submission.events.memory_bytes() + ENTRY_BYTES;
        self.inbox.load.bytes.fetch_add(bytes, Ordering::SeqCst);
        let (answer, receipt) = oneshot::channel();
        let entry = Entry {
            events: submission.events.len() as u64,
            submission,
            since: Instant::now(),
            has_refusal: self.has_refusal.clone(),
            answer,
            in_flight: InFlight {
                reservation: self.inbox.budget.charge(bytes),
                load: self.inbox.load.clone(),
            },
        };
        let mut arrivals = self.inbox.arrivals.lock();
        if !arrivals.is_closed {
            arrivals.entries.push(entry);
        }
        let waker = arrivals.waker.take();
        drop(arrivals);
        if let Some(waker) = waker {
            waker.wake();
        }
        Receipt(receipt)
    }

    /// Lets later batches succeed again, and no longer ties them to those submitted so far. Call it
    /// once the client can have seen the refusal.
    pub fn resume(&mut self) {
        self.has_refusal = Arc::default();
    }
}

pub(super) struct Inbox {
    arrivals: Mutex<Arrivals>,
    budget: Budget,
    load: Arc<Load>,
}

#[derive(Default)]
struct Arrivals {
    entries: Vec<Entry>,
    waker: Option<Waker>,
    is_closed: bool,
}

/// The bytes that are submitted and not yet answered.
struct Load {
    bytes: AtomicUsize,
    limit: usize,
    has_room: Notify,
}

impl Inbox {
    pub fn new(budget: &Budget) -> Self {
        Self {
            arrivals: Mutex::default(),
            budget: budget.clone(),
            load: Arc::new(Load {
                bytes: AtomicUsize::new(0),
                limit: IN_FLIGHT_BYTES.min(budget.limit() / 2),
                has_room: Notify::new(),
            }),
        }
    }

    /// Moves what has arrived to `queue`. `waker` is woken by the next arrival.
    pub fn collect(&self, queue: &mut VecDeque<Entry>, waker: &Waker) {
        let mut arrivals = self.arrivals.lock();
        queue.extend(arrivals.entries.drain(..));
        arrivals.waker.get_or_insert_with(|| waker.clone());
    }

    pub fn close(&self) {
        let mut arrivals = self.arrivals.lock();
        arrivals.is_closed = true;
        arrivals.entries.clear();
    }
}

/// A submission that is not answered yet.
pub(super) struct Entry {
    pub submission: Submission,
    pub since: Instant,
    pub events: u64,
    has_refusal: Arc<AtomicBool>,
    answer: oneshot::Sender<Result<(), Refusal>>,
    in_flight: InFlight,
}

impl Entry {
    pub fn follows_refusal(&self) -> bool {
        self.has_refusal.load(Ordering::Relaxed)
    }

    pub fn acknowledge(self) {
        self.answer(Ok(()));
    }

    pub fn refuse(self, why: Refusal, refused: &Counter) {
        refused.add(self.events);
        self.has_refusal.store(true, Ordering::Relaxed);
        self.answer(Err(why));
    }

    fn answer(self, answer: Result<(), Refusal>) {
        // The client's next request must find the room free.
        drop(self.in_flight);
        // The connection may be gone, or want no answer.
        let _ = self.answer.send(answer);
    }
}

struct InFlight {
    reservation: Reservation,
    load: Arc<Load>,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let bytes = self.reservation.bytes();
        // Whoever sees the load fall must find the budget free too.
        let _ = self.reservation.resize(0);
        let before = self.load.bytes.fetch_sub(bytes, Ordering::SeqCst);
        if before >= self.load.limit && before - bytes < self.load.limit {
            self.load.has_room.notify_waiters();
        }
    }
}
