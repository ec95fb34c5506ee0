//! Running what blocks on the shared threads, so that a task only awaits it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Instant;

use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::channel::file::pool::{Pool, Priority};

/// Does its work in order and on one thread at a time, however many tasks have some.
#[derive(Clone, Default)]
pub(super) struct Lane(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    waiting: BTreeMap<u64, Box<dyn FnOnce() + Send>>,
    added: u64,
    is_running: bool,
}

/// Withdraws work that has not begun, so that cancelled tasks leave nothing behind a stalled disk.
struct Withdraw<'a>(&'a Lane, u64);

impl Drop for Withdraw<'_> {
    fn drop(&mut self) {
        let work = self.0.0.lock().waiting.remove(&self.1);
        drop(work);
    }
}

impl Lane {
    /// Dropping the future cancels `work`, unless that has begun.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (number, result) = self.add(work);
        let _withdraw = Withdraw(self, number);
        result.await
    }

    /// Does `work` whether or not the future is awaited.
    pub fn start<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        self.add(work).1
    }

    fn add<T, W>(&self, work: W) -> (u64, impl Future<Output = T> + use<T, W>)
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        // What `work` owns is gone by the time the task goes on, which may reopen the channel.
        let work = move || drop(sender.send(catch_unwind(AssertUnwindSafe(work))));
        let mut state = self.0.lock();
        state.added += 1;
        let number = state.added;
        state.waiting.insert(number, Box::new(work));
        if !std::mem::replace(&mut state.is_running, true) {
            let lane = self.clone();
            let now = (Priority::Commit, Instant::now());
            Pool::shared().schedule(now, None, move |_| lane.drain());
        }
        let result = async {
            let result = receiver.await.expect("awaited work is never withdrawn");
            result.unwrap_or_else(|panic| resume_unwind(panic))
        };
        (number, result)
    }

    fn drain(&self) {
        while let Some(work) = self.next() {
            work();
        }
    }

    fn next(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let mut state = self.0.lock();
        state.is_running = !state.waiting.is_empty();
        state.waiting.pop_first().map(|(_, work)| work)
    }
}
