//! The JSON that Flume's HTTP source reads: an array of objects with `headers` and `body`.
//!
//! Flume reads it with a lenient Gson, and clients have come to rely on that: single quotes, bare
//! words and comments pass, and numbers and booleans are text. No JSON crate accepts all of it.
//!
//! ```
//! let events = penstock::codec::event_array::read(b"[{headers: {n: 1.50}, 'body': 'hi'}]")?;
//! let event = events.get(0).unwrap();
//! assert_eq!((event.headers.get("n"), event.body), (Some("1.50"), &b"hi"[..]));
//! # Ok::<(), penstock::codec::event_array::Error>(())
//! ```

mod scanner;

use crate::event::{EventBatch, FEW_HEADERS, HeaderMap, Headers};
use scanner::Scanner;

/// How deep a member that is ignored may nest.
pub const MAX_DEPTH: usize = 64;
/// The most events in a request, and headers in an event. Tiny ones cost far more than their text.
pub const MAX_ITEMS: usize = 1_000_000;

/// Why a text is not an array of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It is not JSON, or has the wrong shape.
    #[error("expected {expected} at byte {at}")]
    Syntax {
        /// What should be there.
        expected: &'static str,
        /// The offset, from 0.
        at: usize,
    },
    /// There is no text, or a `null` in place of the array or an event.
    #[error("expected an array of events, but it or one of them is missing or null")]
    Missing,
    /// It nests deeper than [`MAX_DEPTH`].
    #[error("the JSON nests more than {MAX_DEPTH} deep")]
    TooDeep,
    /// It has more than [`MAX_ITEMS`].
    #[error("there are more than {MAX_ITEMS} events, or headers in one event")]
    TooMany,
}

/// The events of `text`. Bodies keep their bytes, even if those are not UTF-8.
pub fn read(text: &[u8]) -> Result<EventBatch, Error> {
    let mut json = Scanner::new(text);
    if json.peek()?.is_none() || json.null()? {
        return Err(Error::Missing);
    }
    let mut reader = Reader::default();
    let mut events = EventBatch::with_capacity(0, text.len());
    json.items(b'[', "an array of events", |json| {
        if events.len() == MAX_ITEMS {
            return Err(Error::TooMany);
        }
        reader.event(json, &mut events)
    })?;
    match json.peek()? {
        Some(_) => Err(json.expected("the end of the text")),
        None => Ok(events),
    }
}

/// Buffers that the events of one text share.
#[derive(Default)]
struct Reader {
    headers: HeaderMap,
    name: Vec<u8>,
    value: Vec<u8>,
    body: Vec<u8>,
}

impl Reader {
    fn event(&mut self, json: &mut Scanner<'_>, events: &mut EventBatch) -> Result<(), Error> {
        if json.null()? {
            return Err(Error::Missing);
        }
        self.headers.assign(Headers::default());
        self.body.clear();
        json.items(
            b'{',
            "an object with `headers` and `body`",
            |json| match json.name(&mut self.name)? {
                b"headers" => self.headers(json),
                b"body" => {
                    self.body.clear();
                    if !json.null()? {
                        json.append_text("a string as the body", &mut self.body)?;
                    }
                    Ok(())
                }
                _ => json.skip(MAX_DEPTH, &mut self.value),
            },
        )?;
        events.use_headers(self.headers.view());
        events.push_body(&self.body);
        Ok(())
    }

    /// An object, or an array of pairs: PHP writes an empty map as `[]`.
    fn headers(&mut self, json: &mut Scanner<'_>) -> Result<(), Error> {
        self.headers.assign(Headers::default());
        if json.null()? {
            return Ok(());
        }
        let (mut count, mut later) = (0, Vec::new());
        let are_pairs = json.peek()? == Some(b'[');
        let opening = if are_pairs { b'[' } else { b'{' };
        json.items(opening, "an object as the headers", |json| {
            let name = if are_pairs {
                json.take(b'[', "a pair of name and value")?;
                let name = json.text("a name", &mut self.name)?;
                json.take(b',', "`,`").map(|()| name)?
            } else {
                json.name(&mut self.name)?
            };
            if !json.null()? {
                let value = json.text("a string as a header's value", &mut self.value)?;
                let (Ok(name), Ok(value)) = (str::from_utf8(name), str::from_utf8(value)) else {
                    return Err(json.expected("UTF-8 in the header that ends"));
                };
                count += 1;
                match count {
                    ..=FEW_HEADERS => self.headers.insert(name, value),
                    _ if count <= MAX_ITEMS => later.push((name.to_owned(), value.to_owned())),
                    _ => return Err(Error::TooMany),
                }
            }
            if are_pairs {
                json.take(b']', "`]`")
            } else {
                Ok(())
            }
        })?;
        if !later.is_empty() {
            let later = later.iter().map(|(name, value)| (&**name, &**value));
            self.headers = self.headers.view().iter().chain(later).collect();
        }
        Ok(())
    }
}
