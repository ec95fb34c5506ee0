//! The benchmarks. `cargo bench` runs all but `soak`, and `cargo bench -- NAME...` those named.
//!
//! The run ends with a table of targets, in which a missed one stands as missed. A benchmark adds
//! its rows with [`report::Row`], and fails by panicking. Its results replace its file in
//! `benches/results`, from which `cargo bench -- --publish` rewrites `docs/performance.md`.
//!
//! Files go under `target/tmp`, or `PENSTOCK_BENCH_DIR`. `PENSTOCK_BENCH_SCALE=0.1` is for trying
//! things out: a tenth of each input, one run of each, and nothing saved.

mod contenders;
mod empty_channels;
mod encryption;
#[path = "../tests/suite/peers/flume.rs"]
mod flume;
#[path = "../tests/suite/channel/footprint.rs"]
mod footprint;
#[cfg(feature = "hdfs")]
#[path = "../tests/suite/peers/hadoop_cluster.rs"]
mod hadoop_cluster;
#[cfg(feature = "hdfs")]
mod hdfs;
mod history_start;
#[path = "../tests/suite/net/client.rs"]
mod http_client;
mod http_sink;
mod import;
mod interceptors;
mod job;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
#[path = "../tests/suite/peers/kafka_broker.rs"]
mod kafka_broker;
mod library;
mod network;
mod pipeline;
mod quiet;
mod readers;
mod recovery;
mod report;
mod search;
mod soak;
mod support;
mod tools;
mod wide;

use std::process::ExitCode;
use std::time::Instant;

use report::Outcome;

const BENCHMARKS: &[(&str, fn())] = &[
    ("copy", pipeline::beside_a_copy),
    ("file-channel", pipeline::file_channel),
    ("memory-channel", pipeline::memory_channel),
    ("readers", readers::run),
    ("streams", pipeline::streams),
    ("hop", pipeline::hop),
    #[cfg(feature = "kafka")]
    ("kafka", kafka::run),
    #[cfg(feature = "hdfs")]
    ("hdfs", hdfs::local),
    #[cfg(all(feature = "hdfs", feature = "kafka"))]
    ("hdfs-cluster", hdfs::cluster),
    ("http", network::http),
    ("http-sink", http_sink::run),
    ("connections", network::connections),
    ("quiet", quiet::run),
    ("recovery", recovery::run),
    ("history-start", history_start::run),
    ("search", search::run),
    ("import", import::run),
    ("empty-channels", empty_channels::run),
    ("library", library::run),
    ("library-async", library::tasks),
    ("library-backlog", library::backlog),
    ("library-slow-disk", library::slow_disk),
    ("encryption", encryption::run),
    ("tools", tools::run),
    ("interceptors", interceptors::run),
    ("events", wide::events),
    ("files", wide::files),
    ("channels", wide::channels),
    ("hops", wide::hops),
    ("slow-disk", wide::slow_disk),
    ("tenfold", wide::tenfold),
    ("soak", soak::run),
];

/// These take so long that they run only when named.
const ON_REQUEST: &[&str] = &["soak"];

fn main() -> ExitCode {
    let (options, wanted): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|arg| arg.starts_with('-'));
    let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!(
            "no benchmark is called {unknown:?}; there are: {}",
            names.join(", ")
        );
        return ExitCode::FAILURE;
    }
    let publishes = options.iter().any(|option| option == "--publish");
    let runs_all = wanted.is_empty() && !publishes;
    let mut outcomes = Vec::new();
    for &(name, run) in BENCHMARKS {
        if (runs_all && !ON_REQUEST.contains(&name)) || wanted.iter().any(|wanted| wanted == name) {
            println!("\n{name}:");
            let start = Instant::now();
            let outcome = Outcome::of(name, run);
            println!("{name} took {:.0?}", start.elapsed());
            if support::scale() == 1.0 {
                outcome.save();
            }
            outcomes.push(outcome);
        }
    }
    if !outcomes.is_empty() {
        println!("\n{}", report::tables(&outcomes));
    }
    if publishes {
        report::publish(&names);
    }
    ExitCode::from(u8::from(outcomes.iter().any(|outcome| outcome.has_failed)))
}
