//! What a channel keeps its events in, as far as the agent must tell the kinds apart.

use std::collections::BTreeMap;

use crate::channel::cursors::CursorChanges;
use crate::channel::{Channel, Cursors, Events, MemoryChannel, Stats};
use crate::ingest::cursor_names;

#[derive(Clone)]
pub(super) enum Storage {
    Memory(MemoryChannel),
    Disk(Channel),
    #[cfg(feature = "kafka")]
    Kafka(crate::connectors::kafka::channel::KafkaChannel),
}

impl Storage {
    pub fn channel(&self) -> &Channel {
        match self {
            Self::Memory(memory) => memory,
            Self::Disk(channel) => channel,
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => &kafka.channel,
        }
    }

    /// The sources' cursors, without those of events that a crash would lose.
    pub fn secured_cursors(&self) -> crate::Result<Cursors> {
        match self {
            Self::Memory(memory) => Ok(memory.secured_cursors()),
            _ => self.channel().chain()?.cursors(cursor_names::SOURCES),
        }
    }

    /// Whether only this agent can take its events.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Memory(_) | Self::Disk(_))
    }

    pub fn change_cursors(&self, changes: CursorChanges) -> crate::Result<()> {
        self.plain().change_cursors(changes)
    }

    /// The part of its default reader, which this does not add to it.
    pub fn plain(&self) -> ReaderStorage {
        ReaderStorage {
            storage: self.clone(),
            handle: self.channel().clone(),
        }
    }

    /// Adds the reader if it is new.
    pub fn reader(&self, name: &str) -> crate::Result<ReaderStorage> {
        Ok(ReaderStorage {
            storage: self.clone(),
            handle: self.channel().reader(name)?,
        })
    }

    pub fn existing_reader(&self, name: &str) -> crate::Result<Option<ReaderStorage>> {
        let exists = self.readers().contains_key(name);
        exists.then(|| self.reader(name)).transpose()
    }

    pub fn readers(&self) -> BTreeMap<String, Stats> {
        let all = self.channel().readers().into_iter();
        all.map(|it| (it.name, it.stats)).collect()
    }

    /// Gives `keep` the events that closing would lose, if there are any. Once it has made them
    /// durable their puts are secured, and the channel takes no more.
    pub fn set_aside(
        &self,
        keep: impl FnOnce(&Events) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        match self {
            Self::Memory(memory) => memory.set_aside(keep),
            Self::Disk(_) => Ok(()),
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.set_aside(keep),
        }
    }
}

/// One reader's events and cursors in a [`Storage`].
#[derive(Clone)]
pub(super) struct ReaderStorage {
    pub storage: Storage,
    pub handle: Channel,
}

impl ReaderStorage {
    /// Returns once the changes are durable. As a take, it waits neither for room nor for events.
    fn change_cursors(&self, changes: CursorChanges) -> crate::Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut take = self.handle.take()?;
        changes
            .into_iter()
            .try_for_each(|(name, value)| match value {
                Some(value) => take.set_cursor(name, value),
                None => take.remove_cursor(name),
            })?;
        take.commit()?;
        match &self.storage {
            Storage::Memory(memory) => memory.save_cursors(),
            _ => Ok(()),
        }
    }

    /// Sets those of `cursors` whose names are `wanted`.
    pub fn copy_cursors(&self, cursors: &Cursors, wanted: fn(&str) -> bool) -> crate::Result<()> {
        let wanted = cursors.iter().filter(|(name, _)| wanted(name));
        self.change_cursors(
            wanted
                .map(|(name, it)| (name.into(), Some(it.into())))
                .collect(),
        )
    }

    /// Moves the cursors whose names start with `prefix` to `next`.
    pub fn move_cursors(&self, prefix: &str, next: &Self) -> anyhow::Result<()> {
        if self.handle.is_same(&next.handle) {
            return Ok(());
        }
        let cursors = self.handle.chain()?.cursors(prefix)?;
        next.copy_cursors(&cursors, |_| true)?;
        Ok(self.change_cursors(cursors.iter().map(|it| (it.0.into(), None)).collect())?)
    }
}
