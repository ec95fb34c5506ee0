//! The one runtime, and the tasks that a component runs on it.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::watch;

const MAX_WORKERS: usize = 8;
/// Blocking threads do only short work, such as looking up a name or compressing a request.
const MAX_BLOCKING: usize = 16;

/// The runtime that all network components share. It starts on first use.
pub fn runtime() -> io::Result<&'static Handle> {
    static RUNTIME: OnceLock<io::Result<Runtime>> = OnceLock::new();
    let started = RUNTIME.get_or_init(|| {
        // The usual soft limit of 1,024 files is far below `maxConnections`. Listeners keep within
        // whatever limit results.
        raise_file_limit();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Builder::new_multi_thread()
            .worker_threads(cores.min(MAX_WORKERS))
            .max_blocking_threads(MAX_BLOCKING)
            .thread_name("network")
            .enable_all()
            .build()
    });
    let failed = |error| io::Error::other(format!("cannot start the network threads: {error}"));
    started.as_ref().map(Runtime::handle).map_err(failed)
}

/// Lets the process open as many files as it may, and says how many that is.
pub(crate) fn raise_file_limit() -> usize {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
    let limit = getrlimit(Resource::Nofile).current;
    limit.map_or(usize::MAX, |limit| limit as usize)
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Running,
    Stopping,
    Cancelled,
}

#[derive(Default)]
struct Census {
    running: usize,
    when_none: Option<Waker>,
    has_panicked: bool,
    on_panic: Option<Waker>,
}

/// Owns the tasks of one component. Dropping it cancels them.
pub struct Tasks {
    phase: watch::Sender<Phase>,
    scope: Scope,
}

impl Tasks {
    /// No tasks yet. Starts the runtime.
    pub fn new() -> io::Result<Self> {
        let (phase, watched) = watch::channel(Phase::Running);
        let scope = Scope {
            runtime: runtime()?,
            phase: watched,
            census: Arc::default(),
        };
        Ok(Self { phase, scope })
    }

    /// Where to spawn them.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Asks the tasks to finish: see [`Scope::stopping`].
    pub fn stop(&self) {
        self.enter(Phase::Stopping);
    }

    /// Drops each task at its next `await`.
    pub fn cancel(&self) {
        self.enter(Phase::Cancelled);
    }

    /// Whether all have ended and closed their sockets. If not, `waker` is woken when they have.
    pub fn have_ended(&self, waker: &Waker) -> bool {
        let mut census = self.scope.census.lock();
        census.when_none = Some(waker.clone());
        census.running == 0
    }

    /// Whether one has panicked since the last call. `waker` is woken when one does.
    pub fn take_panic(&self, waker: &Waker) -> bool {
        let mut census = self.scope.census.lock();
        census.on_panic = Some(waker.clone());
        std::mem::take(&mut census.has_panicked)
    }

    fn enter(&self, next: Phase) {
        if *self.phase.borrow() < next {
            self.phase.send_replace(next);
        }
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// A task's view of its component's [`Tasks`].
#[derive(Clone)]
pub struct Scope {
    runtime: &'static Handle,
    phase: watch::Receiver<Phase>,
    census: Arc<Mutex<Census>>,
}

impl Scope {
    /// How long a stopping source waits for clients that are slow to finish a request, or to read
    /// an answer, once everything that it accepted is answered.
    pub const GRACE: Duration = Duration::from_secs(2);

    /// Runs `task` until it ends or is cancelled.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.census.lock().running += 1;
        let member = Member(self.clone());
        // Boxed, or the wrapper below would hold room for it twice.
        let mut task = Box::pin(task);
        self.runtime.spawn(async move {
            // It owns the task, whose sockets so close before it stops being counted.
            let member = &member;
            let task = std::future::poll_fn(move |context| {
                let polled = catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(context)));
                polled.unwrap_or_else(|_| {
                    member.report_panic();
                    Poll::Ready(())
                })
            });
            tokio::select! {
                biased;
                () = member.0.reaches(Phase::Cancelled) => {}
                () = task => {}
            }
        });
    }

    /// Resolves once the component is stopping. A connection then takes no new request, answers
    /// those that it has, and ends.
    pub async fn stopping(&self) {
        self.reaches(Phase::Stopping).await;
    }

    /// Whether [`Scope::stopping`] would resolve at once.
    pub fn is_stopping(&self) -> bool {
        *self.phase.borrow() >= Phase::Stopping
    }

    async fn reaches(&self, wanted: Phase) {
        // An error means that the owner is gone, which is the last phase.
        let _ = self.phase.clone().wait_for(|phase| *phase >= wanted).await;
    }
}

/// Counts a task until it is dropped, even by a panic.
struct Member(Scope);

impl Member {
    fn report_panic(&self) {
        let mut census = self.0.census.lock();
        census.has_panicked = true;
        census.on_panic.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut census = self.0.census.lock();
        census.running -= 1;
        if census.running == 0
            && let Some(waker) = census.when_none.take()
        {
            waker.wake();
        }
    }
}
