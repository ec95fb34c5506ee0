//! What all sources, channels and sinks share.

mod activity;
mod backoff;
mod error;
mod health;
mod id;
pub mod metrics;
mod need;
pub(crate) mod resources;

pub use activity::Activity;
pub use backoff::Backoff;
pub use error::{Error, ErrorKind};
pub use health::{Dependency, WaitGuard};
pub use id::{ComponentId, Role};
pub use need::Need;
