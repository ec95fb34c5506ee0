//! Waiting for a change in a way that leaves nothing behind when the wait is cancelled.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::Instant;

use event_listener::{Event, EventListener, Listener as _};
use futures_channel::oneshot;

use super::file::pool::{Pool, Priority, Timer};

/// Stands in for any number of waiters, so that a channel only ever holds its one waker.
///
/// All of them are woken. Waking only one would strand the others behind a future that is alive
/// but no longer polled.
#[derive(Default)]
pub(super) struct Changes(Event);

impl Changes {
    pub fn waker(self: &Arc<Self>) -> Waker {
        Waker::from(Arc::clone(self))
    }

    /// Call it before looking, so that no change is missed.
    pub fn listen(&self) -> Listener {
        Listener(self.0.listen())
    }

    pub fn announce(&self) {
        self.0.notify(usize::MAX);
    }
}

impl Wake for Changes {
    fn wake(self: Arc<Self>) {
        self.announce();
    }
}

pub(super) struct Listener(EventListener);

impl Listener {
    /// Blocks until there has been a change, or until `deadline`.
    pub fn block_until(self, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => _ = self.0.wait_deadline(deadline),
            None => self.0.wait(),
        }
    }

    /// The same for a task.
    pub async fn until(mut self, deadline: Option<Instant>) {
        let mut alarm = deadline.map(Alarm::at);
        std::future::poll_fn(|context| {
            let has_rung =
                (alarm.as_mut()).is_some_and(|it| Pin::new(&mut it.rung).poll(context).is_ready());
            match has_rung {
                true => Poll::Ready(()),
                false => Pin::new(&mut self.0).poll(context),
            }
        })
        .await;
    }
}

struct Alarm {
    timer: Timer,
    rung: oneshot::Receiver<()>,
}

impl Alarm {
    fn at(due: Instant) -> Self {
        let (ring, rung) = oneshot::channel();
        let timer = Pool::shared().schedule((Priority::Commit, due), None, |_| _ = ring.send(()));
        Self { timer, rung }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        Pool::shared().cancel(self.timer);
    }
}

/// The earlier of two deadlines, where `None` is never.
pub(super) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}
