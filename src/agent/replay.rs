//! Lending a stopped agent's channels and routing to `penstock replay`.

use anyhow::Context;

use super::{Agent, Until};
use crate::ingest::{Replay, Routing};

impl Agent {
    /// Runs `work` in place of the sources. Only the sinks of memory channels run, since those
    /// channels can keep nothing for a later start.
    pub fn replay<T: Send>(
        mut self,
        work: impl FnOnce(Replay) -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        let channel = |name: &str| self.channels.get(name).map(|it| it.channel.clone());
        let names = self.plan.channels.iter().map(|it| &it.name);
        let mut replay = Replay::among(names.filter_map(|it| Some((it.clone(), channel(it)?))));
        for source in std::mem::take(&mut self.plan.sources) {
            let (name, channels) = (&source.name, &source.plan.channels);
            let routing = Routing::configure(&source.plan.recipe.settings(), channels);
            replay.add_source(name, routing.context("a source is not valid")?, channels);
        }
        for sink in &self.plan.sinks {
            replay.add_sink(&sink.name, &sink.plan.channel);
        }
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
