//! One file's bytes: what reads see, what the device holds, and every state in between.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use super::Unsynced;
use crate::disk::{BLOCK_BYTES, SECTOR_BYTES};

const SECTORS_PER_BLOCK: usize = BLOCK_BYTES / SECTOR_BYTES;

/// `None` is a hole, which reads as zeros and takes no space. Sectors are shared between the page
/// cache, the device and forks, so that copying a disk is cheap.
type Sector = Option<Arc<[u8; SECTOR_BYTES]>>;

#[derive(Clone, Default)]
struct Image {
    sectors: Vec<Sector>,
    len: usize,
}

impl Image {
    fn get(&self, index: usize) -> Sector {
        self.sectors.get(index).cloned().flatten()
    }

    fn set(&mut self, index: usize, sector: Sector) {
        if index >= self.sectors.len() {
            self.sectors.resize(index + 1, None);
        }
        self.sectors[index] = sector;
    }

    fn edit(&mut self, index: usize, change: impl FnOnce(&mut [u8; SECTOR_BYTES])) {
        let mut sector = self
            .get(index)
            .unwrap_or_else(|| Arc::new([0; SECTOR_BYTES]));
        change(Arc::make_mut(&mut sector));
        self.set(index, Some(sector));
    }

    /// Sets the length, and forgets whatever lies past it.
    fn cut(&mut self, len: usize) {
        self.len = len;
        self.sectors.truncate(len.div_ceil(SECTOR_BYTES));
        if self.get(len / SECTOR_BYTES).is_some() {
            self.edit(len / SECTOR_BYTES, |last| {
                last[len % SECTOR_BYTES..].fill(0);
            });
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Content {
    cache: Image,
    device: Image,
    /// Every version that a sector has had since the last sync, oldest first.
    dirty: Vec<(usize, Sector)>,
    /// Every length that the file has had since the last sync.
    lengths: Vec<usize>,
    unreadable: BTreeSet<usize>,
}

/// The sectors that `bytes` of a file lie in, each with its share of them.
fn pieces(bytes: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    (bytes.start / SECTOR_BYTES..bytes.end.div_ceil(SECTOR_BYTES))
        .map(move |index| {
            let start = index * SECTOR_BYTES;
            let end = start + SECTOR_BYTES;
            (index, start.max(bytes.start)..end.min(bytes.end))
        })
        .filter(|(_, piece)| !piece.is_empty())
}

impl Content {
    pub fn len(&self) -> usize {
        self.cache.len
    }

    fn is_allocated(&self, block: usize) -> bool {
        let sectors = self.cache.sectors.iter().skip(block * SECTORS_PER_BLOCK);
        sectors.take(SECTORS_PER_BLOCK).any(Option::is_some)
    }

    pub fn allocated_bytes(&self) -> u64 {
        let blocks = 0..self.cache.sectors.len().div_ceil(SECTORS_PER_BLOCK);
        (blocks.filter(|&block| self.is_allocated(block)).count() * BLOCK_BYTES) as u64
    }

    /// How far into `bytes` a write gets with only `free_bytes` for new blocks.
    pub fn room_until(&self, bytes: Range<usize>, free_bytes: u64) -> usize {
        (bytes.start / BLOCK_BYTES..bytes.end.div_ceil(BLOCK_BYTES))
            .filter(|&block| !self.is_allocated(block))
            .nth(free_bytes as usize / BLOCK_BYTES)
            .map_or(bytes.end, |block| bytes.start.max(block * BLOCK_BYTES))
    }

    /// Returns `None` if a sector is unreadable.
    pub fn read(&self, buffer: &mut [u8], offset: usize) -> Option<usize> {
        let len = buffer.len().min(self.len().saturating_sub(offset));
        for (index, piece) in pieces(offset..offset + len) {
            if self.unreadable.contains(&index) {
                return None;
            }
            let into = &mut buffer[piece.start - offset..piece.end - offset];
            let sector = match self.cache.sectors.get(index) {
                Some(Some(sector)) => sector,
                _ => &[0; SECTOR_BYTES],
            };
            into.copy_from_slice(&sector[piece.start % SECTOR_BYTES..][..piece.len()]);
        }
        Some(len)
    }

    pub fn write(&mut self, bytes: &[u8], offset: usize) {
        for (index, piece) in pieces(offset..offset + bytes.len()) {
            let from = &bytes[piece.start - offset..piece.end - offset];
            self.cache.edit(index, |sector| {
                sector[piece.start % SECTOR_BYTES..][..from.len()].copy_from_slice(from);
            });
            self.dirty.push((index, self.cache.get(index)));
            // A drive remaps a bad sector when it is written.
            self.unreadable.remove(&index);
            // The length moves on a block at a time, so a cut can leave part of an append.
            let is_last = piece.end == offset + bytes.len();
            if piece.end > self.len() && (is_last || piece.end.is_multiple_of(BLOCK_BYTES)) {
                self.set_len(piece.end);
            }
        }
    }

    pub fn set_len(&mut self, len: usize) {
        if len < self.len() {
            let sectors = len / SECTOR_BYTES..self.cache.sectors.len();
            self.cache.cut(len);
            self.dirty
                .extend(sectors.map(|index| (index, self.cache.get(index))));
            self.unreadable.retain(|index| index * SECTOR_BYTES < len);
        }
        self.cache.len = len;
        self.lengths.push(len);
    }

    pub fn allocate(&mut self, len: usize) {
        let zeros = Arc::new([0; SECTOR_BYTES]);
        for index in 0..len.div_ceil(SECTOR_BYTES) {
            if self.cache.get(index).is_none() {
                self.cache.set(index, Some(zeros.clone()));
                self.dirty.push((index, Some(zeros.clone())));
            }
        }
        self.set_len(len.max(self.len()));
    }

    pub fn sync(&mut self) {
        for (index, sector) in self.dirty.drain(..) {
            self.device.set(index, sector);
        }
        self.lengths.clear();
        self.device.cut(self.cache.len);
    }

    /// Saves some dirty sectors, and marks all of them clean.
    pub fn write_back(&mut self, unsynced: Unsynced, rng: &mut Rng) {
        let odds = unsynced.odds(rng);
        for (index, sector) in self.dirty.drain(..) {
            if rng.f32() < odds {
                self.device.set(index, sector);
            }
        }
    }

    /// Forgets the clean pages, so that reads show what a failed sync did not save.
    pub fn evict(&mut self) {
        self.cache.sectors.clone_from(&self.device.sectors);
        for (index, sector) in &self.dirty {
            self.cache.set(*index, sector.clone());
        }
        self.cache.cut(self.cache.len);
    }

    pub fn lose_power(&mut self, unsynced: Unsynced, rng: &mut Rng) {
        self.write_back(unsynced, rng);
        let odds = unsynced.odds(rng);
        let len = self.lengths.drain(..).rfind(|_| rng.f32() < odds);
        self.device.cut(len.unwrap_or(self.device.len));
        self.cache = self.device.clone();
    }

    pub fn flip_bit(&mut self, offset: usize, bit: u8) {
        for image in [&mut self.cache, &mut self.device] {
            image.edit(offset / SECTOR_BYTES, |sector| {
                sector[offset % SECTOR_BYTES] ^= 1 << (bit % 8);
            });
        }
    }

    pub fn make_unreadable(&mut self, offset: usize) {
        self.unreadable.insert(offset / SECTOR_BYTES);
    }
}
