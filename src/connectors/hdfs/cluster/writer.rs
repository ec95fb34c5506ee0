//! Writing one file.

use std::io;
use std::path::Path;

use bytes::Bytes;
use hdfs_native::WriteOptions;
use hdfs_native::file::FileWriter;

use super::Target;
use super::errors::io_error;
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
            let status = self.target.client.get_file_info(&self.target.path);
            self.block_bytes = self
                .target
                .call(status)?
                .blocksize
                .filter(|&bytes| bytes > 0);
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
        let Self { target, file, .. } = self;
        // Without it the write may still succeed, or else gives the error that counts.
        if self.len == 0
            && target.placement.is_needed()
            && let Err(error) = target
                .calls
                .make(target.placement.place_first_block(&target.path))
        {
            tracing::debug!("cannot place a block on live DataNodes: {error}");
        }
        for piece in bytes.chunks(CALL_BYTES) {
            transfer(target, file.write_bytes(Bytes::copy_from_slice(piece)))?;
        }
        transfer(target, file.hsync())
    }

    /// If this fails, recovering the lease only takes longer.
    fn abandon_block(&self) {
        let Target {
            placement,
            calls,
            path,
            ..
        } = &self.target;
        let _ = calls.make(placement.abandon_block_at(path, self.len));
    }

    pub fn finish(&mut self) -> io::Result<()> {
        transfer(&self.target, self.file.close())
    }
}

/// Makes a call that involves the file's DataNodes.
fn transfer<T>(
    target: &Target,
    call: impl Future<Output = hdfs_native::Result<T>>,
) -> io::Result<T> {
    let watched = target.calls.make(async {
        tokio::select! {
            biased;
            done = call => done.map_err(io_error),
            error = target.placement.broken_pipeline(&target.path) => Err(error),
        }
    });
    watched.inspect_err(|_| target.placement.note_failure())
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
