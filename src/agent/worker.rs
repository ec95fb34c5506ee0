//! The thread of one source, sink or sink group.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::status::Status;
use crate::channel::Signal;
use crate::component::{Activity, Backoff, ComponentId, ErrorKind};
use crate::disk::unless_panicking;

/// How often the agent looks at what it waits for, if nothing wakes it.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A failure this soon after another continues it, even if some steps succeeded in between.
const RELAPSE: Duration = Duration::from_secs(10);
/// How often a repeating failure is mentioned.
const REMINDER: Duration = Duration::from_secs(60);
/// How often stopping is tried.
const STOP_ATTEMPTS: u32 = 3;

/// What a worker runs.
pub(super) trait Task: Send + 'static {
    fn poll(&mut self) -> anyhow::Result<Activity>;
    fn stop(&mut self, ending: Ending) -> anyhow::Result<Activity>;

    /// Whether it cannot finish before a channel delivers events.
    fn is_blocked(&self) -> bool {
        false
    }
}

/// How a task stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// A source waits for memory channels to deliver its events.
    Shutdown,
    /// It does not, and leaves its input for its successor to retire.
    Reload,
}

/// What one thread is to run.
pub(super) struct Job {
    pub id: ComponentId,
    /// The source or sinks that it is made of.
    pub members: Vec<(ComponentId, Status)>,
    pub task: Box<dyn Task>,
    /// What the task's waker raises.
    pub signal: Arc<Signal>,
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
    ending: Mutex<Option<Ending>>,
    must_abort: AtomicBool,
}

pub(super) struct Worker {
    pub id: ComponentId,
    pub members: Vec<(ComponentId, Status)>,
    shared: Arc<Shared>,
    signal: Arc<Signal>,
}

impl Worker {
    /// Runs the job once those of `stuck` that share a member with it have ended, since two of one
    /// name would fight over their cursors. `supervisor` is raised when the thread ends.
    pub fn start(job: Job, stuck: &[Self], supervisor: Arc<Signal>) -> std::io::Result<Self> {
        let Job {
            id,
            members,
            task,
            signal,
        } = job;
        let mut predecessors = Vec::new();
        for (member, status) in &members {
            let has_it = |worker: &&Self| worker.members.iter().any(|(id, _)| id == member);
            for worker in stuck.iter().filter(has_it) {
                let error = anyhow::anyhow!(
                    "{member} still hangs in a call, and restarts when that returns"
                );
                error!("{error}");
                status.failed(&error);
                predecessors.push(Arc::clone(&worker.shared));
            }
        }
        let shared = Arc::<Shared>::default();
        let mut thread = Thread {
            id: id.clone(),
            shared: shared.clone(),
            signal: signal.clone(),
            supervisor,
            statuses: members.iter().map(|(_, status)| status.clone()).collect(),
            streak: None,
            owes_good_news: false,
        };
        let builder = std::thread::Builder::new().name(id.to_string().replace('\0', ""));
        builder.spawn(move || thread.run(task, predecessors))?;
        Ok(Self {
            id,
            members,
            shared,
            signal,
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

    pub fn wake(&self) {
        self.signal.raise();
    }

    /// Cuts its pauses after failures short from now on.
    pub fn ask_to_hurry(&self) {
        self.shared.must_hurry.store(true, Ordering::Release);
        self.signal.raise();
    }

    pub fn ask_to_stop(&self, ending: Ending) {
        *self.shared.ending.lock() = Some(ending);
        self.signal.raise();
    }

    /// Has a stopping task dropped, which rolls back what it has not committed.
    pub fn abort(&self) {
        self.shared.must_abort.store(true, Ordering::Release);
        self.signal.raise();
    }
}

/// Failures in close succession.
struct Streak {
    backoff: Backoff,
    last: Instant,
    logged: String,
    kind: ErrorKind,
    logged_at: Instant,
    unlogged: u64,
}

impl Streak {
    fn summarise(&mut self, id: &ComponentId) {
        if let repeats @ 1.. = std::mem::take(&mut self.unlogged) {
            error!(
                repeats,
                remedy = self.kind.remedy(),
                "{id}: {}",
                self.logged
            );
        }
    }
}

struct Thread {
    id: ComponentId,
    shared: Arc<Shared>,
    signal: Arc<Signal>,
    supervisor: Arc<Signal>,
    statuses: Vec<Status>,
    streak: Option<Streak>,
    /// Its errors have ceased, but perhaps only because it has had nothing to do.
    owes_good_news: bool,
}

impl Thread {
    fn run(&mut self, mut task: Box<dyn Task>, predecessors: Vec<Arc<Shared>>) {
        while (predecessors.iter()).any(|it| *it.condition.lock() != Condition::Finished) {
            if self.must_stop() {
                return;
            }
            self.signal.wait(Some(4 * Backoff::FIRST));
        }
        while !self.must_stop() {
            *self.shared.condition.lock() = Condition::Working;
            // Sources and sinks catch their own panics. This is for the code around them.
            match unless_panicking(|| task.poll()).unwrap_or_else(|it| Err(it.into())) {
                Ok(activity) => self.rest(activity, task.is_blocked()),
                Err(error) => {
                    let pause = self.fail(&error);
                    let must_hurry = || self.shared.must_hurry.load(Ordering::Acquire);
                    std::thread::sleep(Backoff::FIRST);
                    self.signal
                        .wait_until(pause - Backoff::FIRST, || must_hurry() || self.must_stop());
                }
            }
        }
        let mut failures = 0;
        while failures < STOP_ATTEMPTS {
            if self.shared.must_abort.load(Ordering::Acquire) {
                return;
            }
            let ending = self.shared.ending.lock().unwrap_or(Ending::Shutdown);
            match unless_panicking(|| task.stop(ending)).unwrap_or_else(|it| Err(it.into())) {
                Ok(Activity::Idle(_)) => return *self.shared.failure.lock() = None,
                Ok(Activity::Busy) => {}
                Ok(Activity::Waiting(timeout)) => drop(self.signal.wait(timeout)),
                Err(error) => {
                    self.fail(&error);
                    failures += 1;
                    std::thread::sleep(Backoff::FIRST);
                }
            }
        }
        warn!("{} could not stop cleanly", self.id);
    }

    fn must_stop(&self) -> bool {
        self.shared.ending.lock().is_some()
    }

    fn end_old_streak(&mut self) -> bool {
        let ended = self.streak.take_if(|it| it.last.elapsed() > RELAPSE);
        ended.map(|mut it| it.summarise(&self.id)).is_some()
    }

    fn rest(&mut self, activity: Activity, is_blocked: bool) {
        self.owes_good_news |= self.end_old_streak();
        if self.owes_good_news && !self.statuses.iter().all(Status::is_failing) {
            self.owes_good_news = false;
            info!("{} has stopped failing", self.id);
        }
        // A component has recovered only if it has committed events, or has none.
        if let Some(streak) = &mut self.streak
            && !self.statuses.iter().any(Status::is_failing)
        {
            streak.backoff.reset();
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
        self.end_old_streak();
        self.owes_good_news = false;
        let (id, text, now) = (&self.id, format!("{error:#}"), Instant::now());
        let streak = self.streak.get_or_insert_with(|| Streak {
            backoff: Backoff::default(),
            last: now,
            logged: String::new(),
            kind: ErrorKind::Other,
            logged_at: now,
            unlogged: 0,
        });
        streak.last = now;
        // The text of one cause may vary, as with the bytes that are free.
        let kind = ErrorKind::of(error);
        let is_repeat = text == streak.logged || (kind == streak.kind && kind != ErrorKind::Other);
        if is_repeat {
            streak.unlogged += 1;
            // A summary has the latest figures.
            streak.logged.clone_from(&text);
        }
        if !is_repeat || now - streak.logged_at >= REMINDER {
            streak.summarise(id);
            streak.logged_at = now;
        }
        if !is_repeat {
            error!(remedy = kind.remedy(), "{id}: {text}");
            streak.kind = kind;
            streak.logged.clone_from(&text);
        }
        *self.shared.failure.lock() = Some((now, text));
        *self.shared.condition.lock() = Condition::Waiting;
        streak.backoff.next_pause()
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some(streak) = &mut self.streak {
            streak.summarise(&self.id);
        }
        *self.shared.condition.lock() = Condition::Finished;
        self.supervisor.raise();
    }
}
