//! The JSON that the HTTP source reads: Flume's events, which are objects with `headers` and
//! `body`, and any other record, which becomes a body as it is.
//!
//! Flume reads events with a lenient Gson, and clients have come to rely on that: single quotes, bare
//! words and comments pass, and numbers and booleans are text. No JSON crate accepts all of it.
//! Other records must be standard JSON.
//!
//! ```
//! let events = penstock::internal::codec::event_array::read(br#"[{headers: {n: 1.50}, 'body': 'hi'}, {"n": 2}]"#)?;
//! let event = events.get(0).unwrap();
//! assert_eq!((event.headers.get("n"), event.body), (Some("1.50"), &b"hi"[..]));
//! assert_eq!(events.get(1).unwrap().body, br#"{"n": 2}"#);
//! # Ok::<(), penstock::internal::codec::event_array::Error>(())
//! ```

mod scanner;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::event::{EventBatch, FEW_HEADERS, HeaderMap, Headers};
use scanner::Scanner;

/// How deep a further member of an event may nest. A record is not taken apart, and has no limit.
pub const MAX_DEPTH: usize = 64;
/// The most events in a request, and headers in an event. Tiny ones cost far more than their text.
pub const MAX_ITEMS: usize = 1_000_000;
/// An object with more members than this, besides headers and body, is a record.
const MAX_FURTHER_MEMBERS: usize = 64;

/// Why a text holds no events.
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

/// Whether `text` starts like an array of objects or strings, and not like `[main] started`.
pub fn starts_array(text: &[u8]) -> bool {
    let mut json = Scanner::new(text);
    json.has(b'[') == Ok(true) && matches!(json.peek(), Ok(Some(b'{' | b'"' | b']')))
}

/// The events of JSON values that follow one another, as in NDJSON.
pub fn read_values(text: &[u8]) -> Result<EventBatch, Error> {
    let (mut json, mut reader) = (Scanner::new(text), Reader::default());
    let mut events = EventBatch::with_capacity(0, text.len());
    while let Some(first) = json.peek_past_blanks() {
        reader.item(Some(first), &mut json, &mut events)?;
    }
    Ok(events)
}

/// The events of an array. Bodies keep their bytes, even if those are not UTF-8.
pub fn read(text: &[u8]) -> Result<EventBatch, Error> {
    let mut json = Scanner::new(text);
    if json.peek()?.is_none() || json.null()? {
        return Err(Error::Missing);
    }
    let mut reader = Reader::default();
    let mut events = EventBatch::with_capacity(0, text.len());
    json.items(b'[', "an array of events", |json| {
        if json.null()? {
            return Err(Error::Missing);
        }
        reader.item(json.peek()?, json, &mut events)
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
    /// Adds the event or record that starts with the byte `first`.
    #[inline]
    fn item(
        &mut self,
        first: Option<u8>,
        json: &mut Scanner<'_>,
        events: &mut EventBatch,
    ) -> Result<(), Error> {
        if events.len() == MAX_ITEMS {
            return Err(Error::TooMany);
        }
        let start = *json;
        let is_event = match first {
            Some(b'{') => self.event(json),
            _ => Ok(false),
        };
        if is_event != Ok(true) {
            *json = start;
            self.record(json)
                .map_err(|error| is_event.err().unwrap_or(error))?;
        }
        events.use_headers(self.headers.view());
        events.push_body(&self.body);
        Ok(())
    }

    /// Reads an object, and says whether headers and body now hold all of it.
    fn event(&mut self, json: &mut Scanner<'_>) -> Result<bool, Error> {
        let start = *json;
        let (mut headers, mut bodies, mut further) = (0_usize, 0_usize, 0);
        self.headers.assign(Headers::default());
        self.body.clear();
        json.items(b'{', "an object", |json| {
            match json.name(&mut self.name)? {
                b"headers" => {
                    headers += 1;
                    self.headers(json)
                }
                b"body" => {
                    bodies += 1;
                    if !json.null()? {
                        json.append_text("a string as the body", &mut self.body)?;
                    }
                    Ok(())
                }
                b"body_base64" => {
                    bodies += 1;
                    let text = json.text("a string as the body", &mut self.value)?;
                    (STANDARD.decode_vec(text, &mut self.body))
                        .map_err(|_| json.expected("base64 in the body that ends"))
                }
                _ => {
                    further += 1;
                    json.skip(MAX_DEPTH, &mut self.value)
                }
            }
        })?;
        match (headers, bodies, further) {
            (..=1, ..=1, 0) => Ok(true),
            (1, 1, ..=MAX_FURTHER_MEMBERS) => self.further_members(start),
            _ => Ok(false),
        }
    }

    /// Makes headers of an event's further members, and says whether their names were free.
    fn further_members(&mut self, mut json: Scanner<'_>) -> Result<bool, Error> {
        let (mut are_free, mut is_first) = (true, true);
        json.items(b'{', "an object", |json| {
            let name = json.name(&mut self.name)?;
            // `penstock dump` starts an event with its number in the channel.
            let is_seq = std::mem::take(&mut is_first) && name == b"seq";
            if is_seq || matches!(name, b"headers" | b"body" | b"body_base64") {
                return json.skip(MAX_DEPTH, &mut self.value);
            }
            let value = match json.peek()? {
                Some(b'{' | b'[') => {
                    let start = *json;
                    json.skip(MAX_DEPTH, &mut self.value)?;
                    json.since(start)
                }
                _ => json.text("a value", &mut self.value)?,
            };
            match (str::from_utf8(name), str::from_utf8(value)) {
                (Ok(name), Ok(value)) if self.headers.get(name).is_none() => {
                    self.headers.insert(name, value);
                }
                _ => are_free = false,
            }
            Ok(())
        })?;
        Ok(are_free)
    }

    /// The body is the text of a string, or else the JSON itself, on one line.
    fn record(&mut self, json: &mut Scanner<'_>) -> Result<(), Error> {
        self.headers.assign(Headers::default());
        self.body.clear();
        let mut rest = json.standard_value()?;
        if rest.starts_with(b"\"") {
            return Scanner::new(rest).append_text("a string", &mut self.body);
        }
        // Standard JSON has line ends only between its tokens.
        while let Some(end) = memchr::memchr2(b'\n', b'\r', rest) {
            self.body.extend_from_slice(&rest[..end]);
            rest = rest[end..].trim_ascii_start();
        }
        self.body.extend_from_slice(rest);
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
