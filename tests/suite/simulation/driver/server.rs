//! A destination that fails in every way, and remembers what it has stored.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;
use std::time::{Duration, Instant};

use fastrand::Rng;
use penstock::channel::EventId;
use penstock::internal::component::ErrorKind;
use penstock::internal::deliver::driver::{Answer, EventResult, Outage, Refusal};

use super::setup::{Dedupe, Kind, Results, Setup};
use crate::simulation::explore::one_in;

pub struct Request {
    pub id: u64,
    pub connection: u64,
    pub events: Vec<(u32, Kind, EventId)>,
    pub token: String,
    /// The old one and the new.
    pub position: Option<[Vec<u8>; 2]>,
}

pub struct Server {
    pub setup: Setup,
    pub rng: Rng,
    pub now: Instant,
    /// Whether it fails at random.
    pub is_stormy: bool,
    pub refuses_all: bool,
    /// Requests on their way, which arrive even if their sender is gone.
    pub inbox: VecDeque<Request>,
    /// Each with the pause that it asks for.
    pub answers: BTreeMap<u64, (Answer, Duration)>,
    pub waker: Option<Waker>,
    /// The last number that a request or a connection was given.
    pub serial: u64,
    /// Connections on which a request has failed, and with it all later ones.
    broken: BTreeSet<u64>,
    served: u32,

    /// In order of arrival, with repeats.
    pub stored: Vec<u32>,
    pub position: Vec<u8>,
    identities: BTreeSet<EventId>,
    tokens: BTreeSet<String>,
    /// Events that it has refused while it refused everything.
    pub wronged: BTreeSet<u32>,
    /// Whether the sink may have missed that something was stored.
    pub has_doubt: bool,
}

fn outage() -> Outage {
    Outage::new(ErrorKind::Unavailable, "scripted")
}

impl Server {
    pub fn new(setup: Setup, rng: Rng) -> Self {
        Self {
            now: Instant::now(),
            is_stormy: setup.storm > 0,
            refuses_all: false,
            inbox: VecDeque::new(),
            answers: BTreeMap::new(),
            waker: None,
            serial: 0,
            broken: BTreeSet::new(),
            served: 0,
            stored: Vec::new(),
            position: Vec::new(),
            identities: BTreeSet::new(),
            tokens: BTreeSet::new(),
            wronged: BTreeSet::new(),
            has_doubt: false,
            setup,
            rng,
        }
    }

    pub fn fails(&mut self) -> bool {
        self.is_stormy && one_in(&mut self.rng, self.setup.storm)
    }

    /// Serves one request, and says whether there was one.
    pub fn serve(&mut self) -> bool {
        if self.inbox.is_empty() {
            return false;
        }
        // Only those of one pipelined connection keep their order.
        let mut at = self.rng.usize(..self.inbox.len());
        if self.setup.limits.answers_in_order {
            let connection = self.inbox[at].connection;
            at = self
                .inbox
                .iter()
                .position(|it| it.connection == connection)
                .unwrap();
        }
        let request = self.inbox.remove(at).unwrap();
        self.served += 1;
        let answer = if self.broken.contains(&request.connection) {
            Some(Answer::Resend)
        } else if self
            .setup
            .fails_every
            .is_some_and(|n| self.served.is_multiple_of(n))
        {
            Some(Answer::Outage(outage()))
        } else if self.fails() {
            self.failure()
        } else if self.fails() && self.setup.loses_answers {
            self.store(&request);
            self.has_doubt = true;
            self.failure()
        } else {
            Some(self.store(&request))
        };
        log::debug!(
            "request {} of {:?}: {answer:?}",
            request.id,
            Vec::from_iter(request.events.iter().map(|it| it.0))
        );
        if self.setup.limits.answers_in_order && !matches!(answer, Some(Answer::Accepted)) {
            self.broken.insert(request.connection);
        }
        if let Some(answer) = answer {
            let pause = Duration::from_secs(3);
            let answer = match answer {
                Answer::Outage(outage) if self.fails() => {
                    (Answer::Outage(outage.pause(pause)), pause)
                }
                answer => (answer, Duration::ZERO),
            };
            self.answers.insert(request.id, answer);
            self.waker.take().into_iter().for_each(Waker::wake);
        }
        true
    }

    /// `None` is no answer at all.
    fn failure(&mut self) -> Option<Answer> {
        match self.rng.u8(..6) {
            0 => None,
            1 => Some(Answer::Resend),
            2 => Some(Answer::Outage(outage().or_too_large())),
            _ => Some(Answer::Outage(outage())),
        }
    }

    fn store(&mut self, request: &Request) -> Answer {
        let Request {
            events,
            token,
            position,
            ..
        } = request;
        let is_bad = |event: &(u32, Kind, EventId)| event.1 == Kind::Bad;
        if self.tokens.contains(token) {
            return Answer::Accepted;
        } else if position
            .as_ref()
            .is_some_and(|[old, _]| *old != self.position)
        {
            return Answer::Resend;
        } else if events.len() > self.setup.most_events {
            return Answer::TooLarge(Refusal::new("too large"));
        } else if self.refuses_all {
            self.wronged.extend(events.iter().map(|event| event.0));
        }
        let has_bad = self.refuses_all || events.iter().any(is_bad);
        let refusal = Refusal::new("bad");
        let mut exceptions = Vec::new();
        match self.setup.results {
            Results::Whole if has_bad => return Answer::Refused(refusal),
            Results::Whole => {}
            // A bad event fails its request, and those that are on their way with it.
            Results::Suspects => {
                let neighbours = self
                    .inbox
                    .iter()
                    .filter(|it| it.connection == request.connection);
                if has_bad || neighbours.flat_map(|it| &it.events).any(is_bad) {
                    let suspect = |index| (index, EventResult::Suspect(refusal.clone()));
                    return Answer::Each((0..events.len()).map(suspect).collect());
                }
            }
            Results::Each => {
                for (index, event) in events.iter().enumerate() {
                    if self.refuses_all || is_bad(event) {
                        exceptions.push((index, EventResult::Refused(refusal.clone())));
                    } else if self.fails() {
                        exceptions.push((index, EventResult::Retry(outage())));
                    }
                }
            }
        }
        for (index, &(number, _, id)) in events.iter().enumerate() {
            let is_excepted = exceptions.iter().any(|(at, _)| *at == index);
            if !is_excepted && (self.setup.dedupe != Dedupe::Identity || self.identities.insert(id))
            {
                self.stored.push(number);
            }
        }
        if self.setup.dedupe == Dedupe::Token {
            self.tokens.insert(token.clone());
        } else if let Some([_, new]) = position {
            self.position.clone_from(new);
        }
        match exceptions.is_empty() {
            true => Answer::Accepted,
            false => Answer::Each(exceptions),
        }
    }
}
