//! From a sink's configuration to the running sink.

use std::sync::Arc;
use std::time::Duration;

use super::counted::Counted;
use super::{Pace, Sink};
use crate::channel::{Channel, Limits};
use crate::component::metrics::Counters;
use crate::disk::Disk;
use crate::ingest::SideChannel;

/// What all the sinks of an agent together take in one step, if each gets its least or more.
const ALL_STEPS_BYTES: usize = 8 << 20;
const LEAST_STEP_BYTES: usize = 512 << 10;
const STEP_PERIOD: Duration = Duration::from_millis(2);

/// A configured sink that has opened nothing yet.
#[derive(Clone)]
pub struct Plan(Arc<dyn Fn(Context) -> Box<dyn Sink> + Send + Sync>);

impl Plan {
    pub(crate) fn new<S: Sink + 'static>(
        start: impl Fn(Context) -> S + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |context| Box::new(start(context))))
    }

    /// The same, with its attempts, commits and failures counted in `counters`.
    pub(crate) fn counted(self, counters: &Counters) -> Self {
        let counters = counters.clone();
        Self::new(move |mut context| {
            context.channel = context.channel.for_one_taker();
            Counted {
                seen: context.channel.usage(),
                channel: context.channel.clone(),
                counters: counters.clone(),
                sink: self.start(context),
            }
        })
    }

    /// Makes the sink. It does no I/O until it is recovered or polled.
    pub fn start(&self, context: Context) -> Box<dyn Sink> {
        (self.0)(context)
    }
}

/// What a running sink needs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Context {
    /// The sink's name. Its cursor is named after it, so it must be unique on the channel.
    pub name: String,
    /// Where it takes from.
    pub channel: Channel,
    /// Where it writes files.
    pub disk: Arc<dyn Disk>,
    /// Where events go that it cannot deliver.
    pub dead_letters: SideChannel,
    /// About how much it takes in one step, counting the memory that each event costs.
    pub step_bytes: usize,
    /// A file channel for its cursors, if its own channel cannot commit them with its takes.
    pub ledger: Option<SideChannel>,
    /// The names of all the agent's sinks, kept up to date. A sink that knows them finishes the files
    /// that were left under any other name, so that sinks can be renamed or removed after a crash.
    pub agent_sinks: Option<Arc<parking_lot::Mutex<Vec<String>>>>,
    /// How many sinks the agent has.
    #[cfg_attr(not(feature = "hdfs"), allow(dead_code))]
    pub(crate) sinks: usize,
    /// How often it syncs while events stream in no faster than it can write them.
    pub(crate) step_period: Duration,
    /// Shared with the agent.
    pub(crate) pace: Pace,
}

impl Context {
    /// The context of an agent's only sink.
    pub fn new(
        name: impl Into<String>,
        channel: Channel,
        disk: Arc<dyn Disk>,
        dead_letters: SideChannel,
    ) -> Self {
        Self {
            name: name.into(),
            channel,
            disk,
            dead_letters,
            step_bytes: Limits::TAKE_BYTES,
            ledger: None,
            agent_sinks: None,
            sinks: 1,
            step_period: Duration::ZERO,
            pace: Pace::default(),
        }
    }

    /// Shares memory and open files out among an agent's `sinks`, and has them space their syncs.
    #[must_use]
    pub fn one_of(mut self, sinks: usize) -> Self {
        self.sinks = sinks.max(1);
        let share = ALL_STEPS_BYTES / self.sinks;
        self.step_bytes = share.clamp(LEAST_STEP_BYTES, Limits::TAKE_BYTES);
        self.step_period = STEP_PERIOD;
        self
    }
}
