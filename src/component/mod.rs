//! What all sources, channels and sinks share.

mod activity;
mod error;
pub mod metrics;

pub use activity::Activity;
pub use error::{Error, ErrorKind};
