//! Selectors choose the channels for each event.

mod load_balancing;
mod multiplexing;
mod replicating;

use crate::config::{KeyName, Settings, Table};
use crate::event::EventBatch;

/// Makes a selector from the settings under `selector.` and the names of the source's channels.
pub type Build = fn(&Settings, &[String]) -> Option<Box<dyn Selector>>;

/// Every type of selector.
pub const ALL: Table<Build> = Table {
    kind: "selector",
    components: &[
        replicating::REPLICATING,
        multiplexing::MULTIPLEXING,
        load_balancing::LOAD_BALANCING,
    ],
};

/// Gives each event one of a fixed list of routes.
pub trait Selector: Send {
    /// Every route that it can choose.
    fn routes(&self) -> &[Route];

    /// Appends each event's index into [`Selector::routes`] to `chosen`.
    fn select(&mut self, batch: &EventBatch, chosen: &mut Vec<usize>);

    /// What the choice depends on.
    fn basis(&self) -> Basis<'_>;
}

/// Where an event goes. Channels are indexes into the source's `channels`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// Channels that must take it: the source waits for them.
    pub required: Vec<usize>,
    /// Channels that miss it, counted, if they stay full or fail.
    pub optional: Vec<usize>,
    /// What else happens to it if `required` and `optional` are both empty.
    pub unrouted: Unrouted,
}

/// What becomes of an event that no channel is chosen for. It is counted either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unrouted {
    /// It goes to the agent's channel of unrouted events.
    #[default]
    Keep,
    /// The configuration asks for it to be dropped.
    Drop,
}

/// What a selector's choice depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis<'a> {
    /// Nothing: every event takes the same route.
    Nothing,
    /// The value of this header.
    Header(&'a str),
    /// Chance, or the events before it.
    Chance,
}

/// The indexes among `channels` of the `names` that `key` lists. Any other name is an error.
fn resolve(
    settings: &Settings,
    key: impl KeyName,
    names: &[String],
    channels: &[String],
) -> Vec<usize> {
    let index = |name: &String| {
        let index = channels.iter().position(|channel| channel == name);
        if index.is_none() {
            settings.error(
                key.key_name(),
                format!(
                    "`{}` is not one of the source's channels",
                    name.escape_debug()
                ),
                "add it to the source's `channels`, or remove it here",
            );
        }
        index
    };
    names.iter().filter_map(index).collect()
}
