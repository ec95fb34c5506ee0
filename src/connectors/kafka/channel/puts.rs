//! The puts that Kafka has yet to acknowledge.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::channel::cursor_file::CursorFile;
use crate::channel::queue::Room;
use crate::channel::store::Commit;
use crate::channel::ticket::Outcome;
use crate::channel::{Error, Seq, Ticket};
use crate::event::EventBatch;

#[derive(Default)]
pub(super) struct Puts {
    pub room: Room,
    /// Each with the number after its last event in the outbox.
    unacknowledged: VecDeque<(Commit, Arc<Outcome>, Seq)>,
    next_seq: Seq,
    delivered_before: Seq,
    /// The events that Kafka has acknowledged.
    pub total: u64,
    pub is_closed: bool,
}

impl Puts {
    /// For a put whose events the outbox has just been given.
    pub fn add(&mut self, commit: Commit, file: &CursorFile) -> Ticket {
        self.next_seq = self.next_seq + commit.put.iter().map(|it| it.len() as u64).sum::<u64>();
        let outcome = Arc::<Outcome>::default();
        self.unacknowledged
            .push_back((commit, Arc::clone(&outcome), self.next_seq));
        // It may have only cursors.
        self.acknowledge(self.delivered_before, file);
        Ticket::in_memory(Some(Arc::clone(&outcome)), outcome)
    }

    pub fn is_empty(&self) -> bool {
        self.unacknowledged.is_empty()
    }

    pub fn batches(&self) -> impl Iterator<Item = &Arc<EventBatch>> {
        self.unacknowledged.iter().flat_map(|it| &it.0.put)
    }

    /// Commits those whose events are all before that number, unless they have ended otherwise.
    pub fn acknowledge(&mut self, before: Seq, file: &CursorFile) {
        self.delivered_before = before;
        while let Some((commit, outcome, _)) = self.unacknowledged.pop_front_if(|it| it.2 <= before)
        {
            file.apply(commit.cursors);
            self.total += commit.reserved.events;
            self.room.release(commit.reserved);
            outcome.finish(Ok(()));
        }
    }

    /// Commits them all, since their events are durable somewhere else.
    pub fn close_as_kept(&mut self, file: &CursorFile) {
        self.is_closed = true;
        for (commit, outcome, _) in self.unacknowledged.drain(..) {
            file.apply(commit.cursors);
            outcome.finish(Ok(()));
        }
    }

    /// Fails them all.
    pub fn close(&mut self) {
        self.is_closed = true;
        // This wakes whoever waits for room.
        self.room = Room::default();
        for (_, outcome, _) in self.unacknowledged.drain(..) {
            outcome.finish(Err(Error::Closed));
        }
    }
}
