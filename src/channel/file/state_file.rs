//! The state file: two checkpoint slots whose blocks exist already, for when the log cannot grow.

use std::path::Path;

use super::ledger::Checkpoint;
use crate::channel::{Result, record};
use crate::disk::{self, Access, BLOCK_BYTES, Context, Disk, Open};

const STATE_FILE: &str = "penstock.state";

pub(super) const MIN_SLOT_BYTES: u64 = 16 * 1024;

/// The newest checkpoint in the state file of `dir`.
pub(super) fn read(disk: &dyn Disk, dir: &Path) -> Result<Option<Checkpoint>> {
    let path = dir.join(STATE_FILE);
    let slots = read_slots(disk, &path)?;
    let mut newest: Option<Checkpoint> = None;
    for slot in &slots {
        let checkpoint = record::from_file::<Checkpoint>(slot, &path)?;
        newest = newest
            .into_iter()
            .chain(checkpoint)
            .max_by_key(|found| found.serial);
    }
    Ok(newest)
}

fn read_slots(disk: &dyn Disk, path: &Path) -> Result<[Vec<u8>; 2], disk::Error> {
    let Some(mut file) = disk::if_present(disk.open(path, Open::Read)).doing("open", path)? else {
        return Ok(Default::default());
    };
    let slot_bytes = file.metadata().doing("examine", path)?.len / 2;
    let mut read_slot = |offset| {
        let mut slot = vec![0; slot_bytes.min(record::MAX_BYTES as u64) as usize];
        disk::unless_bad(|| file.read_at(&mut slot, offset).map(drop))
            .map(|read| read.map_or_else(Vec::new, |()| slot))
            .doing_at("read", path, offset)
    };
    Ok([read_slot(0)?, read_slot(slot_bytes)?])
}

/// The size of each slot, or 0 if the file is missing or was cut.
pub(super) fn slot_bytes(disk: &dyn Disk, dir: &Path) -> Result<u64, disk::Error> {
    let path = dir.join(STATE_FILE);
    let existing = disk::if_present(disk.metadata(&path)).doing("examine", &path)?;
    let whole = existing.filter(|file| file.len.is_multiple_of(2 * BLOCK_BYTES as u64));
    Ok(whole.map_or(0, |file| file.len / 2))
}

/// Makes a new file that starts with `content`, and returns the size of its slots, which is at
/// least `least_bytes`.
pub(super) fn replace(
    disk: &dyn Disk,
    dir: &Path,
    least_bytes: u64,
    content: Option<&Checkpoint>,
) -> Result<u64, disk::Error> {
    let path = dir.join(STATE_FILE);
    let mut slot = content.map(record::seal).unwrap_or_default();
    slot.resize(
        least_bytes.max(MIN_SLOT_BYTES).next_power_of_two() as usize,
        0,
    );
    disk.replace(&path, &slot.repeat(2), Access::Private)
        .doing("write", &path)?;
    Ok(slot.len() as u64)
}

/// Stores `checkpoint` durably, without needing a free block.
pub(super) fn save(
    disk: &dyn Disk,
    dir: &Path,
    checkpoint: &Checkpoint,
) -> Result<(), disk::Error> {
    let path = dir.join(STATE_FILE);
    let bytes = record::seal(checkpoint);
    let mut file = disk::if_present(disk.open(&path, Open::Write)).doing("open", &path)?;
    let slot_bytes = match &file {
        Some(file) => file.metadata().doing("examine", &path)?.len / 2,
        None => 0,
    };
    let Some(file) = file.as_mut().filter(|_| bytes.len() as u64 <= slot_bytes) else {
        return replace(disk, dir, 2 * bytes.len() as u64, Some(checkpoint)).map(drop);
    };
    let slots = read_slots(disk, &path)?;
    let serial = |slot: &[u8]| {
        record::unseal::<Checkpoint>(slot)
            .ok()
            .map(|found| found.serial)
    };
    let newest = usize::from(serial(&slots[1]) > serial(&slots[0]));
    let newest = fail_point!("engine/older-slot-first", newest, 1 - newest);
    let newest_bytes = fail_point!("engine/secure-newest-slot", &slots[newest][..], &[]);
    // The newest slot may be left from a failed sync, so it is secured before the other is risked.
    // Then both get the checkpoint, so that damage to one loses nothing.
    for (slot, bytes) in [
        (newest, newest_bytes),
        (1 - newest, &bytes),
        (fail_point!("engine/both-slots", newest, 1 - newest), &bytes),
    ] {
        let offset = slot as u64 * slot_bytes;
        file.write_at(bytes, offset)
            .doing_at("write", &path, offset)?;
        fail_point!("engine/sync-state-slot", file.sync(), Ok(()))
            .doing_at("sync", &path, offset)?;
    }
    // The file may have been put in place by a replacement whose last step failed.
    fail_point!("engine/sync-state-name", disk.sync_dir(dir), Ok(())).doing("sync", dir)
}
