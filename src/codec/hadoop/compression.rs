//! Hadoop's codecs. A compressed file is a series of pieces, each complete in itself.

use std::io::{self, Read, Write};

use flate2::{Compress, Compression, FlushCompress, Status};
use serde::{Deserialize, Serialize};

use super::{UNWRAPPED_BYTES, lzo, read_u32, write_u32};
use crate::config::{Declaration, Value};

/// Hadoop reads snappy and LZ4 through buffers of this size.
const BUFFER_BYTES: usize = 256 << 10;
/// So much fits those buffers, even if compression enlarges it.
const PIECE_BYTES: usize = 200 << 10;
/// Its buffer for LZO has only 64 KiB.
const LZO_PIECE_BYTES: usize = 60_000;
/// bzip2 has a level for each multiple of this that its blocks hold.
const BZIP2_LEVEL_BYTES: usize = 100_000;
const ZSTD_LEVEL: i32 = 3;

/// A codec. Sinks' cursors store the variant's number, so add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    /// Members of a gzip file.
    Gzip,
    /// Streams of bzip2.
    Bzip2,
    /// Raw snappy, after its lengths.
    Snappy,
    /// LZ4 blocks, after their lengths.
    Lz4,
    /// Streams of zlib.
    Deflate,
    /// Frames of Zstandard.
    Zstd,
    /// LZO1X, after its lengths.
    Lzo,
    /// Blocks of an `lzop` file.
    Lzop,
}

impl Value for Codec {
    const TYPE_NAME: &'static str = "codec";

    /// Reads a class name, with or without its package and its `Codec`.
    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        let name = text.rsplit('.').next().unwrap_or(text).to_ascii_lowercase();
        Ok(match name.strip_suffix("codec").unwrap_or(&name) {
            "gzip" => Self::Gzip,
            "bzip2" => Self::Bzip2,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            "default" | "deflate" => Self::Deflate,
            "zstandard" | "zstd" => Self::Zstd,
            "lzo" => Self::Lzo,
            "lzop" => Self::Lzop,
            _ => return Err("one of gzip, bzip2, snappy, lz4, deflate, zstd, lzo, lzop".into()),
        })
    }

    fn placeholder() -> Self {
        Self::Gzip
    }
}

impl Codec {
    /// Every codec.
    pub const ALL: [Self; 8] = [
        Self::Gzip,
        Self::Bzip2,
        Self::Snappy,
        Self::Lz4,
        Self::Deflate,
        Self::Zstd,
        Self::Lzo,
        Self::Lzop,
    ];

    /// What Hadoop knows its files by.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Snappy => ".snappy",
            Self::Lz4 => ".lz4",
            Self::Deflate => ".deflate",
            Self::Zstd => ".zst",
            Self::Lzo => ".lzo_deflate",
            Self::Lzop => ".lzo",
        }
    }

    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Gzip => "org.apache.hadoop.io.compress.GzipCodec",
            Self::Bzip2 => "org.apache.hadoop.io.compress.BZip2Codec",
            Self::Snappy => "org.apache.hadoop.io.compress.SnappyCodec",
            Self::Lz4 => "org.apache.hadoop.io.compress.Lz4Codec",
            Self::Deflate => "org.apache.hadoop.io.compress.DefaultCodec",
            Self::Zstd => "org.apache.hadoop.io.compress.ZStandardCodec",
            Self::Lzo => "com.hadoop.compression.lzo.LzoCodec",
            Self::Lzop => "com.hadoop.compression.lzo.LzopCodec",
        }
    }

    /// Large enough to compress well, and small enough to share a step among cores.
    pub(super) fn block_bytes(self) -> usize {
        match self {
            Self::Gzip | Self::Deflate => 256 << 10,
            Self::Bzip2 => 8 * BZIP2_LEVEL_BYTES,
            Self::Zstd => 1 << 20,
            Self::Snappy | Self::Lz4 => 128 << 10,
            Self::Lzo | Self::Lzop => 4 * LZO_PIECE_BYTES - (8 << 10),
        }
    }

    /// Appends the content of the piece that `input` starts with, unless that is torn or damaged.
    pub(super) fn read_piece(self, input: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        let room = UNWRAPPED_BYTES.saturating_sub(out.len());
        let mut read_all = |decoder: &mut dyn Read| {
            let read = decoder.take(room as u64).read_to_end(out).ok()?;
            (read < room).then_some(())
        };
        match self {
            Self::Gzip => read_all(&mut flate2::bufread::GzDecoder::new(input)),
            Self::Deflate => read_all(&mut flate2::bufread::ZlibDecoder::new(input)),
            Self::Bzip2 => read_all(&mut bzip2::bufread::BzDecoder::new(input)),
            Self::Zstd => read_all(&mut zstd::Decoder::with_buffer(input).ok()?.single_frame()),
            Self::Snappy | Self::Lz4 | Self::Lzo | Self::Lzop => self.read_sized(input, room, out),
        }
    }

    fn read_sized(self, input: &mut &[u8], room: usize, out: &mut Vec<u8>) -> Option<()> {
        let len = read_u32(input).filter(|len| (1..=BUFFER_BYTES.min(room)).contains(len))?;
        let packed_len = read_u32(input)?;
        let checksum = match self {
            Self::Lzop => Some(read_u32(input)? as u32),
            _ => None,
        };
        let packed = input.split_off(..packed_len)?;
        let start = out.len();
        out.resize(start + len, 0);
        let plain = &mut out[start..];
        let read = match self {
            Self::Snappy => snap::raw::Decoder::new().decompress(packed, plain).ok()?,
            Self::Lz4 => lz4_flex::block::decompress_into(packed, plain).ok()?,
            Self::Lzop if packed_len == len => {
                plain.copy_from_slice(packed);
                len
            }
            _ => lzokay::decompress::decompress(packed, plain).ok()?,
        };
        (read == len && checksum.is_none_or(|sum| sum == crc32fast::hash(plain))).then_some(())
    }
}

/// Keeps the codecs' working memory from one block to the next.
#[derive(Default)]
pub struct Compressor {
    gzip: Option<Compress>,
    zlib: Option<Compress>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
    snappy: Option<snap::raw::Encoder>,
    lzo: lzo::Encoder,
}

impl Compressor {
    /// Appends `data` as one or more whole pieces, at the codec's default level in Hadoop.
    pub fn compress(&mut self, codec: Codec, data: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let level = Compression::default();
        match codec {
            Codec::Gzip => {
                let stream = self
                    .gzip
                    .get_or_insert_with(|| Compress::new_gzip(level, 15));
                deflate(stream, data, out)
            }
            Codec::Deflate => {
                let stream = self.zlib.get_or_insert_with(|| Compress::new(level, true));
                deflate(stream, data, out)
            }
            Codec::Bzip2 => {
                // A level higher than the data needs would only cost memory.
                let level = (data.len() / BZIP2_LEVEL_BYTES + 1).min(9) as u32;
                let mut stream = bzip2::write::BzEncoder::new(out, bzip2::Compression::new(level));
                stream.write_all(data)?;
                stream.finish().map(drop)
            }
            Codec::Zstd => {
                let stream = match &mut self.zstd {
                    Some(stream) => stream,
                    none => none.insert(zstd::bulk::Compressor::new(ZSTD_LEVEL)?),
                };
                append(data, out, |room| stream.compress_to_buffer(data, room))
            }
            Codec::Snappy | Codec::Lz4 | Codec::Lzo | Codec::Lzop => {
                let most = match codec {
                    Codec::Lzo | Codec::Lzop => LZO_PIECE_BYTES,
                    _ => PIECE_BYTES,
                };
                let mut pieces = data.chunks(most);
                pieces.try_for_each(|piece| self.compress_sized(codec, piece, out))
            }
        }
    }

    fn compress_sized(&mut self, codec: Codec, data: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        write_u32(data.len(), out);
        let packed_len_at = out.len();
        write_u32(0, out);
        if codec == Codec::Lzop {
            write_u32(crc32fast::hash(data) as usize, out);
        }
        let start = out.len();
        match codec {
            Codec::Snappy => {
                let encoder = self.snappy.get_or_insert_with(snap::raw::Encoder::new);
                append(data, out, |room| Ok(encoder.compress(data, room)?))?;
            }
            Codec::Lz4 => append(data, out, |room| {
                lz4_flex::block::compress_into(data, room).map_err(io::Error::other)
            })?,
            _ => self.lzo.compress(data, out),
        }
        if codec == Codec::Lzop && out.len() - start >= data.len() {
            out.truncate(start);
            out.extend_from_slice(data);
        }
        let packed_len = (out.len() - start) as u32;
        out[packed_len_at..][..4].copy_from_slice(&packed_len.to_be_bytes());
        Ok(())
    }
}

fn deflate(stream: &mut Compress, data: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    stream.reset();
    append(data, out, |room| {
        match stream.compress(data, room, FlushCompress::Finish)? {
            Status::StreamEnd => Ok(stream.total_out() as usize),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    })
}

/// Lets `compress` fill room enough for any codec's worst case, and keeps as much as it says.
fn append(
    data: &[u8],
    out: &mut Vec<u8>,
    compress: impl FnOnce(&mut [u8]) -> io::Result<usize>,
) -> io::Result<()> {
    let start = out.len();
    out.resize(start + data.len() + data.len() / 6 + 128, 0);
    let len = compress(&mut out[start..])?;
    out.truncate(start + len);
    Ok(())
}
