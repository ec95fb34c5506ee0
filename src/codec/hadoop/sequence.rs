//! Hadoop's SequenceFile, with an event's time as each key and its body as the value.

use std::io;

use serde::{Deserialize, Serialize};

use super::{Codec, Compressor, read_u32, write_u32};
use crate::codec::escapes::{TIMESTAMP, parse_timestamp};
use crate::event::EventRef;

const KEY_BYTES: usize = 8;
/// Stands in for a record's length before a marker.
const ESCAPE: [u8; 4] = [0xff; 4];

/// The form of one SequenceFile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SequenceFile {
    is_text: bool,
    pub(super) codec: Option<Codec>,
    marker: [u8; 16],
}

impl SequenceFile {
    /// Its values are `Text` or else `BytesWritable`. With a codec, its blocks are compressed.
    pub fn new(is_text: bool, codec: Option<Codec>) -> Self {
        Self {
            is_text,
            // The buffers of a block have no place for lzop's header.
            codec: codec.map(|codec| {
                if codec == Codec::Lzop {
                    Codec::Lzo
                } else {
                    codec
                }
            }),
            marker: [0; 16],
        }
    }

    /// The form of a new file, whose marker nobody must be able to guess.
    #[must_use]
    pub fn with_marker(self, marker: [u64; 2]) -> Self {
        let marker = (u128::from(marker[0]) << 64 | u128::from(marker[1])).to_le_bytes();
        Self { marker, ..self }
    }

    /// Appends the event's record, unless its `timestamp` header is no number. Without that header
    /// the key is `now`.
    #[inline]
    pub fn write_record(
        &self,
        event: EventRef<'_>,
        now: i64,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let time = event.headers.get_bytes(TIMESTAMP);
        let key = time.map_or(Ok(now), parse_timestamp)?;
        let start = out.len();
        write_u32(0, out);
        write_u32(KEY_BYTES, out);
        out.extend_from_slice(&key.to_be_bytes());
        self.write_value(event.body, out);
        let len = (out.len() - start - 8) as u32;
        out[start..][..4].copy_from_slice(&len.to_be_bytes());
        Ok(())
    }

    /// Appends a record's value.
    #[inline]
    pub fn write_value(&self, body: &[u8], out: &mut Vec<u8>) {
        if self.is_text {
            write_vint(body.len(), out);
        } else {
            write_u32(body.len(), out);
        }
        out.extend_from_slice(body);
    }

    /// Hadoop's own intervals.
    pub(super) fn block_bytes(&self) -> usize {
        if self.codec.is_some() {
            1_000_000
        } else {
            100 << 10
        }
    }

    pub(super) fn write_header(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"SEQ\x06");
        write_sized(b"org.apache.hadoop.io.LongWritable", out);
        if self.is_text {
            write_sized(b"org.apache.hadoop.io.Text", out);
        } else {
            write_sized(b"org.apache.hadoop.io.BytesWritable", out);
        }
        out.extend_from_slice(&[u8::from(self.codec.is_some()); 2]);
        if let Some(codec) = self.codec {
            write_sized(codec.class().as_bytes(), out);
        }
        // It has no metadata.
        write_u32(0, out);
        out.extend_from_slice(&self.marker);
    }

    pub(super) fn write_block(
        &self,
        mut records: &[u8],
        compressor: &mut Compressor,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let Some(codec) = self.codec else {
            out.extend_from_slice(records);
            self.write_marker(out);
            return Ok(());
        };
        let [mut key_lengths, mut keys, mut value_lengths] = [const { Vec::new() }; 3];
        let mut values = Vec::with_capacity(records.len());
        while let Some((key, value)) = read_record(&mut records) {
            write_vint(key.len(), &mut key_lengths);
            keys.extend_from_slice(key);
            write_vint(value.len(), &mut value_lengths);
            values.extend_from_slice(value);
        }
        self.write_marker(out);
        write_vint(keys.len() / KEY_BYTES, out);
        let mut packed = Vec::new();
        for buffer in [key_lengths, keys, value_lengths, values] {
            packed.clear();
            compressor.compress(codec, &buffer, &mut packed)?;
            write_sized(&packed, out);
        }
        Ok(())
    }

    fn write_marker(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&ESCAPE);
        out.extend_from_slice(&self.marker);
    }

    /// Appends the values of the record, marker or compressed block that `input` starts with.
    pub(super) fn read_piece(&self, input: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        if self.codec.is_none() && !input.starts_with(&ESCAPE) {
            out.extend_from_slice(read_record(input)?.1);
            return Some(());
        }
        *input = input.strip_prefix(&ESCAPE)?.strip_prefix(&self.marker)?;
        if let Some(codec) = self.codec {
            read_vint(input)?;
            let start = out.len();
            // All four are inflated, to see that they are whole. The values come last.
            for _ in 0..4 {
                out.truncate(start);
                let len = read_vint(input).filter(|&len| len > 0)?;
                let mut packed = input.split_off(..len)?;
                while !packed.is_empty() {
                    codec.read_piece(&mut packed, out)?;
                }
            }
        }
        Some(())
    }
}

fn read_record<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let len = read_u32(input)?;
    read_u32(input).filter(|&key_len| key_len == KEY_BYTES)?;
    input.split_off(..len)?.split_at_checked(KEY_BYTES)
}

fn write_sized(bytes: &[u8], out: &mut Vec<u8>) {
    write_vint(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// A small number is its own byte. A larger one follows a byte that tells its length.
#[inline]
fn write_vint(number: usize, out: &mut Vec<u8>) {
    if number < 0x80 {
        return out.push(number as u8);
    }
    let number = number as u64;
    let bytes = &number.to_be_bytes()[number.leading_zeros() as usize / 8..];
    out.push(0x90 - bytes.len() as u8);
    out.extend_from_slice(bytes);
}

fn read_vint(input: &mut &[u8]) -> Option<usize> {
    match *input.split_off_first()? {
        small @ ..0x80 => Some(small.into()),
        first @ 0x8c..0x90 => {
            let bytes = input.split_off(..usize::from(0x90 - first))?.iter();
            Some(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
        }
        _ => None,
    }
}
