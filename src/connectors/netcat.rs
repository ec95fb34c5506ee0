//! The `netcat` and `netcatudp` sources.

use crate::codec::messages::WHOLE_MESSAGE;
use crate::codec::netcat::Lines;
use crate::codec::read::Charset;
use crate::config::{Component, Name, key, keys};
use crate::ingest::socket::{
    OriginHeaders, STREAM_KEYS, TcpService, UDP_KEYS, UdpService, stream_limits,
};
use crate::ingest::source::SourcePlan;
use crate::net::SIZE_KEYS;

keys! {
    TCP;
    /// The address or host name to listen on.
    BIND: Name = key("bind");
    /// The port to listen on; 0 takes a free one.
    PORT: u16 = key("port");
    /// The most characters in a line, counting its line feed. A longer line is cut into several events.
    MAX_LINE_LENGTH: usize = key("max-line-length").default("65537").at_least(2).at_most(1 << 24);
    /// Whether each line is answered with `OK` once it is committed.
    ACK: bool = key("ack-every-event").default("true");
    /// The charset of the lines, which are stored as UTF-8. With UTF-8 itself, bytes pass unchanged.
    ENCODING: Charset = key("encoding").default("UTF-8");
}

keys! {
    UDP;
    /// The address or host name to listen on.
    UDP_BIND: Name = key("bind").default("0.0.0.0");
    /// The port to listen on; 0 takes a free one.
    UDP_PORT: u16 = key("port");
    /// The name of a header for the sender's address, as `/IP:PORT`.
    REMOTE_ADDRESS: Option<String> = key("remoteAddress").old(&["remoteAddressHeader"]);
}

pub(crate) const NETCAT: Component<SourcePlan> = Component {
    alias: "netcat",
    classes: &["org.apache.flume.source.NetcatSource"],
    help: "Makes an event of each line that it receives over TCP, and answers `OK` once that is committed.",
    keys: &[TCP, SIZE_KEYS, STREAM_KEYS],
    configure: |settings| {
        let (charset, mut ack) = (settings.get(ENCODING), Vec::new());
        if settings.get(ACK) {
            charset.encode("OK\n", &mut ack);
        }
        let max_length = settings.get(MAX_LINE_LENGTH).saturating_sub(1);
        let service = TcpService {
            host: settings.get(BIND).0,
            ports: vec![settings.get_port(PORT)],
            limits: stream_limits(settings),
            tls: None,
            origin: OriginHeaders::default(),
            decoder: Lines::new(max_length, settings.counters()).in_charset(charset),
            ack,
            refusal: b"FAILED: too many connections\n",
        };
        Some(service.plan(settings.counters()))
    },
};

pub(crate) const NETCAT_UDP: Component<SourcePlan> = Component {
    alias: "netcatudp",
    classes: &["org.apache.flume.source.NetcatUdpSource"],
    help: "Makes an event of each line of each datagram.",
    keys: &[UDP, UDP_KEYS],
    configure: |settings| {
        let service = UdpService {
            host: settings.get(UDP_BIND).0,
            port: settings.get_port(UDP_PORT),
            origin: OriginHeaders {
                address: settings.get(REMOTE_ADDRESS),
                ..OriginHeaders::default()
            },
            decoder: Lines::new(WHOLE_MESSAGE, settings.counters()),
        };
        Some(service.plan(settings))
    },
};
