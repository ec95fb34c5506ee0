//! The delivery loop of every sink but those that write files.
//!
//! A sink is a [`Destination`], which encodes a request and reads its answer. The [`Driver`] does
//! the rest: it takes batches, keeps requests in flight, splits what is refused, moves bad events
//! to dead letters, and commits in the order of taking. At an outage it commits what has arrived,
//! returns the rest to the channel and fails, so that it holds nothing while it waits to retry.

mod answers;
mod batch;
mod batch_size;
mod blocking;
mod commit;
mod destination;
mod gather;
mod immediate;
mod journal;
mod position;
mod rate;
mod refusals;
mod requests;
#[cfg(feature = "net")]
mod spawned;
mod window;

use std::collections::VecDeque;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

pub use batch::{Batch, PositionUpdate};
pub(crate) use blocking::{Reply, Request, RequestThread};
pub use destination::{
    Answer, BatchLimits, Deduplication, Destination, EventResult, Outage, Refusal, Sent,
};
pub(crate) use immediate::Immediate;
#[cfg(feature = "net")]
pub use spawned::Task;

use self::batch_size::BatchSize;
use self::gather::Gathered;
use self::journal::Journal;
use self::position::Position;
use self::rate::RateLimit;
use self::refusals::Refusals;
use self::window::{Part, Window};
use super::commits::Commits;
use super::pace::Call;
use super::{Context, Plan, Probe, Sink};
use crate::channel::{self, Chain, Seq};
use crate::component::metrics::{Counter, Counters, DEAD_LETTERS, EVENTS_SENT, Metric};
use crate::component::{Activity, Backoff, Dependency, Error, Need};
use crate::config::{Settings, key, keys};
use crate::wording::counted;

keys! {
    pub DRIVER_KEYS;
    /// The most events to send in a second; 0 is no limit.
    pub(crate) RATE: usize = key("maxEventsPerSecond").default("0");
}

/// How often a sink that waits for answers asks for an [obstacle](Destination::obstacle).
const OBSTACLE_INTERVAL: Duration = Duration::from_millis(250);

impl Plan {
    /// A sink that delivers to what `open` returns. Its component must have the [`DRIVER_KEYS`].
    pub fn driven<D: Destination>(
        settings: &Settings,
        open: impl Fn(&Context) -> D + Send + Sync + 'static,
    ) -> Self {
        let plan = Self::driven_as(settings, &EVENTS_SENT, open);
        settings.counters().counter(&DEAD_LETTERS);
        settings.needs(Need::Preflight);
        plan
    }

    /// The same for a sink that refuses nothing, and has its own metric for what it accepts.
    pub(crate) fn driven_as<D: Destination>(
        settings: &Settings,
        accepted: &'static Metric,
        open: impl Fn(&Context) -> D + Send + Sync + 'static,
    ) -> Self {
        let (counters, rate) = (settings.counters().clone(), settings.get(RATE));
        let sent = counters.counter(accepted);
        Self::new(move |context| {
            let destination = open(&context);
            let mut driver = Driver::new(context, destination).with_rate(rate);
            (driver.counters, driver.sent) = (counters.clone(), sent.clone());
            driver
        })
    }
}

/// Delivers a channel's events to a [`Destination`].
pub struct Driver<D: Destination> {
    /// Oldest first. It is dropped before the destination that the requests belong to.
    in_flight: VecDeque<InFlight<D::Request>>,
    destination: D,
    context: Context,
    origin: String,
    counters: Counters,
    sent: Counter,
    clock: Box<dyn Fn() -> Instant + Send>,
    /// The time at which this poll began.
    now: Instant,
    round: Round,

    chain: Option<Chain>,
    window: Window,
    gathered: Gathered,
    commits: Commits,

    batch_size: BatchSize,
    refusals: Refusals,
    rate: RateLimit,
    resends: u32,
    /// The events before this go one request at a time, because some of them are suspects.
    suspects_end: Seq,
    /// The last answer was an outage, so one request goes ahead of the others.
    is_recovering: bool,

    deduplication: Deduplication,
    journal: Option<Journal>,
    /// What the destination has stored, and what it has if the request in flight is accepted.
    position: Option<(Position, Vec<u8>)>,
    next_position: Option<(Position, Vec<u8>)>,

    is_connected: bool,
    connecting_since: Option<Instant>,
    /// When the latest attempt to connect failed, unless one has succeeded since.
    failed_to_connect: Option<Instant>,
    /// When the requests in flight last showed progress.
    advanced_at: Option<Instant>,
    /// An outage that is reported once the other requests have their answers.
    outage: Option<Outage>,
    paused_until: Option<Instant>,
    /// The outage for which the destination has asked for that pause.
    pause_cause: Option<Error>,
    stopping_since: Option<Instant>,
    /// Held while an answer is due, so that a run until idle waits for it or for its timeout.
    call: Option<Call>,
}

struct InFlight<Request> {
    part: Part,
    request: Request,
    sent_at: Instant,
}

/// What has happened in one poll.
#[derive(Default)]
struct Round {
    has_delivered: bool,
    has_advanced: bool,
    is_connecting: bool,
    /// Events wait for the rate limit, or for more of them.
    is_holding_back: bool,
    wake_at: Option<Instant>,
}

impl<D: Destination> Driver<D> {
    /// A driver that has no rate limit, and goes by the system's clock.
    pub fn new(context: Context, destination: D) -> Self {
        let deduplication = destination.deduplication();
        Self {
            in_flight: VecDeque::new(),
            origin: format!("sink {}", context.name),
            counters: Counters::default(),
            sent: Counter::default(),
            clock: Box::new(Instant::now),
            now: Instant::now(),
            round: Round::default(),
            chain: None,
            window: Window::default(),
            gathered: Gathered::default(),
            commits: Commits::new(context.step_bytes),
            batch_size: BatchSize::default(),
            refusals: Refusals::default(),
            rate: RateLimit::default(),
            resends: 0,
            suspects_end: Seq(0),
            is_recovering: false,
            journal: match &deduplication {
                Deduplication::RepeatableBatches { key } => Some(Journal::new(key)),
                Deduplication::None | Deduplication::Position => None,
            },
            deduplication,
            position: None,
            next_position: None,
            is_connected: false,
            connecting_since: None,
            failed_to_connect: None,
            advanced_at: None,
            outage: None,
            paused_until: None,
            pause_cause: None,
            stopping_since: None,
            call: None,
            destination,
            context,
        }
    }

    /// Reports its counts and its health there.
    #[must_use]
    pub fn with_counters(mut self, counters: &Counters) -> Self {
        (self.counters, self.sent) = (counters.clone(), counters.counter(&EVENTS_SENT));
        self
    }

    /// Goes by this name in the log and in dead letters, rather than by `sink NAME`.
    #[must_use]
    pub fn with_origin(mut self, origin: impl Into<String>) -> Self {
        self.origin = origin.into();
        self
    }

    /// Sends at most so many events a second; 0 is no limit.
    #[must_use]
    pub fn with_rate(mut self, events_per_second: usize) -> Self {
        self.rate = RateLimit::new(events_per_second);
        self
    }

    /// Reads the time from `clock`, for a simulation.
    #[must_use]
    pub fn with_clock(mut self, clock: impl Fn() -> Instant + Send + 'static) -> Self {
        self.clock = Box::new(clock);
        self
    }

    fn wake_at(&mut self, time: Instant) {
        self.round.wake_at = Some(self.round.wake_at.map_or(time, |other| other.min(time)));
    }

    fn step(&mut self, waker: &Waker, may_send: bool) -> anyhow::Result<Activity> {
        (self.now, self.round) = ((self.clock)(), Round::default());
        let failure = self.advance(waker, may_send).inspect_err(|_| {
            self.abandon_requests();
            (self.window, self.gathered) = Default::default();
            (self.chain, self.outage) = (None, None);
            self.commits.clear();
        });
        let since = self.connecting_since.unwrap_or(self.now);
        self.connecting_since = self.round.is_connecting.then_some(since);
        let waiting_since = self.waiting_since().or(self.connecting_since);
        self.counters
            .set_waiting(Dependency::Destination, waiting_since);
        match waiting_since {
            Some(_) => {
                _ = self
                    .call
                    .get_or_insert_with(|| self.context.pace.begin_call())
            }
            None => self.call = None,
        }
        self.counters.set_held_back(self.round.is_holding_back);
        if let Some(error) = failure? {
            return Err(error.into());
        }

        let timeout = self.round.wake_at.map(|time| time - self.now);
        let has_work = self.window.batches() > 0
            || !self.gathered.events.is_empty()
            || self.round.is_connecting
            || !self.commits.are_durable();
        Ok(match self.round {
            // Only this tells a group and the worker that the sink works.
            Round {
                has_delivered: true,
                ..
            } => Activity::Busy,
            Round {
                has_advanced: true, ..
            } => Activity::Waiting(Some(Duration::ZERO)),
            _ if has_work || timeout.is_some() => Activity::Waiting(timeout),
            _ => Activity::Idle(None),
        })
    }

    /// An error is the channel's. The destination's is returned as a value.
    fn advance(&mut self, waker: &Waker, may_send: bool) -> channel::Result<Option<Error>> {
        let cx = &mut task::Context::from_waker(waker);
        self.commits.settle(waker)?;
        if self
            .paused_until
            .take_if(|until| *until <= self.now)
            .is_some()
        {
            self.pause_cause = None;
        }
        // An error, and not a wait, so that the rest of a failover group goes on standing in.
        if may_send && self.pause_cause.is_some() {
            return Ok(self.pause_cause.clone());
        }
        self.read_answers(cx);
        self.commit_done()?;
        if may_send {
            self.send_requests(cx)?;
        }
        if self.destination.poll_io(cx) {
            self.advanced_at = Some(self.now);
        }
        self.read_answers(cx);
        self.commit_done()?;
        self.commits.settle(waker)?;

        if !self.in_flight.is_empty() {
            self.wake_at(self.now + OBSTACLE_INTERVAL);
            return Ok(self.destination.obstacle().filter(|_| may_send));
        }
        if self.outage.is_some() || !may_send {
            self.release()?;
            self.commits.settle(waker)?;
        }
        let Some(outage) = self.outage.take() else {
            return Ok(None);
        };
        self.is_recovering = !fail_point!("driver/one-request-after-an-outage");
        // The worker or the group makes the pause that grows. This is the least.
        self.paused_until = self.paused_until.max(Some(self.now + Backoff::FIRST));
        self.pause_cause = outage.pause.map(|_| outage.error.clone());
        Ok(Some(outage.error))
    }
}

impl<D: Destination> Sink for Driver<D> {
    fn recover(&mut self) -> anyhow::Result<()> {
        self.destination.check()
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.stopping_since = None;
        self.step(waker, true)
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let now = (self.clock)();
        let waited = now - *self.stopping_since.get_or_insert(now);
        let left = self.destination.limits().stop_grace.saturating_sub(waited);
        let mut activity = self.step(waker, false)?;
        if self.in_flight.is_empty() || left.is_zero() {
            let unanswered = self.in_flight.iter().map(|it| it.part.events.len());
            if let count @ 1.. = unanswered.sum() {
                let events = counted(count, "event, which stays", "events, which stay");
                tracing::warn!(
                    "{}: no answer has come for {events} in the channel",
                    self.origin
                );
            }
            self.abandon_requests();
            activity = activity.and(self.step(waker, false)?);
        }
        Ok(match self.in_flight.is_empty() {
            true => activity,
            false => activity.and(Activity::Waiting(Some(left))),
        })
    }

    fn probe(&mut self, waker: &Waker) -> Probe {
        // What an obstacle has kept in flight must still be committed or given back.
        if !self.in_flight.is_empty() || !self.commits.are_durable() {
            return match self.step(waker, false) {
                Ok(Activity::Busy) if self.in_flight.is_empty() => Probe::Passed,
                _ => Probe::Later(Some(OBSTACLE_INTERVAL)),
            };
        }
        // A connection says nothing of a destination that accepted one and then refused its requests.
        let Some(failed) = self.failed_to_connect else {
            return Probe::NeedsEvents;
        };
        let now = (self.clock)();
        if now < failed + Backoff::LONGEST {
            return Probe::Later(Some(failed + Backoff::LONGEST - now));
        }
        match self
            .destination
            .poll_ready(&mut task::Context::from_waker(waker))
        {
            Poll::Pending => Probe::Later(None),
            Poll::Ready(Ok(())) => {
                self.failed_to_connect = None;
                Probe::Passed
            }
            Poll::Ready(Err(_)) => {
                self.failed_to_connect = Some(now);
                Probe::Later(Some(Backoff::LONGEST))
            }
        }
    }
}
