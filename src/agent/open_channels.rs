//! The channels that an agent has open, and bringing them in line with a plan.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Context;
use tracing::{info, warn};

use super::channels::ChannelConfig;
use super::directories::resolved;
use super::import::Takeover;
use super::leftovers::{Leftover, absorb, spill};
use super::status::Status;
#[cfg(feature = "kafka")]
use super::unsent::Sending;
use super::{Plan, State, transfer};
use crate::channel::{Channel, Cursors, FileChannel, FileChannelConfig, Limits, MemoryChannel};
use crate::disk;
use crate::route::SideChannel;

/// The buffers of all file channels together, unless that leaves each too little.
const CHANNELS_MEMORY_BYTES: usize = 32 << 20;
const LEAST_CHANNEL_MEMORY_BYTES: usize = 1 << 20;

/// How a plan wants one channel.
#[derive(Clone)]
pub(super) struct Wanted {
    pub name: String,
    pub config: ChannelConfig,
    pub takeover: Takeover,
    cursor_file: PathBuf,
    pub status: Status,
}

impl Wanted {
    pub fn all(plan: &Plan) -> Vec<Self> {
        let is_file = |config: &ChannelConfig| matches!(config, ChannelConfig::File(_));
        let on_disk = plan.channels.iter().filter(|it| is_file(&it.plan)).count();
        let memory_bytes = (CHANNELS_MEMORY_BYTES / on_disk.max(1)).max(LEAST_CHANNEL_MEMORY_BYTES);
        let mut all = Vec::new();
        for channel in &plan.channels {
            let (name, mut config) = (&channel.name, channel.plan.clone());
            if let ChannelConfig::File(config) = &mut config {
                config.memory_bytes = config.memory_bytes.min(memory_bytes);
            }
            all.push(Self {
                name: name.clone(),
                config,
                takeover: plan.directories.takeover(name),
                cursor_file: plan.cursor_file(name),
                status: channel.status.clone(),
            });
        }
        all
    }

    pub fn claims(&self, dirs: &[PathBuf]) -> bool {
        matches!(&self.config, ChannelConfig::File(config) if overlap(&config.data_dirs, dirs))
    }
}

pub(super) fn overlap(some: &[PathBuf], others: &[PathBuf]) -> bool {
    let others: Vec<_> = others.iter().map(|dir| resolved(dir)).collect();
    some.iter().any(|dir| others.contains(&resolved(dir)))
}

#[derive(Clone)]
pub(super) struct OpenChannel {
    pub wanted: Wanted,
    pub channel: Channel,
    pub place: Place,
    /// How many of its failures its status has shown.
    pub failures_seen: u64,
}

/// Where a channel's events are.
#[derive(Clone)]
pub(super) enum Place {
    Memory(MemoryChannel),
    Disk(Box<FileChannelConfig>),
    #[cfg(feature = "kafka")]
    Kafka(Sending),
}

impl OpenChannel {
    /// Keeps the events that it has yet to send, if it is a Kafka channel. It is to close next.
    #[cfg_attr(not(feature = "kafka"), expect(unused_variables))]
    pub fn set_unsent_aside(&self, state: &State) -> anyhow::Result<()> {
        #[cfg(feature = "kafka")]
        if let Place::Kafka(sending) = &self.place {
            sending.set_aside(&self.wanted.name, state)?;
        }
        Ok(())
    }

    /// Whether it is to be a memory channel, and is on disk only because it has events there.
    pub fn is_standing_in(&self) -> bool {
        matches!(
            (&self.wanted.config, &self.place),
            (ChannelConfig::Memory(_), Place::Disk(_))
        )
    }
}

/// Clones are independent lists of the same channels.
#[derive(Clone)]
pub(super) struct OpenChannels {
    pub open: Vec<OpenChannel>,
    /// The channels closed in this reload, by name.
    closed: HashMap<String, Closed>,
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    dead_letters: SideChannel,
}

#[derive(Clone)]
struct Closed {
    was: OpenChannel,
    /// `None` if they stay with its directories, which a channel still names.
    cursors: Option<Cursors>,
}

impl OpenChannels {
    pub fn new(dead_letters: SideChannel) -> Self {
        Self {
            open: Vec::new(),
            closed: HashMap::new(),
            dead_letters,
        }
    }

    pub fn get(&self, name: &str) -> Option<&OpenChannel> {
        self.open.iter().find(|open| open.wanted.name == name)
    }

    /// Closes the channels called `changed`, which nothing may be using, and opens whichever of
    /// `wanted` are then missing. After an error, calling it with the old plan's channels undoes it.
    pub fn converge(
        &mut self,
        wanted: &[Wanted],
        changed: &[String],
        state: &State,
    ) -> anyhow::Result<()> {
        for name in changed {
            self.close(name, wanted, state)
                .with_context(|| format!("the events of channel {name} cannot be kept"))?;
        }
        let missing = wanted.iter().filter(|it| self.get(&it.name).is_none());
        // Side by side, since each waits for its own syncs.
        let opened: Vec<_> = std::thread::scope(|scope| {
            let this = &*self;
            let start = |one| {
                let open = move || this.open_one(one, wanted, state);
                (one, std::thread::Builder::new().spawn_scoped(scope, open))
            };
            let threads: Vec<_> = missing.map(start).collect();
            let results = threads.into_iter().map(|(one, thread)| {
                let joined = thread?.join();
                let opened = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                opened.with_context(|| format!("channel {} cannot be opened", one.name))
            });
            results.collect()
        });
        let mut result = Ok(());
        for channel in opened {
            result = result.and(channel.map(|channel| self.open.push(channel)));
        }
        result?;
        self.closed.clear();
        self.adopt(wanted);
        Ok(())
    }

    fn adopt(&mut self, wanted: &[Wanted]) {
        let position =
            |open: &OpenChannel| wanted.iter().position(|it| it.name == open.wanted.name);
        self.open.sort_by_cached_key(position);
        for (open, wanted) in self.open.iter_mut().zip(wanted) {
            match &open.place {
                Place::Memory(memory) => memory.move_cursor_file(wanted.cursor_file.clone()),
                #[cfg(feature = "kafka")]
                Place::Kafka(it) => it.kafka.move_cursor_file(wanted.cursor_file.clone()),
                Place::Disk(_) => {}
            }
            open.wanted = wanted.clone();
        }
    }

    /// After an error the channel is as it was.
    fn close(&mut self, name: &str, wanted: &[Wanted], state: &State) -> anyhow::Result<()> {
        let Some(index) = self.open.iter().position(|it| it.wanted.name == name) else {
            return Ok(());
        };
        let open = &mut self.open[index];
        let successor = wanted.iter().find(|it| it.name == name);
        open.set_unsent_aside(state)?;
        let has_events = open.channel.stats().events > 0;
        let mut cursors = Some(transfer::cursors_of(&open.channel).unwrap_or_default());
        match &open.place {
            Place::Memory(memory) => {
                if let Some(successor) = successor
                    && let ChannelConfig::Memory(limits) = successor.config
                {
                    let memory = memory.with_limits(limits);
                    open.channel = Channel::clone(&memory).succeeding(&open.channel);
                    open.place = Place::Memory(memory);
                    successor.status.opened(&open.channel);
                    return Ok(());
                }
                if has_events {
                    open.channel = spill(name, &open.channel, state)?;
                }
            }
            Place::Disk(config) if wanted.iter().any(|it| it.claims(&config.data_dirs)) => {
                cursors = None;
            }
            Place::Disk(config) if has_events => {
                Leftover::note(state, name, Some(&config.data_dirs))?;
            }
            Place::Disk(_) => {}
            #[cfg(feature = "kafka")]
            Place::Kafka(_) => {}
        }
        let was = self.open.remove(index);
        if let Err(error) = was.channel.close() {
            warn!("channel {name}: {error}");
        }
        // If this undoes a reload, the channel that was there before it knows best.
        (self.closed.entry(name.into())).or_insert(Closed { was, cursors });
        Ok(())
    }

    fn open_one(&self, one: &Wanted, all: &[Wanted], state: &State) -> anyhow::Result<OpenChannel> {
        let name = &one.name;
        let mut waiting = Vec::new();
        for leftover in Leftover::all(state) {
            if leftover.channel != *name || all.iter().any(|it| it.claims(&leftover.dirs)) {
                continue;
            }
            let config = self.config_of(&leftover, one, state);
            match FileChannel::open_with(config.clone()) {
                Ok(channel) => waiting.push((leftover, Channel::from(channel), config)),
                // A crash came between the note and the events, so there are none.
                Err(crate::Error::NotFound(_)) if leftover.own_dir().is_some() => {
                    leftover.discard()?
                }
                Err(error) => warn!(
                    "channel {name} has events in {}, which cannot be read: {error}. \
                     To give them up, delete {:?}",
                    leftover.place(),
                    leftover.note
                ),
            }
        }
        let closed = self.closed.get(name);
        let cursors = match closed.and_then(|closed| closed.cursors.clone()) {
            None => (waiting.first().map(|it| transfer::cursors_of(&it.1))).transpose()?,
            known => known,
        };

        let (mut channel, place) = match &one.config {
            ChannelConfig::File(config) => {
                let channel = one.takeover.open(config.clone())?;
                if !waiting.is_empty() {
                    // Should the move be cut short, this too has events that must not be forgotten.
                    Leftover::note(state, name, Some(&config.data_dirs))?;
                }
                (channel.into(), Place::Disk(config.clone().into()))
            }
            #[cfg(feature = "kafka")]
            ChannelConfig::Kafka(config) => {
                let lock = state.cursor_file(name, &[]).with_extension("lock");
                let kafka = config.open(one.cursor_file.clone(), &lock, &self.dead_letters)?;
                (kafka.channel.clone(), Place::Kafka(Sending::new(kafka)))
            }
            // In memory, events that were acknowledged as durable would no longer be.
            ChannelConfig::Memory(limits) => {
                match waiting.iter().position(|it| it.1.stats().events > 0) {
                    Some(index) => {
                        let (leftover, channel, config) = waiting.remove(index);
                        warn!(
                            "channel {name} stays on disk, in {}, because it has events there; it \
                             becomes a memory channel at the first reload or start that finds it empty",
                            leftover.place()
                        );
                        (channel, Place::Disk(config.into()))
                    }
                    None => {
                        let memory = open_in_memory(one, *limits);
                        (Channel::clone(&memory), Place::Memory(memory))
                    }
                }
            }
        };
        if let Some(cursors) = &cursors {
            transfer::set_cursors(&channel, cursors)?;
        }
        for (leftover, from, _) in waiting {
            #[cfg(feature = "kafka")]
            if let (Place::Kafka(sending), Some(_)) = (&place, leftover.own_dir()) {
                sending.resend(leftover, &from)?;
                continue;
            }
            absorb(&leftover, &from, &channel)
                .with_context(|| format!("cannot move its events from {}", leftover.place()))?;
        }
        let claimed = Leftover::all(state).into_iter();
        (claimed.filter(|it| one.claims(&it.dirs))).try_for_each(|it| it.forget())?;

        if let Some(closed) = closed {
            channel = channel.succeeding(&closed.was.channel);
        }
        if let Place::Disk(_) = place {
            let events = channel.stats().events;
            info!("channel {name} is open, with {events} events waiting");
        }
        one.status.opened(&channel);
        Ok(OpenChannel {
            wanted: one.clone(),
            failures_seen: channel.stats().failures,
            channel,
            place,
        })
    }

    /// How to open `leftover`, whose events are for `one`.
    fn config_of(&self, leftover: &Leftover, one: &Wanted, state: &State) -> FileChannelConfig {
        let as_it_was = self
            .closed
            .values()
            .find_map(|closed| match &closed.was.place {
                Place::Disk(config) if overlap(&config.data_dirs, &leftover.dirs) => {
                    Some(&**config)
                }
                _ => None,
            });
        let mut config =
            (as_it_was.cloned()).unwrap_or_else(|| state.leftover_config(&leftover.dirs));
        (config.create, config.checkpoint_dir) = (false, None);
        config.limits = *one.config.limits();
        config
    }
}

fn open_in_memory(wanted: &Wanted, limits: Limits) -> MemoryChannel {
    let opened = MemoryChannel::with_cursor_file(limits, disk::os(), wanted.cursor_file.clone());
    opened.unwrap_or_else(|error| {
        let name = &wanted.name;
        warn!("channel {name}: {error}; sources that read files may repeat events after a restart");
        MemoryChannel::new(limits)
    })
}
