//! The channel library, through its public interface.

mod asynchronous;
mod backlog;
mod contract;
mod damage;
mod encoding;
mod examples;
mod file;
mod footprint;
mod format;
mod jobs;
mod many;
mod put_back;
mod readers;
mod retention;
mod search;

use std::fs;
use std::path::{Path, PathBuf};

use penstock::{Channel, FileChannel, FileChannelConfig};
use tempfile::TempDir;

/// Settings that do not depend on how full the machine's disk is.
pub fn config(dir: &Path) -> FileChannelConfig {
    let mut config = FileChannelConfig::new(dir);
    config.minimum_required_space = 0;
    config
}

pub fn open(dir: &Path) -> FileChannel {
    FileChannel::open_with(config(dir)).unwrap()
}

/// Commits one transaction with an event for each number.
pub fn put_numbers(channel: &Channel, numbers: impl IntoIterator<Item = u64>) {
    let mut put = channel.put().unwrap();
    for number in numbers {
        put.put(format!("{number:<100}")).unwrap();
    }
    put.commit().unwrap();
}

pub fn numbers(events: &penstock::channel::Events) -> Vec<u64> {
    let parse = |body| str::from_utf8(body).unwrap().trim_end().parse().unwrap();
    events.iter().map(|event| parse(event.body)).collect()
}

pub fn take_numbers(channel: &Channel, count: usize) -> Vec<u64> {
    let mut take = channel.take().unwrap();
    let events = take.take(count).unwrap();
    take.commit().unwrap();
    numbers(&events)
}

pub fn drain(channel: &Channel) -> Vec<u64> {
    std::iter::repeat_with(|| take_numbers(channel, 1000))
        .take_while(|numbers| !numbers.is_empty())
        .flatten()
        .collect()
}

/// The files of `dir`, in order of name.
pub fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.filter(|path| !path.is_dir()).collect();
    files.sort();
    files
}

/// Its segments, oldest first.
pub fn segments(dir: &Path) -> Vec<PathBuf> {
    let mut files = files(dir);
    files.retain(|path| path.extension().is_some_and(|extension| extension == "seg"));
    files
}

/// A copy of a channel's directory. If the channel is open, that is what `kill -9` would leave.
pub fn copy_of(dir: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for path in files(dir) {
        // Closing the lock file would give up the open channel's lock.
        if !path.ends_with("in_use.lock") {
            fs::copy(&path, copy.path().join(path.file_name().unwrap())).unwrap();
        }
    }
    copy
}
