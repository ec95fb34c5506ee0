//! A sink on the driver, with a memory channel of events to deliver.

use std::time::Duration;

use penstock::channel::Signal;
use penstock::internal::component::Activity;
use penstock::internal::deliver::{Context, Plan, Sink};
use penstock::{Channel, Event, Limits, MemoryChannel, disk, internal::connectors};

use crate::support::wait_for;

pub struct Sending {
    pub sink: Box<dyn Sink>,
    pub channel: Channel,
    pub dead_letters: Channel,
}

pub fn put(channel: &Channel, events: &[Event]) {
    let mut put = channel.put().unwrap();
    events.iter().for_each(|event| put.put(event).unwrap());
    put.commit().unwrap();
}

impl Sending {
    pub fn new(keys: &str, events: &[Event], dead_letters: Channel) -> Self {
        Self::with_plan(
            &connectors::SINKS.from_text(keys).unwrap(),
            events,
            dead_letters,
        )
    }

    pub fn with_plan(plan: &Plan, events: &[Event], dead_letters: Channel) -> Self {
        let channel = Channel::from(MemoryChannel::new(Limits::default()));
        put(&channel, events);
        let context = Context::new(
            "k1",
            channel.clone(),
            disk::os(),
            dead_letters.clone().into(),
        );
        Self {
            sink: plan.start(context),
            channel,
            dead_letters,
        }
    }

    /// Runs until the sink is idle or fails.
    pub fn run(&mut self) -> Result<(), String> {
        let signal = Signal::new();
        loop {
            let polled = self.sink.poll(&signal.waker());
            match polled.map_err(|error| format!("{error:#}"))? {
                Activity::Busy => {}
                Activity::Waiting(None) => assert!(signal.wait(Some(Duration::from_secs(90)))),
                Activity::Waiting(time) => drop(signal.wait(time)),
                Activity::Idle(_) => return Ok(()),
            }
        }
    }

    pub fn run_through_failures(&mut self) {
        wait_for("the delivery", || self.run().is_ok());
    }

    pub fn left(&self) -> u64 {
        self.channel.stats().events
    }
}
