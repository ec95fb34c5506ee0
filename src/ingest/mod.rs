//! The way from a source to its channels: interceptors, selectors, fan-out and dead letters.

mod configure;
pub(crate) mod cursor_names;
mod dead_letters;
pub(crate) mod file;
pub(crate) mod follow;
pub mod interceptor;
#[cfg(feature = "net")]
pub mod network;
pub(crate) mod quotas;
mod replay;
mod routing;
pub mod selector;
#[cfg(feature = "net")]
pub(crate) mod socket;
pub mod source;
mod tap;
mod trace;
mod writer;

pub use dead_letters::{
    ORIGIN_HEADER, REASON_HEADER, SideChannel, TIME_HEADER, annotate, time_header,
};
pub(crate) use replay::store;
pub use replay::{Replay, ReplayTarget};
pub use routing::{DryRun, Routing};
pub(crate) use tap::{Listener, Tap};
pub use trace::{Fate, Sample, Trace};
pub use writer::{
    BatchId, ChannelWriter, Destinations, Hop, Position, Resume, SourceRange, StreamId,
};
pub(crate) use writer::{Handover, SavedCursors, StreamCursor};
