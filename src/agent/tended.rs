//! Sources and sinks that report how they are doing.

use std::task::Waker;

use super::status::Status;
use super::worker::Task;
use crate::route::Activity;
use crate::sink::Sink;
use crate::source::SourceRunner;

pub(super) struct TendedSource {
    pub runner: SourceRunner,
    pub status: Status,
}

impl Task for TendedSource {
    fn poll(&mut self) -> anyhow::Result<Activity> {
        let step = self.runner.poll();
        self.status.stepped(&step, !self.runner.has_room());
        step
    }

    fn stop(&mut self) -> anyhow::Result<Activity> {
        self.runner.stop()
    }

    fn is_blocked(&self) -> bool {
        self.runner.is_blocked()
    }
}

pub(super) struct TendedSink {
    pub sink: Box<dyn Sink>,
    pub status: Status,
}

impl Sink for TendedSink {
    fn recover(&mut self) -> anyhow::Result<()> {
        self.sink.recover()?;
        self.status.started();
        Ok(())
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let step = self.sink.poll(waker);
        self.status.stepped(&step, false);
        step
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.sink.stop(waker)
    }
}
