use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;

use crate::component::metrics::{Counter, Counters, Metric};
use crate::config::printable;

const FILE_WARNINGS: Metric = Metric::counter(
    "file_warnings_total",
    ["file warning", "file warnings"],
    "Warnings about input files.",
);

/// Past this many files, a warning may be repeated.
const REMEMBERED_FILES: usize = 100_000;

/// Warns of what is wrong with a file, once rather than at every attempt.
pub(crate) struct Reports {
    source: String,
    /// For each file, checksums of what was said of it.
    said: HashMap<OsString, Vec<u32>>,
    count: Counter,
    read_failures: Counter,
    counters: Counters,
}

impl Reports {
    pub fn new(source: &str, counters: &Counters) -> Self {
        Self {
            source: source.into(),
            said: HashMap::new(),
            counters: counters.clone(),
            count: counters.counter(&FILE_WARNINGS),
            read_failures: counters.flow().peer_failures.clone(),
        }
    }

    /// `problem` continues a sentence that starts with the path.
    pub fn warn(&mut self, path: &Path, problem: impl Display) {
        if self.said.len() >= REMEMBERED_FILES {
            self.said.clear();
        }
        let problem = problem.to_string();
        let checksum = crc32fast::hash(problem.as_bytes());
        let said = self.said.entry(path.into()).or_default();
        if !said.contains(&checksum) {
            said.insert(0, checksum);
            said.truncate(4);
            self.count.add(1);
            tracing::warn!("source {}: {path:?} {}", self.source, printable(&problem));
        }
    }

    /// The same for a problem that keeps the file from being read. Each attempt is counted.
    pub fn warn_unreadable(&mut self, path: &Path, problem: impl Display) {
        self.read_failures.add(1);
        self.warn(path, problem);
    }

    /// The same for a file that is gone unread, with its unread bytes if they are known.
    pub fn lose(&mut self, path: &Path, bytes: Option<u64>, problem: impl Display) {
        self.counters.report_loss(&path.to_string_lossy(), bytes);
        self.clear(path);
        self.warn(path, problem);
    }

    /// The next problem with `path` is news again.
    pub fn clear(&mut self, path: &Path) {
        self.said.remove(path.as_os_str());
    }
}
