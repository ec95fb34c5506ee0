//! Finding out, before a reload stops anything, whether its new components can start.

use std::io;

use anyhow::Context;

use super::channels::ChannelConfig;
use super::inheritance::cannot_stand_in;
use super::launch::{StartedSources, Starter};
use super::open_channels::{Place, Wanted, overlap};
use super::packing::expect_readable;
use super::{Agent, Changes, Plan};
use crate::channel::{Channel, FileChannel, Limits, MemoryChannel};
use crate::{disk, sink};

/// Starting these has no effect but to check their input or load their TLS stores.
const HARMLESS_SOURCES: &[&str] = &["kafka", "spooldir", "taildir"];
/// Recovering these has no effect but to load their TLS stores.
const TLS_SINKS: &[&str] = &["avro", "http", "kafka", "thrift"];

type Trial = Box<dyn FnOnce(&mut StartedSources) -> anyhow::Result<()> + Send>;

impl Agent {
    /// Gives the sources that it could start for good.
    pub(super) fn try_out(&self, new: &Plan, changes: &Changes) -> anyhow::Result<StartedSources> {
        // Channels come before sources, so that no port is left unserved during an import.
        let mut trials = sink_trials(new, changes);
        trials.extend(self.key_trials(new, changes));
        trials.extend(self.channel_trials(new, changes));
        trials.extend(self.source_trials(new, changes));
        self.supervisor.errand(move || {
            let mut started = StartedSources::new();
            let tried = trials.into_iter().try_for_each(|trial| trial(&mut started));
            tried.map(|()| started)
        })?
    }

    pub(super) fn may_skip(&self, source: &str) -> bool {
        let title = format!("source {source}");
        self.plan.skips_invalid && self.sources.iter().all(|it| it.title != title)
    }

    fn source_trials(&self, new: &Plan, changes: &Changes) -> Vec<Trial> {
        let is_concerned = |name: &str| changes.concerns(&format!("source {name}"));
        let leaving = self.plan.sources.iter().filter(|it| is_concerned(&it.name));
        let freed_ports: Vec<_> = leaving.flat_map(|it| &it.plan.ports).collect();
        let mut trials = Vec::<Trial>::new();
        for source in new.sources.iter().filter(|it| is_concerned(&it.name)) {
            let ports = &source.plan.ports;
            let (listens, awaits_port) = (
                !ports.is_empty(),
                ports.iter().any(|it| freed_ports.contains(&it)),
            );
            if !listens
                && !HARMLESS_SOURCES
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(source.alias))
            {
                continue;
            }
            let starter = Starter::new(source, self.may_skip(&source.name));
            trials.push(Box::new(move |started| {
                match starter.start() {
                    Err(error) if awaits_port && is_port_taken(&error) => {}
                    // It starts again once its predecessor has written its position file.
                    Ok(_) if !listens => {}
                    result => drop(started.insert(starter.name.clone(), starter.judge(result)?)),
                }
                Ok(())
            }));
        }
        trials
    }

    /// Looks whether the events that stay where they are could be read under the new plan.
    fn key_trials(&self, new: &Plan, changes: &Changes) -> Vec<Trial> {
        let mut trials = Vec::<Trial>::new();
        let is_concerned = |name: &str| changes.concerns(&format!("channel {name}"));
        for wanted in Wanted::all(new) {
            let is_held = self.channels.open.iter().any(
                |open| matches!(&open.place, Place::Disk(held) if wanted.claims(&held.data_dirs)),
            );
            let Wanted { name, config, .. } = wanted;
            if let ChannelConfig::File(config) = config
                && is_held
                && is_concerned(&name)
            {
                trials.push(Box::new(move |_| {
                    expect_readable(&config)
                        .with_context(|| format!("channel {name} cannot be opened"))
                }));
            }
        }
        if !new.state.side_keys.differ_from(&self.plan.state.side_keys) {
            return trials;
        }
        for open in &self.channels.open {
            if let Place::Disk(config) = open.place.clone()
                && open.is_standing_in()
                && !is_concerned(&open.wanted.name)
            {
                let (name, keys) = (open.wanted.name.clone(), new.state.side_keys.clone());
                trials.push(Box::new(move |_| {
                    let covered = keys.expect_to_cover(&config);
                    (covered.map_err(|error| cannot_stand_in(&error)))
                        .with_context(|| format!("channel {name}"))
                }));
            }
        }
        let (side_channels, state) = (self.side_channels.clone(), new.state.clone());
        trials.push(Box::new(move |_| side_channels.expect_keys(&state)));
        trials
    }

    /// Opens and closes each file channel in new directories, so that it also recovers and imports
    /// while the old components still run.
    fn channel_trials(&self, new: &Plan, changes: &Changes) -> Vec<Trial> {
        let mut held = Vec::new();
        for open in &self.channels.open {
            if let Place::Disk(config) = &open.place {
                held.extend(
                    config
                        .data_dirs
                        .iter()
                        .chain(&config.checkpoint_dir)
                        .cloned(),
                );
            }
        }
        let trial = |Wanted {
                         name,
                         config,
                         takeover,
                         ..
                     }|
         -> Option<Trial> {
            let ChannelConfig::File(mut config) = config else {
                return None;
            };
            if !changes.concerns(&format!("channel {name}")) || overlap(&config.data_dirs, &held) {
                return None;
            }
            let is_held = |dir: &mut _| overlap(std::slice::from_ref(dir), &held);
            let shares_checkpoints = config.checkpoint_dir.take_if(is_held).is_some();
            Some(Box::new(move |_| {
                let opened = match shares_checkpoints {
                    true => FileChannel::open_with(config).map_err(Into::into),
                    false => takeover.open(config),
                };
                let closed = opened.and_then(|channel| Ok(channel.close()?));
                closed.with_context(|| format!("channel {name} cannot be opened"))
            }))
        };
        Wanted::all(new).into_iter().filter_map(trial).collect()
    }
}

fn sink_trials(new: &Plan, changes: &Changes) -> Vec<Trial> {
    let units = new.sink_units().into_iter();
    let sinks = units
        .filter(|unit| changes.concerns(&unit.title))
        .flat_map(|unit| unit.members);
    let sinks = sinks.filter(|sink| TLS_SINKS.contains(&sink.alias));
    let trials = sinks.map(|sink| -> Trial {
        let (name, plan) = (sink.name.clone(), sink.plan.sink.clone());
        Box::new(move |_| {
            let empty = Channel::from(MemoryChannel::new(Limits::default()));
            let context = sink::Context::new(&name, empty.clone(), disk::os(), empty.into());
            let recovered = plan.start(context).recover();
            recovered.with_context(|| format!("sink {name} cannot start"))
        })
    });
    trials.collect()
}

fn is_port_taken(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::AddrInUse)
}
