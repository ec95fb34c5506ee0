//! An event together with what its channel knows of it.

use std::fmt;
use std::time::SystemTime;

use super::{Events, LogId, Seq};
use crate::event::EventRef;

/// Names one event for good. It is the same each time the event is taken, also after a crash or
/// from a restored copy, and no other event ever has it.
///
/// A [`Seq`] alone is no such name: a channel that is made anew or restored uses its numbers again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId {
    /// A random number for the opening of the channel that the event was put in. Each reader sees
    /// another, and a new one after it has gone back to get events again.
    pub stream: LogId,
    /// The event's sequence number.
    pub seq: Seq,
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.stream, self.seq)
    }
}

/// An event with its number, identity and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// The event.
    pub event: EventRef<'a>,
    /// Its sequence number.
    pub seq: Seq,
    /// Its identity, unless damage to the channel's files has erased that.
    pub id: Option<EventId>,
    /// When it was put, to the second.
    pub put_at: SystemTime,
}

impl Events {
    /// The events with their numbers, identities and times.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let runs = self.runs.iter().zip(self.spans());
        runs.flat_map(|(run, (stream, seqs))| {
            run.iter().enumerate().map(move |(index, event)| {
                let seq = seqs.start + index as u64;
                Entry {
                    event,
                    seq,
                    id: stream.map(|stream| EventId { stream, seq }),
                    put_at: run.put_at.into(),
                }
            })
        })
    }
}
