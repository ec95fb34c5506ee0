//! Finding how many events a receiver takes in one call.

/// The most calls between two trials of a larger size.
const MOST_PATIENCE: u32 = 4096;

/// Flume answers a batch that is too large for its channel just as it answers when that is full.
/// So each refusal halves the size, and successes double it again: at once after an outage, and
/// ever more rarely if the larger size keeps failing.
pub(super) struct Sizing {
    most: usize,
    events: usize,
    /// The size has grown, and no call of that size has passed yet.
    is_trial: bool,
    successes: u32,
    patience: u32,
}

impl Sizing {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            events: most,
            is_trial: false,
            successes: 0,
            patience: 1,
        }
    }

    pub fn events(&self) -> usize {
        self.events
    }

    pub fn refused(&mut self, events: usize) {
        if std::mem::take(&mut self.is_trial) {
            self.patience = (self.patience * 4).min(MOST_PATIENCE);
        }
        (self.events, self.successes) = ((events / 2).max(1), 0);
    }

    pub fn accepted(&mut self, events: usize) {
        if events < self.events {
            return;
        }
        if std::mem::take(&mut self.is_trial) {
            self.patience = 1;
        }
        self.successes = self.successes.saturating_add(1);
        if self.events < self.most && self.successes >= self.patience {
            self.events = (self.events * 2).min(self.most);
            (self.is_trial, self.successes) = (true, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes `calls` calls to a receiver that takes up to `limit` events, and counts the refusals.
    fn refusals(sizing: &mut Sizing, calls: usize, limit: usize) -> usize {
        let call = |_: &usize| {
            let events = sizing.events();
            if events > limit {
                sizing.refused(events)
            } else {
                sizing.accepted(events)
            }
            events > limit
        };
        (0..calls).filter(call).count()
    }

    #[test]
    fn a_lasting_limit_is_rarely_tried_and_an_outage_is_soon_forgotten() {
        let mut limited = Sizing::new(1000);
        assert!(refusals(&mut limited, 10_000, 100) < 15);
        assert!(limited.events() > 50);
        let mut sizing = Sizing::new(1000);
        refusals(&mut sizing, 50, 0);
        refusals(&mut sizing, 10, 1000);
        assert_eq!(sizing.events(), 1000);
    }
}
