use std::ffi::OsStr;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, Offset, SegmentNumber, Seq, field};

pub(crate) const SEGMENT_HEADER_BYTES: usize = 64;

const MAGIC: &[u8; 8] = b"PENSTOCK";

/// A random number that names a channel, or one opening of it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct LogId(pub u64);

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What a segment's file name says, which is all that reading its frames needs. So a damaged
/// header costs no event, and one directory listing finds any event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentId {
    /// Its place in the log.
    pub number: SegmentNumber,
    /// Its first event. Every earlier segment ends before this.
    pub first_seq: Seq,
    /// A random number that seeds its frames' checksums.
    pub salt: u64,
}

impl SegmentId {
    /// The segment's file name.
    pub fn file_name(&self) -> String {
        let (number, first_seq, salt) = (self.number, self.first_seq, self.salt);
        format!("penstock-{number:08}-{first_seq:012}-{salt:016x}.seg")
    }

    /// The id in a file name, if it is a segment's.
    pub fn from_file_name(name: &OsStr) -> Option<Self> {
        let name = name.to_str()?;
        let mut parts = name
            .strip_prefix("penstock-")?
            .strip_suffix(".seg")?
            .split('-');
        let id = Self {
            number: SegmentNumber(parts.next()?.parse().ok()?),
            first_seq: Seq(parts.next()?.parse().ok()?),
            salt: u64::from_str_radix(parts.next()?, 16).ok()?,
        };
        (id.file_name() == name).then_some(id)
    }
}

/// The first bytes of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentHeader {
    pub id: SegmentId,
    pub channel: LogId,
    /// The opening of the channel that wrote it. Zero if a repair could not tell.
    pub run: LogId,
    /// Where the log ends in the segment numbered one less. Anything after that was never committed.
    /// Zero if there is none, or a repair could not tell.
    pub previous_end: Offset,
}

/// What the first bytes of a file turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeaderRead {
    Valid(SegmentHeader),
    /// It is another segment's: the file is being reused, or was renamed.
    Foreign(SegmentId),
    NewerFormat(u32),
    Invalid,
}

impl HeaderRead {
    /// The opening that wrote the segment. A header that was repaired names none.
    pub fn opening(self) -> Option<LogId> {
        match self {
            Self::Valid(header) if header.run != LogId::default() => Some(header.run),
            _ => None,
        }
    }
}

impl SegmentHeader {
    pub fn encode(&self) -> [u8; SEGMENT_HEADER_BYTES] {
        let mut bytes = [0; SEGMENT_HEADER_BYTES];
        bytes[..8].copy_from_slice(MAGIC);
        bytes[12..16].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
        let numbers = [
            self.channel.0,
            self.run.0,
            self.id.number.0,
            self.id.first_seq.0,
            self.id.salt,
            self.previous_end.0,
        ];
        for (place, number) in bytes[16..].chunks_exact_mut(8).zip(numbers) {
            place.copy_from_slice(&number.to_le_bytes());
        }
        let checksum = crc32fast::hash(&bytes[12..]);
        bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> HeaderRead {
        let Some(bytes) = bytes.first_chunk::<SEGMENT_HEADER_BYTES>() else {
            return HeaderRead::Invalid;
        };
        // The checksum comes first, so that a flipped bit never passes for a newer format.
        if !bytes.starts_with(MAGIC) || bytes[8..12] != crc32fast::hash(&bytes[12..]).to_le_bytes()
        {
            return HeaderRead::Invalid;
        }
        let version = u32::from_le_bytes(field(bytes, 12));
        if version > FORMAT_VERSION {
            return HeaderRead::NewerFormat(version);
        }
        let number = |at| u64::from_le_bytes(field(bytes, at));
        HeaderRead::Valid(Self {
            channel: LogId(number(16)),
            run: LogId(number(24)),
            id: SegmentId {
                number: SegmentNumber(number(32)),
                first_seq: Seq(number(40)),
                salt: number(48),
            },
            previous_end: Offset(number(56)),
        })
    }
}
