//! Avro's binary encoding, and Flume's `AvroFlumeEvent` in it.
//!
//! ```
//! use penstock::{Event, EventBatch, internal::codec::{Collector, avro}};
//!
//! let event = Event::new("hi").with_header("k", "v");
//! let mut datum = Vec::new();
//! avro::write_event((&event).into(), &mut datum);
//! assert_eq!(datum, b"\x02\x02k\x02v\x00\x04hi");
//!
//! let mut batch = EventBatch::new();
//! avro::read_event(&mut &datum[..], &mut Collector::new(&mut batch))?;
//! assert_eq!(batch.get(0).unwrap().to_event(), event);
//! # Ok::<(), penstock::internal::codec::Malformed>(())
//! ```

pub(crate) mod binary;
pub(crate) mod schema;
pub(crate) mod validate;

use super::{Collector, Malformed};
use crate::event::EventRef;
use binary::{read_bytes, read_map, write_bytes, write_count};

/// What a container file starts with.
pub(crate) const MAGIC: &[u8] = b"Obj\x01";
/// The size of the marker that ends its header and each block.
pub(crate) const MARKER_BYTES: usize = 16;

/// Appends the event as a bare datum: a map of strings, then bytes.
#[inline]
pub fn write_event(event: EventRef<'_>, out: &mut Vec<u8>) {
    if !event.headers.is_empty() {
        write_count(out, event.headers.iter_bytes().count());
        for (name, value) in event.headers.iter_bytes() {
            write_bytes(out, name);
            write_bytes(out, value);
        }
    }
    write_count(out, 0);
    write_bytes(out, event.body);
}

/// Moves one datum from the front of `input` to `events`, which gains nothing after an error.
#[inline]
pub fn read_event<'a>(
    input: &mut &'a [u8],
    events: &mut Collector<'a, '_>,
) -> Result<(), Malformed> {
    events.begin();
    let body = read_map(input, |name, value| events.header(name, value))
        .and_then(|()| read_bytes(input))
        .ok_or(Malformed(
            "an event is cut short, or is not an AvroFlumeEvent",
        ))?;
    events.finish(body)
}
