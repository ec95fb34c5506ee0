//! The agent: turns a configuration into a [`Plan`], and runs that.

mod changes;
mod control;
mod directories;
pub(crate) mod embedded;
mod idle;
mod launch;
mod lending;
mod manifest;
mod manifest_file;
mod membership;
pub mod metrics;
pub mod monitor;
mod observer;
mod offer;
mod open;
mod open_channel;
mod open_channels;
mod open_reader;
mod orders;
mod plan;
mod records;
mod reference;
mod reload;
mod replay;
mod report;
mod roster;
mod run;
mod side_channels;
#[cfg(test)]
#[path = "../../tests/internal/agent_state.rs"]
mod simulation;
pub mod socket;
mod source_cursors;
mod state;
mod status;
mod storage;
mod supervised;
mod target;
mod topology;
mod trial;
mod worker;

pub use changes::Changes;
pub use control::{Notice, Order, Reloader, Stopper};
pub use observer::Observer;
pub use open::Agent;
pub use plan::Plan;
pub use reference::{descriptions, reference_page};
pub use report::Report;
pub use run::{STOP_LIMIT, Until};
pub use state::State;
pub use topology::{Topology, mermaid};
