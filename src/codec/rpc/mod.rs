//! Flume's two RPC protocols, Avro and Thrift, as bytes in and bytes out. `docs/hops.md` says how
//! they are used.

mod avro;
mod avro_protocol;
mod frames;
mod hop;
#[cfg(test)]
mod tests;
mod thrift;
mod thrift_values;

pub use avro::{HandshakeReply, read_handshake, write_handshake};
pub use frames::{BadFrame, Frame, Frames};
pub use hop::{Claim, Offer, Span};
pub use thrift_values::ThriftProtocol;

use super::Malformed;
use crate::event::{EventBatch, EventRef};

/// A protocol, and so the framing that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Avro RPC with Netty's framing.
    Avro,
    /// Thrift's framed transport, and the protocol that calls are written in. Either is read.
    Thrift(ThriftProtocol),
}

/// The events of an `append` or `appendBatch`.
#[derive(Debug, Default)]
pub struct Call {
    /// The events.
    pub events: EventBatch,
    /// Which events they are, if the sender is Penstock. It names as many as there are.
    pub claim: Option<Claim>,
    /// Whether it is an `append`.
    pub is_single: bool,
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Its events are committed.
    Ok,
    /// They were not accepted, and can be sent again.
    Failed,
    /// The call itself was not understood, for this reason.
    Error(String),
    /// The call was not read, being over a limit. In Avro it is an error like any other.
    TooLarge {
        /// The reason, for people.
        text: String,
        /// The limit in bytes.
        limit: usize,
    },
}

impl Answer {
    fn error(&self) -> Option<&str> {
        match self {
            Self::Ok | Self::Failed => None,
            Self::Error(text) | Self::TooLarge { text, .. } => Some(text),
        }
    }
}

/// What a frame asks of a server.
pub struct Request {
    /// `None` if it has only a handshake.
    pub call: Option<Result<Call, Malformed>>,
    /// What its answer is sent in.
    pub envelope: Envelope,
}

/// All of a reply but its [`Answer`].
pub struct Envelope(Addressed);

enum Addressed {
    Avro(avro::Envelope),
    Thrift(thrift::Envelope),
}

impl Envelope {
    /// Appends the reply's frame. A request without a call has no use for `answer`.
    pub fn write(&self, answer: &Answer, out: &mut Vec<u8>) {
        match &self.0 {
            Addressed::Avro(envelope) => envelope.write(answer, out),
            Addressed::Thrift(envelope) => envelope.write(answer, out),
        }
    }
}

/// The receiving end of one connection.
pub struct Server {
    dialect: Dialect,
    avro: avro::Server,
    /// Until it has been made.
    thrift_offer: Option<Offer>,
}

impl Server {
    /// `offer` is what it tells a client that turns out to be Penstock.
    pub fn new(dialect: Dialect, offer: Offer) -> Self {
        Self {
            dialect,
            avro: avro::Server::new(offer),
            thrift_offer: Some(offer),
        }
    }

    /// For a last refusal, of a frame that cannot be read.
    pub fn envelope_for_unread(&self, serial: u32) -> Envelope {
        Envelope(match self.dialect {
            Dialect::Avro => Addressed::Avro(self.avro.envelope_for_unread(serial)),
            Dialect::Thrift(protocol) => Addressed::Thrift(thrift::Envelope::nameless(protocol)),
        })
    }

    /// Decodes a request. After an error the connection is of no more use.
    pub fn read(&mut self, frame: Frame<'_>) -> Result<Request, Malformed> {
        match self.dialect {
            Dialect::Avro => self.avro.read(frame),
            Dialect::Thrift(ref mut protocol) => {
                thrift::read_request(frame.message, protocol, &mut self.thrift_offer)
            }
        }
    }
}

impl Dialect {
    /// Appends the frame of an `appendBatch` of `count` events.
    pub fn write_call<'a>(
        self,
        serial: u32,
        claim: Option<&Claim>,
        count: usize,
        events: impl Iterator<Item = EventRef<'a>>,
        out: &mut Vec<u8>,
    ) {
        let events = events.take(count);
        match self {
            Self::Avro => avro::write_call(serial, claim, count, events, out),
            Self::Thrift(protocol) => {
                thrift::write_call(protocol, serial, claim, count, events, out)
            }
        }
    }

    /// The offer in a Thrift connection's first reply. Avro's is in its [`HandshakeReply`].
    pub fn read_offer(self, frame: Frame<'_>) -> Option<Offer> {
        match self {
            Self::Avro => None,
            Self::Thrift(_) => thrift::read_offer(frame.message),
        }
    }

    /// The serial of the call that a frame answers, and the answer.
    pub fn read_reply(self, frame: Frame<'_>) -> Result<(u32, Answer), Malformed> {
        let reply = match self {
            Self::Avro => avro::read_reply(frame.message).map(|answer| (frame.serial, answer)),
            Self::Thrift(_) => thrift::read_reply(frame.message),
        };
        reply.ok_or(Malformed("the reply does not decode"))
    }
}
