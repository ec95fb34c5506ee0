//! Opening an agent's channels, and readying its sources and sinks.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use anyhow::Context;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::channels::ChannelConfig;
use super::observer::Shown;
use super::plan::{Planned, WiredSink, WiredSource};
use super::status::Status;
use super::tended::{TendedSink, TendedSource};
use super::worker::Task;
use super::{Observer, Plan, Stopper};
use crate::channel::{Channel, Limits, MemoryChannel, Signal};
use crate::disk;
use crate::metrics::{Counters, Kind};
use crate::route::{Activity, Destinations, Outlet, SideChannel};
use crate::sink::{self, Sink, group};
use crate::source::{SourcePlan, SourceRunner};

/// The buffers of all file channels together, unless that leaves each too little.
const CHANNELS_MEMORY_BYTES: usize = 32 << 20;
const LEAST_CHANNEL_MEMORY_BYTES: usize = 1 << 20;

const SIDE_CHANNELS: [(&str, Kind); 2] = [
    ("dead-letters", Kind::DeadLetters),
    ("unrouted", Kind::Unrouted),
];

/// An agent whose channels and sinks have recovered, and which has moved no event yet.
pub struct Agent {
    pub(super) name: String,
    pub(super) channels: Vec<OpenChannel>,
    /// Those for dead letters and unrouted events, once they are open.
    pub(super) side_channels: Arc<Mutex<Vec<OpenChannel>>>,
    pub(super) sources: Vec<ReadySource>,
    pub(super) skips_invalid: bool,
    pub(super) sinks: Vec<Job>,
    pub(super) source_counters: Vec<(String, Counters)>,
    pub(super) sink_counters: Vec<(String, Counters)>,
    pub(super) stopper: Stopper,
    pub(super) observer: Observer,
    pub(super) shown: Vec<Shown>,
}

pub(super) struct OpenChannel {
    pub title: String,
    pub channel: Channel,
    pub sinks: Vec<String>,
}

impl OpenChannel {
    /// Whether it holds events, and has a sink for them.
    pub fn awaits_sink(&self) -> bool {
        !self.sinks.is_empty() && self.channel.stats().events > 0
    }
}

/// What one thread is to run.
pub(super) struct Job {
    pub title: String,
    pub task: Box<dyn Task>,
    /// What the task's waker raises.
    pub signal: Arc<Signal>,
}

/// A source with its cursors read. Starting it may run a command, which only an orderly stop ends.
pub(super) struct ReadySource {
    title: String,
    source: SourcePlan,
    outlet: Outlet,
    status: Status,
    signal: Arc<Signal>,
}

impl ReadySource {
    pub fn start(self) -> anyhow::Result<Job> {
        let Self {
            title,
            source,
            outlet,
            status,
            signal,
        } = self;
        let source = source
            .start(disk::os())
            .inspect_err(|error| status.failed(error))
            .with_context(|| format!("{title} cannot start"))?;
        status.started();
        let runner = SourceRunner::new(source, outlet);
        Ok(Job {
            title,
            task: Box::new(TendedSource { runner, status }),
            signal,
        })
    }
}

impl Agent {
    /// Fails if a channel cannot be opened. Ending the process while this runs is safe.
    pub fn open(plan: Plan) -> anyhow::Result<Self> {
        let channels = open_channels(&plan)?;
        for channel in &plan.channels {
            channel.status.opened(&channels[&channel.name]);
        }
        for message in plan.directories.stranded(&plan.state) {
            warn!("{message}");
        }
        let describe = |Planned { name, .. }: &Planned<_>| OpenChannel {
            title: format!("channel {name}"),
            channel: channels[name].clone(),
            sinks: plan
                .sinks
                .iter()
                .filter(|sink| sink.plan.channel == *name)
                .map(|sink| sink.name.clone())
                .collect(),
        };
        let mut agent = Self {
            name: plan.topology.agent.clone(),
            channels: plan.channels.iter().map(describe).collect(),
            side_channels: Arc::default(),
            sources: Vec::new(),
            skips_invalid: plan.skips_invalid,
            sinks: Vec::new(),
            source_counters: Vec::new(),
            sink_counters: Vec::new(),
            stopper: Stopper::default(),
            observer: plan.observer(),
            shown: plan.shown(),
        };
        let [dead_letters, unrouted] = SIDE_CHANNELS.map(|(name, kind)| {
            let observer = plan.observer();
            let opened = Arc::clone(&agent.side_channels);
            plan.state.side_channel(name, move |dir, channel| {
                let title = format!("channel {name} ({})", dir.display());
                info!("{title} is open");
                let status = Status::default();
                status.opened(channel);
                observer.show_side_channel(Shown {
                    kind,
                    name: name.into(),
                    alias: "file",
                    channels: Vec::new(),
                    counters: Counters::default(),
                    status,
                });
                opened.lock().push(OpenChannel {
                    title,
                    channel: channel.clone(),
                    sinks: Vec::new(),
                });
            })
        });

        agent.add_sinks(&plan.sinks, &plan.groups, &channels, &dead_letters);
        for source in plan.sources {
            let destinations = Destinations {
                channels: source
                    .plan
                    .channels
                    .iter()
                    .map(|name| (name.clone(), channels[name].clone()))
                    .collect(),
                dead_letters: dead_letters.clone(),
                unrouted: unrouted.clone(),
            };
            agent.add_source(source, destinations)?;
        }
        Ok(agent)
    }

    fn add_source(
        &mut self,
        source: Planned<WiredSource>,
        destinations: Destinations,
    ) -> anyhow::Result<()> {
        let Planned {
            name,
            counters,
            status,
            plan,
            ..
        } = source;
        let (title, signal) = (format!("source {name}"), Signal::new());
        let outlet = Outlet::open(
            &name,
            plan.routing,
            destinations,
            &counters,
            disk::os(),
            signal.waker(),
        )
        .with_context(|| format!("{title} cannot read its cursors"))?;
        self.source_counters.push((title.clone(), counters));
        self.sources.push(ReadySource {
            title,
            source: plan.source,
            status,
            outlet,
            signal,
        });
        Ok(())
    }

    fn add_sinks(
        &mut self,
        sinks: &[Planned<WiredSink>],
        groups: &[Planned<group::Plan>],
        channels: &HashMap<String, Channel>,
        dead_letters: &SideChannel,
    ) {
        let mut ungrouped = Vec::new();
        for Planned {
            name,
            counters,
            status,
            plan,
            ..
        } in sinks
        {
            let context = sink::Context::new(
                name,
                channels[&plan.channel].clone(),
                disk::os(),
                dead_letters.clone(),
            );
            let sink: Box<dyn Sink> = Box::new(TendedSink {
                sink: plan.sink.start(context.one_of(sinks.len())),
                status: status.clone(),
            });
            ungrouped.push((name.clone(), sink));
            self.sink_counters
                .push((format!("sink {name}"), counters.clone()));
        }
        for Planned {
            name,
            counters,
            plan,
            ..
        } in groups
        {
            let take_member = |member| {
                Some(ungrouped.remove(ungrouped.iter().position(|(name, _)| name == member)?))
            };
            let members: Vec<_> = plan.sinks().iter().filter_map(take_member).collect();
            if !members.is_empty() {
                self.add_sink(format!("group {name}"), plan.start(members));
                self.sink_counters
                    .push((format!("group {name}"), counters.clone()));
            }
        }
        for (name, sink) in ungrouped {
            self.add_sink(format!("sink {name}"), sink);
        }
    }

    fn add_sink(&mut self, title: String, mut sink: Box<dyn Sink>) {
        // Its polls try again, so the rest of the agent need not wait for it.
        if let Err(error) = sink.recover() {
            warn!("{title} cannot recover yet: {error:#}");
        }
        let signal = Signal::new();
        self.sinks.push(Job {
            title,
            task: Box::new((sink, signal.waker())),
            signal,
        });
    }
}

/// Opens the file channels side by side, since each waits for its own syncs.
fn open_channels(plan: &Plan) -> anyhow::Result<HashMap<String, Channel>> {
    let mut channels = HashMap::new();
    let mut on_disk = Vec::new();
    for Planned {
        name, plan: config, ..
    } in &plan.channels
    {
        match config {
            ChannelConfig::File(config) => on_disk.push((name, config.clone())),
            ChannelConfig::Memory(limits) => {
                drop(channels.insert(name.clone(), open_in_memory(plan, name, *limits)))
            }
        }
    }
    let memory_bytes =
        (CHANNELS_MEMORY_BYTES / on_disk.len().max(1)).max(LEAST_CHANNEL_MEMORY_BYTES);
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for (name, mut config) in on_disk {
            config.memory_bytes = config.memory_bytes.min(memory_bytes);
            let takeover = plan.directories.takeover(name);
            threads.push((
                name,
                std::thread::Builder::new().spawn_scoped(scope, move || takeover.open(config))?,
            ));
        }
        for (name, thread) in threads {
            let opened = thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            let channel = opened.with_context(|| format!("channel {name} cannot be opened"))?;
            info!(
                "channel {name} is open, with {} events waiting",
                channel.stats().events
            );
            channels.insert(name.clone(), channel.into());
        }
        Ok(channels)
    })
}

fn open_in_memory(plan: &Plan, name: &String, limits: Limits) -> Channel {
    let sources = plan
        .sources
        .iter()
        .filter(|source| source.plan.channels.contains(name));
    let mut inputs: Vec<_> = sources.map(|source| source.plan.input).collect();
    inputs.sort_unstable();
    let opened =
        MemoryChannel::with_cursor_file(limits, disk::os(), plan.state.cursor_file(name, &inputs));
    let without_cursors = |error| {
        warn!("channel {name}: {error}; sources that read files may repeat events after a restart");
        MemoryChannel::new(limits)
    };
    opened.unwrap_or_else(without_cursors).into()
}

impl Task for (Box<dyn Sink>, Waker) {
    fn poll(&mut self) -> anyhow::Result<Activity> {
        self.0.poll(&self.1)
    }

    fn stop(&mut self) -> anyhow::Result<Activity> {
        self.0.stop(&self.1)
    }
}
