//! The channels that an agent has open, and bringing them in line with a plan.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Context;
use tracing::{info, warn};

use super::channels::ChannelConfig;
use super::directories::resolved;
use super::import::Takeover;
use super::inheritance::{Bequest, Inheritance};
use super::leftovers::{Leftover, Unattended, absorb, spill};
use super::status::Status;
#[cfg(feature = "kafka")]
use super::unsent::Sending;
use super::{Plan, State, transfer};
use crate::channel::{Channel, Cursors, FileChannelConfig, Limits, MemoryChannel};
use crate::disk;
use crate::route::SideChannel;
use crate::wording::counted;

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
    /// The leftovers of its name that it could not open.
    pub unopened: Vec<Unattended>,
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

/// A channel that is open, and has yet to get the events that wait for it.
struct Heir<'a> {
    wanted: &'a Wanted,
    channel: Channel,
    place: Place,
    inheritance: Inheritance,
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
    /// `wanted` are then missing. After an error it must be [undone](Self::undo).
    pub fn converge(
        &mut self,
        wanted: &[Wanted],
        changed: &[String],
        state: &State,
    ) -> anyhow::Result<()> {
        self.replace(wanted, changed, state, false)
    }

    /// Goes back to the old plan's channels, with whatever events have been moved.
    pub fn undo(
        &mut self,
        wanted: &[Wanted],
        changed: &[String],
        state: &State,
    ) -> anyhow::Result<()> {
        self.replace(wanted, changed, state, true)
    }

    /// Ends a reload, which can then no longer be undone.
    pub fn forget_closed(&mut self) {
        self.closed.clear();
    }

    fn replace(
        &mut self,
        wanted: &[Wanted],
        changed: &[String],
        state: &State,
        is_undoing: bool,
    ) -> anyhow::Result<()> {
        for name in changed {
            self.close(name, wanted, state)
                .with_context(|| format!("the events of channel {name} cannot be kept"))?;
        }
        let missing = wanted.iter().filter(|it| self.get(&it.name).is_none());
        // No event moves until every channel has opened.
        let heirs = side_by_side(missing.map(|one| (&*one.name, one)), |one| {
            self.open_one(one, wanted, state, is_undoing)
        });
        if heirs.iter().any(Result::is_err) {
            let opened = heirs.iter().flatten();
            opened.for_each(|heir| close_or_warn(&heir.wanted.name, &heir.channel));
        }
        let heirs = heirs.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
        let heirs = heirs.into_iter().map(|heir| (&*heir.wanted.name, heir));
        let mut result = Ok(());
        for channel in side_by_side(heirs, |heir| self.hand_over(heir, state)) {
            result = result.and(channel.map(|channel| self.open.push(channel)));
        }
        result?;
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
        close_or_warn(name, &was.channel);
        // If this undoes a reload, the channel that was there before it knows best.
        (self.closed.entry(name.into())).or_insert(Closed { was, cursors });
        Ok(())
    }

    fn open_one<'a>(
        &self,
        one: &'a Wanted,
        all: &[Wanted],
        state: &State,
        is_undoing: bool,
    ) -> anyhow::Result<Heir<'a>> {
        let name = &one.name;
        let mut inheritance =
            Inheritance::open(one, all, state, is_undoing, |it| self.as_it_was(it))?;
        let closed = self.closed.get(name);
        let cursors = match closed.and_then(|closed| closed.cursors.clone()) {
            None => (inheritance.bequests.first())
                .map(|it| transfer::cursors_of(&it.channel))
                .transpose()?,
            known => known,
        };
        let restored = closed.filter(|_| is_undoing).map(|closed| &closed.was);
        let (channel, place) = match &one.config {
            ChannelConfig::File(config) => {
                let mut config = config.clone();
                if is_undoing {
                    state.side_keys.lend(&mut config);
                }
                let channel = one.takeover.open(config.clone())?;
                (channel.into(), Place::Disk(config.into()))
            }
            #[cfg(feature = "kafka")]
            ChannelConfig::Kafka(config) => {
                let lock = state.cursor_file(name, &[]).with_extension("lock");
                let kafka = config.open(one.cursor_file.clone(), &lock, &self.dead_letters)?;
                (kafka.channel.clone(), Place::Kafka(Sending::new(kafka)))
            }
            ChannelConfig::Memory(limits) => match inheritance.stand_in(state, restored)? {
                Some(bequest) => {
                    warn!(
                        "channel {name} stays on disk, in {}, because it has events there; it \
                         becomes a memory channel at the first reload or start that finds it empty",
                        bequest.leftover.place()
                    );
                    (bequest.channel, Place::Disk(bequest.config.into()))
                }
                None => {
                    let memory = open_in_memory(one, *limits);
                    (Channel::clone(&memory), Place::Memory(memory))
                }
            },
        };
        Ok(Heir {
            wanted: one,
            channel,
            place,
            inheritance,
            cursors,
        })
    }

    fn hand_over(&self, heir: Heir, state: &State) -> anyhow::Result<OpenChannel> {
        let Heir {
            wanted: one,
            mut channel,
            place,
            inheritance,
            cursors,
        } = heir;
        let name = &one.name;
        if let ChannelConfig::File(config) = &one.config
            && !inheritance.bequests.is_empty()
        {
            // Should the move be cut short, this too has events that must not be forgotten.
            Leftover::note(state, name, Some(&config.data_dirs))?;
        }
        if let Some(cursors) = &cursors {
            transfer::set_cursors(&channel, cursors)?;
        }
        for Bequest {
            leftover,
            channel: from,
            ..
        } in inheritance.bequests
        {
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

        if let Some(closed) = self.closed.get(name) {
            channel = channel.succeeding(&closed.was.channel);
        }
        if let Place::Disk(_) = place {
            let events = channel.stats().events;
            info!(
                "channel {name} is open, with {} waiting",
                counted(events, "events")
            );
        }
        one.status.opened(&channel);
        Ok(OpenChannel {
            wanted: one.clone(),
            failures_seen: channel.stats().failures,
            unopened: inheritance.unopened,
            channel,
            place,
        })
    }

    /// How `leftover` was open before this reload, if it was.
    fn as_it_was(&self, leftover: &Leftover) -> Option<FileChannelConfig> {
        let mut closed = self.closed.values();
        closed.find_map(|closed| match &closed.was.place {
            Place::Disk(config) if overlap(&config.data_dirs, &leftover.dirs) => {
                Some((**config).clone())
            }
            _ => None,
        })
    }
}

/// Does a step of opening the named channels on a thread each, since each waits for its own syncs.
fn side_by_side<'a, T: Send, U: Send>(
    channels: impl Iterator<Item = (&'a str, T)>,
    step: impl Fn(T) -> anyhow::Result<U> + Sync,
) -> Vec<anyhow::Result<U>> {
    std::thread::scope(|scope| {
        let step = &step;
        let start = |(name, one)| {
            let thread = std::thread::Builder::new();
            (name, thread.spawn_scoped(scope, move || step(one)))
        };
        let threads: Vec<_> = channels.map(start).collect();
        let results = threads.into_iter().map(|(name, thread)| {
            let joined = thread?.join();
            let result = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            result.with_context(|| format!("channel {name} cannot be opened"))
        });
        results.collect()
    })
}

fn close_or_warn(name: &str, channel: &Channel) {
    if let Err(error) = channel.close() {
        warn!("channel {name}: {error}");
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
