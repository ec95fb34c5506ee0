use std::fmt::Write;
use std::ops::Range;

use super::{Ending, Window};
use crate::event::{EventBatch, HeaderMap};

/// A batch takes no further event once its bodies have this many bytes.
const BATCH_BYTES: usize = 4 << 20;

/// Where a body lies.
enum Body {
    Input(Range<u64>),
    Text(Range<usize>),
}

/// The events found for one batch. Bodies stay where they are until their total is known.
#[derive(Default)]
pub(crate) struct Events {
    bodies: Vec<Body>,
    /// For each event, the position just past it.
    pub ends: Vec<u64>,
    /// Bodies that are not a plain stretch of the input.
    pub(super) text: Vec<u8>,
    body_bytes: usize,
    limit: usize,
    /// Where the first event starts.
    pub start: u64,
    /// Where the next event starts.
    pub position: u64,
    /// How often something too long was continued in another event.
    pub cuts: u64,
    /// Undecodable sequences that were replaced or left out.
    pub repairs: u64,
}

impl Events {
    /// Starts over, for up to `limit` events from `position`.
    pub fn reset(&mut self, position: u64, limit: usize) {
        self.bodies.clear();
        self.ends.clear();
        self.text.clear();
        self.text.shrink_to(2 * BATCH_BYTES);
        self.body_bytes = 0;
        self.limit = limit;
        self.start = position;
        self.position = position;
        self.cuts = 0;
        self.repairs = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.ends.len() >= self.limit || self.body_bytes >= BATCH_BYTES
    }

    /// Adds an event whose body is a stretch of the input.
    #[inline]
    pub(super) fn push_input(&mut self, start: u64, len: usize, end: u64) {
        self.push(Body::Input(start..start + len as u64), len, end);
    }

    /// Adds an event whose body is `text` from `start` on.
    pub(super) fn push_text(&mut self, start: usize, end: u64) {
        let range = start..self.text.len();
        self.push(Body::Text(range.clone()), range.len(), end);
    }

    #[inline]
    fn push(&mut self, body: Body, len: usize, end: u64) {
        self.bodies.push(body);
        self.ends.push(end);
        self.body_bytes += len;
        self.position = end;
    }

    /// The stretch of the input that holds all the bodies, if it holds little more than line ends besides.
    fn extent(&self) -> Option<Range<u64>> {
        let (Body::Input(first), Body::Input(last)) = (self.bodies.first()?, self.bodies.last()?)
        else {
            return None;
        };
        let most = self.body_bytes + 4 * self.bodies.len();
        (self.text.is_empty() && last.end - first.start <= most as u64)
            .then_some(first.start..last.end)
    }

    /// Copies the events out of `window`. The header `offset_header` gets where each one starts.
    pub fn to_batch(
        &self,
        window: &Window,
        headers: &mut HeaderMap,
        offset_header: Option<&str>,
    ) -> EventBatch {
        let input = window.input(Ending::Open);
        if let Some(extent) = self.extent().filter(|_| offset_header.is_none()) {
            let at = |offset| (offset - extent.start) as usize;
            let bodies = self.bodies.iter().map(|body| match body {
                Body::Input(range) => at(range.start)..at(range.end),
                Body::Text(_) => 0..0,
            });
            let bytes = &input.after(extent.start)[..at(extent.end)];
            return EventBatch::of_stretches(headers.view(), bytes, bodies);
        }
        let bodies = self.bodies.iter().map(|body| match body {
            Body::Input(range) => &input.after(range.start)[..(range.end - range.start) as usize],
            Body::Text(range) => &self.text[range.clone()],
        });
        let mut batch = EventBatch::with_capacity(self.bodies.len(), self.body_bytes);
        let Some(name) = offset_header else {
            batch.use_headers(headers.view());
            bodies.for_each(|body| batch.push_body(body));
            return batch;
        };
        let mut number = String::new();
        for (body, start) in bodies.zip(std::iter::once(&self.start).chain(&self.ends)) {
            number.clear();
            let _ = write!(number, "{start}");
            headers.insert(name, &number);
            batch.use_headers(headers.view());
            batch.push_body(body);
        }
        batch
    }
}
