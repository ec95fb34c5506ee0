//! Finding the events in a request.

use std::collections::HashSet;

use hyper::StatusCode;

use super::charset::RequestCharset;
use super::rejection::Rejection;
use crate::codec::event_array::{self, MAX_ITEMS};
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
            help: "A JSON array, JSON objects one after another, or plain lines. An object with \
                   `headers` and `body` is an event, and any other record is the body of one.",
            keys: &[],
            configure: |_| Some(Handler(Kind::Json)),
        },
        Component {
            alias: "jsonl",
            classes: &[],
            help: "One JSON value on each line, whatever the request's type: an event, or a record.",
            keys: &[],
            configure: |_| Some(Handler(Kind::JsonLines)),
        },
        Component {
            alias: "lines",
            classes: &[],
            help: "Each line is the body of an event, even if it looks like JSON.",
            keys: &[],
            configure: |_| Some(Handler(Kind::Lines)),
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
    Lines,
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
        if let Kind::Blob(blob) = &self.0 {
            return blob.events(content_type, query, body);
        }
        let mut parts = content_type.split(';').map(str::trim);
        let media_type = parts.next().unwrap_or_default().to_ascii_lowercase();
        let mut parameters = parts.filter_map(|part| part.split_once('='));
        let charset = parameters.find(|(name, _)| name.eq_ignore_ascii_case("charset"));
        let charset = charset.map_or("utf-8", |(_, value)| value.trim_matches('"'));
        let charset = RequestCharset::named(charset)?;
        let text = charset.decode(body)?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        match self.0 {
            Kind::Lines => lines(text),
            Kind::Json if !JSON_LINES_TYPES.contains(&&*media_type) => {
                by_start(&media_type, charset, text)
            }
            _ => json_values(text),
        }
    }
}

/// Clients send JSON under any type, so the start of the text decides. Broken JSON is refused, and
/// never stored as lines.
fn by_start(
    media_type: &str,
    charset: RequestCharset,
    text: &[u8],
) -> Result<EventBatch, Rejection> {
    let is_json = media_type.ends_with("json");
    // The last is what `curl -d` says of anything.
    let is_text = media_type.starts_with("text/")
        || matches!(media_type, "" | "application/x-www-form-urlencoded");
    let mut events = match text.trim_ascii() {
        [] | b"null" => json_array(charset, text),
        [b'{', ..] => json_values(text),
        _ if event_array::starts_array(text) => json_array(charset, text),
        [b'[', ..] if is_json => json_array(charset, text),
        _ if is_json => json_values(text),
        _ if is_text && memchr::memchr(0, text).is_none() => return lines(text),
        _ if is_text => Err(Rejection::bad_request(
            "the body has zero bytes; if it is gzip or UTF-16, say so in Content-Encoding or in \
             the charset of Content-Type",
        )),
        _ => Err(Rejection::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the body is not JSON, and its type is not text/plain; handler = blob takes any body",
        )),
    };
    if let Err(rejection) = &mut events
        && rejection.status == StatusCode::BAD_REQUEST
        && !is_json
    {
        rejection.cause += "; if these are plain lines, set handler = lines";
    }
    events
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

fn refusal(error: event_array::Error, text: &[u8]) -> Rejection {
    match error {
        event_array::Error::Missing => Rejection::unhandled(error),
        event_array::Error::TooMany => Rejection::too_large(error),
        event_array::Error::TooDeep => Rejection::bad_request(error),
        event_array::Error::Syntax { at, .. } => {
            let line = memchr::memchr_iter(b'\n', &text[..at]).count() + 1;
            Rejection::bad_request(format_args!("line {line}: {error}"))
        }
    }
}

fn json_array(charset: RequestCharset, text: &[u8]) -> Result<EventBatch, Rejection> {
    let events = event_array::read(text).map_err(|error| refusal(error, text))?;
    if !matches!(charset, RequestCharset::Utf16 | RequestCharset::Utf32) {
        return Ok(events);
    }
    let mut encoded = EventBatch::new();
    for event in &events {
        encoded.use_headers(event.headers);
        encoded.push_body(&charset.encode(&String::from_utf8_lossy(event.body)));
    }
    Ok(encoded)
}

fn json_values(text: &[u8]) -> Result<EventBatch, Rejection> {
    event_array::read_values(text).map_err(|error| refusal(error, text))
}

fn lines(mut text: &[u8]) -> Result<EventBatch, Rejection> {
    let mut events = EventBatch::with_capacity(0, text.len());
    while !text.is_empty() {
        if events.len() == MAX_ITEMS {
            return Err(Rejection::too_large(event_array::Error::TooMany));
        }
        let line;
        (line, text) = text.split_at(memchr::memchr(b'\n', text).map_or(text.len(), |end| end + 1));
        let ([body @ .., b'\r', b'\n'] | [body @ .., b'\n'] | body) = line;
        events.push_body(body);
    }
    Ok(events)
}
