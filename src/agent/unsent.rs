//! The events that a Kafka channel still has to send when it closes.
//!
//! Their sources may be unable to read them again, and an outage may outlast any wait. So they
//! become a [`Leftover`], which the next channel of that name sends without holding the agent up.

use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::leftovers::{Leftover, spill};
use super::{State, transfer};
use crate::channel::{Channel, Ticket};
use crate::kafka::channel::KafkaChannel;
use crate::wording::counted;

/// A Kafka channel, and the leftovers that it is sending.
#[derive(Clone)]
pub(super) struct Sending {
    pub kafka: KafkaChannel,
    /// Each with the ticket of its last put.
    leftovers: Arc<Mutex<Vec<(Leftover, Ticket)>>>,
}

impl Sending {
    pub fn new(kafka: KafkaChannel) -> Self {
        let leftovers = Arc::default();
        Self { kafka, leftovers }
    }

    /// Starts to send the events of a leftover that was in memory before, and so fits there.
    pub fn resend(&self, leftover: Leftover, from: &Channel) -> anyhow::Result<()> {
        let (name, events) = (&leftover.channel, counted(from.stats().events, "events"));
        info!("channel {name}: sending {events} from {}", leftover.place());
        let ticket = transfer::start_copying(from, &self.kafka.channel)?;
        from.close()?;
        self.leftovers.lock().push((leftover, ticket));
        Ok(())
    }

    /// Deletes the leftovers whose events are safe elsewhere.
    pub fn tidy(&self) {
        self.leftovers.lock().retain(|(leftover, ticket)| {
            let is_safe = matches!(ticket.poll_done(Waker::noop()), Poll::Ready(Ok(())));
            if is_safe && let Err(error) = leftover.discard() {
                warn!("{error:#}; the next start will repeat its events");
            }
            !is_safe
        });
    }

    /// Ends all puts, keeping on disk what Kafka has not acknowledged. After an error they go on.
    pub fn set_aside(&self, name: &str, state: &State) -> anyhow::Result<()> {
        self.kafka.divert_puts(|unsent| {
            let events = counted(unsent.stats().events, "events, which are");
            spill(name, unsent, state)?;
            warn!(
                "channel {name}: Kafka has not acknowledged {events} kept in \
                 {:?} for the next channel of that name",
                state.leftovers_dir()
            );
            Ok(())
        })?;
        self.tidy();
        Ok(())
    }
}
