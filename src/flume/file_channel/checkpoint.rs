//! Flume's checkpoint: a ring of pointers to the queued events, and the transactions that were open.

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use md5::{Digest, Md5};
use prost::Message;

use super::Pointer;
use super::files::{Log, VERSION, read_small};
use super::snappy::Chunks;
use crate::disk::{Context, Disk, File, Open, parent_of};

const FILE: &str = "checkpoint";
/// What a backup has in its place under `compressBackupCheckpoint`.
const COMPRESSED_FILE: &str = "checkpoint.snappy";
/// The ring follows this many 8-byte words.
const HEADER_WORDS: u64 = 1029;
const WORDS_A_READ: u64 = 8192;

#[derive(Message)]
struct Meta {
    #[prost(sfixed32, tag = "1")]
    version: i32,
    #[prost(sfixed64, tag = "2")]
    order: i64,
    #[prost(sfixed32, tag = "3")]
    queued: i32,
    #[prost(sfixed32, tag = "4")]
    head: i32,
    #[prost(message, repeated, tag = "5")]
    logs: Vec<LogUse>,
}

#[derive(Message)]
struct LogUse {
    #[prost(sfixed32, tag = "1")]
    id: i32,
    #[prost(sfixed32, tag = "2")]
    queued: i32,
}

/// Each open transaction with its pointers, in order of place.
pub(super) type OpenTransactions = Vec<(i64, Vec<Pointer>)>;

pub(super) struct Checkpoint {
    pub path: PathBuf,
    /// It covers the records up to this order.
    pub order: i64,
    pub open_puts: OpenTransactions,
    /// These events have left the ring.
    pub open_takes: OpenTransactions,
    /// The logs that it has events in, as told apart from the ring.
    pub logs: Vec<u32>,
    /// Set if it is compressed.
    chunks: Option<Chunks>,
    capacity: u64,
    head: u64,
    queued: u64,
}

impl Checkpoint {
    /// The path of the one in `dir`, if there is one.
    pub fn find(disk: &dyn Disk, dir: &Path) -> Option<PathBuf> {
        let paths = [FILE, COMPRESSED_FILE].map(|name| dir.join(name));
        paths.into_iter().find(|path| disk.metadata(path).is_ok())
    }

    /// The error says why it cannot be used.
    pub fn read(disk: &dyn Disk, path: &Path, logs: &[Log]) -> anyhow::Result<Self> {
        let dir = parent_of(path);
        let meta = read_small(disk, &path.with_extension("meta"))?;
        let meta = meta.and_then(|bytes| Meta::decode_length_delimited(&*bytes).ok());
        let meta = meta.context("its .meta file is missing or damaged")?;
        let mut file = disk.open(path, Open::Read)?;
        let chunks = (path.ends_with(COMPRESSED_FILE))
            .then(|| Chunks::find(&mut *file))
            .transpose()?;
        let len = match &chunks {
            Some(chunks) => chunks.plain_len,
            None => file.metadata()?.len,
        };
        let capacity = (len / 8).saturating_sub(HEADER_WORDS);
        let mut header = [[0; 8]; 5];
        read_words(&mut *file, chunks.as_ref(), &mut header, 0)?;
        let [version, order, _, _, is_unfinished] = header.map(i64::from_be_bytes);
        ensure!(
            version == i64::from(VERSION) && meta.version == VERSION,
            "it is not of version {VERSION}"
        );
        ensure!(
            is_unfinished == 0 && order == meta.order,
            "Flume did not finish writing it"
        );
        let (head, queued) = (meta.head as u64, meta.queued as u64);
        let in_logs: i64 = meta.logs.iter().map(|log| i64::from(log.queued)).sum();
        ensure!(
            head < capacity && queued <= capacity && in_logs == i64::from(meta.queued),
            "its figures do not add up"
        );
        // Trusting another channel's checkpoint would hide this one's events.
        let mut known = logs.iter().flat_map(|log| &log.checkpoints);
        ensure!(
            order > 0 && known.any(|(known, _)| *known == order),
            "none of the logs knows of it"
        );
        let open_puts = read_open(disk, &dir.join("inflightputs"))?;
        let open_takes = read_open(disk, &dir.join("inflighttakes"))?;
        let open = open_puts.iter().chain(&open_takes);
        let mut used: Vec<_> = (open.flat_map(|(_, pointers)| pointers).map(|at| at.log))
            .chain(meta.logs.iter().map(|log| log.id as u32))
            .collect();
        used.sort_unstable();
        used.dedup();
        Ok(Self {
            path: path.into(),
            order,
            open_puts,
            open_takes,
            logs: used,
            chunks,
            capacity,
            head,
            queued,
        })
    }

    /// Calls `visit` with each pointer of the ring, oldest first.
    pub fn for_each_queued(
        &self,
        disk: &dyn Disk,
        mut visit: impl FnMut(Pointer) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<ControlFlow<()>> {
        let path = &self.path;
        let mut file = disk.open(path, Open::Read).doing("open", path)?;
        let mut done = 0;
        while done < self.queued {
            let slot = (self.head + done) % self.capacity;
            let count = WORDS_A_READ
                .min(self.queued - done)
                .min(self.capacity - slot);
            let (mut words, at) = (vec![[0; 8]; count as usize], (HEADER_WORDS + slot) * 8);
            // Bad blocks and chunks leave pointers to nothing, for which the checkpoint is set aside.
            crate::disk::unless_bad(|| {
                read_words(&mut *file, self.chunks.as_ref(), &mut words, at)
            })
            .doing_at("read", path, at)?;
            for word in words {
                if visit(u64::from_be_bytes(word).into())?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            done += count;
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn read_words(
    file: &mut dyn File,
    chunks: Option<&Chunks>,
    words: &mut [[u8; 8]],
    at: u64,
) -> io::Result<usize> {
    match chunks {
        Some(chunks) => chunks.read_at(file, words.as_flattened_mut(), at),
        None => file.read_at(words.as_flattened_mut(), at),
    }
}

/// Flume takes a missing or empty file for one without transactions. But every checkpoint writes
/// both, so here that shows that some may have been lost.
fn read_open(disk: &dyn Disk, path: &Path) -> anyhow::Result<OpenTransactions> {
    let bytes = read_small(disk, path)?.unwrap_or_default();
    let parse = || {
        let (digest, rest) = bytes.split_first_chunk::<16>()?;
        (Md5::digest(rest)[..] == *digest).then_some(())?;
        let mut words = rest.as_chunks().0.iter().copied().map(u64::from_be_bytes);
        let mut open = Vec::new();
        while let Some(transaction) = words.next() {
            let count = words.next()? as usize;
            let mut pointers: Vec<_> = words.by_ref().take(count).map(Pointer::from).collect();
            pointers.sort_unstable();
            open.push((transaction as i64, pointers));
        }
        Some(open)
    };
    parse().with_context(|| format!("{path:?} is missing or damaged"))
}
