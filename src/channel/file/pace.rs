//! Keeps producers from outrunning a fast taker.
//!
//! Events that do not fit in memory must be read back, which takes disk time from the taker, so
//! it falls further behind and everything slows down. While a taker runs at disk speed, it is
//! quicker for producers to wait for it. A slow or stalled taker is never waited for.

use std::thread::ThreadId;
use std::time::{Duration, Instant};

/// A flow is fast while this much passes within each `WINDOW`: about 100 MB a second.
const WINDOW_BYTES: u64 = 4 << 20;
const WINDOW: Duration = Duration::from_millis(40);

/// Tells whether bytes pass at about the speed of a disk.
#[derive(Default)]
pub(super) struct Flow {
    window_start: Option<Instant>,
    window_bytes: u64,
    /// Whether they did in the last window.
    pub is_fast: bool,
}

impl Flow {
    /// Returns the time if `bytes` end a window.
    pub fn note(&mut self, bytes: u64) -> Option<Instant> {
        self.window_bytes += bytes;
        let now = (self.window_bytes >= WINDOW_BYTES).then(Instant::now)?;
        let start = self.window_start.replace(now);
        self.is_fast = start.is_some_and(|start| now - start <= WINDOW);
        self.window_bytes = 0;
        Some(now)
    }
}

#[derive(Default)]
pub(super) struct Pace {
    takes: Flow,
    fast: Option<(ThreadId, Instant)>,
    /// What may be put although memory is full. It is half of what is taken, so the taker catches up.
    credit_bytes: u64,
    pub is_waited_on: bool,
    is_fast_window_new: bool,
}

impl Pace {
    pub fn note_take(&mut self, bytes: u64) {
        self.credit_bytes = WINDOW_BYTES.min(self.credit_bytes + bytes / 2);
        if let Some(now) = self.takes.note(bytes) {
            self.is_fast_window_new = self.takes.is_fast;
            self.fast = (self.takes.is_fast).then(|| (std::thread::current().id(), now + WINDOW));
        }
    }

    /// Whether takes were fast in the last window. It says so once for each.
    pub fn has_new_fast_window(&mut self) -> bool {
        std::mem::take(&mut self.is_fast_window_new)
    }

    #[cfg(all(test, not(shuttle)))]
    pub fn pretend_fast_window(&mut self) {
        self.is_fast_window_new = true;
    }

    /// How long a put of `bytes` should wait for the taker, if at all.
    pub fn delay(&mut self, bytes: u64, fits_in_memory: bool) -> Option<Duration> {
        if fits_in_memory {
            self.credit_bytes = 0;
            return None;
        }
        if self.credit_bytes > 0 {
            self.credit_bytes = self.credit_bytes.saturating_sub(bytes);
            return None;
        }
        // A thread that both puts and takes would be waiting for itself.
        let (_, until) = self
            .fast
            .filter(|(taker, _)| *taker != std::thread::current().id())?;
        until.checked_duration_since(Instant::now())
    }
}
