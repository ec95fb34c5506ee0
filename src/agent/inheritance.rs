//! The leftovers that a channel finds under its name when it opens.

use anyhow::{anyhow, bail};
use tracing::error;

use super::State;
use super::channels::ChannelConfig;
use super::leftovers::{Leftover, Unattended};
use super::open_channels::{OpenChannel, Place, Wanted};
use super::packing::LEND_KEY;
use super::status::last_error;
use crate::channel::{Channel, Error, FileChannel, FileChannelConfig};

/// A leftover that is open.
pub(super) struct Bequest {
    pub leftover: Leftover,
    pub channel: Channel,
    pub config: FileChannelConfig,
}

/// A channel's leftovers, the one with the oldest events first.
#[derive(Default)]
pub(super) struct Inheritance {
    pub bequests: Vec<Bequest>,
    /// Those that cannot be opened.
    pub unopened: Vec<Unattended>,
}

impl Inheritance {
    /// Opens the leftovers for `one` of `all`. `as_it_was` says how this reload found one open.
    pub fn open(
        one: &Wanted,
        all: &[Wanted],
        state: &State,
        is_undoing: bool,
        as_it_was: impl Fn(&Leftover) -> Option<FileChannelConfig>,
    ) -> anyhow::Result<Self> {
        let (name, mut found) = (&one.name, Self::default());
        for leftover in Leftover::all(state) {
            if leftover.channel != *name || all.iter().any(|it| it.claims(&leftover.dirs)) {
                continue;
            }
            let config = as_it_was(&leftover);
            let mut config = config.unwrap_or_else(|| state.leftover_config(&leftover.dirs));
            (config.create, config.checkpoint_dir) = (false, None);
            config.limits = *one.config.limits();
            state.side_keys.lend(&mut config);
            match Bequest::open(leftover.clone(), config) {
                Ok(bequest) => found.bequests.push(bequest),
                // A crash came between the note and the events, so there are none.
                Err(Error::NotFound(_)) if leftover.own_dir().is_some() => leftover.discard()?,
                // An undoing that fails would end the agent.
                Err(error @ Error::MissingKey { .. }) if !is_undoing => match one.config {
                    ChannelConfig::Memory(_) => return Err(cannot_stand_in(&error)),
                    _ => bail!("an earlier channel of its name left events: {error}; {LEND_KEY}"),
                },
                Err(error) => {
                    let problem = anyhow!(
                        "channel {name} has events in {}, which cannot be read: {error}. Mend \
                         that and restart the agent; or to give them up, delete {:?}",
                        leftover.place(),
                        leftover.note
                    );
                    error!("{problem}");
                    let error = Some(last_error(&problem));
                    found.unopened.push(Unattended { leftover, error });
                }
            }
        }
        Ok(found)
    }

    /// What a memory channel must use instead of memory, where events that were acknowledged as
    /// durable would no longer be. `restored` is the channel that an undoing brings back.
    pub fn stand_in(
        &mut self,
        state: &State,
        restored: Option<&OpenChannel>,
    ) -> anyhow::Result<Option<Bequest>> {
        let has_events = |it: &Bequest| it.channel.stats().events > 0;
        let Some(index) = self.bequests.iter().position(has_events) else {
            return Ok(None);
        };
        let Bequest {
            leftover, config, ..
        } = &self.bequests[index];
        match (state.side_keys.expect_to_cover(config), restored) {
            (Ok(()), _) => Ok(Some(self.bequests.remove(index))),
            (Err(error), None) => Err(cannot_stand_in(&error)),
            // The refused plan has encrypted them with a key of its own, so they move once more.
            (Err(_), Some(restored)) => {
                let fresh = Leftover::note(state, &leftover.channel, None)?;
                let mut config = state.leftover_config(&fresh.dirs);
                config.limits = *restored.wanted.config.limits();
                if let Place::Disk(earlier) = &restored.place {
                    config.encryption = earlier.encryption.clone();
                }
                Ok(Some(Bequest::open(fresh, config)?))
            }
        }
    }
}

impl Bequest {
    fn open(leftover: Leftover, config: FileChannelConfig) -> Result<Self, Error> {
        Ok(Self {
            channel: FileChannel::open_with(config.clone())?.into(),
            leftover,
            config,
        })
    }
}

/// For a memory channel with a backlog on disk whose key the configuration lacks.
pub(super) fn cannot_stand_in(error: &Error) -> anyhow::Error {
    anyhow!(
        "it has events on disk, and a memory channel has no keys: {error}; keep it a file channel \
         with its `encryption.*` until they are delivered, or {LEND_KEY}"
    )
}
