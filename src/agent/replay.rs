//! Lending an agent's channels and routing to `penstock replay` and `penstock test`.

use anyhow::Context;

use super::orders::unknown;
use super::plan::{Planned, WiredSource};
use super::socket::{Access, Link, Place, Running};
use super::{Agent, Plan, Until};
use crate::ingest::{DryRun, Replay, ReplayTarget, Routing};

impl Planned<WiredSource> {
    fn routing(&self) -> anyhow::Result<Routing> {
        let routing = Routing::configure(&self.plan.recipe.settings(), &self.plan.channels);
        routing.with_context(|| format!("source {} is not valid", self.name))
    }
}

impl Plan {
    /// Into the channels of `agent`, which runs this plan.
    pub fn replay_beside(&self, agent: &Running, access: &Access) -> anyhow::Result<Replay> {
        let link = |it: &Planned<_>| {
            let place = Place::in_agent(&it.name, agent).context("the agent has stopped")?;
            anyhow::Ok((it.name.clone(), Link::open(&place, access)?))
        };
        self.replay_among(
            self.channels
                .iter()
                .map(link)
                .collect::<Result<Vec<_>, _>>()?,
        )
    }

    fn replay_among<T: ReplayTarget + 'static>(
        &self,
        channels: impl IntoIterator<Item = (String, T)>,
    ) -> anyhow::Result<Replay> {
        let mut replay = Replay::among(channels);
        for source in &self.sources {
            replay.add_source(&source.name, source.routing()?, &source.plan.channels);
        }
        for sink in &self.sinks {
            replay.add_sink(&sink.name, &sink.plan.channel, &sink.plan.reader);
        }
        Ok(replay)
    }

    /// The interceptors and the selector of a source, without the source or any channel.
    pub fn dry_run(&self, name: &str) -> anyhow::Result<DryRun> {
        let known = self.sources.iter().map(|it| &*it.name);
        let source = self.sources.iter().find(|it| it.name == name);
        let source = source.ok_or_else(|| unknown("source", name, known))?;
        let channels = &source.plan.channels;
        let own = self
            .channels
            .iter()
            .filter(|it| channels.contains(&it.name));
        let limit = own
            .map(|it| it.plan.limits().effective().max_event_bytes)
            .min();
        let routing = source.routing()?;
        Ok(DryRun::new(
            name,
            routing,
            channels.clone(),
            limit.unwrap_or(0),
        ))
    }
}

impl Agent {
    /// Runs `work` in place of the sources. Only the sinks of memory channels run, since those
    /// channels can keep nothing for a later start.
    pub fn replay<T: Send>(
        mut self,
        work: impl FnOnce(Replay) -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        let channel = |name: &str| self.channels.get(name).map(|it| it.channel.clone());
        let names = self.plan.channels.iter().map(|it| &it.name);
        let replay =
            (self.plan).replay_among(names.filter_map(|it| Some((it.clone(), channel(it)?))))?;
        self.plan.sources.clear();
        let can_wait = |name: &str| channel(name).is_none_or(|it| it.is_durable());
        let idle = (self.plan.sinks).extract_if(.., |it| can_wait(&it.plan.channel));
        (self.plan.left_out).extend(idle.map(|it| it.id));
        if self.plan.sinks.is_empty() {
            return work(replay);
        }
        let stopper = self.stopper();
        std::thread::scope(|scope| {
            let working = std::thread::Builder::new().spawn_scoped(scope, move || {
                let result = crate::disk::unless_panicking(|| work(replay));
                stopper.stop();
                result
            });
            let working = working.context("cannot start a thread")?;
            let failure = self.run(Until::Stopped).failure;
            let result = working.join().ok().context("the replay has panicked")??;
            failure.map_or(result, Err)
        })
    }
}
