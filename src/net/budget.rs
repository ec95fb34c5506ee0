//! The limit on what all of a source's connections hold in memory together.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A request is slow once it has taken this long to grow by 1/[`PROGRESS`] of its size. The larger
/// it is, the faster it must arrive, so a trickle cannot keep memory for ever.
const SLOW_AFTER: Duration = Duration::from_secs(3);
const PROGRESS: usize = 64;

/// The bytes that one source may hold. Clones share them.
///
/// When it is full, slow requests are evicted to make room for the others.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    used: AtomicUsize,
    limit: usize,
    next_id: AtomicU64,
    /// The reservations that wait for their clients, with their sizes.
    waiting: Mutex<BTreeMap<WaitKey, (usize, Waker)>>,
}

/// When a reservation last made progress, and its id.
type WaitKey = (Instant, u64);

/// A [`Budget`] has no room. The request is refused, and may be sent again later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the source's buffers are full (maxBufferedBytes is {0})")]
pub struct Exhausted(usize);

/// A slow request has lost its reservation. Its connection must free the memory at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it was sent too slowly, and other clients need its share of maxBufferedBytes")]
pub struct Evicted;

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Shared {
            used: AtomicUsize::new(0),
            limit,
            next_id: AtomicU64::new(0),
            waiting: Mutex::default(),
        }))
    }

    /// Its size.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// A share of no bytes yet.
    pub fn reserve(&self) -> Reservation {
        self.charge(0)
    }

    /// A share for bytes that are already in memory, even if that overdraws the budget.
    pub fn charge(&self, bytes: usize) -> Reservation {
        self.0.used.fetch_add(bytes, Ordering::Relaxed);
        Reservation {
            budget: self.clone(),
            bytes,
            progress: None,
            is_evicted: false,
        }
    }

    fn try_add(&self, bytes: usize) -> bool {
        let Shared { used, limit, .. } = &*self.0;
        let grown = |used: usize| used.checked_add(bytes).filter(|used| used <= limit);
        (used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown)).is_ok()
    }

    /// Adds `bytes` by evicting the largest slow requests, unless all of them would not be enough.
    fn add_by_evicting(&self, bytes: usize) -> bool {
        let Shared { used, limit, .. } = &*self.0;
        let mut waiting = self.0.waiting.lock();
        let slow = waiting
            .iter()
            .take_while(|(key, _)| key.0.elapsed() >= SLOW_AFTER);
        let mut slow: Vec<_> = slow.map(|(key, (bytes, _))| (*bytes, *key)).collect();
        let evictable: usize = slow.iter().map(|(bytes, _)| bytes).sum();
        if used.load(Ordering::Relaxed).saturating_add(bytes) > limit.saturating_add(evictable) {
            return false;
        }
        slow.sort_unstable();
        while !self.try_add(bytes) {
            let Some((freed, waker)) = slow.pop().and_then(|(_, key)| waiting.remove(&key)) else {
                return false;
            };
            used.fetch_sub(freed, Ordering::Relaxed);
            waker.wake();
        }
        true
    }
}

/// A share of a [`Budget`], returned on drop. A connection keeps one for the part of a request
/// that has arrived; what a request only announces takes none.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
    /// When it last counted as making progress, and its size then.
    progress: Option<(Instant, usize)>,
    is_evicted: bool,
}

impl Reservation {
    /// Makes it `bytes` in all. Shrinking never fails.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Exhausted> {
        let budget = &self.budget;
        if bytes > self.bytes {
            let more = bytes - self.bytes;
            if !budget.try_add(more) && !budget.add_by_evicting(more) {
                return Err(Exhausted(budget.limit()));
            }
        } else if bytes < self.bytes {
            (budget.0.used).fetch_sub(self.bytes - bytes, Ordering::Relaxed);
        }
        self.progress
            .take_if(|(_, then)| !(*then..=*then + *then / PROGRESS).contains(&bytes));
        (self.bytes, self.is_evicted) = (bytes, false);
        Ok(())
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Awaits I/O with the client. Only here can a reservation be evicted, so time in which the
    /// source applies backpressure costs no client its request. It is cancel safe if `io` is.
    pub async fn wait_for<T>(&mut self, io: impl Future<Output = T>) -> Result<T, Evicted> {
        let (mut io, mut wait) = (pin!(io), Wait(self, None));
        poll_fn(|context| {
            wait.unregister();
            if wait.0.is_evicted {
                return Poll::Ready(Err(Evicted));
            }
            let polled = io.as_mut().poll(context);
            if polled.is_pending() && wait.0.bytes > 0 {
                wait.register(context.waker());
            }
            polled.map(Ok)
        })
        .await
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}

/// A reservation, and its key while it is among the waiting.
struct Wait<'a>(&'a mut Reservation, Option<WaitKey>);

impl Wait<'_> {
    fn register(&mut self, waker: &Waker) {
        let Reservation {
            budget,
            bytes,
            progress,
            ..
        } = &mut *self.0;
        let (since, _) = progress.get_or_insert_with(|| (Instant::now(), *bytes));
        let key = (*since, budget.0.next_id.fetch_add(1, Ordering::Relaxed));
        budget.0.waiting.lock().insert(key, (*bytes, waker.clone()));
        self.1 = Some(key);
    }

    fn unregister(&mut self) {
        if let Some(key) = self.1.take()
            && self.0.budget.0.waiting.lock().remove(&key).is_none()
        {
            (self.0.bytes, self.0.is_evicted) = (0, true);
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.unregister();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::task::Context;

    use super::*;

    fn slow(budget: &Budget, bytes: usize) -> Reservation {
        let mut reservation = budget.charge(bytes);
        reservation.progress = Some((Instant::now() - SLOW_AFTER, bytes));
        reservation
    }

    /// Which of `held` are evicted when another request asks for `bytes`, and whether it gets them.
    fn contend<const N: usize>(held: &mut [Reservation; N], bytes: usize) -> ([bool; N], bool) {
        let mut other = held[0].budget.reserve();
        let mut waits = (held.each_mut()).map(|it| Box::pin(it.wait_for(pending::<()>())));
        let mut context = Context::from_waker(Waker::noop());
        let mut have_ended =
            || (waits.each_mut()).map(|it| it.as_mut().poll(&mut context).is_ready());
        assert_eq!(have_ended(), [false; N]);
        let has_room = other.resize(bytes).is_ok();
        (have_ended(), has_room)
    }

    #[test]
    fn the_largest_slow_requests_make_room_and_only_if_that_helps() {
        let budget = Budget::new(1000);
        let mut held = [slow(&budget, 100), slow(&budget, 400), budget.charge(500)];
        assert_eq!(contend(&mut held, 501), ([false; 3], false));
        assert_eq!(contend(&mut held, 1), ([false, true, false], true));
        drop(held);
        assert_eq!(budget.0.used.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn a_trickle_is_no_progress() {
        let budget = Budget::new(13_000);
        let mut held = [slow(&budget, 6400), slow(&budget, 6400)];
        held[0].resize(6410).unwrap();
        held[1].resize(6590).unwrap();
        assert_eq!(contend(&mut held, 1), ([true, false], true));
    }
}
