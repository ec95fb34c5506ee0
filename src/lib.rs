//! A durable, file-backed event channel, and the agent around it.
//!
//! A [`FileChannel`] is a queue of [`Event`]s with transactions. What is committed survives a crash
//! or a power cut, and what is taken comes back unless the take commits.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let channel = penstock::FileChannel::open(dir.path())?;
//!
//! let mut put = channel.put()?;
//! put.put("order 17")?;
//! put.commit()?;
//!
//! let mut take = channel.take()?;
//! let events = take.take(100)?;
//! assert!(events.iter().map(|event| event.body).eq([b"order 17"]));
//! take.commit()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! - [`channel::Chain`] pipelines commits so that they share syncs, and has the cursors that make
//!   delivery exactly once.
//! - [`MemoryChannel`] has the same interface, without the disk.
//! - [`channel::inspect`] reads and repairs a channel's files.
//! - [`disk::SimDisk`] cuts the power under your own tests.
//!
//! With `default-features = false` that is all there is: synchronous, with no async runtime and no
//! C code. The default features add the agent and the `penstock` command.

#[macro_use]
mod fail_point;

pub mod channel;
pub mod disk;
pub mod event;
pub mod wal;
#[doc(hidden)]
pub mod wording;

#[cfg(feature = "agent")]
pub mod agent;
#[cfg(feature = "agent")]
pub mod codec;
#[cfg(feature = "agent")]
pub mod component;
#[cfg(feature = "agent")]
pub mod config;
#[cfg(feature = "agent")]
pub mod connectors;
#[cfg(feature = "agent")]
pub mod deliver;
#[cfg(feature = "agent")]
pub mod flume;
#[cfg(feature = "agent")]
pub mod ingest;
#[cfg(feature = "net")]
pub mod net;

#[cfg(feature = "agent")]
pub use agent::metrics;
pub use channel::{
    Channel, Error, FileChannel, FileChannelConfig, Limits, MemoryChannel, Result, Seq,
};
pub use event::{Event, EventBatch, EventRef};
