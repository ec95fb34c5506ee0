use std::time::Duration;

use super::{Error, Result};

/// How much a channel accepts. Sizes are those of [`EventRef::size`](crate::EventRef::size).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most events it holds for any reader, counting those taken but not yet committed. Default 1,000,000.
    pub capacity: u64,
    /// The most bytes it holds, except that an empty channel accepts any one transaction.
    /// No limit by default.
    pub byte_capacity: u64,
    /// The most events in one transaction, lowered to `capacity` if above it. Default 10,000.
    pub transaction_capacity: usize,
    /// The largest event, at most [`Limits::TRANSACTION_BYTES`]. Default 128 MiB.
    pub max_event_bytes: usize,
    /// How long a commit waits for room before it fails. Default 3 seconds.
    pub keep_alive: Duration,
}

impl Limits {
    /// The most bytes in one put transaction.
    pub const TRANSACTION_BYTES: usize = 1 << 30;
    /// A take returns early once it has this many bytes.
    pub const TAKE_BYTES: usize = 4 << 20;
    /// The most bytes in a cursor's name and value together.
    pub const CURSOR_BYTES: usize = 1 << 20;
    /// A put that sets a new cursor is refused while all of a channel's add up to more than this.
    pub const ALL_CURSORS_BYTES: usize = 32 << 20;
    /// The most [readers](super::Channel::reader) of one channel.
    pub const READERS: usize = 64;
    /// The longest name of a reader.
    pub const READER_NAME_BYTES: usize = 64;

    pub(super) fn check(&self) -> Result<()> {
        let setting = match (self.capacity, self.transaction_capacity) {
            (0, _) => "limits.capacity",
            (_, 0) => "limits.transaction_capacity",
            _ => return Ok(()),
        };
        let problem = "must be at least 1";
        Err(Error::BadSetting { setting, problem })
    }

    pub(crate) fn effective(mut self) -> Self {
        let capacity = self.capacity.try_into().unwrap_or(usize::MAX);
        self.transaction_capacity = self.transaction_capacity.min(capacity);
        self.max_event_bytes = self.max_event_bytes.min(Self::TRANSACTION_BYTES);
        self
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            capacity: 1_000_000,
            byte_capacity: u64::MAX,
            transaction_capacity: 10_000,
            max_event_bytes: 128 << 20,
            keep_alive: Duration::from_secs(3),
        }
    }
}
