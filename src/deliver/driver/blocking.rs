//! Requests that block, on a thread of their own.

use std::sync::{Arc, Weak, mpsc};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::{Answer, Outage, Sent};
use crate::component::ErrorKind;
use crate::disk::unless_panicking;

type Slot = Mutex<(Option<Answer>, Option<Waker>)>;

/// Runs one request after another. It ends once it is dropped and its request has returned.
pub(crate) struct RequestThread(mpsc::Sender<Request>);

/// An encoded batch, as the thread sees it.
pub(crate) struct Request {
    pub bytes: Vec<u8>,
    slot: Weak<Slot>,
}

impl Request {
    /// Whether nobody waits for the answer any more.
    pub fn is_abandoned(&self) -> bool {
        self.slot.strong_count() == 0
    }
}

/// The answer to come.
pub(crate) struct Reply(Arc<Slot>);

impl Reply {
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let (answer, waker) = &mut *self.0.lock();
        *waker = Some(cx.waker().clone());
        answer.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl RequestThread {
    /// Hands `bytes` to the thread. If there is none, one is started with what `prepare` returns.
    pub fn send<Run: FnMut(&Request) -> Answer + Send + 'static>(
        thread: &mut Option<Self>,
        name: &str,
        bytes: Vec<u8>,
        prepare: impl FnOnce() -> Run,
    ) -> Sent<Reply> {
        let running = match thread
            .take()
            .map_or_else(|| Self::start(name, prepare()), Ok)
        {
            Ok(running) => running,
            Err(outage) => return Sent::Answered(Answer::Outage(outage)),
        };
        let reply = Reply(Arc::default());
        let slot = Arc::downgrade(&reply.0);
        if running.0.send(Request { bytes, slot }).is_err() {
            return Sent::Answered(Answer::Resend);
        }
        *thread = Some(running);
        Sent::InFlight(reply)
    }

    fn start(
        name: &str,
        mut run: impl FnMut(&Request) -> Answer + Send + 'static,
    ) -> Result<Self, Outage> {
        let (sender, requests) = mpsc::channel::<Request>();
        let serve = move || {
            for request in requests.iter().filter(|request| !request.is_abandoned()) {
                let failed = |panic| Answer::Outage(Outage::new(ErrorKind::Other, panic));
                let answer = unless_panicking(|| run(&request)).unwrap_or_else(failed);
                let slot = request.slot.upgrade();
                let waker = slot
                    .and_then(|slot| std::mem::replace(&mut *slot.lock(), (Some(answer), None)).1);
                waker.into_iter().for_each(Waker::wake);
            }
        };
        match std::thread::Builder::new().name(name.into()).spawn(serve) {
            Ok(_) => Ok(Self(sender)),
            Err(error) => Err(Outage::new(
                ErrorKind::ResourceLimit,
                format!("cannot start a thread: {error}"),
            )),
        }
    }
}
