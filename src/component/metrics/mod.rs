//! What a component counts. Each metric is declared as a constant, and all of them are exported.
//!
//! ```
//! use penstock::internal::component::metrics::{Counters, Metric};
//!
//! const RETRIES: Metric = Metric::counter("retries_total", ["retry", "retries"], "Requests sent again.");
//!
//! let counters = Counters::default();
//! counters.counter(&RETRIES).add(2);
//! assert_eq!(counters.value(&RETRIES), Some(2));
//! ```

// Some counts are only shown over HTTP.
#![cfg_attr(not(feature = "net"), allow(dead_code))]

mod common;
mod declared;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::health::SelfReport;

pub(crate) use common::{Calls, CommonCounters, Links, OpenLink, Retry};
pub use declared::*;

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

/// When, what, and how many bytes if that is known.
pub(crate) type LossRecord = (SystemTime, String, Option<u64>);

/// The metrics of one component, and what it says of its health. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    declared: Arc<Mutex<Vec<(&'static Metric, Counter)>>>,
    losses: Arc<Mutex<VecDeque<LossRecord>>>,
    common: Arc<CommonCounters>,
    delivered: Arc<AtomicU64>,
    pub(super) report: Arc<Mutex<SelfReport>>,
}

impl Counters {
    /// That counter, created on first use. This takes a lock, so keep the result.
    pub fn counter(&self, metric: &'static Metric) -> Counter {
        debug_assert_ne!(metric.kind, MetricKind::Gauge);
        self.find_or_add(metric)
    }

    /// That gauge, likewise.
    pub fn gauge(&self, metric: &'static Metric) -> Gauge {
        debug_assert_eq!(metric.kind, MetricKind::Gauge);
        Gauge(self.find_or_add(metric).0)
    }

    fn find_or_add(&self, metric: &'static Metric) -> Counter {
        let mut all = self.declared.lock();
        if let Some((_, found)) = all.iter().find(|(known, _)| known.name == metric.name) {
            return found.clone();
        }
        let new = Counter::default();
        all.push((metric, new.clone()));
        new
    }

    /// Counts input that is gone unread. `penstock status` shows the latest names.
    pub fn report_loss(&self, name: &str, bytes: Option<u64>) {
        self.counter(&LOST_FILES).add(1);
        self.counter(&LOST_BYTES).add(bytes.unwrap_or(0));
        let mut losses = self.losses.lock();
        if losses.len() == LOSSES_KEPT {
            losses.pop_front();
        }
        losses.push_back((SystemTime::now(), name.into(), bytes));
    }

    pub(crate) fn losses(&self) -> VecDeque<LossRecord> {
        self.losses.lock().clone()
    }

    pub(crate) fn common(&self) -> &CommonCounters {
        &self.common
    }

    /// A sink's events that have arrived: those whose takes are committed, less dead letters and
    /// discards. Those are counted ahead of their commit, so the highest result so far is kept.
    pub(crate) fn delivered(&self) -> u64 {
        let committed = self.common.committed.get();
        let undelivered = self.values().into_iter().filter(|it| it.0.is_undelivered);
        let delivered = committed.saturating_sub(undelivered.map(|it| it.1).sum());
        delivered.max(self.delivered.fetch_max(delivered, Ordering::Relaxed))
    }

    /// The metric's value, if the component has it.
    pub fn value(&self, metric: &Metric) -> Option<u64> {
        let all = self.declared.lock();
        let found = all.iter().find(|(known, _)| *known == metric);
        found.map(|(_, value)| value.get())
    }

    /// Every counter and gauge with its value, in order of creation.
    pub fn values(&self) -> Vec<(&'static Metric, u64)> {
        let all = self.declared.lock();
        all.iter().map(|(metric, it)| (*metric, it.get())).collect()
    }

    /// The same, by their plurals.
    pub fn list(&self) -> Vec<(&'static str, u64)> {
        let values = self.values().into_iter();
        values.map(|(metric, it)| (metric.plural, it)).collect()
    }
}
