//! Blocking work that a client causes, kept off the runtime's threads.
//!
//! The runtime's own pool is shared with the sinks, and panics if the system refuses it a thread.

use std::io;

use tokio::sync::{Semaphore, oneshot};

const THREADS: usize = 16;

/// Parsing large requests.
pub(crate) static PARSERS: Blocking = Blocking::new("parser");
/// Looking up clients' names.
pub(crate) static RESOLVERS: Blocking = Blocking::new("resolver");

/// One kind of work, which waits only for others of its kind.
pub(crate) struct Blocking {
    name: &'static str,
    threads: Semaphore,
}

impl Blocking {
    const fn new(name: &'static str) -> Self {
        let threads = Semaphore::const_new(THREADS);
        Self { name, threads }
    }

    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let permit = self.threads.acquire().await;
        let (sender, result) = oneshot::channel();
        let thread = std::thread::Builder::new().name(self.name.into());
        let started = thread.spawn(move || drop((sender.send(work()), permit)));
        started.map_err(|error| io::Error::other(format!("cannot start a thread: {error}")))?;
        (result.await).map_err(|_| io::Error::other("an internal error ended its thread"))
    }
}
