//! Counting a source's batches as they come and as they are committed.

use std::collections::VecDeque;
use std::time::Duration;

use super::BatchId;
use crate::component::metrics::{Calls, CommonCounters, Counters};

pub(super) struct BatchCounters {
    counters: Counters,
    uncommitted: VecDeque<Sent>,
    is_waiting: bool,
    /// Whether the batches that come now are calls with a single event.
    pub are_single: bool,
}

struct Sent {
    batch: BatchId,
    events: u64,
    is_single: bool,
}

impl BatchCounters {
    pub fn new(counters: &Counters) -> Self {
        Self {
            counters: counters.clone(),
            uncommitted: VecDeque::new(),
            is_waiting: false,
            are_single: false,
        }
    }

    pub fn common(&self) -> &CommonCounters {
        self.counters.common()
    }

    fn calls(&self, is_single: bool) -> &Calls {
        match is_single {
            true => &self.common().single_calls,
            false => &self.common().batches,
        }
    }

    pub fn receive(&mut self, batch: BatchId, events: u64) {
        if events > 0 {
            let is_single = self.are_single;
            self.common().attempted.add(events);
            self.calls(is_single).received.add(1);
            self.uncommitted.push_back(Sent {
                batch,
                events,
                is_single,
            });
        }
    }

    pub fn accept_before(&mut self, end: BatchId) {
        while let Some(sent) = self.uncommitted.pop_front_if(|sent| sent.batch < end) {
            self.common().committed.add(sent.events);
            self.calls(sent.is_single).accepted.add(1);
        }
    }

    pub fn refuse_from(&mut self, start: BatchId) {
        self.uncommitted.retain(|sent| sent.batch < start);
        self.is_waiting = false;
        self.common().waits.end(true);
    }

    pub fn begin_wait(&mut self, keep_alive: Duration) {
        if !std::mem::replace(&mut self.is_waiting, true) {
            self.common().waits.begin(keep_alive);
        }
    }

    pub fn end_wait(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.common().waits.end(false);
        }
    }
}

impl Drop for BatchCounters {
    fn drop(&mut self) {
        self.end_wait();
    }
}
