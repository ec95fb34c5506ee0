//! A quick LZO1X compressor, and the header of an `lzop` file.
//!
//! The compressors that exist under a permissive licence search for the best match, as `lzop -9`
//! does. This one takes the first, as `lzop` and Hadoop do by default.

const TABLE_BITS: u32 = 14;
const LEAST_MATCH: usize = 4;
/// The furthest that each of the three kinds of match reaches back.
const NEAR: usize = 0x800;
const MIDDLE: usize = 0x4000;
const FAR: usize = 0xbfff;

#[derive(Default)]
pub(super) struct Encoder {
    /// Where four bytes with each hash were last seen. Entries left from other data do no harm,
    /// since each is checked.
    table: Vec<u32>,
}

impl Encoder {
    /// Appends a whole stream. `data` has less than 4 GiB.
    pub fn compress(&mut self, data: &[u8], out: &mut Vec<u8>) {
        self.table.resize(1 << TABLE_BITS, 0);
        let word = |at: usize| Some(u32::from_le_bytes(*data.get(at..)?.first_chunk()?));
        let (mut at, mut done) = (0, 0);
        while let Some(here) = word(at) {
            let slot = (here.wrapping_mul(0x9e37_79b1) >> (32 - TABLE_BITS)) as usize;
            let seen = std::mem::replace(&mut self.table[slot], at as u32) as usize;
            if seen >= at || at - seen > FAR || word(seen) != Some(here) {
                // The longer nothing matches, the less it is worth looking.
                at += 1 + (at - done) / 32;
                continue;
            }
            let more = common_len(&data[seen + LEAST_MATCH..], &data[at + LEAST_MATCH..]);
            write_literals(&data[done..at], done == 0, out);
            write_match(at - seen, LEAST_MATCH + more, out);
            at += LEAST_MATCH + more;
            done = at;
        }
        write_literals(&data[done..], done == 0, out);
        out.extend_from_slice(&[17, 0, 0]);
    }
}

fn common_len(a: &[u8], b: &[u8]) -> usize {
    let mut len = 0;
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        let difference = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        len += difference.trailing_zeros() as usize / 8;
        if difference != 0 {
            break;
        }
    }
    len
}

fn write_literals(bytes: &[u8], are_first: bool, out: &mut Vec<u8>) {
    match bytes.len() {
        0 => {}
        len @ ..=238 if are_first => out.push(17 + len as u8),
        // The match before has two bits to spare.
        len @ ..=3 => {
            let at = out.len() - 2;
            out[at] |= len as u8;
        }
        len => write_length(0, len - 3, 15, out),
    }
    out.extend_from_slice(bytes);
}

fn write_match(distance: usize, len: usize, out: &mut Vec<u8>) {
    if len <= 8 && distance <= NEAR {
        let back = distance - 1;
        out.extend_from_slice(&[((len - 1) << 5 | (back & 7) << 2) as u8, (back >> 3) as u8]);
        return;
    }
    let back = if distance <= MIDDLE {
        write_length(32, len - 2, 31, out);
        distance - 1
    } else {
        let back = distance - MIDDLE;
        write_length(16 | (back >> 11 & 8) as u8, len - 2, 7, out);
        back
    };
    out.extend_from_slice(&((back << 2) as u16).to_le_bytes());
}

/// A length up to `most` shares the code's byte. A longer one follows it, with a zero for each 255.
fn write_length(code: u8, len: usize, most: usize, out: &mut Vec<u8>) {
    if len <= most {
        return out.push(code | len as u8);
    }
    let more = len - most - 1;
    out.push(code);
    out.resize(out.len() + more / 255, 0);
    out.push((more % 255 + 1) as u8);
}

pub(super) fn write_lzop_header(out: &mut Vec<u8>) {
    const MADE_ON_UNIX: u32 = 0x0300_0000;
    const CRC32_OF_HEADER: u32 = 0x1000;
    const CRC32_OF_DATA: u32 = 0x100;
    out.extend_from_slice(b"\x89LZO\0\r\n\x1a\n");
    let start = out.len();
    // The versions of lzop and of its library, and the oldest lzop that has CRC-32. Hadoop refuses
    // a file that needs a later one than 1.01.
    for version in [0x1010u16, 0x2060, 0x1001] {
        out.extend_from_slice(&version.to_be_bytes());
    }
    // The method LZO1X-1, and its level.
    out.extend_from_slice(&[1, 5]);
    // Then the file's mode, and two halves of a time.
    let flags = MADE_ON_UNIX | CRC32_OF_HEADER | CRC32_OF_DATA;
    for field in [flags, 0o100_644, 0, 0] {
        out.extend_from_slice(&field.to_be_bytes());
    }
    // It has no name.
    out.push(0);
    let checksum = crc32fast::hash(&out[start..]);
    out.extend_from_slice(&checksum.to_be_bytes());
}
