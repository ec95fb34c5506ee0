//! The file channel as a library, beside the device that it writes to.

use std::time::{Duration, Instant};

use penstock::disk::{self, Access, AlignedBuffer, BLOCK_BYTES, Open};
use penstock::{Channel, FileChannel, FileChannelConfig};

use crate::report::Row;
use crate::support::{self, Samples};

const BODY: [u8; 256] = [b'x'; 256];
const RUNS: usize = 3;
const RUN_TIME: Duration = Duration::from_millis(500);

pub fn run() {
    let row = |name: &str, work: &dyn Fn(usize) -> f64| {
        for batch in [1, 100, 1000] {
            let rates: Samples = (0..support::runs(RUNS)).map(|_| work(batch)).collect();
            Row::new(format!("{name}, batch {batch}"), "events/s", &rates).record();
        }
    };
    row("The device: overwrite and fdatasync", &device);
    row("One blocking producer", &|batch| {
        in_channel(|channel| produce(channel, batch, true))
    });
    row("One pipelined producer", &|batch| {
        in_channel(|channel| produce(channel, batch, false))
    });
    row("16 blocking producers", &|batch| {
        in_channel(|channel| {
            std::thread::scope(|scope| {
                let threads = [(); 16].map(|()| scope.spawn(|| produce(channel, batch, true)));
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap())
                    .sum()
            })
        })
    });
    row("One blocking taker", &|batch| {
        in_channel(|channel| {
            produce(channel, 1000, false);
            consume(channel, batch, true)
        })
    });
    row("A producer and a taker, pipelined", &|batch| {
        in_channel(|channel| {
            std::thread::scope(|scope| {
                scope.spawn(|| produce(channel, batch, false));
                consume(channel, batch, false)
            })
        })
    });
}

/// Repeats `step`, which returns its number of events, for a while; then calls `finish`.
fn rate(mut step: impl FnMut() -> usize, finish: impl FnOnce()) -> f64 {
    let (start, mut events) = (Instant::now(), 0);
    while start.elapsed() < RUN_TIME {
        events += step();
    }
    finish();
    events as f64 / start.elapsed().as_secs_f64()
}

fn device(batch: usize) -> f64 {
    const FILE_BYTES: usize = 32 << 20;
    let dir = support::scratch();
    let mut file = disk::os()
        .open(&dir.path().join("raw"), Open::Create(Access::Private))
        .unwrap();
    file.write_at(&vec![1; FILE_BYTES], 0)
        .and_then(|()| file.sync())
        .unwrap();
    let (mut buffer, mut offset) = (AlignedBuffer::default(), 0);
    buffer.resize((batch * BODY.len()).next_multiple_of(BLOCK_BYTES));
    support::settle();
    let step = || {
        offset = (offset + buffer.len()) % (FILE_BYTES - (1 << 20));
        file.write_at(buffer.aligned_for(0), offset as u64)
            .and_then(|()| file.sync())
            .unwrap();
        batch
    };
    rate(step, || {})
}

fn in_channel(work: impl Fn(&Channel) -> f64) -> f64 {
    let dir = support::scratch();
    let mut config = FileChannelConfig::new(dir.path());
    config.limits.capacity = u64::MAX;
    let channel = FileChannel::open_with(config).unwrap();
    support::settle();
    work(&channel)
}

fn produce(channel: &Channel, batch: usize, blocking: bool) -> f64 {
    let chain = channel.chain().unwrap();
    let step = || {
        let mut put = chain.put();
        (0..batch).for_each(|_| put.put(&BODY).unwrap());
        if blocking {
            put.commit()
        } else {
            put.submit().map(drop)
        }
        .unwrap();
        batch
    };
    rate(step, || chain.put().commit().unwrap())
}

fn consume(channel: &Channel, batch: usize, blocking: bool) -> f64 {
    let chain = channel.chain().unwrap();
    let step = || {
        let mut take = chain.take();
        let events = take.take_within(batch, Duration::from_millis(10)).unwrap();
        assert!(events.iter().all(|event| event.body == BODY));
        if blocking {
            take.commit()
        } else {
            take.submit().map(drop)
        }
        .unwrap();
        events.len()
    };
    rate(step, || chain.take().commit().unwrap())
}
