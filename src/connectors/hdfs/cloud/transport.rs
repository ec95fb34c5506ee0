//! What the client library does not tell of a store's answers.

use std::cell::Cell;
use std::io;

use futures_util::future::BoxFuture;
use hyper::StatusCode;
use hyper::header::CONTENT_LENGTH;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

use crate::component::ErrorKind;

tokio::task_local! {
    static LAST_STATUS: Cell<Option<StatusCode>>;
}

#[derive(Debug)]
pub(super) struct Connector;

#[derive(Debug)]
struct Service(HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service(client)))
    }
}

impl HttpService for Service {
    fn call<'a: 'b, 'b>(
        &'a self,
        request: HttpRequest,
    ) -> BoxFuture<'b, Result<HttpResponse, HttpError>>
    where
        Self: 'b,
    {
        Box::pin(async move {
            let answer = self.0.execute(request).await;
            let _ =
                LAST_STATUS.try_with(|it| it.set(answer.as_ref().ok().map(HttpResponse::status)));
            let mut answer = answer?;
            // Azure copies in the background. Until that succeeds, the blob counts as empty.
            let copy = answer.headers().get("x-ms-copy-status");
            if copy.is_some_and(|status| status != "success") {
                answer.headers_mut().insert(CONTENT_LENGTH, 0.into());
            }
            Ok(answer)
        })
    }
}

/// Awaits a call of the client, and gives its error a kind.
pub(in crate::connectors::hdfs) async fn classified<T>(
    call: impl Future<Output = object_store::Result<T>>,
) -> io::Result<T> {
    let call = async {
        call.await
            .map_err(|error| io_error(error, LAST_STATUS.with(Cell::get)))
    };
    LAST_STATUS.scope(Cell::new(None), call).await
}

/// `status` is that of the last answer.
pub(in crate::connectors::hdfs) fn io_error(
    error: object_store::Error,
    status: Option<StatusCode>,
) -> io::Error {
    use object_store::Error::*;
    let io = match &error {
        NotFound { .. } => io::ErrorKind::NotFound,
        AlreadyExists { .. } | Precondition { .. } => io::ErrorKind::AlreadyExists,
        PermissionDenied { .. } | Unauthenticated { .. } => io::ErrorKind::PermissionDenied,
        _ => io::ErrorKind::Other,
    };
    let error = anyhow::Error::from(error);
    let transport = error
        .chain()
        .find_map(|it| it.downcast_ref().map(HttpError::kind));
    let kind = match (transport, status.map(|it| it.as_u16())) {
        (Some(HttpErrorKind::Timeout), _) | (None, Some(408)) => ErrorKind::Timeout,
        (Some(HttpErrorKind::Decode), _) | (None, Some(..300)) => ErrorKind::Protocol,
        (Some(_), _) => match ErrorKind::of(&error) {
            ErrorKind::Other => ErrorKind::Unreachable,
            kind => kind,
        },
        (None, Some(401 | 403)) => ErrorKind::Unauthorized,
        (None, Some(404)) => ErrorKind::NotFound,
        (None, Some(409 | 429 | 500..)) => ErrorKind::Unavailable,
        (None, Some(_)) => ErrorKind::Rejected,
        (None, None) => ErrorKind::of(&error),
    };
    // Each error repeats its cause, but for the deepest, such as a refused connection.
    let (mut text, cause) = (error.to_string(), error.root_cause().to_string());
    if !text.contains(&cause) {
        text = format!("{text}: {cause}");
    }
    io::Error::new(io, kind.error(text.replace('\n', " ")))
}
