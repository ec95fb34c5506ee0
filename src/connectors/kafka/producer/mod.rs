//! Kafka as a destination of the delivery driver, for the sink and for the channel.
//!
//! The client retries by itself, and repeats nothing when it does. So a batch is only answered once
//! each of its records is acknowledged or refused, or has waited too long.

mod batch;
mod live_partitions;
mod missing_topics;
mod reports;
mod stall;
mod worker;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::background::{Background, Control, Reporter};
use super::client::ClientSettings;
use super::record::Encoder;
use crate::component::metrics::{Counters, MS_SENDING, ROLLBACKS};
use crate::component::{Error, ErrorKind};
use crate::deliver::driver::{Answer, Batch, BatchLimits, Destination, Outage, Sent};
use batch::InFlightBatch;
use worker::Worker;

/// The most events in flight. Each costs the client some 200 bytes.
pub(super) const EVENTS_IN_FLIGHT: usize = 50_000;
const BATCHES_IN_FLIGHT: usize = 16;
/// So that all the batches together are 8 MiB.
const BATCH_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub(super) struct Options {
    pub client: ClientSettings,
    pub encoder: Encoder,
    pub counters: Counters,
}

/// For each partition number, the offset after the last record that was acknowledged.
pub(super) type Ends = Arc<Mutex<Vec<u64>>>;

/// It connects when it first has something to send.
pub(super) struct Producer {
    options: Options,
    reporter: Arc<Reporter>,
    ends: Ends,
    worker: Option<(Arc<Shared>, Background)>,
    /// The batches that the driver waits for.
    in_flight: usize,
}

struct Shared {
    control: Arc<Control>,
    reporter: Arc<Reporter>,
    ends: Ends,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    inbox: Vec<InFlightBatch>,
    /// Why the oldest batch is still waiting, if that counts as a failure by now.
    obstacle: Option<Error>,
    /// Why the worker gave up its batches. It fails any others that the driver sends before it has
    /// learnt of that, or they would overtake them.
    aborted: Option<Error>,
    /// The driver's, for when there is an obstacle.
    waker: Option<Waker>,
}

impl Producer {
    /// For the component that messages call `origin`.
    pub fn new(origin: &str, options: Options) -> Self {
        // So that they are shown before anything is sent.
        options.counters.counter(&ROLLBACKS);
        options.counters.counter(&MS_SENDING);
        Self {
            options,
            reporter: Reporter::new(origin),
            ends: Ends::default(),
            worker: None,
            in_flight: 0,
        }
    }

    pub fn ends(&self) -> Ends {
        Arc::clone(&self.ends)
    }

    fn start(&self) -> std::io::Result<(Arc<Shared>, Background)> {
        let shared = Arc::new(Shared {
            control: Arc::default(),
            reporter: Arc::clone(&self.reporter),
            ends: self.ends(),
            state: Mutex::default(),
        });
        let (options, for_worker) = (self.options.clone(), Arc::clone(&shared));
        let run = move || Worker::new(options, for_worker).run();
        let thread = Background::start("kafka-producer", &shared.control, run)?;
        Ok((shared, thread))
    }
}

impl Destination for Producer {
    type Request = oneshot::Receiver<Answer>;

    fn limits(&self) -> BatchLimits {
        BatchLimits {
            events: EVENTS_IN_FLIGHT / BATCHES_IN_FLIGHT,
            bytes: BATCH_BYTES,
            in_flight: BATCHES_IN_FLIGHT,
            ..BatchLimits::default()
        }
    }

    fn check(&mut self) -> anyhow::Result<()> {
        self.options.client.load().map(drop)
    }

    fn connects(&self) -> bool {
        false
    }

    fn send(&mut self, batch: &Batch<'_>) -> Sent<Self::Request> {
        let shared = match self.worker.take().map_or_else(|| self.start(), Ok) {
            Ok(worker) => &self.worker.insert(worker).0,
            Err(error) => {
                let problem = format!("cannot start the Kafka producer's thread: {error}");
                let outage = Outage::new(ErrorKind::of_io(&error), problem);
                return Sent::Answered(Answer::Outage(outage));
            }
        };
        let (reply, request) = oneshot::channel();
        let batch = InFlightBatch::new(batch.events.clone(), reply);
        let mut state = shared.state.lock();
        if self.in_flight == 0 {
            state.aborted = None;
        }
        state.inbox.push(batch);
        drop(state);
        shared.control.signal.raise();
        self.in_flight += 1;
        Sent::InFlight(request)
    }

    fn poll_answer(
        &mut self,
        request: &mut Self::Request,
        context: &mut Context<'_>,
    ) -> Poll<Answer> {
        let answer = ready!(Pin::new(request).poll(context));
        self.in_flight -= 1;
        Poll::Ready(answer.unwrap_or(Answer::Resend))
    }

    fn poll_io(&mut self, context: &mut Context<'_>) -> bool {
        if let Some((shared, _)) = &self.worker {
            shared.state.lock().waker = Some(context.waker().clone());
        }
        // Records that reach some partitions say nothing of those that wait for another.
        false
    }

    fn obstacle(&mut self) -> Option<Error> {
        let (shared, _) = self.worker.as_ref().filter(|_| self.in_flight > 0)?;
        shared.state.lock().obstacle.clone()
    }

    fn disconnect(&mut self) {
        (self.worker, self.in_flight) = (None, 0);
    }
}
