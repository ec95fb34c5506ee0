//! An outbox in a tokio service. A request is answered once its event is on disk, and a relay sends
//! the events on, in order, to a destination that is sometimes down.
//!
//!     cargo run --no-default-features --example outbox -- DIR

use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use penstock::channel::Events;
use penstock::{AsyncChannel, Event};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// What a request handler does. Handlers that run at the same time share a sync.
async fn place_order(outbox: AsyncChannel, number: usize) -> penstock::Result<()> {
    let event = Event::new(format!("order {number}")).with_header("kind", "placed");
    outbox.send(event).await?;
    Ok(())
}

/// Sends each event at least once, until the outbox is closed.
async fn relay(outbox: AsyncChannel, mut destination: Destination) -> penstock::Result<()> {
    let mut batches = outbox.batches(100);
    while let Some(batch) = batches.next().await {
        let batch = batch?;
        match destination.publish(&batch).await {
            Ok(()) => batch.commit().await?,
            Err(_) => {
                batch.rollback(); // These events come first in the next batch.
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }
    Ok(())
}

/// Stands in for a broker or a web hook. Every third request fails.
struct Destination {
    requests: u64,
    received: mpsc::UnboundedSender<String>,
}

impl Destination {
    async fn publish(&mut self, events: &Events) -> Result<(), Error> {
        self.requests += 1;
        if self.requests % 3 == 1 {
            return Err("503 Service Unavailable".into());
        }
        for event in events {
            let text = String::from_utf8_lossy(event.body);
            self.received.send(text.into_owned())?;
        }
        Ok(())
    }
}

/// Places so many orders at once, and returns what the destination received.
pub async fn run(dir: &Path, orders: usize) -> Result<Vec<String>, Error> {
    let outbox = AsyncChannel::open(dir).await?;
    let (received, mut inbox) = mpsc::unbounded_channel();
    let destination = Destination {
        requests: 0,
        received,
    };
    let relay = tokio::spawn(relay(outbox.clone(), destination));

    let requests = (0..orders).map(|number| place_order(outbox.clone(), number));
    for answer in JoinSet::from_iter(requests).join_all().await {
        answer?;
    }

    // A service could stop at once instead: what is left is sent after its next start.
    while outbox.blocking().stats().events > 0 && !relay.is_finished() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    outbox.close().await?;
    relay.await??;
    Ok(std::iter::from_fn(|| inbox.try_recv().ok()).collect())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let dir = std::env::args_os().nth(1).ok_or("usage: outbox DIR")?;
    let received = run(dir.as_ref(), 1000).await?;
    println!("the destination received {} orders", received.len());
    Ok(())
}
