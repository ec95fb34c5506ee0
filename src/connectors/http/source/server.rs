//! Serving one connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;

use super::body::Body;
use super::handler::Handler;
use super::rejection::Rejection;
use crate::component::metrics::Counter;
use crate::ingest::network::{ConnectionQueue, Submission, WhenFull};
use crate::net::tls::{self, ServerTls};
use crate::net::{Connection, PARSERS, Throttle, close_gently};

/// The limit on a request's line and headers, as in Flume. It also sizes the buffer that every
/// connection keeps between requests.
const HEAD_BYTES: usize = 8 << 10;
/// A larger body is parsed without holding up the other connections of its thread.
const QUICK_BYTES: usize = 1 << 20;

/// The longest that a body is left unread while earlier requests are committed.
const BURST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Server {
    pub tls: Option<ServerTls>,
    pub token: Option<String>,
    pub max_bytes: usize,
    pub handler: Handler,
    pub warnings: Throttle,
    pub rejected: Counter,
    pub unreadable: Counter,
}

impl Server {
    pub async fn serve(
        self: Arc<Self>,
        client: Connection,
        queue: ConnectionQueue,
    ) -> anyhow::Result<()> {
        let mut stream = tls::accept(self.tls.as_ref(), client.socket).await?;
        let served = {
            let answer = |request| Box::pin(self.answer(request, client.peer, queue.another()));
            let mut builder = http1::Builder::new();
            builder
                .half_close(true)
                .max_buf_size(HEAD_BYTES)
                .max_header_size(HEAD_BYTES);
            let connection =
                builder.serve_connection(TokioIo::new(&mut stream), service_fn(answer));
            let mut connection = pin!(connection);
            tokio::select! {
                served = &mut connection => served,
                () = client.scope.stopping() => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            }
        };
        tokio::select! {
            () = close_gently(&mut stream, &[]) => {}
            () = client.scope.stopping() => {}
        }
        // Idle connections end in all sorts of ways, and a broken request was reported as such.
        match served {
            Err(error) if error.is_parse() => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        peer: SocketAddr,
        queue: ConnectionQueue,
    ) -> Result<Response<String>, Infallible> {
        let Err(rejection) = self.accept(request, queue).await else {
            return Ok(Response::default());
        };
        self.rejected.add(1);
        (self.unreadable).add(rejection.status.is_client_error().into());
        let (status, cause) = (rejection.status.as_u16(), &rejection.cause);
        self.warnings
            .warn(format_args!("answered {status} to {peer}: {cause}"));
        Ok(rejection.into_response())
    }

    /// Returns once the request's events are committed.
    async fn accept(
        self: &Arc<Self>,
        request: Request<Incoming>,
        queue: ConnectionQueue,
    ) -> Result<(), Rejection> {
        let (head, incoming) = request.into_parts();
        self.authorise(&head.headers)?;
        let wrong_method = |status| Err(Rejection::new(status, "the method must be POST or GET"));
        match head.method {
            Method::POST | Method::GET => {}
            Method::TRACE | Method::OPTIONS => return wrong_method(StatusCode::FORBIDDEN),
            _ => return wrong_method(StatusCode::METHOD_NOT_ALLOWED),
        }
        // In a burst, bodies wait in their sockets. A full channel must still get to answer 503.
        let _ = tokio::time::timeout(BURST_PAUSE, queue.ready()).await;
        let body = Body::read(&head.headers, incoming, queue.budget(), self.max_bytes).await?;
        let is_quick = body.bytes.len() < QUICK_BYTES;
        // The body keeps its reservation until its events have theirs.
        let submit = move |server: &Self| {
            let content_type = head.headers.get(header::CONTENT_TYPE);
            let content_type =
                String::from_utf8_lossy(content_type.map_or(b"", |value| value.as_bytes()));
            let query = head.uri.query().unwrap_or_default();
            let events = server.handler.events(&content_type, query, &body.bytes)?;
            let receipt = queue.submit(Submission::new(events, WhenFull::Refuse));
            drop((body, head));
            Ok::<_, Rejection>(receipt)
        };
        let receipt = if is_quick {
            submit(self)?
        } else {
            let server = Arc::clone(self);
            let submitted = PARSERS.run(move || submit(&server)).await;
            submitted.map_err(Rejection::unavailable)??
        };
        receipt.await.map_err(Rejection::unavailable)
    }

    fn authorise(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        let Some(token) = &self.token else {
            return Ok(());
        };
        let value = headers
            .get(header::AUTHORIZATION)
            .map(|value| value.as_bytes());
        match value.and_then(|value| value.split_at_checked("Bearer ".len())) {
            Some((scheme, given))
                if scheme.eq_ignore_ascii_case(b"Bearer ")
                    && verify_slices_are_equal(given.trim_ascii(), token.as_bytes()).is_ok() =>
            {
                Ok(())
            }
            _ => Err(Rejection::new(
                StatusCode::UNAUTHORIZED,
                "the bearer token is missing or wrong",
            )),
        }
    }
}
