//! Serializers turn events into the bytes of an output file.

mod text;

use crate::config::Table;
use crate::event::EventRef;

pub(crate) use text::write_headers;

/// Every serializer.
pub const ALL: Table<Serializer> = Table {
    kind: "serializer",
    components: &[text::TEXT, text::HEADER_AND_TEXT],
};

/// A configured serializer.
#[derive(Clone)]
pub struct Serializer(Format);

#[derive(Clone)]
enum Format {
    Text(text::Text),
}

impl Serializer {
    /// Appends the event's record, or appends nothing and says why it has none. Recovery relies
    /// on the same event always giving the same record.
    #[inline]
    pub(crate) fn write(&mut self, event: EventRef<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        match &mut self.0 {
            Format::Text(text) => text.write(event, out),
        }
        Ok(())
    }
}
