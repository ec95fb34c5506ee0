//! Sources bring events into the agent.

mod batch_size;
mod exec;
mod file;
mod follow;
mod generate;
#[cfg(feature = "net")]
pub(crate) mod http;
#[cfg(feature = "net")]
pub mod intake;
#[cfg(feature = "net")]
mod netcat;
mod readiness;
#[cfg(feature = "net")]
mod rpc;
mod runner;
#[cfg(feature = "net")]
mod socket;
mod spooldir;
#[cfg(feature = "net")]
mod syslog;
mod taildir;

use std::sync::Arc;

pub(crate) use file::Mark;
pub(crate) use follow::Cursor as FileCursor;
pub use runner::SourceRunner;

use crate::config::{Table, key, keys};
use crate::disk::Disk;
use crate::route::{Activity, Outlet, Position};

/// Every type of source.
pub const ALL: Table<SourcePlan> = Table {
    kind: "source",
    components: &[
        spooldir::SPOOLDIR,
        taildir::TAILDIR,
        exec::EXEC,
        generate::SEQ,
        generate::STRESS,
        #[cfg(feature = "net")]
        rpc::AVRO,
        #[cfg(feature = "net")]
        rpc::THRIFT,
        #[cfg(feature = "net")]
        http::HTTP,
        #[cfg(feature = "net")]
        netcat::NETCAT,
        #[cfg(feature = "net")]
        netcat::NETCAT_UDP,
        #[cfg(feature = "net")]
        syslog::SYSLOG_TCP,
        #[cfg(feature = "net")]
        syslog::SYSLOG_UDP,
        #[cfg(feature = "net")]
        syslog::MULTIPORT_SYSLOG_TCP,
        #[cfg(feature = "kafka")]
        crate::kafka::source::SOURCE,
    ],
};

keys! {
    pub(crate) BACKOFF_KEYS;
    /// An idle source is woken, so it needs no back-off.
    _BACKOFF_STEP: () = key("backoffSleepIncrement");
    /// An idle source is woken, so it needs no back-off.
    _MAX_BACKOFF: () = key("maxBackoffSleep");
}

/// The most batches that one poll sends, so that a stop is noticed.
pub(crate) const BATCHES_PER_POLL: usize = 64;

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

/// Reads input and sends it to an [`Outlet`], one short step at a time.
///
/// No step waits for input or for a channel. A source that has nothing to do returns, having
/// arranged for [`Outlet::waker`] to be woken or naming a time. So a source stops promptly, and a
/// simulation can run a whole pipeline on one thread.
pub trait Source: Send {
    /// Sends some batches, while [`Outlet::is_ready`], and acts on those that are secured.
    /// It is also called while the outlet is not ready.
    ///
    /// An error is logged, and the source is polled again after a pause.
    fn poll(&mut self, outlet: &mut Outlet) -> anyhow::Result<Activity>;

    /// What is wrong, if the source has logged a failure that polling again does not mend.
    fn failure(&self) -> Option<&str> {
        None
    }

    /// Whether `place`, which some source stored, is in this source's input. If that source is
    /// gone, this one goes on from it. This is asked before the first poll.
    fn continues(&self, _place: &Position) -> bool {
        false
    }

    /// Called in place of `poll` once the agent is stopping, until it returns [`Activity::Idle`]
    /// or the deadline passes. The source takes no new input, sends what it could not read again,
    /// and acts on the batches that become secured.
    fn stop(&mut self, outlet: &mut Outlet) -> anyhow::Result<Activity>;
}

/// The error of a source that cannot go on, and must be stopped and started anew.
#[derive(Debug, thiserror::Error)]
#[error("one of its network tasks ended with an internal error")]
pub(crate) struct Broken;
