//! Telling bad events from a destination that refuses everything.
//!
//! A few refusals in a row are believed. After that the events stay in the channel, and the sink
//! tries some of those behind them. If one is accepted, the refusals before it are believed too. If
//! none is, that is an outage.

use super::batch::seqs;
use super::window::{Part, Window};
use crate::channel::Seq;

/// How many events may be refused in a row before that is in doubt.
pub(super) const BELIEVED: usize = 32;
/// How many later events are tried in each attempt: the newest, and others by chance.
const SAMPLES: usize = 8;

pub(super) struct Refusals {
    /// How many more are believed.
    credit: usize,
    sampling: Option<Sampling>,
    random: fastrand::Rng,
}

struct Sampling {
    left: usize,
    target: Option<Seq>,
    /// Why the first event that is in doubt was refused.
    reason: String,
}

impl Default for Refusals {
    fn default() -> Self {
        Self {
            credit: BELIEVED,
            sampling: None,
            random: fastrand::Rng::with_seed(0),
        }
    }
}

impl Refusals {
    /// The destination has taken `count` events of `part`.
    pub fn accepted(&mut self, count: usize, part: &Part, window: &Window) {
        self.credit = self.credit.saturating_sub(count).max(BELIEVED);
        if self.sampling.take().is_some() && !fail_point!("driver/believe-refusals-after-success") {
            let skipped = window.unsent().take_while(|it| it.first() < part.first());
            self.credit = BELIEVED + skipped.map(|it| it.events.len()).sum::<usize>();
        }
    }

    /// Whether to believe that `count` events are bad. If not, they are to be sent again.
    pub fn believes(&mut self, count: usize, reason: &str) -> bool {
        if count <= self.credit || fail_point!("driver/refusing-everything-is-an-outage") {
            self.credit = self.credit.saturating_sub(count);
            return true;
        }
        let sampling = self.sampling.get_or_insert_with(|| Sampling {
            left: if fail_point!("driver/sample-later-events") {
                0
            } else {
                SAMPLES
            },
            target: None,
            reason: reason.into(),
        });
        sampling.target = None;
        false
    }

    pub fn is_sampling(&self) -> bool {
        self.sampling.is_some()
    }

    /// So many events that it believed to be bad return to the channel, to be refused again.
    pub fn take_back(&mut self, count: usize) {
        self.credit += count;
    }

    /// The event to try next. It stays the same until it is refused alone, also through an outage.
    /// Sampling ends if there is none, or with the reason for the first refusal after enough.
    pub fn sample(&mut self, window: &Window) -> Result<Option<Seq>, String> {
        let parts = window.unsent().len();
        let Some(mut sampling) = self.sampling.take().filter(|_| parts > 0) else {
            return Ok(None);
        };
        if sampling
            .target
            .and_then(|seq| window.unsent_with(seq))
            .is_none()
        {
            let is_first = sampling.left == SAMPLES;
            let mut choose = |count: usize| match is_first {
                true => count - 1,
                false => self.random.usize(..count),
            };
            let Some(left) = sampling.left.checked_sub(1) else {
                return Err(sampling.reason);
            };
            sampling.left = left;
            sampling.target = window.unsent().nth(choose(parts)).and_then(|part| {
                let mut numbers = seqs(&part.events).flat_map(|seqs| seqs.start.0..seqs.end.0);
                numbers.nth(choose(part.events.len())).map(Seq)
            });
        }
        Ok(self.sampling.insert(sampling).target)
    }
}
