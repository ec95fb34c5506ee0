//! Running an agent, and stopping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use tracing::{error, info, warn};

use super::open::{Job, OpenChannel, ReadySource};
use super::worker::{Condition, Worker};
use super::{Agent, Report};
use crate::channel::Signal;
use crate::metrics::{Counters, Health};

// The deadlines of stopping, counted from its start. Container runtimes kill after ten seconds.
const SOURCES_DEADLINE: Duration = Duration::from_secs(5);
const DRAIN_DEADLINE: Duration = Duration::from_secs(6);
const SINKS_DEADLINE: Duration = Duration::from_secs(8);
/// Stopping takes less than this, unless the disk hangs. Ending the process then is safe.
pub const STOP_LIMIT: Duration = Duration::from_secs(9);

/// How long [`Until::Idle`] waits for some event to move before it looks for a reason to give up.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often channels are looked at while the agent waits for them to empty.
const GLANCE: Duration = Duration::from_millis(5);

/// How long an agent runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// Until its [`Stopper`] is used.
    Stopped,
    /// Or until its sources have nothing more and the channels that have a sink are empty. If that
    /// cannot come about, it stops with a [failure](Report::failure).
    Idle,
}

/// Stops an agent from another thread.
#[derive(Clone, Default)]
pub struct Stopper {
    is_requested: Arc<AtomicBool>,
    signal: Arc<Signal>,
}

impl Stopper {
    /// Asks the agent to stop, and returns at once.
    pub fn stop(&self) {
        self.is_requested.store(true, Ordering::Release);
        self.signal.raise();
    }
}

impl Agent {
    /// What stops [`Agent::run`].
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Runs each source and each sink or group on a thread of its own, then stops them in order.
    /// A source whose input is missing is a [failure](Report::failure) before any event moves.
    pub fn run(self, until: Until) -> Report {
        let mut running = Running {
            channels: &self.channels,
            source_counters: &self.source_counters,
            stopper: &self.stopper,
            sources: Vec::new(),
            sinks: Vec::new(),
        };
        let mut result = running
            .start(self.sources, self.sinks, self.skips_invalid)
            .and_then(|()| {
                self.observer.set_ready(true);
                info!("agent {} started", self.name);
                running.supervise(until)
            });
        self.observer.set_ready(false);
        running.stop();
        for component in self.shown {
            component.status.set(Health::Stopped);
        }

        let mut report = Report::default();
        for (title, counters) in &self.source_counters {
            report.add_counters(title, counters);
        }
        let side_channels = std::mem::take(&mut *self.side_channels.lock());
        for open in self.channels.iter().chain(&side_channels) {
            let stats = open.channel.stats();
            report.add_channel(&open.title, &stats, &open.sinks);
            if !open.channel.is_durable() && stats.events > 0 {
                warn!(
                    "{} is in memory, and ends with {} undelivered events; only those read from files will be read again",
                    open.title, stats.events
                );
            }
            match open.channel.close() {
                // A cursor file that cannot be saved only repeats events, and has been reported.
                Err(error) if !open.channel.is_durable() || until == Until::Stopped => {
                    warn!("{}: {error}", open.title)
                }
                closed => {
                    result =
                        result.and(closed.with_context(|| format!("cannot close {}", open.title)))
                }
            }
        }
        for (title, counters) in &self.sink_counters {
            report.add_counters(title, counters);
        }
        if until == Until::Idle && !self.stopper.is_requested.load(Ordering::Acquire) {
            result = result.and(running.unfinished().map_or(Ok(()), Err));
        }
        info!("agent {} stopped", self.name);
        report.failure = result.err();
        report
    }
}

struct Running<'a> {
    channels: &'a [OpenChannel],
    source_counters: &'a [(String, Counters)],
    stopper: &'a Stopper,
    sources: Vec<Worker>,
    sinks: Vec<Worker>,
}

impl Running<'_> {
    fn start(
        &mut self,
        ready: Vec<ReadySource>,
        sinks: Vec<Job>,
        skips_invalid: bool,
    ) -> anyhow::Result<()> {
        let mut sources = Vec::new();
        for source in ready {
            match source.start() {
                Err(error) if skips_invalid => error!("{error:#}; it is skipped"),
                started => sources.push(started?),
            }
        }
        ensure!(
            !sources.is_empty() || !sinks.is_empty(),
            "no source or sink can run"
        );
        for (jobs, workers) in [(sinks, &mut self.sinks), (sources, &mut self.sources)] {
            for job in jobs {
                let worker =
                    Worker::start(job.title, job.task, job.signal, self.stopper.signal.clone());
                workers.push(worker.context("cannot start a thread")?);
            }
        }
        Ok(())
    }

    fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.sources.iter().chain(&self.sinks)
    }

    fn supervise(&self, until: Until) -> anyhow::Result<()> {
        let mut last_movement = (self.movement(), Instant::now());
        while !self.stopper.is_requested.load(Ordering::Acquire) {
            if let Some(worker) = self.workers().find(|worker| worker.has_panicked()) {
                bail!("{} ended with an internal error", worker.title);
            }
            if until == Until::Idle {
                if self.is_idle() {
                    break;
                }
                if self.movement() != last_movement.0 {
                    last_movement = (self.movement(), Instant::now());
                } else if let Some(obstacle) = self.obstacle(last_movement.1.elapsed()) {
                    bail!("gave up: {obstacle}");
                }
            }
            self.stopper
                .signal
                .wait((until == Until::Idle).then_some(GLANCE));
        }
        Ok(())
    }

    fn movement(&self) -> u64 {
        self.channels
            .iter()
            .map(|open| open.channel.stats())
            .map(|stats| stats.put_events + stats.taken_events)
            .sum()
    }

    /// Looks in the direction that events flow, so that none can slip past unseen.
    fn is_idle(&self) -> bool {
        let are_idle = |workers: &[Worker]| {
            workers
                .iter()
                .all(|worker| worker.condition() == Condition::Idle)
        };
        let movement = self.movement();
        are_idle(&self.sources)
            && !self.channels.iter().any(OpenChannel::awaits_sink)
            && are_idle(&self.sinks)
            && movement == self.movement()
    }

    /// Why no event has moved for the time `still`, if waiting longer is pointless.
    fn obstacle(&self, still: Duration) -> Option<String> {
        if still < PATIENCE
            || self
                .workers()
                .any(|worker| worker.condition() == Condition::Working)
        {
            return None;
        }
        if let Some((worker, error)) = self
            .workers()
            .find_map(|worker| Some((worker, worker.failure()?)))
        {
            return Some(format!("{} keeps failing: {error}", worker.title));
        }
        // A source that retries by itself, as `exec` restarts its command, only counts its failures.
        for (title, counters) in self.source_counters {
            let is_waiting = |source: &Worker| {
                source.title == *title && source.condition() == Condition::Waiting
            };
            let failures = counters
                .list()
                .into_iter()
                .find(|(name, count)| name.ends_with("failures") && *count > 0);
            if let Some((name, count)) = failures.filter(|_| self.sources.iter().any(is_waiting)) {
                return Some(format!("{title} keeps failing: {count} {name}"));
            }
        }
        if let Some(open) = self.channels.iter().find(|open| open.awaits_sink()) {
            return Some(format!("no sink is taking the events of {}", open.title));
        }
        // A source waits this long for an optional channel, and then goes on.
        let keep_alive = self
            .channels
            .iter()
            .map(|open| open.channel.limits().keep_alive)
            .max()?;
        let blocked = self
            .sources
            .iter()
            .find(|source| source.condition() == Condition::Blocked)?;
        (still > PATIENCE + keep_alive).then(|| {
            format!(
                "{} is waiting for a channel that has no sink, or for room on the disk",
                blocked.title
            )
        })
    }

    fn stop(&self) {
        let start = Instant::now();
        let wait = |deadline: Duration, is_done: &dyn Fn() -> bool| {
            while !is_done() && start.elapsed() < deadline {
                self.stopper.signal.wait(Some(GLANCE));
            }
        };
        let have_finished = |workers: &[Worker]| {
            workers
                .iter()
                .all(|worker| worker.condition() == Condition::Finished)
        };
        self.sinks.iter().for_each(Worker::ask_to_hurry);
        self.sources.iter().for_each(Worker::ask_to_stop);
        wait(SOURCES_DEADLINE, &|| have_finished(&self.sources));
        wait(DRAIN_DEADLINE, &|| {
            !self
                .channels
                .iter()
                .any(|open| !open.channel.is_durable() && open.awaits_sink())
        });
        self.sinks.iter().for_each(Worker::ask_to_stop);
        wait(SINKS_DEADLINE, &|| have_finished(&self.sinks));
        for worker in self
            .workers()
            .filter(|worker| worker.condition() != Condition::Finished)
        {
            warn!("{} did not stop in time", worker.title);
        }
    }

    /// What is wrong with the first worker that did not stop cleanly.
    fn unfinished(&self) -> Option<anyhow::Error> {
        self.workers().find_map(|worker| match worker.failure() {
            Some(error) => Some(anyhow!("{} failed: {error}", worker.title)),
            None if worker.has_panicked() || worker.condition() != Condition::Finished => {
                Some(anyhow!("{} did not stop cleanly", worker.title))
            }
            None => None,
        })
    }
}
