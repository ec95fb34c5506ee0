//! The real driver and channel, against a scripted destination and through crashes.
//!
//! A schedule puts events, polls the sink, serves requests, syncs, stops and crashes in a random
//! order. Then the random faults end, and the sink is polled only when it has asked to be, until its
//! channel is empty.

mod client;
mod server;
mod setup;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use penstock::channel::Signal;
use penstock::disk::SimDisk;
use penstock::internal::component::{Activity, ErrorKind};
use penstock::internal::deliver::driver::{BatchLimits, Driver};
use penstock::internal::deliver::{Context, Sink};
use penstock::{Channel, FileChannel, Limits, MemoryChannel};

use self::client::Client;
use self::server::Server;
use self::setup::{Dedupe, Kind, Results, Setup};
use super::engine::check::{open, small_channel};
use super::explore::{explore_schedules, one_in};
use super::faults::{Crash, Faults};

/// How many events may go to dead letters in a row, without one that is accepted.
const BELIEVED_REFUSALS: usize = 32;

struct World {
    setup: Setup,
    rng: Rng,
    server: Arc<Mutex<Server>>,
    disk: SimDisk,
    backup: Option<(SimDisk, BTreeMap<u32, Kind>)>,
    file_channel: Option<FileChannel>,
    channel: Channel,
    dead_letters: Channel,
    sink: Option<Driver<Client>>,
    signal: Arc<Signal>,
    /// When the sink wants its next poll, unless it is woken.
    due: Option<Instant>,
    starts: usize,
    /// Whether it has failed, stopped or crashed.
    is_disturbed: bool,
    next_number: u32,
    /// The events whose put was acknowledged.
    owed: BTreeMap<u32, Kind>,
    set_aside: Vec<(u32, Kind)>,
}

fn memory(capacity: u64) -> Channel {
    let mut limits = Limits::default();
    (limits.capacity, limits.keep_alive) = (capacity, Duration::ZERO);
    MemoryChannel::new(limits).into()
}

impl World {
    fn new(setup: Setup, rng: &mut Rng) -> Self {
        log::debug!("{setup:?}");
        let mut world = Self {
            server: Arc::new(Mutex::new(Server::new(setup, rng.fork()))),
            disk: SimDisk::new(rng.u64(..)),
            backup: None,
            file_channel: None,
            channel: memory(10_000),
            dead_letters: memory(setup.dead_letter_room),
            sink: None,
            signal: Signal::new(),
            due: None,
            starts: 0,
            is_disturbed: false,
            next_number: 0,
            owed: BTreeMap::new(),
            set_aside: Vec::new(),
            rng: rng.fork(),
            setup,
        };
        world.server.lock().refuses_all = setup.may_refuse_all() && rng.bool();
        world.start();
        world
    }

    fn start(&mut self) {
        if self.setup.has_file_channel {
            let channel = open(&small_channel(&["/c1"]), &self.disk).unwrap();
            self.channel = channel.clone().into();
            self.file_channel = Some(channel);
            if self.setup.crashes && self.server.lock().is_stormy && one_in(&mut self.rng, 3) {
                Faults::inject(&self.disk, &mut self.rng, 60);
                self.server.lock().has_doubt = true;
                self.is_disturbed = true;
            }
        }
        let (channel, dead_letters) = (self.channel.clone(), self.dead_letters.clone().into());
        let mut context = Context::new("k1", channel, self.disk.shared(), dead_letters);
        context.step_bytes = self.setup.step_bytes;
        let (client, server) = (Client::new(&self.server), self.server.clone());
        let driver = Driver::new(context, client).with_rate(self.setup.rate);
        self.sink = Some(driver.with_clock(move || server.lock().now));
        self.due = Some(self.now());
        self.starts += 1;
    }

    fn now(&self) -> Instant {
        self.server.lock().now
    }

    fn crash(&mut self) {
        log::debug!("crash");
        if self.setup.has_file_channel {
            Crash::either(&mut self.rng).strike(&self.disk);
            (self.file_channel, self.channel) = (None, memory(1));
        }
        self.sink = None;
        self.disk.heal();
        self.disk.restart();
        // A token names a batch, and a restored channel does not know the later ones.
        if self.setup.has_file_channel
            && self.setup.dedupe != Dedupe::Token
            && one_in(&mut self.rng, 3)
        {
            let copy = (self.disk.fork(self.rng.u64(..)), self.owed.clone());
            if let Some(backup) = self.backup.replace(copy) {
                log::debug!("the channel is restored from a copy");
                (self.disk, self.owed) = backup;
            }
        }
        (self.server.lock().has_doubt, self.is_disturbed) = (true, true);
        self.start();
    }

    fn put(&mut self, kinds: &[Kind]) {
        let events = Vec::from_iter((self.next_number..).zip(kinds.iter().copied()));
        self.next_number += kinds.len() as u32;
        let committed = self.channel.put().and_then(|mut put| {
            (events.iter()).try_for_each(|(number, kind)| put.put(kind.body(*number)))?;
            put.commit()
        });
        log::debug!("put {events:?}: {committed:?}");
        if committed.is_ok() {
            self.owed.extend(events);
        }
    }

    fn put_at_random(&mut self) {
        if self.setup.has_long_refusals && one_in(&mut self.rng, 6) {
            let mut kinds = vec![Kind::Bad; BELIEVED_REFUSALS + 3];
            kinds.extend(vec![Kind::Good; self.rng.usize(..9)]);
            return self.put(&kinds);
        }
        let count = self.rng.usize(1..8);
        let kind = |_| match self.rng.u8(..16) {
            0 | 1 if self.setup.has_bad_events => Kind::Bad,
            2 if self.setup.has_bad_events => Kind::Invalid,
            _ => Kind::Good,
        };
        let kinds: Vec<_> = (0..count).map(kind).collect();
        self.put(&kinds);
    }

    fn poll(&mut self, is_stopping: bool) -> Result<Activity, ErrorKind> {
        let (sink, waker) = (self.sink.as_mut().unwrap(), self.signal.waker());
        let result = if is_stopping {
            sink.stop(&waker)
        } else {
            sink.poll(&waker)
        };
        log::debug!(
            "poll, stopping: {is_stopping}: {:?}",
            result.as_ref().map_err(|it| format!("{it:#}"))
        );
        let wait = match result {
            Ok(Activity::Busy) => Some(Duration::ZERO),
            Ok(Activity::Waiting(time) | Activity::Idle(time)) => time,
            Err(_) => Some(Duration::from_secs(1)),
        };
        self.due = wait.map(|wait| self.now() + wait);
        self.is_disturbed |= is_stopping || result.is_err();
        if !self.is_disturbed {
            let stats = self.channel.stats();
            assert_eq!(
                stats.delivered_before.0, stats.taken_events,
                "commits are out of order"
            );
        }
        result.map_err(|error| ErrorKind::of(&error))
    }

    fn sync(&self) {
        // A failure is the sink's to meet.
        self.file_channel
            .iter()
            .for_each(|channel| drop(channel.flush()));
    }

    fn read_dead_letters(&mut self) {
        if self.dead_letters.stats().events == 0 {
            return;
        }
        let mut take = self.dead_letters.take().unwrap();
        let letters = take.take(usize::MAX).unwrap();
        self.set_aside
            .extend(letters.iter().map(|letter| Kind::read(letter.body)));
        take.commit().unwrap();
        if self.server.lock().stored.is_empty() {
            let refused = self
                .set_aside
                .iter()
                .filter(|(_, kind)| *kind != Kind::Invalid);
            assert!(
                refused.count() <= BELIEVED_REFUSALS * self.starts,
                "an outage fills the dead letters"
            );
        }
    }

    fn storm(&mut self) {
        for _ in 0..self.rng.usize(10..120) {
            match self.rng.u8(..100) {
                0..8 => self.put_at_random(),
                8..40 => drop(self.poll(false)),
                40..70 => drop(self.server.lock().serve()),
                70..78 => self.sync(),
                78..88 => self.server.lock().now += Duration::from_millis(1 << self.rng.u8(..13)),
                88..91 => self.read_dead_letters(),
                91..94 => drop(self.poll(true)),
                94..97 if self.setup.crashes => self.crash(),
                97 if self.setup.may_refuse_all() => self.server.lock().refuses_all ^= true,
                _ => {}
            }
            if !self.disk.is_running() {
                self.crash();
            }
        }
    }

    /// Runs until the channel is empty. What lasts is the limits, the bad events and `fails_every`.
    fn calm(&mut self) {
        self.disk.heal();
        let mut server = self.server.lock();
        (server.is_stormy, server.refuses_all) = (false, false);
        drop(server);
        self.due = Some(self.now());
        let mut good_events = 0;
        for _ in 0..2000 + 200 * self.next_number {
            if self.signal.wait(Some(Duration::ZERO))
                || self.due.is_some_and(|due| due <= self.now())
            {
                match self.poll(false) {
                    Ok(Activity::Idle(_)) if self.channel.stats().events == 0 => return,
                    // Nothing tells bad events from an outage until a good one comes.
                    Err(ErrorKind::Rejected) => {
                        assert!(self.setup.has_long_refusals || self.setup.dead_letter_room == 1);
                        good_events += 1;
                        assert!(
                            good_events == 1 || !self.setup.goes_one_by_one(),
                            "one good event did not tell"
                        );
                        self.put(&[Kind::Good]);
                    }
                    _ => {}
                }
                self.read_dead_letters();
            } else if !self.server.lock().serve() {
                self.sync();
                match self.signal.wait(Some(Duration::ZERO)) {
                    true => self.due = Some(self.now()),
                    false => self.server.lock().now = self.due.expect("nothing will wake the sink"),
                }
            }
        }
        panic!("livelock, with {} events left", self.channel.stats().events);
    }

    fn check(&mut self) {
        self.read_dead_letters();
        let mut server = self.server.lock();
        // Abandoned requests arrive even now.
        while server.serve() {}
        let mut stored = BTreeSet::new();
        let firsts = Vec::from_iter(
            server
                .stored
                .iter()
                .filter(|number| stored.insert(**number)),
        );
        for (number, kind) in &self.owed {
            let is_kept = stored.contains(number) || self.set_aside.contains(&(*number, *kind));
            assert!(is_kept, "event {number} is lost");
        }
        for (number, kind) in &self.set_aside {
            let is_deserved = *kind != Kind::Good || server.wronged.contains(number);
            assert!(is_deserved, "the good event {number} is a dead letter");
        }
        if self.setup.dedupe != Dedupe::None || !server.has_doubt {
            assert_eq!(
                firsts.len(),
                server.stored.len(),
                "repeats in {:?}",
                server.stored
            );
        }
        // A restored copy brings back events that the other had not delivered yet.
        if self.setup.keeps_order() && self.backup.is_none() {
            assert!(firsts.is_sorted(), "out of order: {firsts:?}");
        }
    }
}

/// A world for the states that random schedules rarely reach. Its only fault is bad events.
fn quiet_world(rng: &mut Rng, dedupe: Dedupe, events: usize, in_flight: usize) -> World {
    let setup = Setup {
        limits: BatchLimits {
            events,
            in_flight,
            ..BatchLimits::default()
        },
        dedupe,
        results: Results::Whole,
        rate: 0,
        step_bytes: 1 << 20,
        splits: false,
        most_events: usize::MAX,
        storm: 0,
        fails_every: None,
        has_long_refusals: true,
        dead_letter_room: 1000,
        ..Setup::random(rng)
    };
    World::new(setup, rng)
}

#[test]
fn one_good_event_gets_the_sink_past_any_run_of_bad_ones() {
    explore_schedules(2, |rng| {
        let mut world = quiet_world(rng, Dedupe::None, 1, 1);
        world.put(&[Kind::Bad; 5 * BELIEVED_REFUSALS]);
        world.calm();
        world.check();
    });
}

#[test]
fn looking_past_bad_events_splits_no_batch_that_may_be_stored() {
    explore_schedules(4, |rng| {
        let mut world = quiet_world(rng, Dedupe::Token, 40, 2);
        world.put(&[[Kind::Bad; 40], [Kind::Good; 40]].concat());
        while world.server.lock().stored.is_empty() {
            world.poll(false).unwrap();
            world.sync();
            while world.server.lock().serve() {}
        }
        // With one request at a time, the stored batch is first sent again as a sample.
        world.server.lock().setup.limits.in_flight = 1;
        world.crash();
        world.calm();
        world.check();
    });
}

#[test]
fn nothing_is_lost_repeated_or_stuck() {
    explore_schedules(400, |rng| {
        let mut world = World::new(Setup::random(rng), rng);
        world.storm();
        world.calm();
        world.check();
    });
}
