//! Keeps async tasks from blocking in the code that they share with threads.
//!
//! A task makes its calls inside [`forbid`]. Whatever is about to wait or do I/O asks [`allowed`]
//! first, and so backs out with [`Error::WouldBlock`], having changed nothing. The task then has
//! another thread do the slow part, and tries again.

use std::cell::Cell;

use super::sync::{Mutex, MutexGuard, thread_local};
use super::{Error, Result};

thread_local! {
    static IS_FORBIDDEN: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn forbid<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_FORBIDDEN.with(|it| it.set(self.0));
        }
    }
    let _restore = Restore(IS_FORBIDDEN.with(|it| it.replace(true)));
    work()
}

pub(super) fn allowed() -> Result<()> {
    match IS_FORBIDDEN.with(Cell::get) {
        true => Err(Error::WouldBlock),
        false => Ok(()),
    }
}

/// For a lock that is nearly always held briefly, but also while a channel reopens.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    #[cfg(not(shuttle))]
    if let Err(error) = allowed() {
        let patience = std::time::Duration::from_millis(1);
        return mutex.try_lock_for(patience).ok_or(error);
    }
    Ok(mutex.lock())
}
