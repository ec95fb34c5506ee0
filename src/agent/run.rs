//! Running an agent, and stopping it.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tracing::{error, info, warn};

use super::control::Request;
use super::launch::Starter;
use super::open_channel::{Figures, OpenChannel};
use super::roster;
use super::storage::Storage;
use super::worker::POLL_INTERVAL;
use super::worker::{Condition, Ending, Worker};
use super::{Agent, Notice, Report};
use crate::agent::metrics::Health;
use crate::component::ErrorKind;
use crate::component::metrics::Retry;

// The deadlines of stopping, counted from its start. Container runtimes kill after ten seconds.
const SOURCES_DEADLINE: Duration = Duration::from_secs(5);
const DRAIN_DEADLINE: Duration = Duration::from_secs(6);
const SAVE_DEADLINE: Duration = Duration::from_secs(7);
const SINKS_DEADLINE: Duration = Duration::from_secs(8);
/// Stopping takes less than this, unless the disk hangs. Ending the process then is safe.
pub const STOP_LIMIT: Duration = Duration::from_secs(9);

/// How long an agent runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// Until its [`Stopper`] is used.
    Stopped,
    /// Or until its sources have nothing more and the channels that have a sink are empty. If that
    /// cannot come about, it stops with a [failure](Report::failure).
    Idle,
    /// Or, starting no source, until its channels are empty. Any event that is left is a failure.
    Drained,
}

impl Agent {
    /// Runs each source and each sink or group on a thread of its own, then stops them in order.
    /// A source whose input is missing is a [failure](Report::failure) before any event moves.
    pub fn run(mut self, until: Until) -> Report {
        self.runs_sources = until != Until::Drained;
        let mut result = self.start().and_then(|()| self.supervise(until));
        let totals = self.stop();
        if until != Until::Stopped && !self.supervisor.stopper.is_requested() {
            result = result.and(self.unfinished().map_or(Ok(()), Err));
        }
        if until == Until::Drained {
            result = result.and_then(|()| self.expect_drained(&totals));
        }
        let readers = self
            .channels
            .open
            .iter()
            .flat_map(OpenChannel::observed_readers);
        for component in readers.chain(self.plan.observed()) {
            component.status.set(Health::Stopped);
        }
        let mut report = self.close(totals, until);
        report.failure = result.err().or(report.failure);
        info!("agent {} stopped", self.plan.agent());
        report
    }

    pub(super) fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.sources.iter().chain(&self.sinks)
    }

    fn start(&mut self) -> anyhow::Result<()> {
        let starters = self.plan.sources.iter().filter(|_| self.runs_sources);
        let starters = starters.map(|source| Starter::new(source, self.plan.skips_invalid));
        let started = match self.start_sources(starters.collect()) {
            Err(_) if self.supervisor.is_out_of_time() => return Ok(()),
            started => started?,
        };
        ensure!(
            started.values().any(Option::is_some)
                || !self.plan.sinks.is_empty()
                || !self.runs_sources,
            "no source or sink can run"
        );
        self.launch(started, true)?;
        self.mark_skipped();
        self.observer.set_ready(true);
        (self.supervisor.listener)(Notice::Ready);
        info!("agent {} started", self.plan.agent());
        Ok(())
    }

    fn supervise(&mut self, until: Until) -> anyhow::Result<()> {
        let mut movement = None;
        while !self.supervisor.stopper.is_requested() {
            if let Some(request) = self.supervisor.next_request() {
                self.answer(request)?;
                movement = None;
                continue;
            }
            self.check_channels();
            self.leave_predecessors()?;
            let has_predecessors =
                (self.channels.open.iter()).any(|it| !it.predecessors.is_empty());
            match until {
                Until::Idle | Until::Drained if self.is_done(&mut movement)? => break,
                Until::Idle | Until::Drained => self.supervisor.rest(POLL_INTERVAL),
                Until::Stopped if has_predecessors => self.supervisor.rest(4 * POLL_INTERVAL),
                Until::Stopped => self.supervisor.rest(Duration::MAX),
            }
        }
        Ok(())
    }

    /// Whoever asked may have gone.
    fn answer(&mut self, request: Request) -> anyhow::Result<()> {
        match request {
            Request::Reload(plan, answer) => {
                let outcome = match self.runs_sources {
                    true => self.reload(*plan)?,
                    false => Err(anyhow!("it is draining; stop it, and run it again")),
                };
                self.mark_skipped();
                let _ = answer.send(outcome);
            }
            Request::Order(order, answer) => {
                let outcome = self.carry_out(order);
                outcome.iter().flatten().for_each(|line| info!("{line}"));
                self.resume()?;
                let _ = answer.send(outcome);
            }
        }
        Ok(())
    }

    /// A source without a thread has nobody to try again for it.
    fn mark_skipped(&self) {
        for source in &self.plan.sources {
            let common = source.status.counters.common();
            if !self.runs_sources {
                source.status.set(Health::Stopped);
            } else if self.may_skip(&source.name) {
                common.set_retry(Retry::AtReload);
            } else if common.retry() == Retry::AtReload {
                common.set_retry(Retry::AfterBackoff);
            }
        }
    }

    /// A channel that has failed is reopened by whoever next uses it, so this only shows it.
    fn check_channels(&mut self) {
        self.side_channels.show_outages();
        for open in &mut self.channels.open {
            let stats = open.whole.stats();
            // Listing the readers of a failed channel would reopen it.
            if !stats.has_failed && open.find_readers(None).is_ok() && self.runs_sources {
                roster::warn_if_held_up(open);
            }
            let status = &open.wanted.status;
            #[cfg(feature = "kafka")]
            if let Storage::Kafka(kafka) = &open.storage
                && open.is_forwarding()
                && let Some(reader) = open.reader(crate::channel::DEFAULT_READER)
                && let Err(error) = kafka.forward(&reader.head)
            {
                status.failed(&error.into());
                continue;
            }
            let new_failures = stats.failures.saturating_sub(open.failures_seen);
            open.failures_seen = stats.failures;
            if new_failures > 0 {
                let error = anyhow!("an error stopped it, and it is being reopened; see the log");
                for _ in 0..new_failures {
                    status.failed(&error);
                    status.restarted();
                }
            } else if let Some(outage) = open.whole.outage() {
                let kind = match open.wanted.config.is_local() {
                    true => ErrorKind::NotFound,
                    false => ErrorKind::Unavailable,
                };
                status.failed(&kind.error(outage).into());
            } else if !stats.has_failed {
                status.set(Health::Healthy);
            }
        }
        self.show_readers();
    }

    /// Gives the figures of the channels from before their events left memory.
    fn stop(&self) -> Vec<Figures> {
        self.observer.set_ready(false);
        self.observer.offer().withdraw();
        let start = self.supervisor.begin_stopping();
        let have_finished = |workers: &[Worker]| {
            (workers.iter()).all(|worker| worker.condition() == Condition::Finished)
        };
        let wait = |deadline, is_done: &dyn Fn() -> bool| {
            self.supervisor.wait_until(start + deadline, is_done);
        };
        self.pace.set_draining(true);
        self.sinks.iter().for_each(Worker::ask_to_hurry);
        self.sources
            .iter()
            .for_each(|it| it.ask_to_stop(Ending::Shutdown));
        wait(SOURCES_DEADLINE, &|| have_finished(&self.sources));
        wait(DRAIN_DEADLINE, &|| {
            let mut busy = self
                .channels
                .open
                .iter()
                .flat_map(|it| self.busy_readers(it));
            busy.all(|reader| reader.head.is_durable())
        });
        // The state directory may not outlast the process, as in a container. So no source may
        // delete or rename its input on the strength of what is about to be saved there.
        self.workers().for_each(|it| it.ask_to_stop(Ending::Reload));
        let have_all_finished = || have_finished(&self.sinks) && have_finished(&self.sources);
        wait(SAVE_DEADLINE, &have_all_finished);
        let totals = self.set_aside();
        wait(SINKS_DEADLINE, &have_all_finished);
        for worker in self
            .workers()
            .filter(|it| it.condition() != Condition::Finished)
        {
            warn!("{} did not stop in time", worker.id);
        }
        totals
    }

    /// Saves the events that only this process has.
    pub(super) fn set_aside(&self) -> Vec<Figures> {
        let save = |open: &OpenChannel| {
            let (figures, name) = (open.figures(), &open.wanted.name);
            let is_on_disk = matches!(open.storage, Storage::Disk(_));
            if !is_on_disk && let Err(error) = self.channels.records.lock().set_aside(open) {
                error!(
                    remedy = ErrorKind::of(&error).remedy(),
                    "channel {name} cannot keep its undelivered events: {error:#}; only those read from files will be read again"
                );
            }
            figures
        };
        self.channels.open.iter().map(save).collect()
    }

    /// Closes the channels, and says what went where.
    pub(super) fn close(&self, totals: Vec<Figures>, until: Until) -> Report {
        let mut report = Report::default();
        // A reload or a source that hangs may have the lock.
        let records = self.channels.records.try_lock_for(POLL_INTERVAL);
        if let Some(Err(error)) = records.map(|mut it| it.save_handovers()) {
            warn!("{error:#}; so a source may repeat events");
        }
        for source in self.plan.sources.iter().filter(|_| self.runs_sources) {
            report.add_counters(&source.id, &source.status.counters);
        }
        let mut closing = Vec::new();
        for (open, mut figures) in self.channels.open.iter().zip(totals) {
            if open.channel.is_durable() {
                figures = open.figures();
            }
            report.add_own_channel(open, &figures, &self.plan);
            open.close_others();
            closing.push((
                format!("channel {}", open.wanted.name),
                open.channel.clone(),
            ));
        }
        for (title, channel) in self.side_channels.opened() {
            report.add_channel(&title, &channel.stats(), &[]);
            closing.push((title, channel));
        }
        let closed = self.plan.state.side_by_side(&closing, |it| it.1.close());
        for ((title, channel), closed) in closing.into_iter().zip(closed) {
            match closed {
                // A cursor file that cannot be saved only repeats events, and has been reported.
                Err(error) if !channel.is_durable() || until == Until::Stopped => {
                    warn!("{title}: {error}")
                }
                closed => {
                    let closed = closed.with_context(|| format!("cannot close {title}"));
                    report.failure = report.failure.or(closed.err());
                }
            }
        }
        if let Err(error) = self.side_channels.open_files.close() {
            warn!("{error}");
        }
        for sink in &self.plan.sinks {
            report.add_counters(&sink.id, &sink.status.counters);
        }
        for group in &self.plan.groups {
            report.add_counters(&group.id, &group.status.counters);
        }
        report
    }
}
