use std::ops::Range;

use super::{Compression, KeyId, Offset, SegmentId, Seq, Timestamp, field};

pub(crate) const FRAME_HEADER_BYTES: usize = 40;

const COMMIT_FLAG: u8 = 1;
const ENCRYPTED_FLAG: u8 = 2;
const COMPRESSION_SHIFT: u8 = 2;
const COMPACTED_FLAG: u8 = 16;

/// What a frame's payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FrameKind {
    /// A run of events.
    Events = 1,
    /// The acknowledged events, and the cursors that a group changed.
    State = 2,
    /// The whole state of the channel. Two copies open each segment.
    Checkpoint = 3,
    /// A repeat of the last state, as a witness that the commit before it was synced.
    Seal = 4,
    /// Zeros: padding, or what a repair put in place of damage.
    Void = 5,
}

/// A frame's header, and where it lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// Where the header starts.
    pub offset: Offset,
    /// What the payload is.
    pub kind: FrameKind,
    /// Whether it is the last of its group, which it commits.
    pub is_commit: bool,
    /// Whether the payload is encrypted.
    pub is_encrypted: bool,
    /// How the payload was compressed before that.
    pub compression: Compression,
    /// Whether its segment was written anew to compress it, so that the log ends where the file does.
    pub is_compacted: bool,
    /// Its first event or, if it has none, the next event to be put.
    pub first_seq: Seq,
    /// How many events it holds.
    pub events: u16,
    /// The sum of their sizes.
    pub event_bytes: u32,
    /// How far the segment was synced before this frame could be read.
    pub synced: Offset,
    /// When it was written.
    pub time: Timestamp,
    /// The length of the payload, which follows the header.
    pub payload_bytes: u32,
    pub(super) payload_checksum: u32,
}

impl Frame {
    /// The sequence numbers of its events.
    pub fn seqs(&self) -> Range<Seq> {
        self.first_seq..self.first_seq + self.events.into()
    }

    /// The bytes of its header and payload.
    pub fn extent(&self) -> Range<Offset> {
        self.offset..self.offset + FRAME_HEADER_BYTES as u64 + self.payload_bytes.into()
    }

    /// The key that its payload is encrypted with, if it is.
    pub(crate) fn key(&self, payload: &[u8]) -> Option<KeyId> {
        let id = payload.first_chunk().filter(|_| self.is_encrypted)?;
        Some(KeyId(u64::from_le_bytes(*id)))
    }

    pub(super) fn encode(&self, salt: u64) -> [u8; FRAME_HEADER_BYTES] {
        // A lower claim is still true.
        let synced = u32::try_from(self.synced.0).unwrap_or(u32::MAX);
        let mut bytes = [0; FRAME_HEADER_BYTES];
        bytes[0..4].copy_from_slice(&tag(salt));
        bytes[8..12].copy_from_slice(&self.payload_checksum.to_le_bytes());
        bytes[12..16].copy_from_slice(&self.payload_bytes.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.first_seq.0.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.event_bytes.to_le_bytes());
        bytes[28..32].copy_from_slice(&synced.to_le_bytes());
        bytes[32..36].copy_from_slice(&self.time.0.to_le_bytes());
        bytes[36..38].copy_from_slice(&self.events.to_le_bytes());
        bytes[38] = self.kind as u8;
        bytes[39] = (u8::from(self.is_commit) * COMMIT_FLAG)
            | (u8::from(self.is_encrypted) * ENCRYPTED_FLAG)
            | (u8::from(self.is_compacted) * COMPACTED_FLAG)
            | (self.compression as u8) << COMPRESSION_SHIFT;
        let checksum = header_checksum(&bytes, salt, self.offset);
        bytes[4..8].copy_from_slice(&checksum);
        bytes
    }

    /// `None` unless `bytes` start with a header written for this place in this segment.
    pub(super) fn decode(bytes: &[u8], salt: u64, offset: Offset) -> Option<Self> {
        let bytes: &[u8; FRAME_HEADER_BYTES] = bytes.first_chunk()?;
        if bytes[0..4] != tag(salt) || bytes[4..8] != header_checksum(bytes, salt, offset) {
            return None;
        }
        let number = |at| u32::from_le_bytes(field(bytes, at));
        Some(Self {
            offset,
            kind: match bytes[38] {
                1 => FrameKind::Events,
                2 => FrameKind::State,
                3 => FrameKind::Checkpoint,
                4 => FrameKind::Seal,
                5 => FrameKind::Void,
                _ => return None,
            },
            is_commit: bytes[39] & COMMIT_FLAG != 0,
            is_encrypted: bytes[39] & ENCRYPTED_FLAG != 0,
            is_compacted: bytes[39] & COMPACTED_FLAG != 0,
            compression: match (bytes[39] & !COMPACTED_FLAG) >> COMPRESSION_SHIFT {
                0 => Compression::None,
                1 => Compression::Lz4,
                2 => Compression::Zstd,
                _ => return None,
            },
            first_seq: Seq(u64::from_le_bytes(field(bytes, 16))),
            events: u16::from_le_bytes(field(bytes, 36)),
            event_bytes: number(24),
            synced: Offset(number(28).into()),
            time: Timestamp(number(32)),
            payload_bytes: number(12),
            payload_checksum: number(8),
        })
    }
}

/// A frame that exactly covers `extent`, after which the next event is `next_seq`.
pub(crate) fn void_frame(segment: SegmentId, extent: Range<Offset>, next_seq: Seq) -> Vec<u8> {
    let len = u32::try_from(extent.end - extent.start).unwrap_or(u32::MAX) as usize;
    let mut bytes = vec![0; len];
    if let Some((header, payload)) = bytes.split_first_chunk_mut() {
        let frame = Frame {
            offset: extent.start,
            kind: FrameKind::Void,
            is_commit: true,
            is_encrypted: false,
            compression: Compression::None,
            is_compacted: false,
            first_seq: next_seq,
            events: 0,
            event_bytes: 0,
            synced: extent.start,
            time: Timestamp::now(),
            payload_bytes: payload.len() as u32,
            payload_checksum: crc32fast::hash(payload),
        };
        *header = frame.encode(segment.salt);
    }
    bytes
}

/// The bytes that start each frame of a segment, so that the next one can be searched for.
pub(super) fn tag(salt: u64) -> [u8; 4] {
    // Never zero, which is what unused space holds.
    (salt as u32 | 1).to_le_bytes()
}

/// The salt rules out frames from the file's earlier use, and the offset rules out a body that
/// holds a copy of the segment itself.
fn header_checksum(header: &[u8; FRAME_HEADER_BYTES], salt: u64, offset: Offset) -> [u8; 4] {
    let mut covered = *header;
    covered[..8].copy_from_slice(&offset.0.to_le_bytes());
    let mut hasher = crc32fast::Hasher::new_with_initial((salt >> 32) as u32);
    hasher.update(&covered);
    hasher.finalize().to_le_bytes()
}
