//! Files that are not text, and that `spooldir` would garble and then delete if it split them into lines.

use super::BadInput;

const UNPACK: &str = "unpack it, or set deserializer = BLOB to carry it as it is";

/// Where a signature stands, the signature, what it marks, and the remedy. The text that is looked
/// at has been decompressed once already.
const SIGNATURES: &[(usize, &[u8], &str, &str)] = &[
    (257, b"ustar\x0000", "a tar archive", UNPACK),
    (257, b"ustar  \0", "a tar archive", UNPACK),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive", UNPACK),
    (0, b"Rar!\x1a\x07", "a RAR archive", UNPACK),
    (0, b"\x04\x22\x4d\x18", "LZ4 data", UNPACK),
    (0, b"\x89LZO\0", "LZO data", UNPACK),
    (0, b"\xff\x06\0\0sNaPpY", "Snappy data", UNPACK),
    (0, b"\x1f\x9d\x90", "the output of compress", UNPACK),
    (0, b"\x1f\x8b\x08", "gzip inside an archive", UNPACK),
    (0, b"PK\x03\x04", "zip inside an archive", UNPACK),
    (0, b"PAR1\x15", "Parquet", UNPACK),
    (0, b"Obj\x01", "Avro", "set deserializer = AVRO"),
    (0, b"\xff\xfe\0\0", "UTF-32", "save it as UTF-8"),
    (0, b"\0\0\xfe\xff", "UTF-32", "save it as UTF-8"),
];

/// Fails if `head` starts a file of a known kind that has no lines to read.
pub(super) fn refuse(head: &[u8]) -> Result<(), BadInput> {
    let mut signatures = SIGNATURES.iter();
    let found = signatures.find(|(at, bytes, ..)| head.get(*at..at + bytes.len()) == Some(bytes));
    found.map_or(Ok(()), |(at, _, kind, remedy)| {
        Err(BadInput {
            offset: *at as u64,
            problem: format!("it is {kind}, which cannot be read as lines; {remedy}"),
        })
    })
}
