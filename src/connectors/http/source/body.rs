//! Reading a request's body, within limits.

use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::{HeaderMap, StatusCode, header};

use super::rejection::Rejection;
use crate::net::{Budget, Reservation, STALL};

/// The most that is allocated on a client's word alone.
const FIRST_BYTES: usize = 64 << 10;
/// How much is decompressed before other connections get a turn.
const INFLATE_STEP: u64 = 256 << 10;

/// A whole body, and its share of the budget.
pub(super) struct Body {
    pub bytes: Vec<u8>,
    reservation: Reservation,
    max_bytes: usize,
}

impl Body {
    pub async fn read(
        headers: &HeaderMap,
        mut incoming: Incoming,
        budget: &Budget,
        max_bytes: usize,
    ) -> Result<Self, Rejection> {
        let is_gzip = is_gzip(headers)?;
        let announced = incoming
            .size_hint()
            .lower()
            .try_into()
            .unwrap_or(usize::MAX);
        let mut body = Self::new(budget, max_bytes, announced);
        body.check_size(announced)?;
        while let Some(frame) = body.next(incoming.frame()).await? {
            let frame = frame
                .map_err(|_| Rejection::bad_request("the body is cut short or badly framed"))?;
            if let Some(data) = frame.data_ref() {
                body.check_size(body.bytes.len() + data.len())?;
                body.allocate(data.len())?;
                body.bytes.extend_from_slice(data);
                body.account()?;
            }
        }
        if is_gzip {
            body.inflate(budget).await
        } else {
            Ok(body)
        }
    }

    fn new(budget: &Budget, max_bytes: usize, expected: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(expected.min(FIRST_BYTES)),
            reservation: budget.reserve(),
            max_bytes,
        }
    }

    fn check_size(&self, bytes: usize) -> Result<(), Rejection> {
        let limit = self.max_bytes;
        if bytes > limit {
            return Err(Rejection::too_large(format_args!(
                "the body is over the limit of {limit} bytes"
            )));
        }
        Ok(())
    }

    async fn next<T>(&mut self, frame: impl Future<Output = T>) -> Result<T, Rejection> {
        let frame = self
            .reservation
            .wait_for(tokio::time::timeout(STALL, frame))
            .await;
        let frame = frame.map_err(Rejection::unavailable)?;
        frame.map_err(|_| Rejection::new(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving"))
    }

    fn allocate(&mut self, more: usize) -> Result<(), Rejection> {
        let allocated = self.bytes.try_reserve(more);
        allocated.map_err(|_| Rejection::unavailable("the agent is short of memory"))
    }

    fn account(&mut self) -> Result<(), Rejection> {
        self.check_size(self.bytes.len())?;
        self.reservation
            .resize(self.bytes.len())
            .map_err(Rejection::unavailable)
    }

    async fn inflate(self, budget: &Budget) -> Result<Self, Rejection> {
        let mut inflated = Self::new(budget, self.max_bytes, self.bytes.len() * 4);
        let mut gzip = MultiGzDecoder::new(&*self.bytes);
        loop {
            // Most bodies fit the first step, and take only what they need.
            if !inflated.bytes.is_empty() {
                inflated.allocate(INFLATE_STEP as usize)?;
            }
            let read = gzip
                .by_ref()
                .take(INFLATE_STEP)
                .read_to_end(&mut inflated.bytes);
            let bad =
                |error| Rejection::bad_request(format_args!("the body is not valid gzip: {error}"));
            let is_whole = (read.map_err(bad)? as u64) < INFLATE_STEP;
            inflated.account()?;
            if is_whole {
                return Ok(inflated);
            }
            tokio::task::yield_now().await;
        }
    }
}

fn is_gzip(headers: &HeaderMap) -> Result<bool, Rejection> {
    let mut encodings = headers.get_all(header::CONTENT_ENCODING).into_iter();
    let first = encodings
        .next()
        .map(|value| value.as_bytes().to_ascii_lowercase());
    match (first.as_deref(), encodings.next()) {
        (None | Some(b"" | b"identity"), None) => Ok(false),
        (Some(b"gzip" | b"x-gzip"), None) => Ok(true),
        // Some clients put the charset here, and Flume ignores it.
        (Some(b"utf-8" | b"utf8"), None) => Ok(false),
        _ => Err(Rejection::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the only Content-Encoding supported is gzip",
        )),
    }
}
