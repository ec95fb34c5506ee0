//! Cutting a stream into messages.

use super::Dialect;

/// Java cuts a message into buffers of 8 KiB, so this is far above the largest that is allowed.
const MAX_BUFFERS: u32 = 1 << 20;
/// A deflated greeting can read as a serial and a count of many buffers, which would never come.
const MAX_BUFFERS_AFTER_ZLIB_HEADER: u32 = 1 << 8;
/// A larger message's memory is not kept for the next.
const KEPT_BYTES: usize = 256 << 10;

/// A whole message.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Avro's number for the call. Thrift has its own inside the message.
    pub serial: u32,
    /// The message.
    pub message: &'a [u8],
}

/// Why a stream cannot be read further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadFrame {
    /// A message is over the limit, or the bytes are of some other protocol.
    #[error(
        "a message claims at least {bytes} bytes, and the limit is {limit}; \
         if none so large was sent, the two ends differ in protocol, ssl or compression-type"
    )]
    TooLarge {
        /// Its size, as far as that is known.
        bytes: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// The bytes are of some other protocol.
    #[error("this is not Avro RPC: the two ends differ in protocol, ssl or compression-type")]
    NotAvro,
}

#[derive(Clone, Copy)]
enum Next {
    Serial,
    BufferCount,
    BufferLength,
    Bytes(usize),
}

/// Gathers frames from bytes as they arrive. It allocates for bytes that have come, never for
/// those that a length announces.
pub struct Frames {
    first: Next,
    next: Next,
    limit: usize,
    /// The bytes so far of a number, and how many they are.
    number: (u32, u8),
    serial: u32,
    buffers_left: u32,
    message: Vec<u8>,
    is_whole: bool,
}

impl Frames {
    /// For messages of up to `limit` bytes.
    pub fn new(dialect: Dialect, limit: usize) -> Self {
        let first = match dialect {
            Dialect::Avro => Next::Serial,
            Dialect::Thrift(_) => Next::BufferLength,
        };
        Self {
            first,
            next: first,
            limit,
            number: (0, 0),
            serial: 0,
            buffers_left: 0,
            message: Vec::new(),
            is_whole: false,
        }
    }

    /// Consumes `input` until a frame is whole, or else all of it.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<Option<Frame<'_>>, BadFrame> {
        if std::mem::take(&mut self.is_whole) {
            self.message.clear();
            self.message.shrink_to(KEPT_BYTES);
        }
        loop {
            if let Next::Bytes(wanted) = self.next {
                let (bytes, rest) = input.split_at(wanted.min(input.len()));
                self.message.extend_from_slice(bytes);
                *input = rest;
                if bytes.len() < wanted {
                    self.next = Next::Bytes(wanted - bytes.len());
                    return Ok(None);
                }
                self.buffers_left = self.buffers_left.saturating_sub(1);
                if self.buffers_left == 0 {
                    (self.next, self.is_whole) = (self.first, true);
                    let (serial, message) = (self.serial, self.message.as_slice());
                    return Ok(Some(Frame { serial, message }));
                }
                self.next = Next::BufferLength;
            }
            let Some(number) = self.read_number(input) else {
                return Ok(None);
            };
            self.next = self.after(number)?;
        }
    }

    /// The serial of the latest frame, whole or not.
    pub fn serial(&self) -> u32 {
        self.serial
    }

    /// How much of an unfinished message it holds.
    pub fn held_bytes(&self) -> usize {
        if self.is_whole { 0 } else { self.message.len() }
    }

    /// Gives back the memory that it keeps for the next message.
    pub fn trim(&mut self) {
        if self.held_bytes() == 0 {
            self.message = Vec::new();
        }
    }

    fn read_number(&mut self, input: &mut &[u8]) -> Option<u32> {
        while self.number.1 < 4 {
            let byte = *input.split_off_first()?;
            self.number = (self.number.0 << 8 | u32::from(byte), self.number.1 + 1);
        }
        Some(std::mem::take(&mut self.number).0)
    }

    fn max_buffers(&self) -> u32 {
        match self.serial >> 16 {
            0x7801 | 0x785e | 0x789c | 0x78da => MAX_BUFFERS_AFTER_ZLIB_HEADER,
            _ => MAX_BUFFERS,
        }
    }

    fn after(&mut self, number: u32) -> Result<Next, BadFrame> {
        match self.next {
            Next::Serial => {
                self.serial = number;
                Ok(Next::BufferCount)
            }
            Next::BufferCount if !(1..=self.max_buffers()).contains(&number) => {
                Err(BadFrame::NotAvro)
            }
            Next::BufferCount => {
                self.buffers_left = number;
                Ok(Next::BufferLength)
            }
            Next::BufferLength | Next::Bytes(_) => {
                let (bytes, limit) = (
                    self.message.len().saturating_add(number as usize),
                    self.limit,
                );
                if bytes > limit {
                    return Err(BadFrame::TooLarge { bytes, limit });
                }
                Ok(Next::Bytes(number as usize))
            }
        }
    }
}

/// Appends what `write` writes, after its length.
pub(super) fn write_buffer(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}
