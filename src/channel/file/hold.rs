//! When a group's sync starts: at once, unless more commits are on their way to share it.
//!
//! | The group holds | It waits for | At most |
//! |---|---|---|
//! | A put with more to come | That producer | The time that it names |
//! | Blocking or awaited commits | The other threads or tasks that the last sync released | As long as that sync took, and [`SHORT_WAIT`] |
//! | Only pipelined takes, in a stream of puts | The next put | [`SHORT_WAIT`] |
//!
//! Without the second, blocking threads split in two: half wait for the sync under way, and the
//! others, who came back a moment too late, for the next. Without the third, a blocking producer
//! comes back to find the disk busy with the take of its last events. A lone commit meets neither.

use std::time::{Duration, Instant};

use crate::channel::store::Urgency;

const SHORT_WAIT: Duration = Duration::from_millis(2);
/// How many groups go without waiting for threads, after a wait that most of them let pass.
const GROUPS_OF_REST: u32 = 32;

/// What the commits in one group ask for.
#[derive(Default)]
pub(super) struct Hold {
    /// Until when it waits for a producer that has more to come.
    for_more: Option<Instant>,
    /// Someone is waiting for it, so it is not held.
    is_urgent: bool,
    /// How many of its commits have a thread or task that waits for nothing else.
    blocking_commits: usize,
    /// Whether the background thread has been told when to stop waiting for more of those.
    pub is_timed: bool,
}

impl Hold {
    /// Notes a commit, and says whether the group may now be due sooner than before.
    pub fn add(&mut self, urgency: Urgency, is_take: bool, is_full: bool) -> bool {
        let was_held = self.for_more.is_some();
        match urgency {
            Urgency::MoreToCome(wait) if !is_full => {
                (self.for_more).get_or_insert_with(|| Instant::now() + wait);
            }
            Urgency::Blocking | Urgency::Awaited if !is_full => self.blocking_commits += 1,
            // A take needs no haste of its own, so it goes along with a group that is held.
            _ => self.is_urgent |= !is_take,
        }
        self.is_urgent || !was_held
    }

    /// Ends the hold, and says whether there was one.
    pub fn end(&mut self) -> bool {
        !std::mem::replace(&mut self.is_urgent, true)
    }

    /// Whether a thread is blocked on the group, and so decides how long it is held.
    pub fn is_blocking(&self) -> bool {
        self.blocking_commits > 0
    }

    pub fn has_more_to_come(&self) -> bool {
        self.for_more.is_some()
    }

    /// Until when the group waits for blocking threads that are about to join it.
    pub fn for_threads(&self, expected: &Expected) -> Option<Instant> {
        let until = expected.threads_until(self.blocking_commits);
        until.filter(|_| !self.is_urgent)
    }

    /// Until when the group waits, for any reason.
    pub fn until(&self, expected: &Expected) -> Option<Instant> {
        if self.is_urgent || self.is_blocking() {
            return self.for_threads(expected);
        }
        self.for_more.or(expected.put_until)
    }
}

/// Who is about to commit, to judge by the last groups.
#[derive(Default)]
pub(super) struct Expected {
    /// The blocking commits in the last group, and those that were waiting when it ended.
    released: usize,
    waiting: usize,
    threads_until: Option<Instant>,
    rest: u32,
    last_put: Option<Instant>,
    put_until: Option<Instant>,
}

impl Expected {
    /// Notes the sync of the group `written`, during which `next` gathered.
    pub fn note_sync(&mut self, written: &Hold, next: &Hold, started: Instant, ended: Instant) {
        let commits = written.blocking_commits;
        let returned = commits.saturating_sub(self.waiting);
        self.rest = match self.threads_until(commits) {
            Some(_) if 2 * returned <= self.released => GROUPS_OF_REST,
            _ => self.rest.saturating_sub(1),
        };
        (self.released, self.waiting) = (commits, next.blocking_commits);
        self.threads_until = (self.rest == 0).then(|| ended + SHORT_WAIT.min(ended - started));
    }

    /// Notes that the sync had events. Another put is expected only if these came straight after the last.
    pub fn note_put(&mut self, started: Instant, ended: Instant) {
        let before = self.last_put.replace(ended);
        let is_stream = before.is_some_and(|at| started - at < SHORT_WAIT);
        self.put_until = is_stream.then(|| ended + SHORT_WAIT);
    }

    fn threads_until(&self, commits: usize) -> Option<Instant> {
        let is_incomplete = (1..self.released + self.waiting).contains(&commits);
        self.threads_until.filter(|_| is_incomplete)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNC: Duration = Duration::from_millis(1);

    fn blocking(commits: usize) -> Hold {
        Hold {
            blocking_commits: commits,
            ..Hold::default()
        }
    }

    fn sync(expected: &mut Expected, written: usize, next: usize) {
        let now = Instant::now();
        expected.note_sync(&blocking(written), &blocking(next), now, now + SYNC);
    }

    #[test]
    fn a_lone_thread_never_waits_and_a_crowd_waits_until_it_is_whole() {
        let mut expected = Expected::default();
        sync(&mut expected, 1, 0);
        assert_eq!(blocking(1).until(&expected), None);
        sync(&mut expected, 8, 8);
        assert!(blocking(15).until(&expected).is_some());
        assert_eq!(blocking(16).until(&expected), None);
    }

    #[test]
    fn threads_that_do_not_come_straight_back_are_rarely_waited_for() {
        let (mut expected, mut waits) = (Expected::default(), 0);
        for _ in 0..10 * GROUPS_OF_REST {
            sync(&mut expected, 1, 1);
            waits += u32::from(blocking(1).until(&expected).is_some());
        }
        assert_eq!(waits, 10);
    }

    #[test]
    fn a_take_waits_for_the_next_put_only_in_a_stream_of_them() {
        let (mut expected, mut take, start) =
            (Expected::default(), Hold::default(), Instant::now());
        take.add(Urgency::Pipelined, true, false);
        let mut is_held_after_put_at = |millis| {
            let started = start + Duration::from_millis(millis);
            expected.note_put(started, started + SYNC);
            take.until(&expected).is_some()
        };
        assert_eq!(
            [0, 100, 101, 102, 200].map(&mut is_held_after_put_at),
            [false, false, true, true, false]
        );
    }
}
