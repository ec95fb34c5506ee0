//! Running an interceptor that looks at one event at a time.

use anyhow::Result;

use super::Rejection;
use crate::event::{EventBatch, EventRef, HeaderMap};

/// What becomes of an event that could be handled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Keep,
    Drop,
}

/// The changes to one event. Its buffers serve the whole batch.
#[derive(Default)]
pub(super) struct Edit {
    headers: HeaderMap,
    has_headers: bool,
    body: Vec<u8>,
    has_body: bool,
}

impl Edit {
    /// The event's new headers, which start as a copy of those of `from`.
    #[inline]
    pub fn headers(&mut self, from: EventRef<'_>) -> &mut HeaderMap {
        self.has_headers = true;
        self.headers.assign(from.headers);
        &mut self.headers
    }

    /// The event's new body, which starts empty.
    #[inline]
    pub fn body(&mut self) -> &mut Vec<u8> {
        if !std::mem::replace(&mut self.has_body, true) {
            self.body.clear();
        }
        &mut self.body
    }
}

/// Has `judge` edit or drop each event. Where it fails, the event is rejected as it was before.
#[inline]
pub(super) fn apply(
    batch: &mut EventBatch,
    rejections: &mut Vec<Rejection>,
    mut judge: impl FnMut(EventRef<'_>, &mut Edit) -> Result<Verdict>,
) {
    let mut edit = Edit::default();
    let mut dropped = Vec::new();
    for index in 0..batch.len() {
        let Some(event) = batch.get(index) else { break };
        (edit.has_headers, edit.has_body) = (false, false);
        match judge(event, &mut edit) {
            Ok(Verdict::Keep) => {
                if edit.has_headers {
                    batch.set_headers(index, edit.headers.view());
                }
                if edit.has_body {
                    batch.set_body(index, &edit.body);
                }
            }
            Ok(Verdict::Drop) => dropped.push(index),
            Err(reason) => rejections.push(Rejection {
                index: index - dropped.len(),
                reason: format!("{reason:#}"),
            }),
        }
    }
    if !dropped.is_empty() {
        let (mut dropped, mut indexes) = (dropped.into_iter().peekable(), 0..);
        batch.retain(|_| {
            indexes
                .next()
                .is_some_and(|index| dropped.next_if_eq(&index).is_none())
        });
    }
}
