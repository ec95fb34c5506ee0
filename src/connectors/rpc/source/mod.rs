//! The `avro` and `thrift` sources.

mod ip_filter;
mod session;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::codec::rpc::{Dialect, ThriftProtocol};
use crate::config::{Component, Name, Settings, key, keys};
use crate::ingest::network::{ConnectionQueue, NetworkSource};
use crate::ingest::source::SourcePlan;
use crate::net::tls::{self, SERVER_KEYS, ServerOptions, ServerTls};
use crate::net::{
    BoxStream, COMPRESSION_TYPE, CompressionType, Connection, DEFLATE_KEYS, Deflated,
    KERBEROS_KEYS, LIMIT_KEYS, Limits, Listener, STALL, Socket, Throttle, refuse_kerberos,
};
use ip_filter::IpFilter;
use session::Session;

/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

keys! {
    KEYS;
    /// The address or host name to listen on.
    BIND: Name = key("bind");
    /// The port to listen on.
    PORT: u16 = key("port");
    /// The largest call, after decompression. The default leaves room for the largest event.
    MAX_REQUEST: usize = key("maxRequestBytes").default("135266304").at_least(1024).at_most(1 << 29);
    /// All connections share a few threads.
    _THREADS: () = key("threads");
}

keys! {
    THRIFT_KEYS;
    /// Each call is answered in its own protocol, compact or binary.
    _PROTOCOL: () = key("protocol");
    /// Kerberos is not supported.
    _PRINCIPAL: () = key("agent-principal");
    /// Kerberos is not supported.
    _KEYTAB: () = key("agent-keytab");
}

pub(crate) const AVRO: Component<SourcePlan> = Component {
    alias: "avro",
    classes: &["org.apache.flume.source.AvroSource"],
    help: "Takes events over Avro RPC, from `avro` sinks and Flume's clients. From another \
           Penstock agent each event arrives exactly once.",
    keys: &[KEYS, DEFLATE_KEYS, ip_filter::KEYS, SERVER_KEYS, LIMIT_KEYS],
    configure: |settings| {
        let deflates = settings.get(COMPRESSION_TYPE) == CompressionType::Deflate;
        Some(plan(
            settings,
            Dialect::Avro,
            deflates,
            IpFilter::configure(settings),
        ))
    },
};

pub(crate) const THRIFT: Component<SourcePlan> = Component {
    alias: "thrift",
    classes: &["org.apache.flume.source.ThriftSource"],
    help: "Takes events over Thrift, from `thrift` sinks and Flume's clients. From another \
           Penstock agent each event arrives exactly once.",
    keys: &[KEYS, THRIFT_KEYS, KERBEROS_KEYS, SERVER_KEYS, LIMIT_KEYS],
    configure: |settings| {
        refuse_kerberos(settings);
        Some(plan(
            settings,
            Dialect::Thrift(ThriftProtocol::Compact),
            false,
            None,
        ))
    },
};

/// What all of a source's connections share.
struct Service {
    dialect: Dialect,
    request_bytes: usize,
    /// How long a client may pause within a call, holding on to memory, or before its TLS handshake.
    stall: Duration,
    deflates: bool,
    tls: Option<ServerTls>,
    filter: Option<IpFilter>,
    warnings: Throttle,
}

fn plan(
    settings: &Settings,
    dialect: Dialect,
    deflates: bool,
    filter: Option<IpFilter>,
) -> SourcePlan {
    let (host, port) = (settings.get(BIND), settings.get_port(PORT));
    let (limits, tls) = (
        Limits::configure(settings),
        ServerOptions::configure(settings),
    );
    let request_bytes = settings.get(MAX_REQUEST).min(limits.budget.limit());
    let counters = settings.counters().clone();
    SourcePlan::new(move |_| {
        let service = Arc::new(Service {
            dialect,
            request_bytes,
            stall: STALL,
            deflates,
            tls: tls.as_ref().map(ServerOptions::load).transpose()?,
            filter,
            warnings: limits.warnings.clone(),
        });
        let source = NetworkSource::new(&limits.budget, &counters)?;
        let listener = Listener::bind(&host, port, &limits)?;
        source.serve(listener, move |client, queue| {
            service.clone().serve(client, queue)
        });
        Ok(Box::new(source))
    })
}

impl Service {
    async fn serve(
        self: Arc<Self>,
        client: Connection,
        queue: ConnectionQueue,
    ) -> anyhow::Result<()> {
        let Connection {
            socket,
            peer,
            scope,
        } = client;
        let session = Session::new(&self, peer, queue);
        let service = self.clone();
        let admits = move || {
            service
                .filter
                .as_ref()
                .is_none_or(|filter| filter.admits(peer.ip()))
        };
        let is_admitted = if self.filter.as_ref().is_some_and(IpFilter::needs_names) {
            crate::net::RESOLVERS.run(admits).await?
        } else {
            admits()
        };
        ensure!(is_admitted, "ipFilterRules do not admit it");
        let stream = tokio::select! {
            () = scope.stopping() => return Ok(()),
            stream = self.add_layers(socket) => stream?,
        };
        session.run(stream, &scope).await
    }

    async fn add_layers(&self, socket: Socket) -> anyhow::Result<BoxStream> {
        let tls = self.tls.as_ref();
        if !self.deflates {
            return Ok(tls::accept(tls, socket).await?);
        }
        // Replies are a few bytes, so they are stored rather than compressed.
        let level = 0;
        // Flume has compressed the TLS records since 1.10. Before, it encrypted the zlib stream.
        let mut socket = BufReader::with_capacity(16, socket);
        if tls.is_some() {
            let first = tokio::time::timeout(self.stall, socket.fill_buf()).await;
            if first
                .context("no TLS handshake")??
                .starts_with(&[TLS_HANDSHAKE])
            {
                let stream = tls::accept(tls, socket).await?;
                return Ok(Box::new(Deflated::new(stream, level)));
            }
        }
        Ok(tls::accept(tls, Deflated::new(socket, level)).await?)
    }
}
