//! The answer to a request that is not accepted.

use std::fmt::Display;

use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

use crate::config::printable;

/// A status, and its cause in one line. None of the request's events is in any channel.
#[derive(Debug)]
pub(super) struct Rejection {
    pub status: StatusCode,
    pub cause: String,
}

impl Rejection {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        let cause = printable(&cause.to_string()).into();
        Self { status, cause }
    }

    pub fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn too_large(cause: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    /// For the bad requests that Flume answers with 500.
    pub fn unhandled(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    pub fn into_response(self) -> Response<String> {
        let mut response = Response::new(self.cause + "\n");
        *response.status_mut() = self.status;
        let advice = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "GET, POST")),
            _ => None,
        };
        let plain = [
            (header::CONTENT_TYPE, "text/plain; charset=utf-8"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        for (name, value) in plain.into_iter().chain(advice) {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value));
        }
        response
    }
}
