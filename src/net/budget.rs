//! The limit on what all of a source's connections hold in memory together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The bytes that one source may hold. Clones share them.
#[derive(Clone, Debug)]
pub struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// A [`Budget`] has no room. The request is refused, and may be sent again later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the source's buffers are full (maxBufferedBytes is {0})")]
pub struct Exhausted(usize);

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let used = Arc::default();
        Self { used, limit }
    }

    /// Its size.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// A share of no bytes yet.
    pub fn lease(&self) -> Lease {
        Lease {
            budget: self.clone(),
            bytes: 0,
        }
    }

    /// A share for bytes that are already in memory, even if that overdraws the budget.
    pub fn charge(&self, bytes: usize) -> Lease {
        self.used.fetch_add(bytes, Ordering::Relaxed);
        Lease {
            budget: self.clone(),
            bytes,
        }
    }
}

/// A share of a [`Budget`], returned on drop. A connection keeps one for the part of a request
/// that has arrived; what a request only announces takes none.
#[derive(Debug)]
pub struct Lease {
    budget: Budget,
    bytes: usize,
}

impl Lease {
    /// Makes it `bytes` in all. Shrinking never fails.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Exhausted> {
        let Budget { used, limit } = &self.budget;
        if bytes > self.bytes {
            let more = bytes - self.bytes;
            let grown = |used: usize| used.checked_add(more).filter(|used| used <= limit);
            used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown)
                .map_err(|_| Exhausted(*limit))?;
        } else if bytes < self.bytes {
            used.fetch_sub(self.bytes - bytes, Ordering::Relaxed);
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}
