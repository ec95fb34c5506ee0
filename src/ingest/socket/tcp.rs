//! Streams of messages. Each read becomes a batch, and reading goes on while it is committed.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::anyhow;
use tokio::io::{AsyncRead, ReadBuf, ReadHalf};

use super::acks::{ACKS_PER_WRITE, Acks, Submitted};
use super::origin::{Names, OriginHeaders};
use crate::codec::messages::{Decoder, Sequel};
use crate::component::metrics::Counters;
use crate::config::{Settings, keys};
use crate::event::EventBatch;
use crate::ingest::network::{ConnectionQueue, NetworkSource, Submission, WhenFull};
use crate::ingest::source::SourcePlan;
use crate::net::tls::{self, ServerOptions, ServerTls};
use crate::net::{BoxStream, Budget, Connection, Limits, Listener, Reservation, Scope};

const READ_BYTES: usize = 128 << 10;
/// An unfinished message up to this size goes in front of the next read, which spares copying that.
const CARRIED_BYTES: usize = 4 << 10;
/// A stopping source reads what its sockets hold, since no sender would send that again. It ends
/// a connection after this much quiet, after waiting so often, or after more than both ends buffer.
const LAST_QUIET: Duration = Duration::from_millis(20);
const LAST_WAITS: usize = 128;
const LAST_BYTES: usize = 16 << 20;

keys! {
    pub STREAM_KEYS;
    /// A connection with no traffic for this long is closed. The default is a day, since a sender
    /// may lose the first message that it writes to a closed connection.
    IDLE_TIMEOUT: Duration = Limits::idle_key().default("86400000");
}

/// Reads [`STREAM_KEYS`] and [`crate::net::SIZE_KEYS`].
pub fn stream_limits(settings: &Settings) -> Limits {
    Limits::with_idle_key(settings, IDLE_TIMEOUT)
}

/// A source that listens on TCP ports.
pub struct TcpService<D> {
    pub host: String,
    pub ports: Vec<u16>,
    pub limits: Limits,
    pub tls: Option<ServerOptions>,
    pub origin: OriginHeaders,
    pub decoder: D,
    /// The answer to each message once it is committed. Empty for none.
    pub ack: Vec<u8>,
    /// What a client past `maxConnections` is told.
    pub refusal: &'static [u8],
}

struct Running<D> {
    service: TcpService<D>,
    tls: Option<ServerTls>,
    /// The half of the budget that the source leaves, kept apart so that a full channel never ends
    /// a connection.
    unfinished: Budget,
    /// Many times the acknowledgement.
    acks: Vec<u8>,
}

impl<D: Decoder> TcpService<D> {
    pub fn plan(self, counters: &Counters) -> SourcePlan {
        let counters = counters.clone();
        SourcePlan::new(move |_| {
            let tls = self.tls.as_ref().map(ServerOptions::load).transpose()?;
            let bind = |&port: &u16| Listener::bind(&self.host, port, &self.limits);
            let listeners = self.ports.iter().map(bind).collect::<Result<Vec<_>, _>>()?;
            let source = NetworkSource::new(&self.limits.budget, &counters)?;
            let running = Arc::new(Running {
                acks: self.ack.repeat(ACKS_PER_WRITE),
                unfinished: Budget::new(self.limits.budget.limit() / 2),
                service: self,
                tls,
            });
            for listener in listeners {
                let (running, port) = (running.clone(), listener.address().port());
                let listener = listener.with_refusal(running.service.refusal);
                source.serve(listener, move |client, queue| {
                    running.clone().serve(client, port, queue)
                });
            }
            Ok(Box::new(source))
        })
    }
}

impl<D: Decoder> Running<D> {
    async fn serve(
        self: Arc<Self>,
        client: Connection,
        port: u16,
        queue: ConnectionQueue,
    ) -> anyhow::Result<()> {
        let stream = tls::accept(self.tls.as_ref(), client.socket).await?;
        let mut decoder = self.service.decoder.clone();
        let origin = &self.service.origin;
        decoder.set_origin(
            origin
                .of(client.peer, port, &mut Names::default())
                .await
                .view(),
        );
        let (input, output) = tokio::io::split(stream);
        let mut reader = Reader {
            input,
            decoder,
            unfinished: Vec::new(),
            queue,
            last_waits: LAST_WAITS,
            last_bytes: None,
        };
        let mut reservation = self.unfinished.reserve();
        let mut acks = Acks::new(output, &self.acks);
        let ending = loop {
            // Both futures keep their state outside, so either may be dropped.
            tokio::select! {
                biased;
                () = acks.advance(), if !acks.are_done() => {}
                read = reader.read(&client.scope, &mut reservation) => match read {
                    Read::Batch(batch) => acks.expect(batch),
                    Read::End => break Ok(Sequel::End),
                    Read::Stop => break Ok(Sequel::Break),
                    Read::Failure(error) => break Err(error),
                },
            }
        };
        acks.expect(reader.decode(&[], *ending.as_ref().unwrap_or(&Sequel::Break)));
        drop((reader, reservation));
        acks.finish().await;
        ending.map(drop)
    }
}

enum Read {
    Batch(Submitted),
    End,
    Stop,
    Failure(anyhow::Error),
}

struct Reader<D> {
    input: ReadHalf<BoxStream>,
    decoder: D,
    /// The start of a message. An idle connection holds no other buffer.
    unfinished: Vec<u8>,
    queue: ConnectionQueue,
    /// What is left of these. The bytes are set once the source is stopping.
    last_waits: usize,
    last_bytes: Option<usize>,
}

impl<D: Decoder> Reader<D> {
    async fn read(&mut self, scope: &Scope, reservation: &mut Reservation) -> Read {
        if reservation.resize(self.unfinished.len()).is_err() {
            return Read::Failure(anyhow!(
                "unfinished messages fill their half of maxBufferedBytes"
            ));
        }
        self.queue.ready().await;
        if self.last_bytes.is_none() {
            let read = reservation.wait_for(poll_fn(|context| self.poll_read(context)));
            tokio::select! {
                biased;
                read = read, if !scope.is_stopping() => {
                    return read.unwrap_or_else(|evicted| Read::Failure(evicted.into()));
                }
                () = scope.stopping() => {}
            }
        }
        if *self.last_bytes.get_or_insert(LAST_BYTES) == 0 || self.last_waits == 0 {
            return Read::Stop;
        }
        let read = poll_fn(|context| {
            let read = self.poll_read(context);
            self.last_waits = self.last_waits.saturating_sub(read.is_pending().into());
            read
        });
        // Yielding to other tasks would count as a wait.
        let read = tokio::time::timeout(LAST_QUIET, tokio::task::unconstrained(read));
        read.await.unwrap_or(Read::Stop)
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Read> {
        thread_local! {
            static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
        }
        // The source may have filled while this connection waited for input.
        if !self.queue.is_ready() {
            return Poll::Ready(Read::Batch(None));
        }
        BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::new(buffer);
            if self.unfinished.len() <= CARRIED_BYTES {
                buffer.put_slice(&self.unfinished);
            }
            let carried = buffer.filled().len();
            let read = ready!(Pin::new(&mut self.input).poll_read(context, &mut buffer));
            Poll::Ready(match read {
                Ok(()) if buffer.filled().len() == carried => Read::End,
                Ok(()) => {
                    let bytes = buffer.filled().len() - carried;
                    self.last_bytes = self.last_bytes.map(|left| left.saturating_sub(bytes));
                    self.unfinished.drain(..carried);
                    Read::Batch(self.decode(buffer.filled(), Sequel::More))
                }
                // Many senders close without ending TLS.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Read::Stop,
                Err(error) => Read::Failure(error.into()),
            })
        })
    }

    fn decode(&mut self, input: &[u8], sequel: Sequel) -> Submitted {
        let mut joined = std::mem::take(&mut self.unfinished);
        let input = if joined.is_empty() {
            input
        } else {
            joined.extend_from_slice(input);
            &joined
        };
        let mut events = EventBatch::with_capacity(0, input.len());
        let decoded = self.decoder.stream(input, sequel, &mut events);
        self.unfinished = match decoded.bytes {
            0 if !joined.is_empty() => joined,
            used => input[used..].to_vec(),
        };
        let submit = || self.queue.submit(Submission::new(events, WhenFull::Wait));
        (decoded.bytes > 0)
            .then(submit)
            .map(|receipt| (receipt, decoded.messages))
    }
}
