//! Putting and taking without naming a transaction.

use std::ops::Deref;
use std::time::Duration;

use super::events::EventsIter;
use super::{Channel, Events, Result, Seq, Take};
use crate::event::{EventRef, IntoEvent};

/// Events together with the open transaction that took them. They come back unless it is committed.
#[derive(Debug)]
#[must_use = "the events come back unless the batch is committed"]
pub struct Batch<T = Take> {
    pub(super) take: T,
    pub(super) events: Events,
}

impl Channel {
    /// Puts one event, and returns its sequence number once it is durable.
    pub fn send(&self, event: impl IntoEvent) -> Result<Seq> {
        let mut put = self.put()?;
        put.put(event)?;
        Ok(put.commit_numbered()?.start)
    }

    /// Takes up to `max_events` in a new transaction, waiting up to `timeout` for the first.
    ///
    /// ```
    /// # let channel = penstock::MemoryChannel::new(Default::default());
    /// channel.send(format!("order {}", 17))?;
    /// let batch = channel.receive(100, std::time::Duration::ZERO)?;
    /// for event in &batch {
    ///     assert_eq!(event.body, b"order 17");
    /// }
    /// batch.commit()?;
    /// # Ok::<(), penstock::Error>(())
    /// ```
    pub fn receive(&self, max_events: usize, timeout: Duration) -> Result<Batch> {
        let mut take = self.take()?;
        let events = take.take_within(max_events, timeout)?;
        Ok(Batch { take, events })
    }
}

impl<T> Batch<T> {
    /// The transaction, say to set a cursor in it, and the events.
    pub fn into_parts(self) -> (T, Events) {
        (self.take, self.events)
    }
}

impl Batch {
    /// Removes the events for good, and returns once that is durable.
    pub fn commit(self) -> Result<()> {
        self.take.commit()
    }

    /// Returns the events to the channel, as dropping the batch does.
    pub fn rollback(self) {
        self.take.rollback();
    }
}

impl<T> Deref for Batch<T> {
    type Target = Events;

    fn deref(&self) -> &Events {
        &self.events
    }
}

impl<'a, T> IntoIterator for &'a Batch<T> {
    type Item = EventRef<'a>;
    type IntoIter = EventsIter<'a>;

    fn into_iter(self) -> EventsIter<'a> {
        self.events.into_iter()
    }
}
