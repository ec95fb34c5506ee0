//! Syslog messages of RFC 3164 and RFC 5424, and in the layouts of network devices, framed by line
//! feeds, zero bytes or octet counts (RFC 6587).
//!
//! ```
//! use penstock::internal::codec::messages::Decoder;
//! use penstock::internal::codec::syslog::{Format, Syslog};
//!
//! let mut events = penstock::EventBatch::new();
//! let mut syslog = Syslog::new(Format::default(), &Default::default());
//! syslog.datagram(b"<34>1 1970-01-01T01:00:02.5+01:00 web-01 su - - - failed", &mut events);
//! let event = events.get(0).unwrap();
//! assert_eq!(event.headers.get("timestamp"), Some("2500"));
//! assert_eq!(event.body, b"su - - - failed");
//! ```

mod custom;
mod frame;
mod message;
mod time;
mod vendor;

use std::sync::Arc;

use jiff::tz::TimeZone;
use parking_lot::Mutex;

use super::messages::{Decoded, Decoder, Sequel, WHOLE_MESSAGE};
use crate::component::metrics::{Counter, Counters, INVALID_MESSAGES, Metric};
use crate::event::{EventBatch, HeaderMap, Headers};
pub(crate) use custom::CustomShape;
use frame::{Framer, Piece};
use message::Message;
use time::Clock;

const INCOMPLETE_MESSAGES: Metric = Metric::counter(
    "incomplete_messages_total",
    ["incomplete message", "incomplete messages"],
    "Messages cut at the longest length, or by the end of a connection.",
);

const STATUS: &str = "flume.syslog.status";

/// Whose headers to give. Flume's sources disagree, and configurations rely on theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// That of `syslogtcp` and `syslogudp`.
    Plain,
    /// That of `multiport_syslogtcp`.
    Multiport,
}

/// What stays in the body of the fields that become headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// The body is the message as it came.
    All,
    /// For each of [`Keep::FIELDS`], whether it stays.
    Only([bool; 4]),
}

impl Keep {
    /// The fields, in the order they are written.
    pub const FIELDS: [&str; 4] = ["priority", "version", "timestamp", "hostname"];
    /// None of them.
    pub const NONE: Self = Self::Only([false; 4]);
}

/// How messages become events.
#[derive(Clone)]
pub struct Format {
    /// Whose headers to give.
    pub dialect: Dialect,
    /// What stays in the body.
    pub keep: Keep,
    /// A longer message is cut into several events.
    pub max_bytes: usize,
    /// For times that name none.
    pub zone: TimeZone,
}

impl Default for Format {
    fn default() -> Self {
        Self {
            dialect: Dialect::Plain,
            keep: Keep::NONE,
            max_bytes: WHOLE_MESSAGE,
            zone: TimeZone::UTC,
        }
    }
}

/// Makes events of syslog messages.
#[derive(Clone)]
pub struct Syslog {
    format: Arc<Format>,
    custom: Option<Arc<Mutex<CustomShape>>>,
    framer: Framer,
    origin: HeaderMap,
    /// Those of the latest message, which the rest of a cut one shares.
    headers: HeaderMap,
    cut: Counter,
    invalid: Counter,
}

impl Syslog {
    /// For the start of a stream.
    pub fn new(format: Format, counters: &Counters) -> Self {
        Self {
            framer: Framer::new(format.max_bytes),
            format: Arc::new(format),
            custom: None,
            origin: HeaderMap::new(),
            headers: HeaderMap::new(),
            cut: counters.counter(&INCOMPLETE_MESSAGES),
            invalid: counters.counter(&INVALID_MESSAGES),
        }
    }

    /// Tries `custom` before the standard shapes.
    pub(crate) fn with_custom(self, custom: Option<CustomShape>) -> Self {
        let custom = custom.map(|shape| Arc::new(shape.into()));
        Self { custom, ..self }
    }

    fn push(
        &mut self,
        piece: Piece<'_>,
        clock: &mut Clock,
        scratch: &mut Vec<u8>,
        out: &mut EventBatch,
    ) {
        let mut body = piece.bytes;
        if piece.is_first {
            let custom = self
                .custom
                .as_ref()
                .and_then(|shape| shape.lock().read(body));
            let message = custom.or_else(|| Message::read(body, clock));
            self.set_headers(message.as_ref(), clock);
            if let (Some(message), Keep::Only(kept)) = (&message, self.format.keep) {
                body = message.body(kept, scratch).unwrap_or(body);
            }
            if !piece.is_whole {
                self.cut.add(1);
                self.headers.insert(STATUS, "Incomplete");
            }
        }
        out.use_headers(self.headers.view());
        out.push_body(body);
    }

    fn set_headers(&mut self, message: Option<&Message<'_>>, clock: &Clock) {
        let (headers, mut number) = (&mut self.headers, itoa::Buffer::new());
        let is_plain = self.format.dialect == Dialect::Plain;
        headers.assign(Headers::default());
        let priority = message.map(|message| message.priority);
        if let Some(priority) = priority.or(is_plain.then_some(0)) {
            headers.append("Facility", number.format(priority / 8));
            headers.append("Severity", number.format(priority % 8));
        }
        if let Some(message) = message {
            let name = if is_plain { "priority" } else { "Priority" };
            headers.append(name, number.format(message.priority));
            if let Some(version) = message.version {
                headers.append(if is_plain { "version" } else { "Version" }, version);
            }
            if let Some(millis) = message.millis.or((!is_plain).then(|| clock.now_millis())) {
                headers.append("timestamp", number.format(millis));
            }
            if let Some(host) = message.host.filter(|host| *host != "-") {
                headers.append("host", host);
            }
        }
        let is_unread = |message: &Message<'_>| message.rest.is_none() && message.millis.is_none();
        if message.is_none_or(|message| !is_plain && is_unread(message)) {
            self.invalid.add(1);
            headers.insert(STATUS, "Invalid");
        }
        for (name, value) in self.origin.view().iter() {
            headers.insert(name, value);
        }
    }
}

impl Decoder for Syslog {
    fn set_origin(&mut self, headers: Headers<'_>) {
        self.origin.assign(headers);
    }

    fn stream(&mut self, input: &[u8], sequel: Sequel, out: &mut EventBatch) -> Decoded {
        let (mut clock, mut scratch) = (Clock::new(&self.format.zone), Vec::new());
        let (mut rest, mut messages) = (input, 0);
        while let Some(piece) = self.framer.next(&mut rest, sequel) {
            messages += usize::from(self.framer.is_between_messages());
            self.push(piece, &mut clock, &mut scratch, out);
        }
        let bytes = input.len() - rest.len();
        Decoded { bytes, messages }
    }

    /// A datagram is one message, whatever line feeds are inside it (RFC 5426).
    fn datagram(&mut self, input: &[u8], out: &mut EventBatch) {
        let padding = input.iter().rev().take_while(|byte| **byte == 0).count();
        let message = &input[..input.len() - padding];
        let message = message
            .strip_prefix(frame::BYTE_ORDER_MARK)
            .unwrap_or(message);
        self.framer.expect(message.len());
        self.stream(message, Sequel::End, out);
    }
}
