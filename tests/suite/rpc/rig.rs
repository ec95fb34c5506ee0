//! A sink on the test's own thread, and a plain blocking client.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock::channel::Signal;
use penstock::internal::codec::rpc::{
    Answer, Dialect, Frame, Frames, ThriftProtocol, write_handshake,
};
use penstock::internal::component::Activity;
use penstock::internal::connectors;
use penstock::internal::deliver;
use penstock::internal::deliver::Sink;
use penstock::{Channel, Event, EventBatch, disk};

use crate::net::client::connect;
use crate::net::rig::{roomy, store};

pub const THRIFT: Dialect = Dialect::Thrift(ThriftProtocol::Compact);
pub const KINDS: [(&str, Dialect); 2] = [("avro", Dialect::Avro), ("thrift", THRIFT)];

/// Every way to connect: the type, the keys that both ends share, and whether there is TLS.
pub const LAYERINGS: [(&str, &str, bool); 7] = [
    ("avro", "", false),
    ("avro", "compression-type = deflate", false),
    ("avro", "", true),
    ("avro", "compression-type = deflate", true),
    ("thrift", "protocol = compact", false),
    ("thrift", "protocol = binary", false),
    ("thrift", "protocol = compact", true),
];

/// `keys`, and those for TLS if `has_tls`: first for the source, then for the sink.
pub fn keys_of_both_ends(keys: &str, has_tls: bool) -> [String; 2] {
    let tls = [
        format!(
            "keystore = {}\nkeystore-password = changeit\nkeystore-type = PKCS12",
            store("server.p12")
        ),
        // The certificate is for `localhost`, and each test has an address of its own.
        format!(
            "truststore = {}\ntruststore-password = changeit\nverify-hostname = false",
            store("trust.jks")
        ),
    ];
    tls.map(|tls| {
        if has_tls {
            format!("{keys}\nssl = true\n{tls}")
        } else {
            keys.into()
        }
    })
}

pub fn numbered(numbers: Range<u64>) -> Vec<Event> {
    numbers
        .map(|number| Event::new(number.to_string()))
        .collect()
}

pub fn put(channel: &Channel, events: &[Event]) {
    let mut put = channel.put().unwrap();
    put.put_batch(EventBatch::from_iter(events)).unwrap();
    put.commit().unwrap();
}

pub struct Sending {
    pub sink: Box<dyn Sink>,
    pub channel: Channel,
    pub dead_letters: Channel,
    pub signal: Arc<Signal>,
}

impl Sending {
    /// A sink whose channel holds `events`.
    pub fn new(events: &[Event], kind: &str, to: SocketAddr, keys: &str) -> Self {
        let channel = roomy();
        put(&channel, events);
        Self::on(channel, kind, to, keys)
    }

    pub fn on(channel: Channel, kind: &str, to: SocketAddr, keys: &str) -> Self {
        let text = format!(
            "type = {kind}\nhostname = {}\nport = {}\n{keys}",
            to.ip(),
            to.port()
        );
        let plan = connectors::SINKS.from_text(&text).unwrap();
        let dead_letters = roomy();
        let context = deliver::Context::new(
            "k1",
            channel.clone(),
            disk::os(),
            dead_letters.clone().into(),
        );
        Self {
            sink: plan.start(context),
            channel,
            dead_letters,
            signal: Signal::new(),
        }
    }

    /// Repeats `step` until the sink is idle or fails. It sleeps as the agent does, so a missing
    /// wake-up fails the test.
    pub fn run(
        &mut self,
        mut step: impl FnMut(&mut dyn Sink, &std::task::Waker) -> anyhow::Result<Activity>,
    ) -> Result<(), String> {
        let (deadline, waker) = (
            Instant::now() + Duration::from_secs(120),
            self.signal.waker(),
        );
        loop {
            let left = deadline
                .checked_duration_since(Instant::now())
                .expect("the sink is stuck");
            match step(&mut *self.sink, &waker).map_err(|error| format!("{error:#}"))? {
                Activity::Busy => {}
                Activity::Waiting(wait) => drop(self.signal.wait(wait.or(Some(left)))),
                Activity::Idle(_) => return Ok(()),
            }
        }
    }

    pub fn deliver(&mut self) -> Result<(), String> {
        self.run(|sink, waker| sink.poll(waker))
    }

    /// Delivers everything, and returns the errors on the way.
    pub fn deliver_with_retries(&mut self) -> Vec<String> {
        let errors: Vec<_> = std::iter::from_fn(|| self.deliver().err())
            .take(100)
            .collect();
        assert_eq!(self.channel.stats().events, 0, "{errors:?}");
        errors
    }
}

/// Either end of a connection.
pub struct Wire {
    pub stream: BufReader<TcpStream>,
    dialect: Dialect,
    frames: Frames,
}

impl Wire {
    pub fn new(stream: TcpStream, dialect: Dialect) -> Self {
        Self {
            stream: BufReader::new(stream),
            dialect,
            frames: Frames::new(dialect, 1 << 24),
        }
    }

    /// Connects, and shakes hands if the dialect does that.
    pub fn connect(address: SocketAddr, dialect: Dialect) -> Self {
        let mut wire = Self::new(connect(address), dialect);
        if dialect == Dialect::Avro {
            let mut handshake = Vec::new();
            write_handshake(0, false, &mut handshake);
            wire.write(&handshake)
                .and_then(|()| wire.read(|_| ()))
                .unwrap();
        }
        wire
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes)
    }

    pub fn read<T>(&mut self, decode: impl FnOnce(Frame<'_>) -> T) -> io::Result<T> {
        loop {
            let mut input = self.stream.fill_buf()?;
            let before = input.len();
            let frame = self.frames.read(&mut input).map_err(io::Error::other)?;
            let used = before - input.len();
            self.stream.consume(used);
            match frame {
                Some(frame) => return Ok(decode(frame)),
                None if used == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                None => {}
            }
        }
    }

    pub fn call(&mut self, events: &[Event]) -> io::Result<Answer> {
        let (dialect, mut call) = (self.dialect, Vec::new());
        dialect.write_call(
            1,
            None,
            events.len(),
            events.iter().map(Into::into),
            &mut call,
        );
        self.write(&call)?;
        self.read(|frame| dialect.read_reply(frame).unwrap().1)
    }

    /// Sends batches of numbers from `first` until one is not answered OK, telling `acknowledged`
    /// of those that are.
    pub fn call_until_failure(&mut self, first: u64, mut acknowledged: impl FnMut(Vec<Event>)) {
        let batches = (first..).step_by(5).map(|first| numbered(first..first + 5));
        let is_ok = |batch: &Vec<Event>| matches!(self.call(batch), Ok(Answer::Ok));
        batches.take_while(is_ok).for_each(&mut acknowledged);
    }
}

#[track_caller]
pub fn assert_all_kept(acknowledged: &[Event], kept: &[Event]) {
    let kept: std::collections::HashSet<_> = kept.iter().map(|event| &event.body).collect();
    let lost = acknowledged
        .iter()
        .filter(|event| !kept.contains(&event.body));
    assert_eq!(lost.count(), 0, "of {} acknowledged", acknowledged.len());
}
