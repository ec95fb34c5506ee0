//! Counting what any sink takes and commits, by watching its channel.

use std::task::Waker;

use super::{Probe, Sink, is_channel_failure};
use crate::channel::{Channel, Usage};
use crate::component::Activity;
use crate::component::metrics::{Counters, Retry};

pub(super) struct Counted {
    pub sink: Box<dyn Sink>,
    /// The sink's own [view](Channel::for_one_taker) of its channel.
    pub channel: Channel,
    pub counters: Counters,
    pub seen: Usage,
}

impl Counted {
    fn count<T>(&mut self, step: anyhow::Result<T>) -> anyhow::Result<T> {
        let (common, now) = (self.counters.common(), self.channel.usage());
        let before = std::mem::replace(&mut self.seen, now);
        let taken = now.taken - before.taken;
        // A step that succeeds gives back only what it peeked at, or what belongs in another file.
        let attempted = match step {
            Ok(_) => taken.saturating_sub(now.given_back - before.given_back),
            Err(_) => taken,
        };
        common.attempted.add(attempted);
        common.committed.add(self.channel.collect_confirmed());
        if attempted > 0 {
            common.full_batches.add(now.full_takes - before.full_takes);
            common
                .short_batches
                .add(now.short_takes - before.short_takes);
        } else if taken == 0 && now.empty_takes > before.empty_takes {
            common.empty_polls.add(1);
        }
        match &step {
            Ok(_) => {}
            Err(error) if is_channel_failure(error) => common.channel_failures.add(1),
            Err(_) => common.peer_failures.add(1),
        }
        if taken > 0 || step.is_err() {
            common.set_retry(Retry::AfterBackoff);
        }
        step
    }
}

impl Sink for Counted {
    fn recover(&mut self) -> anyhow::Result<()> {
        let recovered = self.sink.recover();
        // Recovery may read events to look for damage, which is no attempt to deliver.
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

    fn probe(&mut self, waker: &Waker) -> Probe {
        let probe = self.sink.probe(waker);
        if probe == Probe::NeedsEvents {
            self.counters.common().set_retry(Retry::WithNextEvents);
        }
        probe
    }

    fn usage(&self) -> Usage {
        self.channel.usage()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connectors::SINKS;
    use crate::deliver::Context;
    use crate::disk::{Fault, Op, SimDisk};
    use crate::{FileChannel, FileChannelConfig};

    #[test]
    fn events_count_as_delivered_only_once_their_take_is_durable() {
        let (disk, mut config) = (SimDisk::new(0), FileChannelConfig::new("/c1"));
        (config.disk, config.background_thread) = (disk.shared(), false);
        let channel = FileChannel::open_with(config).unwrap();
        let put = |events| {
            let mut put = channel.put().unwrap();
            (0..events).for_each(|_| put.put("event").unwrap());
            put.commit().unwrap();
        };
        let (counters, waker) = (Counters::default(), Waker::noop());
        let plain = Channel::clone(&channel);
        let context = Context::new("k1", plain.clone(), disk.shared(), plain.into());
        let plan = SINKS.from_text("type = null").unwrap();
        let mut sink = plan.counted(&counters).start(context);
        let common = counters.common();
        let counts = || {
            [
                &common.attempted,
                &common.committed,
                &common.channel_failures,
            ]
            .map(|it| it.get())
        };

        put(3);
        sink.poll(waker).unwrap();
        assert_eq!(counts(), [3, 0, 0]);
        channel.flush().unwrap();
        sink.poll(waker).unwrap();
        assert_eq!(counts(), [3, 3, 0]);

        put(2);
        sink.poll(waker).unwrap();
        disk.fail_next(Op::Sync, Fault::Io);
        channel.flush().unwrap_err();
        sink.poll(waker).unwrap_err();
        assert_eq!(counts(), [5, 3, 1]);
        assert_eq!(common.peer_failures.get(), 0);
    }
}
