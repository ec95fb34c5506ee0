//! Sample channels without waiting for a hung disk.
//!
//! A channel's figures lie behind a lock that is held while it reopens, and some are on its disk.
//! So other threads fetch them. One that does not return is left behind, and no further thread is
//! sent after it: its channel shows the last figures that are known.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex};

use crate::agent::metrics::ChannelSample;
use crate::channel::{Channel, DiskState, Stats, Usage};

/// After this, the remaining jobs get a thread of their own.
const PATIENCE: Duration = Duration::from_millis(50);
const DEADLINE: Duration = Duration::from_millis(500);
/// Listing a long backlog's files may take at most one part in this many of the time.
const LISTING_SHARE: u32 = 50;

pub(super) type Job = Box<dyn FnOnce() + Send>;

/// What is known of one channel.
#[derive(Default)]
pub(super) struct Probe {
    /// What concerns the disk then shows at its channel.
    pub is_of_reader: bool,
    figures: Slot<(Stats, Usage)>,
    disk: Slot<DiskState>,
    oldest: Slot<SystemTime>,
    history: Slot<(u64, SystemTime)>,
    /// With the time until which it serves.
    disk_bytes: Slot<(u64, Instant)>,
}

impl Probe {
    fn fetch_figures(&self, channel: &Channel) -> Option<Job> {
        // In this order, attempts are never fewer than successes.
        (self.figures).refill(channel, |channel| Some((channel.stats(), channel.usage())))
    }

    /// The figures come first, so that a disk that hangs does not hold up other channels' figures.
    pub fn add_jobs(&self, channel: &Channel, wants_details: bool, jobs: &mut VecDeque<Job>) {
        if let Some(job) = self.fetch_figures(channel) {
            jobs.push_front(job);
        }
        let disk = self.disk.refill(channel, |channel| {
            channel.check_files();
            channel.disk_state()
        });
        jobs.extend(disk.filter(|_| !self.is_of_reader));
        if wants_details {
            jobs.extend(self.fetch_details(channel));
        }
    }

    /// For what may take I/O, and so is only fetched for someone who asks.
    fn fetch_details(&self, channel: &Channel) -> impl Iterator<Item = Job> + use<> {
        let oldest = self.oldest.refill(channel, |channel| {
            // Asking a failed channel would reopen it, which is its sources' and sinks' business.
            let is_working = !channel.stats().has_failed;
            is_working.then(|| channel.oldest_put_at().ok()?)?
        });
        let is_due = (self.disk_bytes.get()).is_none_or(|(_, until)| until <= Instant::now());
        let disk_bytes = (self.disk_bytes).refill(channel, |channel| {
            let (bytes, until) = paced(|| channel.disk_bytes());
            Some((bytes.ok()?, until))
        });
        let disk_bytes = disk_bytes.filter(|_| is_due && channel.is_durable());
        let history = self.history.refill(channel, |channel| {
            let bytes = Some(channel.stats().history_bytes).filter(|it| *it > 0)?;
            Some((bytes, channel.history_start_time().ok()??))
        });
        let of_disk = [disk_bytes, history].map(|it| it.filter(|_| !self.is_of_reader));
        oldest.into_iter().chain(of_disk.into_iter().flatten())
    }

    pub fn sample(&self, channel: &Channel) -> Option<ChannelSample> {
        let (mut stats, usage) = self.figures.get()?;
        if self.is_of_reader {
            stats = Stats {
                events: stats.events,
                rewound_events: stats.rewound_events,
                bytes: stats.bytes,
                put_events: stats.put_events,
                taken_events: stats.taken_events,
                ..Stats::default()
            };
        }
        Some(ChannelSample {
            limits: *channel.limits(),
            is_durable: channel.is_durable(),
            stats,
            usage,
            disk: self.disk.get(),
            history: self.history.get(),
            oldest_put_at: self.oldest.get().filter(|_| stats.events > 0),
            // A reload may have made it a memory channel.
            disk_bytes: (self.disk_bytes.get().map(|(bytes, _)| bytes))
                .filter(|_| channel.is_durable()),
        })
    }

    /// For how long the channel has kept a thread waiting.
    pub fn silence(&self) -> Duration {
        let waits = [
            self.figures.wait(),
            self.disk.wait(),
            self.oldest.wait(),
            self.history.wait(),
            self.disk_bytes.wait(),
        ];
        waits.into_iter().flatten().max().unwrap_or_default()
    }
}

/// The result of costly `work`, with the time until which it should serve.
pub(super) fn paced<T>(work: impl FnOnce() -> T) -> (T, Instant) {
    let started = Instant::now();
    let result = work();
    let rest = (started.elapsed() * LISTING_SHARE).min(Duration::from_secs(30));
    (result, Instant::now() + rest)
}

/// A value, and since when a thread has been fetching the next.
pub(super) struct Slot<T>(Arc<Mutex<(Option<T>, Option<Instant>)>>);

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new((None, None))))
    }
}

impl<T: Clone + Send + 'static> Slot<T> {
    pub fn get(&self) -> Option<T> {
        self.0.lock().0.clone()
    }

    fn wait(&self) -> Option<Duration> {
        self.0.lock().1.map(|since| since.elapsed())
    }

    pub fn refill<S: Clone + Send + 'static>(
        &self,
        subject: &S,
        fetch: fn(&S) -> Option<T>,
    ) -> Option<Job> {
        let (slot, subject) = (Arc::clone(&self.0), subject.clone());
        let job = move || {
            slot.lock().1 = Some(Instant::now());
            let value = fetch(&subject);
            *slot.lock() = (value, None);
        };
        self.wait().is_none().then(|| Box::new(job) as Job)
    }
}

struct Work {
    waiting: VecDeque<Job>,
    unfinished: usize,
}

/// Returns when all are done, or at the deadline. Those not yet begun are then dropped.
pub(super) fn run(jobs: VecDeque<Job>) {
    let deadline = Instant::now() + DEADLINE;
    let work = Work {
        unfinished: jobs.len(),
        waiting: jobs,
    };
    let shared = Arc::new((Mutex::new(work), Condvar::new()));
    let mut work = shared.0.lock();
    while work.unfinished > 0 && Instant::now() < deadline {
        if !work.waiting.is_empty() {
            let shared = Arc::clone(&shared);
            let thread = std::thread::Builder::new().name("monitor-probe".into());
            // Without a thread, the figures are just older.
            let _ = thread.spawn(move || help(&shared.0, &shared.1));
        }
        shared.1.wait_for(&mut work, PATIENCE);
    }
    work.waiting.clear();
}

fn help(work: &Mutex<Work>, all_done: &Condvar) {
    let mut work = work.lock();
    while let Some(job) = work.waiting.pop_front() {
        parking_lot::MutexGuard::unlocked(&mut work, job);
        work.unfinished -= 1;
    }
    if work.unfinished == 0 {
        all_done.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::disk::{Fault, Op, SimDisk};
    use crate::{FileChannel, FileChannelConfig, Limits, MemoryChannel};

    #[test]
    fn a_hung_disk_keeps_one_thread_and_holds_up_neither_the_reader_nor_other_channels() {
        let (disk, mut config) = (SimDisk::new(0), FileChannelConfig::new("/c1"));
        (config.disk, config.background_thread) = (disk.shared(), false);
        let hung = Channel::from(FileChannel::open_with(config).unwrap());
        let sound = Channel::from(MemoryChannel::new(Limits::default()));
        let put = |channel: &Channel| {
            let mut put = channel.put()?;
            put.put("event")?;
            put.commit()
        };
        let probes = [&hung, &sound].map(|channel| (Probe::default(), channel));
        let events = || {
            let jobs = probes
                .iter()
                .flat_map(|(it, channel)| it.fetch_figures(channel));
            run(jobs.collect());
            (probes.each_ref()).map(|(it, channel)| Some(it.sample(channel)?.stats.events))
        };
        put(&hung).unwrap();
        while events() != [Some(1), Some(0)] {}

        // The channel fails, and its disk hangs while it reopens.
        disk.fail_next(Op::Sync, Fault::Io);
        put(&hung).unwrap_err();
        let ((hangs, has_hung), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        disk.inject(move |op, _| {
            let _ = (op == Op::List).then(|| (hangs.send(()), released.recv()));
            None
        });
        std::thread::scope(|scope| {
            scope.spawn(|| hung.chain().unwrap());
            has_hung.recv().unwrap();
            put(&sound).unwrap();
            while events() != [Some(1), Some(1)] || probes[0].0.silence().is_zero() {}
            let is_fetched_again = probes[0].0.fetch_figures(&hung).is_some();
            drop(release);
            assert!(!is_fetched_again);
        });
        while !probes[0].0.silence().is_zero() {}
    }
}
