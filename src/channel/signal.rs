use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::sync::{Condvar, Mutex, thread_local};

/// Lets a thread sleep until any of several things wakes it.
///
/// Give its [waker](Signal::waker) to the non-blocking calls of channels and tickets, then
/// [wait](Signal::wait). A wake that comes before the wait is not lost.
#[derive(Default)]
pub struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    /// A signal that has not been raised.
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// A waker that raises this signal.
    pub fn waker(self: &Arc<Self>) -> Waker {
        Waker::from(Arc::clone(self))
    }

    /// Ends the current or next wait.
    pub fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_one();
    }

    /// Sleeps until the signal is raised or `timeout` passes, and says whether it was raised.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        let mut raised = self.raised.lock();
        if !*raised {
            match timeout {
                Some(timeout) => drop(self.changed.wait_for(&mut raised, timeout)),
                None => self.changed.wait(&mut raised),
            }
        }
        std::mem::take(&mut *raised)
    }

    /// Sleeps for `timeout`, or until the signal is raised while `condition` holds.
    pub fn wait_until(&self, timeout: Duration, mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        while !condition()
            && let Some(left) = timeout.checked_sub(start.elapsed())
        {
            self.wait(Some(left));
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raise();
    }
}

/// Repeats `attempt` whenever its waker is woken, and at least every `retry`, until `is_done`
/// accepts the result or `timeout` has passed. Returns the last result.
pub(crate) fn block_on<T>(
    timeout: Duration,
    retry: Option<Duration>,
    mut attempt: impl FnMut(&Waker) -> T,
    is_done: impl Fn(&T) -> bool,
) -> T {
    // One for each thread, so that repeated timeouts do not pile up wakers in a channel.
    thread_local! {
        static SIGNAL: (Arc<Signal>, Waker) = {
            let signal = Signal::new();
            let waker = signal.waker();
            (signal, waker)
        };
    }
    SIGNAL.with(|(signal, waker)| {
        let mut deadline = None;
        loop {
            let result = attempt(waker);
            if is_done(&result) {
                return result;
            }
            let now = Instant::now();
            let deadline = *deadline.get_or_insert_with(|| now.checked_add(timeout));
            let left = deadline.map(|deadline| deadline.saturating_duration_since(now));
            if left == Some(Duration::ZERO) {
                return result;
            }
            signal.wait(left.into_iter().chain(retry).min());
        }
    })
}

/// Those to wake when something next happens.
#[derive(Default)]
pub(crate) struct Waiters(Vec<Waker>);

impl Waiters {
    pub fn add(&mut self, waker: Option<&Waker>) {
        if let Some(waker) = waker
            && !self.0.iter().any(|known| known.will_wake(waker))
        {
            self.0.push(waker.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn wake_all(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}
