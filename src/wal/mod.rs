//! The write-ahead log: segments, frames, and telling a torn tail from damage. It knows bytes
//! and sequence numbers, but not what they mean. `docs/format.md` lays out every structure.

mod position;

pub use position::{Offset, SegmentNumber, Seq, Timestamp};

/// The version of the byte format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;
