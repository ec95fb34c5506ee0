//! How many events a source that reads in bulk sends at a time.

use crate::config::{Key, Settings};
use crate::ingest::ChannelWriter;

/// A source's `batchSize`. A batch costs as much as a hundred events do, so unless the user chose
/// its size, it takes all the events that one read has brought.
#[derive(Clone, Copy)]
pub(crate) struct BatchSize {
    events: usize,
    pub is_chosen: bool,
}

impl BatchSize {
    pub fn configure(settings: &Settings, key: Key<usize>) -> Self {
        Self {
            events: settings.get(key),
            is_chosen: settings.is_set(key),
        }
    }

    /// How many events to read or wait for.
    pub fn enough(self, writer: &ChannelWriter) -> usize {
        self.events.min(writer.max_batch_events())
    }

    /// How many to send, if they are at hand anyway.
    pub fn most(self, writer: &ChannelWriter) -> usize {
        match self.is_chosen {
            true => self.enough(writer),
            false => self.enough(writer).max(writer.bulk_events()),
        }
    }
}
