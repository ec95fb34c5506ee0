//! One open channel, with its readers and the logs that they drain first.

use std::collections::BTreeSet;

use tracing::warn;

use super::manifest::Backlog;
use super::metrics::{Kind, reader_title};
use super::observer::Observed;
use super::open_reader::{OpenReader, other_logs};
use super::storage::{ReaderStorage, Storage};
use super::target::Wanted;
use crate::channel::{Channel, DEFAULT_READER, MemoryChannel, Stats};

#[derive(Clone)]
pub(super) struct OpenChannel {
    pub wanted: Wanted,
    pub storage: Storage,
    /// What its sources put into.
    pub channel: Channel,
    /// The logs that are to be emptied first, the oldest first.
    pub predecessors: Vec<(Backlog, Channel)>,
    /// With those that have no sink. In a log that has none, the default one stands in.
    pub readers: Vec<OpenReader>,
    /// All its logs and readers as one, for their figures.
    pub whole: Channel,
    /// How many of its failures its status has shown.
    pub failures_seen: u64,
}

/// The figures of a channel, and those of its readers in their order.
pub(super) struct Figures {
    pub whole: Stats,
    pub readers: Vec<Stats>,
}

impl OpenChannel {
    /// The logs of its predecessors once each, without the one that it puts into.
    pub fn other_logs(&self) -> Vec<Channel> {
        other_logs(&self.channel, &self.predecessors)
    }

    /// Those, and then the one that it puts into.
    pub fn storages(&self) -> Vec<Storage> {
        let others = self.other_logs().into_iter().map(Storage::Disk);
        others.chain([self.storage.clone()]).collect()
    }

    pub fn reader(&self, name: &str) -> Option<&OpenReader> {
        self.readers.iter().find(|it| it.name == name)
    }

    /// Whether there is more to say of its readers than of itself.
    pub fn has_named_readers(&self) -> bool {
        self.readers.iter().any(|it| it.name != DEFAULT_READER)
    }

    /// What messages call one of its readers.
    pub fn title(&self, reader: &str) -> String {
        match self.has_named_readers() {
            true => format!("reader {}", reader_title(&self.wanted.name, reader)),
            false => format!("channel {}", self.wanted.name),
        }
    }

    /// Whether it is sending a predecessor's events to Kafka.
    pub fn is_forwarding(&self) -> bool {
        let reader = self.reader(DEFAULT_READER);
        !self.storage.is_local() && reader.is_some_and(|it| !it.predecessors.is_empty())
    }

    /// Brings `readers` in line with its logs, in which a tool can add and remove some. Those that
    /// it had before a reload are in `earlier`.
    pub fn find_readers(&mut self, earlier: Option<&Self>) -> crate::Result<()> {
        let mut names = BTreeSet::new();
        for storage in self.storages() {
            let own = storage.readers();
            names.extend(own.is_empty().then(|| DEFAULT_READER.to_owned()));
            names.extend(own.into_keys());
        }
        let served = self.wanted.membership.readers();
        (self.readers).retain(|it| names.contains(&it.name) || served.contains(&*it.name));
        for name in names {
            if self.reader(&name).is_none() {
                let earlier = earlier.and_then(|it| it.reader(&name));
                let reader = self.open_reader(&name, earlier)?;
                self.readers.push(reader);
            }
        }
        self.readers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    /// It is added to no log.
    fn open_reader(&self, name: &str, earlier: Option<&OpenReader>) -> crate::Result<OpenReader> {
        let (mut parts, mut own) = (Vec::new(), None);
        for storage in self.storages() {
            own = match name == DEFAULT_READER && storage.readers().is_empty() {
                true => Some(storage.plain()),
                false => storage.existing_reader(name)?,
            };
            parts.extend(own.clone());
        }
        let part_of = |(backlog, log): &(Backlog, Channel)| {
            let part = parts.iter().find(|it| it.storage.channel().is_same(log))?;
            Some((backlog.clone(), part.handle.clone()))
        };
        let predecessors = self.predecessors.iter().filter_map(part_of).collect();
        // A Kafka channel cannot go on with a named reader that its predecessor has.
        let empty = || Storage::Memory(MemoryChannel::new(*self.channel.limits())).plain();
        let ReaderStorage { storage, handle } = own.unwrap_or_else(empty);
        let handle = match storage.is_local() {
            true => handle.counted_in(&self.channel),
            false => self.channel.clone(),
        };
        let own = ReaderStorage { storage, handle };
        Ok(OpenReader::new(name, own, predecessors, earlier))
    }

    /// Whether no reader needs its first predecessor any more.
    pub fn has_left_head(&self) -> bool {
        self.predecessors.first().is_some_and(|(backlog, log)| {
            let mut ahead = self.readers.iter().flat_map(|it| &it.predecessors);
            let part =
                (self.channel).preceded_by(&log.overall(), backlog.end, backlog.origin.clone());
            ahead.all(|(it, _)| it != backlog) && part.stats().events == 0
        })
    }

    pub fn observed_readers(&self) -> impl Iterator<Item = Observed> {
        let shown = self.readers.iter().filter(|_| self.has_named_readers());
        shown.map(|it| Observed {
            kind: Kind::Reader,
            name: reader_title(&self.wanted.name, &it.name),
            alias: "",
            channels: vec![self.wanted.name.clone()],
            reader: Some(it.name.clone()),
            status: it.status.clone(),
        })
    }

    pub fn figures(&self) -> Figures {
        Figures {
            whole: self.whole.stats(),
            readers: self.readers.iter().map(|it| it.whole.stats()).collect(),
        }
    }

    /// Closes its predecessors.
    pub fn close_others(&self) {
        (self.other_logs().iter()).for_each(|it| close_or_warn(&self.wanted.name, it));
    }
}

pub(super) fn close_or_warn(name: &str, channel: &Channel) {
    if let Err(error) = channel.close() {
        warn!("channel {name}: {error}");
    }
}
