//! The `http` source.

mod body;
mod charset;
mod handler;
mod rejection;
mod server;

use std::sync::Arc;
use std::time::Duration;

use crate::component::metrics::Metric;
use crate::config::{Component, Family, Name, Settings, key, keys};
use crate::ingest::network::NetworkSource;
use crate::ingest::source::SourcePlan;
use crate::net::tls::{SERVER_KEYS, ServerOptions};
use crate::net::{Limits, Listener, SIZE_KEYS};
pub use handler::HANDLERS;
use server::Server;

const REQUESTS_REFUSED: Metric = Metric::counter(
    "requests_refused_total",
    ["request refused", "requests refused"],
    "Requests that were answered with an error.",
);

const TOO_MANY_CONNECTIONS: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\n\
    Connection: close\r\nContent-Length: 21\r\n\r\ntoo many connections\n";

keys! {
    KEYS;
    /// The port to listen on; 0 takes a free one.
    PORT: u16 = key("port");
    /// The address or host name to listen on.
    BIND: Name = key("bind").default("0.0.0.0");
    /// How a request holds its events: `json`, `jsonl`, `lines`, `blob` or `typed_blob`.
    HANDLER: Name = key("handler").default("json");
    /// The largest request body, before and after decompression.
    MAX_REQUEST: usize = key("maxRequestBytes").default("104857600").at_least(1).at_most(1 << 29);
    /// If set, a request must have the header `Authorization: Bearer TOKEN`.
    TOKEN: Option<String> = key("bearerToken").secret();
    /// A connection with no traffic for this long is closed.
    IDLE_TIMEOUT: Duration = Limits::idle_key().old(&["ServerConnector.idleTimeout"]).default("300000");
    /// There is no Jetty to tune.
    _CONNECTOR: Family<()> = key("ServerConnector.<SETTING>");
    /// There is no Jetty to tune.
    _THREADS: Family<()> = key("QueuedThreadPool.<SETTING>");
    /// There is no Jetty to tune.
    _HTTP: Family<()> = key("HttpConfiguration.<SETTING>");
}

pub(crate) const HTTP: Component<SourcePlan> = Component {
    alias: "http",
    classes: &["org.apache.flume.source.http.HTTPSource"],
    help: "Receives events in HTTP requests, and answers 200 once they are committed.",
    keys: &[KEYS, SIZE_KEYS, SERVER_KEYS],
    configure,
};

fn configure(settings: &Settings) -> Option<SourcePlan> {
    let (host, port) = (settings.get(BIND), settings.get_port(PORT));
    let limits = Limits::with_idle_key(settings, IDLE_TIMEOUT);
    let tls = ServerOptions::configure(settings);
    let token = settings.get(TOKEN);
    if settings.is_blank(TOKEN) {
        let remedy = "set it, or remove the key to admit everyone";
        settings.error(TOKEN, "the token is empty", remedy);
    }
    // A request that can never fit must hear 413, or it would be sent again for ever.
    let max_bytes = settings.get(MAX_REQUEST).min(limits.budget.limit() / 2);
    if settings.is_set(MAX_REQUEST) && max_bytes < settings.get(MAX_REQUEST) {
        let problem = "a request may take only half of maxBufferedBytes";
        settings.warn(MAX_REQUEST, problem, "raise maxBufferedBytes");
    }
    let handler = settings.nested(HANDLER, &HANDLERS)?;
    let counters = settings.counters().clone();
    Some(SourcePlan::new(move |_| {
        let tls = tls.as_ref().map(ServerOptions::load).transpose()?;
        let mut listener = Listener::bind(&host, port, &limits)?;
        if tls.is_none() {
            listener = listener.with_refusal(TOO_MANY_CONNECTIONS);
        }
        let source = NetworkSource::new(&limits.budget, &counters)?;
        let server = Arc::new(Server {
            tls,
            token,
            max_bytes: max_bytes.min(handler.max_bytes()),
            handler,
            warnings: limits.warnings,
            rejected: counters.counter(&REQUESTS_REFUSED),
            unreadable: counters.common().peer_failures.clone(),
        });
        source.serve(listener, move |client, queue| {
            server.clone().serve(client, queue)
        });
        Ok(Box::new(source))
    }))
}
