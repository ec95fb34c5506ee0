//! Where the clock stepped back in a channel's log. Between those places the frames' times only
//! rise, so a time is found by bisection, with no index.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::wal::{Seq, Timestamp};

/// Beyond this, neighbours are merged into one that has to be read through.
const MAX_PERIODS: usize = 32;

/// The events from `first` up to the next period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Period {
    first: Seq,
    /// No event's time lies outside these two, but they may be wider than they need be.
    earliest: Timestamp,
    latest: Timestamp,
    is_ordered: bool,
}

/// The times of a channel's events, in outline. Of those before its first period nothing is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Timeline(Vec<Period>);

/// Events, and what is known of their times.
pub(super) struct Span {
    pub seqs: Range<Seq>,
    pub times: RangeInclusive<Timestamp>,
    pub is_ordered: bool,
}

impl Period {
    const UNKNOWN: Self = Self {
        first: Seq(0),
        earliest: Timestamp(0),
        latest: Timestamp(u32::MAX),
        is_ordered: false,
    };
}

impl Timeline {
    /// Notes that the events from `first` on are written at `time`. They need not be committed:
    /// noting their numbers again takes back what was said of them.
    pub fn note(&mut self, first: Seq, time: Timestamp) {
        while self.0.pop_if(|last| last.first >= first).is_some() {}
        match self.0.last_mut() {
            Some(last) if last.is_ordered && last.latest <= time => last.latest = time,
            _ => self.0.push(Period {
                first,
                earliest: time,
                latest: time,
                is_ordered: true,
            }),
        }
        if self.0.len() > MAX_PERIODS {
            self.merge_shortest();
        }
    }

    fn merge_shortest(&mut self) {
        let triples = self.0.array_windows().enumerate();
        let shortest = triples.min_by_key(|(_, [one, _, after])| after.first - one.first);
        if let Some((index, &[one, other, _])) = shortest {
            self.0.remove(index + 1);
            self.0[index] = Period {
                first: one.first,
                earliest: one.earliest.min(other.earliest),
                latest: one.latest.max(other.latest),
                is_ordered: false,
            };
        }
    }

    /// Forgets the periods that end before `oldest`.
    pub fn forget_before(&mut self, oldest: Seq) {
        let later = self.0.iter().skip(1);
        let ended = later.take_while(|next| next.first <= oldest).count();
        self.0.drain(..ended);
    }

    /// Divides all of `seqs` into spans, in order.
    pub fn spans(&self, seqs: Range<Seq>) -> impl Iterator<Item = Span> {
        let periods = [&Period::UNKNOWN].into_iter().chain(&self.0);
        let ends = self.0.iter().map(|next| next.first).chain([seqs.end]);
        let spans = periods.zip(ends).map(move |(period, end)| Span {
            seqs: period.first.max(seqs.start)..end.min(seqs.end),
            times: period.earliest..=period.latest,
            is_ordered: period.is_ordered,
        });
        spans.filter(|span| !span.seqs.is_empty())
    }

    /// An upper bound on its size in a record.
    pub fn stored_bytes(&self) -> usize {
        1 + 20 * self.0.len()
    }
}
