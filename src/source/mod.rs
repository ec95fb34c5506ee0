//! Sources bring events into the agent.

mod runner;

pub use runner::SourceRunner;

use crate::route::{Activity, Outlet};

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

    /// Called in place of `poll` once the agent is stopping, until it returns [`Activity::Idle`]
    /// or the deadline passes. The source takes no new input, sends what it could not read again,
    /// and acts on the batches that become secured.
    fn stop(&mut self, outlet: &mut Outlet) -> anyhow::Result<Activity>;
}
