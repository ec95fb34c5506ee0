//! Asking an object store whether it is there, while events wait in memory for their files to fill.
//!
//! Nothing else would notice an outage before the next roll. The answer affects only health.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::pool::Job;
use super::shared::{Background, Shared};
use crate::component::ErrorKind;

const PERIOD: Duration = Duration::from_secs(3);

pub(crate) struct StoreCheck {
    shared: Arc<Shared>,
    job: Option<Job<()>>,
    /// `None` while the sink holds no events.
    next: Option<Instant>,
    is_failing: bool,
}

impl StoreCheck {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            job: None,
            next: None,
            is_failing: false,
        }
    }

    /// Says how soon to call it again.
    pub fn poll(&mut self, holds_events: bool, waker: &Waker) -> Option<Duration> {
        let now = Instant::now();
        if !holds_events && self.job.is_none() {
            self.next = None;
            self.note(Ok(()));
            return None;
        }
        let next = *self.next.get_or_insert(now + PERIOD);
        if self.job.is_none() && now >= next {
            let shared = Arc::clone(&self.shared);
            self.job = Some(self.shared.pool.spawn(move || {
                let _waiting = shared.waiting_on_store();
                Ok(shared.setup.store.check(&shared.setup.root)?)
            }));
        }
        if let Some(answer) = Job::poll(&mut self.job, waker).transpose() {
            self.note(answer);
            self.next = Some(now + PERIOD);
        }
        let next = self.next.filter(|_| self.job.is_none())?;
        Some(next.saturating_duration_since(now))
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    fn note(&mut self, answer: anyhow::Result<()>) {
        let was_failing = std::mem::replace(&mut self.is_failing, answer.is_err());
        if let (Err(error), false) = (&answer, was_failing) {
            let (sink, remedy) = (&self.shared.context.name, ErrorKind::of(error).remedy());
            tracing::warn!(remedy, "sink {sink}: {error:#}");
        }
        if was_failing || self.is_failing {
            let failure = answer.as_ref().err().map(Into::into);
            self.shared.set_failure(Background::StoreCheck, failure);
        }
    }
}
