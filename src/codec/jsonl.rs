//! One event as one JSON object on a line.
//!
//! The object has `headers`, and `body` or, when that is not UTF-8, `body_base64`. It may start
//! with `seq`.
//!
//! ```
//! use penstock::{Event, Seq, internal::codec::jsonl};
//!
//! let event = Event::new("order 17").with_header("state", "CZ");
//! let mut line = Vec::new();
//! jsonl::write(&mut line, Some(Seq(4)), (&event).into());
//! assert_eq!(line, b"{\"seq\":4,\"headers\":{\"state\":\"CZ\"},\"body\":\"order 17\"}\n");
//! assert_eq!(jsonl::Reader::default().read(&line)?.to_event(), event);
//! # Ok::<(), jsonl::Error>(())
//! ```

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, Visitor};

use crate::channel::Seq;
use crate::config::{clip, printable};
use crate::event::{Event, EventRef, FEW_HEADERS, HeaderMap};

/// Appends the event's object and a line feed.
pub fn write(out: &mut Vec<u8>, seq: Option<Seq>, event: EventRef<'_>) {
    out.push(b'{');
    if let Some(Seq(seq)) = seq {
        out.extend_from_slice(b"\"seq\":");
        write_json(out, &seq);
        out.push(b',');
    }
    write_rest(out, event);
}

/// Likewise, to an object that is open and may have other fields, each with its comma.
pub fn write_rest(out: &mut Vec<u8>, event: EventRef<'_>) {
    out.extend_from_slice(b"\"headers\":{");
    for (index, (name, value)) in event.headers.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_string(out, name);
        out.push(b':');
        write_string(out, value);
    }
    if let Ok(body) = str::from_utf8(event.body) {
        out.extend_from_slice(b"},\"body\":");
        write_string(out, body);
    } else {
        out.extend_from_slice(b"},\"body_base64\":");
        write_string(out, &STANDARD.encode(event.body));
    }
    out.extend_from_slice(b"}\n");
}

fn write_json(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    // Cannot fail: the output is memory, and the value a number or a string.
    let _ = serde_json::to_writer(out, value);
}

pub(crate) fn write_string(out: &mut Vec<u8>, text: &str) {
    let bytes = text.as_bytes();
    // Most text has no control character, and can be searched many bytes at a time.
    if bytes.iter().fold(u8::MAX, |least, &byte| least.min(byte)) < b' ' {
        return write_json(out, text);
    }
    out.push(b'"');
    let mut copied = 0;
    for special in memchr::memchr2_iter(b'"', b'\\', bytes) {
        out.extend_from_slice(&bytes[copied..special]);
        out.push(b'\\');
        copied = special;
    }
    out.extend_from_slice(&bytes[copied..]);
    out.push(b'"');
}

/// Why a line is not an event.
#[derive(Debug, thiserror::Error)]
#[error("{problem} at column {column}")]
pub struct Error {
    problem: String,
    column: usize,
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        /// The message may quote the input.
        const PROBLEM_BYTES: usize = 200;
        let message = error.to_string();
        let problem = message
            .rsplit_once(" at line ")
            .map_or(&*message, |parts| parts.0);
        Self {
            problem: printable(clip(problem, PROBLEM_BYTES)).into(),
            column: error.column(),
        }
    }
}

/// Reads lines into buffers that it reuses.
#[derive(Debug, Default)]
pub struct Reader {
    event: Event,
    header_name: String,
}

impl Reader {
    /// The event on `line`. `headers` may be left out, and what `dump` adds is ignored. Any other
    /// field is an error, since it would be lost.
    pub fn read(&mut self, line: &[u8]) -> Result<EventRef<'_>, Error> {
        self.event.headers.assign(Default::default());
        self.event.body.clear();
        let mut json = serde_json::Deserializer::from_slice(line);
        json.deserialize_map(EventVisitor(self))?;
        json.end()?;
        Ok((&self.event).into())
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Field {
    Seq,
    PutAt,
    Readers,
    Headers,
    Body,
    BodyBase64,
}

struct EventVisitor<'a>(&'a mut Reader);

impl<'de> Visitor<'de> for EventVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `headers` and `body`")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<(), Map::Error> {
        let mut has_body = false;
        while let Some(field) = map.next_key()? {
            let body = &mut self.0.event.body;
            match field {
                Field::Seq | Field::PutAt | Field::Readers => {
                    map.next_value::<de::IgnoredAny>()?;
                }
                Field::Headers => map.next_value_seed(HeadersVisitor(self.0))?,
                _ if std::mem::replace(&mut has_body, true) => {
                    return Err(de::Error::custom("a second body"));
                }
                Field::Body => {
                    map.next_value_seed(Text(|text: &str| body.extend(text.as_bytes())))?
                }
                Field::BodyBase64 => map
                    .next_value_seed(Text(|text: &str| STANDARD.decode_vec(text, body)))?
                    .map_err(|_| de::Error::custom("`body_base64` is not base64"))?,
            }
        }
        if !has_body {
            return Err(de::Error::missing_field("body"));
        }
        Ok(())
    }
}

struct HeadersVisitor<'a>(&'a mut Reader);

impl<'de> DeserializeSeed<'de> for HeadersVisitor<'_> {
    type Value = ();

    fn deserialize<Json: Deserializer<'de>>(self, json: Json) -> Result<(), Json::Error> {
        if !self.0.event.headers.view().is_empty() {
            return Err(de::Error::duplicate_field("headers"));
        }
        json.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for HeadersVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of strings")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<(), Map::Error> {
        let (headers, name) = (&mut self.0.event.headers, &mut self.0.header_name);
        for _ in 0..FEW_HEADERS {
            if map
                .next_key_seed(Text(|text: &str| text.clone_into(name)))?
                .is_none()
            {
                return Ok(());
            }
            map.next_value_seed(Text(|value: &str| headers.insert(name, value)))?;
        }
        let few = headers.view().iter();
        let few = few.map(|(name, value)| Ok((name.to_owned(), value.to_owned())));
        let rest = std::iter::from_fn(|| map.next_entry().transpose());
        *headers = few.chain(rest).collect::<Result<HeaderMap, _>>()?;
        Ok(())
    }
}

/// Lends a JSON string to a function.
struct Text<Use>(Use);

impl<'de, T, Use: FnOnce(&str) -> T> DeserializeSeed<'de> for Text<Use> {
    type Value = T;

    fn deserialize<Json: Deserializer<'de>>(self, json: Json) -> Result<T, Json::Error> {
        json.deserialize_str(self)
    }
}

impl<T, Use: FnOnce(&str) -> T> Visitor<'_> for Text<Use> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok((self.0)(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_event_comes_back_from_one_line_of_valid_json() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = [
            "a",
            "\"",
            "\\",
            "\n",
            "\0",
            "\x7f",
            "ž",
            "😀",
            " plain text ",
        ];
        let mut reader = Reader::default();
        for _ in 0..2000 {
            let mut text = |most| -> String {
                (0..rng.usize(..most))
                    .map(|_| pieces[rng.usize(..pieces.len())])
                    .collect()
            };
            let mut event = Event::new(text(12));
            for _ in 0..text(12).len() {
                event.headers.insert(&text(5), &text(4));
            }
            if rng.bool() {
                event.body.push(0xff);
            }
            let mut line = Vec::new();
            write(&mut line, None, (&event).into());
            assert_eq!(memchr::memchr(b'\n', &line), Some(line.len() - 1));
            let json: serde_json::Value = serde_json::from_slice(&line).unwrap();
            assert_eq!(json["body"].as_str(), str::from_utf8(&event.body).ok());
            assert_eq!(reader.read(&line).unwrap().to_event(), event);
        }
    }

    #[test]
    fn a_line_that_is_not_an_event_is_explained() {
        for (line, expected) in [
            ("text", "at column 2"),
            ("[]", "expected an object with `headers` and `body`"),
            ("{}", "missing field `body`"),
            (r#"{"body":7}"#, "expected a string"),
            (r#"{"body":"","header":{}}"#, "unknown field `header`"),
            (r#"{"body":"","headers":{"a":1}}"#, "expected a string"),
            (r#"{"body":"","body_base64":""}"#, "a second body"),
            (r#"{"body_base64":"*"}"#, "is not base64"),
            (
                r#"{"body":""}{"body":""}"#,
                "trailing characters at column 12",
            ),
            (r#"{"\u001b[2J":1}"#, r"unknown field `\u{1b}[2J`"),
        ] {
            let error = Reader::default()
                .read(line.as_bytes())
                .unwrap_err()
                .to_string();
            assert!(error.contains(expected), "{line}: {error}");
        }
    }
}
