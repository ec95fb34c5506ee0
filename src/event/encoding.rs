//! The bytes of a run of events, as `docs/format.md` lays them out.
//!
//! Each event stores only how its headers differ from the previous event's, so headers that are
//! common to a batch are stored once.

use super::batch::{Slot, Span, same};
use super::{EventBatch, Headers, varint};

/// The most that a run's [sizes](super::EventRef::size) add up to, unless it is a single event.
pub const RUN_BYTES: usize = 64 * 1024;

/// What a run holds. It is stored beside the run, and bounds the memory that decoding takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packed {
    /// The number of events.
    pub events: u16,
    /// The sum of their sizes.
    pub bytes: usize,
}

impl Packed {
    /// The longest that such a run can be.
    pub(crate) fn max_run_bytes(self) -> usize {
        /// Four varints of up to 32 bits.
        const EVENT_OVERHEAD_BYTES: usize = 20;
        let limit = if self.events > 1 { RUN_BYTES } else { 1 << 30 };
        self.bytes.min(limit) + usize::from(self.events) * EVENT_OVERHEAD_BYTES
    }
}

/// The bytes are not a run of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the events do not decode")]
pub struct Malformed;

/// Appends one run to `out`: as many events as fit, from index `from`.
pub fn encode(batch: &EventBatch, from: usize, out: &mut Vec<u8>) -> Packed {
    let mut packed = Packed::default();
    let mut previous = Span::default();
    for slot in batch.slots.iter().skip(from).take(u16::MAX.into()) {
        let bytes = packed.bytes + slot.headers.len() + slot.body.len();
        if bytes > RUN_BYTES && packed.events > 0 {
            break;
        }
        let (old, new) = (previous.of(&batch.headers), slot.headers.of(&batch.headers));
        let changed = slot.headers != previous && !same(old, new);
        varint::write(out, (slot.body.len() as u64) << 1 | u64::from(changed));
        if changed {
            encode_change(old, new, out);
        }
        out.extend_from_slice(slot.body.of(&batch.bodies));
        previous = slot.headers;
        packed = Packed {
            events: packed.events + 1,
            bytes,
        };
    }
    packed
}

fn encode_change(old: &[u8], new: &[u8], out: &mut Vec<u8>) {
    let front = common_front(old, new);
    let (old, new) = (&old[front..], &new[front..]);
    let back = common_back(old, new);
    varint::write(out, front as u64);
    varint::write(out, back as u64);
    varint::write_bytes(out, &new[..new.len() - back]);
}

/// Compares a word at a time, as does [`common_back`].
fn common_front(old: &[u8], new: &[u8]) -> usize {
    let words = (old.as_chunks::<8>().0.iter()).zip(new.as_chunks::<8>().0);
    let known = 8 * words.take_while(|(a, b)| a == b).count();
    let bytes = old[known..].iter().zip(&new[known..]);
    known + bytes.take_while(|(a, b)| a == b).count()
}

fn common_back(old: &[u8], new: &[u8]) -> usize {
    let words = (old.as_rchunks::<8>().1.iter().rev()).zip(new.as_rchunks::<8>().1.iter().rev());
    let known = 8 * words.take_while(|(a, b)| a == b).count();
    let (old, new) = (&old[..old.len() - known], &new[..new.len() - known]);
    let bytes = old.iter().rev().zip(new.iter().rev());
    known + bytes.take_while(|(a, b)| a == b).count()
}

/// Appends the events of a run to `batch`, or none if the run is not what `expected` says.
pub fn decode(run: &[u8], expected: Packed, batch: &mut EventBatch) -> Result<(), Malformed> {
    // One copy of the whole run is quicker than one for each body.
    decode_at(Span::append(&mut batch.bodies, run), expected, batch)
}

/// Like [`decode`], into a new batch that keeps `run` as its buffer.
pub(crate) fn decode_owned(run: Vec<u8>, expected: Packed) -> Result<EventBatch, Malformed> {
    let (mut batch, end) = (EventBatch::new(), run.len());
    batch.bodies = run;
    decode_at(Span { start: 0, end }, expected, &mut batch).map(|()| batch)
}

/// Decodes a run that lies among the bodies of `batch`.
fn decode_at(run: Span, expected: Packed, batch: &mut EventBatch) -> Result<(), Malformed> {
    let (events, events_before) = (usize::from(expected.events), batch.len());
    let is_plausible = events <= run.len() && (events <= 1 || expected.bytes <= RUN_BYTES);
    if is_plausible && decode_into(run, events, expected.bytes, batch).is_some() {
        return Ok(());
    }
    batch.slots.truncate(events_before);
    Err(Malformed)
}

/// Up to `events` events from the start of a damaged run, as far as they can be made out.
pub(crate) fn decode_leniently(run: &[u8], events: u64) -> EventBatch {
    let mut batch = EventBatch::new();
    let events = events.min(u16::MAX.into()) as usize;
    let run = Span::append(&mut batch.bodies, run);
    decode_into(run, events, RUN_BYTES.max(run.len()), &mut batch);
    // Zeros, which is how bad blocks read, decode as empty events.
    let is_blank = |pair: &[Slot; 2]| pair.iter().all(|slot| slot.body.len() == 0);
    if let Some(first) = batch.slots.array_windows().position(is_blank) {
        batch.slots.truncate(first);
    }
    batch
}

/// `None` unless the run is exactly `events` events of `bytes` in all. Those before a fault stay.
fn decode_into(run: Span, events: usize, bytes: usize, batch: &mut EventBatch) -> Option<()> {
    batch.slots.reserve(events);
    let (mut rest, mut bytes_left) = (run.of(&batch.bodies), bytes);
    let mut headers = Span::default();
    for _ in 0..events {
        let tag = varint::read_len(&mut rest)?;
        if tag & 1 == 1 {
            headers = decode_change(&mut rest, headers, &mut batch.headers)?;
        }
        let start = run.end - rest.len();
        let body_len = rest.split_off(..tag >> 1)?.len();
        bytes_left = bytes_left.checked_sub(headers.len() + body_len)?;
        batch.slots.push(Slot {
            headers,
            body: Span {
                start,
                end: start + body_len,
            },
            origin: batch.slots.len(),
        });
    }
    (rest.is_empty() && bytes_left == 0).then_some(())
}

fn decode_change(rest: &mut &[u8], old: Span, buffer: &mut Vec<u8>) -> Option<Span> {
    let (front, back) = (varint::read_len(rest)?, varint::read_len(rest)?);
    let middle = varint::read_bytes(rest)?;
    if front.checked_add(back)? > old.len() {
        return None;
    }
    let start = buffer.len();
    buffer.extend_from_within(old.start..old.start + front);
    buffer.extend_from_slice(middle);
    buffer.extend_from_within(old.end - back..old.end);
    let end = buffer.len();
    Headers::is_well_formed(&buffer[start..]).then_some(Span { start, end })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    fn random_event(rng: &mut fastrand::Rng) -> Event {
        let len = rng.choice([0, 1, 200, 5000, RUN_BYTES + 1]).unwrap();
        let mut event = Event::new(vec![rng.u8(..); len]);
        for name in ["host", "město", ""] {
            if rng.bool() {
                let value = rng.choice(["", "a", "aa", "北京", "北海"]).unwrap();
                event.headers.insert(name, value);
            }
        }
        event
    }

    #[test]
    fn any_batch_round_trips() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let events: Vec<_> = (0..60).map(|_| random_event(&mut rng)).collect();
            let batch: EventBatch = events.iter().collect();
            let mut decoded = EventBatch::new();
            while decoded.len() < batch.len() {
                let mut run = Vec::new();
                let packed = encode(&batch, decoded.len(), &mut run);
                assert!(packed.bytes <= RUN_BYTES || packed.events == 1);
                decode(&run, packed, &mut decoded).unwrap();
            }
            assert!(decoded.iter().eq(batch.iter()), "seed {seed}");
        }
    }

    #[test]
    fn common_ends_are_found_at_every_length_and_place() {
        for len in 0..30 {
            let old = vec![0; len];
            assert_eq!(common_front(&old, &[0; 30]), len);
            assert_eq!(common_back(&[0; 30], &old), len);
            for at in 0..len {
                let mut new = old.clone();
                new[at] = 1;
                let ends = (common_front(&old, &new), common_back(&old, &new));
                assert_eq!(ends, (at, len - at - 1));
            }
        }
    }

    #[test]
    fn common_headers_are_stored_once() {
        let path = "/a/long/path".repeat(10);
        let events: Vec<_> = (100..200)
            .map(|n| {
                Event::new("")
                    .with_header("file", &path)
                    .with_header("n", &n.to_string())
                    .with_header("host", &path)
            })
            .collect();
        let mut run = Vec::new();
        assert_eq!(encode(&events.iter().collect(), 0, &mut run).events, 100);
        assert!(run.len() < 2 * path.len() + 100 * 8, "{}", run.len());
    }

    #[test]
    fn a_cut_run_or_a_wrong_size_adds_no_events() {
        let events = [Event::new("one").with_header("a", "b"), Event::new("two")];
        let mut run = Vec::new();
        let packed = encode(&events.iter().collect(), 0, &mut run);
        let mut batch = EventBatch::new();
        for len in 0..run.len() {
            assert_eq!(decode(&run[..len], packed, &mut batch), Err(Malformed));
        }
        let bytes = packed.bytes - 1;
        assert!(decode(&run, Packed { bytes, ..packed }, &mut batch).is_err());
        assert!(batch.is_empty());
    }
}
