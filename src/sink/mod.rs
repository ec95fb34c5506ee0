//! Sinks take events from a channel and deliver them.

use std::task::Waker;

use crate::route::Activity;

/// Takes events from its channel and delivers them, one step at a time.
///
/// No step waits for events. A sink that has nothing to do returns, having given `waker` to its
/// channel or naming a time. So a sink stops promptly, a group can share one thread, and a
/// simulation can run a whole pipeline on one thread.
pub trait Sink: Send {
    /// Undoes what a crash left of uncommitted deliveries. The agent calls it before any sink takes
    /// events. If it fails, `poll` must do the same before it delivers.
    fn recover(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Delivers some events. [`Activity::Idle`] means that the channel had none, and that all
    /// the sink's commits are durable.
    ///
    /// After an error the events are back in the channel. It is logged, and the sink is polled
    /// again after a pause, or another of its group takes over.
    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity>;

    /// Called in place of `poll` once the agent is stopping, until it returns [`Activity::Idle`]
    /// or the deadline passes. The sink takes no more events, and finishes its commits and files.
    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity>;
}
