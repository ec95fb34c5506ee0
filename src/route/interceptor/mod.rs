//! Interceptors change or drop a source's events before they are routed.

mod regex_extractor;
mod regex_filter;
mod remove_header;
mod stamps;

use std::fmt::Display;

use crate::config::Table;
use crate::event::{EventBatch, HeaderMap};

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
    ],
};

/// Changes or drops events, a batch at a time.
pub trait Interceptor: Send {
    /// Edits `batch` in place: headers, bodies, and [`EventBatch::retain`] to drop events. An event
    /// that it cannot handle stays in the batch and is named in `rejections`.
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>);

    /// How far the same event always gives the same result, even after a restart.
    fn repeatability(&self) -> Repeatability<'_> {
        Repeatability::Always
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

/// What becomes of one event.
enum Verdict {
    Keep,
    Drop,
    Reject(String),
}

/// Applies the verdict that `judge` gives on each event's body.
#[inline]
fn sift(
    batch: &mut EventBatch,
    rejections: &mut Vec<Rejection>,
    mut judge: impl FnMut(&[u8]) -> Verdict,
) {
    let mut kept = 0;
    batch.retain(|event| {
        match judge(event.body) {
            Verdict::Keep => {}
            Verdict::Drop => return false,
            Verdict::Reject(reason) => rejections.push(Rejection {
                index: kept,
                reason,
            }),
        }
        kept += 1;
        true
    });
}

/// Lets `edit` change each event's headers, given its body. If it fails, the event is rejected with
/// the headers it had.
#[inline]
fn edit_or_reject<E: Display>(
    batch: &mut EventBatch,
    rejections: &mut Vec<Rejection>,
    mut edit: impl FnMut(&mut HeaderMap, &[u8]) -> Result<(), E>,
) {
    let mut headers = HeaderMap::new();
    for index in 0..batch.len() {
        let Some(event) = batch.get(index) else { break };
        headers.assign(event.headers);
        match edit(&mut headers, event.body) {
            Ok(()) => batch.set_headers(index, headers.view()),
            Err(reason) => rejections.push(Rejection {
                index,
                reason: reason.to_string(),
            }),
        }
    }
}
