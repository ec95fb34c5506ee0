//! The puts that Kafka has yet to acknowledge.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::channel::cursor_file::CursorFile;
use crate::channel::queue::Queue;
use crate::channel::store::Commit;
use crate::channel::ticket::Outcome;
use crate::channel::{Error, Ticket};
use crate::event::EventBatch;

#[derive(Default)]
pub(super) struct Puts {
    /// Only its account of room is used.
    pub room: Queue,
    unacknowledged: VecDeque<(Commit, Arc<Outcome>)>,
    /// The events that Kafka has acknowledged.
    pub total: u64,
    pub is_closed: bool,
}

impl Puts {
    pub fn add(&mut self, commit: Commit) -> Ticket {
        let outcome = Arc::<Outcome>::default();
        self.unacknowledged
            .push_back((commit, Arc::clone(&outcome)));
        Ticket::in_memory(Some(Arc::clone(&outcome)), outcome)
    }

    pub fn is_empty(&self) -> bool {
        self.unacknowledged.is_empty()
    }

    pub fn batches(&self) -> impl Iterator<Item = &Arc<EventBatch>> {
        self.unacknowledged.iter().flat_map(|it| &it.0.put)
    }

    /// Commits the oldest, unless it has ended otherwise.
    pub fn acknowledge(&mut self, file: &CursorFile) {
        if let Some((commit, outcome)) = self.unacknowledged.pop_front() {
            file.apply(commit.cursors);
            self.total += commit.reserved.events;
            self.room.release(commit.reserved);
            outcome.finish(Ok(()));
        }
    }

    /// Commits them all, since their events are durable somewhere else.
    pub fn close_as_kept(&mut self, file: &CursorFile) {
        self.is_closed = true;
        for (commit, outcome) in self.unacknowledged.drain(..) {
            file.apply(commit.cursors);
            outcome.finish(Ok(()));
        }
    }

    /// Fails them all.
    pub fn close(&mut self) {
        self.is_closed = true;
        // This wakes whoever waits for room.
        self.room = Queue::default();
        for (_, outcome) in self.unacknowledged.drain(..) {
            outcome.finish(Err(Error::Closed));
        }
    }
}
