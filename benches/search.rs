//! Searching a long history, seeking in it, and compressing it.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use penstock::channel::{Compression, Seek};
use penstock::{EventBatch, FileChannel, FileChannelConfig};

use crate::report::Row;
use crate::report::Target::{AtLeast, AtMost};
use crate::support::{self, Samples, lines_in, measure, penstock};

const EVENTS: usize = 100_000_000;
const BATCH_EVENTS: usize = 10_000;
const RUNS: usize = 3;
const SEEKS: usize = 20;
const NEEDLE: &str = "order 17 was paid";

pub fn run() {
    let (scratch, batches) = (support::scratch(), support::scaled(EVENTS) / BATCH_EVENTS);
    let (dir, events) = (scratch.path(), batches * BATCH_EVENTS);
    let mut config = FileChannelConfig::new(dir.join("data"));
    config.retention = Some(Duration::from_secs(24 * 3600));
    let channel = FileChannel::open_with(config.clone()).unwrap();
    let (times, bytes) = fill(&channel, dir, batches);
    let stored = channel.disk_bytes().unwrap();
    seek_and_search(&channel, dir, (&times, bytes), &format!("{events} events"));

    drop(channel);
    config.history_compression = Compression::Zstd;
    let (channel, start) = (FileChannel::open_with(config).unwrap(), Instant::now());
    channel.maintain().unwrap();
    let rate = bytes as f64 / 1e9 / start.elapsed().as_secs_f64();
    Row::new(
        "Compressing that history with zstd",
        "GB/s",
        &Samples::of(&[rate], |it| *it),
    )
    .record();
    let share = [channel.disk_bytes().unwrap() as f64 / stored as f64 * 100.0];
    Row::new("Its size afterwards", "%", &Samples::of(&share, |it| *it)).record();
    seek_and_search(&channel, dir, (&times, bytes), "them once compressed");
}

/// Passes log lines through, with one needle. Gives the time of each batch, and the bytes of all.
fn fill(channel: &FileChannel, dir: &Path, batches: usize) -> (Vec<SystemTime>, usize) {
    support::write_lines(&dir.join("lines"), BATCH_EVENTS);
    let mut batch = EventBatch::new();
    lines_in(&dir.join("lines")).for_each(|line| batch.push(&line));
    let (bytes, batch) = (batch.size() * batches, std::sync::Arc::new(batch));
    let pass = |index| {
        let (time, mut put) = (SystemTime::now(), channel.put().unwrap());
        put.put_batch(batch.clone()).unwrap();
        put.commit().unwrap();
        if index == batches / 2 {
            channel.send(NEEDLE).unwrap();
        }
        let mut take = channel.take().unwrap();
        take.take(2 * BATCH_EVENTS).unwrap();
        drop(take.submit().unwrap());
        time
    };
    let times = (0..batches).map(pass).collect();
    channel.seek(Seek::End).unwrap();
    (times, bytes)
}

fn seek_and_search(
    channel: &FileChannel,
    dir: &Path,
    (times, bytes): (&[SystemTime], usize),
    what: &str,
) {
    let seek = |run: usize| {
        let time = times[run * times.len() / SEEKS];
        support::settle();
        let start = Instant::now();
        channel.seek(Seek::Time(time)).unwrap();
        let events = channel.take().unwrap().take(1).unwrap();
        let millis = start.elapsed().as_secs_f64() * 1e3;
        let early = time.duration_since(events.entries().next().unwrap().put_at);
        assert!(early.unwrap_or_else(|late| late.duration()) < Duration::from_secs(2));
        channel.seek(Seek::End).unwrap();
        millis
    };
    let seeks = Vec::from_iter((0..SEEKS).map(seek));
    let work = format!("Seeking to a time in {what}, and taking an event");
    let row = Row::new(work, "ms", &Samples::of(&seeks, |it| *it));
    row.target(AtMost(50.0)).record();

    let search = |_| {
        let (mut dump, found) = (penstock(dir, "dump data --all"), dir.join("found"));
        support::settle();
        let usage = measure(
            dump.args(["--grep", NEEDLE])
                .stdout(std::fs::File::create(&found).unwrap()),
        );
        assert!(lines_in(&found).map(|it| it.ends_with(NEEDLE)).eq([true]));
        usage
    };
    let runs = Vec::from_iter((0..support::runs(RUNS)).map(search));
    let rates = Samples::of(&runs, |run| bytes as f64 / 1e9 / run.seconds);
    let row = Row::new(
        format!("`penstock dump --all --grep` over {what}"),
        "GB/s",
        &rates,
    );
    row.usage(&runs).target(AtLeast(2.0)).record();
}
