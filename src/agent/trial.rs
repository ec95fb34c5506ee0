//! Finding out, before a reload stops anything, whether its new components can start.

use anyhow::Context;

use super::launch::{StartedSources, Starter};
use super::plan::Planned;
use super::target::Target;
use super::worker::Worker;
use super::{Agent, Changes, Plan};
use crate::channel::{Channel, Limits, MemoryChannel};
use crate::component::{ErrorKind, Need, Role};
use crate::config::paths::resolved;
use crate::connectors::channel::ChannelConfig;
use crate::connectors::channel::encryption::expect_readable;
use crate::{deliver, disk};

type Trial = Box<dyn FnOnce(&mut StartedSources) -> anyhow::Result<()> + Send>;

impl Agent {
    /// Gives the sources that it could start for good.
    pub(super) fn try_out(&self, new: &Plan, changes: &Changes) -> anyhow::Result<StartedSources> {
        // Channels come before sources, so that no port is left unserved during an import.
        let mut trials = sink_trials(new, changes);
        trials.push(self.channel_trial(new, changes));
        trials.extend(self.source_trials(new, changes));
        self.supervisor.in_background(move || {
            let mut started = StartedSources::new();
            let tried = trials.into_iter().try_for_each(|trial| trial(&mut started));
            tried.map(|()| started)
        })?
    }

    pub(super) fn may_skip(&self, source: &str) -> bool {
        let is_it = |it: &Worker| it.id.name_as(Role::Source) == Some(source);
        self.plan.skips_invalid && !self.sources.iter().any(is_it)
    }

    fn source_trials(&self, new: &Plan, changes: &Changes) -> Vec<Trial> {
        let is_concerned = |it: &&Planned<_>| changes.concerns(&it.id);
        let leaving = self.plan.sources.iter().filter(is_concerned);
        let freed: Vec<_> = leaving.flat_map(|it| &it.needs).collect();
        let mut trials = Vec::<Trial>::new();
        for source in new.sources.iter().filter(is_concerned) {
            let mut ports = source.needs.iter().filter(|it| matches!(it, Need::Port(_)));
            let listens = ports.clone().next().is_some();
            let awaits_port = ports.any(|it| freed.contains(&it));
            if !listens && !source.needs.contains(&Need::Preflight) {
                continue;
            }
            let starter = Starter::new(source, self.may_skip(&source.name));
            trials.push(Box::new(move |started| {
                match starter.start() {
                    Err(error)
                        if awaits_port && ErrorKind::of(&error) == ErrorKind::AddressInUse => {}
                    // It starts again once its predecessor has written its position file.
                    Ok(_) if !listens => {}
                    result => drop(started.insert(starter.name.clone(), starter.judge(result)?)),
                }
                Ok(())
            }));
        }
        trials
    }

    /// Compares the plan with the manifest. Then it opens and closes each file channel in new
    /// directories, so that it also recovers and imports while the old components still run.
    fn channel_trial(&self, new: &Plan, changes: &Changes) -> Trial {
        let changed = changes.channels();
        let (target, records) = (Target::new(new, &changed), self.channels.records.clone());
        let has_new_keys = new.state.side_keys != self.plan.state.side_keys;
        let side_channels = self.side_channels.clone();
        Box::new(move |_| {
            let file = records.lock().file.clone();
            let names = target.wanted.iter().map(|it| it.name.clone());
            let staying = names.filter(|it| !changed.contains(it)).collect();
            let mut logs = Vec::new();
            for one in target.wanted.iter().filter(|it| changed.contains(&it.name)) {
                let context = format!("channel {} cannot be opened", one.name);
                if let ChannelConfig::File(config) = &one.config {
                    expect_readable(config).context(context.clone())?;
                    logs.push((one, config.clone(), context));
                }
            }
            file.manifest.compare(&target.survey(&file, staying)?)?;
            if has_new_keys {
                side_channels.expect_keys(&target.state)?;
            }
            let checkpoints = file
                .manifest
                .channels
                .values()
                .flat_map(|it| &it.checkpoint_dir);
            let held: Vec<_> = (file.manifest.files().flat_map(|it| &it.paths))
                .chain(checkpoints)
                .collect();
            for (one, config, context) in logs {
                let mut dirs = config.data_dirs.iter().chain(&config.checkpoint_dir);
                if dirs.all(|it| !held.contains(&&resolved(it).into())) {
                    (one.takeover.open(config).and_then(|it| Ok(it.close()?))).context(context)?;
                }
            }
            Ok(())
        })
    }
}

fn sink_trials(new: &Plan, changes: &Changes) -> Vec<Trial> {
    let units = new.sink_units().into_iter();
    let sinks = units
        .filter(|unit| changes.concerns(&unit.id))
        .flat_map(|unit| unit.members);
    let sinks = sinks.filter(|sink| sink.needs.contains(&Need::Preflight));
    let trials = sinks.map(|sink| -> Trial {
        let (name, plan) = (sink.name.clone(), sink.plan.sink.clone());
        Box::new(move |_| {
            let empty = Channel::from(MemoryChannel::new(Limits::default()));
            let context = deliver::Context::new(&name, empty.clone(), disk::os(), empty.into());
            let recovered = plan.start(context).recover();
            recovered.with_context(|| format!("sink {name} cannot start"))
        })
    });
    trials.collect()
}
