//! A sink that has nothing to undo, and so only takes and commits.

use std::task::Waker;

use super::commits::{Commits, Step};
use super::{Context, Sink};
use crate::channel::{Chain, Channel, Events, Result};
use crate::component::Activity;

pub(crate) struct Drain<Deliver> {
    channel: Channel,
    chain: Option<Chain>,
    commits: Commits,
    deliver: Deliver,
}

impl<Deliver: FnMut(&Events)> Drain<Deliver> {
    pub fn new(context: Context, deliver: Deliver) -> Self {
        Self {
            channel: context.channel,
            chain: None,
            commits: Commits::new(context.step_bytes),
            deliver,
        }
    }

    fn step(&mut self, waker: &Waker) -> Result<Activity> {
        let settled = self.settle(waker)?;
        if !self.commits.have_room() {
            return Ok(settled);
        }
        let chain = self.chain.take().map_or_else(|| self.channel.chain(), Ok)?;
        let mut step = Step::default();
        while let Some((take, events)) = self.commits.take(&chain, &step, usize::MAX, waker)? {
            (self.deliver)(&events);
            step.push(take, &events);
        }
        self.chain = Some(chain);
        if step.is_empty() {
            return Ok(settled);
        }
        self.commits.submit(step)?;
        Ok(Activity::Busy)
    }

    fn settle(&mut self, waker: &Waker) -> Result<Activity> {
        self.commits.settle(waker)?;
        if self.commits.are_durable() {
            Ok(Activity::Idle(None))
        } else {
            Ok(Activity::Waiting(None))
        }
    }

    fn reset_after(&mut self, result: Result<Activity>) -> anyhow::Result<Activity> {
        if result.is_err() {
            self.chain = None;
            self.commits.clear();
        }
        Ok(result?)
    }
}

impl<Deliver: FnMut(&Events) + Send> Sink for Drain<Deliver> {
    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let result = self.step(waker);
        self.reset_after(result)
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let result = self.settle(waker);
        self.reset_after(result)
    }
}
