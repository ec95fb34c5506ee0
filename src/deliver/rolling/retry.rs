//! Files that could not be finished. They are tried again while later events go on.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::WriteMode;
use super::pool::Job;
use super::recovery::{Recovery, Unfinished};
use super::shared::{Background, Shared};
use crate::component::{Activity, Backoff, ErrorKind};

/// For so long after a first failure, an agent that is to end once it is idle waits for the files.
/// HDFS may need several attempts to recover a lease.
const DRAIN_TIME: Duration = Duration::from_secs(30);

pub(crate) struct FinishRetries {
    shared: Arc<Shared>,
    /// The files' ids, but for those that the job has.
    waiting: Vec<u64>,
    pub job: Option<Job<Unfinished>>,
    /// The kind of the last attempt's failure.
    kind: ErrorKind,
    failing_since: Option<Instant>,
    backoff: Backoff,
    last_attempt: Instant,
    pause: Duration,
}

impl FinishRetries {
    /// It goes on from a `recovery`, which may still be under way.
    pub fn new(shared: &Arc<Shared>, recovery: Option<Job<Unfinished>>) -> Self {
        Self {
            shared: Arc::clone(shared),
            waiting: Vec::new(),
            job: recovery,
            kind: ErrorKind::Other,
            failing_since: None,
            backoff: match shared.setup.mode {
                WriteMode::Serial => Backoff::default(),
                WriteMode::Concurrent { longest_pause, .. } => {
                    Backoff::new(Backoff::FIRST, longest_pause.max(Duration::from_secs(1)))
                }
            },
            last_attempt: Instant::now(),
            pause: Duration::ZERO,
        }
    }

    pub fn add(&mut self, files: Unfinished) {
        self.waiting.extend(files.ids);
    }

    /// Starts an attempt if one is due. With `is_stopping` it is, and its failure is an error.
    pub fn poll(&mut self, waker: &Waker, is_stopping: bool) -> anyhow::Result<()> {
        let is_due = is_stopping || self.last_attempt.elapsed() >= self.pause;
        // Each costs a cursor, so a store that never renames must not be given files for ever.
        self.check_count()?;
        if is_due && self.job.is_none() && !self.waiting.is_empty() {
            let (shared, ids) = (Arc::clone(&self.shared), std::mem::take(&mut self.waiting));
            let retry = move || Recovery::of_some(&shared, &ids)?.run(&shared);
            self.job = Some(self.shared.spawn(retry));
        }
        let Some(Unfinished { ids, cause }) = Job::poll(&mut self.job, waker)? else {
            return Ok(());
        };
        self.kind = cause.as_ref().map_or(ErrorKind::Other, |it| it.kind);
        if is_stopping && !ids.is_empty() {
            let message = format!("files left for the next start to finish: {}", ids.len());
            return Err(self.kind.error(message).into());
        }
        if cause.is_some() {
            self.failing_since.get_or_insert_with(Instant::now);
        } else {
            self.failing_since = None;
            self.backoff.reset();
        }
        self.shared.set_failure(Background::Finishing, cause);
        self.waiting.extend(ids);
        (self.last_attempt, self.pause) = (Instant::now(), self.backoff.next_pause());
        self.check_count()
    }

    fn check_count(&self) -> anyhow::Result<()> {
        let count = self.waiting.len();
        if count > self.shared.setup.roll.open_files {
            let message =
                format!("{count} files cannot be finished, which is more than may be open");
            return Err(self.kind.error(message).into());
        }
        Ok(())
    }

    pub fn activity(&self) -> Activity {
        if self.job.is_some() {
            return Activity::Waiting(None);
        }
        let pause = self.pause.saturating_sub(self.last_attempt.elapsed());
        let drain_time = (self.failing_since).and_then(|at| DRAIN_TIME.checked_sub(at.elapsed()));
        match drain_time.filter(|_| self.shared.context.pace.is_draining()) {
            Some(left) => Activity::Waiting(Some(pause.min(left))),
            None => Activity::Idle((!self.waiting.is_empty()).then_some(pause)),
        }
    }
}
