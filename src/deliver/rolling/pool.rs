//! A sink's bounded pool of threads, for work that blocks.
//!
//! Each sink has its own, so that a store which hangs holds up no other. Threads start when they
//! are needed and end when they are idle. If the system refuses one, the caller does the work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use crate::disk::unless_panicking;

const IDLE_TIME: Duration = Duration::from_secs(10);
/// The threads that only jobs may add. A sink has fewer jobs at once.
const JOB_THREADS: usize = 8;

type Task = Box<dyn FnOnce() + Send>;

pub(crate) struct Pool {
    /// The most threads that one [`Pool::for_each`] uses. With 0, even jobs run on the caller's.
    width: usize,
    workers: Arc<Workers>,
}

#[derive(Default)]
struct Workers {
    state: Mutex<State>,
    has_task: Condvar,
}

#[derive(Default)]
struct State {
    /// Each has an idle thread waiting for it.
    tasks: VecDeque<Task>,
    threads: usize,
    idle: usize,
    is_closed: bool,
}

impl Workers {
    fn work(&self) {
        let mut state = self.state.lock();
        loop {
            if let Some(task) = state.tasks.pop_front() {
                state.idle -= 1;
                MutexGuard::unlocked(&mut state, task);
                state.idle += 1;
            } else if state.is_closed
                || self.has_task.wait_for(&mut state, IDLE_TIME).timed_out()
                    && state.tasks.is_empty()
            {
                state.idle -= 1;
                state.threads -= 1;
                return;
            }
        }
    }
}

impl Pool {
    pub fn new(width: usize) -> Self {
        let workers = Arc::default();
        Self { width, workers }
    }

    /// Gives the task back unless a thread is idle, or one can be added within `most_threads`.
    fn try_run(&self, task: Task, most_threads: usize) -> Result<(), Task> {
        let mut state = self.workers.state.lock();
        if state.idle == state.tasks.len() {
            let (workers, thread) = (Arc::clone(&self.workers), thread::Builder::new());
            let start = || thread.name("files".into()).spawn(move || workers.work());
            if state.threads >= most_threads || start().is_err() {
                return Err(task);
            }
            state.threads += 1;
            state.idle += 1;
        }
        state.tasks.push_back(task);
        self.workers.has_task.notify_one();
        Ok(())
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
    ) -> Job<T> {
        if self.width == 0 {
            return Job::done(work());
        }
        let job = Job::holding(None);
        let shared = Arc::clone(&job.0);
        let task = Box::new(move || {
            let result = unless_panicking(work).unwrap_or_else(|panic| Err(panic.into()));
            let mut slot = shared.0.lock();
            slot.result = Some(result);
            slot.waker.take().into_iter().for_each(Waker::wake);
            shared.1.notify_all();
        });
        if let Err(task) = self.try_run(task, self.width + JOB_THREADS) {
            task();
        }
        job
    }

    /// Does `work` on each item, until it fails for one. The caller's thread takes part.
    pub fn for_each<T: Send>(
        &self,
        items: &mut [T],
        work: impl Fn(&mut T) -> anyhow::Result<()> + Sync,
    ) -> anyhow::Result<()> {
        self.for_each_with(items, self.width, |(), item| work(item))
    }

    /// The same on up to `threads` threads, each of which keeps some state between items.
    pub fn for_each_with<T: Send, Local: Default>(
        &self,
        items: &mut [T],
        threads: usize,
        work: impl Fn(&mut Local, &mut T) -> anyhow::Result<()> + Sync,
    ) -> anyhow::Result<()> {
        let helpers = threads.min(items.len()).saturating_sub(1);
        let queue = Mutex::new(Ok(items.iter_mut()));
        let next = || queue.lock().as_mut().ok()?.next();
        self.run_with_helpers(helpers, &|| {
            let mut local = Local::default();
            while let Some(item) = next() {
                let result = unless_panicking(|| work(&mut local, item));
                if let Err(error) = result.unwrap_or_else(|panic| Err(panic.into())) {
                    let mut queue = queue.lock();
                    if queue.is_ok() {
                        *queue = Err(error);
                    }
                }
            }
        });
        queue.into_inner().map(drop)
    }

    /// Runs `work` here and on up to `helpers` other threads, and returns once none is in it.
    fn run_with_helpers(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        type Work = &'static (dyn Fn() + Sync);
        struct Loan(Arc<RwLock<Option<Work>>>);
        impl Drop for Loan {
            fn drop(&mut self) {
                *self.0.write() = None;
            }
        }

        if helpers == 0 {
            return work();
        }
        // SAFETY: helpers use the reference only under the read lock, and the loan takes it away
        // under the write lock before this function returns or unwinds.
        #[allow(unsafe_code)]
        let lent = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), Work>(work) };
        let loan = Loan(Arc::new(RwLock::new(Some(lent))));
        for _ in 0..helpers {
            let lent = Arc::clone(&loan.0);
            let help = move || lent.read().iter().for_each(|work| work());
            if self.try_run(Box::new(help), self.width).is_err() {
                break;
            }
        }
        work();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.workers.state.lock().is_closed = true;
        self.workers.has_task.notify_all();
    }
}

struct Slot<T> {
    result: Option<anyhow::Result<T>>,
    waker: Option<Waker>,
}

/// A result that may not be there yet. Dropping it leaves the work to end by itself.
pub(crate) struct Job<T>(Arc<(Mutex<Slot<T>>, Condvar)>);

impl<T> Job<T> {
    pub fn done(result: anyhow::Result<T>) -> Self {
        Self::holding(Some(result))
    }

    fn holding(result: Option<anyhow::Result<T>>) -> Self {
        let waker = None;
        let slot = Mutex::new(Slot { result, waker });
        Self(Arc::new((slot, Condvar::new())))
    }

    /// Takes the result, and the job with it. If there is none yet, `waker` is woken when there is.
    pub fn poll(job: &mut Option<Self>, waker: &Waker) -> anyhow::Result<Option<T>> {
        let result = job.as_ref().and_then(|job| {
            let mut slot = job.0.0.lock();
            slot.waker = Some(waker.clone());
            slot.result.take()
        });
        job.take_if(|_| result.is_some());
        result.transpose()
    }

    /// Waits for the work to end, or for so long.
    pub fn wait(&self, timeout: Duration) {
        let (slot, ended) = &*self.0;
        ended.wait_while_for(&mut slot.lock(), |slot| slot.result.is_none(), timeout);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn threads_are_used_again_and_stay_within_the_width() {
        let (pool, seen) = (Pool::new(3), Mutex::new(HashSet::new()));
        let barrier = Barrier::new(3);
        let meet = |_: &mut ()| Ok(_ = barrier.wait());
        pool.for_each(&mut [(); 3], meet).unwrap();
        let mut counts = [0; 40];
        for _ in 0..50 {
            let count = |count: &mut u32| {
                seen.lock().insert(thread::current().id());
                *count += 1;
                Ok(())
            };
            pool.for_each(&mut counts, count).unwrap();
        }
        assert_eq!(counts, [50; 40]);
        assert!(seen.lock().len() <= 4);
    }

    #[test]
    fn the_caller_does_the_work_if_no_thread_can_be_had() {
        let pool = Pool::new(2);
        pool.workers.state.lock().threads = usize::MAX;
        let mut job = Some(pool.spawn(|| Ok(thread::current().id())));
        let caller = Some(thread::current().id());
        assert_eq!(Job::poll(&mut job, Waker::noop()).unwrap(), caller);
        let mut ids = [None; 4];
        let note = |id: &mut Option<_>| Ok(_ = id.insert(thread::current().id()));
        pool.for_each(&mut ids, note).unwrap();
        assert_eq!(ids, [caller; 4]);
    }
}
