//! Finding the events in a request.

use std::collections::HashSet;

use super::rejection::Rejection;
use super::unicode::Unicode;
use crate::codec::event_array::{self, MAX_ITEMS};
use crate::codec::jsonl;
use crate::config::{Component, Settings, Table, key, keys};
use crate::event::{EventBatch, EventRef, HeaderMap};

const JSON_LINES_TYPES: [&str; 5] = [
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/jsonlines",
    "application/x-jsonlines",
];

keys! {
    BLOB_KEYS;
    /// The query parameters that each request must have.
    MANDATORY: Option<String> = key("mandatoryParameters");
    /// A larger body is refused.
    MAX_BLOB: usize = key("maxBlobLength").default("100000000").at_least(1);
}

/// The handlers of the `http` source.
pub const HANDLERS: Table<Handler> = Table {
    kind: "handler",
    components: &[
        Component {
            alias: "json",
            classes: &["org.apache.flume.source.http.JSONHandler"],
            help: "A JSON array of objects with `headers` and `body`. A request whose type is \
                   `application/x-ndjson` or `application/jsonl` is read as by `jsonl`.",
            keys: &[],
            configure: |_| Some(Handler(Kind::Json)),
        },
        Component {
            alias: "jsonl",
            classes: &[],
            help: "One object on each line, with `headers`, and `body` or `body_base64`.",
            keys: &[],
            configure: |_| Some(Handler(Kind::JsonLines)),
        },
        Component {
            alias: "blob",
            classes: &["org.apache.flume.source.http.BLOBHandler"],
            help: "The body is one event, and the query parameters are its headers.",
            keys: &[BLOB_KEYS],
            configure: |settings| Some(blob(settings, false)),
        },
        Component {
            alias: "typed_blob",
            classes: &["org.apache.flume.sink.solr.morphline.BlobHandler"],
            help: "Like `blob`, with the request's `Content-Type` as a further header.",
            keys: &[BLOB_KEYS],
            configure: |settings| Some(blob(settings, true)),
        },
    ],
};

/// How a request holds its events.
pub struct Handler(Kind);

enum Kind {
    Json,
    JsonLines,
    Blob(Blob),
}

struct Blob {
    mandatory: Vec<String>,
    max_bytes: usize,
    keeps_type: bool,
}

fn blob(settings: &Settings, keeps_type: bool) -> Handler {
    let names = settings.get(MANDATORY).unwrap_or_default();
    let names = names
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty());
    Handler(Kind::Blob(Blob {
        mandatory: names.map(String::from).collect(),
        max_bytes: settings.get(MAX_BLOB),
        keeps_type,
    }))
}

impl Handler {
    pub(super) fn max_bytes(&self) -> usize {
        match &self.0 {
            Kind::Blob(blob) => blob.max_bytes,
            _ => usize::MAX,
        }
    }

    pub(super) fn events(
        &self,
        content_type: &str,
        query: &str,
        body: &[u8],
    ) -> Result<EventBatch, Rejection> {
        let mut parts = content_type.split(';').map(str::trim);
        let media_type = parts.next().unwrap_or_default();
        let mut parameters = parts.filter_map(|part| part.split_once('='));
        let charset = parameters.find(|(name, _)| name.eq_ignore_ascii_case("charset"));
        let charset = charset.map_or("utf-8", |(_, value)| value.trim_matches('"'));
        let is_lines = JSON_LINES_TYPES
            .iter()
            .any(|known| known.eq_ignore_ascii_case(media_type));
        match &self.0 {
            Kind::Blob(blob) => blob.events(content_type, query, body),
            Kind::Json if !is_lines => json_array(Unicode::named(charset)?, body),
            _ => json_lines(&Unicode::named(charset)?.decode(body)?),
        }
    }
}

impl Blob {
    fn events(
        &self,
        content_type: &str,
        query: &str,
        body: &[u8],
    ) -> Result<EventBatch, Rejection> {
        let mut seen = HashSet::new();
        let parameters = form_urlencoded::parse(query.as_bytes());
        let mut headers: HeaderMap = parameters
            .filter(|(name, _)| seen.insert(name.clone()))
            .collect();
        // The parser replaces what is not UTF-8, which shows unless the client sent that very sign.
        let is_garbled =
            |(name, value): (&str, &str)| name.contains('\u{fffd}') || value.contains('\u{fffd}');
        if headers.view().iter().any(is_garbled)
            && !query.to_ascii_uppercase().contains("%EF%BF%BD")
        {
            return Err(Rejection::bad_request("a query parameter is not UTF-8"));
        }
        if let Some(name) = self
            .mandatory
            .iter()
            .find(|name| headers.get(name).is_none())
        {
            return Err(Rejection::unhandled(format_args!(
                "the query parameter {name} is missing"
            )));
        }
        if self.keeps_type && !content_type.is_empty() && headers.get("Content-Type").is_none() {
            headers.insert("Content-Type", content_type);
        }
        let headers = headers.view();
        Ok([EventRef { headers, body }].into_iter().collect())
    }
}

fn json_array(charset: Unicode, body: &[u8]) -> Result<EventBatch, Rejection> {
    let events = event_array::read(&charset.decode(body)?).map_err(|error| match error {
        event_array::Error::Missing => Rejection::unhandled(error),
        event_array::Error::TooMany => Rejection::too_large(error),
        _ => Rejection::bad_request(error),
    })?;
    if charset == Unicode::Utf8 {
        return Ok(events);
    }
    let mut encoded = EventBatch::new();
    for event in &events {
        encoded.use_headers(event.headers);
        encoded.push_body(&charset.encode(&String::from_utf8_lossy(event.body)));
    }
    Ok(encoded)
}

fn json_lines(text: &[u8]) -> Result<EventBatch, Rejection> {
    let (mut reader, mut events) = (
        jsonl::Reader::default(),
        EventBatch::with_capacity(0, text.len()),
    );
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut start = 0;
    for (number, end) in (1u64..).zip(memchr::memchr_iter(b'\n', text).chain([text.len()])) {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        if line.trim_ascii().is_empty() {
            continue;
        }
        if events.len() == MAX_ITEMS {
            return Err(Rejection::too_large(event_array::Error::TooMany));
        }
        let bad = |error| Rejection::bad_request(format_args!("line {number}: {error}"));
        events.push(reader.read(line).map_err(bad)?);
    }
    Ok(events)
}
