//! What an agent shows of itself, and the formats that it is shown in.

// Some figures are only shown over HTTP.
#![cfg_attr(not(feature = "net"), allow(dead_code))]

#[cfg(feature = "net")]
mod figures;
#[cfg(feature = "net")]
pub(crate) mod flume;
mod overview;
#[cfg(feature = "net")]
pub(crate) mod prometheus;
mod sample;
mod snapshot;

pub(crate) use overview::Audience;
pub use overview::{Backlog, Cause, Component, Cursor, History, Loss, Overview, Problem};
pub(crate) use sample::{ChannelSample, ComponentSample, Fault, Sample};
pub use sample::{Level, Totals};
pub(crate) use snapshot::reader_title;
pub use snapshot::{ComponentState, Health, Kind, LastError, Phase, Snapshot};

pub use crate::component::metrics::{Counter, Counters};

/// `text` without the secrets that a configuration has put into it.
pub(crate) fn conceal(text: &str) -> String {
    crate::config::redact(text, crate::config::Secrecy::Certain).into()
}
