//! What every source is: a plan, and then short steps on a thread of its own.

pub(crate) mod batch_size;
pub(crate) mod readiness;
mod runner;

use std::sync::Arc;

pub(crate) use super::file::FilePosition;
pub(crate) use super::follow::Cursor as FileCursor;
pub use runner::SourceRunner;

use crate::component::Activity;
use crate::config::{key, keys};
use crate::disk::Disk;
use crate::ingest::{ChannelWriter, Position};

keys! {
    pub(crate) BACKOFF_KEYS;
    /// An idle source is woken, so it needs no back-off.
    _BACKOFF_STEP: () = key("backoffSleepIncrement");
    /// An idle source is woken, so it needs no back-off.
    _MAX_BACKOFF: () = key("maxBackoffSleep");
}

/// The most batches that one poll sends, so that a stop is noticed.
pub(crate) const BATCHES_PER_POLL: usize = 64;

/// A source that waits for room is polled this often, so that it can measure its lag.
pub(crate) const LAG_INTERVAL: std::time::Duration = std::time::Duration::from_secs(2);

type Start = dyn FnOnce(Arc<dyn Disk>) -> anyhow::Result<Box<dyn Source>> + Send;

/// A source that is configured, and has not touched anything yet.
pub struct SourcePlan(Box<Start>);

impl SourcePlan {
    /// A plan that `start` carries out.
    pub fn new(
        start: impl FnOnce(Arc<dyn Disk>) -> anyhow::Result<Box<dyn Source>> + Send + 'static,
    ) -> Self {
        Self(Box::new(start))
    }

    /// Makes the source, which does its file I/O through `disk`. Fails if its input is missing.
    pub fn start(self, disk: Arc<dyn Disk>) -> anyhow::Result<Box<dyn Source>> {
        (self.0)(disk)
    }
}

/// Reads input and sends it to a [`ChannelWriter`], one short step at a time.
///
/// No step waits for input or for a channel. A source that has nothing to do returns, having
/// arranged for [`ChannelWriter::waker`] to be woken or naming a time. So a source stops promptly, and a
/// simulation can run a whole pipeline on one thread.
pub trait Source: Send {
    /// Sends some batches, while [`ChannelWriter::is_ready`], and acts on those that are secured.
    /// It is also called while the writer is not ready.
    ///
    /// An error is logged, and the source is polled again after a pause.
    fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity>;

    /// Whether `place`, which some source stored, is in this source's input. If that source is
    /// gone, this one goes on from it. This is asked before the first poll.
    fn continues(&self, _place: &Position) -> bool {
        false
    }

    /// Called in place of `poll` once the agent is stopping, until it returns [`Activity::Idle`]
    /// or the deadline passes. The source takes no new input, sends what it could not read again,
    /// and acts on the batches that become secured.
    fn stop(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity>;
}

/// The error of a source that cannot go on, and must be stopped and started anew.
#[derive(Debug, thiserror::Error)]
#[error("one of its network tasks ended with an internal error")]
pub(crate) struct Broken;
