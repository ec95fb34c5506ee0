use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::component::metrics::{Counter, Counters, Metric};
use crate::component::{Error, ErrorKind};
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
    /// Each with whether it was reported since the last listing.
    unreadable: BTreeMap<PathBuf, (Error, bool)>,
    count: Counter,
    read_failures: Counter,
    counters: Counters,
}

impl Reports {
    pub fn new(source: &str, counters: &Counters) -> Self {
        Self {
            source: source.into(),
            said: HashMap::new(),
            unreadable: BTreeMap::new(),
            counters: counters.clone(),
            count: counters.counter(&FILE_WARNINGS),
            read_failures: counters.common().peer_failures.clone(),
        }
    }

    /// `problem` continues a sentence that starts with the path.
    pub fn warn(&mut self, path: &Path, problem: impl Display) {
        self.log(path, None, problem);
    }

    fn log(&mut self, path: &Path, remedy: Option<&str>, problem: impl Display) {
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
            tracing::warn!(
                remedy,
                "source {}: {path:?} {}",
                self.source,
                printable(&problem)
            );
        }
    }

    /// The same for a problem that keeps the file from being read, which makes the source
    /// unhealthy. Each attempt is counted.
    pub fn warn_unreadable(&mut self, path: &Path, kind: ErrorKind, problem: impl Display) {
        let kind = match kind {
            ErrorKind::Other => ErrorKind::BadInput,
            kind => kind,
        };
        self.read_failures.add(1);
        if self.unreadable.len() < REMEMBERED_FILES || self.unreadable.contains_key(path) {
            let error = kind.error(format_args!("{path:?} {problem}"));
            self.counters.set_failure(Some(error.clone()));
            self.unreadable.insert(path.into(), (error, true));
        }
        self.log(
            path,
            kind.remedy().filter(|_| kind != ErrorKind::BadInput),
            problem,
        );
    }

    /// Ends a listing. A file stays unreadable if it was reported since the last one, or if it
    /// `is_left` alone until it changes.
    pub fn review_unreadable(&mut self, is_left: impl Fn(&Path) -> bool) {
        if !self.unreadable.is_empty() {
            (self.unreadable).retain(|path, (_, is_new)| std::mem::take(is_new) || is_left(path));
            self.publish();
        }
    }

    fn publish(&self) {
        let first = self.unreadable.values().next();
        self.counters.set_failure(first.map(|it| it.0.clone()));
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
        if self.unreadable.remove(path).is_some() {
            self.publish();
        }
    }
}
