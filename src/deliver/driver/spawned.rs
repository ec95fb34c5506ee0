//! A request that runs on the network runtime.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::JoinHandle;

use super::{Answer, Outage, Sent};
use crate::component::ErrorKind;

/// A [request](super::Destination::Request) for a destination with an async client. Dropping it
/// cancels it.
pub struct Task(JoinHandle<Answer>);

impl Task {
    /// Starts `request` on the network runtime.
    pub fn spawn(request: impl Future<Output = Answer> + Send + 'static) -> Sent<Self> {
        match crate::net::runtime() {
            Ok(runtime) => Sent::InFlight(Self(runtime.spawn(request))),
            Err(error) => {
                Sent::Answered(Answer::Outage(Outage::new(ErrorKind::ResourceLimit, error)))
            }
        }
    }

    /// Its answer, once it has ended.
    pub fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let failed = |panic| Answer::Outage(Outage::new(ErrorKind::Other, panic));
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|result| result.unwrap_or_else(failed))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
