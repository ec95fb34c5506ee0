//! Hadoop's file types: what the `hdfs` sink wraps records in.
//!
//! A file is a header, then blocks that are each made without regard to the others, and for lzop a
//! trailer. So blocks can be compressed side by side, and a file can be cut after any of them.

mod compression;
mod lzo;
mod sequence;
#[cfg(test)]
mod tests;

use std::io;

use serde::{Deserialize, Serialize};

pub use self::compression::{Codec, Compressor};
pub use self::sequence::SequenceFile;

/// The most that one block is inflated to.
const UNWRAPPED_BYTES: usize = 1 << 30;

/// All that it takes to write or find the blocks of one file. Sinks' cursors store it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Wrapping {
    /// Flume's `CompressedStream`.
    Stream(Codec),
    /// Flume's `SequenceFile`.
    Sequence(SequenceFile),
}

impl Wrapping {
    /// A block ends once its records reach this size.
    pub fn block_bytes(&self) -> usize {
        match self {
            Self::Stream(codec) => codec.block_bytes(),
            Self::Sequence(file) => file.block_bytes(),
        }
    }

    /// The codec, if there is one.
    pub fn codec(&self) -> Option<Codec> {
        match self {
            Self::Stream(codec) => Some(*codec),
            Self::Sequence(file) => file.codec,
        }
    }

    /// Appends what a file starts with.
    pub fn write_header(&self, out: &mut Vec<u8>) {
        match self {
            Self::Stream(Codec::Lzop) => lzo::write_lzop_header(out),
            Self::Stream(_) => {}
            Self::Sequence(file) => file.write_header(out),
        }
    }

    /// Appends a block of whole records.
    pub fn write_block(
        &self,
        records: &[u8],
        compressor: &mut Compressor,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        match self {
            Self::Stream(codec) => compressor.compress(*codec, records, out),
            Self::Sequence(file) => file.write_block(records, compressor, out),
        }
    }

    /// What a finished file ends with.
    pub fn trailer(&self) -> &'static [u8] {
        match self {
            Self::Stream(Codec::Lzop) => &[0; 4],
            _ => &[],
        }
    }

    /// Reads the whole blocks in bytes that start at one, or at the header if `has_header`, and may
    /// stop or be damaged anywhere. Gives their content, which for a SequenceFile is
    /// [the values](SequenceFile::write_value), and where the last of them ends.
    pub fn unwrap(&self, bytes: &[u8], has_header: bool) -> (Vec<u8>, usize) {
        let mut content = Vec::new();
        let end = self.read_blocks(bytes, has_header, |block| content.extend_from_slice(block));
        (content, end)
    }

    /// Like [`Wrapping::unwrap`], with only one block's content in memory at a time.
    pub(crate) fn read_blocks(
        &self,
        bytes: &[u8],
        has_header: bool,
        mut each: impl FnMut(&[u8]),
    ) -> usize {
        let mut header = Vec::new();
        if has_header {
            self.write_header(&mut header);
        }
        let mut rest = bytes.get(header.len()..).unwrap_or_default();
        let (mut content, mut whole_bytes) = (Vec::new(), 0);
        while !rest.is_empty() {
            content.clear();
            let read = match self {
                Self::Stream(codec) => codec.read_piece(&mut rest, &mut content),
                Self::Sequence(file) => file.read_piece(&mut rest, &mut content),
            };
            if read.is_none() {
                break;
            }
            each(&content);
            whole_bytes = bytes.len() - rest.len();
        }
        whole_bytes
    }
}

fn write_u32(number: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&(number as u32).to_be_bytes());
}

fn read_u32(input: &mut &[u8]) -> Option<usize> {
    let bytes = input.split_off(..4)?.try_into().ok()?;
    Some(u32::from_be_bytes(bytes) as usize)
}
