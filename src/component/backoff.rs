//! The one policy for pauses between retries.

use std::time::Duration;

/// Pauses that double with each failure in a row, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    /// The first pause, by default.
    pub const FIRST: Duration = Duration::from_millis(50);
    /// The longest, by default.
    pub const LONGEST: Duration = Duration::from_secs(5);

    /// For pauses that the configuration sets.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            failures: 0,
        }
    }

    /// Notes a failure, and says how long to pause.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.first.saturating_mul(1 << self.failures.min(31));
        self.failures = self.failures.saturating_add(1);
        pause.min(self.longest)
    }

    /// Notes a success.
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Whether there has been a failure since the last success.
    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Self::FIRST, Self::LONGEST)
    }
}
