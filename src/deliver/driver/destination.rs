//! What a sink gives the driver, and what they tell each other.

use std::fmt::Display;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::Batch;
use crate::component::{Error, ErrorKind};

/// The part of a sink that knows its protocol: it encodes a request and reads the answer.
///
/// Every call comes from the sink's thread. None may wait for the other side.
pub trait Destination: Send + 'static {
    /// One request in flight. It is dropped once it is answered, or to abandon it.
    type Request: Send;

    /// How to batch. It is asked again and again, so it may follow the connection.
    fn limits(&self) -> BatchLimits;

    /// Encodes a batch, and queues or starts its request.
    fn send(&mut self, batch: &Batch<'_>) -> Sent<Self::Request>;

    /// The answer to a request, once there is one.
    fn poll_answer(&mut self, request: &mut Self::Request, cx: &mut Context<'_>) -> Poll<Answer>;

    /// Checks what it can without the other side, such as its TLS stores, when the sink starts.
    fn check(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Whether `poll_ready` does anything. If so the driver first looks whether events wait, which
    /// its channel counts as a rollback.
    fn connects(&self) -> bool {
        true
    }

    /// Connects if need be. It is called before each request, and so only while events wait. At
    /// first and after an outage the sink holds no events meanwhile, so that others can take them.
    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), Outage>> {
        Poll::Ready(Ok(()))
    }

    /// Writes what `send` has queued, and looks after an idle connection. It says whether a request
    /// has visibly advanced, such as a slow upload, which starts the wait for answers anew.
    fn poll_io(&mut self, _cx: &mut Context<'_>) -> bool {
        false
    }

    /// The same for one request with a connection of its own: when it last advanced.
    fn advanced_at(&self, _request: &Self::Request) -> Option<Instant> {
        None
    }

    /// Why the requests in flight do not advance, for a client that retries by itself. The sink
    /// then fails, so that its group fails over, but it keeps those requests.
    fn obstacle(&mut self) -> Option<Error> {
        None
    }

    /// The driver has dropped all requests, because of a timeout, a failed channel or a stop.
    fn disconnect(&mut self) {}

    /// What the driver must do so that the other side can tell repeats.
    fn deduplication(&self) -> Deduplication {
        Deduplication::None
    }

    /// For [`Deduplication::Position`]: reads the stored position, which is empty at first. It is
    /// called before the first request, and after any whose result is in doubt.
    fn poll_position(&mut self, _cx: &mut Context<'_>) -> Poll<Result<Vec<u8>, Outage>> {
        Poll::Ready(Ok(Vec::new()))
    }
}

/// How a destination wants its events. Whatever these say, a batch stays within the sink's
/// [share of memory](crate::deliver::Context::step_bytes), and all that it holds within two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchLimits {
    /// The most events in a batch.
    pub events: usize,
    /// The most that their [sizes](crate::EventRef::size) add up to. A larger event goes alone.
    pub bytes: usize,
    /// How long a batch that is not full waits for more events.
    pub linger: Duration,
    /// The most requests that await their answer. With one, events arrive in order. With more they
    /// do if the other side runs them in order, and fails all those after one that fails.
    pub in_flight: usize,
    /// Whether answers come in the order of the requests. Only the oldest is then polled, and its
    /// wait starts with the answer before it.
    pub answers_in_order: bool,
    /// How long a request may wait for its answer, unless the destination sees to that.
    pub timeout: Option<Duration>,
    /// How long a stopping sink waits for answers. The rest is sent again later.
    pub stop_grace: Duration,
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self {
            events: usize::MAX,
            bytes: usize::MAX,
            linger: Duration::ZERO,
            in_flight: 1,
            answers_in_order: false,
            timeout: None,
            stop_grace: Duration::from_millis(1500),
        }
    }
}

/// How a destination tells repeats. Both kinds that need the driver's help store a request whole or
/// not at all, and so never answer with [`Answer::Each`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deduplication {
    /// It does not, or it goes by [identities](Batch::identities).
    None,
    /// By a batch's [token](Batch::token). Each batch's range is committed to the channel before it
    /// is sent, so that a retry has the same events, even after a crash. That holds while no other
    /// sink takes them.
    ///
    /// A refused batch is split, and its halves have new tokens. So a failure that could also befall
    /// a batch which another attempt stores must be an [`Outage`].
    RepeatableBatches {
        /// Names the destination among those of the channel.
        key: String,
    },
    /// By a [position](Batch::position) that it stores with each batch, one batch at a time.
    Position,
}

/// What became of [`Destination::send`]. Indexes count from the batch's first event.
#[derive(Debug)]
pub enum Sent<Request> {
    /// The answer is to come.
    InFlight(Request),
    /// The answer is known at once.
    Answered(Answer),
    /// Nothing was sent, because these events cannot be encoded, each for the reason given. They go
    /// to dead letters, and the rest is offered again.
    Invalid(Vec<(usize, String)>),
    /// Nothing was sent, because these groups of events, two or more, need a request each.
    Split(Vec<Vec<usize>>),
}

impl<Request> Sent<Request> {
    /// The same, with the request wrapped in another.
    pub fn map<Other>(self, wrap: impl FnOnce(Request) -> Other) -> Sent<Other> {
        match self {
            Self::InFlight(request) => Sent::InFlight(wrap(request)),
            Self::Answered(answer) => Sent::Answered(answer),
            Self::Invalid(events) => Sent::Invalid(events),
            Self::Split(groups) => Sent::Split(groups),
        }
    }
}

/// What the other side made of a request.
#[derive(Clone, Debug)]
pub enum Answer {
    /// It has all the events.
    Accepted,
    /// It has all but those at these indexes.
    Each(Vec<(usize, EventResult)>),
    /// It has none, because of one or more of them. The batch is halved until they stand alone.
    Refused(Refusal),
    /// It has none, because they are too much. That is handled alike.
    TooLarge(Refusal),
    /// The connection was reset, or an earlier request on it failed. The events are sent again at
    /// once, and only a few of these in a row are an outage.
    Resend,
    /// It cannot take any events at present.
    Outage(Outage),
}

/// Why one event of a request did not arrive.
#[derive(Clone, Debug)]
pub enum EventResult {
    /// It is refused for good.
    Refused(Refusal),
    /// It may pass later.
    Retry(Outage),
    /// It failed together with its neighbours, even those of other requests. Suspects are halved
    /// until one fails alone, with nothing else in flight.
    Suspect(Refusal),
}

/// Why an event will not be taken.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub(super) reason: String,
    pub(super) is_certain: bool,
    pub(super) discards: bool,
}

impl Refusal {
    /// The other side's word. The event goes to dead letters, unless so many are refused in a row
    /// that it is an outage.
    pub fn new(reason: impl Display) -> Self {
        Self {
            reason: format!("{reason:#}"),
            is_certain: false,
            discards: false,
        }
    }

    /// The event is at fault, whatever becomes of the others.
    #[must_use]
    pub fn certain(mut self) -> Self {
        self.is_certain = true;
        self
    }

    /// The configuration says to discard it, rather than to keep it as a dead letter.
    #[must_use]
    pub fn discarding(mut self) -> Self {
        self.discards = true;
        self
    }
}

/// A failure that is no event's fault.
#[derive(Clone, Debug)]
pub struct Outage {
    pub(super) error: Error,
    pub(super) pause: Option<Duration>,
    pub(super) may_be_too_large: bool,
}

impl Outage {
    /// An outage of this kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        kind.error(message).into()
    }

    /// The other side has asked to be left alone for so long.
    #[must_use]
    pub fn pause(mut self, pause: Duration) -> Self {
        self.pause = Some(pause);
        self
    }

    /// A smaller batch might have passed, so the next is half the size.
    #[must_use]
    pub fn or_too_large(mut self) -> Self {
        self.may_be_too_large = true;
        self
    }
}

impl From<Error> for Outage {
    fn from(error: Error) -> Self {
        Self {
            error,
            pause: None,
            may_be_too_large: false,
        }
    }
}

impl From<anyhow::Error> for Outage {
    fn from(error: anyhow::Error) -> Self {
        Self::new(ErrorKind::of(&error), error)
    }
}
