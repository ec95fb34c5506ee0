//! Datagrams. All that are waiting become one batch.

use std::io;
use std::time::Duration;

use super::origin::{Names, OriginHeaders};
use crate::codec::messages::Decoder;
use crate::component::metrics::{Counter, DATAGRAMS_DROPPED};
use crate::config::{Settings, key, keys};
use crate::event::EventBatch;
use crate::ingest::network::{ConnectionQueue, NetworkSource, Submission, WhenFull};
use crate::ingest::source::SourcePlan;
use crate::net::{Budget, Datagrams, Scope, Throttle};
use crate::wording::counted;

const DATAGRAM_BYTES: usize = 64 << 10;
const BATCH_DATAGRAMS: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;
/// A stopping source reads what its socket holds. A full batch took at least so much of its buffer,
/// which Linux makes twice the size that was asked for.
const LEAST_BATCH_COST: usize = 128 << 10;
/// How often drops are counted while the source is not reading.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);

keys! {
    pub UDP_KEYS;
    /// The most bytes of uncommitted events. Past it, and past the socket's buffer, datagrams are
    /// dropped and counted.
    MAX_BUFFERED: usize = key("maxBufferedBytes").default("16777216").at_least(1 << 16).at_most(1 << 24);
    /// The size to ask for the socket's buffer. Linux lowers it to `net.core.rmem_max`.
    RECEIVE_BUFFER: usize = key("receiveBufferBytes").default("8388608").at_most(1 << 30);
}

/// A source that listens on a UDP port.
pub struct UdpService<D> {
    pub host: String,
    pub port: u16,
    pub origin: OriginHeaders,
    pub decoder: D,
}

impl<D: Decoder> UdpService<D> {
    pub fn plan(self, settings: &Settings) -> SourcePlan {
        // A network source takes half of its budget, and no datagram is ever unfinished.
        let budget = Budget::new(2 * settings.get(MAX_BUFFERED));
        let buffer_bytes = settings.get(RECEIVE_BUFFER);
        let warnings = Throttle::new(&format!("source {}", settings.name()));
        let counters = settings.counters().clone();
        SourcePlan::new(move |_| {
            let socket = Datagrams::bind(&self.host, self.port, buffer_bytes, warnings.origin())?;
            let source = NetworkSource::new(&budget, &counters)?;
            let receiver = Receiver {
                service: self,
                socket,
                queue: source.queue(),
                names: Names::default(),
                last_batches: 8 + buffer_bytes / LEAST_BATCH_COST,
                buffer: vec![0; DATAGRAM_BYTES],
                dropped: counters.counter(&DATAGRAMS_DROPPED),
                counted: 0,
                warnings,
            };
            source.scope().spawn(receiver.run(source.scope().clone()));
            Ok(Box::new(source))
        })
    }
}

struct Receiver<D> {
    service: UdpService<D>,
    socket: Datagrams,
    queue: ConnectionQueue,
    names: Names,
    last_batches: usize,
    buffer: Vec<u8>,
    dropped: Counter,
    /// The kernel's count of drops when it was last read.
    counted: u32,
    warnings: Throttle,
}

impl<D: Decoder> Receiver<D> {
    async fn run(mut self, scope: Scope) {
        while !scope.is_stopping() {
            let is_ready = self.queue.is_ready();
            tokio::select! {
                () = scope.stopping() => {}
                () = self.socket.readable(), if is_ready => drop(self.receive().await),
                _ = tokio::time::timeout(COUNT_INTERVAL, self.queue.ready()), if !is_ready => {}
            }
            self.count_drops();
        }
        for _ in 0..self.last_batches {
            let _ = tokio::time::timeout(Duration::from_millis(5), self.socket.readable()).await;
            if !self.receive().await {
                break;
            }
        }
        self.count_drops();
    }

    /// Submits the datagrams that are waiting, and says whether there were any.
    async fn receive(&mut self) -> bool {
        let (mut events, mut bytes, mut last_peer) = (EventBatch::new(), 0, None);
        for _ in 0..BATCH_DATAGRAMS {
            let (len, peer) = match self.socket.try_receive(&mut self.buffer) {
                Ok(received) => received,
                Err(error) => {
                    if error.kind() != io::ErrorKind::WouldBlock {
                        self.warnings.warn(format_args!("cannot receive: {error}"));
                    }
                    break;
                }
            };
            let UdpService {
                origin,
                decoder,
                port,
                ..
            } = &mut self.service;
            if last_peer.replace(peer) != Some(peer) {
                decoder.set_origin(origin.of(peer, *port, &mut self.names).await.view());
            }
            decoder.datagram(&self.buffer[..len], &mut events);
            bytes += len;
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        if !events.is_empty() {
            drop(self.queue.submit(Submission::new(events, WhenFull::Wait)));
        }
        tokio::task::yield_now().await;
        last_peer.is_some()
    }

    fn count_drops(&mut self) {
        let total = self.socket.drops().unwrap_or(self.counted);
        let new = total.wrapping_sub(std::mem::replace(&mut self.counted, total));
        if new > 0 {
            self.dropped.add(new.into());
            let cause = match self.queue.is_ready() {
                true => "they came faster than they were read; see receiveBufferBytes",
                false => "a channel is full or slow",
            };
            let dropped = counted(new, "datagram was dropped", "datagrams were dropped");
            self.warnings.warn(format_args!("{dropped}: {cause}"));
        }
    }
}
