//! Sink groups: several sinks that share a thread and stand in for each other.
//!
//! Declare [`KEYS`] on a group's settings (those under `AGENT.sinkgroups.NAME.`) and read the
//! members' names from [`SINKS`], or let [`Plan::configure`] do both. Start each member as any other
//! sink, and hand them to [`Plan::start`]. The result is itself a [`Sink`].
//!
//! ```
//! use penstock::{Channel, Limits, MemoryChannel, disk, internal::deliver};
//! use penstock::internal::{config::Settings, connectors};
//!
//! let memory = || Channel::from(MemoryChannel::new(Limits::default()));
//! let settings = Settings::from_text("sinks = k1 k2 \n processor.type = failover");
//! let plan = deliver::group::Plan::configure(&settings).unwrap();
//! let (channel, null) = (memory(), connectors::SINKS.from_text("type = null").unwrap());
//! let members = plan.sinks().iter().map(|name| {
//!     let context = deliver::Context::new(name, channel.clone(), disk::os(), memory().into());
//!     (name.clone(), null.start(context))
//! });
//! let group: Box<dyn deliver::Sink> = plan.start(members);
//! ```

mod running;

use std::time::Duration;

use self::running::{Group, Order};
use super::Sink;
use crate::component::metrics::{Counter, Metric};
use crate::config::{Component, Family, Name, Settings, Table, key, keys};

const SINK_FAILURES: Metric = Metric::counter(
    "sink_failures_total",
    ["sink failure", "sink failures"],
    "Failures of the group's sinks.",
);

keys! {
    pub KEYS;
    /// The group's sinks.
    pub SINKS: Vec<String> = key("sinks");
    /// How the group chooses among them.
    PROCESSOR: Name = key("processor.type").default("default");
}

keys! {
    FAILOVER_KEYS;
    /// The working sink with the highest priority is used. Those without one come last, in the
    /// order of `sinks`.
    PRIORITY: Family<i32> = key("priority.<SINK>").at_least(i32::MIN as i64).lenient();
    /// The longest that a failed sink is left alone. The pause doubles from 2 seconds.
    MAX_PENALTY: Duration = key("maxpenalty").millis().default("30000").lenient();
}

keys! {
    LOAD_BALANCE_KEYS;
    /// The order in which sinks get their turn: `round_robin` or `random`.
    SELECTOR: Name = key("selector").default("round_robin");
    /// Whether a failing sink is left alone for longer and longer, rather than for a second.
    BACKOFF: bool = key("backoff").default("false");
    /// The longest such pause; 0 for the default.
    MAX_TIMEOUT: Duration = key("selector.maxTimeOut").millis().default("30000");
}

/// Every sink processor. Its keys lie under `processor.`.
pub const ALL: Table<Processor> = Table {
    kind: "sink processor",
    components: &[
        Component {
            alias: "default",
            classes: &["org.apache.flume.sink.DefaultSinkProcessor"],
            help: "Runs the group's only sink.",
            keys: &[],
            configure: single,
        },
        Component {
            alias: "failover",
            classes: &["org.apache.flume.sink.FailoverSinkProcessor"],
            help: "Uses the working sink with the highest priority.",
            keys: &[FAILOVER_KEYS],
            configure: failover,
        },
        Component {
            alias: "load_balance",
            classes: &["org.apache.flume.sink.LoadBalancingSinkProcessor"],
            help: "Gives each working sink a turn at the events that are ready.",
            keys: &[LOAD_BALANCE_KEYS],
            configure: load_balance,
        },
    ],
};

/// How a group chooses among its sinks.
#[derive(Clone)]
pub struct Processor {
    order: Order,
    priorities: Vec<(String, i32)>,
    max_penalty: Duration,
}

fn single(settings: &Settings) -> Option<Processor> {
    if settings.parent().get(SINKS).len() > 1 {
        let problem = "the default processor runs exactly one sink";
        let remedy = "set `processor.type` to failover or load_balance";
        settings.parent().error(SINKS, problem, remedy);
    }
    Some(Processor {
        order: Order::Priority,
        priorities: Vec::new(),
        max_penalty: Duration::ZERO,
    })
}

fn failover(settings: &Settings) -> Option<Processor> {
    let (sinks, priorities) = (settings.parent().get(SINKS), settings.members(PRIORITY));
    for (name, _) in priorities.iter().filter(|(name, _)| !sinks.contains(name)) {
        let remedy = "add it to `sinks`, or correct the name";
        settings.warn(PRIORITY.at(name), "this sink is not in the group", remedy);
    }
    Some(Processor {
        order: Order::Priority,
        priorities,
        max_penalty: settings.get(MAX_PENALTY),
    })
}

fn load_balance(settings: &Settings) -> Option<Processor> {
    let max_penalty = match (settings.get(BACKOFF), settings.get(MAX_TIMEOUT)) {
        (false, _) => Duration::from_secs(1),
        (true, Duration::ZERO) => Duration::from_secs(30),
        (true, timeout) => timeout,
    };
    let order = match settings.try_get(SELECTOR)?.to_ascii_lowercase().as_str() {
        "round_robin" => Order::RoundRobin,
        "random" => Order::Random,
        _ => {
            let problem = "there is no such selector, and Java classes cannot be run";
            settings.error(SELECTOR, problem, "use round_robin or random");
            return None;
        }
    };
    Some(Processor {
        order,
        priorities: Vec::new(),
        max_penalty,
    })
}

/// A configured group.
#[derive(Clone)]
pub struct Plan {
    sinks: Vec<String>,
    processor: Processor,
    failures: Counter,
}

impl Plan {
    /// Reads a group's settings. `None` if that recorded an error. Whether its sinks exist, and
    /// belong to no other group, is for the caller to check.
    pub fn configure(settings: &Settings) -> Option<Self> {
        settings.declare(KEYS);
        let sinks = settings.try_get(SINKS);
        Some(Self {
            processor: settings.nested(PROCESSOR, &ALL)?,
            sinks: sinks?,
            failures: settings.counters().counter(&SINK_FAILURES),
        })
    }

    /// The names of its sinks.
    pub fn sinks(&self) -> &[String] {
        &self.sinks
    }

    /// Joins the started sinks, each with its name. Some may be left out.
    ///
    /// A failover group [stops](Sink::stop) a sink that it no longer needs, so that its file is
    /// finished, and polls it again when it does.
    pub fn start(&self, sinks: impl IntoIterator<Item = (String, Box<dyn Sink>)>) -> Box<dyn Sink> {
        let Processor {
            order,
            priorities,
            max_penalty,
        } = &self.processor;
        let mut sinks: Vec<_> = sinks.into_iter().collect();
        sinks.sort_by_key(|(name, _)| {
            let priority = priorities.iter().find(|(known, _)| known == name);
            std::cmp::Reverse(priority.map(|(_, priority)| *priority))
        });
        Box::new(Group::new(
            sinks,
            *order,
            *max_penalty,
            self.failures.clone(),
        ))
    }
}
