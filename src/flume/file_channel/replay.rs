//! The transactions that ended after a checkpoint, in the order they did.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::checkpoint::Checkpoint;
use super::files::Log;
use super::reader::{Reader, Step};
use super::record::{Action, Record};
use super::{Pointer, Problem};
use crate::disk::parent_of;

#[derive(Default)]
pub(super) struct Transaction {
    /// Each with its event's size, if that has just been read and found sound.
    pub puts: Vec<(Pointer, Option<u32>)>,
    pub takes: Vec<Pointer>,
    /// Its commit may be among the damaged bytes.
    is_in_doubt: bool,
    /// Some part of it follows the checkpoint. Any one record's order may be damaged.
    is_new: bool,
    /// How many of `puts` the checkpoint lists as open.
    listed_puts: usize,
}

impl Transaction {
    fn add_put(&mut self, at: Pointer, size: Option<u32>) {
        let listed = &self.puts[..self.listed_puts];
        if listed.binary_search_by_key(&at, |(put, _)| *put).is_err() {
            self.puts.push((at, size));
        }
    }
}

/// What is wrong in the logs, by where it starts: where it ends, and what it is.
pub(super) type Flaws = BTreeMap<Pointer, (u32, Problem)>;

/// The logs of one directory, which Flume writes one after another.
struct DirectoryLogs<'a> {
    logs: VecDeque<&'a Log>,
    offset: u32,
    /// The record at `offset` of the first log.
    next: Option<Record>,
}

pub(super) struct Replay<'a> {
    after: i64,
    logs: &'a [Log],
    lanes: Vec<DirectoryLogs<'a>>,
    open: BTreeMap<i64, Transaction>,
    /// Where the last commit of puts lies in each log.
    last_put_commits: BTreeMap<u32, u32>,
    pub flaws: Flaws,
    /// Where the records of each log end.
    pub ends: BTreeMap<u32, u32>,
    /// The puts of transactions that never ended, and the writes that were cut short.
    pub unconfirmed: Vec<Pointer>,
}

impl<'a> Replay<'a> {
    pub fn new(logs: &'a [Log], checkpoint: Option<&Checkpoint>) -> Self {
        let after = checkpoint.map_or(i64::MIN, |checkpoint| checkpoint.order);
        let mut lanes = BTreeMap::new();
        for log in logs {
            let lane = lanes
                .entry(parent_of(&log.file.path))
                .or_insert(DirectoryLogs {
                    logs: VecDeque::new(),
                    offset: log.start_after(after),
                    next: None,
                });
            lane.logs.push_back(log);
        }
        let mut open = BTreeMap::<_, Transaction>::new();
        if let Some(checkpoint) = checkpoint {
            for (id, puts) in &checkpoint.open_puts {
                let transaction = open.entry(*id).or_default();
                transaction.puts = puts.iter().map(|put| (*put, None)).collect();
                transaction.listed_puts = puts.len();
            }
            for (id, takes) in &checkpoint.open_takes {
                open.entry(*id).or_default().takes.clone_from(takes);
            }
            open.values_mut().for_each(|open| open.is_new = true);
        }
        Self {
            after,
            logs,
            lanes: lanes.into_values().collect(),
            open,
            last_put_commits: BTreeMap::new(),
            flaws: Flaws::new(),
            ends: BTreeMap::new(),
            unconfirmed: Vec::new(),
        }
    }

    /// The next transaction that committed. Last come the puts of those that may have.
    pub fn next(&mut self, reader: &mut Reader) -> anyhow::Result<Option<Transaction>> {
        while let Some((at, record)) = self.next_record(reader)? {
            if let Some(problem) = problem_of(&record) {
                self.flaws.insert(at, (at.offset + record.len, problem));
            }
            let (id, is_new) = (record.transaction, record.order > self.after);
            let transaction = self.open.entry(id).or_default();
            transaction.is_new |= is_new;
            match record.action {
                Action::Put(size) => transaction.add_put(at, size),
                Action::Take(put) => transaction.takes.push(put),
                Action::Rollback => drop(self.open.remove(&id)),
                Action::Commit { of_puts } => {
                    if of_puts {
                        self.last_put_commits.insert(at.log, at.offset);
                    }
                    match self.open.remove(&id).filter(|ended| ended.is_new) {
                        // Flume logs no empty transaction, so this one's id may be damaged.
                        Some(ended) if ended.puts.is_empty() && ended.takes.is_empty() => {
                            self.doubt_open_transactions()
                        }
                        Some(ended) => return Ok(Some(ended)),
                        None => {}
                    }
                }
            }
        }
        while let Some((_, mut transaction)) = self.open.pop_first() {
            if !transaction.is_new {
                continue;
            }
            // A put whose id is damaged looks like a transaction of its own that never ends.
            let is_stray = matches!(transaction.puts[..], [(put, _)] if self.may_be_committed(put));
            if transaction.is_in_doubt || is_stray {
                transaction.takes.clear();
                return Ok(Some(transaction));
            }
            (self.unconfirmed).extend(transaction.puts.iter().map(|(put, _)| *put));
        }
        Ok(None)
    }

    /// Whether a commit of puts follows `put` in its directory, which a transaction never leaves.
    fn may_be_committed(&self, put: Pointer) -> bool {
        let dir_of = |id| {
            let log = self.logs.iter().find(|log| log.file.id == id);
            log.map(|log| parent_of(&log.file.path))
        };
        (self.last_put_commits.range(put.log..))
            .any(|(&log, &offset)| Pointer { log, offset } > put && dir_of(log) == dir_of(put.log))
    }

    fn doubt_open_transactions(&mut self) {
        (self.open.values_mut()).for_each(|transaction| transaction.is_in_doubt = true);
    }

    #[inline]
    fn next_record(&mut self, reader: &mut Reader) -> anyhow::Result<Option<(Pointer, Record)>> {
        for index in 0..self.lanes.len() {
            self.fill(index, reader)?;
        }
        let waiting = self.lanes.iter_mut().filter(|lane| lane.next.is_some());
        let Some(lane) = waiting.min_by_key(|lane| lane.next.map(|record| record.order)) else {
            return Ok(None);
        };
        let at = Pointer {
            log: lane.logs[0].file.id,
            offset: lane.offset,
        };
        let record = lane.next.take();
        lane.offset += record.map_or(0, |record| record.len);
        Ok(record.map(|record| (at, record)))
    }

    #[inline]
    fn fill(&mut self, index: usize, reader: &mut Reader) -> anyhow::Result<()> {
        while let lane = &mut self.lanes[index]
            && lane.next.is_none()
            && let Some(&log) = lane.logs.front()
        {
            match reader.step(log, lane.offset)? {
                Step::Record(record) => lane.next = Some(record),
                Step::Gap { end, is_torn_tail } => {
                    let start = std::mem::replace(&mut lane.offset, end);
                    self.note_gap(reader, log, start..end, is_torn_tail)?;
                }
                Step::End => {
                    self.ends.insert(log.file.id, lane.offset);
                    lane.logs.pop_front();
                    lane.offset = lane
                        .logs
                        .front()
                        .map_or(0, |log| log.start_after(self.after));
                }
            }
        }
        Ok(())
    }

    fn note_gap(
        &mut self,
        reader: &mut Reader,
        log: &Log,
        bytes: Range<u32>,
        is_torn_tail: bool,
    ) -> anyhow::Result<()> {
        let following = reader.record(log, bytes.end)?;
        let start = Pointer {
            log: log.file.id,
            offset: bytes.start,
        };
        let problem = if is_torn_tail {
            self.unconfirmed.push(start);
            Problem::TornTail
        } else if following.is_some_and(|(record, _)| record.order <= self.after) {
            Problem::Unreadable
        } else {
            self.doubt_open_transactions();
            Problem::Unknown
        };
        self.flaws.insert(start, (bytes.end, problem));
        Ok(())
    }
}

fn problem_of(record: &Record) -> Option<Problem> {
    match record.action {
        Action::Put(None) => Some(Problem::Unreadable),
        _ => record.is_marred.then_some(Problem::Marred),
    }
}

/// Adds the flaws of a whole log to those that a replay found in its last part.
pub(super) fn find_flaws(reader: &mut Reader, log: &Log, flaws: &mut Flaws) -> anyhow::Result<()> {
    let mut at = Pointer {
        log: log.file.id,
        offset: 0,
    };
    loop {
        let (end, problem) = match reader.step(log, at.offset)? {
            Step::Record(record) => (at.offset + record.len, problem_of(&record)),
            Step::Gap { end, .. } => (end, Some(Problem::Unreadable)),
            Step::End => return Ok(()),
        };
        if let Some(mut problem) = problem {
            // The replay may have begun in the middle of this one.
            let within = at..Pointer { offset: end, ..at };
            for (_, (_, known)) in flaws.extract_if(within, |_, _| true) {
                if known != Problem::Marred {
                    problem = known;
                }
            }
            flaws.insert(at, (end, problem));
        }
        at.offset = end;
    }
}
