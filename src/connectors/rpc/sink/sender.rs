//! Taking batches, calling with them, and committing those that are answered.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};

use super::Options;
use super::link::Link;
use super::sizing::Sizing;
use crate::channel::{Chain, Events, Take};
use crate::codec::Collector;
use crate::codec::rpc::{Answer, Claim};
use crate::component::Activity;
use crate::component::metrics::{
    CONNECTIONS, Counter, Counters, DEAD_LETTERS, EVENTS_SENT, Links, OpenLink,
};
use crate::config::{clip, printable};
use crate::deliver::commits::{Commits, Step, cost_of};
use crate::deliver::dead_letters;
use crate::deliver::dead_letters::DeadLetter;
use crate::deliver::{Context, Probe, Sink};
use crate::net::{self, Throttle};

/// The most calls in flight, however small. A receiver remembers as many ranges.
const CALLS: usize = 1024;
/// Calls are gathered up to this before they are written, while more are coming.
const WRITE_BYTES: usize = 128 << 10;
/// How long a stopping sink waits for answers. The rest is sent again later.
const STOP_GRACE: Duration = Duration::from_millis(1500);
/// A connection that ends unused and younger than this was turned away, rather than left idle.
const YOUNG: Duration = Duration::from_secs(1);
/// The least time between two attempts to connect, since a group may ask again at once.
const CONNECT_INTERVAL: Duration = Duration::from_millis(200);
/// The time between two attempts to connect that no event is waiting for.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// How much of a receiver's error is repeated.
const ERROR_BYTES: usize = 1024;

/// Asks to be polled at once. Unlike `Busy`, a group does not take it as a sign of health.
const AGAIN: Activity = Activity::Waiting(Some(Duration::ZERO));

type Opening = Pin<Box<dyn Future<Output = anyhow::Result<Link>> + Send>>;

/// A call that awaits its answer.
struct Flight {
    serial: u32,
    take: Take,
    events: Events,
    bytes: usize,
}

/// What lasts as long as one connection. Dropping it returns the events in flight to the channel.
struct Session {
    link: Link,
    _counted: OpenLink,
    request_bytes: usize,
    /// `None` after a rollback, until the calls before it are answered.
    chain: Option<Chain>,
    flights: VecDeque<Flight>,
    flight_bytes: usize,
    serial: u32,
    /// Since when the next answer is due.
    awaited_since: Instant,
    has_delivered: bool,
}

pub(super) struct Sender {
    context: Context,
    options: Arc<Options>,
    opening: Option<Opening>,
    /// When the latest attempt to connect failed, unless one has succeeded since.
    failed_to_open: Option<Instant>,
    /// A connection that is only to show that the receiver is back, and when the last one failed.
    probing: Option<Opening>,
    failed_to_probe: Option<Instant>,
    session: Option<Session>,
    commits: Commits,
    sizing: Sizing,
    /// The limit that the receiver named as it closed the last connection.
    stated_bytes: Option<usize>,
    stopping_since: Option<Instant>,
    warnings: Throttle,
    sent: Counter,
    connections: Counter,
    links: Links,
    dead_letters: Counter,
}

impl Sender {
    pub fn new(context: Context, options: Arc<Options>, counters: &Counters) -> Self {
        Self {
            commits: Commits::new(context.step_bytes),
            warnings: Throttle::new(&format!("sink {}", context.name)),
            sizing: Sizing::new(options.batch_size),
            context,
            options,
            opening: None,
            failed_to_open: None,
            probing: None,
            failed_to_probe: None,
            session: None,
            stated_bytes: None,
            stopping_since: None,
            sent: counters.counter(&EVENTS_SENT),
            connections: counters.counter(&CONNECTIONS),
            links: counters.flow().links.clone(),
            dead_letters: counters.counter(&DEAD_LETTERS),
        }
    }

    fn step(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.commits.settle(waker).inspect_err(|_| {
            self.commits.clear();
            self.session = None;
        })?;
        let activity = match self.session.take() {
            Some(mut session) => match self.converse(&mut session, waker) {
                Ok(None) => Ok(AGAIN),
                Ok(Some(activity)) => {
                    self.session = Some(session);
                    Ok(activity)
                }
                // Only the next connection can tell a cut from an outage.
                Err(error) if session.has_delivered && error.is::<io::Error>() => {
                    self.warnings
                        .warn(format_args!("connecting again: {error}"));
                    Ok(AGAIN)
                }
                Err(error) => Err(error),
            },
            None if self.stopping_since.is_some() => Ok(Activity::Idle(None)),
            None => self.connect(waker),
        };
        let activity = activity.with_context(|| {
            format!(
                "cannot deliver to {}:{}",
                printable(&self.options.host),
                self.options.port
            )
        })?;
        Ok(if self.commits.are_durable() {
            activity
        } else {
            activity.and(Activity::Waiting(None))
        })
    }

    /// Connects once there is something to send. Meanwhile it holds no events, so that other sinks can.
    fn connect(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        if let Some(left) = self
            .failed_to_open
            .and_then(|at| CONNECT_INTERVAL.checked_sub(at.elapsed()))
        {
            return Ok(Activity::Waiting(Some(left)));
        }
        let mut opening = match self.opening.take() {
            Some(opening) => opening,
            None if self.context.channel.take()?.try_take(1, waker)?.is_empty() => {
                return Ok(Activity::Idle(None));
            }
            None => Box::pin(Link::open(self.options.clone())),
        };
        self.probing = None;
        let _runtime = net::runtime()?.enter();
        let context = &mut task::Context::from_waker(waker);
        let Poll::Ready(link) = opening.as_mut().poll(context) else {
            self.opening = Some(opening);
            return Ok(Activity::Waiting(None));
        };
        self.links.failed.add(link.is_err().into());
        self.failed_to_open = link.is_err().then(Instant::now);
        let link = link?;
        self.connections.add(1);
        let stated = link
            .offer
            .map(|offer| offer.request_bytes)
            .or(self.stated_bytes.take());
        self.session = Some(Session {
            link,
            _counted: self.links.open(),
            request_bytes: self.options.request_bytes.min(stated.unwrap_or(usize::MAX)),
            chain: None,
            flights: VecDeque::new(),
            flight_bytes: 0,
            serial: 0,
            awaited_since: Instant::now(),
            has_delivered: false,
        });
        Ok(AGAIN)
    }

    /// `None` if the session is over.
    fn converse(
        &mut self,
        session: &mut Session,
        waker: &Waker,
    ) -> anyhow::Result<Option<Activity>> {
        let context = &mut task::Context::from_waker(waker);
        let mut answered = Step::default();
        let is_open = self.read_answers(session, &mut answered, context);
        let has_answers = !answered.is_empty();
        self.commits.submit(answered)?;
        let age = session.link.opened.elapsed();
        let is_due = self
            .options
            .reset_interval
            .is_some_and(|every| age >= every);
        if !is_open? || (is_due && session.flights.is_empty()) {
            return Ok(None);
        }

        let may_call = !is_due && self.stopping_since.is_none() && self.has_room(session);
        let has_taken = may_call && self.call(session, waker)?;
        if !has_taken || session.link.unsent_bytes() >= WRITE_BYTES || !self.has_room(session) {
            let unsent = session.link.unsent_bytes();
            let _ = session.link.poll_send(context)?;
            // One large call may take longer than the timeout to cross a slow link.
            if session.flights.len() == 1 && session.link.unsent_bytes() < unsent {
                session.awaited_since = Instant::now();
            }
        }

        let timeout = self.options.request_timeout;
        let left = timeout.saturating_sub(session.awaited_since.elapsed());
        let activity = match (session.flights.is_empty(), has_answers || has_taken) {
            (false, _) if left.is_zero() => bail!("no answer within {} ms", timeout.as_millis()),
            (_, true) if session.has_delivered => Activity::Busy,
            (_, true) => AGAIN,
            (false, false) => Activity::Waiting(Some(left)),
            (true, false) => Activity::Idle(None),
        };
        Ok(Some(activity))
    }

    /// Moves the calls that were answered OK to `answered`. False if an idle connection has ended.
    fn read_answers(
        &mut self,
        session: &mut Session,
        answered: &mut Step,
        context: &mut task::Context<'_>,
    ) -> anyhow::Result<bool> {
        let dialect = self.options.dialect;
        while let Poll::Ready(reply) = session
            .link
            .poll_reply(context, |frame| dialect.read_reply(frame))
        {
            let Some(flight) = session.flights.pop_front() else {
                if session.has_delivered || session.link.opened.elapsed() > YOUNG {
                    return Ok(false);
                }
                reply?;
                bail!("the receiver answered a call that was not made");
            };
            let (serial, answer) = reply?;
            let count = flight.events.len();
            // Penstock splits a batch for its channels, so a smaller one would fare no better.
            if answer != Answer::Ok && session.link.offer.is_none() {
                self.sizing.refused(count);
            }
            let text = match answer {
                Answer::Ok => {
                    ensure!(serial == flight.serial, "the receiver answered out of turn");
                    self.sizing.accepted(count);
                    self.sent.add(count as u64);
                    answered.push(flight.take, &flight.events);
                    session.flight_bytes -= flight.bytes;
                    (session.awaited_since, session.has_delivered) = (Instant::now(), true);
                    continue;
                }
                Answer::Failed => bail!(
                    "the receiver answered FAILED: its channel is full, failing, or too small for the batch"
                ),
                Answer::TooLarge { text, limit } => {
                    self.stated_bytes = Some(limit);
                    text
                }
                Answer::Error(text) => text,
            };
            bail!(
                "the receiver refused a call: {}",
                printable(clip(&text, ERROR_BYTES))
            );
        }
        Ok(true)
    }

    /// Flume would run a connection's calls in any order, and go on after one has failed.
    fn has_room(&self, session: &Session) -> bool {
        let may_overlap = session.link.offer.is_some()
            && session.chain.is_some()
            && session.flights.len() < CALLS
            && session.flight_bytes < self.context.step_bytes;
        self.commits.have_room() && (session.flights.is_empty() || may_overlap)
    }

    /// Takes a batch, and queues its call. False if the channel is empty.
    fn call(&mut self, session: &mut Session, waker: &Waker) -> anyhow::Result<bool> {
        let channel = &self.context.channel;
        let chain = session.chain.take().map_or_else(|| channel.chain(), Ok)?;
        let mut take = session.chain.insert(chain).take();
        let events = take.try_take(self.sizing.events(), waker)?;
        if events.is_empty() {
            return Ok(false);
        }
        let (count, bytes) = (events.len(), cost_of(&events));
        let claim = Claim::of(&events, channel.stats().delivered_before);
        let serial = session.serial.wrapping_add(1);
        let Err(reason) = self.write_call(session, serial, &events, bytes, &claim) else {
            if session.flights.is_empty() {
                session.awaited_since = Instant::now();
            }
            session.serial = serial;
            session.flight_bytes += bytes;
            session.flights.push_back(Flight {
                serial,
                take,
                events,
                bytes,
            });
            return Ok(true);
        };
        if count > 1 || !session.flights.is_empty() {
            self.sizing.refused(count);
            session.chain = None;
            return Ok(true);
        }
        let mut letters: Vec<_> = events
            .iter()
            .map(|event| DeadLetter::new(event, reason.clone()))
            .collect();
        dead_letters::send(&self.context, &mut letters)?;
        self.dead_letters.add(1);
        let mut step = Step::default();
        step.push(take, &events);
        self.commits.submit(step)?;
        Ok(true)
    }

    /// An error says why the receiver would refuse the call for good.
    fn write_call(
        &self,
        session: &mut Session,
        serial: u32,
        events: &Events,
        bytes: usize,
        claim: &Claim,
    ) -> Result<(), String> {
        let most = Collector::HEADERS;
        if bytes > 2 * most
            && events
                .iter()
                .any(|event| event.headers.iter_bytes().nth(most).is_some())
        {
            return Err(format!("it has more than {most} headers"));
        }
        let (output, limit) = (&mut session.link.output, session.request_bytes);
        let start = output.len();
        self.options
            .dialect
            .write_call(serial, Some(claim), events.len(), events.iter(), output);
        let size = output.len() - start;
        if size > limit || claim.spans.len() > Claim::SPANS {
            output.truncate(start);
            return Err(format!(
                "the call has {size} bytes, and the limit (maxRequestBytes) is {limit}"
            ));
        }
        Ok(())
    }
}

impl Sink for Sender {
    fn recover(&mut self) -> anyhow::Result<()> {
        // A bad store is then reported at the start, and not only with the first event.
        self.options
            .tls
            .iter()
            .try_for_each(|tls| tls.load().map(drop))
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.stopping_since = None;
        self.step(waker)
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let waited = self
            .stopping_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        let left = STOP_GRACE.checked_sub(waited);
        (self.opening, self.probing) = (None, None);
        self.session
            .take_if(|session| session.flights.is_empty() || left.is_none());
        let activity = self.step(waker)?;
        Ok(if self.session.is_some() {
            activity.and(Activity::Waiting(left))
        } else {
            activity
        })
    }

    fn probe(&mut self, waker: &Waker) -> Probe {
        // A connection says nothing of a receiver that accepted one and then refused its calls.
        let (Some(failed), Ok(runtime)) = (self.failed_to_open, net::runtime()) else {
            return Probe::NeedsEvents;
        };
        let failed = self.failed_to_probe.map_or(failed, |at| at.max(failed));
        if let Some(left) = PROBE_INTERVAL.checked_sub(failed.elapsed()) {
            return Probe::Later(Some(left));
        }
        let _runtime = runtime.enter();
        let open = || -> Opening { Box::pin(Link::open(self.options.clone())) };
        let probing = self.probing.get_or_insert_with(open);
        let Poll::Ready(link) = probing.as_mut().poll(&mut task::Context::from_waker(waker)) else {
            return Probe::Later(None);
        };
        self.probing = None;
        if link.is_err() {
            self.failed_to_probe = Some(Instant::now());
            return Probe::Later(Some(PROBE_INTERVAL));
        }
        self.failed_to_open = None;
        Probe::Passed
    }
}
