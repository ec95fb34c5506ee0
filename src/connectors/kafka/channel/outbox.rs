//! The channel's puts on their way to its topic: a memory channel, which the delivery driver
//! drains as it does for the sink.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::channel::{Channel, Limits, MemoryChannel, Result, Seq};
use crate::component::{Activity, Backoff, Error};
use crate::connectors::kafka::background::{Background, Control, Reporter};
use crate::connectors::kafka::producer::{self, Ends, Producer};
use crate::deliver::driver::Driver;
use crate::deliver::{Context, Sink};
use crate::disk::{self, unless_panicking};
use crate::event::EventBatch;
use crate::ingest::SideChannel;

/// The longest time between two reports.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// It never gives an event up until it is closed. Its owner bounds what it holds.
pub(super) struct Outbox {
    queue: Channel,
    control: Arc<Control>,
    thread: Background,
    failure: Arc<Mutex<Option<Error>>>,
    pub ends: Ends,
}

impl Outbox {
    /// `report` learns before which number all events are in Kafka or in dead letters, and why the
    /// others are not getting there. Events are numbered from 0.
    pub fn start(
        options: producer::Options,
        reporter: Arc<Reporter>,
        dead_letters: SideChannel,
        mut report: impl FnMut(Seq, Option<&Error>) + Send + 'static,
    ) -> std::io::Result<Self> {
        let queue = Channel::from(MemoryChannel::new(Limits {
            capacity: u64::MAX,
            byte_capacity: u64::MAX,
            transaction_capacity: usize::MAX,
            ..Limits::default()
        }));
        let (origin, counters) = (reporter.origin(), options.counters.clone());
        let producer = Producer::new(origin, options);
        let ends = producer.ends();
        let context = Context::new(origin, queue.clone(), disk::os(), dead_letters);
        let mut driver = Driver::new(context, producer)
            .with_counters(&counters)
            .with_origin(origin);
        let (control, failure) = (Arc::<Control>::default(), Arc::<Mutex<_>>::default());
        let shared = (queue.clone(), Arc::clone(&control), Arc::clone(&failure));
        let run = move || {
            let (queue, control, failure) = shared;
            let (waker, mut backoff) = (control.signal.waker(), Backoff::default());
            while !control.is_stopping() {
                let polled = unless_panicking(|| driver.poll(&waker));
                let polled = polled.unwrap_or_else(|panic| Err(panic.into()));
                match &polled {
                    Ok(Activity::Waiting(_)) => {}
                    Ok(Activity::Busy | Activity::Idle(_)) => {
                        *failure.lock() = None;
                        backoff.reset();
                    }
                    Err(error) => {
                        reporter.warn(&format!("{error:#}"));
                        *failure.lock() = Some(error.into());
                    }
                }
                let failure = failure.lock().clone();
                report(queue.stats().delivered_before, failure.as_ref());
                match polled {
                    Ok(Activity::Busy) => {}
                    Ok(Activity::Waiting(time) | Activity::Idle(time)) => {
                        let time = time.map_or(REPORT_INTERVAL, |it| it.min(REPORT_INTERVAL));
                        control.signal.wait(Some(time));
                    }
                    Err(_) => control.sleep(backoff.next_pause()),
                }
            }
        };
        Ok(Self {
            queue,
            thread: Background::start("kafka-outbox", &control, run)?,
            control,
            failure,
            ends,
        })
    }

    pub fn send(&self, batches: &[Arc<EventBatch>]) -> Result<()> {
        let mut put = self.queue.put()?;
        batches
            .iter()
            .try_for_each(|batch| put.put_batch(Arc::clone(batch)))?;
        put.commit()
    }

    /// Why events are not getting through.
    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }

    /// Starts closing, without waiting for it.
    pub fn ask_to_stop(&self) {
        self.control.ask_to_stop();
    }

    /// Gives up what is in flight. Dropping it does the same.
    pub fn close(&self) {
        self.thread.close();
    }
}
