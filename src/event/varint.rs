//! Unsigned LEB128: seven bits a byte, lowest first.

#[inline]
pub(crate) fn write(out: &mut Vec<u8>, mut value: u64) {
    if (0x80..0x4000).contains(&value) {
        // The usual size, in one step.
        return out.extend_from_slice(&[value as u8 | 0x80, (value >> 7) as u8]);
    }
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Reads a number off the front of `input`.
#[inline]
pub(crate) fn read(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[inline]
pub(crate) fn read_len(input: &mut &[u8]) -> Option<usize> {
    read(input)?.try_into().ok()
}

/// Writes `bytes` after their length.
#[inline]
pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Reads what [`write_bytes`] wrote.
#[inline]
pub(crate) fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_len(input)?;
    input.split_off(..len)
}
