use std::collections::HashSet;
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
///
/// A waker does not say whether its task still waits. So once many have gathered they are all woken
/// early, and only those that do wait come back. Each time the bar rises, so that any number of
/// those comes to rest.
#[derive(Default)]
pub(crate) struct Waiters {
    /// By the addresses of their data and their functions.
    known: HashSet<(usize, usize)>,
    wakers: Vec<Waker>,
    /// How many more than [`FEW_WAITERS`] may gather.
    allowance: usize,
}

const FEW_WAITERS: usize = 1024;

impl Waiters {
    pub fn add(&mut self, waker: Option<&Waker>) {
        let Some(waker) = waker else { return };
        if self.wakers.last().is_some_and(|last| last.will_wake(waker)) {
            return;
        }
        if self.wakers.len() >= FEW_WAITERS + self.allowance {
            let allowance = self.allowance + self.wakers.len().isqrt() * 4;
            self.wake_all();
            self.allowance = allowance;
        }
        // The key is that of the clone, which keeps its address in use.
        let waker = waker.clone();
        let key = (
            waker.data().addr(),
            std::ptr::from_ref(waker.vtable()).addr(),
        );
        if self.known.insert(key) {
            self.wakers.push(waker);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    pub fn wake_all(&mut self) {
        if !self.is_empty() {
            self.allowance = self.wakers.len();
            self.known.clear();
            self.wakers.drain(..).for_each(Waker::wake);
        }
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn waits_that_were_given_up_do_not_pile_up() {
        let mut waiters = Waiters::default();
        for _ in 0..60_000 {
            waiters.add(Some(&Signal::new().waker()));
            assert!(waiters.wakers.len() < 6_000);
        }
    }

    #[test]
    fn any_number_that_do_wait_come_to_rest_and_are_all_woken() {
        let (mut waiters, signals) = (Waiters::default(), [(); 5_000].map(|()| Signal::new()));
        let is_woken = |signal: &&Arc<Signal>| std::mem::take(&mut *signal.raised.lock());
        let (mut woken, mut rounds) = (Vec::from_iter(&signals), 0);
        while !woken.is_empty() {
            woken.iter().for_each(|it| waiters.add(Some(&it.waker())));
            (woken, rounds) = (signals.iter().filter(is_woken).collect(), rounds + 1);
            assert!(rounds < 50);
        }
        waiters.wake_all();
        assert_eq!(signals.iter().filter(is_woken).count(), signals.len());
    }
}
