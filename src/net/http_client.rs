//! Posting to one URL, over a connection that is kept. It uses no proxy and follows no redirect,
//! so a request and its secrets go only where the configuration says.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use tokio::task::JoinSet;

use super::tls::ClientTls;
use super::{BoxStream, Socket, connect};

/// The most of an answer's body that is read.
const ANSWER_BYTES: usize = 64 << 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// An `http` or `https` URL. It shows without its path and query, which may hold secrets.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub is_https: bool,
    host: String,
    port: u16,
    authority: HeaderValue,
    /// The path and query.
    pub target: Uri,
}

impl Endpoint {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let url: Uri = text.parse().context("it is not a URL")?;
        let is_https = url.scheme_str() == Some("https");
        ensure!(
            is_https || url.scheme_str() == Some("http"),
            "it must start with http:// or https://"
        );
        let authority = url.authority().filter(|it| !it.host().is_empty());
        let authority = authority.context("it names no host")?;
        ensure!(
            !authority.as_str().contains('@'),
            "it has a user or password; put those in `headers.Authorization`"
        );
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("") if is_https => 443,
            Some("") => 80,
            _ => authority
                .port_u16()
                .context("its port is not a number up to 65535")?,
        };
        let query = url.query().map(|query| format!("?{query}"));
        Ok(Self {
            is_https,
            host: authority.host().trim_matches(['[', ']']).into(),
            port,
            authority: authority.as_str().parse()?,
            target: format!("{}{}", url.path(), query.unwrap_or_default()).parse()?,
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_https { "https" } else { "http" };
        write!(
            f,
            "{scheme}://{}",
            self.authority.to_str().unwrap_or_default()
        )
    }
}

/// What a server said.
pub(crate) struct Answer {
    pub status: StatusCode,
    /// From `Retry-After`, at most an hour.
    pub retry_after: Option<Duration>,
    /// Empty if it was large or did not arrive.
    pub body: Bytes,
}

/// Where and how to post.
#[derive(Clone)]
pub(crate) struct ClientOptions {
    pub endpoint: Endpoint,
    pub headers: HeaderMap,
    pub connect_timeout: Duration,
    /// The longest pause in sending a request or receiving its answer.
    pub request_timeout: Duration,
}

pub(crate) struct Client {
    options: ClientOptions,
    tls: Option<ClientTls>,
    link: Option<Link>,
}

struct Link {
    sender: SendRequest<Full<Bytes>>,
    /// Drives the connection, and closes it on drop.
    _driver: JoinSet<hyper::Result<()>>,
}

impl Client {
    pub fn new(options: ClientOptions, tls: Option<ClientTls>) -> Self {
        let link = None;
        Self { options, tls, link }
    }

    /// Must be polled within the [runtime](super::runtime)'s context.
    pub async fn post(&mut self, body: Bytes) -> anyhow::Result<Answer> {
        if let Some(mut link) = self.link.take()
            && link.sender.ready().await.is_ok()
        {
            match self.exchange(link, body.clone()).await {
                // The server may have closed the idle connection just as the request left.
                Err(error) if !is_timeout(&error) => {}
                answer => return answer,
            }
        }
        let link = self.connect().await.context("cannot connect")?;
        self.exchange(link, body).await
    }

    async fn connect(&self) -> anyhow::Result<Link> {
        let Endpoint { host, port, .. } = &self.options.endpoint;
        let stream = connect(host, *port, self.options.connect_timeout).await?;
        let socket = Socket::new(stream, self.options.request_timeout);
        let stream: BoxStream = match &self.tls {
            Some(tls) => tls.connect(host, socket).await?,
            None => Box::new(socket),
        };
        let mut builder = http1::Builder::new();
        builder.title_case_headers(true);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        let mut _driver = JoinSet::new();
        _driver.spawn(connection);
        Ok(Link { sender, _driver })
    }

    async fn exchange(&mut self, mut link: Link, body: Bytes) -> anyhow::Result<Answer> {
        let ClientOptions {
            endpoint, headers, ..
        } = &self.options;
        let length = body.len().into();
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = endpoint.target.clone();
        let own = request.headers_mut();
        own.insert(header::HOST, endpoint.authority.clone());
        own.extend(headers.clone());
        own.insert(header::CONTENT_LENGTH, length);
        let (head, body) = link.sender.send_request(request).await?.into_parts();
        // The status stands, whatever becomes of the body.
        let body = Limited::new(body, ANSWER_BYTES).collect();
        let body = tokio::time::timeout(self.options.request_timeout, body).await;
        let body = body.ok().and_then(Result::ok);
        self.link = body.is_some().then_some(link);
        Ok(Answer {
            status: head.status,
            retry_after: head.headers.get(header::RETRY_AFTER).and_then(retry_after),
            body: body.unwrap_or_default().to_bytes(),
        })
    }
}

fn is_timeout(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| cause.kind() == std::io::ErrorKind::TimedOut)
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
