//! Interceptors change or drop a source's events before they are routed.

use crate::event::EventBatch;

/// Changes or drops events, a batch at a time.
pub trait Interceptor: Send {
    /// Edits `batch` in place: headers, bodies, and [`EventBatch::retain`] to drop events. An event
    /// that it cannot handle stays in the batch and is named in `rejections`.
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>);

    /// How far the same event always gives the same result, even after a restart.
    fn repeatability(&self) -> Repeatability<'_> {
        Repeatability::Always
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
