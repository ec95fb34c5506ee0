//! The thread that owns a client, and what the client reports about its brokers.

use std::io;
use std::sync::Arc;
use std::sync::OnceLock;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::errors::{code_of, kind_of};
use crate::channel::Signal;
use crate::component::{Error, ErrorKind};
use crate::net::Throttle;

/// How long closing waits for a client. One whose broker hangs ends later, when its requests
/// time out.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);
/// How often the same complaint is logged.
const REMINDER: Duration = Duration::from_secs(60);

/// What a thread shares with its owner.
#[derive(Default)]
pub(super) struct Control {
    /// What the thread sleeps on.
    pub signal: Arc<Signal>,
    stop_asked_at: OnceLock<Instant>,
}

impl Control {
    pub fn ask_to_stop(&self) {
        self.stop_asked_at.get_or_init(Instant::now);
        self.signal.raise();
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_asked_at.get().is_some()
    }

    pub fn sleep(&self, time: Duration) {
        self.signal.wait_until(time, || self.is_stopping());
    }
}

/// A thread that is stopped when this is dropped.
pub(super) struct Background {
    control: Arc<Control>,
    ended: Arc<Signal>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Background {
    pub fn start(
        name: &str,
        control: &Arc<Control>,
        run: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let ended = Signal::new();
        let at_end = Arc::clone(&ended);
        let thread = std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                run();
                at_end.raise();
            })?;
        Ok(Self {
            control: Arc::clone(control),
            ended,
            thread: Mutex::new(Some(thread)),
        })
    }

    /// Stops the thread, and waits for it until [`CLOSE_LIMIT`] after it was first asked to.
    pub fn close(&self) {
        self.control.ask_to_stop();
        let waited = self.control.stop_asked_at.get().map(Instant::elapsed);
        let left = CLOSE_LIMIT.saturating_sub(waited.unwrap_or_default());
        let thread = self.thread.lock().take();
        if let Some(thread) = thread
            && self.ended.wait(Some(left))
        {
            // It got to its end, so it did not panic.
            let _ = thread.join();
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.close();
    }
}

/// Logs a component's complaints about Kafka, and knows whether any broker can be reached.
pub(super) struct Reporter {
    warnings: Throttle,
    state: Mutex<Reported>,
}

#[derive(Default)]
struct Reported {
    last_error: Option<Error>,
    is_disconnected: bool,
    logged: Vec<(Instant, String)>,
}

impl Reporter {
    /// For the component that messages call `origin`, such as `sink k1`.
    pub fn new(origin: &str) -> Arc<Self> {
        Arc::new(Self {
            warnings: Throttle::new(origin),
            state: Mutex::default(),
        })
    }

    pub fn origin(&self) -> &str {
        self.warnings.origin()
    }

    /// Logs `message`, unless it was logged lately.
    pub fn warn(&self, message: &str) {
        const REMEMBERED: usize = 16;
        let (message, logged) = (without_timing(message), &mut self.state.lock().logged);
        logged.retain(|(at, _)| at.elapsed() < REMINDER);
        if !logged.iter().any(|(_, known)| known == message) {
            if logged.len() < REMEMBERED {
                logged.push((Instant::now(), message.into()));
            }
            self.warnings.warn(message);
        }
    }

    /// Takes a line of librdkafka's log.
    pub fn log(&self, level: RDKafkaLogLevel, line: &str) {
        if level as i32 <= RDKafkaLogLevel::Warning as i32 {
            self.warn(line);
        }
    }

    /// Takes an error of librdkafka's.
    pub fn error(&self, error: &KafkaError, reason: &str) {
        let mut state = self.state.lock();
        match code_of(error) {
            RDKafkaErrorCode::AllBrokersDown => state.is_disconnected = true,
            code => state.last_error = Some(kind_of(code).error(without_timing(reason))),
        }
    }

    /// The explanation that came with the last error.
    pub fn last_reason(&self) -> String {
        let last = self.state.lock().last_error.clone();
        last.map(|error| error.message).unwrap_or_default()
    }

    /// Why no broker can be reached, if none has answered since that was so.
    pub fn outage(&self) -> Option<Error> {
        const TEXT: &str = "no Kafka broker can be reached";
        let state = self.state.lock();
        state.is_disconnected.then(|| match &state.last_error {
            None => ErrorKind::Unreachable.error(TEXT),
            Some(last) => last.kind.error(format_args!("{TEXT}: {last}")),
        })
    }

    pub fn note_answer(&self) {
        self.state.lock().is_disconnected = false;
    }
}

/// Drops the ending that makes each repeat of a connection's failure differ.
fn without_timing(message: &str) -> &str {
    message
        .rsplit_once(" (after ")
        .map_or(message, |(cause, _)| cause)
}

/// Turns durations into whole milliseconds without losing the fractions.
#[derive(Default)]
pub(super) struct Stopwatch {
    uncounted: Duration,
}

impl Stopwatch {
    pub fn millis(&mut self, elapsed: Duration) -> u64 {
        self.uncounted += elapsed;
        let millis = self.uncounted.as_millis() as u64;
        self.uncounted -= Duration::from_millis(millis);
        millis
    }
}
