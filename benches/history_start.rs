//! What history adds to the start of a channel: the time to its first event, and its memory.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use penstock::{EventBatch, FileChannel, FileChannelConfig};

use crate::report::{Row, Target::AtMost};
use crate::support::{self, Samples, penstock};

const RUNS: usize = 5;
const BATCH_EVENTS: usize = 10_000;

pub fn run() {
    let scratch = support::scratch();
    let (data, mut history) = (scratch.path().join("data"), 0);
    for events in [1_000_000, 20_000_000].map(support::scaled) {
        history += pass_through(&data, events.saturating_sub(history));
        let runs: Vec<_> = (0..support::runs(RUNS))
            .map(|_| take_first(scratch.path(), &data))
            .collect();
        let work = format!("`penstock take` of one event, after {history} in history");
        Row::new(work, "s", &Samples::of(&runs, |run| run.0))
            .target(AtMost(0.25))
            .record();
        let work = format!("Memory for that, after {history} in history");
        Row::new(work, "MiB", &Samples::of(&runs, |run| run.1)).record();
    }
}

fn open(data: &Path) -> FileChannel {
    let mut config = FileChannelConfig::new(data);
    config.retention = Some(Duration::from_secs(24 * 3600));
    FileChannel::open_with(config).unwrap()
}

/// Puts and delivers at least `events`, and says how many.
fn pass_through(data: &Path, events: usize) -> usize {
    let (channel, mut batch) = (open(data), EventBatch::new());
    (0..BATCH_EVENTS).for_each(|number| batch.push(&format!("{number:<100}")));
    let batches = events.div_ceil(BATCH_EVENTS);
    for _ in 0..batches {
        let mut put = channel.put().unwrap();
        put.put_batch(batch.clone()).unwrap();
        put.commit().unwrap();
        let mut take = channel.take().unwrap();
        assert_eq!(take.take(BATCH_EVENTS).unwrap().len(), BATCH_EVENTS);
        take.commit().unwrap();
    }
    assert_eq!(channel.stats().history_start.0, 0);
    batches * BATCH_EVENTS
}

/// The seconds and the peak memory of a process that opens the channel and takes its one event.
fn take_first(dir: &Path, data: &Path) -> (f64, f64) {
    let mut put = open(data).put().unwrap();
    put.put("one more").unwrap();
    put.commit().unwrap();
    support::settle();
    let start = Instant::now();
    let usage = support::measure(penstock(dir, "take data").stdout(Stdio::null()));
    let seconds = start.elapsed().as_secs_f64();
    let stats = open(data).stats();
    assert_eq!((stats.events, stats.history_start.0), (0, 0));
    (seconds, usage.peak_mib)
}
