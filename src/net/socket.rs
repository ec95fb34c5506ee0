//! TCP connections, in either direction.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

use super::slots::Slot;

/// How long a connection is silent before the kernel checks that its peer still exists.
const PROBE_AFTER: Duration = Duration::from_secs(120);

/// How long a refused client may go on sending before it has read why.
const LINGER: Duration = Duration::from_secs(2);
/// How long a request may stop arriving.
pub(crate) const STALL: Duration = Duration::from_secs(30);
/// At a limit on connections, one that has sent nothing in this time may be closed to admit
/// another. One that has had traffic may be closed after a [`STALL`].
const FIRST_BYTE: Duration = Duration::from_millis(100);

/// A connection with any layers, such as TLS, on top.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A [`Stream`] whose layers are chosen at run time.
pub type BoxStream = Box<dyn Stream>;

/// Looks `host` up and connects to it, all within `timeout`.
pub async fn connect(host: &str, port: u16, timeout: Duration) -> io::Result<TcpStream> {
    let connected = tokio::time::timeout(timeout, TcpStream::connect((host, port))).await;
    let stream = connected.map_err(|_| timed_out("no connection", timeout))??;
    tune(&stream);
    Ok(stream)
}

/// Ends a connection with `last_words`, and drops what still comes. Closing with input unread would
/// reset it, and the client might never see its answer.
pub(crate) async fn close_gently(stream: &mut BoxStream, last_words: &[u8]) {
    let linger = Box::pin(async {
        stream.write_all(last_words).await?;
        stream.shutdown().await?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await
    });
    let _ = tokio::time::timeout(LINGER, linger).await;
}

/// A socket that refuses these still works.
fn tune(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    let _ = sockopt::set_socket_keepalive(stream, true);
    let _ = sockopt::set_tcp_keepidle(stream, PROBE_AFTER);
}

pub(super) fn timed_out(what: &str, after: Duration) -> io::Error {
    let message = format!("{what} within {} ms", after.as_millis());
    io::Error::new(io::ErrorKind::TimedOut, message)
}

/// A connection. A read or write fails with [`io::ErrorKind::TimedOut`] once it has
/// waited for the idle time with nothing moving either way. Time in which the source itself reads
/// nothing, because it pushes back, does not count. One that is closed to admit another fails
/// with [`io::ErrorKind::UnexpectedEof`], so its handler still answers what it has read.
///
/// It has one timer, so both directions belong in one task.
pub struct Socket {
    stream: TcpStream,
    idle: Duration,
    waiting_since: Option<Instant>,
    /// Never later than the true deadline, and moved only when it fires.
    timer: Pin<Box<Sleep>>,
    slot: Option<Slot>,
    evictable_after: Duration,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, idle: Duration) -> Self {
        tune(&stream);
        Self {
            stream,
            idle,
            waiting_since: None,
            timer: Box::pin(tokio::time::sleep(idle)),
            slot: None,
            evictable_after: FIRST_BYTE,
        }
    }

    pub(super) fn with_slot(self, slot: Slot) -> Self {
        let slot = Some(slot);
        Self { slot, ..self }
    }

    fn watch<T>(
        &mut self,
        context: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut TcpStream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let Poll::Ready(result) = operation(Pin::new(&mut self.stream), context) {
            if self.waiting_since.take().is_some() {
                self.slot.iter().for_each(Slot::resume);
            }
            self.evictable_after = STALL;
            return Poll::Ready(result);
        }
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        if let Some(slot) = &self.slot
            && !slot.wait((since + self.evictable_after).into(), context.waker())
        {
            let message = "it was idle, and was closed to admit another";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, message)));
        }
        loop {
            ready!(self.timer.as_mut().poll(context));
            if since.elapsed() >= self.idle {
                return Poll::Ready(Err(timed_out("no traffic", self.idle)));
            }
            self.timer.as_mut().reset(since + self.idle);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.watch(context, |stream, context| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.watch(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.watch(context, |stream, context| {
            stream.poll_write_vectored(context, slices)
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
