//! The way from a source to its channels: interceptors, selectors, fan-out and dead letters.

mod activity;
mod configure;
pub(crate) mod cursor_names;
mod dead_letters;
pub mod interceptor;
mod outlet;
mod replay;
mod routing;
pub mod selector;

pub use activity::Activity;
pub use dead_letters::{
    ORIGIN_HEADER, REASON_HEADER, SideChannel, TIME_HEADER, annotate, time_header,
};
pub use outlet::{BatchId, Destinations, Hop, Outlet, Position, Resume, StreamId, Stretch};
pub(crate) use outlet::{Handover, SavedCursors, StreamCursor};
pub use replay::Replay;
pub use routing::Routing;
