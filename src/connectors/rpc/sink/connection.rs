//! A connection to a receiver, driven from the sink's own thread.

use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use anyhow::{Context as _, bail};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Options;
use crate::codec::Malformed;
use crate::codec::rpc::{
    Answer, Dialect, Frame, Frames, HandshakeReply, Offer, read_handshake, write_handshake,
};
use crate::component::ErrorKind;
use crate::net::{self, BoxStream, Deflated};

/// Far more than a protocol's text or an exception's.
const REPLY_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 16 << 10;
/// A larger call's memory is not kept for the next.
const KEPT_BYTES: usize = 1 << 20;

pub(super) struct Connection {
    stream: BoxStream,
    /// Whole frames to send, of which `written` bytes have gone.
    pub output: Vec<u8>,
    written: usize,
    input: Box<[u8]>,
    unread: Range<usize>,
    frames: Frames,
    dialect: Dialect,
    has_reply: bool,
    /// What a Penstock receiver said of itself.
    pub offer: Option<Offer>,
    pub opened: Instant,
}

impl Connection {
    /// Connects and shakes hands. It must be polled within the runtime's context.
    pub async fn open(options: Arc<Options>) -> anyhow::Result<Self> {
        let timeout = options.connect_timeout;
        let opened = tokio::time::timeout(timeout, Self::open_layers(&options)).await;
        opened.map_err(|_| {
            ErrorKind::Timeout.error(format_args!(
                "no connection and handshake within {} ms; \
                 if the receiver is up, both ends must agree on ssl and compression-type",
                timeout.as_millis()
            ))
        })?
    }

    async fn open_layers(options: &Options) -> anyhow::Result<Self> {
        // Read for each connection, so that renewed certificates need no restart.
        let tls = options.tls.as_ref().map(|tls| tls.load()).transpose()?;
        let socket = net::connect(&options.host, options.port, options.connect_timeout).await?;
        let mut stream: BoxStream = match options.deflate_level {
            // Flume compresses the TLS records, which gains nothing. Stored blocks cost least.
            Some(_) if tls.is_some() => Box::new(Deflated::new(socket, 0)),
            Some(level) => Box::new(Deflated::new(socket, level)),
            None => Box::new(socket),
        };
        if let Some(tls) = tls {
            stream = tls.connect(&options.host, stream).await?;
        }
        let mut connection = Self {
            stream,
            output: Vec::new(),
            written: 0,
            input: vec![0; READ_BYTES].into(),
            unread: 0..0,
            frames: Frames::new(options.dialect, REPLY_BYTES),
            dialect: options.dialect,
            has_reply: false,
            offer: None,
            opened: Instant::now(),
        };
        if options.dialect == Dialect::Avro {
            let failed =
                "the Avro handshake failed; both ends must agree on ssl and compression-type";
            connection.offer = connection.shake_hands().await.context(failed)?;
        }
        Ok(connection)
    }

    async fn shake_hands(&mut self) -> anyhow::Result<Option<Offer>> {
        for with_text in [false, true] {
            write_handshake(0, with_text, &mut self.output);
            poll_fn(|context| self.poll_send(context)).await?;
            let read = |frame: Frame<'_>| read_handshake(frame.message);
            if let HandshakeReply::Ready(offer) =
                poll_fn(|context| self.poll_frame(context, read)).await?
            {
                return Ok(offer);
            }
        }
        bail!(ErrorKind::Protocol.error("the receiver does not accept the protocol"))
    }

    pub fn unsent_bytes(&self) -> usize {
        self.output.len() - self.written
    }

    /// Ready once all of the output has gone.
    pub fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let rest @ [_, ..] = &self.output[self.written..] {
            match Pin::new(&mut self.stream).poll_write(context, rest)? {
                Poll::Ready(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Poll::Ready(count) => self.written += count,
                Poll::Pending => {
                    if self.written >= rest.len() {
                        self.output.drain(..std::mem::take(&mut self.written));
                    }
                    return Poll::Pending;
                }
            }
        }
        self.output.clear();
        self.output.shrink_to(KEPT_BYTES);
        self.written = 0;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// The next reply, with the serial of its call.
    pub fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<anyhow::Result<(u32, Answer)>> {
        let (dialect, is_first) = (self.dialect, !self.has_reply);
        let read = |frame: Frame<'_>| {
            let offer = is_first.then(|| dialect.read_offer(frame)).flatten();
            Ok((dialect.read_reply(frame)?, offer))
        };
        let (reply, offer) = ready!(self.poll_frame(context, read))?;
        (self.offer, self.has_reply) = (self.offer.or(offer), true);
        Poll::Ready(Ok(reply))
    }

    /// The next frame, as `read` decodes it. The end of the connection is an error.
    fn poll_frame<T>(
        &mut self,
        context: &mut Context<'_>,
        read: impl FnOnce(Frame<'_>) -> Result<T, Malformed>,
    ) -> Poll<anyhow::Result<T>> {
        loop {
            let mut input = &self.input[self.unread.clone()];
            let frame = self
                .frames
                .read(&mut input)
                .map_err(|it| ErrorKind::Protocol.error(it))?;
            self.unread.start = self.unread.end - input.len();
            if let Some(frame) = frame {
                return Poll::Ready(Ok(read(frame).map_err(|it| ErrorKind::Protocol.error(it))?));
            }
            let mut room = ReadBuf::new(&mut self.input);
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut room))?;
            self.unread = 0..room.filled().len();
            if self.unread.is_empty() {
                return Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::ConnectionAborted,
                    "the receiver closed the connection",
                )
                .into()));
            }
        }
    }
}
