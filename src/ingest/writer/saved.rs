//! A source's stream cursors apart from its channels, on their way to other channels or to a
//! source of another name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Position, StreamCursor, StreamId};
use crate::channel::cursors::CursorChanges;
use crate::channel::{Cursors, record};
use crate::ingest::cursor_names;

/// By stream, and then by the name of the channel that had the cursor.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedCursors(BTreeMap<u64, BTreeMap<String, StreamCursor>>);

impl SavedCursors {
    /// The stream cursors of a channel, by source.
    pub fn in_channel(channel: &str, cursors: &Cursors) -> BTreeMap<String, Self> {
        let mut all = BTreeMap::<String, Self>::new();
        for (name, value) in cursors.iter() {
            if let Some((source, cursor)) = StreamCursor::parse(name, value)
                && let Some(stream) = name.rsplit('/').next().and_then(StreamId::parse)
            {
                let own = all.entry(source.into()).or_default();
                own.0.insert(stream.0, [(channel.into(), cursor)].into());
            }
        }
        all
    }

    /// Marks that are from no channel.
    pub(super) fn at(marks: impl Iterator<Item = (StreamId, Position)>) -> Self {
        let cursor = |mark| StreamCursor {
            fingerprint: 0,
            mark,
            held: None,
        };
        Self(
            marks
                .map(|(id, mark)| (id.0, [(String::new(), cursor(mark))].into()))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where both have a stream's cursor of the same channel, the further one stays.
    pub fn merge(&mut self, other: Self) {
        for (stream, cursors) in other.0 {
            let own = self.0.entry(stream).or_default();
            for (channel, cursor) in cursors {
                let is_behind =
                    |it: &StreamCursor| it.furthest().offset <= cursor.furthest().offset;
                if own.get(&channel).is_none_or(is_behind) {
                    own.insert(channel, cursor);
                }
            }
        }
    }

    /// The part that comes from the channels that are `wanted`.
    pub fn of_channels(&self, wanted: impl Fn(&String) -> bool) -> Self {
        let mut part = self.clone();
        part.0.retain(|_, cursors| {
            cursors.retain(|channel, _| wanted(channel));
            !cursors.is_empty()
        });
        part
    }

    pub fn positions(&self) -> impl Iterator<Item = &Position> {
        (self.0.values().flat_map(BTreeMap::values)).map(StreamCursor::furthest)
    }

    /// Takes out the streams that have a position which is `wanted`.
    pub fn split_off(&mut self, wanted: impl Fn(&Position) -> bool) -> Self {
        let taken = (self.0).extract_if(.., |_, it| it.values().any(|it| wanted(it.furthest())));
        Self(taken.collect())
    }

    /// What makes these the only stream cursors of `source` in a channel that has `present`.
    pub fn changes(&self, source: &str, channel: &str, present: &Cursors) -> CursorChanges {
        let is_own = |(name, value): &(&str, &[u8])| {
            StreamCursor::parse(name, value).is_some_and(|(owner, _)| owner == source)
        };
        let stale = present.iter().filter(is_own);
        let mut changes: CursorChanges = stale.map(|(name, _)| (name.into(), None)).collect();
        for (&stream, cursors) in &self.0 {
            let marks = cursors.values().map(|it| &it.mark);
            let Some(mark) = marks.max_by_key(|it| it.offset) else {
                continue;
            };
            // What this channel holds beyond the mark is still not to be repeated.
            let own = cursors.get(channel);
            let cursor = StreamCursor {
                fingerprint: own.map_or(0, |it| it.fingerprint),
                mark,
                held: (own.map(StreamCursor::furthest)).filter(|it| it.offset > mark.offset),
            };
            let name = format!("{}/{}", cursor_names::of_source(source), StreamId(stream));
            changes.insert(name, Some(record::serialize(&cursor)));
        }
        changes
    }
}
