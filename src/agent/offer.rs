//! What a process lets the tools use through its private socket.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::Channel;
use crate::ingest::Tap;

/// An open channel, as the tools get it.
#[derive(Clone)]
pub(super) struct Held {
    pub name: Option<String>,
    /// Resolved. Only a file channel has any.
    pub dirs: Vec<PathBuf>,
    pub channel: Channel,
    /// Whether it is a log that a channel has left, and is only emptying.
    pub is_left: bool,
    /// What the readers take from that are still in such a log.
    pub heads: BTreeMap<String, Channel>,
    /// The readers that have sinks.
    pub served: Vec<String>,
    /// To be called once events have left it.
    pub on_removal: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Held {
    /// One that no component uses.
    pub fn new(dirs: Vec<PathBuf>, channel: Channel) -> Self {
        Self {
            name: None,
            dirs,
            channel,
            is_left: false,
            heads: BTreeMap::new(),
            served: Vec::new(),
            on_removal: None,
        }
    }
}

/// It is called anew for each client, since side channels are opened when they are first needed.
type Channels = Arc<dyn Fn() -> Vec<Held> + Send + Sync>;
type Orders = Arc<dyn Fn(&str) -> anyhow::Result<String> + Send + Sync>;

/// Clones share it.
#[derive(Clone, Default)]
pub(super) struct Offer(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    /// Counts the changes to `channels`.
    generation: u64,
    /// `None` while the process is starting, reloading or stopping.
    channels: Option<Channels>,
    orders: Option<Orders>,
    /// By the name of their source.
    taps: BTreeMap<String, Tap>,
}

impl Offer {
    /// Replaces the channels. Clients that use the old ones have to ask again.
    pub fn publish(&self, channels: impl Fn() -> Vec<Held> + Send + Sync + 'static) {
        self.replace(Some(Arc::new(channels)));
    }

    /// Has clients wait until the next [`Offer::publish`].
    pub fn withdraw(&self) {
        self.replace(None);
    }

    fn replace(&self, channels: Option<Channels>) {
        let mut shared = self.0.lock();
        shared.generation += 1;
        let replaced = std::mem::replace(&mut shared.channels, channels);
        // Dropping the last handle on a channel closes it, which must not hold clients up.
        drop((shared, replaced));
    }

    pub fn generation(&self) -> u64 {
        self.0.lock().generation
    }

    /// With their generation.
    pub fn channels(&self) -> Option<(u64, Vec<Held>)> {
        let shared = self.0.lock();
        let (generation, channels) = (shared.generation, shared.channels.clone()?);
        drop(shared);
        Some((generation, channels()))
    }

    pub fn set_taps(&self, taps: BTreeMap<String, Tap>) {
        self.0.lock().taps = taps;
    }

    pub fn taps(&self) -> BTreeMap<String, Tap> {
        self.0.lock().taps.clone()
    }

    /// Has `answer` serve [`Running::ask`](super::socket::Running::ask), on each client's own thread.
    pub fn answer_orders<O: DeserializeOwned, A: Serialize>(
        &self,
        answer: impl Fn(O) -> anyhow::Result<A> + Send + Sync + 'static,
    ) {
        self.0.lock().orders = Some(Arc::new(move |order| {
            let order = serde_json::from_str(order).context("the agent knows no such request")?;
            Ok(serde_json::to_string(&answer(order)?)?)
        }));
    }

    pub fn answer(&self, order: &str) -> anyhow::Result<String> {
        let orders = self.0.lock().orders.clone();
        orders.context("the agent is still starting; try again")?(order)
    }

    /// For good. What answers orders may itself hold this.
    pub fn close(&self) {
        self.withdraw();
        let _orders = self.0.lock().orders.take();
    }
}
