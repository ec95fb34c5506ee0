//! Events, batches of them, and their encoding.

mod batch;
mod encoding;
mod headers;
pub(crate) mod varint;

pub use batch::{EventBatch, Iter};
pub use encoding::{Malformed, Packed, RUN_BYTES, decode, encode};
pub(crate) use encoding::{decode_leniently, decode_owned};
#[cfg(feature = "agent")]
pub(crate) use headers::FEW_HEADERS;
pub use headers::{HeaderMap, Headers};

/// String headers and a byte body.
///
/// ```
/// let event = penstock::Event::new("order 17").with_header("state", "CZ");
/// assert_eq!(event.headers.get("state"), Some("CZ"));
/// assert_eq!(event.body, b"order 17");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// The headers, in the order they were first set.
    pub headers: HeaderMap,
    /// The body: any bytes, or none.
    pub body: Vec<u8>,
}

impl Event {
    /// An event with no headers.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self {
            headers: HeaderMap::new(),
            body: body.into(),
        }
    }

    /// Sets a header.
    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name, value);
        self
    }
}

/// An event borrowed from an [`Event`] or a batch. Bytes and strings convert to one without headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventRef<'a> {
    /// The headers.
    pub headers: Headers<'a>,
    /// The body.
    pub body: &'a [u8],
}

impl EventRef<'_> {
    /// What the event counts for in byte limits: its body, its headers' names and values, and a
    /// byte or more for the length of each of those.
    #[inline]
    pub fn size(&self) -> usize {
        self.headers.encoded().len() + self.body.len()
    }

    /// Copies the event.
    pub fn to_event(&self) -> Event {
        Event {
            headers: self.headers.to_map(),
            body: self.body.to_vec(),
        }
    }
}

/// What can be put: an [`Event`], a `String` or bytes, either owned or borrowed.
pub trait IntoEvent {
    /// Shows the event to `use_event`.
    fn with_event<T>(self, use_event: impl FnOnce(EventRef<'_>) -> T) -> T;
}

impl<'a, Borrowed: Into<EventRef<'a>>> IntoEvent for Borrowed {
    #[inline]
    fn with_event<T>(self, use_event: impl FnOnce(EventRef<'_>) -> T) -> T {
        use_event(self.into())
    }
}

macro_rules! owned_events {
    ($($owned:ty),*) => {$(
        impl IntoEvent for $owned {
            fn with_event<T>(self, use_event: impl FnOnce(EventRef<'_>) -> T) -> T {
                use_event((&self).into())
            }
        }
    )*};
}
owned_events!(Event, String, Vec<u8>);

impl<'a> From<&'a Event> for EventRef<'a> {
    fn from(event: &'a Event) -> Self {
        Self {
            headers: event.headers.view(),
            body: &event.body,
        }
    }
}

impl<'a, Body: AsRef<[u8]> + ?Sized> From<&'a Body> for EventRef<'a> {
    fn from(body: &'a Body) -> Self {
        Self {
            headers: Headers::default(),
            body: body.as_ref(),
        }
    }
}
