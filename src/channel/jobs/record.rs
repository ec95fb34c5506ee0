//! What is stored of a job that has been tried: one cursor, which goes when the event does.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::channel::{Chain, Entry, LogId, Result, Seq, Take, record};

const PREFIX: &str = "penstock.job/";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// Tells the event from another that once had its number.
    stream: Option<LogId>,
    pub attempts: u32,
    pub status: Status,
}

/// It is stored by position, so new variants go last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Status {
    /// An attempt was begun. Found at a start, this means that the process ended during it.
    Started,
    /// The start is in seconds and nanoseconds since 1970.
    Waiting { since: Duration, delay: Duration },
    /// It is on its way to dead letters, for this reason.
    Dead(String),
}

impl Status {
    pub fn waiting(delay: Duration) -> Self {
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self::Waiting { since, delay }
    }

    /// A clock that was set back does not make it longer than the delay.
    pub fn time_left(&self) -> Duration {
        let Self::Waiting { since, delay } = *self else {
            return Duration::ZERO;
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        delay.saturating_sub(now.saturating_sub(since))
    }
}

impl Record {
    /// The one that was `stored` under the event's number if it is that event's, or else a new one.
    pub fn of(entry: &Entry<'_>, stored: Option<Self>) -> Self {
        let stream = entry.id.map(|id| id.stream);
        stored.filter(|it| it.stream == stream).unwrap_or(Self {
            stream,
            attempts: 0,
            status: Status::waiting(Duration::ZERO),
        })
    }

    pub fn save(&self, seq: Seq, take: &mut Take) -> Result<()> {
        let mut bytes = Vec::new();
        record::serialize_into(&mut bytes, self);
        take.set_cursor(cursor_name(seq), bytes)
    }
}

pub(super) fn cursor_name(seq: Seq) -> String {
    format!("{PREFIX}{}", seq.0)
}

/// Reads the records, and removes those whose events left in another way, such as a seek.
pub(super) fn load(chain: &Chain, delivered_before: Seq) -> Result<HashMap<Seq, Record>> {
    let (mut records, mut cleaning) = (HashMap::new(), chain.take());
    for (name, value) in chain.cursors(PREFIX)?.iter() {
        let seq = name[PREFIX.len()..].parse().ok().map(Seq);
        let seq = seq.filter(|seq| *seq >= delivered_before);
        match seq.zip(record::deserialize(value)) {
            Some((seq, record)) => drop(records.insert(seq, record)),
            None => cleaning.remove_cursor(name)?,
        }
    }
    cleaning.commit().map(|()| records)
}
