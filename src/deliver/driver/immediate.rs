//! A destination that needs no request.

use std::convert::Infallible;
use std::task::{Context, Poll};

use super::{Answer, Batch, BatchLimits, Destination, Sent};
use crate::channel::Events;

/// Accepts each batch once the function has seen it.
pub(crate) struct Immediate<F>(pub F);

impl<F: FnMut(&Events) + Send + 'static> Destination for Immediate<F> {
    type Request = Infallible;

    fn limits(&self) -> BatchLimits {
        BatchLimits::default()
    }

    fn connects(&self) -> bool {
        false
    }

    fn send(&mut self, batch: &Batch<'_>) -> Sent<Infallible> {
        (self.0)(batch.events);
        Sent::Answered(Answer::Accepted)
    }

    fn poll_answer(&mut self, request: &mut Infallible, _: &mut Context<'_>) -> Poll<Answer> {
        match *request {}
    }
}
