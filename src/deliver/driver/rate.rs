//! The limit on events a second.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

/// A request that starts this late is made up for, since timers are never exact.
const CATCH_UP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct RateLimit {
    per_second: Option<NonZeroUsize>,
    next: Option<Instant>,
}

impl RateLimit {
    /// Zero is no limit.
    pub fn new(per_second: usize) -> Self {
        Self {
            per_second: NonZeroUsize::new(per_second),
            next: None,
        }
    }

    /// The most events in one request.
    pub fn burst(&self) -> usize {
        self.per_second.map_or(usize::MAX, usize::from)
    }

    /// When the next request may start.
    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    pub fn spend(&mut self, events: usize, now: Instant) {
        if let Some(rate) = self.per_second {
            let from = self.next.filter(|next| now <= *next + CATCH_UP);
            let time = Duration::from_secs_f64(events as f64 / rate.get() as f64);
            self.next = Some(from.unwrap_or(now) + time);
        }
    }
}
