//! A limit on what one of a channel's producers may put.

use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use super::events::Run;
use super::queue::Capacity;
use super::readers::ReaderStore;
use super::store::{Commit, Epoch, Home, Store};
use super::{Channel, Cursors, Limits, Result, Stats, Ticket};

pub(crate) trait Quota: Send + Sync {
    /// Fails if the producer may put no more.
    fn check(&self) -> Result<()>;

    /// Counts what it has put.
    fn charge(&self, room: Capacity);
}

impl Channel {
    /// The same channel, for a producer that has `quota`.
    pub(crate) fn with_quota(&self, quota: Arc<dyn Quota>) -> Self {
        Self {
            store: Arc::new(Limited(Arc::clone(&self.store), quota)),
            ..self.clone()
        }
    }
}

struct Limited(Arc<dyn Store>, Arc<dyn Quota>);

impl Store for Limited {
    fn reserve(&self, epoch: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        self.1.check()?;
        self.0.reserve(epoch, room, waker)
    }

    fn overfill(&self, epoch: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        self.0.overfill(epoch, room, waker)
    }

    fn submit(&self, epoch: Epoch, commit: Commit) -> Result<Ticket> {
        let room = commit.reserved;
        (self.0.submit(epoch, commit)).inspect(|_| self.1.charge(room))
    }

    fn id(&self) -> super::LogId {
        self.0.id()
    }

    fn limits(&self) -> &Limits {
        self.0.limits()
    }

    fn is_durable(&self) -> bool {
        self.0.is_durable()
    }

    fn commits_cursors(&self) -> bool {
        self.0.commits_cursors()
    }

    fn readers(&self) -> Option<&dyn ReaderStore> {
        self.0.readers()
    }

    fn epoch(&self) -> Result<Epoch> {
        self.0.epoch()
    }

    fn release(&self, epoch: Epoch, room: Capacity) {
        self.0.release(epoch, room);
    }

    fn take(&self, epoch: Epoch, wanted: Capacity, waker: Option<&Waker>) -> Result<Vec<Run>> {
        self.0.take(epoch, wanted, waker)
    }

    fn give_back(&self, epoch: Epoch, runs: Vec<Run>) {
        self.0.give_back(epoch, runs);
    }

    fn hurry(&self) {
        self.0.hurry();
    }

    fn cursors(&self, epoch: Epoch, prefix: &str) -> Result<Cursors> {
        self.0.cursors(epoch, prefix)
    }

    fn stats(&self) -> Stats {
        self.0.stats()
    }

    fn home(&self) -> Option<Home> {
        self.0.home()
    }

    fn oldest_put_at(&self) -> Result<Option<SystemTime>> {
        self.0.oldest_put_at()
    }

    fn close(&self) -> Result<()> {
        self.0.close()
    }
}
