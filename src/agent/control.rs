//! What other threads can ask of a running agent, and how its own thread waits.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::plan::Lineage;
use super::worker::POLL_INTERVAL;
use super::{Changes, Observer, Plan};
use crate::channel::Signal;
use crate::config::{Diagnostics, Document, Environment, named_file};
use crate::disk;

/// How long a reload may go on once the agent is asked to stop. Finishing it is best, since only
/// then can memory channels drain.
const LAST_RELOAD: Duration = Duration::from_secs(4);

type Answer<T> = mpsc::Sender<anyhow::Result<T>>;

/// What an operator can have done to a reader. Its outcome is a few sentences to show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Has a sink send the history of its channel again.
    Rewind {
        /// Its name.
        sink: String,
        /// The time at which the first of the events was put.
        since: SystemTime,
        /// Whether other sinks, which share its reader, may get some of them instead.
        may_share: bool,
    },
    /// Removes a reader that has no sink, and gives its events up.
    RemoveReader {
        /// The name of its channel.
        channel: String,
        /// Its own.
        reader: String,
    },
}

pub(super) enum Request {
    Reload(Box<Plan>, Answer<Changes>),
    Order(Order, Answer<Vec<String>>),
}

struct Inbox {
    stop_requested_at: OnceLock<Instant>,
    /// `None` once the agent is stopping.
    requests: Mutex<Option<VecDeque<Request>>>,
    signal: Arc<Signal>,
}

/// Stops an agent from another thread.
#[derive(Clone)]
pub struct Stopper(Arc<Inbox>);

impl Default for Stopper {
    fn default() -> Self {
        Self(Arc::new(Inbox {
            stop_requested_at: OnceLock::new(),
            requests: Mutex::new(Some(VecDeque::new())),
            signal: Signal::new(),
        }))
    }
}

impl Stopper {
    /// Asks the agent to stop, and returns at once.
    pub fn stop(&self) {
        self.0.stop_requested_at.get_or_init(Instant::now);
        self.0.signal.raise();
    }

    /// Whether it has been asked to.
    pub fn is_requested(&self) -> bool {
        self.0.stop_requested_at.get().is_some()
    }

    /// Has the agent carry `order` out, and waits for what it has to say of that.
    pub(super) fn order(&self, order: Order) -> anyhow::Result<Vec<String>> {
        self.ask(|answer| Request::Order(order, answer))
    }

    fn ask<T>(&self, request: impl FnOnce(Answer<T>) -> Request) -> anyhow::Result<T> {
        let (sender, answer) = mpsc::channel();
        match &mut *self.0.requests.lock() {
            Some(requests) => requests.push_back(request(sender)),
            None => drop(sender),
        }
        self.0.signal.raise();
        answer.recv().ok().context("the agent is stopping")?
    }
}

/// Gives a running agent a new configuration, from another thread.
pub struct Reloader {
    pub(super) stopper: Stopper,
    pub(super) observer: Observer,
    pub(super) lineage: Lineage,
}

impl Reloader {
    /// Like [`Plan::new`], for the running agent. The components that it has keep their counters.
    pub fn plan(
        &self,
        document: &Document,
        environment: &Environment,
        diagnostics: &mut Diagnostics,
    ) -> Plan {
        named_file::refuse_new_pipes();
        Plan::following(&self.lineage, document, environment, diagnostics)
    }

    /// Has the agent run `plan`, and waits until it does. Only the components that differ restart.
    /// After an error the agent runs what it ran before.
    pub fn reload(&mut self, plan: Plan) -> anyhow::Result<Changes> {
        let lineage = plan.lineage();
        let changes = (self.stopper).ask(|answer| Request::Reload(plan.into(), answer))?;
        self.lineage = lineage;
        self.observer.set_reload_error(None);
        Ok(changes)
    }

    /// Shows observers why the configuration on disk is not the one that runs.
    pub fn report(&self, error: &anyhow::Error) {
        self.observer.set_reload_error(Some(error.into()));
    }
}

/// What an agent tells its service manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Its channels are open and its components have started.
    Ready,
    /// The thread that supervises them is at work.
    Alive,
    /// It has begun to stop.
    Stopping,
}

/// The agent's own thread. Whatever it waits for, it shows that it is alive and heeds a stop.
pub(super) struct Supervisor {
    pub stopper: Stopper,
    pub listener: Box<dyn Fn(Notice) + Send>,
    /// The longest that it sleeps.
    pub heartbeat: Duration,
    last_beat: Cell<Instant>,
}

impl Default for Supervisor {
    fn default() -> Self {
        Self {
            stopper: Stopper::default(),
            listener: Box::new(drop),
            heartbeat: Duration::from_secs(1),
            last_beat: Cell::new(Instant::now()),
        }
    }
}

impl Supervisor {
    /// What wakes it.
    pub fn signal(&self) -> Arc<Signal> {
        Arc::clone(&self.stopper.0.signal)
    }

    pub fn next_request(&self) -> Option<Request> {
        self.stopper.0.requests.lock().as_mut()?.pop_front()
    }

    /// Takes no more requests. Says when the agent was asked to stop, or now if it was not.
    pub fn begin_stopping(&self) -> Instant {
        let inbox = &self.stopper.0;
        let _refused = inbox.requests.lock().take();
        (self.listener)(Notice::Stopping);
        let requested_at = inbox.stop_requested_at.get().copied();
        requested_at.unwrap_or_else(Instant::now)
    }

    /// Sleeps until it is woken, for `longest` at most.
    pub fn rest(&self, longest: Duration) {
        let until_beat = self
            .heartbeat
            .saturating_sub(self.last_beat.get().elapsed());
        self.stopper.0.signal.wait(Some(longest.min(until_beat)));
        if self.last_beat.get().elapsed() >= self.heartbeat {
            self.last_beat.set(Instant::now());
            (self.listener)(Notice::Alive);
        }
    }

    pub fn wait_until(&self, deadline: Instant, mut is_done: impl FnMut() -> bool) {
        while !is_done() && Instant::now() < deadline {
            self.rest(POLL_INTERVAL);
        }
    }

    /// A wait within a reload.
    pub fn wait(&self, longest: Duration, mut is_done: impl FnMut() -> bool) {
        let deadline = Instant::now() + longest;
        self.wait_until(deadline, || is_done() || self.is_out_of_time());
    }

    /// Has another thread do `work`, which may take long or hang. If the agent must stop first, the
    /// work is left to run, so ending the process must be safe at any point of it.
    pub fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let (signal, (sender, answer)) = (self.signal(), mpsc::channel());
        let run = move || {
            let _ = sender.send(disk::unless_panicking(work));
            signal.raise();
        };
        let thread = std::thread::Builder::new().name("background".into());
        thread.spawn(run).context("cannot start a thread")?;
        loop {
            self.rest(match self.stopper.is_requested() {
                true => POLL_INTERVAL,
                false => Duration::MAX,
            });
            if let Ok(result) = answer.try_recv() {
                return Ok(result?);
            }
            anyhow::ensure!(!self.is_out_of_time(), "the agent is stopping");
        }
    }

    pub fn is_out_of_time(&self) -> bool {
        let requested_at = self.stopper.0.stop_requested_at.get();
        requested_at.is_some_and(|at| at.elapsed() > LAST_RELOAD)
    }
}
