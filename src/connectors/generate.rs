//! Sources that make up their events, for trying out and loading a pipeline.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::EventBatch;
use crate::component::Activity;
use crate::config::{Component, Key, Settings, key, keys};
use crate::ingest::ChannelWriter;
use crate::ingest::source::{BACKOFF_KEYS, BATCHES_PER_POLL, Source, SourcePlan};

keys! {
    KEYS;
    /// The most events in one transaction.
    BATCH_SIZE: usize = key("batchSize").default("1").batch_size();
}

keys! {
    SEQ_KEYS;
    /// How many events to make. Without it there is no end.
    TOTAL: Option<i64> = key("totalEvents");
}

keys! {
    STRESS_KEYS;
    /// The bytes in each body.
    SIZE: usize = key("size").default("500").at_most(128 << 20);
    /// How many events to make, or -1 for no end.
    MAX_TOTAL: Option<i64> = key("maxTotalEvents").at_least(-1);
    /// The same, since no put is given up.
    MAX_SUCCESSFUL: Option<i64> = key("maxSuccessfulEvents").at_least(-1);
    /// The most events a second, or 0 for as many as the channels take.
    RATE: u64 = key("maxEventsPerSecond").default("0");
}

pub(crate) const SEQ: Component<SourcePlan> = Component {
    alias: "seq",
    classes: &["org.apache.flume.source.SequenceGeneratorSource"],
    help: "Makes the events `0`, `1`, `2` and so on, from 0 at each start.",
    keys: &[KEYS, SEQ_KEYS, BACKOFF_KEYS],
    configure: |settings| plan(settings, None, &[TOTAL], 0),
};

pub(crate) const STRESS: Component<SourcePlan> = Component {
    alias: "stress",
    classes: &["org.apache.flume.source.StressSource"],
    help: "Makes events of one size, filled with the byte 0x7F.",
    keys: &[KEYS, STRESS_KEYS, BACKOFF_KEYS],
    configure: |settings| {
        let (size, rate) = (settings.get(SIZE), settings.get(RATE));
        plan(settings, Some(size), &[MAX_TOTAL, MAX_SUCCESSFUL], rate)
    },
};

/// A batch takes no further event once it has this many bytes.
const BATCH_BYTES: usize = 4 << 20;

fn plan(
    settings: &Settings,
    size: Option<usize>,
    limits: &[Key<Option<i64>>],
    rate: u64,
) -> Option<SourcePlan> {
    let limits = limits
        .iter()
        .filter_map(|key| u64::try_from(settings.get(*key)?).ok());
    let (total, batch_size) = (limits.min().unwrap_or(u64::MAX), settings.get(BATCH_SIZE));
    Some(SourcePlan::new(move |_| {
        Ok(Box::new(Generator {
            body: vec![0x7f; size.unwrap_or(0)],
            is_counting: size.is_none(),
            batch_size: batch_size.min(BATCH_BYTES.div_ceil(size.unwrap_or(1).max(1))),
            made: 0,
            total,
            rate,
            due: Instant::now(),
        }))
    }))
}

struct Generator {
    body: Vec<u8>,
    is_counting: bool,
    batch_size: usize,
    made: u64,
    total: u64,
    rate: u64,
    /// When the rate allows the next batch.
    due: Instant,
}

impl Source for Generator {
    fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        for _ in 0..BATCHES_PER_POLL {
            let count =
                (self.total - self.made).min(self.batch_size.min(writer.max_batch_events()) as u64);
            if count == 0 {
                return Ok(Activity::Idle(None));
            } else if !writer.is_ready() {
                return Ok(Activity::Waiting(None));
            } else if self.rate > 0 {
                let now = Instant::now();
                if now < self.due {
                    return Ok(Activity::Waiting(Some(self.due - now)));
                }
                // Time lost to a full channel is made up for a second at most.
                let earliest = now.checked_sub(Duration::from_secs(1)).unwrap_or(now);
                self.due = self.due.max(earliest)
                    + Duration::from_secs_f64(count as f64 / self.rate as f64);
            }
            let mut batch =
                EventBatch::with_capacity(count as usize, count as usize * self.body.len());
            for number in self.made..self.made + count {
                if self.is_counting {
                    self.body.clear();
                    write!(self.body, "{number}")?;
                }
                batch.push_body(&self.body);
            }
            writer.send(batch, None)?;
            self.made += count;
        }
        Ok(Activity::Busy)
    }

    fn stop(&mut self, _: &mut ChannelWriter) -> anyhow::Result<Activity> {
        Ok(Activity::Idle(None))
    }
}
