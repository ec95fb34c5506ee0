//! Reads the directories of Flume's file channel, format version 3, and never writes to them.
//!
//! Flume logs each put, take, commit and rollback as a record in a file `log-N`. A checkpoint lists
//! where the queued puts lie, and the records written after it say what has changed since. Only
//! bodies have a checksum, so everything else is checked against whatever repeats it.

mod backlog;
mod checkpoint;
mod damage;
mod files;
mod pointer;
mod reader;
mod record;
mod replay;
mod snappy;

pub use backlog::{Backlog, Entry};
pub use damage::{Damage, Problem};
pub use files::{KeyLookup, LogFile};
pub use pointer::Pointer;
