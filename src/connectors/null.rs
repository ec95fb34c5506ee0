//! The sink that discards.

use crate::channel::Events;
use crate::component::metrics::{EVENTS_DISCARDED, Metric};
use crate::config::{Component, key, keys};
use crate::deliver::Plan;
use crate::deliver::driver::{DRIVER_KEYS, Immediate};

/// Discarding is this sink's job, so unlike [`EVENTS_DISCARDED`] it counts as delivery.
const DISCARDED: Metric = Metric {
    is_undelivered: false,
    ..EVENTS_DISCARDED
};

keys! {
    KEYS;
    /// The sink takes whatever is ready.
    _BATCH_SIZE: () = key("batchSize");
    /// The count is in the agent's summary.
    _LOG_EVERY: () = key("logEveryNEvents");
}

pub(crate) const NULL: Component<Plan> = Component {
    alias: "null",
    classes: &["org.apache.flume.sink.NullSink"],
    help: "Discards every event.",
    keys: &[KEYS, DRIVER_KEYS],
    configure: |settings| {
        let discard = |_: &_| Immediate(|_: &Events| {});
        Some(Plan::driven_as(settings, &DISCARDED, discard))
    },
};
