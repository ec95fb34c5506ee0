//! Random faults, and the ways that a machine can go down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use penstock::disk::{Fault, Op, SimDisk};

use super::explore::{one_in, pick};

/// Remembers whether a fault was injected, which is the only excuse for an error.
#[derive(Default)]
pub struct Faults(Arc<AtomicBool>);

impl Faults {
    /// Fails about one in `rarity` operations. Faults come in bursts, because the error paths and
    /// the recovery that follow one are where a second does most harm.
    pub fn inject(disk: &SimDisk, rng: &mut Rng, rarity: u32) -> Self {
        let (faults, mut rng) = (Self::default(), rng.fork());
        let (struck, mut burst) = (Arc::clone(&faults.0), 0_u32);
        disk.inject(move |op, _| {
            burst = burst.saturating_sub(1);
            let rarity = match op {
                // A read that fails again is a bad block, which is damage rather than a fault.
                Op::Read if struck.load(Relaxed) => return None,
                Op::Sync | Op::SyncDir if burst > 0 => 8,
                Op::Sync | Op::SyncDir => rarity / 3,
                _ if op.changes_disk() => rarity,
                _ => rarity * 4,
            };
            if !one_in(&mut rng, rarity) {
                return None;
            }
            struck.store(true, Relaxed);
            burst = 80;
            Some(match rng.u32(..10) {
                0 => Fault::PowerCut,
                1 | 2 => Fault::Kill,
                3 | 4 if op.needs_descriptor() => Fault::TooManyFiles,
                5 | 6 if op.changes_disk() => Fault::Full,
                _ => Fault::Io,
            })
        });
        faults
    }

    pub fn have_struck(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn forget(&self) {
        self.0.store(false, Relaxed);
    }
}

/// How a process ends without warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    PowerCut,
    /// The page cache lives on, and a power cut may yet follow.
    Kill,
}

impl Crash {
    pub fn either(rng: &mut Rng) -> Self {
        pick(rng, [Self::PowerCut, Self::Kill])
    }

    pub fn strike(self, disk: &SimDisk) {
        match self {
            Self::PowerCut => disk.cut_power(),
            Self::Kill => disk.kill(),
        }
    }

    /// A copy of `disk` as the next process finds it.
    pub fn on_copy_of(self, disk: &SimDisk, rng: &mut Rng) -> SimDisk {
        let copy = disk.fork(rng.u64(..));
        self.strike(&copy);
        copy.restart();
        copy
    }
}
