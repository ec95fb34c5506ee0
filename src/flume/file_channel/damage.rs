use crate::wording::counted;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

/// A part of Flume's logs that is not as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The log, or only its name if it is missing.
    pub path: PathBuf,
    /// Where in the log.
    pub bytes: Range<u32>,
    /// What is wrong.
    pub problem: Problem,
    /// How many undelivered events are known to have lain there.
    pub lost_events: u64,
}

/// The kinds of [`Damage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// A crash cut the last write short. It was never confirmed, so nothing is lost.
    TornTail,
    /// A record is damaged, and could be read all the same.
    Marred,
    /// Records are unreadable, and it is known which events they held.
    Unreadable,
    /// Records are unreadable, and no checkpoint says what they held.
    Unknown,
    /// The log is not there.
    Missing,
    /// The log is encrypted or of an old format, and its `.meta` file is missing or damaged.
    NoMeta,
}

impl Damage {
    /// Whether events are, or may be, lost.
    pub fn costs_events(&self) -> bool {
        self.lost_events > 0 || self.is_uncounted()
    }

    /// Whether more events may have lain there than are known.
    pub fn is_uncounted(&self) -> bool {
        matches!(self.problem, Problem::Unknown | Problem::NoMeta)
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, Range { start, end }) = (&self.path, &self.bytes);
        match self.problem {
            Problem::TornTail => {
                write!(f, "{path:?} ends in an unfinished write at offset {start}")
            }
            Problem::Missing => write!(f, "{path:?} is in none of the data directories"),
            Problem::NoMeta => write!(f, "{path:?} cannot be read without a sound .meta file"),
            _ => write!(f, "{path:?} is damaged at offsets {start}..{end}"),
        }?;
        match (self.problem, self.lost_events) {
            (Problem::TornTail, 0) => Ok(()),
            (Problem::Marred, _) => write!(f, "; the record there could still be read"),
            (Problem::Unknown | Problem::NoMeta, 0) => write!(f, "; any event there is lost"),
            (Problem::Unknown | Problem::NoMeta, lost) => {
                write!(
                    f,
                    "; at least {}",
                    counted(lost, "event is lost", "events are lost")
                )
            }
            (_, 0) => write!(f, "; no undelivered event lay there"),
            (_, lost) => write!(f, "; {}", counted(lost, "event is lost", "events are lost")),
        }
    }
}
