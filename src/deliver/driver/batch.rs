//! The events of one request, and the names by which a destination can tell repeats.

use std::hash::{Hash, Hasher};

use twox_hash::XxHash3_64;

use crate::channel::{Channel, Entry, EventId, Events, Seq};

/// The events of one request.
pub struct Batch<'a> {
    /// One or more, oldest first.
    pub events: &'a Events,
    pub(super) channel: &'a Channel,
    pub(super) position: Option<PositionUpdate<'a>>,
}

/// What to store with a batch, in the same transaction.
#[derive(Clone, Copy, Debug)]
pub struct PositionUpdate<'a> {
    /// If the destination has another, an abandoned request has arrived late. It then stores
    /// nothing, and the answer is [`Resend`](super::Answer::Resend).
    pub old: &'a [u8],
    /// What replaces it.
    pub new: &'a [u8],
}

impl Batch<'_> {
    /// The channel is done with all events before this.
    pub fn low_water(&self) -> Seq {
        self.channel.stats().delivered_before
    }

    /// Each event's identity, unless damage has erased it.
    pub fn identities(&self) -> impl Iterator<Item = Option<EventId>> {
        self.events.entries().map(|entry| entry.id)
    }

    /// A text that only a batch of exactly these events has.
    pub fn token(&self) -> String {
        let mut hasher = XxHash3_64::new();
        for Entry { id, seq, event, .. } in self.events.entries() {
            hasher.write(&seq.0.to_le_bytes());
            match id {
                Some(id) => hasher.write(&id.stream.0.to_le_bytes()),
                None => event.body.hash(&mut hasher),
            }
        }
        let (stream, first) = self.events.spans().next().unwrap_or_default();
        let (stream, first) = (stream.unwrap_or_default(), first.start.0);
        format!("{stream}-{first}-{:016x}", hasher.finish())
    }

    /// There is one for [`Deduplication::Position`](super::Deduplication::Position).
    pub fn position(&self) -> Option<PositionUpdate<'_>> {
        self.position
    }
}

/// The events in `groups` groups, as `group_of` says for each one's index and number.
pub(super) fn partition(
    events: &Events,
    groups: usize,
    mut group_of: impl FnMut(usize, Seq) -> usize,
) -> Vec<Events> {
    let (mut parts, mut index) = (vec![Events::default(); groups], 0);
    for run in &events.runs {
        let seqs = run.seqs();
        let mut open: Option<(usize, Seq)> = None;
        for seq in (seqs.start.0..seqs.end.0).map(Seq) {
            let group = group_of(index, seq);
            index += 1;
            if let Some((ended, start)) = open.take_if(|(open, _)| *open != group) {
                parts[ended].runs.push(run.slice(start..seq));
            }
            open.get_or_insert((group, seq));
        }
        if let Some((group, start)) = open {
            parts[group].runs.push(run.slice(start..seqs.end));
        }
    }
    parts
}

pub(super) fn seqs(events: &Events) -> impl Iterator<Item = std::ops::Range<Seq>> {
    events.spans().map(|(_, seqs)| seqs)
}
