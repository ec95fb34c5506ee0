//! Reading a backlog on a thread of the pool, while a taker drains it at the speed of the disk.
//!
//! Reading, checking and decrypting then overlap with whatever the taker does with its events.

use std::sync::Arc;
use std::time::Duration;

use super::engine::{Engine, Guard};
use crate::channel::store::Epoch;
use crate::channel::sync::Condvar;
use crate::wal::Seq;

/// How many loads may lie in memory untouched. The thread goes on once half of them are begun.
const LOADS_AHEAD: usize = 4;
/// What those may take beyond the memory for newer events. A load of large events is larger than usual.
const EXTRA_BYTES: usize = 2 << 20;
/// The thread ends once the taker has asked for nothing for this long.
const PATIENCE: Duration = Duration::from_millis(100);

/// What the thread is doing.
#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Off,
    Reading,
    /// Until this event is taken.
    Resting(Seq),
}

/// One reader's.
#[derive(Default)]
pub(super) struct ReadAhead {
    phase: Phase,
    /// Where each load starts that was read ahead, until a taker has begun it.
    untouched: Vec<Seq>,
    /// A taker is running out of what was read ahead.
    wants_reading: Arc<Condvar>,
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.wants_reading.notify_one();
    }
}

impl Engine {
    /// Call it after taking the events before `end`.
    pub(super) fn read_ahead(
        self: &Arc<Self>,
        state: &mut Guard<'_>,
        name: &str,
        epoch: Epoch,
        end: Seq,
    ) {
        let Ok(backlog) = state.backlog(name, epoch) else {
            return;
        };
        // Shuttle has no clock, and is to explore this thread too.
        let is_fast = backlog.extra.pace.has_new_fast_window() || cfg!(shuttle);
        let ahead = &mut backlog.extra.ahead;
        match ahead.phase {
            Phase::Resting(until) if end > until => {
                ahead.phase = Phase::Reading;
                ahead.wants_reading.notify_one();
            }
            Phase::Off if is_fast && !backlog.unloaded.is_empty() => {
                let (engine, name) = (Arc::clone(self), name.to_owned());
                // Without the thread, the taker reads for itself.
                if self.spawn(move || engine.keep_ahead(&name, epoch)) {
                    ahead.phase = Phase::Reading;
                    state.reading_ahead += 1;
                }
            }
            _ => {}
        }
    }

    fn keep_ahead(&self, name: &str, epoch: Epoch) {
        let mut state = self.state.lock();
        // The memory for newer events is shared, and what is read ahead is not.
        let readers = state.session.takers.backlogs.len().max(1);
        let most_bytes = (self.config.cache_bytes() / readers).saturating_add(EXTRA_BYTES);
        while let Ok(backlog) = state.backlog(name, epoch)
            && backlog.extra.ahead.phase == Phase::Reading
            && let Some(unread) = backlog.unloaded.first()
        {
            let next_to_take = backlog.queue.first_ready().unwrap_or(unread).min(unread);
            let ahead = &mut backlog.extra.ahead;
            ahead.untouched.retain(|start| *start > next_to_take);
            if ahead.untouched.len() < LOADS_AHEAD && backlog.queue.memory_bytes() < most_bytes {
                ahead.untouched.push(unread);
                // The taker meets an error again, and reports it.
                if self.load(&mut state, name, epoch).is_err() {
                    break;
                }
            } else {
                let half = ahead.untouched.iter().take(LOADS_AHEAD / 2);
                ahead.phase = Phase::Resting(half.copied().fold(next_to_take, Seq::max));
                Arc::clone(&ahead.wants_reading).wait_for(&mut state, PATIENCE);
            }
        }
        if let Ok(backlog) = state.backlog(name, epoch) {
            backlog.extra.ahead.phase = Phase::Off;
        }
        state.reading_ahead -= 1;
        self.progressed.notify_all();
    }

    /// Waits until the threads have let go of the files. `is_closing` must be set.
    pub(super) fn end_reading_ahead(&self, state: &mut Guard<'_>) {
        while state.reading_ahead > 0 {
            for backlog in state.session.takers.backlogs.values() {
                backlog.extra.ahead.wants_reading.notify_one();
            }
            self.progressed.wait(state);
        }
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::disk::SimDisk;
    use crate::{FileChannel, FileChannelConfig};

    const EVENTS: u32 = 100_000;

    /// A channel whose events are all on disk. Their size does not bound what is read.
    fn backlog_of_small_events() -> FileChannel {
        let mut config = FileChannelConfig::new("/data");
        (config.disk, config.minimum_required_space) = (SimDisk::new(1).shared(), 0);
        let channel = FileChannel::open_with(config.clone()).unwrap();
        for first in (0..EVENTS).step_by(1000) {
            let mut put = channel.put().unwrap();
            (first..first + 1000).for_each(|n| put.put(&n.to_le_bytes()).unwrap());
            put.commit().unwrap();
        }
        drop(channel);
        FileChannel::open_with(config).unwrap()
    }

    fn seem_fast(channel: &FileChannel) {
        let mut state = channel.engine.state.lock();
        let mut backlogs = state.session.takers.backlogs.values_mut();
        backlogs.next().unwrap().extra.pace.pretend_fast_window();
    }

    #[test]
    fn a_taker_that_only_rolls_back_brings_no_more_into_memory() {
        let channel = backlog_of_small_events();
        let read_after_a_rollback = || {
            seem_fast(&channel);
            assert_eq!(channel.take().unwrap().take(1000).unwrap().len(), 1000);
            let mut state = channel.engine.state.lock();
            while state.reading_ahead > 0 {
                channel.engine.progressed.wait(&mut state);
            }
            state.session.takers.backlogs["default"]
                .unloaded
                .first()
                .unwrap()
        };
        let first = read_after_a_rollback();
        assert!((Seq(20_000)..Seq(50_000)).contains(&first), "{first:?}");
        for _ in 0..3 {
            assert_eq!(read_after_a_rollback(), first);
        }
    }

    #[test]
    fn events_that_are_read_ahead_come_once_and_in_order() {
        let (channel, mut numbers) = (backlog_of_small_events(), 0..EVENTS);
        while !numbers.is_empty() {
            seem_fast(&channel);
            let mut take = channel.take().unwrap();
            let events = take.take(500).unwrap();
            let expected = numbers.by_ref().take(500).map(u32::to_le_bytes);
            assert!(events.iter().map(|event| event.body).eq(expected));
            take.commit().unwrap();
        }
        assert_eq!(channel.stats().events, 0);
    }
}
