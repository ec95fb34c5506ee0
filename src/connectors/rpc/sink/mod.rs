//! The `avro` and `thrift` sinks.

mod connection;
mod destination;

use std::sync::Arc;
use std::time::Duration;

use crate::codec::Collector;
use crate::codec::rpc::{Dialect, ThriftProtocol};
use crate::config::{Component, Name, Settings, key, keys};
use crate::deliver::Plan;
use crate::deliver::driver::DRIVER_KEYS;
use crate::net::tls::{CLIENT_KEYS, ClientOptions};
use crate::net::{COMPRESSION_TYPE, CompressionType, DEFLATE_KEYS, KERBEROS_KEYS, refuse_kerberos};
use destination::Receiver;

keys! {
    KEYS;
    /// The receiver's host name or address. It is looked up for each connection.
    HOST: Name = key("hostname");
    /// The receiver's port.
    PORT: u16 = key("port").at_least(1);
    /// The most events in one call.
    BATCH_SIZE: usize = key("batch-size").default("100").batch_size().lenient();
    /// How long connecting may take, handshakes included.
    CONNECT_TIMEOUT: Duration = key("connect-timeout").millis().default("20000").at_least(1000).lenient();
    /// How long the receiver may take over its next answer.
    REQUEST_TIMEOUT: Duration = key("request-timeout").millis().default("20000").at_least(1000).lenient();
    /// How often to connect anew, so that a load balancer can choose again. 0 is never.
    RESET_INTERVAL: Duration =
        key("reset-connection-interval").old(&["connection-reset-interval"]).seconds().default("0").lenient();
}

keys! {
    AVRO_KEYS;
    /// How hard `deflate` works, from 0 to 9.
    LEVEL: u32 = key("compression-level").default("6").at_most(9).lenient();
    /// The largest call. A Penstock receiver states its own limit as well. An event that does not
    /// fit goes to dead letters.
    AVRO_REQUEST: usize = key("maxRequestBytes").default("2000000000").at_least(1024).at_most(i32::MAX as i64);
    /// All connections share a few threads.
    _WORKERS: () = key("maxIoWorkers");
}

keys! {
    THRIFT_KEYS;
    /// `compact` or `binary`.
    PROTOCOL: Name = key("protocol").default("compact");
    /// The largest call; the default is what Flume's source reads. An event that does not fit goes
    /// to dead letters.
    THRIFT_REQUEST: usize = key("maxRequestBytes").default("16384000").at_least(1024).at_most(i32::MAX as i64);
    /// Kerberos is not supported.
    _PRINCIPAL: () = key("client-principal");
    /// Kerberos is not supported.
    _KEYTAB: () = key("client-keytab");
    /// Kerberos is not supported.
    _SERVER_PRINCIPAL: () = key("server-principal");
}

pub(crate) const AVRO: Component<Plan> = Component {
    alias: "avro",
    classes: &["org.apache.flume.sink.AvroSink"],
    help: "Sends events to an `avro` source. To another Penstock agent each event goes exactly once.",
    keys: &[KEYS, DEFLATE_KEYS, AVRO_KEYS, CLIENT_KEYS, DRIVER_KEYS],
    configure: |settings| {
        let deflates = settings.get(COMPRESSION_TYPE) == CompressionType::Deflate;
        let level = Some(settings.get(LEVEL)).filter(|_| deflates);
        Some(plan(
            settings,
            Dialect::Avro,
            level,
            settings.get(AVRO_REQUEST),
        ))
    },
};

pub(crate) const THRIFT: Component<Plan> = Component {
    alias: "thrift",
    classes: &["org.apache.flume.sink.ThriftSink"],
    help: "Sends events to a `thrift` source. To another Penstock agent each event goes exactly once.",
    keys: &[KEYS, THRIFT_KEYS, KERBEROS_KEYS, CLIENT_KEYS, DRIVER_KEYS],
    configure: |settings| {
        refuse_kerberos(settings);
        let protocol = match &*settings.get(PROTOCOL) {
            "binary" => ThriftProtocol::Binary,
            other => {
                // A Flume receiver that was given the same word speaks compact.
                if !other.eq_ignore_ascii_case("compact") {
                    let remedy = "write `compact` or `binary`, in lower case";
                    settings.warn(PROTOCOL, "this means compact, as in Flume", remedy);
                }
                ThriftProtocol::Compact
            }
        };
        Some(plan(
            settings,
            Dialect::Thrift(protocol),
            None,
            settings.get(THRIFT_REQUEST),
        ))
    },
};

struct Options {
    dialect: Dialect,
    host: String,
    port: u16,
    batch_size: usize,
    request_bytes: usize,
    connect_timeout: Duration,
    request_timeout: Duration,
    reset_interval: Option<Duration>,
    deflate_level: Option<u32>,
    tls: Option<ClientOptions>,
}

fn plan(
    settings: &Settings,
    dialect: Dialect,
    deflate_level: Option<u32>,
    request_bytes: usize,
) -> Plan {
    let options = Arc::new(Options {
        dialect,
        host: settings.get(HOST).trim_matches(['[', ']']).into(),
        port: settings.get(PORT),
        batch_size: settings.get(BATCH_SIZE).min(Collector::EVENTS),
        request_bytes,
        connect_timeout: settings.get(CONNECT_TIMEOUT),
        request_timeout: settings.get(REQUEST_TIMEOUT),
        reset_interval: Some(settings.get(RESET_INTERVAL)).filter(|every| !every.is_zero()),
        deflate_level,
        tls: ClientOptions::configure(settings),
    });
    let counters = settings.counters().clone();
    Plan::driven(settings, move |context| {
        Receiver::new(context, options.clone(), &counters)
    })
}
