//! What stays the same through one schedule.

use std::time::Duration;

use fastrand::Rng;
use penstock::internal::deliver::driver::BatchLimits;

use crate::simulation::explore::{one_in, pick};

/// How the destination tells repeats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dedupe {
    None,
    Identity,
    Token,
    Position,
}

/// How it refuses events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Results {
    Whole,
    Each,
    Suspects,
}

/// The first byte of an event's body. Its number follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Good,
    /// The destination refuses it.
    Bad,
    /// The sink cannot encode it.
    Invalid,
}

impl Kind {
    pub fn body(self, number: u32) -> Vec<u8> {
        [&[self as u8][..], &number.to_le_bytes()].concat()
    }

    pub fn read(body: &[u8]) -> (u32, Self) {
        let kind = [Self::Good, Self::Bad, Self::Invalid][usize::from(body[0])];
        (u32::from_le_bytes(body[1..].try_into().unwrap()), kind)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub dedupe: Dedupe,
    pub results: Results,
    pub limits: BatchLimits,
    pub rate: usize,
    pub step_bytes: usize,
    /// Odd and even events need a request each.
    pub splits: bool,
    /// The most events that the server takes in a request.
    pub most_events: usize,
    /// One in so many calls fails at random, or none for 0.
    pub storm: u32,
    pub loses_answers: bool,
    /// It turns down every so many requests, to the end.
    pub fails_every: Option<u32>,
    pub has_bad_events: bool,
    /// Long runs of bad events, and times in which it refuses all.
    pub has_long_refusals: bool,
    pub dead_letter_room: u64,
    /// With a memory channel, a crash ends only the sink.
    pub has_file_channel: bool,
    pub crashes: bool,
}

impl Setup {
    pub fn random(rng: &mut Rng) -> Self {
        let dedupe = pick(
            rng,
            [
                Dedupe::None,
                Dedupe::Identity,
                Dedupe::Token,
                Dedupe::Position,
            ],
        );
        let results = match dedupe {
            Dedupe::Token | Dedupe::Position => Results::Whole,
            _ => pick(rng, [Results::Whole, Results::Each, Results::Suspects]),
        };
        let has_bad_events = !one_in(rng, 3);
        let has_long_refusals = has_bad_events && one_in(rng, 5);
        Self {
            limits: BatchLimits {
                events: pick(rng, [1, 3, 8, 50, usize::MAX]),
                bytes: pick(rng, [1, 22, usize::MAX, usize::MAX]),
                linger: Duration::from_millis(pick(rng, [0, 0, 300])),
                in_flight: pick(rng, [1, 2, 5]),
                answers_in_order: results == Results::Whole && rng.bool(),
                timeout: Some(Duration::from_secs(20)),
                ..BatchLimits::default()
            },
            rate: pick(rng, [0, 0, 0, 20]),
            // The sink looks past bad events only as far as it can hold them.
            step_bytes: if has_bad_events {
                1 << 20
            } else {
                pick(rng, [1, 200, 1 << 20])
            },
            splits: one_in(rng, 5),
            most_events: pick(rng, [2, 5, usize::MAX, usize::MAX]),
            storm: pick(rng, [0, 3, 6, 20]),
            loses_answers: dedupe != Dedupe::None || rng.bool(),
            fails_every: one_in(rng, 3).then(|| rng.u32(2..7)),
            has_long_refusals,
            dead_letter_room: pick(rng, [if has_long_refusals { 16 } else { 1 }, 1000, 1000]),
            has_file_channel: one_in(rng, 3),
            crashes: dedupe != Dedupe::None || rng.bool(),
            dedupe,
            results,
            has_bad_events,
        }
    }

    /// A destination with tokens has to call that an outage, or the halves of a batch could repeat.
    pub fn may_refuse_all(&self) -> bool {
        self.has_long_refusals && self.dedupe != Dedupe::Token
    }

    /// Then no good event can overtake a bad one, unless the sink tries it on purpose.
    pub fn goes_one_by_one(&self) -> bool {
        self.limits.events == 1 && self.limits.in_flight == 1
    }

    /// Whether good events must first arrive in the order of their put.
    pub fn keeps_order(&self) -> bool {
        (self.limits.in_flight == 1 || self.limits.answers_in_order)
            && self.results == Results::Whole
            && !self.splits
            && !self.has_long_refusals
    }
}
