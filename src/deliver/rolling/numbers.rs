//! The numbers in files' names.
//!
//! They are the time in milliseconds, but never fall: not while more than a thousand files a second
//! are made, and not in a later run whose clock was set back. Those files would sort before older
//! ones, and have the names of those that were moved away.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;

use super::shared::{CursorChange, Shared};
use crate::channel;
use crate::ingest::cursor_names;

const CURSOR: &str = "number";

/// One for the process, so that sinks which share a directory get different numbers.
static LAST: AtomicI64 = AtomicI64::new(0);

/// A number above all before it, by more than `gap`.
pub(crate) fn next_number(gap: i64) -> i64 {
    LAST.fetch_max(Timestamp::now().as_millisecond() - 1, Ordering::Relaxed);
    LAST.fetch_add(gap + 1, Ordering::Relaxed) + gap + 1
}

/// The cursor to commit before the latest numbers are used.
pub(crate) fn latest(shared: &Shared) -> Option<CursorChange> {
    let name = cursor_names::of_sink(&shared.context.name, CURSOR);
    let last = LAST.load(Ordering::Relaxed);
    (last > 0).then(|| (name, Some(last.to_be_bytes().into())))
}

/// Goes on from earlier runs, whatever the sink was called in those.
pub(crate) fn resume(shared: &Shared) -> channel::Result<()> {
    let cursors = (shared.cursor_channel().chain()?).cursors(cursor_names::SINKS)?;
    for (name, value) in cursors.iter() {
        if name.rsplit('/').next() == Some(CURSOR)
            && let Ok(bytes) = value.try_into()
        {
            LAST.fetch_max(i64::from_be_bytes(bytes), Ordering::Relaxed);
        }
    }
    Ok(())
}
