//! Locks and threads, swapped for shuttle's under `--cfg shuttle` to explore interleavings.

#[cfg(not(shuttle))]
pub(crate) use {
    parking_lot::{Condvar, Mutex, MutexGuard},
    std::{thread, thread_local},
};

#[cfg(shuttle)]
pub(crate) use super::sync_shuttle::{Condvar, Mutex, MutexGuard, thread, thread_local};
