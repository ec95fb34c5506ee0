//! Sending events into a channel exactly once, also while it passes from one process to another.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::bail;
use penstock::EventBatch;
use penstock::internal::agent::socket::{Access, Link, Progress, Put, Stop};

pub struct Upload<'a> {
    link: Link,
    access: &'a Access<'a>,
    /// Tells its events from those of any other.
    id: u64,
    /// What is not known to be stored, each batch with the number of the events before it.
    unconfirmed: VecDeque<(u64, Arc<EventBatch>)>,
    /// Counts of events: given to it, on their way to the disk, and there.
    sent: u64,
    submitted: u64,
    stored: u64,
    has_warned: bool,
}

impl<'a> Upload<'a> {
    pub fn new(link: Link, access: &'a Access<'a>) -> Self {
        Self {
            link,
            access,
            id: penstock::disk::os().random(),
            unconfirmed: VecDeque::new(),
            sent: 0,
            submitted: 0,
            stored: 0,
            has_warned: false,
        }
    }

    pub fn stored(&self) -> u64 {
        self.stored
    }

    /// Returns once their commit has begun.
    pub fn send(&mut self, events: EventBatch) -> anyhow::Result<()> {
        let first = self.sent;
        self.sent += events.len() as u64;
        self.unconfirmed.push_back((first, Arc::new(events)));
        self.submit()
    }

    /// Returns once all that was sent is stored, unless sending has failed.
    pub fn settle(&mut self) -> anyhow::Result<()> {
        while self.stored < self.sent {
            let progress = self.link.settle_puts();
            self.note(progress)?;
            self.submit()?;
        }
        Ok(())
    }

    pub fn close(mut self) -> penstock::Result<()> {
        // What stays behind otherwise is one small cursor, for a week.
        let _ = self.link.end_puts();
        self.link.close()
    }

    fn submit(&mut self) -> anyhow::Result<()> {
        while self.submitted < self.sent {
            let after = (self.unconfirmed).partition_point(|(first, _)| *first <= self.submitted);
            let (first, events) = self.unconfirmed[after - 1].clone();
            let progress = self.link.put(Put {
                input: self.id,
                stored: self.stored,
                first,
                events,
            });
            self.note(progress)?;
        }
        Ok(())
    }

    fn note(&mut self, progress: Result<Progress, Stop>) -> anyhow::Result<()> {
        let stop = progress.map_or_else(Some, |progress| {
            (self.submitted, self.stored) = (progress.submitted, progress.stored);
            progress.stop
        });
        let is_stored = |it: &mut (u64, Arc<EventBatch>)| it.0 + it.1.len() as u64 <= self.stored;
        while self.unconfirmed.pop_front_if(is_stored).is_some() {}
        let result = stop.map_or(Ok(()), |stop| self.get_past(stop));
        result.inspect_err(|_| self.sent = self.stored)
    }

    fn get_past(&mut self, stop: Stop) -> anyhow::Result<()> {
        match (stop, self.link.agent()) {
            (Stop::Gone | Stop::Lost, _) => {
                self.submitted = self.stored;
                self.link.reopen(self.access)?;
            }
            // Without an agent nothing makes room, so waiting would be in vain.
            (Stop::Full(reason), Some(agent)) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!("waiting for {agent}: {reason}");
                }
            }
            (stop, _) => bail!("{stop}"),
        }
        Ok(())
    }
}
