//! Channels that stand for a part of a log, or for several logs.

use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::events::Run;
use super::queue::Capacity;
use super::signal::Waiters;
use super::store::{Commit, Epoch, Home, Store};
use super::sync::Mutex;
use super::{Channel, Cursors, Events, Limits, Result, SeqSet, Stats, Ticket};
use crate::wal::{LogId, Seq};

/// The identities that the events of a log had in the memory channel that they were saved from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    opening: LogId,
    /// The first of them is the log's event 0, and so on.
    seqs: SeqSet,
}

impl Origin {
    /// That of a new log which gets these events of one opening, in order.
    pub fn of(events: &Events) -> Option<Self> {
        let (opening, mut seqs) = (events.spans().next()?.0?, SeqSet::default());
        seqs.extend(events.spans().map(|(_, span)| span));
        Some(Self { opening, seqs })
    }

    /// The same for a reader of the memory channel that had this generation.
    pub fn for_reader(&self, generation: u64) -> Self {
        Self {
            opening: LogId(self.opening.0 ^ generation),
            ..self.clone()
        }
    }

    /// The former number of the log's `seq`, and how many events from there on had no gap.
    fn former(&self, seq: Seq) -> Option<(Seq, u64)> {
        let mut skipped = seq.0;
        for range in self.seqs.iter() {
            match skipped.checked_sub(range.end - range.start) {
                Some(rest) => skipped = rest,
                None => return Some((range.start + skipped, range.end - range.start - skipped)),
            }
        }
        None
    }

    /// The log's number for `former`, or for the next event that it has.
    pub fn in_log(&self, former: Seq) -> Seq {
        let earlier = self.seqs.within(Seq(0)..former);
        Seq(earlier.map(|range| range.end - range.start).sum())
    }
}

impl Channel {
    /// This channel, with figures that include the events in `others`. It is only for looking at.
    pub(crate) fn including(&self, others: Vec<Self>) -> Self {
        self.view(View::new(self, others, Seq(u64::MAX), None))
    }

    /// The events of `log` before `end`, for takers whose usage counts as this channel's.
    pub(crate) fn preceded_by(&self, log: &Self, end: Option<Seq>, origin: Option<Origin>) -> Self {
        // Whatever a tool has put after the saved events is not among them.
        let origin = origin.filter(|it| {
            let stats = log.stats();
            end.unwrap_or(stats.delivered_before + stats.events).0 <= it.seqs.len()
        });
        let end = end.or(origin.as_ref().map(|it| Seq(it.seqs.len())));
        self.view(View::new(
            log,
            Vec::new(),
            end.unwrap_or(Seq(u64::MAX)),
            origin,
        ))
    }

    /// This handle with a usage of its own, which also counts as that of `whole`. Takes go through
    /// [`Channel::for_one_taker`].
    pub(crate) fn counted_in(self, whole: &Self) -> Self {
        Self {
            meter: whole.for_one_taker().meter,
            ..self
        }
    }

    /// Whether both are handles of one open channel.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.store, &other.store)
    }

    fn view(&self, view: View) -> Self {
        Self {
            meter: Arc::clone(&self.meter),
            ..Self::new(view)
        }
    }
}

struct View {
    main: Arc<dyn Store>,
    others: Vec<Channel>,
    end: Seq,
    origin: Option<Origin>,
    /// The epoch in which a take last reached the end, and the takers who wait for a rollback.
    exhausted: Mutex<(Option<Epoch>, Waiters)>,
}

impl View {
    fn new(main: &Channel, others: Vec<Channel>, end: Seq, origin: Option<Origin>) -> Self {
        Self {
            main: Arc::clone(&main.store),
            others,
            end,
            origin,
            exhausted: Mutex::default(),
        }
    }

    /// Without the others that are empty, which may have been closed.
    fn all(&self) -> impl Iterator<Item = &Arc<dyn Store>> {
        let others = self.others.iter().filter(|it| it.stats().events > 0);
        others.map(|it| &it.store).chain([&self.main])
    }

    fn as_formerly(&self, runs: Vec<Run>) -> Vec<Run> {
        let Some(origin) = &self.origin else {
            return runs;
        };
        let mut parts = Vec::new();
        for run in runs {
            let mut seqs = run.seqs();
            while let Some((first, len)) = origin.former(seqs.start).filter(|_| !seqs.is_empty()) {
                let mut part = run.slice(seqs.start..seqs.end.min(seqs.start + len));
                seqs.start = part.seqs().end;
                (part.first, part.written_by) = (first, Some(origin.opening));
                parts.push(part);
            }
        }
        parts
    }

    fn as_in_log(&self, runs: &mut [Run]) {
        if let Some(origin) = &self.origin {
            (runs.iter_mut()).for_each(|run| run.first = origin.in_log(run.first));
        }
    }
}

impl Store for View {
    fn id(&self) -> LogId {
        self.main.id()
    }

    fn limits(&self) -> &Limits {
        self.main.limits()
    }

    fn is_durable(&self) -> bool {
        self.main.is_durable()
    }

    fn commits_cursors(&self) -> bool {
        self.main.commits_cursors()
    }

    fn epoch(&self) -> Result<Epoch> {
        self.main.epoch()
    }

    fn reserve(&self, epoch: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        self.main.reserve(epoch, room, waker)
    }

    fn release(&self, epoch: Epoch, room: Capacity) {
        self.main.release(epoch, room);
    }

    fn take(&self, epoch: Epoch, wanted: Capacity, waker: Option<&Waker>) -> Result<Vec<Run>> {
        let mut exhausted = self.exhausted.lock();
        let (mut runs, mut later) = (Vec::new(), Vec::new());
        // Taking and returning later events again and again would keep waking the takers.
        if exhausted.0 != Some(epoch) {
            for run in self.main.take(epoch, wanted, waker)? {
                let seqs = run.seqs();
                if seqs.end <= self.end {
                    runs.push(run);
                    continue;
                }
                let cut = self.end.max(seqs.start);
                runs.extend((cut > seqs.start).then(|| run.slice(seqs.start..cut)));
                later.push(run.slice(cut..seqs.end));
            }
        }
        if !later.is_empty() {
            exhausted.0 = Some(epoch);
            self.main.give_back(epoch, later);
        }
        exhausted.1.add(waker.filter(|_| runs.is_empty()));
        Ok(self.as_formerly(runs))
    }

    fn give_back(&self, epoch: Epoch, mut runs: Vec<Run>) {
        self.as_in_log(&mut runs);
        let mut exhausted = self.exhausted.lock();
        self.main.give_back(epoch, runs);
        exhausted.0 = None;
        exhausted.1.wake_all();
    }

    fn submit(&self, epoch: Epoch, mut commit: Commit) -> Result<Ticket> {
        self.as_in_log(&mut commit.taken);
        // An error returns its events too.
        let submitted = self.main.submit(epoch, commit);
        submitted.inspect_err(|_| self.give_back(epoch, Vec::new()))
    }

    fn hurry(&self) {
        self.main.hurry();
    }

    fn cursors(&self, epoch: Epoch, prefix: &str) -> Result<Cursors> {
        self.main.cursors(epoch, prefix)
    }

    fn stats(&self) -> Stats {
        let mut stats = self.main.stats();
        let before_end = self.end.0.saturating_sub(stats.delivered_before.0);
        stats.events = stats.events.min(before_end);
        if let Some(origin) = &self.origin {
            let former = origin.former(stats.delivered_before);
            stats.delivered_before = former.map_or(Seq(0), |(seq, _)| seq);
        }
        for other in self.others.iter().map(Channel::stats) {
            stats.events += other.events;
            stats.bytes += other.bytes;
            stats.taken_events += other.taken_events;
            stats.damaged_events += other.damaged_events;
            stats.failures += other.failures;
            stats.has_failed |= other.has_failed;
        }
        stats
    }

    fn disk_bytes(&self) -> Result<u64> {
        self.all().map(|store| store.disk_bytes()).sum()
    }

    fn is_up_to_date(&self) -> bool {
        self.main.is_up_to_date()
    }

    fn check_files(&self) {
        self.all().for_each(|store| store.check_files());
    }

    fn outage(&self) -> Option<String> {
        self.all().find_map(|store| store.outage())
    }

    fn disk_state(&self) -> Option<super::DiskState> {
        self.all()
            .filter_map(|it| it.disk_state())
            .reduce(|earlier, mut it| {
                it.is_writing |= earlier.is_writing;
                it.error = it.error.or(earlier.error);
                it
            })
    }

    fn home(&self) -> Option<Home> {
        self.main.home()
    }

    fn oldest_put_at(&self) -> Result<Option<SystemTime>> {
        let times: Result<Vec<_>> = self.all().map(|store| store.oldest_put_at()).collect();
        Ok(times?.into_iter().flatten().min())
    }

    fn history_start_time(&self) -> Result<Option<SystemTime>> {
        self.main.history_start_time()
    }

    /// Whoever opened the logs closes them.
    fn close(&self) -> Result<()> {
        Ok(())
    }
}
