//! How many events a source that reads in bulk sends at a time.

use crate::config::{Key, Settings};
use crate::route::Outlet;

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
    pub fn enough(self, outlet: &Outlet) -> usize {
        self.events.min(outlet.max_batch_events())
    }

    /// How many to send, if they are at hand anyway.
    pub fn most(self, outlet: &Outlet) -> usize {
        match self.is_chosen {
            true => self.enough(outlet),
            false => self.enough(outlet).max(outlet.bulk_events()),
        }
    }
}
