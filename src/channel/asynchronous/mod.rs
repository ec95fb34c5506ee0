//! The channel for async tasks, on any runtime.
//!
//! Each step is first tried on the task's own thread, under [`blocking::forbid`]. If it would
//! block, a [`Lane`] removes the obstacle and the task tries again. So events are only ever
//! submitted or taken inside a poll, which is what makes cancelling exact.

mod jobs;
mod lane;
mod stream;
mod transactions;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use jobs::{AsyncJob, AsyncJobQueue};
use lane::Lane;
pub use stream::Incoming;
pub use transactions::{AsyncPut, AsyncTake};

use super::changes::Changes;
use super::{
    Batch, Chain, Channel, Error, FileChannel, FileChannelConfig, MemoryChannel, Result, Seek,
    SeekOutcome, Seq, blocking,
};
use crate::event::IntoEvent;

/// A [`Channel`] for async tasks. It needs no particular runtime, and never blocks the thread that
/// polls it: not on a full channel, a sync or a read from disk.
///
/// Each method says what dropping its future means. Clones share the channel. Dropping the last
/// handle closes it on that thread, which blocks; [`AsyncChannel::close`] does not.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// let channel = penstock::AsyncChannel::open(dir.path()).await?;
/// channel.send("order 17").await?; // On disk from here on.
///
/// let batch = channel.receive(100).await?;
/// assert!(batch.iter().map(|event| event.body).eq([b"order 17"]));
/// batch.commit().await?;
/// channel.close().await
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct AsyncChannel(Arc<Shared>);

struct Shared {
    channel: Channel,
    /// Apart, so that reading a backlog holds up no commit.
    writing: Lane,
    reading: Lane,
    room: Arc<Changes>,
    events: Arc<Changes>,
}

impl AsyncChannel {
    /// Like [`FileChannel::open`].
    pub async fn open(dir: impl Into<PathBuf>) -> Result<Self> {
        Self::open_with(FileChannelConfig::new(dir)).await
    }

    /// Like [`FileChannel::open_with`]. If the future is dropped, an opening that has begun goes on
    /// and the channel is then closed. Until then its directory is locked.
    pub async fn open_with(config: FileChannelConfig) -> Result<Self> {
        let open = || FileChannel::open_with(config).map(Self::from);
        Lane::default().run(open).await
    }

    /// Puts one event, and returns its sequence number once it is durable. Dropping the future
    /// means the same as for [`AsyncPut::commit`].
    pub async fn send(&self, event: impl IntoEvent) -> Result<Seq> {
        let mut put = self.put().await?;
        put.put(event)?;
        Ok(put.commit().await?.start)
    }

    /// Waits for events, and takes up to `max_events` in a new transaction. If the future is
    /// dropped, nothing was taken.
    pub async fn receive(&self, max_events: usize) -> Result<Batch<AsyncTake>> {
        loop {
            let mut take = self.take().await?;
            match take.take(max_events).await {
                // The channel was reopened or its reader moved, and this had taken nothing yet.
                Err(Error::RolledBack) => {}
                events => return events.map(|events| Batch { take, events }),
            }
        }
    }

    /// What [`AsyncChannel::receive`] returns, as a `Stream`. It ends when the channel is closed.
    pub fn batches(&self, max_events: usize) -> Incoming<Batch<AsyncTake>> {
        let channel = self.clone();
        Incoming::new(move || {
            let channel = channel.clone();
            async move { channel.receive(max_events).await }
        })
    }

    /// Begins a put transaction. Dropping the future has no effect.
    pub async fn put(&self) -> Result<AsyncPut> {
        Ok(AsyncPut::new(self.chain().await?.put(), self))
    }

    /// Begins a take transaction. Dropping the future has no effect.
    pub async fn take(&self) -> Result<AsyncTake> {
        Ok(AsyncTake::new(self.chain().await?.take().unchained(), self))
    }

    /// The committed value of a cursor. It waits for the commits under way, also for those whose
    /// futures were dropped, and so tells how they ended.
    pub async fn cursor(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let name = name.to_owned();
        self.unblock(move |channel| channel.cursor(&name)).await
    }

    /// Like [`Channel::reader`]. If the future is dropped, the reader may still be added.
    pub async fn reader(&self, name: &str) -> Result<Self> {
        let name = name.to_owned();
        let reader = self.unblock(move |channel| channel.reader(&name)).await?;
        Ok(reader.into())
    }

    /// Like [`Channel::remove_reader`]. If the future is dropped, the reader may still be removed.
    pub async fn remove_reader(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.unblock(move |channel| channel.remove_reader(&name))
            .await
    }

    /// Like [`Channel::seek`]. If the future is dropped, the reader may still move.
    pub async fn seek(&self, to: Seek) -> Result<SeekOutcome> {
        self.unblock(move |channel| channel.seek(to)).await
    }

    /// Like [`Channel::rewind`]. If the future is dropped, the reader may still move.
    pub async fn rewind(&self, to: Seek) -> Result<SeekOutcome> {
        self.unblock(move |channel| channel.rewind(to)).await
    }

    /// Like [`Channel::close`]. Tasks that wait on the channel get [`Error::Closed`].
    pub async fn close(&self) -> Result<()> {
        self.unblock(Channel::close).await
    }

    /// Calls any of [`Channel`]'s blocking methods on another thread. Cold takes through this handle
    /// wait meanwhile. If the future is dropped, `work` runs either to its end or not at all.
    pub async fn unblock<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Channel) -> T + Send + 'static,
    ) -> T {
        let channel = self.0.channel.clone();
        self.0.reading.run(move || work(&channel)).await
    }

    /// The same channel for threads, and for [`Channel::stats`] and the like, which do no I/O.
    pub fn blocking(&self) -> &Channel {
        &self.0.channel
    }

    async fn chain(&self) -> Result<Chain> {
        match blocking::forbid(|| self.0.channel.chain()) {
            Err(Error::WouldBlock) => {
                let channel = self.0.channel.clone();
                self.0.writing.run(move || channel.chain()).await
            }
            chain => chain,
        }
    }
}

impl From<Channel> for AsyncChannel {
    fn from(channel: Channel) -> Self {
        Self(Arc::new(Shared {
            channel,
            writing: Lane::default(),
            reading: Lane::default(),
            room: Arc::default(),
            events: Arc::default(),
        }))
    }
}

impl From<FileChannel> for AsyncChannel {
    fn from(channel: FileChannel) -> Self {
        Channel::from(channel).into()
    }
}

impl From<MemoryChannel> for AsyncChannel {
    fn from(channel: MemoryChannel) -> Self {
        Channel::from(channel).into()
    }
}

impl fmt::Debug for AsyncChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncChannel")
            .field(&self.0.channel)
            .finish()
    }
}
