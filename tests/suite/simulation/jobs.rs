//! A job queue and its dead letters, under crashes, I/O errors and jobs that end the process.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use penstock::channel::Job;
use penstock::disk::{Fault, SimDisk};
use penstock::{FileChannel, FileChannelConfig, JobQueue, Result, RetryPolicy};

use super::explore::explore_schedules;

const JOBS: u8 = 12;
const MAX_ATTEMPTS: u32 = 4;
/// These end the process, always fail, are dropped and are rejected. Of the others, every other one
/// fails once.
const POISON: [u8; 4] = [1, 4, 6, 9];

struct World {
    disk: SimDisk,
    random: Rng,
    /// The last attempt that a worker saw of each job.
    attempts: BTreeMap<u8, u32>,
    succeeded: Vec<u8>,
}

impl World {
    fn open(&self, dir: &str) -> Result<FileChannel> {
        let mut config = FileChannelConfig::new(dir);
        (config.disk, config.background_thread) = (self.disk.shared(), false);
        (config.minimum_required_space, config.max_file_size) = (0, 16 << 10);
        FileChannel::open_with(config)
    }

    /// One life of the process. Says whether it finished the queue.
    fn live(&mut self) -> Result<bool> {
        let (channel, dead_letters) = (self.open("/jobs")?, self.open("/dead")?);
        let mut policy = RetryPolicy::default();
        (policy.max_attempts, policy.first_delay) = (MAX_ATTEMPTS, Duration::ZERO);
        let queue = JobQueue::new(&channel, &dead_letters, policy)?;
        loop {
            let mut running = Vec::new();
            while running.len() < 4
                && let Some(job) = queue.next_within(Duration::ZERO)?
            {
                let before = self.attempts.insert(job.event().body[0], job.attempt());
                assert!(before < Some(job.attempt()), "an attempt was not counted");
                assert!(job.attempt() <= MAX_ATTEMPTS);
                running.push(job);
            }
            if running.is_empty() {
                return Ok(channel.stats().events == 0);
            } else if running.iter().any(|job| job.event().body[0] == POISON[0]) {
                self.disk.cut_power();
                return Ok(false);
            }
            self.random.shuffle(&mut running);
            running.into_iter().try_for_each(|job| self.work(job))?;
        }
    }

    fn work(&mut self, job: Job) -> Result<()> {
        match job.event().body[0] {
            number if number == POISON[1] => job.fail("poison"),
            number if number == POISON[2] => Ok(()),
            number if number == POISON[3] => job.reject("poison"),
            number if number % 2 == 0 && job.attempt() == 1 => job.retry_after(Duration::ZERO),
            number => {
                self.succeeded.push(number);
                job.done()
            }
        }
    }
}

/// Returns the jobs that succeeded and the dead letters, each sorted.
fn run(random: &mut Rng, faults: usize) -> (Vec<u8>, Vec<u8>) {
    let mut world = World {
        disk: SimDisk::new(random.u64(..)),
        random: random.fork(),
        attempts: BTreeMap::new(),
        succeeded: Vec::new(),
    };
    let mut put = world.open("/jobs").unwrap().put().unwrap();
    (0..JOBS).for_each(|number| put.put(&[number]).unwrap());
    put.commit().unwrap();
    for life in 0.. {
        if life < faults {
            let fault = world
                .random
                .choice([Fault::Kill, Fault::PowerCut, Fault::Io]);
            (world.disk).fail_after(world.random.u64(..250), fault.unwrap());
        }
        let is_finished = world.live();
        world.disk.heal();
        world.disk.cut_power();
        world.disk.restart();
        if life >= faults && is_finished.unwrap() {
            break;
        }
        assert!(life < faults + 10, "the queue does not finish");
    }
    let letters = world.open("/dead").unwrap().receive(100, Duration::ZERO);
    let mut dead = Vec::from_iter(letters.unwrap().iter().map(|event| event.body[0]));
    dead.sort_unstable();
    world.succeeded.sort_unstable();
    (world.succeeded, dead)
}

#[test]
fn a_job_that_ends_the_process_takes_no_other_to_dead_letters() {
    explore_schedules(5, |random| {
        let (succeeded, dead) = run(random, 0);
        assert_eq!(dead, POISON);
        assert_eq!(succeeded.len() + dead.len(), usize::from(JOBS));
    });
}

#[test]
fn each_job_succeeds_or_is_a_dead_letter_exactly_once() {
    explore_schedules(50, |random| {
        let (succeeded, dead) = run(random, 8);
        assert!(dead.is_sorted_by(|a, b| a < b), "{dead:?}");
        let is_lost = |number: &u8| !succeeded.contains(number) && !dead.contains(number);
        assert_eq!((0..JOBS).find(is_lost), None);
    });
}
