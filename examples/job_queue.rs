//! A job queue with four workers. Some jobs fail once, and some always fail or panic. Those end in
//! dead letters, and hold up none of the others.
//!
//!     cargo run --no-default-features --example job_queue -- DIR

use std::path::Path;
use std::time::Duration;
use std::{panic, thread};

use penstock::channel::{Job, REASON_HEADER};
use penstock::{Channel, FileChannel, JobQueue, RetryPolicy};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Stands in for real work.
fn resize_image(number: u32, attempt: u32) -> Result<(), Error> {
    match number % 100 {
        13 => Err("the image is corrupt".into()),
        66 => panic!("the decoder has a bug"),
        _ if number.is_multiple_of(10) && attempt == 1 => Err("the store timed out".into()),
        _ => Ok(()),
    }
}

fn handle(job: Job) -> penstock::Result<()> {
    let Ok(number) = String::from_utf8_lossy(job.event().body).parse() else {
        return job.reject("not a number"); // Trying again would not help.
    };
    match resize_image(number, job.attempt()) {
        Ok(()) => job.done(),
        Err(error) => job.fail(error),
    }
}

/// Works until no job is left. A service would go on for ever.
fn work(queue: &JobQueue, channel: &Channel) -> penstock::Result<()> {
    while channel.stats().events > 0 {
        if let Some(job) = queue.next_within(Duration::from_millis(50))? {
            // A panic drops the job, which counts as a failed attempt.
            panic::catch_unwind(panic::AssertUnwindSafe(|| handle(job))).unwrap_or(Ok(()))?;
        }
    }
    Ok(())
}

/// Runs so many jobs and a malformed one, and returns the dead letters with their reasons.
pub fn run(dir: &Path, jobs: u32) -> Result<Vec<String>, Error> {
    let channel = FileChannel::open(dir.join("jobs"))?;
    let dead_letters = FileChannel::open(dir.join("dead-letters"))?;
    let mut policy = RetryPolicy::default();
    (policy.max_attempts, policy.first_delay) = (3, Duration::from_millis(20));
    let queue = JobQueue::new(&channel, &dead_letters, policy)?;

    let mut put = channel.put()?;
    put.put("seventeen")?;
    for number in 0..jobs {
        put.put(number.to_string())?;
    }
    put.commit()?;

    thread::scope(|scope| {
        let workers = [(); 4].map(|()| scope.spawn(|| work(&queue, &channel)));
        (workers.into_iter()).try_for_each(|worker| worker.join().expect("panics are caught"))
    })?;

    // Dead letters are an ordinary channel. This only looks at them.
    let batch = dead_letters.receive(1000, Duration::ZERO)?;
    let letters = batch.iter().map(|letter| {
        let reason = letter.headers.get(REASON_HEADER).unwrap_or_default();
        format!("{}: {reason}", letter.body.escape_ascii())
    });
    let letters = letters.collect();
    batch.rollback();
    Ok(letters)
}

fn main() -> Result<(), Error> {
    let dir = std::env::args_os().nth(1).ok_or("usage: job_queue DIR")?;
    for letter in run(dir.as_ref(), 200)? {
        println!("dead letter {letter}");
    }
    Ok(())
}
