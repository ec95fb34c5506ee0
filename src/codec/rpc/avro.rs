//! Avro RPC's handshakes, calls and replies.

use super::avro_protocol::{self, FLUME_HASH, HASH, TEXT};
use super::frames::write_buffer;
use super::{Addressed, Answer, Call, Claim, Frame, Offer, Request, hop};
use crate::codec::avro::binary::{
    read_block_len, read_bytes, read_count, read_map, write_bytes, write_count,
};
use crate::codec::avro::{read_event, write_event};
use crate::codec::{Collector, Malformed};
use crate::event::{EventBatch, EventRef};

// The values of the enum `HandshakeMatch`.
const BOTH: usize = 0;
const CLIENT: usize = 1;
const NONE: usize = 2;

const CUT_SHORT: Malformed = Malformed("the call is cut short");
const INCOMPATIBLE: Malformed = Malformed(
    "the peer's Avro protocol does not lay out events as Flume's AvroSourceProtocol does",
);

pub(super) struct Server {
    offer: Offer,
    /// After the handshake: whether the client's calls can be read.
    is_compatible: Option<bool>,
}

pub(super) struct Envelope {
    serial: u32,
    handshake: Vec<u8>,
    has_call: bool,
}

impl Server {
    pub fn new(offer: Offer) -> Self {
        Self {
            offer,
            is_compatible: None,
        }
    }

    pub fn read(&mut self, frame: Frame<'_>) -> Result<Request, Malformed> {
        let mut input = frame.message;
        let handshake = match self.is_compatible {
            Some(_) => Vec::new(),
            None => self
                .shake_hands(&mut input)
                .ok_or(Malformed("the Avro handshake does not decode"))?,
        };
        let call = self
            .is_compatible
            .and_then(|fits| read_call(input, fits).transpose());
        let envelope = super::Envelope(Addressed::Avro(Envelope {
            serial: frame.serial,
            handshake,
            has_call: call.is_some(),
        }));
        Ok(Request { call, envelope })
    }

    pub fn envelope_for_unread(&self, serial: u32) -> Envelope {
        // A client reads an error only after a handshake that succeeded: `BOTH`, and three nulls.
        let handshake = vec![0; if self.is_compatible.is_some() { 0 } else { 4 }];
        Envelope {
            serial,
            handshake,
            has_call: true,
        }
    }

    /// Reads a handshake request, and returns the response.
    fn shake_hands(&mut self, input: &mut &[u8]) -> Option<Vec<u8>> {
        let client_hash = input.split_off(..HASH.len())?;
        let text = read_optional(input, read_bytes)?;
        let server_hash = input.split_off(..HASH.len())?;
        let is_penstock = read_optional(input, read_metadata)?.flatten().is_some();
        self.is_compatible = match text {
            Some(text) => Some(avro_protocol::is_compatible(text)),
            None => avro_protocol::is_known(client_hash).then_some(true),
        };
        let mut response = Vec::new();
        if self.is_compatible.is_some() && avro_protocol::is_known(server_hash) {
            // No text and no hash.
            [BOTH, 0, 0]
                .into_iter()
                .for_each(|count| write_count(&mut response, count));
        } else {
            write_count(&mut response, self.is_compatible.map_or(NONE, |_| CLIENT));
            write_count(&mut response, 1);
            write_bytes(&mut response, TEXT.as_bytes());
            write_count(&mut response, 1);
            response.extend_from_slice(&HASH);
        }
        write_count(&mut response, is_penstock.into());
        if is_penstock {
            write_metadata(Some(&self.offer.encode()), &mut response);
        }
        Some(response)
    }
}

/// `None` for a ping, which has an empty name.
fn read_call(mut input: &[u8], is_compatible: bool) -> Result<Option<Call>, Malformed> {
    let claim = read_metadata(&mut input).ok_or(CUT_SHORT)?;
    let name = read_bytes(&mut input).ok_or(CUT_SHORT)?;
    let mut events = EventBatch::with_capacity((input.len() / 2).min(100), input.len());
    let mut collector = Collector::new(&mut events);
    match name {
        b"" => return Ok(None),
        _ if !is_compatible => return Err(INCOMPATIBLE),
        b"append" => read_event(&mut input, &mut collector)?,
        b"appendBatch" => {
            while let count @ 1.. = read_block_len(&mut input).ok_or(CUT_SHORT)? {
                (0..count).try_for_each(|_| read_event(&mut input, &mut collector))?;
            }
        }
        _ => return Err(Malformed("the only messages are append and appendBatch")),
    }
    if !input.is_empty() {
        return Err(Malformed("the call has bytes after its last event"));
    }
    Ok(Some(Call {
        claim: Claim::read(claim, events.len())?,
        is_single: name == b"append",
        events,
    }))
}

impl Envelope {
    /// Cuts the reply into the same buffers as Flume does.
    pub fn write(&self, answer: &Answer, out: &mut Vec<u8>) {
        write_head(self.serial, if self.has_call { 3 } else { 1 }, out);
        write_buffer(out, |out| out.extend_from_slice(&self.handshake));
        if !self.has_call {
            return;
        }
        write_buffer(out, |out| write_metadata(None, out));
        write_buffer(out, |out| {
            out.push(answer.error().is_some().into());
            // The status, or the branch of the union of errors that is a string.
            write_count(out, (*answer == Answer::Failed).into());
            if let Some(text) = answer.error() {
                write_bytes(out, text.as_bytes());
            }
        });
    }
}

/// What a server says to a client's handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandshakeReply {
    /// It does not know the client's protocol, and wants the text.
    TextWanted,
    /// It takes calls. Only Penstock makes an offer.
    Ready(Option<Offer>),
}

/// Appends the frame of a client's handshake, which carries no call.
pub fn write_handshake(serial: u32, with_text: bool, out: &mut Vec<u8>) {
    write_head(serial, 1, out);
    write_buffer(out, |out| {
        out.extend_from_slice(if with_text { &HASH } else { &FLUME_HASH });
        write_count(out, with_text.into());
        if with_text {
            write_bytes(out, TEXT.as_bytes());
        }
        out.extend_from_slice(&FLUME_HASH);
        write_count(out, 1);
        write_metadata(Some(b""), out);
        write_metadata(None, out);
        write_bytes(out, b"");
    });
}

/// Reads the reply to [`write_handshake`].
pub fn read_handshake(mut message: &[u8]) -> Result<HandshakeReply, Malformed> {
    let input = &mut message;
    let mut read = || {
        let (matched, text) = (read_count(input)?, read_optional(input, read_bytes)?);
        read_optional(input, |input| input.split_off(..HASH.len()))?;
        Some((
            matched,
            text,
            read_optional(input, read_metadata)?.flatten(),
        ))
    };
    match read() {
        Some((_, Some(text), _)) if !avro_protocol::is_compatible(text) => Err(INCOMPATIBLE),
        Some((BOTH | CLIENT, _, offer)) => Ok(HandshakeReply::Ready(offer.and_then(Offer::decode))),
        Some((NONE, ..)) => Ok(HandshakeReply::TextWanted),
        _ => Err(Malformed("the reply to the Avro handshake does not decode")),
    }
}

pub(super) fn write_call<'a>(
    serial: u32,
    claim: Option<&Claim>,
    count: usize,
    events: impl Iterator<Item = EventRef<'a>>,
    out: &mut Vec<u8>,
) {
    write_head(serial, 1, out);
    write_buffer(out, |out| {
        write_metadata(claim.map(Claim::encode).as_deref(), out);
        write_bytes(out, b"appendBatch");
        if count > 0 {
            write_count(out, count);
            events.for_each(|event| write_event(event, out));
        }
        write_count(out, 0);
    });
}

pub(super) fn read_reply(mut input: &[u8]) -> Option<Answer> {
    read_metadata(&mut input)?;
    match (*input.split_off_first()?, read_count(&mut input)?) {
        (0, 0) if input.is_empty() => Some(Answer::Ok),
        (0, 1..) => Some(Answer::Failed),
        (1, 0) => Some(Answer::Error(
            String::from_utf8_lossy(read_bytes(&mut input)?).into(),
        )),
        _ => None,
    }
}

fn write_head(serial: u32, buffers: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(&serial.to_be_bytes());
    out.extend_from_slice(&buffers.to_be_bytes());
}

/// Reads a union of null and something.
fn read_optional<'a, T>(
    input: &mut &'a [u8],
    read: impl FnOnce(&mut &'a [u8]) -> Option<T>,
) -> Option<Option<T>> {
    match read_count(input)? {
        0 => Some(None),
        1 => read(input).map(Some),
        _ => None,
    }
}

/// Reads a map of metadata, and returns the hop's entry if it has one.
fn read_metadata<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let mut found = None;
    read_map(input, |name, value| {
        if name == hop::KEY {
            found = Some(value);
        }
    })?;
    Some(found)
}

fn write_metadata(hop: Option<&[u8]>, out: &mut Vec<u8>) {
    if let Some(value) = hop {
        write_count(out, 1);
        write_bytes(out, hop::KEY);
        write_bytes(out, value);
    }
    write_count(out, 0);
}
