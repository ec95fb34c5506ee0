//! Going from the running plan to another.
//!
//! Whatever can be tried beforehand is. Then, in the direction that events flow, the sources
//! concerned stop, then the sinks, and the channels change while nothing uses them. If a step
//! fails, what was stopped starts again as it was.

use std::time::Duration;

use anyhow::{Context, bail};
use tracing::warn;

use super::channels::ChannelConfig;
use super::control::Supervisor;
use super::launch::{StartedSources, Starter};
use super::leftovers;
use super::open_channels::{Place, Wanted};
use super::worker::{Condition, Ending, Worker};
use super::{Agent, Changes, Plan};

/// How long the sources, and then the sinks, have to stop by themselves.
const STOP_WAIT: Duration = Duration::from_secs(5);
/// How long those that are then dropped have to end.
const ABORT_WAIT: Duration = Duration::from_secs(1);
/// How long the old sinks have to empty a channel that is going away.
const DRAIN_WAIT: Duration = Duration::from_secs(3);

impl Agent {
    /// The inner error is a refusal, after which the agent runs on. The outer one means that it
    /// could neither make the change nor go back.
    pub(super) fn reload(&mut self, mut new: Plan) -> anyhow::Result<anyhow::Result<Changes>> {
        let changes = Changes::between(self, &new);
        // Going either way may mean moving events that the other plan has encrypted.
        new.state.side_keys.remember(&self.plan.state.side_keys);
        self.plan.state.side_keys.remember(&new.state.side_keys);
        let (mut shown, added) = (self.plan.shown(), new.shown());
        let added: Vec<_> = added
            .into_iter()
            .filter(|it| !it.is_among(&shown))
            .collect();
        shown.extend(added);
        self.observer.show(shown);

        let skipped = self
            .plan
            .sources
            .iter()
            .filter(|it| self.may_skip(&it.name));
        let skipped: Vec<_> = skipped.map(|it| (it.name.clone(), None)).collect();
        let (started, result) = match self.prepare(&new, &changes)? {
            Ok(started) => {
                new.skips_invalid = self.plan.skips_invalid;
                self.plan = new;
                (started, Ok(changes))
            }
            Err(error) => (StartedSources::from_iter(skipped), Err(error)),
        };
        self.observer.show(self.plan.shown());
        self.launch(started, false)?;
        // Should a removed source return, it must know which of its events are only in memory.
        let sources = &self.plan.sources;
        self.legacies.retain(|name, legacy| {
            let is_unsecured = legacy.lock().as_ref().is_some_and(|it| !it.is_secured());
            is_unsecured || sources.iter().any(|it| it.name == *name)
        });
        Ok(result)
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
        self.drain_leaving(new, changes);
        let stuck = stop(&self.supervisor, &mut self.sinks, changes);
        self.stuck.extend(stuck);

        let (mut channels, changed) = (self.channels.clone(), changes.channels());
        let [before, after] = [&self.plan, new].map(|plan| (Wanted::all(plan), plan.state.clone()));
        let has_new_keys = new.state.side_keys.differ_from(&self.plan.state.side_keys);
        let (side_channels, observer) = (self.side_channels.clone(), self.observer.clone());
        let converged = self.supervisor.errand(move || {
            let change_keys = |state| match has_new_keys {
                true => side_channels.change_keys(state),
                false => Ok(()),
            };
            // An event may have been set aside under an old key since the trial.
            let result = (channels.converge(&after.0, &changed, &after.1))
                .and_then(|()| change_keys(&after.1));
            let (wanted, state) = if result.is_ok() { &after } else { &before };
            if let Err(error) = &result {
                let undone = channels.undo(wanted, &changed, state);
                undone.and_then(|()| change_keys(state)).with_context(|| {
                    format!("a reload failed ({error:#}), and cannot be undone")
                })?;
            }
            channels.forget_closed();
            if !changed.is_empty() {
                leftovers::report(&channels, state, &observer);
            }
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
        let members = self
            .workers()
            .flat_map(|it| &it.members)
            .map(|(title, _)| title);
        let channels = (self.plan.channels.iter()).map(|it| format!("channel {}", it.name));
        let running: Vec<_> = members.cloned().chain(channels).collect();
        if let Some(title) = running.iter().find(|title| new.left_out.contains(*title)) {
            bail!("{title} is running, and would have to be left out");
        }
        let mut started = self.try_out(new, changes)?;
        let rest = new.sources.iter().filter(|it| {
            changes.concerns(&format!("source {}", it.name)) && !started.contains_key(&it.name)
        });
        let rest = rest
            .map(|it| Starter::new(it, self.may_skip(&it.name)))
            .collect();
        let stuck = stop(&self.supervisor, &mut self.sources, changes);
        self.stuck.extend(stuck);
        started.extend(self.start_sources(rest)?);
        Ok(started)
    }

    /// Lets working sinks empty the channels that are removed, or that leave or enter memory.
    fn drain_leaving(&self, new: &Plan, changes: &Changes) {
        let mut leaving = Vec::new();
        for open in &self.channels.open {
            let name = &open.wanted.name;
            let successor = new.channels.iter().find(|it| it.name == *name);
            let is_in_memory = matches!(open.place, Place::Memory(_));
            let keeps_its_kind = successor
                .is_some_and(|it| matches!(it.plan, ChannelConfig::Memory(_)) == is_in_memory);
            let is_local = open.wanted.config.is_local();
            if changes.concerns(&format!("channel {name}")) && is_local && !keeps_its_kind {
                leaving.push(open);
            }
        }
        self.pace.set_draining(true);
        self.supervisor.wait(DRAIN_WAIT, || {
            !leaving.iter().any(|open| {
                let mut sinks = self.plan.sinks_of(&open.wanted.name);
                open.channel.stats().events > 0 && sinks.any(|sink| !sink.status.is_failing())
            })
        });
        self.pace.set_draining(false);
    }
}

/// Stops and removes the `workers` concerned. Returns those that hang.
fn stop(supervisor: &Supervisor, workers: &mut Vec<Worker>, changes: &Changes) -> Vec<Worker> {
    let mut leaving: Vec<_> = (workers.extract_if(.., |it| changes.concerns(&it.title))).collect();
    let wait = |leaving: &mut Vec<Worker>, longest| {
        supervisor.wait(longest, || {
            leaving.retain(|it| it.condition() != Condition::Finished);
            leaving.is_empty()
        });
    };
    leaving.iter().for_each(|it| it.ask_to_stop(Ending::Reload));
    wait(&mut leaving, STOP_WAIT);
    for worker in &leaving {
        warn!("{} did not stop in time, and is dropped", worker.title);
        worker.abort();
    }
    wait(&mut leaving, ABORT_WAIT);
    leaving
}
