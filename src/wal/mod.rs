//! The write-ahead log: segments, frames, and telling a torn tail from damage. It knows bytes
//! and sequence numbers, but not what they mean. `docs/format.md` lays out every structure.

mod append;
#[cfg_attr(not(feature = "encryption"), path = "no_cipher.rs")]
mod cipher;
mod compression;
mod frame;
#[cfg(feature = "encryption")]
mod gcm;
mod key;
#[cfg(feature = "encryption")]
mod key_file;
mod position;
mod replay;
mod scan;
mod segment;
mod unpack;
mod window;

pub(crate) use append::{Appender, Content, Group, SegmentFile};
pub(crate) use cipher::Cipher;
pub use compression::Compression;
pub(crate) use frame::{FRAME_HEADER_BYTES, void_frame};
pub use frame::{Frame, FrameKind};
pub use key::{Key, KeyId};
#[cfg(feature = "encryption")]
pub use key_file::BadKey;
pub use position::{Offset, SegmentNumber, Seq, Timestamp};
pub(crate) use replay::{Gap, replay, rewrite};
pub(crate) use scan::{Item, Scanner};
pub(crate) use segment::{HeaderRead, SEGMENT_HEADER_BYTES, SegmentHeader};
pub use segment::{LogId, SegmentId};
pub(crate) use unpack::{Lacking, Unpacker};
pub(crate) use window::ReadMode;

/// The version of the byte format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 3;

/// What encryption adds to a frame.
pub(crate) const CIPHER_OVERHEAD_BYTES: usize = 40;

/// The `N` bytes at `at` of a fixed-size header.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}
