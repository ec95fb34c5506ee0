//! The steps that are under way, from one recovery to the next error.
//!
//! A step is gathered, encoded, claimed, written and committed, and then the files that it ended
//! are finished. While one step is written, the next is encoded and its claim is synced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::batch::WriteBatch;
use super::buckets::Buckets;
use super::claims::Claims;
use super::linger::Linger;
use super::output::{self, OutputFile, OutputFiles, Written};
use super::pool::Job;
use super::recovery::Unfinished;
use super::retry::FinishRetries;
use super::shared::{Background, Shared};
use super::store_check::StoreCheck;
use crate::channel::{Chain, Events, Ticket};
use crate::component::Activity;
use crate::deliver::commits::{Commits, Step};

/// How long an idle sink keeps its buffers.
const KEEP_BUFFERS: Duration = Duration::from_secs(1);
/// How long unfinished objects may keep a source waiting for room.
const BACKPRESSURE_GRACE: Duration = Duration::from_secs(1);
/// While objects fill, how often the sink looks whether their channel does too.
const BACKPRESSURE_POLL: Duration = Duration::from_millis(200);
/// For so long after its channel was full, a sink takes its producers to be waiting.
const BACKPRESSURE_MEMORY: Duration = Duration::from_millis(50);
/// No step is written while so many files wait to be finished.
const ENDED_FILES: usize = 512;
/// How many steps may be between gathering and their commit, where they can overlap.
const SEALED_STEPS: usize = 2;

/// A step's takes, and how many events they have.
#[derive(Default)]
struct Taken {
    step: Step,
    events: u64,
    ends_file: bool,
}

pub(crate) struct Pipeline {
    shared: Arc<Shared>,
    chain: Chain,
    commits: Commits,
    claims: Claims,
    buckets: Buckets,
    gathered: Taken,
    linger: Linger,
    /// What the last attempt to gather was told to wait.
    pause: Option<Duration>,
    /// Since when the gathered step may have kept a source waiting.
    backpressure_since: Option<Instant>,
    /// The takes of the steps that are being encoded, claimed and written, oldest first.
    sealed: VecDeque<Taken>,
    encoding: Option<Job<WriteBatch>>,
    /// Each with the ticket of its claims, until those are durable.
    claimed: VecDeque<(WriteBatch, Option<Ticket>)>,
    writing: Option<Job<(OutputFiles, WriteBatch, Written)>>,
    /// Lent to the step that is being written.
    files: OutputFiles,
    /// Files to finish, each once so many commits are durable.
    ended: VecDeque<(u64, OutputFile)>,
    finishing: Option<Job<Unfinished>>,
    retries: FinishRetries,
    store_check: StoreCheck,
    is_held_back: bool,
    last_write: Option<Instant>,
}

impl Pipeline {
    /// It takes the `recovery` before it over, unless it fails.
    pub fn new(
        shared: &Arc<Shared>,
        recovery: &mut Option<Job<Unfinished>>,
    ) -> anyhow::Result<Self> {
        let (chain, claims) = (shared.context.channel.chain()?, Claims::new(shared)?);
        Ok(Self {
            chain,
            claims,
            commits: Commits::new(shared.step_bytes(0)),
            buckets: Buckets::new(shared),
            gathered: Taken::default(),
            linger: Linger::new(shared.context.step_period),
            pause: None,
            backpressure_since: None,
            sealed: VecDeque::new(),
            encoding: None,
            claimed: VecDeque::new(),
            writing: None,
            files: OutputFiles::new(),
            ended: VecDeque::new(),
            finishing: None,
            retries: FinishRetries::new(shared, recovery.take()),
            store_check: StoreCheck::new(shared),
            is_held_back: false,
            last_write: None,
            shared: Arc::clone(shared),
        })
    }

    /// Gives the events back to the channel. The result waits until no thread uses the files.
    pub fn abandon(mut self) -> impl FnOnce() + Send + use<> {
        self.set_held_back(false);
        self.shared.set_failure(Background::StoreCheck, None);
        let (writing, finishing, retrying) = (self.writing, self.finishing, self.retries.job);
        move || {
            writing.inspect(|job| job.wait(Duration::MAX));
            for job in finishing.into_iter().chain(retrying) {
                job.wait(Duration::MAX);
            }
        }
    }

    /// Moves every step on as far as it can go. With `is_stopping`, it takes no more events and
    /// ends every file.
    pub fn advance(&mut self, waker: &Waker, is_stopping: bool) -> anyhow::Result<Activity> {
        loop {
            // A sink in a group gets one step a turn.
            if self.commit(waker)? {
                return Ok(Activity::Busy);
            }
            // These come after it, since nothing else would wake the sink for the files that it ended.
            self.commits.settle(waker)?;
            self.finish(waker)?;
            self.retries.poll(waker, is_stopping)?;
            // Writing comes last, since it may block, and the next claim can be synced meanwhile.
            self.claim(waker)?;
            while self.gather(waker, is_stopping)? {
                self.claim(waker)?;
            }
            if !self.write() {
                return Ok(self.rest(waker, is_stopping));
            }
        }
    }

    /// Takes what is ready. Says whether that made a step.
    fn gather(&mut self, waker: &Waker, is_stopping: bool) -> anyhow::Result<bool> {
        let is_serial = self.shared.is_serial();
        let is_whole = self.shared.setup.store.takes_whole_files();
        self.pause = self.linger.pause(Instant::now()).filter(|_| !is_stopping);
        // A sink's only file must be final before the next appears.
        let is_file_ending = is_serial
            && (self.sealed.iter().any(|it| it.ends_file)
                || !self.ended.is_empty() && !fail_point!("pipeline/finish-output-before-next"));
        let is_one_by_one = is_serial && !self.shared.stores_claims();
        let most_sealed = if is_one_by_one { 1 } else { SEALED_STEPS };
        let can_seal = self.sealed.len() < most_sealed && self.encoding.is_none();
        // One more step in memory is worth it only where it keeps other threads busy.
        let is_too_early = !can_seal && (is_serial || is_whole);
        if self.pause.is_some() || is_file_ending || is_too_early || !self.commits.have_room() {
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
        // Until the step before is written, this one has time to grow. But a write on the sink's own
        // thread is the time in which to sync the next claim.
        let is_due = self.sealed.is_empty() || is_full || is_serial && self.can_write();
        if is_empty || !can_seal || !is_due {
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
        let is_behind = is_full || self.has_backpressure();
        (self.linger).note_step(self.gathered.step.bytes(), is_behind, Instant::now());
        self.seal();
        Ok(true)
    }

    fn has_backpressure(&self) -> bool {
        (self.shared.context.channel).was_full_within(BACKPRESSURE_MEMORY)
    }

    fn take(&mut self, waker: &Waker, is_whole: bool) -> anyhow::Result<()> {
        while !self.buckets.is_full {
            let step_bytes = self.shared.step_bytes(self.buckets.count());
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
        let sealed: u64 = self.sealed.iter().map(|taken| taken.events).sum();
        let queued = self.shared.context.channel.stats().events;
        let ready = queued.saturating_sub(sealed + self.gathered.events);
        let room = self.commits.room(&self.gathered.step) as u64;
        ready.max(events.len() as u64).min(room)
    }

    /// Whether events that wait for their files to fill are in someone's way.
    fn must_make_room(&mut self) -> bool {
        // Until then, the channel still counts the events of earlier steps.
        if !self.commits.are_durable() {
            return false;
        }
        let context = &self.shared.context;
        let (held, limits) = (context.channel.stats(), context.channel.limits());
        if (held.events).saturating_add(limits.transaction_capacity as u64) > limits.capacity {
            self.backpressure_since.get_or_insert_with(Instant::now);
        }
        let grace = BACKPRESSURE_GRACE.min(limits.keep_alive / 2);
        (self.backpressure_since).is_some_and(|it| it.elapsed() >= grace)
            || held.events >= limits.capacity / 2
            || held.bytes >= limits.byte_capacity / 2
            || context.pace.is_draining()
    }

    fn seal(&mut self) {
        let mut taken = std::mem::take(&mut self.gathered);
        taken.ends_file = self.buckets.has_rolled();
        let mut batch = self.buckets.seal();
        if taken.step.is_empty() {
            // It holds the step's place in the chain, in case there are cursors to commit.
            taken.step.push(self.chain.take(), &Events::default());
        }
        self.sealed.push_back(taken);
        self.backpressure_since = None;
        self.shared.note_damage();
        self.encoding = Some(if batch.is_plain() {
            Job::done(Ok(batch))
        } else {
            let shared = Arc::clone(&self.shared);
            let encode = move || batch.encode(&shared.pool, shared.cores).map(|()| batch);
            self.shared.spawn(encode)
        });
    }

    /// Claims the step that has been encoded, and looks whether the oldest claim is durable.
    fn claim(&mut self, waker: &Waker) -> anyhow::Result<()> {
        if let Some(mut batch) = Job::poll(&mut self.encoding, waker)? {
            let ticket = self.claims.claim(&mut batch)?;
            if ticket.is_some() && self.has_backpressure() {
                self.claims.hurry();
            }
            self.claimed.push_back((batch, ticket));
            self.correct_offset();
        }
        if let Some((_, pending)) = self.claimed.front_mut()
            && let Some(Poll::Ready(result)) = pending.as_ref().map(|it| it.poll_done(waker))
        {
            *pending = None;
            result?;
        }
        Ok(())
    }

    fn correct_offset(&mut self) {
        if self.shared.is_serial() {
            self.buckets.correct_offset(self.claims.planned_len());
        }
    }

    fn can_write(&self) -> bool {
        let is_durable = |(_, ticket): &(_, Option<Ticket>)| {
            ticket.is_none() || fail_point!("pipeline/claim-before-write")
        };
        self.claimed.front().is_some_and(is_durable)
            && self.writing.is_none()
            && self.ended.len() < ENDED_FILES
    }

    /// Starts to write the oldest step, if it may be. Says whether it did.
    fn write(&mut self) -> bool {
        let can_write = self.can_write();
        let Some((mut batch, _)) = self.claimed.pop_front_if(|_| can_write) else {
            return false;
        };
        let (shared, mut files) = (Arc::clone(&self.shared), std::mem::take(&mut self.files));
        self.writing = Some(self.shared.spawn(move || {
            let written = output::write(&shared, &mut files, &mut batch)?;
            Ok((files, batch, written))
        }));
        true
    }

    /// Commits the step that has been written, and says whether that had events.
    fn commit(&mut self, waker: &Waker) -> anyhow::Result<bool> {
        let Some((files, batch, written)) = Job::poll(&mut self.writing, waker)? else {
            return Ok(false);
        };
        self.files = files;
        let Taken {
            mut step, events, ..
        } = self.sealed.pop_front().unwrap_or_default();
        if events > 0 || !written.cursors.is_empty() {
            for (name, value) in written.cursors {
                if !fail_point!("pipeline/commit-output-length") {
                    step.set_cursor(&name, value)?;
                }
            }
            self.commits.submit(step)?;
            self.last_write = Some(Instant::now());
        }
        let letters = batch.dead_letters.len() as u64;
        self.shared.dead_letters.add(letters);
        self.shared.events_written.add(events - letters);
        let commits = self.commits.submitted();
        (self.ended).extend(written.ended.into_iter().map(|it| (commits, it)));
        if let Some(corrected) = self.claims.note_written(&batch)?
            && let Some((_, ticket)) = self.claimed.front_mut()
        {
            *ticket = Some(corrected);
        }
        self.correct_offset();
        self.buckets.recycle(batch);
        Ok(events > 0)
    }

    fn finish(&mut self, waker: &Waker) -> anyhow::Result<()> {
        loop {
            if let Some(unfinished) = Job::poll(&mut self.finishing, waker)? {
                self.retries.add(unfinished);
            }
            let durable = self.commits.durable();
            let ready = self.ended.partition_point(|(commits, _)| {
                *commits <= durable || fail_point!("pipeline/finish-output-after-commit")
            });
            if ready == 0 || self.finishing.is_some() {
                return Ok(());
            }
            let ended = self.ended.drain(..ready).map(|it| it.1).collect();
            let shared = Arc::clone(&self.shared);
            self.finishing = Some(self.shared.spawn(move || output::finish(&shared, ended)));
        }
    }

    /// Tells the agent whether the events that the sink holds only wait for their files to fill.
    fn set_held_back(&mut self, is_held_back: bool) {
        if std::mem::replace(&mut self.is_held_back, is_held_back) != is_held_back {
            self.shared.counters.set_held_back(is_held_back);
        }
    }

    /// What to report when nothing can move.
    fn rest(&mut self, waker: &Waker, is_stopping: bool) -> Activity {
        let is_gathering = !self.gathered.step.is_empty();
        let mut background = self.retries.activity();
        if self.shared.setup.store.takes_whole_files() {
            let holds_events = is_gathering || !self.sealed.is_empty();
            let next_check = self.store_check.poll(holds_events, waker);
            background = background.and(Activity::Idle(next_check));
            let is_filling = is_gathering && self.sealed.is_empty();
            self.set_held_back(is_filling && !self.store_check.is_failing());
        }
        let is_under_way = !(self.sealed.is_empty()
            && self.commits.are_durable()
            && self.ended.is_empty()
            && self.finishing.is_none());
        // Whatever ends next wakes the sink, and no file could roll before that.
        if is_under_way || self.pause.is_some() {
            return Activity::Waiting(self.pause).and(background);
        }
        let roll = Activity::Idle(self.buckets.time_to_roll()).and(background);
        if is_gathering {
            return Activity::Waiting(Some(BACKPRESSURE_POLL)).and(roll);
        }
        let last_write = self.last_write.filter(|_| !is_stopping);
        let release_in = last_write.and_then(|at| KEEP_BUFFERS.checked_sub(at.elapsed()));
        if release_in.is_none() {
            self.buckets.release();
        }
        Activity::Idle(release_in).and(roll)
    }
}
