//! The processor time left to the script that this thread is running.
//!
//! Time spent waiting for a processor does not count, so a loaded or suspended machine rejects
//! nothing. Reading that clock is a system call, so it starts only once an event has proved slow.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

const TICKS_PER_GLANCE: u32 = 8;
const BETWEEN_READINGS: Duration = Duration::from_micros(500);

#[derive(Clone, Copy)]
struct Budget {
    limit: Duration,
    next_reading: Option<Instant>,
    first_reading: Option<Duration>,
}

thread_local! {
    static BUDGET: Cell<Budget> = const { Cell::new(Budget { limit: Duration::ZERO, next_reading: None, first_reading: None }) };
    static TICKS: Cell<u32> = const { Cell::new(0) };
    static IS_SPENT: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(super) fn start(limit: Duration) {
    BUDGET.set(Budget {
        limit,
        next_reading: None,
        first_reading: None,
    });
    TICKS.set(0);
    IS_SPENT.set(false);
}

#[inline]
pub(super) fn is_spent() -> bool {
    IS_SPENT.get()
}

/// Notes that a little work was done. False once the time is up, and from then on.
#[inline]
pub(super) fn tick() -> bool {
    TICKS.set(TICKS.get().wrapping_add(1));
    if TICKS.get().is_multiple_of(TICKS_PER_GLANCE) {
        glance();
    }
    !is_spent()
}

fn glance() {
    let (mut budget, now) = (BUDGET.get(), Instant::now());
    if now >= *budget.next_reading.get_or_insert(now + BETWEEN_READINGS) {
        let reading = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        IS_SPENT.set(
            reading.saturating_sub(*budget.first_reading.get_or_insert(reading)) > budget.limit,
        );
        budget.next_reading = Some(now + BETWEEN_READINGS);
    }
    BUDGET.set(budget);
}
