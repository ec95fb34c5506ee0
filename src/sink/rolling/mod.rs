//! Writing events to a series of files exactly once, whatever their names and format.
//!
//! A [cursor](cursor::FileCursor) names the open file and how much of it is committed. Each step
//! writes, syncs, and then commits its takes together with the new length. So whatever lies past
//! that length holds events that the channel still has, and [`recovery`] cuts it off.

mod batch;
mod cursor;
mod matcher;
mod output;
mod recovery;
mod tail;

use std::path::PathBuf;
use std::task::Waker;
use std::time::{Duration, Instant};

use self::batch::{Batch, Fit};
pub(crate) use self::cursor::unfinished_file;
use self::output::Output;
use self::recovery::Written;
use super::commits::{Commits, Step};
use super::{Context, Sink, dead_letters};
use crate::channel::Chain;
use crate::codec::serializer::Serializer;
use crate::metrics::{Counter, Counters, Links};
use crate::route::Activity;

/// How long an idle sink keeps its buffers.
const KEEP_BUFFERS: Duration = Duration::from_secs(1);

/// When to go on to the next file.
#[derive(Clone, Copy)]
pub(super) struct Roll {
    pub interval: Option<Duration>,
    pub bytes: Option<u64>,
}

/// Proposes a path for the next file. One that is taken is passed over.
pub(super) type NextPath = Box<dyn FnMut() -> PathBuf + Send>;

pub(super) struct RollingSink {
    context: Context,
    roll: Roll,
    next_path: NextPath,
    is_recovered: bool,
    /// What the last error left in a file.
    abandoned: Option<Written>,
    /// `None` after a rollback.
    chain: Option<Chain>,
    commits: Commits,
    output: Option<Output>,
    /// The file takes no more events, and is finished once its commits are durable.
    is_rolling: bool,
    /// How many events fitted of a take that rolled back because the rest did not.
    fitting_events: Option<usize>,
    batch: Batch,
    last_write: Option<Instant>,
    events_written: Counter,
    dead_letters: Counter,
    files: Links,
}

impl RollingSink {
    pub fn new(
        context: Context,
        counters: &Counters,
        roll: Roll,
        serializer: Serializer,
        next_path: NextPath,
    ) -> Self {
        Self {
            commits: Commits::new(context.step_bytes),
            context,
            roll,
            next_path,
            is_recovered: false,
            abandoned: None,
            chain: None,
            output: None,
            is_rolling: false,
            fitting_events: None,
            batch: Batch::new(serializer, roll.bytes),
            last_write: None,
            events_written: counters.counter("events written"),
            dead_letters: counters.counter("events sent to dead letters"),
            files: counters.flow().links.clone(),
        }
    }

    /// Runs `step` on a recovered sink. If it fails, only the channel's cursor is trusted.
    fn guarded(
        &mut self,
        step: impl FnOnce(&mut Self) -> anyhow::Result<Activity>,
    ) -> anyhow::Result<Activity> {
        self.recover()?;
        step(self).inspect_err(|_| {
            self.abandoned = self.output.take().map(Output::abandon);
            (self.chain, self.fitting_events) = (None, None);
            (self.is_recovered, self.is_rolling) = (false, false);
            self.commits.clear();
            self.batch.release();
            // A group may not poll this sink again for a while, so clean up now. The first error
            // is the one to report, and the next step tries again.
            let _ = self.recover();
        })
    }

    fn deliver(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.commits.settle(waker)?;
        if let Some(output) = &self.output {
            self.is_rolling |= self.time_to_roll() == Some(Duration::ZERO)
                || self.roll.bytes.is_some_and(|bytes| output.len() >= bytes)
                || !self.is_rolling && output.was_disturbed(&self.context)?;
        }
        // A new chain must not get ahead of a commit of the old one, which may yet fail.
        let needs_durable = self.is_rolling || self.chain.is_none();
        if !self.commits.have_room() || needs_durable && !self.commits.are_durable() {
            return Ok(Activity::Waiting(None));
        }
        if self.is_rolling {
            self.finish_file()?;
        }

        let step = self.collect(waker)?;
        if !step.is_empty() {
            self.write(step)?;
        } else if self.chain.is_some() {
            return Ok(self.rest());
        }
        Ok(Activity::Busy)
    }

    /// Takes and serializes whatever is ready and belongs in one file.
    fn collect(&mut self, waker: &Waker) -> anyhow::Result<Step> {
        let chain = self.chain.take();
        let chain = chain.map_or_else(|| self.context.channel.chain(), Ok)?;
        self.batch.begin(self.output.as_ref());
        let mut step = Step::default();
        loop {
            let max_events = self.fitting_events.take().unwrap_or(usize::MAX);
            let Some((take, events)) = self.commits.take(&chain, &step, max_events, waker)? else {
                self.chain = Some(chain);
                return Ok(step);
            };
            // A take commits whole, so one that straddles two files goes back to be taken in parts.
            match self.batch.add(&events, &self.context.dead_letters)? {
                Fit::All => step.push(take, &events),
                Fit::Only(0) => {
                    self.is_rolling = step.is_empty();
                    return Ok(step);
                }
                Fit::Only(count) => {
                    self.fitting_events = Some(count);
                    return Ok(step);
                }
            }
        }
    }

    fn write(&mut self, mut step: Step) -> anyhow::Result<()> {
        self.last_write = Some(Instant::now());
        if self.batch.has_bytes() {
            let output = match &mut self.output {
                Some(output) => output,
                none => {
                    let marker = || [self.context.disk.random(), self.context.disk.random()];
                    let framing = self
                        .batch
                        .container()
                        .map(|container| container.framing(marker()));
                    let created =
                        Output::create(&self.context, &mut self.next_path, framing, &self.files);
                    none.insert(created.inspect_err(|_| self.files.failed.add(1))?)
                }
            };
            output.append(self.batch.bytes(output.framing())?)?;
            step.set_cursor(&cursor::name(&self.context), output.cursor())?;
        }
        let mut letters = self.batch.take_dead_letters();
        dead_letters::send(&self.context, &mut letters)?;
        self.dead_letters.add(letters.len() as u64);
        self.commits.submit(step)?;
        self.events_written.add(self.batch.count() as u64);
        Ok(())
    }

    /// Closes the file, all of whose commits are durable.
    fn finish_file(&mut self) -> anyhow::Result<()> {
        self.is_rolling = false;
        if self.output.take().is_some() {
            cursor::commit(&self.context, None)?;
        }
        Ok(())
    }

    fn time_to_roll(&self) -> Option<Duration> {
        let age = self.output.as_ref()?.age();
        Some(self.roll.interval?.saturating_sub(age))
    }

    /// What to report when the channel is empty.
    fn rest(&mut self) -> Activity {
        let release_in = self
            .last_write
            .and_then(|at| KEEP_BUFFERS.checked_sub(at.elapsed()));
        if release_in.is_none() {
            self.batch.release();
        }
        let timeout = release_in.into_iter().chain(self.time_to_roll()).min();
        if self.commits.are_durable() {
            Activity::Idle(timeout)
        } else {
            Activity::Waiting(timeout)
        }
    }
}

impl Sink for RollingSink {
    fn recover(&mut self) -> anyhow::Result<()> {
        if !self.is_recovered {
            recovery::run(&self.context, self.batch.serializer(), &mut self.abandoned)?;
            self.is_recovered = true;
        }
        Ok(())
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.guarded(|sink| sink.deliver(waker))
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.guarded(|sink| {
            sink.commits.settle(waker)?;
            if !sink.commits.are_durable() {
                return Ok(Activity::Waiting(None));
            }
            sink.finish_file()?;
            sink.batch.release();
            Ok(Activity::Idle(None))
        })
    }
}
