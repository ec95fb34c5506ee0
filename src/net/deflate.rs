//! A connection that is one zlib stream in each direction.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;
use crate::config::{choices, key, keys};

choices! {
    /// What is done to a connection's bytes.
    pub(crate) enum CompressionType { None = "none", Deflate = "deflate" }
}

keys! {
    pub(crate) DEFLATE_KEYS;
    /// Whether the connection is compressed. Both ends must agree.
    pub(crate) COMPRESSION_TYPE: CompressionType = key("compression-type").default("none").lenient();
}

const READ_BYTES: usize = 16 << 10;
/// The most that a stored block holds, and so the most that one write takes.
const WRITE_BYTES: usize = u16::MAX as usize;
const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];

/// Inflates what is read and deflates what is written. Each write ends a block, so that the peer
/// can act on it. Neither stream needs a proper end.
pub struct Deflated<S> {
    stream: S,
    inflater: Decompress,
    input: Box<[u8]>,
    unread: Range<usize>,
    has_ended: bool,
    /// `None` at level 0, which so spares a compressor's 300 KiB.
    deflater: Option<Compress>,
    output: Vec<u8>,
    written: usize,
}

impl<S: Stream> Deflated<S> {
    /// Writes at `level`, from 0 to 9.
    pub fn new(stream: S, level: u32) -> Self {
        let deflater = (level > 0).then(|| Compress::new(Compression::new(level), true));
        Self {
            stream,
            inflater: Decompress::new(true),
            input: vec![0; READ_BYTES].into(),
            unread: 0..0,
            has_ended: false,
            output: if deflater.is_some() {
                Vec::new()
            } else {
                ZLIB_HEADER.into()
            },
            deflater,
            written: 0,
        }
    }

    fn deflate(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let Some(deflater) = &mut self.deflater else {
            let len = bytes.len() as u16;
            self.output.push(0);
            self.output
                .extend([len, !len].map(u16::to_le_bytes).as_flattened());
            self.output.extend_from_slice(bytes);
            return Ok(());
        };
        loop {
            self.output.reserve(bytes.len() + 1024);
            let before = deflater.total_in();
            deflater.compress_vec(bytes, &mut self.output, FlushCompress::Sync)?;
            bytes = &bytes[(deflater.total_in() - before) as usize..];
            if bytes.is_empty() && self.output.len() < self.output.capacity() {
                return Ok(());
            }
        }
    }

    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let rest @ [_, ..] = &self.output[self.written..] {
            match ready!(Pin::new(&mut self.stream).poll_write(context, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        self.output.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }
}

impl<S: Stream> AsyncRead for Deflated<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while !this.has_ended && buffer.remaining() > 0 {
            let inflater = &mut this.inflater;
            let (used, made) = (inflater.total_in(), inflater.total_out());
            let input = &this.input[this.unread.clone()];
            let status = inflater
                .decompress(input, buffer.initialize_unfilled(), FlushDecompress::None)
                .map_err(|_| {
                    io::Error::other(
                        "the bytes do not inflate: the two ends differ in compression-type or ssl",
                    )
                })?;
            let (used, made) = (inflater.total_in() - used, inflater.total_out() - made);
            this.unread.start += used as usize;
            this.has_ended = status == Status::StreamEnd;
            buffer.advance(made as usize);
            if made > 0 || this.has_ended {
                break;
            }
            if used == 0 {
                this.input.copy_within(this.unread.clone(), 0);
                this.unread = 0..this.unread.len();
                let mut room = ReadBuf::new(&mut this.input[this.unread.end..]);
                ready!(Pin::new(&mut this.stream).poll_read(context, &mut room))?;
                this.unread.end += room.filled().len();
                this.has_ended = room.filled().is_empty();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Stream> AsyncWrite for Deflated<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(context))?;
        let bytes = &bytes[..bytes.len().min(WRITE_BYTES)];
        self.deflate(bytes)?;
        // What the socket has no room for goes with the next write or flush.
        let _ = self.poll_drain(context)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[test]
    fn all_that_was_flushed_can_be_read_through_a_narrow_pipe() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bytes: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(70_000).collect();
        bytes.resize(200_000, 7);
        for level in [0, 1, 6] {
            let (near, far) = tokio::io::duplex(100);
            let (mut near, mut far) = (Deflated::new(near, level), Deflated::new(far, 0));
            let mut received = vec![0; bytes.len()];
            let write = async { near.write_all(&bytes).await.and(near.flush().await) };
            let read = async {
                for piece in received.chunks_mut(777) {
                    far.read_exact(piece).await?;
                }
                Ok(())
            };
            let runtime = crate::net::runtime().unwrap();
            runtime
                .block_on(async { tokio::try_join!(write, read) })
                .unwrap();
            assert!(received == bytes, "level {level}");
        }
    }
}
