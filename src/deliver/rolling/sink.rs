//! The sink: a recovery, then a pipeline until it fails, and so on.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::pipeline::Pipeline;
use super::pool::Job;
use super::recovery::{Recovery, Unfinished};
use super::shared::Shared;
use super::{Setup, adoption, numbers};
use crate::component::Activity;
use crate::component::metrics::Counters;
use crate::deliver::{Context, Sink};

/// How long new events wait for old files to be finished. Nothing but the order in which files get
/// their final names depends on that.
const RECOVERY_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct RollingSink {
    shared: Arc<Shared>,
    /// `None` until a recovery has succeeded, or has been slow to.
    pipeline: Option<Pipeline>,
    recovery: Option<Job<Unfinished>>,
    /// When the recovery knew its files, so that it could not take new ones for those.
    listed_at: Arc<OnceLock<Instant>>,
}

impl RollingSink {
    pub fn new(context: Context, counters: &Counters, setup: Setup) -> Self {
        Self {
            shared: Arc::new(Shared::new(context, counters, setup)),
            pipeline: None,
            recovery: None,
            listed_at: Arc::default(),
        }
    }

    fn start_recovery(&mut self) {
        let wait = self.pipeline.take().map(Pipeline::abandon);
        self.listed_at = Arc::default();
        let (shared, listed_at) = (Arc::clone(&self.shared), Arc::clone(&self.listed_at));
        self.recovery = Some(self.shared.spawn(move || {
            wait.into_iter().for_each(|wait| wait());
            numbers::resume(&shared)?;
            adoption::adopt(&shared)?;
            let recovery = Recovery::of_all(&shared)?;
            listed_at.get_or_init(Instant::now);
            recovery.run(&shared)
        }));
    }

    /// The pipeline, unless it still has to wait for the recovery after `timeout`.
    fn pipeline(
        &mut self,
        timeout: Duration,
        waker: &Waker,
    ) -> anyhow::Result<Option<&mut Pipeline>> {
        if self.pipeline.is_none() {
            if self.recovery.is_none() {
                self.start_recovery();
            }
            self.recovery.iter().for_each(|job| job.wait(timeout));
            if let Some(unfinished) = Job::poll(&mut self.recovery, waker)? {
                let mut ended = Some(Job::done(Ok(unfinished)));
                self.pipeline = Some(Pipeline::new(&self.shared, &mut ended)?);
            } else if (self.listed_at.get()).is_some_and(|at| at.elapsed() >= RECOVERY_WAIT) {
                self.pipeline = Some(Pipeline::new(&self.shared, &mut self.recovery)?);
            }
        }
        Ok(self.pipeline.as_mut())
    }

    /// If it fails, only the cursors are trusted.
    fn advance(&mut self, waker: &Waker, is_stopping: bool) -> anyhow::Result<Activity> {
        let Some(pipeline) = self.pipeline(Duration::ZERO, waker)? else {
            return Ok(Activity::Waiting(Some(RECOVERY_WAIT / 3)));
        };
        let activity = pipeline.advance(waker, is_stopping);
        if activity.is_err() && !fail_point!("pipeline/recover-after-error") {
            // A group may not poll this sink again for a while, so clean up now. The first error
            // is the one to report, and the next step tries again.
            self.start_recovery();
            let _ = self.pipeline(Duration::ZERO, waker);
        }
        activity
    }
}

impl Drop for RollingSink {
    /// A call that outlived the sink could write behind the back of its successor.
    fn drop(&mut self) {
        let wait = self.pipeline.take().map(Pipeline::abandon);
        wait.into_iter().for_each(|wait| wait());
        self.recovery.iter().for_each(|job| job.wait(Duration::MAX));
    }
}

impl Sink for RollingSink {
    fn recover(&mut self) -> anyhow::Result<()> {
        self.pipeline(RECOVERY_WAIT, Waker::noop()).map(drop)
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.advance(waker, false)
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.advance(waker, true)
    }
}
