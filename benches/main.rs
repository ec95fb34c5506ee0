//! The benchmarks. `cargo bench` runs them all, and `cargo bench -- NAME...` those named.
//!
//! Each prints a table. Speeds are judged as ratios to something measured in the same run, and a
//! missed target is printed as missed. Files go under `target/tmp`, or `PENSTOCK_BENCH_DIR`.

#[cfg(feature = "net")]
#[path = "../tests/suite/peers/flume.rs"]
mod flume;
#[cfg(feature = "net")]
mod hop;
#[cfg(feature = "net")]
#[path = "../tests/suite/net/client.rs"]
mod http_client;
mod interceptors;
mod library;
#[cfg(feature = "net")]
mod network;
mod pipeline;
mod recovery;
mod support;
mod tools;

use std::process::ExitCode;

const BENCHMARKS: &[(&str, fn())] = &[
    ("pipeline", pipeline::one_channel),
    #[cfg(feature = "net")]
    ("flume", pipeline::beside_flume),
    ("multiplexing", pipeline::four_channels),
    ("interceptors", interceptors::run),
    #[cfg(feature = "net")]
    ("http", network::http),
    #[cfg(feature = "net")]
    ("streams", network::streams),
    #[cfg(feature = "net")]
    ("connections", network::connections),
    #[cfg(feature = "net")]
    ("hop", hop::run),
    ("recovery", recovery::run),
    ("library", library::run),
    ("tools", tools::run),
];

fn main() -> ExitCode {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!(
            "no benchmark is called {unknown:?}; there are: {}",
            names.join(", ")
        );
        return ExitCode::FAILURE;
    }
    for (name, run) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n## {name}\n");
            run();
        }
    }
    ExitCode::SUCCESS
}
