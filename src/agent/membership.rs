//! Which reader each sink of a channel takes for, as the configuration has it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::channel::{DEFAULT_READER, Limits};
use crate::config::Settings;
use crate::connectors::channel::{ChannelConfig, SINK_CHANNEL, SINK_READER};
use crate::deliver::group;

/// One channel's sinks, also those that have errors.
#[derive(Clone, Default)]
pub(super) struct Membership {
    /// Each sink's reader. `None` if its key is not valid.
    pub sinks: BTreeMap<String, Option<String>>,
    /// The sinks whose channel is not known, since that key is not valid.
    pub unplaced: BTreeSet<String>,
}

impl Membership {
    /// Reports the sinks that name a reader which `channel` cannot have.
    pub fn of(
        channel: &str,
        config: &ChannelConfig,
        sinks: &[Settings],
        channels: &[Settings],
    ) -> Self {
        let (mut membership, mut readers) = (Self::default(), BTreeSet::new());
        for sink in sinks {
            let (name, wanted) = (sink.name().to_owned(), sink.get(SINK_CHANNEL).0);
            if channels.iter().all(|it| it.name() != wanted) {
                membership.unplaced.insert(name);
                continue;
            } else if wanted != channel {
                continue;
            }
            let mut reader = sink.try_get(SINK_READER).map(|it| it.0);
            if !config.is_local() && reader.take_if(|it| it != DEFAULT_READER).is_some() {
                sink.error(
                    SINK_READER,
                    format!("channel {channel} is a Kafka channel, which has no named readers"),
                    "give this sink a Kafka channel of its own on the same topic, with another kafka.consumer.group.id",
                );
            }
            let is_one_too_many =
                |it: &mut String| !readers.contains(it) && readers.len() >= Limits::READERS;
            if reader.take_if(is_one_too_many).is_some() {
                sink.error(
                    SINK_READER,
                    format!("a channel has at most {} readers", Limits::READERS),
                    "move some of its sinks to another channel",
                );
            }
            readers.extend(reader.clone());
            membership.sinks.insert(name, reader);
        }
        membership
    }

    pub fn readers(&self) -> BTreeSet<&str> {
        self.sinks.values().flatten().map(|it| &**it).collect()
    }

    /// It differs if the channel's readers have to be looked at. That needs the channel at rest.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        if self.readers().iter().any(|it| *it != DEFAULT_READER) {
            self.sinks.hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// A group's sinks stand in for each other, which those of different readers cannot.
pub(super) fn check_group(group: &Settings, sinks: &[Settings]) {
    let (members, mut readers) = (group.get(group::SINKS), BTreeMap::new());
    for sink in sinks
        .iter()
        .filter(|it| members.iter().any(|name| name == it.name()))
    {
        let (name, reader) = (sink.name(), sink.get(SINK_READER).0);
        let first = readers.entry(sink.get(SINK_CHANNEL).0);
        let (other, others_reader) = first.or_insert((name, reader.clone()));
        if *others_reader != reader {
            group.error(
                group::SINKS,
                format!("`{other}` and `{name}` take from one channel for different readers, so neither can stand in for the other"),
                "give them the same `reader`, or take them out of the group",
            );
        }
    }
}
