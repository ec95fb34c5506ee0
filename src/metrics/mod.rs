//! What an agent counts, and the formats that it is shown in.
//!
//! Each component has a set of named counters, and all of them are exported.
//!
//! ```
//! use penstock::metrics::Counters;
//!
//! let counters = Counters::default();
//! let cut = counters.counter("lines cut");
//! cut.add(2);
//! assert_eq!(counters.list(), [("lines cut", 2)]);
//! ```

// Some figures are only shown over HTTP.
#![cfg_attr(not(feature = "net"), allow(dead_code))]

#[cfg(feature = "net")]
mod figures;
mod flow;
#[cfg(feature = "net")]
pub(crate) mod flume;
mod gist;
mod overview;
#[cfg(feature = "net")]
pub(crate) mod prometheus;
mod reading;
mod remedy;
mod snapshot;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

pub(crate) use flow::{Calls, Flow, Links, OpenLink, Outlook};
pub use gist::gist;
pub(crate) use overview::Audience;
pub use overview::{Backlog, Cursor, Overview, Part, Phase, Problem};
pub(crate) use reading::{ChannelReading, ComponentReading, Reading, Trouble};
pub use remedy::remedy;
pub use snapshot::{ComponentState, Health, Kind, LastError, Snapshot};

/// A count that only grows. Clones share it. Add once a batch, not once an event.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    /// Raises the count.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The counters of one component. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    named: Arc<Mutex<Vec<(&'static str, Counter)>>>,
    flow: Arc<Flow>,
}

impl Counters {
    /// The counter of that name, created on first use. This takes a lock, so keep the result.
    ///
    /// The agent's summary prints `COUNT NAME`, so choose a name that reads well there: "lines cut".
    /// For a count of one, the final `s` of its noun is left out.
    pub fn counter(&self, name: &'static str) -> Counter {
        let mut counters = self.named.lock();
        if let Some((_, counter)) = counters.iter().find(|(known, _)| *known == name) {
            return counter.clone();
        }
        let counter = Counter::default();
        counters.push((name, counter.clone()));
        counter
    }

    pub(crate) fn flow(&self) -> &Flow {
        &self.flow
    }

    /// Every name and count, in order of creation.
    pub fn list(&self) -> Vec<(&'static str, u64)> {
        let counters = self.named.lock();
        counters
            .iter()
            .map(|(name, counter)| (*name, counter.get()))
            .collect()
    }
}
