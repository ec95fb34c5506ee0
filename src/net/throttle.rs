//! Warnings that a client can cause at will.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::{clip, printable};
use crate::wording::counted;

const WINDOW: Duration = Duration::from_secs(10);
const WARNINGS_PER_WINDOW: u64 = 10;
const MESSAGE_BYTES: usize = 1024;

/// Logs at most ten warnings in ten seconds, with control characters escaped. Clones share that.
#[derive(Clone)]
pub struct Throttle {
    origin: Arc<str>,
    /// When the window began, and how many warnings it has had.
    window: Arc<Mutex<(Instant, u64)>>,
}

impl Throttle {
    /// For the component that messages call `origin`, such as `source r1`.
    pub fn new(origin: &str) -> Self {
        Self {
            origin: origin.into(),
            window: Arc::new(Mutex::new((Instant::now(), 0))),
        }
    }

    /// The component, as messages name it.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Logs `message`, unless there have been too many.
    pub fn warn(&self, message: impl Display) {
        let mut window = self.window.lock();
        let mut skipped = 0;
        if window.0.elapsed() >= WINDOW {
            skipped = window.1.saturating_sub(WARNINGS_PER_WINDOW);
            *window = (Instant::now(), 0);
        }
        window.1 += 1;
        if window.1 > WARNINGS_PER_WINDOW {
            return;
        }
        drop(window);
        if skipped > 0 {
            let skipped = counted(
                skipped,
                "more warning was left out",
                "more warnings were left out",
            );
            tracing::warn!("{}: {skipped}", self.origin);
        }
        let message = format!("{message:#}");
        let message = clip(&message, MESSAGE_BYTES);
        tracing::warn!("{}: {}", self.origin, printable(message));
    }
}
