use std::sync::Arc;
use std::task::Waker;

use anyhow::Context;
use parking_lot::Mutex;

use crate::agent::State;
use crate::agent::status::Status;
use crate::agent::worker::POLL_INTERVAL;
use crate::agent::worker::{Ending, Task};
use crate::channel::Channel;
use crate::component::{Activity, Dependency};
use crate::disk::unless_panicking;
use crate::ingest::source::{Broken, LAG_INTERVAL, Source, SourceRunner};
use crate::ingest::{ChannelWriter, Destinations, Handover, Routing};

/// Where a source leaves its place for the next of its name.
pub(in crate::agent) type HandoverSlot = Arc<Mutex<Option<Handover>>>;

type Gather = dyn Fn(&dyn Source) -> anyhow::Result<()> + Send;

/// A source that has bound its port or run its command, and has no writer yet.
pub struct StartedSource {
    pub source: Box<dyn Source>,
    pub routing: Routing,
}

/// What stays the same when a source restarts.
pub(in crate::agent) struct Wiring {
    pub name: String,
    pub state: State,
    pub start: Box<dyn Fn() -> anyhow::Result<StartedSource> + Send>,
    pub destinations: Destinations,
    pub status: Status,
    pub handover: HandoverSlot,
    /// Brings its cursors into its channels.
    pub gather: Box<Gather>,
    /// The logs whose events must reach its channels before its own do.
    pub awaited: Vec<Channel>,
    pub waker: Waker,
}

pub struct SupervisedSource {
    wiring: Wiring,
    started: Option<StartedSource>,
    runner: Option<SourceRunner>,
    /// The runner only stores what it has read, and is then replaced.
    is_broken: bool,
}

impl SupervisedSource {
    /// Without `started`, its first step starts it.
    pub(in crate::agent) fn new(wiring: Wiring, started: Option<StartedSource>) -> Self {
        Self {
            wiring,
            started,
            runner: None,
            is_broken: false,
        }
    }

    /// Gives a started source its writer.
    pub fn connect(&mut self) -> anyhow::Result<()> {
        let Some(StartedSource { source, routing }) = self.started.take() else {
            return Ok(());
        };
        let wiring = &self.wiring;
        (wiring.gather)(&*source).context("cannot read its cursors")?;
        let mut writer = ChannelWriter::open(
            &wiring.name,
            routing,
            wiring.destinations.clone(),
            &wiring.status.counters,
            wiring.state.disk.clone(),
            wiring.waker.clone(),
        )
        .context("cannot read its cursors")?;
        writer.attach(wiring.status.tap.clone());
        if let Some(handover) = wiring.handover.lock().take() {
            writer.take_over(handover);
        }
        self.runner = Some(SourceRunner::new(source, writer));
        Ok(())
    }

    fn work(&mut self) -> anyhow::Result<Activity> {
        if self.runner.is_none() && self.started.is_none() {
            self.started = Some((self.wiring.start)().context("cannot start")?);
            self.wiring.status.restarted();
        }
        self.connect()?;
        self.wiring.awaited.retain(|log| log.stats().events > 0);
        if !self.wiring.awaited.is_empty() {
            return Ok(Activity::Waiting(Some(10 * POLL_INTERVAL)));
        }
        let Some(runner) = &mut self.runner else {
            return Ok(Activity::Busy);
        };
        if !self.is_broken {
            let step = runner.poll();
            self.is_broken = step.as_ref().is_err_and(|error| error.is::<Broken>());
            return step;
        }
        let activity = runner.give_way()?;
        if let Activity::Idle(_) = activity {
            self.retire();
            return Ok(Activity::Busy);
        }
        Ok(activity)
    }

    fn guarded(
        &mut self,
        step: impl FnOnce(&mut Self) -> anyhow::Result<Activity>,
    ) -> anyhow::Result<Activity> {
        unless_panicking(|| step(self)).unwrap_or_else(|panic| {
            let _ = unless_panicking(|| match &mut self.runner {
                Some(runner) if !self.is_broken => {
                    self.is_broken = true;
                    runner.drop_source();
                }
                // A second panic, so the writer cannot be trusted either.
                _ => self.retire(),
            });
            Err(panic.into())
        })
    }

    fn retire(&mut self) {
        self.is_broken = false;
        if let Some(runner) = self.runner.take() {
            *self.wiring.handover.lock() = Some(runner.handover());
            drop(runner);
            self.wiring.status.counters.clear_self_report();
        }
    }
}

impl Task for SupervisedSource {
    fn poll(&mut self) -> anyhow::Result<Activity> {
        let _step = self.wiring.status.counters.waiting_on(Dependency::Step);
        let step = self.guarded(Self::work);
        let is_blocked = self.runner.as_ref().is_some_and(|it| !it.has_room());
        self.wiring.status.stepped(&step, is_blocked);
        match step {
            Ok(Activity::Waiting(None)) if is_blocked => Ok(Activity::Waiting(Some(LAG_INTERVAL))),
            step => step,
        }
    }

    fn stop(&mut self, ending: Ending) -> anyhow::Result<Activity> {
        self.guarded(|supervised| {
            supervised.connect()?;
            match (&mut supervised.runner, ending) {
                (None, _) => Ok(Activity::Idle(None)),
                (Some(runner), Ending::Shutdown) => runner.stop(),
                (Some(runner), Ending::Reload) => runner.give_way(),
            }
        })
    }

    fn is_blocked(&self) -> bool {
        self.runner.as_ref().is_some_and(SourceRunner::is_blocked)
    }
}

impl Drop for SupervisedSource {
    fn drop(&mut self) {
        self.retire();
    }
}
