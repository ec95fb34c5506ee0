//! The agent: turns a configuration into a [`Plan`], and runs that.
//!
//! ```
//! use penstock::agent::{Agent, Plan, State, Until};
//! use penstock::config::{Diagnostics, Document, Environment};
//!
//! let text = "
//!     a1.sources = r1
//!     a1.channels = c1
//!     a1.sinks = k1
//!     a1.sources.r1.type = exec
//!     a1.sources.r1.command = echo hello
//!     a1.sources.r1.channels = c1
//!     a1.channels.c1.type = file
//!     a1.sinks.k1.type = null
//!     a1.sinks.k1.channel = c1";
//! let (mut document, mut diagnostics) = (Document::default(), Diagnostics::default());
//! document.add("example", text.as_bytes(), &mut diagnostics);
//! let dir = tempfile::tempdir()?;
//! let state = State::new("a1", Some(dir.path()), &[]);
//! let plan = Plan::new(&document, "a1", &Environment::default(), state, &mut diagnostics);
//! assert_eq!(diagnostics.errors(), 0);
//!
//! let report = Agent::open(plan)?.run(Until::Idle);
//! assert!(report.to_string().contains("1 in, 1 out"));
//! # anyhow::Ok(())
//! ```

mod changes;
mod control;
mod directories;
mod idle;
mod launch;
mod manifest;
mod manifest_file;
pub mod metrics;
pub mod monitor;
mod observer;
mod open;
mod open_channel;
mod open_channels;
mod plan;
mod records;
mod reference;
mod reload;
mod replay;
mod report;
mod run;
mod side_channels;
#[cfg(test)]
#[path = "../../tests/internal/agent_state.rs"]
mod simulation;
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
pub use control::{Notice, Reloader, Stopper};
pub use observer::Observer;
pub use open::Agent;
pub use plan::Plan;
pub use reference::{descriptions, reference_page};
pub use report::Report;
pub use run::{STOP_LIMIT, Until};
pub use state::State;
pub use topology::{Topology, mermaid};
