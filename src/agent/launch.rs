//! Giving each source, sink and group of the plan a thread.

use std::collections::HashMap;
use std::task::Waker;

use anyhow::{Context, anyhow};
use tracing::error;

use super::Agent;
use super::plan::{Planned, SinkUnit, WiredSink, WiredSource};
use super::status::Status;
use super::supervised::{
    Recovery, SinkTask, StartedSource, SupervisedSink, SupervisedSource, Wiring,
};
use super::worker::{Condition, Job, Worker};
use crate::channel::Signal;
use crate::component::{ErrorKind, Role};
use crate::config::Recipe;
use crate::connectors;
use crate::deliver;
use crate::deliver::Sink;
use crate::disk;
use crate::ingest::{Destinations, Routing};

/// By name. `None` for a source that cannot start and is left out.
pub(super) type StartedSources = HashMap<String, Option<StartedSource>>;

/// A source that is yet to be started, on any thread.
#[derive(Clone)]
pub(super) struct Starter {
    pub name: String,
    recipe: Recipe,
    channels: Vec<String>,
    status: Status,
    may_skip: bool,
}

impl Starter {
    pub fn new(source: &Planned<WiredSource>, may_skip: bool) -> Self {
        Self {
            name: source.name.clone(),
            recipe: source.plan.recipe.clone(),
            channels: source.plan.channels.clone(),
            status: source.status.clone(),
            may_skip,
        }
    }

    /// Binds its port or runs its command. Fails if its input is missing.
    pub fn start(&self) -> anyhow::Result<StartedSource> {
        let settings = self.recipe.settings();
        let routing = Routing::configure(&settings, &self.channels);
        // It was valid once, but a script that it names may have changed.
        let (plan, routing) = (connectors::SOURCES.build(&settings).zip(routing))
            .ok_or_else(|| anyhow!("{}", settings.finish().to_string().trim_end()))?;
        let source = plan.start(disk::os())?;
        Ok(StartedSource { source, routing })
    }

    /// Takes a result of [`Starter::start`] as final.
    pub fn judge(
        &self,
        started: anyhow::Result<StartedSource>,
    ) -> anyhow::Result<Option<StartedSource>> {
        match started.with_context(|| format!("source {} cannot start", self.name)) {
            Err(error) if self.may_skip => {
                let remedy = ErrorKind::of(&error).remedy();
                error!(remedy, "{error:#}; it is skipped");
                self.status.failed(&error);
                Ok(None)
            }
            started => started.map(Some),
        }
    }
}

impl Agent {
    /// Starts them in order, and drops them all if one fails.
    pub(super) fn start_sources(&self, starters: Vec<Starter>) -> anyhow::Result<StartedSources> {
        self.supervisor.in_background(move || {
            let start = |it: &Starter| Ok((it.name.clone(), it.judge(it.start())?));
            starters.iter().map(start).collect()
        })?
    }

    /// Runs whatever the plan has that is not running. A source that is not among `started` is
    /// started by its own thread, which tries until it can. With `is_first`, nothing runs unless
    /// every source can read its cursors.
    pub(super) fn launch(&mut self, started: StartedSources, is_first: bool) -> anyhow::Result<()> {
        self.stuck
            .retain(|it| it.condition() != Condition::Finished);
        self.note_present_sources();
        let sources = self.source_jobs(started, is_first)?;
        let sinks = self.sink_jobs();
        for (jobs, workers) in [(sinks, &mut self.sinks), (sources, &mut self.sources)] {
            for job in jobs {
                let worker = Worker::start(job, &self.stuck, self.supervisor.signal());
                workers.push(worker.context("cannot start a thread")?);
            }
        }
        self.offer_channels();
        Ok(())
    }

    /// The sources or sinks that run, may yet run, or still hang. No other takes their cursors over.
    fn names_in_use(&self, role: Role) -> impl Iterator<Item = String> {
        let (plan, stuck) = (&self.plan, self.stuck.iter().flat_map(|it| &it.members));
        let ids = (plan.sources.iter().map(|it| &it.id))
            .chain(plan.sinks.iter().map(|it| &it.id))
            .chain(&plan.left_out)
            .chain(stuck.map(|(id, _)| id));
        ids.filter_map(move |id| id.name_as(role).map(String::from))
    }

    pub(super) fn note_present_sources(&self) {
        self.channels.records.lock().present_sources = self.names_in_use(Role::Source).collect();
    }

    fn source_jobs(
        &mut self,
        mut started: StartedSources,
        is_first: bool,
    ) -> anyhow::Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for source in self.plan.sources.iter().filter(|_| self.runs_sources) {
            let (id, signal) = (source.id.clone(), Signal::new());
            let started = started.remove(&source.name);
            if self.sources.iter().any(|it| it.id == id) || matches!(started, Some(None)) {
                continue;
            }
            let Some(wiring) = self.wiring(source, signal.waker()) else {
                continue;
            };
            let mut task = SupervisedSource::new(wiring, started.flatten());
            if is_first {
                task.connect().context(id.clone())?;
            }
            source.status.started();
            jobs.push(Job {
                members: vec![(id.clone(), source.status.clone())],
                id,
                task: Box::new(task),
                signal,
            });
        }
        Ok(jobs)
    }

    pub(super) fn wiring(&self, source: &Planned<WiredSource>, waker: Waker) -> Option<Wiring> {
        let (name, names) = (source.name.clone(), source.plan.channels.clone());
        let open = names.iter().map(|name| self.channels.get(name));
        let open = open.collect::<Option<Vec<_>>>()?;
        let remote = open.iter().filter(|it| !it.wanted.config.is_local());
        let (starter, shared) = (Starter::new(source, false), self.channels.records.clone());
        let mut records = self.channels.records.lock();
        Some(Wiring {
            name: name.clone(),
            state: self.plan.state.clone(),
            start: Box::new(move || starter.start()),
            destinations: Destinations {
                channels: (open
                    .iter()
                    .map(|it| (it.wanted.name.clone(), it.channel.clone())))
                .collect(),
                dead_letters: self.side_channels.dead_letters(format!("source {name}")),
                unrouted: self.side_channels.unrouted(format!("source {name}")),
            },
            status: source.status.clone(),
            handover: records.handovers.entry(name.clone()).or_default().clone(),
            gather: Box::new(move |it| shared.lock().gather_cursors(&name, &names, it)),
            awaited: (remote
                .flat_map(|it| &it.predecessors)
                .map(|it| it.1.clone()))
            .collect(),
            waker,
        })
    }

    fn sink_jobs(&self) -> Vec<Job> {
        let mut recoveries = HashMap::<_, Recovery>::new();
        let mut jobs = Vec::new();
        for SinkUnit { id, group, members } in self.plan.sink_units() {
            let sinks = members.iter().map(|sink| self.supervised(sink));
            let sinks = sinks.collect::<Option<Vec<_>>>();
            let Some(mut sinks) = sinks.filter(|_| self.sinks.iter().all(|it| it.id != id)) else {
                continue;
            };
            let sink = match group {
                Some(group) => group.plan.start(sinks),
                None => sinks.remove(0).1,
            };
            let readers = members.iter().map(|it| (&it.plan.channel, &it.plan.reader));
            let own = readers.map(|it| recoveries.entry(it).or_default().clone());
            let signal = Signal::new();
            let task = SinkTask::new(id.clone(), sink, signal.waker(), own.collect());
            let members = members.iter();
            jobs.push(Job {
                id,
                members: members
                    .map(|it| (it.id.clone(), it.status.clone()))
                    .collect(),
                task: Box::new(task),
                signal,
            });
        }
        jobs
    }

    fn supervised(&self, sink: &Planned<WiredSink>) -> Option<(String, Box<dyn Sink>)> {
        let open = self.channels.get(&sink.plan.channel)?;
        let reader = open.reader(&sink.plan.reader)?;
        let (channel, pace) = match reader.has_sinks_on_predecessor() {
            true => (reader.head.clone(), &self.draining_pace),
            false => (reader.own.handle.clone(), &self.pace),
        };
        let dead_letters = self
            .side_channels
            .dead_letters(format!("sink {}", sink.name));
        let mut context = deliver::Context::new(&sink.name, channel, disk::os(), dead_letters);
        context.ledger = Some(self.side_channels.open_files.clone());
        context.pace = pace.clone();
        *self.sink_names.lock() = self.names_in_use(Role::Sink).collect();
        context.agent_sinks = Some(self.sink_names.clone());
        let (context, plan) = (
            context.one_of(self.plan.sinks.len()),
            sink.plan.sink.clone(),
        );
        let make = Box::new(move || plan.start(context.clone()));
        let supervised = SupervisedSink::new(make, sink.status.clone());
        Some((sink.name.clone(), Box::new(supervised)))
    }
}
