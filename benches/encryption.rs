//! What encryption and compression cost, in the usual pipeline and in the library.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use penstock::channel::{Compression, Encryption, Key};
use penstock::{FileChannel, FileChannelConfig};

use crate::job::{Job, SPOOLDIR};
use crate::report::{Row, Target, Target::AtLeast};
use crate::support::{self, LINE_BYTES, Samples};

const LINES: usize = 2_000_000;
const RUNS: usize = 9;
/// The codecs are slow and have no target.
const CODEC_RUNS: usize = 1;
const BATCH: usize = 100;

/// A name, whether it encrypts, and a codec. The others are compared with the first.
const PACKINGS: [(&str, bool, Compression); 4] = [
    ("plain", false, Compression::None),
    ("encrypted", true, Compression::None),
    ("lz4", false, Compression::Lz4),
    ("zstd", false, Compression::Zstd),
];

fn target(is_encrypted: bool) -> Option<Target> {
    is_encrypted.then_some(AtLeast(0.85))
}

/// Each packing's runs. They take turns, so that a slow spell of the machine does not fall on one.
fn in_turns<Run>(run: impl Fn(bool, Compression) -> Run) -> [Vec<Run>; 4] {
    let mut all = PACKINGS.map(|_| Vec::new());
    for round in 0..support::runs(RUNS) {
        for (runs, (_, is_encrypted, codec)) in all.iter_mut().zip(PACKINGS) {
            if codec == Compression::None || round < CODEC_RUNS {
                runs.push(run(is_encrypted, codec));
            }
        }
    }
    all
}

pub fn run() {
    let dir = support::scratch();
    let [input, key_file] = ["input", "key"].map(|name| dir.path().join(name));
    let lines = support::scaled(LINES);
    support::write_lines(&input, lines);
    let job = Job::new(SPOOLDIR, &[input], lines);
    fs::write(&key_file, "5a".repeat(32)).unwrap();
    pipeline(&job, &key_file);
    library(
        &fs::read(&job.inputs[0]).unwrap(),
        &Key::from_file(&key_file).unwrap(),
    );
}

fn pipeline(job: &Job, key_file: &Path) {
    let all = in_turns(|is_encrypted, codec| {
        let mut channel = format!("file \n compression = {codec}");
        if is_encrypted {
            channel += &format!("\n encryption.keyFile = {}", key_file.display());
        }
        Job {
            channel: channel.leak(),
            ..job.clone()
        }
        .run(1)[0]
    });
    for (runs, (name, is_encrypted, _)) in all.iter().zip(PACKINGS).skip(1) {
        let work = format!("`spooldir`, file channel, `file_roll`, {name}");
        Row::new(work, "events/s", &job.rates(runs))
            .usage(runs)
            .against("plain", &job.rates(&all[0]), target(is_encrypted))
            .record();
    }
}

fn library(lines: &[u8], key: &Key) {
    let works = [
        "A pipelined producer",
        "A pipelined taker of its backlog",
        "A producer and a taker, pipelined",
    ];
    let all = in_turns(|is_encrypted, codec| {
        let dir = support::scratch();
        let mut config = FileChannelConfig::new(dir.path());
        config.limits.capacity = u64::MAX;
        config.compression = Some(codec);
        if is_encrypted {
            config.encryption = Encryption::With(key.clone());
        }
        let rate = |work: &dyn Fn(&FileChannel)| {
            let channel = FileChannel::open_with(config.clone()).unwrap();
            support::settle();
            let start = Instant::now();
            work(&channel);
            (lines.len() / LINE_BYTES) as f64 / start.elapsed().as_secs_f64()
        };
        let put_rate = rate(&|channel| put(channel, lines));
        let stored = support::bytes_in(&support::files_in(dir.path()));
        let take_rate = rate(&|channel| take(channel, lines));
        let both_rate = rate(&|channel| {
            std::thread::scope(|scope| {
                scope.spawn(|| put(channel, lines));
                take(channel, lines);
            })
        });
        (
            [put_rate, take_rate, both_rate],
            stored as f64 / f64::from(1 << 20),
        )
    });
    for (runs, (name, is_encrypted, _)) in all.iter().zip(PACKINGS).skip(1) {
        for (index, work) in works.iter().enumerate() {
            let [ours, plain] = [runs, &all[0]].map(|runs| Samples::of(runs, |run| run.0[index]));
            Row::new(format!("{work}, batch {BATCH}, {name}"), "events/s", &ours)
                .against("plain", &plain, target(is_encrypted))
                .record();
        }
        let [ours, plain] = [runs, &all[0]].map(|runs| Samples::of(runs, |run| run.1));
        Row::new(format!("The backlog on disk, {name}"), "MiB", &ours)
            .against("plain", &plain, None)
            .record();
    }
}

fn put(channel: &FileChannel, lines: &[u8]) {
    let chain = channel.chain().unwrap();
    for batch in lines.chunks(BATCH * LINE_BYTES) {
        let mut put = chain.put();
        batch
            .chunks(LINE_BYTES)
            .for_each(|line| put.put(line).unwrap());
        drop(put.submit().unwrap());
    }
    chain.put().commit().unwrap();
}

fn take(channel: &FileChannel, lines: &[u8]) {
    let (chain, mut expected) = (channel.chain().unwrap(), lines.chunks(LINE_BYTES));
    while expected.len() > 0 {
        let mut take = chain.take();
        let events = take.take_within(BATCH, Duration::from_secs(60)).unwrap();
        assert!(
            !events.is_empty()
                && events
                    .iter()
                    .all(|event| Some(event.body) == expected.next())
        );
        drop(take.submit().unwrap());
    }
    chain.take().commit().unwrap();
}
