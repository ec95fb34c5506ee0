//! Going from the running plan to another.
//!
//! Whatever can be tried beforehand is. Then, in the direction that events flow, the sources
//! concerned stop, then the sinks, and the channels change while nothing uses them. If a step
//! fails, what was stopped starts again as it was.

use std::time::Duration;

use anyhow::bail;
use tracing::warn;

use super::control::Supervisor;
use super::launch::{StartedSources, Starter};
use super::manifest::ChannelKind;
use super::manifest_file::report_leftovers;
use super::membership::Membership;
use super::open_reader::OpenReader;
use super::target::Target;
use super::worker::{Condition, Ending, Worker};
use super::{Agent, Changes, Plan};
use crate::connectors::channel::ChannelConfig;

/// How long the sources, and then the sinks, have to stop by themselves.
const STOP_WAIT: Duration = Duration::from_secs(5);
/// How long those that are then dropped have to end.
const ABORT_WAIT: Duration = Duration::from_secs(1);
/// How long the old sinks have to empty a channel or reader that is going away.
const DRAIN_WAIT: Duration = Duration::from_secs(3);

impl Agent {
    /// The inner error is a refusal, after which the agent runs on. The outer one means that it
    /// could neither make the change nor go back.
    pub(super) fn reload(&mut self, mut new: Plan) -> anyhow::Result<anyhow::Result<Changes>> {
        self.observer.offer().withdraw();
        let changes = self.changes_to(&new);
        let (mut observed, added) = (self.plan.observed(), new.observed());
        let added: Vec<_> = added
            .into_iter()
            .filter(|it| !it.is_among(&observed))
            .collect();
        observed.extend(added);
        self.observer.show(observed);

        let skipped = self.skipped_sources();
        let (started, result) = match self.prepare(&new, &changes)? {
            Ok(started) => {
                new.skips_invalid = self.plan.skips_invalid;
                self.plan = new;
                (started, Ok(changes))
            }
            Err(error) => (skipped, Err(error)),
        };
        self.observer.show(self.plan.observed());
        self.show_readers();
        self.launch(started, false)?;
        Ok(result)
    }

    pub(super) fn changes_to(&self, new: &Plan) -> Changes {
        Changes::between(&self.plan, new, &self.sources, &self.channels.open)
    }

    /// Stops what has to stop, and changes the channels.
    fn prepare(
        &mut self,
        new: &Plan,
        changes: &Changes,
    ) -> anyhow::Result<anyhow::Result<StartedSources>> {
        let started = match self.replace_sources(new, changes) {
            Ok(started) => started,
            refusal => return Ok(refusal),
        };
        self.drain_leaving(new);
        let stuck = stop(&self.supervisor, &mut self.sinks, |it| {
            changes.concerns(&it.id)
        });
        self.stuck.extend(stuck);

        let (mut channels, changed) = (self.channels.clone(), changes.channels());
        let [before, after] = [&self.plan, new].map(|plan| Target::new(plan, &changed));
        let observer = self.observer.clone();
        let converged = self.supervisor.in_background(move || {
            let result = channels.change(&before, &after, &changed)?;
            let records = channels.records.lock();
            observer.show_leftovers(report_leftovers(&records.file.manifest, &records.state));
            drop(records);
            anyhow::Ok((channels, result))
        });
        match converged {
            Err(error) if self.supervisor.is_out_of_time() => Ok(Err(error)),
            converged => {
                let result;
                (self.channels, result) = converged??;
                Ok(result.map(|()| started))
            }
        }
    }

    fn replace_sources(&mut self, new: &Plan, changes: &Changes) -> anyhow::Result<StartedSources> {
        let members = self.workers().flat_map(|it| &it.members).map(|(id, _)| id);
        let channels = self.plan.channels.iter().map(|it| &it.id);
        if let Some(id) = members
            .chain(channels)
            .find(|id| new.left_out.contains(*id))
        {
            bail!("{id} is running, and would have to be left out");
        }
        let mut started = self.try_out(new, changes)?;
        let rest = new
            .sources
            .iter()
            .filter(|it| changes.concerns(&it.id) && !started.contains_key(&it.name));
        let rest = rest
            .map(|it| Starter::new(it, self.may_skip(&it.name)))
            .collect();
        let stuck = stop(&self.supervisor, &mut self.sources, |it| {
            changes.concerns(&it.id)
        });
        self.stuck.extend(stuck);
        started.extend(self.start_sources(rest)?);
        Ok(started)
    }

    /// Moves the sinks on whose reader has emptied its first predecessor.
    pub(super) fn leave_predecessors(&mut self) -> anyhow::Result<()> {
        let (mut due, mut moving) = (Vec::new(), Vec::new());
        for open in &self.channels.open {
            for reader in open.readers.iter().filter(|it| it.is_head_empty()) {
                let names = (open.wanted.name.clone(), reader.name.clone());
                moving.extend(reader.has_sinks_on_predecessor().then(|| names.clone()));
                due.push(names);
            }
        }
        if due.is_empty() {
            return Ok(());
        }
        self.stop_sinks_for(&moving);
        for open in &mut self.channels.open {
            let name = open.wanted.name.clone();
            if due.iter().any(|(channel, _)| *channel == name) {
                let is_due = |it: &OpenReader| due.contains(&(name.clone(), it.name.clone()));
                self.channels.records.lock().advance(open, is_due);
            }
        }
        self.resume()
    }

    /// Stops the sinks of these channels' readers, with their groups, until [`Agent::resume`].
    pub(super) fn stop_sinks_for(&mut self, readers: &[(String, String)]) {
        let sinks = (readers.iter()).flat_map(|(channel, name)| self.plan.sinks_for(channel, name));
        let ids: Vec<_> = sinks.map(|it| it.id.clone()).collect();
        let is_concerned = |it: &Worker| it.members.iter().any(|it| ids.contains(&it.0));
        let stuck = stop(&self.supervisor, &mut self.sinks, is_concerned);
        self.stuck.extend(stuck);
    }

    pub(super) fn resume(&mut self) -> anyhow::Result<()> {
        self.launch(self.skipped_sources(), false)
    }

    fn skipped_sources(&self) -> StartedSources {
        let skipped = (self.plan.sources.iter()).filter(|it| self.may_skip(&it.name));
        skipped.map(|it| (it.name.clone(), None)).collect()
    }

    /// Lets working sinks empty the channels and readers that are removed, and the channels that
    /// leave memory.
    fn drain_leaving(&self, new: &Plan) {
        let is_memory = |it: &ChannelConfig| it.kind() == ChannelKind::Memory;
        let mut leaving = Vec::new();
        for open in self.channels.open.iter().filter(|it| it.storage.is_local()) {
            let (name, config) = (&open.wanted.name, &open.wanted.config);
            let successor = new.channels.iter().find(|it| it.name == *name);
            let goes = successor.is_none_or(|it| is_memory(config) && !is_memory(&it.plan));
            let staying = new.memberships.get(name).map(Membership::readers);
            let staying = staying.unwrap_or_default();
            let is_removed = |it: &OpenReader| !staying.is_empty() && !staying.contains(&*it.name);
            let readers = open.readers.iter().filter(|it| goes || is_removed(it));
            leaving.extend(readers.map(|it| (name, it)));
        }
        self.pace.set_draining(true);
        self.supervisor.wait(DRAIN_WAIT, || {
            !leaving.iter().any(|(channel, reader)| {
                let mut sinks = self.plan.sinks_for(channel, &reader.name);
                reader.head.stats().events > 0 && sinks.any(|sink| !sink.status.is_failing())
            })
        });
        self.pace.set_draining(false);
    }
}

/// Stops and removes the `workers` concerned. Returns those that hang.
fn stop(
    supervisor: &Supervisor,
    workers: &mut Vec<Worker>,
    is_concerned: impl Fn(&Worker) -> bool,
) -> Vec<Worker> {
    let mut leaving: Vec<_> = (workers.extract_if(.., |it| is_concerned(it))).collect();
    let wait = |leaving: &mut Vec<Worker>, longest| {
        supervisor.wait(longest, || {
            leaving.retain(|it| it.condition() != Condition::Finished);
            leaving.is_empty()
        });
    };
    leaving.iter().for_each(|it| it.ask_to_stop(Ending::Reload));
    wait(&mut leaving, STOP_WAIT);
    for worker in &leaving {
        warn!("{} did not stop in time, and is dropped", worker.id);
        worker.abort();
    }
    wait(&mut leaving, ABORT_WAIT);
    leaving
}
