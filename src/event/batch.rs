use std::fmt;
use std::ops::Range;

use super::{EventRef, HeaderMap, Headers};

/// Events in two contiguous buffers, with no allocation per event. Neighbours with the same
/// headers share one copy of them.
///
/// ```
/// use penstock::{Event, EventBatch};
///
/// let mut batch = EventBatch::new();
/// batch.push(&Event::new("one").with_header("host", "web-01"));
/// batch.push_body(b"two");
/// assert!(batch.iter().all(|event| event.headers.get("host") == Some("web-01")));
/// ```
#[derive(Clone, Default)]
pub struct EventBatch {
    pub(super) headers: Vec<u8>,
    pub(super) bodies: Vec<u8>,
    pub(super) slots: Vec<Slot>,
    /// The headers that the next event is compared with, and that `push_body` gives it.
    pub(super) current: Span,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    #[inline]
    pub fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Self {
        let start = buffer.len();
        buffer.extend_from_slice(bytes);
        Self {
            start,
            end: buffer.len(),
        }
    }

    #[inline]
    pub fn of(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.start..self.end]
    }

    #[inline]
    pub fn len(self) -> usize {
        self.end - self.start
    }
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub headers: Span,
    pub body: Span,
    /// The event's index when it was pushed.
    pub origin: usize,
}

impl EventBatch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty batch with room for `events` whose bodies total `body_bytes`.
    pub fn with_capacity(events: usize, body_bytes: usize) -> Self {
        Self {
            bodies: Vec::with_capacity(body_bytes),
            slots: Vec::with_capacity(events),
            ..Self::default()
        }
    }

    /// Events with the same headers, whose bodies are stretches of `bytes`. One copy of all of those
    /// is quicker than one for each body.
    #[cfg(feature = "agent")]
    pub(crate) fn of_stretches(
        headers: Headers<'_>,
        bytes: &[u8],
        bodies: impl Iterator<Item = Range<usize>>,
    ) -> Self {
        let mut batch = Self::new();
        batch.use_headers(headers);
        batch.bodies = bytes.into();
        let slot = |(origin, Range { start, end })| Slot {
            headers: batch.current,
            body: Span { start, end },
            origin,
        };
        batch.slots = bodies.enumerate().map(slot).collect();
        batch
    }

    /// Appends a copy of an event.
    #[inline]
    pub fn push<'a>(&mut self, event: impl Into<EventRef<'a>>) {
        let event = event.into();
        self.use_headers(event.headers);
        self.push_body(event.body);
    }

    /// Sets the headers that [`EventBatch::push_body`] gives to events from now on.
    #[inline]
    pub fn use_headers(&mut self, headers: Headers<'_>) {
        if !same(self.current.of(&self.headers), headers.encoded()) {
            self.current = Span::append(&mut self.headers, headers.encoded());
        }
    }

    /// Appends an event with the headers that were last pushed or set.
    #[inline]
    pub fn push_body(&mut self, body: &[u8]) {
        self.slots.push(Slot {
            headers: self.current,
            body: Span::append(&mut self.bodies, body),
            origin: self.slots.len(),
        });
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The sum of the events' [sizes](EventRef::size).
    pub fn size(&self) -> usize {
        self.sizes(0..self.len()).sum()
    }

    /// The memory that the batch holds.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.headers.capacity()
            + self.bodies.capacity()
            + self.slots.capacity() * size_of::<Slot>()
    }

    /// The event at `index`.
    pub fn get(&self, index: usize) -> Option<EventRef<'_>> {
        self.slots.get(index).map(|slot| self.event(slot))
    }

    /// The events, in order.
    pub fn iter(&self) -> Iter<'_> {
        self.iter_range(0..self.len())
    }

    /// The index that the event at `index` had when it was pushed, before any were removed.
    #[inline]
    pub fn origin(&self, index: usize) -> usize {
        self.slots.get(index).map_or(index, |slot| slot.origin)
    }

    /// Keeps only the events that `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(EventRef<'_>) -> bool) {
        let mut slots = std::mem::take(&mut self.slots);
        slots.retain(|slot| keep(self.event(slot)));
        self.slots = slots;
    }

    /// Replaces the body of the event at `index`, if there is one.
    pub fn set_body(&mut self, index: usize, body: &[u8]) {
        if let Some(slot) = self.slots.get_mut(index) {
            slot.body = Span::append(&mut self.bodies, body);
        }
    }

    /// Replaces the headers of the event at `index`, if there is one.
    #[inline]
    pub fn set_headers(&mut self, index: usize, headers: Headers<'_>) {
        self.use_headers(headers);
        if let Some(slot) = self.slots.get_mut(index) {
            slot.headers = self.current;
        }
    }

    /// Lets `edit` change each event's headers, given its body.
    #[inline]
    pub fn edit_each_event_headers(&mut self, mut edit: impl FnMut(&mut HeaderMap, &[u8])) {
        let mut edited = HeaderMap::new();
        for index in 0..self.len() {
            let event = self.event(&self.slots[index]);
            edited.assign(event.headers);
            edit(&mut edited, event.body);
            self.set_headers(index, edited.view());
        }
    }

    /// Changes all events' headers, calling `edit` once for each stretch that shares them.
    pub fn edit_headers(&mut self, mut edit: impl FnMut(&mut HeaderMap)) {
        let mut edited = HeaderMap::new();
        let mut previous = None;
        for index in 0..self.len() {
            let old = self.slots[index].headers;
            if previous.replace(old) != Some(old) {
                edited.assign(Headers::trusted(old.of(&self.headers)));
                edit(&mut edited);
                self.use_headers(edited.view());
            }
            self.slots[index].headers = self.current;
        }
    }

    pub(crate) fn body_bytes(&self) -> usize {
        self.bodies.len()
    }

    pub(crate) fn iter_range(&self, range: Range<usize>) -> Iter<'_> {
        Iter {
            batch: self,
            slots: self.slots[range].iter(),
        }
    }

    pub(crate) fn sizes(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        self.slots[range]
            .iter()
            .map(|slot| slot.headers.len() + slot.body.len())
    }

    #[inline]
    fn event(&self, slot: &Slot) -> EventRef<'_> {
        EventRef {
            headers: Headers::trusted(slot.headers.of(&self.headers)),
            body: slot.body.of(&self.bodies),
        }
    }
}

/// Compares bytes. An empty slice's dangling pointer makes `memcmp`'s masked load fault slowly on
/// CPUs with AVX-512, so that case stays away from it.
#[inline]
pub(super) fn same(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len() && (left.is_empty() || left == right)
}

/// The events of an [`EventBatch`].
#[derive(Clone)]
pub struct Iter<'a> {
    batch: &'a EventBatch,
    slots: std::slice::Iter<'a, Slot>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = EventRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<EventRef<'a>> {
        self.slots.next().map(|slot| self.batch.event(slot))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.slots.size_hint()
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl<'a> IntoIterator for &'a EventBatch {
    type Item = EventRef<'a>;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl<'a, E: Into<EventRef<'a>>> Extend<E> for EventBatch {
    fn extend<Events: IntoIterator<Item = E>>(&mut self, events: Events) {
        events.into_iter().for_each(|event| self.push(event));
    }
}

impl<'a, E: Into<EventRef<'a>>> FromIterator<E> for EventBatch {
    fn from_iter<Events: IntoIterator<Item = E>>(events: Events) -> Self {
        let mut batch = Self::new();
        batch.extend(events);
        batch
    }
}

impl fmt::Debug for EventBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    #[test]
    fn edits_reach_every_event_and_removal_keeps_origins() {
        let tagged = Event::new("b").with_header("tag", "x");
        let mut batch = EventBatch::new();
        batch.push("a");
        batch.push(&tagged);
        batch.push_body(b"c");
        let mut calls = 0;
        batch.edit_headers(|headers| {
            calls += 1;
            headers.insert("dc", "NYC");
        });
        assert_eq!(calls, 2);
        batch.retain(|event| event.body != b"b");
        batch.edit_each_event_headers(|headers, body| {
            headers.insert("first", &char::from(body[0]).to_string());
        });
        batch.set_body(0, b"changed");
        let events: Vec<_> = batch.iter().map(|event| event.to_event()).collect();
        let first = Event::new("changed").with_header("dc", "NYC");
        let second = Event::new("c").with_header("tag", "x");
        assert_eq!(
            events,
            [
                first.with_header("first", "a"),
                second.with_header("dc", "NYC").with_header("first", "c")
            ]
        );
        assert_eq!([0, 1].map(|index| batch.origin(index)), [0, 2]);
    }
}
