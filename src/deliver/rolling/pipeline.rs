//! The steps that are under way, from one recovery to the next error.
//!
//! A step is gathered, encoded, written and committed, and then the files that it ended are
//! finished. Each of these stages serves one step at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Site;
use super::buckets::Buckets;
use super::cadence::Cadence;
use super::jobs::Job;
use super::output::{self, Output, Outputs, Stored};
use super::part::Load;
use super::stragglers::PendingFinalize;
use crate::channel::{Chain, Events};
use crate::component::Activity;
use crate::deliver::commits::{Commits, Step};

/// How long an idle sink keeps its buffers.
const KEEP_BUFFERS: Duration = Duration::from_secs(1);
/// How long unfinished objects may keep a source waiting for room.
const GRACE: Duration = Duration::from_secs(1);
/// While objects fill, how often the sink looks whether their channel does too.
const GLANCE: Duration = Duration::from_millis(200);
/// For so long after its channel was full, a sink takes its producers to be waiting.
const LATELY: Duration = Duration::from_millis(50);
/// No step is written while so many files wait to be finished.
const ENDED_FILES: usize = 512;

/// A step's takes, and how many events they have.
#[derive(Default)]
struct Taken {
    step: Step,
    events: u64,
}

pub(crate) struct Pipeline {
    site: Arc<Site>,
    chain: Chain,
    commits: Commits,
    buckets: Buckets,
    gathered: Taken,
    cadence: Cadence,
    /// What the last attempt to gather was told to wait.
    pause: Option<Duration>,
    /// Since when the gathered step may have kept a source waiting.
    crowded_since: Option<Instant>,
    /// The takes of the steps that are being encoded and written, oldest first.
    sealed: VecDeque<Taken>,
    encoding: Option<Job<Load>>,
    writing: Option<Job<(Outputs, Load, Stored)>>,
    /// Lent to the step that is being written.
    outputs: Outputs,
    /// Files to finish, each once so many commits are durable.
    ended: VecDeque<(u64, Output)>,
    finishing: Option<Job<Vec<String>>>,
    stragglers: PendingFinalize,
    last_write: Option<Instant>,
}

impl Pipeline {
    pub fn new(site: &Arc<Site>, unfinished: Vec<String>) -> anyhow::Result<Self> {
        Ok(Self {
            chain: site.context.channel.chain()?,
            commits: Commits::new(site.step_bytes(0)),
            buckets: Buckets::new(site),
            gathered: Taken::default(),
            cadence: Cadence::new(site.context.step_period),
            pause: None,
            crowded_since: None,
            sealed: VecDeque::new(),
            encoding: None,
            writing: None,
            outputs: Outputs::new(),
            ended: VecDeque::new(),
            finishing: None,
            stragglers: PendingFinalize::new(site, unfinished),
            last_write: None,
            site: Arc::clone(site),
        })
    }

    /// Gives the events back to the channel. The result waits until no thread uses the files.
    pub fn abandon(self) -> impl FnOnce() + Send + use<> {
        let (writing, finishing, mending) = (self.writing, self.finishing, self.stragglers.job);
        move || {
            writing.inspect(|job| job.wait(Duration::MAX));
            for job in finishing.into_iter().chain(mending) {
                job.wait(Duration::MAX);
            }
        }
    }

    /// Moves every step on as far as it can go. With `is_stopping`, it takes no more events and
    /// ends every file.
    pub fn advance(&mut self, waker: &Waker, is_stopping: bool) -> anyhow::Result<Activity> {
        loop {
            // A sink in a group gets one step a turn.
            if self.write(waker)? {
                return Ok(Activity::Busy);
            }
            // These come after it, since nothing else would wake the sink for the files that it ended.
            self.commits.settle(waker)?;
            self.finish(waker)?;
            self.stragglers.mend(waker, is_stopping)?;
            if !self.gather(waker, is_stopping)? {
                return Ok(self.rest(is_stopping));
            }
        }
    }

    /// Takes what is ready. Says whether that made a step.
    fn gather(&mut self, waker: &Waker, is_stopping: bool) -> anyhow::Result<bool> {
        let is_whole = self.site.setup.store.takes_whole_files();
        // A sink's only file must be final before the next appears.
        let must_wait = self.site.is_serial() && !self.ended.is_empty();
        self.pause = self.cadence.pause(Instant::now()).filter(|_| !is_stopping);
        let must_wait = must_wait || self.pause.is_some();
        if must_wait || !self.commits.have_room() || is_whole && self.encoding.is_some() {
            return Ok(false);
        }
        if is_stopping {
            self.buckets.roll_all();
        } else {
            self.buckets.roll_due();
            self.take(waker, is_whole)?;
        }
        let is_empty = self.gathered.step.is_empty() && !self.buckets.has_rolled();
        let is_full = self.buckets.is_full || self.commits.is_full(&self.gathered.step);
        // While the store is busy, a step has time to grow.
        if is_empty || self.encoding.is_some() || self.writing.is_some() && !is_full {
            return Ok(false);
        }
        if is_whole {
            if !(is_full
                || self.buckets.has_rolled()
                || self.buckets.are_empty()
                || self.must_make_room())
            {
                return Ok(false);
            }
            // A take commits whole, and only once all the files that have its events are stored.
            self.buckets.roll_all();
        }
        let is_behind = is_full || self.site.context.channel.was_full_within(LATELY);
        (self.cadence).note_step(self.gathered.step.bytes(), is_behind, Instant::now());
        self.seal();
        Ok(true)
    }

    fn take(&mut self, waker: &Waker, is_whole: bool) -> anyhow::Result<()> {
        while !self.buckets.is_full {
            let step_bytes = self.site.step_bytes(self.buckets.count());
            self.commits.resize_steps(step_bytes);
            let step = &self.gathered.step;
            let Some((mut take, events)) =
                self.commits.take(&self.chain, step, usize::MAX, waker)?
            else {
                break;
            };
            let room_for_more = is_whole.then(|| self.room_for_more(&events));
            let count = self.buckets.add(&events, room_for_more)?;
            if count < events.len() {
                take.give_back_after(count)?;
            }
            if count > 0 {
                self.gathered.step.push(take, &events);
                self.gathered.events += count as u64;
            }
        }
        Ok(())
    }

    /// About how many events the step can still get, from the first of `events` on.
    fn room_for_more(&self, events: &Events) -> u64 {
        let held: u64 = self.sealed.iter().map(|taken| taken.events).sum();
        let held = held + self.gathered.events;
        let ready = self
            .site
            .context
            .channel
            .stats()
            .events
            .saturating_sub(held);
        let room = self.commits.room(&self.gathered.step) as u64;
        ready.max(events.len() as u64).min(room)
    }

    /// Whether events that wait for their files to fill are in someone's way.
    fn must_make_room(&mut self) -> bool {
        // Until then, the channel still counts the events of earlier steps.
        if !self.commits.are_durable() {
            return false;
        }
        let context = &self.site.context;
        let (held, limits) = (context.channel.stats(), context.channel.limits());
        if held
            .events
            .saturating_add(limits.transaction_capacity as u64)
            > limits.capacity
        {
            self.crowded_since.get_or_insert_with(Instant::now);
        }
        let grace = GRACE.min(limits.keep_alive / 2);
        self.crowded_since.is_some_and(|it| it.elapsed() >= grace)
            || held.events >= limits.capacity / 2
            || held.bytes >= limits.byte_capacity / 2
            || context.pace.is_draining()
    }

    fn seal(&mut self) {
        let (mut taken, mut load) = (std::mem::take(&mut self.gathered), self.buckets.seal());
        if taken.step.is_empty() {
            // It holds the step's place in the chain, in case there are cursors to commit.
            taken.step.push(self.chain.take(), &Events::default());
        }
        self.sealed.push_back(taken);
        self.crowded_since = None;
        self.encoding = Some(if load.is_plain() {
            Job::done(Ok(load))
        } else {
            let cores = self.site.cores;
            self.site.start(move || load.encode(cores).map(|()| load))
        });
    }

    /// Commits the step that has been written, and starts on the next. Says whether it committed.
    fn write(&mut self, waker: &Waker) -> anyhow::Result<bool> {
        let mut has_committed = false;
        loop {
            if let Some((outputs, load, stored)) = Job::reap(&mut self.writing, waker)? {
                self.outputs = outputs;
                has_committed |= self.commit(load, stored)?;
            }
            if self.writing.is_some() || self.ended.len() >= ENDED_FILES {
                return Ok(has_committed);
            }
            let Some(mut load) = Job::reap(&mut self.encoding, waker)? else {
                return Ok(has_committed);
            };
            let (site, mut outputs) = (Arc::clone(&self.site), std::mem::take(&mut self.outputs));
            self.writing = Some(self.site.start(move || {
                let stored = output::write(&site, &mut outputs, &mut load)?;
                Ok((outputs, load, stored))
            }));
        }
    }

    fn commit(&mut self, load: Load, stored: Stored) -> anyhow::Result<bool> {
        let Taken { mut step, events } = self.sealed.pop_front().unwrap_or_default();
        if events > 0 || !stored.cursors.is_empty() {
            for (name, value) in stored.cursors {
                step.set_cursor(&name, value)?;
            }
            self.commits.submit(step)?;
            self.last_write = Some(Instant::now());
        }
        let letters = load.dead_letters.len() as u64;
        self.site.events_written.add(events - letters);
        let commits = self.commits.submitted();
        self.ended
            .extend(stored.ended.into_iter().map(|it| (commits, it)));
        if self.site.is_serial() {
            let len = self.outputs.values().map(|it| it.cursor.len).sum();
            self.buckets.correct_offset(len);
        }
        self.buckets.recycle(load);
        Ok(events > 0)
    }

    fn finish(&mut self, waker: &Waker) -> anyhow::Result<()> {
        loop {
            if let Some(unfinished) = Job::reap(&mut self.finishing, waker)? {
                self.stragglers.add(unfinished);
            }
            let durable = self.commits.durable();
            let ready = self
                .ended
                .partition_point(|(commits, _)| *commits <= durable);
            if ready == 0 || self.finishing.is_some() {
                return Ok(());
            }
            let ended = self.ended.drain(..ready).map(|it| it.1).collect();
            let site = Arc::clone(&self.site);
            self.finishing = Some(self.site.start(move || output::finish(&site, ended)));
        }
    }

    /// What to report when nothing can move.
    fn rest(&mut self, is_stopping: bool) -> Activity {
        let is_under_way = !(self.sealed.is_empty()
            && self.commits.are_durable()
            && self.ended.is_empty()
            && self.finishing.is_none());
        let retry = self.stragglers.activity();
        // Whatever ends next wakes the sink, and no file could roll before that.
        if is_under_way || self.pause.is_some() {
            return Activity::Waiting(self.pause).and(retry);
        }
        let roll = Activity::Idle(self.buckets.time_to_roll()).and(retry);
        if !self.gathered.step.is_empty() {
            return Activity::Waiting(Some(GLANCE)).and(roll);
        }
        let since_write = self
            .last_write
            .filter(|_| !is_stopping)
            .map(|at| at.elapsed());
        let release_in = since_write.and_then(|time| KEEP_BUFFERS.checked_sub(time));
        if release_in.is_none() {
            self.buckets.release();
        }
        Activity::Idle(release_in).and(roll)
    }
}
