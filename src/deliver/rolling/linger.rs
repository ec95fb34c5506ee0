//! Letting a step grow while events stream in.
//!
//! A sink that keeps up would sync again as soon as it could, each time for a few events, and take
//! the processor and the disk from the source that feeds it. A trickle is never held back.

use std::time::{Duration, Instant};

/// A step of this size shows a stream.
const STREAM_BYTES: usize = 8 << 10;

pub(crate) struct Linger {
    period: Duration,
    next_step: Option<Instant>,
}

impl Linger {
    pub fn new(period: Duration) -> Self {
        let next_step = None;
        Self { period, next_step }
    }

    /// Notes that a step of `bytes` begins. With `is_behind`, events or their producer are waiting.
    pub fn note_step(&mut self, bytes: usize, is_behind: bool, now: Instant) {
        self.next_step = (bytes >= STREAM_BYTES && !is_behind).then(|| now + self.period);
    }

    /// How long to wait before the next step, if at all.
    pub fn pause(&self, now: Instant) -> Option<Duration> {
        let left = self.next_step?.saturating_duration_since(now);
        (!left.is_zero()).then_some(left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stream_that_the_sink_keeps_up_with_is_held_back() {
        let (period, now) = (Duration::from_millis(2), Instant::now());
        let mut linger = Linger::new(period);
        let mut pause_after = |bytes, is_behind, later| {
            linger.note_step(bytes, is_behind, now);
            linger.pause(now + later)
        };
        assert_eq!(pause_after(50_000, false, period / 2), Some(period / 2));
        assert_eq!(pause_after(50_000, false, period), None);
        assert_eq!(pause_after(50_000, true, Duration::ZERO), None);
        assert_eq!(pause_after(200, false, Duration::ZERO), None);
    }
}
