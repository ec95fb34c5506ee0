//! A file in snappy-java's stream format: a header, then chunks of raw Snappy, each after its length.
//!
//! Chunks are inflated only as they are read, so a large checkpoint costs little memory.

use std::io;

use anyhow::{Context, ensure};

use crate::disk::File;

const MAGIC: &[u8] = b"\x82SNAPPY\0";
/// Two version numbers follow the magic.
const HEADER_BYTES: usize = 16;
const LENGTH_BYTES: usize = 4;
/// Java cannot map a larger checkpoint.
const MAX_PLAIN_BYTES: u64 = i32::MAX as u64;
/// Flume writes chunks of 32 KiB, so these two leave room to spare.
const MAX_CHUNK_BYTES: usize = 1 << 20;
const MAX_CHUNKS: usize = 1 << 17;

struct Chunk {
    /// Where its content starts, once all is inflated.
    plain_start: u64,
    offset: u64,
    len: usize,
}

/// Where the chunks of one file lie.
pub(super) struct Chunks {
    chunks: Vec<Chunk>,
    pub plain_len: u64,
}

impl Chunks {
    /// The error says why the file cannot be used.
    pub fn find(file: &mut dyn File) -> anyhow::Result<Self> {
        let mut header = [0; HEADER_BYTES];
        file.read_at(&mut header, 0)?;
        ensure!(
            header.starts_with(MAGIC),
            "it is not in snappy-java's format"
        );
        let (mut chunks, mut plain_len) = (Vec::new(), 0);
        let (mut at, end) = (HEADER_BYTES as u64, file.metadata()?.len);
        while at < end {
            // Snappy starts with the size of the content, in up to five bytes.
            let mut prefix = [0; LENGTH_BYTES + 5];
            file.read_at(&mut prefix, at)?;
            let [a, b, c, d, ref packed @ ..] = prefix;
            let len = u32::from_be_bytes([a, b, c, d]) as usize;
            let offset = at + LENGTH_BYTES as u64;
            at = offset + len as u64;
            let plain = (snap::raw::decompress_len(packed).ok())
                .filter(|_| len > 0 && at <= end)
                .context("it is cut short or damaged")?;
            chunks.push(Chunk {
                plain_start: plain_len,
                offset,
                len,
            });
            plain_len += plain as u64;
            ensure!(
                len.max(plain) <= MAX_CHUNK_BYTES
                    && chunks.len() <= MAX_CHUNKS
                    && plain_len <= MAX_PLAIN_BYTES,
                "its content is too large to be Flume's"
            );
        }
        Ok(Self { chunks, plain_len })
    }

    /// Like [`File::read_at`] on the content. It stops short at a chunk that is damaged.
    pub fn read_at(&self, file: &mut dyn File, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        let first = (self.chunks).partition_point(|chunk| chunk.plain_start <= at);
        let (mut filled, mut plain) = (0, vec![0; MAX_CHUNK_BYTES]);
        for chunk in &self.chunks[first.saturating_sub(1)..] {
            if filled == buffer.len() {
                break;
            }
            let mut packed = vec![0; chunk.len];
            file.read_at(&mut packed, chunk.offset)?;
            let inflated = snap::raw::Decoder::new().decompress(&packed, &mut plain);
            let skip = at.saturating_sub(chunk.plain_start) as usize;
            let Some(rest) = inflated.ok().and_then(|len| plain.get(skip..len)) else {
                break;
            };
            let len = rest.len().min(buffer.len() - filled);
            buffer[filled..][..len].copy_from_slice(&rest[..len]);
            filled += len;
        }
        Ok(filled)
    }
}
