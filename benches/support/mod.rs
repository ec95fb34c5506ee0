//! What the benchmarks share.

mod files;
mod process;
mod samples;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub use files::*;
pub use process::*;
pub use samples::Samples;

/// A benchmark that waits longer than this for anything fails, so that the others still run.
const PATIENCE: Duration = Duration::from_secs(180);

/// The share of the usual work to do: `PENSTOCK_BENCH_SCALE`, or all.
pub fn scale() -> f64 {
    std::env::var("PENSTOCK_BENCH_SCALE").map_or(1.0, |text| text.parse().expect("a number"))
}

/// The size of an input at this scale.
pub fn scaled(usual: usize) -> usize {
    (usual as f64 * scale()).ceil() as usize
}

/// How often to repeat a measurement at this scale.
pub fn runs(usual: usize) -> usize {
    if scale() < 1.0 { 1 } else { usual }
}

/// A scratch directory on a real disk, since `/tmp` may be in memory.
pub fn scratch() -> TempDir {
    let parent =
        std::env::var_os("PENSTOCK_BENCH_DIR").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    fs::create_dir_all(&parent).unwrap();
    TempDir::new_in(parent).unwrap()
}

/// A loopback address that nothing listens on.
pub fn free_address() -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.local_addr().unwrap()
}

/// Lets the disk finish what earlier runs left it, such as freeing deleted files.
pub fn settle() {
    rustix::fs::sync();
    std::thread::sleep(Duration::from_millis(200));
}

/// Waits for an agent to bring something about.
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the agent is stuck");
        std::thread::sleep(Duration::from_millis(1));
    }
}
