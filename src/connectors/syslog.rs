//! The `syslogtcp`, `syslogudp` and `multiport_syslogtcp` sources.

use jiff::tz::TimeZone;

use crate::codec::syslog::{CustomShape, Dialect, Format, Keep, Syslog};
use crate::component::Need;
use crate::config::{Component, Family, Name, Settings, key, keys};
use crate::flume::java_date::DateFormat;
use crate::flume::java_regex::{Finder, Replacement};
use crate::ingest::socket::{
    OriginHeaders, STREAM_KEYS, TcpService, UDP_KEYS, UdpService, stream_limits,
};
use crate::ingest::source::SourcePlan;
use crate::net::SIZE_KEYS;
use crate::net::tls::{SERVER_KEYS, ServerOptions};

keys! {
    KEYS;
    /// The address or host name to listen on.
    HOST: Name = key("host").default("0.0.0.0");
    /// A longer message is cut into several events, each marked `Incomplete`. In bytes.
    EVENT_SIZE: usize = key("eventSize").default("65536").at_least(1).at_most(1 << 24);
    /// What stays in the body: `none`, `all`, or some of `priority`, `version`, `timestamp` and `hostname`.
    KEEP_FIELDS: Vec<String> = key("keepFields").default("none");
    /// The name of a header for the sender's IP address.
    IP_HEADER: Option<String> = key("clientIPHeader");
    /// The name of a header for the sender's name, from reverse DNS.
    HOSTNAME_HEADER: Option<String> = key("clientHostnameHeader");
    /// The zone of times that name none; by default the machine's.
    TIME_ZONE: Option<TimeZone> = key("timeZone");
    /// A Java pattern for whole messages, tried first. Its groups are the priority, version, time, host and body.
    REGEX: Option<String> = key("format.regex");
    /// A Java pattern to replace in the time that `format.regex` finds.
    SEARCH: Option<String> = key("format.search");
    /// What replaces it.
    REPLACE: Option<String> = key("format.replace");
    /// The Java date pattern of that time.
    DATE_FORMAT: Option<String> = key("format.dateFormat");
}

keys! {
    ONE_PORT;
    /// The port to listen on; 0 takes a free one.
    PORT: u16 = key("port");
}

keys! {
    MULTIPORT;
    /// The ports to listen on.
    PORTS: Vec<String> = key("ports");
    /// The name of a header for the port that received the message.
    PORT_HEADER: Option<String> = key("portHeader");
    /// Each read is one batch.
    _BATCH_SIZE: () = key("batchSize");
    /// All sources share the network threads.
    _PROCESSORS: () = key("numProcessors");
    /// Reads are of up to 64 KiB.
    _READ_BUFFER: () = key("readBufferBytes").old(&["readBufferSize"]);
    /// Bodies keep their bytes.
    _CHARSET: () = key("charset.default");
    /// Bodies keep their bytes.
    _PORT_CHARSET: Family<()> = key("charset.port.<PORT>");
}

pub(crate) const SYSLOG_TCP: Component<SourcePlan> = Component {
    alias: "syslogtcp",
    classes: &["org.apache.flume.source.SyslogTcpSource"],
    help: "Receives syslog messages over TCP, framed by line feeds, zero bytes or octet counts.",
    keys: &[ONE_PORT, KEYS, SIZE_KEYS, STREAM_KEYS, SERVER_KEYS],
    configure: |settings| {
        tcp(
            settings,
            Dialect::Plain,
            vec![settings.get_port(PORT)],
            None,
        )
    },
};

pub(crate) const MULTIPORT_SYSLOG_TCP: Component<SourcePlan> = Component {
    alias: "multiport_syslogtcp",
    classes: &["org.apache.flume.source.MultiportSyslogTCPSource"],
    help: "Receives syslog messages on several TCP ports.",
    keys: &[MULTIPORT, KEYS, SIZE_KEYS, STREAM_KEYS, SERVER_KEYS],
    configure: |settings| {
        let ports: Result<_, _> = settings
            .get(PORTS)
            .iter()
            .map(|port| port.parse().inspect(|&it| settings.needs(Need::Port(it))))
            .collect();
        let ports = ports.unwrap_or_else(|_| {
            settings.error(
                PORTS,
                "these are not all ports",
                "write numbers up to 65535",
            );
            Vec::new()
        });
        tcp(
            settings,
            Dialect::Multiport,
            ports,
            settings.get(PORT_HEADER),
        )
    },
};

pub(crate) const SYSLOG_UDP: Component<SourcePlan> = Component {
    alias: "syslogudp",
    classes: &["org.apache.flume.source.SyslogUDPSource"],
    help: "Receives syslog messages over UDP, one in each datagram.",
    keys: &[ONE_PORT, KEYS, UDP_KEYS],
    configure: |settings| {
        let service = UdpService {
            host: settings.get(HOST).0,
            port: settings.get_port(PORT),
            origin: origin(settings, None),
            decoder: decoder(settings, Dialect::Plain),
        };
        Some(service.plan(settings))
    },
};

fn tcp(
    settings: &Settings,
    dialect: Dialect,
    ports: Vec<u16>,
    port_header: Option<String>,
) -> Option<SourcePlan> {
    let service = TcpService {
        host: settings.get(HOST).0,
        ports,
        limits: stream_limits(settings),
        tls: ServerOptions::configure(settings),
        origin: origin(settings, port_header),
        decoder: decoder(settings, dialect),
        ack: Vec::new(),
        refusal: b"",
    };
    Some(service.plan(settings.counters()))
}

fn origin(settings: &Settings, port: Option<String>) -> OriginHeaders {
    OriginHeaders {
        ip: settings.get(IP_HEADER),
        hostname: settings.get(HOSTNAME_HEADER),
        address: None,
        port,
    }
}

fn decoder(settings: &Settings, dialect: Dialect) -> Syslog {
    let zone = settings.get(TIME_ZONE).unwrap_or_else(TimeZone::system);
    let custom = custom_shape(settings, &zone);
    let format = Format {
        dialect,
        keep: kept_fields(settings),
        max_bytes: settings.get(EVENT_SIZE),
        zone,
    };
    Syslog::new(format, settings.counters()).with_custom(custom)
}

/// As in Flume, the value need only contain the fields' names.
fn kept_fields(settings: &Settings) -> Keep {
    let text = settings.get(KEEP_FIELDS).join(" ").to_ascii_lowercase();
    let keep = Keep::Only(Keep::FIELDS.map(|field| text.contains(field)));
    match &*text {
        "all" | "true" => return Keep::All,
        "none" | "false" => {}
        _ if keep == Keep::NONE => {
            let remedy = format!("write none, all, or some of {}", Keep::FIELDS.join(" "));
            settings.warn(KEEP_FIELDS, "it names no field, so none is kept", remedy);
        }
        _ => {}
    }
    keep
}

fn custom_shape(settings: &Settings, zone: &TimeZone) -> Option<CustomShape> {
    // Compiled as written first, so that an error speaks of the user's own text.
    let whole = |text: &str| {
        Finder::new(text)?;
        let mut pattern = Finder::new(&format!(r"\A(?:{text})\z"))?;
        pattern.track(1..=5).map(|()| pattern)
    };
    let pattern = settings.parse(REGEX, whole)?;
    let edit = settings.parse(SEARCH, Finder::new).and_then(|mut search| {
        let replacement = settings.parse(REPLACE, |text| {
            let replacement = Replacement::new(text, &search)?;
            search.track(replacement.groups()).map(|()| replacement)
        });
        Some((
            search,
            replacement.or_else(|| settings.is_blank(REPLACE).then(Replacement::default))?,
        ))
    });
    let date = settings.parse(DATE_FORMAT, |text| DateFormat::new(text, zone.clone()));
    Some(CustomShape {
        pattern,
        edit,
        date,
    })
}
