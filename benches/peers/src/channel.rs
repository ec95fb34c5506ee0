//! Penstock, with its defaults but for the capacity, and either with no checkpoint directory or
//! with a checkpoint every 250 ms rather than every 30 s, so that short runs meet some.

use std::path::Path;
use std::time::Duration;

use penstock::channel::Chain;
use penstock::{FileChannel, FileChannelConfig};

use crate::work::{Checker, Log, Producer};

pub struct Channel {
    channel: FileChannel,
    takes: Chain,
    is_pipelined: bool,
}

impl Channel {
    pub fn open(dir: &Path, is_pipelined: bool, checkpoints: bool) -> Self {
        let mut config = FileChannelConfig::new(dir);
        config.limits.capacity = u64::MAX;
        config.checkpoint_dir = checkpoints.then(|| dir.into());
        config.checkpoint_interval = Duration::from_millis(250);
        let channel = FileChannel::open_with(config).unwrap();
        Self {
            takes: channel.chain().unwrap(),
            channel,
            is_pipelined,
        }
    }
}

impl Log for Channel {
    fn producer(&self, _: usize) -> Producer<'_> {
        let chain = self.channel.chain().unwrap();
        Box::new(move |bodies| {
            let mut put = chain.put();
            bodies.iter().for_each(|body| put.put(body).unwrap());
            match self.is_pipelined {
                true => drop(put.submit().unwrap()),
                false => put.commit().unwrap(),
            }
        })
    }

    fn take(&self, most: usize, checker: &mut Checker) -> usize {
        let mut take = self.takes.take();
        let events = take.take_within(most, Duration::from_millis(10)).unwrap();
        events.iter().for_each(|event| checker.see(event.body));
        match self.is_pipelined {
            true => drop(take.submit().unwrap()),
            false => take.commit().unwrap(),
        }
        events.len()
    }

    fn peek(&self, checker: &mut Checker) -> usize {
        let events = self.channel.take().unwrap().take(1).unwrap();
        events.iter().for_each(|event| checker.see(event.body));
        events.len()
    }

    fn flush(&self) {
        self.channel.flush().unwrap();
        assert_eq!(self.channel.stats().failures, 0);
    }
}
