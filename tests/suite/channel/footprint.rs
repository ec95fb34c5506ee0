//! What many empty channels cost the process that creates them. A benchmark uses it too.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use penstock::FileChannel;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What the channels added.
#[derive(Debug)]
pub struct Footprint {
    #[allow(dead_code, reason = "only the benchmark judges it")]
    pub time: Duration,
    pub threads: u64,
    pub descriptors: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

/// Opens `count` channels in `dir`. Nothing else may happen in the process meanwhile.
pub fn open_many(dir: &Path, count: u64) -> (Vec<FileChannel>, Footprint) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
    let (before, start) = (held(), Instant::now());
    let open = |number: u64| FileChannel::open(dir.join(number.to_string())).unwrap();
    let channels = (0..count).map(open).collect();
    let (time, after) = (start.elapsed(), held());
    let [threads, descriptors, memory_bytes] =
        [0, 1, 2].map(|index| after[index].saturating_sub(before[index]));
    let footprint = Footprint {
        time,
        threads,
        descriptors,
        memory_bytes,
        disk_bytes: disk_bytes(dir),
    };
    (channels, footprint)
}

/// The process's threads, descriptors and bytes of anonymous memory.
fn held() -> [u64; 3] {
    let count = |dir| fs::read_dir(dir).unwrap().count() as u64;
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let (_, memory) = status.split_once("RssAnon:").unwrap();
    let kib: u64 = memory.split_whitespace().next().unwrap().parse().unwrap();
    [count("/proc/self/task"), count("/proc/self/fd"), kib << 10]
}

/// The blocks of `path` and all below it, as `du` counts them.
pub fn disk_bytes(path: &Path) -> u64 {
    let entries = fs::read_dir(path).into_iter().flatten();
    let below: u64 = entries.map(|it| disk_bytes(&it.unwrap().path())).sum();
    below + fs::metadata(path).unwrap().blocks() * 512
}
