//! The group commit under shuttle, which chooses how its threads interleave. `docs/testing.md` has
//! the command.
//!
//! Each producer keeps the count of its events in a cursor, and each taker the list of those that it
//! took. So after any power cut, the lists and the queue must hold each counted event just once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::mpsc;
use shuttle::thread;

use super::file::pool::{Pool, Priority};
use super::{Chain, Error, FileChannel, FileChannelConfig, Result, Ticket};
use crate::disk::{Fault, Op, SimDisk, Unsynced};

const EVENTS_EACH: u8 = 4;
/// Three or four fill a segment.
const EVENT_BYTES: usize = 1500;
const PRODUCERS: [&str; 2] = ["blocking producer", "pipelined producer"];
const TAKERS: [&str; 2] = ["blocking taker", "pipelined taker"];

/// The least that each cursor must count after a power cut.
type Known = BTreeMap<&'static str, usize>;

struct Test {
    disk: SimDisk,
    channel: FileChannel,
    /// Shuttle does not see this lock, so taking notes changes no schedule.
    notes: parking_lot::Mutex<Vec<(SimDisk, Known)>>,
}

fn config(disk: &SimDisk) -> FileChannelConfig {
    let mut config = FileChannelConfig::new("/data");
    config.disk = disk.shared();
    config.background_thread = false;
    config.max_file_size = 8 << 10;
    config.minimum_required_space = 0;
    config.limits.keep_alive = Duration::MAX;
    config
}

impl Test {
    /// Notes that `count` of a thread's events are known to be durable as of now.
    fn note(&self, name: &'static str, count: usize) {
        let mut notes = self.notes.lock();
        let mut known = notes.last().map(|note| note.1.clone()).unwrap_or_default();
        let least = known.entry(name).or_default();
        *least = count.max(*least);
        notes.push((self.disk.fork(0), known));
    }

    /// Starts `work` again on a new chain until it succeeds or the channel closes.
    fn persist(&self, name: &str, mut work: impl FnMut(&Chain, Vec<u8>) -> Result<()>) {
        for _ in 0..20 {
            let chain = self.channel.chain();
            match chain.and_then(|chain| work(&chain, chain.cursor(name)?.unwrap_or_default())) {
                Ok(()) | Err(Error::Closed) => return,
                Err(Error::RolledBack | Error::CommitUnknown(_) | Error::Io(_)) => {}
                Err(error) => panic!("{name}: {error}"),
            }
        }
        panic!("{name} gets nowhere");
    }

    fn confirm(&self, name: &'static str, tickets: Vec<(Ticket, usize)>) -> Result<()> {
        // The newest first: it vouches for those before it.
        (tickets.iter().rev())
            .try_for_each(|(ticket, count)| ticket.wait().map(|()| self.note(name, *count)))
    }

    fn produce(&self, producer: u8) {
        let name = PRODUCERS[usize::from(producer)];
        self.persist(name, |chain, mut done| {
            let mut tickets = Vec::new();
            for number in done.len() as u8..EVENTS_EACH {
                let id = producer * EVENTS_EACH + number;
                done.push(id);
                let mut put = chain.put();
                put.put(&[id; EVENT_BYTES])?;
                put.set_cursor(name, done.clone())?;
                if producer == 0 {
                    put.commit()?;
                    self.note(name, done.len());
                } else {
                    tickets.push((put.submit()?, done.len()));
                }
            }
            self.confirm(name, tickets)
        });
    }

    fn take(&self, taker: u8) {
        let (name, mut rolls_back) = (TAKERS[usize::from(taker)], taker == 0);
        self.persist(name, |chain, mut done| {
            let mut tickets = Vec::new();
            while done.len() < EVENTS_EACH.into() {
                let mut take = chain.take();
                let wanted = (usize::from(EVENTS_EACH) - done.len()).min(2);
                for event in take.take_within(wanted, Duration::MAX)?.iter() {
                    let id = event.body[0];
                    assert!(event.body == [id; EVENT_BYTES]);
                    let producer = PRODUCERS[usize::from(id / EVENTS_EACH)];
                    self.note(producer, usize::from(id % EVENTS_EACH) + 1);
                    done.push(id);
                }
                if std::mem::take(&mut rolls_back) {
                    return Err(Error::RolledBack);
                }
                take.set_cursor(name, done.clone())?;
                if taker == 0 {
                    take.commit()?;
                    self.note(name, done.len());
                } else {
                    tickets.push((take.submit()?, done.len()));
                }
            }
            self.confirm(name, tickets)
        });
    }
}

fn check_power_cut(disk: &SimDisk, known: &Known) {
    disk.cut_power_with(Unsynced::Lost);
    disk.restart();
    let channel = FileChannel::open_with(config(disk)).unwrap();
    let cursor = |name: &str| channel.cursor(name).unwrap().unwrap_or_default();
    for (name, least) in known {
        assert!(cursor(name).len() >= *least, "the {name} lost a commit");
    }
    let queued = channel.take().unwrap().take(100).unwrap();
    let mut found: Vec<_> = queued.iter().map(|event| event.body[0]).collect();
    for producer in 0..2 {
        let own = found.iter().filter(|&id| id / EVENTS_EACH == producer);
        assert!(own.is_sorted(), "out of order: {found:?}");
    }
    found.extend(TAKERS.map(cursor).concat());
    found.sort_unstable();
    assert_eq!(found, PRODUCERS.map(cursor).concat());
    assert_eq!(channel.stats().damaged_events, 0);
}

/// Other users of the shared threads: a job that hangs, and a channel that leaves its commits to them.
struct Neighbour {
    hang: mpsc::Sender<()>,
    producer: thread::JoinHandle<()>,
}

impl Neighbour {
    fn start() -> Self {
        let (hang, hanging) = mpsc::channel();
        let job = move |_| _ = hanging.recv();
        Pool::shared().schedule((Priority::Commit, Instant::now()), None, job);
        let producer = thread::spawn(|| {
            let mut config = config(&SimDisk::new(2));
            config.background_thread = true;
            let channel = FileChannel::open_with(config).unwrap();
            for _ in 0..2 {
                let mut put = channel.put().unwrap();
                put.put("event").unwrap();
                let _unawaited = put.submit().unwrap();
                let mut take = channel.take().unwrap();
                assert_eq!(take.take_within(1, Duration::MAX).unwrap().len(), 1);
                let _unawaited = take.submit().unwrap();
            }
        });
        Self { hang, producer }
    }

    fn finish(self) {
        self.producer.join().unwrap();
        drop(self.hang);
    }
}

/// What a fifth thread does meanwhile.
#[derive(Clone, Copy, PartialEq)]
enum Bystander {
    Maintains,
    Closes,
}

fn scenario(bystander: Bystander, fails_a_sync: bool) {
    let (mut rng, disk) = (thread_rng(), SimDisk::new(1));
    let mut config = config(&disk);
    config.background_thread = rng.gen_ratio(3, 4);
    config.memory_bytes = [0, 8 << 10, 1 << 20][rng.gen_range(0..3)];
    // With no background thread, a producer that waits for room would never write its commits.
    if config.background_thread && rng.gen_bool(0.5) {
        config.limits.capacity = 3;
    }
    let has_neighbour = config.background_thread && rng.gen_bool(0.5);
    let test = Arc::new(Test {
        channel: FileChannel::open_with(config).unwrap(),
        disk,
        notes: Default::default(),
    });
    if fails_a_sync {
        let (mut syncs, failing) = (0.., rng.gen_range(0..10));
        test.disk.inject(move |op, _| {
            (matches!(op, Op::Sync | Op::SyncDir) && syncs.next() == Some(failing))
                .then_some(Fault::Io)
        });
    }
    let neighbour = has_neighbour.then(Neighbour::start);
    let jobs: [fn(&Test); 4] = [
        |test| test.produce(0),
        |test| test.produce(1),
        |test| test.take(0),
        |test| test.take(1),
    ];
    let threads = jobs.map(|job| {
        let test = Arc::clone(&test);
        thread::spawn(move || job(&test))
    });
    (0..rng.gen_range(0..120)).for_each(|_| thread::sleep(Duration::ZERO));
    let result = match bystander {
        Bystander::Maintains => test.channel.maintain(),
        Bystander::Closes => test.channel.close(),
    };
    assert!(result.is_ok() || fails_a_sync, "{result:?}");
    let operations = test.disk.operations();
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
    if let Some(neighbour) = neighbour {
        neighbour.finish();
    }
    if bystander == Bystander::Closes {
        // The lock has gone, so another process may be using the files.
        let reading = test.disk.operations() - operations;
        assert!(reading < 8, "{reading} operations came after the close");
    } else {
        TAKERS
            .iter()
            .for_each(|name| test.note(name, EVENTS_EACH.into()));
    }
    test.note(TAKERS[0], 0);
    let notes = std::mem::take(&mut *test.notes.lock());
    let (sample, last) = (rng.gen_range(0..notes.len()), notes.len() - 1);
    for (disk, known) in [&notes[sample], &notes[last]] {
        check_power_cut(&disk.fork(0), known);
    }
}

/// Tries `SIM_SCALE` times 500 schedules: half at random, and half that stall a thread for long.
fn explore(bystander: Bystander, fails_a_sync: bool) {
    let scale = std::env::var("SIM_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let mut config = shuttle::Config::new();
    config.stack_size = 256 << 10;
    let run = move || scenario(bystander, fails_a_sync);
    shuttle::Runner::new(
        RandomScheduler::new_from_seed(1, 250 * scale),
        config.clone(),
    )
    .run(run);
    shuttle::Runner::new(PctScheduler::new_from_seed(1, 4, 250 * scale), config).run(run);
}

#[test]
fn producers_and_takers_move_each_event_once() {
    explore(Bystander::Maintains, false);
}

#[test]
fn a_failed_sync_loses_and_repeats_nothing() {
    explore(Bystander::Maintains, true);
}

#[test]
fn closing_ends_every_wait_and_keeps_every_commit() {
    explore(Bystander::Closes, false);
}

#[test]
fn closing_while_a_sync_fails_ends_every_wait() {
    explore(Bystander::Closes, true);
}
