//! Calling a store over the network, from a thread that may block.

use std::io;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::net;

/// A transfer gets a call's time for each so many bytes.
pub(super) const CALL_BYTES: usize = 4 << 20;

/// How long a call may take.
#[derive(Clone, Copy)]
pub(super) struct Calls(pub Option<Duration>);

impl Calls {
    pub fn make<T>(self, call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.transfer(0, call)
    }

    pub fn transfer<T>(
        self,
        bytes: usize,
        call: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        net::runtime()?.block_on(async {
            let Some(time) = self.0 else {
                return call.await;
            };
            let time = time.saturating_mul(1 + (bytes / CALL_BYTES) as u32);
            tokio::time::timeout(time, call).await.unwrap_or_else(|_| {
                let message = format!("there was no answer within {time:?} (`hdfs.callTimeout`)");
                Err(io::Error::new(io::ErrorKind::TimedOut, message))
            })
        })
    }
}

/// A store, whose client is made when it is first needed, and again if that failed.
pub(super) struct Remote<Options, Client> {
    pub options: Options,
    pub calls: Calls,
    pub started: Instant,
    /// Whether the writer of the files that the sink found unfinished is known to be dead.
    pub is_predecessor_dead: AtomicBool,
    client: Mutex<Option<Client>>,
}

impl<Options, Client: Clone> Remote<Options, Client> {
    pub fn new(options: Options, calls: Calls) -> Self {
        let client = Mutex::new(None);
        Self {
            options,
            calls,
            started: Instant::now(),
            is_predecessor_dead: AtomicBool::default(),
            client,
        }
    }

    pub fn client(
        &self,
        connect: impl FnOnce(&Options) -> io::Result<Client>,
    ) -> io::Result<Client> {
        match &mut *self.client.lock() {
            Some(client) => Ok(client.clone()),
            none => Ok(none.insert(connect(&self.options)?).clone()),
        }
    }
}
