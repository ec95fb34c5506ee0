//! Keeping a file readable when the bytes past its last commit must stay.

use super::cursor::FileCursor;
use super::shared::Shared;

/// The most bytes past a commit that are examined.
const MOST_BYTES: u64 = 256 << 20;

/// The length of a file of `len` bytes without a torn block at its end.
pub(crate) fn readable_len(shared: &Shared, cursor: &FileCursor, len: u64) -> anyhow::Result<u64> {
    let has_blocks = cursor.framing.is_some() || cursor.wrapping.is_some();
    let is_whole = shared.setup.store.takes_whole_files();
    if !has_blocks || is_whole || len - cursor.len > MOST_BYTES {
        return Ok(len);
    }
    let bytes = shared.setup.store.read(cursor.path(), cursor.len..len)?;
    let has_header = cursor.len == 0;
    let whole_bytes = match (&cursor.wrapping, &cursor.framing) {
        (Some(wrapping), _) => Some(wrapping.read_blocks(&bytes, has_header, |_| {})),
        (None, framing) => (framing.as_ref()).and_then(|it| it.whole_bytes(&bytes, has_header)),
    };
    Ok(whole_bytes.map_or(len, |bytes| cursor.len + bytes as u64))
}
