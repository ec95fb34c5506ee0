//! Accepting TCP connections, within limits.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::net::SendFlags;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::slots::Slots;
use super::{Budget, Scope, Socket, Throttle, runtime};
use crate::component::metrics::{CONNECTIONS, Counter, Links, Metric};
use crate::component::resources;
use crate::config::{Declaration, Key, Settings, key, keys, printable};

const CONNECTIONS_REFUSED: Metric = Metric::counter(
    "connections_refused_total",
    ["connection refused", "connections refused"],
    "Connections that were turned away.",
);

const BACKLOG: u32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const LAST_QUIET: Duration = Duration::from_millis(1);
const YEAR_MILLIS: i64 = 365 * 24 * 3_600_000;

keys! {
    pub LIMIT_KEYS;
    /// The most connections at once. A further one replaces an idle one, or is closed.
    MAX_CONNECTIONS: usize = key("maxConnections").default("10000").at_least(1).at_most(1 << 24);
    /// A connection with no traffic for this long is closed.
    IDLE_TIMEOUT: Duration = Limits::idle_key().default("3600000");
    /// The most bytes of unfinished requests and uncommitted events, over all connections.
    /// Under a memory limit, the default is lower.
    MAX_BUFFERED: usize = key("maxBufferedBytes").default("268435456").at_least(1 << 16);
}

/// [`LIMIT_KEYS`] for a source that declares its own [`Limits::idle_key`].
pub(crate) const SIZE_KEYS: &[Declaration] =
    &[MAX_CONNECTIONS.declaration, MAX_BUFFERED.declaration];

/// The limits of one source, from [`LIMIT_KEYS`]. Clones, and so all its listeners, share them.
#[derive(Clone)]
pub struct Limits {
    /// For unfinished requests and uncommitted events.
    pub budget: Budget,
    /// For whatever its clients do wrong.
    pub warnings: Throttle,
    slots: Arc<Slots>,
    idle: Duration,
    accepted: Counter,
    refused: Counter,
    links: Links,
}

impl Limits {
    /// Reads them.
    pub fn configure(settings: &Settings) -> Self {
        Self::with_idle_key(settings, IDLE_TIMEOUT)
    }

    pub(crate) const fn idle_key() -> Declaration {
        key("idleTimeout").millis().at_least(1).at_most(YEAR_MILLIS)
    }

    pub(crate) fn with_idle_key(settings: &Settings, idle: Key<Duration>) -> Self {
        Self {
            budget: Budget::new(max_buffered(settings)),
            warnings: Throttle::new(&format!("source {}", settings.name())),
            slots: Slots::new(settings.get(MAX_CONNECTIONS)),
            idle: settings.get(idle),
            accepted: settings.counters().counter(&CONNECTIONS),
            refused: settings.counters().counter(&CONNECTIONS_REFUSED),
            links: settings.counters().common().links.clone(),
        }
    }
}

/// The default, or less if the process has little memory.
fn max_buffered(settings: &Settings) -> usize {
    match settings.get(MAX_BUFFERED) {
        bytes if settings.is_set(MAX_BUFFERED) => bytes,
        bytes => bytes.min(resources::max_buffer_bytes()),
    }
}

/// A client, as a [`Listener`] hands it over.
pub struct Connection {
    /// Bare TCP. The handler adds [TLS](super::tls::ServerTls::accept) and any other layer.
    pub socket: Socket,
    /// The client's address. An IPv4 client of an IPv6 listener shows as IPv4.
    pub peer: SocketAddr,
    /// Tells when the source is stopping.
    pub scope: Scope,
}

/// A bound TCP port.
pub struct Listener {
    listener: TcpListener,
    address: SocketAddr,
    limits: Limits,
    refusal: &'static [u8],
}

/// The address to listen on. As in Java, a name with both kinds of address means its IPv4 one.
pub(super) fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    let addresses = (host.trim_matches(['[', ']']), port).to_socket_addrs()?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    address.ok_or_else(|| io::Error::other("the name has no address"))
}

impl Listener {
    /// Binds the port, and logs `source NAME: listening on ADDRESS:PORT`. Port 0 takes a free one.
    pub fn bind(host: &str, port: u16, limits: &Limits) -> anyhow::Result<Self> {
        let _runtime = runtime()?.enter();
        let listen = || {
            let address = resolve(host, port)?;
            let socket = match address {
                SocketAddr::V4(_) => TcpSocket::new_v4()?,
                SocketAddr::V6(_) => TcpSocket::new_v6()?,
            };
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let listener =
            listen().with_context(|| format!("cannot listen on {}:{port}", printable(host)))?;
        let address = listener.local_addr()?;
        tracing::info!("{}: listening on {address}", limits.warnings.origin());
        Ok(Self {
            listener,
            address,
            limits: limits.clone(),
            refusal: b"",
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sets what a client past the limit is sent before its connection is closed.
    #[must_use]
    pub fn with_refusal(mut self, refusal: &'static [u8]) -> Self {
        self.refusal = refusal;
        self
    }

    /// Runs `handle` for each connection, as a task of `scope`, until that stops. An error ends
    /// only its own connection, and is logged with the client's address.
    pub fn serve<F>(self, scope: &Scope, handle: impl Fn(Connection) -> F + Send + Sync + 'static)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let (outer, scope) = (scope, scope.clone());
        outer.spawn(async move {
            loop {
                let accepted = tokio::select! {
                    biased;
                    () = scope.stopping() => break,
                    accepted = self.listener.accept() => accepted,
                };
                match accepted {
                    Ok((stream, peer)) => self.start(stream, peer, &scope, &handle),
                    Err(error) => {
                        let warnings = &self.limits.warnings;
                        warnings.warn(format_args!("cannot accept a connection: {error}"));
                        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    }
                }
            }
            // Clients in the backlog count as connected, and may have sent all that they have.
            for _ in 0..=BACKLOG {
                let accepted = tokio::time::timeout(LAST_QUIET, self.listener.accept()).await;
                let Ok(Ok((stream, peer))) = accepted else {
                    break;
                };
                self.start(stream, peer, &scope, &handle);
            }
        });
    }

    fn start<F>(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        scope: &Scope,
        handle: &impl Fn(Connection) -> F,
    ) where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let warnings = self.limits.warnings.clone();
        let slot = match self.limits.slots.admit() {
            Ok(slot) => slot,
            Err(why) => {
                self.limits.refused.add(1);
                warnings.warn(format_args!("refused a connection from {peer}: {why}"));
                let _ = rustix::net::send(&stream, self.refusal, SendFlags::NOSIGNAL);
                return;
            }
        };
        self.limits.accepted.add(1);
        let counted = self.limits.links.open();
        let handled = Box::pin(handle(Connection {
            socket: Socket::new(stream, self.limits.idle).with_slot(slot),
            peer,
            scope: scope.clone(),
        }));
        scope.spawn(async move {
            if let Err(error) = handled.await {
                warnings.warn(format_args!("the connection from {peer} ended: {error:#}"));
            }
            drop(counted);
        });
    }
}
