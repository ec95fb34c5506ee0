//! The sink that discards.

use crate::component::metrics::{EVENTS_DISCARDED, Metric};
use crate::config::{Component, key, keys};
use crate::deliver::Plan;
use crate::deliver::drain::Drain;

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
    keys: &[KEYS],
    configure: |settings| {
        let discarded = settings.counters().counter(&DISCARDED);
        Some(Plan::new(move |context| {
            let discarded = discarded.clone();
            Drain::new(context, move |events| discarded.add(events.len() as u64))
        }))
    },
};
