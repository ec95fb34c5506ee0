//! One client's calls: read as fast as the source takes them, and answered in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Service;
use crate::codec::rpc::{Answer, BadFrame, Envelope, Frames, Offer, Request, Server};
use crate::ingest::Hop;
use crate::ingest::network::{ConnectionQueue, Receipt, Submission, WhenFull};
use crate::net::{BoxStream, Reservation, Scope, close_gently};

/// The read buffer starts small, and grows while reads fill it.
const LEAST_READ_BYTES: usize = 2 << 10;
const MOST_READ_BYTES: usize = 128 << 10;
/// A connection that is quiet for this long gives its buffers back.
const TRIM_AFTER: Duration = Duration::from_secs(2);
/// Reading pauses while this many calls await their answer.
const UNANSWERED_CALLS: usize = 4096;

enum Outcome {
    Awaited(Receipt),
    Known(Answer),
}

pub(super) struct Session<'a> {
    service: &'a Service,
    peer: SocketAddr,
    connected: Instant,
    queue: ConnectionQueue,
    reservation: Reservation,
    frames: Frames,
    server: Server,
    unanswered: VecDeque<(Envelope, Outcome)>,
    /// The client is Penstock. It starts again from its first failed call, so none after may pass.
    is_hop: bool,
}

impl<'a> Session<'a> {
    pub fn new(service: &'a Service, peer: SocketAddr, queue: ConnectionQueue) -> Self {
        let (dialect, request_bytes) = (service.dialect, service.request_bytes);
        Self {
            service,
            peer,
            connected: Instant::now(),
            reservation: queue.budget().reserve(),
            queue,
            frames: Frames::new(dialect, request_bytes),
            server: Server::new(dialect, Offer { request_bytes }),
            unanswered: VecDeque::new(),
            is_hop: false,
        }
    }

    pub async fn run(mut self, mut stream: BoxStream, scope: &Scope) -> anyhow::Result<()> {
        let (mut input, mut replies) = (vec![0; LEAST_READ_BYTES], Vec::new());
        let (mut is_reading, mut refusal) = (true, None);
        let mut stopping = std::pin::pin!(scope.stopping());
        while is_reading || !self.unanswered.is_empty() {
            let may_read = is_reading && self.unanswered.len() < UNANSWERED_CALLS;
            let may_trim = input.len() > LEAST_READ_BYTES && self.unanswered.is_empty();
            let read = async {
                self.queue.ready().await;
                let read = stream.read(&mut input);
                if self.frames.held_bytes() == 0 {
                    return Ok(read.await);
                }
                let read = tokio::time::timeout(self.service.stall, read);
                self.reservation
                    .wait_for(read)
                    .await?
                    .context("the call stopped arriving")
            };
            tokio::select! {
                biased;
                has_failed = poll_fn(|context| answer(&mut self.unanswered, &mut replies, context)) => {
                    if has_failed && !self.is_hop {
                        self.queue.resume();
                    }
                    self.reservation.wait_for(stream.write_all(&replies)).await??;
                    self.reservation.wait_for(stream.flush()).await??;
                    replies.clear();
                }
                () = &mut stopping, if is_reading => is_reading = false,
                count = read, if may_read => {
                    let count = match count {
                        // Java's clients often end TLS without a word.
                        Ok(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => 0,
                        Ok(count) => count?,
                        Err(why) => {
                            (is_reading, refusal) = (false, Some(why));
                            continue;
                        }
                    };
                    ensure!(count > 0 || self.frames.held_bytes() == 0, "it closed in the middle of a call");
                    refusal = self.receive(&input[..count]).err();
                    is_reading = count > 0 && refusal.is_none();
                    if count == input.len() {
                        input.resize((count * 4).min(MOST_READ_BYTES), 0);
                    }
                }
                () = async { tokio::time::sleep(TRIM_AFTER).await }, if may_trim => {
                    input = vec![0; LEAST_READ_BYTES];
                    self.frames.trim();
                }
            }
        }
        match refusal {
            Some(why) => self.turn_away(stream, why).await,
            // The client has all its answers, and may be gone.
            None => stream.shutdown().await.or(Ok(())),
        }
    }

    /// Submits the calls that `input` completes. After an error nothing more can be read.
    fn receive(&mut self, mut input: &[u8]) -> anyhow::Result<()> {
        while let Some(frame) = self.frames.read(&mut input)? {
            let Request { call, envelope } = self.server.read(frame)?;
            let outcome = match call {
                None => Outcome::Known(Answer::Ok),
                Some(Ok(call)) => {
                    let mut submission = Submission::new(call.events, WhenFull::Refuse);
                    submission.is_single = call.is_single;
                    let connected = self.connected;
                    submission.hop = call.claim.map(|claim| Hop { claim, connected });
                    self.is_hop |= submission.hop.is_some();
                    Outcome::Awaited(self.queue.submit(submission))
                }
                Some(Err(why)) if self.is_hop => return Err(why.into()),
                Some(Err(why)) => {
                    let (warnings, peer) = (&self.service.warnings, self.peer);
                    warnings.warn(format_args!("refused a call from {peer}: {why}"));
                    Outcome::Known(Answer::Error(why.to_string()))
                }
            };
            self.unanswered.push_back((envelope, outcome));
        }
        Ok(self.reservation.resize(self.frames.held_bytes())?)
    }

    /// Tells the client why its connection ends.
    async fn turn_away(self, mut stream: BoxStream, why: anyhow::Error) -> anyhow::Result<()> {
        let text = why.to_string();
        let answer = match why.downcast_ref() {
            Some(&BadFrame::TooLarge { limit, .. }) => Answer::TooLarge { text, limit },
            _ => Answer::Error(text),
        };
        let mut reply = Vec::new();
        self.server
            .envelope_for_unread(self.frames.serial())
            .write(&answer, &mut reply);
        drop(self);
        close_gently(&mut stream, &reply).await;
        Err(why)
    }
}

/// Writes the replies that are due, once there are any. Says whether one of them is a failure.
fn answer(
    unanswered: &mut VecDeque<(Envelope, Outcome)>,
    replies: &mut Vec<u8>,
    context: &mut Context<'_>,
) -> Poll<bool> {
    let mut has_failed = false;
    while let Some((envelope, outcome)) = unanswered.front_mut() {
        match outcome {
            Outcome::Known(answer) => envelope.write(answer, replies),
            Outcome::Awaited(receipt) => match Pin::new(receipt).poll(context) {
                Poll::Pending => break,
                Poll::Ready(Ok(())) => envelope.write(&Answer::Ok, replies),
                Poll::Ready(Err(_)) => {
                    has_failed = true;
                    envelope.write(&Answer::Failed, replies);
                }
            },
        }
        unanswered.pop_front();
    }
    if replies.is_empty() {
        Poll::Pending
    } else {
        Poll::Ready(has_failed)
    }
}
