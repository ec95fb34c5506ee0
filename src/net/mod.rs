//! What the network components share: the runtime, listeners, limits and TLS.
//!
//! Sockets are served by tasks on one [`runtime`]. Those tasks never touch a channel or a disk:
//! they hand batches to the component's own thread, as [`crate::ingest::network`] does for sources.

mod blocking;
mod budget;
mod datagrams;
mod deflate;
pub mod http_client;
mod kerberos;
mod listener;
mod runtime;
mod slots;
mod socket;
mod throttle;
pub mod tls;

pub(crate) use blocking::{PARSERS, RESOLVERS};
pub use budget::{Budget, Evicted, Exhausted, Reservation};
pub(crate) use datagrams::Datagrams;
pub(crate) use deflate::{COMPRESSION_TYPE, CompressionType, DEFLATE_KEYS, Deflated};
pub(crate) use kerberos::{KERBEROS_KEYS, refuse_kerberos};
pub(crate) use listener::SIZE_KEYS;
pub use listener::{Connection, LIMIT_KEYS, Limits, Listener};
#[cfg(feature = "hdfs")]
pub(crate) use runtime::raise_file_limit;
pub use runtime::{Scope, Tasks, runtime};
pub use socket::{BoxStream, Socket, Stream, connect};
pub(crate) use socket::{STALL, close_gently};
pub use throttle::Throttle;
