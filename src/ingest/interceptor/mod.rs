//! Interceptors change or drop a source's events before they are routed.

mod edit;
mod json;
#[cfg(feature = "lua")]
mod lua;
mod regex_extractor;
mod regex_filter;
mod remove_header;
mod search_replace;
mod stamps;
mod zone;

use crate::config::{Settings, Table};
use crate::event::EventBatch;

/// Every type of interceptor.
pub const ALL: Table<Box<dyn Interceptor>> = Table {
    kind: "interceptor",
    components: &[
        stamps::TIMESTAMP,
        stamps::HOST,
        stamps::STATIC,
        stamps::UUID,
        remove_header::REMOVE_HEADER,
        regex_filter::REGEX_FILTER,
        regex_extractor::REGEX_EXTRACTOR,
        search_replace::SEARCH_REPLACE,
        json::JSON,
        #[cfg(feature = "lua")]
        lua::LUA,
    ],
};

/// Whether a source has an interceptor to which a part of a record is useless. Flume's own are not
/// counted, since configurations made for them expect Flume's limit on lines.
pub(crate) fn any_parses_records(source: &Settings) -> bool {
    let mut types = source
        .words("interceptors")
        .flat_map(|name| source.words(&format!("interceptors.{name}.type")));
    types.any(|name| name.eq_ignore_ascii_case("json") || name.eq_ignore_ascii_case("lua"))
}

/// Changes or drops events, a batch at a time.
pub trait Interceptor: Send {
    /// Edits `batch` in place: headers, bodies, and [`EventBatch::retain`] to drop events. An event
    /// that it cannot handle stays in the batch and is named in `rejections`.
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>);

    /// How far the same event always gives the same result, even after a restart.
    fn repeatability(&self) -> Repeatability<'_> {
        Repeatability::Always
    }

    /// Whether it may remove or mask anything, so that no event may be let past it.
    fn may_conceal(&self) -> bool {
        true
    }

    /// What its results depend on besides the event and its keys, such as a script or the time
    /// zone. A change to that counts as a change to the routing.
    fn outside_input(&self) -> &[u8] {
        &[]
    }
}

/// Sends an event to dead letters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// The event's index in the batch as the interceptor leaves it.
    pub index: usize,
    /// Why, for the operator.
    pub reason: String,
}

/// Whether a replayed event will be treated as it was the first time. Where that cannot be relied
/// on, a crash duplicates events rather than risk skipping them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeatability<'a> {
    /// The result depends only on the event and the configuration.
    Always,
    /// So it does, except for the value of this header: a time, an address or a random id.
    ExceptHeader(&'a str),
    /// Anything may differ.
    Never,
}
