use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::future::BoxFuture;
use futures_core::{FusedStream, Stream};

use crate::channel::{Error, Result};

/// A `Stream` of batches or jobs. It ends when its channel is closed, and goes on after any other
/// error. It takes nothing until it is polled, and dropping it loses nothing.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Incoming<T> {
    start: Box<dyn FnMut() -> BoxFuture<'static, Result<T>> + Send>,
    /// `None` once it has ended.
    next: Option<BoxFuture<'static, Result<T>>>,
}

impl<T> Incoming<T> {
    pub(super) fn new<F>(mut start: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        Self {
            next: Some(Box::pin(start())),
            start: Box::new(move || Box::pin(start())),
        }
    }
}

impl<T> Stream for Incoming<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(next) = &mut self.next else {
            return Poll::Ready(None);
        };
        let item = Some(ready!(next.as_mut().poll(context)));
        let item = item.filter(|it| !matches!(it, Err(Error::Closed)));
        self.next = item.is_some().then(&mut self.start);
        Poll::Ready(item)
    }
}

impl<T> FusedStream for Incoming<T> {
    fn is_terminated(&self) -> bool {
        self.next.is_none()
    }
}

impl<T> fmt::Debug for Incoming<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").finish_non_exhaustive()
    }
}
