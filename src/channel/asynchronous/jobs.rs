use std::fmt::Display;
use std::ops::Deref;
use std::time::Duration;

use super::{AsyncChannel, Incoming, Lane};
use crate::channel::jobs::Verdict;
use crate::channel::store::Urgency;
use crate::channel::{Job, JobQueue, Result, RetryPolicy};

/// A [`JobQueue`] for async tasks. Clones share it.
#[derive(Clone)]
pub struct AsyncJobQueue {
    queue: JobQueue,
    /// Apart, so that jobs which end together with the start of others share its sync.
    starting: Lane,
    ending: Lanes,
}

/// Apart, so that jobs which fail together share a sync too.
#[derive(Clone, Default)]
struct Lanes {
    submitting: Lane,
    finishing: Lane,
}

impl AsyncJobQueue {
    /// Like [`JobQueue::new`].
    pub fn new(
        channel: &AsyncChannel,
        dead_letters: &AsyncChannel,
        policy: RetryPolicy,
    ) -> Result<Self> {
        JobQueue::new(channel.blocking(), dead_letters.blocking(), policy).map(Self::from)
    }

    /// Waits for a job. If the future is dropped, a job that was being started for it goes to the
    /// next caller, and no further attempt is counted.
    pub async fn next(&self) -> Result<AsyncJob> {
        let mut caller = self.queue.caller();
        loop {
            let listener = match caller.claim() {
                Ok(job) => {
                    let lanes = self.ending.clone();
                    return Ok(AsyncJob { job, lanes });
                }
                Err(listener) => listener,
            };
            let queue = self.queue.clone();
            let look_again = self.starting.run(move || queue.dispatch()).await?;
            listener.until(look_again).await;
        }
    }

    /// What [`AsyncJobQueue::next`] returns, as a `Stream`. It ends when the channel is closed.
    pub fn jobs(&self) -> Incoming<AsyncJob> {
        let queue = self.clone();
        Incoming::new(move || {
            let queue = queue.clone();
            async move { queue.next().await }
        })
    }
}

impl From<JobQueue> for AsyncJobQueue {
    fn from(queue: JobQueue) -> Self {
        Self {
            queue,
            starting: Lane::default(),
            ending: Lanes::default(),
        }
    }
}

impl std::fmt::Debug for AsyncJobQueue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("AsyncJobQueue").field(&self.queue).finish()
    }
}

/// A [`Job`] for async tasks. Each way to end it takes effect even if its future is dropped; the
/// future only tells when that is durable.
#[must_use = "dropping a job counts as a failed attempt"]
pub struct AsyncJob {
    job: Job,
    lanes: Lanes,
}

impl AsyncJob {
    /// Like [`Job::done`].
    pub fn done(self) -> impl Future<Output = Result<()>> + Send {
        let Self { job, lanes } = self;
        let submitted = lanes
            .submitting
            .start(|| job.submit_done(Urgency::Pipelined));
        async { submitted.await?.await }
    }

    /// Like [`Job::fail`].
    pub fn fail<R: Display>(self, reason: R) -> impl Future<Output = Result<()>> + Send + use<R> {
        self.end(Verdict::Fail(reason.to_string()))
    }

    /// Like [`Job::retry_after`].
    pub fn retry_after(self, delay: Duration) -> impl Future<Output = Result<()>> + Send {
        self.end(Verdict::RetryAfter(delay))
    }

    /// Like [`Job::reject`].
    pub fn reject<R: Display>(self, reason: R) -> impl Future<Output = Result<()>> + Send + use<R> {
        self.end(Verdict::Reject(reason.to_string()))
    }

    fn end(self, verdict: Verdict) -> impl Future<Output = Result<()>> + Send + use<> {
        let (
            job,
            Lanes {
                submitting,
                finishing,
            },
        ) = (self.job, self.lanes);
        let submitted = submitting.start(move || {
            let ending = job.end(verdict, Urgency::Pipelined);
            finishing.start(|| ending.finish())
        });
        async { submitted.await.await }
    }
}

impl Deref for AsyncJob {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl std::fmt::Debug for AsyncJob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("AsyncJob").field(&self.job).finish()
    }
}
