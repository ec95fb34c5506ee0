//! Passing a source's place on to the one that replaces it in a running agent.
//!
//! Cursors say where it is safe to read on after a crash, which lies before the events that wait
//! in a memory channel. Those are still there after a reload, and the new source may have other
//! channels or another routing. So it is told directly how far the old one came.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use super::target::Target;
use super::{BatchId, ChannelWriter, Position, Resume, SavedCursors, Stream, StreamId};
use crate::channel::Ticket;

/// How far a source that is stopping may fill each of its channels past their capacity.
const OVERFILL_BYTES: u64 = 128 << 20;

/// How far a source had come when it was replaced.
#[derive(Default)]
pub(crate) struct Handover {
    streams: BTreeMap<StreamId, Progress>,
    /// Once these have ended, everything that it committed is secured.
    unsecured: Vec<Ticket>,
    /// Whether a stored stream that is not among them has been forgotten.
    is_complete: bool,
}

struct Progress {
    secured: Position,
    committed: Position,
}

impl Handover {
    pub fn positions(&self) -> impl Iterator<Item = &Position> {
        self.streams.values().map(|progress| &progress.committed)
    }

    /// The positions that have been secured since the source ended, and that no cursor has.
    pub fn secured_since(&self) -> SavedCursors {
        let is_secured = |it: &Ticket| matches!(it.poll_done(Waker::noop()), Poll::Ready(Ok(())));
        let are_secured = self.unsecured.iter().all(is_secured);
        let ahead =
            (self.streams.iter()).filter(|(_, it)| are_secured && it.committed != it.secured);
        SavedCursors::at(ahead.map(|(id, it)| (*id, it.committed.clone())))
    }

    /// Takes the streams that are `wanted` from a source that is gone.
    pub fn take_from(&mut self, gone: &mut Self, wanted: impl Fn(&Position) -> bool) {
        let taken = (gone.streams).extract_if(.., |_, progress| wanted(&progress.committed));
        self.streams.extend(taken);
        gone.unsecured
            .retain(|it| it.poll_done(Waker::noop()).is_pending());
        self.unsecured.extend(gone.unsecured.iter().cloned());
        self.is_complete = false;
    }
}

impl ChannelWriter {
    /// Lets the last batches into channels that are full. They may not be read again.
    pub(crate) fn allow_overfill(&mut self) {
        for target in &mut self.targets {
            target.allow_overfill(OVERFILL_BYTES);
        }
    }

    /// Whether all is committed, and some stream waits for a memory channel to deliver it.
    pub(crate) fn awaits_only_delivery(&self) -> bool {
        self.first_open(Target::first_uncommitted) == self.next_batch && !self.ends.is_empty()
    }

    pub(crate) fn handover(&self) -> Handover {
        let progress = |(id, stream): (&StreamId, &Stream)| {
            let (secured, committed) = (stream.mark.clone(), stream.mark.clone());
            (*id, Progress { secured, committed })
        };
        let mut streams: BTreeMap<_, _> = self.streams.iter().map(progress).collect();
        for (batch, id, end) in &self.ends {
            if let Some(progress) = streams.get_mut(id).filter(|_| self.is_committed(*batch)) {
                progress.committed = end.clone();
            }
        }
        let unsecured = self.targets.iter().flat_map(Target::unsecured_tickets);
        Handover {
            streams,
            unsecured: unsecured.collect(),
            is_complete: true,
        }
    }

    /// Goes on from `handover`. Call it before the source's first step.
    pub(crate) fn take_over(&mut self, handover: Handover) {
        let resumed = std::mem::take(&mut self.resumed).into_iter();
        let mut stored: BTreeMap<_, _> = resumed.map(|it| (it.stream, it)).collect();
        // What is unsecured counts as this writer's first batch, so nothing is secured before it.
        let batch = self.next_batch;
        if !handover.unsecured.is_empty() {
            self.next_batch.0 += 1;
            self.inherited = Some(batch);
            if let Some(target) = self.targets.last_mut() {
                target.await_tickets(batch, handover.unsecured);
            }
        }
        for (id, Progress { secured, committed }) in handover.streams {
            let mut resume = stored.remove(&id).unwrap_or_else(|| Resume {
                stream: id,
                from: committed.clone(),
                furthest: committed.clone(),
            });
            for position in [&mut resume.from, &mut resume.furthest] {
                if committed.offset >= position.offset {
                    *position = committed.clone();
                }
            }
            let mut mark = resume.from.clone();
            if self.inherited.is_some() {
                self.ends.push_back((batch, id, mark));
                mark = secured;
            }
            let is_saved = false;
            self.streams.insert(id, Stream { mark, is_saved });
            self.resumed.push(resume);
        }
        match handover.is_complete {
            true => stored.into_keys().for_each(|id| self.forget(id)),
            false => self.resumed.extend(stored.into_values()),
        }
        self.save_marks();
    }

    /// The batch that stands for whatever the replaced source left unsecured. A source must not
    /// retire any input before it is secured.
    pub(crate) fn inherited(&self) -> Option<BatchId> {
        self.inherited
    }
}
