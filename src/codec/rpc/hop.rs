//! What two Penstock agents tell each other beside a call's events, so that no event arrives twice.

use std::ops::Range;

use crate::channel::{Events, Seq};
use crate::codec::Malformed;
use crate::event::varint;
use crate::wal::LogId;

/// The name of Avro's metadata, in handshakes and in calls.
pub(super) const KEY: &[u8] = b"penstock.hop.1";

/// A receiver's limits. Stating them also promises that it runs a connection's calls in order, and
/// honours their claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The largest message that it reads.
    pub request_bytes: usize,
}

impl Offer {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        varint::write(&mut bytes, self.request_bytes as u64);
        bytes
    }

    /// Later releases may append more.
    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        varint::read_len(&mut bytes).map(|request_bytes| Self { request_bytes })
    }
}

/// Consecutive events of the sender's channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The opening of the channel that they were put in. `None` claims nothing about them.
    pub stream: Option<LogId>,
    /// Their numbers there.
    pub seqs: Range<Seq>,
}

/// Which events a call carries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// The sender is done with all events before this, so nobody need remember them.
    pub low_water: Seq,
    /// The events, in the call's order.
    pub spans: Vec<Span>,
}

impl Claim {
    /// The most spans that are read. A sender with more sends fewer events at a time.
    pub const SPANS: usize = 1024;

    /// Names `events`.
    pub fn of(events: &Events, low_water: Seq) -> Self {
        let mut spans: Vec<Span> = Vec::new();
        for (stream, seqs) in events.spans() {
            match spans.last_mut() {
                Some(last) if last.stream == stream && last.seqs.end == seqs.start => {
                    last.seqs.end = seqs.end;
                }
                _ => spans.push(Span { stream, seqs }),
            }
        }
        Self { low_water, spans }
    }

    /// Each event's stream and number.
    pub fn events(&self) -> impl Iterator<Item = (Option<LogId>, Seq)> {
        self.spans.iter().flat_map(|span| {
            (span.seqs.start.0..span.seqs.end.0).map(|seq| (span.stream, Seq(seq)))
        })
    }

    /// The claim for the events at `indexes`.
    pub fn part(&self, indexes: Range<usize>) -> Self {
        let (mut skip, mut wanted) = (indexes.start as u64, indexes.len() as u64);
        let cut = |span: &Span| {
            let skipped = skip.min(span.seqs.end - span.seqs.start);
            let start = span.seqs.start + skipped;
            let len = wanted.min(span.seqs.end - start);
            (skip, wanted) = (skip - skipped, wanted - len);
            (len > 0).then(|| Span {
                stream: span.stream,
                seqs: start..start + len,
            })
        };
        Self {
            low_water: self.low_water,
            spans: self.spans.iter().filter_map(cut).collect(),
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(32);
        varint::write(&mut bytes, self.low_water.0);
        for Span { stream, seqs } in &self.spans {
            for number in [
                stream.unwrap_or_default().0,
                seqs.start.0,
                seqs.end - seqs.start,
            ] {
                varint::write(&mut bytes, number);
            }
        }
        bytes
    }

    /// The claim of a call of `events` events, if it came with one.
    pub(super) fn read(bytes: Option<&[u8]>, events: usize) -> Result<Option<Self>, Malformed> {
        let mismatch = Malformed("the call's metadata does not name its events");
        let claim = bytes.map(|bytes| Self::decode(bytes, events).ok_or(mismatch));
        claim.transpose()
    }

    /// `None` unless it names exactly `events` events.
    fn decode(mut bytes: &[u8], events: usize) -> Option<Self> {
        let low_water = Seq(varint::read(&mut bytes)?);
        let (mut spans, mut unnamed) = (Vec::new(), events as u64);
        while !bytes.is_empty() && spans.len() < Self::SPANS {
            let mut number = || varint::read(&mut bytes);
            let (stream, first, len) = (number()?, number()?, number()?);
            unnamed = unnamed.checked_sub(len)?;
            spans.push(Span {
                stream: (stream != 0).then_some(LogId(stream)),
                seqs: Seq(first)..Seq(first.checked_add(len)?),
            });
        }
        (bytes.is_empty() && unnamed == 0).then_some(Self { low_water, spans })
    }
}
