//! Batches as calls, and replies as the driver's answers.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use anyhow::ensure;

use super::Options;
use super::connection::Connection;
use crate::channel::Events;
use crate::codec::Collector;
use crate::codec::rpc::{self, Claim};
use crate::component::ErrorKind;
use crate::component::metrics::{CONNECTIONS, Counter, Counters, Links, OpenLink};
use crate::config::{clip, printable};
use crate::deliver;
use crate::deliver::commits::cost_of;
use crate::deliver::driver::{Answer, Batch, BatchLimits, Destination, Outage, Refusal, Sent};
use crate::net::{self, Throttle};

/// The most calls in flight, however small. A receiver remembers as many ranges.
const CALLS: usize = 1024;
/// Calls are gathered up to this before they are written, while more are coming.
const WRITE_BYTES: usize = 128 << 10;
/// How much of a receiver's error is repeated.
const ERROR_BYTES: usize = 1024;

type Connecting = Pin<Box<dyn Future<Output = anyhow::Result<Connection>> + Send>>;

/// An `avro` or `thrift` source, of Flume's or of another agent's.
pub(super) struct Receiver {
    options: Arc<Options>,
    connecting: Option<Connecting>,
    session: Option<Session>,
    /// The calls that the driver still waits for. They are all of one connection.
    in_flight: usize,
    /// What holding their events costs, and the most that it may. A cut has them all sent again.
    in_flight_bytes: usize,
    window_bytes: usize,
    /// The limit that the receiver named as it closed the last connection.
    stated_bytes: Option<usize>,
    warnings: Throttle,
    connections: Counter,
    links: Links,
}

/// What lasts as long as one connection.
struct Session {
    connection: Connection,
    _counted: OpenLink,
    request_bytes: usize,
    serial: u32,
    has_delivered: bool,
    /// It waits until the replies that came before it are read.
    write_error: Option<io::Error>,
}

/// A call that awaits its reply.
pub(super) struct Call {
    serial: u32,
    bytes: usize,
    cost: usize,
}

impl Receiver {
    pub fn new(context: &deliver::Context, options: Arc<Options>, counters: &Counters) -> Self {
        Self {
            options,
            connecting: None,
            session: None,
            in_flight: 0,
            in_flight_bytes: 0,
            window_bytes: context.step_bytes,
            stated_bytes: None,
            warnings: Throttle::new(&format!("sink {}", context.name)),
            connections: counters.counter(&CONNECTIONS),
            links: counters.common().links.clone(),
        }
    }

    fn outage(&self, cause: impl Into<anyhow::Error>) -> Outage {
        let (host, port) = (printable(&self.options.host), self.options.port);
        let error = (cause.into()).context(format!("cannot deliver to {host}:{port}"));
        Outage::new(ErrorKind::of(&error), format!("{error:#}"))
    }

    fn poll_connect(&mut self, context: &mut Context<'_>) -> Poll<anyhow::Result<()>> {
        let _runtime = net::runtime()?.enter();
        let open = || -> Connecting { Box::pin(Connection::open(self.options.clone())) };
        let connecting = self.connecting.get_or_insert_with(open);
        let connection = ready!(connecting.as_mut().poll(context));
        self.connecting = None;
        let connection = connection.inspect_err(|_| self.links.failed.add(1))?;
        self.connections.add(1);
        let stated = self.stated_bytes.take().unwrap_or(usize::MAX);
        self.session = Some(Session {
            connection,
            _counted: self.links.open(),
            request_bytes: self.options.request_bytes.min(stated),
            serial: 0,
            has_delivered: false,
            write_error: None,
        });
        Poll::Ready(Ok(()))
    }

    /// What a call's failure means. Its connection has ended.
    fn failure(
        &mut self,
        session: &Session,
        call: &Call,
        reply: anyhow::Result<rpc::Answer>,
    ) -> Answer {
        let cause = match reply {
            // Only the next connection can tell a cut from an outage.
            Err(error) if session.has_delivered && error.is::<io::Error>() => {
                self.warnings.warn(format_args!("connecting again: {error}"));
                return Answer::Resend;
            }
            Err(error) => return Answer::Outage(self.outage(error)),
            Ok(rpc::Answer::TooLarge { limit, .. }) if limit < call.bytes => {
                self.stated_bytes = Some(limit);
                return Answer::Resend;
            }
            Ok(rpc::Answer::TooLarge { text, .. } | rpc::Answer::Error(text)) => {
                let text = printable(clip(&text, ERROR_BYTES));
                ErrorKind::Rejected.error(format_args!("the receiver refused a call: {text}"))
            }
            Ok(_) => ErrorKind::Unavailable.error(
                "the receiver answered FAILED: its channel is full, failing, or too small for the batch",
            ),
        };
        let outage = self.outage(cause);
        // Penstock splits a batch for its channels, so a smaller one would fare no better.
        Answer::Outage(match session.connection.offer {
            Some(_) => outage,
            None => outage.or_too_large(),
        })
    }
}

impl Session {
    /// Writes what it can of the queued calls, and says whether that was anything.
    fn write(&mut self, context: &mut Context<'_>) -> bool {
        let unsent = self.connection.unsent_bytes();
        if self.write_error.is_none()
            && let Poll::Ready(Err(error)) = self.connection.poll_send(context)
        {
            self.write_error = Some(error);
            context.waker().wake_by_ref();
        }
        self.connection.unsent_bytes() < unsent
    }

    fn poll_reply(
        &mut self,
        call: &Call,
        context: &mut Context<'_>,
    ) -> Poll<anyhow::Result<rpc::Answer>> {
        let Poll::Ready(reply) = self.connection.poll_reply(context) else {
            let error = self.write_error.take();
            return error.map_or(Poll::Pending, |error| Poll::Ready(Err(error.into())));
        };
        Poll::Ready(reply.and_then(|(serial, answer)| {
            ensure!(
                serial == call.serial || answer != rpc::Answer::Ok,
                ErrorKind::Protocol.error("the receiver answered out of turn")
            );
            Ok(answer)
        }))
    }

    fn request_bytes(&self) -> usize {
        let offered = self.connection.offer.map(|offer| offer.request_bytes);
        self.request_bytes.min(offered.unwrap_or(usize::MAX))
    }
}

impl Destination for Receiver {
    type Request = Call;

    fn limits(&self) -> BatchLimits {
        let offer = self.session.as_ref().and_then(|it| it.connection.offer);
        // Flume would run a connection's calls in any order, and go on after one has failed.
        let may_overlap = offer.is_some() && self.in_flight_bytes < self.window_bytes;
        BatchLimits {
            events: self.options.batch_size,
            in_flight: if may_overlap { CALLS } else { 1 },
            answers_in_order: true,
            timeout: Some(self.options.request_timeout),
            ..BatchLimits::default()
        }
    }

    fn check(&mut self) -> anyhow::Result<()> {
        let mut stores = self.options.tls.iter();
        stores.try_for_each(|tls| tls.load().map(drop))
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Outage>> {
        let reset = self.options.reset_interval;
        if let Some(session) = &mut self.session
            && reset.is_none_or(|every| {
                session.serial == 0 || session.connection.opened.elapsed() < every
            })
        {
            if session.connection.unsent_bytes() >= WRITE_BYTES {
                session.write(context);
            }
            return Poll::Ready(Ok(()));
        }
        // A call on the next connection could overtake them.
        if self.in_flight > 0 {
            return Poll::Pending;
        }
        self.session = None;
        self.poll_connect(context)
            .map_err(|error| self.outage(error))
    }

    fn send(&mut self, batch: &Batch<'_>) -> Sent<Call> {
        let Some(session) = &mut self.session else {
            return Sent::Answered(Answer::Resend);
        };
        let events = batch.events;
        let invalid = with_too_many_headers(events);
        if !invalid.is_empty() {
            return Sent::Invalid(invalid);
        }
        let claim = Claim::of(events, batch.low_water());
        let (serial, limit) = (session.serial.wrapping_add(1), session.request_bytes());
        let output = &mut session.connection.output;
        let start = output.len();
        let dialect = self.options.dialect;
        dialect.write_call(serial, Some(&claim), events.len(), events.iter(), output);
        let bytes = output.len() - start;
        if bytes > limit || claim.spans.len() > Claim::SPANS {
            output.truncate(start);
            let reason =
                format!("the call has {bytes} bytes, and the limit (maxRequestBytes) is {limit}");
            return Sent::Answered(Answer::TooLarge(Refusal::new(reason).certain()));
        }
        session.serial = serial;
        let cost = cost_of(events);
        self.in_flight += 1;
        self.in_flight_bytes += cost;
        Sent::InFlight(Call {
            serial,
            bytes,
            cost,
        })
    }

    fn poll_answer(&mut self, call: &mut Call, context: &mut Context<'_>) -> Poll<Answer> {
        let mut reply = None;
        if let Some(session) = &mut self.session {
            let answer = ready!(session.poll_reply(call, context));
            session.has_delivered |= matches!(answer, Ok(rpc::Answer::Ok));
            reply = Some(answer);
        }
        self.in_flight -= 1;
        self.in_flight_bytes -= call.cost;
        Poll::Ready(match reply {
            Some(Ok(rpc::Answer::Ok)) => Answer::Accepted,
            failed => match failed.zip(self.session.take()) {
                Some((reply, session)) => self.failure(&session, call, reply),
                // An earlier call has ended their connection.
                None => Answer::Resend,
            },
        })
    }

    fn poll_io(&mut self, context: &mut Context<'_>) -> bool {
        let Some(session) = &mut self.session else {
            return false;
        };
        if self.in_flight == 0 {
            // Whatever an idle connection brings, it is of no more use.
            if session.connection.poll_reply(context).is_ready() {
                self.session = None;
            }
            return false;
        }
        // One large call may take longer than the timeout to cross a slow link.
        session.write(context) && self.in_flight == 1
    }

    fn disconnect(&mut self) {
        (self.connecting, self.session) = (None, None);
        (self.in_flight, self.in_flight_bytes) = (0, 0);
    }
}

/// The events that a receiver would refuse for their headers, with the reason.
fn with_too_many_headers(events: &Events) -> Vec<(usize, String)> {
    const MOST: usize = Collector::HEADERS;
    // Headers have names, all different, so a small batch needs no look.
    if events.size() < MOST {
        return Vec::new();
    }
    let all = events.iter().enumerate();
    all.filter(|(_, event)| event.size() >= MOST && event.headers.iter_bytes().nth(MOST).is_some())
        .map(|(index, _)| (index, format!("it has more than {MOST} headers")))
        .collect()
}
