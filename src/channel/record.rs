//! Small state as bytes: bincode under a checksum and a format version.

use std::io::ErrorKind;
use std::path::Path;

use bincode::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk::{self, Context, Disk};
use crate::wal::FORMAT_VERSION;

/// The most that is read from a file that should hold one record.
pub(super) const MAX_BYTES: usize = 256 << 20;

const MAGIC: &[u8; 8] = b"PENSTATE";
const HEADER_BYTES: usize = 20;

/// Why bytes are not a usable record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unusable {
    Invalid,
    NewerFormat(u32),
}

/// What a record can hold.
pub(crate) trait Stored: Sized {
    /// Reads the payload of a record of this format version.
    fn decode(version: u32, payload: &[u8]) -> Option<Self>;
}

/// A type that is the same in every version.
impl<T: DeserializeOwned> Stored for T {
    fn decode(_: u32, payload: &[u8]) -> Option<Self> {
        deserialize(payload)
    }
}

/// Appends `value` as bincode with variable-width integers.
pub(crate) fn serialize_into(out: &mut Vec<u8>, value: &impl Serialize) {
    // Cannot fail: the output is memory, and our types have no maps or lists of unknown length.
    let _ = bincode::options().serialize_into(out, value);
}

/// `value` as [`serialize_into`] writes it.
#[cfg(feature = "agent")]
pub(crate) fn serialize(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    serialize_into(&mut bytes, value);
    bytes
}

/// Reads what [`serialize_into`] wrote. No length in `bytes` is trusted beyond their end.
pub(crate) fn deserialize<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    bincode::options().deserialize(bytes).ok()
}

/// `value` as the content of a file.
pub(crate) fn seal(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0; HEADER_BYTES];
    serialize_into(&mut bytes, value);
    let len = (bytes.len() - HEADER_BYTES) as u32;
    bytes[..8].copy_from_slice(MAGIC);
    bytes[12..16].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    bytes[16..20].copy_from_slice(&len.to_le_bytes());
    let checksum = crc32fast::hash(&bytes[12..]);
    bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// Reads what [`seal`] wrote, ignoring anything after it.
pub(crate) fn unseal<T: Stored>(bytes: &[u8]) -> Result<T, Unusable> {
    let field = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let checked = || {
        let covered = bytes.get(12..HEADER_BYTES + field(16)? as usize)?;
        let intact = bytes.starts_with(MAGIC) && crc32fast::hash(covered) == field(8)?;
        intact.then_some((field(12)?, &covered[8..]))
    };
    match checked().ok_or(Unusable::Invalid)? {
        (version, _) if version > FORMAT_VERSION => Err(Unusable::NewerFormat(version)),
        (version, payload) => T::decode(version, payload).ok_or(Unusable::Invalid),
    }
}

/// Reads a record that came from `path`. A damaged one is `None`; a newer one is an error.
pub(super) fn from_file<T: Stored>(bytes: &[u8], path: &Path) -> super::Result<Option<T>> {
    match unseal(bytes) {
        Ok(value) => Ok(Some(value)),
        Err(Unusable::Invalid) => Ok(None),
        Err(Unusable::NewerFormat(version)) => Err(super::Error::NewerFormat {
            path: path.to_owned(),
            version,
        }),
    }
}

/// Reads a file that holds one record. A missing, damaged or unreadable one is `None`.
pub(crate) fn read_file<T: Stored>(disk: &dyn Disk, path: &Path) -> super::Result<Option<T>> {
    let bytes = match disk::unless_bad(|| disk.read(path, MAX_BYTES)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::FileTooLarge) => None,
        result => result.doing("read", path)?,
    };
    from_file(&bytes.unwrap_or_default(), path)
}
