//! The channel contract, on a producer, a consumer and a cursor file.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::Config;
use super::outbox::Outbox;
use super::puts::Puts;
use super::takes::Takes;
use crate::channel::cursor_file::CursorFile;
use crate::channel::events::Run;
use crate::channel::queue::{Capacity, Queue};
use crate::channel::store::{Commit, Epoch, Store};
use crate::channel::{Cursors, Error, Limits, Result, Stats, Ticket};
use crate::component;
use crate::component::metrics::{Counter, DEAD_LETTERS, ROLLBACKS};
use crate::connectors::kafka::background::Reporter;
use crate::connectors::kafka::consumer::{Chunk, Consumer};
use crate::connectors::kafka::producer::EVENTS_IN_FLIGHT;
use crate::deliver::dead_letters;
use crate::deliver::dead_letters::DeadLetter;
use crate::disk;
use crate::ingest::SideChannel;
use crate::wal::LogId;

/// How much may await Kafka's acknowledgement.
pub(super) const BYTES_IN_FLIGHT: u64 = 8 << 20;
/// How soon the sources' cursors are saved again. No put waits for that, but a crash repeats those since.
const SAVE_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct KafkaStore {
    id: LogId,
    limits: Limits,
    /// The limits on puts that are under way.
    window: Limits,
    reporter: Arc<Reporter>,
    outbox: Outbox,
    consumer: Arc<Consumer>,
    dead_letters: SideChannel,
    pub file: Arc<CursorFile>,
    pub puts: Arc<Mutex<Puts>>,
    taking: Mutex<Taking>,
    /// A chunk whose dead letters found no room. Locked while chunks move, to keep their order.
    blocked: Mutex<Option<Chunk>>,
    rollbacks: Counter,
    rejected: Counter,
}

struct Taking {
    takes: Takes,
    total: u64,
    is_closed: bool,
}

impl KafkaStore {
    pub fn open(config: Config, path: PathBuf, dead_letters: SideChannel) -> anyhow::Result<Self> {
        let origin = format!("channel {}", config.name);
        let counters = config.producer.counters.clone();
        // Each client has its own view of the brokers.
        let [reporter, for_consumer] = [(); 2].map(|()| Reporter::new(&origin));
        let file = Arc::new(CursorFile::open(disk::os(), path, SAVE_INTERVAL)?);
        let consumer = Arc::new(Consumer::start(config.consumer, &for_consumer, [])?);
        let puts = Arc::<Mutex<Puts>>::default();
        let report = {
            let (puts, file) = (Arc::clone(&puts), Arc::clone(&file));
            let (consumer, counters) = (Arc::clone(&consumer), counters.clone());
            move |delivered_before, failure: Option<&component::Error>| {
                puts.lock().acknowledge(delivered_before, &file);
                let of_consumer = || consumer.outage().or_else(|| consumer.partial_outage());
                counters.set_failure(failure.cloned().or_else(of_consumer));
            }
        };
        let id = LogId(disk::os().random());
        Ok(Self {
            id,
            limits: config.limits,
            window: Limits {
                capacity: EVENTS_IN_FLIGHT as u64,
                byte_capacity: BYTES_IN_FLIGHT,
                ..config.limits
            },
            outbox: Outbox::start(
                config.producer,
                Arc::clone(&reporter),
                dead_letters.clone(),
                report,
            )?,
            consumer,
            reporter,
            dead_letters,
            file,
            puts,
            taking: Mutex::new(Taking {
                takes: Takes::new(id),
                total: 0,
                is_closed: false,
            }),
            blocked: Mutex::default(),
            rollbacks: counters.counter(&ROLLBACKS),
            rejected: counters.counter(&DEAD_LETTERS),
        })
    }

    fn submit_put(&self, commit: Commit) -> Result<Ticket> {
        let mut puts = self.puts.lock();
        if puts.is_closed {
            return Err(Error::Closed);
        }
        let checked = self.file.with_cursors(|all| commit.check_cursors(all));
        // Still under the lock, so that the outbox has the puts in their order.
        if let Err(error) = checked.and_then(|()| self.outbox.send(&commit.put)) {
            puts.room.release(commit.reserved);
            return Err(error);
        }
        Ok(puts.add(commit, &self.file))
    }

    fn submit_take(&self, epoch: Epoch, commit: Commit) -> Result<Ticket> {
        self.epoch()?;
        if !commit.cursors.is_empty() {
            self.file.apply(commit.cursors);
            if let Err(error) = self.file.save() {
                self.give_back(epoch, commit.taken);
                return Err(error);
            }
        }
        let mut taking = self.taking.lock();
        taking.total += taking.takes.acknowledge(&commit.taken);
        taking.takes.report(|it, end| self.consumer.done(it, end));
        Ok(Ticket::done())
    }

    /// Moves a chunk from the consumer to the takers' queue, and says whether there was one.
    fn pull(&self, waker: Option<&Waker>) -> Result<bool> {
        let mut blocked = self.blocked.lock();
        let Some(chunk) = blocked.take().or_else(|| self.consumer.next(waker)) else {
            return Ok(false);
        };
        let letters = chunk.rejections.iter().filter_map(|rejection| {
            let event = chunk.events.get(rejection.index)?;
            Some(DeadLetter::new(event, rejection.reason.clone()))
        });
        let mut letters: Vec<_> = letters.collect();
        let origin = self.reporter.origin();
        if let Err(error) = dead_letters::send_from(origin, &self.dead_letters, &mut letters) {
            *blocked = Some(chunk);
            return Err(Error::Unavailable(format!("{origin}: {error:#}")));
        }
        self.rejected.add(letters.len() as u64);
        let mut taking = self.taking.lock();
        taking.takes.add(chunk);
        taking.takes.report(|it, end| self.consumer.done(it, end));
        Ok(true)
    }

    /// The records that have yet to reach the takers' queue, if that is known.
    fn backlog(&self) -> Option<u64> {
        // A chunk that is on its way is in neither count.
        let blocked = self.blocked.try_lock()?;
        let waiting = blocked.as_ref().map_or(0, |chunk| chunk.ends.len() as u64);
        Some(self.consumer.backlog(&self.outbox.ends.lock())? + waiting)
    }
}

impl Store for KafkaStore {
    fn id(&self) -> LogId {
        self.id
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn epoch(&self) -> Result<Epoch> {
        match self.taking.lock().is_closed {
            true => Err(Error::Closed),
            false => Ok(Epoch::default()),
        }
    }

    fn reserve(&self, _: Epoch, room: Capacity, waker: Option<&Waker>) -> Result<()> {
        self.epoch()?;
        self.puts.lock().room.reserve(room, &self.window, waker)
    }

    fn overfill(&self, _: Epoch, room: Capacity, _: Option<&Waker>) -> Result<()> {
        self.epoch()?;
        self.puts.lock().room.overfill(room);
        Ok(())
    }

    fn release(&self, _: Epoch, room: Capacity) {
        let mut puts = self.puts.lock();
        // Closing has reset the account.
        if !puts.is_closed {
            puts.room.release(room);
        }
    }

    fn take(&self, _: Epoch, mut wanted: Capacity, waker: Option<&Waker>) -> Result<Vec<Run>> {
        self.epoch()?;
        let mut runs = Vec::new();
        loop {
            let mut taking = self.taking.lock();
            taking.takes.queue.take(&mut wanted, None, &mut runs);
            if wanted.events == 0 || wanted.bytes == 0 {
                return Ok(runs);
            } else if runs.is_empty() {
                taking.takes.queue.wait_for_events(waker);
            }
            drop(taking);
            match self.pull(waker) {
                Ok(true) => {}
                Err(error) if runs.is_empty() => return Err(error),
                Ok(false) | Err(_) => return Ok(runs),
            }
        }
    }

    fn give_back(&self, _: Epoch, runs: Vec<Run>) {
        let events = runs.iter().map(|run| run.room().events);
        self.rollbacks.add(events.sum());
        self.taking.lock().takes.queue.give_back(runs);
    }

    fn submit(&self, epoch: Epoch, commit: Commit) -> Result<Ticket> {
        match commit.is_take {
            true => self.submit_take(epoch, commit),
            false => self.submit_put(commit),
        }
    }

    /// It does not wait for the puts that are under way, which an outage holds for any time. They
    /// cannot fail, so a source that misses them only repeats them.
    fn cursors(&self, _: Epoch, prefix: &str) -> Result<Cursors> {
        self.epoch()?;
        Ok(self.file.with_cursors(|all| all.starting_with(prefix)))
    }

    fn stats(&self) -> Stats {
        let put_events = self.puts.lock().total;
        let lag = self.consumer.lag(&self.outbox.ends.lock());
        let has_failed = self.outage().is_some();
        let taking = self.taking.lock();
        Stats {
            has_failed,
            events: taking.takes.held.events + lag,
            bytes: taking.takes.held.bytes,
            delivered_before: taking.takes.delivered_before(),
            put_events,
            taken_events: taking.total,
            ..Stats::default()
        }
    }

    fn is_up_to_date(&self) -> bool {
        let has_sent_all = self.puts.lock().is_empty();
        has_sent_all && self.backlog().is_some()
    }

    fn outage(&self) -> Option<String> {
        let failure = self.outbox.failure().or_else(|| self.consumer.outage());
        let failure = failure.or_else(|| self.consumer.partial_outage());
        failure.map(|failure| failure.message)
    }

    fn oldest_put_at(&self) -> Result<Option<SystemTime>> {
        let oldest = self.taking.lock().takes.queue.oldest();
        Ok(oldest.map(|(_, read_at)| read_at.into()))
    }

    fn close(&self) -> Result<()> {
        if std::mem::replace(&mut self.taking.lock().is_closed, true) {
            return Ok(());
        }
        self.consumer.ask_to_stop();
        self.outbox.ask_to_stop();
        self.puts.lock().close();
        self.taking.lock().takes.queue = Queue::default();
        let saved = self.file.close();
        self.outbox.close();
        self.consumer.close();
        saved
    }
}

impl Drop for KafkaStore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            self.reporter.warn(&error.to_string());
        }
    }
}
