//! As much of Java's object serialization as keys and their seals use. Nothing is instantiated.

use anyhow::{Context, bail, ensure};

use crate::flume::java_store::Input;

const STREAM_START: [u8; 4] = [0xac, 0xed, 0, 5];
const NULL: u8 = 0x70;
const REFERENCE: u8 = 0x71;
const CLASS: u8 = 0x72;
const OBJECT: u8 = 0x73;
const STRING: u8 = 0x74;
const ARRAY: u8 = 0x75;
const END_OF_BLOCK: u8 = 0x78;
const ENUM: u8 = 0x7e;
const FIRST_HANDLE: usize = 0x7e_0000;
/// Real keys nest four deep.
const MAX_DEPTH: usize = 16;
const UNEXPECTED: &str = "a key is stored in a way that is not supported";

/// Reads one serialized object, and gives the byte arrays in it.
pub(crate) fn byte_arrays<'a>(input: &mut Input<'a>) -> anyhow::Result<Vec<&'a [u8]>> {
    ensure!(input.take(STREAM_START.len())? == STREAM_START, UNEXPECTED);
    let mut stream = Stream {
        input,
        handles: Vec::new(),
        arrays: Vec::new(),
    };
    stream.value(0)?;
    Ok(stream.arrays)
}

struct Stream<'i, 'a> {
    input: &'i mut Input<'a>,
    /// For each value that can be referred to, what [`value`](Self::value) gave for it.
    handles: Vec<usize>,
    arrays: Vec<&'a [u8]>,
}

impl Stream<'_, '_> {
    /// For a class, gives the number of its fields, inherited ones included; otherwise 0.
    fn value(&mut self, depth: usize) -> anyhow::Result<usize> {
        ensure!(depth < MAX_DEPTH, UNEXPECTED);
        match self.input.number(1)? as u8 {
            NULL => {}
            REFERENCE => {
                let handle = self.input.number(4)?.wrapping_sub(FIRST_HANDLE);
                return self.handles.get(handle).copied().context(UNEXPECTED);
            }
            CLASS => return self.class(depth),
            STRING => {
                self.handles.push(0);
                self.input.counted(2)?;
            }
            kind @ (OBJECT | ARRAY | ENUM) => {
                let fields = self.value(depth + 1)?;
                self.handles.push(0);
                match kind {
                    OBJECT => (0..fields).try_for_each(|_| self.value(depth + 1).map(drop))?,
                    ARRAY => self.arrays.push(self.input.counted(4)?),
                    _ => drop(self.value(depth + 1)?),
                }
            }
            _ => bail!(UNEXPECTED),
        }
        Ok(0)
    }

    fn class(&mut self, depth: usize) -> anyhow::Result<usize> {
        let handle = self.handles.len();
        self.handles.push(0);
        let (_name, _version_and_flags) = (self.input.counted(2)?, self.input.take(9)?);
        let fields = self.input.number(2)?;
        for _ in 0..fields {
            ensure!(matches!(self.input.take(1)?, b"L" | b"["), UNEXPECTED);
            let (_name, _type) = (self.input.counted(2)?, self.value(depth + 1)?);
        }
        ensure!(self.input.take(1)? == [END_OF_BLOCK], UNEXPECTED);
        self.handles[handle] = fields + self.value(depth + 1)?;
        Ok(self.handles[handle])
    }
}
