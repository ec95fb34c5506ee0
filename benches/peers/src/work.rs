//! The work that every log is given. `tests/peers/flume/ChannelWork.java` does the same for Flume.

use std::fs;
use std::time::{Duration, Instant};

pub const BODY_BYTES: usize = 256;
pub const MAX_PRODUCERS: usize = 16;
/// The most that is queued in a cycle: 48 MiB.
const ROUND_EVENTS: usize = (48 << 20) / BODY_BYTES;
/// Enough for every log to be writing over files that it has written before.
const WARM_UP_ROUNDS: usize = 4;
const UNTIMED_BATCH: usize = 10_000;

/// Its number among its producer's (8 bytes), its producer (1 byte), and filling.
pub type Body = [u8; BODY_BYTES];

/// A small type, since one is kept for each commit and counts towards the peak memory.
type Millis = f32;

pub fn number_of(body: &[u8]) -> u64 {
    u64::from_le_bytes(*body.first_chunk().unwrap())
}

pub trait Log: Sync {
    /// What one thread commits its batches with.
    fn producer(&self, id: usize) -> Producer<'_>;

    /// Removes up to `most` events durably, shows them to `checker`, and says how many they were.
    fn take(&self, most: usize, checker: &mut Checker) -> usize;

    /// Shows the oldest event to `checker`, and says how many it showed.
    fn peek(&self, _checker: &mut Checker) -> usize {
        panic!("this log is not reopened");
    }

    /// Waits for pipelined commits.
    fn flush(&self) {}

    /// Frees the files of what was taken, if the log needs telling.
    fn reclaim(&self) {}
}

pub type Producer<'a> = Box<dyn FnMut(&[Body]) + Send + 'a>;

/// Makes sure that each producer's events come once and in order.
#[derive(Default)]
pub struct Checker([u64; MAX_PRODUCERS]);

impl Checker {
    pub fn see(&mut self, body: &[u8]) {
        let next = &mut self.0[usize::from(body[8])];
        assert!(body.len() == BODY_BYTES && number_of(body) == *next && body[255] == b'x');
        *next += 1;
    }
}

struct Source<'a> {
    commit: Producer<'a>,
    bodies: Vec<Body>,
    next: u64,
}

impl Source<'_> {
    /// Puts up to `most` events, while `time` lasts. Returns how long each commit took.
    fn put(&mut self, batch: usize, most: usize, time: Duration) -> Vec<Millis> {
        let (start, mut latencies) = (Instant::now(), Vec::new());
        let mut now = start;
        while latencies.len() < most / batch && now - start < time {
            for body in &mut self.bodies[..batch] {
                body[..8].copy_from_slice(&self.next.to_le_bytes());
                self.next += 1;
            }
            (self.commit)(&self.bodies[..batch]);
            let before = std::mem::replace(&mut now, Instant::now());
            latencies.push((now - before).as_secs_f32() * 1000.0);
        }
        latencies
    }
}

/// Adds up the timed parts of a run.
#[derive(Default)]
struct Clock {
    events: usize,
    time: Duration,
    cpu_seconds: f64,
}

impl Clock {
    fn run(&mut self, work: impl FnOnce() -> usize) -> usize {
        let (cpu, start) = (cpu_seconds(), Instant::now());
        let events = work();
        self.time += start.elapsed();
        self.cpu_seconds += cpu_seconds() - cpu;
        self.events += events;
        events
    }

    fn print(&self, name: &str) {
        let seconds = self.time.as_secs_f64();
        println!("{name} {}", self.events as f64 / seconds);
        println!("{name}-cpu {}", self.cpu_seconds / seconds);
    }
}

pub struct Work<'a> {
    pub log: &'a dyn Log,
    pub batch: usize,
    pub threads: usize,
    pub amount: f64,
}

impl Work<'_> {
    /// A queue that keeps up: it is filled and emptied in turn, so its files are reused.
    pub fn cycle(&self) {
        let (mut sources, mut checker) = (self.sources(), Checker::default());
        for _ in 0..WARM_UP_ROUNDS {
            let commits = sources[0].put(UNTIMED_BATCH, ROUND_EVENTS, Duration::MAX);
            self.empty(commits.len() * UNTIMED_BATCH, &mut checker);
        }
        let (mut puts, mut takes, mut latencies) = (Clock::default(), Clock::default(), Vec::new());
        while let Some(left) = self.time().checked_sub(puts.time) {
            let mut queued =
                puts.run(|| self.put(&mut sources, ROUND_EVENTS, left, &mut latencies));
            let left = self.time().saturating_sub(takes.time);
            queued -= takes.run(|| self.take(self.batch, queued, left, &mut checker));
            self.empty(queued, &mut checker);
        }
        puts.print("put");
        takes.print("take");
        print_latencies(latencies);
    }

    /// A backlog that only grows.
    pub fn grow(&self) {
        let (mut sources, mut puts, mut latencies) = (self.sources(), Clock::default(), Vec::new());
        let queued = puts.run(|| self.put(&mut sources, usize::MAX, self.time(), &mut latencies));
        self.empty(queued, &mut Checker::default());
        puts.print("put");
        print_latencies(latencies);
    }

    /// A producer and a taker side by side, until all is taken.
    pub fn together(&self) {
        let (mut sources, mut checker, mut clock) =
            (self.sources(), Checker::default(), Clock::default());
        clock.run(|| {
            std::thread::scope(|scope| {
                let producer = scope
                    .spawn(|| self.put(&mut sources, usize::MAX, self.time(), &mut Vec::new()));
                let taken = self.take(self.batch, usize::MAX, self.time(), &mut checker);
                let put = producer.join().unwrap();
                self.take(self.batch, put - taken, Duration::MAX, &mut checker);
                put
            })
        });
        clock.print("put");
    }

    pub fn fill(&self) {
        self.put(
            &mut self.sources(),
            self.amount as usize,
            Duration::MAX,
            &mut Vec::new(),
        );
    }

    pub fn drain(&self) {
        let (mut clock, mut checker) = (Clock::default(), Checker::default());
        clock.run(|| {
            self.take(
                self.batch,
                self.amount as usize,
                Duration::MAX,
                &mut checker,
            )
        });
        clock.print("take");
    }

    fn time(&self) -> Duration {
        Duration::from_secs_f64(self.amount)
    }

    fn sources(&self) -> Vec<Source<'_>> {
        let source = |id| {
            let mut body = [b'x'; BODY_BYTES];
            body[8] = id as u8;
            Source {
                commit: self.log.producer(id),
                bodies: vec![body; if id == 0 { UNTIMED_BATCH } else { self.batch }],
                next: 0,
            }
        };
        (0..self.threads).map(source).collect()
    }

    fn put(
        &self,
        sources: &mut [Source],
        most: usize,
        time: Duration,
        latencies: &mut Vec<Millis>,
    ) -> usize {
        let before = latencies.len();
        let put = |source: &mut Source| source.put(self.batch, most / self.threads, time);
        let (first, others) = sources.split_first_mut().unwrap();
        std::thread::scope(|scope| {
            let others = others.iter_mut().map(|source| scope.spawn(|| put(source)));
            let threads: Vec<_> = others.collect();
            latencies.extend(put(first));
            latencies.extend(
                threads
                    .into_iter()
                    .flat_map(|thread| thread.join().unwrap()),
            );
        });
        self.log.flush();
        (latencies.len() - before) * self.batch
    }

    fn take(&self, batch: usize, most: usize, time: Duration, checker: &mut Checker) -> usize {
        let (start, mut taken, mut last_event) = (Instant::now(), 0, Duration::ZERO);
        while let elapsed = start.elapsed()
            && taken < most
            && elapsed < time
        {
            assert!(
                elapsed - last_event < Duration::from_secs(60),
                "events were lost"
            );
            if let events @ 1.. = self.log.take(batch, checker) {
                (taken, last_event) = (taken + events, elapsed);
            }
        }
        self.log.flush();
        taken
    }

    fn empty(&self, queued: usize, checker: &mut Checker) {
        assert_eq!(
            self.take(UNTIMED_BATCH, queued, Duration::MAX, checker),
            queued
        );
        self.log.reclaim();
    }
}

fn print_latencies(mut latencies: Vec<Millis>) {
    latencies.sort_unstable_by(Millis::total_cmp);
    for (name, share) in [
        ("p50", 0.5),
        ("p99", 0.99),
        ("p99.9", 0.999),
        ("slowest", 1.0),
    ] {
        let latency = latencies[((latencies.len() - 1) as f64 * share) as usize];
        println!("{name} {latency}");
    }
}

pub fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

pub fn print_peak_memory() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib: f64 = line.unwrap().trim_end_matches("kB").trim().parse().unwrap();
    println!("peak {}", kib / 1024.0);
}
