//! How far a producer may run ahead of a memory channel's capacity.
//!
//! A sink that syncs frees its room only afterwards, so a small capacity would cost a sync for
//! every few events. Instead the next events gather meanwhile. Takers get them at once, but their
//! puts do not commit until they fit, so the capacity still bounds what a crash can lose of
//! committed events.

use std::time::{Duration, Instant};

use super::Limits;

/// No more gathers than was lately delivered in this time, so that a slow sink gets little backlog.
const HORIZON: Duration = Duration::from_millis(50);
const MOST_EVENTS: u64 = 32_768;

#[derive(Default)]
pub(super) struct BurstAllowance {
    allowed_events: u64,
    /// When the present count of deliveries began.
    counted_since: Option<Instant>,
    counted_events: u64,
    /// A producer that cannot run ahead is waiting, and would never find room otherwise.
    is_suspended: bool,
}

impl BurstAllowance {
    /// How many events it allows at present.
    pub fn events(&self) -> u64 {
        if self.is_suspended {
            0
        } else {
            self.allowed_events.min(MOST_EVENTS)
        }
    }

    /// The limits for a put that may run ahead.
    pub fn widen(&self, limits: &Limits) -> Limits {
        Limits {
            capacity: limits.capacity.saturating_add(self.events()),
            byte_capacity: limits.byte_capacity.min(Limits::TAKE_BYTES as u64),
            ..*limits
        }
    }

    /// Allows none until the channel has been empty.
    pub fn suspend(&mut self) {
        self.is_suspended = true;
    }

    pub fn note_delivery(&mut self, events: u64, is_empty: bool, now: Instant) {
        if events == 0 {
            return;
        }
        self.is_suspended &= !is_empty;
        self.counted_events += events;
        let time = now - *self.counted_since.get_or_insert(now);
        if time < HORIZON {
            self.allowed_events = self.allowed_events.max(self.counted_events);
        } else {
            let events = std::mem::take(&mut self.counted_events);
            self.allowed_events = (events as f64 * HORIZON.div_duration_f64(time)) as u64;
            self.counted_since = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_follows_the_rate_of_delivery() {
        let limits = Limits {
            capacity: 100,
            ..Limits::default()
        };
        let (mut burst, mut now) = (BurstAllowance::default(), Instant::now());
        assert_eq!(burst.widen(&limits).capacity, 100);
        let mut capacity_after = |events, pause_millis| {
            for _ in 0..200 {
                now += Duration::from_millis(pause_millis);
                burst.note_delivery(events, false, now);
            }
            burst.widen(&limits).capacity
        };
        assert_eq!(capacity_after(100, 1), 5100);
        assert_eq!(capacity_after(10_000, 1), 100 + MOST_EVENTS);
        assert_eq!(capacity_after(100, 1000), 105);
    }
}
