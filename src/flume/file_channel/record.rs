//! One record of a log: an op byte, a length, then a header, a body and an empty footer, each a
//! Protocol Buffers message after its length.
//!
//! Java writes the fields in one order, so they are read in place. A general decoder would allocate
//! for each event, and would accept much that can only be damage.

use super::Pointer;
use crate::event::{FEW_HEADERS, HeaderMap, varint};

pub(super) const OP_RECORD: u8 = 0x7f;
/// What Flume's integrity tool leaves of a record's op byte.
const OP_ERASED: u8 = 0;
/// Logs are extended with this ahead of their records.
pub(super) const FILLER: u8 = 0x80;

/// The op byte and the length, which are never encrypted.
pub(super) const FRAME_BYTES: usize = 5;
const BODY_AT: usize = FRAME_BYTES + 24;
/// Enough of a record to find its length.
pub(super) const PREFIX_BYTES: usize = BODY_AT + 5;
const COMMIT_BYTES: u32 = BODY_AT as u32 + 7;
/// The fixed bytes of the header, by their place in the record.
const HEADER_TAGS: [(usize, u8); 4] = [(5, 23), (6, 0x0d), (11, 0x11), (20, 0x19)];
/// Where a record's two lengths disagree, no more than this is read to find out which is right.
const MAX_DISPUTED_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// With the event's size as stored, or `None` if it is unreadable.
    Put(Option<u32>),
    Take(Pointer),
    Rollback,
    Commit {
        of_puts: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub action: Action,
    pub transaction: i64,
    /// Rises through all of a channel's records and checkpoints.
    pub order: i64,
    pub len: u32,
    /// One part of it is wrong, but the others say what that should be.
    pub is_marred: bool,
}

/// The event of a put.
#[derive(Clone, Copy, Default)]
pub(super) struct Stored<'a> {
    pub headers: &'a [u8],
    pub body: &'a [u8],
}

/// The length that a record's frame gives it.
fn framed_len(prefix: &[u8]) -> Option<u64> {
    let len = u32::from_be_bytes(*prefix.get(1..)?.first_chunk()?);
    Some(FRAME_BYTES as u64 + u64::from(len))
}

/// The length that its messages add up to.
fn summed_len(prefix: &[u8]) -> Option<u64> {
    let mut rest = prefix.get(BODY_AT..)?;
    let body = varint::read(&mut rest)?;
    body.checked_add((prefix.len() - rest.len() + 1) as u64)
}

/// The length of the record that starts with `prefix`, if it is stated twice.
pub(super) fn agreed_len(prefix: &[u8]) -> Option<u64> {
    summed_len(prefix).filter(|len| Some(*len) == framed_len(prefix))
}

/// How many bytes [`parse`] needs.
#[inline]
pub(super) fn likely_len(prefix: &[u8]) -> Option<u64> {
    summed_len(prefix).filter(|len| *len <= MAX_DISPUTED_BYTES || Some(*len) == framed_len(prefix))
}

/// The length of the record that starts with `prefix`, going only by what is never encrypted.
pub(super) fn outer_len(prefix: &[u8]) -> Option<u64> {
    framed_len(prefix).filter(|len| prefix[0] == OP_RECORD && *len > BODY_AT as u64)
}

/// Whether `prefix` has a header, as it will not if it was decrypted with the wrong key.
pub(super) fn has_header(prefix: &[u8]) -> bool {
    (HEADER_TAGS.iter()).all(|(at, tag)| prefix.get(*at) == Some(tag))
}

/// Whether the last `len` bytes of a log, which start with `prefix`, cannot hold a commit.
pub(super) fn is_unfinished_write(prefix: &[u8], len: u32) -> bool {
    let is_put_or_take = || has_header(prefix) && matches!(prefix[7..11], [1 | 2, 0, 0, 0]);
    let is_alone = outer_len(prefix).is_some_and(|claimed| claimed >= len.into());
    len < COMMIT_BYTES || (is_alone && is_put_or_take())
}

#[inline]
pub(super) fn parse(bytes: &[u8]) -> Option<(Record, Stored<'_>)> {
    let (head, mut rest) = bytes.split_first_chunk::<BODY_AT>()?;
    let number = |at: usize| Some(i64::from_le_bytes(*head[at..].first_chunk()?));
    let mut stored = Stored::default();
    // The shape of the body gives the kind of record, so the header's word for it is a check.
    let (action, kind) = match *varint::read_bytes(&mut rest)? {
        [] => (Action::Rollback, 3),
        [0x0d, of @ (1 | 2), 0, 0, 0] => (Action::Commit { of_puts: of == 1 }, 4),
        [0x0d, a, b, c, d, 0x15, e, f, g, h] => {
            let [log, offset] = [[a, b, c, d], [e, f, g, h]].map(u32::from_le_bytes);
            (Action::Take(Pointer { log, offset }), 2)
        }
        [0x0a, ref put @ ..] => {
            let event = parse_put(put);
            stored = event.unwrap_or_default();
            let size = event.map(|event| (event.headers.len() + event.body.len()) as u32);
            (Action::Put(size), 1)
        }
        _ => return None,
    };
    let checks = [
        head[0] == OP_RECORD,
        framed_len(head) == Some(bytes.len() as u64),
        has_header(head),
        head[7..11] == [kind, 0, 0, 0],
        rest == [0],
    ];
    let flaws = checks.into_iter().filter(|holds| !holds).count();
    let allowed = usize::from(action != Action::Put(None) && head[0] != OP_ERASED);
    let record = Record {
        action,
        transaction: number(12)?,
        order: number(21)?,
        len: bytes.len() as u32,
        is_marred: flaws > 0,
    };
    (flaws <= allowed).then_some((record, stored))
}

#[inline]
fn parse_put(mut put: &[u8]) -> Option<Stored<'_>> {
    let event = varint::read_bytes(&mut put)?;
    let mut rest = event;
    while rest.first() == Some(&0x0a) {
        next_header(&mut rest)?;
    }
    let headers = &event[..event.len() - rest.len()];
    let body = field(&mut rest, 0x12)?;
    let is_intact = match put {
        // Early releases wrote no checksum.
        [] => true,
        [0x11, checksum @ ..] => *checksum == u64::from(crc32fast::hash(body)).to_le_bytes(),
        _ => false,
    };
    (is_intact && rest.is_empty()).then_some(Stored { headers, body })
}

#[inline]
fn field<'a>(input: &mut &'a [u8], tag: u8) -> Option<&'a [u8]> {
    input.split_off_first().filter(|found| **found == tag)?;
    varint::read_bytes(input)
}

#[inline]
fn next_header<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let mut header = field(input, 0x0a)?;
    let name = field(&mut header, 0x0a)?;
    let value = match header {
        [] => header,
        _ => field(&mut header, 0x12)?,
    };
    header.is_empty().then_some((name, value))
}

/// Replaces `map` with the headers of a [`Stored`] event. Only damage makes them other than UTF-8.
pub(super) fn decode_headers(mut stored: &[u8], map: &mut HeaderMap) {
    let is_short = stored.len() <= 32 * FEW_HEADERS;
    let pairs = std::iter::from_fn(|| next_header(&mut stored)).map(|(name, value)| {
        (
            String::from_utf8_lossy(name),
            String::from_utf8_lossy(value),
        )
    });
    if is_short {
        map.assign(Default::default());
        pairs.for_each(|(name, value)| map.insert(&name, &value));
    } else {
        *map = pairs.collect();
    }
}
