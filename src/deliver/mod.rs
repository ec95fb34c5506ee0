//! Sinks take events from a channel and deliver them.
//!
//! ```
//! use std::task::Waker;
//! use penstock::{Channel, Limits, MemoryChannel, disk, internal::{connectors, deliver}};
//! use penstock::internal::component::Activity;
//!
//! let memory = || Channel::from(MemoryChannel::new(Limits::default()));
//! let plan = connectors::SINKS.from_text("type = null").unwrap();
//! let mut sink = plan.start(deliver::Context::new("k1", memory(), disk::os(), memory().into()));
//! sink.recover()?;
//! assert_eq!(sink.poll(Waker::noop())?, Activity::Idle(None));
//! # Ok::<(), anyhow::Error>(())
//! ```

pub(crate) mod commits;
pub(crate) mod counted;
pub(crate) mod dead_letters;
pub mod driver;
pub mod group;
mod pace;
pub mod path_manager;
mod plan;
pub(crate) mod rolling;

use std::task::Waker;
use std::time::Duration;

pub(crate) use pace::Pace;
pub use plan::{Context, Plan};
pub(crate) use rolling::unfinished_file;

use crate::channel::{self, Usage};
use crate::component::Activity;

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
    /// A failover group also stops a stand-in this way, and may poll it again later.
    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity>;

    /// Tries again what last failed, without taking events or waiting. It is called, and only for
    /// the sake of the sink's health, while other sinks leave it no events to try with.
    fn probe(&mut self, _waker: &Waker) -> Probe {
        Probe::NeedsEvents
    }

    /// What it has taken from its channel, if that is counted.
    fn usage(&self) -> Usage {
        Usage::default()
    }
}

/// What a sink that has failed can find out without events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// What failed works again.
    Passed,
    /// Not so far. Ask again when the waker is woken or the time given, if any, has passed.
    Later(Option<Duration>),
    /// Only a delivery can tell.
    NeedsEvents,
}

impl Probe {
    /// The activity of a thread that does nothing else.
    pub(crate) fn activity(self) -> Activity {
        match self {
            Self::Later(time) => Activity::Idle(time),
            Self::Passed | Self::NeedsEvents => Activity::Idle(None),
        }
    }
}

/// Whether a sink failed at its channel, rather than at its destination.
pub(crate) fn is_channel_failure(error: &anyhow::Error) -> bool {
    // With a context, it is the failure of another channel, that for dead letters.
    (error.chain().next()).is_some_and(|it| it.is::<channel::Error>())
}
