//! Job queues. `simulation::jobs` crashes them.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use penstock::channel::{ATTEMPTS_HEADER, Job, REASON_HEADER, Seek};
use penstock::disk::{Op, SimDisk};
use penstock::{
    AsyncChannel, AsyncJobQueue, Channel, Error, FileChannel, JobQueue, Limits, MemoryChannel,
    RetryPolicy,
};

use super::{config, copy_of, drain, open, put_numbers};

const HOUR: Duration = Duration::from_secs(3600);
const LONG: Duration = Duration::from_secs(30);

fn policy(max_attempts: u32) -> RetryPolicy {
    let mut policy = RetryPolicy::default();
    (policy.max_attempts, policy.first_delay) = (max_attempts, Duration::ZERO);
    policy
}

fn memory(capacity: u64) -> MemoryChannel {
    let mut limits = Limits::default();
    limits.capacity = capacity;
    MemoryChannel::new(limits)
}

fn number(job: &Job) -> u64 {
    let text = str::from_utf8(job.event().body).unwrap();
    text.trim_end().parse().unwrap()
}

fn next(queue: &JobQueue, expected: (u64, u32)) -> Job {
    let job = queue.next_within(LONG).unwrap().unwrap();
    assert_eq!((number(&job), job.attempt()), expected);
    job
}

fn is_idle(queue: &JobQueue) -> bool {
    queue.next_within(Duration::ZERO).unwrap().is_none()
}

/// The reason and attempts of each dead letter.
fn letters(channel: &Channel) -> Vec<String> {
    let batch = channel.receive(100, Duration::ZERO).unwrap();
    let describe = |event: penstock::EventRef| {
        let values = [REASON_HEADER, ATTEMPTS_HEADER].map(|name| event.headers.get(name).unwrap());
        values.join(" after ")
    };
    batch.iter().map(describe).collect()
}

#[test]
fn a_job_that_was_given_back_waits_its_delay_while_others_go_on() {
    let (channel, dead) = (memory(10), memory(10));
    let queue = JobQueue::new(&channel, &dead, policy(2)).unwrap();
    put_numbers(&channel, 0..3);
    next(&queue, (0, 1)).retry_after(Duration::MAX).unwrap();
    let (job, other) = (next(&queue, (1, 1)), next(&queue, (2, 1)));
    let (start, delay) = (Instant::now(), Duration::from_millis(30));
    job.retry_after(delay).unwrap();
    other.done().unwrap();
    let job = next(&queue, (1, 2));
    assert!(start.elapsed() >= delay && job.is_last_attempt());
    job.fail("é".repeat(1000)).unwrap();
    assert_eq!(letters(&dead), ["é".repeat(128) + " after 2"]);
    assert!(is_idle(&queue) && channel.stats().events == 1);
}

#[test]
fn attempts_and_delays_survive_a_kill() {
    let [dir, dead] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (channel, dead) = (open(dir.path()), open(dead.path()));
    let queue = JobQueue::new(&channel, &dead, policy(5)).unwrap();
    put_numbers(&channel, 0..3);
    next(&queue, (0, 1)).retry_after(HOUR).unwrap();
    let _running = next(&queue, (1, 1));

    let copy = copy_of(dir.path());
    let channel = open(copy.path());
    let queue = JobQueue::new(&channel, &dead, policy(5)).unwrap();
    next(&queue, (1, 2)).done().unwrap();
    next(&queue, (2, 1)).done().unwrap();
    assert!(is_idle(&queue));

    // The record of an event that leaves in another way goes too.
    drop(queue);
    assert_eq!(drain(&channel), [0]);
    assert!(is_idle(&JobQueue::new(&channel, &dead, policy(5)).unwrap()));
    let cursors = channel.chain().unwrap().cursors("").unwrap();
    assert_eq!(cursors.iter().count(), 0);
}

#[test]
fn each_reader_has_its_own_attempts_and_a_seek_ends_its_jobs() {
    let [dir, dead] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (channel, dead) = (open(dir.path()), open(dead.path()));
    let readers = ["a", "b"].map(|name| channel.reader(name).unwrap());
    let [a, b] = readers
        .each_ref()
        .map(|it| JobQueue::new(it, &dead, policy(2)).unwrap());
    put_numbers(&channel, 0..2);
    next(&a, (0, 1)).fail("a").unwrap();
    next(&b, (0, 1)).reject("b").unwrap();
    next(&a, (0, 2)).fail("a").unwrap();
    assert_eq!(letters(&dead), ["b after 1", "a after 2"]);

    next(&a, (1, 1)).retry_after(HOUR).unwrap();
    let overtaken = next(&b, (1, 1));
    for reader in &readers {
        reader.seek(Seek::Seq(penstock::Seq(1))).unwrap();
    }
    assert!(matches!(overtaken.reject("late"), Err(Error::RolledBack)));
    assert!(is_idle(&a));
    next(&b, (1, 2)).done().unwrap();
    channel.remove_reader("a").unwrap();
    assert!(matches!(a.next_within(LONG), Err(Error::NoSuchReader(_))));
}

#[test]
fn full_dead_letters_stop_nothing_and_lose_nothing() {
    let (channel, dead) = (memory(10), memory(1));
    let queue = JobQueue::new(&channel, &dead, policy(5)).unwrap();
    put_numbers(&channel, 0..3);
    next(&queue, (0, 1)).reject("first").unwrap();
    next(&queue, (1, 1)).reject("second").unwrap();
    next(&queue, (2, 1)).done().unwrap();
    assert_eq!((channel.stats().events, drain(&dead)), (1, vec![0]));
    while channel.stats().events > 0 {
        assert!(queue.next_within(LONG / 300).unwrap().is_none());
    }
    assert_eq!(letters(&dead), ["second after 1"]);
}

#[test]
fn no_new_job_starts_while_too_many_wait() {
    let (channel, dead, mut policy) = (memory(10), memory(10), policy(5));
    policy.max_waiting = 2;
    let queue = JobQueue::new(&channel, &dead, policy).unwrap();
    put_numbers(&channel, 0..3);
    next(&queue, (0, 1)).retry_after(HOUR).unwrap();
    next(&queue, (1, 1)).retry_after(HOUR).unwrap();
    assert!(is_idle(&queue));
    channel.close().unwrap();
    assert!(matches!(queue.next_within(LONG), Err(Error::Closed)));
}

#[test]
fn settings_that_would_lose_or_loop_events_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let (file, memory_channel) = (open(dir.path()), memory(10));
    for (channel, dead, attempts, problem) in [
        (&*file, &*file, 1, "of their own"),
        (&file, &memory_channel, 1, "durable"),
        (&memory_channel, &file, 0, "max_attempts"),
    ] {
        let error = JobQueue::new(channel, dead, policy(attempts)).unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    let mut config = config(&dir.path().join("other"));
    config.limits.capacity = 0;
    let errors = [FileChannel::open_with(config).err(), memory(0).put().err()];
    assert!(matches!(
        errors,
        [
            Some(Error::BadSetting { .. }),
            Some(Error::BadSetting { .. })
        ]
    ));
}

#[tokio::test]
async fn tasks_that_panic_or_stop_waiting_cost_no_other_job_an_attempt() {
    let [dir, dead] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [channel, dead] = [&dir, &dead].map(|dir| AsyncChannel::from(open(dir.path())));
    let queue = AsyncJobQueue::new(&channel, &dead, policy(3)).unwrap();
    put_numbers(channel.blocking(), 0..200);
    let workers = tokio::task::JoinSet::from_iter((0..8).map(|_| {
        let queue = queue.clone();
        async move {
            let mut done = Vec::new();
            loop {
                // Dropped while its job is being started.
                let early = futures_util::FutureExt::now_or_never(queue.next());
                let job = match early {
                    Some(job) => job.ok(),
                    None => queue.jobs().next().await.map(Result::unwrap),
                };
                let Some(job) = job else { return done };
                match number(&job) {
                    0..4 => job.fail("poison").await.unwrap(),
                    4..8 => drop(tokio::spawn(async move { panic!("poison {job:?}") }).await),
                    number => {
                        assert_eq!(job.attempt(), 1);
                        done.push(number);
                        drop(job.done());
                    }
                }
            }
        }
    }));
    while channel.blocking().stats().events > 0 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    channel.close().await.unwrap();
    let (mut done, mut letters) = (workers.join_all().await.concat(), letters(dead.blocking()));
    done.sort();
    letters.sort();
    assert_eq!(done, Vec::from_iter(8..200));
    let expected = [
        "poison after 3",
        "the worker panicked or dropped it after 3",
    ];
    assert_eq!(letters, expected.map(|it| [it; 4]).concat());
}

#[tokio::test]
async fn a_job_that_was_left_ready_is_not_handed_out_after_a_seek_past_it() {
    let [dir, dead] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [channel, dead] = [&dir, &dead].map(|dir| AsyncChannel::from(open(dir.path())));
    let queue = AsyncJobQueue::new(&channel, &dead, policy(3)).unwrap();
    let blocking = channel.blocking();
    put_numbers(blocking, 0..2);
    let mut given_up = Box::pin(queue.next());
    assert!(futures_util::FutureExt::now_or_never(&mut given_up).is_none());
    while blocking
        .chain()
        .unwrap()
        .cursors("")
        .unwrap()
        .iter()
        .count()
        == 0
    {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    drop(given_up);
    blocking.seek(Seek::Seq(penstock::Seq(1))).unwrap();
    let job = queue.next().await.unwrap();
    assert_eq!(number(&job), 1);
    job.done().await.unwrap();
}

#[tokio::test]
async fn jobs_that_fail_together_share_syncs() {
    let (disk, mut config) = (SimDisk::new(1), config("/data".as_ref()));
    config.disk = disk.shared();
    let dead = tempfile::tempdir().unwrap();
    let [channel, dead] =
        [FileChannel::open_with(config).unwrap(), open(dead.path())].map(AsyncChannel::from);
    let queue = AsyncJobQueue::new(&channel, &dead, policy(3)).unwrap();
    put_numbers(channel.blocking(), 0..50);
    let mut jobs = Vec::new();
    for _ in 0..50 {
        jobs.push(queue.next().await.unwrap());
    }
    disk.inject(|op, _| {
        if op == Op::Sync {
            std::thread::sleep(Duration::from_millis(20));
        }
        None
    });
    let before = channel.blocking().stats().syncs;
    let ended = Vec::from_iter(jobs.into_iter().map(|job| job.retry_after(HOUR)));
    for ended in ended {
        ended.await.unwrap();
    }
    let syncs = channel.blocking().stats().syncs - before;
    assert!(syncs < 25, "{syncs} syncs");
}
