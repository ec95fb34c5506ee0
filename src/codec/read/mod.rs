//! Turning input into events: lines, multi-line events, Avro records and whole files.
//!
//! A deserializer keeps no state between events. Started again at the end of any event, it finds
//! the same events with the same ends, which is what lets a source resume exactly.

mod avro;
mod binary;
mod blob;
mod charset;
mod events;
mod line_reader;
mod lines;
mod multiline;
mod window;

use std::io::Write;
use std::sync::Arc;

pub(crate) use charset::{Charset, DecodePolicy, Limit};
pub(crate) use events::Events;
pub use line_reader::LineReader;
pub(crate) use lines::{Conversion, Lines};
pub(crate) use multiline::{MULTILINE_KEYS, Multiline};
pub(crate) use window::Window;

use crate::config::Table;
use crate::event::HeaderMap;

/// The deserializers of `spooldir`.
pub const DESERIALIZERS: Table<Format> = Table {
    kind: "deserializer",
    components: &[lines::LINE, avro::AVRO, blob::BLOB],
};

/// How a file holds its events.
#[derive(Clone)]
pub struct Format(pub(crate) Layout);

#[derive(Clone)]
pub(crate) enum Layout {
    Lines(Arc<Lines>),
    Avro(avro::SchemaHeader),
    Blob(blob::Blob),
}

impl Format {
    pub(crate) fn lines(lines: Lines) -> Self {
        Self(Layout::Lines(Arc::new(lines)))
    }

    /// The bodies in `content` before any fault, found as by a source that is restarted after
    /// every batch.
    pub fn bodies(&self, content: &[u8], batch_size: usize) -> impl Iterator<Item = Vec<u8>> {
        let (mut window, mut events) = (Window::default(), Events::default());
        let _ = window.append(content.len(), |mut room| room.write(content));
        let batches = std::iter::from_fn(move || {
            events.reset(events.position, batch_size);
            let mut deserializer = self.open(content, true).ok()??;
            // The events before a fault are sound, and the next batch meets it again.
            let _ = deserializer.split(window.input(Ending::Closed), &mut events);
            let batch = events.to_batch(&window, &mut HeaderMap::new(), None);
            let bodies: Vec<_> = batch.iter().map(|event| event.body.to_vec()).collect();
            Some(bodies).filter(|bodies| !bodies.is_empty())
        });
        batches.flatten()
    }

    /// Whether a compressed file stands for its content. A blob is carried as it is.
    pub(crate) fn unpacks_gzip(&self) -> bool {
        !matches!(self.0, Layout::Blob(_))
    }

    /// The key of `spooldir` past which an event is cut, and its value.
    pub(crate) fn size_limit(&self) -> (&'static str, usize) {
        match &self.0 {
            Layout::Lines(lines) => match &lines.multiline {
                Some(multiline) => ("deserializer.multiline.maxBytes", multiline.max_bytes),
                None => ("deserializer.maxLineLength", lines.max_length),
            },
            Layout::Blob(blob) => ("deserializer.maxBlobLength", blob.max_bytes),
            Layout::Avro(_) => Default::default(),
        }
    }

    /// The byte and the position to go on from, in a file that Flume's tracker has `offset` for.
    pub(crate) fn after_flume(&self, offset: u64) -> (u64, u64) {
        match self.0 {
            Layout::Avro(_) if offset > 0 => avro::block_after_marker(offset),
            _ => (offset, offset),
        }
    }

    /// The deserializer for a file that starts with `head`, or `None` if that is too little to tell.
    pub(crate) fn open(
        &self,
        head: &[u8],
        is_all: bool,
    ) -> Result<Option<Box<dyn Deserializer>>, BadInput> {
        Ok(match &self.0 {
            Layout::Lines(lines) => {
                if lines.refuses_binary {
                    binary::refuse(head)?;
                }
                lines.open(head, is_all).map(|lines| Box::new(lines) as _)
            }
            Layout::Avro(header) => avro::open(head, is_all, *header)?,
            Layout::Blob(blob) => Some(Box::new(*blob)),
        })
    }
}

/// What follows the bytes that a deserializer is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// More may.
    Open,
    /// More may, but a multi-line event is to wait no longer.
    Pause,
    /// Nothing.
    Closed,
}

/// A stretch of input.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub bytes: &'a [u8],
    /// Where `bytes` begin in the whole input.
    pub start: u64,
    pub ending: Ending,
}

impl<'a> Input<'a> {
    /// The bytes from `offset` of the whole input.
    #[inline]
    pub fn after(&self, offset: u64) -> &'a [u8] {
        let index = (offset - self.start) as usize;
        self.bytes.get(index..).unwrap_or_default()
    }
}

/// Input that cannot be turned into events.
#[derive(Debug, thiserror::Error)]
#[error("at byte {offset}: {problem}")]
pub(crate) struct BadInput {
    pub offset: u64,
    pub problem: String,
}

/// Finds the events of one file.
pub(crate) trait Deserializer: Send {
    /// Adds the events after [`Events::position`], until `out` is full or `input` has no more.
    fn split(&mut self, input: Input<'_>, out: &mut Events) -> Result<(), BadInput>;

    /// The first byte that is needed to read on from `position`.
    fn byte_of(&self, position: u64) -> u64 {
        position
    }

    /// Sets the headers that all its events have.
    fn add_headers(&self, _headers: &mut HeaderMap) {}
}
