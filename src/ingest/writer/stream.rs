//! Replayable streams, and the cursor that records a channel's part of one.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::channel::record;
use crate::ingest::cursor_names;

/// Names one reading of a replayable input, such as a file from its first byte to its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub(super) u64);

impl StreamId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A place between two events of a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// How far into the stream it is, usually in bytes.
    pub offset: u64,
    /// What the source needs to recognise the stream and to read on from here. It is stored in
    /// channels, so it must stay readable by later releases.
    pub state: Vec<u8>,
}

/// The part of a stream that a batch was read from.
#[derive(Debug)]
pub struct SourceRange<'a> {
    /// The stream.
    pub stream: StreamId,
    /// For each event, the offset just past it. They rise strictly, and reading the stream again
    /// must give each event the same one.
    pub event_ends: &'a [u64],
    /// Where the next batch will start.
    pub end: Position,
}

/// A stream that an earlier run left unfinished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resume {
    /// The stream.
    pub stream: StreamId,
    /// Where to read on. Every channel has all its events before this.
    pub from: Position,
    /// The furthest that any channel got. Events up to here may be skipped, so the source must
    /// check its input against *this* position, and [forget](super::ChannelWriter::forget) the stream if
    /// it is no longer the same.
    pub furthest: Position,
}

/// The value of the cursor `source/NAME/STREAM`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StreamCursor<P = Position> {
    /// The routing under which `held` is true.
    pub fingerprint: u64,
    /// Every channel has its events before this.
    pub mark: P,
    /// This channel has its own up to here, if that is further.
    pub held: Option<P>,
}

impl StreamCursor {
    /// How far its channel has the stream.
    pub fn furthest(&self) -> &Position {
        self.held.as_ref().unwrap_or(&self.mark)
    }

    /// The source's name and the value, if `name` is that of a stream's cursor.
    pub fn parse<'a>(name: &'a str, value: &[u8]) -> Option<(&'a str, Self)> {
        let (source, stream) = name.strip_prefix(cursor_names::SOURCES)?.rsplit_once('/')?;
        StreamId::parse(stream).filter(|_| !source.ends_with("/hop"))?;
        Some((source, record::deserialize(value)?))
    }
}

/// The value of the cursor `source/NAME`. It tells a running source which of its batches a channel
/// kept through a failed sync.
#[derive(Serialize, Deserialize)]
pub(super) struct ProgressCursor {
    pub run: u64,
    pub batch: super::BatchId,
}
