//! Counting a warning that keeps coming, rather than logging it each time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tracing::Level;

pub const WINDOW: Duration = Duration::from_secs(60);
/// How often a message is logged in full, before it is only counted.
const IN_FULL: u64 = 3;
/// Past these, a message is logged each time.
const MESSAGES: usize = 256;
const MESSAGE_BYTES: usize = 4096;

#[derive(Default)]
pub struct Repeats {
    /// By topic, or else by the message.
    seen: HashMap<String, Seen>,
    has_reminder: bool,
}

struct Seen {
    latest: Summary,
    window_end: Instant,
    count: u64,
}

#[derive(Clone)]
pub struct Summary {
    pub level: Level,
    pub message: String,
    pub remedy: Option<String>,
    pub repeats: u64,
}

pub enum Verdict {
    Log,
    Count,
    /// The caller must see to it that windows are ended on time, by [`Repeats::next_reminder`].
    CountAndRemind,
}

impl Repeats {
    /// Also returns the summaries that are due.
    pub fn judge(&mut self, key: String, line: &Summary, now: Instant) -> (Verdict, Vec<Summary>) {
        let ended = self.end_windows(now);
        if line.message.len() > MESSAGE_BYTES {
            return (Verdict::Log, ended);
        }
        if let Some(seen) = self.seen.get_mut(&key) {
            seen.latest.clone_from(line);
            seen.count += 1;
            if seen.count > IN_FULL {
                return match std::mem::replace(&mut self.has_reminder, true) {
                    true => (Verdict::Count, ended),
                    false => (Verdict::CountAndRemind, ended),
                };
            }
        } else if self.seen.len() < MESSAGES {
            let seen = Seen {
                latest: line.clone(),
                window_end: now + WINDOW,
                count: 1,
            };
            self.seen.insert(key, seen);
        }
        (Verdict::Log, ended)
    }

    /// A message that was summarised goes on being counted, until it stays away for a window.
    pub fn end_windows(&mut self, now: Instant) -> Vec<Summary> {
        let mut summaries = Vec::new();
        self.seen.retain(|_, seen| {
            if seen.window_end <= now && seen.count > IN_FULL {
                summaries.push(Summary {
                    repeats: seen.count - IN_FULL,
                    ..seen.latest.clone()
                });
                (seen.window_end, seen.count) = (now + WINDOW, IN_FULL);
            }
            seen.window_end > now
        });
        summaries
    }

    /// When the next summary is due. After `None`, the caller is released.
    pub fn next_reminder(&mut self) -> Option<Instant> {
        let owed = self.seen.values().filter(|seen| seen.count > IN_FULL);
        let next = owed.map(|seen| seen.window_end).min();
        self.has_reminder = next.is_some();
        next
    }
}
