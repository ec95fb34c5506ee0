//! Writing one file.

use std::io;
use std::path::Path;

use bytes::Bytes;
use hdfs_native::WriteOptions;
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileWriter;

use super::Target;
use crate::connectors::hdfs::remote::CALL_BYTES;
use crate::deliver::rolling::{FileCursor, OpenFile};
use crate::disk::{Context as _, Error};

/// No cluster's blocks are smaller.
const LEAST_BLOCK_BYTES: u64 = 64 << 10;

pub(super) struct Writer {
    pub target: Target,
    pub len: u64,
    file: FileWriter,
    block_bytes: Option<u64>,
}

impl Writer {
    pub fn create(target: Target, block_bytes: Option<u64>) -> io::Result<Self> {
        let file = create(&target, block_bytes, false)?;
        Ok(Self {
            target,
            len: 0,
            file,
            block_bytes,
        })
    }

    /// For a file of `len` bytes.
    pub fn append_to(target: Target, len: u64) -> io::Result<Self> {
        let file = target.call(target.client.append(&target.path))?;
        let block_bytes = None;
        Ok(Self {
            target,
            len,
            file,
            block_bytes,
        })
    }

    /// Writes and syncs. A sync reaches only the last block, so each block gets its own.
    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if self.block_bytes.is_none() && self.len + bytes.len() as u64 > LEAST_BLOCK_BYTES {
            self.block_bytes = self.status()?.blocksize.filter(|&bytes| bytes > 0);
        }
        while !bytes.is_empty() {
            let block_bytes = self.block_bytes.unwrap_or(u64::MAX);
            let room = (block_bytes - self.len % block_bytes).min(bytes.len() as u64);
            let (in_block, rest) = bytes.split_at(room as usize);
            let mut written = self.write_in_block(in_block);
            // While nothing of it is synced, an empty file can take its place.
            if written.is_err()
                && self.len == 0
                && let Ok(file) = create(&self.target, self.block_bytes, true)
            {
                self.file = file;
                written = self.write_in_block(in_block);
            }
            if written.is_err() && self.len.is_multiple_of(block_bytes) {
                self.abandon_block();
            }
            written?;
            (self.len, bytes) = (self.len + room, rest);
        }
        Ok(())
    }

    fn write_in_block(&mut self, bytes: &[u8]) -> io::Result<()> {
        let placement = &self.target.placement;
        // Without it the write may still succeed, or else gives the error that counts.
        if self.len == 0
            && placement.is_needed()
            && let Err(error) = self.status().and_then(|status| {
                let placed = placement.place_first_block(&self.target.path, &status.owner);
                self.target.calls.make(placed)
            })
        {
            tracing::debug!("cannot place a block on live DataNodes: {error}");
        }
        let Self { target, file, .. } = self;
        let mut pieces = bytes.chunks(CALL_BYTES).map(Bytes::copy_from_slice);
        let written = pieces.try_for_each(|piece| target.call(file.write_bytes(piece)).map(drop));
        let synced = written.and_then(|()| target.call(file.hsync()));
        synced.inspect_err(|_| target.placement.note_failure())
    }

    /// If this fails, recovering the lease only takes longer.
    fn abandon_block(&self) {
        let Target {
            placement,
            calls,
            path,
            ..
        } = &self.target;
        if let Ok(status) = self.status() {
            let _ = calls.make(placement.abandon_block_at(path, &status.owner, self.len));
        }
    }

    fn status(&self) -> io::Result<FileStatus> {
        (self.target).call(self.target.client.get_file_info(&self.target.path))
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.target.call(self.file.close())
    }
}

fn create(target: &Target, block_size: Option<u64>, overwrite: bool) -> io::Result<FileWriter> {
    let options = WriteOptions {
        block_size,
        overwrite,
        ..WriteOptions::default()
    };
    target.call(target.client.create(&target.path, options))
}

impl OpenFile for Writer {
    fn append(&mut self, cursor: &FileCursor, bytes: &[u8]) -> Result<(), Error> {
        self.write(bytes)
            .doing_at("write", cursor.path(), cursor.len)
    }

    fn close(mut self: Box<Self>, path: &Path) -> Result<(), Error> {
        self.finish().doing("close", path)
    }
}
