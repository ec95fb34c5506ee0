//! Avro's numbers and byte strings, without the allocation that a generic value costs.

use crate::event::varint;

#[inline]
pub(super) fn write_count(out: &mut Vec<u8>, count: usize) {
    varint::write(out, (count as u64) << 1);
}

#[inline]
pub(super) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_count(out, bytes.len());
    out.extend_from_slice(bytes);
}

#[inline]
pub(super) fn read_long(input: &mut &[u8]) -> Option<i64> {
    let zigzag = varint::read(input)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline]
pub(super) fn read_count(input: &mut &[u8]) -> Option<usize> {
    read_long(input)?.try_into().ok()
}

#[inline]
pub(super) fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_count(input)?;
    input.split_off(..len)
}
