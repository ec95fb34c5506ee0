//! The calls and replies of Flume's `ThriftSourceProtocol`.

use super::frames::write_buffer;
use super::thrift_values::{Head, Kind, Reader, Writer};
use super::{Addressed, Answer, Call, Claim, Offer, Request, ThriftProtocol};
use crate::codec::{Collector, Malformed};
use crate::event::{EventBatch, EventRef};

// What a message is.
const CALL: u8 = 1;
const REPLY: u8 = 2;
const EXCEPTION: u8 = 3;

// Kinds of `TApplicationException`.
const UNKNOWN_METHOD: usize = 1;
const PROTOCOL_ERROR: usize = 7;

/// The field of a call's arguments that holds a claim, and of its result that holds an offer.
/// Flume passes over it, and its own fields are numbered from 0.
const HOP_FIELD: i16 = 0x7065;

const APPEND: &[u8] = b"append";
const APPEND_BATCH: &[u8] = b"appendBatch";
/// How much of an unknown method's name a reply repeats.
const NAME_BYTES: usize = 256;

const UNDECODABLE: Malformed = Malformed("the call is cut short, or nests more than 64 deep");

pub(super) struct Envelope {
    protocol: ThriftProtocol,
    name: Vec<u8>,
    serial: u32,
    offer: Option<Offer>,
}

/// Sets `protocol` to the request's. Thrift has no handshake, so the reply to the first call with
/// a claim takes the `offer`.
pub(super) fn read_request(
    message: &[u8],
    protocol: &mut ThriftProtocol,
    offer: &mut Option<Offer>,
) -> Result<Request, Malformed> {
    let mut input = Reader::new(message);
    *protocol = input.protocol;
    let head = input
        .head()
        .filter(|head| head.role == CALL)
        .ok_or(Malformed("this is not a Thrift call"))?;
    let call = read_call(head.name, input);
    let has_claim = call.as_ref().is_ok_and(|call| call.claim.is_some());
    let envelope = super::Envelope(Addressed::Thrift(Envelope {
        protocol: *protocol,
        name: head.name[..head.name.len().min(NAME_BYTES)].to_vec(),
        serial: head.serial,
        offer: offer.take_if(|_| has_claim),
    }));
    let call = Some(call);
    Ok(Request { call, envelope })
}

fn read_call(name: &[u8], mut input: Reader<'_>) -> Result<Call, Malformed> {
    let wanted = match name {
        APPEND => Kind::Struct,
        APPEND_BATCH => Kind::List,
        _ => return Err(Malformed("the only methods are append and appendBatch")),
    };
    let bytes = input.rest.len();
    let mut events = EventBatch::with_capacity((bytes / 5).min(100), bytes);
    let mut collector = Collector::new(&mut events);
    let (mut id, mut has_argument, mut claim) = (0, false, None);
    loop {
        match input.field(&mut id).ok_or(UNDECODABLE)? {
            Kind::Stop if has_argument && input.rest.is_empty() => break,
            Kind::Stop => {
                return Err(Malformed(
                    "the call lacks its events, or has bytes after them",
                ));
            }
            kind if id == 1 && kind == wanted => {
                let list = if kind == Kind::List {
                    input.list()
                } else {
                    Some((kind, 1))
                };
                let Some((Kind::Struct, count)) = list else {
                    return Err(Malformed("the call's argument is not a list of events"));
                };
                (0..count).try_for_each(|_| read_event(&mut input, &mut collector))?;
                has_argument = true;
            }
            Kind::Bytes if id == HOP_FIELD => claim = Some(input.bytes().ok_or(UNDECODABLE)?),
            kind => input.skip_field(kind).ok_or(UNDECODABLE)?,
        }
    }
    Ok(Call {
        is_single: name == APPEND,
        claim: Claim::read(claim, events.len())?,
        events,
    })
}

#[inline]
fn read_event<'a>(input: &mut Reader<'a>, events: &mut Collector<'a, '_>) -> Result<(), Malformed> {
    events.begin();
    let (mut id, mut has_headers, mut body) = (0, false, None);
    let mut read_fields = || loop {
        match (input.field(&mut id)?, id) {
            (Kind::Stop, _) => return Some(()),
            (Kind::Map, 1) => {
                let (kinds, len) = input.map()?;
                if len > 0 && kinds != [Kind::Bytes; 2] {
                    return Some(());
                }
                for _ in 0..len {
                    events.header(input.bytes()?, input.bytes()?);
                }
                has_headers = true;
            }
            (Kind::Bytes, 2) => body = Some(input.bytes()?),
            (kind, _) => input.skip_field(kind)?,
        }
    };
    read_fields().ok_or(UNDECODABLE)?;
    let lacking = Malformed("an event lacks its map of string headers, or its body");
    events.finish(body.filter(|_| has_headers).ok_or(lacking)?)
}

impl Envelope {
    pub fn nameless(protocol: ThriftProtocol) -> Self {
        Self {
            protocol,
            name: Vec::new(),
            serial: 0,
            offer: None,
        }
    }

    pub fn write(&self, answer: &Answer, out: &mut Vec<u8>) {
        let (protocol, name, serial) = (self.protocol, self.name.as_slice(), self.serial);
        write_buffer(out, |out| {
            let mut out = Writer { protocol, out };
            if let Some(text) = answer.error() {
                out.head(Head {
                    role: EXCEPTION,
                    name,
                    serial,
                });
                out.field(Kind::Bytes, 1);
                out.bytes(text.as_bytes());
                out.field(Kind::I32, 2);
                out.int(match name {
                    APPEND | APPEND_BATCH | b"" => PROTOCOL_ERROR,
                    _ => UNKNOWN_METHOD,
                });
                // A field of our own, which other clients pass over.
                if let Answer::TooLarge { limit, .. } = answer {
                    out.field(Kind::I32, 3);
                    out.int(*limit);
                }
            } else {
                out.head(Head {
                    role: REPLY,
                    name,
                    serial,
                });
                out.field(Kind::I32, 0);
                out.int((*answer == Answer::Failed).into());
                if let Some(offer) = self.offer {
                    out.field_at(Kind::Bytes, HOP_FIELD);
                    out.bytes(&offer.encode());
                }
            }
            out.stop();
        });
    }
}

pub(super) fn write_call<'a>(
    protocol: ThriftProtocol,
    serial: u32,
    claim: Option<&Claim>,
    count: usize,
    events: impl Iterator<Item = EventRef<'a>>,
    out: &mut Vec<u8>,
) {
    write_buffer(out, |out| {
        let mut out = Writer { protocol, out };
        out.head(Head {
            role: CALL,
            name: APPEND_BATCH,
            serial,
        });
        out.field(Kind::List, 1);
        out.list(Kind::Struct, count);
        for event in events {
            out.field(Kind::Map, 1);
            out.map_of_strings(event.headers.iter_bytes().count());
            for (name, value) in event.headers.iter_bytes() {
                out.bytes(name);
                out.bytes(value);
            }
            out.field(Kind::Bytes, 2);
            out.bytes(event.body);
            out.stop();
        }
        if let Some(claim) = claim {
            out.field_at(Kind::Bytes, HOP_FIELD);
            out.bytes(&claim.encode());
        }
        out.stop();
    });
}

pub(super) fn read_offer(message: &[u8]) -> Option<Offer> {
    let (mut input, mut id) = (Reader::new(message), 0);
    input.head().filter(|head| head.role == REPLY)?;
    loop {
        match (input.field(&mut id)?, id) {
            (Kind::Bytes, HOP_FIELD) => return Offer::decode(input.bytes()?),
            // The struct's end cannot be skipped, so it ends the search.
            (kind, _) => input.skip_field(kind)?,
        }
    }
}

pub(super) fn read_reply(message: &[u8]) -> Option<(u32, Answer)> {
    let mut input = Reader::new(message);
    let (head, mut id) = (input.head()?, 0);
    let (mut text, mut limit) = (String::new(), None);
    let answer = loop {
        match (head.role, input.field(&mut id)?, id) {
            (REPLY, Kind::I32, 0) if input.int()? == 0 => break Answer::Ok,
            (REPLY, Kind::I32, 0) => break Answer::Failed,
            (EXCEPTION, Kind::Bytes, 1) => text = String::from_utf8_lossy(input.bytes()?).into(),
            (EXCEPTION, Kind::I32, 3) => limit = input.int()?.try_into().ok(),
            (EXCEPTION, Kind::Stop, _) => match limit {
                Some(limit) => break Answer::TooLarge { text, limit },
                None => break Answer::Error(text),
            },
            (_, kind, _) => input.skip_field(kind)?,
        }
    };
    Some((head.serial, answer))
}
