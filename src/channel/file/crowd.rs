//! Lets threads that each wait for their own commit share one sync.
//!
//! Left alone they split in two: half wait for the sync under way, and the others, who came back
//! from the last one a moment too late, for the next. So after a sync, the next group waits briefly
//! for the threads that it released. A lone thread is the whole crowd, and never waits.

use std::time::{Duration, Instant};

/// The wait is as long as the last sync, up to this.
const LONGEST_WAIT: Duration = Duration::from_millis(2);
/// How many groups go without waiting, after a wait that most threads let pass.
const GROUPS_OF_REST: u32 = 32;

#[derive(Default)]
pub(super) struct Crowd {
    /// The blocking commits in the last group, and those that were waiting when it ended.
    released: usize,
    waiting: usize,
    until: Option<Instant>,
    rest: u32,
}

impl Crowd {
    /// Until when a group with this many blocking commits waits for more, if it does.
    pub fn awaited_until(&self, commits: usize) -> Option<Instant> {
        let is_incomplete = (1..self.released + self.waiting).contains(&commits);
        self.until.filter(|_| is_incomplete)
    }

    /// Notes a sync that `took` so long for `commits` blocking commits, while `waiting` more came.
    pub fn note_group(&mut self, commits: usize, waiting: usize, took: Duration) {
        let returned = commits.saturating_sub(self.waiting);
        self.rest = match self.awaited_until(commits) {
            Some(_) if 2 * returned <= self.released => GROUPS_OF_REST,
            _ => self.rest.saturating_sub(1),
        };
        (self.released, self.waiting) = (commits, waiting);
        self.until = (self.rest == 0).then(|| Instant::now() + took.min(LONGEST_WAIT));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNC: Duration = Duration::from_millis(1);

    #[test]
    fn a_lone_thread_never_waits_and_a_crowd_waits_until_it_is_whole() {
        let mut crowd = Crowd::default();
        crowd.note_group(1, 0, SYNC);
        assert_eq!(crowd.awaited_until(1), None);
        crowd.note_group(8, 8, SYNC);
        assert!(crowd.awaited_until(15).is_some());
        assert_eq!([0, 16].map(|count| crowd.awaited_until(count)), [None; 2]);
    }

    #[test]
    fn threads_that_do_not_come_straight_back_are_rarely_waited_for() {
        let (mut crowd, mut waits) = (Crowd::default(), 0);
        for _ in 0..10 * GROUPS_OF_REST {
            crowd.note_group(1, 1, SYNC);
            waits += u32::from(crowd.awaited_until(1).is_some());
        }
        assert_eq!(waits, 10);
    }
}
