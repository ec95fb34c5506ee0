//! Recording what a source's interceptors and selector do to some of its events.

use serde::{Deserialize, Serialize};

use super::selector::{Route, Unrouted};
use crate::config::clip;
use crate::event::{Event, EventBatch, EventRef};

/// A copy of an event, or of the front of a large one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    /// Whether some of it is left out.
    pub is_cut: bool,
}

impl Sample {
    /// The headers, and the body, each get up to `bytes`.
    fn of(event: EventRef<'_>, bytes: usize) -> Self {
        let (mut headers, mut left) = (Vec::new(), bytes);
        let mut is_cut = event.body.len() > bytes;
        for (name, value) in event.headers.iter() {
            let Some(room) = left.checked_sub(name.len() + 1) else {
                is_cut = true;
                break;
            };
            let kept = clip(value, room);
            (left, is_cut) = (room - kept.len(), is_cut || kept.len() < value.len());
            headers.push((name.into(), kept.into()));
        }
        let body = event.body[..event.body.len().min(bytes)].into();
        Self {
            headers,
            body,
            is_cut,
        }
    }

    /// What there is of it.
    pub fn to_event(&self) -> Event {
        let mut event = Event::new(self.body.clone());
        event.headers = self.headers.iter().cloned().collect();
        event
    }
}

/// Where an event's way through its source ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// In these channels.
    Routed {
        /// Those that must take it.
        required: Vec<String>,
        /// Those that miss it if they are full.
        optional: Vec<String>,
    },
    /// Among the unrouted events.
    Unrouted,
    /// This interceptor, or with `None` the selector, drops it.
    Dropped(Option<String>),
    /// Among the dead letters, for this reason.
    DeadLetter(String),
}

/// The way of one event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// As the source gave it.
    pub before: Sample,
    /// Each interceptor that passed it on, and how it was then.
    pub steps: Vec<(String, Sample)>,
    /// Its end.
    pub fate: Fate,
}

/// Follows the first events of a batch. Those that are still in it stay its first.
#[derive(Default)]
pub(super) struct Tracer {
    /// Each with its origin in the batch, and whether it is still there.
    traces: Vec<(usize, bool, Trace)>,
    sample_bytes: usize,
}

impl Tracer {
    pub fn new(batch: &EventBatch, events: usize, sample_bytes: usize) -> Self {
        let begin = |(index, event)| {
            let trace = Trace {
                before: Sample::of(event, sample_bytes),
                steps: Vec::new(),
                fate: Fate::Dropped(None),
            };
            (batch.origin(index), true, trace)
        };
        Self {
            traces: batch.iter().enumerate().take(events).map(begin).collect(),
            sample_bytes,
        }
    }

    pub fn end(&mut self, origin: usize, fate: Fate) {
        if let Ok(index) = self.traces.binary_search_by_key(&origin, |it| it.0) {
            let (_, is_open, trace) = &mut self.traces[index];
            (*is_open, trace.fate) = (false, fate);
        }
    }

    /// Call it once the events that the interceptor has rejected have ended.
    pub fn note_interceptor(&mut self, name: &str, batch: &EventBatch) {
        let mut events = batch.iter().enumerate().peekable();
        for (origin, is_open, trace) in self.traces.iter_mut().filter(|it| it.1) {
            match events.next_if(|(index, _)| batch.origin(*index) == *origin) {
                Some((_, event)) => {
                    (trace.steps).push((name.into(), Sample::of(event, self.sample_bytes)))
                }
                None => (*is_open, trace.fate) = (false, Fate::Dropped(Some(name.into()))),
            }
        }
    }

    /// `routes` are those of the events that are left, in order.
    pub fn note_routes<'a>(
        &mut self,
        routes: impl Iterator<Item = &'a Route>,
        channels: &[String],
    ) {
        let names =
            |places: &[usize]| Vec::from_iter(places.iter().map(|it| channels[*it].clone()));
        for ((.., trace), route) in self.traces.iter_mut().filter(|it| it.1).zip(routes) {
            let (required, optional) = (names(&route.required), names(&route.optional));
            trace.fate = match route.unrouted {
                _ if !required.is_empty() || !optional.is_empty() => {
                    Fate::Routed { required, optional }
                }
                Unrouted::Keep => Fate::Unrouted,
                Unrouted::Drop => Fate::Dropped(None),
            };
        }
    }

    pub fn finish(self) -> Vec<Trace> {
        self.traces.into_iter().map(|(.., trace)| trace).collect()
    }
}
