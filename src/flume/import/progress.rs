//! Shows that a long import is getting on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::wording::counted;
use tracing::info;

const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Counts {
    events: AtomicU64,
    /// 0 while the backlog is being checked.
    total: AtomicU64,
}

/// Logs a line every few seconds, until it is dropped.
pub(super) struct Progress {
    counts: Arc<Counts>,
    _running: mpsc::Sender<()>,
}

impl Progress {
    pub fn start(channel: &str) -> std::io::Result<Self> {
        let (_running, ended) = mpsc::channel();
        let counts = Arc::<Counts>::default();
        let (name, shared) = (channel.to_owned(), Arc::clone(&counts));
        let thread = std::thread::Builder::new().name("import".into());
        thread.spawn(move || {
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                match (shared.events.load(Relaxed), shared.total.load(Relaxed)) {
                    (events, 0) => info!(
                        "channel {name}: checking Flume's logs, {} so far",
                        counted(events, "event", "events")
                    ),
                    (events, total) => {
                        let percent = events * 100 / total;
                        let total = counted(total, "event", "events");
                        info!("channel {name}: copied {events} of Flume's {total} ({percent}%)");
                    }
                }
            }
        })?;
        Ok(Self { counts, _running })
    }

    pub fn reach(&self, events: u64) {
        self.counts.events.store(events, Relaxed);
    }

    /// The check is over, and found this many events.
    pub fn copy(&self, total: u64) {
        self.reach(0);
        self.counts.total.store(total, Relaxed);
    }
}
