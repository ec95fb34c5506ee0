//! Work for tokio tasks: durable puts beside SQLite's commits, and waiting on a full channel.

use std::path::Path;
use std::time::{Duration, Instant};

use penstock::{AsyncChannel, FileChannelConfig};
use rusqlite::Connection;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::work::{BODY_BYTES, Body, cpu_seconds};

const BODY: Body = [b'x'; BODY_BYTES];
const TICK: Duration = Duration::from_millis(1);
/// SQLite's log has reached its size by then, and is written over, which is faster than growing it.
const WARM_UP_COMMITS: usize = 1500;

/// Prints the rate of `work`, which runs until a deadline and says how many events it committed.
fn measure(time: Duration, work: impl FnOnce(Instant) -> u64) -> u64 {
    let (cpu, start) = (cpu_seconds(), Instant::now());
    let events = work(start + time);
    let seconds = start.elapsed().as_secs_f64();
    println!("put {}", events as f64 / seconds);
    println!("put-cpu {}", (cpu_seconds() - cpu) / seconds);
    events
}

/// Each task awaits one put after another, on tokio's default runtime, into a growing backlog.
pub fn puts(dir: &Path, tasks: usize, time: Duration) {
    let runtime = Runtime::new().unwrap();
    let mut config = FileChannelConfig::new(dir);
    config.limits.capacity = u64::MAX;
    let channel = runtime.block_on(AsyncChannel::open_with(config)).unwrap();
    let producer = |channel: AsyncChannel, end| async move {
        let mut sent = 0;
        while Instant::now() < end {
            channel.send(&BODY).await.unwrap();
            sent += 1;
        }
        sent
    };
    let events = measure(time, |end| {
        runtime.block_on(async {
            let producers = JoinSet::from_iter((0..tasks).map(|_| producer(channel.clone(), end)));
            producers.join_all().await.into_iter().sum()
        })
    });
    let stats = channel.blocking().stats();
    assert_eq!(stats.events, events);
    println!("per-sync {}", events as f64 / stats.syncs as f64);
}

/// SQLite has one writer at a time, so one connection with nothing in its way is its best case.
pub fn sqlite(dir: &Path, time: Duration) {
    let database = Connection::open(dir.join("queue.db")).unwrap();
    let setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE queue (body)";
    database.execute_batch(setup).unwrap();
    let mut insert = database.prepare("INSERT INTO queue VALUES (?)").unwrap();
    let mut commit = || insert.execute([&BODY[..]]).unwrap() as u64;
    let start = Instant::now();
    for _ in (0..WARM_UP_COMMITS).take_while(|_| start.elapsed() < 4 * time) {
        commit();
    }
    measure(time, |end| {
        std::iter::from_fn(|| (Instant::now() < end).then(&mut commit)).sum()
    });
}

/// The longest that a task which sleeps a millisecond at a time is kept from its one thread, while
/// so many others wait on a full channel. A taker lets one of them in every 10 ms.
pub fn delay(dir: &Path, tasks: usize, time: Duration) {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let mut config = FileChannelConfig::new(dir);
        (config.limits.capacity, config.limits.keep_alive) = (1, Duration::MAX);
        let channel = AsyncChannel::open_with(config).await.unwrap();
        for channel in vec![channel.clone(); tasks] {
            tokio::spawn(async move { while channel.send(&BODY).await.is_ok() {} });
        }
        let taker = channel.clone();
        tokio::spawn(async move {
            while let Ok(batch) = taker.receive(1).await {
                tokio::time::sleep(10 * TICK).await;
                let _ = batch.commit().await;
            }
        });
        let (start, mut delays) = (Instant::now(), Vec::new());
        while start.elapsed() < time {
            let before = Instant::now();
            tokio::time::sleep(TICK).await;
            delays.push(before.elapsed().saturating_sub(TICK).as_secs_f64() * 1000.0);
        }
        assert!(tasks == 0 || channel.blocking().stats().taken_events > 0);
        channel.close().await.unwrap();
        delays.sort_by(f64::total_cmp);
        println!("p99 {}", delays[(delays.len() - 1) * 99 / 100]);
        println!("slowest {}", delays[delays.len() - 1]);
    });
}
