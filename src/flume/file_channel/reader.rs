//! Reading records, at a pointer or one after another, through a small cache.

use std::collections::BTreeMap;

use super::files::{Log, LogFile};
use super::record::{self, FILLER, FRAME_BYTES, OP_RECORD, PREFIX_BYTES, Record, Stored};
use crate::disk::{self, Context, Disk, Open, SECTOR_BYTES};

const BLOCK_BYTES: u32 = 128 << 10;
/// Enough for the transactions of many sources, interleaved in several directories.
const CACHED_BLOCKS: usize = 32;
const CACHED_KEY_STREAMS: usize = 16;
static ALL_FILLER: [u8; 4096] = [FILLER; 4096];

/// What lies at an offset where a record should start.
pub(super) enum Step {
    Record(Record),
    /// Nothing usable before `end`.
    Gap {
        end: u32,
        /// It is the start of a write that a crash cut short.
        is_torn_tail: bool,
    },
    End,
}

pub(super) struct Reader<'a> {
    blocks: Blocks<'a>,
    key_streams: BTreeMap<u32, Vec<u8>>,
    decrypted: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn new(disk: &'a dyn Disk) -> Self {
        Self {
            blocks: Blocks {
                disk,
                cached: Vec::new(),
                joined: Vec::new(),
            },
            key_streams: BTreeMap::new(),
            decrypted: Vec::new(),
        }
    }

    /// The record at `offset`, if there is one.
    #[inline]
    pub fn record(
        &mut self,
        log: &Log,
        offset: u32,
    ) -> anyhow::Result<Option<(Record, Stored<'_>)>> {
        let room = u64::from(log.file.len.saturating_sub(offset));
        let len = record::likely_len(self.prefix(log, offset)?);
        match len.filter(|len| *len <= room) {
            Some(len) => Ok(record::parse(self.plain(log, offset, len as usize)?)),
            None => Ok(None),
        }
    }

    #[inline]
    pub fn step(&mut self, log: &Log, offset: u32) -> anyhow::Result<Step> {
        match self.record(log, offset)? {
            Some((record, _)) => Ok(Step::Record(record)),
            None => self.cross_gap(log, offset),
        }
    }

    /// Looks for the next sound record. Filler is searched too, since it may stand for a lost sector.
    #[cold]
    fn cross_gap(&mut self, log: &Log, start: u32) -> anyhow::Result<Step> {
        // A body may hold what looks like a record, so one of a sure length is passed over whole.
        let sure_len = record::agreed_len(self.prefix(log, start)?);
        let first_candidate = u64::from(start) + sure_len.unwrap_or(1);
        let (mut at, mut data_end) = (start, start);
        while at < log.file.len {
            let in_block = ALL_FILLER.len() - at as usize % ALL_FILLER.len();
            let bytes = self.blocks.get(&log.file, at, in_block)?;
            let found = memchr::memchr(OP_RECORD, bytes);
            let passed = &bytes[..found.map_or(bytes.len(), |index| index + 1)];
            if *passed != ALL_FILLER[..passed.len()]
                && let Some(last) = passed.iter().rposition(|byte| *byte != FILLER)
            {
                data_end = at + last as u32 + 1;
            }
            at += passed.len() as u32;
            let end = at - 1;
            if found.is_some()
                && u64::from(end) >= first_candidate
                && record::agreed_len(self.prefix(log, end)?).is_some()
                && (self.record(log, end)?).is_some_and(|(record, _)| !record.is_marred)
            {
                let is_torn_tail = false;
                return Ok(Step::Gap { end, is_torn_tail });
            }
        }
        let end = data_end.max(log.written_len());
        if end <= start {
            return Ok(Step::End);
        }
        let is_torn_tail = start >= log.written_len()
            && record::is_unfinished_write(self.prefix(log, start)?, end - start);
        Ok(Step::Gap { end, is_torn_tail })
    }

    /// Whether the log starts with records, none of which makes sense: it is not decrypted right.
    pub fn is_garbled(&mut self, log: &Log) -> anyhow::Result<bool> {
        const ENOUGH: usize = 16;
        let mut offset = 0;
        for _ in 0..ENOUGH {
            let room = u64::from(log.file.len - offset);
            let prefix = self.prefix(log, offset)?;
            match record::outer_len(prefix).filter(|len| *len <= room) {
                _ if record::has_header(prefix) => return Ok(false),
                Some(len) => offset += len as u32,
                None => break,
            }
        }
        // A write that was cut short in its header is no sign of a wrong key.
        Ok(offset > 0
            && !matches!(
                self.step(log, 0)?,
                Step::Gap {
                    is_torn_tail: true,
                    ..
                }
            ))
    }

    #[inline]
    fn prefix(&mut self, log: &Log, offset: u32) -> anyhow::Result<&[u8]> {
        self.plain(log, offset, PREFIX_BYTES)
    }

    /// Up to `len` bytes of the record at `offset`, decrypted.
    #[inline]
    fn plain(&mut self, log: &Log, offset: u32, len: usize) -> anyhow::Result<&[u8]> {
        let bytes = self.blocks.get(&log.file, offset, len)?;
        let Some(cipher) = &log.cipher else {
            return Ok(bytes);
        };
        if self.key_streams.len() > CACHED_KEY_STREAMS {
            self.key_streams.clear();
        }
        let stream = self.key_streams.entry(log.file.id).or_default();
        if stream.len() < len {
            *stream = cipher.key_stream(len + len / 8)?;
        }
        bytes.clone_into(&mut self.decrypted);
        let payload = self.decrypted.get_mut(FRAME_BYTES..).unwrap_or_default();
        (payload.iter_mut().zip(stream.iter())).for_each(|(byte, key)| *byte ^= key);
        Ok(&self.decrypted)
    }
}

struct Blocks<'a> {
    disk: &'a dyn Disk,
    /// The log, the block's number in it and its bytes, with the last used first.
    cached: Vec<(u32, u32, Vec<u8>)>,
    /// Bytes that lie in several blocks.
    joined: Vec<u8>,
}

impl Blocks<'_> {
    /// Gives fewer than `len` bytes only at the end of the file.
    #[inline]
    fn get(&mut self, file: &LogFile, offset: u32, len: usize) -> Result<&[u8], disk::Error> {
        let len = len.min(file.len.saturating_sub(offset) as usize);
        let skip = (offset % BLOCK_BYTES) as usize;
        if len > 0 && skip + len <= BLOCK_BYTES as usize {
            self.bring_to_front(file, offset / BLOCK_BYTES)?;
            return Ok(&self.cached[0].2[skip..skip + len]);
        }
        self.joined.clear();
        while self.joined.len() < len {
            let at = offset + self.joined.len() as u32;
            self.bring_to_front(file, at / BLOCK_BYTES)?;
            let rest = &self.cached[0].2[(at % BLOCK_BYTES) as usize..];
            let wanted = rest.len().min(len - self.joined.len());
            self.joined.extend_from_slice(&rest[..wanted]);
        }
        Ok(&self.joined)
    }

    #[inline]
    fn bring_to_front(&mut self, file: &LogFile, number: u32) -> Result<(), disk::Error> {
        let mut cached = self.cached.iter();
        let index = match cached.position(|block| (block.0, block.1) == (file.id, number)) {
            Some(0) => return Ok(()),
            Some(index) => index,
            None => self.load(file, number)?,
        };
        self.cached[..=index].rotate_right(1);
        Ok(())
    }

    /// Bytes that the disk cannot give are left as zeros, which are damage wherever they matter.
    fn load(&mut self, log: &LogFile, number: u32) -> Result<usize, disk::Error> {
        let is_full = self.cached.len() == CACHED_BLOCKS;
        let oldest = self.cached.pop_if(|_| is_full);
        let mut bytes = oldest.map_or_else(Vec::new, |block| block.2);
        let (path, start) = (&log.path, number * BLOCK_BYTES);
        bytes.resize(BLOCK_BYTES.min(log.len - start) as usize, 0);
        let mut file = self.disk.open(path, Open::Read).doing("open", path)?;
        let mut read = |bytes: &mut [u8], at: u64| {
            let read = disk::unless_bad(|| file.read_at(bytes, at)).doing_at("read", path, at)?;
            bytes[read.unwrap_or(0)..].fill(0);
            Ok::<_, disk::Error>(read.is_some())
        };
        if !read(&mut bytes, start.into())? {
            let offsets = (u64::from(start)..).step_by(SECTOR_BYTES);
            for (sector, at) in bytes.chunks_mut(SECTOR_BYTES).zip(offsets) {
                read(sector, at)?;
            }
        }
        self.cached.push((log.id, number, bytes));
        Ok(self.cached.len() - 1)
    }
}
