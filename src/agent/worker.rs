//! The thread of one source, sink or sink group.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::status::RELAPSE;
use crate::channel::Signal;
use crate::route::Activity;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often a repeating failure is mentioned.
const REMINDER: Duration = Duration::from_secs(60);
/// How often stopping is tried.
const STOP_ATTEMPTS: u32 = 3;

/// What a worker runs.
pub(super) trait Task: Send + 'static {
    fn poll(&mut self) -> anyhow::Result<Activity>;
    fn stop(&mut self) -> anyhow::Result<Activity>;

    /// Whether it cannot finish before a channel delivers events.
    fn is_blocked(&self) -> bool {
        false
    }
}

/// What a worker is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Condition {
    #[default]
    Working,
    Waiting,
    Blocked,
    Idle,
    /// Its thread has ended.
    Finished,
}

#[derive(Default)]
struct Shared {
    condition: Mutex<Condition>,
    /// Its latest error, until it has been idle or free of errors for a while.
    failure: Mutex<Option<(Instant, String)>>,
    must_hurry: AtomicBool,
    must_stop: AtomicBool,
    has_panicked: AtomicBool,
}

pub(super) struct Worker {
    /// Such as "sink k1".
    pub title: String,
    shared: Arc<Shared>,
    signal: Arc<Signal>,
    _thread: JoinHandle<()>,
}

impl Worker {
    /// Runs `task`, whose waker raises `signal`. `supervisor` is raised when the thread ends.
    pub fn start(
        title: String,
        task: Box<dyn Task>,
        signal: Arc<Signal>,
        supervisor: Arc<Signal>,
    ) -> std::io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let mut thread = Thread {
            title: title.clone(),
            shared: shared.clone(),
            signal: signal.clone(),
            supervisor,
            streak: None,
        };
        let builder = std::thread::Builder::new().name(title.replace('\0', ""));
        let _thread = builder.spawn(move || thread.run(task))?;
        Ok(Self {
            title,
            shared,
            signal,
            _thread,
        })
    }

    pub fn condition(&self) -> Condition {
        *self.shared.condition.lock()
    }

    /// Its error, if it is failing.
    pub fn failure(&self) -> Option<String> {
        let failure = self.shared.failure.lock();
        failure
            .as_ref()
            .filter(|(at, _)| at.elapsed() < RELAPSE)
            .map(|(_, error)| error.clone())
    }

    pub fn has_panicked(&self) -> bool {
        self.shared.has_panicked.load(Ordering::Acquire)
    }

    /// Cuts its pauses after failures short from now on.
    pub fn ask_to_hurry(&self) {
        self.shared.must_hurry.store(true, Ordering::Release);
        self.signal.raise();
    }

    pub fn ask_to_stop(&self) {
        self.shared.must_stop.store(true, Ordering::Release);
        self.signal.raise();
    }
}

/// Failures in close succession.
struct Streak {
    pause: Duration,
    last: Instant,
    logged: String,
    logged_at: Instant,
    unlogged: u64,
}

struct Thread {
    title: String,
    shared: Arc<Shared>,
    signal: Arc<Signal>,
    supervisor: Arc<Signal>,
    streak: Option<Streak>,
}

impl Thread {
    fn run(&mut self, mut task: Box<dyn Task>) {
        while !self.must_stop() {
            *self.shared.condition.lock() = Condition::Working;
            match task.poll() {
                Ok(activity) => self.rest(activity, task.is_blocked()),
                Err(error) => {
                    let pause = self.fail(&error);
                    let must_hurry = || self.shared.must_hurry.load(Ordering::Acquire);
                    std::thread::sleep(FIRST_PAUSE);
                    self.signal
                        .wait_until(pause - FIRST_PAUSE, || must_hurry() || self.must_stop());
                }
            }
        }
        let mut failures = 0;
        while failures < STOP_ATTEMPTS {
            match task.stop() {
                Ok(Activity::Idle(_)) => return *self.shared.failure.lock() = None,
                Ok(Activity::Busy) => {}
                Ok(Activity::Waiting(timeout)) => drop(self.signal.wait(timeout)),
                Err(error) => {
                    self.fail(&error);
                    failures += 1;
                    std::thread::sleep(FIRST_PAUSE);
                }
            }
        }
        warn!("{} could not stop cleanly", self.title);
    }

    fn must_stop(&self) -> bool {
        self.shared.must_stop.load(Ordering::Acquire)
    }

    fn rest(&mut self, activity: Activity, is_blocked: bool) {
        if self
            .streak
            .take_if(|streak| streak.last.elapsed() > RELAPSE)
            .is_some()
        {
            info!("{} has stopped failing", self.title);
        }
        let (condition, timeout) = match activity {
            Activity::Busy => return,
            Activity::Waiting(timeout) if is_blocked => (Condition::Blocked, timeout),
            Activity::Waiting(timeout) => (Condition::Waiting, timeout),
            Activity::Idle(timeout) => {
                *self.shared.failure.lock() = None;
                (Condition::Idle, timeout)
            }
        };
        *self.shared.condition.lock() = condition;
        // The request may have raised the signal during a pause that has used it up.
        if !self.must_stop() {
            self.signal.wait(timeout);
        }
    }

    /// Records and logs a failure, and says how long to pause.
    fn fail(&mut self, error: &anyhow::Error) -> Duration {
        let (title, text, now) = (&self.title, format!("{error:#}"), Instant::now());
        self.streak.take_if(|streak| now - streak.last > RELAPSE);
        let streak = self.streak.get_or_insert_with(|| Streak {
            pause: FIRST_PAUSE / 2,
            last: now,
            logged: String::new(),
            logged_at: now,
            unlogged: 0,
        });
        streak.pause = (streak.pause * 2).min(LONGEST_PAUSE);
        streak.last = now;
        if text == streak.logged && now - streak.logged_at < REMINDER {
            streak.unlogged += 1;
        } else {
            match std::mem::take(&mut streak.unlogged) {
                0 => error!("{title}: {text}"),
                repeats => error!("{title}: {text} (after {repeats} more failures)"),
            }
            streak.logged.clone_from(&text);
            streak.logged_at = now;
        }
        *self.shared.failure.lock() = Some((now, text));
        *self.shared.condition.lock() = Condition::Waiting;
        streak.pause
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.shared
            .has_panicked
            .store(std::thread::panicking(), Ordering::Release);
        *self.shared.condition.lock() = Condition::Finished;
        self.supervisor.raise();
    }
}
