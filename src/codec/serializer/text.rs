//! Bodies as they are, with or without their headers.

use super::{Format, Serializer};
use crate::config::{Component, Settings, key, keys};
use crate::event::{EventRef, Headers};

keys! {
    KEYS;
    /// Whether a line feed follows each event.
    APPEND_NEWLINE: bool = key("appendNewline").default("true");
}

pub(super) const TEXT: Component<Serializer> = Component {
    alias: "text",
    classes: &["org.apache.flume.serialization.BodyTextEventSerializer$Builder"],
    help: "Writes each body as it is. Headers are left out.",
    keys: &[KEYS],
    configure: |settings| Some(configure(settings, false)),
};

pub(super) const HEADER_AND_TEXT: Component<Serializer> = Component {
    alias: "header_and_text",
    classes: &["org.apache.flume.serialization.HeaderAndBodyTextEventSerializer$Builder"],
    help: "Writes `{name=value, name=value}`, a space and the body.",
    keys: &[KEYS],
    configure: |settings| Some(configure(settings, true)),
};

fn configure(settings: &Settings, has_headers: bool) -> Serializer {
    Serializer(Format::Text(Text {
        has_headers,
        has_newline: settings.get(APPEND_NEWLINE),
    }))
}

#[derive(Clone)]
pub(super) struct Text {
    has_headers: bool,
    has_newline: bool,
}

impl Text {
    #[inline]
    pub fn write(&self, event: EventRef<'_>, out: &mut Vec<u8>) {
        if self.has_headers {
            write_headers(event.headers, out);
            out.push(b' ');
        }
        out.extend_from_slice(event.body);
        if self.has_newline {
            out.push(b'\n');
        }
    }
}

/// Appends headers as Java prints a map.
pub(crate) fn write_headers(headers: Headers<'_>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (name, value)) in headers.iter_bytes().enumerate() {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        out.extend_from_slice(name);
        out.push(b'=');
        out.extend_from_slice(value);
    }
    out.push(b'}');
}
