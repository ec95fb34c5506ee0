//! Files that could not be finished. They are tried again while later events go on.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::jobs::Job;
use super::{Site, WriteMode, recovery};
use crate::component::Activity;

const FIRST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct PendingFinalize {
    site: Arc<Site>,
    /// Their cursors' names, but for those that the job has.
    waiting: Vec<String>,
    pub job: Option<Job<Vec<String>>>,
    last_attempt: Instant,
    pause: Duration,
}

impl PendingFinalize {
    pub fn new(site: &Arc<Site>, waiting: Vec<String>) -> Self {
        Self {
            site: Arc::clone(site),
            waiting,
            job: None,
            last_attempt: Instant::now(),
            pause: FIRST_PAUSE,
        }
    }

    pub fn add(&mut self, names: Vec<String>) {
        if self.waiting.is_empty() && self.job.is_none() {
            self.pause = FIRST_PAUSE;
        }
        self.waiting.extend(names);
    }

    /// Starts an attempt if one is due. With `is_stopping` it is, and its failure is an error.
    pub fn mend(&mut self, waker: &Waker, is_stopping: bool) -> anyhow::Result<()> {
        // Each costs a cursor, so a store that never renames must not be given files for ever.
        let count = self.waiting.len();
        anyhow::ensure!(
            count <= self.site.setup.roll.open_files,
            "{count} files cannot be finished, which is more than may be open"
        );
        let is_due = is_stopping || self.last_attempt.elapsed() >= self.pause;
        if is_due && self.job.is_none() && !self.waiting.is_empty() {
            let (site, names) = (Arc::clone(&self.site), std::mem::take(&mut self.waiting));
            self.job = Some(self.site.start(move || recovery::run(&site, Some(&names))));
        }
        if let Some(left) = Job::reap(&mut self.job, waker)? {
            let count = left.len();
            anyhow::ensure!(
                !is_stopping || count == 0,
                "files left for the next start to finish: {count}"
            );
            self.waiting.extend(left);
            self.last_attempt = Instant::now();
            if let WriteMode::Overlapped { longest_pause, .. } = self.site.setup.manner {
                self.pause = (self.pause * 2).min(longest_pause).max(FIRST_PAUSE);
            }
        }
        Ok(())
    }

    pub fn activity(&self) -> Activity {
        if self.job.is_some() {
            return Activity::Waiting(None);
        }
        let pause = self.pause.saturating_sub(self.last_attempt.elapsed());
        Activity::Idle((!self.waiting.is_empty()).then_some(pause))
    }
}
