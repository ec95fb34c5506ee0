//! Showing samples of a source's events to listeners.
//!
//! The source never waits for one. It copies only as many events as some listener has asked for, so
//! one that stalls costs nothing.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::trace::{Trace, Tracer};
use crate::event::EventBatch;

/// The most events that a listener can ask for at once.
const MAX_EVENTS: usize = 100;
/// How much is copied of an event's body, and of its headers.
const SAMPLE_BYTES: usize = 16 << 10;

#[derive(Default)]
struct Inbox {
    wanted: usize,
    traces: Vec<Trace>,
}

/// Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Tap(Arc<Mutex<Vec<Weak<Mutex<Inbox>>>>>);

impl Tap {
    fn for_each_inbox(&self, mut visit: impl FnMut(&mut Inbox)) {
        if let Some(mut inboxes) = self.0.try_lock() {
            inboxes.retain(|it| it.strong_count() > 0);
            for inbox in inboxes.iter().filter_map(Weak::upgrade) {
                inbox.try_lock().iter_mut().for_each(|it| visit(it));
            }
        }
    }

    pub(super) fn tracer(&self, batch: &EventBatch) -> Tracer {
        let mut wanted = 0;
        self.for_each_inbox(|inbox| wanted = wanted.max(inbox.wanted));
        Tracer::new(batch, wanted, SAMPLE_BYTES)
    }

    pub(super) fn publish(&self, traces: Vec<Trace>) {
        if !traces.is_empty() {
            self.for_each_inbox(|inbox| {
                let given = &traces[..traces.len().min(inbox.wanted)];
                inbox.wanted -= given.len();
                inbox.traces.extend_from_slice(given);
            });
        }
    }
}

/// Dropping it ends the sampling.
#[derive(Default)]
pub(crate) struct Listener(Arc<Mutex<Inbox>>);

impl Listener {
    /// The samples since the last call. Up to `events` are gathered from `tap` for the next.
    pub fn collect(&self, tap: &Tap, events: usize) -> Vec<Trace> {
        let (own, mut inboxes) = (Arc::downgrade(&self.0), tap.0.lock());
        if !inboxes.iter().any(|it| it.ptr_eq(&own)) {
            inboxes.push(own);
        }
        drop(inboxes);
        let mut inbox = self.0.lock();
        inbox.wanted = events.min(MAX_EVENTS);
        std::mem::take(&mut inbox.traces)
    }
}
