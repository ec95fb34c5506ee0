//! Avro's object container file: a header, then blocks of records that each end in a marker.

use apache_avro::{Codec, XzSettings};
use serde::{Deserialize, Serialize};

use crate::codec::avro::binary::{read_count, write_bytes, write_count};
use crate::codec::avro::{MAGIC, MARKER_BYTES};
use crate::config::choices;

choices! {
    /// Sinks' cursors store the variant's number, so add new ones at the end.
    #[derive(Serialize, Deserialize)]
    pub(super) enum Compression {
        None = "null",
        Deflate = "deflate",
        Snappy = "snappy",
        Bzip2 = "bzip2",
        Xz = "xz",
        Zstandard = "zstandard",
    }
}

impl Compression {
    fn codec(self) -> Codec {
        match self {
            Self::None => Codec::Null,
            Self::Deflate => Codec::Deflate(Default::default()),
            Self::Snappy => Codec::Snappy,
            Self::Bzip2 => Codec::Bzip2(Default::default()),
            // Higher levels cost up to 674 MiB, for a dictionary far larger than a block.
            Self::Xz => Codec::Xz(XzSettings::new(3)),
            Self::Zstandard => Codec::Zstandard(Default::default()),
        }
    }
}

/// How records are put into blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Blocks {
    pub bytes: usize,
    pub compression: Compression,
}

/// What all the records of one file have in common.
#[derive(PartialEq, Eq)]
pub(crate) struct Container {
    /// The file's header, up to its marker.
    header: Vec<u8>,
    blocks: Blocks,
}

impl Container {
    /// The most that a block adds to its records, unless compression enlarges them.
    pub const BLOCK_OVERHEAD_BYTES: usize = 10 + MARKER_BYTES;

    pub(super) fn new(schema: &str, blocks: Blocks) -> Self {
        let codec: &str = blocks.compression.codec().into();
        let mut header = MAGIC.to_vec();
        write_count(&mut header, 2);
        for text in ["avro.schema", schema, "avro.codec", codec] {
            write_bytes(&mut header, text.as_bytes());
        }
        write_count(&mut header, 0);
        Self { header, blocks }
    }

    /// A block ends once its records reach this size.
    pub fn block_bytes(&self) -> usize {
        self.blocks.bytes
    }

    pub fn header_bytes(&self) -> usize {
        self.header.len() + MARKER_BYTES
    }

    /// The framing of a new file, whose marker nobody must be able to guess.
    pub fn framing(&self, marker: [u64; 2]) -> Framing {
        Framing {
            marker: (u128::from(marker[0]) << 64 | u128::from(marker[1])).to_le_bytes(),
            compression: self.blocks.compression,
            header_bytes: self.header_bytes(),
        }
    }

    pub fn write_header(&self, framing: &Framing, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.header);
        out.extend_from_slice(&framing.marker);
    }
}

/// All that it takes to write or find the blocks of one file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Framing {
    marker: [u8; MARKER_BYTES],
    compression: Compression,
    header_bytes: usize,
}

impl Framing {
    /// Appends `count` records as a block.
    pub fn write_block(
        &self,
        records: &[u8],
        count: usize,
        out: &mut Vec<u8>,
    ) -> anyhow::Result<()> {
        write_count(out, count);
        if self.compression == Compression::None {
            write_bytes(out, records);
        } else {
            let mut data = records.to_vec();
            self.compression.codec().compress(&mut data)?;
            write_bytes(out, &data);
        }
        out.extend_from_slice(&self.marker);
        Ok(())
    }

    /// Where the last whole block ends, in bytes that start at a block, or at the header if
    /// `has_header`, and may stop anywhere. `None` if they hold what is not a block of this file.
    pub fn whole_bytes(&self, bytes: &[u8], has_header: bool) -> Option<usize> {
        let skipped = if has_header { self.header_bytes } else { 0 };
        let (mut rest, mut whole_bytes) = (bytes.get(skipped..).unwrap_or_default(), 0);
        // No block is empty, so a count of 0 is what a power cut left of one.
        while rest.first().is_some_and(|&byte| byte != 0) {
            let Some(size) = read_count(&mut rest).and_then(|_| read_count(&mut rest)) else {
                return rest.is_empty().then_some(whole_bytes);
            };
            let after = rest.get(size..).unwrap_or_default();
            let (marker, after) = after.split_at(MARKER_BYTES.min(after.len()));
            if marker == self.marker {
                (rest, whole_bytes) = (after, bytes.len() - after.len());
            } else {
                let is_torn = |(&found, &ours): (&u8, &u8)| found == ours || found == 0;
                return (marker.iter().zip(&self.marker).all(is_torn)).then_some(whole_bytes);
            }
        }
        Some(whole_bytes)
    }
}
