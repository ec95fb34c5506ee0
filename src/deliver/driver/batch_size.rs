//! Finding how many events a destination takes in one request.

/// The most requests between two trials of a larger size.
const MOST_PATIENCE: u32 = 4096;

/// Each refusal halves the size, and successes double it again: at once after an outage, and ever
/// more rarely if the larger size keeps failing. It outlasts an outage, so the search for a bad
/// event goes on where it was.
pub(super) struct BatchSize {
    events: usize,
    /// The size has grown, and no request of that size has passed yet.
    is_trial: bool,
    successes: u32,
    patience: u32,
}

impl Default for BatchSize {
    fn default() -> Self {
        Self {
            events: usize::MAX,
            is_trial: false,
            successes: 0,
            patience: 1,
        }
    }
}

impl BatchSize {
    pub fn events(&self) -> usize {
        self.events
    }

    pub fn refused(&mut self, events: usize) {
        if fail_point!("driver/remember-batch-size") {
            return;
        }
        if std::mem::take(&mut self.is_trial) {
            self.patience = (self.patience * 4).min(MOST_PATIENCE);
        }
        (self.events, self.successes) = (events.div_ceil(2).min(self.events), 0);
    }

    pub fn accepted(&mut self, events: usize) {
        if events < self.events {
            return;
        }
        if std::mem::take(&mut self.is_trial) {
            self.patience = 1;
        }
        self.successes = self.successes.saturating_add(1);
        if self.successes >= self.patience {
            self.events = self.events.saturating_mul(2);
            (self.is_trial, self.successes) = (true, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes requests of up to 1,000 events to a destination that takes up to `limit`, and counts
    /// the refusals.
    fn refusals(size: &mut BatchSize, requests: usize, limit: usize) -> usize {
        let request = |_: &usize| {
            let events = size.events().min(1000);
            if events > limit {
                size.refused(events)
            } else {
                size.accepted(events)
            }
            events > limit
        };
        (0..requests).filter(request).count()
    }

    #[test]
    fn a_lasting_limit_is_rarely_tried_and_an_outage_is_soon_forgotten() {
        let mut limited = BatchSize::default();
        assert!(refusals(&mut limited, 10_000, 100) < 15);
        assert!(limited.events() > 50);
        let mut size = BatchSize::default();
        refusals(&mut size, 50, 0);
        refusals(&mut size, 10, 1000);
        assert!(size.events() >= 1000);
    }
}
