//! Avro's numbers, byte strings and blocks, without the allocation that a generic value costs.

use crate::event::varint;

#[inline]
pub(crate) fn write_count(out: &mut Vec<u8>, count: usize) {
    varint::write(out, (count as u64) << 1);
}

#[inline]
pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_count(out, bytes.len());
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn read_long(input: &mut &[u8]) -> Option<i64> {
    let zigzag = varint::read(input)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline]
pub(crate) fn read_count(input: &mut &[u8]) -> Option<usize> {
    read_long(input)?.try_into().ok()
}

#[inline]
pub(crate) fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_count(input)?;
    input.split_off(..len)
}

/// The number of items in the next block of a map or array. Zero ends it.
#[inline]
pub(crate) fn read_block_len(input: &mut &[u8]) -> Option<u64> {
    let count = read_long(input)?;
    // A negative count is followed by the items' size.
    if count < 0 {
        read_long(input)?;
    }
    Some(count.unsigned_abs())
}

/// Reads a map of strings or bytes, and gives each name and value to `entry`.
#[inline]
pub(crate) fn read_map<'a>(
    input: &mut &'a [u8],
    mut entry: impl FnMut(&'a [u8], &'a [u8]),
) -> Option<()> {
    while let count @ 1.. = read_block_len(input)? {
        for _ in 0..count {
            entry(read_bytes(input)?, read_bytes(input)?);
        }
    }
    Some(())
}
