//! The HTTP client of every sink. It follows no redirect and knows no proxy but the configured
//! one, so a request and its secrets go only where the configuration says.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use reqwest::header::{self, HeaderValue};
pub use reqwest::{StatusCode, Url, header::HeaderMap};

use super::tls;
use crate::component::{Error, ErrorKind};

/// The most of a successful answer's body that is read. It may have a result for each event.
const ANSWER_BYTES: usize = 32 << 20;
/// The same for any other answer.
const ERROR_BYTES: usize = 64 << 10;
/// A request is handed over in pieces of this size, which show that it advances.
const CHUNK_BYTES: usize = 64 << 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Reads an `http` or `https` URL. No error repeats it, since it may hold secrets.
pub(crate) fn parse_url(text: &str) -> anyhow::Result<Url> {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    ensure!(
        matches!(&*scheme.to_ascii_lowercase(), "http" | "https"),
        "it must start with http:// or https://"
    );
    ensure!(!rest.starts_with('/'), "it names no host");
    Url::parse(text).context("it is not a URL")
}

/// The scheme, host and port, which are all of a URL that a message may show.
pub(crate) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// How to reach servers.
#[derive(Clone)]
pub struct ClientOptions {
    /// For each request.
    pub headers: HeaderMap,
    /// How long connecting may take.
    pub connect_timeout: Duration,
    /// The longest pause in sending a request or receiving its answer.
    pub request_timeout: Duration,
    /// Without them, no `https` server or proxy is trusted.
    pub tls: Option<tls::ClientOptions>,
    /// It may have a user and a password.
    pub proxy: Option<Url>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            headers: HeaderMap::new(),
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(5),
            tls: None,
            proxy: None,
        }
    }
}

impl ClientOptions {
    /// Reads the TLS stores.
    pub fn load(&self) -> anyhow::Result<Client> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("penstock/", env!("CARGO_PKG_VERSION")))
            .default_headers(self.headers.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(self.connect_timeout)
            .tcp_user_timeout(None)
            .http1_only()
            .http1_title_case_headers();
        let builder = match &self.tls {
            Some(tls) => builder.tls_backend_preconfigured(tls.config()?),
            None => builder.tls_certs_only([]),
        };
        let builder = match &self.proxy {
            Some(url) => builder
                .proxy(reqwest::Proxy::all(url.clone()).map_err(reqwest::Error::without_url)?),
            None => builder.no_proxy(),
        };
        Ok(Client {
            client: builder.build()?,
            connect_timeout: self.connect_timeout,
            request_timeout: self.request_timeout,
            may_have_connection: Arc::default(),
        })
    }
}

/// Keeps its connections. Clones share them.
#[derive(Clone)]
pub struct Client {
    client: reqwest::Client,
    connect_timeout: Duration,
    request_timeout: Duration,
    may_have_connection: Arc<AtomicBool>,
}

/// When bytes of a request or of its answer last moved. Clones share it.
#[derive(Clone, Default)]
pub struct Traffic(Arc<Mutex<Option<Instant>>>);

impl Traffic {
    /// `None` until there is a connection.
    pub fn last(&self) -> Option<Instant> {
        *self.0.lock()
    }

    fn note(&self) {
        *self.0.lock() = Some(Instant::now());
    }
}

/// What a server said.
pub struct Response {
    /// It stands, whatever becomes of the body.
    pub status: StatusCode,
    /// From `Retry-After`, at most an hour.
    pub retry_after: Option<Duration>,
    /// Only its start, if it was too long or broke off.
    pub body: Vec<u8>,
}

/// The kind of failure that a status stands for.
pub fn kind_of(status: StatusCode) -> ErrorKind {
    match status.as_u16() {
        401 | 403 | 407 => ErrorKind::Unauthorized,
        404 | 410 => ErrorKind::NotFound,
        408 | 504 => ErrorKind::Timeout,
        423 | 425 | 429 | 500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Rejected,
    }
}

impl Client {
    /// It must run on the [runtime](super::runtime).
    pub async fn post(&self, url: &Url, body: Bytes, traffic: &Traffic) -> Result<Response, Error> {
        let may_be_stale = self.may_have_connection.load(Ordering::Relaxed);
        let mut result = self.exchange(url, body.clone(), traffic).await;
        // The server may have closed an idle connection just as the request left.
        if may_be_stale
            && result
                .as_ref()
                .is_err_and(|it| it.kind == ErrorKind::Unreachable)
        {
            result = self.exchange(url, body, traffic).await;
        }
        self.may_have_connection
            .store(result.is_ok(), Ordering::Relaxed);
        result.map_err(|error| {
            error
                .kind
                .error(format!("no answer from {}: {error}", origin(url)))
        })
    }

    async fn exchange(&self, url: &Url, body: Bytes, traffic: &Traffic) -> Result<Response, Error> {
        *traffic.0.lock() = None;
        let request = self
            .client
            .post(url.clone())
            .header(header::CONTENT_LENGTH, body.len());
        let request = request.body(reqwest::Body::wrap(Upload(body, traffic.clone())));
        let mut response = self.unless_silent(request.send(), traffic).await?;
        let (status, mut body) = (response.status(), Vec::new());
        let retry_after = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(retry_after);
        let limit = if status.is_success() {
            ANSWER_BYTES
        } else {
            ERROR_BYTES
        };
        // An answer that trickles on for ever must not hold its request.
        let deadline = Instant::now() + self.request_timeout;
        let earned = |bytes: usize| Duration::from_secs((bytes / CHUNK_BYTES) as u64);
        while body.len() < limit && Instant::now() < deadline + earned(body.len()) {
            traffic.note();
            match self.unless_silent(response.chunk(), traffic).await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) | Err(_) => break,
            }
        }
        Ok(Response {
            status,
            retry_after,
            body,
        })
    }

    /// Fails once nothing has moved for the request timeout.
    async fn unless_silent<T>(
        &self,
        future: impl Future<Output = reqwest::Result<T>>,
        traffic: &Traffic,
    ) -> Result<T, Error> {
        let connected_by = Instant::now() + self.connect_timeout;
        let mut future = std::pin::pin!(future);
        let mut wait = self.request_timeout;
        while !wait.is_zero() {
            if let Ok(result) = tokio::time::timeout(wait, &mut future).await {
                return result.map_err(explain);
            }
            let deadline = traffic.last().unwrap_or(connected_by) + self.request_timeout;
            wait = (deadline - Instant::now()).min(self.request_timeout);
        }
        let millis = self.request_timeout.as_millis();
        Err(ErrorKind::Timeout.error(format!("no traffic within {millis} ms")))
    }
}

/// The root cause, without the URL.
fn explain(error: reqwest::Error) -> Error {
    let (is_dns, is_timeout) = (error.is_dns(), error.is_timeout());
    let doing = if error.is_connect() {
        "cannot connect: "
    } else {
        ""
    };
    let error = anyhow::Error::new(error.without_url());
    let mut causes = error
        .chain()
        .filter_map(|it| it.downcast_ref::<hyper::Error>());
    let kind = match ErrorKind::of(&error) {
        _ if is_dns => ErrorKind::UnknownHost,
        _ if is_timeout => ErrorKind::Timeout,
        ErrorKind::Other if causes.any(hyper::Error::is_parse) => ErrorKind::Protocol,
        ErrorKind::Other => ErrorKind::Unreachable,
        kind => kind,
    };
    kind.error(format!("{doing}{}", error.root_cause()))
}

/// What is left of a request's body.
struct Upload(Bytes, Traffic);

impl Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.1.note();
        let count = self.0.len().min(CHUNK_BYTES);
        Poll::Ready((count > 0).then(|| Ok(Frame::data(self.0.split_to(count)))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}

/// Seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let wait = text.parse().map(Duration::from_secs).ok().or_else(|| {
        let then = DateTimeParser::new().parse_timestamp(text).ok()?;
        then.duration_since(Timestamp::now()).try_into().ok()
    });
    Some(wait?.min(LONGEST_RETRY_AFTER))
}
