//! Work that blocks, done away from the sink's own thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::thread;

use anyhow::anyhow;
use parking_lot::{Condvar, Mutex};

use crate::deliver::Pace;

struct Slot<T> {
    result: Option<anyhow::Result<T>>,
    waker: Option<Waker>,
}

/// A result that may not be there yet. Dropping it leaves the work to end by itself.
pub(crate) struct Job<T>(Arc<(Mutex<Slot<T>>, Condvar)>);

impl<T: Send + 'static> Job<T> {
    pub fn done(result: anyhow::Result<T>) -> Self {
        Self::holding(Some(result))
    }

    fn holding(result: Option<anyhow::Result<T>>) -> Self {
        let waker = None;
        Self(Arc::new((
            Mutex::new(Slot { result, waker }),
            Condvar::new(),
        )))
    }

    pub fn spawn(pace: &Pace, work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> Self {
        let (job, call) = (Self::holding(None), pace.begin_call());
        let shared = Arc::clone(&job.0);
        let spawned = thread::Builder::new().name("files".into()).spawn(move || {
            let result = catch_unwind(AssertUnwindSafe(work));
            drop(call);
            let mut slot = shared.0.lock();
            slot.result = Some(result.unwrap_or_else(|_| Err(anyhow!("a thread panicked"))));
            slot.waker.take().into_iter().for_each(Waker::wake);
            shared.1.notify_all();
        });
        match spawned {
            Ok(_) => job,
            Err(error) => Self::done(Err(anyhow!("cannot start a thread: {error}"))),
        }
    }

    /// Takes the result, and the job with it. If there is none yet, `waker` is woken when there is.
    pub fn reap(job: &mut Option<Self>, waker: &Waker) -> anyhow::Result<Option<T>> {
        let result = job.as_ref().and_then(|job| {
            let mut slot = job.0.0.lock();
            slot.waker = Some(waker.clone());
            slot.result.take()
        });
        job.take_if(|_| result.is_some());
        result.transpose()
    }

    /// Waits for the work to end, or for so long.
    pub fn wait(&self, timeout: std::time::Duration) {
        let (slot, ended) = &*self.0;
        ended.wait_while_for(&mut slot.lock(), |slot| slot.result.is_none(), timeout);
    }
}

/// Does `work` on each item, on up to `threads` threads with the caller's, until it fails for one.
pub(crate) fn for_each<T: Send>(
    items: &mut [T],
    threads: usize,
    work: impl Fn(&mut T) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<()> {
    for_each_with(items, threads, |(), item| work(item))
}

/// Like [`for_each`], with some state that each thread keeps between items.
pub(crate) fn for_each_with<T: Send, State: Default>(
    items: &mut [T],
    threads: usize,
    work: impl Fn(&mut State, &mut T) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<()> {
    let threads = threads.min(items.len());
    let queue = Mutex::new(Ok(items.iter_mut()));
    let next = || queue.lock().as_mut().ok()?.next();
    let serve = || {
        let mut state = State::default();
        while let Some(item) = next() {
            if let Err(error) = work(&mut state, item) {
                let mut queue = queue.lock();
                if queue.is_ok() {
                    *queue = Err(error);
                }
            }
        }
    };
    thread::scope(|scope| {
        // A thread that cannot be had only leaves more to the others.
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, serve)));
        serve();
    });
    queue.into_inner().map(drop)
}
