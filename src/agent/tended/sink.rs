use std::sync::Arc;
use std::task::Waker;

use tracing::warn;

use crate::agent::control::GLANCE;
use crate::agent::status::Status;
use crate::agent::worker::{Ending, Task};
use crate::disk::unless_panicking;
use crate::route::Activity;
use crate::sink::Sink;

type Make = Box<dyn Fn() -> Box<dyn Sink> + Send>;

/// One sink, alone or in a group.
pub struct TendedSink {
    make: Make,
    sink: Option<Box<dyn Sink>>,
    status: Status,
}

impl TendedSink {
    pub(in crate::agent) fn new(make: Make, status: Status) -> Self {
        Self {
            make,
            sink: None,
            status,
        }
    }

    fn step<T>(
        &mut self,
        act: impl FnOnce(&mut dyn Sink) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let step = unless_panicking(|| act(&mut **self.sink.get_or_insert_with(&self.make)));
        step.unwrap_or_else(|panic| {
            let _ = unless_panicking(|| self.sink = None);
            self.status.restarted();
            // At once, so that it undoes its writes before another sink takes their events.
            let renew = || self.sink.insert((self.make)()).recover();
            if unless_panicking(renew).is_err() {
                let _ = unless_panicking(|| self.sink = None);
            }
            Err(panic.into())
        })
    }
}

impl Sink for TendedSink {
    fn recover(&mut self) -> anyhow::Result<()> {
        let recovered = self.step(|sink| sink.recover());
        self.status.started();
        recovered.inspect_err(|error| self.status.failed(error))
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let step = self.step(|sink| sink.poll(waker));
        self.status.stepped(&step, false);
        step
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let step = self.step(|sink| sink.stop(waker));
        step.inspect_err(|error| self.status.failed(error))
    }
}

/// Each sink of a channel holds one until it has recovered. None takes events before all have,
/// since recovery compares a file with the events that the channel still has.
pub type Recovery = Arc<()>;

/// A sink or a group, as a worker runs it.
pub struct SinkTask {
    title: String,
    sink: Box<dyn Sink>,
    waker: Waker,
    own_recoveries: Option<Vec<Recovery>>,
    awaited: Vec<std::sync::Weak<()>>,
}

impl SinkTask {
    pub fn new(title: &str, sink: Box<dyn Sink>, waker: Waker, recoveries: Vec<Recovery>) -> Self {
        Self {
            title: title.into(),
            sink,
            waker,
            awaited: recoveries.iter().map(Arc::downgrade).collect(),
            own_recoveries: Some(recoveries),
        }
    }
}

impl Task for SinkTask {
    fn poll(&mut self) -> anyhow::Result<Activity> {
        if let Some(_held) = self.own_recoveries.take()
            && let Err(error) = self.sink.recover()
        {
            // Its polls try again, so the others need not wait for it.
            warn!("{} cannot recover yet: {error:#}", self.title);
        }
        self.awaited.retain(|others| others.strong_count() > 0);
        if !self.awaited.is_empty() {
            return Ok(Activity::Waiting(Some(4 * GLANCE)));
        }
        self.sink.poll(&self.waker)
    }

    fn stop(&mut self, _: Ending) -> anyhow::Result<Activity> {
        self.own_recoveries = None;
        self.sink.stop(&self.waker)
    }
}
