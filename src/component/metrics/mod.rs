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

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::config::{Secrecy, clip, redact};

pub(crate) use flow::{Calls, Flow, Links, OpenLink, Outlook};
pub use gist::gist;
pub(crate) use overview::Audience;
pub use overview::{Backlog, Cursor, Loss, Overview, Part, Phase, Problem};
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

/// An amount that rises and falls. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<AtomicU64>);

impl Gauge {
    /// Replaces the amount.
    pub fn set(&self, amount: u64) {
        self.0.store(amount, Ordering::Relaxed);
    }

    /// The amount that was last set.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// How many losses of a component are kept by name.
const LOSSES_KEPT: usize = 10;
const LOSS_NAME_BYTES: usize = 4096;

/// When, what, and how many bytes if that is known.
type LossRecord = (SystemTime, String, Option<u64>);
type Named<T> = Arc<Mutex<Vec<(&'static str, T)>>>;

/// The counters and gauges of one component. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    named: Named<Counter>,
    gauges: Named<Gauge>,
    losses: Arc<Mutex<VecDeque<LossRecord>>>,
    flow: Arc<Flow>,
}

impl Counters {
    /// The counter of that name, created on first use. This takes a lock, so keep the result.
    ///
    /// The agent's summary prints `COUNT NAME`, so choose a name that reads well there: "lines cut".
    /// For a count of one, the final `s` of its noun is left out.
    pub fn counter(&self, name: &'static str) -> Counter {
        find_or_add(&self.named, name)
    }

    /// The gauge of that name, such as "unread bytes". It is named and kept like a counter.
    pub fn gauge(&self, name: &'static str) -> Gauge {
        find_or_add(&self.gauges, name)
    }

    /// Counts input that is gone unread, as "lost files" and "lost bytes". `penstock status` shows
    /// the latest names, and the network none.
    pub fn report_loss(&self, name: &str, bytes: Option<u64>) {
        self.counter("lost files").add(1);
        self.counter("lost bytes").add(bytes.unwrap_or(0));
        let name = clip(&redact(name, Secrecy::Possible), LOSS_NAME_BYTES).to_string();
        let mut losses = self.losses.lock();
        if losses.len() == LOSSES_KEPT {
            losses.pop_front();
        }
        losses.push_back((SystemTime::now(), name, bytes));
    }

    pub(crate) fn flow(&self) -> &Flow {
        &self.flow
    }

    /// Every counter's name and count, in order of creation.
    pub fn list(&self) -> Vec<(&'static str, u64)> {
        let counters = self.named.lock();
        (counters.iter().map(|(name, it)| (*name, it.get()))).collect()
    }

    /// Every gauge's name and amount, in order of creation.
    pub fn gauges(&self) -> Vec<(&'static str, u64)> {
        let gauges = self.gauges.lock();
        (gauges.iter().map(|(name, it)| (*name, it.get()))).collect()
    }
}

fn find_or_add<T: Clone + Default>(all: &Named<T>, name: &'static str) -> T {
    let mut all = all.lock();
    if let Some((_, found)) = all.iter().find(|(known, _)| *known == name) {
        return found.clone();
    }
    let new = T::default();
    all.push((name, new.clone()));
    new
}
