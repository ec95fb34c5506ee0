//! Reading topics as a member of a consumer group.
//!
//! The owner takes [`Chunk`]s and says when it is [done](Consumer::done) with their records. Only
//! those offsets are ever committed, so whatever else happens, records are at worst read twice.

mod bounds;
mod membership;
mod session;
mod start;
mod state;
mod tag;
mod topics;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::background::{Background, Control, Reporter};
use super::client::ClientSettings;
use super::errors::{no_leader, typed};
use super::record::Decoder;
use crate::component::Error;
use crate::component::metrics::{Counter, Counters, EMPTY_POLLS};
use crate::event::EventBatch;
use crate::ingest::interceptor::Rejection;
use session::Session;
use state::{Progress, State};
pub(super) use topics::Topics;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Options {
    pub client: ClientSettings,
    pub topics: Topics,
    pub decoder: Decoder,
    /// The most records in a chunk.
    pub batch_size: usize,
    pub counters: Counters,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Partition {
    pub topic: String,
    pub index: i32,
}

/// One unbroken pass over a partition, in which offsets only rise.
///
/// Its id goes with every commit. If the group's last commit has another, then another member or
/// an operator has moved the group since, and what was known of the partition no longer holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ReadEpoch {
    pub partition: Partition,
    pub id: u64,
}

/// Consecutive records of one partition.
pub(super) struct Chunk {
    pub epoch: ReadEpoch,
    /// Where the chunk before it ended.
    pub start: u64,
    /// For each event, the offset after its record.
    pub ends: Vec<u64>,
    pub events: EventBatch,
    /// The events that are records which could not be decoded.
    pub rejections: Vec<Rejection>,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.ends.last().copied().unwrap_or(self.start)
    }
}

/// It joins the group when it is first asked for a chunk. It leaves when it is closed, or when
/// nobody has asked for `max.poll.interval.ms` although there was one.
pub(super) struct Consumer {
    shared: Arc<Shared>,
    thread: Background,
    empty_polls: Counter,
}

struct Shared {
    control: Arc<Control>,
    reporter: Arc<Reporter>,
    state: Mutex<State>,
}

impl Consumer {
    /// `resumed` has, for earlier epochs, the records that the owner has and is not done with.
    pub fn start(
        options: Options,
        reporter: &Arc<Reporter>,
        resumed: impl IntoIterator<Item = (ReadEpoch, Range<u64>)>,
    ) -> io::Result<Self> {
        let mut state = State::default();
        for (epoch, undone) in resumed {
            let mut progress = Progress::new(epoch.id, undone.end);
            progress.done = undone.start;
            state.progress.insert(epoch.partition, progress);
        }
        let shared = Arc::new(Shared {
            control: Arc::default(),
            reporter: Arc::clone(reporter),
            state: Mutex::new(state),
        });
        let empty_polls = options.counters.counter(&EMPTY_POLLS);
        let for_thread = Arc::clone(&shared);
        let run = move || run(&options, &for_thread);
        let thread = Background::start("kafka-consumer", &shared.control, run)?;
        Ok(Self {
            shared,
            thread,
            empty_polls,
        })
    }

    /// The next chunk. If there is none, `waker` is woken when there is or the state changes.
    pub fn next(&self, waker: Option<&Waker>) -> Option<Chunk> {
        let mut state = self.shared.state.lock();
        let was_blocked = state.is_full() || !state.is_wanted;
        (state.is_wanted, state.unasked_since) = (true, None);
        let chunk = state.pop();
        if chunk.is_none() {
            state.waiters.add(waker);
            self.empty_polls.add(1);
        }
        if was_blocked {
            self.shared.control.signal.raise();
        }
        chunk
    }

    /// Lets the group's offset move to `end`: the records before it are safe.
    pub fn done(&self, epoch: &ReadEpoch, end: u64) {
        let mut state = self.shared.state.lock();
        if let Some(progress) = state.progress.get_mut(&epoch.partition)
            && progress.id == epoch.id
        {
            let was_committed = !progress.is_uncommitted();
            progress.done = progress.done.max(end);
            if was_committed {
                self.shared.control.signal.raise();
            }
        }
    }

    /// How many records of its partitions it has yet to hand over, or `None` if it cannot tell
    /// yet. `ends` has offsets that partitions are known to have reached, by their numbers.
    pub fn backlog(&self, ends: &[u64]) -> Option<u64> {
        self.shared.state.lock().backlog(ends)
    }

    /// Like [`Consumer::backlog`], but it leaves out the partitions whose ends are not known.
    pub fn lag(&self, ends: &[u64]) -> u64 {
        self.shared.state.lock().lag(ends)
    }

    /// Why it cannot read. It keeps trying.
    pub fn outage(&self) -> Option<Error> {
        let failure = || self.shared.state.lock().failure.clone();
        self.shared.reporter.outage().or_else(failure)
    }

    /// Why it cannot read one of its partitions, while it reads the others.
    pub fn partial_outage(&self) -> Option<Error> {
        let state = self.shared.state.lock();
        let is_ours = |it: &&Partition| state.progress.get(it).is_some_and(|it| it.is_owned);
        let partition = state.leaderless.iter().find(is_ours)?;
        Some(no_leader(&partition.topic, partition.index))
    }

    /// Starts closing, without waiting for it.
    pub fn ask_to_stop(&self) {
        self.shared.control.ask_to_stop();
    }

    /// Commits and leaves the group. Dropping it does the same.
    pub fn close(&self) {
        self.thread.close();
        self.shared.state.lock().waiters.wake_all();
    }
}

fn run(options: &Options, shared: &Shared) {
    let (mut pause, mut first_topics) = (FIRST_PAUSE, None);
    while !shared.control.is_stopping() {
        if !shared.state.lock().is_wanted {
            shared.control.signal.wait(None);
            continue;
        }
        let began = Instant::now();
        let result = Session::new(options, shared, &mut first_topics).and_then(Session::run);
        if let Err(error) = result {
            let failure = typed(&error);
            shared.reporter.warn(&failure.message);
            let mut state = shared.state.lock();
            state.failure = Some(failure);
            state.waiters.wake_all();
            drop(state);
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            shared.control.sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
