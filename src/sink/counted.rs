//! Counting what any sink takes and commits, by watching its channel.

use std::task::Waker;

use super::Sink;
use crate::channel::{self, Channel, Usage};
use crate::metrics::Counters;
use crate::route::Activity;

pub(super) struct Counted {
    pub sink: Box<dyn Sink>,
    /// The sink's own [view](Channel::for_one_taker) of its channel.
    pub channel: Channel,
    pub counters: Counters,
    pub seen: Usage,
}

impl Counted {
    fn count<T>(&mut self, step: anyhow::Result<T>) -> anyhow::Result<T> {
        let (flow, now) = (self.counters.flow(), self.channel.usage());
        let before = std::mem::replace(&mut self.seen, now);
        let taken = now.taken - before.taken;
        // A step that succeeds gives back only what it peeked at, or what belongs in another file.
        let attempted = match step {
            Ok(_) => taken.saturating_sub(now.given_back - before.given_back),
            Err(_) => taken,
        };
        flow.attempted.add(attempted);
        flow.committed.add(self.channel.collect_confirmed());
        if attempted > 0 {
            flow.full_batches.add(now.full_takes - before.full_takes);
            flow.short_batches.add(now.short_takes - before.short_takes);
        } else if taken == 0 && now.empty_takes > before.empty_takes {
            flow.empty_polls.add(1);
        }
        match &step {
            Ok(_) => {}
            // With a context, it is the failure of another channel, that for dead letters.
            Err(error) if (error.chain().next()).is_some_and(|it| it.is::<channel::Error>()) => {
                flow.channel_failures.add(1)
            }
            Err(_) => flow.peer_failures.add(1),
        }
        step
    }
}

impl Sink for Counted {
    fn recover(&mut self) -> anyhow::Result<()> {
        let recovered = self.sink.recover();
        // Recovery may read events to compare them with a file, which is no attempt to deliver.
        self.seen = self.channel.usage();
        self.count(recovered)
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let step = self.sink.poll(waker);
        self.count(step)
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let step = self.sink.stop(waker);
        self.count(step)
    }
}
