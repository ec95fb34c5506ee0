//! Every event to every channel.

use super::{Basis, Build, Route, Selector, resolve};
use crate::config::{Component, Settings, key, keys};
use crate::event::EventBatch;

keys! {
    KEYS;
    /// Channels that miss events, rather than hold up the source, while they are full or failing.
    OPTIONAL: Option<Vec<String>> = key("optional");
}

pub(super) const REPLICATING: Component<Build> = Component {
    alias: "replicating",
    classes: &["org.apache.flume.channel.ReplicatingChannelSelector"],
    help: "Sends every event to all of the source's channels.",
    keys: &[KEYS],
    configure: |_| Some(build),
};

struct Replicating([Route; 1]);

fn build(settings: &Settings, channels: &[String]) -> Option<Box<dyn Selector>> {
    let optional = resolve(
        settings,
        OPTIONAL,
        &settings.get(OPTIONAL).unwrap_or_default(),
        channels,
    );
    let required = (0..channels.len())
        .filter(|channel| !optional.contains(channel))
        .collect();
    Some(Box::new(Replicating([Route {
        required,
        optional,
        ..Route::default()
    }])))
}

impl Selector for Replicating {
    fn routes(&self) -> &[Route] {
        &self.0
    }

    fn select(&mut self, batch: &EventBatch, chosen: &mut Vec<usize>) {
        chosen.resize(chosen.len() + batch.len(), 0);
    }

    fn basis(&self) -> Basis<'_> {
        Basis::Nothing
    }
}
