//! Writing events to files exactly once, whatever their store, names and format.
//!
//! A [cursor](FileCursor) names each unfinished file and how much of it is committed. Each step
//! writes, syncs, and then commits its takes together with the new lengths. So whatever lies past
//! those holds events that the channel still has, and [`recovery`] cuts it off.

// Without the `hdfs` sink, only a series of local files is written.
#![cfg_attr(not(feature = "hdfs"), allow(dead_code, unused_imports))]

mod buckets;
mod cadence;
mod cursor;
mod format;
mod jobs;
mod local;
mod matcher;
mod numbers;
mod output;
mod ownership;
mod part;
mod pipeline;
mod recovery;
mod site;
mod store;
mod stragglers;
mod tail;

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::buckets::Sorter;
pub(crate) use self::cursor::unfinished_file;
pub(crate) use self::cursor::{FileCursor, FinalName, Head};
pub(crate) use self::format::Format;
use self::jobs::Job;
pub(crate) use self::local::Local;
pub(crate) use self::numbers::next_number;
use self::pipeline::Pipeline;
use self::site::Site;
pub(crate) use self::store::{FileState, OpenFile, Store};
use super::{Context, Sink};
use crate::component::Activity;
use crate::component::metrics::Counters;

/// How long the agent's start waits for a recovery.
const START_PATIENCE: Duration = Duration::from_secs(10);

/// When a file is finished.
#[derive(Clone, Copy)]
pub(crate) struct Roll {
    pub interval: Option<Duration>,
    /// So long after its last event.
    pub idle: Option<Duration>,
    /// Before an event would take it past this size.
    pub file_bytes: u64,
    /// Once its events' bodies add up to this.
    pub body_bytes: u64,
    pub events: u64,
    /// When it is the least recently used of so many, and another is needed.
    pub open_files: usize,
}

impl Roll {
    pub const NEVER: Self = Self {
        interval: None,
        idle: None,
        file_bytes: u64::MAX,
        body_bytes: u64::MAX,
        events: u64::MAX,
        open_files: usize::MAX,
    };

    /// A setting for which 0 means no limit.
    pub fn limit(value: u64) -> u64 {
        if value == 0 { u64::MAX } else { value }
    }

    /// The same for a time.
    pub fn period(time: Duration) -> Option<Duration> {
        (!time.is_zero()).then_some(time)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum WriteMode {
    /// One file after another, each final before the next appears, all on the sink's own thread.
    Serial,
    /// Many files and several steps at once, with no call to the store on the sink's own thread.
    Overlapped {
        threads: usize,
        /// The most files that one step fills. All are open at once, besides the buckets' own.
        files_per_step: usize,
        /// Between attempts to finish a file.
        longest_pause: Duration,
    },
}

/// Proposes a path for a bucket's next file, and the name that it gets later, given how many
/// attempts have failed. One that is taken is passed over.
pub(crate) type Names = Box<dyn FnMut(&str, u32) -> (PathBuf, Option<FinalName>) + Send>;

pub(crate) struct Setup {
    pub store: Arc<dyn Store>,
    /// The directory that all its files are under.
    pub root: PathBuf,
    /// Without one, there is only one bucket.
    pub sorter: Option<Sorter>,
    pub names: Mutex<Names>,
    pub format: Format,
    pub roll: Roll,
    pub manner: WriteMode,
}

pub(crate) struct RollingSink {
    site: Arc<Site>,
    /// `None` until a recovery has succeeded.
    pipeline: Option<Pipeline>,
    recovery: Option<Job<Vec<String>>>,
}

impl RollingSink {
    pub fn new(context: Context, counters: &Counters, setup: Setup) -> Self {
        Self {
            site: Arc::new(Site::new(context, counters, setup)),
            pipeline: None,
            recovery: None,
        }
    }

    fn start_recovery(&mut self) {
        let (site, wait) = (
            Arc::clone(&self.site),
            self.pipeline.take().map(Pipeline::abandon),
        );
        self.recovery = Some(self.site.start(move || {
            wait.into_iter().for_each(|wait| wait());
            numbers::resume(&site)?;
            loop {
                let unfinished = recovery::run(&site, None)?;
                if !ownership::inherit(&site)? {
                    return Ok(unfinished);
                }
            }
        }));
    }

    /// The pipeline, unless its recovery takes longer than `patience`.
    fn recovered(
        &mut self,
        patience: Duration,
        waker: &Waker,
    ) -> anyhow::Result<Option<&mut Pipeline>> {
        if self.pipeline.is_none() && self.recovery.is_none() {
            self.start_recovery();
        }
        self.recovery.iter().for_each(|job| job.wait(patience));
        if let Some(unfinished) = Job::reap(&mut self.recovery, waker)? {
            self.pipeline = Some(Pipeline::new(&self.site, unfinished)?);
        }
        Ok(self.pipeline.as_mut())
    }

    /// If it fails, only the cursors are trusted.
    fn advance(&mut self, waker: &Waker, is_stopping: bool) -> anyhow::Result<Activity> {
        let Some(pipeline) = self.recovered(Duration::ZERO, waker)? else {
            return Ok(Activity::Waiting(None));
        };
        let activity = pipeline.advance(waker, is_stopping);
        if activity.is_err() {
            // A group may not poll this sink again for a while, so clean up now. The first error
            // is the one to report, and the next step tries again.
            self.start_recovery();
            let _ = self.recovered(Duration::ZERO, waker);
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
        self.recovered(START_PATIENCE, Waker::noop()).map(drop)
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.advance(waker, false)
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.advance(waker, true)
    }
}
