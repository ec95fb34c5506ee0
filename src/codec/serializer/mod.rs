//! Serializers turn events into the bytes of an output file.
//!
//! Each event becomes a *record*. A plain file is its records, one after another; an Avro file
//! keeps them in the blocks of a container.

mod avro;
mod text;

use std::sync::Arc;

pub(crate) use avro::{Container, Framing};
pub(crate) use text::write_headers;

use super::jsonl;
use crate::config::{Component, Table};
use crate::event::EventRef;

/// Every serializer.
pub const ALL: Table<Serializer> = Table {
    kind: "serializer",
    components: &[
        text::TEXT,
        text::HEADER_AND_TEXT,
        JSONL,
        avro::EVENT,
        avro::DATUM,
    ],
};

const JSONL: Component<Serializer> = Component {
    alias: "jsonl",
    classes: &[],
    help: "Writes one JSON object a line: `headers`, and `body` or, when that is not UTF-8, \
           `body_base64`.",
    keys: &[],
    configure: |_| Some(Serializer(Format::Jsonl)),
};

/// A configured serializer.
#[derive(Clone)]
pub struct Serializer(Format);

#[derive(Clone)]
enum Format {
    Text(text::Text),
    Jsonl,
    AvroEvent(Arc<Container>),
    AvroDatum(avro::Datums),
}

impl Serializer {
    /// Appends the event's record, and gives the container that it must go in, if any. An event
    /// that can have no record appends nothing, and the error says why.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        event: EventRef<'_>,
        out: &mut Vec<u8>,
    ) -> Result<Option<&Arc<Container>>, String> {
        match &mut self.0 {
            Format::Text(text) => text.write(event, out),
            Format::Jsonl => jsonl::write(out, None, event),
            Format::AvroEvent(container) => {
                super::avro::write_event(event, out);
                return Ok(Some(container));
            }
            Format::AvroDatum(datums) => return datums.write(event, out).map(Some),
        }
        Ok(None)
    }

    /// Appends all the events' records, unless it could refuse one or needs a container. Says
    /// whether it did.
    pub(crate) fn write_plain<'a>(
        &self,
        events: impl Iterator<Item = EventRef<'a>>,
        out: &mut Vec<u8>,
    ) -> bool {
        match &self.0 {
            Format::Text(text) => events.for_each(|event| text.write(event, out)),
            Format::Jsonl => events.for_each(|event| jsonl::write(out, None, event)),
            Format::AvroEvent(_) | Format::AvroDatum(_) => return false,
        }
        true
    }
}
