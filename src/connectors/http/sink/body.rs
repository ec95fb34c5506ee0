//! The body of a request.

use std::io::Write;

use serde::de::IgnoredAny;

use crate::channel::Events;
use crate::codec::jsonl;
use crate::config::{Key, Settings, choices, key, keys};
use crate::event::EventRef;

choices! {
    /// What a request holds.
    pub(super) enum Format { Body = "body", Json = "json", JsonLines = "jsonl", Object = "object" }
}

choices! {
    /// How it is compressed.
    pub(super) enum Compression { None = "none", Gzip = "gzip", Zstd = "zstd" }
}

keys! {
    pub(super) BODY_KEYS;
    /// What a request holds: the bodies alone; the JSON array that Flume's `http` source reads; JSON
    /// lines; or each body as a JSON object on a line. See [formats](network.md#requests).
    pub(super) FORMAT: Format = key("format").default("body");
    /// The text of a request, in which `%{events}` stands for its events.
    ENVELOPE: Option<String> = key("envelope");
    /// The text of each event, in which `%{event}` stands for what `format` makes of it.
    EVENT_ENVELOPE: Option<String> = key("envelope.event");
    /// The text between two events, such as `,`.
    SEPARATOR: Option<String> = key("envelope.separator");
    /// How requests are compressed.
    pub(super) COMPRESSION: Compression = key("compression").default("none");
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Body => "text/plain",
            Self::Json => "application/json",
            Self::JsonLines | Self::Object => "application/x-ndjson",
        }
    }
}

impl Compression {
    pub fn content_encoding(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Gzip => Some("gzip"),
            Self::Zstd => Some("zstd"),
        }
    }

    /// At levels that favour speed.
    pub fn apply(self, body: Vec<u8>) -> std::io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(body),
            Self::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(2));
                encoder.write_all(&body)?;
                encoder.finish()
            }
            Self::Zstd => zstd::bulk::compress(&body, 1),
        }
    }
}

pub(super) struct Encoder {
    format: Format,
    /// The text before and after all events, and that around each.
    request: [String; 2],
    event: [String; 2],
    separator: String,
    pub most_bytes: usize,
}

pub(super) enum Encoded {
    Body(Vec<u8>),
    /// These events cannot be sent, for these reasons.
    Invalid(Vec<(usize, String)>),
    /// Only so many events fit in a request, and their sizes add up to so much.
    Fits {
        events: usize,
        size: usize,
    },
}

impl Encoder {
    pub fn configure(settings: &Settings, is_batched: bool, most_bytes: usize) -> Self {
        let around = |key: Key<Option<String>>, mark: &str| {
            let split = |text: &str| match text.split(mark).collect::<Vec<_>>()[..] {
                [before, after] => Ok([before, after].map(String::from)),
                _ => Err(format!("it must have {mark} once")),
            };
            settings.parse(key, split)
        };
        let format = settings.get(FORMAT);
        let [open, separator, close] = match format {
            Format::Json => ["[", ",", "]"],
            _ => [""; 3],
        };
        let mut event = around(EVENT_ENVELOPE, "%{event}").unwrap_or_default();
        if is_batched || format != Format::Body || settings.is_set(EVENT_ENVELOPE) {
            event[1].push('\n');
        }
        Self {
            format,
            request: around(ENVELOPE, "%{events}").unwrap_or_else(|| [open.into(), close.into()]),
            event,
            separator: settings.get(SEPARATOR).unwrap_or_else(|| separator.into()),
            most_bytes,
        }
    }

    pub fn encode(&self, events: &Events) -> Encoded {
        let ([open, close], [before, after]) = (&self.request, &self.event);
        let each = before.len() + after.len() + if self.format == Format::Body { 1 } else { 32 };
        let mut out =
            Vec::with_capacity(open.len() + events.size() + events.len() * each + close.len());
        let (mut invalid, mut size) = (Vec::new(), 0);
        out.extend_from_slice(open.as_bytes());
        for (index, event) in events.iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(self.separator.as_bytes());
            }
            let start = out.len();
            out.extend_from_slice(before.as_bytes());
            let mut written = self.write(event, &mut out).map_err(String::from);
            out.extend_from_slice(after.as_bytes());
            let (alone, limit) = (
                open.len() + out.len() - start + close.len(),
                self.most_bytes,
            );
            if alone > limit {
                written = Err(format!(
                    "its request has {alone} bytes, and the limit (maxRequestBytes) is {limit}"
                ));
            }
            if let Err(reason) = written {
                invalid.push((index, reason));
            } else if invalid.is_empty() && out.len() + close.len() > limit {
                return Encoded::Fits {
                    events: index,
                    size,
                };
            }
            size += event.size();
        }
        out.extend_from_slice(close.as_bytes());
        match invalid.is_empty() {
            true => Encoded::Body(out),
            false => Encoded::Invalid(invalid),
        }
    }

    fn write(&self, event: EventRef<'_>, out: &mut Vec<u8>) -> Result<(), &'static str> {
        match self.format {
            Format::Body => out.extend_from_slice(event.body),
            // Flume would take such an event, and store an empty body.
            Format::Json if str::from_utf8(event.body).is_err() => {
                return Err(
                    "the body is not UTF-8, which `format = json` needs; `jsonl` carries any body",
                );
            }
            Format::Json | Format::JsonLines => {
                jsonl::write(out, None, event);
                out.pop();
            }
            Format::Object => write_object(event.body, out)?,
        }
        Ok(())
    }
}

/// On one line, so that no body can pass for a part of the envelope or for another event.
fn write_object(body: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
    let problem = "the body is not UTF-8, which `format = object` needs; `jsonl` carries any body";
    let text = str::from_utf8(body).map_err(|_| problem)?;
    if text.trim_ascii_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
    {
        // In JSON, a line can end only where a space may be.
        let on_one_line = |&byte: &u8| {
            if matches!(byte, b'\n' | b'\r') {
                b' '
            } else {
                byte
            }
        };
        out.extend(body.iter().map(on_one_line));
    } else {
        out.extend_from_slice(b"{\"message\":");
        jsonl::write_string(out, text);
        out.push(b'}');
    }
    Ok(())
}
