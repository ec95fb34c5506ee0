//! What an agent shows of itself, and the formats that it is shown in.

// Some figures are only shown over HTTP.
#![cfg_attr(not(feature = "net"), allow(dead_code))]

#[cfg(feature = "net")]
mod figures;
#[cfg(feature = "net")]
pub(crate) mod flume;
mod gist;
mod overview;
#[cfg(feature = "net")]
pub(crate) mod prometheus;
mod reading;
mod remedy;
mod snapshot;

pub use gist::gist;
pub(crate) use overview::Audience;
pub use overview::{Backlog, Cursor, Loss, Overview, Part, Problem};
pub(crate) use reading::{ChannelReading, ComponentReading, Reading, Trouble};
pub use remedy::remedy;
pub use snapshot::{ComponentState, Health, Kind, LastError, Phase, Snapshot};

pub(crate) use crate::component::metrics::Outlook;
pub use crate::component::metrics::{Counter, Counters};

/// `text` without the secrets that a configuration has put into it.
pub(crate) fn conceal(text: &str) -> String {
    crate::config::redact(text, crate::config::Secrecy::Certain).into()
}
