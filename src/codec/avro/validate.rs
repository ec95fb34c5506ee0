//! Checking that bytes are datums of a schema, and finding where each ends.
//!
//! The library's decoder builds every value, and allocates by the lengths that it reads.

use crate::codec::avro::binary::{read_bytes, read_count, read_long};
use crate::codec::avro::schema::{Schema, Type, TypeId};

/// How deep values may nest.
pub(crate) const DEPTH: usize = 512;

/// Some values take no bytes, so their number needs a limit: this many, and so many more a byte.
const VALUES: usize = 1 << 16;
const VALUES_PER_BYTE: usize = 64;

impl Schema {
    pub fn accepts(&self, bytes: &[u8]) -> bool {
        let mut walk = self.walk(bytes);
        walk.value(self.root, DEPTH).is_some() && walk.rest.is_empty()
    }

    /// Where each of the first `count` datums starts and the last ends, or the index of a bad one.
    /// As when Java reads them, strings and booleans may hold any bytes, and the size of a block
    /// of items is ignored.
    pub fn bounds(&self, bytes: &[u8], count: usize) -> Result<Vec<usize>, usize> {
        let (mut walk, mut bounds) = (self.walk(bytes), vec![0]);
        walk.is_strict = false;
        walk.values_left += count;
        for index in 0..count {
            walk.value(self.root, DEPTH).ok_or(index)?;
            bounds.push(bytes.len() - walk.rest.len());
        }
        Ok(bounds)
    }

    fn walk<'a>(&'a self, bytes: &'a [u8]) -> Walk<'a> {
        Walk {
            types: &self.types,
            rest: bytes,
            values_left: VALUES + VALUES_PER_BYTE * bytes.len(),
            is_strict: true,
        }
    }
}

struct Walk<'a> {
    types: &'a [Type],
    rest: &'a [u8],
    values_left: usize,
    is_strict: bool,
}

impl Walk<'_> {
    fn value(&mut self, id: TypeId, depth: usize) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        self.values_left = self.values_left.checked_sub(1)?;
        match self.types.get(id)? {
            Type::Null => Some(()),
            Type::Boolean => (*self.rest.split_off_first()? < 2 || !self.is_strict).then_some(()),
            Type::Int => self.int().map(drop),
            Type::Long => read_long(&mut self.rest).map(drop),
            Type::Bytes => self.bytes(),
            Type::String => self.string(),
            Type::Fixed(size) => self.skip(*size),
            Type::Enum(symbols) => (self.index()? < *symbols).then_some(()),
            Type::Union(variants) => {
                let variant = *variants.get(self.index()?)?;
                self.value(variant, depth)
            }
            Type::Record(fields) => fields
                .iter()
                .try_for_each(|field| self.value(*field, depth)),
            Type::Array(items) => self.items(|walk| walk.value(*items, depth)),
            Type::Map(values) => self.items(|walk| {
                walk.string()?;
                walk.value(*values, depth)
            }),
        }
    }

    fn items(&mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            let count = read_long(&mut self.rest)?;
            if count == 0 {
                return Some(());
            }
            // A negative count is followed by the items' size, which readers use to skip them.
            let size = if count < 0 {
                Some(read_count(&mut self.rest)?)
            } else {
                None
            };
            let before = self.rest.len();
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
            if self.is_strict && size.is_some_and(|size| size != before - self.rest.len()) {
                return None;
            }
        }
    }

    fn int(&mut self) -> Option<i32> {
        let before = self.rest.len();
        let number = read_long(&mut self.rest)?.try_into().ok();
        number.filter(|_| before - self.rest.len() <= 5)
    }

    fn index(&mut self) -> Option<usize> {
        self.int()?.try_into().ok()
    }

    fn skip(&mut self, len: usize) -> Option<()> {
        self.rest.split_off(..len).map(drop)
    }

    fn bytes(&mut self) -> Option<()> {
        read_bytes(&mut self.rest).map(drop)
    }

    fn string(&mut self) -> Option<()> {
        let bytes = read_bytes(&mut self.rest)?;
        (!self.is_strict || str::from_utf8(bytes).is_ok()).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(schema: &str, bytes: &[u8]) -> bool {
        Schema::parse(schema).unwrap().accepts(bytes)
    }

    #[test]
    fn only_exactly_one_datum_passes() {
        assert!(accepts(r#""string""#, b"\x04hi"));
        for bad in [&b""[..], b"\x04h", b"\x04hi!", b"\x03hi", b"\x04h\xff"] {
            assert!(!accepts(r#""string""#, bad), "{bad:?}");
        }
        assert!(accepts(r#"["null","boolean"]"#, b"\x02\x01"));
        assert!(!accepts(r#"["null","boolean"]"#, b"\x02\x02"));
        assert!(!accepts(r#"["null","boolean"]"#, b"\x04"));
        assert!(!accepts(r#""int""#, b"\x80\x80\x80\x80\x10"));
        let ints = r#"{"type":"array","items":"int"}"#;
        assert!(accepts(ints, b"\x03\x04\x02\x04\x02\x06\x00"));
        assert!(!accepts(ints, b"\x03\x06\x02\x04\x00"));
    }

    #[test]
    fn endless_and_bottomless_datums_are_refused() {
        let nulls = r#"{"type":"array","items":"null"}"#;
        assert!(accepts(nulls, b"\x7e\x00"));
        assert!(!accepts(nulls, b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\x00"));
        let list = r#"{"type":"record","name":"Node","namespace":"a.b",
                       "fields":[{"name":"next","type":["null","Node"]}]}"#;
        let of_length = |length| [vec![2; length], vec![0]].concat();
        assert!(accepts(list, &of_length(100)));
        assert!(!accepts(list, &of_length(1_000_000)));
    }
}
