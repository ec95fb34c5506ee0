//! The sink's side of the scripted destination. It checks what the driver asks of it.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Instant;

use parking_lot::Mutex;
use penstock::internal::component::ErrorKind;
use penstock::internal::deliver::driver::{
    Answer, Batch, BatchLimits, Deduplication, Destination, Outage, Sent,
};

use super::server::{Request, Server};
use super::setup::{Dedupe, Kind, Setup};

pub struct Client {
    server: Arc<Mutex<Server>>,
    setup: Setup,
    connection: Option<u64>,
    in_flight: Vec<Weak<()>>,
    started: Instant,
    sent: usize,
    quiet_until: Instant,
}

pub struct InFlight {
    id: u64,
    connection: u64,
    _counted: Arc<()>,
}

impl Client {
    pub fn new(shared: &Arc<Mutex<Server>>) -> Self {
        let server = shared.lock();
        Self {
            server: shared.clone(),
            setup: server.setup,
            connection: None,
            in_flight: Vec::new(),
            started: server.now,
            sent: 0,
            quiet_until: server.now,
        }
    }

    /// A call that may take a while, or fail.
    fn call(&self, cx: &mut Context<'_>) -> Poll<Result<(), Outage>> {
        let mut server = self.server.lock();
        if server.fails() {
            cx.waker().wake_by_ref();
            Poll::Pending
        } else if server.fails() {
            Poll::Ready(Err(Outage::new(ErrorKind::Unreachable, "scripted")))
        } else {
            Poll::Ready(Ok(()))
        }
    }

    fn check_limits(&mut self, batch: &Batch<'_>, now: Instant) {
        let (Setup { limits, rate, .. }, events) = (self.setup, batch.events);
        self.in_flight.retain(|request| request.strong_count() > 0);
        assert!(self.in_flight.len() < limits.in_flight);
        assert!((1..=limits.events).contains(&events.len()));
        assert!(events.size() <= limits.bytes || events.len() == 1);
        assert!(now >= self.quiet_until, "the pause was cut short");
        let allowed = (now - self.started).as_secs_f64() * rate as f64;
        assert!(
            rate == 0 || self.sent as f64 <= allowed + 0.01,
            "over the rate"
        );
        self.sent += events.len();
    }
}

impl Destination for Client {
    type Request = InFlight;

    fn limits(&self) -> BatchLimits {
        self.setup.limits
    }

    fn deduplication(&self) -> Deduplication {
        match self.setup.dedupe {
            Dedupe::None | Dedupe::Identity => Deduplication::None,
            Dedupe::Token => Deduplication::RepeatableBatches {
                key: "table".into(),
            },
            Dedupe::Position => Deduplication::Position,
        }
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Outage>> {
        if self.connection.is_none() {
            std::task::ready!(self.call(cx))?;
            let mut server = self.server.lock();
            server.serial += 1;
            self.connection = Some(server.serial);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_position(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<u8>, Outage>> {
        self.call(cx)
            .map_ok(|()| self.server.lock().position.clone())
    }

    fn send(&mut self, batch: &Batch<'_>) -> Sent<InFlight> {
        let events = batch
            .events
            .iter()
            .zip(batch.identities())
            .map(|(event, id)| {
                let (number, kind) = Kind::read(event.body);
                (number, kind, id.unwrap())
            });
        let events: Vec<_> = events.collect();
        let indexes = |wanted: &dyn Fn(u32, Kind) -> bool| {
            Vec::from_iter((0..events.len()).filter(|&at| wanted(events[at].0, events[at].1)))
        };
        let invalid = indexes(&|_, kind| kind == Kind::Invalid);
        if !invalid.is_empty() {
            return Sent::Invalid(
                invalid
                    .into_iter()
                    .map(|at| (at, "invalid".into()))
                    .collect(),
            );
        } else if self.setup.splits {
            let groups = [0, 1].map(|rest| indexes(&|number, _| number % 2 == rest));
            if groups.iter().all(|group| !group.is_empty()) {
                return Sent::Split(groups.into());
            }
        }
        let shared = self.server.clone();
        let mut server = shared.lock();
        self.check_limits(batch, server.now);
        server.serial += 1;
        let (id, connection) = (server.serial, self.connection.unwrap());
        server.inbox.push_back(Request {
            id,
            connection,
            events,
            token: if self.setup.dedupe == Dedupe::Token {
                batch.token()
            } else {
                String::new()
            },
            position: batch
                .position()
                .map(|it| [it.old, it.new].map(<[u8]>::to_vec)),
        });
        let _counted = Arc::new(());
        self.in_flight.push(Arc::downgrade(&_counted));
        Sent::InFlight(InFlight {
            id,
            connection,
            _counted,
        })
    }

    fn poll_answer(&mut self, request: &mut InFlight, cx: &mut Context<'_>) -> Poll<Answer> {
        let is_pipelined = self.setup.limits.answers_in_order;
        if is_pipelined && self.connection != Some(request.connection) {
            return Poll::Ready(Answer::Resend);
        }
        let mut server = self.server.lock();
        let Some((answer, pause)) = server.answers.remove(&request.id) else {
            server.waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        if is_pipelined && !matches!(answer, Answer::Accepted) {
            self.connection = None;
        }
        self.quiet_until = self.quiet_until.max(server.now + pause);
        Poll::Ready(answer)
    }

    fn disconnect(&mut self) {
        // What is abandoned may be stored yet.
        let mut server = self.server.lock();
        server.has_doubt |= !server.inbox.is_empty() || !server.answers.is_empty();
        self.connection = None;
    }
}
