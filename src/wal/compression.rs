//! Compressing the payloads of event frames, each by itself.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How events are compressed. All but `None` need the cargo feature `compression`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// LZ4, the faster.
    Lz4 = 1,
    /// Zstandard at level 1, the smaller.
    Zstd = 2,
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

/// Less than this hardly ever shrinks.
const LEAST_BYTES: usize = 128;

impl Compression {
    /// Whether this build can write and read it.
    pub(crate) fn is_available(self) -> bool {
        self == Self::None || cfg!(feature = "compression")
    }

    /// Appends `plain`, compressed if that makes it smaller, and says which it did.
    pub(crate) fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> Self {
        let start = out.len();
        if plain.len() >= LEAST_BYTES {
            out.extend_from_slice(&(plain.len() as u32).to_le_bytes());
            if codecs::compress(self, plain, out).is_some() && out.len() - start < plain.len() {
                return self;
            }
        }
        out.truncate(start);
        out.extend_from_slice(plain);
        Self::None
    }

    /// Undoes [`compress`](Self::compress). `None` if `packed` is malformed or holds more than
    /// `limit_bytes`, which is found out before any memory is taken.
    pub(super) fn decompress(
        self,
        packed: &[u8],
        limit_bytes: usize,
        plain: &mut Vec<u8>,
    ) -> Option<()> {
        let (len, packed) = packed.split_first_chunk()?;
        let len = u32::from_le_bytes(*len) as usize;
        // The most that each format can expand by.
        let ratio = if self == Self::Lz4 { 255 } else { 32 << 10 };
        if len > limit_bytes.min(packed.len().saturating_mul(ratio)) {
            return None;
        }
        plain.resize(len, 0);
        (codecs::decompress(self, packed, plain)? == len).then_some(())
    }
}

#[cfg(feature = "compression")]
mod codecs {
    use std::cell::RefCell;

    use zstd::bulk::{Compressor, Decompressor};

    use super::Compression;

    // Making a context takes longer than a small frame does.
    thread_local! {
        static COMPRESSOR: RefCell<Option<Compressor<'static>>> =
            RefCell::new(Compressor::new(1).ok());
        static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    }

    pub fn compress(how: Compression, plain: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let start = out.len();
        out.resize(
            start + lz4_flex::block::get_maximum_output_size(plain.len()),
            0,
        );
        let room = &mut out[start..];
        let len = match how {
            Compression::None => None,
            Compression::Lz4 => lz4_flex::block::compress_into(plain, room).ok(),
            Compression::Zstd => COMPRESSOR
                .with_borrow_mut(|zstd| zstd.as_mut()?.compress_to_buffer(plain, room).ok()),
        }?;
        out.truncate(start + len);
        Some(())
    }

    pub fn decompress(how: Compression, packed: &[u8], plain: &mut [u8]) -> Option<usize> {
        match how {
            Compression::None => None,
            Compression::Lz4 => lz4_flex::block::decompress_into(packed, plain).ok(),
            Compression::Zstd => {
                DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress_to_buffer(packed, plain).ok())
            }
        }
    }
}

#[cfg(not(feature = "compression"))]
mod codecs {
    use super::Compression;

    pub fn compress(_: Compression, _: &[u8], _: &mut Vec<u8>) -> Option<()> {
        None
    }

    pub fn decompress(_: Compression, _: &[u8], _: &mut [u8]) -> Option<usize> {
        None
    }
}

#[cfg(all(test, feature = "compression"))]
mod tests {
    use super::*;

    #[test]
    fn the_most_compressible_bytes_come_back_and_a_false_length_takes_no_memory() {
        let plain = vec![0; 8 << 20];
        for how in [Compression::Lz4, Compression::Zstd] {
            let (mut packed, mut out) = (Vec::new(), Vec::new());
            assert_eq!(how.compress(&plain, &mut packed), how);
            assert_eq!(how.decompress(&packed, plain.len() - 1, &mut out), None);
            assert_eq!(how.decompress(&packed[..20], usize::MAX, &mut out), None);
            assert_eq!(out.capacity(), 0);
            how.decompress(&packed, plain.len(), &mut out).unwrap();
            assert!(out == plain);
            // It holds more than it says.
            packed[..4].copy_from_slice(&1000u32.to_le_bytes());
            assert_eq!(how.decompress(&packed, plain.len(), &mut out), None);
        }
    }

    #[test]
    fn what_does_not_shrink_is_stored_as_it_is() {
        let mut rng = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = (0..5000).map(|_| rng.u8(..)).collect();
        for how in [Compression::Lz4, Compression::Zstd] {
            let mut packed = Vec::new();
            assert_eq!(how.compress(&noise, &mut packed), Compression::None);
            assert_eq!(packed, noise);
        }
    }
}
