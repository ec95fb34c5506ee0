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
//! - [`AsyncChannel`] is the same for async tasks, on any runtime.
//! - [`JobQueue`] and [`AsyncJobQueue`] add retries with delays, and dead letters.
//! - [`channel::Chain`] pipelines commits so that they share syncs, and has the cursors that make
//!   delivery exactly once.
//! - [`MemoryChannel`] has the same interface, without the disk.
//! - [`channel::inspect`] reads and repairs a channel's files.
//! - [`disk::SimDisk`] cuts the power under your own tests.
//!
//! With `default-features = false` that is all there is, with no async runtime and no C code.
//! The default features add the `penstock` command, and an `Agent` to run in your own program.

#[macro_use]
mod fail_point;

pub mod channel;
pub mod disk;
pub mod event;
mod wal;
mod wording;

#[cfg(feature = "agent")]
mod agent;
#[cfg(feature = "agent")]
mod codec;
#[cfg(feature = "agent")]
mod component;
#[cfg(feature = "agent")]
mod config;
#[cfg(feature = "agent")]
mod connectors;
#[cfg(feature = "agent")]
mod deliver;
#[cfg(feature = "agent")]
mod flume;
#[cfg(feature = "agent")]
mod ingest;
#[cfg(feature = "net")]
mod net;
#[cfg(feature = "agent")]
mod threads;

/// What `penstock status --format json` prints.
#[cfg(feature = "agent")]
pub mod metrics {
    pub use crate::agent::metrics::{
        Backlog, Cause, Component, Cursor, Health, History, Kind, Level, Loss, Overview, Phase,
        Problem, Totals,
    };
    pub use crate::component::ErrorKind;
}

/// For this package's command, tests and benchmarks. It changes without notice.
#[doc(hidden)]
pub mod internal {
    macro_rules! expose {
        ($($module:ident)*) => {$(
            pub mod $module {
                pub use crate::$module::*;
            }
        )*};
    }
    expose!(wal wording);
    #[cfg(feature = "agent")]
    expose!(agent codec component config connectors deliver flume ingest);
    #[cfg(feature = "net")]
    expose!(net);
}

#[cfg(feature = "agent")]
pub use agent::{Stopper, embedded::Agent};
pub use channel::{
    AsyncChannel, AsyncJobQueue, Channel, Error, FileChannel, FileChannelConfig, JobQueue, Limits,
    MemoryChannel, Result, RetryPolicy, Seq,
};
pub use event::{Event, EventBatch, EventRef};
