//! The threads that all the file channels of a process share.
//!
//! A job that is due gets an idle thread or else a new one, so a disk that hangs keeps only the
//! threads that are using it. The thread that has been idle longest watches the timers. The others
//! end after [`IDLE`], and that one does once no channel is open and no job is waiting.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::channel::sync::{Condvar, Mutex, MutexGuard, thread};
use crate::disk;

const IDLE: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

/// How much of a hurry a job is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::channel) enum Priority {
    /// Someone may be waiting for it.
    Commit,
    /// Nobody is.
    Upkeep,
    /// It keeps a core busy for seconds.
    Long,
}

/// Names a job until it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::channel) struct Timer {
    pub priority: Priority,
    pub due: Instant,
    number: u64,
}

/// The jobs of one priority. Only `width` of them run at once, so that many that fall due together
/// share a few threads. One that has run for `patience` may hang: it stops counting, and lets one
/// more in besides, so even a great many such jobs keep the next one waiting only briefly.
struct Queue {
    width: usize,
    patience: Duration,
    waiting: BTreeMap<(Instant, u64), Job>,
    /// When each of those that are running started, oldest first.
    running: Vec<Instant>,
}

impl Queue {
    fn new(width: usize, patience: Duration) -> Self {
        Self {
            width,
            patience,
            waiting: BTreeMap::new(),
            running: Vec::new(),
        }
    }

    /// When to look again whether the next job may start. It may if that is not after `now`.
    fn next_start(&self, now: Instant) -> Option<Instant> {
        let (due, _) = *self.waiting.first_key_value()?.0;
        let slow = (self.running).partition_point(|start| *start + self.patience <= now);
        let is_full = self.running.len() - slow >= self.width + slow;
        Some(match is_full {
            true => due.max(self.running[slow] + self.patience),
            false => due,
        })
    }

    fn start(&mut self, now: Instant) -> Option<Job> {
        self.next_start(now).filter(|at| *at <= now)?;
        self.running.push(now);
        self.waiting.pop_first().map(|(_, job)| job)
    }

    fn end(&mut self, started: Instant) {
        if let Ok(index) = self.running.binary_search(&started) {
            self.running.remove(index);
        }
    }
}

struct State {
    /// By priority.
    queues: [Queue; 3],
    timers_set: u64,
    /// Jobs that only lack a thread, each with its queue and when it left that.
    ready: VecDeque<(Job, Option<(usize, Instant)>)>,
    /// What each idle thread sleeps on, longest idle first.
    idle: Vec<Arc<Condvar>>,
    /// When the first of them will wake by itself.
    watched_until: Option<Instant>,
    /// Threads that have been woken or started, and have yet to look for a job.
    arriving: usize,
    threads: usize,
    channels: usize,
}

impl State {
    fn next_start(&self, now: Instant) -> Option<Instant> {
        let each = self.queues.iter().filter_map(|queue| queue.next_start(now));
        each.min()
    }

    fn remove(&mut self, timer: Timer) -> Option<Job> {
        let waiting = &mut self.queues[timer.priority as usize].waiting;
        waiting.remove(&(timer.due, timer.number))
    }

    fn is_unused(&self) -> bool {
        self.channels == 0 && self.queues.iter().all(|queue| queue.waiting.is_empty())
    }

    fn dismiss_if_unused(&self) {
        if self.is_unused() {
            self.idle.iter().for_each(|thread| _ = thread.notify_one());
        }
    }

    fn start_due_jobs(&mut self, now: Instant) {
        for (index, queue) in self.queues.iter_mut().enumerate() {
            while let Some(job) = queue.start(now) {
                self.ready.push_back((job, Some((index, now))));
            }
        }
    }
}

pub(in crate::channel) struct Pool(Mutex<State>);

impl Pool {
    pub fn shared() -> &'static Self {
        #[cfg(not(shuttle))]
        static POOL: std::sync::LazyLock<Pool> = std::sync::LazyLock::new(Pool::new);
        #[cfg(shuttle)]
        shuttle::lazy_static! { static ref POOL: Pool = Pool::new(); }
        &POOL
    }

    fn new() -> Self {
        Self(Mutex::new(State {
            queues: [
                Queue::new(64, Duration::from_millis(10)),
                Queue::new(2, Duration::from_millis(100)),
                Queue::new(1, Duration::from_secs(30)),
            ],
            timers_set: 0,
            ready: VecDeque::new(),
            idle: Vec::new(),
            watched_until: None,
            arriving: 0,
            threads: 0,
            channels: 0,
        }))
    }

    /// Keeps a thread alive until [`Pool::leave`], so that jobs run even if no other can be started.
    pub fn join(&'static self) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.threads == 0 {
            self.call_thread(&mut state)?;
        }
        state.channels += 1;
        Ok(())
    }

    pub fn leave(&self) {
        let mut state = self.0.lock();
        state.channels -= 1;
        state.dismiss_if_unused();
    }

    /// Runs `job` at once, however many others are running. Says whether there was a thread for it.
    pub fn spawn(&'static self, job: impl FnOnce() + Send + 'static) -> bool {
        let mut state = self.0.lock();
        let has_thread = state.arriving > state.ready.len() || self.call_thread(&mut state).is_ok();
        if has_thread {
            state.ready.push_front((Box::new(job), None));
            self.dispatch(&mut state);
        }
        has_thread
    }

    /// Runs `job` when it is `due`, in place of the one that it `replaces` unless that has started.
    pub fn schedule(
        &'static self,
        (priority, due): (Priority, Instant),
        replaces: Option<Timer>,
        job: impl FnOnce(Timer) + Send + 'static,
    ) -> Timer {
        let mut state = self.0.lock();
        let replaced = replaces.and_then(|old| state.remove(old));
        state.timers_set += 1;
        let number = state.timers_set;
        let timer = Timer {
            priority,
            due,
            number,
        };
        let waiting = &mut state.queues[priority as usize].waiting;
        waiting.insert((due, number), Box::new(move || job(timer)));
        self.dispatch(&mut state);
        drop((state, replaced));
        timer
    }

    pub fn cancel(&self, timer: Timer) {
        let mut state = self.0.lock();
        let job = state.remove(timer);
        state.dismiss_if_unused();
        // What the job owns may use the pool as it is dropped.
        drop((state, job));
    }

    /// Sees to it that each job that is due has a thread on its way, and that one watches the rest.
    fn dispatch(&'static self, state: &mut State) {
        let now = Instant::now();
        state.start_due_jobs(now);
        let next_start = state.next_start(now);
        let lacks_watcher = |state: &State| next_start.is_some() && state.idle.is_empty();
        while state.arriving < state.ready.len() + usize::from(lacks_watcher(state)) {
            if fail_point!("threads/pool-grows") && state.idle.is_empty() {
                return;
            }
            // The jobs then wait for the threads that there are.
            if self.call_thread(state).is_err() {
                return;
            }
        }
        if let (Some(next), Some(watcher)) = (next_start, state.idle.first())
            && state.watched_until.is_none_or(|until| next < until)
        {
            state.watched_until = Some(next);
            watcher.notify_one();
        }
    }

    /// Wakes the thread that was last at work, so that those which are not needed end.
    fn call_thread(&'static self, state: &mut State) -> io::Result<()> {
        if let Some(thread) = state.idle.pop() {
            thread.notify_one();
        } else {
            let thread = thread::Builder::new().name("file-channel".into());
            thread.spawn(move || self.work())?;
            state.threads += 1;
        }
        state.arriving += 1;
        Ok(())
    }

    fn work(&'static self) {
        let (mut state, wake) = (self.0.lock(), Arc::new(Condvar::new()));
        state.arriving -= 1;
        loop {
            state.start_due_jobs(Instant::now());
            if let Some((job, counted)) = state.ready.pop_front() {
                self.dispatch(&mut state);
                // Jobs deal with their own panics. One that does not must not take a thread along.
                let _ = MutexGuard::unlocked(&mut state, || disk::unless_panicking(job));
                if let Some((queue, started)) = counted {
                    state.queues[queue].end(started);
                }
            } else if !Self::sleep(&mut state, &wake) {
                state.threads -= 1;
                return;
            }
        }
    }

    /// Waits until there may be a job. False means that the thread is to end.
    fn sleep(state: &mut MutexGuard<'_, State>, wake: &Arc<Condvar>) -> bool {
        let end = Instant::now() + IDLE;
        state.idle.push(Arc::clone(wake));
        while let Some(place) = state.idle.iter().position(|it| Arc::ptr_eq(it, wake)) {
            let now = Instant::now();
            let until = match place {
                0 => state.next_start(now),
                _ => Some(end),
            };
            let is_over = state.is_unused() || until.is_some_and(|until| until <= now);
            if place == 0 {
                state.watched_until = until.filter(|_| !is_over);
            }
            if is_over {
                state.idle.remove(place);
                return place == 0 && !state.is_unused();
            }
            match until {
                Some(until) => drop(wake.wait_for(state, until - now)),
                None => wake.wait(state),
            }
        }
        state.arriving -= 1;
        true
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const LONG: Duration = Duration::from_secs(20);

    fn pool() -> &'static Pool {
        let pool = Box::leak(Box::new(Pool::new()));
        pool.join().unwrap();
        pool
    }

    fn wait_for_threads(pool: &Pool, count: usize) {
        let start = Instant::now();
        while pool.0.lock().threads != count {
            assert!(start.elapsed() < LONG, "threads stay");
            thread::sleep(Duration::from_millis(5));
        }
    }

    #[test]
    fn jobs_that_hang_hold_up_no_other_and_their_threads_end_afterwards() {
        let (pool, (done, all_done)) = (pool(), mpsc::channel());
        let disk = Arc::new(Mutex::new(()));
        let hang = disk.lock();
        for (priority, hanging) in [(Priority::Commit, 100), (Priority::Upkeep, 10)] {
            for _ in 0..hanging {
                let disk = Arc::clone(&disk);
                pool.schedule((priority, Instant::now()), None, move |_| drop(disk.lock()));
            }
            let (done, soon) = (done.clone(), Instant::now() + Duration::from_millis(20));
            pool.schedule((priority, soon), None, move |_| done.send(()).unwrap());
            all_done.recv_timeout(LONG).unwrap();
        }
        drop(hang);
        wait_for_threads(pool, 1);
        pool.leave();
        wait_for_threads(pool, 0);
    }

    #[test]
    fn a_job_runs_when_it_is_due_unless_it_was_replaced_or_cancelled() {
        let (pool, (done, all_done), start) = (pool(), mpsc::channel(), Instant::now());
        let schedule = |delay, replaces| {
            let done = done.clone();
            let job = move |_| done.send((delay, start.elapsed())).unwrap();
            pool.schedule((Priority::Upkeep, start + delay), replaces, job)
        };
        let (replaced, soon) = (schedule(2 * LONG, None), Duration::from_millis(30));
        pool.cancel(schedule(3 * LONG, None));
        schedule(soon, Some(replaced));
        drop(done);
        let (delay, elapsed) = all_done.recv_timeout(LONG).unwrap();
        assert!(delay == soon && elapsed >= soon);
        let rest = all_done.recv_timeout(LONG);
        assert_eq!(rest, Err(mpsc::RecvTimeoutError::Disconnected));
        pool.leave();
    }

    #[test]
    fn jobs_that_fall_due_together_start_a_few_at_a_time_unless_they_are_slow() {
        let (patience, now) = (Duration::from_millis(100), Instant::now());
        let mut queue = Queue::new(2, patience);
        for number in 0..100 {
            queue.waiting.insert((now, number), Box::new(|| ()));
        }
        let started = |queue: &mut Queue, at| std::iter::from_fn(|| queue.start(at)).count();
        assert_eq!(started(&mut queue, now), 2);
        queue.end(now);
        assert_eq!(started(&mut queue, now), 1);
        let later = [1, 2, 3].map(|times| started(&mut queue, now + times * patience));
        assert_eq!(later, [4, 8, 16]);
    }
}
