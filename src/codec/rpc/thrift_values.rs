//! Thrift's values in its compact and binary protocols.

use crate::codec::avro::binary::{read_long, write_count};
use crate::event::varint;

/// How Thrift encodes values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThriftProtocol {
    /// With variable-width numbers.
    Compact,
    /// With fixed-width numbers.
    Binary,
}
use ThriftProtocol::{Binary, Compact};

/// How deep the values of unknown fields may nest.
const DEPTH: u32 = 64;
const COMPACT_ID: u8 = 0x82;
const BINARY_VERSION: u32 = 0x8001_0000;

/// The type of a value, by its code in the binary protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Stop = 0,
    Bool = 2,
    Byte = 3,
    Double = 4,
    I16 = 6,
    I32 = 8,
    I64 = 10,
    Bytes = 11,
    Struct = 12,
    Map = 13,
    Set = 14,
    List = 15,
    Uuid = 16,
}

/// The types in the order of their compact codes. True and false have one each.
const KINDS: [Kind; 14] = {
    use Kind::*;
    [
        Stop, Bool, Bool, Byte, I16, I32, I64, Double, Bytes, List, Set, Map, Struct, Uuid,
    ]
};

/// Each type's first compact code, by its binary one.
const COMPACT_CODES: [u8; Kind::Uuid as usize + 1] = {
    let (mut codes, mut code) = ([0; _], KINDS.len());
    while code > 0 {
        code -= 1;
        codes[KINDS[code] as usize] = code as u8;
    }
    codes
};

/// What starts a message.
pub(super) struct Head<'a> {
    pub role: u8,
    pub name: &'a [u8],
    pub serial: u32,
}

pub(super) struct Reader<'a> {
    pub protocol: ThriftProtocol,
    pub rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Reads `message` in the protocol that its first byte shows.
    pub fn new(message: &'a [u8]) -> Self {
        let is_compact = message.starts_with(&[COMPACT_ID]);
        Self {
            protocol: if is_compact { Compact } else { Binary },
            rest: message,
        }
    }

    pub fn head(&mut self) -> Option<Head<'a>> {
        let (role, name, serial);
        match self.protocol {
            Compact => {
                let [_, both] = self.array()?;
                (both & 0x1f == 1).then_some(())?;
                (role, serial, name) = (both >> 5, self.len()? as u32, self.bytes()?);
            }
            Binary => {
                let first = u32::from_be_bytes(self.array()?);
                if first & !0xff == BINARY_VERSION {
                    (role, name) = (first as u8, self.bytes()?);
                } else {
                    // Old clients send no version.
                    (name, [role]) = (self.rest.split_off(..first as usize)?, self.array()?);
                }
                serial = u32::from_be_bytes(self.array()?);
            }
        }
        Some(Head { role, name, serial })
    }

    /// The type of a struct's next field, or [`Kind::Stop`]. `id` goes from the previous field's
    /// to this one's.
    #[inline]
    pub fn field(&mut self, id: &mut i16) -> Option<Kind> {
        let [byte] = self.array()?;
        if byte == 0 {
            return Some(Kind::Stop);
        }
        let code;
        (code, *id) = match (self.protocol, byte >> 4) {
            (Binary, _) => (byte, i16::from_be_bytes(self.array()?)),
            (Compact, 0) => (byte, read_long(&mut self.rest)?.try_into().ok()?),
            (Compact, step) => (byte & 0xf, id.checked_add(step.into())?),
        };
        self.kind(code)
    }

    pub fn int(&mut self) -> Option<i64> {
        match self.protocol {
            Compact => read_long(&mut self.rest),
            Binary => Some(i32::from_be_bytes(self.array()?).into()),
        }
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.len()?;
        self.rest.split_off(..len)
    }

    /// The type and number of a list's items.
    pub fn list(&mut self) -> Option<(Kind, usize)> {
        let [byte] = self.array()?;
        match (self.protocol, byte >> 4) {
            (Binary, _) => Some((self.kind(byte)?, self.len()?)),
            (Compact, 15) => Some((self.kind(byte & 0xf)?, self.len()?)),
            (Compact, len) => Some((self.kind(byte & 0xf)?, len.into())),
        }
    }

    /// The types of a map's keys and values, and the number of its entries.
    #[inline]
    pub fn map(&mut self) -> Option<([Kind; 2], usize)> {
        let (codes, len) = match self.protocol {
            Binary => (self.array()?, self.len()?),
            Compact => match self.len()? {
                0 => ([0, 0], 0),
                len => (self.array().map(|[both]| [both >> 4, both & 0xf])?, len),
            },
        };
        Some(([self.kind(codes[0])?, self.kind(codes[1])?], len))
    }

    /// Passes over the value of a field that is not known.
    pub fn skip_field(&mut self, kind: Kind) -> Option<()> {
        self.skip(kind, true, DEPTH)
    }

    /// Every value but a compact field's boolean takes a byte, so the input bounds the work.
    fn skip(&mut self, kind: Kind, is_field: bool, depth: u32) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        let width = match (kind, self.protocol) {
            (Kind::Stop, _) => return None,
            (Kind::Bool, Compact) if is_field => 0,
            (Kind::Bool | Kind::Byte, _) => 1,
            (Kind::I16 | Kind::I32 | Kind::I64, Compact) => return self.int().map(drop),
            (Kind::I16, Binary) => 2,
            (Kind::I32, Binary) => 4,
            (Kind::I64, Binary) | (Kind::Double, _) => 8,
            (Kind::Uuid, _) => 16,
            (Kind::Bytes, _) => self.len()?,
            (Kind::Struct, _) => {
                let mut id = 0;
                loop {
                    match self.field(&mut id)? {
                        Kind::Stop => return Some(()),
                        kind => self.skip(kind, true, depth)?,
                    }
                }
            }
            (Kind::List | Kind::Set, _) => {
                let (item, len) = self.list()?;
                return (0..len).try_for_each(|_| self.skip(item, false, depth));
            }
            (Kind::Map, _) => {
                let (kinds, len) = self.map()?;
                let mut values = (0..len).flat_map(|_| kinds);
                return values.try_for_each(|kind| self.skip(kind, false, depth));
            }
        };
        self.rest.split_off(..width).map(drop)
    }

    #[inline]
    fn kind(&self, code: u8) -> Option<Kind> {
        match self.protocol {
            Compact => KINDS.get(usize::from(code)).copied(),
            Binary => KINDS.into_iter().find(|kind| *kind as u8 == code),
        }
    }

    #[inline]
    fn len(&mut self) -> Option<usize> {
        match self.protocol {
            Compact => varint::read_len(&mut self.rest),
            Binary => Some(u32::from_be_bytes(self.array()?) as usize),
        }
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }
}

pub(super) struct Writer<'a> {
    pub protocol: ThriftProtocol,
    pub out: &'a mut Vec<u8>,
}

impl Writer<'_> {
    pub fn head(&mut self, Head { role, name, serial }: Head<'_>) {
        match self.protocol {
            Compact => {
                self.out.extend_from_slice(&[COMPACT_ID, role << 5 | 1]);
                self.len(serial as usize);
                self.bytes(name);
            }
            Binary => {
                self.len((BINARY_VERSION | u32::from(role)) as usize);
                self.bytes(name);
                self.len(serial as usize);
            }
        }
    }

    /// Starts field 0, or the field whose id is one more than the last.
    #[inline]
    pub fn field(&mut self, kind: Kind, id: u8) {
        match (self.protocol, id) {
            (Compact, 1..) => self.out.push(1 << 4 | self.code(kind)),
            _ => self.field_at(kind, id.into()),
        }
    }

    /// Starts a field whose id is not negative, whatever the last one was.
    #[inline]
    pub fn field_at(&mut self, kind: Kind, id: i16) {
        self.out.push(self.code(kind));
        match self.protocol {
            Compact => write_count(self.out, id as usize),
            Binary => self.out.extend_from_slice(&id.to_be_bytes()),
        }
    }

    #[inline]
    pub fn stop(&mut self) {
        self.out.push(0);
    }

    pub fn int(&mut self, value: usize) {
        match self.protocol {
            Compact => write_count(self.out, value),
            Binary => self.len(value),
        }
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.len(bytes.len());
        self.out.extend_from_slice(bytes);
    }

    pub fn list(&mut self, item: Kind, len: usize) {
        let code = self.code(item);
        match (self.protocol, len) {
            (Compact, ..15) => return self.out.push((len as u8) << 4 | code),
            (Compact, _) => self.out.push(0xf0 | code),
            (Binary, _) => self.out.push(code),
        }
        self.len(len);
    }

    #[inline]
    pub fn map_of_strings(&mut self, len: usize) {
        let code = self.code(Kind::Bytes);
        if self.protocol == Binary {
            self.out.extend_from_slice(&[code, code]);
        }
        self.len(len);
        if self.protocol == Compact && len > 0 {
            self.out.push(code << 4 | code);
        }
    }

    #[inline]
    fn code(&self, kind: Kind) -> u8 {
        match self.protocol {
            Compact => COMPACT_CODES[kind as usize],
            Binary => kind as u8,
        }
    }

    #[inline]
    fn len(&mut self, len: usize) {
        match self.protocol {
            Compact => varint::write(self.out, len as u64),
            Binary => self.out.extend_from_slice(&(len as u32).to_be_bytes()),
        }
    }
}
