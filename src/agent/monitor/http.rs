//! Metrics, health and the page over HTTP.
//!
//! It has one thread of its own, which rests in proportion to its work, and a fixed number of
//! connections. So clients can at worst make it slow for each other.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::sampler::Sampler;
use crate::agent::metrics::{Audience, Level, Overview, Phase, Sample, flume, prometheus};
use crate::config::printable;

/// A further one closes the oldest, so that idle clients cannot keep a health check out.
const CONNECTIONS: usize = 64;
/// For a connection's one request and its answer.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(10);
/// Browsers send the cookies of every other port of the host.
const HEAD_BYTES: usize = 32 << 10;
/// It rests this many times as long as it has worked.
const REST_FACTOR: u32 = 4;
const LEAST_REST: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_millis(100);

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json;charset=utf-8";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

#[rustfmt::skip]
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", "text/html;charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css;charset=utf-8", include_str!("page/page.css")),
    ("/page.js", "text/javascript;charset=utf-8", include_str!("page/page.js")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
];

/// Dropping it closes the port.
pub(super) struct Server {
    pub address: SocketAddr,
    _stop: oneshot::Sender<Infallible>,
}

struct Site {
    sampler: Weak<Mutex<Sampler>>,
    /// Work that has not been rested from.
    worked: Mutex<Duration>,
}

impl Server {
    pub fn start(address: SocketAddr, sampler: Weak<Mutex<Sampler>>) -> std::io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = crate::net::runtime()?;
        let listener = {
            let _runtime = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let site = Arc::new(Site {
            sampler,
            worked: Mutex::default(),
        });
        let (_stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("monitor-http".into());
        // Taking a sample may block, so the connections stay off the runtime's own threads.
        thread.spawn(move || {
            let tasks = tokio::task::LocalSet::new();
            tasks.spawn_local(site.accept(listener));
            runtime.block_on(tasks.run_until(stopped))
        })?;
        Ok(Self { address, _stop })
    }
}

impl Site {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut open = VecDeque::<AbortHandle>::new();
        loop {
            // It fails for want of descriptors, or because the client has gone.
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(LONGEST_REST).await;
                continue;
            };
            open.retain(|connection| !connection.is_finished());
            if open.len() == CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
            }
            open.push_back(
                tokio::task::spawn_local(Arc::clone(&self).serve(stream)).abort_handle(),
            );
            let worked = std::mem::take(&mut *self.worked.lock());
            tokio::time::sleep((worked * REST_FACTOR).clamp(LEAST_REST, LONGEST_REST)).await;
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let answer = |request| {
            let started = Instant::now();
            let response = self.answer(&request);
            *self.worked.lock() += started.elapsed();
            std::future::ready(Ok::<_, Infallible>(response))
        };
        let mut builder = http1::Builder::new();
        builder.keep_alive(false).half_close(true);
        builder.max_buf_size(HEAD_BYTES);
        let connection = builder.serve_connection(TokioIo::new(stream), service_fn(answer));
        // What a client does wrong is not worth a line in the log.
        let _ = tokio::time::timeout(CONNECTION_DEADLINE, connection).await;
    }

    fn answer(&self, request: &Request<Incoming>) -> Response<String> {
        if matches!(*request.method(), Method::TRACE | Method::OPTIONS) {
            return respond(StatusCode::FORBIDDEN, TEXT, "forbidden\n");
        }
        let path = request.uri().path().to_ascii_lowercase();
        if let Some((_, content_type, body)) = ASSETS.iter().find(|(known, ..)| *known == path) {
            return respond(StatusCode::OK, content_type, *body);
        }
        let write: fn(&Sample, &Request<Incoming>) -> Response<String> = match &*path {
            "/metrics" => metrics,
            "/overview" => |sample, _| {
                respond_with_json(serde_json::to_string(&Overview::of(
                    sample,
                    Audience::Network,
                )))
            },
            "/health" | "/healthz" => |sample, _| health(sample),
            "/ready" | "/readyz" => |sample, _| readiness(sample),
            "/live" | "/livez" => return respond(StatusCode::OK, TEXT, "ok\n"),
            _ => return respond(StatusCode::NOT_FOUND, TEXT, "not found\n"),
        };
        match self.sampler.upgrade().map(|sampler| sampler.lock().read()) {
            Some(sample) => write(&sample, request),
            None => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopped\n"),
        }
    }
}

fn metrics(sample: &Sample, request: &Request<Incoming>) -> Response<String> {
    let query = request.uri().query().unwrap_or_default();
    let has = |wanted| query.split('&').any(|parameter| parameter == wanted);
    if has("format=prometheus") || prefers_prometheus(request.headers()) {
        let text = prometheus::text(sample);
        return respond(StatusCode::OK, prometheus::CONTENT_TYPE, text);
    }
    respond_with_json(flume::json(sample, has("all")))
}

/// Many clients that expect Flume's JSON list `text/plain` beside it, so JSON wins a tie.
fn prefers_prometheus(headers: &HeaderMap) -> bool {
    let accepted = headers.get_all(header::ACCEPT).iter();
    let accepted = accepted.filter_map(|value| value.to_str().ok());
    let (mut text, mut json) = (0f32, 0f32);
    for range in accepted.flat_map(|value| value.split(',')) {
        let mut parts = range.split(';').map(str::trim);
        let media_type = parts.next().unwrap_or_default().to_ascii_lowercase();
        let quality = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok());
        let best = match &*media_type {
            "text/plain" | "application/openmetrics-text" => &mut text,
            "application/json" => &mut json,
            _ => continue,
        };
        *best = best.max(quality.unwrap_or(1.0));
    }
    text > json
}

/// A line for each fault, or else "ok". Then a line for each warning.
fn health(sample: &Sample) -> Response<String> {
    let (mut faults, mut warnings) = (String::new(), String::new());
    for it in &sample.components {
        let title = format!("{} {}", it.state.kind.family(), printable(&it.state.name));
        if let Some(fault) = it.fault {
            let cause = fault.cause.map(|it| format!(": {}", it.cause()));
            faults += &format!("{title} {}{}\n", fault.text, cause.unwrap_or_default());
        }
        warnings.extend(
            it.warnings
                .iter()
                .map(|it| format!("warning: {title} {it}\n")),
        );
    }
    if sample.reload_error.is_some() {
        warnings += "warning: the configuration on disk is not the one that runs\n";
    }
    match sample.level() {
        Level::Red => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, faults + &warnings),
        _ => respond(StatusCode::OK, TEXT, format!("ok\n{warnings}")),
    }
}

fn readiness(sample: &Sample) -> Response<String> {
    match sample.phase {
        Phase::Running => respond(StatusCode::OK, TEXT, "ok\n"),
        Phase::Starting => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "starting\n"),
        _ => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopping\n"),
    }
}

fn respond_with_json(json: serde_json::Result<String>) -> Response<String> {
    match json {
        Ok(json) => respond(StatusCode::OK, JSON, json),
        Err(_) => respond(StatusCode::INTERNAL_SERVER_ERROR, TEXT, "internal error\n"),
    }
}

fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<String>,
) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_client_that_ranks_text_above_json_gets_prometheus() {
        let scraper = "application/openmetrics-text;version=1.0.0;q=0.5,\
            text/plain;version=0.0.4;q=0.3,*/*;q=0.2";
        for (accept, is_text) in [
            (scraper, true),
            ("Text/Plain", true),
            ("application/json;q=0.5, text/plain", true),
            ("*/*", false),
            ("text/plain;q=0", false),
            ("application/json, text/plain, */*", false),
            ("text/html,application/xml;q=0.9,*/*;q=0.8", false),
        ] {
            let headers = HeaderMap::from_iter([(header::ACCEPT, accept.parse().unwrap())]);
            assert_eq!(prefers_prometheus(&headers), is_text, "{accept}");
        }
    }
}
