use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use super::{AsyncChannel, Lane};
use crate::channel::chain::Link;
use crate::channel::changes::{Listener, earlier};
use crate::channel::put::DISK_FULL_RETRY;
use crate::channel::store::{Commit, Urgency};
use crate::channel::{Batch, Error, Events, Put, Result, Seq, Take, Ticket, blocking};
use crate::event::{EventBatch, IntoEvent};

/// A [`Put`] for async tasks. Dropping it rolls it back.
#[derive(Debug)]
#[must_use = "a transaction rolls back unless it is committed"]
pub struct AsyncPut {
    put: Put,
    channel: AsyncChannel,
}

impl AsyncPut {
    pub(super) fn new(put: Put, channel: &AsyncChannel) -> Self {
        let channel = channel.clone();
        Self { put, channel }
    }

    /// Like [`Put::put`].
    pub fn put(&mut self, event: impl IntoEvent) -> Result<()> {
        self.put.put(event)
    }

    /// Like [`Put::put_batch`].
    pub fn put_batch(&mut self, batch: impl Into<Arc<EventBatch>>) -> Result<()> {
        self.put.put_batch(batch)
    }

    /// Like [`Put::set_cursor`].
    pub fn set_cursor(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Result<()> {
        self.put.set_cursor(name, value)
    }

    /// Like [`Put::remove_cursor`].
    pub fn remove_cursor(&mut self, name: impl Into<String>) -> Result<()> {
        self.put.remove_cursor(name)
    }

    /// Commits, and returns the events' sequence numbers once they are durable. Waits up to
    /// [`keep_alive`](crate::Limits::keep_alive) for room.
    ///
    /// If the future is dropped while it waits for room, nothing was written. If it is dropped
    /// while it waits for the sync, the whole commit goes ahead, before any that is begun later.
    /// To know which, use [`AsyncPut::submit`] or set a cursor.
    pub async fn commit(self) -> Result<Range<Seq>> {
        let ticket = self.finish(Urgency::Awaited).await?;
        let seqs = ticket.seqs();
        ticket.await.map(|()| seqs)
    }

    /// Waits up to [`keep_alive`](crate::Limits::keep_alive) for room, and returns before the sync.
    /// If the future is dropped, nothing was written.
    pub async fn submit(self) -> Result<Ticket> {
        self.finish(Urgency::Pipelined).await
    }

    async fn finish(self, urgency: Urgency) -> Result<Ticket> {
        let (mut put, shared) = (self.put, &self.channel.0);
        let deadline = Instant::now().checked_add(shared.channel.limits().keep_alive);
        // Most puts find room, and need not listen.
        let mut listener: Option<Listener> = None;
        loop {
            let waker = listener.is_some().then(|| shared.room.waker());
            let mut reserved = blocking::forbid(|| put.try_reserve(waker.as_ref()));
            if let Err(Error::WouldBlock) = reserved {
                let reserve = move || (put.try_reserve(waker.as_ref()), put);
                (reserved, put) = shared.writing.run(reserve).await;
            }
            let retry = match reserved {
                Ok(()) => break,
                Err(error) if deadline.is_some_and(|it| it <= Instant::now()) => return Err(error),
                Err(Error::Full { .. }) => None,
                Err(Error::DiskFull { .. }) => Some(Instant::now() + DISK_FULL_RETRY),
                Err(error) => return Err(error),
            };
            if let Some(listener) = listener.take() {
                listener.until(earlier(deadline, retry)).await;
            }
            listener = Some(shared.room.listen());
        }
        drop(listener);
        let (link, commit) = put.as_commit(urgency);
        let ticket = submit(link, commit, &shared.writing).await?;
        put.forget_reservation();
        ticket
    }
}

/// A [`Take`] for async tasks. Dropping it returns its events to the head of the channel.
#[derive(Debug)]
#[must_use = "a transaction rolls back unless it is committed"]
pub struct AsyncTake {
    take: Take,
    channel: AsyncChannel,
}

impl AsyncTake {
    pub(super) fn new(take: Take, channel: &AsyncChannel) -> Self {
        let channel = channel.clone();
        Self { take, channel }
    }

    /// Waits for events, and takes up to `max_events` of the oldest. If the future is dropped, it
    /// took nothing, and the transaction is as it was.
    pub async fn take(&mut self, max_events: usize) -> Result<Events> {
        let shared = &self.channel.0;
        let waker = shared.events.waker();
        let_others_run().await;
        loop {
            let listener = shared.events.listen();
            match blocking::forbid(|| self.take.try_take(max_events, &waker)) {
                Ok(events) if events.is_empty() && max_events > 0 => listener.until(None).await,
                Err(Error::WouldBlock) => shared.reading.run(self.take.link().loader()).await?,
                events => return events,
            }
        }
    }

    /// Like [`Take::give_back_after`].
    pub fn give_back_after(&mut self, count: usize) -> Result<()> {
        self.take.give_back_after(count)
    }

    /// Like [`Take::set_cursor`].
    pub fn set_cursor(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Result<()> {
        self.take.set_cursor(name, value)
    }

    /// Like [`Take::remove_cursor`].
    pub fn remove_cursor(&mut self, name: impl Into<String>) -> Result<()> {
        self.take.remove_cursor(name)
    }

    /// Commits, and returns once that is durable. If the future is dropped, either the whole commit
    /// goes ahead or all the events come back.
    pub async fn commit(self) -> Result<()> {
        self.finish(Urgency::Awaited).await?.await
    }

    /// Like [`AsyncTake::commit`], but returns before the sync. If the future is dropped, the
    /// events come back.
    pub async fn submit(self) -> Result<Ticket> {
        self.finish(Urgency::Pipelined).await
    }

    /// Returns the events to the channel, as dropping the transaction does.
    pub fn rollback(self) {
        self.take.rollback();
    }

    async fn finish(mut self, urgency: Urgency) -> Result<Ticket> {
        let (link, commit) = self.take.as_commit(urgency);
        submit(link, commit, &self.channel.0.writing).await?
    }
}

impl Batch<AsyncTake> {
    /// Like [`AsyncTake::commit`].
    pub async fn commit(self) -> Result<()> {
        self.take.commit().await
    }

    /// Returns the events to the channel, as dropping the batch does.
    pub fn rollback(self) {
        self.take.rollback();
    }
}

/// After the outer error the commit was not submitted, so its room is still reserved.
async fn submit(link: &mut Link, mut commit: Commit, lane: &Lane) -> Result<Result<Ticket>> {
    loop {
        match blocking::forbid(|| link.submit(commit.clone())) {
            Err(Error::WouldBlock) => lane.run(link.preparer(commit.clone())).await?,
            submitted => return Ok(submitted),
        }
        commit.is_prepared = true;
    }
}

/// A loop of takes that always find events would otherwise keep its thread from all other tasks.
async fn let_others_run() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
