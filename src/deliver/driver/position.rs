//! Which events a destination has, as it stores that beside them.

use super::batch::partition;
use crate::channel::{Events, Seq, SeqSet};
use crate::event::varint;
use crate::wal::LogId;

const VERSION: u8 = 1;
/// How many streams are remembered after the channel is done with them, for a channel that is
/// restored from a copy.
const FINISHED_STREAMS: usize = 16;

/// The events of each stream, with the stream that was last used at the end.
#[derive(Clone, Default)]
pub(super) struct Position(Vec<(LogId, SeqSet)>);

impl Position {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut bytes = match bytes {
            [] => bytes,
            [VERSION, rest @ ..] => rest,
            _ => return None,
        };
        let mut streams = Vec::new();
        while !bytes.is_empty() {
            streams.push((LogId(varint::read(&mut bytes)?), read_seqs(&mut bytes)?));
        }
        Some(Self(streams))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        for (stream, seqs) in &self.0 {
            varint::write(&mut bytes, stream.0);
            write_seqs(&mut bytes, seqs);
        }
        bytes
    }

    /// The events that the destination has and those that it lacks, if it has any.
    pub fn separate(&self, events: &Events) -> Option<[Events; 2]> {
        let mut stored = SeqSet::default();
        for (stream, seqs) in events.spans() {
            let known = self.0.iter().find(|(known, _)| Some(*known) == stream);
            stored.extend(
                known
                    .into_iter()
                    .flat_map(|(_, it)| it.within(seqs.clone())),
            );
        }
        let group = |_, seq| usize::from(!stored.contains(seq));
        let groups = (!stored.is_empty()).then(|| partition(events, 2, group));
        groups?.try_into().ok()
    }

    /// The position once `events` are stored too.
    pub fn with(&self, events: &Events, low_water: Seq) -> Self {
        let mut streams = self.0.clone();
        for (stream, seqs) in events.spans() {
            let Some(stream) = stream else { continue };
            let at = streams.iter().position(|(known, _)| *known == stream);
            let mut stored = at.map(|at| streams.remove(at).1).unwrap_or_default();
            // This closes the gaps that dead letters and other sinks leave. The stream's later
            // events may be in another copy of the channel, of which the mark says nothing.
            stored.insert(match fail_point!("driver/position-has-only-what-is-done") {
                false => Seq(0)..low_water.min(seqs.start),
                true => Seq(0)..seqs.start,
            });
            stored.insert(seqs);
            streams.push((stream, stored));
        }
        let is_finished = |seqs: &SeqSet| seqs.iter().all(|seqs| seqs.end <= low_water);
        let finished = streams.iter().filter(|(_, seqs)| is_finished(seqs)).count();
        let mut surplus = 0..finished.saturating_sub(FINISHED_STREAMS);
        streams.retain(|(_, seqs)| !is_finished(seqs) || surplus.next().is_none());
        Self(streams)
    }
}

/// The number of ranges, and for each the gap before it and its length.
pub(super) fn write_seqs(out: &mut Vec<u8>, seqs: &SeqSet) {
    varint::write(out, seqs.iter().count() as u64);
    let mut end = Seq(0);
    for range in seqs.iter() {
        varint::write(out, range.start - end);
        varint::write(out, range.end - range.start);
        end = range.end;
    }
}

pub(super) fn read_seqs(input: &mut &[u8]) -> Option<SeqSet> {
    let (mut seqs, mut end) = (SeqSet::default(), 0u64);
    for _ in 0..varint::read(input)? {
        let start = end.checked_add(varint::read(input)?)?;
        end = start.checked_add(varint::read(input)?)?;
        seqs.insert(Seq(start)..Seq(end));
    }
    Some(seqs)
}
