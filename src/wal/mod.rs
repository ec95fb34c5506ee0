//! The write-ahead log: segments, frames, and telling a torn tail from damage. It knows bytes
//! and sequence numbers, but not what they mean. `docs/format.md` lays out every structure.

mod append;
mod frame;
mod position;
mod replay;
mod scan;
mod segment;
mod window;

pub(crate) use append::{Appender, Group, SegmentFile};
pub(crate) use frame::{FRAME_HEADER_BYTES, void_frame};
pub use frame::{Frame, FrameKind};
pub use position::{Offset, SegmentNumber, Seq, Timestamp};
pub(crate) use replay::{Gap, replay, rewrite};
pub(crate) use scan::{Item, Scanner};
pub(crate) use segment::{HeaderRead, SEGMENT_HEADER_BYTES, SegmentHeader};
pub use segment::{LogId, SegmentId};
pub(crate) use window::Reading;

/// The version of the byte format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// The `N` bytes at `at` of a fixed-size header.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}
