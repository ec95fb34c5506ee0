//! Requests and their replies. Each is a length of four bytes, and then bincode.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::channel::events::Run;
use crate::channel::{Error, Events, Limits, Seq, SeqSet, record};
use crate::event::{self, EventBatch, Packed};
use crate::ingest::Trace;
use crate::wal::{LogId, Timestamp};

/// Changes with any of these types. Processes that differ in it do not talk.
pub(super) const PROTOCOL: u32 = 1;
/// The largest request before a channel is open.
pub(super) const REQUEST_BYTES: usize = 64 << 10;
/// What a request may have besides the channel's largest event.
pub(super) const BATCH_BYTES: usize = 32 << 20;
pub(super) const REPLY_BYTES: usize = Limits::TRANSACTION_BYTES + BATCH_BYTES;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// JSON for the agent's own thread.
    Order(String),
    /// Chooses the channel of the requests that follow.
    Open {
        channel: Selector,
        reader: Option<ReaderChoice>,
    },
    Count,
    Put(Put),
    /// Waits for the commits under way.
    Settle,
    /// The client has learnt the outcome of all its puts.
    EndPuts,
    Take {
        max_events: usize,
        waits: bool,
    },
    /// Commits the last take, and waits for the one before.
    Commit,
    Cursor(String),
    /// Puts even into a full channel, and waits until a crash cannot lose the events.
    Store {
        #[serde(with = "batch")]
        events: Arc<EventBatch>,
        reader: Option<String>,
        cursor: (String, Option<Vec<u8>>),
    },
    Remove {
        seqs: SeqSet,
        bytes: u64,
    },
    /// Asks for the samples of a source's events since the last time, and allows so many more.
    Tap {
        source: String,
        events: usize,
    },
}

/// The reader that a client takes for.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReaderChoice {
    /// Its name.
    pub name: String,
    /// Whether to add it if the channel lacks it.
    pub may_add: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Selector {
    Name(String),
    Dirs(Vec<OsString>),
}

/// A part of one client's input. The session skips the events that it has already.
#[derive(Serialize, Deserialize)]
pub struct Put {
    /// Tells this input from any other.
    pub input: u64,
    /// How many of its events are known to be stored.
    pub stored: u64,
    /// How many come before `events`.
    pub first: u64,
    /// The events.
    #[serde(with = "batch")]
    pub events: Arc<EventBatch>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Done,
    Stopped(Stop),
    Answer(String),
    NotHeld,
    Opened(Opened),
    Count(u64),
    Progress(Progress),
    Taken(Taken),
    Cursor(Option<Vec<u8>>),
    Traces(Vec<Trace>),
}

/// Why a request was not carried out, or not in full.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Stop {
    /// The channel has no room for now.
    #[error("{0}")]
    Full(String),
    /// The channel is changing hands, and has to be looked for again.
    #[error("the channel's agent has stopped, started or reloaded meanwhile")]
    Gone,
    /// Likewise, but without warning. What was asked for may have happened.
    #[error("the process that held the channel has ended abruptly")]
    Lost,
    /// Trying again will not help.
    #[error("{0}")]
    Failed(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Closed | Error::RolledBack => Self::Gone,
            error if error.is_full() => Self::Full(error.to_string()),
            error => Self::Failed(format!("{:#}", anyhow::Error::from(error))),
        }
    }
}

/// What a channel is like.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Opened {
    /// Its largest event.
    pub max_event_bytes: usize,
    /// Whether its events outlast its process.
    pub is_durable: bool,
    /// Whether it can tell after a crash how far an input was stored.
    pub is_exact: bool,
    /// Whether sinks are taking from it, for the reader if one was chosen.
    pub has_sinks: bool,
}

/// How far a client's input has come, in events.
#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    /// Their commits have begun.
    pub submitted: u64,
    /// Their commits have ended.
    pub stored: u64,
    /// What keeps it from going further.
    pub stop: Option<Stop>,
}

/// The events of an open take.
#[derive(Serialize, Deserialize)]
pub struct Taken {
    /// They return to the channel unless they are committed.
    #[serde(with = "events")]
    pub events: Events,
    /// Whether more are queued although there are none to be had just now.
    pub has_more: bool,
    /// How many the channel has lost to damage since the session began.
    pub damaged_events: u64,
}

pub(super) fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = vec![0; 4];
    record::serialize_into(&mut bytes, message);
    let len = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes[..4].copy_from_slice(&len.to_le_bytes());
    to.write_all(&bytes)
}

/// A message over `limit`, or one that makes no sense, is [`ErrorKind::InvalidData`].
pub(super) fn receive<T: DeserializeOwned>(mut from: impl Read, limit: usize) -> io::Result<T> {
    let invalid = |problem: String| io::Error::new(ErrorKind::InvalidData, problem);
    let mut len = [0; 4];
    from.read_exact(&mut len)?;
    let len = u32::from_le_bytes(len) as usize;
    if len > limit {
        let problem = format!("a message has {len} bytes, and the limit is {limit}");
        return Err(invalid(problem));
    }
    let mut bytes = Vec::with_capacity(len.min(BATCH_BYTES));
    if from.take(len as u64).read_to_end(&mut bytes)? < len {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    record::deserialize(&bytes).ok_or_else(|| invalid("a message does not decode".into()))
}

/// Bytes as a whole, which is much quicker than as a list of numbers.
struct Bytes(Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

/// A batch as the runs that the log would store.
mod batch {
    use super::*;

    pub fn serialize<S: Serializer>(batch: &EventBatch, to: S) -> Result<S::Ok, S::Error> {
        let (mut runs, mut from) = (Vec::new(), 0);
        while from < batch.len() {
            let mut run = Vec::with_capacity(event::RUN_BYTES);
            let packed = event::encode(batch, from, &mut run);
            from += usize::from(packed.events);
            runs.push((packed.events, packed.bytes, Bytes(run)));
        }
        runs.serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Arc<EventBatch>, D::Error> {
        let runs = Vec::<(u16, usize, &[u8])>::deserialize(from)?;
        let mut batch = EventBatch::with_capacity(0, runs.iter().map(|it| it.2.len()).sum());
        for (events, bytes, run) in runs {
            event::decode(run, Packed { events, bytes }, &mut batch).map_err(D::Error::custom)?;
        }
        Ok(Arc::new(batch))
    }
}

/// Events with their identities, but without their times.
mod events {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Span(Option<LogId>, Seq, #[serde(with = "batch")] Arc<EventBatch>);

    pub fn serialize<S: Serializer>(events: &Events, to: S) -> Result<S::Ok, S::Error> {
        let mut rest = events.iter();
        let span = |(id, seqs): (_, Range<Seq>)| {
            let mut batch = EventBatch::new();
            batch.extend(rest.by_ref().take((seqs.end - seqs.start) as usize));
            Span(id, seqs.start, Arc::new(batch))
        };
        Vec::from_iter(events.spans().map(span)).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Events, D::Error> {
        let run = |Span(id, first, batch)| Run::new(first, Timestamp::default(), id, batch);
        let runs = Vec::deserialize(from)?.into_iter().map(run).collect();
        Ok(Events { runs })
    }
}
