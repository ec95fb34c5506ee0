//! The sink that discards.

use crate::config::{Component, key, keys};
use crate::deliver::Plan;
use crate::deliver::drain::Drain;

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
        let discarded = settings.counters().counter("events discarded");
        Some(Plan::new(move |context| {
            let discarded = discarded.clone();
            Drain::new(context, move |events| discarded.add(events.len() as u64))
        }))
    },
};
