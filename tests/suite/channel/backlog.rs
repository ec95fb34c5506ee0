//! The work of starting and draining does not grow faster than it should with the backlog.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use penstock::disk::{Op, SimDisk};
use penstock::{FileChannel, FileChannelConfig};

use super::{drain, put_numbers, take_numbers};

const MEMORY_BYTES: usize = 64 << 10;

fn config(disk: &SimDisk, has_checkpoints: bool) -> FileChannelConfig {
    let mut config = super::config(Path::new("/data"));
    config.checkpoint_dir = has_checkpoints.then(|| "/checkpoint".into());
    (config.max_file_size, config.memory_bytes) = (32 << 10, MEMORY_BYTES);
    (config.disk, config.background_thread) = (disk.shared(), false);
    config
}

fn killed_with(hundreds: u64, has_checkpoints: bool) -> SimDisk {
    let disk = SimDisk::new(1);
    let channel = FileChannel::open_with(config(&disk, has_checkpoints)).unwrap();
    channel.maintain().unwrap();
    (0..hundreds).for_each(|n| put_numbers(&channel, 100 * n..100 * n + 100));
    disk.kill();
    drop(channel);
    disk.restart();
    disk
}

/// Collects the segment behind each read from now on.
fn watch_reads(disk: &SimDisk) -> Arc<Mutex<Vec<PathBuf>>> {
    let reads = Arc::<Mutex<Vec<_>>>::default();
    let seen = Arc::clone(&reads);
    disk.inject(move |op, path| {
        if op == Op::Read && path.extension().is_some_and(|extension| extension == "seg") {
            seen.lock().unwrap().push(path.to_owned());
        }
        None
    });
    reads
}

#[test]
fn starting_after_a_kill_reads_the_same_however_long_the_backlog() {
    for has_checkpoints in [true, false] {
        let [short, long] = [20, 400].map(|hundreds| {
            let disk = killed_with(hundreds, has_checkpoints);
            let reads = watch_reads(&disk);
            let channel = FileChannel::open_with(config(&disk, has_checkpoints)).unwrap();
            put_numbers(&channel, [0]);
            assert_eq!(take_numbers(&channel, 1), [0]);
            let reads = reads.lock().unwrap().clone();
            assert_eq!(
                BTreeSet::from_iter(&reads).len(),
                2,
                "only the newest and the oldest"
            );
            reads.len()
        });
        assert_eq!(short, long);
    }
}

#[test]
fn a_backlog_many_times_its_memory_stays_on_disk_and_is_read_once_in_order() {
    let disk = SimDisk::new(1);
    let channel = FileChannel::open_with(config(&disk, false)).unwrap();
    (0..200).for_each(|n| put_numbers(&channel, 100 * n..100 * n + 100));
    assert!(channel.stats().bytes > 10 * MEMORY_BYTES as u64);
    let segments = channel.stats().segments as usize;
    let reads = watch_reads(&disk);
    assert!(drain(&channel).into_iter().eq(0..20_000));
    let reads = reads.lock().unwrap();
    assert!(reads.is_sorted());
    // One read for each segment, but for the few whose events fit in memory.
    assert!(
        (segments - 4..=segments).contains(&reads.len()),
        "{} of {segments}",
        reads.len()
    );
}
