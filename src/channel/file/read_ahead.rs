//! Reading a backlog on a thread of the pool, while a taker drains it at the speed of the disk.
//!
//! Reading, checking and decrypting then overlap with whatever the taker does with its events.

use std::sync::Arc;
use std::time::Duration;

use super::engine::{Engine, Guard};
use crate::channel::store::Epoch;
use crate::wal::Seq;

/// How many loads may lie in memory untouched. The thread goes on once half of them are begun.
const LOADS_AHEAD: usize = 4;
/// What those may take beyond the memory for newer events. A load of large events is larger than usual.
const EXTRA_BYTES: usize = 2 << 20;
/// The thread ends once the taker has asked for nothing for this long.
const PATIENCE: Duration = Duration::from_millis(100);

/// What the thread is doing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReadAhead {
    Off,
    Reading,
    /// Until this event is taken.
    Resting(Seq),
}

impl Engine {
    /// Call it after taking the events before `end`.
    pub(super) fn read_ahead(self: &Arc<Self>, state: &mut Guard<'_>, epoch: Epoch, end: Seq) {
        // Shuttle has no clock, and is to explore this thread too.
        let is_fast = state.session.pace.has_new_fast_window() || cfg!(shuttle);
        let has_backlog = !state.session.on_disk.is_empty();
        match state.read_ahead {
            ReadAhead::Resting(until) if end > until => {
                state.read_ahead = ReadAhead::Reading;
                self.wants_reading.notify_one();
            }
            ReadAhead::Off if is_fast && has_backlog => {
                let engine = Arc::clone(self);
                // Without the thread, the taker reads for itself.
                if self.spawn(move || engine.keep_ahead(epoch)) {
                    state.read_ahead = ReadAhead::Reading;
                }
            }
            _ => {}
        }
    }

    fn keep_ahead(&self, epoch: Epoch) {
        let mut state = self.state.lock();
        while let Ok(session) = state.session(epoch)
            && let Some(unread) = session.on_disk.first()
        {
            let next_to_take = session.queue.first_ready().unwrap_or(unread).min(unread);
            let has_room = session.queue.memory_bytes()
                < self.config.cache_bytes().saturating_add(EXTRA_BYTES);
            let untouched = &mut session.loads_ahead;
            untouched.retain(|start| *start > next_to_take);
            if untouched.len() < LOADS_AHEAD && has_room {
                untouched.push(unread);
                // The taker meets an error again, and reports it.
                if self.load(&mut state, epoch).is_err() {
                    break;
                }
            } else {
                let half = untouched.iter().take(LOADS_AHEAD / 2);
                let until = half.copied().fold(next_to_take, Seq::max);
                state.read_ahead = ReadAhead::Resting(until);
                self.wants_reading.wait_for(&mut state, PATIENCE);
                if state.read_ahead != ReadAhead::Reading {
                    break;
                }
            }
        }
        state.read_ahead = ReadAhead::Off;
        self.progressed.notify_all();
    }

    /// Waits until the thread has let go of the files. `is_closing` must be set.
    pub(super) fn end_reading_ahead(&self, state: &mut Guard<'_>) {
        while state.read_ahead != ReadAhead::Off {
            self.wants_reading.notify_one();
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
        state.session.pace.pretend_fast_window();
    }

    #[test]
    fn a_taker_that_only_rolls_back_brings_no_more_into_memory() {
        let channel = backlog_of_small_events();
        let read_after_a_rollback = || {
            seem_fast(&channel);
            assert_eq!(channel.take().unwrap().take(1000).unwrap().len(), 1000);
            let mut state = channel.engine.state.lock();
            while state.read_ahead != ReadAhead::Off {
                channel.engine.progressed.wait(&mut state);
            }
            state.session.on_disk.first().unwrap()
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
