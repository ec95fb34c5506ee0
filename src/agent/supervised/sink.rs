use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use tracing::warn;

use crate::agent::metrics::Health;
use crate::agent::status::Status;
use crate::agent::worker::POLL_INTERVAL;
use crate::agent::worker::{Ending, Task};
use crate::channel::Usage;
use crate::component::{Activity, ComponentId, Dependency, ErrorKind};
use crate::deliver::{Probe, Sink, is_channel_failure};
use crate::disk::unless_panicking;

type Make = Box<dyn Fn() -> Box<dyn Sink> + Send>;

/// How often a sink without events repeats a recovery that has failed.
const RECOVERY_PAUSE: Duration = Duration::from_secs(5);

/// One sink, alone or in a group.
pub struct SupervisedSink {
    make: Make,
    sink: Option<Box<dyn Sink>>,
    status: Status,
    /// Its usage when it last delivered.
    delivered: Usage,
    /// It has failed to deliver events, and has delivered none since. Other sinks may have taken
    /// them, so being idle is no recovery.
    is_unproven: bool,
    /// When its recovery failed. Some sinks would only repeat that once they have events.
    failed_to_recover: Option<Instant>,
}

impl SupervisedSink {
    pub(in crate::agent) fn new(make: Make, status: Status) -> Self {
        Self {
            make,
            sink: None,
            status,
            delivered: Usage::default(),
            is_unproven: false,
            failed_to_recover: None,
        }
    }

    fn step<T>(
        &mut self,
        act: impl FnOnce(&mut dyn Sink) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let _step = self.status.counters.waiting_on(Dependency::Step);
        let step = unless_panicking(|| act(&mut **self.sink.get_or_insert_with(&self.make)));
        let has_panicked = step.is_err();
        let step = step.unwrap_or_else(|panic| Err(panic.into()));
        self.weigh(step.as_ref().err());
        if let Err(error) = &step {
            self.status.failed(error);
        }
        if has_panicked {
            self.renew();
        }
        step
    }

    /// Notes whether a step delivered events, or failed to.
    fn weigh(&mut self, error: Option<&anyhow::Error>) {
        let now = self.usage();
        let had_events =
            now.given_back > self.delivered.given_back || now.dequeued() > now.submitted;
        if now.submitted > self.delivered.submitted {
            (self.delivered, self.is_unproven) = (now, false);
            self.failed_to_recover = None;
        }
        self.is_unproven |= had_events && error.is_some_and(|it| !is_channel_failure(it));
    }

    fn renew(&mut self) {
        let _ = unless_panicking(|| self.sink = None);
        self.delivered = Usage::default();
        self.status.counters.clear_self_report();
        self.status.restarted();
        // At once, so that it undoes its writes before another sink takes their events.
        let renew = || self.sink.insert((self.make)()).recover();
        if unless_panicking(renew).is_err() {
            let _ = unless_panicking(|| self.sink = None);
        }
    }

    /// Decides whether a sink that has nothing to do is also well.
    fn rest(&mut self, waker: &Waker) -> Activity {
        if (self.failed_to_recover).is_some_and(|at| at.elapsed() >= RECOVERY_PAUSE) {
            let recovered = self.step(|sink| sink.recover());
            self.failed_to_recover = recovered.is_err().then(Instant::now);
        }
        if let Some(at) = self.failed_to_recover {
            return Activity::Idle(Some(RECOVERY_PAUSE.saturating_sub(at.elapsed())));
        }
        if !self.is_unproven {
            self.status.set(Health::Healthy);
        }
        self.probe(waker).activity()
    }
}

impl Sink for SupervisedSink {
    fn recover(&mut self) -> anyhow::Result<()> {
        let recovered = self.step(|sink| sink.recover());
        // It may have read events to look for damage, which is no attempt to deliver.
        (self.delivered, self.is_unproven) = (self.usage(), false);
        self.failed_to_recover = recovered.is_err().then(Instant::now);
        self.status.started();
        recovered.inspect_err(|error| self.status.failed(error))
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let activity = self.step(|sink| sink.poll(waker))?;
        if let Activity::Idle(_) = activity {
            return Ok(activity.and(self.rest(waker)));
        }
        if !self.is_unproven {
            self.status.stepped(&Ok(activity), false);
        }
        Ok(activity)
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let activity = self.step(|sink| sink.stop(waker))?;
        // A stand-in that has finished its work is not polled again until it is needed.
        if matches!(activity, Activity::Idle(_))
            && self.delivered.submitted > 0
            && !self.is_unproven
        {
            self.status.set(Health::Healthy);
        }
        Ok(activity)
    }

    fn probe(&mut self, waker: &Waker) -> Probe {
        if !self.is_unproven {
            return Probe::Later(None);
        }
        let probe = self.step(|sink| Ok(sink.probe(waker)));
        let probe = probe.unwrap_or(Probe::NeedsEvents);
        if probe == Probe::Passed {
            (self.delivered, self.is_unproven) = (self.usage(), false);
            self.status.set(Health::Healthy);
        }
        probe
    }

    fn usage(&self) -> Usage {
        self.sink.as_ref().map(|it| it.usage()).unwrap_or_default()
    }
}

impl Drop for SupervisedSink {
    fn drop(&mut self) {
        if self.sink.take().is_some() {
            self.status.counters.clear_self_report();
        }
    }
}

/// Each sink of a reader holds one until it has recovered. None takes events before all have,
/// since recovery looks at what the channel holds, and for damage in it.
pub type Recovery = Arc<()>;

/// A sink or a group, as a worker runs it.
pub struct SinkTask {
    id: ComponentId,
    sink: Box<dyn Sink>,
    waker: Waker,
    own_recoveries: Option<Vec<Recovery>>,
    awaited: Vec<std::sync::Weak<()>>,
}

impl SinkTask {
    pub fn new(
        id: ComponentId,
        sink: Box<dyn Sink>,
        waker: Waker,
        recoveries: Vec<Recovery>,
    ) -> Self {
        Self {
            id,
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
            let remedy = ErrorKind::of(&error).remedy();
            warn!(remedy, "{} cannot recover yet: {error:#}", self.id);
        }
        self.awaited.retain(|others| others.strong_count() > 0);
        if !self.awaited.is_empty() {
            return Ok(Activity::Waiting(Some(4 * POLL_INTERVAL)));
        }
        self.sink.poll(&self.waker)
    }

    fn stop(&mut self, _: Ending) -> anyhow::Result<Activity> {
        self.own_recoveries = None;
        self.sink.stop(&self.waker)
    }
}
