//! Sending events to Kafka until each is acknowledged or among the dead letters.

mod absences;
mod parcel;
mod reports;
mod worker;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::background::{Background, Control, Reporter};
use super::client::ClientSettings;
use super::record::Encoder;
use crate::channel::Events;
use crate::component::metrics::Counters;
use crate::ingest::SideChannel;
use crate::wording::counted;
use parcel::InFlightBatch;
use worker::Worker;

/// How long a known obstacle may last before it counts, since most pass by themselves.
const GRACE: Duration = Duration::from_secs(2);
/// The same before anything was delivered: enough to try each address of a broker's name.
const FIRST_GRACE: Duration = Duration::from_millis(500);
/// How long silence may last, beyond the wait for a topic that does not exist.
const PATIENCE: Duration = Duration::from_secs(20);

/// The most events that an owner should have under way. Each costs the client some 200 bytes.
pub(super) const EVENTS_IN_FLIGHT: usize = 50_000;

#[derive(Clone)]
pub(super) struct Options {
    pub client: ClientSettings,
    pub encoder: Encoder,
    pub counters: Counters,
}

/// Never gives an event up: it retries through any outage, until it is dropped. Its owner bounds
/// what is under way.
pub(super) struct Producer {
    shared: Arc<Shared>,
    thread: Background,
    patience: Duration,
}

struct Shared {
    control: Arc<Control>,
    reporter: Arc<Reporter>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    inbox: Vec<InFlightBatch>,
    /// Since when there has been work and no progress.
    waiting_since: Option<Instant>,
    /// What last went wrong, if there has been no progress since.
    obstacle: Option<String>,
    has_delivered: bool,
    /// For each partition number, the offset after the last record that was acknowledged.
    ends: Vec<u64>,
}

/// Why events are not getting through.
pub(super) struct Stall {
    pub cause: String,
    pub duration: Duration,
    /// Whether no broker can be reached at all.
    pub is_cut_off: bool,
    /// Whether any record has ever been acknowledged.
    pub has_delivered: bool,
}

impl Producer {
    /// It connects when it first has something to send.
    pub fn start(
        options: Options,
        reporter: &Arc<Reporter>,
        dead_letters: SideChannel,
    ) -> io::Result<Self> {
        reporter.note_answer();
        let shared = Arc::new(Shared {
            control: Arc::default(),
            reporter: Arc::clone(reporter),
            state: Mutex::default(),
        });
        let patience = options.client.topic_wait() + PATIENCE;
        let for_worker = Arc::clone(&shared);
        let run = move || Worker::new(options, for_worker, dead_letters).run();
        let thread = Background::start("kafka-producer", &shared.control, run)?;
        Ok(Self {
            shared,
            thread,
            patience,
        })
    }

    /// Sends the events. `when_done` is called once they, and all before them, are safe.
    pub fn send(&self, events: Events, when_done: impl FnOnce() + Send + 'static) {
        let parcel = InFlightBatch::new(events, Box::new(when_done));
        let mut state = self.shared.state.lock();
        state.inbox.push(parcel);
        state.waiting_since.get_or_insert_with(Instant::now);
        drop(state);
        self.shared.control.signal.raise();
    }

    pub fn stall(&self) -> Option<Stall> {
        let outage = self.shared.reporter.outage();
        let state = self.shared.state.lock();
        let duration = state.waiting_since?.elapsed();
        let is_cut_off = outage.is_some();
        let grace = if state.has_delivered {
            GRACE
        } else {
            FIRST_GRACE
        };
        let cause = match outage.or(state.obstacle.clone()) {
            Some(cause) if duration > grace => cause,
            None if duration > self.patience => format!(
                "Kafka has acknowledged nothing for {}",
                counted(self.patience.as_secs(), "second", "seconds")
            ),
            _ => return None,
        };
        Some(Stall {
            cause,
            duration,
            is_cut_off,
            has_delivered: state.has_delivered,
        })
    }

    /// For each partition number, the offset after the last record that was acknowledged.
    pub fn ends(&self) -> Vec<u64> {
        self.shared.state.lock().ends.clone()
    }

    /// Starts closing, without waiting for it.
    pub fn ask_to_stop(&self) {
        self.shared.control.ask_to_stop();
    }

    /// Gives up what is under way. Dropping it does the same.
    pub fn close(&self) {
        self.thread.close();
    }
}
