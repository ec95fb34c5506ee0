//! The file channel alone.

pub mod check;
mod clients;
mod damage;
mod history_scenarios;
mod model;
mod scenarios;

use std::time::Duration;

use fastrand::Rng;
use penstock::channel::Compression;
use penstock::disk::SimDisk;
use penstock::internal::wal::SegmentId;
use penstock::{Error, FileChannel, Result};

use self::check::{Checker, all_cursors, files_in, open, pack_at_random, small_channel};
use self::clients::{Clients, Sizes};
use super::explore::{EVERY_STEP, SAMPLED, explore, one_in, pick};
use super::faults::{Crash, Faults};

/// The length of one simulated life.
const STEPS: u32 = 120;

/// What goes wrong, beside crashes.
#[derive(Clone, Copy)]
struct Hazards {
    faults: bool,
    full_disk: bool,
}

/// One channel's life, through many processes.
struct World {
    disk: SimDisk,
    rng: Rng,
    hazards: Hazards,
    faults: Faults,
    checker: Checker,
    clients: Clients,
    channel: Option<FileChannel>,
    /// How many of the channel's failures the model has caught up with.
    failures: u64,
    has_opened: bool,
    /// Whether readers come, go and seek.
    has_readers: bool,
}

impl World {
    fn new(rng: &mut Rng, hazards: Hazards) -> Self {
        let mut config = small_channel(pick(rng, [&["/var/data"][..], &["/var/a", "/mnt/disk/b"]]));
        config.checkpoint_dir = rng.bool().then(|| "/var/checkpoint".into());
        config.max_file_size = pick(rng, [8 << 10, 8 << 10, 16 << 10]);
        config.memory_bytes = pick(rng, [0, 16 << 10, 32 << 20]);
        config.minimum_required_space = pick(rng, [0, 16 << 10]);
        config.limits.capacity = pick(rng, [20, 1000]);
        let mut sizes = Sizes {
            largest_event_words: 200,
            largest_cursor_bytes: 4,
        };
        match rng.u32(..16) {
            // Larger than a frame, in segments that start small and grow.
            0 => (sizes.largest_event_words, config.max_file_size) = (20_000, 2 << 20),
            1 => sizes.largest_event_words = 10_000,
            // Enough to outgrow the state file.
            2..6 => sizes.largest_cursor_bytes = 6000,
            _ => {}
        }
        pack_at_random(&mut config, rng);
        let has_readers = !one_in(rng, 3);
        match rng.u32(..3) {
            0 if has_readers => config.retention = Some(Duration::from_secs(24 * 3600)),
            1 if has_readers => config.retention_bytes = Some(pick(rng, [10 << 10, 30 << 10])),
            _ => {}
        }
        config.history_compression = pick(rng, [Compression::None, Compression::Lz4]);
        tracing::info!("{config:?} {sizes:?}");
        let disk = SimDisk::new(rng.u64(..));
        Self {
            faults: match pick(rng, [20, 60]) {
                rarity if hazards.faults => Faults::inject(&disk, rng, rarity),
                _ => Faults::default(),
            },
            disk,
            rng: rng.fork(),
            hazards,
            checker: Checker {
                config,
                rng: rng.fork(),
                checks_history: has_readers,
            },
            clients: Clients::new(sizes),
            channel: None,
            failures: 0,
            has_opened: false,
            has_readers,
        }
    }

    fn run(&mut self, spacing: u32) {
        self.disk.keep_history();
        for _ in 0..STEPS {
            self.faults.forget();
            let result = self.step();
            // Until the step is over, its commits need not have survived.
            let allowed = self.clients.model.outcomes();
            for moment in self.disk.take_history() {
                if one_in(&mut self.rng, spacing) {
                    self.checker.crash_at(&moment, &allowed);
                }
            }
            self.clients.settle();
            match result {
                Ok(true) => self.catch_up(),
                Ok(false) => self.check_retention(),
                Err(error) => {
                    tracing::info!("the step failed: {error}");
                    assert!(error.is_full() || self.faults.have_struck(), "{error}");
                    assert!(
                        self.channel.is_some() || self.faults.have_struck(),
                        "{error}"
                    );
                    if matches!(error, Error::DiskFull { .. }) && !self.faults.have_struck() {
                        self.expect_no_history();
                    }
                }
            }
            if !self.disk.is_running() {
                self.end_process();
            }
        }
    }

    /// Says whether the channel was opened or reopened.
    fn step(&mut self) -> Result<bool> {
        let Some(channel) = &self.channel else {
            // The disk's copies are opened with these settings too, so they also see them change.
            if one_in(&mut self.rng, 4) {
                pack_at_random(&mut self.checker.config, &mut self.rng);
            }
            tracing::info!("opening");
            self.channel = Some(open(&self.checker.config, &self.disk)?);
            return Ok(true);
        };
        if channel.stats().failures != self.failures {
            tracing::info!("reopening");
            self.clients.expect_all_broken();
            if one_in(&mut self.rng, 4) {
                self.disk.evict_cache();
            }
            return channel.chain().map(|_| true);
        }
        match self.rng.u32(..60) {
            0 => Crash::either(&mut self.rng).strike(&self.disk),
            1 => {
                tracing::info!("closing");
                let closed = channel.close();
                self.disk.kill();
                closed?;
            }
            2..5 => channel.flush()?,
            5..8 => channel.maintain()?,
            8..12 if self.hazards.full_disk && self.has_opened => {
                let blocks = pick(&mut self.rng, [None, Some(0), Some(0), Some(2), Some(9)]);
                tracing::info!("free blocks: {blocks:?}");
                self.disk.set_free_bytes(blocks.map(|blocks| blocks * 4096));
            }
            12 if self.hazards.faults => self.disk.evict_cache(),
            13..18 if self.has_readers => self.clients.change_readers(channel, &mut self.rng)?,
            _ => (self.clients).step(channel, &mut self.rng, || self.faults.have_struck())?,
        }
        Ok(false)
    }

    /// While the disk has room, nothing goes before its time.
    fn check_retention(&self) {
        let has_room = !self.hazards.full_disk && !self.hazards.faults;
        if let Some(channel) = self.channel.as_ref().filter(|_| has_room)
            && self.checker.config.retention.is_some()
        {
            assert_eq!(channel.stats().history_start.0, 0);
        }
    }

    /// A put is refused for want of disk space only once history has given way.
    fn expect_no_history(&self) {
        let config = &self.checker.config;
        let Some(channel) = &self.channel else { return };
        let files = (config.data_dirs.iter()).flat_map(|dir| files_in(&self.disk.fork(0), dir));
        let ids = files.filter_map(|path| SegmentId::from_file_name(path.file_name()?));
        let mut starts: Vec<_> = ids.map(|id| id.first_seq.0).collect();
        starts.sort_unstable();
        starts.dedup();
        let needed = self.clients.model.confirmed.needed();
        for &[start, end] in starts.array_windows() {
            let is_kept = end > channel.stats().history_start.0;
            let is_needed = needed.range(start..end).next().is_some();
            assert!(is_needed || !is_kept, "{start}..{end} is only history");
        }
    }

    /// Learns which of the commits in doubt the channel kept, which a power cut must not change.
    fn catch_up(&mut self) {
        let channel = self.channel.as_ref().unwrap();
        let allowed = self.clients.model.outcomes();
        let kept = (self.checker).recover(&self.disk, Crash::PowerCut, &allowed, 0);
        assert_eq!(channel.overall().stats().events, kept.needed().len() as u64);
        assert!(all_cursors(channel).unwrap() == kept.cursors, "{kept:?}");
        assert_eq!(channel.stats().damaged_events, 0);
        self.clients.model.confirmed = kept;
        self.clients.model.unconfirmed.clear();
        self.failures = channel.stats().failures;
        // A channel that could not be created whole has nothing to drain.
        self.has_opened |= !self.faults.have_struck();
    }

    fn end_process(&mut self) {
        if let Some(channel) = self.channel.take() {
            // The disk is off, so this only fails the commits that are left.
            let _ = channel.close();
        }
        self.clients.expect_all_broken();
        self.disk.restart();
    }
}

fn simulate(faults: bool, full_disk: bool) {
    explore(1300, |rng| {
        World::new(rng, Hazards { faults, full_disk }).run(SAMPLED)
    });
}

#[test]
fn commits_survive_a_crash_at_every_step() {
    explore(3000, |rng| {
        let (faults, full_disk) = (rng.bool(), rng.bool());
        World::new(rng, Hazards { faults, full_disk }).run(EVERY_STEP);
    });
}

#[test]
fn commits_survive_crashes_on_a_sound_disk() {
    simulate(false, false);
}

#[test]
fn commits_survive_crashes_on_a_failing_disk() {
    simulate(true, false);
}

#[test]
fn commits_survive_crashes_on_a_full_disk() {
    simulate(false, true);
}

#[test]
fn commits_survive_crashes_on_a_full_and_failing_disk() {
    simulate(true, true);
}
